//! Who has the room, or the quota, that a waiting gang needs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::replay::{Replay, Scenario};

use crate::scheduling::ledger::{Allocation, End, Node, NodeId};
use crate::scheduling::model::{GangKey, Set, Shape, Text, Time, Uid, spell};
use crate::scheduling::queues::{Limit, Scope};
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
    /// `PodGroup`, or `Pod` for one that binds alone.
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub nodes: Vec<String>,
    pub expected_start_time: Option<Time>,
}

/// The limit that holds something back.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FullLimit {
    pub queue: String,
    /// Such as `spec.flavors.a100.limit`.
    pub field: String,
    pub resource: String,
    pub flavor: Option<String>,
    pub user: Option<String>,
}

impl FullLimit {
    pub fn of(reason: &Reason) -> Option<Self> {
        let Limit { queue, scope, resource } = limit_of(reason)?;
        Some(Self {
            queue: queue.to_string(),
            field: field_of(&scope),
            resource: resource.to_string(),
            flavor: if let Scope::Flavor(flavor) = &scope { Some(flavor.to_string()) } else { None },
            user: if let Scope::User(user) = &scope { Some(user.to_string()) } else { None },
        })
    }
}

/// Where a Queue sets its limit on this part of its use.
pub fn field_of(scope: &Scope) -> String {
    match scope {
        Scope::Total => "spec.limit".to_owned(),
        Scope::Flavor(flavor) => format!("spec.flavors.{flavor}.limit"),
        Scope::User(_) => "spec.perUserLimit".to_owned(),
    }
}

fn limit_of(reason: &Reason) -> Option<Limit> {
    match reason {
        Reason::Quota(excess) => Some(excess.key()),
        Reason::QuotaReserved { limit, .. } => Some(limit.clone()),
        _ => None,
    }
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
    let limit = limit_of(reason);
    let resource = match reason {
        Reason::NoRoom(shortfall) | Reason::Queued { shortfall, .. } => {
            shortfall.short.clone().map(|(name, _)| name).or_else(packed_by)
        }
        Reason::MinResources { resource, .. } => Some(resource.clone()),
        Reason::Evicting(_) | Reason::RoomHeld | Reason::RoomReserved(_) => packed_by(),
        _ => limit.as_ref().map(|limit| limit.resource.clone()),
    };
    let Some(resource) = resource else { return Vec::new() };
    let usable: Set<NodeId> = ledger.nodes().filter(|(_, node, _)| suits(shapes, node)).map(|(id, ..)| id).collect();
    let in_the_way = |allocation: &&Allocation| match (&limit, &allocation.charge.queue) {
        (Some(full), Some(own)) => {
            ledger.queues().lineage(own).any(|(name, _)| *name == full.queue)
                && full.scope.includes(&allocation.charge.user, &ledger.node(allocation.node).flavors)
        }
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
            } else if allocations.iter().all(|it| unbound.contains(&it.pod.id.uid) || it.pod.is_placeholder()) {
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
        let kind = if reservation.gang().is_stand_in() { "Pod" } else { "PodGroup" };
        (!nodes.is_empty()).then_some(Reserved {
            kind,
            namespace,
            name,
            nodes,
            expected_start_time: reservation.hold.end,
        })
    })
}
