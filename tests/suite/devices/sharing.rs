//! Queues, the reservation and topology treat devices as they do any resource.

use muster::api::names::REQUIRE_TOPOLOGY;

use super::*;
use crate::sharing::queues::{queue, queued};
use crate::sharing::{hinted, run};

#[tokio::test]
async fn a_queue_limits_devices_by_their_class() {
    a_queue_limits(&start(World::setup()).await, RESOURCE).await;
}

#[tokio::test]
async fn a_queue_limits_devices_by_their_classs_extended_resource() {
    a_queue_limits(&start_newer(World::setup()).await, GPU).await;
}

async fn a_queue_limits(world: &World, resource: &str) {
    add_node_with(world, slice("node", 8)).await;
    world.apply(queue("team", json!({"limit": {resource: 3}}))).await;
    run(world, queued(claiming("first", 2, "one"), "team")).await;
    world.apply(queued(claiming("over", 2, "one"), "team")).await;
    waits(world, "over", "QuotaExceeded", &format!("asks for 2 {resource}; Queue team uses 2 of its limit of 3")).await;
    world.wait_for("Queue", "team", "uses two devices", |it| it["status"]["used"][resource] == "2").await;
    let (metrics, labels) = (world.metrics().await, [("queue", "team"), ("resource", resource)]);
    for (name, value) in [
        ("muster_queue_used_resources", 2.0),
        ("muster_queue_limit_resources", 3.0),
        ("muster_requested_resources", 2.0),
    ] {
        assert_eq!(metrics.get(name, &labels), Some(value), "{name}");
    }
    assert_eq!(allocated(world, "over").await.len(), 0);

    finish(world, "first").await;
    starts(world, "over", 2).await;
}

#[tokio::test]
async fn a_queue_is_still_charged_for_devices_after_a_restart() {
    let world = &mut start(World::setup()).await;
    add_node_with(world, slice("node", 8)).await;
    world.apply(queue("team", json!({"limit": {RESOURCE: 3}}))).await;
    run(world, queued(claiming("first", 2, "one"), "team")).await;
    world.kill_muster();
    world.apply(queued(claiming("over", 2, "one"), "team")).await;
    world.restart_muster().await;
    waits(world, "over", "QuotaExceeded", "uses 2 of its limit of 3").await;
    assert_eq!(world.bound("over").await, 0);
}

#[tokio::test]
async fn devices_collect_for_the_first_blocked_gang() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 2)).await;
    for early in ["early-0", "early-1"] {
        world.apply(pod(early).claims_from("one")).await;
        lands(world, early).await;
    }
    world.apply(claiming("big", 2, "one")).await;
    waits(world, "big", "InsufficientResources", "0 of 2").await;
    world.kubelet().succeed("early-0").await.unwrap();
    until_allocated(world, "early", 1).await;
    world.apply(pod("late").claims_from("one")).await;
    is_told(world, "late", "room is reserved for gang default/big").await;

    world.kubelet().succeed("early-1").await.unwrap();
    starts(world, "big", 2).await;
    assert_eq!(allocated(world, "late").await.len(), 0);
}

#[tokio::test]
async fn a_gang_keeps_to_the_one_domain_that_has_enough_devices() {
    let world = &start(World::setup()).await;
    for (name, count) in [("a-0", 1), ("a-1", 1), ("b-0", 2), ("b-1", 1)] {
        add_shaped_node_with(world, node().label("clique", &name[..1]), slice(name, count)).await;
    }
    world.apply(hinted(claiming("wide", 4, "one"), REQUIRE_TOPOLOGY, "clique")).await;
    waits(world, "wide", "NoDomainFits", "clique").await;
    run(world, hinted(claiming("trio", 3, "one"), REQUIRE_TOPOLOGY, "clique")).await;
    let nodes = nodes_of(world, "trio").await;
    assert!(nodes.iter().all(|node| node.starts_with('b')), "{nodes:?}");
    assert_eq!(allocated(world, "wide").await.len(), 0);
    no_attempt_failed(world).await;
}
