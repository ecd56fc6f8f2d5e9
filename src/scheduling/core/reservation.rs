//! Whose turn it is, the room that collects for the first blocked gang, and who may start behind it.
//!
//! The reservation follows from the ledger and the backlog, so it is worked out only when somebody could take that
//! room: a later gang that fits, or an ordinary pod.

use chrono::TimeDelta;

use super::admission::{Placement, placement};
use super::{Core, Policy, Timer};
use crate::scheduling::backlog::{Length, Rank};
use crate::scheduling::ledger::{NodeId, Reserved, copies};
use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Time, Uid};
use crate::scheduling::outlook::{Interest, OVERDUE, Prospect, foresee};

/// On a larger cluster, later gangs wait up to [`PAUSE`] per node, so that a burst of events is looked at once.
const SMALL_CLUSTER: usize = 256;
const PAUSE: TimeDelta = TimeDelta::microseconds(10);

pub struct Reservation {
    pub rank: Rank,
    /// When the gang will fit, if declared run times say.
    pub at: Option<Time>,
    pub places: Map<Uid, NodeId>,
    pub nodes: Set<NodeId>,
    interest: Interest,
    made: Time,
    freshness: Freshness,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Freshness {
    Exact,
    /// Room has been taken, or freed where it does not help. It is still safe, but may keep more than it must.
    Cautious,
    /// Room has come free, or the gang has changed.
    Outdated,
}

/// What a gang may use.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// No gang ahead of it has a reservation.
    Free,
    /// Reserved room too, since it will have ended in time.
    InTime,
    /// Reserved room if it must, since it will leave on demand.
    Gaps,
    Spare,
    /// Under [`Policy::Fifo`].
    None,
}

impl Core {
    /// The gang that is most entitled to a try now, if any could start.
    pub(super) fn next_to_try(&mut self) -> Option<GangKey> {
        if self.stale || !self.backlog.stirred {
            return None;
        }
        let next = self.pick();
        self.backlog.stirred = next.is_some();
        next.map(|rank| rank.key)
    }

    fn pick(&mut self) -> Option<Rank> {
        let first = self.backlog.first_ready(&self.ledger)?;
        if !self.overtakes(&first) {
            return Some(first);
        }
        if self.settings.policy == Policy::Fifo {
            return None;
        }
        let shortest_first = self.settings.policy == Policy::ShortestFirst;
        let backfill = |core: &Self| core.backlog.backfill(&core.ledger, core.window(), shortest_first);
        let freshness = self.freshness();
        let small = self.ledger.size() <= SMALL_CLUSTER;
        if freshness == Freshness::Exact {
            return backfill(self);
        }
        if !small && let Some(made) = self.reservation.as_ref().map(|reservation| reservation.made) {
            if freshness == Freshness::Cautious
                && let Some(next) = backfill(self)
            {
                return Some(next);
            }
            let due = made + PAUSE * self.ledger.size() as i32;
            if self.now < due {
                self.timers.set(Timer::Stir, Some(due));
                return None;
            }
        }
        self.update_reservation();
        self.pick()
    }

    fn reserver(&self) -> Option<Rank> {
        self.backlog.first_hopeful(&self.ledger).filter(|_| self.settings.policy != Policy::Greedy)
    }

    fn overtakes(&self, rank: &Rank) -> bool {
        self.reserver().is_some_and(|reserver| self.backlog.precedes(&self.ledger, &reserver, rank))
    }

    fn freshness(&self) -> Freshness {
        match (&self.reservation, self.reserver()) {
            (None, None) => Freshness::Exact,
            (Some(reservation), Some(rank)) if reservation.rank == rank => reservation.freshness,
            _ => Freshness::Outdated,
        }
    }

    fn window(&self) -> Option<TimeDelta> {
        self.reservation.as_ref()?.at.map(|at| at - self.now)
    }

    pub(super) fn access_for(&mut self, rank: &Rank) -> Access {
        // Room that victims have left is its own, whoever has since reserved it.
        if self.gangs[&rank.key].run.claim.is_some() || !self.overtakes(rank) {
            return Access::Free;
        }
        if self.settings.policy == Policy::Fifo {
            return Access::None;
        }
        if self.freshness() == Freshness::Outdated {
            self.update_reservation();
            return self.access_for(rank);
        }
        match rank.length {
            Length::Gaps => Access::Gaps,
            length if length.fits(self.window()) => Access::InTime,
            _ => Access::Spare,
        }
    }

    /// Takes account of changed nodes. The flag says whether a change may have made room.
    pub(super) fn age_reservation(&mut self, changes: &Map<NodeId, bool>) {
        let Some(reservation) = &mut self.reservation else { return };
        let helps = |node| reservation.nodes.contains(node) || reservation.interest.covers(&self.ledger, *node);
        if changes.iter().any(|(node, loosened)| *loosened && helps(node)) {
            reservation.freshness = Freshness::Outdated;
        } else if reservation.freshness == Freshness::Exact {
            reservation.freshness = Freshness::Cautious;
            self.backlog.stirred = true;
        }
    }

    pub(super) fn outdate_reservation(&mut self) {
        self.reservation.iter_mut().for_each(|reservation| reservation.freshness = Freshness::Outdated);
        self.backlog.stirred = true;
    }

    /// Brings the reservation up to date for the first blocked gang that finite work can make room for.
    pub(super) fn update_reservation(&mut self) {
        let mut hopeless = Set::default();
        while self.freshness() != Freshness::Exact {
            let Some(rank) = self.reserver() else { return self.set_reservation(None, Map::default()) };
            let gang = &self.gangs[&rank.key];
            let need = gang.spec().and_then(|spec| self.need(gang, spec).ok()?);
            let likeness = need.as_ref().and_then(|need| self.likeness(need, false));
            let Some(need) = need.filter(|_| likeness.as_ref().is_none_or(|it| !hopeless.contains(it))) else {
                self.backlog.give_up_on(&rank);
                continue;
            };
            let overrunning = self.overrunners(&rank).flat_map(|key| self.gangs[key].bound_members().cloned());
            let yielding: Vec<Uid> = overrunning.chain(self.kept_places(&rank.key).map(|(uid, ..)| uid)).collect();
            let staying = gang.bound_members().cloned().collect();
            let mut demand = need.demand(&self.pods, &Map::default(), self.now);
            let mut prospect = foresee(&mut self.ledger, &demand, &yielding, &staying, self.now);
            // The planner can miss a mixed gang's place, and a time once given must not slip for that.
            if let Some(Reservation { rank: old, at: Some(at), places, .. }) = &self.reservation
                && *old == rank
                && prospect.as_ref().is_none_or(|found| found.at.is_none_or(|new| new > *at))
            {
                demand = need.demand(&self.pods, places, self.now);
                prospect = foresee(&mut self.ledger, &demand, &yielding, &staying, self.now);
            }
            self.effort += self.ledger.size();
            let Some(prospect) = prospect else {
                hopeless.extend(likeness);
                self.backlog.give_up_on(&rank);
                continue;
            };
            let interest = Interest::new(&self.ledger, &demand, &yielding, &prospect);
            let Prospect { at, plan, reserved } = prospect;
            let (places, nodes) = (placement(&demand, &plan).into_iter().collect(), reserved.keys().copied().collect());
            let reservation =
                Reservation { rank, at, places, nodes, interest, made: self.now, freshness: Freshness::Exact };
            self.set_reservation(Some(reservation), reserved);
        }
    }

    /// For a pod that binds alone. A reservation that keeps too much is put right by the next refresh.
    pub(super) fn make_reservation_safe(&mut self) {
        if self.freshness() == Freshness::Outdated {
            self.update_reservation();
        }
    }

    pub(super) fn drop_reservation_of(&mut self, key: &GangKey) {
        if self.reservation.as_ref().is_some_and(|reservation| reservation.rank.key == *key) {
            self.set_reservation(None, Map::default());
        }
    }

    fn set_reservation(&mut self, new: Option<Reservation>, mut reserved: Map<NodeId, Reserved>) {
        // Work that is late is first waited for, and then given up on.
        let late = |_| self.ledger.ending_after(&(self.now - OVERDUE, Uid::default())).map(|(end, _)| *end + OVERDUE);
        let at = new.as_ref().and_then(|reservation| reservation.at);
        let recheck = at.filter(|at| *at > self.now).into_iter().chain(at.and_then(late)).min();
        self.timers.set(Timer::Reservation, recheck.map(|at| at.max(self.now + TimeDelta::milliseconds(1))));
        let spec = |reservation: &Option<Reservation>| reservation.as_ref().map(|it| (it.rank.clone(), it.at));
        let old = std::mem::replace(&mut self.reservation, new);
        let retimed = spec(&old) != spec(&self.reservation);
        for node in old.iter().flat_map(|old| &old.nodes) {
            reserved.entry(*node).or_default();
        }
        let changed = reserved.into_iter().filter_map(|(node, room)| self.ledger.reserve(node, room).then_some(node));
        let changes: Map<NodeId, bool> = changed.map(|node| (node, true)).collect();
        if retimed || !changes.is_empty() {
            self.failures.clear();
            self.backlog.absorb(&self.ledger, &changes);
            self.backlog.stirred = true;
            self.loosened.extend(changes.keys().chain(old.iter().flat_map(|old| &old.nodes)));
        }
    }

    /// The reservation may move, so any node that its gang could use counts.
    pub(super) fn reserver_could_use(&self, placement: &Placement) -> bool {
        let members = self.reservation.iter().flat_map(|reservation| reservation.places.keys());
        let shapes: Set<_> = members.filter_map(|uid| Some(&self.pods.get(uid)?.info.shape)).collect();
        placement.iter().filter_map(|(_, node)| self.ledger.node(*node).info.as_ref()).any(|node| {
            shapes.iter().any(|shape| shape.admitted_by(node) && copies(&shape.requests, &node.allocatable) > 0)
        })
    }

    /// Where a gang's claim or reservation puts its members.
    pub(super) fn promised_to(&self, key: &GangKey) -> Map<Uid, NodeId> {
        match (&self.gangs[key].run.claim, &self.reservation) {
            (Some(claim), _) => claim.places.iter().map(|(pod, node)| (pod.id.uid.clone(), *node)).collect(),
            (None, Some(reservation)) if reservation.rank.key == *key => reservation.places.clone(),
            _ => Map::default(),
        }
    }

    /// The reservation that a pod which binds alone must leave be.
    pub(super) fn reservation_over(&self, pod: &PodInfo) -> Option<&Reservation> {
        let outranks =
            |reservation: &Reservation| pod.priority > reservation.rank.priority.0 || pod.is_system_critical();
        self.reservation.as_ref().filter(|reservation| !outranks(reservation))
    }

    /// The backfilled gangs whose time is up, and that must leave when they are in this one's way.
    pub(super) fn overrunners<'a>(&'a self, rank: &'a Rank) -> impl Iterator<Item = &'a GangKey> {
        self.backfilled.iter().filter(move |key| {
            let gang = &self.gangs[*key];
            let Some(group) = &gang.group else { return false };
            let started = Time::from_timestamp_millis(gang.run.history.committed).unwrap_or_default();
            let older =
                gang.charter.queue == rank.queue && (group.created, gang.run.arrival) <= (rank.created, rank.arrival);
            gang.run.attempt.is_none()
                && gang.charter.max_runtime.is_none_or(|length| started + length <= self.now)
                && (self.priority_of(gang), older) <= (rank.priority.0, false)
        })
    }
}
