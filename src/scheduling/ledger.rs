//! Who uses or holds what on each node.
//!
//! Every pod has at most one entry, keyed by UID, so a hold that becomes a bound pod is never counted twice.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::model::{
    Amount, GangKey, HostPort, Labels, Map, NodeInfo, PodInfo, PodTerm, Resources, Set, Shape, Text, Uid, is_device,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A place on a node that is taken.
#[derive(Clone, Debug)]
pub struct Occupant {
    pub pod: Arc<PodInfo>,
    pub node: NodeId,
    pub tenure: Tenure,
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

impl Occupant {
    pub fn is_hold(&self) -> bool {
        matches!(self.tenure, Tenure::Held(_))
    }
}

#[derive(Debug, Default)]
pub struct Node {
    pub name: Text,
    /// Absent while pods name a node that does not exist.
    pub info: Option<NodeInfo>,
    /// Allocatable, less every occupant. Negative when the node is overfilled.
    pub free: Resources,
    /// The part of what is taken that is only held.
    pub held: Resources,
    pub ports: Vec<HostPort>,
    pub occupants: Vec<Uid>,
}

impl Node {
    /// How many more pods of this shape the node takes, leaving aside rules about other pods.
    pub fn room_for(&self, shape: &Shape) -> usize {
        let room = self.space_for(shape);
        if room > 0 && self.info.as_ref().is_some_and(|info| shape.admitted_by(info)) { room } else { 0 }
    }

    /// The same, by resources and host ports alone.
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
    let mut most = Amount::from(u32::MAX);
    for (name, amount) in request.iter() {
        let have = supply.get(name);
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
    occupants: Map<Uid, Occupant>,
    /// Per resource, the nodes that have some free, in packing order: tier, then least free.
    by_free: Map<Text, BTreeSet<(u8, Amount, NodeId)>>,
    /// Each anti-affinity term of an occupant, and how many occupants have it on each node.
    repellers: Map<PodTerm, Map<NodeId, u32>>,
    namespaces: Map<Text, Labels>,
    no_labels: Labels,
    holds: usize,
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

    pub fn occupant(&self, uid: &Uid) -> Option<&Occupant> {
        self.occupants.get(uid)
    }

    pub fn occupants(&self) -> impl Iterator<Item = &Occupant> {
        self.occupants.values()
    }

    pub fn occupants_of(&self, id: NodeId) -> impl Iterator<Item = &Occupant> {
        self.node(id).occupants.iter().map(|uid| &self.occupants[uid])
    }

    pub fn holds(&self) -> usize {
        self.holds
    }

    pub fn repellers(&self) -> &Map<PodTerm, Map<NodeId, u32>> {
        &self.repellers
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
        self.edit(id, true, |node| {
            if let Some(old) = &node.info {
                node.free.add(&old.allocatable, -1);
            }
            if let Some(new) = &info {
                node.free.add(&new.allocatable, 1);
            }
            node.info = info;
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
        self.nodes[id.0 as usize].name = name.clone();
        self.ids.insert(name.clone(), id);
        id
    }

    /// Replaces the entry under `uid`.
    pub fn set_occupant(&mut self, uid: &Uid, new: Option<Occupant>) {
        let old = self.occupants.remove(uid);
        match (&old, &new) {
            (Some(old), Some(new)) if old.node == new.node && old.pod.shape == new.pod.shape => {
                self.count_hold(old, -1);
                self.count_hold(new, 1);
                let (was, is) = (&old.pod, &new.pod);
                if old.tenure != new.tenure || was.terminating != is.terminating || was.labels != is.labels {
                    self.changes.entry(new.node).or_default();
                }
            }
            _ => {
                if let Some(old) = &old {
                    self.count(uid, old, -1);
                }
                if let Some(new) = &new {
                    self.count(uid, new, 1);
                }
            }
        }
        if let Some(new) = new {
            self.occupants.insert(uid.clone(), new);
        }
        if let Some(old) = old {
            self.vacate_if_unused(old.node);
        }
    }

    pub fn take_changes(&mut self) -> Map<NodeId, bool> {
        std::mem::take(&mut self.changes)
    }

    pub fn restore_changes(&mut self, changes: Map<NodeId, bool>) {
        self.changes.extend(changes);
    }

    pub fn shrink(&mut self) {
        self.occupants.shrink_to(2 * self.occupants.len());
    }

    fn count(&mut self, uid: &Uid, occupant: &Occupant, sign: i32) {
        let shape = &occupant.pod.shape;
        self.count_hold(occupant, sign);
        self.edit(occupant.node, sign < 0, |node| {
            node.free.add(&shape.requests, (-sign).into());
            if sign > 0 {
                node.occupants.push(uid.clone());
                node.ports.extend_from_slice(&shape.ports);
            } else {
                remove_one(&mut node.occupants, uid);
                shape.ports.iter().for_each(|port| remove_one(&mut node.ports, port));
            }
        });
        for term in &shape.anti_affinity {
            let nodes = self.repellers.entry(term.clone()).or_default();
            let count = nodes.entry(occupant.node).or_default();
            *count = count.saturating_add_signed(sign);
            if *count == 0 && nodes.remove(&occupant.node).is_some() && nodes.is_empty() {
                self.repellers.remove(term);
            }
        }
    }

    fn count_hold(&mut self, occupant: &Occupant, sign: i32) {
        if occupant.is_hold() {
            self.holds = self.holds.saturating_add_signed(sign as isize);
            self.nodes[occupant.node.0 as usize].held.add(&occupant.pod.shape.requests, sign.into());
        }
    }

    /// Changes a node and keeps the packing order in step.
    fn edit(&mut self, id: NodeId, loosens: bool, change: impl FnOnce(&mut Node)) {
        self.index(id, false);
        change(&mut self.nodes[id.0 as usize]);
        self.index(id, true);
        *self.changes.entry(id).or_default() |= loosens;
    }

    fn index(&mut self, id: NodeId, present: bool) {
        let node = &self.nodes[id.0 as usize];
        let Some(info) = &node.info else { return };
        for (name, free) in node.free.iter().filter(|(_, free)| *free > 0) {
            let entry = (Node::tier(info, name, free == info.allocatable.get(name)), free, id);
            let index = self.by_free.entry(name.clone()).or_default();
            if present {
                index.insert(entry);
            } else {
                index.remove(&entry);
            }
        }
    }

    fn vacate_if_unused(&mut self, id: NodeId) {
        let node = &self.nodes[id.0 as usize];
        if node.info.is_none() && node.occupants.is_empty() && self.ids.remove(&node.name).is_some() {
            self.vacant.push(id);
        }
    }

    /// Panics unless the running totals equal the sums of the entries.
    pub fn check(&self) {
        let mut listed = Set::default();
        for (node, id) in self.nodes.iter().zip(0..) {
            let mut free = node.info.as_ref().map(|info| info.allocatable.clone()).unwrap_or_default();
            let mut held = Resources::default();
            for (uid, occupant) in node.occupants.iter().zip(self.occupants_of(NodeId(id))) {
                assert!(listed.insert(uid) && occupant.node == NodeId(id), "{uid:?} is misfiled");
                free.add(&occupant.pod.shape.requests, -1);
                held.add(&occupant.pod.shape.requests, occupant.is_hold().into());
            }
            assert_eq!((&node.free, &node.held), (&free, &held), "totals of {}", node.name);
        }
        assert_eq!(listed.len(), self.occupants.len());
        assert_eq!(self.holds, self.occupants().filter(|occupant| occupant.is_hold()).count());
    }
}

fn remove_one<T: PartialEq>(items: &mut Vec<T>, item: &T) {
    if let Some(index) = items.iter().position(|known| known == item) {
        items.swap_remove(index);
    }
}
