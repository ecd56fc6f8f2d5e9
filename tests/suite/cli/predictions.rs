//! What `what-if` says is what then happens.

use std::collections::{BTreeMap, BTreeSet};

use muster::sandbox::loopback::Port;

use super::*;
use crate::gangs::steps::*;

/// Asks the cluster and a snapshot of it, which must agree, and checks that asking made nothing.
pub async fn ask(world: &World, manifest: impl Manifest, flags: &str) -> Value {
    let dir = world.cluster.dir();
    let question = format!("what-if -o json -f {}{flags}", save(dir, manifest));
    let uids = async || -> BTreeSet<String> {
        let objects = [world.list("Pod").await, world.list("PodGroup").await].concat();
        objects.iter().map(|object| text(&object["metadata"]["uid"]).to_owned()).collect()
    };
    let before = uids().await;
    let live = muster(world, &question).await;
    assert!(uids().await.is_subset(&before), "what-if created something");
    let snapshot = muster(world, "snapshot").await.out;
    assert!(!snapshot.contains("hunter2"), "{snapshot}");
    std::fs::write(dir.join("snapshot.json"), snapshot).unwrap();
    let replayed = muster(world, &format!("{question} --snapshot {}", dir.join("snapshot.json").display())).await;
    let answer = live.json();
    assert_eq!(
        (&answer["outcomes"], &answer["evictions"]),
        (&replayed.json()["outcomes"], &replayed.json()["evictions"])
    );
    assert_eq!(live.code, if answer["outcomes"][0]["starts"] == true { 0 } else { 3 });
    answer
}

/// Waits until the gang has as many members on each node as predicted.
pub async fn lands_as_told(world: &World, outcome: &Value) {
    assert_eq!(outcome["starts"], true, "{outcome:#}");
    let placement = outcome["placement"].as_object().unwrap();
    let told: BTreeMap<&str, usize> = placement.iter().map(|(node, pods)| (&**node, list(pods).len())).collect();
    let name = text(&outcome["name"]);
    starts(world, name, told.values().sum()).await;
    let (members, mut found) = (world.members(name).await, BTreeMap::new());
    members.iter().filter_map(node_of).for_each(|node| *found.entry(node).or_default() += 1);
    assert_eq!(found, told, "{name}");
}

/// Asks where the manifest would start, applies it, and has `explain` find its gang by `subject`.
async fn starts_where_predicted(manifest: impl Manifest, subject: &str) {
    let world = &World::start().await;
    for (name, cpus) in [("a", 7), ("b", 12), ("c", 21), ("d", 60)] {
        world.add_node(name, node().cpu(cpus)).await;
    }
    let limits = json!({"limits": [{"type": "Container", "defaultRequest": {"cpu": "300m"}}]});
    world.apply(json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "a"}, "spec": limits})).await;
    // The fullest node has room for only part of most of these gangs.
    world.apply(gang("present", 1).cpu_each(2)).await;
    world.wait_for_phase("PodGroup", "present", "Running").await;
    let manifest = manifest.documents().unwrap();
    let answer = ask(world, &manifest, "").await;
    world.apply(&manifest).await;
    lands_as_told(world, &answer["outcomes"][0]).await;
    let runs = async || muster(world, &format!("explain {subject}")).await.out.contains("not waiting: QuorumBound");
    world.eventually(&format!("{subject} is explained by its gang"), runs).await;
}

fn sized(name: &str, resources: Value) -> GangBuilder {
    let env = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    let containers = json!([{"name": "main", "image": "none", "env": env, "resources": resources}]);
    gang(name, 3).each(|pod| pod.spec(json!({"containers": containers})))
}

fn replicated(kind: &str, name: &str) -> Value {
    workload(kind, name, 3, gang(name, 3).cpu_each(2).annotation_only().member(0))
}

/// Without this annotation its pods keep running.
fn example(yaml: &str) -> String {
    yaml.replace("sandbox.muster.dev/run-for", "unread")
}

#[tokio::test]
async fn what_if_predicts_where_bare_pods_start() {
    starts_where_predicted(sized("bare", json!({"requests": {"cpu": 3}})), "bare").await;
}

#[tokio::test]
async fn what_if_predicts_where_a_job_with_only_limits_starts() {
    starts_where_predicted(sized("limited", json!({"limits": {"cpu": 4}})).annotation_only().job(), "job/limited")
        .await;
}

#[tokio::test]
async fn what_if_predicts_where_a_job_with_default_requests_starts() {
    starts_where_predicted(sized("defaulted", json!({})).annotation_only().job(), "job/defaulted").await;
}

#[tokio::test]
async fn what_if_predicts_where_a_statefulset_starts() {
    starts_where_predicted(replicated("StatefulSet", "set"), "sts/set").await;
}

#[tokio::test]
async fn what_if_predicts_where_a_deployment_starts() {
    starts_where_predicted(replicated("Deployment", "deployed"), "deploy/deployed").await;
}

#[tokio::test]
async fn what_if_predicts_where_a_pytorchjob_starts() {
    starts_where_predicted(
        example(include_str!("../../../manifests/examples/pytorchjob.yaml")),
        "pytorchjob/all-reduce",
    )
    .await;
}

#[tokio::test]
async fn what_if_predicts_where_a_tfjob_starts() {
    starts_where_predicted(example(include_str!("../../../manifests/examples/tfjob.yaml")), "tfjob/parameter-server")
        .await;
}

#[tokio::test]
async fn what_if_predicts_where_a_flapp_starts() {
    starts_where_predicted(example(include_str!("../../../manifests/examples/flapp.yaml")), "flapp/click-model").await;
}

#[tokio::test]
async fn what_if_predicts_where_a_hyperqueue_starts() {
    starts_where_predicted(example(include_str!("../../../manifests/examples/hyperqueue.yaml")), "two-nodes").await;
}

fn ranked(name: &str, class: &str) -> GangBuilder {
    gang(name, 2).gpus_each(2).each(|pod| pod.priority_class(class))
}

/// Two nodes that are full of two gangs, each given as its name, its priority class and its run time.
async fn start_full_of(gangs: [(&str, &str, &str); 2]) -> World {
    let world = World::setup().without_controllers().start().await;
    world.apply(vec![priority_class("low", 1), priority_class("middle", 2), priority_class("high", 3)]).await;
    world.add_nodes("gpu", 2, node().gpus(4)).await;
    for (name, class, runtime) in gangs {
        world.apply(hinted(ranked(name, class), "max-runtime", runtime)).await;
        world.wait_for_phase("PodGroup", name, "Running").await;
    }
    world
}

#[tokio::test]
async fn what_if_predicts_evictions() {
    let world = &start_full_of([("low", "low", "1h"), ("middle", "middle", "1h")]).await;
    let urgent = ranked("urgent", "high");
    let answer = ask(world, &urgent, "").await;
    let victims: Vec<&str> = list(&answer["evictions"]).iter().map(|eviction| text(&eviction["pod"])).collect();
    assert_eq!(BTreeSet::from_iter(victims), BTreeSet::from(["low-0", "low-1"]));
    world.apply(hinted(urgent, "max-runtime", "2h")).await;
    lands_as_told(world, &answer["outcomes"][0]).await;
    assert_eq!((world.bound("low").await, world.bound("middle").await), (0, 2));
    world.wait_for_phase("PodGroup", "urgent", "Running").await;
}

#[tokio::test]
async fn what_if_predicts_a_wait_and_what_more_nodes_would_do() {
    let world = &start_full_of([("middle", "middle", "1h"), ("urgent", "high", "2h")]).await;
    let patient = gang("patient", 4).gpus_each(2);
    let told = &ask(world, &patient, "").await["outcomes"][0];
    let with_nodes = ask(world, &patient, " --add-nodes 2:gpu-0").await;
    assert!(remedies(told).contains(&"add 2 nodes like gpu-0"), "{told:#}");
    world.apply(&patient).await;
    waits(world, "patient", text(&told["reason"]), text(&told["message"])).await;
    let estimated = |group: &Value| group["status"]["estimatedStartTime"].is_string();
    let status = &world.wait_for("PodGroup", "patient", "has an estimate", estimated).await["status"];
    let seconds =
        |it: &Value| text(&it["estimatedStartTime"]).parse::<chrono::DateTime<chrono::Utc>>().unwrap().timestamp();
    assert_eq!((seconds(status), &status["queuePosition"]), (seconds(told), &told["queuePosition"]));

    let saved = world.cluster.dir().join("snapshot.yaml");
    std::fs::write(&saved, muster(world, "snapshot -o yaml").await.out).unwrap();
    let explained = muster(world, &format!("explain patient --snapshot {}", saved.display())).await;
    explained.says(3, &[text(&told["message"]), "default/urgent Running", "add 2 nodes like gpu-0"]);

    world.add_nodes("new", 2, node().gpus(4)).await;
    lands_as_told(world, &with_nodes["outcomes"][0]).await;
}

#[tokio::test]
async fn what_if_sees_the_scheduler_that_a_webhook_gives_a_workload() {
    let port = Port::claim().unwrap();
    let world = &crate::webhooks::start(World::setup(), &port).await;
    world.add_node("a", node().gpus(2)).await;
    let job = |members: usize| {
        let mut job = workload("Job", "plain", members, pod("plain").gpus(1).spec(json!({"schedulerName": null})));
        job["metadata"]["annotations"] =
            json!({"group.batch.scheduler.tencent.com": "plain", "muster.dev/min-member": members.to_string()});
        job
    };
    let what_if = async |job: Value| muster(world, &format!("what-if -f {}", save(world.cluster.dir(), job))).await;
    what_if(job(2)).await.says(0, &["PodGroup default/plain would start now"]);
    let mut endless = job(2);
    endless["spec"]["template"]["spec"]["restartPolicy"] = "Always".into();
    what_if(endless).await.says(1, &["Job plain: the API server would refuse it", "restartPolicy"]);
    let told = "2 of 3 members fit";
    what_if(job(3)).await.says(3, &["PodGroup default/plain would wait: InsufficientResources", told]);
    assert!(world.list("Job").await.is_empty());
    world.apply(job(3)).await;
    waits(world, "plain", "InsufficientResources", told).await;
}
