//! The room that collects for the first blocked gang, and who may start behind it.
//!
//! The reservation follows from the ledger and the backlog, so it is worked out only when somebody could take that
//! room: a later gang that fits, or an ordinary pod.

use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::backoff::SearchBackoff;
use super::step::Step;
use crate::scheduling::backlog::{Age, Awaits, Backlog, Rank, Runtime};
use crate::scheduling::fit::Footprint;
use crate::scheduling::ledger::{AllocationKey, Budget, Hold, HoldCause, HoldOwner, Ledger, NodeChanges, NodeId};
use crate::scheduling::lookahead::{Interest, OVERDUE, ReservationPlan};
use crate::scheduling::model::{GangKey, Map, Set, Time, Uid};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::settings::Policy;
use crate::scheduling::state::{ClusterState, Need, Placement};

/// On a larger cluster, later gangs wait up to [`PAUSE`] per node, so that a burst of events is looked at once.
const SMALL_CLUSTER: usize = 256;
const PAUSE: TimeDelta = TimeDelta::microseconds(10);

pub struct Reserver {
    policy: Policy,
    /// How the ledger's reservation was arrived at. Both are set together.
    basis: Option<Basis>,
    /// Running gangs that started in reserved room.
    backfilled: BTreeSet<GangKey>,
    /// An update was left unfinished at the end of a step.
    is_put_off: bool,
}

struct Basis {
    rank: Rank,
    places: Map<Uid, NodeId>,
    interest: Interest,
    made: Time,
    freshness: Freshness,
}

#[derive(Clone, Copy, PartialEq)]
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
    /// Any room, since no gang ahead of it has a reservation.
    Free,
    /// Reserved room too, since it will have ended in time.
    InTime,
    /// Reserved room if it must, since it will leave on demand.
    Gaps,
    Unreserved,
    /// Under [`Policy::Fifo`].
    None,
}

impl Reserver {
    pub fn new(policy: Policy) -> Self {
        Self { policy, basis: None, backfilled: BTreeSet::new(), is_put_off: false }
    }

    pub fn reserves_for(&self, key: &GangKey) -> bool {
        self.basis.as_ref().is_some_and(|basis| basis.rank.key == *key)
    }

    pub fn outdate(&mut self) {
        if let Some(basis) = &mut self.basis {
            basis.freshness = Freshness::Outdated;
        }
    }

    /// Takes account of changed nodes.
    pub fn age(&mut self, ledger: &Ledger, backlog: &mut Backlog, changes: &NodeChanges) {
        let Some((basis, reservation)) = self.basis.as_mut().zip(ledger.reservation()) else { return };
        let helps = |node| reservation.nodes.contains(node) || basis.interest.covers(ledger, *node);
        if changes.iter().any(|(node, freed)| *freed && helps(node)) {
            basis.freshness = Freshness::Outdated;
        } else if basis.freshness == Freshness::Exact {
            basis.freshness = Freshness::Cautious;
            backlog.set_dirty(true);
        }
    }

    /// Whether the reserving gang could use any of these nodes. Its reservation may move, so all such nodes count.
    pub fn could_use(&self, state: &ClusterState, placement: &Placement) -> bool {
        let members = self.basis.iter().flat_map(|basis| basis.places.keys());
        let shapes: Set<_> = members.filter_map(|uid| Some(&state.find_pod(uid)?.info.shape)).collect();
        let mut nodes = placement.iter().map(|(_, node)| state.ledger().node(*node));
        nodes.any(|node| shapes.iter().any(|shape| node.room_when_empty(shape) > 0))
    }

    /// Where a gang's nomination or reservation puts its members.
    pub fn promised_to(&self, state: &ClusterState, key: &GangKey) -> Map<Uid, NodeId> {
        match (&state.gang(key).run.nomination, &self.basis) {
            (Some(nomination), _) => nomination.places.iter().map(|(pod, node)| (pod.id.uid.clone(), *node)).collect(),
            (None, Some(basis)) if basis.rank.key == *key => basis.places.clone(),
            _ => Map::default(),
        }
    }

    pub fn track_backfill(&mut self, state: &ClusterState, key: &GangKey) {
        let gang = state.gang(key);
        if gang.run.history.backfilled && gang.bound() > 0 {
            self.backfilled.insert(key.clone());
        } else {
            self.backfilled.remove(key);
        }
    }

    pub fn overrunners<'a>(&'a self, state: &'a ClusterState, rank: &'a Rank) -> impl Iterator<Item = &'a GangKey> {
        self.backfilled.iter().filter(move |key| {
            let gang = state.gang(key);
            let (started, priority, waiting_since) = match (gang.admitted(), &gang.group) {
                (Some(admitted), _) => (admitted.started, admitted.priority, admitted.waiting_since),
                (None, Some(group)) => {
                    let started = Time::from_timestamp_millis(gang.run.history.committed).unwrap_or_default();
                    (started, state.priority_of(gang), group.created)
                }
                (None, None) => return false,
            };
            let is_out_of_time = gang.effective.max_runtime.is_none_or(|length| length <= state.now() - started);
            let is_older = gang.effective.queue == rank.queue && Age::of(gang, waiting_since) <= rank.age;
            let ranks_lower = priority < rank.priority.0 || priority == rank.priority.0 && !is_older;
            !gang.is_committing() && is_out_of_time && ranks_lower
        })
    }
}

/// The reserver with all that it reads and writes, for the questions that may have to update the reservation first.
pub struct Turns<'a> {
    pub reserver: &'a mut Reserver,
    pub backlog: &'a mut Backlog,
    pub backoff: &'a mut SearchBackoff,
    pub step: Step,
    pub state: &'a mut ClusterState,
    pub out: &'a mut Outbox,
}

impl Turns<'_> {
    /// The first gang that could start, or if that is behind the reserving gang, the one to backfill.
    ///
    /// If the step is spent afterwards, there may be one though none is returned.
    pub fn next(&mut self) -> Option<Rank> {
        if self.reserver.is_put_off {
            self.update_reservation();
        }
        loop {
            if self.step.is_spent(self.state.ledger()) {
                return None;
            }
            let first = self.backlog.first_ready(self.state.ledger())?;
            if !self.is_behind_blocked_gang(&first) {
                return Some(first);
            }
            if self.reserver.policy == Policy::Fifo {
                return None;
            }
            let freshness = self.freshness();
            if freshness == Freshness::Exact {
                return self.backfill();
            }
            let nodes = self.state.ledger().size();
            if let Some(basis) = self.reserver.basis.as_ref().filter(|_| nodes > SMALL_CLUSTER) {
                if freshness == Freshness::Cautious
                    && let Some(next) = self.backfill()
                {
                    return Some(next);
                }
                let due = basis.made + PAUSE * nodes as i32;
                if self.state.now() < due {
                    self.out.set_timer(Timer::Admission, due);
                    return None;
                }
            }
            self.update_reservation();
        }
    }

    /// Absent if the step is spent before the reservation is known.
    pub fn access_for(&mut self, rank: &Rank) -> Option<Access> {
        loop {
            // Room that its victims have left is its own, whoever has since reserved it.
            if self.state.gang(&rank.key).run.nomination.is_some() || !self.is_behind_blocked_gang(rank) {
                return Some(Access::Free);
            }
            if self.reserver.policy == Policy::Fifo {
                return Some(Access::None);
            }
            if self.freshness() != Freshness::Outdated {
                return Some(match rank.runtime {
                    Runtime::Gaps => Access::Gaps,
                    runtime if runtime.fits(self.window()) => Access::InTime,
                    _ => Access::Unreserved,
                });
            }
            self.update_reservation();
            if self.reserver.is_put_off {
                return None;
            }
        }
    }

    /// A pod is about to be let into room, so this cannot wait for the next step. It counts as a step of its own.
    pub fn make_reservation_safe(&mut self) {
        if self.freshness() == Freshness::Outdated {
            self.step = Step::begin(self.state.ledger());
            self.update_reservation();
        }
    }

    /// Reserves for the first blocked gang that the end of finite work can make room for.
    pub fn update_reservation(&mut self) {
        let mut never_fit = Set::default();
        self.reserver.is_put_off = false;
        while self.freshness() != Freshness::Exact {
            let Some(rank) = self.first_blocked() else { return self.clear_reservation() };
            if self.step.puts_off(self.state, self.out, Timer::Admission) {
                self.reserver.is_put_off = true;
                return self.backlog.set_dirty(true);
            }
            let Some(need) = self.state.quorum(&rank.key).current_need() else {
                self.backlog.give_up_on(&rank);
                continue;
            };
            let ledger = self.state.ledger();
            let budget = self.backoff.budget_for(ledger, &rank.key, need.pods.len(), self.state.now());
            let began = ledger.meter().total();
            ledger.meter().scan(10 * need.pods.len());
            let key = need.equivalence_key(self.state);
            if key.as_ref().is_none_or(|key| !never_fit.contains(key)) && self.reserve_for(&rank, &need, budget) {
                continue;
            }
            if budget.is_spent(self.state.ledger()) {
                self.back_off(&rank, &need, began);
            } else {
                never_fit.extend(key);
                self.backlog.give_up_on(&rank);
            }
        }
    }

    /// Sets aside a gang whose search has used up its budget, since the meter read `began`. It keeps no reservation.
    pub fn back_off(&mut self, rank: &Rank, need: &Need, began: usize) {
        let ledger = self.state.ledger();
        self.backoff.fail(self.out, &rank.key, need, ledger.meter().total() - began, self.state.now());
        self.backlog.mark_unschedulable(ledger, rank, Awaits::Release, false, false);
        if self.state.set_reason(&rank.key, Some(need.search_limit())) {
            self.out.mark_changed(&rank.key);
        }
        if self.reserver.reserves_for(&rank.key) {
            self.clear_reservation();
        }
    }

    pub fn clear_reservation(&mut self) {
        self.set_reservation(None, None, Map::default());
    }

    /// Returns false if the gang would not fit even once all finite work had ended, or if the budget ends first.
    fn reserve_for(&mut self, rank: &Rank, need: &Need, budget: Budget) -> bool {
        let (state, now) = (&*self.state, self.state.now());
        let overrunning = self.reserver.overrunners(state, rank).flat_map(|key| state.gang(key).bound_members());
        let yielding: Vec<_> = overrunning.cloned().map(AllocationKey::Pod).chain(state.kept_keys(&rank.key)).collect();
        let staying = state.gang(&rank.key).bound_members().cloned().collect();
        let mut demand = need.demand(state, &Map::default(), budget);
        let mut found = self.state.lookahead().plan_reservation(&demand, &yielding, &staying, now);
        // The planner can miss a mixed gang's place. So before a time that was given slips, the old places are tried.
        if let Some((basis, given)) = self.reserver.basis.as_ref().zip(self.reserved_time())
            && basis.rank == *rank
            && budget.has_spare(self.state.ledger())
            && found.as_ref().is_none_or(|found| found.at.is_none_or(|at| at > given))
        {
            demand = need.demand(self.state, &basis.places, budget);
            found = self.state.lookahead().plan_reservation(&demand, &yielding, &staying, now);
        }
        let Some(found) = found else { return false };
        let interest = Interest::new(self.state.ledger(), &demand, &yielding, &found);
        let ReservationPlan { at, plan, reserved } = found;
        let places = Need::placement(&demand, &plan).into_iter().collect();
        let basis = Basis { rank: rank.clone(), places, interest, made: now, freshness: Freshness::Exact };
        self.set_reservation(Some(basis), at, reserved);
        true
    }

    fn set_reservation(&mut self, basis: Option<Basis>, at: Option<Time>, footprints: Map<NodeId, Footprint>) {
        self.out.set_timer(Timer::Reservation, at.and_then(|at| self.recheck_time(at)));
        let rank = basis.as_ref().map(|basis| &basis.rank);
        let is_other_turn = rank != self.reserver.basis.as_ref().map(|old| &old.rank);
        let hold = rank.map(|rank| {
            (Hold { owner: HoldOwner::Gang(rank.key.clone()), cause: HoldCause::Reservation, end: at }, rank.priority.0)
        });
        self.reserver.basis = basis;
        if let Some(nodes) = self.state.set_reservation(hold, footprints, is_other_turn) {
            self.backlog.update_nodes(self.state.ledger(), &nodes.into_iter().map(|node| (node, true)).collect());
            self.backlog.set_dirty(true);
        }
    }

    /// A reservation for `at` is looked at again then, or when work that is late stops being waited for.
    fn recheck_time(&self, at: Time) -> Option<Time> {
        let now = self.state.now();
        let next_end = self.state.ledger().ending_after(&(now - OVERDUE, Uid::default()));
        let times = [(at > now).then_some(at), next_end.map(|(end, _)| *end + OVERDUE)];
        times.into_iter().flatten().min().map(|time| time.max(now + TimeDelta::milliseconds(1)))
    }

    /// The gang that should have the reservation.
    fn first_blocked(&self) -> Option<Rank> {
        let first = self.backlog.first_eventually_schedulable(self.state.ledger());
        first.filter(|_| self.reserver.policy != Policy::Greedy)
    }

    fn is_behind_blocked_gang(&self, rank: &Rank) -> bool {
        self.first_blocked().is_some_and(|blocked| self.backlog.precedes(self.state.ledger(), &blocked, rank))
    }

    fn backfill(&self) -> Option<Rank> {
        self.backlog.backfill(self.state.ledger(), self.window(), self.reserver.policy == Policy::ShortestFirst)
    }

    fn freshness(&self) -> Freshness {
        match (&self.reserver.basis, self.first_blocked()) {
            (None, None) => Freshness::Exact,
            (Some(basis), Some(rank)) if basis.rank == rank => basis.freshness,
            _ => Freshness::Outdated,
        }
    }

    fn reserved_time(&self) -> Option<Time> {
        self.state.ledger().reservation()?.hold.end
    }

    /// How long until the reserved room is needed.
    fn window(&self) -> Option<TimeDelta> {
        self.reserved_time().map(|at| at - self.state.now())
    }
}
