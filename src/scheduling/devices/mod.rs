//! The cluster's DRA devices: which each node has, and which of them each class and each claim's selectors match.
//!
//! Selectors are evaluated here, when they or the devices appear, so planning only reads lists of indexes.

mod filter;
mod functions;
mod pools;
mod selector;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use filter::Filter;
pub use filter::FilterFacts;
use pools::Pools;

use super::ledger::Meter;
use super::model::{
    Amount, ClaimSpec, DEVICE_CLASS_PREFIX, DeviceClass, DeviceRequest, FilterId, Map, NodeDevices, Pool, Pooled,
    ResourceSlice, Resources, Text,
};
use crate::api::limits::SELECTOR_LISTS;

/// Stands for a node's name, for the devices that are not local to one.
const POOLED: &str = "";

#[derive(Default)]
pub struct Inventory {
    pools: Pools,
    classes: BTreeMap<Text, Class>,
    /// The class that serves each extended resource.
    extended: BTreeMap<Text, Text>,
    filters: BTreeMap<Vec<Text>, Filter>,
    last_filter: u32,
    /// Filters that claims have asked for, in that order, and that have yet to be matched against the devices.
    unmatched: VecDeque<Vec<Text>>,
    nodes: Map<Text, Arc<NodeDevices>>,
    /// Nodes whose slices have changed, and whether the classes have, since the last [`Self::update`].
    outdated: BTreeSet<Text>,
    classes_changed: bool,
}

struct Class {
    spec: DeviceClass,
    /// Its devices' name as a resource.
    resource: Text,
    filter: FilterId,
}

/// What an [`Inventory::update`] has changed.
#[derive(Default)]
pub struct Update {
    pub nodes: BTreeSet<Text>,
    /// Any pod's devices may now resolve differently.
    pub affects_all: bool,
}

impl Inventory {
    pub fn set_slice(&mut self, name: Text, slice: Option<ResourceSlice>, texts: &mut Pool<Text>) {
        self.outdated.extend(self.pools.set(name, slice, texts));
    }

    pub fn set_class(&mut self, name: Text, spec: Option<DeviceClass>) {
        if self.classes.get(&name).map(|class| &class.spec) == spec.as_ref() {
            return;
        }
        self.classes_changed = true;
        match spec {
            Some(spec) => {
                let filter = self.register(spec.selectors.clone()).id.clone();
                self.classes.insert(name, Class { spec, resource: Text::default(), filter })
            }
            None => self.classes.remove(&name),
        };
        // Of two classes with one extended resource, Kubernetes takes the newer, and then the first by name.
        let mut oldest_first: Vec<_> = self.classes.iter().rev().collect();
        oldest_first.sort_by_key(|(_, class)| class.spec.created);
        let extended =
            oldest_first.into_iter().filter_map(|(name, it)| Some((it.spec.extended_resource.clone()?, name.clone())));
        self.extended = extended.collect();
        for (name, class) in &mut self.classes {
            let own = class.spec.extended_resource.clone().filter(|resource| self.extended[resource] == *name);
            class.resource = own.unwrap_or_else(|| format!("{DEVICE_CLASS_PREFIX}{name}").into());
        }
    }

    pub fn is_outdated(&self) -> bool {
        self.classes_changed || !self.outdated.is_empty()
    }

    /// Takes account of the slices and classes that were set since the last call.
    pub fn update(&mut self, meter: &Meter) -> Update {
        let (before, mut nodes) = (self.facts(), std::mem::take(&mut self.outdated));
        for name in &nodes {
            let mut node = NodeDevices { devices: self.pools.devices_of(name).into(), ..NodeDevices::default() };
            self.filters.values_mut().for_each(|filter| filter.apply(name, &mut node, meter));
            if node.devices.is_empty() {
                self.nodes.remove(name);
            } else {
                self.nodes.insert(name.clone(), Arc::new(node));
            }
        }
        let classes_changed = std::mem::take(&mut self.classes_changed);
        if classes_changed {
            let lists: Vec<_> = self.classes.values().map(|class| class.spec.selectors.clone()).collect();
            lists.iter().for_each(|selectors| self.match_everywhere(selectors, meter));
            nodes.extend(self.nodes.keys().cloned());
        }
        for name in &nodes {
            if let Some(node) = self.nodes.get_mut(name).map(Arc::make_mut) {
                let mut by_class = Resources::default();
                self.classes
                    .values()
                    .for_each(|it| by_class.add_one(&it.resource, node.matching(*it.filter).len() as Amount));
                node.by_class = by_class;
            }
        }
        Update { nodes, affects_all: classes_changed || self.facts() != before }
    }

    pub fn has_unmatched(&self) -> bool {
        !self.unmatched.is_empty()
    }

    /// Matches the next new list of selectors against every device.
    pub fn match_next(&mut self, meter: &Meter) {
        if let Some(selectors) = self.unmatched.pop_front() {
            self.match_everywhere(&selectors, meter);
        }
    }

    pub fn node(&self, name: &str) -> Option<&Arc<NodeDevices>> {
        self.nodes.get(name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&Text, &Arc<NodeDevices>)> {
        self.nodes.iter()
    }

    /// The name of a class's devices as a resource, whether or not the class exists.
    pub fn resource_of(&self, class: &str) -> Text {
        self.classes.get(class).map_or_else(|| format!("{DEVICE_CLASS_PREFIX}{class}").into(), |it| it.resource.clone())
    }

    /// What a claim takes of each class on any node, whichever alternatives it gets. Classes with pooled or consumable
    /// devices are left out, since a node's count of those says nothing of how many claims it can serve.
    pub fn certain_part(&self, spec: &ClaimSpec) -> Resources {
        let is_countable =
            |class: &Text| self.facts_of(class).is_none_or(|facts| !facts.has_pooled && !facts.has_consumable);
        let mut certain = Resources::default();
        for request in &spec.requests {
            let Some(first) = request.first().filter(|first| is_countable(&first.class)) else { continue };
            let count =
                |it: &DeviceRequest| if it.is_admin || it.class != first.class { 0 } else { it.count.unwrap_or(1) };
            certain.add_one(&self.resource_of(&first.class), request.iter().map(count).min().unwrap_or(0) as Amount);
        }
        certain
    }

    pub fn has_classes(&self) -> bool {
        !self.classes.is_empty()
    }

    /// The class that serves a resource which containers request, if it has any devices.
    pub fn class_serving(&self, resource: &str) -> Option<Text> {
        let class = resource.strip_prefix(DEVICE_CLASS_PREFIX).or_else(|| Some(self.extended.get(resource)?))?;
        self.facts_of(class)?.has_devices.then(|| class.into())
    }

    /// For each class that has an extended resource: its other name, and that resource.
    pub fn aliases(&self) -> BTreeMap<Text, Text> {
        self.extended.iter().map(|(it, class)| (format!("{DEVICE_CLASS_PREFIX}{class}").into(), it.clone())).collect()
    }

    /// The filter for a request's own selectors on top of its class's. A new one is not ready before [`Self::match_next`].
    pub fn filter(&mut self, class: &str, own: &[Text]) -> Option<(FilterId, FilterFacts)> {
        let of_class = &self.classes.get(class)?.spec.selectors;
        let mut selectors = [&of_class[..], own].concat();
        let is_one_too_many =
            self.filters.len() >= SELECTOR_LISTS.most + self.classes.len() && !self.filters.contains_key(&selectors);
        if is_one_too_many {
            selectors.truncate(of_class.len());
        }
        let filter = self.register(selectors);
        let facts = filter.facts();
        Some((filter.id.clone(), FilterFacts { is_approximate: facts.is_approximate || is_one_too_many, ..facts }))
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.pools.count() + self.classes.len() + self.filters.len() + self.nodes.len()
    }

    /// Forgets the filters that no shape or class refers to.
    pub fn sweep(&mut self) {
        self.pools.sweep();
        let before = self.filters.len();
        self.filters.retain(|_, filter| filter.id.holders() > 1);
        if self.filters.len() == before {
            return;
        }
        let live: BTreeSet<u32> = self.filters.values().map(|filter| *filter.id).collect();
        self.nodes.values_mut().for_each(|node| Arc::make_mut(node).matches.retain(|(id, _)| live.contains(id)));
    }

    /// Whether some filter is only a claim's, so that a later sweep may find it unused.
    pub fn has_filters_of_claims(&self) -> bool {
        self.filters.keys().any(|selectors| self.classes.values().all(|class| class.spec.selectors != *selectors))
    }

    /// All that shapes record of the filters. Of a claim's own, it does not matter whether it matches anything.
    fn facts(&self) -> Vec<FilterFacts> {
        let of_classes = self.classes.keys().filter_map(|class| self.facts_of(class));
        let of_any =
            self.filters.values().map(|it| FilterFacts { has_devices: false, has_consumable: false, ..it.facts() });
        of_classes.chain(of_any).collect()
    }

    fn facts_of(&self, class: &str) -> Option<FilterFacts> {
        Some(self.filters.get(&self.classes.get(class)?.spec.selectors)?.facts())
    }

    fn register(&mut self, selectors: Vec<Text>) -> &Filter {
        self.filters.entry(selectors).or_insert_with_key(|selectors| {
            self.last_filter += 1;
            self.unmatched.push_back(selectors.clone());
            Filter::new(self.last_filter)
        })
    }

    fn match_everywhere(&mut self, selectors: &Vec<Text>, meter: &Meter) {
        let Some(filter) = self.filters.get_mut(selectors).filter(|filter| !filter.facts().is_ready) else { return };
        self.unmatched.retain(|other| other != selectors);
        filter.compile(selectors, meter);
        meter.scan(10 * self.nodes.len());
        self.nodes.iter_mut().for_each(|(name, node)| filter.apply(name, Arc::make_mut(node), meter));
    }
}
