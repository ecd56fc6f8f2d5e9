//! Whose turn comes first: lost members, then guarantees, priority, fair share and age.
//!
//! Every rule is a field of [`Rank`], worked out in [`Rank::of`]. One that breaks the ties of priority needs no more.
//! One that comes before fair share, and so counts between queues, is also a field of [`TierKey`] and of [`Standing`].

use std::cmp::Reverse;
use std::sync::Arc;

use chrono::TimeDelta;

use crate::scheduling::model::{GangKey, PodInfo, Text, Time};
use crate::scheduling::queues::Entitlement;
use crate::scheduling::state::{ClusterState, Gang, Need};

/// A gang's place within its queue. Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    pub age: Age,
    pub key: GangKey,
    pub queue: Text,
    pub runtime: Runtime,
}

impl Rank {
    pub fn of(state: &ClusterState, key: &GangKey, need: &Need) -> Self {
        let gang = state.gang(key);
        let urgency = match state.quorum(key).release_deadline() {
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
            _ if gang.bound() > 0 => Runtime::Unknown,
            Some(length) => Runtime::Declared(length),
            None if runs_in_gaps() => Runtime::Gaps,
            None => Runtime::Unknown,
        };
        Self {
            urgency,
            priority: Reverse(state.priority_of(gang)),
            age: Age::of(gang, gang.run.wait.seniority.as_ref().map_or(state.now(), |it| it.since)),
            key: key.clone(),
            queue: gang.effective.queue.clone(),
            runtime,
        }
    }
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

/// What a gang has said about how long it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Runtime {
    Declared(TimeDelta),
    /// Nothing, but it will leave whenever reserved room is needed.
    Gaps,
    Unknown,
}

impl Runtime {
    /// Whether it may use room that is reserved from `window` on, or from a time that is not known.
    pub fn fits(self, window: Option<TimeDelta>) -> bool {
        match self {
            Self::Declared(length) => window.is_some_and(|window| length <= window),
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
    pub queue: Text,
    urgency: Urgency,
    priority: Reverse<i32>,
}

impl TierKey {
    pub fn of(rank: &Rank) -> Self {
        Self { queue: rank.queue.clone(), urgency: rank.urgency, priority: rank.priority }
    }

    /// No tier of the queue sorts before this.
    pub fn first_in(queue: &Text) -> Self {
        Self { queue: queue.clone(), urgency: Urgency::HalfBound, priority: Reverse(i32::MAX) }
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
