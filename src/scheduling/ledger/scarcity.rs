//! What is scarce in this cluster, and the packing order that follows from it.
//!
//! A name says nothing: `vpc.amazonaws.com/pod-eni` is on every node, and `example.com/asic` may be on two. So devices
//! are told apart by how many nodes have them, and how many there are.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Ledger, Node, NodeId};
use crate::scheduling::model::{Amount, CPU, MEMORY, Map, PODS, Resources, Shape, Text, is_device};

/// The rank of a device that has come since the last ranking. Each rank is a bit of a [`Rarity`].
const SCARCEST: u32 = Rarity::BITS - 1;

/// A whole node's worth of a resource, in [`Ledger::share`].
const WHOLE: Amount = 1 << 20;

/// A device on every node is not worth packing by if a pod's share of the CPUs is this many times its share of that.
const PLENTIFUL: Amount = 4;

/// The score from which `/prioritize` counts on nodes whose devices a pod does not waste, when it would on others.
/// With the rest of the score, that outweighs kube-scheduler's liking for a large and empty node.
const HEAD_START: Amount = 3;

/// A bit for the rank of each device that a node has. The higher, the more is lost by filling it with other work.
pub type Rarity = u32;

#[derive(Default)]
pub struct Scarcity {
    nodes: usize,
    /// Of CPU and of each device.
    supplies: Map<Text, Supply>,
    /// From the most plentiful. They are part of the packing order, so they change only along with it.
    ranks: Map<Text, u32>,
    /// Changes of capacity since the ranks were worked out.
    changes: usize,
}

#[derive(Clone, Copy, Default)]
struct Supply {
    nodes: usize,
    total: Amount,
}

impl Supply {
    /// A node has it free or has none, which says nothing of how full the node is.
    fn is_one_to_a_node(self) -> bool {
        self.total == self.nodes as Amount
    }
}

impl Scarcity {
    /// Takes account of a node's capacity, which has come (1) or gone (-1).
    pub fn count(&mut self, allocatable: &Resources, sign: Amount) {
        self.nodes = self.nodes.saturating_add_signed(sign as isize);
        self.changes += 1;
        for (name, amount) in allocatable.iter().filter(|(name, _)| is_device(name) || ***name == *CPU) {
            let supply = self.supplies.entry(name.clone()).or_default();
            supply.nodes = supply.nodes.saturating_add_signed(sign as isize);
            supply.total += sign * amount;
            if supply.nodes == 0 {
                self.supplies.remove(name);
            }
        }
    }

    pub fn rarity_of(&self, allocatable: &Resources) -> Rarity {
        allocatable.devices().fold(0, |bits, (name, _)| bits | 1 << self.rank(name))
    }

    fn rank(&self, device: &str) -> u32 {
        self.ranks.get(device).copied().unwrap_or(SCARCEST)
    }

    fn supply(&self, resource: &str) -> Supply {
        self.supplies.get(resource).copied().unwrap_or_default()
    }

    fn devices(&self) -> impl Iterator<Item = (&Text, Supply)> {
        self.supplies.iter().filter(|(name, _)| is_device(name)).map(|(name, supply)| (name, *supply))
    }

    /// Returns whether the ranks have changed. That costs a pass over the nodes, so they are worked out for a new kind
    /// of device while kinds are few, and otherwise only once an eighth of the cluster has changed.
    fn rank_again(&mut self) -> bool {
        let has_new_kind =
            || self.supplies.len() < SCARCEST as usize && self.devices().any(|it| !self.ranks.contains_key(it.0));
        if self.changes == 0 || 8 * self.changes < self.nodes && !has_new_kind() {
            return false;
        }
        let level = |supply: Supply| (supply.nodes < self.nodes, Reverse(supply.total));
        let levels = Vec::from_iter(self.devices().map(|(_, supply)| level(supply)).collect::<BTreeSet<_>>());
        let rank = |supply| (levels.partition_point(|other| *other < level(supply)) as u32).min(SCARCEST);
        let ranks: Map<Text, u32> = self.devices().map(|(name, supply)| (name.clone(), rank(supply))).collect();
        self.changes = 0;
        std::mem::replace(&mut self.ranks, ranks) != self.ranks
    }

    /// The node's devices that are scarcer than the resource by which a pod is packed.
    fn waste(&self, node: &Node, resource: &str) -> Rarity {
        if node.rarity == 0 || !is_device(resource) { node.rarity } else { node.rarity >> self.rank(resource) >> 1 }
    }

    /// Lower tiers fill first: nodes with the least to waste, and among those the ones in use before untouched ones.
    pub fn packing_tier(&self, node: &Node, allocatable: &Resources, resource: &str, free: Amount) -> u64 {
        let has_idle_devices = || allocatable.devices().all(|(name, amount)| node.free.get(name) == amount);
        let is_untouched = free == allocatable.get(resource) && (!is_device(resource) || has_idle_devices());
        u64::from(self.waste(node, resource)) << 1 | u64::from(is_untouched)
    }
}

impl Ledger {
    /// The resource to pack by: the device of which the pod takes the largest share of a node, or else CPU or memory.
    pub fn packed_by<'a>(&self, shape: &'a Shape) -> &'a str {
        let (scarcity, requests) = (&self.scarcity, &shape.requests);
        let is_plentiful = |name: &str, amount| {
            scarcity.supply(name).nodes == scarcity.nodes
                && PLENTIFUL * self.share(name, amount) < self.share(CPU, requests.get(CPU)).min(WHOLE)
        };
        let scarce = requests.devices().filter(|(name, amount)| !is_plentiful(name, *amount));
        let tells_most = |(name, amount): &(&Text, Amount)| {
            let supply = scarcity.supply(name);
            (supply.nodes == 0 || !supply.is_one_to_a_node(), self.share(name, *amount))
        };
        match scarce.reduce(|best, next| if tells_most(&next) > tells_most(&best) { next } else { best }) {
            Some((name, _)) => name,
            None => [CPU, MEMORY].into_iter().find(|name| requests.get(name) > 0).unwrap_or(PODS),
        }
    }

    /// How large a pod is beside others: by the device that it is packed by, then by CPU and memory.
    pub fn size_of(&self, shape: &Shape) -> [Amount; 3] {
        let (resource, requests) = (self.packed_by(shape), &shape.requests);
        let of_device = if is_device(resource) { 1 + self.share(resource, requests.get(resource)) } else { 0 };
        [of_device, requests.get(CPU), requests.get(MEMORY)]
    }

    /// What a pod that is packed by `resource` might leave stranded on the node. Less is better.
    pub fn waste(&self, node: NodeId, resource: &str) -> Rarity {
        self.scarcity.waste(self.node(node), resource)
    }

    /// Whether there are devices besides `resource`, so that [`Self::waste`] can differ between nodes.
    pub fn may_waste(&self, resource: &str) -> bool {
        self.scarcity.ranks.len() > usize::from(is_device(resource))
    }

    /// From 0 to 9 for each node: how full the pod would leave it. One where it wastes more than on another gets 0.
    pub fn packing_scores(&self, shape: &Shape, nodes: &[Option<NodeId>]) -> Vec<u8> {
        let resource = self.packed_by(shape);
        let wastes = || nodes.iter().flatten().map(|node| self.waste(*node, resource));
        let least = wastes().min().unwrap_or(0);
        let has_choice = wastes().any(|waste| waste > least);
        let score = |id: NodeId| {
            let node = self.node(id);
            let filled = |resource: &str, steps: Amount| {
                let capacity = node.info.as_ref().map_or(0, |info| info.allocatable.get(resource));
                let used = (capacity - node.free.get(resource) + shape.requests.get(resource)).min(capacity);
                (used * steps).checked_div(capacity).unwrap_or(0)
            };
            match has_choice {
                false => filled(resource, 9),
                true if self.waste(id, resource) > least => 0,
                // kube-scheduler marks a node down for its memory too, and that must not send the pod to the others.
                true => HEAD_START + filled(resource, 9 - HEAD_START).max(filled(MEMORY, 9 - HEAD_START)),
            }
        };
        nodes.iter().map(|node| node.map_or(0, score) as u8).collect()
    }

    /// The cluster's devices, those that decide where work can go first.
    pub fn devices_by_scarcity(&self) -> Vec<&Text> {
        let mut devices: Vec<_> = self.scarcity.devices().collect();
        devices.sort_by_key(|(name, supply)| {
            let (is_everywhere, per_node) =
                (supply.nodes == self.scarcity.nodes, supply.total / supply.nodes as Amount);
            (is_everywhere, supply.is_one_to_a_node(), per_node, Reverse(supply.total), *name)
        });
        devices.into_iter().map(|(name, _)| name).collect()
    }

    /// Brings the packing order in step with the cluster's capacity.
    pub(super) fn rank_devices(&mut self) {
        if !self.scarcity.rank_again() {
            return;
        }
        self.by_free.clear();
        for index in 0..self.nodes.len() {
            let node = &mut self.nodes[index];
            node.rarity = node.info.as_ref().map_or(0, |info| self.scarcity.rarity_of(&info.allocatable));
            self.for_packing_entries(NodeId(index as u32), BTreeSet::insert);
        }
    }

    /// An amount as a share of what the average node with that resource has. It is huge for what no node has.
    fn share(&self, resource: &str, amount: Amount) -> Amount {
        let supply = self.scarcity.supply(resource);
        let scaled = amount.saturating_mul(WHOLE * supply.nodes as Amount);
        scaled.checked_div(supply.total).map_or(WHOLE * WHOLE, |share| share.min(WHOLE * WHOLE))
    }
}
