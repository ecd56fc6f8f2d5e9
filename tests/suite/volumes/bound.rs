//! Bound claims: where their volumes let members run, and when those members are bound directly.

use super::*;

#[tokio::test]
async fn members_go_where_their_volumes_node_affinity_allows() {
    gangs_keep_to_zone_b(volume("data").only_on(ZONE, &["b"])).await;
}

#[tokio::test]
async fn members_go_where_their_volumes_zone_label_allows() {
    gangs_keep_to_zone_b(volume("data").label(ZONE, "b__c")).await;
}

async fn gangs_keep_to_zone_b(data: VolumeBuilder) {
    let world = &start().await;
    add_two_zones(world).await;
    world.apply(data).await;
    run(world, mounting("first", 2, "data")).await;
    assert_eq!(nodes_of(world, "first").await, ["b", "b"]);

    world.apply(mounting("second", 2, "data")).await;
    waits(world, "second", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "second").await;
    finish(world, "first").await;
    starts(world, "second", 2).await;
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn each_member_goes_to_its_own_local_volume() {
    let world = &start().await;
    let mut nodes = world.add_nodes("node", 3, node().gpus(4)).await;
    nodes.reverse();
    let trio = gpu_gang("trio", 3);
    for (index, node) in nodes.iter().enumerate() {
        let local = volume(node).spec(json!({"csi": null, "local": {"path": "/data"}}));
        world.apply(trio.member(index).mounts(node).needs(local.only_on("kubernetes.io/hostname", &[node]))).await;
    }
    world.apply(trio.pod_group()).await;
    starts(world, "trio", 3).await;
    assert_eq!(nodes_of(world, "trio").await, nodes);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_gang_whose_volume_no_node_reaches_says_so_and_starts_when_one_does() {
    let world = &start().await;
    add_two_zones(world).await;
    world.apply(volume("data").only_on(ZONE, &["c"])).await;
    world.apply(mounting("pair", 2, "data")).await;
    waits(world, "pair", "NoMatchingNodes", "volume").await;
    holds_nothing(world, "pair").await;
    world.add_node("c", node().gpus(2).label(ZONE, "c")).await;
    starts(world, "pair", 2).await;
}

const MEMBERS: usize = 24;

/// Starts kube-scheduler once the gang `train` holds its room, so that the first filter call finds it planned.
async fn start_train(apply: impl AsyncFnOnce(&World, GangBuilder)) -> World {
    let mut world = World::setup().without_controllers().without_scheduler().start().await;
    world.add_node("node", node().gpus(MEMBERS as u32)).await;
    apply(&world, gpu_gang("train", MEMBERS)).await;
    world.wait_for_phase("PodGroup", "train", "PreScheduling").await;
    world.start_scheduler().await;
    world.wait_for_phase("PodGroup", "train", "Running").await;
    world
}

async fn is_bound_directly(world: &World) {
    let calls = bind_calls(world).await;
    let direct = std::env::var_os("MUSTER_NO_DIRECT_BINDING").is_none();
    assert_eq!(calls < MEMBERS, direct, "kube-scheduler asked for {calls} binds");
}

#[tokio::test]
async fn members_that_share_a_bound_csi_claim_are_bound_directly() {
    let world = start_train(async |world, train| {
        world.apply(train.each(|pod| pod.mounts("data").needs(volume("data")))).await;
    });
    is_bound_directly(&world.await).await;
}

#[tokio::test]
async fn members_with_a_bound_csi_claim_each_are_bound_directly() {
    let world = start_train(async |world, train| apply_with_own_volumes(world, train, |volume| volume).await);
    is_bound_directly(&world.await).await;
}

#[tokio::test]
async fn members_with_read_write_once_pod_claims_are_never_bound_directly() {
    let exclusive = |volume: VolumeBuilder| volume.access_mode("ReadWriteOncePod");
    let world = &start_train(async |world, train| apply_with_own_volumes(world, train, exclusive).await).await;
    world.eventually("kube-scheduler has asked for each bind", async || bind_calls(world).await >= MEMBERS).await;
}
