//! Evicting by priority: only when the whole gang then fits, the fewest victims, and never part of a quorum.

use muster::api::names::GROUP;

use super::*;

async fn start(setup: Setup) -> World {
    let world = setup.start().await;
    world.apply(priority_class("high", 100)).await;
    world
}

fn urgent(name: &str, members: usize) -> GangBuilder {
    gpu_gang(name, members).each(|pod| pod.priority_class("high"))
}

both_ways!(one_round_makes_room_and_the_room_is_kept_while_victims_exit);
async fn one_round_makes_room_and_the_room_is_kept_while_victims_exit(setup: Setup) {
    let world = &start(setup).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(workload("Deployment", "filler", 2, lingering(pod("filler").gpus(1)))).await;
    world.eventually("the nodes are full", async || bound_of(world, "filler").await == 2).await;
    world.apply(urgent("three", 3)).await;
    waits(world, "three", "InsufficientResources", "of 3").await;
    stays_unbound(world, "three").await;
    nobody_is_evicted(world).await;

    world.apply(urgent("two", 2).spec(json!({"maxScheduleTime": "3s"}))).await;
    waits(world, "two", "Preempting", "waits for 2 pods").await;
    let waits_on = async || condition(&world.get("PodGroup", "two").await, "Scheduled")["reason"] == "Preempting";
    world.consistently(5 * MOMENT, "the room is kept beyond maxScheduleTime", waits_on).await;
    are_evicted(world, 2, "evicted for gang default/two: its priority, 100, is above 0").await;
    starts(world, "two", 2).await;
    assert_eq!(bound_of(world, "filler").await, 0);
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[]), Some(2.0));
}

both_ways!(a_gang_at_its_quorum_goes_whole_and_both_sides_are_told);
async fn a_gang_at_its_quorum_goes_whole_and_both_sides_are_told(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node().gpus(5)).await;
    let low = gpu_gang("low", 3).each(lingering);
    run(world, low.clone()).await;
    world.apply(urgent("high", 3)).await;
    are_evicted(world, 3, "evicted for gang default/high").await;
    starts(world, "high", 3).await;
    has_event(world, "low", "Preempted", "gang default/high").await;
    has_event(world, "high", "Preempting", "3 pods (gang default/low)").await;

    world.apply(low).await;
    waits(world, "low", "InsufficientResources", "2 of 3").await;
    world.force_delete("PodGroup", "high").await;
    world.force_delete("Pod", "high-0").await;
    starts(world, "low", 3).await;
}

both_ways!(members_above_the_quorum_go_first);
async fn members_above_the_quorum_go_first(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node().gpus(5)).await;
    run(world, gpu_gang("low", 5).min_member(2).each(lingering)).await;
    world.apply(urgent("high", 2)).await;
    are_evicted(world, 2, "evicted for gang default/high").await;
    starts(world, "high", 2).await;
    assert_eq!(world.running("low").await, 3);
}

both_ways!(a_lower_hold_is_given_up);
async fn a_lower_hold_is_given_up(setup: Setup) {
    let world = &start(setup).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(gpu_gang("low", 2).each(never_ready).spec(json!({"maxScheduleTime": "1h"}))).await;
    waits(world, "low", "Starting", "room is held").await;
    world.apply(urgent("high", 2)).await;
    starts(world, "high", 2).await;
    has_event(world, "low", "Preempted", "gang default/high").await;
    assert_eq!(world.members("low").await.len(), 2);
}

both_ways!(a_gang_that_cannot_fit_leaves_no_nomination);
async fn a_gang_that_cannot_fit_leaves_no_nomination(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node().gpus(1)).await;
    world.apply(lingering(pod("low").gpus(1))).await;
    lands(world, "low").await;
    world.apply(urgent("high", 2)).await;
    stays_unbound(world, "high").await;
    nobody_is_evicted(world).await;
    assert!(world.members("high").await.iter().all(|pod| pod["status"]["nominatedNodeName"].is_null()));

    world.force_delete("Pod", "low").await;
    world.apply(pod("next").gpus(1)).await;
    lands(world, "next").await;
}

both_ways!(a_disruption_budget_shields_its_pods);
async fn a_disruption_budget_shields_its_pods(setup: Setup) {
    let world = &start(setup).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    run(world, gpu_gang("low", 2).each(lingering)).await;
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {GROUP: "low"}}});
    world.apply(json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "low"}, "spec": spec})).await;
    world
        .wait_for("PodDisruptionBudget", "low", "allows one", |budget| budget["status"]["disruptionsAllowed"] == 1)
        .await;
    world.apply(urgent("high", 1)).await;
    waits(world, "high", "InsufficientResources", "0 of 1").await;
    nobody_is_evicted(world).await;

    world.patch("PodDisruptionBudget", "low", json!({"spec": {"minAvailable": 0}})).await;
    are_evicted(world, 2, "evicted for gang default/high").await;
    starts(world, "high", 1).await;
}

both_ways!(an_ordinary_pod_takes_a_whole_gang);
async fn an_ordinary_pod_takes_a_whole_gang(setup: Setup) {
    let world = &start(setup).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    run(world, gpu_gang("victim", 2).each(lingering)).await;
    world.apply(pod("alone").gpus(1).priority_class("high")).await;
    are_evicted(world, 2, "evicted for pod default/alone").await;
    lands(world, "alone").await;
}
