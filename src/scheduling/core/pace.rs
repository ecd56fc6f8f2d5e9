//! Telling when kube-scheduler can only get in the way of members that Muster binds directly.

use super::Core;
use super::pods::SeatState;
use crate::scheduling::gang::Stage;
use crate::scheduling::model::Uid;

impl Core {
    /// Whether this plain member's gang needs nothing more from kube-scheduler, and other Bindings are about to be
    /// sent, are in flight, or have yet to show in the watch.
    pub fn is_ahead_of_the_scheduler(&self, uid: &Uid) -> bool {
        let Some(pod) = self.pods.get(uid).filter(|pod| self.may_bind_directly(pod)) else { return false };
        let Some(gang) = pod.gang().map(|key| &self.gangs[key]) else { return false };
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
