//! kube-scheduler allocates a member's devices before its bind call, and leaves them so when that fails.
//!
//! Each cluster has one node, since with more kube-scheduler would sometimes free the devices itself.

use super::*;

/// The gang `stuck` is in an attempt, with one of the node's two devices allocated.
async fn start_an_attempt(setup: Setup, limit: &str) -> World {
    let world = start(setup).await;
    add_node_with(&world, slice("node", 2)).await;
    submit_half_ready(&world, &claiming("stuck", 2, "one").spec(json!({"maxScheduleTime": limit}))).await;
    until_allocated(&world, "stuck", 1).await;
    world
}

async fn another_gang_gets_every_device(world: &World) {
    world.apply(claiming("next", 2, "one")).await;
    starts(world, "next", 2).await;
    assert_eq!((allocated(world, "").await.len(), allocated(world, "next").await.len()), (2, 2));
}

#[tokio::test]
async fn the_devices_of_an_attempt_that_expires_are_freed() {
    let world = &start_an_attempt(World::setup(), "3s").await;
    another_gang_gets_every_device(world).await;
    assert!(world.metrics().await.sum("muster_attempts_total", &[("outcome", "expired")]) >= 1.0);
}

#[tokio::test]
async fn devices_stay_allocated_during_an_attempt_and_are_freed_when_it_loses_a_member() {
    let world = &start_an_attempt(World::setup().with_proxy(), "1h").await;
    world.consistently(MOMENT, "the device is kept", async || allocated(world, "stuck").await.len() == 1).await;
    let writes = || requests("write", "*").when(|seen| seen.resource.starts_with("resourceclaims"));
    assert_eq!(world.proxy().count(writes()), 0);

    let failing = world.proxy().fail(writes().times(1), 500);
    world.force_delete("Pod", "stuck-1").await;
    until_allocated(world, "stuck", 0).await;
    assert_eq!(failing.hits(), 1);
    another_gang_gets_every_device(world).await;
}

#[tokio::test]
async fn the_devices_of_an_attempt_are_freed_after_a_crash() {
    let world = &mut start_an_attempt(World::setup(), "1h").await;
    world.kill_muster();
    world.force_delete("Pod", "stuck-1").await;
    let unreserved = async || world.list("ResourceClaim").await.iter().all(|it| it["status"]["reservedFor"].is_null());
    world.eventually("kube-scheduler has given the bind up", unreserved).await;
    world.restart_muster().await;
    until_allocated(world, "stuck", 0).await;
    another_gang_gets_every_device(world).await;
}

#[tokio::test]
async fn a_named_claim_is_freed_when_its_gang_is_deleted_during_an_attempt() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 2)).await;
    let stuck = gang("stuck", 2).spec(json!({"maxScheduleTime": "1h"}));
    world.apply(stuck.pod_group()).await;
    world.apply(stuck.member(0).claims("named").needs(devices(1).claim("named"))).await;
    world.apply(never_ready(stuck.member(1))).await;
    until_allocated(world, "named", 1).await;
    for member in ["stuck-1", "stuck-0"] {
        world.force_delete("Pod", member).await;
    }
    until_allocated(world, "named", 0).await;
    another_gang_gets_every_device(world).await;
}

#[tokio::test]
async fn a_claim_that_a_running_pod_uses_outlasts_an_attempt_that_shared_it() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 2)).await;
    world.apply(pod("owner").claims("shared").needs(devices(1).claim("shared"))).await;
    let owner = world.wait_for_phase("Pod", "owner", "Running").await;
    let stuck = gang("stuck", 2).each(|pod| pod.claims("shared")).spec(json!({"maxScheduleTime": "1h"}));
    submit_half_ready(world, &stuck).await;
    world.wait_for("ResourceClaim", "shared", "has two users", |it| it["status"]["reservedFor"][1].is_object()).await;

    world.force_delete("Pod", "stuck-1").await;
    waits(world, "stuck", "WaitingForMembers", "1 of 2").await;
    let kept = async || {
        let status = world.get("ResourceClaim", "shared").await["status"].take();
        status["allocation"].is_object() && status["reservedFor"][0]["uid"] == owner["metadata"]["uid"]
    };
    world.consistently(3 * MOMENT, "the owner keeps its device", kept).await;
}
