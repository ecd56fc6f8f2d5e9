//! Telling when kube-scheduler had better wait in a filter call, for writes that will spare it work.

use std::time::Duration;

use chrono::TimeDelta;

use super::Core;
use super::pods::{Pod, SeatState};
use crate::scheduling::gang::{Gang, Stage};
use crate::scheduling::model::Uid;

/// The longest wait when it holds back a member's Binding.
const PAUSE: Duration = Duration::from_millis(50);

/// The longest wait otherwise.
const LONG_PAUSE: Duration = Duration::from_millis(250);

/// How long after a crowd was placed its Bindings are waited for at all.
const CROWD_PATIENCE: TimeDelta = TimeDelta::seconds(1);

impl Core {
    /// For how long in all a pod's filter call may stay open, if that helps now. With `bind_waits`, its own Binding
    /// is waiting for the reply.
    pub fn pause_for(&self, uid: &Uid, bind_waits: bool) -> Option<Duration> {
        let pod = self.pods.get(uid)?;
        let Some(key) = pod.gang() else {
            let taken = self.crowd.taken.contains(uid);
            let others = (taken || pod.info.node.is_some()) && self.crowd.taken.len() > usize::from(taken);
            return (others && self.now < self.crowd.formed + CROWD_PATIENCE).then_some(LONG_PAUSE);
        };
        if self.may_bind_directly(pod) {
            self.is_ahead_of_the_scheduler(&self.gangs[key], pod).then_some(if bind_waits { PAUSE } else { LONG_PAUSE })
        } else {
            self.awaits_nominations().then_some(LONG_PAUSE)
        }
    }

    /// Whether this plain member's gang needs nothing more from kube-scheduler, and other Bindings are about to be
    /// sent, are in flight, or have yet to show in the watch.
    fn is_ahead_of_the_scheduler(&self, gang: &Gang, pod: &Pod) -> bool {
        match gang.run.attempt.as_ref().map(|attempt| &attempt.stage) {
            _ if pod.seat.is_none() && pod.info.node.is_none() => false,
            Some(Stage::Gathering | Stage::Confirming(0)) => false,
            Some(Stage::Confirming(_)) => true,
            _ => {
                !self.bind_queue.is_empty()
                    || self.binds_in_flight > usize::from(pod.state() == Some(SeatState::Sent))
                    || gang.members().keys().any(|sibling| self.pods[sibling].state() == Some(SeatState::Acked))
            }
        }
    }
}
