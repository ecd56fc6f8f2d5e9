//! Moving an attempt on: gather proofs, confirm the PodGroup, commit. Or fail it, and give the room back.

use std::cmp::Reverse;

use chrono::TimeDelta;

use super::BindQueue;
use crate::scheduling::fast_path::{Extent, FastPath};
use crate::scheduling::ledger::Reservations;
use crate::scheduling::messages::{Confirmation, Effect, Outcome};
use crate::scheduling::model::{GangKey, Set, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::Reason;
use crate::scheduling::removal;
use crate::scheduling::state::{Assignment, Attempt, BindState, ClusterState, FIRST_RETRY, Placement, Pod, Stage};

/// The least time that a half-bound gang gets to finish, when its deadline passed while Muster was away.
const LAST_CHANCE: TimeDelta = TimeDelta::seconds(15);

/// The interval that an attempt's second retry sets.
const SECOND_RETRY: TimeDelta = TimeDelta::seconds(4 * FIRST_RETRY.num_seconds());

/// How many more plain members each call wakes, while samples have yet to cover their nodes.
const FEW: usize = 4;

#[derive(Default)]
pub struct Attempts {
    /// No new commit begins, because this process is about to stop leading.
    winding_down: bool,
    /// When filter last pinned a member of any gang.
    last_pinned: Time,
}

#[derive(PartialEq)]
pub enum Progress {
    /// Nothing more can be done for now.
    Waiting,
    /// The plan must be made again before the attempt can go on.
    NeedsReplan,
}

impl Attempts {
    pub fn wind_down(&mut self) {
        self.winding_down = true;
    }

    pub fn is_winding_down(&self) -> bool {
        self.winding_down
    }

    /// Takes the holds of an admitted gang, and wakes the members whose filter calls are needed.
    pub fn begin(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        fast: &mut FastPath,
        key: &GangKey,
        placement: &Placement,
        keeps_off: Reservations,
    ) {
        let now = state.now();
        let Some(spec) = state.gang(key).spec().filter(|_| !placement.is_empty()) else { return };
        let deadline = match state.quorum(key).release_deadline() {
            Some(deadline) if state.is_between_stages(key) => deadline.max(now + spec.max_schedule_time),
            Some(deadline) => deadline.max(now + LAST_CHANCE.min(spec.max_schedule_time)),
            None => now + spec.max_schedule_time,
        };
        state.begin_attempt(out, key, placement, deadline, keeps_off);
        fast.attempt_began(state, key, &state.without_placeholders(placement));
        self.wake_one_of_each_shape(state, out, fast, key);
    }

    /// Wakes the members that lack proof, but only one of each plain shape, since its filter call may prove the rest.
    pub fn wake_one_of_each_shape(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        fast: &mut FastPath,
        key: &GangKey,
    ) {
        wake_unproved(state, out, fast, key, Wake::OneOfEachShape);
    }

    /// Filter has answered a member's call with the member's node, or has asked for that node to be tried.
    pub fn note_call(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        fast: &mut FastPath,
        uid: &Uid,
        extent: Extent,
    ) {
        let Some((key, _)) = state.attempt_of(uid) else { return };
        let key = key.clone();
        self.last_pinned = state.now();
        if let Some(attempt) = state.attempt_mut(&key) {
            attempt.last_pinned = self.last_pinned;
        }
        if fast.binds_directly(state.pod(uid)) {
            // The members that this call did not prove need more calls.
            let which = if extent == Extent::Complete { Wake::All } else { Wake::AFew };
            wake_unproved(state, out, fast, &key, which);
            out.mark_dirty(&key);
        }
    }

    /// Moves an attempt on as far as it can go now, or ends it. `is_fresh` says that it was planned in this very step.
    pub fn advance(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        fast: &mut FastPath,
        key: &GangKey,
        is_fresh: bool,
    ) -> Progress {
        let gang = state.gang(key);
        let Some(attempt) = gang.attempt() else { return Progress::Waiting };
        let replan = if gang.has_open_bindings() { Progress::Waiting } else { Progress::NeedsReplan };
        if attempt.members().is_empty() && !attempt.needs_replan {
            state.end_attempt(out, key, Outcome::Bound, "");
            return Progress::Waiting;
        }
        if attempt.refusal.is_some() || attempt.deadline() <= state.now() || self.has_miscounted(state, key) {
            // A Binding in flight may yet complete the quorum, or add a member to release.
            if !state.attempt_members(key).any(|(_, pod)| pod.is_assigned_and(Assignment::is_in_flight)) {
                fail(state, out, fast, key);
            }
            return Progress::Waiting;
        }
        if attempt.needs_replan {
            return replan;
        }
        if attempt.stage == Stage::Gathering && self.may_commit(state, fast, key) {
            // Rules between pods can be broken from any node, not only from one with a hold.
            let has_peers = || state.attempt_members(key).any(|(_, pod)| pod.info.shape.has_peers());
            if !is_fresh && (state.ledger().has_anti_affinity() || has_peers()) {
                state.require_replan(key);
                return replan;
            }
            confirm(state, out, key);
        }
        self.retry(state, out, fast, key);
        Progress::Waiting
    }

    /// Takes the answer to an attempt's [`Effect::Confirm`], once the state has the PodGroup that was read.
    pub fn on_confirmed(
        &self,
        state: &mut ClusterState,
        fast: &FastPath,
        binds: &mut BindQueue,
        key: &GangKey,
        result: Confirmation,
    ) {
        let (may_commit, now) = (self.may_commit(state, fast, key), state.now());
        let Some(attempt) = state.attempt_mut(key) else { return };
        match result {
            Confirmation::Refused(why) => attempt.refusal = Some(why),
            Confirmation::Unavailable => {
                attempt.stage = Stage::Unconfirmed;
                attempt.retry_at = now + FIRST_RETRY / 4;
            }
            Confirmation::Read(_) if may_commit && !attempt.needs_replan => {
                state.commit_attempt(key);
                for uid in commit_order(state, fast, key) {
                    binds.push_back(state, uid);
                }
                // Nothing but a bind call queues the members that follow their siblings, so those must be woken.
                for uid in state.attempt_uids(key) {
                    if state.pod(&uid).bind_state() == Some(BindState::Held) {
                        state.mark_needs_own_call(&uid);
                    }
                }
            }
            Confirmation::Read(_) => attempt.stage = Stage::Gathering,
        }
    }

    fn may_commit(&self, state: &ClusterState, fast: &FastPath, key: &GangKey) -> bool {
        let is_ready = |pod: &Pod| is_proved(state, fast, pod) || pod.is_assigned_and(|it| it.follows_siblings);
        !state.is_stale() && !self.winding_down && state.attempt_members(key).all(|(_, pod)| is_ready(pod))
    }

    /// Whether kube-scheduler has had two more tries at a member whose devices Muster cannot count exactly, and has
    /// found none. Waiting for the deadline would only keep its siblings' devices from other gangs.
    fn has_miscounted(&self, state: &ClusterState, key: &GangKey) -> bool {
        let now = state.now();
        // A member's condition may date from its wait, so it says nothing while members are still coming.
        let is_quiet = |it: &Attempt| it.last_pinned + FIRST_RETRY * 2 <= now && !self.is_scheduler_busy(now);
        let is_late = |it: &Attempt| {
            it.stage == Stage::Gathering && it.retry_interval >= SECOND_RETRY && it.retry_at <= now && is_quiet(it)
        };
        let found_none = |pod: &Pod| {
            let is_inexact = |it: &Assignment| it.awaits_filter() && state.is_inexact_on(&pod.info.shape, it.node);
            pod.info.unschedulable && pod.is_assigned_and(is_inexact)
        };
        state.gang(key).attempt().is_some_and(is_late) && state.attempt_members(key).any(|(_, pod)| found_none(pod))
    }

    fn is_scheduler_busy(&self, now: Time) -> bool {
        now - self.last_pinned < FIRST_RETRY / 4
    }

    /// Wakes the members again when that is due, since a wake can be lost in a race with kube-scheduler.
    fn retry(&self, state: &mut ClusterState, out: &mut Outbox, fast: &mut FastPath, key: &GangKey) {
        let now = state.now();
        let Some(attempt) = state.attempt_mut(key).filter(|attempt| attempt.retry_at <= now) else { return };
        let interval = attempt.retry_interval * 2;
        attempt.retry_interval = interval;
        attempt.retry_at = now + interval;
        if attempt.stage == Stage::Unconfirmed {
            attempt.stage = Stage::Gathering;
            return out.mark_dirty(key);
        }
        // While kube-scheduler works through other gangs, these members are most likely just further back in its queue.
        let none_has_come = || state.attempt_members(key).all(|(_, it)| it.call.is_none());
        if interval <= SECOND_RETRY && self.is_scheduler_busy(now) && none_has_come() {
            return;
        }
        let mut one_found_no_node = false;
        for uid in state.attempt_uids(key) {
            if !state.has_its_devices(state.pod(&uid)) {
                state.turn_away(out, &uid, "its devices are not allocated on that node");
            }
            let pod = state.pod(&uid);
            if pod.is_assigned_and(Assignment::awaits_filter) {
                let was_sampled = pod.is_assigned_and(|it| it.misses > 0);
                one_found_no_node |= pod.info.unschedulable && !pod.info.shape.is_fully_modelled() && !was_sampled;
                state.assume_wake_was_lost(&uid);
            }
        }
        wake_unproved(state, out, fast, key, Wake::All);
        // A member tied to one node, as by a local volume, never reaches filter while a sibling is assumed there.
        if one_found_no_node && interval == SECOND_RETRY {
            for uid in state.attempt_uids(key) {
                state.turn_away(out, &uid, "stepping aside for a member that found no node");
            }
        }
    }
}

/// Either kube-scheduler has sent the member's bind call, or it has accepted the node for an equivalent pod.
fn is_proved(state: &ClusterState, fast: &FastPath, pod: &Pod) -> bool {
    pod.call.is_some() && state.has_its_devices(pod) || fast.proves(pod, state.now())
}

#[derive(PartialEq)]
enum Wake {
    All,
    /// Each call brings another sample, which may prove the rest.
    AFew,
    OneOfEachShape,
}

fn wake_unproved(state: &mut ClusterState, out: &mut Outbox, fast: &mut FastPath, key: &GangKey, which: Wake) {
    let mut shapes = Set::default();
    let (mut to_wake, mut few) = (Vec::new(), 0..FEW);
    let unproved: Vec<_> = state.attempt_members(key).filter(|(_, pod)| !is_proved(state, fast, pod)).collect();
    for (uid, pod) in unproved {
        fast.await_filter_result(pod, key);
        let needs_own_call = !fast.binds_directly(pod) || shapes.insert(pod.info.shape.clone());
        let is_due = match which {
            Wake::All => true,
            // It is woken when its nomination shows.
            _ if pod.is_assigned_and(|it| it.misses > 0) => false,
            Wake::AFew => needs_own_call || pod.unschedulable && few.next().is_some(),
            Wake::OneOfEachShape => needs_own_call,
        };
        if is_due || pod.info.gated {
            to_wake.push(uid.clone());
        }
    }
    to_wake.iter().for_each(|uid| state.wake(out, uid));
}

fn confirm(state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
    let ticket = out.next_serial();
    let needs_dry_run = state.gang(key).run.backoff.needs_dry_run;
    let members = state.attempt_members(key).filter(|(_, pod)| needs_dry_run && !pod.info.gated);
    let binding = |pod: &Pod| Some((pod.info.id.clone(), state.ledger().node(pod.assigned_node()?).name.clone()));
    let dry_runs = members.filter_map(|(_, pod)| binding(pod)).collect();
    out.emit(Effect::Confirm { gang: key.clone(), ticket, dry_runs });
    if let Some(attempt) = state.attempt_mut(key) {
        attempt.stage = Stage::Confirming(ticket);
    }
}

/// The proved members. kube-scheduler works from the oldest pod, so starting from the newest keeps out of its way.
fn commit_order(state: &ClusterState, fast: &FastPath, key: &GangKey) -> Vec<Uid> {
    let mut proved: Vec<_> = state.attempt_members(key).filter(|(_, pod)| is_proved(state, fast, pod)).collect();
    proved.sort_unstable_by_key(|(_, pod)| Reverse((pod.call.is_some(), pod.info.created, &pod.info.id.name)));
    proved.into_iter().map(|(uid, _)| uid.clone()).collect()
}

/// Ends an attempt that was refused or has expired, releases what it bound, and backs off.
fn fail(state: &mut ClusterState, out: &mut Outbox, fast: &FastPath, key: &GangKey) {
    let (gang, now) = (state.gang(key), state.now());
    let (Some(attempt), Some(spec)) = (gang.attempt(), gang.spec()) else { return };
    let (outcome, reason) = match attempt.refusal.clone() {
        Some(why) => (Outcome::Refused, Reason::BindRefused(why)),
        None => {
            let was_not_ready = |pod: &Pod| !is_proved(state, fast, pod) || pod.is_assigned_and(|it| it.sends > 0);
            let absent = state.attempt_members(key).filter(|(_, pod)| was_not_ready(pod));
            let absent: Vec<Uid> = absent.map(|(uid, _)| uid.clone()).collect();
            let (ready, needed) = (attempt.size() - absent.len(), attempt.size());
            let reason = match now < attempt.deadline() {
                true => Reason::DevicesNotFound { ready, needed },
                false => Reason::TimedOut {
                    ready,
                    needed,
                    limit: spec.max_schedule_time,
                    unmodelled: state.unmodelled(absent.iter()),
                },
            };
            absent.iter().for_each(|uid| state.evidence_mut(uid).no_show = true);
            (Outcome::Expired, reason)
        }
    };
    let why = reason.to_string();
    state.end_attempt(out, key, outcome, &why);
    removal::release_provisional(state, out, key, &why);
    let backoff = state.backoff_mut(key);
    backoff.fail(now);
    backoff.needs_dry_run |= outcome == Outcome::Refused;
    state.set_reason(key, Some(reason));
}
