//! `muster doctor` on installs that are each wrong in their own way.

use super::*;

/// One node, Muster and no kube-scheduler yet.
async fn start(setup: Setup) -> World {
    let world = setup.without_controllers().without_kubelet().without_scheduler().start().await;
    world.add_nodes("node", 1, node().gpus(1)).await;
    world
}

#[tokio::test]
async fn the_doctor_names_a_missing_scheduler_a_bad_configuration_and_missing_rights() {
    let world = start(World::setup()).await;
    let mut config = world.muster().scheduler_config().await.unwrap();
    config["extenders"][0]["ignorable"] = true.into();
    let file = world.cluster.dir().join("config.json");
    std::fs::write(&file, config.to_string()).unwrap();
    let file = format!("--scheduler-config={}", file.display());

    let found = diagnose(&world, &[&file, "--muster-user=nobody", "--timeout=1s"]).await;
    found.has("scheduler", "error", "no scheduler named muster");
    found.has("scheduler-config", "error", "set ignorable: false");
    found.has("rbac", "error", "nobody may not: list nodes");
    found.has("leader", "ok", "leads");
    found.has("webhooks", "ok", "off");
    assert_eq!(world.list("Pod").await, Vec::<Value>::new());
}

#[tokio::test]
async fn the_doctor_names_a_scheduler_that_binds_without_muster() {
    let ignorable = |config: &mut Value| {
        config["extenders"][0]["ignorable"] = true.into();
        // Older schedulers never pass over a failed bind call, so a member starts alone only if there is none.
        if is_before(32) {
            config["extenders"][0]["bindVerb"] = Value::Null;
        }
    };
    let mut world = start(World::setup().scheduler_config(ignorable)).await;
    // With `ignorable`, a gang that cannot fit starts in part as soon as Muster is away.
    world.start_scheduler().await;
    world.stop_muster().await;
    world.apply(gang("train", 2).gpus_each(1)).await;
    world.eventually("one member starts alone", async || world.bound("train").await == 1).await;
    let found = diagnose(&world, &["--timeout=60s"]).await;
    found.has("scheduler", "error", "without Muster's consent");
    found.has("members", "warning", "default/train-");
    found.has("leader", "error", "nobody holds the Lease default/muster");
    found.has("scheduler-config", "warning", "--scheduler-config");
}

#[tokio::test]
async fn the_doctor_names_a_scheduler_that_gets_no_answer() {
    let mut world = start(World::setup()).await;
    world.stop_muster().await;
    world.start_scheduler().await;
    world.apply(pod("tried")).await;
    world.wait_for("Pod", "tried", "was tried", |pod| condition(pod, "PodScheduled")["status"] == "False").await;
    diagnose(&world, &["--timeout=3s"]).await.has("scheduler", "error", "gets no answer from Muster");
}

#[tokio::test]
async fn the_doctor_names_an_outdated_or_missing_crd_and_its_repair() {
    let world = start(World::setup().without_muster()).await;
    let name = "podgroups.batch.scheduler.tencent.com";
    let mut versions = world.get("CustomResourceDefinition", name).await["spec"]["versions"].take();
    let status = &mut versions[0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"];
    status.as_object_mut().unwrap().remove("committedAttempt");
    world.patch("CustomResourceDefinition", name, json!({"spec": {"versions": versions}})).await;
    diagnose(&world, &["--no-probe"]).await.has("crds", "error", "no status.committedAttempt");
    world.delete("CustomResourceDefinition", name).await;
    world.wait_until_gone("CustomResourceDefinition", name).await;
    let text = String::from_utf8(world.run_muster(&["doctor", "--no-probe"]).await.stdout).unwrap();
    assert!(text.contains("is not installed") && text.contains("To fix: run `muster crds PodGroup |"), "{text}");
}

#[tokio::test]
async fn the_doctor_names_a_pod_that_is_refused_or_has_no_node() {
    let world = World::setup().without_muster().without_scheduler().without_kubelet().start().await;
    world.add_namespace(NAMESPACE).await;
    let spec = json!({"schedulerName": "default-scheduler", "restartPolicy": null, "serviceAccountName": "muster"});
    let labels = json!({"app.kubernetes.io/name": "muster"});
    let template = pod("muster").spec(spec).merge(json!({"metadata": {"labels": labels}})).template();
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "muster", "namespace": NAMESPACE},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    world.apply(deployment).await;
    let is_refused = |it: &Value| !condition(it, "ReplicaFailure").is_null();
    world.wait_for("Deployment", "muster-system/muster", "is refused its pod", is_refused).await;
    diagnose(&world, &["--no-probe"]).await.has("pods", "error", "serviceaccount \\\"muster\\\" not found");

    let _scheduler = world.start_default_scheduler().await;
    world.apply(pod("kube-system/static").scheduler("default-scheduler").merge(json!({"metadata": {"labels": labels}})).needs(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": "kube-system"}}),
    )).await;
    world
        .wait_for("Pod", "kube-system/static", "was tried", |it| condition(it, "PodScheduled")["status"] == "False")
        .await;
    diagnose(&world, &["--no-probe"]).await.has("pods", "error", "kube-system/static has no node: no nodes available");
}

#[tokio::test]
async fn the_doctor_warns_that_runs_get_no_record_without_the_crd_or_the_rights() {
    let setup = World::setup().cluster(|options| options.crds.retain(|crd| crd.spec.names.kind != "GangRun"));
    let found = diagnose(&start(setup).await, &["--no-probe", "--muster-user=nobody"]).await;
    found.has("crds", "warning", "gangruns.muster.dev is not installed, so runs get no record");
    found.has("rbac", "warning", "for records, nobody may not: list gangruns.muster.dev");
}
