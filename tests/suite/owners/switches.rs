//! Where gangs are derived, what wins over them, and what passes down a chain of owners.

use muster::api::names::{GANG, GROUP, MAX_RUNTIME, MIN_MEMBER, QUEUE, USER};
use muster::sandbox::loopback::Port;

use super::manifests::*;
use super::operators::{Operator, pod_from};
use super::*;

fn pair(name: &str) -> Value {
    job_set(name, &[replicated_job(name, "workers", 2, 1)])
}

fn on_pods(mut set: Value, patch: Value) -> Value {
    for job in set["spec"]["replicatedJobs"].as_array_mut().unwrap() {
        json_patch::merge(&mut job["template"]["spec"]["template"], &patch);
    }
    set
}

fn ours() -> Value {
    json!({"spec": {"schedulerName": "muster"}})
}

async fn schedulers(world: &World, object: Value, pods: usize) -> Vec<String> {
    let pods = Operator::submit(world, object).await.until("its pods exist", |all| all.len() == pods).await;
    pods.iter().map(|pod| text(&pod["spec"]["schedulerName"]).to_owned()).collect()
}

#[tokio::test]
async fn nothing_is_derived_until_an_owner_or_its_namespace_asks() {
    let port = Port::claim().unwrap();
    let world = &crate::webhooks::start(with_crds(), &port).await;
    assert_eq!(schedulers(world, pair("off"), 2).await, ["default-scheduler"; 2]);
    assert_eq!(schedulers(world, job("offjob", 2), 2).await, ["default-scheduler"; 2]);
    assert_eq!(world.get("JobSet", "off").await["metadata"]["annotations"][USER], Value::Null);
    add_slot(world, "early", 0, 0).await;
    let early = Operator::submit(world, on_pods(pair("early"), ours())).await;
    early.until("one pod binds alone", |pods| pods.len() == 2 && pods.iter().filter_map(node_of).count() == 1).await;
    assert_eq!(world.list("PodGroup").await, [] as [Value; 0]);

    assert_eq!(schedulers(world, annotated(pair("on"), GANG, "true"), 2).await, ["muster"; 2]);
    assert_eq!(schedulers(world, annotated(job("onjob", 1), GANG, "true"), 1).await, ["muster"]);
    let waiting = Operator::submit(world, on_pods(pair("waiting"), ours())).await;
    waiting.until("its pods exist", |pods| pods.len() == 2).await;

    world.patch("Namespace", "default", json!({"metadata": {"annotations": {GANG: "true"}}})).await;
    waiting.until_groups(1, "lack room", lacks_room).await;
    assert_eq!(schedulers(world, job("namespace", 2), 2).await, ["muster"; 2]);
    assert_eq!(schedulers(world, job("single", 1), 1).await, ["default-scheduler"]);
    assert_eq!(schedulers(world, annotated(pair("refuses"), GANG, "false"), 2).await, ["default-scheduler"; 2]);
    // What began outside a gang ends there, since its bound pods would never count toward a quorum.
    add_slot(world, "early", 1, 0).await;
    early.until_running(2, &[]).await;
    world.patch("Namespace", "default", json!({"metadata": {"annotations": null}})).await;
    waiting.until_groups(0, "are left", |_| false).await;
}

#[tokio::test]
async fn musters_keys_win_and_a_foreign_group_does_unless_it_cannot_work() {
    let port = Port::claim().unwrap();
    let world = &with_auto_gangs(&port).await;
    let foreign = || {
        json!({"metadata": {"labels": {
            "pod-group.scheduling.sigs.k8s.io/name": "theirs", "pod-group.scheduling.sigs.k8s.io/min-available": "7",
        }}})
    };
    let staged =
        [replicated_job("staged", "nodes", 1, 2), after(replicated_job("staged", "launcher", 1, 1), "nodes", "Ready")];
    for (object, quorum) in [
        (annotated(annotated(pair("named"), GROUP, "named-by-hand"), MIN_MEMBER, "5"), 5),
        (annotated(pair("fewer"), MIN_MEMBER, "1"), 1),
        (annotated(on_pods(pair("asks"), foreign()), GANG, "true"), 2),
        (on_pods(job_set("staged", &staged), foreign()), 3),
    ] {
        let operator = Operator::submit(world, object).await;
        operator.until_groups(1, &format!("need {quorum}"), |group| group["spec"]["minMember"] == quorum).await;
    }
    let operator = Operator::submit(world, on_pods(pair("yields"), foreign())).await;
    operator.until("its pods exist", |pods| pods.len() == 2).await;
    world.wait_for("PodGroup", "theirs", "needs 7", |group| group["spec"]["minMember"] == 7).await;
    assert_eq!(groups_of(world, "yields").await, [] as [Value; 0]);

    world
        .apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "lab"}, "spec": {}}))
        .await;
    for (name, object) in [("train", train_job("train", 3)), ("serve", leader_worker_set("serve", 1, 2))] {
        let metadata = json!({"labels": {QUEUE: "lab"}, "annotations": {MAX_RUNTIME: "2h"}});
        let operator = Operator::submit(world, merged(object, json!({"metadata": metadata}))).await;
        let group = operator.until_groups(1, "exist", |_| true).await.remove(0);
        assert_eq!(group["metadata"]["labels"][QUEUE], "lab", "{name}");
        assert_eq!(group["metadata"]["annotations"][MAX_RUNTIME], "2h", "{name}");
        let user = &operator.object["metadata"]["annotations"][USER];
        for pod in operator.until("two pods exist", |pods| pods.len() == 2).await {
            assert!(user.is_string() && pod["metadata"]["annotations"][USER] == *user, "{user} on {pod}");
        }
    }

    let wrong = annotated(pair("wrong"), "muster.dev/role-topology", "wrokers=rack");
    let pods = Operator::submit(world, wrong).await.until("its pods exist", |pods| pods.len() == 2).await;
    crate::gangs::steps::is_told(world, name_of(&pods[0]), "JobSet wrong: its PodGroup would be invalid").await;
}

#[tokio::test]
async fn a_described_kind_whose_crd_comes_later_is_known_to_the_server_and_the_commands() {
    let description =
        "{apiVersion: example.com/v1, kind: Sweep, plural: sweeps, roleLabel: task, roles: [{path: spec.tasks.*}]}";
    let port = Port::claim().unwrap();
    let setup = World::setup().without_controllers().serve_args(&["--auto-gangs", "--owner-kind", description]);
    let world = &crate::webhooks::start(setup, &port).await;
    world.apply(stand_in("example.com/v1", "Sweep", "sweeps")).await;
    let tasks =
        json!({"Chief": {"template": template("sweep")}, "Worker": {"replicas": 2, "template": template("sweep")}});
    let sweep = object("example.com/v1", "Sweep", "sweep", json!({"tasks": tasks}));
    world.eventually("the kind is served", async || world.try_apply(sweep.clone()).await.is_ok()).await;
    let operator = Operator::submit(world, sweep.clone()).await;
    for (index, task) in ["chief", "worker", "worker"].into_iter().enumerate() {
        operator
            .make(&operator.object, pod_from(&template("sweep"), &format!("sweep-{index}"), json!({"task": task})))
            .await;
    }
    add_slot(world, "sweep", 0, 0).await;
    add_slot(world, "sweep", 1, 0).await;
    operator.until_groups(1, "lack room", |group| group["spec"]["minMember"] == 3 && lacks_room(group)).await;

    world.wait_for("Queue", "default", "has the flags", |queue| queue["status"]["server"]["autoGangs"] == true).await;
    let answer = super::commands::ask(world, &["explain", "sweep/sweep"]).await;
    assert_eq!(answer["derivedFrom"]["parts"], json!({"chief": 1, "worker": 2}), "{answer}");
    let file = super::commands::write(world, "sweep.json", &sweep);
    let answer = super::commands::ask(world, &["what-if", "-f", &file, "--add-nodes", "1:sweep-0"]).await;
    assert_eq!(answer["outcomes"][0]["starts"], true, "{answer}");

    add_slot(world, "sweep", 2, 0).await;
    operator.until_running(3, &[]).await;
}
