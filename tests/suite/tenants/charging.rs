//! What a bound pod is charged to, and was promised, is fixed when it binds.

use muster::api::names::{ADMITTED, ATTEMPT, GROUP, MAX_RUNTIME};

use super::*;
use crate::sharing::hinted;

/// Each team has a Queue for two of the node's eight GPUs.
async fn start_with_queues() -> (World, Tenant) {
    let (world, tenant) = start(8).await;
    for (name, namespace) in [("mine", "default"), ("theirs", "other")] {
        set_queue(&world, name, json!({"guaranteed": {GPU: 2}, "limit": {GPU: 2}, "namespaces": [namespace]})).await;
    }
    (world, tenant)
}

/// The GPUs that `mine` and `theirs` use.
async fn charges(world: &World) -> [f64; 2] {
    let metrics = world.metrics().await;
    ["mine", "theirs"].map(|queue| metrics.sum("muster_queue_used_resources", &[("queue", queue), ("resource", GPU)]))
}

async fn only_the_tenant_pays(world: &World, when: &str) {
    let what = format!("the tenant alone is charged {when}");
    world.consistently(2 * MOMENT, &what, async || charges(world).await == [2.0, 0.0]).await;
}

async fn has_a_status(world: &World, group: &str) {
    world.wait_for("PodGroup", group, "has a status", |it| !condition(it, "Scheduled").is_null()).await;
}

#[tokio::test]
async fn bound_members_stay_charged_to_the_queue_that_admitted_them() {
    let (world, tenant) = &mut start_with_queues().await;
    tenant.create(queued(gpu_gang("train", 2), "mine")).await;
    world.wait_for_phase("PodGroup", "train", "Running").await;
    only_the_tenant_pays(world, "at the start").await;

    tenant.delete("PodGroup", "train").await;
    only_the_tenant_pays(world, "without a PodGroup").await;
    tenant.create(queued(gang("train", 2), "theirs").pod_group()).await;
    has_a_status(world, "train").await;
    only_the_tenant_pays(world, "under a new PodGroup").await;
    tenant.patch("Pod", "train-0", json!({"metadata": {"labels": {GROUP: null}}})).await;
    tenant.create(queued(gang("decoy", 1), "theirs").pod_group()).await;
    tenant.patch("Pod", "train-1", json!({"metadata": {"labels": {GROUP: "decoy"}}})).await;
    has_a_status(world, "decoy").await;
    only_the_tenant_pays(world, "with other labels").await;
    world.restart_muster().await;
    only_the_tenant_pays(world, "after a restart").await;

    tenant.create(queued(gpu_gang("more", 1), "mine")).await;
    waits(world, "more", "QuotaExceeded", "Queue mine uses 2 of its limit of 2").await;
    world.apply(queued(gpu_gang("other/owed", 2), "theirs")).await;
    starts(world, "other/owed", 2).await;
    tenant.delete("Pod", "train-0").await;
    starts(world, "more", 1).await;
}

#[tokio::test]
async fn a_pod_that_muster_did_not_bind_charges_no_other_team() {
    let (world, tenant) = &start_with_queues().await;
    world.apply(queued(gpu_gang("other/first", 1), "theirs")).await;
    starts(world, "other/first", 1).await;
    let marks = world.get("Pod", "other/first-0").await["metadata"]["annotations"].take();

    let placed = || pod("placed").gpus(1).on_node("node");
    let foreign = placed().scheduler("volcano").merge(json!({"metadata": {"name": "foreign"}}));
    tenant.create(queued(gang("decoy", 1), "theirs").pod_group()).await;
    tenant.create(placed().group("decoy")).await;
    tenant
        .create(foreign.annotation(ATTEMPT, text(&marks[ATTEMPT])).annotation(ADMITTED, text(&marks[ADMITTED])))
        .await;
    world.wait_for_phase("Pod", "foreign", "Running").await;
    world.consistently(2 * MOMENT, "the other team pays for its own", async || charges(world).await[1] == 1.0).await;
    world.apply(queued(gpu_gang("other/second", 1), "theirs")).await;
    starts(world, "other/second", 1).await;
}

#[tokio::test]
async fn a_declared_run_time_cannot_be_stretched_after_the_start() {
    let (world, tenant) = &start(2).await;
    tenant.create(hinted(gpu_gang("train", 2), MAX_RUNTIME, "1h")).await;
    world.wait_for_phase("PodGroup", "train", "Running").await;
    let end = async || ask(world, &["queue"]).await["running"][0]["expectedEndTime"].take();
    let promised = end().await;
    assert!(promised.is_string());
    for value in [Some("100h"), None] {
        tenant.patch("PodGroup", "train", json!({"metadata": {"annotations": {MAX_RUNTIME: value}}})).await;
        assert_eq!(end().await, promised);
    }
}
