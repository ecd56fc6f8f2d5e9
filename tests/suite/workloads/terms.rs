//! What a workload passes on to its gang: its priority class, hints, queue and user. And keys with no value.

use muster::api::names::{PRIORITY_CLASS, QUEUE, USER};
use muster::sandbox::loopback::Port;

use super::*;
use crate::gangs::steps::priority_class;
use crate::harness::node;
use crate::webhooks;

fn pair(name: &str, spec: Value) -> Value {
    training("PyTorchJob", name, json!({"Worker": {"replicas": 2, "gpus": 1}}), spec)
}

async fn runs(world: &World, group: &str) {
    world.eventually(&format!("{group} runs"), async || world.running(group).await == 2).await;
}

async fn printed(world: &World, args: &[&str]) -> String {
    let output = world.run_muster(args).await;
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[tokio::test]
async fn a_waiting_job_that_takes_the_advised_priority_class_preempts_and_keeps_its_age() {
    let port = Port::claim().unwrap();
    let world = &webhooks::start(World::setup(), &port).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(vec![priority_class("high", 9), priority_class("higher", 99)]).await;
    world
        .apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": {}}))
        .await;
    let in_team = |job: Value| merged(job, json!({"metadata": {"labels": {QUEUE: "team"}}}));
    world.apply(in_team(pair("low", json!({})))).await;
    runs(world, "pytorchjob-low").await;

    let hint = json!({"metadata": {"annotations": {"muster.dev/on-member-loss": "Release"}}});
    world.apply(in_team(merged(pair("late", json!({})), hint))).await;
    world.holds_back("PyTorchJob", "late", 2).await;
    let group =
        world.wait_for("PodGroup", "pytorchjob-late", "waits", |it| it["status"]["waitingSince"].is_string()).await;
    let metadata = &group["metadata"];
    assert_eq!(metadata["annotations"]["muster.dev/on-member-loss"], "Release");
    assert_eq!((&metadata["annotations"][USER], &metadata["labels"][QUEUE]), (&json!("admin"), &json!("team")));
    let advice = printed(world, &["explain", "pytorchjob-late"]).await;
    assert!(advice.contains("use the priority class high, which evicts 2 pods"), "{advice}");

    world.kubelet().keep_terminating("low-");
    world.patch("PyTorchJob", "late", json!({"metadata": {"labels": {PRIORITY_CLASS: "high"}}})).await;
    world.wait_for("Pod", "low-worker-0", "is evicted", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
    let preempts = |it: &Value| condition(it, "Scheduled")["reason"] == "Preempting";
    let promoted = world.wait_for("PodGroup", "pytorchjob-late", "preempts", preempts).await;
    assert_eq!(promoted["status"]["waitingSince"], group["status"]["waitingSince"]);
    world.kubelet().let_terminate("low-");
    runs(world, "pytorchjob-late").await;
    for pod in world.members("pytorchjob-late").await {
        assert_eq!((&pod["spec"]["priority"], &pod["metadata"]["annotations"][USER]), (&json!(9), &json!("admin")));
    }

    let policy = json!({"runPolicy": {"schedulingPolicy": {"priorityClass": "higher"}}});
    world.apply(in_team(pair("policy", policy))).await;
    runs(world, "pytorchjob-policy").await;
}

#[tokio::test]
async fn a_key_with_no_value_is_absent_for_what_if_the_webhook_and_the_reconciler() {
    let port = Port::claim().unwrap();
    let world = &webhooks::start(World::setup(), &port).await;
    world.add_node("node", node().gpus(8)).await;
    let resources = json!({"limits": {"cpu": null, GPU: 1}, "requests": null});
    let template = |main: &str| {
        let env = json!([{"name": "A", "value": null}]);
        let container = json!({"name": main, "image": "i", "resources": resources, "env": env, "args": null});
        json!({"metadata": {"labels": {"a": null}}, "spec": {"containers": [container], "nodeSelector": {"b": null}}})
    };
    let two = json!({"Worker": {"replicas": 2}});
    for (mut workload, at, value) in [
        (pair("py", json!({})), "/spec/pytorchReplicaSpecs/Worker/template", template("pytorch")),
        (training("TFJob", "tf", two, json!({})), "/spec/tfReplicaSpecs/Worker/template", template("tensorflow")),
        (flapp("fl", 2, json!({})), "/spec/flReplicaSpecs/Worker/template", template("tensorflow")),
        (hyperqueue("hq", 2, json!({})), "/spec/server/resources", resources.clone()),
    ] {
        *workload.pointer_mut(at).unwrap() = value;
        let file = world.cluster.dir().join("workload.json");
        std::fs::write(&file, workload.to_string()).unwrap();
        let answer = world.run_muster(&["what-if", "-f", file.to_str().unwrap()]).await;
        assert!(answer.status.success(), "{answer:?}");
        world.create(workload.clone()).await;
        let group = format!("{}-{}", workload["kind"].as_str().unwrap().to_lowercase(), name_of(&workload));
        runs(world, &group).await;
        assert_eq!(world.members(&group).await[0]["spec"]["containers"][0]["resources"]["limits"], json!({GPU: "1"}));
    }
}
