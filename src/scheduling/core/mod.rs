//! [`Core`] puts the parts' calls in order. It has no state of its own.
//!
//! Call [`Core::handle`] with events and the time, or a verb such as [`Core::filter`]. Then carry out
//! [`Core::take_effects`], and call `handle` again no later than [`Core::next_deadline`].
//!
//! Events only record facts and mark gangs. `settle` then makes every decision that follows from them, so the result
//! does not depend on how events were batched.

mod gangs;
mod verbs;

use chrono::TimeDelta;

use super::admission::Admission;
use super::autoscaling::Autoscaling;
use super::backlog::Rank;
use super::binding::{Attempts, BindQueue, Sent};
use super::fast_path::FastPath;
use super::gates::Gates;
use super::ledger::Ledger;
use super::messages::{Effect, Event};
use super::model::{GangKey, InheritedRuns, PodInfo, RunNews, Set, Text, Time, Uid};
use super::outbox::{Outbox, PodTimer, Timer};
use super::preemption::Preemption;
use super::runs::Runs;
use super::settings::Settings;
use super::state::ClusterState;
use super::views::Views;

/// Far more than one decision needs. Should tries ever go round in a circle, the core still answers.
const TRIES_PER_GANG: usize = 32;

pub struct Core {
    state: ClusterState,
    out: Outbox,
    admission: Admission,
    preemption: Preemption,
    attempts: Attempts,
    binds: BindQueue,
    autoscaling: Autoscaling,
    gates: Gates,
    fast: FastPath,
    runs: Runs,
}

/// What the timers that have fired leave for after the next decision.
#[derive(Default)]
struct Due {
    preemptors: Vec<Uid>,
    retry: bool,
    refresh: bool,
    forecast: bool,
    autoscaling: bool,
}

impl Core {
    pub fn new(settings: Settings) -> Self {
        Self {
            out: Outbox::default(),
            admission: Admission::new(&settings),
            preemption: Preemption::default(),
            attempts: Attempts::default(),
            binds: BindQueue::new(settings.bind_concurrency, settings.autoscalers.marks),
            autoscaling: Autoscaling::new(&settings),
            gates: Gates::new(&settings),
            fast: FastPath::new(&settings),
            runs: Runs::default(),
            state: ClusterState::new(&settings),
        }
    }

    pub fn handle(&mut self, events: impl IntoIterator<Item = Event>, now: Time) {
        self.state.advance_to(now);
        for event in events {
            self.apply(event);
            self.pass_on_changes();
        }
        self.settle();
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        self.out.take_effects()
    }

    /// The gangs whose view may have changed since the last call.
    pub fn take_changed(&mut self) -> Vec<GangKey> {
        let changed = if self.is_synced() { self.out.take_changed() } else { Vec::new() };
        let mut seen = Set::default();
        changed.iter().filter_map(|key| self.state.written_gang(key)).filter(|key| seen.insert(*key)).cloned().collect()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.out.next_deadline().filter(|_| self.is_synced())
    }

    pub fn is_synced(&self) -> bool {
        self.state.is_synced()
    }

    /// Lets the commits under way finish, and begins no other.
    pub(crate) fn wind_down(&mut self) {
        self.attempts.wind_down();
    }

    /// Begins to follow the gangs' runs, from where earlier leaders left them.
    pub(crate) fn follow_runs(&mut self, inherited: InheritedRuns, now: Time) {
        self.state.advance_to(now);
        self.runs.inherit(&self.state, inherited);
    }

    /// Absent until the runs are followed and the first lists are in.
    pub(crate) fn take_run_news(&mut self, now: Time) -> Option<RunNews> {
        self.pass_on_changes();
        self.runs.take_news(&self.state, now)
    }

    #[cfg(test)]
    pub(super) fn runs(&self) -> &Runs {
        &self.runs
    }

    #[cfg(test)]
    pub(super) fn account_of(&self, key: &GangKey) -> Option<&crate::scheduling::queues::Account> {
        self.admission.backlog().rank_of(key).map(|rank| &rank.account)
    }

    pub fn views(&self) -> Views<'_> {
        Views::new(&self.state, &self.admission, &self.binds, &self.autoscaling)
    }

    /// Says which nodes have joined lately, and when.
    pub(crate) fn set_new_nodes(&mut self, nodes: Vec<(Text, Time)>) {
        self.autoscaling.set_new_nodes(nodes);
    }

    pub fn ledger(&self) -> &Ledger {
        self.state.ledger()
    }

    /// Panics if the parts disagree with each other. The tests call it after every step.
    pub fn check(&self) {
        self.state.check();
        self.admission.check(&self.state);
        self.binds.check();
        self.fast.check(&self.state);
    }

    fn apply(&mut self, event: Event) {
        let Self { state, out, admission, .. } = self;
        match event {
            Event::Synced => state.set_synced(out),
            Event::Stale(stale) => {
                state.set_stale(out, stale);
                admission.resume();
            }
            Event::ClaimsStale(stale) => self.fast.set_claims_stale(stale),
            Event::Node(name, info) => state.set_node(out, &name, info),
            Event::Namespace(name, labels, switch) => {
                state.set_namespace(out, name.clone(), labels);
                state.switch_namespace(out, &name, switch);
                admission.refresh_soon(state, out);
            }
            Event::PriorityClass(name, class) => state.set_priority_class(out, name, class),
            Event::Queue(name, spec) => state.set_queue(out, name, spec),
            Event::DisruptionBudget(namespace, name, budget) => {
                if state.set_budget(namespace.clone(), name, budget) {
                    admission.rerank_namespace(out, &namespace);
                }
                admission.refresh_soon(state, out);
            }
            Event::Claim(namespace, claim, object) => state.set_claim(out, (namespace, claim), object),
            Event::DeallocationRefused(namespace, name) => state.keep_allocation(namespace, name),
            Event::ClaimsListed(kind, is_listed) => state.set_claims_listed(kind, is_listed),
            Event::Flavor(name, selector) => state.set_flavor(out, name, selector),
            Event::Run(run, used) => {
                used.into_iter().for_each(|used| state.note_past_use(*used));
                if let Some(run) = run {
                    state.learn(&run);
                    admission.reconsider(state, out);
                }
            }
            Event::FoldedUse(_) if state.is_synced() => {}
            Event::FoldedUse(used) => used.into_iter().for_each(|used| state.note_past_use(used)),
            Event::Booking(name, booking) => {
                state.set_booking(out, name, booking);
                admission.reconsider(state, out);
            }
            Event::NodeRequest(namespace, name, request) => {
                self.autoscaling.set_request(state, out, (namespace, name), request.map(|it| *it));
            }
            Event::NodeRequestsServed(is_served) => self.autoscaling.set_requests_served(state, out, is_served),
            Event::NodeRequestRefused(gang, why) => self.autoscaling.note_refusal(state, out, &gang, why),
            Event::Pod(info) => self.on_pod(*info),
            Event::PodGone(uid) => state.remove_pod(out, &uid),
            Event::Group(group) => self.on_group(*group),
            Event::GroupGone(key, uid) => self.on_group_gone(&key, &uid),
            Event::Referent(key, referent) => state.set_referent(out, key, referent),
            Event::Workload(workload) => state.put_workload(out, workload),
            Event::Standstill(uid, standstill) => state.set_standstill(out, &uid, standstill.map(|it| *it)),
            Event::WorkloadGone(uid) => state.remove_workload(out, &uid),
            Event::BindCall { call, pod, node } => self.on_bind_call(call, pod, node),
            Event::HungUp { call, pod } => state.hang_up(out, &pod, call),
            Event::Confirmed { gang, ticket, result } => self.on_confirmed(&gang, ticket, result),
            Event::BindDone { pod, result } => self.binds.on_done(state, out, &pod, result),
        }
    }

    fn on_pod(&mut self, info: PodInfo) {
        let uid = info.id.uid.clone();
        if self.state.put_pod(&mut self.out, info) {
            self.preemption.watch_pod(&self.state, &mut self.out, &uid);
        }
    }

    /// The one place where parts with indexes of their own hear what the state has changed.
    fn pass_on_changes(&mut self) {
        self.state.follow_claims(&mut self.out);
        for change in self.state.take_changes() {
            self.fast.observe(&self.state, &change);
            self.preemption.observe(&change);
            self.autoscaling.observe(&change);
            self.runs.observe(&self.state, &change);
        }
        self.runs.begin_once_synced(&self.state);
    }

    fn settle(&mut self) {
        if !self.is_synced() {
            return;
        }
        let mut due = Due::default();
        while let Some(timer) = self.out.pop_timer(self.state.now()) {
            self.on_timer(timer, &mut due);
        }
        if due.autoscaling {
            self.review_marked_gangs();
            let turns = self.admission.backlog().turns(self.state.ledger());
            self.review_buyers(&turns);
        }
        self.decide();
        if due.retry && !self.puts_off(Timer::SearchRetry) {
            self.retry_search();
        }
        for uid in due.preemptors {
            if self.puts_off(Timer::Pod(uid.clone(), PodTimer::Preemption)) {
                continue;
            }
            if self.preemption.review_pod(&mut self.state, &mut self.out, &uid) {
                self.admission.update_reservation(&mut self.state, &mut self.out);
                self.preemption.preempt_for_pod(&mut self.state, &mut self.out, &uid);
            }
            self.decide();
        }
        if due.refresh && !self.puts_off(Timer::Refresh) {
            self.refresh();
        }
        if due.forecast && !self.puts_off(Timer::Forecast) {
            self.admission.publish_estimates(&mut self.state, &mut self.out);
        }
        while self.binds.send(&mut self.state, &mut self.out, &self.fast) == Sent::UntilCalledOff {
            self.decide();
        }
        self.decide();
        self.admission.end_step(&self.state);
    }

    /// If this step has done enough, leaves what `timer` stands for to the next one and returns true.
    fn puts_off(&mut self, timer: Timer) -> bool {
        self.admission.step().puts_off(&self.state, &mut self.out, timer)
    }

    fn on_timer(&mut self, timer: Timer, due: &mut Due) {
        let Self { state, out, admission, .. } = self;
        match timer {
            Timer::Gang(key) => out.mark_dirty(&key),
            Timer::Pod(uid, PodTimer::Unwatched) => state.remove_pod(out, &uid),
            Timer::Pod(uid, PodTimer::BindRetry) => self.binds.retry(state, &uid),
            Timer::Pod(uid, PodTimer::Removal) => state.write_removal(out, &uid),
            Timer::Pod(uid, PodTimer::Repair) => state.repair_condition(out, &uid),
            Timer::Pod(uid, PodTimer::Ungate) => state.retry_ungating(out, &uid),
            Timer::Pod(uid, PodTimer::Resample) => state.wake(out, &uid),
            Timer::Pod(uid, PodTimer::Rewake) => state.rewake(out, &uid),
            Timer::Pod(uid, PodTimer::GraceEnds) => state.sync(out, &uid),
            Timer::Pod(uid, PodTimer::OwnerLookUp) => state.look_up_owner(out, &uid),
            Timer::Pod(uid, PodTimer::Membership) => state.resolve_membership(out, &uid),
            Timer::Pod(uid, PodTimer::Preemption) => due.preemptors.push(uid),
            Timer::Pod(uid, PodTimer::NominationLapse | PodTimer::NominationCleared) => {
                state.clear_stale_nomination(out, &uid);
            }
            Timer::Refresh => due.refresh = true,
            Timer::Autoscaling => due.autoscaling = true,
            Timer::Forecast => due.forecast = true,
            Timer::Reservation | Timer::QuotaReservation => due.refresh |= admission.on_reservation_due(state, out),
            Timer::Booking => {
                state.end_bookings(out);
                admission.reconsider(state, out);
            }
            Timer::Avoidance => state.review_avoided_nodes(out),
            Timer::Admission => admission.resume(),
            Timer::SearchRetry => due.retry = true,
            Timer::Throttle => admission.release_throttled(state, out),
            Timer::Selectors => {}
            Timer::Deallocation => state.retry_clearing(out),
            Timer::Sweep => self.sweep(),
        }
    }

    /// Reviews every marked gang, and starts waiting ones in order, until there is nothing left to do or the step is
    /// spent.
    fn decide(&mut self) {
        let mut tries = 0;
        loop {
            self.state.follow_claims(&mut self.out);
            while self.state.has_unmatched_selectors() && !self.puts_off(Timer::Selectors) {
                self.state.match_selectors(&mut self.out);
            }
            self.review_marked_gangs();
            self.pass_on_changes();
            self.autoscaling.hold_new_room(&mut self.state, &mut self.out);
            self.review_marked_gangs();
            let Self { state, out, admission, .. } = self;
            admission.follow_ledger(state, out);
            match admission.next_to_try(state, out) {
                Some(key) if tries < TRIES_PER_GANG * state.gangs().len() => {
                    tries += 1;
                    self.try_start(&key);
                }
                Some(key) => {
                    if cfg!(test) {
                        panic!("{key} is tried for ever");
                    }
                    return out.ensure_timer(Timer::Admission, state.now() + TimeDelta::seconds(1));
                }
                // Waiting gangs have the first claim on freed room.
                None if admission.has_more_to_try(state) => return,
                None if state.has_freed_capacity() => {
                    if state.has_pods_awaiting_room() {
                        admission.make_reservation_safe(state, out);
                    }
                    state.wake_for_freed_capacity(out);
                }
                None => return,
            }
        }
    }

    fn review_marked_gangs(&mut self) {
        while let Some(key) = self.out.pop_dirty() {
            self.review(&key);
            self.state.follow_claims(&mut self.out);
        }
    }

    /// Decides which of the waiting gangs nodes may be bought for, and lets autoscalers see those.
    fn review_buyers(&mut self, turns: &[Rank]) {
        let Self { state, out, admission, autoscaling, gates, .. } = self;
        autoscaling.review(state, out, admission.backlog(), turns);
        gates.lift_at_the_front(state, out, autoscaling.shown());
    }

    /// Gives a gang whose search used up its budget another try, with the reservation that it may then be due.
    fn retry_search(&mut self) {
        if self.admission.release_for_retry(&self.state, &mut self.out) {
            self.decide();
            self.admission.update_reservation(&mut self.state, &mut self.out);
        }
    }

    /// Plans the waiting gangs again, for their reasons. That also starts any that a change to other pods has let in,
    /// and lets those that can now evict do so.
    fn refresh(&mut self) {
        let mut paused_at = None;
        for rank in self.admission.begin_refresh(&self.state) {
            if self.admission.backlog().rank_of(&rank.key) != Some(&rank) {
                continue;
            }
            if rank.is_outdated(&self.state) {
                self.out.mark_dirty(&rank.key);
            } else {
                self.try_start(&rank.key);
            }
            self.decide();
            if self.admission.step().is_spent(self.state.ledger()) {
                paused_at = Some(rank);
                break;
            }
        }
        self.admission.end_refresh(&self.state, &mut self.out, paused_at);
        self.admission.update_reservation(&mut self.state, &mut self.out);
        self.decide();
        let turns = self.admission.publish_positions(&mut self.state, &mut self.out);
        if !turns.is_empty() {
            self.review_buyers(&turns);
        }
    }

    /// The caches go first, since they keep shapes alive.
    fn sweep(&mut self) {
        self.fast.sweep(&self.state, &mut self.out);
        self.admission.sweep();
        self.preemption.sweep();
        self.state.sweep(&mut self.out);
    }
}
