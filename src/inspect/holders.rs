//! Who has the room, or the quota, that a waiting gang needs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replay::{Replay, Scenario};

use crate::scheduling::ledger::{Allocation, End, Node, NodeId};
use crate::scheduling::model::{GangKey, Set, Shape, Text, Time, Uid, spell};
use crate::scheduling::{Event, Reason};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    /// `PodGroup`, `Pod`, or the kind of the pods' controller.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// `Running`, `Starting` or `Terminating`.
    pub state: &'static str,
    pub resource: String,
    pub amount: String,
    pub nodes: Vec<String>,
    pub expected_end_time: Option<Time>,
}

/// The room that collects for the first blocked gang.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reserved {
    pub namespace: String,
    pub name: String,
    pub nodes: Vec<String>,
    pub expected_start_time: Option<Time>,
}

pub fn suits(shapes: &[&Shape], node: &Node) -> bool {
    shapes.iter().any(|shape| node.room_when_empty(shape) > 0)
}

/// The largest first. `shapes` are those of the pods that wait, and `own` is their gang.
pub fn holders(
    scenario: &Scenario,
    replay: &Replay,
    own: Option<&GangKey>,
    shapes: &[&Shape],
    reason: &Reason,
) -> Vec<Holder> {
    let (core, ledger) = (replay.core(), replay.core().ledger());
    let packed_by =
        || shapes.iter().max_by_key(|shape| ledger.size_of(shape)).map(|shape| Text::from(ledger.packed_by(shape)));
    let (resource, queue) = match reason {
        Reason::Quota(excess) => (Some(excess.resource.clone()), Some(&excess.queue)),
        Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. } => {
            (shortfall.short.clone().map(|(name, _)| name).or_else(packed_by), None)
        }
        Reason::MinResources { resource, .. } => (Some(resource.clone()), None),
        Reason::Evicting(_) | Reason::RoomHeld | Reason::RoomReserved(_) => (packed_by(), None),
        _ => (None, None),
    };
    let Some(resource) = resource else { return Vec::new() };
    let usable: Set<NodeId> = ledger.nodes().filter(|(_, node, _)| suits(shapes, node)).map(|(id, ..)| id).collect();
    let in_the_way = |allocation: &&Allocation| match (queue, &allocation.charge.queue) {
        (Some(full), Some(own)) => ledger.queues().lineage(own).any(|(name, _)| name == full),
        (Some(_), None) => false,
        (None, _) => usable.contains(&allocation.node),
    };
    let unbound: Set<&Uid> = (scenario.events())
        .filter_map(|event| match event {
            Event::Pod(pod) if pod.node.is_none() => Some(&pod.id.uid),
            _ => None,
        })
        .collect();
    let mut by_owner: BTreeMap<(&str, &str, &str), Vec<&Allocation>> = BTreeMap::new();
    let amount = |allocations: &[&Allocation]| ledger.taken_by(allocations).get(&resource);
    for allocation in ledger.allocations().filter(in_the_way).filter(|it| amount(&[it]) > 0) {
        let pod = &allocation.pod;
        let (kind, name) = match (core.views().gang_of(&pod.id.uid), pod.controller()) {
            (Some(key), _) if Some(key) == own => continue,
            (Some(key), _) => ("PodGroup", &key.name),
            (None, Some(owner)) => (&*owner.kind, &owner.name),
            (None, None) if allocation.is_leftover() => ("ResourceClaim", &pod.id.name),
            (None, None) => ("Pod", &pod.id.name),
        };
        by_owner.entry((kind, &pod.id.namespace, name)).or_default().push(allocation);
    }
    let mut owners: Vec<_> = by_owner.into_iter().collect();
    owners.sort_by_cached_key(|(_, allocations)| Reverse(amount(allocations)));
    let holders = owners.into_iter().map(|((kind, namespace, name), allocations)| {
        let ends = allocations.iter().map(|it| if let End::At(end) = it.charge.end { Some(end) } else { None });
        let nodes: BTreeSet<String> = allocations.iter().map(|it| ledger.node(it.node).name.to_string()).collect();
        Holder {
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            state: if allocations.iter().all(|it| it.pod.terminating) {
                "Terminating"
            } else if allocations.iter().all(|it| unbound.contains(&it.pod.id.uid)) {
                "Starting"
            } else {
                "Running"
            },
            resource: resource.to_string(),
            amount: spell(&resource, amount(&allocations)),
            nodes: nodes.into_iter().collect(),
            expected_end_time: ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max()),
        }
    });
    holders.collect()
}

/// The first reservation on nodes that pods of these shapes could use.
pub fn reservation(replay: &Replay, shapes: &[&Shape]) -> Option<Reserved> {
    let ledger = replay.core().ledger();
    ledger.reservations().iter().find_map(|reservation| {
        let nodes = reservation.nodes.iter().map(|id| ledger.node(*id));
        let nodes = nodes.filter(|node| !node.reserved.is_empty() && suits(shapes, node));
        let mut nodes: Vec<String> = nodes.map(|node| node.name.to_string()).collect();
        nodes.sort();
        let (namespace, name) = (reservation.gang().namespace.to_string(), reservation.gang().name.to_string());
        (!nodes.is_empty()).then_some(Reserved { namespace, name, nodes, expected_start_time: reservation.hold.end })
    })
}
