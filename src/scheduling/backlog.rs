//! The gangs that wait for room, in order, and which of them are worth another try.
//!
//! Most gangs wait for the cluster to have room for some number of one shape. That room is kept up to date node by
//! node, so an event costs one step per waiting shape, however many gangs wait.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::ledger::{Ledger, NodeId};
use super::model::{GangKey, Map, Shape, Shared, Time};

/// A gang's place in the queue. Lower goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub urgency: Urgency,
    pub priority: Reverse<i32>,
    pub created: Time,
    /// Creation times are whole seconds, so arrival breaks ties.
    pub arrival: u64,
    pub key: GangKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    HalfBound,
    LostMembers,
    Normal,
}

/// What must happen before a gang is tried again.
#[derive(Clone)]
pub enum Awaits {
    /// Nothing: try it in this pass.
    Turn,
    /// Room for this many pods of this shape.
    Room(Shared<Shape>, usize),
    /// Anything that makes room anywhere.
    Change,
}

struct Lane {
    /// Room for the shape on each node that has any.
    rooms: Map<NodeId, usize>,
    total: usize,
    /// By the room that they wait for.
    gangs: BTreeMap<usize, BTreeSet<Rank>>,
}

impl Lane {
    fn first_within(&self, room: usize) -> Option<&Rank> {
        self.gangs.range(..=room).filter_map(|(_, ranks)| ranks.first()).min()
    }

    fn recount(&mut self, ledger: &Ledger, shape: &Shape, node: NodeId) {
        let room = ledger.node(node).room_for(shape);
        let old = if room > 0 { self.rooms.insert(node, room) } else { self.rooms.remove(&node) };
        self.total = self.total + room - old.unwrap_or(0);
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Every waiting gang. The three collections below index it.
    order: BTreeMap<Rank, Awaits>,
    due: BTreeSet<Rank>,
    restless: BTreeSet<Rank>,
    lanes: Map<Shared<Shape>, Lane>,
}

impl Backlog {
    pub fn insert(&mut self, ledger: &Ledger, rank: Rank, awaits: Awaits) {
        self.remove(&rank);
        match &awaits {
            Awaits::Turn => self.due.insert(rank.clone()),
            Awaits::Change => self.restless.insert(rank.clone()),
            Awaits::Room(shape, room) => {
                let lane = self.lanes.entry(shape.clone()).or_insert_with(|| {
                    let mut lane = Lane { rooms: Map::default(), total: 0, gangs: BTreeMap::new() };
                    ledger.candidates(shape).for_each(|node| lane.recount(ledger, shape, node));
                    lane
                });
                lane.gangs.entry(*room).or_default().insert(rank.clone())
            }
        };
        self.order.insert(rank, awaits);
    }

    pub fn remove(&mut self, rank: &Rank) {
        self.due.remove(rank);
        self.restless.remove(rank);
        if let Some(Awaits::Room(shape, room)) = self.order.remove(rank)
            && let Some(lane) = self.lanes.get_mut(&shape)
            && let Some(ranks) = lane.gangs.get_mut(&room)
        {
            ranks.remove(rank);
            if ranks.is_empty() && lane.gangs.remove(&room).is_some() && lane.gangs.is_empty() {
                self.lanes.remove(&shape);
            }
        }
    }

    /// Takes account of changed nodes. The flag says whether a change may have made room.
    pub fn absorb(&mut self, ledger: &Ledger, changes: &Map<NodeId, bool>) {
        for (shape, lane) in &mut self.lanes {
            changes.keys().for_each(|node| lane.recount(ledger, shape, *node));
        }
        if changes.values().any(|loosened| *loosened) {
            self.due.append(&mut self.restless);
        }
    }

    /// The first gang that may fit now.
    pub fn next(&self) -> Option<&Rank> {
        self.lanes.values().filter_map(|lane| lane.first_within(lane.total)).chain(self.due.first()).min()
    }

    /// An earlier gang that waits for the same room or less, and so will get it first.
    pub fn ahead_of(&self, rank: &Rank) -> Option<&GangKey> {
        let Awaits::Room(shape, room) = self.order.get(rank)? else { return None };
        self.lanes.get(shape)?.first_within(*room).filter(|first| *first < rank).map(|first| &first.key)
    }

    /// The waiting gangs in order, from the start or from after `cursor`.
    pub fn after(&self, cursor: Option<&Rank>) -> impl Iterator<Item = &Rank> {
        self.order.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(rank, _)| rank)
    }

    pub fn is_restless(&self, rank: &Rank) -> bool {
        self.restless.contains(rank)
    }

    pub fn count(&self) -> usize {
        self.order.len()
    }
}
