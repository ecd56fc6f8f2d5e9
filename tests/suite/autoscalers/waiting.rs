//! A gang that waits for quota or its turn buys no nodes, however it was declared.

use std::time::Duration;

use muster::api::names::{GROUP, MIN_MEMBER, QUEUE};
use muster::sandbox::loopback::Port;

use super::*;

const OVER_QUOTA: [&str; 4] = ["labelled", "annotated", "owned", "foreign"];

/// One GPU is free. `first` lacks only nodes, `second` is behind it, and the others are over their quota.
async fn submit(world: &World) {
    world.add_node("node", node().gpus(2)).await;
    world.apply(queue("team", json!({"limit": {"nvidia.com/gpu": 1}}))).await;
    world.wait_for("Queue", "team", "is ready", |queue| condition(queue, "Ready")["status"] == "True").await;
    world.apply(gpu_gang("running", 1)).await;
    starts(world, "running", 1).await;
    for name in ["first", "second"] {
        let gang = gpu_gang(name, 2).each(|pod| pod.label("app", name));
        world.apply(gang.pod_group()).await;
        world.wait_for_phase("PodGroup", name, "Pending").await;
        world.apply(gang.pods()).await;
        world.wait_for("PodGroup", name, "is in the queue", |it| it["status"]["queuePosition"].is_number()).await;
    }
    let member = |name: &str| pod(name).gpus(1).label("app", name).label(QUEUE, "team");
    let labelled = queued(gang("labelled", 2), "team").each(|_| member("labelled"));
    world.apply(labelled.pod_group()).await;
    world.wait_for_phase("PodGroup", "labelled", "Pending").await;
    world.apply(labelled.pods()).await;
    world.apply(gang("annotated", 2).each(|_| member("annotated")).annotation_only()).await;
    let mut owner = workload("Job", "owned", 2, member("owned"));
    owner["metadata"]["annotations"] = json!({GROUP: "owned", MIN_MEMBER: "2"});
    world.apply(owner).await;
    let form = "pod-group.scheduling.sigs.k8s.io";
    let foreign =
        member("foreign").label(&format!("{form}/name"), "foreign").label(&format!("{form}/min-available"), "2");
    world.apply(workload("Job", "foreign", 2, foreign)).await;
    for name in OVER_QUOTA {
        waits(world, name, "QuotaExceeded", "Queue team").await;
    }
    waits(world, "second", "Queued", "behind default/first").await;
}

/// The gangs that have a pod which `buys`, in order.
async fn buyers(world: &World, buys: fn(&Value) -> bool) -> Vec<String> {
    let pods = world.list("Pod").await;
    let mut all: Vec<String> =
        pods.iter().filter(|pod| buys(pod)).map(|pod| text(&pod["metadata"]["labels"]["app"]).into()).collect();
    all.dedup();
    all
}

async fn only_these_buy(world: &World, buys: fn(&Value) -> bool, gangs: &[&str]) {
    let is_tried = |pod: &Value| !condition(pod, "PodScheduled").is_null();
    let is_so = async || world.list("Pod").await.iter().all(is_tried) && buyers(world, buys).await == gangs;
    world.eventually(&format!("only {gangs:?} buy"), is_so).await;
}

#[tokio::test]
async fn with_a_class_only_the_first_gang_has_a_request_and_no_pod_triggers_a_scale_up() {
    let world = &provisioning(ATOMIC).start().await;
    submit(world).await;
    asks(world, "first", 1).await;
    only_these_buy(world, triggers_scale_up, &[]).await;
    assert_eq!(world.list(REQUEST).await.len(), 1);
}

#[tokio::test]
async fn with_the_webhook_their_pods_stay_gated() {
    let port = Port::claim().unwrap();
    let world = &crate::webhooks::start(World::setup(), &port).await;
    submit(world).await;
    only_these_buy(world, is_provisionable, &["first"]).await;
    world.add_node("more", node().gpus(1)).await;
    only_these_buy(world, is_provisionable, &["second"]).await;
}

#[tokio::test]
async fn without_either_their_pods_can_be_hidden_and_that_costs_no_writes_at_rest() {
    let world = &mut World::setup().with_proxy().serve_args(&["--hide-waiting-pods"]).start().await;
    submit(world).await;
    // No node has room for these, so kube-scheduler never asks Muster about them.
    world.apply(queued(gang("large", 2), "team").gpus_each(4).each(|pod| pod.label("app", "large"))).await;
    let is_hidden = |pod: &Value| condition(pod, "PodScheduled")["reason"] == "WaitingInQueue";
    world.eventually("they are hidden", async || world.members("large").await.iter().all(is_hidden)).await;
    only_these_buy(world, is_provisionable, &["first"]).await;
    is_told(world, "labelled-0", "Queue team uses 0 of its limit of 1").await;
    let is_quiet = async || {
        world.proxy().forget();
        tokio::time::sleep(Duration::from_secs(3)).await;
        let writes = ["pods", "pods/status", "nodes"].map(|kind| world.proxy().count(requests("write", kind)));
        writes == [0; 3] && buyers(world, is_provisionable).await == ["first"]
    };
    world.eventually("nothing is written", is_quiet).await;
    crate::install::diagnose(world, &[]).await.has("scheduler", "ok", "calls Muster");

    world.apply(queue("team", json!({"limit": {"nvidia.com/gpu": 100}}))).await;
    world.eventually("with quota it is seen", async || world.members("large").await.iter().all(is_provisionable)).await;
    world.apply(queue("team", json!({"limit": {"nvidia.com/gpu": 1}}))).await;
    world.add_node("more", node().gpus(1)).await;
    starts(world, "first", 2).await;
    world.eventually("they are hidden again", async || world.members("large").await.iter().all(is_hidden)).await;
    world.stop_muster().await;
    printed(world, &["cleanup"]).await;
    assert!(!world.list("Pod").await.iter().any(is_hidden));
}
