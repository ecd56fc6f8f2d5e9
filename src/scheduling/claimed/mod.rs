//! The fit rules for what claims use up on a node: volume attachments, and DRA devices.
//!
//! Most of what a claim takes is also in its pod's requests, as so many devices of a class. That serves packing,
//! reservations and quota. These rules add what a number cannot say: which devices, and which pods share them.

mod allocator;

use std::sync::Arc;

use allocator::Allocator;

use super::model::{
    Alternative, Amount, Attachment, Claimed, DeviceClaim, DeviceUse, NodeDevices, Resources, Set, Text, Uid, Wanted,
};

/// What one node offers to claims.
#[derive(Clone, Debug, Default)]
pub struct Claimable {
    pub devices: Option<Arc<NodeDevices>>,
    /// The part of the node's allocatable that those devices make up.
    pub served: Resources,
    /// By driver. A driver that is not here has no limit.
    pub attach_limits: Vec<(Text, usize)>,
}

impl Claimable {
    /// How many pods that each claim `new` the attach limits let in beside `present`, counting no further than `most`.
    pub fn room_by_volumes<'a>(
        &self,
        present: impl Iterator<Item = &'a Claimed> + Clone,
        new: &Claimed,
        mut most: usize,
    ) -> usize {
        for (driver, limit) in &self.attach_limits {
            let is_counted = |it: &&Attachment| it.driver.as_ref().is_none_or(|own| own == driver);
            let mine = || new.attachments.iter().filter(is_counted);
            if mine().next().is_none() {
                continue;
            }
            let (mut shared, mut mounted, mut used) = (Set::default(), Set::default(), 0);
            for other in present.clone().flat_map(|it| &it.attachments).filter(is_counted) {
                used += usize::from(other.shared.is_none_or(|id| shared.insert(id)));
                mounted.extend(other.shared.filter(|_| !other.is_leftover));
            }
            // kube-scheduler counts a volume again that is attached there, unless a pod there mounts it.
            let once = mine().filter(|it| it.shared.is_some_and(|id| mounted.insert(id))).count();
            let each = mine().filter(|it| it.shared.is_none()).count();
            // kube-scheduler lets a pod that adds no volume onto a node that is over its limit.
            if once + each > 0 {
                let Some(left) = limit.checked_sub(used + once) else { return 0 };
                most = left.checked_div(each).map_or(most, |room| room.min(most));
            }
        }
        most
    }

    /// The same for devices.
    pub fn room_by_devices<'a>(
        &self,
        present: impl Iterator<Item = &'a Claimed> + Clone,
        new: &Claimed,
        most: usize,
    ) -> usize {
        let wanted = || new.devices.iter().filter_map(|claim| Some((claim, self.wanted(claim)?)));
        if most == 0 || wanted().next().is_none() {
            return most;
        }
        let none = NodeDevices::default();
        let mut allocator = Allocator::new(self.devices.as_deref().unwrap_or(&none));
        allocator.keep_for_last(wanted().flat_map(|(_, wanted)| wanted.alternatives()));
        let Some(mut shared) = self.take_all(&mut allocator, present) else { return 0 };
        allocator.keep_for_last([].into_iter());
        for room in 0..most {
            let before = allocator.taken();
            let own = wanted().filter(|(claim, _)| claim.shared.as_ref().is_none_or(|id| shared.insert(id)));
            if !allocator.take_together(&own.map(|(_, wanted)| wanted).collect::<Vec<_>>()) {
                return room;
            }
            if allocator.taken() == before {
                break;
            }
        }
        most
    }

    /// Whether these claims are more than the node's devices or attach limits can serve.
    pub fn is_overfilled<'a>(&self, present: impl Iterator<Item = &'a Claimed> + Clone) -> bool {
        let attachments = present.clone().flat_map(|it| it.attachments.iter().cloned()).collect();
        let none = NodeDevices::default();
        self.room_by_volumes([].into_iter(), &Claimed { attachments, ..Claimed::default() }, 1) == 0
            || self.take_all(&mut Allocator::new(self.devices.as_deref().unwrap_or(&none)), present).is_none()
    }

    /// Whether counting is enough to tell that kube-scheduler will find the claims their devices here, in whatever order
    /// it gets to the pods.
    pub fn counts_exactly(&self, claimed: &Claimed) -> bool {
        let is_exact = |it: &Alternative| {
            let Some(node) = self.devices.as_deref() else { return !it.is_pooled };
            let matching = node.matching(*it.filter);
            let driver = matching.first().map(|first| &node.devices[usize::from(*first)].0.driver);
            // A broader request may be given the very devices that a narrower one needs.
            let is_narrow =
                node.devices.iter().filter(|(slice, _)| Some(&slice.driver) == driver).count() > matching.len();
            let is_shared = |index: &u16| node.device(*index).is_consumable || node.device(*index).is_partition;
            !it.is_pooled && !it.is_approximate && !is_narrow && !matching.iter().any(is_shared)
        };
        claimed.devices.iter().filter_map(|claim| self.wanted(claim)).all(|wanted| {
            wanted.constraints.is_empty()
                && wanted.requests.iter().all(|request| matches!(&request[..], [only] if is_exact(only)))
        })
    }

    /// The most that a claim adds here to what its pod's requests charge a queue.
    pub fn charge_beyond_requests(&self, claim: &DeviceClaim) -> Resources {
        let wanted = match &claim.devices {
            DeviceUse::Allocated { charged, .. } => return charged.clone(),
            DeviceUse::Requested(wanted) if wanted.is_variable() => wanted,
            DeviceUse::Requested(_) => return Resources::default(),
        };
        let mut most = Resources::default();
        for request in &wanted.requests {
            let mut of_request = Resources::default();
            for it in request.iter().filter(|it| !it.is_admin) {
                let here = self.devices.as_ref().map_or(0, |node| node.matching(*it.filter).len());
                let count = it.count.unwrap_or(here.max(1));
                if it.is_pooled || count <= here {
                    of_request.raise_to(&Resources::from_iter([(&*it.resource, count as Amount)]));
                }
            }
            most.add(&of_request, 1);
        }
        most.raise_to(&wanted.certain);
        most.add(&wanted.certain, -1);
        most
    }

    /// What a claim still needs of this node's devices.
    fn wanted<'a>(&self, claim: &'a DeviceClaim) -> Option<&'a Wanted> {
        let DeviceUse::Requested(wanted) = &claim.devices else { return None };
        let is_served = || wanted.alternatives().any(|it| self.served.get(&it.resource) > 0);
        (!wanted.is_extended || is_served()).then_some(wanted)
    }

    /// Gives the claims their devices, the allocated ones first and then the narrowest. Returns the shared ones.
    fn take_all<'a, 'b: 'a>(
        &self,
        allocator: &mut Allocator,
        present: impl Iterator<Item = &'b Claimed> + Clone,
    ) -> Option<Set<&'a Uid>> {
        let (claims, mut shared) = (present.flat_map(|it| &it.devices), Set::default());
        for claim in claims.clone() {
            if let DeviceUse::Allocated { devices, .. } = &claim.devices {
                allocator.mark(devices);
                shared.extend(&claim.shared);
            }
        }
        let own = claims.filter(|claim| claim.shared.as_ref().is_none_or(|id| shared.insert(id)));
        let mut pending: Vec<&Wanted> = own.filter_map(|claim| self.wanted(claim)).collect();
        pending.sort_by_key(|wanted| allocator.breadth(wanted));
        allocator.take_together(&pending).then_some(shared)
    }
}

/// What allocated claims take of a node's resources beyond their pods' requests, each claim once.
pub fn taken_beyond_requests<'a>(present: impl Iterator<Item = &'a Claimed>) -> Resources {
    let (mut total, mut shared) = (Resources::default(), Set::default());
    for claim in present.flat_map(|it| &it.devices) {
        if let DeviceUse::Allocated { local, .. } = &claim.devices
            && !local.is_empty()
            && claim.shared.as_ref().is_none_or(|id| shared.insert(id))
        {
            total.add(local, 1);
        }
    }
    total
}
