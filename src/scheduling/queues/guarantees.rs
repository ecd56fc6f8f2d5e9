//! What is within a guarantee and what is borrowed, and so which queue goes next and whose work may be evicted.
//!
//! Guarantees are judged resource by resource. What a queue is guaranteed in all, beyond the sum over its flavors, it
//! may use on any node.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Queue, Queues};
use crate::scheduling::model::{Amount, Quota, Text, Usage, is_device};

/// Shares are in billionths of the cluster.
const WHOLE: f64 = 1e9;

/// The waiting gangs of one queue that go by the entitlement of the first among them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Account {
    pub queue: Text,
    /// Where recent use orders its users.
    pub user: Option<Text>,
    /// Under a guarantee, a hash of the devices and the flavors that they ask for. So a gang that would borrow one kind
    /// does not keep its queue from what it is guaranteed of another.
    pub kind: u64,
}

/// How entitled an account is to go next. Lower goes first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entitlement {
    /// A bit per level from the root, highest first: set where its next gang would go beyond the guarantee.
    pub borrowing: u16,
    /// Per level from the root, and last for the user: the dominant share of the cluster that is borrowed.
    pub shares: Vec<u64>,
}

/// The resources that a preemptor is short of. Only their guarantees count between it and its victims.
pub type Contested = [Text];

/// Whether work is in the queue's use already.
#[derive(Clone, Copy, PartialEq)]
enum Work {
    Running,
    Waiting,
}

impl Queue {
    /// Where waiting work has several flavors, it may go to any one of them.
    fn is_within(&self, resource: &str, work: &Usage, stage: Work) -> bool {
        let added = |amount| if stage == Work::Waiting { amount } else { 0 };
        let mut anywhere = self.guaranteed.get(resource).copied().unwrap_or(0);
        let (mut uncovered, mut best_room) = (self.used.get(resource) + added(work.total.get(resource)), 0);
        for (flavor, quota) in &self.guaranteed_by_flavor {
            let Some(&owed) = quota.get(resource) else { continue };
            let used = self.used_by_flavor.get(flavor).map_or(0, |used| used.get(resource));
            let there = work.on(flavor, resource);
            if there > 0 && used + added(there) <= owed {
                return true;
            }
            anywhere -= owed;
            uncovered -= used.min(owed);
            best_room = best_room.max((owed - used).min(added(there)));
        }
        uncovered - best_room <= anywhere.max(0)
    }

    /// Whether the guarantee covers this work, in a contest for these resources.
    ///
    /// Devices decide before CPUs and memory do, so that no queue loses or goes without its GPUs for borrowing a CPU.
    /// A resource that the queue is not guaranteed comes with those that it is, unless that is the work's only device.
    fn covers(&self, work: &Usage, stage: Work, contested: &Contested) -> bool {
        if self.guaranteed.is_empty() {
            return false;
        }
        let asked = || work.total.iter().map(|(name, _)| name);
        let named = || asked().filter(|name| self.guaranteed.contains_key(*name));
        let is_contested = |name: &Text| contested.contains(name);
        if !named().any(|name| is_device(name)) && asked().any(|name| is_device(name) && is_contested(name)) {
            return false;
        }
        let weight = |name: &Text| (is_contested(name), is_device(name));
        let Some(most) = named().map(weight).max() else { return false };
        named().filter(|name| weight(name) == most).all(|name| self.is_within(name, work, stage))
    }
}

impl Queues {
    pub fn account(&self, queue: &Text, user: &Text, ask: &Usage) -> Account {
        let orders_users = self.tree.get(queue).is_some_and(|queue| queue.half_life.is_some());
        let names = ask.total.devices().map(|(name, _)| name).chain(ask.by_flavor.keys());
        let has_guarantee = self.lineage(queue).any(|(_, queue)| !queue.guaranteed.is_empty());
        let kind = if has_guarantee { FxBuildHasher.hash_one(Vec::from_iter(names)) } else { 0 };
        Account { queue: queue.clone(), user: orders_users.then(|| user.clone()), kind }
    }

    /// The entitlement of an account whose next gang asks for `ask`.
    pub fn entitlement(&self, account: &Account, ask: &Usage) -> Entitlement {
        let shares = self.lineage(&account.queue).map(|(name, _)| self.share(name));
        Entitlement {
            borrowing: self.borrowing(&account.queue, ask),
            shares: shares.chain([self.user_share(account)]).collect(),
        }
    }

    /// See [`Entitlement::borrowing`].
    pub fn borrowing(&self, name: &str, ask: &Usage) -> u16 {
        let mut borrowing = 0;
        for (level, (_, queue)) in self.lineage(name).enumerate() {
            // Levels below the queue repeat its own bit, so that paths of different lengths compare.
            let below = u16::MAX >> level;
            borrowing = borrowing & !below | if queue.covers(ask, Work::Waiting, &[]) { 0 } else { below };
        }
        borrowing
    }

    /// What the queue borrows, over its weight. With a half-life, that is the mean of now and of its recent use.
    pub fn share(&self, name: &str) -> u64 {
        let Some(queue) = self.tree.get(name) else { return 0 };
        let borrowed = |(resource, used): (&Text, f64)| {
            self.fraction(resource, used - queue.guaranteed.get(resource).copied().unwrap_or(0) as f64)
        };
        let now = queue.used.iter().map(|(resource, used)| borrowed((resource, used as f64))).fold(0.0, f64::max);
        let recent = queue.half_life.map(|_| self.recent.of(name, None).map(borrowed).fold(0.0, f64::max));
        (recent.map_or(now, |recent| (now + recent) / 2.0) * WHOLE / f64::from(queue.spec.weight)).round() as u64
    }

    /// The mean of a user's share of the cluster now, and of their recent one.
    pub fn user_share(&self, Account { queue, user, .. }: &Account) -> u64 {
        let Some(user) = user else { return 0 };
        let used = self.tree.get(queue).and_then(|queue| queue.used_by_user.get(user));
        let now = used.into_iter().flat_map(|used| used.iter()).map(|(name, used)| self.fraction(name, used as f64));
        let recent = self.recent.of(queue, Some(user)).map(|(name, used)| self.fraction(name, used));
        ((now.fold(0.0, f64::max) + recent.fold(0.0, f64::max)) / 2.0 * WHOLE).round() as u64
    }

    fn fraction(&self, resource: &str, amount: f64) -> f64 {
        Some(self.capacity.get(resource)).filter(|all: &Amount| *all > 0).map_or(0.0, |all| amount / all as f64)
    }

    /// The queues of each path below the last one that they share.
    fn branches(&self, one: &str, other: &str) -> [&[Text]; 2] {
        let [one, other] = [one, other].map(|name| self.tree.get(name).map_or(&[][..], |queue| &queue.path));
        let shared = one.iter().zip(other).take_while(|(one, other)| one == other).count();
        [&one[shared..], &other[shared..]]
    }

    /// Whether no guarantee shields this work in `victim` from work in `taker`.
    pub fn exposes(&self, victim: &str, work: &Usage, taker: &str, contested: &Contested) -> bool {
        self.branches(victim, taker)[0].iter().all(|name| !self.tree[name].covers(work, Work::Running, contested))
    }

    /// Whether work in `taker` that asks for `ask` has a guarantee to hold against `victim`.
    pub fn is_owed(&self, taker: &str, ask: &Usage, victim: &str, contested: &Contested) -> bool {
        let covers = |name: &Text| [&[], contested].iter().all(|it| self.tree[name].covers(ask, Work::Waiting, it));
        self.branches(taker, victim)[0].first().is_some_and(covers)
    }

    /// Whether this work in `victim` borrows a contested resource that `taker` is guaranteed, whatever else it uses.
    pub fn borrows_from(&self, victim: &str, work: &Usage, taker: &str, ask: &Usage, contested: &Contested) -> bool {
        let [theirs, own] = self.branches(victim, taker);
        let is_within = |name: &Text, resource: &Text, work, stage| {
            let queue = &self.tree[name];
            queue.guaranteed.contains_key(resource).then(|| queue.is_within(resource, work, stage))
        };
        contested.iter().filter(|resource| work.total.get(resource) > 0).any(|resource| {
            own.first().is_some_and(|name| is_within(name, resource, ask, Work::Waiting) == Some(true))
                && theirs.iter().all(|name| is_within(name, resource, work, Work::Running) == Some(false))
        })
    }

    /// Whether it has one to hold against any queue that uses something.
    pub fn may_reclaim_any(&self, taker: &str, ask: &Usage) -> bool {
        self.lineage(taker).any(|(_, queue)| queue.covers(ask, Work::Waiting, &[]))
            && self.direct.keys().any(|victim| self.is_owed(taker, ask, victim, &[]))
    }

    /// Whether a queue is below its guarantee of something in `leaving`, once that has gone too.
    pub fn falls_below_guarantee(&self, name: &str, work: &Usage, leaving: &Usage) -> bool {
        let Some(queue) = self.tree.get(name) else { return false };
        let in_all = |(name, owed): (&Text, &Amount)| {
            work.total.get(name) > 0 && queue.used.get(name) - leaving.total.get(name) < *owed
        };
        let on_flavor = |(flavor, quota): (&Text, &Quota)| {
            let used = |name: &str| queue.used_by_flavor.get(flavor).map_or(0, |used| used.get(name));
            quota.iter().any(|(name, owed)| work.on(flavor, name) > 0 && used(name) - leaving.on(flavor, name) < *owed)
        };
        match queue.guaranteed_by_flavor.is_empty() {
            true => queue.guaranteed.iter().any(in_all),
            false => queue.guaranteed_by_flavor.iter().any(on_flavor),
        }
    }
}
