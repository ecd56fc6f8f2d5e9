//! What Kubernetes 1.35 and 1.36 turn on: extended resources through DRA, device taints, and labels from a Binding.

use super::*;

#[tokio::test]
async fn gangs_that_ask_for_an_extended_resource_get_devices_whole() {
    let world = &start_newer(World::setup()).await;
    for node in ["a", "b"] {
        add_node_with(world, slice(node, 4)).await;
    }
    interleave(world, [&gang("left", 3).gpus_each(2), &gang("right", 3).gpus_each(2)]).await;
    let [first, second] = one_starts(world, 3).await;
    waits(world, second, "InsufficientResources", "1 of 3 members fit; short 4 nvidia.com/gpu").await;
    holds_nothing(world, second).await;
    // A member that was bound directly would have no claim.
    assert_eq!((allocated(world, first).await.len(), allocated(world, second).await.len()), (6, 0));

    // Kubernetes 1.34 keeps such a claim allocated for as long as its pod exists.
    for member in world.members(first).await {
        world.delete("Pod", name_of(&member)).await;
    }
    starts(world, second, 3).await;
    assert_eq!(allocated(world, second).await.len(), 6);
}

#[tokio::test]
async fn a_gang_spans_nodes_with_a_device_plugin_and_nodes_with_dra() {
    let world = &start_newer(World::setup()).await;
    world.add_node("plugin", node().gpus(2)).await;
    add_node_with(world, slice("dra", 3)).await;
    world.apply(gang("train", 5).gpus_each(1)).await;
    starts(world, "train", 5).await;
    assert_eq!(allocated(world, "train").await.len(), 3);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_claim_cannot_use_the_gpus_of_a_device_plugin() {
    let world = &start_newer(World::setup()).await;
    world.add_node("plugin", node().gpus(2)).await;
    add_node_with(world, slice("dra", 1)).await;
    world.apply(claiming("pair", 2, "one")).await;
    waits(world, "pair", "NoMatchingNodes", "1 of 2 members fit; 1 node short of nvidia.com/gpu, 1 without devices")
        .await;
    holds_nothing(world, "pair").await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_tainted_device_is_only_for_those_that_tolerate_it() {
    let world = &start_newer(World::setup()).await;
    let taint = json!({"taints": [{"key": "example.com/hot", "effect": "NoSchedule"}]});
    add_node_with(world, slice("node", 2).each(|index| if index == 0 { taint.clone() } else { json!({}) })).await;
    world.apply(claiming("wary", 2, "one")).await;
    waits(world, "wary", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "wary").await;

    let toleration = json!({"tolerations": [{"key": "example.com/hot", "operator": "Exists"}]});
    world.apply(devices(1).merge(toleration).template("any")).await;
    world.apply(claiming("tolerant", 2, "any")).await;
    starts(world, "tolerant", 2).await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn the_labels_that_a_binding_adds_do_not_have_a_gang_planned_again() {
    const MEMBERS: usize = 160;
    let world = &World::setup().with_newer_defaults().without_kubelet().with_proxy().start().await;
    world.add_nodes("node", MEMBERS / 8, node().gpus(8).label(ZONE, "a")).await;
    let train = gang("train", MEMBERS).gpus_each(1);
    futures::future::join_all(train.pods().chunks(20).map(|pods| world.create(pods.to_vec()))).await;
    // The watch shows the first members bound while Bindings for the others have yet to be sent.
    let _slow = world.proxy().delay(requests("create", "pods/binding").after(8), MOMENT / 2);
    world.create(train.pod_group()).await;
    world.wait_for_phase("PodGroup", "train", "Scheduled").await;
    assert!(world.members("train").await.iter().all(|pod| pod["metadata"]["labels"][ZONE] == "a"));
    assert_eq!(world.proxy().count(requests("get", "podgroups").named("train")), 1);
    assert_eq!(world.proxy().count(requests("create", "pods/binding").when(|seen| !seen.dry_run)), MEMBERS);
}
