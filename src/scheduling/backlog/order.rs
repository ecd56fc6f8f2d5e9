//! Whose turn comes first: lost members, then guarantees, priority, fair share, expected work and age.
//!
//! Every rule is a field of [`Rank`], worked out in [`Rank::of`]. One that breaks the ties of priority needs no more.
//! One that comes before fair share, and so counts between queues, is also a field of [`TierKey`] and of [`Standing`].

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::Arc;

use chrono::TimeDelta;
use rustc_hash::FxBuildHasher;

use crate::scheduling::model::{Amount, GangKey, Order, PodInfo, Set, Shape, Text, Time, Usage};
use crate::scheduling::queues::{Account, Entitlement};
use crate::scheduling::run_times::Expected;
use crate::scheduling::state::{ClusterState, Gang, Need, PATIENCE};

/// What a gang of which nothing is known is taken to run for, where the least work goes first.
const UNKNOWN_LENGTH: TimeDelta = TimeDelta::hours(4);

/// A gang's place within its queue. Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    /// In thousandths of a second of the whole cluster. Zero where age alone counts.
    pub work: u64,
    pub age: Age,
    pub key: GangKey,
    pub queue: Text,
    pub user: Text,
    pub account: Account,
    pub runtime: Runtime,
    /// A hash of how its members choose nodes. Gangs that differ in it may compete for different ones.
    pub pool: u64,
}

impl Rank {
    pub fn of(state: &ClusterState, key: &GangKey, need: &Need, ask: &Usage) -> Self {
        let gang = state.gang(key);
        let urgency = match state.quorum(key).release_deadline() {
            _ if state.continues_its_turn(key, need) => Urgency::HalfBound,
            None if gang.run.loss.is_none() => Urgency::Normal,
            _ if !state.asks_only_for_what_it_lost(gang, need) => Urgency::Normal,
            Some(_) => Urgency::HalfBound,
            None => Urgency::LostMembers,
        };
        let is_free_to_evict =
            |pod: &PodInfo| gang.effective.lets_evict(pod) && state.budgets().covering(pod).next().is_none();
        let runs_in_gaps =
            || gang.spec().is_some_and(|spec| spec.runs_in_gaps) && need.pods.iter().all(|pod| is_free_to_evict(pod));
        let runtime = match gang.effective.max_runtime {
            // Members that already run did not start on condition that they leave in time.
            _ if gang.bound() > 0 || key.is_stand_in() => Runtime::Unknown,
            None if runs_in_gaps() => Runtime::Gaps,
            declared => {
                let learned = state.learned_length(key).map(Runtime::Learned);
                learned.or(declared.map(Runtime::Declared)).unwrap_or(Runtime::Unknown)
            }
        };
        let since = gang.run.wait.seniority.as_ref().map_or(state.now(), |it| it.since);
        let goes_by_work = gang.effective.order == Order::ShortestFirst && state.now() < since + PATIENCE;
        Self {
            urgency,
            priority: Reverse(state.priority_of(gang)),
            work: if goes_by_work { work_of(state, need, runtime) } else { 0 },
            age: Age::of(gang, since),
            pool: pool_of(need),
            key: key.clone(),
            queue: gang.effective.queue.clone(),
            account: state.ledger().queues().account(&gang.effective.queue, &need.user, ask),
            user: need.user.clone(),
            runtime,
        }
    }

    /// Whether the room and the quota that it keeps are its own, whoever has since reserved them: its victims have left
    /// them, nodes were added for it, or its earlier stages were admitted with them.
    pub fn owns_its_room(&self, state: &ClusterState) -> bool {
        let gang = state.gang(&self.key);
        gang.has_its_room_held() || self.urgency == Urgency::HalfBound && gang.keeps_later_places()
    }

    /// Whether what has been learned since it was ranked says something else of its run time.
    pub fn is_outdated(&self, state: &ClusterState) -> bool {
        let is_open = self.runtime != Runtime::Gaps && state.gang(&self.key).bound() == 0 && !self.key.is_stand_in();
        let differs = |old: TimeDelta, new: TimeDelta| (new - old).abs() > old / 4;
        match (self.runtime, state.learned_length(&self.key).filter(|_| is_open)) {
            (Runtime::Learned(old), Some(new)) => {
                differs(old.cautious, new.cautious) || differs(old.likely, new.likely)
            }
            (runtime, new) => matches!(runtime, Runtime::Learned(_)) != new.is_some(),
        }
    }
}

/// Its likely run time, times its largest share of any resource.
fn work_of(state: &ClusterState, need: &Need, runtime: Runtime) -> u64 {
    let length = match runtime {
        Runtime::Declared(length) => length,
        Runtime::Learned(expected) => expected.likely,
        Runtime::Gaps | Runtime::Unknown => UNKNOWN_LENGTH,
    };
    let capacity = state.ledger().queues().capacity();
    let work = |(name, amount): (&Text, Amount)| {
        Amount::from(length.num_milliseconds()).saturating_mul(amount).checked_div(capacity.get(name))
    };
    let most = need.least_requests().iter().filter_map(work).max().unwrap_or(0);
    u64::try_from(most).unwrap_or(u64::MAX).max(1)
}

fn pool_of(need: &Need) -> u64 {
    let shapes: Set<_> = need.pods.iter().map(|pod| &pod.shape).collect();
    let hash = |it: &Shape| {
        let devices: Vec<&Text> = it.requests.devices().map(|(name, _)| name).collect();
        FxBuildHasher.hash_one((&it.node_selector, &it.node_terms, &it.tolerations, &it.claim_terms, devices))
    };
    let hashes: Set<u64> = shapes.into_iter().map(|shape| hash(shape)).collect();
    hashes.into_iter().fold(0, u64::wrapping_add)
}

/// Lower is older. The times are whole seconds, so each field breaks the ties of the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Age {
    waiting_since: Time,
    created: Time,
    arrival: u64,
}

impl Age {
    pub fn of(gang: &Gang, waiting_since: Time) -> Self {
        let created = gang.group.as_ref().map_or(Time::MAX_UTC, |group| group.created);
        Self { waiting_since, created, arrival: gang.run.wait.arrival }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    HalfBound,
    LostMembers,
    Normal,
}

/// What is known of how long a gang runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    Declared(TimeDelta),
    Learned(Expected),
    /// Nothing, but it will leave whenever reserved room is needed.
    Gaps,
    Unknown,
}

impl Runtime {
    /// What sorts first, of each kind that can use reserved room.
    pub const FIRSTS: [Self; 3] =
        [Self::Declared(TimeDelta::zero()), Self::Learned(Expected::exactly(TimeDelta::zero())), Self::Gaps];

    pub fn learned(self) -> Option<Expected> {
        if let Self::Learned(expected) = self { Some(expected) } else { None }
    }

    /// Whether it may use room that is reserved from `window` on, or from a time that is not known.
    pub fn fits(self, window: Option<TimeDelta>) -> bool {
        match self {
            Self::Declared(length) => window.is_some_and(|window| length <= window),
            Self::Learned(expected) => window.is_some_and(|window| expected.cautious <= window),
            Self::Gaps => true,
            Self::Unknown => false,
        }
    }
}

/// A gang's place among the gangs of every queue, as their use stands. Lower goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Position<'a> {
    standing: Standing,
    rank: &'a Rank,
}

/// The gangs that always have the same [`Standing`].
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TierKey {
    pub account: Account,
    urgency: Urgency,
    priority: Reverse<i32>,
}

impl TierKey {
    pub fn of(rank: &Rank) -> Self {
        Self { account: rank.account.clone(), urgency: rank.urgency, priority: rank.priority }
    }

    /// No tier of the account sorts before this.
    pub fn first_in(account: &Account) -> Self {
        Self { account: account.clone(), urgency: Urgency::HalfBound, priority: Reverse(i32::MAX) }
    }
}

/// How a tier compares with those of every queue, rule by rule. Lower goes first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    urgency: Urgency,
    borrowing: u16,
    priority: Reverse<i32>,
    shares: Option<Arc<[u64]>>,
}

/// An [`Entitlement`] that is cheap to copy into each position.
#[derive(Clone, Default, PartialEq)]
pub struct SharedEntitlement(u16, Option<Arc<[u64]>>);

impl From<Entitlement> for SharedEntitlement {
    fn from(mut entitlement: Entitlement) -> Self {
        // Trailing zeros go, or a deeper queue would sort behind a shallower one with the same shares.
        while entitlement.shares.pop_if(|share| *share == 0).is_some() {}
        Self(entitlement.borrowing, Some(entitlement.shares.into()))
    }
}

impl<'a> Position<'a> {
    pub fn new(rank: &'a Rank, SharedEntitlement(borrowing, shares): SharedEntitlement) -> Self {
        Self { standing: Standing { urgency: rank.urgency, borrowing, priority: rank.priority, shares }, rank }
    }

    /// Its place among the gangs that may start behind a reservation.
    pub fn for_backfill(self, shortest_first: bool) -> (Standing, Option<Runtime>, &'a Rank) {
        (self.standing, shortest_first.then_some(self.rank.runtime), self.rank)
    }
}
