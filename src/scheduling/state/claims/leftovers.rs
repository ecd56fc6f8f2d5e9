//! Devices and attachments that are taken on a node where no pod accounts for them.
//!
//! A claim keeps its devices for a moment after its pod has gone, and for good if kube-scheduler allocated it for a bind
//! that Muster then turned down. Each such leftover is in the ledger as a stand-in for a pod, so that it takes room, ends
//! and is waited for like one. Muster frees those that its own refusals have left.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::index::{ClaimId, cluster_wide};
use crate::scheduling::ledger::{Allocation, AllocationKey, Charge, End};
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{
    Attachment, ClaimKind, ClaimObject, ClaimRef, Claimed, DEVICE_KINDS, DeviceClaim, PodInfo, PodRef, Reach,
    ResourceClaim, Resources, Set, Shape, Shared, Text, Uid,
};
use crate::scheduling::outbox::{Outbox, REWRITE, Timer};
use crate::scheduling::state::{ClusterState, Pod};

/// How long a controller is expected to take to free a claim or to detach a volume.
const RELEASE: TimeDelta = TimeDelta::seconds(10);

/// The claims that were allocated for a pod of Muster's which is not going there.
#[derive(Default)]
pub struct Strays {
    /// Each with the resource version that Muster has asked to clear, if it has. That write may land for as long as the
    /// watch shows this version, so no pod that names the claim is bound meanwhile.
    clearing: BTreeMap<ClaimId, Option<Text>>,
    /// Allocated claims that an unbound pod of Muster's has named, so that they are freed also once it is deleted.
    ours: Set<ClaimId>,
    /// The API server has refused to clear these. Their pods go where the devices are.
    kept: Set<ClaimId>,
}

impl Strays {
    pub fn count(&self) -> usize {
        self.clearing.len() + self.ours.len() + self.kept.len()
    }

    pub fn includes(&self, id: &ClaimId) -> bool {
        self.clearing.contains_key(id)
    }

    pub fn is_being_cleared(&self, id: &ClaimId, claim: &ResourceClaim) -> bool {
        self.clearing.get(id).is_some_and(|version| version.as_ref() == Some(&claim.resource_version))
    }

    fn forget(&mut self, id: &ClaimId) {
        self.clearing.remove(id);
        self.ours.remove(id);
        self.kept.remove(id);
    }
}

impl ClusterState {
    /// The API server will not let Muster clear this claim's allocation.
    pub fn keep_allocation(&mut self, namespace: Text, name: Text) {
        let id = (namespace, ClaimRef { kind: ClaimKind::ResourceClaim, name });
        if self.claims.strays.clearing.remove(&id).is_some() {
            self.claims.strays.kept.insert(id.clone());
            self.claims.outdated.claims.insert(id);
        }
    }

    /// Asks again for the allocations that the watch still shows.
    pub fn retry_clearing(&mut self, out: &mut Outbox) {
        for (id, version) in &self.claims.strays.clearing {
            self.claims.outdated.claims.insert(id.clone());
            if let Some(version) = version.clone() {
                out.emit(Effect::Deallocate { namespace: id.0.clone(), name: id.1.name.clone(), version });
            }
            out.ensure_timer(Timer::Deallocation, self.now + REWRITE);
        }
    }

    /// Follows what an object's last state leaves behind when it is changed or deleted.
    pub(super) fn note_replaced(&mut self, out: &mut Outbox, id: &ClaimId, old: &ClaimObject) {
        let new = self.claims.index.get(id);
        if let Some(uid) = old.uid().filter(|uid| new.and_then(ClaimObject::uid) != Some(uid)) {
            self.ledger.set_allocation(AllocationKey::Pod(uid.clone()), None);
            self.claims.strays.forget(id);
        }
        let is_allocated =
            |object: &ClaimObject| matches!(object, ClaimObject::ResourceClaim(it) if it.allocation.is_some());
        if is_allocated(old) && !new.is_some_and(is_allocated) {
            for uid in self.users_of(id).map(|pod| pod.info.id.uid.clone()).collect::<Vec<_>>() {
                self.turn_away(out, &uid, "its devices have been freed");
            }
        }
    }

    /// Whether the unbound users of an allocated claim must take it as it is.
    pub(super) fn stays_allocated(&self, id: &ClaimId, is_shared: bool) -> bool {
        let Some(claim) = self.claims.index.resource_claim(id).filter(|it| it.allocation.is_some()) else {
            return false;
        };
        let is_out_of_our_hands = |pod: &Pod| pod.info.node.is_some() || !pod.ours;
        let is_reserved_by_others = || claim.reserved_for.iter().any(|uid| !self.claims.index.is_user(id, uid));
        self.claims.strays.kept.contains(id)
            || is_shared && self.users_of(id).any(is_out_of_our_hands)
            || is_reserved_by_others() && self.users_of(id).any(|pod| pod.info.node.is_none())
    }

    pub(super) fn update_leftover(&mut self, out: &mut Outbox, id: &ClaimId) {
        match id.1.kind {
            ClaimKind::ResourceClaim => self.update_devices_of(out, id),
            ClaimKind::VolumeAttachment => self.update_attachment(out, id),
            _ => {}
        }
    }

    fn update_devices_of(&mut self, out: &mut Outbox, id: &ClaimId) {
        let Some(claim) = self.claims.index.resource_claim(id).cloned() else { return };
        let key = AllocationKey::Pod(claim.uid.clone());
        let Some(allocation) = claim.allocation.as_ref().filter(|_| self.claims.index.are_listed(&DEVICE_KINDS)) else {
            self.claims.strays.forget(id);
            return self.ledger.set_allocation(key, None);
        };
        let node = if let Reach::Node(name) = &allocation.reach { Some(name) } else { None };
        let is_accounted_for = match node {
            Some(node) => self.is_used_on(id, node),
            None => self.users_of(id).any(|pod| self.node_of(pod).is_some()),
        };
        if claim.owner.is_none() && self.users_of(id).any(|pod| pod.ours && pod.info.node.is_none()) {
            self.claims.strays.ours.insert(id.clone());
        }
        let is_stray = !is_accounted_for && self.is_stray(id, &claim);
        if !is_stray && !self.claims.strays.is_being_cleared(id, &claim) {
            self.claims.strays.clearing.remove(id);
        }
        if is_accounted_for {
            return self.ledger.set_allocation(key, None);
        }
        let is_gone = |uid: &Uid| self.find_pod(uid).is_none_or(|pod| pod.info.has_ended());
        let is_released = claim.terminating || !claim.reserved_for.is_empty() && claim.reserved_for.iter().all(is_gone);
        if self.claims.is_simulated && (is_stray || is_released) {
            let freed = ResourceClaim { allocation: None, reserved_for: Box::default(), ..claim };
            return self.set_claim(out, id.clone(), Some(ClaimObject::ResourceClaim(Box::new(freed))));
        }
        if is_stray {
            self.clear_allocation(out, id, &claim);
        }
        let Some(node) = node else { return self.ledger.set_allocation(key, None) };
        let devices = self.claims.resolver().allocated(&claim, allocation, &Resources::default());
        let claimed =
            Claimed { devices: vec![DeviceClaim { shared: Some(claim.uid.clone()), devices }], ..Claimed::default() };
        self.put_leftover(out, (id, &claim.uid), node, claimed, is_stray || is_released);
    }

    /// Whether nothing will use the claim as it is allocated, and nobody but Muster will free it.
    fn is_stray(&self, id: &ClaimId, claim: &ResourceClaim) -> bool {
        let (strays, index) = (&self.claims.strays, &self.claims.index);
        // A pod that binds alone has its claim reserved before Muster hears where it is to go.
        let needs_an_attempt = |pod: &Pod| pod.gang().is_some_and(|key| !self.quorum(key).lets_bind_alone(&pod.info));
        let is_reserved_in_vain =
            |uid: &Uid| index.is_user(id, uid) && self.find_pod(uid).is_some_and(needs_an_attempt);
        let is_unbound =
            |pod: &Pod| pod.ours && pod.info.node.is_none() && !pod.is_assigned_and(|it| it.is_committed());
        (strays.ours.contains(id) || self.users_of(id).next().is_some())
            && !strays.kept.contains(id)
            && self.users_of(id).all(is_unbound)
            && claim.reserved_for.iter().all(is_reserved_in_vain)
    }

    fn clear_allocation(&mut self, out: &mut Outbox, id: &ClaimId, claim: &ResourceClaim) {
        out.ensure_timer(Timer::Deallocation, self.now + REWRITE);
        if self.claims.strays.is_being_cleared(id, claim) {
            return;
        }
        // A watch that has lost touch may not have shown that one of its pods is bound.
        let version = (!self.stale).then(|| claim.resource_version.clone());
        self.claims.strays.clearing.insert(id.clone(), version.clone());
        if let Some(version) = version {
            out.emit(Effect::Deallocate { namespace: id.0.clone(), name: id.1.name.clone(), version });
        }
    }

    fn update_attachment(&mut self, out: &mut Outbox, id: &ClaimId) {
        let index = &self.claims.index;
        let Some(attachment) = index.attachment(id).cloned() else { return };
        let volume =
            attachment.volume.as_ref().and_then(|it| index.volume(&cluster_wide(ClaimKind::PersistentVolume, it)));
        let kind = ClaimKind::PersistentVolumeClaim;
        let claim =
            volume.and_then(|it| it.claim.clone()).map(|(namespace, name)| (namespace, ClaimRef { kind, name }));
        let is_detached = self.claims.is_simulated && attachment.volume.is_some();
        if is_detached
            || !index.is_limited(&attachment.driver)
            || claim.is_some_and(|it| self.is_used_on(&it, &attachment.node))
        {
            return self.ledger.set_allocation(AllocationKey::Pod(attachment.uid), None);
        }
        let shared = volume.and_then(|volume| Some(volume.attached_by.as_ref()?.1));
        let claimed = Claimed {
            attachments: vec![Attachment { driver: Some(attachment.driver), shared, is_leftover: true }],
            ..Claimed::default()
        };
        self.put_leftover(out, (id, &attachment.uid), &attachment.node, claimed, attachment.volume.is_some());
    }

    /// Whether a pod that names the claim is bound or assigned there.
    fn is_used_on(&self, id: &ClaimId, node: &Text) -> bool {
        let is_there = |pod: &Pod| self.node_of(pod).is_some_and(|at| self.ledger.node(at).name == *node);
        match self.ledger.find(node).filter(|_| self.claims.index.is_shared(id)) {
            None => self.users_of(id).any(is_there),
            // It may have far more users than a node has pods.
            Some(node) => {
                let users =
                    self.ledger.node(node).allocations.iter().filter(|it| self.claims.index.is_user(id, it.uid()));
                users.filter_map(|key| self.find_pod(key.uid())).any(is_there)
            }
        }
    }

    fn put_leftover(
        &mut self,
        out: &mut Outbox,
        (id, uid): (&ClaimId, &Uid),
        node: &Text,
        claimed: Claimed,
        is_leaving: bool,
    ) {
        let known = self.ledger.allocation(uid).and_then(|known| known.pod.gone_by);
        let gone_by = is_leaving.then(|| known.unwrap_or(self.now + RELEASE));
        let shape = Shared::new(Shape { claimed: Some(Shared::new(claimed)), ..Shape::default() });
        let name = PodRef { namespace: id.0.clone(), name: id.1.name.clone(), uid: uid.clone() };
        let pod = PodInfo {
            claims: Box::new([id.1.clone()]),
            node: Some(node.clone()),
            terminating: is_leaving,
            gone_by,
            ..PodInfo::new(name, shape)
        };
        let charge = Charge {
            queue: None,
            user: Text::default(),
            end: gone_by.map_or(End::Unknown, End::At),
            priority: i32::MAX,
            is_evictable: false,
        };
        let node = self.ledger.entry(node);
        let allocation = Allocation { pod: Arc::new(pod), node, hold: None, charge };
        self.ledger.set_allocation(AllocationKey::Pod(uid.clone()), Some(allocation));
        if self.ledger.node(node).is_overfilled() {
            self.replan_holders_of(out, node);
        }
    }
}
