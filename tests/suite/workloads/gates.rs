//! The scheduling gate on the pods that Muster creates.

use super::*;
use crate::harness::{node, pod, requests};

/// Every waiting gang is gated, and so many of the four GPUs of the only node are taken.
async fn start(taken: u32) -> World {
    let world = World::setup().without_controllers().with_proxy().serve_args(&["--ungated-gangs=0"]).start().await;
    world.add_node("node", node().gpus(4)).await;
    world.apply(pod("occupant").gpus(taken).on_node("node")).await;
    // Once this has run, the core knows the node and its occupant.
    world.apply(training("TFJob", "first", json!({"Worker": {}}), json!({}))).await;
    world.wait_for_phase("Pod", "first-worker-0", "Running").await;
    world
}

#[tokio::test]
async fn a_gang_that_has_room_is_created_without_the_gate() {
    let world = start(0).await;
    // Three pods like its master would not fit.
    let types = json!({"Master": {"gpus": 2}, "Worker": {"replicas": 2, "gpus": 1}});
    world.kubelet().keep_pending("fits-");
    world.apply(training("PyTorchJob", "fits", types, json!({}))).await;
    world.eventually("it is bound", async || world.bound("pytorchjob-fits").await == 3).await;
    let gated = || requests("create", "pods").when(|seen| seen.body["spec"]["schedulingGates"].is_array());
    assert_eq!(world.proxy().count(gated()), 0);
}

#[tokio::test]
async fn a_gang_that_lacks_room_is_created_behind_the_gate() {
    let world = start(4).await;
    // Any number of pods like its master would. One of its workers is an extra.
    let types = json!({"Master": {}, "Worker": {"replicas": 2, "gpus": 1}});
    let partial = json!({"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}});
    world.apply(training("PyTorchJob", "waits", types, partial)).await;
    world.holds_back("PyTorchJob", "waits", 3).await;
    for pod in world.members("pytorchjob-waits").await {
        assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "muster.dev/waiting"}]));
    }
    world.add_node("more", node().gpus(1)).await;
    world.eventually("it starts", async || world.running("pytorchjob-waits").await == 2).await;
    world.add_node("last", node().gpus(1)).await;
    world.eventually("the extra joins", async || world.running("pytorchjob-waits").await == 3).await;
}

#[tokio::test]
async fn a_gang_that_lacks_quota_is_created_behind_the_gate() {
    let world = start(1).await;
    // There is room for both jobs, but not in their queue.
    let queue = |gpus: u32| json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": {"limit": {GPU: gpus}}});
    let queued = |name: &str, replicas: u32| {
        let job = training("TFJob", name, json!({"Worker": {"replicas": replicas, "gpus": 1}}), json!({}));
        merged(job, json!({"metadata": {"labels": {"muster.dev/queue": "team"}}}))
    };
    world.apply(queue(2)).await;
    world.apply(queued("within", 1)).await;
    world.wait_for_phase("Pod", "within-worker-0", "Running").await;
    world.apply(queued("beyond", 2)).await;
    world.holds_back("TFJob", "beyond", 2).await;
    for pod in world.members("tfjob-beyond").await {
        assert_eq!(pod["spec"]["schedulingGates"], json!([{"name": "muster.dev/waiting"}]));
    }
    world.apply(queue(3)).await;
    world.eventually("it starts with the quota", async || world.running("tfjob-beyond").await == 2).await;
}
