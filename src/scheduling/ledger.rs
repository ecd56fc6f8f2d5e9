//! Who uses or holds what on each node.
//!
//! Every pod has at most one entry, keyed by UID, so a hold that becomes a bound pod is never counted twice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use super::model::{
    Amount, GangKey, HostPort, Labels, Map, NodeInfo, PodInfo, PodTerm, Resources, Set, Shape, Text, Time, Uid,
    is_device,
};
use super::queues::Queues;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A place on a node that is taken.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub pod: Arc<PodInfo>,
    pub node: NodeId,
    pub tenure: Tenure,
    pub charge: Charge,
}

/// The terms on which a place is taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    /// The queue that it counts against. Ordinary pods have none.
    pub queue: Option<Text>,
    pub end: End,
    /// The lower of the pod's priority and its group's.
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    At(Time),
    Unknown,
    Never,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Tenure {
    /// The API server shows the pod on the node.
    Bound,
    /// kube-scheduler has placed a pod that binds alone, and the bind is under way.
    Binding,
    /// kube-scheduler is evicting pods there to make room for it.
    Nominated,
    /// Set aside for a gang. Only Muster knows of it.
    Held(GangKey),
}

impl Allocation {
    pub fn is_nominated(&self) -> bool {
        self.tenure == Tenure::Nominated
    }

    pub fn is_hold(&self) -> bool {
        matches!(self.tenure, Tenure::Held(_))
    }
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: Text,
    /// Absent while pods name a node that does not exist.
    pub info: Option<NodeInfo>,
    /// The labels that it had, while pods outlast it.
    last_labels: Labels,
    /// Allocatable, less every occupant. Negative when the node is overfilled.
    pub free: Resources,
    /// The part of what is taken that is only held.
    pub held: Resources,
    /// The part of what is taken that will never be given back.
    pub long_running: Resources,
    /// What later work must leave alone, for the first blocked gang. It may exceed what is free so far.
    pub reserved: Reserved,
    pub ports: Vec<HostPort>,
    pub allocations: Vec<Uid>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reserved {
    pub resources: Resources,
    pub ports: Vec<HostPort>,
}

impl Reserved {
    pub fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.ports.is_empty()
    }
}

impl Node {
    /// Also of a node that has been deleted, so that its pods still tie their gang to a domain.
    pub fn label(&self, key: &str) -> Option<&Text> {
        self.info.as_ref().map_or(&self.last_labels, |info| &info.labels).get(key)
    }

    /// How many more pods of this shape the node takes, leaving aside rules about other pods.
    pub fn room_for(&self, shape: &Shape) -> usize {
        let room = self.space_for(shape);
        if room > 0 && self.info.as_ref().is_some_and(|info| shape.admitted_by(info)) { room } else { 0 }
    }

    /// The same, outside the reservation.
    pub fn spare_for(&self, shape: &Shape) -> usize {
        match self.room_for(shape) {
            room if room == 0 || self.reserved.is_empty() => room,
            _ if ports_clash(shape, &self.reserved.ports) => 0,
            room => room.min(copies_beside(&shape.requests, &self.free, &self.reserved.resources)),
        }
    }

    /// Room by resources and host ports alone.
    pub fn space_for(&self, shape: &Shape) -> usize {
        let most = if shape.ports.is_empty() { usize::MAX } else { usize::from(!ports_clash(shape, &self.ports)) };
        copies(&shape.requests, &self.free).min(most)
    }

    /// Lower tiers fill first: nodes in use before untouched ones, and nodes with devices last for other work.
    fn tier(info: &NodeInfo, resource: &str, untouched: bool) -> u8 {
        u8::from(untouched) + 2 * u8::from(!is_device(resource) && info.allocatable.device().is_some())
    }
}

/// How many times `request` goes into `supply`.
pub fn copies(request: &Resources, supply: &Resources) -> usize {
    copies_beside(request, supply, &Resources::default())
}

/// How many times `request` goes into what `taken` leaves of `supply`.
pub fn copies_beside(request: &Resources, supply: &Resources, taken: &Resources) -> usize {
    let mut most = Amount::from(u32::MAX);
    for (name, amount) in request.iter() {
        let have = supply.get(name) - taken.get(name);
        if have < amount {
            return 0;
        }
        most = most.min(have / amount);
    }
    most as usize
}

pub fn ports_clash(shape: &Shape, taken: &[HostPort]) -> bool {
    shape.ports.iter().any(|port| taken.iter().any(|other| port.clashes(other)))
}

#[derive(Default)]
pub struct Ledger {
    nodes: Vec<Node>,
    ids: Map<Text, NodeId>,
    /// Entries of `nodes` that can be used again.
    vacant: Vec<NodeId>,
    allocations: Map<Uid, Allocation>,
    /// Per resource, the nodes that have some free, in packing order: tier, then least free.
    by_free: Map<Text, BTreeSet<(u8, Amount, NodeId)>>,
    /// Each anti-affinity term of an occupant, and how many occupants have it on each node.
    anti_affinity_terms: Map<PodTerm, Map<NodeId, u32>>,
    namespaces: Map<Text, Labels>,
    no_labels: Labels,
    holds: usize,
    /// The occupants whose end is known, by that time.
    endings: BTreeSet<(Time, Uid)>,
    /// How many evictable occupants have each priority.
    priorities: BTreeMap<i32, u32>,
    queues: Queues,
    /// Nodes changed since the last [`Self::take_changes`], and whether any change there may have made room.
    changes: Map<NodeId, bool>,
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

    /// The nodes with enough of the resource that the shape is packed by, fullest first.
    pub fn candidates<'a>(&'a self, shape: &Shape) -> impl Iterator<Item = NodeId> + use<'a> {
        let resource = shape.packed_by();
        let least = shape.requests.get(resource);
        self.by_free.get(resource).into_iter().flat_map(move |index| {
            (0..4).flat_map(move |tier| index.range((tier, least, NodeId(0))..(tier + 1, 0, NodeId(0))).map(|at| at.2))
        })
    }

    pub fn allocation(&self, uid: &Uid) -> Option<&Allocation> {
        self.allocations.get(uid)
    }

    pub fn allocations(&self) -> impl Iterator<Item = &Allocation> {
        self.allocations.values()
    }

    pub fn allocations_on(&self, id: NodeId) -> impl Iterator<Item = &Allocation> {
        self.node(id).allocations.iter().map(|uid| &self.allocations[uid])
    }

    pub fn holds(&self) -> usize {
        self.holds
    }

    /// The first occupant with a known end after `cursor`.
    pub fn ending_after(&self, cursor: &(Time, Uid)) -> Option<&(Time, Uid)> {
        self.endings.range((Bound::Excluded(cursor), Bound::Unbounded)).next()
    }

    pub fn endings(&self) -> impl Iterator<Item = (Time, &Allocation)> {
        self.endings.iter().map(|(at, uid)| (*at, &self.allocations[uid]))
    }

    pub fn lowest_priority(&self) -> Option<i32> {
        self.priorities.keys().next().copied()
    }

    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn queues_mut(&mut self) -> &mut Queues {
        &mut self.queues
    }

    /// Entries for nodes, a few of which may not exist.
    pub fn size(&self) -> usize {
        self.ids.len()
    }

    /// Returns whether that changed anything. It is not among [`Self::take_changes`], which it follows from.
    pub fn reserve(&mut self, id: NodeId, reserved: Reserved) -> bool {
        let node = &mut self.nodes[id.0 as usize];
        std::mem::replace(&mut node.reserved, reserved) != node.reserved
    }

    pub fn anti_affinity_terms(&self) -> &Map<PodTerm, Map<NodeId, u32>> {
        &self.anti_affinity_terms
    }

    pub fn term_matches(&self, term: &PodTerm, pod: &PodInfo) -> bool {
        let labels = term.namespace_selector.as_ref().and_then(|_| self.namespaces.get(&pod.id.namespace));
        term.matches(&pod.labels, &pod.id.namespace, labels.unwrap_or(&self.no_labels))
    }

    pub fn set_namespace(&mut self, name: Text, labels: Option<Labels>) {
        match labels {
            Some(labels) => self.namespaces.insert(name, labels),
            None => self.namespaces.remove(&name),
        };
    }

    /// Adds, changes or removes a node. Returns it when that changed anything.
    pub fn set_node(&mut self, name: &Text, info: Option<NodeInfo>) -> Option<NodeId> {
        if self.find(name).and_then(|id| self.node(id).info.as_ref()) == info.as_ref() {
            return None;
        }
        let id = self.entry(name);
        self.edit(id, true, |ledger| {
            let node = &mut ledger.nodes[id.0 as usize];
            for (info, sign) in [(&node.info, -1), (&info, 1)] {
                if let Some(info) = info {
                    node.free.add(&info.allocatable, sign);
                    ledger.queues.count_capacity(&info.allocatable, sign);
                }
            }
            let old = std::mem::replace(&mut node.info, info);
            node.last_labels = old.filter(|_| node.info.is_none()).map(|old| old.labels).unwrap_or_default();
        });
        self.vacate_if_unused(id);
        Some(id)
    }

    /// The entry for a node's name, whether or not the node exists. Occupy it next, or it stays.
    pub fn entry(&mut self, name: &Text) -> NodeId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            NodeId(self.nodes.len() as u32 - 1)
        });
        let node = &mut self.nodes[id.0 as usize];
        (node.name, node.last_labels) = (name.clone(), Labels::default());
        self.ids.insert(name.clone(), id);
        id
    }

    /// Replaces the entry under `uid`.
    pub fn set_allocation(&mut self, uid: &Uid, new: Option<Allocation>) {
        let old = self.allocations.remove(uid);
        match (&old, &new) {
            (Some(old), Some(new)) if old.node == new.node && old.pod.shape == new.pod.shape => {
                let (was, is) = (&old.pod, &new.pod);
                if old.charge != new.charge || was.is_evictable() != is.is_evictable() {
                    for (allocation, sign) in [(old, -1), (new, 1)] {
                        self.count_charge(allocation, sign);
                        self.index_charge(uid, allocation, sign);
                    }
                    self.changes.insert(new.node, true);
                }
                if old.tenure != new.tenure || was.terminating != is.terminating || was.labels != is.labels {
                    self.count_hold(old, -1);
                    self.count_hold(new, 1);
                    self.changes.entry(new.node).or_default();
                }
            }
            _ => {
                for (allocation, sign) in [(&old, -1), (&new, 1)] {
                    if let Some(allocation) = allocation {
                        self.edit(allocation.node, sign < 0, |ledger| ledger.count(uid, allocation, sign));
                        self.index_charge(uid, allocation, sign);
                    }
                }
            }
        }
        if let Some(new) = new {
            self.allocations.insert(uid.clone(), new);
        }
        if let Some(old) = old {
            self.vacate_if_unused(old.node);
        }
    }

    /// Takes an occupant out for a what-if. Until [`Self::put_back`], the packing order and the endings are stale.
    pub(super) fn lift(&mut self, uid: &Uid) -> Option<Allocation> {
        let allocation = self.allocations.remove(uid)?;
        self.count(uid, &allocation, -1);
        Some(allocation)
    }

    pub(super) fn put_back(&mut self, uid: Uid, allocation: Allocation) {
        self.count(&uid, &allocation, 1);
        self.allocations.insert(uid, allocation);
    }

    pub fn take_changes(&mut self) -> Map<NodeId, bool> {
        std::mem::take(&mut self.changes)
    }

    pub fn restore_changes(&mut self, changes: Map<NodeId, bool>) {
        changes.into_iter().for_each(|(node, loosened)| *self.changes.entry(node).or_default() |= loosened);
    }

    pub fn shrink(&mut self) {
        self.allocations.shrink_to(2 * self.allocations.len());
    }

    fn count(&mut self, uid: &Uid, allocation: &Allocation, sign: i32) {
        let shape = &allocation.pod.shape;
        self.count_hold(allocation, sign);
        self.count_charge(allocation, sign);
        let node = &mut self.nodes[allocation.node.0 as usize];
        node.free.add(&shape.requests, (-sign).into());
        if sign > 0 {
            node.allocations.push(uid.clone());
            node.ports.extend_from_slice(&shape.ports);
        } else {
            remove_one(&mut node.allocations, uid);
            shape.ports.iter().for_each(|port| remove_one(&mut node.ports, port));
        }
        for term in &shape.anti_affinity {
            let nodes = self.anti_affinity_terms.entry(term.clone()).or_default();
            let count = nodes.entry(allocation.node).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 && nodes.remove(&allocation.node).is_some() && nodes.is_empty() {
                self.anti_affinity_terms.remove(term);
            }
        }
    }

    fn count_hold(&mut self, allocation: &Allocation, sign: i32) {
        if allocation.is_hold() {
            self.holds = self.holds.saturating_add_signed(sign as isize);
            self.nodes[allocation.node.0 as usize].held.add(&allocation.pod.shape.requests, sign.into());
        }
    }

    fn count_charge(&mut self, allocation: &Allocation, sign: i32) {
        let requests = &allocation.pod.shape.requests;
        if allocation.charge.end == End::Never {
            self.nodes[allocation.node.0 as usize].long_running.add(requests, sign.into());
        }
        if let Some(queue) = &allocation.charge.queue {
            self.queues.count(queue, requests, sign.into());
        }
    }

    fn index_charge(&mut self, uid: &Uid, allocation: &Allocation, sign: i32) {
        match allocation.charge.end {
            End::At(end) if sign > 0 => drop(self.endings.insert((end, uid.clone()))),
            End::At(end) => drop(self.endings.remove(&(end, uid.clone()))),
            End::Unknown | End::Never => {}
        }
        if allocation.pod.is_evictable() {
            let count = self.priorities.entry(allocation.charge.priority).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 {
                self.priorities.remove(&allocation.charge.priority);
            }
        }
    }

    /// Changes a node and keeps the packing order in step.
    fn edit(&mut self, id: NodeId, loosens: bool, change: impl FnOnce(&mut Self)) {
        self.index(id, false);
        change(self);
        self.index(id, true);
        *self.changes.entry(id).or_default() |= loosens;
    }

    fn index(&mut self, id: NodeId, present: bool) {
        let node = &self.nodes[id.0 as usize];
        let Some(info) = &node.info else { return };
        for (name, free) in node.free.iter().filter(|(_, free)| *free > 0) {
            let entry = (Node::tier(info, name, free == info.allocatable.get(name)), free, id);
            match self.by_free.get_mut(name) {
                Some(index) if present => drop(index.insert(entry)),
                Some(index) => drop(index.remove(&entry)),
                None => self.by_free.extend(present.then(|| (name.clone(), BTreeSet::from([entry])))),
            }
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
            let (mut held, mut long_running) = <(Resources, Resources)>::default();
            for (uid, allocation) in node.allocations.iter().zip(self.allocations_on(NodeId(id))) {
                assert!(listed.insert(uid) && allocation.node == NodeId(id), "{uid:?} is misfiled");
                free.add(&allocation.pod.shape.requests, -1);
                held.add(&allocation.pod.shape.requests, allocation.is_hold().into());
                long_running.add(&allocation.pod.shape.requests, (allocation.charge.end == End::Never).into());
            }
            assert_eq!(
                (&node.free, &node.held, &node.long_running),
                (&free, &held, &long_running),
                "totals of {}",
                node.name
            );
        }
        assert_eq!(listed.len(), self.allocations.len());
        assert_eq!(self.endings.len(), self.allocations().filter(|it| matches!(it.charge.end, End::At(_))).count());
        assert_eq!(self.holds, self.allocations().filter(|allocation| allocation.is_hold()).count());
    }
}

fn remove_one<T: PartialEq>(items: &mut Vec<T>, item: &T) {
    if let Some(index) = items.iter().position(|known| known == item) {
        items.swap_remove(index);
    }
}
