//! The local cluster and its simulated kubelet, with no Muster involved.

pub mod reports;

use std::time::{Duration, Instant};

use muster::sandbox::kubelet::script;

use crate::harness::*;

const A_MOMENT: Duration = Duration::from_millis(500);

/// Only an API server and the kubelet. Pods are created already bound.
async fn bare_world() -> World {
    World::setup().without_muster().without_scheduler().without_controllers().start().await
}

fn container(pod: &Value, index: usize) -> &Value {
    &pod["status"]["containerStatuses"][index]
}

fn exit_code(pod: &Value, index: usize) -> &Value {
    &container(pod, index)["state"]["terminated"]["exitCode"]
}

#[tokio::test]
async fn a_job_is_scheduled_runs_and_is_collected_with_what_it_owns() {
    let world = World::setup().without_muster().start().await;
    world.add_node("tainted", node().gpus(8).taint("reserved", "yes", "NoSchedule")).await;
    world.add_nodes("gpu", 2, node().gpus(4)).await;
    let train = gang("train", 2).gpus_each(4).each(|pod| pod.run_for("200ms"));

    let job = world.apply(train.job()).await.remove(0);
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": job["metadata"]["uid"]});
    world.apply(train.merge(json!({"metadata": {"ownerReferences": [owner]}})).pod_group()).await;

    world.wait_for("Job", "train", "is complete", |job| condition(job, "Complete")["status"] == "True").await;
    let members = world.members("train").await;
    assert!(members.len() == 2 && members.iter().all(|pod| node_of(pod).unwrap().starts_with("gpu-")));
    assert!(world.kubectl(&["get", "podgroups"]).await.contains("train"));

    world.delete("Job", "train").await;
    world.wait_until_gone("PodGroup", "train").await;
    world.eventually("the pods are gone", async || world.list("Pod").await.is_empty()).await;
}

#[tokio::test]
async fn pods_end_on_cue() {
    let world = bare_world().await;
    let kubelet = world.kubelet();
    let two = json!({
        "initContainers": [{"name": "setup", "image": "none"}],
        "containers": [{"name": "main", "image": "none"}, {"name": "helper", "image": "none"}],
    });
    for name in ["good", "bad", "drained", "pair"] {
        world.apply(pod(name).on_node("node").spec(two.clone())).await;
    }

    let running = world.wait_for_phase("Pod", "good", "Running").await;
    assert_eq!(condition(&running, "Ready")["status"], "True");
    assert_eq!(running["status"]["initContainerStatuses"][0]["state"]["terminated"]["reason"], "Completed");

    kubelet.succeed("good").await.unwrap();
    assert_eq!(world.phase("Pod", "good").await, "Succeeded");
    assert!(kubelet.fail("good", 1).await.unwrap_err().to_string().contains("already ended"));

    kubelet.fail("bad", 42).await.unwrap();
    let bad = world.get("Pod", "bad").await;
    assert_eq!((phase_of(&bad), exit_code(&bad, 0)), ("Failed", &json!(42)));

    kubelet.shut_down("drained").await.unwrap();
    let drained = world.get("Pod", "drained").await;
    assert_eq!(phase_of(&drained), "Failed");
    assert_eq!(condition(&drained, "DisruptionTarget")["reason"], "TerminationByKubelet");

    kubelet.restart_container("pair", "helper", 3).await.unwrap();
    kubelet.exit_container("pair", "main", 0).await.unwrap();
    let pair = world.get("Pod", "pair").await;
    assert_eq!((phase_of(&pair), exit_code(&pair, 0)), ("Running", &json!(0)));
    assert_eq!(container(&pair, 1)["restartCount"], 1);
    assert_eq!(condition(&pair, "Ready")["status"], "False");
    kubelet.exit_container("pair", "helper", 0).await.unwrap();
    assert_eq!(world.phase("Pod", "pair").await, "Succeeded");
}

#[tokio::test]
async fn pods_can_be_kept_pending_and_terminating() {
    let world = bare_world().await;
    let kubelet = world.kubelet();
    kubelet.keep_pending("slow");
    kubelet.keep_terminating("slow");
    let finalizer = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    world.apply(pod("slow").on_node("node").merge(finalizer)).await;
    world.consistently(A_MOMENT, "it is Pending", async || world.phase("Pod", "slow").await == "Pending").await;
    kubelet.let_run("slow");
    world.wait_for_phase("Pod", "slow", "Running").await;
    world.delete("Pod", "slow").await;
    world.consistently(A_MOMENT, "it runs on", async || world.phase("Pod", "slow").await == "Running").await;
    kubelet.let_terminate("slow");
    assert_eq!(exit_code(&world.wait_for_phase("Pod", "slow", "Failed").await, 0), 143);
    world.patch("Pod", "slow", json!({"metadata": {"finalizers": null}})).await;
    world.wait_until_gone("Pod", "slow").await;
}

#[tokio::test]
async fn pods_follow_their_annotations() {
    let world = bare_world().await;
    let crashing = |name| pod(name).on_node("node").run_for("100ms").annotation(script::EXIT_CODE, "7");
    world.apply(crashing("once")).await;
    world.apply(crashing("again").spec(json!({"restartPolicy": "OnFailure"}))).await;
    world.apply(pod("typo").on_node("node").run_for("soon")).await;
    let start = Instant::now();
    let slow = pod("slow").on_node("node").annotation(script::START_AFTER, "500ms");
    world.apply(slow.annotation(script::TERMINATE_AFTER, "500ms")).await;

    world.wait_for_phase("Pod", "slow", "Running").await;
    assert!(start.elapsed() >= A_MOMENT);
    let start = Instant::now();
    world.delete("Pod", "slow").await;
    world.wait_until_gone("Pod", "slow").await;
    assert!(start.elapsed() >= A_MOMENT);

    assert_eq!(exit_code(&world.wait_for_phase("Pod", "once", "Failed").await, 0), 7);
    let restarted = |pod: &Value| container(pod, 0)["restartCount"].as_u64() >= Some(2);
    assert_eq!(phase_of(&world.wait_for("Pod", "again", "has restarted twice", restarted).await), "Running");
    let typo = world.wait_for_phase("Pod", "typo", "Failed").await;
    assert!(typo["status"]["message"].as_str().unwrap().contains("run-for: \"soon\" is not a duration"));
}

#[tokio::test]
async fn the_kubelet_and_the_scheduler_carry_on_after_restarts() {
    let mut world = World::setup().without_muster().without_controllers().start().await;
    world.add_nodes("node", 200, node()).await;
    world.apply(pod("before")).await;
    world.wait_for_phase("Pod", "before", "Running").await;

    world.cluster.kill_api_server();
    assert!(world.cluster.objects().get("Pod", "before").await.is_err());
    world.restart_api_server().await;
    world.scheduler().restart().unwrap();

    assert_eq!(world.list("Node").await.len(), 200);
    world.apply(pod("after")).await;
    world.delete("Pod", "before").await;
    world.wait_for_phase("Pod", "after", "Running").await;
    world.wait_until_gone("Pod", "before").await;
}
