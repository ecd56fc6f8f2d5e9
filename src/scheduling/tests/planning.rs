//! The planner against brute force, which tries every member on every node by rules written out again here.

use std::sync::Arc;

use rand::Rng;
use rand::rngs::SmallRng;

use super::build::*;
use super::for_seeds;
use crate::scheduling::ledger::{Allocation, AllocationKey, Charge, End, Ledger};
use crate::scheduling::model::*;
use crate::scheduling::planner::{self, Demand};

pub type Placed<'a> = (&'a PodInfo, &'a NodeInfo);

/// Resources, selectors, taints, host ports and anti-affinity.
pub fn takes(node: &NodeInfo, pod: &PodInfo, placed: &[Placed]) -> bool {
    let here = || placed.iter().filter(|(_, other)| other.name == node.name).map(|(pod, _)| &pod.shape);
    let has_room = |(name, amount): (&Text, Amount)| {
        here().map(|shape| shape.requests.get(name)).sum::<Amount>() + amount <= node.allocatable.get(name)
    };
    let anti_affinity_excludes = |one: &PodInfo, other: &PodInfo, there: &NodeInfo| {
        one.shape.anti_affinity.iter().any(|term| {
            term.selector.matches(&other.labels)
                && there.labels.get(&term.topology_key) == node.labels.get(&term.topology_key)
        })
    };
    pod.shape.admitted_by(node)
        && pod.shape.requests.iter().all(has_room)
        && !here().flat_map(|shape| &shape.ports).any(|port| pod.shape.ports.contains(port))
        && !placed.iter().any(|(other, there)| {
            anti_affinity_excludes(pod, other, there) || anti_affinity_excludes(other, pod, there)
        })
}

/// Whether `need` of `pods` have a place beside `placed`.
pub fn fits<'a>(nodes: &[&'a NodeInfo], pods: &'a [PodInfo], need: usize, placed: &mut Vec<Placed<'a>>) -> bool {
    let [pod, rest @ ..] = pods else { return need == 0 };
    if need == 0 || pods.len() < need {
        return need == 0;
    }
    nodes.iter().any(|node| {
        takes(node, pod, placed) && {
            placed.push((pod, node));
            let found = fits(nodes, rest, need - 1, placed);
            placed.pop();
            found
        }
    }) || fits(nodes, rest, need, placed)
}

fn random_shape(rng: &mut SmallRng) -> Shape {
    let requests = [(GPU, rng.random_range(0..=4)), (CPU, rng.random_range(1..=9) * 1000), (PODS, 1)];
    let mut shape = Shape { requests: requests.into_iter().collect(), ..shape(0) };
    match rng.random_range(0..10) {
        0 => shape.node_selector = selecting("zone", "z0"),
        1 => shape.ports.push(HostPort { ip: None, protocol: "TCP".into(), port: 80 }),
        2 => shape.anti_affinity.push(term("gang", HOST)),
        3 => shape.tolerations.push(Toleration::default()),
        _ => {}
    }
    shape
}

/// Returns whether a placement exists and whether the planner found one, having checked that what it found is legal.
fn compare(rng: &mut SmallRng, most_nodes: usize, most_members: usize, kinds: usize) -> (bool, bool) {
    let mut ledger = Ledger::default();
    let nodes: Vec<NodeInfo> = (0..rng.random_range(2..=most_nodes))
        .map(|index| {
            let node = node(&format!("n{index}"), rng.random_range(0..=8)).labelled("zone", &format!("z{}", index % 2));
            if rng.random_bool(0.1) { node.tainted("busy") } else { node }
        })
        .collect();
    let others = Job { shapes: nodes.iter().map(|_| random_shape(rng)).collect(), ..pods("other", 0, 0) };
    let others: Vec<PodInfo> = (0..nodes.len()).map(|slot| others.pod(slot, 0, Time::default())).collect();
    let mut placed: Vec<Placed> = Vec::new();
    for (node, pod) in nodes.iter().zip(&others) {
        let id = ledger.set_node(&node.name, Some(node.clone())).unwrap();
        if rng.random_bool(0.4) && takes(node, pod, &placed) {
            placed.push((pod, node));
            let charge = Charge { queue: None, user: "".into(), end: End::Unknown, priority: 0, is_evictable: true };
            let allocation = Allocation { pod: Arc::new(pod.clone()), node: id, hold: None, charge };
            ledger.set_allocation(AllocationKey::Pod(pod.id.uid.clone()), Some(allocation));
        }
    }
    let shapes: Vec<Shape> = (0..kinds).map(|_| random_shape(rng)).collect();
    let count = rng.random_range(2..=most_members);
    let job = Job { shapes: (0..count).map(|index| shapes[index % kinds].clone()).collect(), ..pods("gang", 0, 0) };
    let members: Vec<PodInfo> = (0..count).map(|slot| job.pod(slot, 0, Time::default())).collect();
    let need = count - usize::from(rng.random_bool(0.2));

    let exists = fits(&nodes.iter().collect::<Vec<_>>(), &members, need, &mut placed);
    let demand = Demand { members: members.iter().map(Into::into).collect(), need, ..Demand::default() };
    let plan = planner::plan(&ledger, &demand).ok();
    assert!(plan.as_ref().is_none_or(|plan| plan.len() == need));
    for (member, id) in plan.iter().flatten() {
        let node = ledger.node(*id).info.as_ref().unwrap();
        assert!(takes(node, &members[*member], &placed), "{} does not fit on {}", members[*member].id, node.name);
        placed.push((&members[*member], node));
    }
    (exists, plan.is_some())
}

#[test]
fn identical_members_are_placed_whenever_they_can_be() {
    for_seeds(1500, |mut rng| {
        let (exists, found) = compare(&mut rng, 4, 6, 1);
        assert_eq!(exists, found);
    });
}

#[test]
fn a_mixed_gang_that_fits_is_seldom_missed() {
    let (mut possible, mut missed) = (0, 0);
    for_seeds(1500, |mut rng| {
        let kinds = rng.random_range(2..=4);
        let (exists, found) = compare(&mut rng, 6, 8, kinds);
        possible += usize::from(exists);
        missed += usize::from(exists && !found);
    });
    println!("missed {missed} of {possible} mixed gangs that fit");
    assert!(missed * 200 <= possible, "missed {missed} of {possible}");
}
