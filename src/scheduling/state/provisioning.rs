//! Where a waiting gang stands with the node autoscaler, and the room that is held for it while its nodes arrive.

use std::sync::Arc;

use super::{ClusterState, Gang, charge};
use crate::scheduling::ledger::{Allocation, AllocationKey, Hold, HoldCause, HoldOwner, NodeId};
use crate::scheduling::model::{GangKey, PodInfo, Text, Time, Toleration};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::{Provisioning, Reason};

/// An autoscaler's booking stops no scheduler, so other work would take the first nodes before the last had come.
#[derive(Default)]
pub struct Arrivals {
    pub places: Vec<(Arc<PodInfo>, Text)>,
    pub until: Time,
    /// Every member that the gang needs has a place.
    pub is_complete: bool,
}

impl Gang {
    /// Why it waits, with what the autoscaler is doing about that.
    pub fn shown_reason(&self) -> Option<Reason> {
        match (&self.run.wait.provisioning, self.reason.clone()?) {
            (Some(stage), lack @ (Reason::NoRoom(_) | Reason::Queued { .. } | Reason::Quota(_))) => {
                Some(Reason::Provisioning { stage: stage.clone(), lack: Box::new(lack) })
            }
            (_, reason) => Some(reason),
        }
    }

    /// Whether all the room that it needs is held for it, and so is its own whoever has since reserved it.
    pub fn has_its_room_held(&self) -> bool {
        self.run.nomination.is_some() || self.run.arrivals.is_complete
    }
}

impl ClusterState {
    pub fn set_provisioning(&mut self, out: &mut Outbox, key: &GangKey, stage: Option<Provisioning>) {
        let wait = self.wait_mut(key);
        if wait.provisioning.as_deref() != stage.as_ref() {
            wait.provisioning = stage.map(Box::new);
            out.mark_changed(key);
        }
    }

    /// Whether a taint keeps the pod off the nodes that the provisioning class adds.
    pub fn lacks_class_toleration(&self, pod: &PodInfo) -> bool {
        self.class_taint.as_ref().is_some_and(|taint| pod.shape.tolerations.iter().all(|it| !it.covers(taint)))
    }

    /// Whether the gang lacks members, and a bound one tolerates that taint. The others may then have their places on
    /// such nodes, and no request any more.
    pub fn passes_on_class_toleration(&self, key: &GangKey) -> bool {
        let gang = self.gang(key);
        self.class_taint.is_some()
            && gang.bound() > 0
            && !self.quorum(key).is_met()
            && gang.bound_members().any(|uid| !self.lacks_class_toleration(&self.pod(uid).info))
    }

    /// Whether that toleration has yet to be written on one of its waiting members.
    pub fn awaits_class_toleration(&self, key: &GangKey) -> bool {
        self.passes_on_class_toleration(key)
            && self.gang(key).pending().iter().any(|uid| self.lacks_class_toleration(&self.pod(uid).info))
    }

    /// The toleration that the gang's later members will be given, if some member has it.
    pub(super) fn class_toleration_of(&self, key: &GangKey) -> Option<Toleration> {
        let taint = self.class_taint.clone()?;
        let is_tolerated = self.gang(key).live_members().any(|uid| !self.lacks_class_toleration(&self.pod(uid).info));
        is_tolerated.then_some(Toleration {
            key: Some(taint.key),
            value: Some(taint.value),
            effect: Some(taint.effect),
        })
    }

    /// For a gang that has no nomination.
    pub fn hold_arrival(&mut self, key: &GangKey, pod: Arc<PodInfo>, node: NodeId, until: Time) {
        let hold = Hold { owner: HoldOwner::Gang(key.clone()), cause: HoldCause::Provisioning, end: Some(until) };
        let charge = charge::without_end(&pod, Some(self.gang(key)), self.charged_user(&pod, true));
        let allocation = Allocation { pod: pod.clone(), node, hold: Some(Box::new(hold)), charge };
        self.ledger.set_allocation(AllocationKey::Kept(pod.id.uid.clone()), Some(allocation));
        let name = self.ledger.node(node).name.clone();
        let arrivals = &mut self.gang_mut(key).run.arrivals;
        arrivals.places.push((pod, name));
        arrivals.until = until;
    }

    pub fn set_arrivals_complete(&mut self, key: &GangKey, is_complete: bool) {
        self.gang_mut(key).run.arrivals.is_complete = is_complete;
    }

    /// Gives back the places that `is_dropped` picks by their index.
    pub fn drop_arrivals(&mut self, key: &GangKey, is_dropped: impl Fn(usize) -> bool) {
        let arrivals = &mut self.gang_mut(key).run.arrivals;
        let mut indexes = 0..;
        let dropped: Vec<_> = arrivals.places.extract_if(.., |_| indexes.next().is_some_and(&is_dropped)).collect();
        arrivals.is_complete &= dropped.is_empty();
        for entry in dropped.into_iter().map(|(pod, _)| AllocationKey::Kept(pod.id.uid.clone())) {
            // A nomination may have taken over the entry.
            let hold = self.ledger.get(&entry).and_then(|it| it.hold.as_ref());
            if hold.is_some_and(|hold| hold.cause == HoldCause::Provisioning) {
                self.ledger.set_allocation(entry, None);
            }
        }
    }

    /// For a gang that leaves the backlog.
    pub fn end_provisioning(&mut self, key: &GangKey) {
        self.drop_arrivals(key, |_| true);
        self.wait_mut(key).provisioning = None;
    }
}
