//! The Bindings that wait and that are in flight, and what follows from each answer.

use std::collections::VecDeque;

use chrono::TimeDelta;

use crate::scheduling::fast_path::FastPath;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::{BindResult, Effect};
use crate::scheduling::model::{GangKey, Text, Time, Uid};
use crate::scheduling::outbox::{Outbox, PodTimer, Timer};
use crate::scheduling::state::{BindState, ClusterState, Request};

/// How long after giving up on a Binding it could still be applied. The API server is told to stop sooner.
pub const UNKNOWN_OUTCOME: TimeDelta = TimeDelta::seconds(15);

/// Sends for a pod that binds alone. After that, kube-scheduler's own back-off takes over.
const LONE_SENDS: u32 = 3;

pub struct BindQueue {
    concurrency: usize,
    marks_members: bool,
    /// Entries whose pod is no longer [`BindState::Queued`] are skipped.
    waiting: VecDeque<Uid>,
    in_flight: usize,
    /// When a Binding was last sent, by [`NodeId`].
    last_sent: Vec<Time>,
}

#[derive(PartialEq)]
pub enum Sent {
    /// All that the limit allows.
    All,
    /// It stopped at a Binding that was called off, which may have changed what comes next.
    UntilCalledOff,
}

impl BindQueue {
    pub fn new(concurrency: usize, marks_members: bool) -> Self {
        Self { concurrency, marks_members, waiting: VecDeque::new(), in_flight: 0, last_sent: Vec::new() }
    }

    /// How many requests wait or are in flight.
    pub fn outstanding(&self) -> usize {
        self.waiting.len() + self.in_flight
    }

    pub fn last_sent_to(&self, node: NodeId) -> Time {
        self.last_sent.get(node.0 as usize).copied().unwrap_or_default()
    }

    pub fn push_back(&mut self, state: &mut ClusterState, uid: Uid) {
        state.mark_queued(&uid);
        self.waiting.push_back(uid);
    }

    pub fn push_front(&mut self, state: &mut ClusterState, uid: Uid) {
        state.mark_queued(&uid);
        self.waiting.push_front(uid);
    }

    /// Queues a pod again if it is backing off.
    pub fn retry(&mut self, state: &mut ClusterState, uid: &Uid) {
        if state.pod(uid).bind_state() == Some(BindState::BackingOff) {
            self.push_front(state, uid.clone());
        }
    }

    /// Queues a member that binds alone if its PodGroup `was_read` and its quorum still stands.
    pub fn on_confirmed(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        key: &GangKey,
        uid: &Uid,
        was_read: bool,
    ) {
        state.restore_run(out, key);
        if !was_read {
            state.unassign(out, uid, "the PodGroup could not be read");
        } else if state.quorum(key).lets_bind_alone(&state.pod(uid).info) {
            self.push_back(state, uid.clone());
        } else {
            state.unassign(out, uid, "the gang's quorum no longer stands");
        }
    }

    /// Sends queued Bindings up to the limit. Each is checked here, at the last moment, against what is known by now.
    pub fn send(&mut self, state: &mut ClusterState, out: &mut Outbox, fast: &FastPath) -> Sent {
        while self.in_flight < self.concurrency
            && let Some(uid) = self.waiting.pop_front()
        {
            if state.find_pod(&uid).and_then(|pod| pod.bind_state()) != Some(BindState::Queued) {
                continue;
            }
            if !may_send(state, fast, &uid) {
                self.stop(state, out, &uid);
                return Sent::UntilCalledOff;
            }
            self.send_one(state, out, &uid);
        }
        Sent::All
    }

    pub fn on_done(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid, result: BindResult) {
        self.in_flight -= 1;
        let Some(BindState::InFlight(request)) = state.find_pod(uid).and_then(|pod| pod.bind_state()) else { return };
        match result {
            BindResult::Bound(node) => state.acknowledge_binding(out, uid, &node),
            BindResult::Busy(_) if request == Request::Verification => call_off(state, out, uid),
            BindResult::Gone => {
                state.unassign_deleted(out, uid);
                state.wake_when_it_fits(out, uid);
            }
            BindResult::Refused(why) => {
                let key = state.attempt_of(uid).map(|(key, _)| key.clone());
                if let Some(attempt) = key.and_then(|key| state.attempt_mut(&key)) {
                    attempt.refusal.get_or_insert(why.clone());
                }
                state.reply(out, uid, Err(why.to_string()));
                self.stop(state, out, uid);
            }
            BindResult::Busy(why) => back_off(state, out, uid, &why, None),
            BindResult::Unknown(why) => back_off(state, out, uid, &why, Some(state.now() + UNKNOWN_OUTCOME)),
        }
    }

    /// Panics if more requests are in flight than the limit allows.
    pub fn check(&self) {
        assert!(self.in_flight <= self.concurrency);
    }

    fn send_one(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid) {
        let pod = state.pod(uid);
        let Some(assignment) = &pod.assignment else { return };
        let (id, node, stamp) = (pod.info.id.clone(), assignment.node, state.stamp_for(uid));
        if !assignment.assumed {
            state.note_direct_bind(out, node);
        }
        self.last_sent.resize(self.last_sent.len().max(node.0 as usize + 1), Time::default());
        self.last_sent[node.0 as usize] = state.now();
        self.in_flight += 1;
        out.emit(Effect::Bind {
            pod: id,
            node: state.ledger().node(node).name.clone(),
            stamp: stamp.clone(),
            queue: state.pod(uid).queue.clone(),
            marks: (self.marks_members && stamp.is_some()).then_some(state.pod(uid).info.autoscalers.marks),
        });
        state.update_assignment(out, uid, |assignment| {
            assignment.state = BindState::InFlight(Request::Binding);
            assignment.sends += 1;
            assignment.stamp = stamp.map(Box::new);
        });
    }

    /// Stops trying to bind a pod, as soon as no earlier Binding can still be applied.
    fn stop(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid) {
        let pod = state.pod(uid);
        match pod.assignment.as_ref().and_then(|assignment| assignment.unknown_until) {
            // The watch may be dead and not yet known to be, so its silence proves nothing, and the pod is read.
            Some(until) if until <= state.now() => {
                self.in_flight += 1;
                out.emit(Effect::Verify { pod: pod.info.id.clone() });
                state.update_assignment(out, uid, |it| it.state = BindState::InFlight(Request::Verification));
            }
            Some(until) => {
                out.set_timer(Timer::Pod(uid.clone(), PodTimer::BindRetry), until);
                state.update_assignment(out, uid, |it| it.state = BindState::BackingOff);
            }
            None => call_off(state, out, uid),
        }
    }
}

fn may_send(state: &ClusterState, fast: &FastPath, uid: &Uid) -> bool {
    let pod = state.pod(uid);
    let Some(key) = pod.gang() else {
        return match pod.call {
            Some(_) => pod.is_ordinary(),
            None => pod.is_assigned_and(|it| it.sends < LONE_SENDS) && fast.batch_place_stands(state, pod),
        };
    };
    if state.is_stale() {
        return false;
    }
    if let Some((_, attempt)) = state.attempt_of(uid) {
        return attempt.may_send(state.now());
    }
    let alone = state.lone_pod(&pod.info);
    pod.call.is_some()
        && state.quorum(key).lets_bind_alone(&pod.info)
        && pod.is_assigned_and(|assignment| alone.is_within(assignment.node, &alone.domain()))
}

/// For a pod that is known to be unbound. An attempt keeps its hold and plans again; any other pod loses its node.
fn call_off(state: &mut ClusterState, out: &mut Outbox, uid: &Uid) {
    if let Some(key) = state.attempt_of(uid).map(|(key, _)| key.clone()) {
        state.require_replan(&key);
        state.update_assignment(out, uid, |assignment| {
            assignment.state = BindState::Held;
            assignment.unknown_until = None;
        });
    } else {
        state.unassign(out, uid, "the bind was called off");
        // Filter may have refused it meanwhile, for being placed already.
        state.wake_when_it_fits(out, uid);
    }
}

/// Waits 100 ms after the first send, doubling up to 3.2 s.
fn back_off(state: &mut ClusterState, out: &mut Outbox, uid: &Uid, why: &Text, unknown_until: Option<Time>) {
    let sends = state.pod(uid).assignment.as_ref().map_or(0, |assignment| assignment.sends);
    out.set_timer(
        Timer::Pod(uid.clone(), PodTimer::BindRetry),
        state.now() + TimeDelta::milliseconds(50 << sends.min(6)),
    );
    if sends >= LONE_SENDS && state.attempt_of(uid).is_none() {
        state.reply(out, uid, Err(why.to_string()));
    }
    state.update_assignment(out, uid, |assignment| {
        assignment.state = BindState::BackingOff;
        assignment.unknown_until = unknown_until.or(assignment.unknown_until);
    });
}
