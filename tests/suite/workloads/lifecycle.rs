//! Each kind from creation to clean-up.

use std::time::Duration;

use chrono::{SecondsFormat, TimeDelta, Utc};
use muster::api::names::RECORD;

use super::*;
use crate::harness::{node, requests};

#[tokio::test]
async fn an_flapp_starts_whole_survives_a_restart_completes_and_cleans_up() {
    let mut world = World::setup().with_proxy().start().await;
    world.add_nodes("node", 3, node().gpus(1)).await;
    let types = json!({"flReplicaSpecs": {"Master": replicas(1), "PS": replicas(1)}});
    let mut app = flapp("a", 2, types);
    app["metadata"]["annotations"] = json!({"muster.dev/max-runtime": "1h"});
    let written = world.apply(app).await.remove(0);
    world.holds_back("FLApp", "a", 4).await;
    let group = world.get("PodGroup", "flapp-a").await;
    assert_eq!(group["spec"], json!({"minMember": 4}));
    assert_eq!(group["metadata"]["annotations"]["muster.dev/max-runtime"], "1h");
    assert_eq!(group["metadata"]["ownerReferences"][0]["uid"], written["metadata"]["uid"]);

    world.add_node("last", node().gpus(1)).await;
    let app = world.app_reaches("a", "Running").await;
    assert_eq!(app["spec"], written["spec"], "defaults stay in memory");
    let active = json!({"a-leader-worker-0-0": {}, "a-leader-worker-1-0": {}});
    assert_eq!(app["status"]["flReplicaStatus"]["Worker"]["active"], active);
    assert_eq!(world.made_for("a", "Service").await.len(), 4);

    world.exit("a-leader-worker-0-0", 0).await;
    world.wait_for("Pod", "a-leader-worker-0-0", "is recorded", |pod| pod["metadata"]["finalizers"].is_null()).await;
    world.wait_for("PodGroup", "flapp-a", "counts the success", |group| group["status"]["succeeded"] == 1).await;
    world
        .wait_for("FLApp", "a", "shows it", |app| app["status"]["flReplicaStatus"]["Worker"]["succeeded"] != json!({}))
        .await;
    world.says("FLApp", "a", "Accepted", "ValidSpec").await;
    world.wait_for("FLApp", "a", "is scheduled", |app| condition(app, "Scheduled")["status"] == "True").await;
    world.proxy().forget();
    world.restart_muster().await;
    world.eventually("it looks at the app", async || world.proxy().count(requests("get", "flapps")) > 0).await;
    let resources = ["pods", "services", "podgroups", "flapps/status"];
    let writes = || resources.iter().map(|resource| world.proxy().count(requests("write", resource))).sum::<usize>();
    world.consistently(Duration::from_secs(1), "a restart writes nothing", async || writes() == 0).await;

    world.exit("a-leader-worker-1-0", 0).await;
    let app = world.app_reaches("a", "Complete").await;
    assert_eq!(app["status"]["flReplicaStatus"]["Worker"]["succeeded"], active);
    assert_eq!(app["status"]["flReplicaStatus"]["PS"]["succeeded"], json!({"a-leader-ps-0-0": {}}));
    world.is_left_with("a", "Pod", &[]).await;
    world.is_left_with("a", "Service", &[]).await;
    world.wait_for_phase("PodGroup", "flapp-a", "Finished").await;

    world.patch("FLApp", "a", json!({"spec": {"ttlSecondsAfterFinished": 2}})).await;
    world.wait_until_gone("FLApp", "a").await;
    world.wait_until_gone("PodGroup", "flapp-a").await;
    assert_eq!(world.proxy().count(requests("create", "pods")), 0);
}

#[tokio::test]
async fn hyperqueues_start_whole_share_a_namespace_and_end_with_their_servers() {
    let mut world = World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(hyperqueue("one", 3, json!({}))).await;
    world.holds_back("Hyperqueue", "one", 3).await;
    assert_eq!(world.phase("Hyperqueue", "one").await, "Pending");
    world.add_node("third", node().gpus(1)).await;
    assert_eq!(world.wait_for_phase("Hyperqueue", "one", "Running").await["status"]["running"], 3);

    world.add_node("more", node().gpus(2)).await;
    world.apply(hyperqueue("two", 2, json!({}))).await;
    world.wait_for_phase("Hyperqueue", "two", "Running").await;
    let selector = world.get("Service", "hq-service").await["spec"]["selector"].clone();
    assert_eq!(selector, json!({"muster.dev/hyperqueue-service": "hq-service"}));
    assert_eq!(world.select("Pod", "muster.dev/hyperqueue-service=hq-service").await.len(), 5);

    let (keys, server) = (world.get("Secret", "one-access").await, world.get("Pod", "one-server-0-0").await);
    world.exit("one-worker-0-1", 1).await;
    world.wait_for("Hyperqueue", "one", "counts the failure", |one| one["status"]["failures"] == 1).await;
    world.restart_muster().await;
    world.eventually("the worker is back", async || world.running("hyperqueue-one").await == 3).await;
    assert_eq!(world.get("Secret", "one-access").await["data"], keys["data"]);
    assert_eq!(world.get("Pod", "one-server-0-0").await["metadata"]["uid"], server["metadata"]["uid"]);

    world.exit("one-server-0-0", 0).await;
    assert_eq!(world.wait_for_phase("Hyperqueue", "one", "Succeeded").await["status"]["failures"], 1);
    world.is_left_with("one", "Pod", &["one-server-0-0"]).await;
    world.is_left_with("one", "Secret", &[]).await;
    world.wait_for_phase("PodGroup", "hyperqueue-one", "Finished").await;
    world.delete("Hyperqueue", "one").await;
    let owners = |service: &Value| service["metadata"]["ownerReferences"].as_array().unwrap().len();
    world.wait_for("Service", "hq-service", "stays for the other", |service| owners(service) == 1).await;

    world.exit("two-server-0-0", 1).await;
    assert_eq!(world.says("Hyperqueue", "two", "Failed", "PodFailed").await, "pod two-server-0-0 exited with code 1");
    world.is_left_with("two", "Pod", &["two-server-0-0"]).await;
    world.wait_for_phase("PodGroup", "hyperqueue-two", "Failed").await;
    world.delete("Hyperqueue", "two").await;
    world.wait_until_gone("Service", "hq-service").await;
}

#[tokio::test]
async fn the_examples_run() {
    let world = World::start().await;
    world.add_node("node", node().cpu(4).gpus(3)).await;
    world.apply(include_str!("../../../manifests/examples/flapp.yaml")).await;
    world.apply(include_str!("../../../manifests/examples/hyperqueue.yaml")).await;
    world.wait_for_phase("Hyperqueue", "two-nodes", "Running").await;
    world.app_reaches("click-model", "Complete").await;
}

#[tokio::test]
async fn deadlines_fire_on_a_quiet_cluster() {
    let world = World::start().await;
    world.add_node("node", node().cpu(4).gpus(3)).await;
    world.apply(flapp("slow", 1, json!({"activeDeadlineSeconds": 3}))).await;
    world.apply(hyperqueue("stuck", 9, json!({"deadlineSeconds": 3}))).await;

    for (kind, name) in [("FLApp", "slow"), ("Hyperqueue", "stuck")] {
        world.says(kind, name, "Failed", "DeadlineExceeded").await;
        world.is_left_with(name, "Pod", &[]).await;
    }
}

#[tokio::test]
async fn a_deadline_and_a_time_to_live_fire_across_a_restart() {
    let mut world = World::start().await;
    world.add_node("node", node().cpu(4).gpus(3)).await;
    world.apply(flapp("slow", 1, json!({"activeDeadlineSeconds": 1}))).await;
    world.says("FLApp", "slow", "Failed", "DeadlineExceeded").await;
    world.is_left_with("slow", "Pod", &[]).await;
    world.apply(flapp("long", 1, json!({"activeDeadlineSeconds": 3600}))).await;
    world.patch("FLApp", "slow", json!({"spec": {"ttlSecondsAfterFinished": 3600}})).await;
    world.app_reaches("long", "Running").await;
    world.app_reaches("slow", "Failed").await;
    // As if Muster were down for all but the last seconds of the hour.
    world.kill_muster();
    let then = (Utc::now() - TimeDelta::seconds(3596)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let group = world.get("PodGroup", "flapp-long").await;
    let record = serde_json::from_str(group["metadata"]["annotations"][RECORD].as_str().unwrap()).unwrap();
    let record = merged(record, json!({ "started": then })).to_string();
    world.patch("PodGroup", "flapp-long", json!({"metadata": {"annotations": {RECORD: record}}})).await;
    world.patch_status("FLApp", "slow", json!({"status": {"completionTime": then}})).await;
    world.restart_muster().await;
    world.says("FLApp", "long", "Failed", "DeadlineExceeded").await;
    world.wait_until_gone("FLApp", "slow").await;
}
