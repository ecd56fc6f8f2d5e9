//! Whose turn it is, and whether that gang has room and quota.
//!
//! Admission owns the backlog and decides on the reservations. It takes no holds for a gang and evicts nobody: it
//! returns a [`Decision`], and the core hands that to the binder or to preemption.

mod backoff;
mod estimates;
mod loans;
mod placer;
mod quota;
mod refresh;
mod reserver;
mod step;
mod throttle;

use std::collections::BTreeSet;

use super::backlog::{Awaits, Backlog, Rank, Runtime};
use super::fit::FilterFailure;
use super::ledger::{Budget, NodeChanges, Reservation, Reservations};
use super::lookahead::Estimate;
use super::model::{GangKey, Text};
use super::outbox::{Outbox, Timer};
use super::reason::Reason;
use super::settings::Settings;
use super::state::{ClusterState, Need, Placement};
use crate::scheduling::queues::Scope;
use backoff::SearchBackoff;
use estimates::Estimator;
use loans::Loans;
use placer::{Placer, Refusal};
use quota::{Borrowing, QuotaReserver};
use refresh::Refresh;
use reserver::{Reserver, Terms, Turns};
use step::Step;
use throttle::Throttle;

pub struct Admission {
    backlog: Backlog,
    placer: Placer,
    reserver: Reserver,
    quota: QuotaReserver,
    loans: Loans,
    refresh: Refresh,
    estimator: Estimator,
    step: Step,
    backoff: SearchBackoff,
    throttle: Throttle,
}

pub enum Decision {
    /// The gang has left the backlog. Its attempt must take these holds in the same step.
    Admit { placement: Placement, keeps_off: Reservations },
    /// Pass it to [`Admission::mark_unschedulable`], after seeing whether preemption helps.
    Blocked(Box<Blocked>),
}

pub struct Blocked {
    pub rank: Rank,
    /// The reservations of the gangs ahead of it.
    pub behind: Reservations,
    /// What planning has left for the search for victims.
    pub budget: Budget,
    /// The meter's reading when the try began.
    began: usize,
    refusal: Refusal,
    keeps_off: Reservations,
}

impl Blocked {
    /// Evicting would not help while the quota that it frees collects for an earlier gang.
    pub fn may_preempt(&self) -> bool {
        !self.refusal.awaits.parts().iter().all(|part| matches!(part, Awaits::SpareQuota(..)))
    }
}

impl Admission {
    pub fn new(settings: &Settings) -> Self {
        Self {
            backlog: Backlog::default(),
            placer: Placer::default(),
            reserver: Reserver::new(settings.policy),
            refresh: Refresh::new(settings.refresh),
            quota: QuotaReserver::default(),
            loans: Loans::default(),
            estimator: Estimator::default(),
            step: Step::default(),
            backoff: SearchBackoff::default(),
            throttle: Throttle::default(),
        }
    }

    pub fn backlog(&self) -> &Backlog {
        &self.backlog
    }

    /// The core is about to let go of the lock, so its next call has a fresh allowance of work.
    pub fn end_step(&mut self, state: &ClusterState) {
        self.step = Step::begin(state.ledger());
    }

    pub fn step(&self) -> Step {
        self.step
    }

    /// Puts a gang that has enough members in the backlog, or gives it a new rank there.
    pub fn enqueue(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey, need: &Need) {
        state.join_queue(key, need);
        let ask = need.ask(state, key);
        let rank = Rank::of(state, key, need, &ask);
        if self.reserver.reserves_for(key) {
            self.outdate_reservation();
        }
        if self.backlog.rank_of(key).is_some_and(|old| *old != rank) {
            self.refresh_soon(state, out);
        }
        self.backlog.insert(rank, ask);
        self.keep_backing_off(state, key, need);
    }

    /// A review does not end a back-off, or any edit of a member would buy its gang another search.
    fn keep_backing_off(&mut self, state: &ClusterState, key: &GangKey, need: &Need) {
        self.backoff.follow_need(key, need);
        if self.backoff.is_waiting(key)
            && let Some(rank) = self.backlog.rank_of(key).cloned()
        {
            self.backlog.mark_unschedulable(state.ledger(), &rank, Awaits::Release, Reservations::NONE, false);
        }
    }

    /// Takes a gang out of the backlog, with its nomination and its reservation.
    pub fn dequeue(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
        state.drop_nomination(key);
        state.end_provisioning(key);
        let wait = state.wait_mut(key);
        wait.position = None;
        wait.estimate = None;
        if self.backlog.remove(key) {
            self.backoff.forget(key);
            self.throttle.forget(key);
            self.quota.forget_holder(key);
            self.loans.forget_holder(key);
            self.drop_reservation_of(state, out, key);
            self.refresh_soon(state, out);
        }
    }

    /// Has a namespace's waiting gangs ranked again. A gang under a disruption budget may not run in gaps.
    pub fn rerank_namespace(&self, out: &mut Outbox, namespace: &Text) {
        for rank in self.backlog.after(None).filter(|rank| rank.key.namespace == *namespace) {
            out.mark_dirty(&rank.key);
        }
    }

    /// Takes account of the nodes that have changed since the last call.
    pub fn follow_ledger(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        let changes: NodeChanges = state.take_node_changes();
        if !changes.is_empty() {
            self.backlog.update_nodes(state.ledger(), &changes);
            self.reserver.age(state.ledger(), &mut self.backlog, &changes);
            self.refresh_soon(state, out);
        }
    }

    /// Has the next decision look for a gang to try, though no node has changed.
    pub fn resume(&mut self) {
        self.backlog.set_dirty(true);
    }

    /// The gang that is most entitled to a try now, if any could start.
    pub fn next_to_try(&mut self, state: &mut ClusterState, out: &mut Outbox) -> Option<GangKey> {
        if state.is_stale() {
            return None;
        }
        while self.backlog.is_dirty() {
            if let Some(next) = self.turns(state, out).next() {
                return Some(next.key);
            }
            if self.step.puts_off(state, out, Timer::Admission) {
                self.backlog.pause_pass();
                return None;
            }
            self.backlog.end_pass();
        }
        None
    }

    /// Whether gangs that could start are left for the next step.
    pub fn has_more_to_try(&self, state: &ClusterState) -> bool {
        !state.is_stale() && self.backlog.is_dirty()
    }

    /// Makes one gang due whose back-off has ended. Returns whether there was one.
    pub fn release_for_retry(&mut self, state: &ClusterState, out: &mut Outbox) -> bool {
        let Some(key) = self.backoff.next_retry(out, state.now()) else { return false };
        self.backlog.release(&key, true);
        true
    }

    /// Ends the wait of the throttled gangs whose turn has come.
    pub fn release_throttled(&mut self, state: &ClusterState, out: &mut Outbox) {
        for (key, failed_on) in self.throttle.release(out, state.now()) {
            if !self.backoff.is_waiting(&key) {
                self.backlog.release(&key, failed_on != version(state));
            }
        }
    }

    /// Plans a gang. Absent unless it is in the backlog and can be tried in this step.
    pub fn try_admit(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) -> Option<Decision> {
        let rank = self.backlog.rank_of(key)?.clone();
        state.ledger().meter().scan(step::TRY_WORK);
        let access = self.turns(state, out).access_for(&rank);
        if self.backoff.is_waiting(key) {
            return None;
        }
        let Some(access) = access else {
            self.backlog.make_due(state.ledger(), &rank);
            return None;
        };
        self.throttle.forget(key);
        let began = state.ledger().meter().total();
        let budget = self.backoff.budget_for(state.ledger(), key, state.members_to_plan(key), state.now());
        let promised = self.reserver.promised_to(state, key);
        let borrowed = self.turns(state, out).quota_for(&rank);
        // A gang that leaves on demand uses reserved room only if it must.
        let mut keeps_off = if rank.runtime == Runtime::Gaps { access.behind } else { access.closed() };
        let placed =
            borrowed.map_err(|held_back| Box::<Refusal>::from(*held_back)).and_then(|Borrowing { loans, closed }| {
                let placement = state.try_without_kept_room(key, |state, is_ledger_unchanged| {
                    let mut place = |keeps_off| {
                        self.placer.place(
                            state,
                            key,
                            &promised,
                            placer::Scope { keeps_off, closed: &closed, is_ledger_unchanged, budget },
                        )
                    };
                    match place(keeps_off) {
                        Err(_) if keeps_off != access.closed() => {
                            keeps_off = access.closed();
                            place(keeps_off)
                        }
                        Ok(_) if access.is_barred => Err(Reason::RoomHeld.into()),
                        placed => placed,
                    }
                })?;
                let is_used = |scope: &Scope| {
                    placement.iter().any(|(_, node)| scope.includes(&rank.user, &state.ledger().node(*node).flavors))
                };
                let borrowed =
                    loans.into_iter().filter(|(.., scope)| is_used(scope)).map(|(holder, terms, _)| (holder, terms));
                Ok((borrowed.collect::<Vec<_>>(), placement))
            });
        Some(match placed {
            Ok((mut borrowed, placement)) => {
                for (reservations, terms) in [(access.promised, Terms::Promise), (access.guessed, Terms::Guess)] {
                    let lenders = self.reserver.lenders(state, reservations - keeps_off, &placement);
                    borrowed.extend(lenders.map(|lender| (lender.clone(), terms)));
                }
                self.dequeue(state, out, key);
                // A member that takes up its gang's work again has had a turn of its own, and has promised nothing.
                let whole = state.gang_behind(key).unwrap_or(key).clone();
                state.set_backfilled(&whole, borrowed.iter().any(|(_, terms)| *terms == Terms::Promise));
                for (lender, _) in borrowed.iter().filter(|(_, terms)| *terms == Terms::Guess) {
                    self.loans.lend_on_a_guess(state, lender, key);
                }
                Decision::Admit { placement, keeps_off }
            }
            Err(refusal) => {
                let (behind, refusal) = (access.behind, *refusal);
                Decision::Blocked(Box::new(Blocked { rank, behind, budget, began, refusal, keeps_off }))
            }
        })
    }

    /// A new plan for a gang whose attempt is under way, on a state without that attempt's holds.
    pub fn replan(&mut self, state: &ClusterState, key: &GangKey) -> Result<Placement, Reason> {
        let gang = state.gang(key);
        // An optional replica that has yet to bind is no more entitled to reserved room than a gang that has.
        let is_optional = || state.quorum(key).is_met() && state.parts_of(gang).is_some_and(|it| it.are_settled());
        let keeps_off =
            gang.attempt().filter(|_| gang.bound() == 0 || is_optional()).map(|it| it.keeps_off()).unwrap_or_default();
        let budget = Budget::full(state.ledger(), state.members_to_plan(key));
        let scope = placer::Scope { keeps_off, closed: &[], is_ledger_unchanged: false, budget };
        let promised = self.reserver.promised_to(state, key);
        let placement = self.placer.place(state, key, &promised, scope).map_err(|refusal| refusal.reason)?;
        // A gang that has grown since its turn came needs another turn.
        if self.backlog.count() > 0 && !state.stays_within_admission(key, &placement) {
            return Err(Reason::RoomHeld);
        }
        Ok(placement)
    }

    /// Sets a blocked gang aside with its reason. `victims` are those that are leaving for it, in words.
    pub fn mark_unschedulable(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        blocked: Blocked,
        victims: Option<Text>,
    ) {
        let Blocked { rank, refusal, keeps_off, budget, began, .. } = blocked;
        let is_cut_short = victims.is_none() && budget.is_spent(state.ledger());
        if is_cut_short && let Some(need) = state.quorum(&rank.key).current_need() {
            self.turns(state, out).back_off(&rank, &need, began);
        } else {
            if !refusal.eventually_schedulable && victims.is_none() {
                state.note_hopeless_wait(&rank.key);
            }
            let Refusal { reason, awaits, eventually_schedulable } =
                victims.map_or(refusal, |victims| Refusal::until_any_change(Reason::Evicting(victims)));
            self.backlog.mark_unschedulable(state.ledger(), &rank, awaits, keeps_off, eventually_schedulable);
            self.throttle_if_costly(state, out, &rank, began);
            let reason = self.name_gang_ahead(state, &rank, reason);
            if state.set_reason(&rank.key, Some(reason)) {
                out.mark_changed(&rank.key);
            }
        }
        let is_last = self.backlog.after(Some(&rank)).next().is_none();
        let wait = state.wait_mut(&rank.key);
        let is_new = wait.position.is_none();
        // A gang without a position asks for a refresh at each try, and only a refresh of all gives it one.
        if is_new && (is_last || !self.refresh.is_for_all()) {
            wait.position = Some(self.backlog.count() as u32);
        }
        if is_new {
            out.mark_changed(&rank.key);
            self.refresh_soon(state, out);
        }
    }

    /// A gang that room is kept for is never throttled, since that room would stand idle.
    fn throttle_if_costly(&mut self, state: &ClusterState, out: &mut Outbox, rank: &Rank, began: usize) {
        let (key, work) = (&rank.key, state.ledger().meter().total() - began);
        let has_room_kept = self.reserver.reserves_for(key) || rank.owns_its_room(state);
        if !has_room_kept
            && self.backlog.awaits_change(rank)
            && self.throttle.delays(out, key, work, version(state), state.now())
        {
            self.backlog.withhold(rank);
        }
    }

    /// Notes whether a gang runs in reserved room, after anything about it has changed.
    pub fn track_backfill(&mut self, state: &ClusterState, key: &GangKey) {
        self.loans.track_backfill(state, key);
    }

    /// The backfilled gangs whose time is up, and that must leave for this one. None must unless it is its turn.
    pub fn overrunners(&self, state: &ClusterState, Blocked { rank, behind, .. }: &Blocked) -> BTreeSet<GangKey> {
        let is_its_turn = behind.is_empty()
            || self.reserver.reserves_for(&rank.key)
            || self.backlog.is_first_under_a_limit(state.ledger(), rank);
        self.loans.overrunners(state, rank).take_while(|_| is_its_turn).cloned().collect()
    }

    /// Brings the reservations fully up to date.
    pub fn update_reservation(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.turns(state, out).update_reservations();
    }

    /// Updates the reservations if they may keep too little. One that keeps too much is put right by the next refresh.
    pub fn make_reservation_safe(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.turns(state, out).make_reservations_safe();
    }

    /// A reservation's time has come, or work that it counts on is overdue. Returns whether to refresh at once.
    pub fn on_reservation_due(&mut self, state: &mut ClusterState, out: &mut Outbox) -> bool {
        state.note_declared_end();
        self.reconsider(state, out);
        out.set_timer(Timer::QuotaReservation, self.quota.next_due(state.now()));
        self.refresh.is_enabled()
    }

    /// Work is expected to end at other times than before, or other nodes are booked.
    pub fn reconsider(&mut self, state: &ClusterState, out: &mut Outbox) {
        self.quota.outdate();
        self.outdate_reservation();
        self.refresh_soon(state, out);
    }

    fn outdate_reservation(&mut self) {
        self.reserver.outdate();
        self.resume();
    }

    pub fn drop_reservation_of(&mut self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
        if self.reserver.reserves_for(key) {
            self.turns(state, out).clear_reservations();
        }
    }

    /// Has the waiting gangs planned again shortly, so that their reasons follow the facts.
    pub fn refresh_soon(&mut self, state: &ClusterState, out: &mut Outbox) {
        if self.backlog.count() > 0 {
            self.refresh.schedule(out, state.now());
        }
    }

    /// The gangs that a refresh has yet to plan, or more of them than one step gets through.
    pub fn begin_refresh(&mut self, state: &ClusterState) -> Vec<Rank> {
        let cursor = self.refresh.begin();
        let is_free = |rank: &&Rank| !self.backoff.is_waiting(&rank.key) && !self.throttle.is_waiting(&rank.key);
        let (all, heads) = match self.refresh.is_for_all() {
            true => (Some(self.backlog.after(cursor.as_ref())), None),
            false => (None, Some(self.backlog.heads())),
        };
        let ranks = all.into_iter().flatten().chain(heads.into_iter().flatten()).take_while(|_| !state.is_stale());
        ranks.filter(is_free).take(step::MOST_TRIES).cloned().collect()
    }

    /// Ends a refresh. One that was cut short after the gang `paused_at` goes on from there shortly.
    pub fn end_refresh(&mut self, state: &ClusterState, out: &mut Outbox, paused_at: Option<Rank>) {
        if self.refresh.end(out, state.now(), paused_at.filter(|_| self.refresh.is_for_all())) {
            self.refresh_soon(state, out);
        }
    }

    /// Gives the waiting gangs their positions, has their estimates follow, and returns them in that order. Returns
    /// none when a long refresh has done so lately.
    pub fn publish_positions(&mut self, state: &mut ClusterState, out: &mut Outbox) -> Vec<Rank> {
        if !self.refresh.take_numbering(state.now()) {
            return Vec::new();
        }
        let turns = self.backlog.turns(state.ledger());
        refresh::number(state, out, &turns);
        self.estimator.schedule(out, state.now());
        turns
    }

    pub fn publish_estimates(&mut self, state: &mut ClusterState, out: &mut Outbox) {
        self.estimator.publish(state, out, &self.backlog);
    }

    /// A waiting gang's start as things stand, undamped.
    pub fn estimate(&self, state: &ClusterState, key: &GangKey) -> Option<Estimate> {
        estimates::of_gang(state, &self.backlog, key)
    }

    pub fn sweep(&mut self) {
        self.placer.sweep();
        self.backlog.shrink();
    }

    /// Panics if a gang both waits and holds, or waits and is gone, or has a reservation while it backs off.
    pub fn check(&self, state: &ClusterState) {
        for Rank { key, .. } in self.backlog.after(None) {
            assert!(state.gang(key).attempt().is_none(), "{key} waits and holds");
            assert!(!self.backoff.is_waiting(key) || !self.reserver.reserves_for(key), "{key} backs off and reserves");
        }
    }

    fn turns<'a>(&'a mut self, state: &'a mut ClusterState, out: &'a mut Outbox) -> Turns<'a> {
        Turns {
            reserver: &mut self.reserver,
            quota: &mut self.quota,
            loans: &mut self.loans,
            backlog: &mut self.backlog,
            backoff: &mut self.backoff,
            step: self.step,
            state,
            out,
        }
    }

    /// Turns a lack of room into a wait behind another gang, where there is one that the room will go to.
    fn name_gang_ahead(&self, state: &ClusterState, rank: &Rank, reason: Reason) -> Reason {
        let shortfall = match reason {
            Reason::NoRoom(shortfall) if !shortfall.too_big => shortfall,
            other => return other,
        };
        let shape = || state.gang(&rank.key).pending().iter().min().map(|uid| &state.pod(uid).info.shape);
        let is_in_the_way = |it: &&Reservation| {
            shape().is_some_and(|shape| it.nodes.iter().any(|node| state.ledger().node(*node).room_for(shape) > 0))
        };
        let reservations = state.ledger().reservations().iter().filter(|it| *it.gang() != rank.key);
        let mut reservations = reservations.take_while(|_| shortfall.rule == Some(FilterFailure::Reserved));
        let reservation = reservations.clone().find(is_in_the_way).or_else(|| reservations.next());
        let ahead = (reservation.map(|reservation| reservation.gang()))
            .or(shortfall.held_by.as_ref())
            .or_else(|| self.backlog.ahead_of(state.ledger(), rank));
        match ahead.cloned() {
            Some(behind) => Reason::Queued { behind, shortfall },
            None => Reason::NoRoom(shortfall),
        }
    }
}

/// Changes whenever a try that failed might now succeed.
fn version(state: &ClusterState) -> u64 {
    state.planning_version() + state.preemption_version()
}
