//! A release or an eviction is carried through, whatever else has happened to the gang.

use muster::api::names::EVICTED;

use super::*;
use crate::gangs::steps::priority_class;
use crate::sharing::queues::{queue, queued};

/// Cuts the gang's commit short, and deletes an object that the gang names.
async fn is_released_without(setup: Setup, needed: Value, gang: GangBuilder, restarts: bool) {
    let world = &mut setup.without_controllers().with_proxy().start().await;
    add_pool(world, "main", 2).await;
    world.apply(&needed).await;
    let _fault = half_bind(world, world.proxy(), &gang.spec(json!({"maxScheduleTime": "8s"}))).await;
    if restarts {
        world.kill_muster();
    }
    world.delete(needed["kind"].as_str().unwrap(), name_of(&needed)).await;
    assert_eq!(world.bound("half").await, 1);
    if restarts {
        world.restart_muster().await;
    }
    until_bound(world, "half", 0).await;
    assert!(world.exists("Pod", "half-1").await);
}

both_ways!(a_half_bound_gang_is_released_although_its_queue_is_gone);
async fn a_half_bound_gang_is_released_although_its_queue_is_gone(setup: Setup) {
    is_released_without(setup, queue("team", json!({})), queued(gang_in("main", "half", 2), "team"), false).await;
}

both_ways!(a_half_bound_gang_is_released_although_its_class_is_gone);
async fn a_half_bound_gang_is_released_although_its_class_is_gone(setup: Setup) {
    let gang = gang_in("main", "half", 2).spec(json!({"priorityClassName": "high"}));
    is_released_without(setup, priority_class("high", 100), gang, false).await;
}

both_ways!(a_restart_releases_a_half_bound_gang_whose_queue_went_meanwhile);
async fn a_restart_releases_a_half_bound_gang_whose_queue_went_meanwhile(setup: Setup) {
    is_released_without(setup, queue("team", json!({})), queued(gang_in("main", "half", 2), "team"), true).await;
}

both_ways!(a_restart_finishes_an_eviction_whose_conditions_were_reset);
async fn a_restart_finishes_an_eviction_whose_conditions_were_reset(setup: Setup) {
    let world = &mut setup.without_controllers().start().await;
    add_pool(world, "main", 4).await;
    for (name, members) in [("victim", 3), ("bystander", 1)] {
        world.apply(gang_in("main", name, members)).await;
        world.wait_for_phase("PodGroup", name, "Running").await;
    }

    world.kill_muster();
    let mark = json!({"metadata": {"annotations": {EVICTED: "evicted for gang default/high"}}});
    assert!(condition(&world.patch("Pod", "victim-1", mark).await, "DisruptionTarget").is_null());
    world.restart_muster().await;
    until_bound(world, "victim", 0).await;
    assert_eq!(world.running("bystander").await, 1);
}
