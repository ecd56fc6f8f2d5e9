//! Keeps waiting pods at the priority class that their workload now asks for. A pod's class cannot be edited.

use std::collections::BTreeMap;

use super::member::{Member, State};
use super::record::Record;
use crate::json::non_empty;
use crate::workloads::adapter::{Adapter, Blueprint, Slot};

/// The class that the slot's pod would be created with.
fn wanted(adapter: &dyn Adapter, blueprint: &Blueprint, slot: &Slot) -> Option<String> {
    let pod = adapter.pod(slot);
    non_empty(&pod["spec"]["priorityClassName"]).or(blueprint.default_class.as_deref()).map(str::to_owned)
}

/// Moves on the slots whose pods have no node and another class.
///
/// Admission may give a pod a class that was not asked for, so it is enough that the right one was.
pub fn retire_outdated(adapter: &dyn Adapter, blueprint: &Blueprint, record: &mut Record, pods: &[&Member]) {
    let mut by_role = BTreeMap::new();
    for pod in pods.iter().filter(|pod| !pod.is_bound() && pod.state("") == State::Pending) {
        let slot = &pod.slot;
        if blueprint.role_of(slot).is_none() || pod.attempt != record.attempt(slot) {
            continue;
        }
        let wanted = by_role.entry(&slot.role).or_insert_with(|| wanted(adapter, blueprint, slot));
        if *wanted != pod.asked_class && (wanted.is_none() || *wanted != pod.class) {
            record.retire(slot);
        }
    }
}
