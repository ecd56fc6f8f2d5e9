//! What admission, binding and preemption ask about claims.

use std::collections::BTreeMap;

use super::index::{cluster_wide, id_of};
use crate::scheduling::ledger::{Allocation, HoldCause, NodeId};
use crate::scheduling::model::{
    ClaimKind, ClaimObject, Claimed, DEVICE_KINDS, DeviceUse, GangKey, NodeTerm, PodInfo, Reach, Resources, Set, Shape,
    Text, Uid,
};
use crate::scheduling::state::{ClusterState, Pod};

impl ClusterState {
    /// Whether the watch shows each of a member's claims allocated for its node, and none about to be freed.
    ///
    /// kube-scheduler allocates before it calls bind, but the call may be from before Muster freed the devices.
    pub fn has_its_devices(&self, pod: &Pod) -> bool {
        let (claims, node) = (&self.claims, pod.assigned_node().map(|node| &self.ledger.node(node).name));
        if pod.info.shape.claimed.is_none() || claims.is_simulated || !claims.index.are_listed(&DEVICE_KINDS) {
            return true;
        }
        claims.index.claims_of(&pod.info).all(|id| {
            let Some(claim) = claims.index.resource_claim(&id) else { return true };
            let is_there = |reach: &Reach| !matches!(reach, Reach::Node(name) if Some(name) != node);
            claim.allocation.as_ref().is_some_and(|it| is_there(&it.reach))
                && !claims.strays.is_being_cleared(&id, claim)
        })
    }

    /// Whether kube-scheduler can offer the pod only a node where its devices are about to be freed.
    pub fn is_losing_devices(&self, pod: &PodInfo) -> bool {
        let is_cleared =
            |id| self.claims.index.resource_claim(&id).is_some_and(|it| self.claims.strays.is_being_cleared(&id, it));
        self.claims.index.claims_of(pod).any(is_cleared)
    }

    /// The same, even though kube-scheduler has reserved the claim for this pod.
    pub fn is_losing_reserved_devices(&self, pod: &PodInfo) -> bool {
        self.claims.index.claims_of(pod).any(|id| {
            let claim = self.claims.index.resource_claim(&id).filter(|claim| !claim.reserved_for.is_empty());
            claim.is_some_and(|claim| self.claims.strays.is_being_cleared(&id, claim))
        })
    }

    /// Whether an allocation is only the pod's own claim, which kube-scheduler has allocated ahead of the bind.
    pub fn is_leftover_of(&self, allocation: &Allocation, pod: &PodInfo) -> bool {
        let id = |claim| id_of(&allocation.pod.id.namespace, claim);
        allocation.is_leftover()
            && allocation.pod.claims.iter().any(|claim| self.claims.index.is_user(&id(claim), &pod.id.uid))
    }

    /// The requests of a pod that is about to be created, with the devices that its templates are sure to add.
    pub fn likely_requests(&self, pod: &PodInfo) -> Resources {
        let mut requests = pod.shape.requests.clone();
        let templates =
            pod.claims.iter().filter_map(|claim| self.claims.index.template(&id_of(&pod.id.namespace, claim)));
        templates.for_each(|spec| requests.add(&self.claims.inventory.certain_part(spec), 1));
        requests
    }

    /// Whether counting cannot tell that the pod will get its devices on this node.
    pub fn is_inexact_on(&self, shape: &Shape, node: NodeId) -> bool {
        shape.claimed.as_ref().is_some_and(|claimed| !self.ledger.node(node).claimable.counts_exactly(claimed))
    }

    /// Another gang that is gathering devices which cannot be counted exactly, and which these pods could be given too.
    ///
    /// Two such attempts could each get a part of what they need, so they go one at a time.
    pub fn rival_for_devices(&self, key: &GangKey, placement: &[(Uid, NodeId)]) -> Option<&GangKey> {
        let shape = |uid: &Uid| &*self.pod(uid).info.shape;
        let nodes: Set<NodeId> =
            placement.iter().filter(|(uid, at)| self.is_inexact_on(shape(uid), *at)).map(|it| it.1).collect();
        if nodes.is_empty() {
            return None;
        }
        let pooled: Set<&Text> = placement.iter().flat_map(|(uid, _)| pooled_resources(shape(uid))).collect();
        let is_rival = |hold: &&Allocation| {
            hold.hold
                .as_ref()
                .is_some_and(|it| it.cause == HoldCause::Assignment && it.gang().is_some_and(|it| it != key))
                && (nodes.contains(&hold.node) && self.is_inexact_on(&hold.pod.shape, hold.node)
                    || pooled_resources(&hold.pod.shape).any(|resource| pooled.contains(resource)))
        };
        if pooled.is_empty() {
            let nearby = nodes.iter().flat_map(|node| self.ledger.allocations_on(*node));
            return nearby.filter(is_rival).filter_map(Allocation::held_for).min();
        }
        self.ledger.meter().scan(self.ledger.allocation_count());
        self.ledger.allocations().filter(is_rival).filter_map(Allocation::held_for).min()
    }

    /// The nodes where none of these pods could be given a volume, because its class makes none and none is there.
    pub fn nodes_without_volumes<'a>(&self, pods: impl Iterator<Item = &'a PodInfo>) -> Set<NodeId> {
        let classes: Option<Set<&Text>> = pods.map(|pod| self.class_made_by_hand(pod)).collect();
        let Some(classes) = classes.filter(|classes| !classes.is_empty()) else { return Set::default() };
        // A local volume names its node by one label. Those are looked up, and any other counts for every node.
        let mut values: BTreeMap<&Text, Set<&Text>> = BTreeMap::new();
        for (_, object) in self.claims.index.objects() {
            self.ledger.meter().scan(1);
            let ClaimObject::Volume(volume) = object else { continue };
            let is_taken = volume.claim.as_ref().is_some_and(|claim| self.is_bound_claim(claim));
            if is_taken || volume.class.as_ref().is_none_or(|class| !classes.contains(class)) {
                continue;
            }
            let named = volume
                .reach
                .first()
                .and_then(|terms| terms.iter().map(NodeTerm::named_values).collect::<Option<Vec<_>>>());
            let Some(named) = named else { return Set::default() };
            named.into_iter().for_each(|(key, listed)| values.entry(key).or_default().extend(listed));
        }
        let has_one = |id: NodeId| {
            values.iter().any(|(key, it)| self.ledger.node(id).label(key).is_some_and(|at| it.contains(at)))
        };
        self.ledger.nodes().map(|(id, ..)| id).filter(|id| !has_one(*id)).collect()
    }

    /// The class of an unbound claim of the pod's that has to be given an existing volume.
    fn class_made_by_hand(&self, pod: &PodInfo) -> Option<&Text> {
        let index = &self.claims.index;
        pod.claims.iter().filter(|_| index.are_listed(&[ClaimKind::PersistentVolume])).find_map(|claim| {
            let class =
                index.volume_claim(&id_of(&pod.id.namespace, claim)).filter(|it| !it.is_bound)?.class.as_ref()?;
            index.storage_class(&cluster_wide(ClaimKind::StorageClass, class))?.provisioner.is_none().then_some(class)
        })
    }

    fn is_bound_claim(&self, (namespace, name): &(Text, Text)) -> bool {
        let (_, claim) = cluster_wide(ClaimKind::PersistentVolumeClaim, name);
        self.claims.index.volume_claim(&(namespace.clone(), claim)).is_none_or(|claim| claim.is_bound)
    }
}

fn pooled_resources(shape: &Shape) -> impl Iterator<Item = &Text> {
    let claims = shape.claimed.iter().flat_map(|claimed| &(claimed as &Claimed).devices);
    let wanted = claims.filter_map(|claim| if let DeviceUse::Requested(it) = &claim.devices { Some(it) } else { None });
    wanted.flat_map(|wanted| wanted.alternatives()).filter(|it| it.is_pooled).map(|it| &it.resource)
}
