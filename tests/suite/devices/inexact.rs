//! Claims that the planner cannot count exactly never leave two gangs with a part each.

use super::*;

/// Two interleaved gangs of two, on devices that have room for three members. Both run, one after the other.
///
/// An attempt may outlast the test, so a deadlock is not broken by `maxScheduleTime`.
async fn both_run_in_turn(world: &World, each: Devices, devices_each: usize) {
    world.apply(each.template("inexact")).await;
    let [left, right] = ["left", "right"].map(|it| claiming(it, 2, "inexact").spec(json!({"maxScheduleTime": "1h"})));
    interleave(world, [&left, &right]).await;
    let [first, second] = one_starts(world, 2).await;
    assert_eq!(allocated(world, first).await.len(), 2 * devices_each);
    world.consistently(MOMENT, "the other gang is unbound", async || world.bound(second).await == 0).await;
    until_allocated(world, second, 0).await;
    finish(world, first).await;
    starts(world, second, 2).await;
}

/// Eight devices, which make three pairs that agree on `root`.
fn uneven_roots(node: &str) -> SliceBuilder {
    slice(node, 8).each(|index| json!({"attributes": {"root": {"int": index / 3}}}))
}

#[tokio::test]
async fn gangs_whose_devices_must_match_run_in_turn() {
    let world = &start(World::setup()).await;
    add_node_with(world, uneven_roots("node")).await;
    both_run_in_turn(world, devices(2).matching("root"), 2).await;
}

#[tokio::test]
async fn gangs_on_partitions_of_one_device_run_in_turn() {
    let world = &start_newer(World::setup()).await;
    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let partitions = slice("node", 6)
        .spec(json!({"sharedCounters": [{"name": "card", "counters": memory("60Gi")}]}))
        .each(|_| json!({"consumesCounters": [{"counterSet": "card", "counters": memory("20Gi")}]}));
    add_node_with(world, partitions).await;
    both_run_in_turn(world, devices(1), 1).await;
}

#[tokio::test]
async fn gangs_on_shares_of_one_device_run_in_turn() {
    let world = &start_newer(World::setup()).await;
    let shareable = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "60Gi"}}});
    add_node_with(world, slice("node", 1).each(|_| shareable.clone())).await;
    both_run_in_turn(world, devices(1).merge(json!({"capacity": {"requests": {"memory": "20Gi"}}})), 1).await;
}

#[tokio::test]
async fn a_second_attempt_on_the_same_devices_waits_for_the_first_and_says_so() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 8).each(|_| json!({"attributes": {"root": {"int": 0}}}))).await;
    world.apply(devices(2).matching("root").template("pair")).await;
    submit_half_ready(world, &claiming("stuck", 2, "pair").spec(json!({"maxScheduleTime": "1h"}))).await;
    until_allocated(world, "stuck", 2).await;
    world.apply(claiming("next", 2, "pair")).await;
    waits(world, "next", "DevicesBusy", "default/stuck").await;
    assert_eq!(allocated(world, "next").await.len(), 0);

    world.force_delete("Pod", "stuck-1").await;
    starts(world, "next", 2).await;
}
