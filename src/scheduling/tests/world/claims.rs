//! Volumes and DRA devices: what kube-scheduler and the controllers do with claims, and what must hold of them.
//!
//! A selector here names one model of device, so this shares no code with the core's own matching. kube-scheduler never
//! frees a claim by itself, which is so on a full cluster.

use std::collections::BTreeSet;

use super::{Feed, World};
use crate::scheduling::Event;
use crate::scheduling::model::*;
use crate::scheduling::tests::build::seconds;

pub const CLASS: &str = "gpu";
pub const DRIVER: &str = "example.com";

/// Beyond `maxScheduleTime`: a Binding whose outcome is not known, and the writes that free a claim.
const SLACK: i64 = 15 + 30;

pub fn claim_event(claim: ClaimRef, object: Option<ClaimObject>) -> Event {
    use ClaimKind::*;
    let is_namespaced = matches!(claim.kind, PersistentVolumeClaim | ResourceClaim | ResourceClaimTemplate);
    Event::Claim(if is_namespaced { "test" } else { "" }.into(), claim, object)
}

fn named(kind: ClaimKind, name: &Text) -> ClaimRef {
    ClaimRef { kind, name: name.clone() }
}

fn names_of(pod: &PodInfo, kind: ClaimKind) -> impl Iterator<Item = &Text> {
    pod.claims.iter().filter(move |claim| claim.kind == kind).map(|claim| &claim.name)
}

impl World {
    pub fn put_claim(&mut self, claim: ClaimRef, mut object: Option<ClaimObject>) {
        if let Some(ClaimObject::ResourceClaim(claim)) = &mut object {
            claim.resource_version = self.next_serial().to_string().into();
        }
        self.trace(|| format!("{claim} {object:?}"));
        match object.clone() {
            Some(object) => self.store.claims.insert(claim.clone(), object),
            None => self.store.claims.remove(&claim),
        };
        self.publish(Feed::Claims, claim_event(claim, object));
        self.scheduler_sees_room();
    }

    pub fn resource_claim(&self, name: &Text) -> Option<&ResourceClaim> {
        let ClaimObject::ResourceClaim(claim) = self.store.claims.get(&named(ClaimKind::ResourceClaim, name))? else {
            return None;
        };
        Some(claim)
    }

    pub fn allocations(&self) -> impl Iterator<Item = (&Text, &ClaimAllocation)> {
        self.store.claims.keys().filter_map(|it| Some((&it.name, self.resource_claim(&it.name)?.allocation.as_ref()?)))
    }

    pub fn create_resource_claim(&mut self, name: &Text, spec: Shared<ClaimSpec>, owner: Option<Uid>) {
        let claim = ResourceClaim {
            uid: format!("claim-{name}").into(),
            resource_version: Text::default(),
            terminating: false,
            owner,
            is_for_extended_resources: false,
            spec,
            allocation: None,
            reserved_for: Box::default(),
        };
        self.put_claim(named(ClaimKind::ResourceClaim, name), Some(ClaimObject::ResourceClaim(Box::new(claim))));
    }

    /// A volume, and a claim of the same name that is bound to it.
    pub fn create_volume(&mut self, name: &Text, volume: Volume, claim: VolumeClaim) {
        let attached_by = volume.attached_by.map(|(driver, _)| (driver, self.next_serial()));
        let volume = Volume { claim: Some(("test".into(), name.clone())), attached_by, is_modelled: true, ..volume };
        self.put_claim(named(ClaimKind::PersistentVolume, name), Some(ClaimObject::Volume(Box::new(volume))));
        let claim = VolumeClaim { volume: Some(name.clone()), is_bound: true, ..claim };
        self.put_claim(named(ClaimKind::PersistentVolumeClaim, name), Some(ClaimObject::VolumeClaim(Box::new(claim))));
    }

    fn edit_claim(&mut self, name: &Text, change: impl FnOnce(&mut ResourceClaim)) {
        let Some(old) = self.resource_claim(name) else { return };
        let mut claim = old.clone();
        change(&mut claim);
        if claim != *old {
            self.put_claim(named(ClaimKind::ResourceClaim, name), Some(ClaimObject::ResourceClaim(Box::new(claim))));
        }
    }

    /// The controllers that make a new pod's claims.
    pub(super) fn make_claims_for(&mut self, pod: &mut PodInfo) {
        for (index, claim) in pod.claims.iter_mut().enumerate() {
            let (name, uid) = (Text::from(format!("{}-{index}", pod.id.name)), pod.id.uid.clone());
            let model = if claim.kind == ClaimKind::EphemeralVolume {
                named(ClaimKind::PersistentVolume, &claim.name)
            } else {
                claim.clone()
            };
            match self.store.claims.get(&model).cloned() {
                Some(ClaimObject::Volume(volume)) => {
                    claim.name = name.clone();
                    let delay = self.lag();
                    let claim = VolumeClaim { owner: Some(uid), ..VolumeClaim::default() };
                    self.after(delay, move |world| world.create_volume(&name, *volume, claim));
                }
                Some(ClaimObject::Template(spec)) => {
                    let delay = self.lag();
                    self.after(delay, move |world| {
                        if world.store.pods.contains_key(&uid) {
                            world.create_resource_claim(&name, spec, Some(uid.clone()));
                            world.edit_pod(&uid, |pod| pod.claims[index] = named(ClaimKind::ResourceClaim, &name));
                        }
                    });
                }
                _ => {}
            }
        }
    }

    /// The controller frees a claim only when it removes the last reservation itself, or deletes the claim.
    pub(super) fn release_claims_of(&mut self, pod: &PodInfo) {
        for name in names_of(pod, ClaimKind::ResourceClaim) {
            let (name, uid, delay) = (name.clone(), pod.id.uid.clone(), self.lag() * 3);
            self.after(delay, move |world| {
                if world.store.pods.get(&uid).is_some_and(|pod| !pod.has_ended()) {
                    return;
                }
                if world.resource_claim(&name).is_some_and(|claim| claim.owner.is_some()) {
                    return world.put_claim(named(ClaimKind::ResourceClaim, &name), None);
                }
                world.edit_claim(&name, |claim| {
                    claim.allocation.take_if(|_| *claim.reserved_for == [uid.clone()]);
                    claim.reserved_for = claim.reserved_for.iter().filter(|other| **other != uid).cloned().collect();
                });
            });
        }
    }

    /// Muster's request has arrived.
    pub(super) fn deallocate(&mut self, name: Text, version: &Text) {
        if self.resource_claim(&name).is_some_and(|claim| claim.resource_version == *version) {
            let mut running = self.store.pods.values().filter(|pod| pod.node.is_some() && !pod.has_ended());
            assert!(
                !running.any(|pod| pod.claims.iter().any(|it| it.name == name)),
                "{name} is freed under a bound pod"
            );
            self.edit_claim(&name, |claim| (claim.allocation, claim.reserved_for) = Default::default());
        }
    }

    pub fn volume_of(&self, name: &Text) -> Option<&Volume> {
        let ClaimObject::Volume(volume) = self.store.claims.get(&named(ClaimKind::PersistentVolume, name))? else {
            return None;
        };
        Some(volume)
    }

    pub fn attach_limit(&self, node: &Text) -> usize {
        match self.store.claims.get(&named(ClaimKind::CsiNode, node)) {
            Some(ClaimObject::AttachLimits(limits)) => limits[0].1,
            _ => usize::MAX,
        }
    }

    /// The node's devices that a request could be given, if they were free.
    pub fn devices_for(&self, request: &DeviceRequest, node: &Text) -> Vec<Text> {
        let Some(ClaimObject::Slice(slice)) = self.store.claims.get(&named(ClaimKind::ResourceSlice, node)) else {
            return Vec::new();
        };
        let suits = |device: &&Device| {
            let AttributeValue::String(model) = &device.attributes[0].value else { return false };
            request.selectors.iter().all(|selector| selector.ends_with(&format!("'{model}'")))
        };
        slice.devices.iter().filter(suits).map(|device| device.name.clone()).collect()
    }

    /// First fit, among the devices that no claim has.
    fn allocate(&self, spec: &ClaimSpec, node: &Text) -> Option<ClaimAllocation> {
        let all = self.allocations().map(|(_, it)| it).chain(self.scheduler.allocating.values());
        let mut taken: BTreeSet<Text> =
            all.flat_map(|it| &it.devices).filter(|it| it.pool == *node).map(|it| it.device.clone()).collect();
        let mut devices = Vec::new();
        for alternatives in &spec.requests {
            let (request, chosen) = alternatives.iter().find_map(|request| {
                let suitable = self.devices_for(request, node);
                let count = request.count.unwrap_or(suitable.len().max(1));
                let free: Vec<Text> =
                    suitable.into_iter().filter(|device| !taken.contains(device)).take(count).collect();
                (free.len() == count).then_some((request.name.clone(), free))
            })?;
            taken.extend(chosen.iter().cloned());
            let result = |device| AllocatedDevice {
                request: request.clone(),
                driver: DRIVER.into(),
                pool: node.clone(),
                device,
            };
            devices.extend(chosen.into_iter().map(result));
        }
        Some(ClaimAllocation { devices: devices.into(), reach: Reach::Node(node.clone()) })
    }

    fn volumes_fit<'a>(&self, pod: &'a PodInfo, node: &NodeInfo, others: impl Iterator<Item = &'a PodInfo>) -> bool {
        let volumes = |pod: &'a PodInfo| pod.claims.iter().filter_map(|claim| self.volume_of(&claim.name));
        let attached: BTreeSet<_> =
            others.chain([pod]).flat_map(volumes).filter_map(|it| it.attached_by.as_ref()).collect();
        let reaches = |volume: &Volume| volume.reach.iter().all(|terms| terms.iter().any(|term| term.matches(node)));
        volumes(pod).all(reaches) && (volumes(pod).next().is_none() || attached.len() <= self.attach_limit(&node.name))
    }

    /// kube-scheduler's filters for claims.
    pub(super) fn serves_claims(&self, pod: &PodInfo, node: &NodeInfo, placed: &[(&PodInfo, &NodeInfo)]) -> bool {
        let is_served = |claim: &ClaimRef| match (claim.kind, self.resource_claim(&claim.name)) {
            (ClaimKind::ResourceClaimTemplate, _) | (ClaimKind::ResourceClaim, None) => false,
            (ClaimKind::ResourceClaim, _) if self.scheduler.allocating.keys().any(|(_, name)| *name == claim.name) => {
                false
            }
            (ClaimKind::ResourceClaim, Some(it)) => match &it.allocation {
                Some(allocation) => allocation.reach == Reach::Node(node.name.clone()),
                None => self.allocate(&it.spec, &node.name).is_some(),
            },
            _ => self.store.claims.contains_key(&named(ClaimKind::PersistentVolumeClaim, &claim.name)),
        };
        let neighbours = placed.iter().filter(|(_, at)| at.name == node.name).map(|(other, _)| *other);
        pod.claims.iter().all(is_served) && self.volumes_fit(pod, node, neighbours)
    }

    pub(super) fn reserve_devices(&mut self, pod: &PodInfo, node: &Text) {
        for name in names_of(pod, ClaimKind::ResourceClaim) {
            let unallocated = self.resource_claim(name).filter(|claim| claim.allocation.is_none());
            if let Some(allocation) = unallocated.and_then(|claim| self.allocate(&claim.spec, node)) {
                self.scheduler.allocating.insert((pod.id.uid.clone(), name.clone()), allocation);
            }
        }
    }

    /// Writes the allocations and reservations. It fails for a claim that has been freed since filter.
    pub(super) fn pre_bind(&mut self, pod: &PodInfo) -> bool {
        let is_done = names_of(pod, ClaimKind::ResourceClaim).all(|name| {
            let chosen = self.scheduler.allocating.remove(&(pod.id.uid.clone(), name.clone()));
            let Some(allocation) = self.resource_claim(name).and_then(|claim| claim.allocation.clone().or(chosen))
            else {
                return false;
            };
            self.edit_claim(name, |claim| {
                claim.allocation = Some(allocation);
                claim.reserved_for = claim
                    .reserved_for
                    .iter()
                    .chain([&pod.id.uid])
                    .cloned()
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect();
            });
            true
        });
        if !self.store.pods.contains_key(&pod.id.uid) {
            self.release_claims_of(pod);
        }
        is_done
    }

    /// After a failed bind the reservations go, and the allocations stay.
    pub(super) fn unreserve_devices(&mut self, uid: &Uid) {
        self.scheduler.allocating.retain(|(pod, _), _| pod != uid);
        let Some(pod) = self.store.pods.get(uid).filter(|pod| pod.node.is_none()).cloned() else { return };
        for name in names_of(&pod, ClaimKind::ResourceClaim) {
            self.edit_claim(name, |claim| {
                claim.reserved_for = claim.reserved_for.iter().filter(|it| *it != uid).cloned().collect()
            });
        }
    }

    /// A pod that has just been bound has its devices there, and its volumes fit.
    pub(super) fn check_claims_of(&mut self, uid: &Uid) {
        let pod = self.store.pods[uid].clone();
        let Some(node) = pod.node.as_ref().and_then(|node| self.store.nodes.get(node)) else { return };
        let neighbours = self.store.pods.values().filter(|other| other.node == pod.node && !other.has_ended());
        assert!(self.volumes_fit(&pod, node, neighbours.map(|it| &**it)), "{} cannot have its volumes", pod.id);
        let reach = Reach::Node(node.name.clone());
        for name in names_of(&pod, ClaimKind::ResourceClaim) {
            let allocation = self.resource_claim(name).and_then(|claim| claim.allocation.as_ref());
            assert!(allocation.is_some_and(|it| it.reach == reach), "{} is bound without its devices", pod.id);
            // The controller reserves an allocated claim for a pod that is bound.
            self.pre_bind(&pod);
        }
    }

    /// No device stays allocated to a gang that has not started.
    pub(super) fn check_allocations(&mut self) {
        let is_in_vain = |name: &&Text| {
            let mut users = self
                .store
                .pods
                .values()
                .filter(|pod| !pod.has_ended() && pod.claims.iter().any(|it| it.name == **name));
            users.clone().next().is_some() && users.all(|pod| pod.node.is_none())
        };
        let in_vain: Vec<Text> = self.allocations().map(|(name, _)| name).filter(is_in_vain).cloned().collect();
        self.record.allocated_in_vain.retain(|name, _| in_vain.contains(name));
        for name in in_vain {
            let since = *self.record.allocated_in_vain.entry(name.clone()).or_insert(self.now);
            let limit = since.max(self.record.disturbed) + seconds(60 + SLACK);
            assert!(self.now <= limit, "{name} has been allocated in vain for {} s", (self.now - since).num_seconds());
        }
    }
}
