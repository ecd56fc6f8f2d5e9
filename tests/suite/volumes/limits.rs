//! What volumes use up: a node's attach limit, and a `ReadWriteOncePod` claim.

use super::*;

async fn add_limited_node(world: &World, name: &str, limit: usize) {
    world.apply(attach_limit(name, limit)).await;
    world.add_node(name, node().gpus(8)).await;
}

#[tokio::test]
async fn a_gang_spreads_to_stay_within_attach_limits_and_waits_when_they_are_reached() {
    let world = &start().await;
    for name in ["a", "b"] {
        add_limited_node(world, name, 2).await;
    }
    apply_with_own_volumes(world, gpu_gang("first", 3), |volume| volume).await;
    starts(world, "first", 3).await;
    let nodes = nodes_of(world, "first").await;
    assert!(nodes.iter().any(|node| *node != nodes[0]), "{nodes:?}");

    apply_with_own_volumes(world, gpu_gang("second", 2), |volume| volume).await;
    waits(world, "second", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "second").await;
    world.kubelet().succeed("first-0").await.unwrap();
    starts(world, "second", 2).await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_volume_that_pods_share_is_attached_once() {
    let world = &start().await;
    add_limited_node(world, "node", 1).await;
    world.apply(volume("data")).await;
    run(world, mounting("first", 3, "data")).await;
    run(world, mounting("second", 3, "data")).await;
    no_attempt_failed(world).await;

    world.apply(volume("other")).await;
    world.apply(mounting("third", 2, "other")).await;
    waits(world, "third", "InsufficientResources", "0 of 2 members fit").await;
    holds_nothing(world, "third").await;
}

#[tokio::test]
async fn a_volume_that_is_still_attached_counts_until_it_is_detached() {
    let world = &start().await;
    add_limited_node(world, "node", 2).await;
    let stale = volume("stale");
    world.apply(&stale).await;
    world.apply(stale.attachment("node")).await;
    apply_with_own_volumes(world, gpu_gang("pair", 2), |volume| volume).await;
    waits(world, "pair", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "pair").await;
    world.delete("VolumeAttachment", "stale-node").await;
    starts(world, "pair", 2).await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_gang_waits_while_another_pod_has_its_read_write_once_pod_claim() {
    let world = &start().await;
    add_two_zones(world).await;
    world.apply(pod("user").mounts("data").needs(volume("data").access_mode("ReadWriteOncePod"))).await;
    lands(world, "user").await;
    let pair = gpu_gang("pair", 2);
    world.apply(vec![pair.pod_group(), pair.member(0).mounts("data").json(), pair.member(1).json()]).await;
    waits(world, "pair", "ClaimUnavailable", "ReadWriteOncePod").await;
    holds_nothing(world, "pair").await;
    world.kubelet().succeed("user").await.unwrap();
    starts(world, "pair", 2).await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn members_that_share_a_read_write_once_pod_claim_hold_nothing() {
    let world = &start().await;
    add_two_zones(world).await;
    world.apply(volume("data").access_mode("ReadWriteOncePod")).await;
    world.apply(mounting("pair", 2, "data")).await;
    waits(world, "pair", "ClaimUnavailable", "ReadWriteOncePod").await;
    holds_nothing(world, "pair").await;
    no_attempt_failed(world).await;
}
