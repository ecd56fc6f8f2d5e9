//! Workloads that cannot work, and kinds that are not Muster's.

use std::time::Duration;

use super::*;
use crate::harness::node;

#[tokio::test]
async fn a_workload_that_cannot_work_names_its_field_creates_nothing_and_harms_no_other() {
    let mut world = World::start().await;
    world.add_node("node", node().gpus(4)).await;
    let container = |more: Value| {
        let container = merged(json!({"name": "c", "image": "i"}), more);
        workers(json!({"template": {"spec": {"containers": [container]}}}))
    };
    let no_source = json!({"server": {"existingVolumes": {"data": {"path": "/data"}}}});
    let bad = [
        (flapp(&"x".repeat(60), 1, json!({})), "metadata.name"),
        (flapp("with.dot", 1, json!({})), "metadata.name"),
        (flapp("1st", 1, json!({})), "metadata.name"),
        (
            flapp("empty", 1, workers(json!({"template": {"spec": {"containers": []}}}))),
            "Worker.template.spec.containers",
        ),
        (flapp("typed", 1, container(json!({"args": "not a list"}))), "Worker.template.spec.containers[0].args"),
        (flapp("amount", 1, container(json!({"resources": {"limits": {"cpu": "lots"}}}))), "resources.limits.cpu"),
        // Only the API server knows this rule.
        (
            flapp("mount", 1, container(json!({"volumeMounts": [{"name": "no", "mountPath": "/x"}]}))),
            "volumeMounts[0].name",
        ),
        (hyperqueue("zero", 0, json!({})), "spec.size"),
        (hyperqueue("wide", 3, json!({"job": {"nodes": 3}})), "spec.job.nodes"),
        (hyperqueue("volume", 2, no_source), "spec.server.existingVolumes.data"),
    ];
    world.apply(bad.iter().map(|(workload, _)| workload.clone()).collect::<Vec<_>>()).await;
    world.restart_muster().await;
    world.apply(flapp("good", 1, json!({}))).await;
    world.app_reaches("good", "Running").await;
    for (workload, field) in &bad {
        let (kind, name) = (workload["kind"].as_str().unwrap(), name_of(workload));
        let message = world.says(kind, name, "Accepted", "InvalidSpec").await;
        assert!(message.contains(field), "{name}: {message}");
        world.has_event(kind, name, "InvalidSpec", field).await;
        assert_eq!(world.events(kind, name).await.len(), 1);
    }
    for kind in ["Pod", "PodGroup", "Service", "ConfigMap", "Secret"] {
        assert_eq!(world.select(kind, "muster.dev/workload-kind,muster.dev/workload!=good").await, [Value::Null; 0]);
    }

    world.patch("Hyperqueue", "zero", json!({"spec": {"size": 2}})).await;
    world.wait_for_phase("Hyperqueue", "zero", "Running").await;
}

#[tokio::test]
async fn a_workload_keeps_another_scheduler_and_passes_on_its_queue_and_priority() {
    let world = World::start().await;
    world.add_node("node", node().gpus(4)).await;
    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9});
    world.apply(class).await;
    let mut app = flapp("elsewhere", 1, workers(json!({"template": {"spec": {"schedulerName": "other"}}})));
    app["metadata"]["labels"] = json!({"muster.dev/queue": "team", "muster.dev/priority-class": "high"});
    world.apply(app).await;
    world.has_event("FLApp", "elsewhere", "OtherScheduler", "other").await;
    let pod = world.wait_for_phase("Pod", "elsewhere-leader-worker-0-0", "Pending").await;
    assert_eq!((&pod["spec"]["schedulerName"], &pod["spec"]["priority"]), (&json!("other"), &json!(9)));
    let group = world.get("PodGroup", "flapp-elsewhere").await;
    assert_eq!(group["metadata"]["labels"]["muster.dev/queue"], "team");
    assert_eq!(group["spec"]["priorityClassName"], "high");
}

/// Muster's FLApp CRD and another project's Hyperqueue and TFJob CRDs are installed after Muster has started, and
/// each has one object. Returns once the FLApp runs.
async fn with_late_crds() -> World {
    let world =
        World::setup().cluster(|options| options.crds.retain(|crd| crd.spec.names.kind == "PodGroup")).start().await;
    world.add_node("node", node().gpus(4)).await;
    let crd = |kind: &str| json!(muster::api::crds().into_iter().find(|crd| crd.spec.names.kind == kind));
    // Like the upstream operator's: not labelled as ours, and with a status that keeps nothing.
    let mut foreign = merged(crd("Hyperqueue"), json!({"metadata": {"labels": null}}));
    foreign["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"] = json!({"type": "object"});
    world.apply(vec![foreign, merged(crd("TFJob"), json!({"metadata": {"labels": null}})), crd("FLApp")]).await;
    world.apply(training("TFJob", "job", json!({"Worker": {"replicas": 2}}), json!({}))).await;
    world.apply(vec![hyperqueue("theirs", 2, json!({})), flapp("ours", 1, json!({}))]).await;
    world.app_reaches("ours", "Running").await;
    world
}

#[tokio::test]
async fn another_projects_crd_is_left_alone() {
    let world = with_late_crds().await;
    assert!(world.made_for("theirs", "PodGroup").await.is_empty());
    assert_eq!(world.events("Hyperqueue", "theirs").await, [Value::Null; 0]);
    assert!(world.get("TFJob", "job").await["status"].is_null());
}

#[tokio::test]
async fn another_projects_crd_is_served_once_it_is_named() {
    let mut world = with_late_crds().await;
    world.start_muster(&["--workloads", "hyperqueue,TFJob"]).await;
    world.start_scheduler().await;
    world.says("TFJob", "job", "Running", "TFJobRunning").await;
    world.exit("job-worker-0", 0).await;
    world.says("TFJob", "job", "Succeeded", "TFJobSucceeded").await;
    world.exit("theirs-server-0-0", 0).await;
    world.is_left_with("theirs", "Pod", &["theirs-server-0-0"]).await;
    world.delete("Pod", "theirs-server-0-0").await;
    world.restart_muster().await;
    world.is_left_with("theirs", "Pod", &[]).await;
    let stays_finished = async || world.made_for("theirs", "Pod").await.is_empty();
    world.consistently(Duration::from_secs(1), "it stays finished with no status to say so", stays_finished).await;
}

#[tokio::test]
async fn deleting_a_crd_takes_its_workloads_pods() {
    let world = with_late_crds().await;
    world.delete("CustomResourceDefinition", "flapps.fedlearner.k8s.io").await;
    world.is_left_with("ours", "Pod", &[]).await;
}
