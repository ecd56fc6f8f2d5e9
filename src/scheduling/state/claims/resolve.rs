//! Working out a pod's shape from its spec and from its claims as they are now.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::index::{ClaimId, ClaimIndex, cluster_wide, id_of};
use super::wanted::WantedCache;
use super::{Fault, Sharing};
use crate::api::limits::DEVICE_REQUESTS;
use crate::scheduling::devices::Inventory;
use crate::scheduling::model::{
    Attachment, ClaimAllocation, ClaimKind, ClaimRef, ClaimSpec, ClaimState, ClaimTerms, Claimed, DEVICE_KINDS,
    DeviceClaim, DeviceUse, Map, NodeTerm, PodInfo, Reach, ResourceClaim, Resources, Shape, Shared, Text, VOLUME_KINDS,
    VolumeClaim, is_device,
};

pub struct Resolver<'a> {
    pub index: &'a ClaimIndex,
    pub sharing: &'a Map<ClaimId, Sharing>,
    pub inventory: &'a mut Inventory,
    pub cache: &'a mut WantedCache,
    /// No controller will make the claims that are still to be made, so they are taken as made.
    pub is_simulated: bool,
}

/// One pod's shape in the making.
struct Draft<'a> {
    pod: &'a PodInfo,
    shape: Shape,
    claimed: Claimed,
    /// The alternatives of its requests so far.
    alternatives: usize,
}

impl Draft<'_> {
    fn leave_to_kube_scheduler(&mut self, what: &str) {
        self.shape.unmodelled.get_or_insert_with(|| what.into());
    }

    /// A bound pod has its node already, and without these more such pods have equal shapes.
    fn require(&mut self, of_volume: bool, terms: Shared<Vec<NodeTerm>>) {
        let terms = ClaimTerms { of_volume, terms };
        if self.pod.node.is_none() && !self.shape.claim_terms.contains(&terms) {
            self.shape.claim_terms.push(terms);
        }
    }

    fn require_node(&mut self, of_volume: bool, node: &Text) {
        if self.pod.node.is_none() {
            self.require(of_volume, Shared::new(vec![NodeTerm::named(node)]));
        }
    }
}

impl Resolver<'_> {
    /// The pod's shape, and the first claim that keeps it from starting.
    pub fn resolve(&mut self, pod: &PodInfo) -> (Shared<Shape>, Option<Fault>) {
        let written = pod.shape.written.as_ref().unwrap_or(&pod.shape);
        let extended = self.extended_resources(written);
        if pod.has_ended() || pod.claims.is_empty() && extended.is_empty() {
            return (written.clone(), None);
        }
        let mut draft = Draft { pod, shape: (**written).clone(), claimed: Claimed::default(), alternatives: 0 };
        let mut fault = None;
        for claim in &pod.claims {
            let id = id_of(&pod.id.namespace, claim);
            let added = match claim.kind {
                ClaimKind::ResourceClaim | ClaimKind::ResourceClaimTemplate => self.add_devices(&mut draft, &id),
                _ => self.add_volume(&mut draft, claim, &id).map_err(|state| (claim.clone(), state)),
            };
            fault = fault.or(added.err());
        }
        self.add_extended_resources(&mut draft, extended);
        let Draft { mut shape, mut claimed, .. } = draft;
        claimed.attachments.sort_by(|one, other| (&one.driver, one.shared).cmp(&(&other.driver, other.shared)));
        claimed.attachments.dedup_by(|one, other| one.shared.is_some() && one == other);
        shape.claimed = (claimed != Claimed::default()).then(|| Shared::new(claimed));
        let shape = match shape == **written {
            true => written.clone(),
            false => Shared::new(Shape { written: Some(written.clone()), ..shape }),
        };
        (shape, fault.filter(|_| pod.node.is_none()))
    }

    /// What an allocated claim takes beyond `certain`, which is in its pod's requests.
    pub fn allocated(&mut self, claim: &ResourceClaim, allocation: &ClaimAllocation, certain: &Resources) -> DeviceUse {
        let node = match &allocation.reach {
            Reach::Node(name) => self.inventory.node(name).cloned(),
            _ => None,
        };
        let (mut devices, mut charged, mut local) = (Vec::new(), Resources::default(), Resources::default());
        for allocated in &allocation.devices {
            let request = claim.spec.requests.iter().flatten().find(|request| request.name == allocated.request);
            let Some(request) = request.filter(|request| !request.is_admin) else { continue };
            let resource = self.inventory.resource_of(&request.class);
            charged.add_one(&resource, 1);
            if let Some((node, index)) = node.as_ref().and_then(|node| Some((node, node.index_of(allocated)?))) {
                devices.push(index);
                local.add_one(&resource, (!node.device(index).is_consumable).into());
            }
        }
        for amounts in [&mut charged, &mut local] {
            amounts.raise_to(certain);
            amounts.add(certain, -1);
        }
        DeviceUse::Allocated { devices, charged, local }
    }

    /// The attachment of a claim's volume, if its driver has a limit anywhere.
    fn attachment(&self, id: &ClaimId) -> Option<Attachment> {
        let (index, claim) = (self.index, self.index.volume_claim(id));
        let volume =
            claim.and_then(|claim| index.volume(&cluster_wide(ClaimKind::PersistentVolume, claim.volume.as_ref()?)));
        let (driver, handle) = match (claim, volume) {
            (_, Some(volume)) => volume.attached_by.clone()?,
            (Some(claim), None) if !claim.is_bound => {
                let class = index.storage_class(&cluster_wide(ClaimKind::StorageClass, claim.class.as_ref()?))?;
                (class.provisioner.clone()?, FxBuildHasher.hash_one(id))
            }
            _ => {
                let may_count = index.has_limits() && index.are_listed(&VOLUME_KINDS) && !self.is_simulated;
                return may_count.then(|| Attachment {
                    driver: None,
                    shared: Some(FxBuildHasher.hash_one(id)),
                    is_leftover: false,
                });
            }
        };
        let shared = (claim?.is_for_many || index.is_shared(id)).then_some(handle);
        index.is_limited(&driver).then_some(Attachment { driver: Some(driver), shared, is_leftover: false })
    }

    fn add_volume(&self, draft: &mut Draft, named: &ClaimRef, id: &ClaimId) -> Result<(), ClaimState> {
        let is_ephemeral = named.kind == ClaimKind::EphemeralVolume;
        draft.claimed.attachments.extend(self.attachment(id));
        let Some(claim) = self.index.volume_claim(id) else {
            draft.leave_to_kube_scheduler("volumes");
            let may_exist = !self.index.are_listed(&VOLUME_KINDS[..1]) || is_ephemeral && self.is_simulated;
            return if may_exist { Ok(()) } else { Err(ClaimState::Missing) };
        };

        draft.claimed.is_exclusive |= claim.is_exclusive && draft.pod.node.is_none();
        let reachable = self.add_reach(draft, claim);
        let entitled = self.sharing.get(id).and_then(|sharing| sharing.entitled.as_ref());
        if claim.terminating {
            Err(ClaimState::Terminating)
        } else if claim.is_lost {
            Err(ClaimState::Lost)
        } else if is_ephemeral && !self.is_simulated && claim.owner.as_ref() != Some(&draft.pod.id.uid) {
            Err(ClaimState::NotOwned)
        } else if entitled.is_some_and(|pods| !pods.contains(&draft.pod.id.uid)) {
            Err(ClaimState::InUse)
        } else {
            reachable
        }
    }

    /// Keeps the pod to the nodes where the claim's volume is, or can be made.
    fn add_reach(&self, draft: &mut Draft, claim: &VolumeClaim) -> Result<(), ClaimState> {
        let volume =
            claim.volume.as_ref().filter(|_| claim.is_bound).map(|it| cluster_wide(ClaimKind::PersistentVolume, it));
        let volume = volume.and_then(|id| self.index.volume(&id));
        let is_known = self.index.are_listed(&VOLUME_KINDS);
        if !is_known || !volume.is_some_and(|volume| volume.is_modelled) {
            draft.leave_to_kube_scheduler("volumes");
        }
        volume.iter().flat_map(|volume| &volume.reach).for_each(|terms| draft.require(true, terms.clone()));
        if claim.is_bound || !is_known {
            return Ok(());
        }
        let class =
            claim.class.as_ref().and_then(|it| self.index.storage_class(&cluster_wide(ClaimKind::StorageClass, it)));
        let Some(class) = class.filter(|class| class.waits_for_pod) else {
            return if claim.is_new { Ok(()) } else { Err(ClaimState::Unbound) };
        };
        class.allowed_topologies.iter().for_each(|terms| draft.require(true, terms.clone()));
        claim.selected_node.iter().for_each(|node| draft.require_node(true, node));
        Ok(())
    }

    fn add_devices(&mut self, draft: &mut Draft, id: &ClaimId) -> Result<(), Fault> {
        let fault = |state| Err((id.1.clone(), state));
        let (index, is_known) = (self.index, self.index.are_listed(&DEVICE_KINDS));
        let claim = index.resource_claim(id);
        let spec = claim.map(|claim| &claim.spec).or_else(|| index.template(id));
        if !is_known || spec.is_none() {
            draft.leave_to_kube_scheduler("spec.resourceClaims");
        }
        match (spec, claim) {
            (None, _) if index.are_listed(&[id.1.kind]) => return fault(ClaimState::Missing),
            (Some(spec), _) if is_known => self.add_claim(draft, id, spec, claim)?,
            _ => {}
        }
        match claim {
            Some(claim) if claim.terminating => fault(ClaimState::Terminating),
            None if is_known && !self.is_simulated => fault(ClaimState::Unmade),
            _ => Ok(()),
        }
    }

    fn add_claim(
        &mut self,
        draft: &mut Draft,
        id: &ClaimId,
        spec: &Shared<ClaimSpec>,
        claim: Option<&ResourceClaim>,
    ) -> Result<(), Fault> {
        // An allocation that only an attempt has led to is not followed: Muster frees it if the pod goes elsewhere.
        let is_pinned = self.sharing.get(id).is_some_and(|sharing| sharing.is_pinned);
        let allocation = claim.and_then(|it| it.allocation.as_ref()).filter(|_| is_pinned || draft.pod.node.is_some());
        let shared = claim.filter(|_| is_pinned || self.index.is_shared(id)).map(|claim| claim.uid.clone());
        if let Some((claim, allocation)) = claim.zip(allocation) {
            let certain = if shared.is_some() { Resources::default() } else { self.inventory.certain_part(spec) };
            draft.shape.requests.add(&certain, 1);
            draft.claimed.devices.push(DeviceClaim { shared, devices: self.allocated(claim, allocation, &certain) });
            match &allocation.reach {
                Reach::Node(node) => draft.require_node(false, node),
                Reach::Terms(terms) => draft.require(false, terms.clone()),
                Reach::Everywhere => {}
            }
            return Ok(());
        }
        draft.alternatives += spec.requests.iter().map(Vec::len).sum::<usize>();
        if draft.alternatives > DEVICE_REQUESTS.most {
            return Err((id.1.clone(), ClaimState::TooLarge));
        }
        let (wanted, is_matched) = self.cache.of_claim(self.inventory, spec, shared.is_some())?;
        draft.shape.requests.add(&wanted.certain, 1);
        if wanted.alternatives().any(|it| it.is_pooled || it.is_approximate) {
            draft.leave_to_kube_scheduler("spec.resourceClaims");
        }
        if let Some(node) = self.sharing.get(id).and_then(|sharing| sharing.node.as_ref())
            && wanted.alternatives().any(|it| !it.is_pooled)
        {
            draft.require_node(false, node);
        }
        draft.claimed.devices.push(DeviceClaim { shared, devices: DeviceUse::Requested(wanted) });
        if is_matched { Ok(()) } else { Err((id.1.clone(), ClaimState::Unmatched)) }
    }

    /// The resources that the containers request and that some class with devices serves, each with that class.
    fn extended_resources(&self, written: &Shape) -> Vec<(Text, Text)> {
        let requested =
            written.requests.iter().take_while(|_| self.inventory.has_classes()).filter(|(it, _)| is_device(it));
        requested.filter_map(|(name, _)| Some((name.clone(), self.inventory.class_serving(name)?))).collect()
    }

    fn add_extended_resources(&mut self, draft: &mut Draft, resources: Vec<(Text, Text)>) {
        let (index, pod) = (self.index, draft.pod);
        let claims = index.extended_claims_of(&pod.id.uid).filter_map(|id| index.resource_claim(id));
        let mut is_allocated = false;
        for (claim, allocation) in
            claims.filter_map(|it| Some((it, it.allocation.as_ref()?))).filter(|_| pod.node.is_some())
        {
            let mut devices = self.allocated(claim, allocation, &Resources::default());
            if let DeviceUse::Allocated { charged, local, .. } = &mut devices {
                // They are all in the pod's requests.
                (*charged, *local) = Default::default();
            }
            draft.claimed.devices.push(DeviceClaim { shared: None, devices });
            is_allocated = true;
        }
        for (name, class) in resources {
            let (amount, resource) = (draft.shape.requests.get(&name), self.inventory.resource_of(&class));
            let written = pod.shape.written.as_ref().unwrap_or(&pod.shape).requests.get(&name).min(amount);
            draft.shape.requests.add_one(&name, -written);
            draft.shape.requests.add_one(&resource, written);
            if !is_allocated
                && let Some(wanted) = self.cache.of_extended_resource(self.inventory, &name, &class, written)
            {
                draft.claimed.devices.push(DeviceClaim { shared: None, devices: DeviceUse::Requested(wanted) });
            }
        }
    }
}
