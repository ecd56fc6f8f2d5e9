//! Telling when kube-scheduler had better wait in a filter call, for something that will spare it work.

use std::time::Duration;

use chrono::TimeDelta;

use super::FastPath;
use crate::scheduling::model::{ClaimState, Time, Uid};
use crate::scheduling::reason::Reason;
use crate::scheduling::state::{Assignment, BindState, ClusterState, Gang, Membership, Pod, Stage};

/// The longest wait when it holds back a member's Binding.
const PAUSE: Duration = Duration::from_millis(50);

/// The longest wait otherwise.
const LONG_PAUSE: Duration = Duration::from_millis(250);

/// How long after a batch was placed its Bindings are waited for at all.
const BATCH_PATIENCE: TimeDelta = TimeDelta::seconds(1);

/// A gang is still arriving while its members come this close together, for at most [`ARRIVAL`] in all.
const ARRIVAL_GAP: TimeDelta = TimeDelta::milliseconds(100);
const ARRIVAL: TimeDelta = TimeDelta::milliseconds(500);

impl FastPath {
    /// Until when to put off judging a pod, because the rest of its gang is being created right now.
    ///
    /// A refusal costs three writes and, before Kubernetes 1.33, a back-off.
    pub fn await_siblings(&self, state: &ClusterState, uid: &Uid) -> Option<Time> {
        let pod = state.find_pod(uid)?;
        let until = match &pod.membership {
            Membership::Undecided(reason) if matches!(**reason, Reason::OwnerUnread(_)) => pod.first_seen + ARRIVAL_GAP,
            Membership::Member(key) => {
                let gang = state.gang(key);
                let is_incomplete = matches!(
                    gang.reason,
                    Some(
                        Reason::Members { .. }
                            | Reason::GroupMissing(_)
                            | Reason::UnusableClaim { state: ClaimState::Unmade, .. }
                    )
                );
                let (first, last) = gang.arrivals.filter(|_| is_incomplete)?;
                (first + ARRIVAL).min(last + ARRIVAL_GAP)
            }
            _ => return None,
        };
        (state.now() < until).then_some(until)
    }

    /// For how long in all a filter call that has been judged may stay open, if that helps now.
    ///
    /// `bindings` is how many wait or are in flight. With `own_bind_waits`, the pod's own is waiting for the reply.
    pub fn pause_for(
        &self,
        state: &ClusterState,
        uid: &Uid,
        bindings: usize,
        own_bind_waits: bool,
    ) -> Option<Duration> {
        let pod = state.find_pod(uid)?;
        match pod.gang() {
            None => {
                let placed = self.batches.others_pending_since(pod)?;
                (state.now() < placed + BATCH_PATIENCE).then_some(LONG_PAUSE)
            }
            Some(key) => {
                let is_ahead =
                    self.binds_directly(pod) && is_ahead_of_kube_scheduler(state, state.gang(key), pod, bindings);
                let pause = if own_bind_waits { PAUSE } else { LONG_PAUSE };
                (is_ahead || self.nominations.are_on_their_way(state)).then_some(pause)
            }
        }
    }
}

/// Whether this plain member's gang needs nothing more from kube-scheduler, and other Bindings are about to be sent,
/// are in flight, or have yet to show in the watch.
fn is_ahead_of_kube_scheduler(state: &ClusterState, gang: &Gang, pod: &Pod, bindings: usize) -> bool {
    match gang.attempt().map(|attempt| attempt.stage) {
        _ if pod.assignment.is_none() && pod.info.node.is_none() => false,
        Some(Stage::Gathering | Stage::Unconfirmed) => false,
        Some(Stage::Confirming(_)) => true,
        Some(Stage::Binding) | None => {
            bindings > usize::from(pod.is_assigned_and(Assignment::is_in_flight))
                || gang.members().keys().any(|sibling| state.pod(sibling).bind_state() == Some(BindState::Acked))
        }
    }
}
