//! A queue name or a `muster.dev/` key is honoured, or its writer is warned.

use muster::api::names::{MAX_RUNTIME, QUEUE, USER};

use super::*;
use crate::gangs::steps::*;
use crate::sharing::queues::queue;
use crate::sharing::status::flavor;

const TYPO: &str = "muster.dev/max-run-time";

fn with(mut object: Value, map: &str, key: &str, value: &str) -> Value {
    object["metadata"][map][key] = value.into();
    object
}

#[tokio::test]
async fn no_queue_name_or_key_is_dropped_silently() {
    let port = Port::claim().unwrap();
    let world = &start(World::setup(), &port).await;
    world.add_node("node", node().gpus(4)).await;
    let lab = queue("lab", json!({"perUserLimit": {"nvidia.com/gpu": 1}}));
    world.apply(vec![lab, queue("closed", json!({"namespaces": ["other"]}))]).await;
    world.wait_for("Queue", "closed", "is known", |it| condition(it, "Ready")["status"] == "True").await;

    let cron_job = |member| {
        let spec = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": workload("Job", "w", 1, member)["spec"]}});
        json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "w"}, "spec": spec})
    };
    let owners = |member: fn() -> PodBuilder| {
        let built_in = ["Job", "Deployment", "StatefulSet"].map(|kind| workload(kind, "w", 1, member()));
        built_in.into_iter().chain([cron_job(member())])
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}});
    let hyperqueue = json!({
        "apiVersion": "flux-framework.org/v1alpha1", "kind": "Hyperqueue", "metadata": {"name": "tasks"},
        "spec": {"size": 2, "server": {"image": "hq", "command": "hostname"}},
    });
    let others = [pod("p").json(), gang("g", 1).pod_group(), namespace.clone(), hyperqueue.clone()];
    for object in owners(|| pod("p")).chain(others) {
        let named = async |name| dry_run(world, with(object.clone(), "labels", QUEUE, name)).await;
        let fine = named("lab").await;
        assert!(!fine.refused() && fine.warnings.is_empty(), "{fine:?}");
        named("nowhere").await.warns_of("Queue nowhere does not exist");
        named("closed").await.warns_of("Queue closed does not list");
        let typo = dry_run(world, with(object.clone(), "annotations", TYPO, "1h")).await;
        typo.warns_of(&format!("did you mean {MAX_RUNTIME}?"));
    }
    for object in owners(|| pod("p").label(QUEUE, "nowhere")) {
        dry_run(world, object).await.warns_of("Queue nowhere does not exist");
    }
    for object in owners(|| defaulted(pod("p"))) {
        let answer = dry_run(world, with(object, "labels", QUEUE, "lab")).await;
        answer.warns_of("template.spec.schedulerName is \"default-scheduler\"");
    }
    dry_run(world, with(namespace, "annotations", QUEUE, "lab")).await.warns_of("make it a label");
    dry_run(world, flavor("f", json!({"no such key": "x"}))).await.is_refused_with("spec.nodeLabels");
    world.apply(include_str!("../../../manifests/examples/flavors.yaml")).await;

    // A name of one's own choosing does not get around perUserLimit.
    let posing = |name| pod(name).gpus(1).label(QUEUE, "lab").annotation(USER, name);
    world.apply(posing("first")).await;
    lands(world, "first").await;
    world.apply(workload("Deployment", "second", 1, posing("second"))).await;
    world.eventually("it has a pod", async || !pods_of(world, "second").await.is_empty()).await;
    is_told(world, name_of(&pods_of(world, "second").await[0]), "uses 1 of the perUserLimit of 1").await;

    world.apply(with(with(hyperqueue, "annotations", QUEUE, "lab"), "annotations", TYPO, "1h")).await;
    let is_in_lab = |group: &Value| group["metadata"]["labels"][QUEUE] == "lab";
    world.wait_for("PodGroup", "hyperqueue-tasks", "is in the queue", is_in_lab).await;
    let says = |event: &Value| event["reason"] == "SettingIgnored" && text(&event["message"]).contains(TYPO);
    world.eventually("the typo is reported", async || world.events("Hyperqueue", "tasks").await.iter().any(says)).await;
}
