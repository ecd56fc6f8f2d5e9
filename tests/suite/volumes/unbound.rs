//! Claims that have no volume yet. The test plays the provisioner, and the real controllers do the rest.

use super::*;

/// A class with `WaitForFirstConsumer` that makes volumes only in the zone `b`.
fn class_of_zone_b(name: &str) -> Value {
    let mut class = late_class(name);
    class["allowedTopologies"] = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]);
    class
}

/// Waits until the claim has a node, and makes a volume there.
async fn provision(world: &World, claim: &str) {
    let chosen = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(str::to_owned);
    let stored = world.wait_for("PersistentVolumeClaim", claim, "has a node", |it| chosen(it).is_some()).await;
    let local = volume(claim).only_on("kubernetes.io/hostname", &[&chosen(&stored).unwrap()]);
    world.apply(local.provisioned_for(&stored)).await;
}

/// There is room for the pair on `a`, and none on `b`.
async fn start_with_b_full() -> World {
    let world = World::start().await;
    add_two_zones(&world).await;
    world.apply(pod("filler").gpus(3).on_node("b")).await;
    world
}

/// Checks that the pair takes no room on `a`, and then makes room on `b`.
async fn the_pair_waits_for_b(world: &World) {
    waits(world, "pair", "InsufficientResources", "of 2 members fit").await;
    holds_nothing(world, "pair").await;
    world.force_delete("Pod", "filler").await;
}

async fn the_pair_starts_on_b(world: &World) {
    starts(world, "pair", 2).await;
    assert_eq!(nodes_of(world, "pair").await, ["b", "b"]);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn an_unbound_immediate_claim_is_a_reason_and_holds_nothing() {
    let world = &World::start().await;
    add_two_zones(world).await;
    let mut class = late_class("prompt");
    class["volumeBindingMode"] = "Immediate".into();
    let claim = world.apply(vec![class, unbound_claim("data", "prompt")]).await.remove(1);
    world.apply(mounting("pair", 2, "data")).await;
    waits(world, "pair", "ClaimUnavailable", "PersistentVolumeClaim data").await;
    holds_nothing(world, "pair").await;
    world.apply(volume("data").only_on(ZONE, &["b"]).provisioned_for(&claim)).await;
    the_pair_starts_on_b(world).await;
}

#[tokio::test]
async fn the_plan_keeps_to_the_topologies_that_a_class_allows() {
    let world = &start_with_b_full().await;
    let (pair, claims) = (gpu_gang("pair", 2), ["data-0", "data-1"]);
    world.apply(vec![class_of_zone_b("late"), pair.pod_group()]).await;
    for (index, claim) in claims.into_iter().enumerate() {
        world.apply(pair.member(index).mounts(claim).needs(unbound_claim(claim, "late"))).await;
    }
    the_pair_waits_for_b(world).await;
    for claim in claims {
        provision(world, claim).await;
    }
    the_pair_starts_on_b(world).await;
}

#[tokio::test]
async fn the_plan_keeps_to_the_node_that_was_selected_for_a_claim() {
    let world = &start_with_b_full().await;
    let mut claim = unbound_claim("data", "late");
    claim["metadata"]["annotations"] = json!({SELECTED_NODE: "b"});
    let pair = gpu_gang("pair", 2);
    world.apply(vec![late_class("late"), claim, pair.pod_group()]).await;
    world.apply(vec![pair.member(0).mounts("data").json(), pair.member(1).json()]).await;
    the_pair_waits_for_b(world).await;
    waits(world, "pair", "Starting", "room is held").await;
    provision(world, "data").await;
    starts(world, "pair", 2).await;
    assert_eq!(lands(world, "pair-0").await, "b");
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn ephemeral_volumes_are_planned_by_their_class() {
    let world = &start_with_b_full().await;
    world.apply(gpu_gang("pair", 2).each(|pod| pod.scratch("late").needs(class_of_zone_b("late")))).await;
    the_pair_waits_for_b(world).await;
    for claim in ["pair-0-scratch", "pair-1-scratch"] {
        provision(world, claim).await;
    }
    the_pair_starts_on_b(world).await;
}

#[tokio::test]
async fn a_gang_holds_nothing_until_the_claims_of_its_ephemeral_volumes_exist() {
    let world = &start().await;
    add_two_zones(world).await;
    world.apply(gpu_gang("pair", 2).each(|pod| pod.scratch("late").needs(late_class("late")))).await;
    waits(world, "pair", "ClaimUnavailable", "pair-0-scratch").await;
    holds_nothing(world, "pair").await;
}
