//! Keeping kube-scheduler's view of waiting pods right: waking them, and undoing marks that no longer hold.

use chrono::TimeDelta;

use super::{Assignment, Attempt, ClusterState, Membership};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{Set, Text, Uid};
use crate::scheduling::outbox::{Outbox, PodTimer, REWRITE, Timer};

/// How long a member's `nominatedNodeName` stands after the last filter call for its gang.
///
/// It is cleared well before the attempt expires. The expiry refuses bind calls, which makes kube-scheduler retry the
/// pods that the nomination kept off the node, and by then that node must look free.
pub const NOMINATION_LIFETIME: TimeDelta = TimeDelta::seconds(2);

impl ClusterState {
    /// Has kube-scheduler try a pod that is gated or unschedulable. One that it will try anyway costs no write.
    pub fn wake(&mut self, out: &mut Outbox, uid: &Uid) {
        let now = self.now;
        let pod = self.pod_mut(uid);
        let gated = pod.info.gated;
        let is_needed =
            if gated { !std::mem::replace(&mut pod.ungating, true) } else { std::mem::take(&mut pod.unschedulable) };
        if is_needed && pod.info.node.is_none() {
            out.emit(Effect::Wake { pod: pod.info.id.clone(), gated });
            if gated {
                out.set_timer(Timer::Pod(uid.clone(), PodTimer::Ungate), now + REWRITE);
            }
        }
    }

    /// Lifts the pod's gate again if the last request has not shown.
    pub fn retry_ungating(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = self.pod_mut(uid);
        if std::mem::take(&mut pod.ungating) && pod.info.gated && pod.info.is_live() {
            self.wake(out, uid);
        }
    }

    /// Records filter's answer. A refused pod becomes unschedulable.
    pub fn note_verdict(&mut self, uid: &Uid, refusal: Option<Text>) {
        let pod = self.pod_mut(uid);
        pod.unschedulable = refusal.is_some();
        pod.last_refusal = refusal;
    }

    /// Wakes a member whose sample lacked its node, once its nomination shows.
    pub fn wake_if_nominated(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        let is_nominated = |it: &Assignment| pod.info.nominated.as_ref() == Some(&self.ledger.node(it.node).name);
        if pod.is_assigned_and(|it| it.misses > 0 && it.awaits_filter() && is_nominated(it)) {
            self.wake(out, uid);
        }
    }

    /// Believes the pod's own condition again, since a wake can be lost in a race with kube-scheduler.
    pub fn assume_wake_was_lost(&mut self, uid: &Uid) {
        let pod = self.pod_mut(uid);
        pod.unschedulable |= pod.info.unschedulable;
    }

    /// Wakes a pod that binds alone, and that filter has refused, once its turn comes or capacity is freed for it.
    pub fn await_room(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        if pod.may_need_a_turn() && !pod.is_granted() {
            self.ask_for_turn(out, uid);
        } else {
            self.awaiting_room.insert(uid.clone());
        }
    }

    /// Wakes a gated or unschedulable pod that binds alone: now if it fits anywhere, and otherwise when it does. One that
    /// takes turns gets in line.
    pub fn wake_when_it_fits(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        let needs_waking = pod.unschedulable || pod.info.gated && !pod.ungating;
        if !needs_waking || pod.assignment.is_some() || pod.info.node.is_some() || self.awaiting_room.contains(uid) {
            return;
        }
        if pod.takes_turns() {
            self.sync(out, uid);
        } else if self.lone_pod(&pod.info).fits_somewhere() {
            self.wake(out, uid);
        } else {
            self.await_room(out, uid);
        }
    }

    pub fn has_freed_capacity(&self) -> bool {
        !self.capacity_freed.is_empty()
    }

    pub fn has_pods_awaiting_room(&self) -> bool {
        !self.awaiting_room.is_empty()
    }

    /// Wakes the pods that await room and that freed capacity may help.
    pub fn wake_for_freed_capacity(&mut self, out: &mut Outbox) {
        let freed: Set<NodeId> = std::mem::take(&mut self.capacity_freed);
        let helped = self.awaiting_room.iter().filter(|uid| self.lone_pod(&self.pods[*uid].info).is_helped_by(&freed));
        for uid in helped.cloned().collect::<Vec<_>>() {
            self.awaiting_room.remove(&uid);
            let pod = &self.pods[&uid];
            if pod.gang().is_none_or(|key| self.quorum(key).lets_bind_alone(&pod.info)) {
                self.wake(out, &uid);
            }
        }
    }

    /// Sets `PodScheduled` back to true on a bound pod that kube-scheduler reported on too late, until that shows.
    pub fn repair_condition(&self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        if pod.ours && pod.info.node.is_some() && pod.info.unschedulable && pod.info.is_live() {
            out.emit(Effect::Repair { pod: pod.info.id.clone() });
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::Repair), self.now + REWRITE);
        }
    }

    /// Clears a member's `nominatedNodeName` if its hold is elsewhere or it has lapsed, and again until that shows.
    pub fn clear_stale_nomination(&self, out: &mut Outbox, uid: &Uid) {
        let Some(pod) = self.pods.get(uid).filter(|pod| pod.ours && self.is_synced()) else { return };
        let info = &pod.info;
        let Some(nominated) = info.nominated.as_ref().filter(|_| info.node.is_none() && !info.has_ended()) else {
            return;
        };
        let stands = match (&pod.membership, &pod.assignment) {
            (Membership::Ordinary, _) => true,
            (_, Some(assignment)) if self.ledger.node(assignment.node).name != *nominated => false,
            (Membership::Member(key), Some(assignment)) if assignment.awaits_filter() => {
                let lapse = |attempt: &Attempt| match assignment.misses {
                    0 => attempt.last_pinned + NOMINATION_LIFETIME,
                    // A member that was turned down goes to the back of kube-scheduler's queue.
                    _ => attempt.deadline() - NOMINATION_LIFETIME,
                };
                let lapse = self.gangs[key].attempt().map(lapse).filter(|lapse| self.now < *lapse);
                out.set_timer(Timer::Pod(uid.clone(), PodTimer::NominationLapse), lapse);
                lapse.is_some()
            }
            (_, Some(_)) => true,
            // Newer kube-schedulers nominate a pod themselves while it waits for its volume.
            (Membership::Member(key), None) => {
                info.is_live() && !info.unschedulable && self.quorum(key).lets_bind_alone(info)
            }
            (Membership::Undecided(_), None) => false,
        };
        let timer = Timer::Pod(uid.clone(), PodTimer::NominationCleared);
        if !stands && !out.has_timer(&timer) {
            out.emit(Effect::Nominate { pod: info.id.clone(), node: None });
            out.set_timer(timer, self.now + REWRITE);
        }
    }
}
