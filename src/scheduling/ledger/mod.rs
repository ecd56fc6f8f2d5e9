//! Who uses or holds what on each node, with the totals and indexes that planning needs.

mod allocation;
mod bookings;
mod claims;
mod flavors;
mod label_index;
mod node;
mod reservations;
mod scarcity;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

pub use allocation::{Allocation, AllocationKey, Charge, End, Hold, HoldCause, HoldOwner};
pub use bookings::{BookedNodes, Closed};
pub use node::{Node, NodeId};
pub use reservations::{MOST_RESERVATIONS, Reservation, Reservations};
pub use work::{Budget, Meter, node_check_work, peer_check_work, preference_work, selector_work};

use super::claimed::taken_beyond_requests;
use super::fit::{Space, count_claims, remove_ports};
use super::model::{
    Amount, FlavorSet, Labels, Map, NodeInfo, PodInfo, PodTerm, Resources, Set, Shape, Text, Time, Uid,
};
use super::queues::Queues;
use crate::api::names;
use claims::ClaimCharges;
use label_index::LabelIndex;
use scarcity::Scarcity;

/// Nodes that have changed, and for each whether capacity may have been freed there.
pub type NodeChanges = Map<NodeId, bool>;

#[derive(Default)]
pub struct Ledger {
    nodes: Vec<Node>,
    ids: Map<Text, NodeId>,
    /// Entries of `nodes` that can be used again.
    vacant: Vec<NodeId>,
    /// With `kept`, `reservations` and `bookings`, the truth. The nodes' totals and the indexes below follow from them.
    pods: Map<Uid, Allocation>,
    kept: Map<Uid, Allocation>,
    reservations: Vec<Reservation>,
    bookings: bookings::Bookings,
    flavors: flavors::Flavors,
    /// Why, by the name of the node.
    avoided: BTreeMap<Text, Text>,
    /// Per resource, the nodes that have some free, in packing order: tier, then least free.
    by_free: Map<Text, BTreeSet<PackingEntry>>,
    scarcity: Scarcity,
    /// How many nodes have a `PreferNoSchedule` taint.
    soft_tainted: usize,
    /// Each anti-affinity term of an allocated pod, and how many pods have it on each node.
    anti_affinity_terms: Map<PodTerm, Map<NodeId, u32>>,
    by_label: LabelIndex,
    namespaces: Map<Text, Labels>,
    no_labels: Labels,
    gang_holds: usize,
    /// The pods whose end is known, by that time.
    endings: BTreeSet<(Time, Uid)>,
    /// How many evictable allocations have each priority.
    priorities: BTreeMap<i32, u32>,
    queues: Queues,
    claim_charges: ClaimCharges,
    /// Since the last [`Self::take_changes`].
    changes: NodeChanges,
    meter: Meter,
}

impl Ledger {
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0 as usize]
    }

    /// The node of that name, if it exists.
    pub fn find(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied().filter(|id| self.node(*id).info.is_some())
    }

    pub fn nodes(&self) -> impl Iterator<Item = (NodeId, &Node, &NodeInfo)> {
        self.nodes.iter().zip(0..).filter_map(|(node, id)| Some((NodeId(id), node, node.info.as_ref()?)))
    }

    /// How many entries there are for nodes. A few of those nodes may not exist.
    pub fn size(&self) -> usize {
        self.ids.len()
    }

    /// The nodes with enough of the resource that the shape is packed by, fullest first.
    pub fn candidates<'a>(&'a self, shape: &Shape) -> impl Iterator<Item = NodeId> + use<'a> {
        let resource = self.packed_by(shape);
        self.nodes_with_free(resource, shape.requests.get(resource))
    }

    /// The nodes with at least so much of a resource free, fullest first.
    pub fn nodes_with_free<'a>(&'a self, resource: &str, least: Amount) -> impl Iterator<Item = NodeId> + use<'a> {
        self.by_free.get(resource).into_iter().flat_map(move |index| {
            let tier_from = |tier| index.range((tier, 0, NodeId(0))..).next().map(|at| at.0);
            let tiers = std::iter::successors(tier_from(0), move |tier| tier_from(tier + 1));
            tiers.flat_map(move |tier| index.range((tier, least, NodeId(0))..(tier + 1, 0, NodeId(0))).map(|at| at.2))
        })
    }

    /// Where a pod is bound, assigned or nominated.
    pub fn allocation(&self, uid: &Uid) -> Option<&Allocation> {
        self.pods.get(uid)
    }

    pub fn get(&self, key: &AllocationKey) -> Option<&Allocation> {
        match key {
            AllocationKey::Pod(uid) => self.pods.get(uid),
            AllocationKey::Kept(uid) => self.kept.get(uid),
        }
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.pods.values().chain(self.kept.values())
    }

    pub fn allocation_count(&self) -> usize {
        self.pods.len() + self.kept.len()
    }

    /// Where every search of this ledger counts its work.
    pub fn meter(&self) -> &Meter {
        &self.meter
    }

    pub fn allocations_on(&self, id: NodeId) -> impl Iterator<Item = &Allocation> {
        self.node(id).allocations.iter().filter_map(|key| self.get(key))
    }

    /// The node's space as it would be without the allocations that `is_gone` picks.
    pub fn space_without(&self, id: NodeId, is_gone: impl Fn(&Allocation) -> bool) -> Space<'_> {
        let mut space = self.node(id).space();
        for allocation in self.allocations_on(id).filter(|allocation| is_gone(allocation)) {
            space.give_back(&allocation.pod.shape);
        }
        space
    }

    /// How many allocations are held for gangs.
    pub fn gang_holds(&self) -> usize {
        self.gang_holds
    }

    /// Every hold, whatever its cause.
    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        let of_pods = self.allocations().filter_map(|allocation| allocation.hold.as_deref());
        of_pods.chain(self.reservations.iter().map(|reservation| &reservation.hold))
    }

    /// The first pod with a known end after `cursor`.
    pub fn ending_after(&self, cursor: &(Time, Uid)) -> Option<&(Time, Uid)> {
        self.endings.range((Bound::Excluded(cursor), Bound::Unbounded)).next()
    }

    pub fn endings(&self) -> impl Iterator<Item = (Time, &Allocation)> {
        self.endings.iter().map(|(at, uid)| (*at, &self.pods[uid]))
    }

    /// Whether anything evictable has a lower priority than this.
    pub fn has_priority_below(&self, priority: i32) -> bool {
        self.priorities.keys().next().is_some_and(|lowest| *lowest < priority)
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn queues_mut(&mut self) -> &mut Queues {
        &mut self.queues
    }

    pub fn anti_affinity_terms(&self) -> &Map<PodTerm, Map<NodeId, u32>> {
        &self.anti_affinity_terms
    }

    pub fn has_anti_affinity(&self) -> bool {
        !self.anti_affinity_terms.is_empty()
    }

    pub fn has_soft_taints(&self) -> bool {
        self.soft_tainted > 0
    }

    pub fn term_matches(&self, term: &PodTerm, pod: &PodInfo) -> bool {
        let labels = term.namespace_selector.as_ref().and_then(|_| self.namespaces.get(&pod.id.namespace));
        term.matches(&pod.labels, &pod.id.namespace, labels.unwrap_or(&self.no_labels))
    }

    /// The queue that a Namespace names.
    pub fn namespace_queue(&self, name: &str) -> Option<&Text> {
        self.namespaces.get(name)?.get(names::QUEUE).filter(|queue| !queue.is_empty())
    }

    pub fn set_namespace(&mut self, name: Text, labels: Option<Labels>) {
        match labels {
            Some(labels) => self.namespaces.insert(name, labels),
            None => self.namespaces.remove(&name),
        };
    }

    /// Adds, changes or removes a node. Returns it when that changed anything.
    pub fn set_node(&mut self, name: &Text, mut info: Option<NodeInfo>) -> Option<NodeId> {
        let id = if info.is_some() { self.entry(name) } else { self.find(name)? };
        if let Some(info) = &mut info {
            info.marks = self.marks_for(info);
        }
        let node = &mut self.nodes[id.0 as usize];
        if info.is_none() {
            node.claimable = Default::default();
        }
        node.claimable.served = info.as_mut().map(|info| node.claimable.add_to(info)).unwrap_or_default();
        if node.info == info {
            return None;
        }
        self.edit(id, true, |ledger| {
            let node = &mut ledger.nodes[id.0 as usize];
            let [had, has] = [&node.info, &info].map(|info| info.as_ref().map(|info| &info.allocatable));
            // A change of capacity has every queue's share worked out again.
            if had != has {
                for (allocatable, sign) in [(had, -1), (has, 1)] {
                    if let Some(allocatable) = allocatable {
                        node.free.add(allocatable, sign);
                        ledger.queues.count_capacity(allocatable, sign);
                        ledger.scarcity.count(allocatable, sign);
                    }
                }
                node.rarity = has.map_or(0, |allocatable| ledger.scarcity.rarity_of(allocatable));
            }
            let [was, is] = [&node.info, &info].map(|info| info.as_ref().is_some_and(|it| !it.soft_taints.is_empty()));
            ledger.soft_tainted = ledger.soft_tainted + usize::from(is) - usize::from(was);
            let old = std::mem::replace(&mut node.info, info);
            node.last_labels = old.filter(|_| node.info.is_none()).map(|old| old.labels).unwrap_or_default();
        });
        self.rank_devices();
        self.match_bookings(id);
        self.match_flavors(id);
        self.vacate_if_unused(id);
        Some(id)
    }

    /// The entry for a node's name, whether or not the node exists. It is dropped only when an allocation leaves it.
    pub fn entry(&mut self, name: &Text) -> NodeId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            NodeId(self.nodes.len() as u32 - 1)
        });
        let node = &mut self.nodes[id.0 as usize];
        node.name = name.clone();
        node.last_labels = Labels::default();
        node.flavors = FlavorSet::default();
        self.ids.insert(name.clone(), id);
        id
    }

    /// Adds, replaces or removes an allocation.
    pub fn set_allocation(&mut self, key: AllocationKey, new: Option<Allocation>) {
        let old = self.table_mut(&key).remove(key.uid());
        if let Some(old) = &old {
            self.by_label.remove(&key, &old.pod.labels);
        }
        match (&old, &new) {
            (Some(old), Some(new)) if old.node == new.node && old.pod.shape == new.pod.shape => {
                self.update_in_place(old, new);
            }
            _ => {
                for (allocation, sign) in [(&old, -1), (&new, 1)] {
                    if let Some(allocation) = allocation {
                        self.edit(allocation.node, sign < 0, |ledger| ledger.count(&key, allocation, sign));
                        self.index_charge(allocation, sign);
                    }
                }
            }
        }
        if let Some(new) = new {
            self.insert(key, new);
        }
        if let Some(old) = old {
            self.vacate_if_unused(old.node);
        }
    }

    /// Takes an allocation out for a trial. Until [`Self::restore`], the packing order and the endings are stale.
    pub(super) fn remove_for_trial(&mut self, key: &AllocationKey) -> Option<Allocation> {
        let allocation = self.table_mut(key).remove(key.uid())?;
        self.count(key, &allocation, -1);
        Some(allocation)
    }

    pub(super) fn restore(&mut self, key: AllocationKey, allocation: Allocation) {
        self.count(&key, &allocation, 1);
        self.insert(key, allocation);
    }

    pub fn take_changes(&mut self) -> NodeChanges {
        std::mem::take(&mut self.changes)
    }

    /// Undoes [`Self::take_changes`].
    pub fn restore_changes(&mut self, changes: NodeChanges) {
        for (node, freed) in changes {
            *self.changes.entry(node).or_default() |= freed;
        }
    }

    pub fn shrink(&mut self) {
        self.by_label = LabelIndex::default();
        self.flavors.forget_shapes();
        self.pods.shrink_to(2 * self.pods.len());
        self.kept.shrink_to(2 * self.kept.len());
    }

    fn table_mut(&mut self, key: &AllocationKey) -> &mut Map<Uid, Allocation> {
        match key {
            AllocationKey::Pod(_) => &mut self.pods,
            AllocationKey::Kept(_) => &mut self.kept,
        }
    }

    fn insert(&mut self, key: AllocationKey, allocation: Allocation) {
        self.by_label.add(&key, &allocation.pod.labels);
        match key {
            AllocationKey::Pod(uid) => self.pods.insert(uid, allocation),
            AllocationKey::Kept(uid) => self.kept.insert(uid, allocation),
        };
    }

    /// For an allocation that keeps its node and its size, so that the packing order stands.
    fn update_in_place(&mut self, old: &Allocation, new: &Allocation) {
        let (was, is) = (&old.pod, &new.pod);
        if old.charge != new.charge {
            for (allocation, sign) in [(old, -1), (new, 1)] {
                self.count_charge(allocation, sign);
                self.index_charge(allocation, sign);
            }
            self.changes.insert(new.node, true);
        }
        if !old.has_same_holder(new) || was.terminating != is.terminating || was.labels != is.labels {
            self.count_hold(old, -1);
            self.count_hold(new, 1);
            self.changes.entry(new.node).or_default();
        }
    }

    fn count(&mut self, key: &AllocationKey, allocation: &Allocation, sign: i32) {
        let shape = &allocation.pod.shape;
        self.count_hold(allocation, sign);
        self.count_charge(allocation, sign);
        let node = &mut self.nodes[allocation.node.0 as usize];
        node.free.add(&shape.requests, (-sign).into());
        count_claims(&mut node.claims, &mut node.free, shape, sign);
        if sign > 0 {
            node.allocations.push(key.clone());
            node.ports.extend_from_slice(&shape.ports);
        } else {
            if let Some(index) = node.allocations.iter().position(|known| known == key) {
                node.allocations.swap_remove(index);
            }
            remove_ports(&mut node.ports, shape);
        }
        for term in &shape.anti_affinity {
            let nodes = self.anti_affinity_terms.entry(term.clone()).or_default();
            let count = nodes.entry(allocation.node).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                nodes.remove(&allocation.node);
            }
            if nodes.is_empty() {
                self.anti_affinity_terms.remove(term);
            }
        }
    }

    fn count_hold(&mut self, allocation: &Allocation, sign: i32) {
        if allocation.is_gang_hold() {
            self.gang_holds = self.gang_holds.saturating_add_signed(sign as isize);
            self.nodes[allocation.node.0 as usize].held.add(&allocation.pod.shape.requests, sign.into());
        }
    }

    fn count_charge(&mut self, allocation: &Allocation, sign: i32) {
        let requests = &allocation.pod.shape.requests;
        if allocation.charge.end == End::Never {
            self.nodes[allocation.node.0 as usize].long_running.resources.add(requests, sign.into());
        }
        if let Some(queue) = &allocation.charge.queue {
            let flavors = &self.nodes[allocation.node.0 as usize].flavors;
            self.queues.count(queue, &allocation.charge.user, flavors, requests, sign.into());
        }
        self.count_claim_charges(allocation, sign);
    }

    fn index_charge(&mut self, allocation: &Allocation, sign: i32) {
        if let Some(end) = allocation.charge.end.time() {
            let entry = (end, allocation.pod.id.uid.clone());
            if sign > 0 {
                self.endings.insert(entry);
            } else {
                self.endings.remove(&entry);
            }
        }
        if allocation.charge.is_evictable {
            let count = self.priorities.entry(allocation.charge.priority).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                self.priorities.remove(&allocation.charge.priority);
            }
        }
    }

    /// Changes a node and keeps the packing order in step.
    fn edit(&mut self, id: NodeId, frees_capacity: bool, change: impl FnOnce(&mut Self)) {
        self.for_packing_entries(id, |index, entry| index.remove(&entry));
        change(self);
        self.for_packing_entries(id, BTreeSet::insert);
        *self.changes.entry(id).or_default() |= frees_capacity;
    }

    /// Calls `apply` with each index in `by_free` that the node belongs in, and its entry there.
    fn for_packing_entries(&mut self, id: NodeId, apply: impl Fn(&mut BTreeSet<PackingEntry>, PackingEntry) -> bool) {
        let node = &self.nodes[id.0 as usize];
        let Some(info) = &node.info else { return };
        for (name, free) in node.free.iter().filter(|(_, free)| *free > 0) {
            let entry = (self.scarcity.packing_tier(node, &info.allocatable, name, free), free, id);
            match self.by_free.get_mut(name) {
                Some(index) => apply(index, entry),
                None => apply(self.by_free.entry(name.clone()).or_default(), entry),
            };
        }
    }

    fn vacate_if_unused(&mut self, id: NodeId) {
        let node = &self.nodes[id.0 as usize];
        if node.info.is_none() && node.allocations.is_empty() && self.ids.remove(&node.name).is_some() {
            self.vacant.push(id);
        }
    }

    /// Panics unless the running totals equal the sums of the entries.
    pub fn check(&self) {
        let mut listed = Set::default();
        for (node, id) in self.nodes.iter().zip(0..) {
            let mut free = node.info.as_ref().map(|info| info.allocatable.clone()).unwrap_or_default();
            let (mut held, mut long_running) = (Resources::default(), Resources::default());
            for key in &node.allocations {
                let allocation = self.get(key).expect("a node lists only allocations that exist");
                assert!(listed.insert(key) && allocation.node == NodeId(id), "{key:?} is misfiled");
                let requests = &allocation.pod.shape.requests;
                free.add(requests, -1);
                held.add(requests, allocation.is_gang_hold().into());
                long_running.add(requests, (allocation.charge.end == End::Never).into());
            }
            free.add(
                &taken_beyond_requests(
                    self.allocations_on(NodeId(id)).filter_map(|it| it.pod.shape.claimed.as_deref()),
                ),
                -1,
            );
            let totals = (&node.free, &node.held, &node.long_running.resources);
            assert_eq!(totals, (&free, &held, &long_running), "totals of {}", node.name);
            let is_reserved = self.reservations.get(node.reservation).is_some_and(|it| it.nodes.contains(&NodeId(id)));
            assert!(node.reserved.is_empty() || is_reserved, "{} is reserved for nobody", node.name);
        }
        assert_eq!(listed.len(), self.allocations().count());
        assert_eq!(self.endings.len(), self.allocations().filter_map(|it| it.charge.end.time()).count());
        assert_eq!(self.gang_holds, self.allocations().filter(|allocation| allocation.is_gang_hold()).count());
    }
}

/// A node's tier, how much of the resource is free on it, and the node.
type PackingEntry = (u64, Amount, NodeId);
