//! Above 100 nodes kube-scheduler offers a sample. Members still get their planned nodes, and no pod sleeps.

use std::collections::BTreeSet;

use crate::devices::{claiming, class_and_template};
use crate::gangs::steps::*;
use crate::harness::*;

/// Four samples.
const NODES: usize = 400;

fn setup() -> Setup {
    World::setup().without_controllers().without_kubelet()
}

/// kube-scheduler has seen every node that was added before this returns.
async fn settle(world: &World) {
    world.add_node("last", node().label("pool", "last")).await;
    world.apply(pod("probe").spec(json!({"nodeSelector": {"pool": "last"}}))).await;
    lands(world, "probe").await;
}

async fn nodes_of(world: &World, gang: &str) -> BTreeSet<String> {
    world.members(gang).await.iter().filter_map(node_of).map(str::to_owned).collect()
}

/// Each gang has one best fit, and a shape of its own, so no earlier sample proves it.
async fn gangs_take_their_best_fit(world: &World) {
    world.add_nodes("node", NODES, node().gpus(8)).await;
    for members in 1..=6 {
        world.add_node(&format!("fits-{members}"), node().gpus(members)).await;
    }
    settle(world).await;
    for members in 1..=6 {
        let name = format!("gang-{members}");
        world.apply(gang(&name, members).gpus_each(1).cpu_each(format!("{members}m"))).await;
        starts(world, &name, members).await;
        assert_eq!(nodes_of(world, &name).await, BTreeSet::from([format!("fits-{members}")]));
    }
    let is_scheduled = |pod: &Value| condition(pod, "PodScheduled")["status"] == "True";
    world.eventually("every pod is scheduled", async || world.list("Pod").await.iter().all(is_scheduled)).await;
}

both_ways!(members_get_their_planned_node_from_samples, setup());
async fn members_get_their_planned_node_from_samples(world: &World) {
    gangs_take_their_best_fit(world).await;
}

#[tokio::test]
async fn members_get_their_planned_node_when_every_node_is_offered() {
    let world = setup().scheduler_config(|config| config["percentageOfNodesToScore"] = 100.into()).start().await;
    gangs_take_their_best_fit(&world).await;
}

#[tokio::test]
async fn members_with_devices_get_their_planned_node_from_samples() {
    needs_dra();
    let world = &World::setup().without_kubelet().start().await;
    world.apply(class_and_template()).await;
    world.apply((0..NODES / 2).map(|index| slice(&format!("node-{index}"), 8).json()).collect::<Vec<_>>()).await;
    world.add_nodes("node", NODES / 2, node()).await;
    for members in 2..=4 {
        world.apply(slice(&format!("fits-{members}"), members)).await;
        world.add_node(&format!("fits-{members}"), node()).await;
    }
    settle(world).await;
    for members in 2..=4 {
        let name = format!("gang-{members}");
        world.apply(claiming(&name, members, "one")).await;
        starts(world, &name, members).await;
        assert_eq!(nodes_of(world, &name).await, BTreeSet::from([format!("fits-{members}")]));
    }
    no_attempt_failed(world).await;
}

both_ways!(a_preferred_topology_outlasts_samples, setup());
async fn a_preferred_topology_outlasts_samples(world: &World) {
    // kube-scheduler goes through the nodes as they were added, so no sample has both nodes of a rack.
    for part in 0..2 {
        for rack in ["a", "b", "c"] {
            world.add_node(&format!("{rack}-{part}"), node().gpus(1).label("rack", rack)).await;
        }
        world.add_nodes(&format!("node-{part}"), NODES / 2, node().gpus(1)).await;
    }
    settle(world).await;
    for name in ["first", "second", "third"] {
        let hint = json!({"metadata": {"annotations": {"muster.dev/prefer-topology": "rack"}}});
        world.apply(gang(name, 2).gpus_each(1).merge(hint)).await;
        starts(world, name, 2).await;
        let nodes = nodes_of(world, name).await;
        assert!(["a-", "b-", "c-"].iter().any(|rack| nodes.iter().all(|node| node.starts_with(rack))), "{nodes:?}");
    }
}

#[tokio::test]
async fn an_ordinary_pod_finds_the_few_nodes_that_are_not_held() {
    let world = setup().start().await;
    world.add_nodes("node", NODES, node().gpus(1).label("pool", "held")).await;
    world.add_nodes("free", 3, node().gpus(1)).await;
    settle(&world).await;
    let held = gang("held", NODES).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}));
    world.create(held.each(|pod| never_ready(pod).spec(json!({"nodeSelector": {"pool": "held"}})))).await;
    waits(&world, "held", "Starting", "room is held").await;
    for name in ["first", "second", "third"] {
        world.apply(pod(name).gpus(1)).await;
        assert!(lands(&world, name).await.starts_with("free"));
    }
}
