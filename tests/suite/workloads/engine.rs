//! Failures, disruptions and restarts.

use std::time::Duration;

use super::*;
use crate::harness::{node, node_of, pod, requests};

#[tokio::test]
async fn failures_are_counted_across_a_restart() {
    let mut world = World::start().await;
    world.add_node("node", node().gpus(2)).await;
    let policy = workers(json!({"restartPolicy": "ExitCode"}));
    world.apply(flapp("oom", 2, merged(policy, json!({"backoffLimit": 2})))).await;
    world.app_reaches("oom", "Running").await;
    world.exit("oom-leader-worker-0-0", 137).await;
    world.wait_for_phase("Pod", "oom-leader-worker-0-1", "Running").await;
    world.kill_muster();
    world.exit("oom-leader-worker-0-1", 137).await;
    world.restart_muster().await;
    world.is_left_with("oom", "Pod", &["oom-leader-worker-0-2", "oom-leader-worker-1-0"]).await;
    world.exit("oom-leader-worker-0-2", 137).await;
    let app = world.app_reaches("oom", "Failed").await;
    assert_eq!(
        (&app["status"]["failures"], &condition(&app, "Failed")["reason"]),
        (&json!(3), &json!("BackoffLimitExceeded"))
    );

    // It needs the GPUs that the first one had.
    world.apply(flapp("next", 2, json!({}))).await;
    world.app_reaches("next", "Running").await;
}

#[tokio::test]
async fn a_permanent_failure_ends_the_app_at_once() {
    let world = World::start().await;
    world.add_node("node", node().gpus(2)).await;
    let policy = workers(json!({"restartPolicy": "ExitCode"}));
    world.apply(flapp("bug", 2, merged(policy, json!({"cleanPodPolicy": "None"})))).await;
    world.app_reaches("bug", "Running").await;
    world.exit("bug-leader-worker-0-0", 1).await;
    assert_eq!(world.app_reaches("bug", "Failed").await["status"]["failures"], 1);
    world.has_event("FLApp", "bug", "PermanentExitCode", "exited with code 1").await;
    assert_eq!(world.made_for("bug", "Pod").await, ["bug-leader-worker-0-0", "bug-leader-worker-1-0"]);
    assert_eq!(world.made_for("bug", "Service").await.len(), 2);
}

#[tokio::test]
async fn shutdown_node_loss_and_eviction_send_a_workload_back_to_the_queue() {
    let world = World::start().await;
    world.add_nodes("node", 3, node().gpus(1)).await;
    let intolerant = merged(workers(json!({"restartPolicy": "Never"})), json!({"backoffLimit": 0}));
    world.apply(flapp("a", 2, intolerant)).await;
    let runs_again = async |requeues: u32| {
        let holds =
            |app: &Value| app["status"]["requeues"] == requeues && app["status"]["appState"] == "FLStateRunning";
        assert_eq!(world.wait_for("FLApp", "a", "runs again", holds).await["status"]["failures"], 0);
    };
    runs_again(0).await;

    world.kubelet().shut_down("a-leader-worker-0-0").await.unwrap();
    runs_again(1).await;
    world.has_event("FLApp", "a", "Requeued", "TerminationByKubelet").await;

    // What the pod garbage collector does, in its own time, once a node is gone.
    let pod = world.get("Pod", "a-leader-worker-1-0").await;
    world.delete("Node", node_of(&pod).unwrap()).await;
    world.force_delete("Pod", "a-leader-worker-1-0").await;
    runs_again(2).await;

    // What preemption does to a whole gang, with only one place to come back to.
    let pods = world.members("flapp-a").await;
    let node = node_of(&pods[0]).unwrap();
    world.patch("Node", node, json!({"spec": {"unschedulable": true}})).await;
    world.kubelet().keep_terminating("a-");
    for pod in &pods {
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"});
        world.patch_status("Pod", name_of(pod), json!({"status": {"conditions": [mark]}})).await;
        world.delete("Pod", name_of(pod)).await;
    }
    world.kubelet().let_terminate("a-");
    world.is_left_with("a", "Pod", &["a-leader-worker-0-2", "a-leader-worker-1-2"]).await;
    world.holds_back("FLApp", "a", 2).await;
    world.app_reaches("a", "New").await;
    world.patch("Node", node, json!({"spec": {"unschedulable": false}})).await;
    runs_again(3).await;
}

#[tokio::test]
async fn a_release_sends_a_workload_back_to_the_queue() {
    let world = World::setup().with_proxy().start().await;
    world.add_nodes("node", 3, node().gpus(1)).await;
    // One member cannot be bound in time, so the scheduler releases the other.
    let refusal = world.proxy().fail(requests("create", "pods/binding").named("half-worker-1"), 500);
    let policy = json!({"runPolicy": {"backoffLimit": 0, "schedulingPolicy": {"scheduleTimeoutSeconds": 3}}});
    world.apply(training("TFJob", "half", json!({"Worker": {"replicas": 2, "restartPolicy": "Never"}}), policy)).await;
    let is_replacement = |pod: &Value| pod["metadata"]["annotations"]["muster.dev/replica-attempt"] != "0";
    world.wait_for("Pod", "half-worker-0", "is replaced", is_replacement).await;
    let marks = requests("patch", "pods/status").named("half-worker-0");
    assert!(world.proxy().seen(marks).iter().any(|seen| seen.body.to_string().contains("GangReleased")));
    refusal.lift();
    let job =
        world.wait_for("TFJob", "half", "runs", |job| job["status"]["replicaStatuses"]["Worker"]["active"] == 2).await;
    assert!(condition(&job, "Failed").is_null(), "{job}");
    world.eventually("it runs whole", async || world.running("tfjob-half").await == 2).await;
}

#[tokio::test]
async fn a_result_outlives_its_pod() {
    let mut world = World::setup().with_proxy().start().await;
    world.add_node("node", node().gpus(4)).await;
    for (name, size) in [("done", 1), ("half", 2)] {
        world.apply(flapp(name, size, json!({}))).await;
        world.app_reaches(name, "Running").await;
    }
    world.kill_muster();
    for pod in ["done-leader-worker-0-0", "half-leader-worker-0-0"] {
        world.exit(pod, 0).await;
        world.delete("Pod", pod).await;
    }
    world.proxy().forget();
    world.restart_muster().await;
    world.app_reaches("done", "Complete").await;
    world.is_left_with("half", "Pod", &["half-leader-worker-1-0"]).await;
    world.delete("PodGroup", "flapp-done").await;
    let creates_none = async || world.proxy().count(requests("create", "pods")) == 0;
    world.consistently(Duration::from_secs(1), "finished work does not run again", creates_none).await;

    // The rest of a gang that has partly succeeded can still be placed.
    world.delete("Pod", "half-leader-worker-1-0").await;
    world.wait_for_phase("Pod", "half-leader-worker-1-1", "Running").await;
}

#[tokio::test]
async fn cleanup_frees_pods_without_muster() {
    let mut world = World::start().await;
    world.add_node("node", node().gpus(4)).await;
    for name in ["done", "left"] {
        world.apply(flapp(name, 1, json!({}))).await;
        world.app_reaches(name, "Running").await;
    }
    world.exit("done-leader-worker-0-0", 0).await;
    world.is_left_with("done", "Pod", &[]).await;

    world.stop_muster().await;
    world.delete("FLApp", "left").await;
    world.wait_for_phase("Pod", "left-leader-worker-0-0", "Failed").await;
    let gates = json!([{"name": "muster.dev/waiting"}, {"name": "example.com/other"}]);
    world.apply(pod("gated").spec(json!({"schedulingGates": gates}))).await;
    let output = world.run_muster(&["cleanup"]).await;
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "Removed the finalizer muster.dev/record-result from 1 pod.\n\
         Removed the scheduling gate muster.dev/waiting from 1 pod.\n\
         Removed the marks for autoscalers from 1 pod and 0 nodes.\n"
    );
    assert_eq!(world.get("Pod", "gated").await["spec"]["schedulingGates"], json!([{"name": "example.com/other"}]));
    world.is_left_with("left", "Pod", &[]).await;
}

#[tokio::test]
async fn a_name_used_again_inherits_nothing_even_with_a_slow_watch_and_lost_replies() {
    let world = World::setup().with_proxy().start().await;
    world.add_node("node", node().gpus(4)).await;
    let _slow = world.proxy().delay_events("pods", Duration::from_millis(500));
    let _lost = world.proxy().fail_reply(requests("create", "pods").when(|seen| !seen.dry_run).times(1), 500);
    world.apply(flapp("a", 2, json!({}))).await;
    world.app_reaches("a", "Running").await;
    world.exit("a-leader-worker-0-0", 0).await;
    world.wait_for("Pod", "a-leader-worker-0-0", "is recorded", |pod| pod["metadata"]["finalizers"].is_null()).await;
    assert_eq!(world.made_for("a", "Pod").await.len(), 2);

    world.kubelet().keep_terminating("a-");
    world.delete("FLApp", "a").await;
    let second = world.apply(flapp("a", 2, json!({}))).await.remove(0);
    assert!(world.says("FLApp", "a", "Scheduled", "NameInUse").await.contains("a-leader-worker-"));
    world.kubelet().let_terminate("a-");
    let app = world.app_reaches("a", "Running").await;
    assert_eq!(app["status"]["flReplicaStatus"]["Worker"]["succeeded"], json!({}));
    let pods = world.members("flapp-a").await;
    let owners: Vec<_> = pods.iter().map(|pod| &pod["metadata"]["ownerReferences"][0]["uid"]).collect();
    assert_eq!(owners, [&second["metadata"]["uid"]; 2]);
}
