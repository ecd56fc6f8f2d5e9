//! The resources that a preemptor is short of, which are those whose guarantees decide whom it may evict.

use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::lookahead::QuotaAsk;
use crate::scheduling::model::{Amount, PodInfo, Resources, Text};
use crate::scheduling::planner::Demand;
use crate::scheduling::state::Need;

/// Those of which its nodes have too little free, or its queue too little left, whatever else is there.
pub fn of_gang(ledger: &Ledger, need: &Need, demand: &Demand, quota: Option<&QuotaAsk>) -> Vec<Text> {
    let (asked, mut largest) = (need.least_requests(), Resources::default());
    demand.shapes().into_iter().for_each(|shape| largest.raise_to(&shape.requests));
    let nodes: Vec<NodeId> = ledger.meter().as_scan(|| demand.admitting_nodes(ledger).collect());
    ledger.meter().scan(nodes.len() * asked.iter().count() / 2);
    let is_short = |(name, amount): &(&Text, Amount)| {
        let (each, mut free) = (largest.get(name).max(1), 0);
        !nodes.iter().any(|node| {
            free += ledger.node(*node).free.get(name).max(0) / each * each;
            free >= *amount
        })
    };
    let limits = quota.into_iter().flat_map(|it| ledger.queues().under_limits(&it.queue, &it.user, &it.least));
    let over = limits.filter(|it| it.used + it.asked > it.limit).map(|it| it.resource);
    or_all(asked.iter().filter(is_short).map(|(name, _)| name.clone()).chain(over).collect(), &asked)
}

pub fn of_pod(ledger: &Ledger, pod: &PodInfo, node: Option<NodeId>) -> Vec<Text> {
    let is_short =
        |(name, amount): &(&Text, Amount)| node.is_none_or(|node| ledger.node(node).free.get(name) < *amount);
    or_all(pod.shape.requests.iter().filter(is_short).map(|(name, _)| name.clone()).collect(), &pod.shape.requests)
}

/// Where no one resource is what it lacks, as when they are free on different nodes, all are contested.
fn or_all(short: Vec<Text>, asked: &Resources) -> Vec<Text> {
    if short.is_empty() { asked.iter().map(|(name, _)| name.clone()).collect() } else { short }
}
