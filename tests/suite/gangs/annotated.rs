//! Gangs that have no PodGroup written for them: Jobs, StatefulSets and Deployments with two annotations.

use muster::api::names::{GROUP, IMPLICIT, MAX_RUNTIME, MIN_MEMBER};

use super::steps::*;
use crate::harness::*;

fn on_template(kind: &str, name: &str, replicas: usize, quorum: usize) -> Value {
    let member = pod(name).gpus(1).annotation(GROUP, name).annotation(MIN_MEMBER, &quorum.to_string());
    workload(kind, name, replicas, member)
}

fn on_workload(kind: &str, name: &str, replicas: usize, quorum: usize) -> Value {
    let mut workload = workload(kind, name, replicas, pod(name).gpus(1));
    workload["metadata"]["annotations"] = json!({GROUP: name, MIN_MEMBER: quorum.to_string()});
    workload
}

both_ways!(each_kind_starts_whole_and_takes_its_group_away, World::setup());
async fn each_kind_starts_whole_and_takes_its_group_away(world: &World) {
    world.add_node("small", node().gpus(2)).await;
    let mut workloads = Vec::new();
    for kind in ["Job", "StatefulSet", "Deployment"] {
        let name = kind.to_lowercase();
        workloads.extend(world.apply(on_template(kind, &format!("{name}-template"), 3, 3)).await);
        workloads.extend(world.apply(on_workload(kind, &format!("{name}-itself"), 3, 3)).await);
    }
    for workload in &workloads {
        let group = waits(world, name_of(workload), "InsufficientResources", "2 of 3 members fit").await;
        assert_eq!(group["metadata"]["labels"][IMPLICIT], "true");
        assert_eq!(group["metadata"]["ownerReferences"][0]["uid"], workload["metadata"]["uid"]);
    }
    let none_bound = async || world.list("Pod").await.iter().all(|pod| node_of(pod).is_none());
    world.consistently(MOMENT, "no pod binds", none_bound).await;

    world.add_node("large", node().gpus(16)).await;
    for workload in &workloads {
        let group = world.wait_for_phase("PodGroup", name_of(workload), "Running").await;
        let pods = pods_of(world, name_of(workload)).await;
        assert_eq!(pods.iter().filter_map(node_of).count(), 3);
        assert_eq!(group["status"]["occupiedBy"], pods[0]["metadata"]["ownerReferences"][0]["uid"]);
    }
    for workload in &workloads {
        world.delete(text(&workload["kind"]), name_of(workload)).await;
    }
    world.eventually("every pod is gone", async || world.list("Pod").await.is_empty()).await;
    world.eventually("every group is gone", async || world.list("PodGroup").await.is_empty()).await;
}

both_ways!(overlapping_runs_of_a_cron_job_are_separate_gangs, World::setup());
async fn overlapping_runs_of_a_cron_job_are_separate_gangs(world: &World) {
    world.add_node("node", node().gpus(3)).await;
    let job = json!({"spec": on_template("Job", "nightly", 2, 2)["spec"]});
    let spec = json!({"schedule": "0 0 * * *", "suspend": true, "jobTemplate": job});
    world
        .apply(json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec}))
        .await;
    let run = async |name: &str| {
        world.kubectl(&["create", "job", name, "--from=cronjob/nightly"]).await;
        format!("nightly-{}", &text(&world.get("Job", name).await["metadata"]["uid"])[..8])
    };
    let first = run("first").await;
    world.wait_for_phase("PodGroup", &first, "Running").await;
    let second = run("second").await;
    world.wait_for("PodGroup", &second, "is in the queue", |it| it["status"]["queuePosition"] == 1).await;
    world.consistently(MOMENT, "the free GPU stays free", async || bound_of(world, "nightly").await == 2).await;

    for pod in world.select("Pod", "job-name=first").await {
        world.kubelet().succeed(name_of(&pod)).await.unwrap();
    }
    world.wait_for_phase("PodGroup", &first, "Finished").await;
    world.wait_for_phase("PodGroup", &second, "Running").await;
}

#[tokio::test]
async fn a_workload_that_can_never_gather_is_told_why() {
    let world = &World::start().await;
    world.add_node("node", node().gpus(8)).await;
    let mut ordered = on_template("StatefulSet", "ordered", 3, 3);
    ordered["spec"]["podManagementPolicy"] = "OrderedReady".into();
    let mut narrow = on_workload("Job", "narrow", 3, 3);
    narrow["spec"]["parallelism"] = 2.into();
    world.apply(vec![ordered, narrow, on_template("Deployment", "few", 2, 3)]).await;
    for (name, cause) in [
        ("ordered", "StatefulSet ordered starts at most 1 at once because of podManagementPolicy: OrderedReady"),
        ("narrow", "Job narrow starts at most 2 at once because of spec.parallelism"),
        ("few", "Deployment few starts at most 2 at once because of spec.replicas"),
    ] {
        waits(world, name, "WorkloadCannotGather", cause).await;
        is_told(world, name_of(&pods_of(world, name).await[0]), cause).await;
        assert_eq!(bound_of(world, name).await, 0);
    }
    world.patch("Job", "narrow", json!({"spec": {"parallelism": 3}})).await;
    world.wait_for_phase("PodGroup", "narrow", "Running").await;
}

#[tokio::test]
async fn a_changed_annotation_changes_the_group() {
    let world = &World::start().await;
    world.add_node("node", node().gpus(2)).await;
    world.apply(on_workload("Deployment", "serve", 3, 3)).await;
    waits(world, "serve", "InsufficientResources", "2 of 3").await;
    let annotations = json!({MIN_MEMBER: "2", MAX_RUNTIME: "2h"});
    world.patch("Deployment", "serve", json!({"metadata": {"annotations": annotations}})).await;
    let group = world.wait_for_phase("PodGroup", "serve", "Running").await;
    assert_eq!(group["spec"]["minMember"], 2);
    assert_eq!(group["metadata"]["annotations"][MAX_RUNTIME], "2h");

    // While it is needed, it comes back.
    world.delete("PodGroup", "serve").await;
    let is_new = |it: &Value| it["metadata"]["uid"] != group["metadata"]["uid"] && phase_of(it) == "Running";
    world.wait_for("PodGroup", "serve", "is made again", is_new).await;
}

#[tokio::test]
async fn a_written_pod_group_wins_and_stays() {
    let world = &World::start().await;
    world.add_node("node", node().gpus(8)).await;
    world.apply(vec![gang("mine", 3).pod_group(), on_template("Job", "mine", 2, 2)]).await;
    waits(world, "mine", "WorkloadCannotGather", "2 of 3 members exist").await;
    world.delete("Job", "mine").await;
    let group = waits(world, "mine", "WaitingForMembers", "0 of 3 members exist").await;
    assert_eq!(group["metadata"]["generation"], 1);
}

#[tokio::test]
async fn an_ownerless_group_goes_with_its_last_pod() {
    let world = &World::start().await;
    world.add_node("node", node()).await;
    world.apply(gang("bare", 2).annotation_only()).await;
    world.wait_for_phase("PodGroup", "bare", "Running").await;
    world.delete("Pod", "bare-0").await;
    world.wait_for("PodGroup", "bare", "has one member", |it| it["status"]["running"] == 1).await;
    world.delete("Pod", "bare-1").await;
    world.wait_until_gone("PodGroup", "bare").await;
}

#[tokio::test]
async fn the_examples_run() {
    let world = &World::start().await;
    world.add_node("node", node()).await;
    world.apply(include_str!("../../../manifests/examples/podgroup.yaml")).await;
    world.apply(include_str!("../../../manifests/examples/annotated-job.yaml")).await;
    for (name, members) in [("ring", 3), ("sweep", 4)] {
        assert_eq!(world.wait_for_phase("PodGroup", name, "Running").await["status"]["running"], members);
    }
}
