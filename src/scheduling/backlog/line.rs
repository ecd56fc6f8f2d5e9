//! A set of waiting gangs that can name its best candidates without a scan.
//!
//! The order within a tier is fixed. The order between tiers changes with their queues' use, so a line with many tiers
//! keeps their first gangs sorted, and sorts again only those of the queues that have changed.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;

use super::entitlements::Entitlements;
use super::order::{Standing, TierKey};
use super::{Rank, Runtime};
use crate::scheduling::model::{Map, Set, Text};
use crate::scheduling::queues::Account;

/// Up to this many tiers, comparing them all is cheaper than keeping them sorted.
const FEW_TIERS: usize = 2;

/// Learned run times sort by the likely one and fit by the cautious one, so the shortest that fits may not be the first.
const MOST_GUESSES: usize = 64;

#[derive(Default)]
struct Tier {
    by_age: BTreeSet<Rank>,
    /// `None` sorts first, and serves only to look up a length.
    by_runtime: BTreeSet<(Runtime, Option<Rank>)>,
}

#[derive(Default)]
pub struct Line {
    tiers: BTreeMap<TierKey, Tier>,
    /// How many of its gangs could ever use reserved room.
    with_runtime: usize,
    /// The oldest of each tier, and the shortest. Each is absent until it is asked for.
    oldest: RefCell<Option<Box<Heads>>>,
    shortest: RefCell<Option<Box<Heads>>>,
}

/// A tier's first gang, as it sorts among those of the other tiers.
type Head = (Standing, Option<Runtime>, Rank);

#[derive(Default)]
struct Heads {
    sorted: BTreeSet<Head>,
    by_account: Map<Account, BTreeMap<TierKey, Head>>,
    /// Tiers whose first gang may be another.
    stale: Set<TierKey>,
    /// How many changes of entitlement it has followed.
    seen: usize,
}

impl Tier {
    fn first(&self, shortest_first: bool) -> Option<&Rank> {
        if shortest_first { self.by_runtime.first()?.1.as_ref() } else { self.by_age.first() }
    }
}

impl Line {
    pub fn insert(&mut self, rank: &Rank) {
        let tier = self.tiers.entry(TierKey::of(rank)).or_default();
        if tier.by_age.insert(rank.clone()) {
            tier.by_runtime.insert((rank.runtime, Some(rank.clone())));
            self.with_runtime += usize::from(rank.runtime != Runtime::Unknown);
            self.outdate_heads(rank);
        }
    }

    /// Returns whether the line is now empty.
    pub fn remove(&mut self, rank: &Rank) -> bool {
        let key = TierKey::of(rank);
        if let Some(tier) = self.tiers.get_mut(&key)
            && tier.by_age.remove(rank)
        {
            tier.by_runtime.remove(&(rank.runtime, Some(rank.clone())));
            if tier.by_age.is_empty() {
                self.tiers.remove(&key);
            }
            self.with_runtime -= usize::from(rank.runtime != Runtime::Unknown);
            self.outdate_heads(rank);
        }
        self.tiers.is_empty()
    }

    fn outdate_heads(&mut self, rank: &Rank) {
        for heads in [self.oldest.get_mut(), self.shortest.get_mut()] {
            // Heads that nobody has asked for in a long time are cheaper to find again.
            heads.take_if(|heads| self.tiers.len() <= FEW_TIERS || heads.stale.len() > self.tiers.len());
            if let Some(heads) = heads {
                heads.stale.insert(TierKey::of(rank));
            }
        }
    }

    pub fn append(&mut self, other: &mut Self) {
        std::mem::take(other).tiers.values().flat_map(|tier| &tier.by_age).for_each(|rank| self.insert(rank));
    }

    pub fn contains(&self, rank: &Rank) -> bool {
        self.tiers.get(&TierKey::of(rank)).is_some_and(|tier| tier.by_age.contains(rank))
    }

    pub fn spans_accounts(&self) -> bool {
        self.accounts().next() != self.accounts().next_back()
    }

    /// The account of each tier.
    pub fn accounts(&self) -> impl DoubleEndedIterator<Item = &Account> {
        self.tiers.keys().map(|key| &key.account)
    }

    /// The same within one queue.
    pub fn accounts_in<'a>(&'a self, queue: &'a Text) -> impl Iterator<Item = &'a Account> {
        let from = TierKey::first_in(&Account { queue: queue.clone(), user: None, kind: 0 });
        self.tiers.range(from..).map(|(key, _)| &key.account).take_while(move |account| account.queue == *queue)
    }

    /// The first gang of each queue and priority.
    pub fn heads(&self) -> impl Iterator<Item = &Rank> {
        self.tiers.values().filter_map(|tier| tier.by_age.first())
    }

    pub fn first_in(&self, account: &Account) -> Option<&Rank> {
        let (_, tier) = self.tiers.range(TierKey::first_in(account)..).next()?;
        tier.by_age.first().filter(|rank| rank.account == *account)
    }

    /// The gang whose turn is first.
    pub fn first(&self, entitlements: &Entitlements) -> Option<&Rank> {
        self.head(entitlements, false)
    }

    /// The first that may start behind a reservation. With `unreserved` room, any may.
    pub fn backfill(
        &self,
        entitlements: &Entitlements,
        unreserved: bool,
        window: Option<TimeDelta>,
        shortest_first: bool,
    ) -> Option<&Rank> {
        if unreserved {
            return self.head(entitlements, shortest_first);
        }
        let allowed = |rank: &&Rank| rank.runtime.fits(window);
        let candidates = self.tiers.values().take_while(|_| self.with_runtime > 0).filter_map(|tier| {
            if !shortest_first {
                return tier.by_age.iter().find(allowed);
            }
            let first_of_kind = |first: Runtime| {
                let most = if first.learned().is_some() { MOST_GUESSES } else { 1 };
                tier.by_runtime.range((first, None)..).take(most).flat_map(|(_, rank)| rank).find(allowed)
            };
            Runtime::FIRSTS.into_iter().find_map(first_of_kind)
        });
        candidates.min_by_key(|rank| entitlements.position(rank).for_backfill(shortest_first))
    }

    fn head(&self, entitlements: &Entitlements, shortest_first: bool) -> Option<&Rank> {
        let by_scan = || {
            let firsts = self.tiers.values().filter_map(|tier| tier.first(shortest_first));
            firsts.min_by_key(|rank| entitlements.position(rank).for_backfill(shortest_first))
        };
        if self.tiers.len() <= FEW_TIERS {
            return by_scan();
        }
        let mut heads = if shortest_first { &self.shortest } else { &self.oldest }.borrow_mut();
        heads.take_if(|heads| entitlements.changed_since(heads.seen).is_none());
        let heads = heads.get_or_insert_with(|| {
            let stale = self.tiers.keys().cloned().collect();
            Box::new(Heads { stale, seen: entitlements.changes(), ..Heads::default() })
        });
        heads.update(&self.tiers, entitlements, shortest_first);
        let first = heads.sorted.first().and_then(|(.., rank)| self.tiers[&TierKey::of(rank)].first(shortest_first));
        debug_assert_eq!(first, by_scan());
        first
    }
}

impl Heads {
    fn update(&mut self, tiers: &BTreeMap<TierKey, Tier>, entitlements: &Entitlements, shortest_first: bool) {
        for account in entitlements.changed_since(self.seen).unwrap_or_default() {
            self.stale.extend(self.by_account.get(account).into_iter().flat_map(BTreeMap::keys).cloned());
        }
        self.seen = entitlements.changes();
        for key in std::mem::take(&mut self.stale) {
            let new = tiers.get(&key).and_then(|tier| tier.first(shortest_first)).map(|rank| {
                let (standing, runtime, rank) = entitlements.position(rank).for_backfill(shortest_first);
                (standing, runtime, rank.clone())
            });
            let of_account = self.by_account.entry(key.account.clone()).or_default();
            if of_account.get(&key) == new.as_ref() && new.is_some() {
                continue;
            }
            if let Some(old) = of_account.remove(&key) {
                self.sorted.remove(&old);
            }
            if let Some(new) = new {
                of_account.insert(key, new.clone());
                self.sorted.insert(new);
            } else if of_account.is_empty() {
                self.by_account.remove(&key.account);
            }
        }
    }
}
