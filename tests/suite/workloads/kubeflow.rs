//! PyTorchJobs and TFJobs. A test of both kinds runs them side by side if they ask for no GPU.

use std::time::Duration;

use futures::future::join_all;

use super::*;
use crate::harness::{node, node_of, phase_of};

const KUEUE_QUEUE: &str = "kueue.x-k8s.io/queue-name";

fn run_policy(policy: Value) -> Value {
    json!({ "runPolicy": policy })
}

/// Pods and Services do not have the kind in their names.
fn name_for(kind: &str, case: &str) -> String {
    format!("{}-{case}", &kind.to_lowercase()[..2])
}

fn group_of(kind: &str, name: &str) -> String {
    format!("{}-{name}", kind.to_lowercase())
}

impl World {
    /// Waits until the job's last condition, which `kubectl get` shows as its state, is this one and true.
    async fn job_is(&self, kind: &str, name: &str, state: &str) -> Value {
        let holds = |job: &Value| {
            let last = job["status"]["conditions"].as_array().and_then(|all| all.last());
            last.is_some_and(|last| last["type"] == state && last["status"] == "True")
        };
        let job = self.wait_for(kind, name, &format!("is {state}"), holds).await;
        assert_eq!(
            condition(&job, state)["reason"],
            if state == "Invalid" { "InvalidSpec".into() } else { format!("{kind}{state}") }
        );
        job
    }

    async fn has_active(&self, kind: &str, name: &str, workers: u32) -> Value {
        let holds = |job: &Value| job["status"]["replicaStatuses"]["Worker"]["active"] == workers;
        self.wait_for(kind, name, &format!("has {workers} active workers"), holds).await
    }

    async fn runs_again(&self, pod: &str, attempt: u32) {
        let is_it =
            |pod: &Value| pod["metadata"]["annotations"]["muster.dev/replica-attempt"] == attempt.to_string().as_str();
        self.wait_for("Pod", pod, "is replaced and runs", |pod| is_it(pod) && phase_of(pod) == "Running").await;
    }
}

#[tokio::test]
async fn a_pytorchjob_starts_whole_survives_a_restart_succeeds_and_can_be_created_again() {
    runs_through_its_life("PyTorchJob").await;
}

#[tokio::test]
async fn a_tfjob_starts_whole_survives_a_restart_succeeds_and_can_be_created_again() {
    runs_through_its_life("TFJob").await;
}

async fn runs_through_its_life(kind: &str) {
    let mut world = World::start().await;
    let name = &name_for(kind, "job");
    let pod = |replica: &str| format!("{name}-{replica}");
    let on_its_pool = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": name}}});
    let replica = |count: u32| json!({"replicas": count, "gpus": 1, "template": on_its_pool});
    let job = training(kind, name, json!({"Master": replica(1), "Worker": replica(2)}), json!({}));
    world.add_node(name, node().gpus(2)).await;
    let written = world.apply(job.clone()).await.remove(0);
    world.holds_back(kind, name, 3).await;
    world.job_is(kind, name, "Created").await;

    world.patch_status("Node", name, json!({"status": {"allocatable": {GPU: "3"}, "capacity": {GPU: "3"}}})).await;
    world.has_active(kind, name, 2).await;
    assert_eq!(world.job_is(kind, name, "Running").await["spec"], written["spec"], "defaults stay in memory");
    assert_eq!(world.made_for(name, "Service").await, ["master-0", "worker-0", "worker-1"].map(pod));
    let uids = async |world: &World| -> Vec<Value> {
        world.members(&group_of(kind, name)).await.iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
    };
    let first = uids(&world).await;
    world.restart_muster().await;
    world.exit(&pod("master-0"), 0).await;
    world.kubectl(&["wait", "--for=condition=Succeeded", "--timeout=60s", kind, name]).await;
    let status = &world.job_is(kind, name, "Succeeded").await["status"];
    assert_eq!(status["replicaStatuses"]["Worker"]["succeeded"], 2);
    assert_eq!(uids(&world).await, first, "by default every pod stays");
    world.wait_for_phase("PodGroup", &group_of(kind, name), "Finished").await;
    assert!(world.kubectl(&["get", kind, name]).await.contains("Succeeded"));

    world.delete(kind, name).await;
    world.apply(merged(job, json!({"spec": run_policy(json!({"ttlSecondsAfterFinished": 1}))}))).await;
    world.has_active(kind, name, 2).await;
    assert!(uids(&world).await.iter().all(|uid| !first.contains(uid)));
    world.exit(&pod("master-0"), 0).await;
    world.wait_until_gone(kind, name).await;
}

async fn start_with_a_node() -> World {
    let world = World::setup().without_controllers().start().await;
    world.add_node("node", node()).await;
    world
}

/// Runs a job of a master and a worker. Returns the names of the worker and of the job.
async fn run(world: &World, kind: &str, case: &str, restart: &str, policy: Value) -> (String, String) {
    let (name, replica) = (name_for(kind, case), json!({"restartPolicy": restart}));
    world.apply(training(kind, &name, json!({"Master": replica, "Worker": replica}), run_policy(policy))).await;
    world.has_active(kind, &name, 1).await;
    world.job_is(kind, &name, "Running").await;
    (format!("{name}-worker-0"), name)
}

/// Waits until the job fails for this reason, and returns its count of failed workers.
async fn fails(world: &World, kind: &str, name: &str, why: &str) -> Value {
    let job = world.job_is(kind, name, "Failed").await;
    assert!(condition(&job, "Failed")["message"].as_str().unwrap().contains(why), "{}", job["status"]);
    assert!(job["status"]["completionTime"].is_string() && condition(&job, "Running")["status"] != "True");
    job["status"]["replicaStatuses"]["Worker"]["failed"].clone()
}

#[tokio::test]
async fn with_no_restarts_a_disruption_is_survived_and_a_failure_is_not() {
    let world = &start_with_a_node().await;
    let case = async |kind| {
        let (worker, name) = run(world, kind, "never", "Never", json!({"backoffLimit": 0})).await;
        world.kubelet().shut_down(&worker).await.unwrap();
        world.runs_again(&worker, 1).await;
        world.delete("Pod", &worker).await;
        world.runs_again(&worker, 2).await;
        world.exit(&worker, 137).await;
        assert_eq!(fails(world, kind, &name, "exited with code 137").await, 1);
        assert_eq!(world.made_for(&name, "Pod").await.len(), 2);
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn a_retryable_exit_code_is_retried_up_to_the_backoff_limit() {
    let world = &start_with_a_node().await;
    let case = async |kind| {
        let (worker, name) =
            run(world, kind, "oom", "ExitCode", json!({"backoffLimit": 2, "cleanPodPolicy": "All"})).await;
        world.kubelet().keep_pending(&worker);
        world.exit(&worker, 137).await;
        world.job_is(kind, &name, "Restarting").await;
        world.kubelet().let_run(&worker);
        for attempt in [1, 2] {
            world.runs_again(&worker, attempt).await;
            world.exit(&worker, 137).await;
        }
        assert_eq!(fails(world, kind, &name, "above the limit of 2").await, 3);
        world.is_left_with(&name, "Pod", &[]).await;
        world.is_left_with(&name, "Service", &[]).await;
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn a_permanent_exit_code_fails_the_job_at_once() {
    let world = &start_with_a_node().await;
    let case = async |kind| {
        let (worker, name) = run(world, kind, "bug", "ExitCode", json!({"cleanPodPolicy": "Running"})).await;
        world.exit(&worker, 1).await;
        assert_eq!(fails(world, kind, &name, "codes 1 to 127 are not retried").await, 1);
        world.is_left_with(&name, "Pod", &[&worker]).await;
        world.is_left_with(&name, "Service", &[&worker]).await;
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn restarts_in_place_count_towards_the_backoff_limit() {
    let world = &start_with_a_node().await;
    let case = async |kind| {
        for restart in ["OnFailure", "Always"] {
            let (worker, name) = run(world, kind, &restart.to_lowercase(), restart, json!({"backoffLimit": 2})).await;
            let main = if kind == "TFJob" { "tensorflow" } else { "pytorch" };
            for _ in 0..2 {
                world.kubelet().exit_container(&worker, main, 1).await.unwrap();
            }
            fails(world, kind, &name, "restarts have come to 2").await;
        }
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn a_job_fails_at_its_deadline() {
    let world = &start_with_a_node().await;
    let case = async |kind| {
        let (name, policy) = (name_for(kind, "late"), json!({"activeDeadlineSeconds": 2, "cleanPodPolicy": "All"}));
        world.apply(training(kind, &name, json!({"Worker": {}}), run_policy(policy))).await;
        fails(world, kind, &name, "within 2 seconds").await;
        world.is_left_with(&name, "Pod", &[]).await;
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn each_kind_does_what_a_queueing_controller_needs_of_it() {
    let world = &start_with_a_node().await;
    let case = async |kind: &'static str| {
        let (name, remote) = (&name_for(kind, "job"), &name_for(kind, "remote"));
        let (group, types) = (&group_of(kind, name), json!({"Worker": {"replicas": 2}}));
        let has_nothing = async |name: &str| {
            for kind in ["Pod", "Service", "PodGroup"] {
                world.is_left_with(name, kind, &[]).await;
            }
        };
        let suspend =
            async |on: bool| world.patch(kind, name, json!({"spec": run_policy(json!({"suspend": on}))})).await;
        let elsewhere = run_policy(json!({"managedBy": "kueue.x-k8s.io/multikueue"}));
        world.apply(training(kind, remote, types.clone(), elsewhere)).await;
        let mut job = training(kind, name, types, run_policy(json!({"suspend": true})));
        job["metadata"]["labels"] = json!({KUEUE_QUEUE: "no-such-queue"});
        world.apply(job).await;
        assert!(world.job_is(kind, name, "Suspended").await["status"]["startTime"].is_null());
        has_nothing(name).await;

        let field = if kind == "TFJob" { "tfReplicaSpecs" } else { "pytorchReplicaSpecs" };
        let flavour =
            |name: &str| json!({field: {"Worker": {"template": {"metadata": {"labels": {"flavour": name}}}}}});
        let admit = async |name_of_flavour: &str| {
            let spec = merged(flavour(name_of_flavour), run_policy(json!({"suspend": false})));
            world.patch(kind, name, json!({ "spec": spec })).await
        };
        admit("spot").await;
        world.has_active(kind, name, 2).await;
        assert_eq!(world.get("PodGroup", group).await["metadata"]["labels"][KUEUE_QUEUE], "no-such-queue");

        // It is admitted again while its old pods are still stopping, and they stop with a failure.
        world.kubelet().keep_terminating(name);
        suspend(true).await;
        let status = &world.job_is(kind, name, "Suspended").await["status"];
        assert!(status["replicaStatuses"]["Worker"]["active"].is_null(), "{status}");
        let admitted = admit("reserved").await;
        world.says(kind, name, "Suspended", &format!("{kind}Resumed")).await;
        world.kubelet().let_terminate(name);
        world.has_active(kind, name, 2).await;
        let job = world.job_is(kind, name, "Running").await;
        assert_eq!((&job["spec"], &job["metadata"]["labels"]), (&admitted["spec"], &admitted["metadata"]["labels"]));
        assert!(world.members(group).await.iter().all(|pod| pod["metadata"]["labels"]["flavour"] == "reserved"));

        suspend(true).await;
        has_nothing(name).await;
        has_nothing(remote).await;
        assert!(world.get(kind, remote).await["status"].is_null());
    };
    join_all(TRAINING_KINDS.map(case)).await;
}

#[tokio::test]
async fn an_elastic_job_starts_at_its_minimum_and_scales() {
    let world = World::setup().without_controllers().start().await;
    world.add_node("node-0", node().gpus(1)).await;
    let metric = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}});
    let policy = json!({"elasticPolicy": {"minReplicas": 2, "maxReplicas": 4, "metrics": [metric]}});
    world.apply(training("PyTorchJob", "e", json!({"Worker": {"replicas": 3, "gpus": 1}}), policy)).await;
    world.holds_back("PyTorchJob", "e", 3).await;
    world.add_node("node-1", node().gpus(1)).await;
    world.has_active("PyTorchJob", "e", 2).await;
    assert_eq!(world.phase("Pod", "e-worker-0").await, "Running", "it hosts the rendezvous");
    world.add_node("node-2", node().gpus(2)).await;
    world.has_active("PyTorchJob", "e", 3).await;

    let scale = async |count: u32| {
        world.kubectl(&["scale", "pytorchjob/e", &format!("--replicas={count}")]).await;
        world.has_active("PyTorchJob", "e", count).await
    };
    scale(4).await;
    let job = scale(2).await;
    world.is_left_with("e", "Pod", &["e-worker-0", "e-worker-1"]).await;
    world.is_left_with("e", "Service", &["e-worker-0", "e-worker-1"]).await;
    let selector = job["status"]["replicaStatuses"]["Worker"]["selector"].as_str().unwrap();
    assert_eq!(world.select("Pod", selector).await.len(), 2);
    assert!(scale(3).await["status"]["replicaStatuses"]["Worker"]["failed"].is_null());
    assert_eq!(world.get("HorizontalPodAutoscaler", "e").await["spec"]["maxReplicas"], 4);
    let suspend =
        async |on: bool| world.patch("PyTorchJob", "e", json!({"spec": run_policy(json!({"suspend": on}))})).await;
    suspend(true).await;
    world.is_left_with("e", "HorizontalPodAutoscaler", &[]).await;
    world.is_left_with("e", "Pod", &[]).await;

    // Scaled to nothing it is not valid, and can still be suspended.
    suspend(false).await;
    world.has_active("PyTorchJob", "e", 3).await;
    world.kubectl(&["scale", "pytorchjob/e", "--replicas=0"]).await;
    world.job_is("PyTorchJob", "e", "Invalid").await;
    suspend(true).await;
    for kind in ["Pod", "Service", "HorizontalPodAutoscaler", "PodGroup"] {
        world.is_left_with("e", kind, &[]).await;
    }
    world.says("PyTorchJob", "e", "Running", "PyTorchJobSuspended").await;
    let job = world.job_is("PyTorchJob", "e", "Invalid").await;
    assert!(job["status"]["replicaStatuses"]["Worker"]["active"].is_null(), "{}", job["status"]);
}

#[tokio::test]
async fn no_worker_starts_without_its_master() {
    let world = &World::setup().without_controllers().start().await;
    world.add_nodes("node", 2, node().gpus(2)).await;
    // There is room for four workers, and no node for the master.
    let types = json!({"Master": {"gpus": 3}, "Worker": {"replicas": 5, "gpus": 1}});
    world.apply(training("PyTorchJob", "m", types, run_policy(json!({"schedulingPolicy": {"minAvailable": 2}})))).await;
    world.holds_back("PyTorchJob", "m", 6).await;
    world.add_node("large", node().gpus(3)).await;
    world.has_active("PyTorchJob", "m", 4).await;
    assert_eq!(node_of(&world.get("Pod", "m-master-0").await), Some("large"));
}

#[tokio::test]
async fn a_tfjob_succeeds_with_its_chiefs_main_container() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("node", node().cpu(8)).await;
    let main = json!({"name": "tensorflow", "image": "trainer"});
    let with_sidecar = json!({"template": {"spec": {"containers": [{"name": "proxy", "image": "proxy"}, main]}}});
    let cases = [
        ("plain", json!({}), "Running", &["plain-chief-0"][..]),
        ("sidecar", with_sidecar.clone(), "Running", &[]),
        ("kept", with_sidecar, "None", &["kept-chief-0", "kept-ps-0"]),
    ];
    join_all(cases.map(async |(name, chief, clean, left)| {
        let policy = run_policy(json!({"cleanPodPolicy": clean}));
        world.apply(training("TFJob", name, json!({"Chief": chief, "PS": {}}), policy)).await;
        world.wait_for_phase("Pod", &format!("{name}-ps-0"), "Running").await;
        world.kubelet().exit_container(&format!("{name}-chief-0"), "tensorflow", 0).await.unwrap();
        world.job_is("TFJob", name, "Succeeded").await;
        world.is_left_with(name, "Pod", left).await;
        world.wait_for_phase("PodGroup", &group_of("TFJob", name), "Finished").await;
        let stays = async || world.made_for(name, "Pod").await == left;
        world.consistently(Duration::from_millis(500), "nothing more goes or comes", stays).await;
    }))
    .await;
}

#[tokio::test]
async fn an_invalid_job_runs_once_it_is_repaired() {
    let world = &start_with_a_node().await;
    world.apply(training("TFJob", "bad", json!({"Chief": {}, "Master": {}}), json!({}))).await;
    world.job_is("TFJob", "bad", "Invalid").await;
    world.patch("TFJob", "bad", json!({"spec": {"tfReplicaSpecs": {"Master": null}}})).await;
    assert!(condition(&world.job_is("TFJob", "bad", "Running").await, "Invalid").is_null());
}

#[tokio::test]
async fn the_examples_run() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("node", node().cpu(8)).await;
    world.apply(include_str!("../../../manifests/examples/pytorchjob.yaml")).await;
    world.apply(include_str!("../../../manifests/examples/tfjob.yaml")).await;
    world.job_is("PyTorchJob", "all-reduce", "Succeeded").await;
    world.job_is("TFJob", "parameter-server", "Succeeded").await;
}

#[tokio::test]
async fn a_preempted_job_goes_back_to_the_queue() {
    let world = World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    world.apply(class).await;
    let (types, intolerant) = (json!({"Worker": {"replicas": 2, "gpus": 1}}), run_policy(json!({"backoffLimit": 0})));
    world.apply(training("TFJob", "low", types.clone(), intolerant)).await;
    world.has_active("TFJob", "low", 2).await;

    let mut urgent = training("PyTorchJob", "high", types, json!({}));
    urgent["metadata"]["labels"] = json!({"muster.dev/priority-class": "high"});
    world.apply(urgent).await;
    world.has_active("PyTorchJob", "high", 2).await;
    world.job_is("TFJob", "low", "Restarting").await;
    world.holds_back("TFJob", "low", 2).await;
    for pod in ["high-worker-0", "high-worker-1"] {
        world.exit(pod, 0).await;
    }
    assert_eq!(world.has_active("TFJob", "low", 2).await["status"]["replicaStatuses"]["Worker"], json!({"active": 2}));
}

#[tokio::test]
async fn a_job_short_of_quota_names_it() {
    let world = World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let types = json!({"Worker": {"replicas": 2, "gpus": 1}});
    world.apply(training("TFJob", "first", types.clone(), json!({}))).await;
    world.has_active("TFJob", "first", 2).await;

    world.apply(workload("v1", "ResourceQuota", "gpus", json!({"hard": {"requests.nvidia.com/gpu": 3}}))).await;
    world.wait_for("ResourceQuota", "gpus", "is counted", |quota| quota["status"]["used"].is_object()).await;
    world.apply(training("TFJob", "next", types, json!({}))).await;
    assert!(world.says("TFJob", "next", "Scheduled", "QuotaExceeded").await.contains("ResourceQuota gpus"));
    assert!(world.made_for("next", "Pod").await.is_empty());
    for pod in ["first-worker-1", "first-worker-0"] {
        world.exit(pod, 0).await;
    }
    world.has_active("TFJob", "next", 2).await;
}
