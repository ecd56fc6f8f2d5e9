//! The room that collects for the first blocked gang of each pool of nodes, and who may start behind those.
//!
//! Reservations follow from the ledger and the backlog, so they are worked out only when somebody could take that
//! room: a later gang that fits, or an ordinary pod. A later reservation keeps off every node that an earlier gang could
//! use, so one never delays another.

use chrono::TimeDelta;

use super::backoff::SearchBackoff;
use super::loans::Loans;
use super::quota::QuotaReserver;
use super::step::Step;
use crate::scheduling::backlog::{Awaits, Backlog, Rank, Runtime};
use crate::scheduling::fit::Footprint;
use crate::scheduling::ledger::{
    AllocationKey, Budget, Hold, HoldCause, HoldOwner, Ledger, MOST_RESERVATIONS, NodeChanges, NodeId, Reservations,
};
use crate::scheduling::lookahead::{Blocked, Interest, OVERDUE, ReservationPlan, Timeline};
use crate::scheduling::model::{GangKey, Map, Set, Time, Uid};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::planner::MANY_SHAPES;
use crate::scheduling::settings::Policy;
use crate::scheduling::state::{ClusterState, Need, Placement};

/// On a larger cluster, later gangs wait up to [`PAUSE`] per node, so that a burst of events is looked at once.
const SMALL_CLUSTER: usize = 256;
const PAUSE: TimeDelta = TimeDelta::microseconds(10);

pub struct Reserver {
    policy: Policy,
    /// The first blocked gang of each pool, when the reservations were made.
    candidates: Vec<Rank>,
    /// How each of the ledger's reservations was arrived at. Both are set together.
    bases: Vec<Basis>,
    made: Time,
    freshness: Freshness,
    /// An update was left unfinished at the end of a step.
    is_put_off: bool,
}

struct Basis {
    rank: Rank,
    places: Map<Uid, NodeId>,
    interest: Interest,
}

struct Draft {
    basis: Basis,
    at: Option<Time>,
    reserved: Map<NodeId, Footprint>,
}

#[derive(Clone, Copy, PartialEq)]
enum Freshness {
    Exact,
    /// Room has been taken, or freed where it does not help. They are still safe, but may keep more than they must.
    Cautious,
    /// Room has come free, or a gang has changed.
    Outdated,
}

/// Why a gang may use what is reserved for another.
#[derive(Clone, Copy, PartialEq)]
pub enum Terms {
    /// It has declared that it ends in time, or that it leaves on demand.
    Promise,
    /// Like runs have ended in time.
    Guess,
}

impl Terms {
    /// For something that is reserved from `window` on, or from a time that is not known.
    pub fn of(state: &ClusterState, rank: &Rank, window: Option<TimeDelta>) -> Option<Self> {
        let limit = state.gang(&rank.key).effective.max_runtime.map(Runtime::Declared);
        let is_guess = matches!(rank.runtime, Runtime::Learned(_)) && !limit.is_some_and(|limit| limit.fits(window));
        rank.runtime.fits(window).then_some(if is_guess { Self::Guess } else { Self::Promise })
    }
}

/// What a gang may use. The default is any room.
#[derive(Clone, Copy, Default)]
pub struct Access {
    /// The reservations of the gangs ahead of it, and those of them whose room it may use, on either terms.
    pub behind: Reservations,
    pub promised: Reservations,
    pub guessed: Reservations,
    /// It may use none, under [`Policy::Fifo`].
    pub is_barred: bool,
}

impl Access {
    pub fn closed(self) -> Reservations {
        self.behind - (self.promised | self.guessed)
    }
}

impl Reserver {
    pub fn new(policy: Policy) -> Self {
        let (candidates, bases) = (Vec::new(), Vec::new());
        Self { policy, candidates, bases, made: Time::default(), freshness: Freshness::Exact, is_put_off: false }
    }

    pub fn policy(&self) -> Policy {
        self.policy
    }

    pub fn reserves_for(&self, key: &GangKey) -> bool {
        self.basis_of(key).is_some()
    }

    pub fn outdate(&mut self) {
        if !self.bases.is_empty() {
            self.freshness = Freshness::Outdated;
        }
    }

    /// Takes account of changed nodes.
    pub fn age(&mut self, ledger: &Ledger, backlog: &mut Backlog, changes: &NodeChanges) {
        let helps = |node: &NodeId| {
            let mut all = self.bases.iter().zip(ledger.reservations());
            all.any(|(basis, reservation)| reservation.nodes.contains(node) || basis.interest.covers(ledger, *node))
        };
        if changes.iter().any(|(node, freed)| *freed && helps(node)) {
            self.freshness = Freshness::Outdated;
        } else if self.freshness == Freshness::Exact && !self.bases.is_empty() {
            self.freshness = Freshness::Cautious;
            backlog.set_dirty(true);
        }
    }

    /// Those of these reservations' gangs that could use any of these nodes. A reservation may move, so all such nodes
    /// count.
    pub fn lenders<'a>(
        &'a self,
        state: &'a ClusterState,
        reservations: Reservations,
        placement: &'a Placement,
    ) -> impl Iterator<Item = &'a GangKey> {
        let could_use = move |basis: &&Basis| {
            let shapes: Set<_> =
                basis.places.keys().filter_map(|uid| Some(&state.find_planned_pod(uid)?.info.shape)).collect();
            let mut nodes = placement.iter().map(|(_, node)| state.ledger().node(*node));
            nodes.any(|node| shapes.iter().any(|shape| node.room_when_empty(shape) > 0))
        };
        reservations.indexes().filter_map(|index| self.bases.get(index)).filter(could_use).map(|basis| &basis.rank.key)
    }

    /// Where a gang's nomination or reservation puts its members, or else where those that they replace were.
    pub fn promised_to(&self, state: &ClusterState, key: &GangKey) -> Map<Uid, NodeId> {
        match &state.gang(key).run.nomination {
            Some(nomination) => nomination.places.iter().map(|(pod, node)| (pod.id.uid.clone(), *node)).collect(),
            None => self.basis_of(key).map_or_else(|| state.former_places(key), |basis| basis.places.clone()),
        }
    }

    fn basis_of(&self, key: &GangKey) -> Option<&Basis> {
        self.bases.iter().find(|basis| basis.rank.key == *key)
    }
}

/// The reservers with all that they read and write, for the questions that may have to update a reservation first.
pub struct Turns<'a> {
    pub reserver: &'a mut Reserver,
    pub quota: &'a mut QuotaReserver,
    pub loans: &'a mut Loans,
    pub backlog: &'a mut Backlog,
    pub backoff: &'a mut SearchBackoff,
    pub step: Step,
    pub state: &'a mut ClusterState,
    pub out: &'a mut Outbox,
}

impl Turns<'_> {
    /// The first gang that could start, or if that is behind a reserving gang, the one to backfill.
    ///
    /// If the step is spent afterwards, there may be one though none is returned.
    pub fn next(&mut self) -> Option<Rank> {
        if self.reserver.is_put_off {
            self.update_reservations();
        }
        loop {
            if self.step.is_spent(self.state.ledger()) {
                return None;
            }
            self.update_quota();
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
            if nodes > SMALL_CLUSTER && !self.reserver.bases.is_empty() {
                if freshness == Freshness::Cautious
                    && let Some(next) = self.backfill()
                {
                    return Some(next);
                }
                let due = self.reserver.made + PAUSE * nodes as i32;
                if self.state.now() < due {
                    self.out.set_timer(Timer::Admission, due);
                    return None;
                }
            }
            self.update_reservations();
        }
    }

    /// Absent if the step is spent before the reservations are known.
    pub fn access_for(&mut self, rank: &Rank) -> Option<Access> {
        loop {
            if rank.owns_its_room(self.state) || !self.is_behind_blocked_gang(rank) {
                return Some(Access::default());
            }
            if self.reserver.policy == Policy::Fifo {
                return Some(Access { behind: Reservations::ALL, is_barred: true, ..Access::default() });
            }
            if self.freshness() != Freshness::Outdated {
                return Some(self.access_as_reserved(rank));
            }
            self.update_reservations();
            if self.reserver.is_put_off {
                return None;
            }
        }
    }

    /// A pod is about to be let into room, so this cannot wait for the next step. It counts as a step of its own.
    pub fn make_reservations_safe(&mut self) {
        if self.freshness() == Freshness::Outdated {
            self.step = Step::begin(self.state.ledger());
            self.update_reservations();
        }
    }

    /// Reserves for the first blocked gang that the end of finite work can make room for, and then for other pools'.
    pub fn update_reservations(&mut self) {
        let mut never_fit = Set::default();
        let mut timeline = None;
        self.reserver.is_put_off = false;
        while self.freshness() != Freshness::Exact {
            let candidates: Vec<Rank> = self.candidates().into_iter().cloned().collect();
            let Some(rank) = candidates.first().cloned() else { return self.clear_reservations() };
            if self.step.puts_off(self.state, self.out, Timer::Admission) {
                self.reserver.is_put_off = true;
                return self.backlog.set_dirty(true);
            }
            let Some(need) = self.state.quorum(&rank.key).current_need() else {
                self.backlog.give_up_on(&rank);
                continue;
            };
            let timeline = &*timeline.get_or_insert_with(|| self.state.timeline());
            let ledger = self.state.ledger();
            let budget = self.backoff.budget_for(ledger, &rank.key, need.pods.len(), self.state.now());
            let began = ledger.meter().total();
            ledger.meter().scan(10 * need.pods.len());
            // Beside a booking, like gangs differ in how long they run, and on a flavor in their quota.
            let key = need.equivalence_key(self.state).filter(|_| !ledger.has_bookings() && !ledger.has_flavors());
            if key.as_ref().is_none_or(|key| !never_fit.contains(key))
                && let Some(first) = self.draft(&rank, &need, budget, timeline, &Set::default())
            {
                let drafts = self.draft_others(first, need, &candidates[1..], timeline);
                // Reservations that stood for a moment would requeue the gang that was given up on, in a loop.
                if self.candidates().into_iter().eq(&candidates) {
                    self.set_reservations(candidates, drafts);
                } else {
                    self.reserver.freshness = Freshness::Outdated;
                }
            } else if budget.is_spent(self.state.ledger()) {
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
        self.backlog.mark_unschedulable(ledger, rank, Awaits::Release, Reservations::NONE, false);
        if self.state.set_reason(&rank.key, Some(need.search_limit())) {
            self.out.mark_changed(&rank.key);
        }
        if self.reserver.reserves_for(&rank.key) {
            self.clear_reservations();
        }
    }

    /// Those that are still due are made again before anybody is let into their room.
    pub fn clear_reservations(&mut self) {
        self.set_reservations(Vec::new(), Vec::new());
    }

    /// Adds a reservation for each later gang that would fit on the nodes which no earlier one can use. Together they
    /// get the work of one step.
    fn draft_others(&mut self, first: Draft, need: Need, later: &[Rank], timeline: &Timeline) -> Vec<Draft> {
        let (mut drafts, mut latest) = (vec![first], Some(need));
        let (mut taken, step) = (Set::default(), Step::begin(self.state.ledger()));
        for rank in later {
            let ledger = self.state.ledger();
            taken.extend(latest.take().into_iter().flat_map(|need| pool_of(ledger, &need)));
            if drafts.len() == MOST_RESERVATIONS || taken.len() == ledger.size() || step.is_spent(ledger) {
                break;
            }
            let Some(need) = self.state.quorum(&rank.key).current_need() else { continue };
            let budget = self.backoff.budget_for(ledger, &rank.key, need.pods.len(), self.state.now());
            if let Some(draft) = self.draft(rank, &need, budget, timeline, &taken) {
                drafts.push(draft);
                latest = Some(need);
            } else if self.draft(rank, &need, budget, timeline, &Set::default()).is_none()
                && !budget.is_spent(self.state.ledger())
            {
                // It would fit nowhere, so the next gang of its pool is offered the reservation.
                self.backlog.give_up_on(rank);
            }
        }
        drafts
    }

    /// On the flavor where the gang will fit first. Absent if it would not fit even once all finite work had ended, or
    /// if the budget ends first.
    fn draft(
        &mut self,
        rank: &Rank,
        need: &Need,
        budget: Budget,
        timeline: &Timeline,
        off_limits: &Set<NodeId>,
    ) -> Option<Draft> {
        let mut choices = need.clone().into_choices(self.state, &rank.key, &Map::default());
        let has_quota =
            |it: &Need| self.state.ledger().queues().excess(&rank.queue, &rank.user, &it.least_usage()).is_none();
        if choices.len() > 1 && choices.iter().any(has_quota) {
            choices.retain(has_quota);
        }
        let drafts = choices.iter().filter_map(|choice| self.draft_choice(rank, choice, budget, timeline, off_limits));
        drafts.min_by_key(|draft| draft.at.unwrap_or(Time::MAX_UTC))
    }

    fn draft_choice(
        &mut self,
        rank: &Rank,
        need: &Need,
        budget: Budget,
        timeline: &Timeline,
        off_limits: &Set<NodeId>,
    ) -> Option<Draft> {
        let state = &*self.state;
        let due = self.loans.due(state, rank).flat_map(|key| state.gang(key).live_and_later_members());
        let yielding: Vec<_> = due.cloned().map(AllocationKey::Pod).chain(state.kept_keys(&rank.key)).collect();
        let staying = state.gang(&rank.key).bound_members().cloned().collect();
        let blocked = Blocked { yielding: &yielding, staying: &staying, off_limits, timeline };
        let mut demand = need.demand(state, &Map::default(), budget);
        let mut found = self.state.lookahead().plan_reservation(&demand, &blocked);
        // The planner can miss a mixed gang's place. So before a time that was given slips, the old places are tried.
        let mut old = self.reserver.bases.iter().zip(self.state.ledger().reservations());
        if let Some((basis, given)) =
            old.find(|(basis, _)| basis.rank == *rank).and_then(|it| Some((it.0, it.1.hold.end?)))
            && budget.has_spare(self.state.ledger())
            && found.as_ref().is_none_or(|found| found.at.is_none_or(|at| at > given))
        {
            demand = need.demand(self.state, &basis.places, budget);
            found = self.state.lookahead().plan_reservation(&demand, &blocked);
        }
        // A gang that starts later ends later, and may then run into another booking.
        while let Some(at) = found.as_ref().and_then(|found| found.at)
            && let closed = need.closed_at(self.state, at)
            && closed.len() > demand.closed.len()
        {
            demand.closed = closed;
            found = self.state.lookahead().plan_reservation(&demand, &blocked);
        }
        let found = found?;
        if found.at == Some(timeline.now) && self.loans.lend_again(&rank.key) {
            return self.draft_choice(rank, need, budget, timeline, off_limits);
        }
        let interest = Interest::new(self.state.ledger(), &demand, &blocked, &found);
        let ReservationPlan { at, plan, reserved } = found;
        let places = Need::placement(&demand, &plan).into_iter().collect();
        Some(Draft { basis: Basis { rank: rank.clone(), places, interest }, at, reserved })
    }

    fn set_reservations(&mut self, candidates: Vec<Rank>, drafts: Vec<Draft>) {
        self.out.set_timer(Timer::Reservation, drafts.iter().filter_map(|it| self.recheck_time(it.at?)).min());
        let reserver = &mut *self.reserver;
        let is_other_turn = !drafts.iter().map(|it| &it.basis.rank).eq(reserver.bases.iter().map(|it| &it.rank));
        let split = |Draft { basis, at, reserved }| {
            let hold = Hold { owner: HoldOwner::Gang(basis.rank.key.clone()), cause: HoldCause::Reservation, end: at };
            ((hold, basis.rank.priority.0, reserved), basis)
        };
        let holds;
        (holds, reserver.bases) = drafts.into_iter().map(split).unzip();
        (reserver.candidates, reserver.made, reserver.freshness) = (candidates, self.state.now(), Freshness::Exact);
        if let Some(nodes) = self.state.set_reservations(holds, is_other_turn) {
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

    /// The gangs that should be offered a reservation, in turn.
    fn candidates(&self) -> Vec<&Rank> {
        match self.reserver.policy {
            Policy::Greedy => Vec::new(),
            _ => self.backlog.first_of_each_pool(self.state.ledger()),
        }
    }

    fn is_behind_blocked_gang(&self, rank: &Rank) -> bool {
        let ledger = self.state.ledger();
        let first =
            self.backlog.first_eventually_schedulable(ledger).filter(|_| self.reserver.policy != Policy::Greedy);
        first.is_some_and(|blocked| self.backlog.precedes(ledger, blocked, rank))
    }

    fn access_as_reserved(&self, rank: &Rank) -> Access {
        let (ledger, bases) = (self.state.ledger(), &self.reserver.bases);
        let is_ahead = |index: &usize| self.backlog.precedes(ledger, &bases[*index].rank, rank);
        let behind: Reservations = (0..bases.len()).filter(is_ahead).collect();
        let window = |index: usize| ledger.reservations()[index].hold.end.map(|at| at - self.state.now());
        let on =
            |terms| behind.indexes().filter(|it| Terms::of(self.state, rank, window(*it)) == Some(terms)).collect();
        Access { behind, promised: on(Terms::Promise), guessed: on(Terms::Guess), is_barred: false }
    }

    /// A gang whose own reservation has filled, or else one that leaves the reservations intact.
    fn backfill(&self) -> Option<Rank> {
        let holders = self.reserver.bases.iter().map(|basis| &basis.rank);
        let mut ready = holders.filter(|rank| self.backlog.has_room(rank, || self.access_as_reserved(rank).closed()));
        let shortest_first = self.reserver.policy == Policy::ShortestFirst;
        ready.next().cloned().or_else(|| self.backlog.backfill(self.state.ledger(), self.state.now(), shortest_first))
    }

    fn freshness(&self) -> Freshness {
        let is_same = self.candidates().into_iter().eq(&self.reserver.candidates);
        if is_same { self.reserver.freshness } else { Freshness::Outdated }
    }
}

/// The nodes that some member could use if they were empty.
fn pool_of(ledger: &Ledger, need: &Need) -> Vec<NodeId> {
    let shapes: Set<_> = need.pods.iter().map(|pod| &pod.shape).collect();
    ledger.meter().scan(2 * ledger.size() * shapes.len().min(MANY_SHAPES));
    let nodes = ledger.nodes();
    let usable =
        nodes.filter(|it| shapes.len() > MANY_SHAPES || shapes.iter().any(|shape| it.1.room_when_empty(shape) > 0));
    usable.map(|(id, ..)| id).collect()
}
