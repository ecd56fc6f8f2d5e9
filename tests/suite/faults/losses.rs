//! A running gang loses a member.

use std::time::Duration;

use super::*;

const MOMENT: Duration = Duration::from_secs(2);

async fn start(setup: Setup) -> World {
    let world = setup.without_controllers().start().await;
    let urgent = json!({
        "apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"},
        "value": 1000, "preemptionPolicy": "Never",
    });
    world.apply(urgent).await;
    world
}

/// Runs the gang on a pool of its name and size, with a more urgent gang of one, `NAME-rival`, waiting for it.
async fn run_with_rival(world: &World, name: &str, members: usize, spec: Value) -> GangBuilder {
    add_pool(world, name, members).await;
    let gang = gang_in(name, name, members).spec(spec);
    world.apply(&gang).await;
    world.wait_for_phase("PodGroup", name, "Running").await;
    let rival = format!("{name}-rival");
    world.apply(gang_in(name, &rival, 1).each(|pod| pod.priority_class("urgent"))).await;
    until_reason(world, &rival, "InsufficientResources").await;
    gang
}

/// The node goes for good, and its pod with it.
async fn lose_node_of(world: &World, pod: &str) {
    world.lose_node(node_of(&world.get("Pod", pod).await).unwrap()).await;
    world.force_delete("Pod", pod).await;
}

both_ways!(the_place_is_kept_for_the_replacement);
async fn the_place_is_kept_for_the_replacement(setup: Setup) {
    let world = &start(setup).await;
    let gang = run_with_rival(world, "kept", 2, json!({})).await;
    world.force_delete("Pod", "kept-1").await;
    world.consistently(MOMENT, "the rival waits", async || world.bound("kept-rival").await == 0).await;
    world.apply(gang.member(2)).await;
    until_bound(world, "kept", 2).await;
    assert_eq!(world.bound("kept-rival").await, 0);
}

both_ways!(a_place_that_nobody_claims_is_given_up);
async fn a_place_that_nobody_claims_is_given_up(setup: Setup) {
    let world = &start(setup).await;
    run_with_rival(world, "left", 2, json!({})).await;
    world.force_delete("Pod", "left-1").await;
    until_bound(world, "left-rival", 1).await;
    assert_eq!(world.running("left").await, 1);
}

both_ways!(a_gang_below_its_minimum_is_unknown_and_first_in_line);
async fn a_gang_below_its_minimum_is_unknown_and_first_in_line(setup: Setup) {
    let world = &start(setup).await;
    let gang = run_with_rival(world, "short", 3, json!({})).await;
    lose_node_of(world, "short-2").await;
    world.apply(gang.member(3)).await;
    let group = world.wait_for_phase("PodGroup", "short", "Unknown").await;
    assert_eq!(group["status"]["scheduled"], 2);
    assert_eq!(condition(&group, "Scheduled")["status"], "False");
    world.consistently(MOMENT, "the survivors run on", async || world.running("short").await == 2).await;

    world.add_node("short-spare", pool_node("short")).await;
    world.wait_for_phase("PodGroup", "short", "Running").await;
    assert_eq!(world.bound("short-rival").await, 0);
}

both_ways!(a_group_that_opts_in_is_released_whole);
async fn a_group_that_opts_in_is_released_whole(setup: Setup) {
    let world = &start(setup).await;
    let gang = run_with_rival(world, "brittle", 3, json!({"onMemberLoss": "Release"})).await;
    lose_node_of(world, "brittle-2").await;
    world.apply(gang.member(3)).await;
    world.consistently(MOMENT, "there is a grace period", async || world.running("brittle").await == 2).await;
    until_bound(world, "brittle", 0).await;
    until_bound(world, "brittle-rival", 1).await;
}
