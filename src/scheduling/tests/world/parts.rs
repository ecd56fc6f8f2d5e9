//! What a gang with parts or caps is promised, for the flat parts that the simulation's jobs have.

use std::collections::{BTreeMap, BTreeSet};

use super::World;
use super::store::{Controller, Store};
use crate::scheduling::model::{GangSpec, PartMembers, Text};
use crate::scheduling::tests::planning::Placed;

/// The rule that these members break by being where they are.
pub fn breach(spec: &GangSpec, placed: &[Placed]) -> Option<String> {
    for (label, most) in &spec.topology.caps {
        let values: BTreeSet<_> = placed.iter().map(|(_, node)| node.labels.get(label)).collect();
        if values.len() > *most || values.contains(&None) {
            return Some(format!("the cap on {label}"));
        }
    }
    for part in spec.parts.iter().flat_map(|parts| parts.list()) {
        let Some(label) = part.required.first() else { continue };
        let mut domains: BTreeMap<Option<&Text>, BTreeSet<Option<&Text>>> = BTreeMap::new();
        for (pod, node) in placed {
            if part.members != PartMembers::OfRole || pod.role.as_ref() == Some(&part.name) {
                domains
                    .entry(part.replica_keys.first().and_then(|key| pod.labels.get(key)))
                    .or_default()
                    .insert(node.labels.get(label));
            }
        }
        if domains.values().any(|values| values.len() > 1 || values.contains(&None)) {
            return Some(format!("one {label} for each replica"));
        }
        if part.is_exclusive && domains.values().collect::<BTreeSet<_>>().len() < domains.len() {
            return Some(format!("a {label} of its own for each replica"));
        }
    }
    None
}

impl Store {
    /// Whether some replica has members on nodes, and others that have neither a node nor succeeded.
    pub fn has_partial_replica(&self, controller: &Controller) -> bool {
        let is_bound = |slot: usize| controller.slots[slot].as_ref().is_some_and(|uid| self.pods[uid].node.is_some());
        let replicas = |slots: &dyn Fn(usize) -> bool| -> BTreeSet<usize> {
            (0..controller.slots.len()).filter(|it| slots(*it)).filter_map(|it| controller.job.replica_of(it)).collect()
        };
        let is_missing = |slot: usize| !is_bound(slot) && !controller.succeeded.contains(&slot);
        !replicas(&is_bound).is_disjoint(&replicas(&is_missing))
    }
}

impl World {
    /// After one of the job's members has been bound.
    pub(super) fn check_parts(&self, job: &str, spec: &GangSpec) {
        if spec.parts.is_none() && spec.topology.caps.is_empty() {
            return;
        }
        let live = self.pods_of(job).filter(|pod| pod.is_live());
        let placed: Vec<Placed> =
            live.filter_map(|pod| Some((pod, self.store.nodes.get(pod.node.as_ref()?)?))).collect();
        if let Some(rule) = breach(spec, &placed) {
            panic!("{job} breaks {rule}");
        }
    }
}
