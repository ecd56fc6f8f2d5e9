//! The ledger's part in claims: what each node offers them, and what they charge beyond their pods' requests.

use std::sync::Arc;

use super::{Allocation, Ledger, NodeId};
use crate::scheduling::claimed::{Claimable, taken_beyond_requests};
use crate::scheduling::model::{
    DeviceUse, FlavorSet, Map, NodeDevices, NodeInfo, Resources, Set, Shape, Text, Uid, Usage,
};

/// A queue, the claim or else its pod, the claim's index in that pod, and whether it is allocated.
type ChargeKey = (Text, Uid, usize, bool);

/// What each claim was charged when its first pod came, and how many pods it has.
#[derive(Default)]
pub struct ClaimCharges(Map<ChargeKey, ClaimCharge>);

struct ClaimCharge {
    amounts: Resources,
    user: Text,
    flavors: FlavorSet,
    pods: usize,
}

impl Ledger {
    /// Sets an existing node's devices and attach limits. Returns whether that changed anything.
    pub fn set_claimable(&mut self, id: NodeId, devices: Option<&Arc<NodeDevices>>, limits: &[(Text, usize)]) -> bool {
        let node = &mut self.nodes[id.0 as usize];
        let is_same = match (&node.claimable.devices, devices) {
            (Some(old), Some(new)) => Arc::ptr_eq(&old.devices, &new.devices) && old.by_class == new.by_class,
            (old, new) => old.is_none() && new.is_none(),
        };
        node.claimable.devices = devices.cloned();
        if is_same && node.claimable.attach_limits == limits {
            return false;
        }
        node.claimable.attach_limits = limits.to_vec();
        let (name, written) = (node.name.clone(), node.written_info());
        self.set_node(&name, written);
        self.changes.insert(id, true);
        true
    }

    /// For devices that are as they were, and that a new filter has been matched against. No plan depends on that yet.
    pub fn update_matches(&mut self, name: &str, devices: &Arc<NodeDevices>) {
        if let Some(id) = self.find(name) {
            self.nodes[id.0 as usize].claimable.devices = Some(devices.clone());
        }
    }

    /// What pods on these nodes ask of their queue together.
    pub fn quota_for<'a>(&self, placed: impl Iterator<Item = (&'a Shape, NodeId)>) -> Usage {
        let (mut total, mut shared) = (Usage::default(), Set::default());
        for (shape, node) in placed {
            let flavors = &self.node(node).flavors;
            total.add(&shape.requests, flavors, 1);
            let claims = shape.claimed.iter().flat_map(|claimed| &claimed.devices);
            for claim in claims.filter(|claim| claim.shared.as_ref().is_none_or(|id| shared.insert(id))) {
                let is_charged =
                    |id: &Uid| self.allocations_on(node).any(|it| it.charge.queue.is_some() && it.pod.shape.shares(id));
                if !claim.shared.as_ref().is_some_and(is_charged) {
                    total.add(&self.node(node).claimable.charge_beyond_requests(claim), flavors, 1);
                }
            }
        }
        total
    }

    /// What these allocations' pods request of their queue.
    pub fn usage_of<'a>(&self, allocations: impl Iterator<Item = &'a Allocation>) -> Usage {
        let mut usage = Usage::default();
        allocations.for_each(|it| usage.add(&it.pod.shape.requests, &self.node(it.node).flavors, 1));
        usage
    }

    /// What these allocations take together, each claim once.
    pub fn taken_by(&self, allocations: &[&Allocation]) -> Resources {
        let mut total = taken_beyond_requests(allocations.iter().filter_map(|it| it.pod.shape.claimed.as_deref()));
        allocations.iter().for_each(|it| total.add(&it.pod.shape.requests, 1));
        total
    }

    pub(super) fn count_claim_charges(&mut self, allocation: &Allocation, sign: i32) {
        let Some((claimed, queue)) = allocation.pod.shape.claimed.as_ref().zip(allocation.charge.queue.as_ref()) else {
            return;
        };
        for (index, claim) in claimed.devices.iter().enumerate().filter(|(_, claim)| claim.devices.is_variable()) {
            let (owner, index) = claim.shared.as_ref().map_or((&allocation.pod.id.uid, index), |claim| (claim, 0));
            let key = (queue.clone(), owner.clone(), index, matches!(claim.devices, DeviceUse::Allocated { .. }));
            let node = &self.nodes[allocation.node.0 as usize];
            let first = || ClaimCharge {
                amounts: node.claimable.charge_beyond_requests(claim),
                user: allocation.charge.user.clone(),
                flavors: node.flavors.clone(),
                pods: 0,
            };
            let ClaimCharge { amounts, user, flavors, pods } =
                self.claim_charges.0.entry(key.clone()).or_insert_with(first);
            let had_none = *pods == 0;
            *pods = pods.saturating_add_signed(sign as isize);
            if had_none || *pods == 0 {
                self.queues.count(queue, user, flavors, amounts, sign.into());
            }
            if *pods == 0 {
                self.claim_charges.0.remove(&key);
            }
        }
    }
}

impl Claimable {
    /// Adds the devices to what the node itself lists, and returns what was added. A device plugin's count stands, as it
    /// does for kube-scheduler.
    pub(super) fn add_to(&self, info: &mut NodeInfo) -> Resources {
        let mut served = Resources::default();
        for (name, count) in self.devices.iter().flat_map(|devices| devices.by_class.iter()) {
            served.add_one(name, if info.allocatable.get(name) > 0 { 0 } else { count });
        }
        info.allocatable.add(&served, 1);
        served
    }
}
