//! The members of a recorded run. A record has their sum and their largest requests, and where they ran.

use std::collections::BTreeMap;

use crate::api::gang_run::GangRunSpec;
use crate::api::limits::{self, REQUIREMENTS};
use crate::api::quantity::Quantity;
use crate::scheduling::Core;
use crate::scheduling::model::{
    Amount, Labels, Map, NodeInfo, PODS, Pool, Resources, Selector, Shape, Shared, Taint, Text, Toleration, is_device,
};

/// The nodes of the cluster, asked where a job belongs.
pub struct Pools<'a> {
    core: &'a Core,
    scheduler: Text,
    shapes: Pool<Shared<Shape>>,
    /// By node selector and requests.
    hosts: Map<(Selector, Resources), Hosts>,
}

/// The nodes that could hold a member.
#[derive(Default)]
struct Hosts {
    /// How many members those without a taint hold.
    untainted_room: Amount,
    any: bool,
    tolerations: Vec<Toleration>,
}

impl<'a> Pools<'a> {
    pub fn new(core: &'a Core, scheduler: Text) -> Self {
        Self { core, scheduler, shapes: Pool::default(), hosts: Map::default() }
    }

    /// How many of the `size` members have each shape. Absent if the record's requests cannot be read.
    pub fn members(&mut self, run: &GangRunSpec, size: usize) -> Option<Vec<(usize, Shared<Shape>)>> {
        let (all, largest) = (read(&run.resources)?, read(&run.member_resources)?);
        REQUIREMENTS.admit(run.node_selector.len()).ok()?;
        let labels: Labels = run.node_selector.iter().map(|(key, value)| (&**key, &**value)).collect();
        let node_selector = Selector::exactly(&labels);
        // If no node holds the most of everything, then the members with devices were not those with the rest.
        let parts = divide(&all, &largest, size, !self.hosts(&node_selector, &largest).any);

        let ledger = self.core.ledger();
        let used = run.nodes.iter().filter_map(|name| ledger.node(ledger.find(name)?).info.as_ref());
        let used: Vec<&NodeInfo> = used.collect();
        let of_used = tolerating(used.iter().flat_map(|node| node.taints.iter().chain(&node.soft_taints)));
        let member = |(count, mut requests): (usize, Resources)| {
            let mut tolerations = of_used.clone();
            // Its nodes have been replaced. It goes to tainted ones only if it has no other way to run.
            if used.is_empty() {
                let hosts = self.hosts(&node_selector, &requests);
                if hosts.untainted_room < count as Amount {
                    tolerations.clone_from(&hosts.tolerations);
                }
            }
            requests.add_one(&PODS.into(), 1);
            let (scheduler, node_selector) = (self.scheduler.clone(), node_selector.clone());
            let mut shape = Shared::new(Shape { scheduler, requests, node_selector, tolerations, ..Shape::default() });
            self.shapes.share(&mut shape);
            (count, shape)
        };
        Some(parts.into_iter().map(member).collect())
    }

    fn hosts(&mut self, selector: &Selector, requests: &Resources) -> &Hosts {
        let ledger = self.core.ledger();
        self.hosts.entry((selector.clone(), requests.clone())).or_insert_with(|| {
            let nodes = ledger.nodes().map(|(_, _, node)| node);
            let nodes = nodes.filter(|node| selector.matches(&node.labels) && node.allocatable.covers(requests));
            let nodes: Vec<&NodeInfo> = nodes.collect();
            let room = |node: &&NodeInfo| {
                let copies = requests.iter().map(|(name, amount)| node.allocatable.get(name) / amount);
                copies.fold(node.allocatable.get(PODS), Amount::min)
            };
            Hosts {
                untainted_room: nodes.iter().filter(|node| node.taints.is_empty()).map(room).sum(),
                any: !nodes.is_empty(),
                tolerations: tolerating(nodes.iter().flat_map(|node| &node.taints)),
            }
        })
    }
}

/// Without the pods' own slots.
fn read(written: &BTreeMap<String, String>) -> Option<Resources> {
    limits::check_resources("resources", written.keys()).ok()?;
    let asked = written.iter().filter(|(name, _)| *name != PODS);
    let amounts = asked.map(|(name, amount)| Some((&**name, amount.parse::<Quantity>().ok()?)));
    Some(Resources::from_quantities(amounts.collect::<Option<Vec<_>>>()?))
}

fn tolerating<'a>(taints: impl Iterator<Item = &'a Taint>) -> Vec<Toleration> {
    let mut taints: Vec<_> = taints.map(|taint| (&taint.key, &taint.value, &taint.effect)).collect();
    taints.sort();
    taints.dedup();
    let toleration = |(key, value, effect): (&Text, &Text, &Text)| Toleration {
        key: Some(key.clone()),
        value: Some(value.clone()),
        effect: Some(effect.clone()),
    };
    taints.into_iter().map(toleration).collect()
}

/// Each member in turn takes the most that one had, until the sum is used up. So like members come out alike, and a
/// launcher gets what its workers leave. With `apart`, what is no device is dealt from the other end.
fn divide(all: &Resources, largest: &Resources, size: usize, apart: bool) -> Vec<(usize, Resources)> {
    let mut parts: Vec<(usize, Resources)> = Vec::new();
    for index in 0..size {
        let mut requests = Resources::default();
        for (name, most) in largest.iter() {
            let before = if apart && !is_device(name) { size - 1 - index } else { index };
            let left = all.get(name).max(most).saturating_sub(most.saturating_mul(before as Amount));
            requests.add_one(name, left.clamp(0, most));
        }
        match parts.last_mut() {
            Some((count, last)) if *last == requests => *count += 1,
            _ => parts.push((1, requests)),
        }
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(cpus: Amount, gpus: Amount) -> Resources {
        Resources::from_iter([("cpu", cpus), ("nvidia.com/gpu", gpus)])
    }

    #[test]
    fn members_add_up_to_the_record_and_none_is_above_the_largest() {
        assert_eq!(divide(&of(40, 32), &of(10, 8), 4, false), [(4, of(10, 8))]);
        assert_eq!(divide(&of(41, 32), &of(10, 8), 5, false), [(4, of(10, 8)), (1, of(1, 0))]);
        assert_eq!(divide(&of(68, 2), &of(60, 1), 3, true), [(1, of(0, 1)), (1, of(8, 1)), (1, of(60, 0))]);
    }
}
