//! The gangs that wait for room or quota, in order, and which of them are worth another try.
//!
//! Most gangs wait for the cluster to have room for some number of one shape. That room is kept up to date node by
//! node, so an event costs one step per waiting shape, however many gangs wait.

mod awaits;
mod blocked;
mod entitlements;
mod lane;
mod line;
mod order;
mod turns;

use std::cell::{Ref, RefCell};
use std::collections::BTreeMap;
use std::ops::Bound;

pub use awaits::Awaits;
use blocked::Blocked;
pub use blocked::QuotaLeft;
use entitlements::Entitlements;
use lane::Lane;
pub use lane::LaneKey;
use line::Line;
pub use order::{Age, Rank, Runtime, Urgency};

use super::ledger::{Ledger, NodeChanges, Reservations};
use super::model::{Amount, GangKey, Map, Time};
use crate::scheduling::model::Usage;
use crate::scheduling::queues::{Account, Excess, Limit};

#[derive(Default)]
pub struct Backlog {
    /// Every waiting gang, with what it asks of its queue. The collections below index it.
    entries: BTreeMap<Rank, (Awaits, Usage)>,
    ranks: Map<GangKey, Rank>,
    all: Line,
    /// Those to try in this pass.
    due: Line,
    /// Those of `due` that have had no try yet.
    untried: Line,
    awaiting_change: Line,
    lanes: Map<LaneKey, Lane>,
    over_quota: Map<Limit, BTreeMap<Amount, Line>>,
    /// Under the limits where some of those have their headroom, and quota collects for a gang.
    quota_left: Map<Limit, QuotaLeft>,
    blocked: Blocked,
    entitlements: RefCell<Entitlements>,
    /// A pass goes on over several steps, and whether room has been freed since it began to.
    long_pass: Option<bool>,
    /// Something has happened that may let a gang start.
    dirty: bool,
}

impl Backlog {
    /// Puts a gang in, in place of any earlier rank of its own, to be tried in this pass.
    pub fn insert(&mut self, rank: Rank, ask: Usage) {
        // A blocked gang keeps what has collected for it until its try, or later gangs would take that first.
        let old = self.ranks.get(&rank.key).filter(|old| old.queue == rank.queue);
        let blocked = old.map(|old| self.standing_of(old));
        self.remove(&rank.key);
        if let Some((waits_for_room, limits)) = blocked {
            self.blocked.insert(&rank, waits_for_room, limits);
        }
        self.ranks.insert(rank.key.clone(), rank.clone());
        self.entitlements.get_mut().touch(&rank.account);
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
        keeps_off: Reservations,
        eventually_schedulable: bool,
    ) {
        let Some(old) = self.entries.get(rank).map(|(old, _)| old.clone()) else { return };
        for (key, _) in awaits.rooms() {
            if !self.lanes.contains_key(key) {
                self.lanes.insert(key.clone(), Lane::new(ledger, key));
            }
        }
        self.unindex(rank, &old);
        let tried = awaits.clone();
        let is_missing = |part: &Awaits| match part {
            Awaits::Room(key, room) => *room > self.lanes[key].room_outside(keeps_off),
            Awaits::Quota(limit, amount) => *amount > ledger.queues().headroom(limit),
            part => matches!(part, Awaits::SpareQuota(..) | Awaits::Release),
        };
        if !tried.parts().iter().all(is_missing) {
            awaits = Awaits::Change;
        }
        let mut awaits_quota = false;
        for part in awaits.parts() {
            match part {
                Awaits::Room(key, room) => {
                    self.lanes
                        .get_mut(key)
                        .into_iter()
                        .for_each(|lane| lane.gangs.entry(*room).or_default().insert(rank));
                }
                Awaits::Quota(limit, amount) | Awaits::SpareQuota(limit, amount) => {
                    awaits_quota = true;
                    self.over_quota.entry(limit.clone()).or_default().entry(*amount).or_default().insert(rank);
                }
                Awaits::Release => {}
                _ => self.awaiting_change.insert(rank),
            }
        }
        if eventually_schedulable || awaits_quota {
            let asks: Vec<Excess> = self.under_limits(ledger, rank).collect();
            let could_start = asks.iter().all(|it| it.asked <= it.limit);
            self.blocked.insert(
                rank,
                eventually_schedulable,
                asks.iter().filter(|_| could_start).map(Excess::key).collect(),
            );
        }
        if let Some((entry, _)) = self.entries.get_mut(rank) {
            *entry = awaits;
        }
        self.close_lane(&old);
        self.close_lane(&tried);
    }

    /// Keeps a gang that awaits any change from being tried until it is released.
    pub fn withhold(&mut self, rank: &Rank) {
        if let Some((awaits @ Awaits::Change, _)) = self.entries.get_mut(rank) {
            *awaits = Awaits::Release;
            self.awaiting_change.remove(rank);
        }
    }

    /// Lets a gang that awaits its release be tried: in this pass if `is_due`, or else after the next change.
    pub fn release(&mut self, key: &GangKey, is_due: bool) {
        if let Some(rank) = self.ranks.get(key)
            && let Some((awaits @ Awaits::Release, _)) = self.entries.get_mut(rank)
        {
            *awaits = Awaits::Change;
            if is_due { &mut self.due } else { &mut self.awaiting_change }.insert(rank);
            self.dirty |= is_due;
        }
    }

    /// Has a gang tried in this pass, whatever it awaits.
    pub fn make_due(&mut self, ledger: &Ledger, rank: &Rank) {
        if !self.due.contains(rank) {
            let (waits_for_room, limits) = self.standing_of(rank);
            self.mark_unschedulable(ledger, rank, Awaits::Release, Reservations::NONE, false);
            self.blocked.insert(rank, waits_for_room, limits);
            self.release(&rank.key, true);
        }
    }

    /// Whether room may collect for a gang, and the limits under which quota may.
    fn standing_of(&self, rank: &Rank) -> (bool, Vec<Limit>) {
        (self.is_eventually_schedulable(rank), self.blocked.limits_of(&rank.key).to_vec())
    }

    pub fn awaits_change(&self, rank: &Rank) -> bool {
        matches!(self.entries.get(rank), Some((Awaits::Change, _)))
    }

    /// The pass goes on in the next step. Until it ends, the gangs that it has tried are not made due again, or on a
    /// busy cluster it would never reach the last ones.
    pub fn pause_pass(&mut self) {
        self.long_pass.get_or_insert(false);
    }

    /// Nobody is left to try. Room that was freed during a long pass begins another.
    pub fn end_pass(&mut self) {
        self.dirty = false;
        if self.long_pass.take() == Some(true) {
            self.requeue_all();
        }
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
        self.blocked.shrink();
    }

    fn unindex(&mut self, rank: &Rank, awaits: &Awaits) {
        fn leave<K: Ord>(lines: Option<&mut BTreeMap<K, Line>>, key: &K, rank: &Rank) -> bool {
            let Some(lines) = lines else { return false };
            if lines.get_mut(key).is_some_and(|line| line.remove(rank)) {
                lines.remove(key);
            }
            lines.is_empty()
        }
        self.entitlements.get_mut().touch(&rank.account);
        self.blocked.remove(rank);
        self.untried.remove(rank);
        for part in awaits.parts() {
            match part {
                Awaits::Nothing | Awaits::Change => {
                    self.due.remove(rank);
                    self.awaiting_change.remove(rank);
                }
                Awaits::Release | Awaits::Any(_) => {}
                Awaits::Room(key, room) => {
                    leave(self.lanes.get_mut(key).map(|lane| &mut lane.gangs), room, rank);
                }
                Awaits::Quota(limit, amount) | Awaits::SpareQuota(limit, amount) => {
                    if leave(self.over_quota.get_mut(limit), amount, rank) {
                        self.over_quota.remove(limit);
                    }
                }
            }
        }
    }

    fn close_lane(&mut self, awaits: &Awaits) {
        for (key, _) in awaits.rooms() {
            if self.lanes.get(key).is_some_and(|lane| lane.gangs.is_empty()) {
                self.lanes.remove(key);
            }
        }
    }

    /// Counts the room on changed nodes again.
    pub fn update_nodes(&mut self, ledger: &Ledger, changes: &NodeChanges) {
        ledger.meter().scan(self.lanes.len() * changes.len());
        for (key, lane) in &mut self.lanes {
            changes.keys().for_each(|node| lane.recount(ledger, key, *node));
        }
        if changes.values().any(|freed| *freed) {
            self.requeue_all();
        }
    }

    /// Makes the gangs that await any change due.
    fn requeue_all(&mut self) {
        match &mut self.long_pass {
            Some(has_freed_room) => *has_freed_room = true,
            None => self.due.append(&mut self.awaiting_change),
        }
        self.dirty = true;
    }

    /// The gang that goes first of those that may fit now. `in_lane` picks one of those that await some room.
    fn first_that_may_fit<'a>(
        &'a self,
        ledger: &Ledger,
        shortest_first: bool,
        in_lane: impl Fn(&'a Lane, usize, &'a Line, &Entitlements) -> Option<&'a Rank>,
    ) -> Option<Rank> {
        ledger.meter().scan(self.lanes.len() / 4 + self.over_quota.len());
        let (entitlements, in_lane) = (&*self.entitlements(ledger), &in_lane);
        let by_room = self.lanes.values().flat_map(|lane| {
            let lines = lane.gangs.range(..=lane.room_outside(Reservations::NONE));
            lines.filter_map(move |(room, line)| in_lane(lane, *room, line, entitlements))
        });
        let by_quota = self.over_quota.iter().flat_map(|(limit, lines)| {
            let lines = lines.range(..=ledger.queues().headroom(limit));
            lines.filter_map(move |(amount, line)| match self.quota_left.get(limit).filter(|it| *amount > it.spare) {
                Some(left) if line.contains(&left.holder) => Some(&left.holder),
                Some(left) => line.backfill(entitlements, false, left.window, true),
                None => line.backfill(entitlements, true, None, shortest_first),
            })
        });
        let all = by_room.chain(by_quota).chain(self.due.backfill(entitlements, true, None, shortest_first));
        all.min_by_key(|rank| entitlements.position(rank).for_backfill(shortest_first)).cloned()
    }

    fn entitlements(&self, ledger: &Ledger) -> Ref<'_, Entitlements> {
        if self.all.spans_accounts() {
            self.entitlements.borrow_mut().update(ledger.queues(), &self.all, |account| self.next_ask(account));
        } else {
            self.entitlements.borrow_mut().clear();
        }
        self.entitlements.borrow()
    }

    /// The gang whose turn is first among those of several lines.
    fn first_of<'a>(&self, ledger: &Ledger, lines: impl Iterator<Item = &'a Line>) -> Option<&'a Rank> {
        let entitlements = self.entitlements(ledger);
        lines.filter_map(|line| line.first(&entitlements)).min_by_key(|rank| entitlements.position(rank))
    }

    /// What the next gang of an account asks for, leaving aside those that waiting for room will not help.
    ///
    /// A requeue does not change this answer. If it did, each new reservation would requeue gangs, the requeue would
    /// change the order and so pick a new reservation, and the two would loop.
    fn next_ask(&self, account: &Account) -> Option<&Usage> {
        let next = [self.blocked.for_room(), &self.untried].into_iter().filter_map(|line| line.first_in(account)).min();
        next.or_else(|| self.all.first_in(account)).map(|rank| &self.entries[rank].1)
    }

    pub fn first_ready(&self, ledger: &Ledger) -> Option<Rank> {
        self.first_that_may_fit(ledger, false, |_, _, line, entitlements| line.first(entitlements))
    }

    pub fn first_eventually_schedulable(&self, ledger: &Ledger) -> Option<&Rank> {
        self.blocked.for_room().first(&self.entitlements(ledger))
    }

    /// Of the gangs that may fit once finite work has ended, in the order of their turns.
    pub fn first_of_each_pool(&self, ledger: &Ledger) -> Vec<&Rank> {
        ledger.meter().scan(self.blocked.pools() / 2);
        self.blocked.first_of_each_pool(&self.entitlements(ledger))
    }

    /// The first blocked gang that counts against a limit.
    pub fn first_under(&self, ledger: &Ledger, limit: &Limit) -> Option<&Rank> {
        self.blocked.under(limit)?.first(&self.entitlements(ledger))
    }

    pub fn is_first_under_a_limit(&self, ledger: &Ledger, rank: &Rank) -> bool {
        self.blocked.limits_of(&rank.key).iter().any(|limit| self.first_under(ledger, limit) == Some(rank))
    }

    /// The least that a gang in the backlog asks of its queue, on each flavor that it may use.
    pub fn ask_of(&self, rank: &Rank) -> &Usage {
        &self.entries[rank].1
    }

    /// Each limit that a gang may count against, and with how much.
    pub fn under_limits<'a>(&'a self, ledger: &'a Ledger, rank: &'a Rank) -> impl Iterator<Item = Excess> + 'a {
        ledger.queues().under_limits(&rank.queue, &rank.user, self.ask_of(rank))
    }

    /// The limits under which some gang has the headroom that it awaits.
    pub fn contested_limits(&self, ledger: &Ledger) -> Vec<Limit> {
        let has_headroom = |(limit, lines): &(&Limit, &BTreeMap<Amount, Line>)| {
            lines.keys().next().is_some_and(|least| *least <= ledger.queues().headroom(limit))
        };
        self.over_quota.iter().filter(has_headroom).map(|(limit, _)| limit.clone()).collect()
    }

    pub fn set_quota_left(&mut self, left: Map<Limit, QuotaLeft>) {
        self.quota_left = left;
    }

    /// Whether the room that a gang awaits is there, outside the reservations that it must keep off.
    pub fn has_room(&self, rank: &Rank, keeps_off: impl Fn() -> Reservations) -> bool {
        let mut rooms = self.entries.get(rank).into_iter().flat_map(|(awaits, _)| awaits.rooms());
        rooms.any(|(key, room)| {
            let lane = self.lanes.get(key).filter(|lane| lane.room_outside(Reservations::NONE) >= room);
            lane.is_some_and(|lane| lane.room_outside(keeps_off()) >= room)
        })
    }

    /// The first gang of each queue and priority.
    pub fn heads(&self) -> impl Iterator<Item = &Rank> {
        self.all.heads()
    }

    /// A gang has turned out not to fit even once finite work has ended. It is asked again at its next try.
    pub fn give_up_on(&mut self, rank: &Rank) {
        self.entitlements.get_mut().touch(&rank.account);
        self.blocked.remove(rank);
    }

    pub fn precedes(&self, ledger: &Ledger, one: &Rank, other: &Rank) -> bool {
        let entitlements = self.entitlements(ledger);
        entitlements.position(one) < entitlements.position(other)
    }

    /// The next gang to try behind the reservations.
    pub fn backfill(&self, ledger: &Ledger, now: Time, shortest_first: bool) -> Option<Rank> {
        self.first_that_may_fit(ledger, shortest_first, |lane, room, line, entitlements| {
            let is_unreserved = room <= lane.room_outside(Reservations::ALL);
            line.backfill(entitlements, is_unreserved, lane.window(ledger, now), shortest_first)
        })
    }

    /// An earlier gang that waits for the same room or less, and so will get it first.
    pub fn ahead_of(&self, ledger: &Ledger, rank: &Rank) -> Option<&GangKey> {
        let (key, room) = self.entries.get(rank)?.0.rooms().next()?;
        let rivals = self.lanes.get(key)?.gangs.range(..=room).map(|(_, line)| line);
        self.first_of(ledger, rivals).filter(|first| *first != rank).map(|first| &first.key)
    }

    /// Every gang in the order of their turns, each queue's share growing as its gangs are taken.
    pub fn turns(&self, ledger: &Ledger) -> Vec<Rank> {
        ledger.meter().scan(10 * self.entries.len());
        if !self.all.spans_accounts() {
            return self.entries.keys().cloned().collect();
        }
        turns::in_turn(ledger.queues(), self.entries.iter().map(|(rank, (_, ask))| (rank, ask)))
    }

    /// The waiting gangs by priority and age, from the start or from after `cursor`.
    pub fn after(&self, cursor: Option<&Rank>) -> impl Iterator<Item = &Rank> {
        self.entries.range((cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(rank, _)| rank)
    }

    /// Whether it waits for nothing but finite work to end.
    pub fn is_eventually_schedulable(&self, rank: &Rank) -> bool {
        self.blocked.for_room().contains(rank)
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }
}
