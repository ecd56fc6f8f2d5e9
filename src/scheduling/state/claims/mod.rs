//! Volume and device claims: keeping each pod's shape, and each node, in step with them.
//!
//! A pod's shape is its spec plus what its claims add, so the rest of the core plans such pods like any others.
//!
//! | File | Job |
//! |---|---|
//! | this one | following changes to the pods, the nodes and the claims that they concern |
//! | `index` | the objects, and who names each |
//! | `resolve`, `wanted` | from a pod and its claims to a shape |
//! | `leftovers` | devices and attachments that no placed pod accounts for, and freeing those that Muster caused |
//! | `questions` | what admission, binding and preemption ask |

mod index;
mod leftovers;
mod questions;
mod resolve;
mod wanted;

use std::collections::BTreeSet;
use std::sync::Arc;

use index::{ClaimId, ClaimIndex, cluster_wide, id_of, named_by};
use leftovers::Strays;
use resolve::Resolver;
use wanted::WantedCache;

use super::{BindState, Change, ClusterState, Pod};
use crate::scheduling::devices::Inventory;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{
    ClaimKind, ClaimObject, ClaimRef, ClaimSpec, ClaimState, Map, NodeTerm, PodInfo, Pool, ResourceClaim, Set, Shared,
    Text, Uid,
};
use crate::scheduling::outbox::Outbox;

/// A claim that keeps a pod from starting, and why.
pub type Fault = (ClaimRef, ClaimState);

#[derive(Default)]
pub struct Claims {
    index: ClaimIndex,
    inventory: Inventory,
    cache: WantedCache,
    /// Only for the claims where it is not the default.
    sharing: Map<ClaimId, Sharing>,
    strays: Strays,
    /// What [`ClusterState::follow_claims`] has yet to look at.
    outdated: Outdated,
    /// Nothing here is told to a cluster, and no controller acts on it.
    is_simulated: bool,
    specs: Pool<Shared<ClaimSpec>>,
    terms: Pool<Shared<Vec<NodeTerm>>>,
}

/// What a claim's users are to each other. They are all resolved again when it changes.
#[derive(Default, PartialEq)]
pub struct Sharing {
    is_shared: bool,
    /// Its devices are allocated and will stay so, and an unbound user must go where they are.
    is_pinned: bool,
    /// The node of a bound user, for a claim that does not show its allocation.
    node: Option<Text>,
    /// For a `ReadWriteOncePod` claim with several users: the one that has a node, or else the first of each gang.
    entitled: Option<Set<Uid>>,
}

#[derive(Default)]
struct Outdated {
    everything: bool,
    nodes: BTreeSet<Text>,
    claims: BTreeSet<ClaimId>,
    pods: BTreeSet<Uid>,
}

impl Claims {
    pub fn new(is_simulated: bool) -> Self {
        Self { is_simulated, ..Self::default() }
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.index.count() + self.inventory.count() + self.sharing.len() + self.strays.count()
    }

    /// Call it after the shapes have been swept. Returns whether a later sweep may find more.
    pub(super) fn sweep(&mut self) -> bool {
        self.cache = WantedCache::default();
        self.index.shrink();
        self.specs.sweep();
        self.terms.sweep();
        self.inventory.sweep();
        self.inventory.has_filters_of_claims()
    }

    fn resolver(&mut self) -> Resolver<'_> {
        let Self { index, sharing, inventory, cache, is_simulated, .. } = self;
        Resolver { index, sharing, inventory, cache, is_simulated: *is_simulated }
    }

    /// Records which claims a pod names now. Either side is absent for a pod that comes or goes.
    pub(super) fn relink(&mut self, old: Option<&PodInfo>, new: Option<&PodInfo>) {
        if old.zip(new).is_some_and(|(old, new)| old.claims == new.claims && old.has_ended() == new.has_ended()) {
            return;
        }
        for (pod, is_user) in [(old, false), (new, true)] {
            let Some(pod) = pod else { continue };
            for id in named_by(pod) {
                self.outdated.claims.insert(id.clone());
                if is_user { self.index.add_user(id, &pod.id.uid) } else { self.index.remove_user(&id, &pod.id.uid) }
            }
        }
    }

    /// A pod has come to a node or left it, or has been bound there, or has changed its gang.
    pub(super) fn note_move(&mut self, pod: &PodInfo, node: Option<&Text>) {
        let named = pod.claims.iter().map(|claim| id_of(&pod.id.namespace, claim));
        for id in named.chain(self.index.extended_claims_of(&pod.id.uid).cloned()) {
            let volume = self.index.volume_claim(&id).and_then(|claim| claim.volume.as_ref());
            if let Some(volume) = volume.filter(|_| node.is_some()) {
                self.outdated.claims.extend(self.index.attachments_of(volume, node));
            }
            self.outdated.claims.insert(id);
        }
    }

    pub(super) fn note_new_node(&mut self, name: &Text) {
        self.outdated.nodes.insert(name.clone());
    }

    fn share_parts(&mut self, object: &mut ClaimObject, texts: &mut Pool<Text>) {
        match object {
            ClaimObject::Template(spec) => self.specs.share(spec),
            ClaimObject::ResourceClaim(claim) => {
                self.specs.share(&mut claim.spec);
                let devices = claim.allocation.iter_mut().flat_map(|allocation| allocation.texts_mut());
                devices.for_each(|text| texts.share(text));
                if let (Some(owner), [only]) = (&claim.owner, &mut *claim.reserved_for)
                    && only == owner
                {
                    only.clone_from(owner);
                }
            }
            ClaimObject::Volume(volume) => {
                volume.reach.iter_mut().for_each(|terms| self.terms.share(terms));
                let driver = volume.attached_by.as_mut().map(|(driver, _)| driver);
                let namespace = volume.claim.as_mut().map(|(namespace, _)| namespace);
                volume.class.iter_mut().chain(driver).chain(namespace).for_each(|text| texts.share(text));
            }
            ClaimObject::VolumeAttachment(it) => {
                [&mut it.driver, &mut it.node].into_iter().for_each(|it| texts.share(it))
            }
            ClaimObject::VolumeClaim(claim) => claim.class.iter_mut().for_each(|text| texts.share(text)),
            _ => {}
        }
    }

    /// Marks what depends on an object, as it was or as it is.
    fn outdate_dependants(&mut self, id: &ClaimId, object: &ClaimObject) {
        let outdated = &mut self.outdated;
        match object {
            ClaimObject::Volume(volume) => {
                let kind = ClaimKind::PersistentVolumeClaim;
                let claim = volume.claim.clone().map(|(namespace, name)| (namespace, ClaimRef { kind, name }));
                outdated.pods.extend(claim.iter().flat_map(|claim| self.index.users(claim)).cloned());
                outdated.claims.extend(self.index.attachments_of(&id.1.name, None));
            }
            ClaimObject::StorageClass(_) => outdated.everything = true,
            ClaimObject::AttachLimits(_) => drop(outdated.nodes.insert(id.1.name.clone())),
            _ => {
                outdated.pods.extend(self.index.users(id).cloned());
                outdated.claims.insert(id.clone());
            }
        }
    }
}

impl ClusterState {
    /// Records a claim, or an object behind claims. [`Self::follow_claims`] draws the consequences.
    pub fn set_claim(&mut self, out: &mut Outbox, mut id: ClaimId, object: Option<ClaimObject>) {
        out.sweep_soon(self.now);
        let (claims, texts) = (&mut self.claims, &mut self.texts);
        let mut object = match (id.1.kind, object) {
            (_, Some(ClaimObject::Slice(slice))) => return claims.inventory.set_slice(id.1.name, Some(*slice), texts),
            (_, Some(ClaimObject::DeviceClass(class))) => return claims.inventory.set_class(id.1.name, Some(*class)),
            (ClaimKind::ResourceSlice, _) => return claims.inventory.set_slice(id.1.name, None, texts),
            (ClaimKind::DeviceClass, _) => return claims.inventory.set_class(id.1.name, None),
            (_, object) => object,
        };
        if claims.index.get(&id) == object.as_ref() {
            return;
        }
        if let (Some(old), Some(ClaimObject::ResourceClaim(new))) = (claims.index.resource_claim(&id), &object)
            && !claims.strays.includes(&id)
            && *old == (ResourceClaim { resource_version: old.resource_version.clone(), ..(**new).clone() })
        {
            // Anyone who may edit its labels could otherwise have all its pods resolved again.
            return claims.index.set_version(&id, new.resource_version.clone());
        }
        texts.share(&mut id.0);
        self.placeholders.outdate(out, Some(&id.1));
        object.iter_mut().for_each(|object| claims.share_parts(object, texts));
        let drivers = (id.1.kind == ClaimKind::CsiNode).then(|| claims.index.limited_drivers());
        if let Some(old) = claims.index.get(&id).cloned() {
            claims.outdate_dependants(&id, &old);
        }
        let old = claims.index.set(&id, object.clone());
        object.iter().for_each(|new| claims.outdate_dependants(&id, new));
        claims.outdated.everything |= drivers.is_some_and(|drivers| drivers != claims.index.limited_drivers());
        if let Some(old) = old {
            self.note_replaced(out, &id, &old);
        }
    }

    pub fn set_claims_listed(&mut self, kind: ClaimKind, is_listed: bool) {
        self.claims.outdated.everything |= self.claims.index.set_listed(kind, is_listed);
    }

    /// Brings nodes, leftovers and shapes up to date with the claims, and with where their pods now are.
    pub fn follow_claims(&mut self, out: &mut Outbox) {
        // The first lists arrive in any order, and nothing is decided before all are in.
        if !self.is_synced() {
            self.claims.outdated = Outdated { everything: true, ..Outdated::default() };
            return;
        }
        if self.claims.inventory.is_outdated() {
            let update = self.claims.inventory.update(self.ledger.meter());
            self.claims.outdated.nodes.extend(update.nodes);
            self.claims.outdated.everything |= update.affects_all;
        }
        if std::mem::take(&mut self.claims.outdated.everything) {
            self.outdate_everything(out);
            self.placeholders.outdate(out, None);
        }
        while let Some(name) = self.claims.outdated.nodes.pop_first() {
            self.update_node(out, &name);
        }
        loop {
            if let Some(id) = self.claims.outdated.claims.pop_first() {
                self.update_leftover(out, &id);
                self.update_sharing(&id);
            } else if let Some(uid) = self.claims.outdated.pods.pop_first() {
                self.resolve_again(out, &uid);
            } else {
                return;
            }
        }
    }

    pub fn has_unmatched_selectors(&self) -> bool {
        self.claims.inventory.has_unmatched()
    }

    /// Matches one claim's new selectors against every device, and lets the pods that waited for that go on.
    pub fn match_selectors(&mut self, out: &mut Outbox) {
        self.claims.inventory.match_next(self.ledger.meter());
        self.claims.cache = WantedCache::default();
        self.ledger.meter().scan(self.pods.len() + self.ledger.size());
        self.claims.inventory.nodes().for_each(|(name, devices)| self.ledger.update_matches(name, devices));
        let is_waiting = |pod: &&Pod| {
            pod.info.shape.claimed.as_ref().is_some_and(|claimed| claimed.has_requests())
                && (pod.claim_fault.is_some() || pod.info.node.is_some())
        };
        let waiting: Vec<Uid> = self.pods().filter(is_waiting).map(|pod| pod.info.id.uid.clone()).collect();
        self.claims.outdated.pods.extend(waiting);
        out.sweep_soon(self.now);
        self.follow_claims(out);
    }

    /// Gives a pod the shape that its claims make, and says what keeps it from starting.
    pub fn resolve(&mut self, info: &mut PodInfo) -> Option<Fault> {
        if !self.is_synced() {
            return None;
        }
        let (shape, fault) = self.claims.resolver().resolve(info);
        if shape != info.shape {
            info.shape = shape;
            self.shapes.share(&mut info.shape);
        }
        fault
    }

    /// Returns whether the pod's state in its gang, or that gang's reason, may have changed.
    pub(super) fn set_claim_fault(&mut self, out: &mut Outbox, uid: &Uid, fault: Option<Fault>) -> bool {
        let pod = self.pod_mut(uid);
        if pod.claim_fault.as_deref() == fault.as_ref() {
            return false;
        }
        pod.claim_fault = fault.map(Box::new);
        if pod.lacks_claim() && pod.bind_state() == Some(BindState::Held) {
            self.drop_assignment(out, uid, "a claim that the pod names cannot be used");
        }
        true
    }

    fn resolve_again(&mut self, out: &mut Outbox, uid: &Uid) {
        let Some(old) = self.pods.get(uid).map(|pod| pod.info.clone()) else { return };
        let (mut shape, fault) = self.claims.resolver().resolve(&old);
        let has_other_fault = self.set_claim_fault(out, uid, fault);
        if shape != old.shape {
            self.shapes.share(&mut shape);
            self.pod_mut(uid).info = Arc::new(PodInfo { shape, ..(*old).clone() });
            self.after_change(out, uid, Some(&old));
        } else if has_other_fault {
            self.sync(out, uid);
        }
        // The attempt may have been waiting to see this claim allocated.
        if let Some((key, _)) = self.attempt_of(uid).filter(|_| self.pods[uid].call.is_some()) {
            out.mark_dirty(key);
        }
    }

    fn outdate_everything(&mut self, out: &mut Outbox) {
        let claims = &mut self.claims;
        claims.cache = WantedCache::default();
        claims.outdated.nodes.extend(self.ledger.nodes().map(|(_, node, _)| node.name.clone()));
        claims.outdated.claims.extend(claims.index.objects().map(|(id, _)| id.clone()));
        let may_differ = |pod: &&Pod| {
            let PodInfo { claims: named, shape, .. } = &*pod.info;
            !named.is_empty() || shape.written.is_some() || claims.inventory.has_classes()
        };
        let pods: Vec<Uid> =
            self.pods.values().map(|pod| &**pod).filter(may_differ).map(|it| it.info.id.uid.clone()).collect();
        claims.outdated.pods.extend(pods);
        if self.ledger.queues_mut().set_aliases(claims.inventory.aliases()) {
            self.after_queue_change(out);
        }
    }

    fn update_node(&mut self, out: &mut Outbox, name: &Text) {
        let Some(node) = self.ledger.find(name) else { return };
        let limits = self.claims.index.attach_limits(&cluster_wide(ClaimKind::CsiNode, name)).unwrap_or_default();
        if !self.ledger.set_claimable(node, self.claims.inventory.node(name), limits) {
            return;
        }
        self.changes.push(Change::NodeChanged(node));
        self.replan_holders_of(out, node);
        // Allocated devices are known by their index on the node.
        for allocation in self.ledger.allocations_on(node).filter(|it| it.pod.shape.claimed.is_some()) {
            let outdated = &mut self.claims.outdated;
            for id in self.claims.index.claims_of(&allocation.pod).filter(|id| id.1.kind == ClaimKind::ResourceClaim) {
                outdated.pods.extend(self.claims.index.users(&id).cloned());
                outdated.claims.insert(id);
            }
        }
    }

    fn update_sharing(&mut self, id: &ClaimId) {
        let index = &self.claims.index;
        let is_shared = index.is_shared(id) && id.1.kind != ClaimKind::ResourceClaimTemplate;
        let is_exclusive = is_shared && index.volume_claim(id).is_some_and(|claim| claim.is_exclusive);
        let is_unallocated = is_shared && index.resource_claim(id).is_some_and(|claim| claim.allocation.is_none());
        let sharing = Sharing {
            is_shared,
            is_pinned: self.stays_allocated(id, is_shared),
            node: is_unallocated.then(|| self.users_of(id).filter_map(|pod| pod.info.node.clone()).min()).flatten(),
            entitled: is_exclusive.then(|| self.entitled_users(id)),
        };
        if *self.claims.sharing.get(id).unwrap_or(&Sharing::default()) == sharing {
            return;
        }
        self.claims.outdated.pods.extend(index.users(id).cloned());
        if sharing == Sharing::default() {
            self.claims.sharing.remove(id);
        } else {
            self.claims.sharing.insert(id.clone(), sharing);
        }
    }

    fn entitled_users(&self, id: &ClaimId) -> Set<Uid> {
        let mut users: Vec<&Pod> = self.users_of(id).collect();
        self.ledger.meter().scan(4 * users.len());
        users.sort_unstable_by_key(|pod| (pod.info.node.is_none(), pod.info.created, &pod.info.id));
        let uid = |pod: &&Pod| pod.info.id.uid.clone();
        if let Some(placed) = users.iter().find(|pod| self.node_of(pod).is_some()) {
            return Set::from_iter([uid(placed)]);
        }
        let mut gangs = Set::default();
        users
            .iter()
            .filter(|pod| pod.info.is_live() && pod.gang().is_none_or(|key| gangs.insert(key)))
            .map(uid)
            .collect()
    }

    fn users_of(&self, id: &ClaimId) -> impl Iterator<Item = &Pod> + use<'_> {
        self.claims.index.users(id).filter_map(|uid| self.find_pod(uid))
    }

    /// Has the pod's claims looked at again if it has come to a node, left one or been bound.
    pub(super) fn note_place_of_claims(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let (old, new) = (pod.claims_on, self.node_of(pod).map(|node| (node, pod.info.node.is_some())));
        if old != new {
            for (node, _) in [old, new].into_iter().flatten() {
                self.claims.note_move(&pod.info, Some(&self.ledger.node(node).name));
            }
            self.pod_mut(uid).claims_on = new;
        }
    }

    /// Where the pod is bound or assigned.
    fn node_of(&self, pod: &Pod) -> Option<NodeId> {
        match &pod.info.node {
            Some(_) => self.ledger.allocation(&pod.info.id.uid).map(|allocation| allocation.node),
            None => pod.assigned_node(),
        }
    }
}
