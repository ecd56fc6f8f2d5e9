//! ResourceQuotas, LimitRanges and admission.

use std::time::Duration;

use super::*;
use crate::harness::{node, requests};

fn core(kind: &str, name: &str, spec: Value) -> Value {
    workload("v1", kind, name, spec)
}

#[tokio::test]
async fn two_workloads_never_hold_half_a_quota_each() {
    let world = World::setup().with_proxy().start().await;
    world.add_node("node", node().gpus(8)).await;
    world.apply(core("ResourceQuota", "gpus", json!({"hard": {"requests.nvidia.com/gpu": 4}}))).await;
    world.wait_for("ResourceQuota", "gpus", "is counted", |quota| quota["status"]["used"].is_object()).await;
    tokio::join!(world.apply(flapp("a", 3, json!({}))), world.apply(flapp("b", 3, json!({}))));

    world.eventually("one runs", async || world.running("flapp-a").await + world.running("flapp-b").await == 3).await;
    let (first, second) = if world.running("flapp-a").await == 3 { ("a", "b") } else { ("b", "a") };
    assert!(world.says("FLApp", second, "Scheduled", "QuotaExceeded").await.contains("ResourceQuota gpus"));
    world.has_event("FLApp", second, "QuotaExceeded", "ResourceQuota gpus").await;
    let created = || world.proxy().count(requests("create", "pods").when(|seen| !seen.dry_run));
    world.consistently(Duration::from_secs(1), "the other creates no pod", async || created() == 3).await;

    for name in [first, second] {
        world.app_reaches(name, "Running").await;
        for index in 0..3 {
            world.exit(&format!("{name}-leader-worker-{index}-0"), 0).await;
        }
        world.app_reaches(name, "Complete").await;
    }
}

#[tokio::test]
async fn pods_are_sized_as_admitted() {
    let world = World::setup().with_proxy().start().await;
    world.add_node("node", node().cpu(4).gpus(3)).await;
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": 1}}]});
    world.apply(core("LimitRange", "defaults", limits)).await;
    world.apply(core("ResourceQuota", "cpu", json!({"hard": {"requests.cpu": 5}}))).await;
    world.wait_for("ResourceQuota", "cpu", "is counted", |quota| quota["status"]["used"].is_object()).await;

    // A limit of 3 is a request of 3, whatever the LimitRange's default.
    world.apply(flapp("big", 2, workers(json!({"template": template(json!({"limits": {"cpu": 3}}))})))).await;
    assert!(world.says("FLApp", "big", "Scheduled", "QuotaExceeded").await.contains("needs 6 of requests.cpu"));
    world.delete("ResourceQuota", "cpu").await;
    world.holds_back("FLApp", "big", 2).await;
}

#[tokio::test]
async fn a_partly_refused_set_of_pods_is_taken_back() {
    let world = World::setup().with_proxy().start().await;
    world.add_node("node", node().cpu(4).gpus(3)).await;
    let last_pod = requests("create", "pods").named("picky-worker-0-1").when(|seen| !seen.dry_run);
    let refusal = world.proxy().fail(last_pod, 403);
    world.apply(hyperqueue("picky", 3, json!({}))).await;
    world.says("Hyperqueue", "picky", "Scheduled", "CreateRefused").await;
    world.is_left_with("picky", "Pod", &[]).await;
    refusal.lift();
    assert_eq!(world.wait_for_phase("Hyperqueue", "picky", "Running").await["status"]["failures"], 0);
}
