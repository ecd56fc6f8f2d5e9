//! Whose turn comes first: lost members, then guarantees, priority, fair share and age.
//!
//! A rule within a queue is a field of [`Rank`], worked out in [`Rank::of`]. A rule between queues is a part of
//! [`Position`], which comes from the queue's [`Entitlement`].

use std::cmp::Reverse;
use std::rc::Rc;

use chrono::TimeDelta;

use super::Backlog;
use crate::scheduling::model::{GangKey, Map, PodInfo, Text, Time};
use crate::scheduling::queues::{Entitlement, Queues};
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
            |pod: &PodInfo| gang.terms.lets_evict(pod) && state.budgets().covering(pod).next().is_none();
        let runs_in_gaps =
            || gang.spec().is_some_and(|spec| spec.runs_in_gaps) && need.pods.iter().all(|pod| is_free_to_evict(pod));
        let runtime = match gang.terms.max_runtime {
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
            queue: gang.terms.queue.clone(),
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    pub tier: (Urgency, u16, Reverse<i32>, Option<Rc<[u64]>>),
    rank: &'a Rank,
}

/// An [`Entitlement`] that is cheap to copy into each position.
#[derive(Clone, Default)]
pub struct SharedEntitlement(u16, Option<Rc<[u64]>>);

impl From<Entitlement> for SharedEntitlement {
    fn from(mut entitlement: Entitlement) -> Self {
        // Trailing zeros go, or a deeper queue would sort behind a shallower one with the same shares.
        while entitlement.shares.pop_if(|share| *share == 0).is_some() {}
        Self(entitlement.borrowing, Some(entitlement.shares.into()))
    }
}

impl<'a> Position<'a> {
    pub fn new(rank: &'a Rank, SharedEntitlement(borrowing, shares): SharedEntitlement) -> Self {
        Self { tier: (rank.urgency, borrowing, rank.priority, shares), rank }
    }
}

/// Works out each queue's entitlement once.
pub struct Order<'a> {
    queues: &'a Queues,
    /// Absent while only one queue has waiting gangs.
    backlog: Option<&'a Backlog>,
    entitlements: Map<Text, SharedEntitlement>,
}

impl<'a> Order<'a> {
    pub fn new(queues: &'a Queues, backlog: Option<&'a Backlog>) -> Self {
        Self { queues, backlog, entitlements: Map::default() }
    }

    pub fn position<'r>(&mut self, rank: &'r Rank) -> Position<'r> {
        let Some(backlog) = self.backlog else { return Position::new(rank, SharedEntitlement::default()) };
        let entitlement = self.entitlements.entry(rank.queue.clone()).or_insert_with(|| {
            backlog
                .next_ask(&rank.queue)
                .map(|ask| self.queues.entitlement(&rank.queue, ask).into())
                .unwrap_or_default()
        });
        Position::new(rank, entitlement.clone())
    }
}
