//! Whose turn comes first: lost members, then guarantees, priority, fair share and age.
//!
//! A rule within a queue is a field of [`Rank`], worked out in [`Rank::of`]. A rule between queues is a part of
//! [`Position`], which comes from the queue's [`Entitlement`].

use std::cmp::Reverse;
use std::sync::Arc;

use chrono::TimeDelta;

use crate::scheduling::model::{GangKey, PodInfo, Text, Time};
use crate::scheduling::queues::Entitlement;
use crate::scheduling::state::{ClusterState, Need};

/// A gang's place within its queue. Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    pub created: Time,
    /// Creation times are whole seconds, so arrival breaks ties.
    pub arrival: u64,
    pub key: GangKey,
    pub queue: Text,
    pub runtime: Runtime,
}

impl Rank {
    pub fn of(state: &ClusterState, key: &GangKey, need: &Need) -> Self {
        let gang = state.gang(key);
        let urgency = match state.quorum(key).release_deadline() {
            Some(_) => Urgency::HalfBound,
            None if gang.run.loss.is_some() => Urgency::LostMembers,
            None => Urgency::Normal,
        };
        let is_free_to_evict = |pod: &PodInfo| pod.is_evictable() && state.budgets().covering(pod).next().is_none();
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
            created: gang.group.as_ref().map_or(state.now(), |group| group.created),
            arrival: gang.run.wait.arrival,
            key: key.clone(),
            queue: gang.effective.queue.clone(),
            runtime,
        }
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

/// What the gangs of one queue and one priority have in common: urgency, borrowing, priority and shares.
pub type Standing = (Urgency, u16, Reverse<i32>, Option<Arc<[u64]>>);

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
        Self { standing: (rank.urgency, borrowing, rank.priority, shares), rank }
    }

    /// Its place among the gangs that may start behind a reservation.
    pub fn for_backfill(self, shortest_first: bool) -> (Standing, Option<Runtime>, &'a Rank) {
        (self.standing, shortest_first.then_some(self.rank.runtime), self.rank)
    }
}
