//! Whose turn comes first: lost members, then guarantees, priority, fair share and age.

use std::cmp::Reverse;
use std::rc::Rc;

use chrono::TimeDelta;

use super::Backlog;
use crate::scheduling::model::{GangKey, Map, Text, Time};
use crate::scheduling::queues::{Queues, Standing};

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
    pub length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    HalfBound,
    LostMembers,
    Normal,
}

/// What a gang has said about how long it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Length {
    Declared(TimeDelta),
    /// Nothing, but it will leave whenever reserved room is needed.
    Gaps,
    Unknown,
}

impl Length {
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
pub struct Place<'a> {
    pub tier: (Urgency, u16, Reverse<i32>, Option<Rc<[u64]>>),
    rank: &'a Rank,
}

/// A [`Standing`] that is cheap to copy into each place.
#[derive(Clone, Default)]
pub struct Claim(u16, Option<Rc<[u64]>>);

impl From<Standing> for Claim {
    fn from(mut standing: Standing) -> Self {
        // A deeper queue is not behind a shallower one merely for being deeper.
        while standing.shares.pop_if(|share| *share == 0).is_some() {}
        Self(standing.borrowing, Some(standing.shares.into()))
    }
}

impl<'a> Place<'a> {
    pub fn new(rank: &'a Rank, Claim(borrowing, shares): Claim) -> Self {
        Self { tier: (rank.urgency, borrowing, rank.priority, shares), rank }
    }
}

/// Works out each queue's standing once.
pub struct Order<'a> {
    queues: &'a Queues,
    /// Absent while only one queue has waiting gangs.
    backlog: Option<&'a Backlog>,
    claims: Map<Text, Claim>,
}

impl<'a> Order<'a> {
    pub fn new(queues: &'a Queues, backlog: Option<&'a Backlog>) -> Self {
        Self { queues, backlog, claims: Map::default() }
    }

    pub fn place<'r>(&mut self, rank: &'r Rank) -> Place<'r> {
        let Some(backlog) = self.backlog else { return Place::new(rank, Claim::default()) };
        let claim = self.claims.entry(rank.queue.clone()).or_insert_with(|| {
            backlog.next_ask(&rank.queue).map(|ask| self.queues.standing(&rank.queue, ask).into()).unwrap_or_default()
        });
        Place::new(rank, claim.clone())
    }
}
