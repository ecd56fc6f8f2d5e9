//! Which Flavors select each node, and which nodes are avoided. Both are in each node's [`NodeMarks`].

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Allocation, Ledger, NodeId, node_check_work};
use crate::scheduling::model::{FlavorSet, Map, NodeInfo, NodeMarks, Selector, Shape, Shared, Text};

#[derive(Default)]
pub(super) struct Flavors {
    selectors: BTreeMap<Text, Selector>,
    /// The nodes that exist, by the Flavors that select them.
    nodes: BTreeMap<FlavorSet, BTreeSet<NodeId>>,
    /// By the hash of a shape, until a node changes.
    usable: RefCell<Map<u64, Vec<FlavorSet>>>,
}

impl Flavors {
    pub fn forget_shapes(&mut self) {
        *self.usable.get_mut() = Map::default();
    }
}

impl Ledger {
    pub fn has_flavors(&self) -> bool {
        !self.flavors.selectors.is_empty()
    }

    pub fn flavor_names(&self) -> impl Iterator<Item = &Text> {
        self.flavors.selectors.keys()
    }

    pub fn flavor_selectors(&self) -> impl Iterator<Item = (&Text, &Selector)> {
        self.flavors.selectors.iter()
    }

    /// The nodes, by the Flavors that select them. Those of no Flavor are under the empty set.
    pub fn flavor_sets(&self) -> &BTreeMap<FlavorSet, BTreeSet<NodeId>> {
        &self.flavors.nodes
    }

    /// Those of [`Self::flavor_sets`] with a node that would take the shape if it were empty.
    pub fn flavors_for(&self, shape: &Shared<Shape>) -> Vec<FlavorSet> {
        let find = || {
            let work = node_check_work(shape);
            let takes = |id: &NodeId| {
                self.meter.scan(work);
                self.node(*id).room_when_empty(shape) > 0
            };
            self.flavors.nodes.iter().filter(|(_, nodes)| nodes.iter().any(takes)).map(|(set, _)| set.clone()).collect()
        };
        self.flavors.usable.borrow_mut().entry(FxBuildHasher.hash_one(shape)).or_insert_with(find).clone()
    }

    /// Adds, changes or removes a Flavor. Returns the nodes that have changed, unless nothing has.
    pub fn set_flavor(&mut self, name: Text, selector: Option<Selector>) -> Option<Vec<NodeId>> {
        if self.flavors.selectors.get(&name) == selector.as_ref() {
            return None;
        }
        match selector {
            Some(selector) => self.flavors.selectors.insert(name, selector),
            None => self.flavors.selectors.remove(&name),
        };
        let names: Vec<Text> = self.nodes().map(|(_, node, _)| node.name.clone()).collect();
        Some(names.iter().filter_map(|name| self.mark_again(name)).collect())
    }

    pub fn has_avoided_nodes(&self) -> bool {
        !self.avoided.is_empty()
    }

    /// Has nothing placed on a node, for this reason, or with `None` ends that. Returns the node if it has changed.
    pub fn set_avoided(&mut self, name: &Text, why: Option<Text>) -> Option<NodeId> {
        match why {
            Some(why) => self.avoided.insert(name.clone(), why),
            None => self.avoided.remove(name),
        };
        self.mark_again(name)
    }

    fn mark_again(&mut self, name: &Text) -> Option<NodeId> {
        let info = self.node(self.find(name)?).written_info();
        self.set_node(name, info)
    }

    pub(super) fn marks_for(&self, info: &NodeInfo) -> NodeMarks {
        let selecting = self.flavors.selectors.iter().filter(|(_, selector)| selector.matches(&info.labels));
        let names: FlavorSet = selecting.map(|(name, _)| name.clone()).collect();
        let flavors = self.flavors.nodes.get_key_value(&names).map_or(names, |(known, _)| known.clone());
        NodeMarks { flavors, avoided: self.avoided.get(&info.name).cloned() }
    }

    /// After a node has come, changed or gone. The pods on one that has gone stay charged as they were.
    pub(super) fn match_flavors(&mut self, id: NodeId) {
        self.flavors.forget_shapes();
        let node = self.node(id);
        let (old, new) = (node.flavors.clone(), node.info.as_ref().map(|info| info.marks.flavors.clone()));
        if self.flavors.nodes.get_mut(&old).is_some_and(|nodes| nodes.remove(&id) && nodes.is_empty()) {
            self.flavors.nodes.remove(&old);
        }
        let Some(new) = new else { return };
        self.flavors.nodes.entry(new.clone()).or_default().insert(id);
        if new != old {
            let allocations: Vec<Allocation> = self.allocations_on(id).cloned().collect();
            allocations.iter().for_each(|allocation| self.count_charge(allocation, -1));
            self.nodes[id.0 as usize].flavors = new;
            allocations.iter().for_each(|allocation| self.count_charge(allocation, 1));
        }
    }
}
