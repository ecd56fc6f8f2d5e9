//! The gangs that wait for room or quota, in order, and which of them are worth another try.
//!
//! Most gangs wait for the cluster to have room for some number of one shape. That room is kept up to date node by
//! node, so an event costs one step per waiting shape, however many gangs wait.

mod line;
mod order;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;

use chrono::TimeDelta;

use line::Line;
pub use order::{Age, Rank, Runtime, Urgency};
use order::{Order, Position};

use super::ledger::{Ledger, NodeChanges, NodeId};
use super::model::{Amount, GangKey, Map, Resources, Shape, Shared, Text};

/// What must happen before a gang is tried again.
#[derive(Clone)]
pub enum Awaits {
    /// Nothing: try it in this pass.
    Nothing,
    /// Room for this many pods of this shape.
    Room(Shared<Shape>, usize),
    /// This much under a queue's limit for a resource.
    Quota((Text, Text), Amount),
    /// Anything that makes room anywhere.
    Change,
}

/// The gangs that await room for one shape, and how much of it there is.
#[derive(Default)]
struct Lane {
    /// Room for the shape on each node that has any: in all, and outside the reservation.
    rooms: Map<NodeId, (usize, usize)>,
    total: usize,
    unreserved: usize,
    /// By the room that they wait for.
    gangs: BTreeMap<usize, Line>,
}

impl Lane {
    fn recount(&mut self, ledger: &Ledger, shape: &Shape, id: NodeId) {
        let node = ledger.node(id);
        let room = node.room_for(shape);
        let unreserved = if node.reserved.is_empty() { room } else { node.unreserved_room_for(shape) };
        let old = if room > 0 { self.rooms.insert(id, (room, unreserved)) } else { self.rooms.remove(&id) };
        let old = old.unwrap_or_default();
        self.total = self.total + room - old.0;
        self.unreserved = self.unreserved + unreserved - old.1;
    }
}

#[derive(Default)]
pub struct Backlog {
    /// Every waiting gang, with what it asks of its queue. The collections below index it.
    entries: BTreeMap<Rank, (Awaits, Resources)>,
    ranks: Map<GangKey, Rank>,
    all: Line,
    /// Those to try in this pass.
    due: Line,
    /// Those of `due` that have had no try yet.
    untried: Line,
    awaiting_change: Line,
    lanes: Map<Shared<Shape>, Lane>,
    over_quota: Map<(Text, Text), BTreeMap<Amount, Line>>,
    /// Blocked gangs that may fit once finite work has ended.
    eventually_schedulable: Line,
    /// The first of those, and the version of the queues that it holds for. Finding it takes a step per queue.
    first_blocked: RefCell<Option<(u64, Option<Rank>)>>,
    /// Something has happened that may let a gang start.
    dirty: bool,
}

impl Backlog {
    /// Puts a gang in, in place of any earlier rank of its own, to be tried in this pass.
    pub fn insert(&mut self, rank: Rank, ask: Resources) {
        self.remove(&rank.key);
        self.ranks.insert(rank.key.clone(), rank.clone());
        self.first_blocked.take();
        self.all.insert(&rank);
        self.due.insert(&rank);
        self.untried.insert(&rank);
        self.entries.insert(rank, (Awaits::Nothing, ask));
        self.dirty = true;
    }

    /// Sets a gang aside after a failed try. If what it awaits is there already, it awaits any change instead, so that
    /// it is not tried in a loop.
    pub fn mark_unschedulable(
        &mut self,
        ledger: &Ledger,
        rank: &Rank,
        mut awaits: Awaits,
        unreserved_only: bool,
        eventually_schedulable: bool,
    ) {
        if let Awaits::Room(shape, _) = &awaits
            && !self.lanes.contains_key(shape)
        {
            let mut lane = Lane::default();
            ledger.candidates(shape).for_each(|node| lane.recount(ledger, shape, node));
            self.lanes.insert(shape.clone(), lane);
        }
        let Some(old) = self.entries.get(rank).map(|(old, _)| old.clone()) else { return };
        self.unindex(rank, &old);
        let tried = awaits.clone();
        let line = match &tried {
            Awaits::Room(shape, room) => (self.lanes.get_mut(shape))
                .filter(|lane| *room > if unreserved_only { lane.unreserved } else { lane.total })
                .map(|lane| lane.gangs.entry(*room).or_default()),
            Awaits::Quota(limit, amount) if *amount > ledger.queues().headroom(&limit.0, &limit.1) => {
                Some(self.over_quota.entry(limit.clone()).or_default().entry(*amount).or_default())
            }
            _ => None,
        };
        if line.is_none() {
            awaits = Awaits::Change;
        }
        line.unwrap_or(&mut self.awaiting_change).insert(rank);
        if eventually_schedulable {
            self.eventually_schedulable.insert(rank);
        }
        if let Some((entry, _)) = self.entries.get_mut(rank) {
            *entry = awaits;
        }
        self.close_lane(&old);
        self.close_lane(&tried);
    }

    /// Returns whether the gang was in the backlog.
    pub fn remove(&mut self, key: &GangKey) -> bool {
        let Some(rank) = self.ranks.remove(key) else { return false };
        if let Some((awaits, _)) = self.entries.remove(&rank) {
            self.all.remove(&rank);
            self.unindex(&rank, &awaits);
            self.close_lane(&awaits);
        }
        self.dirty = true;
        true
    }

    pub fn rank_of(&self, key: &GangKey) -> Option<&Rank> {
        self.ranks.get(key)
    }

    /// Whether something has happened that may let a gang start.
    pub fn is_dirty(&self) -> bool {
        self.dirty
    }

    pub fn set_dirty(&mut self, dirty: bool) {
        self.dirty = dirty;
    }

    pub fn shrink(&mut self) {
        self.ranks.shrink_to(2 * self.ranks.len());
    }

    fn unindex(&mut self, rank: &Rank, awaits: &Awaits) {
        fn leave<K: Ord>(lines: Option<&mut BTreeMap<K, Line>>, key: &K, rank: &Rank) -> bool {
            let Some(lines) = lines else { return false };
            if lines.get_mut(key).is_some_and(|line| line.remove(rank)) {
                lines.remove(key);
            }
            lines.is_empty()
        }
        self.first_blocked.take();
        self.eventually_schedulable.remove(rank);
        self.untried.remove(rank);
        match awaits {
            Awaits::Nothing | Awaits::Change => {
                self.due.remove(rank);
                self.awaiting_change.remove(rank);
            }
            Awaits::Room(shape, room) => {
                leave(self.lanes.get_mut(shape).map(|lane| &mut lane.gangs), room, rank);
            }
            Awaits::Quota(limit, amount) => {
                if leave(self.over_quota.get_mut(limit), amount, rank) {
                    self.over_quota.remove(limit);
                }
            }
        }
    }

    fn close_lane(&mut self, awaits: &Awaits) {
        if let Awaits::Room(shape, _) = awaits
            && self.lanes.get(shape).is_some_and(|lane| lane.gangs.is_empty())
        {
            self.lanes.remove(shape);
        }
    }

    /// Counts the room on changed nodes again.
    pub fn update_nodes(&mut self, ledger: &Ledger, changes: &NodeChanges) {
        for (shape, lane) in &mut self.lanes {
            changes.keys().for_each(|node| lane.recount(ledger, shape, *node));
        }
        if changes.values().any(|freed| *freed) {
            self.requeue_all();
        }
    }

    /// Makes the gangs that await any change due.
    fn requeue_all(&mut self) {
        self.due.append(&mut self.awaiting_change);
        self.dirty = true;
    }

    /// The lines whose gangs may fit now, and whether they may do so outside the reservation.
    fn ready<'a>(&'a self, ledger: &'a Ledger) -> impl Iterator<Item = (&'a Line, bool)> {
        let by_room = self
            .lanes
            .values()
            .flat_map(|lane| lane.gangs.range(..=lane.total).map(|(room, line)| (line, *room <= lane.unreserved)));
        let by_quota = self.over_quota.iter().flat_map(|((queue, resource), lines)| {
            lines.range(..=ledger.queues().headroom(queue, resource)).map(|(_, line)| (line, true))
        });
        by_room.chain(by_quota).chain([(&self.due, true)])
    }

    fn order<'a>(&'a self, ledger: &'a Ledger) -> Order<'a> {
        Order::new(ledger.queues(), self.all.spans_queues().then_some(self))
    }

    /// What the next gang of a queue asks for, leaving aside those that waiting for room will not help.
    ///
    /// A requeue does not change this answer. If it did, each new reservation would requeue gangs, the requeue would
    /// change the order and so pick a new reservation, and the two would loop.
    fn next_ask(&self, queue: &Text) -> Option<&Resources> {
        let next =
            [&self.eventually_schedulable, &self.untried].into_iter().filter_map(|line| line.first_in(queue)).min();
        next.or_else(|| self.all.first_in(queue)).map(|rank| &self.entries[rank].1)
    }

    pub fn first_ready(&self, ledger: &Ledger) -> Option<Rank> {
        let mut order = self.order(ledger);
        self.ready(ledger).flat_map(|(line, _)| line.firsts()).min_by_key(|rank| order.position(rank)).cloned()
    }

    pub fn first_eventually_schedulable(&self, ledger: &Ledger) -> Option<Rank> {
        let find = || {
            let mut order = self.order(ledger);
            self.eventually_schedulable.firsts().min_by_key(|rank| order.position(rank)).cloned()
        };
        let version = ledger.queues().version();
        let mut first_blocked = self.first_blocked.borrow_mut();
        first_blocked.take_if(|(known, _)| *known != version);
        let (_, first) = first_blocked.get_or_insert_with(|| (version, find()));
        debug_assert_eq!(*first, find());
        first.clone()
    }

    /// A gang has turned out not to fit even once finite work has ended. It is asked again at its next try.
    pub fn give_up_on(&mut self, rank: &Rank) {
        self.first_blocked.take();
        self.eventually_schedulable.remove(rank);
    }

    pub fn precedes(&self, ledger: &Ledger, one: &Rank, other: &Rank) -> bool {
        let mut order = self.order(ledger);
        order.position(one) < order.position(other)
    }

    /// The next gang to try behind a reservation that begins after `window`.
    pub fn backfill(&self, ledger: &Ledger, window: Option<TimeDelta>, shortest_first: bool) -> Option<Rank> {
        let mut order = self.order(ledger);
        let ranks =
            self.ready(ledger).flat_map(|(line, unreserved)| line.backfills(unreserved, window, shortest_first));
        let position = |rank: &&'_ Rank| {
            let position = order.position(rank);
            (position.tier, shortest_first.then_some(rank.runtime), (*rank).clone())
        };
        ranks.min_by_key(position).cloned()
    }

    /// An earlier gang that waits for the same room or less, and so will get it first.
    pub fn ahead_of(&self, ledger: &Ledger, rank: &Rank) -> Option<&GangKey> {
        let (Awaits::Room(shape, room), _) = self.entries.get(rank)? else { return None };
        let mut order = self.order(ledger);
        let rivals = self.lanes.get(shape)?.gangs.range(..=room).flat_map(|(_, line)| line.firsts());
        rivals.min_by_key(|rank| order.position(rank)).filter(|first| *first != rank).map(|first| &first.key)
    }

    /// Every gang in the order of their turns, each queue's share growing as its gangs are taken.
    pub fn turns(&self, ledger: &Ledger) -> Vec<Rank> {
        if !self.all.spans_queues() {
            return self.entries.keys().cloned().collect();
        }
        let mut by_queue: BTreeMap<&Text, Vec<(&Rank, &Resources)>> = BTreeMap::new();
        self.entries
            .iter()
            .rev()
            .for_each(|(rank, (_, ask))| by_queue.entry(&rank.queue).or_default().push((rank, ask)));
        let mut queues = ledger.queues().clone();
        let root = |queue: &Text| ledger.queues().lineage(queue).next().map(|(root, _)| root);
        let mut lines: Vec<_> = by_queue.into_iter().map(|(queue, gangs)| (root(queue), None, gangs)).collect();
        let mut turns = Vec::with_capacity(self.entries.len());
        loop {
            for (_, position, gangs) in lines.iter_mut().filter(|(_, position, _)| position.is_none()) {
                *position =
                    gangs.last().map(|(rank, ask)| Position::new(rank, queues.entitlement(&rank.queue, ask).into()));
            }
            lines.retain(|(_, position, _)| position.is_some());
            let Some((root, _, gangs)) = lines.iter_mut().min_by(|one, other| one.1.cmp(&other.1)) else {
                return turns;
            };
            let (root, Some((rank, ask))) = (*root, gangs.pop()) else { return turns };
            queues.count(&rank.queue, ask, 1);
            turns.push(rank.clone());
            lines.iter_mut().filter(|line| line.0 == root).for_each(|line| line.1 = None);
        }
    }

    /// The waiting gangs by priority and age, from the start or from after `cursor`.
    pub fn after(&self, cursor: Option<&Rank>) -> impl Iterator<Item = &Rank> {
        self.entries.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(rank, _)| rank)
    }

    /// Whether it waits for nothing but finite work to end.
    pub fn is_eventually_schedulable(&self, rank: &Rank) -> bool {
        self.eventually_schedulable.contains(rank)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }
}
