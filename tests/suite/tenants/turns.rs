//! Neither a class, a replacement nor an old PodGroup takes a turn that was not earned.

use chrono::Utc;

use super::*;
use crate::sharing::{are_evicted, lingering, nobody_is_evicted};

fn in_class(gang: GangBuilder, class: &str) -> GangBuilder {
    gang.each(|pod| pod.priority_class(class))
}

/// Submits a gang that must wait for room, and lets the second pass, since creation times have no finer grain.
async fn join_the_line(world: &World, gang: GangBuilder) {
    let group = gang.pod_group();
    let name = format!("{}/{}", text(&group["metadata"]["namespace"]), name_of(&group));
    world.apply(gang).await;
    is_in_line(world, &name).await;
    let second = Utc::now().timestamp();
    world.eventually("a second has passed", async || Utc::now().timestamp() > second).await;
}

async fn is_in_line(world: &World, group: &str) {
    world.wait_for("PodGroup", group, "is in line", |it| it["status"]["queuePosition"].is_number()).await;
}

#[tokio::test]
async fn a_system_class_that_the_members_lack_keeps_no_room_idle() {
    let (world, tenant) = &start(4).await;
    world.apply(priority_class("high", 1000)).await;
    tenant.create(pod("tiny").gpus(1)).await;
    lands(world, "tiny").await;
    tenant.create(gpu_gang("whole", 4).spec(json!({"priorityClassName": "system-node-critical"}))).await;
    is_in_line(world, "whole").await;

    world.apply(in_class(gpu_gang("other/urgent", 3), "high")).await;
    starts(world, "other/urgent", 3).await;
    assert_eq!((world.bound("whole").await, world.phase("Pod", "tiny").await.as_str()), (0, "Running"));
}

#[tokio::test]
async fn a_queue_caps_the_priority_of_its_gangs_for_order_and_for_evicting() {
    let (world, tenant) = &start(1).await;
    world.apply(json!([priority_class("usual", 10), priority_class("high", 1000)])).await;
    set_queue(world, "capped", json!({"maxPriority": 10})).await;
    let capped = |name, class| queued(in_class(gpu_gang(name, 1), class), "capped");
    run(world, capped("first", "usual").each(lingering)).await;
    join_the_line(world, capped("other/older", "usual")).await;
    tenant.create(capped("pushy", "high").spec(json!({"priorityClassName": "high"}))).await;
    is_in_line(world, "pushy").await;
    nobody_is_evicted(world).await;

    tenant.delete("Pod", "first-0").await;
    starts(world, "other/older", 1).await;
    stays_unbound(world, "pushy").await;
    assert_eq!(ask(world, &["queue"]).await["queues"][0]["maxPriority"], 10);
    assert!(world.operations("/").await.1.contains("priority up to 10"));
}

#[tokio::test]
async fn under_a_cap_the_pod_groups_own_class_counts_for_evicting() {
    let (world, tenant) = &start(2).await;
    world.apply(priority_class("high", 1000)).await;
    set_queue(world, "team", json!({})).await;
    run(world, queued(gpu_gang("low", 2), "team").each(lingering)).await;
    tenant.create(queued(gpu_gang("urgent", 2), "team").spec(json!({"priorityClassName": "high"}))).await;
    waits(world, "urgent", "InsufficientResources", "").await;
    nobody_is_evicted(world).await;

    set_queue(world, "team", json!({"maxPriority": 100})).await;
    are_evicted(world, 2, "evicted for gang default/urgent: its priority, 100, is above 0").await;
    starts(world, "urgent", 2).await;
}

#[tokio::test]
async fn a_replacement_that_asks_for_more_than_was_lost_waits_its_turn() {
    let (world, tenant) = &start(8).await;
    let tiny = gang("tiny", 2).cpu_each("10m");
    tenant.create(&tiny).await;
    world.wait_for_phase("PodGroup", "tiny", "Running").await;
    run(world, gang("first", 1).gpus_each(8)).await;
    join_the_line(world, gang("other/older", 1).gpus_each(8)).await;

    tenant.delete("Pod", "tiny-1").await;
    tenant.create(tiny.member(2).gpus(8)).await;
    is_in_line(world, "tiny").await;
    world.force_delete("Pod", "first-0").await;
    starts(world, "other/older", 1).await;
    assert_eq!(world.bound("tiny").await, 1);
}

#[tokio::test]
async fn a_reused_pod_group_is_as_old_as_this_runs_wait() {
    for restarts in [false, true] {
        let (world, tenant) = &mut start(1).await;
        let reused = gpu_gang("reused", 1);
        tenant.create(&reused).await;
        world.wait_for_phase("PodGroup", "reused", "Running").await;
        tenant.delete("Pod", "reused-0").await;
        run(world, gpu_gang("first", 1)).await;
        join_the_line(world, gpu_gang("other/older", 1)).await;

        tenant.create(reused.member(1)).await;
        is_in_line(world, "reused").await;
        if restarts {
            world.restart_muster().await;
        }
        world.force_delete("Pod", "first-0").await;
        starts(world, "other/older", 1).await;
        assert_eq!(world.bound("reused").await, 0);
    }
}
