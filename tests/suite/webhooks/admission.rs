//! What the webhooks change and refuse, and what happens while Muster is down.

use muster::api::names::{GROUP, MIN_MEMBER, OWN_CRD, PREFER_TOPOLOGY, QUEUE};

use super::*;
use crate::gangs::steps::*;

/// The port must stay claimed for as long as the world lives.
async fn start_with_a_node() -> (World, Port) {
    let port = Port::claim().unwrap();
    let world = start(World::setup(), &port).await;
    world.add_node("node", node()).await;
    (world, port)
}

async fn run_a_pair(world: &World) {
    world.apply(gang("pair", 2).each(defaulted)).await;
    world.wait_for_phase("PodGroup", "pair", "Running").await;
}

#[tokio::test]
async fn only_members_left_at_the_default_get_our_scheduler() {
    let (world, _port) = &start_with_a_node().await;
    let plain = || defaulted(pod("p"));
    for (pod, scheduler) in [
        (plain().group("g"), SCHEDULER),
        (plain().annotation(GROUP, "g"), SCHEDULER),
        (plain(), "default-scheduler"),
        (plain().group(""), "default-scheduler"),
        (plain().label("scheduling.x-k8s.io/pod-group", "g"), "default-scheduler"),
    ] {
        let answer = dry_run(world, pod.json()).await;
        assert_eq!(
            [text(&answer.object["spec"]["schedulerName"]), &answer.warnings],
            [scheduler, ""],
            "{}",
            pod.json()
        );
    }
    let answer = dry_run(world, pod("p").group("g").scheduler("volcano").json()).await;
    answer.warns_of("spec.schedulerName is \"volcano\"");
    assert_eq!(answer.object["spec"]["schedulerName"], "volcano");
    dry_run(world, pod("p").group("g").annotation(MIN_MEMBER, "two").json()).await.warns_of("\"two\" is not a whole");
    dry_run(world, pod("p").annotation("pod-group-name", "a/b").json()).await.warns_of("cannot be the name");

    run_a_pair(world).await;
}

fn declaring(kind: &str, name: &str, quorum: &str, member: PodBuilder) -> Value {
    let mut workload = workload(kind, name, 2, member);
    workload["metadata"]["annotations"] = json!({GROUP: name, MIN_MEMBER: quorum});
    workload
}

#[tokio::test]
async fn a_workload_that_declares_a_gang_gets_it_on_its_template() {
    let (world, _port) = &start_with_a_node().await;
    for kind in ["Job", "StatefulSet", "Deployment"] {
        let name = kind.to_lowercase();
        world.apply(declaring(kind, &name, "2", defaulted(pod("p")))).await;
        world.wait_for_phase("PodGroup", &name, "Running").await;
        // As `kubectl replace` does with the original file.
        let reset = world.patch(kind, &name, json!({"spec": {"template": {"spec": {"schedulerName": null}}}})).await;
        assert_eq!(reset["spec"]["template"]["spec"]["schedulerName"], SCHEDULER);
    }
    world.apply(workload("Deployment", "later", 2, defaulted(pod("p")))).await;
    let annotations = json!({"metadata": {"annotations": {GROUP: "later", MIN_MEMBER: "2"}}});
    let declared = world.patch("Deployment", "later", annotations).await;
    assert_eq!(declared["spec"]["template"]["spec"]["schedulerName"], SCHEDULER);

    let elsewhere = declaring("Job", "elsewhere", "2", pod("p").scheduler("volcano"));
    dry_run(world, elsewhere).await.warns_of("spec.template.spec.schedulerName is \"volcano\"");
}

fn hyperqueue(size: i32) -> Value {
    let spec = json!({"size": size, "server": {"image": "none"}});
    json!({"apiVersion": "flux-framework.org/v1alpha1", "kind": "Hyperqueue", "metadata": {"name": "hq"}, "spec": spec})
}

fn imageless(version: &str, kind: &str, roles: &str) -> Value {
    let worker = json!({"replicas": 1, "template": {"spec": {"containers": [{"name": "main"}]}}});
    let mut spec = json!({roles: {"Worker": worker}});
    if kind == "FLApp" {
        json_patch::merge(&mut spec, &json!({"role": "Leader", "peerSpecs": {}}));
    }
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "bad"}, "spec": spec})
}

#[tokio::test]
async fn a_bad_object_is_refused_by_field() {
    let (world, _port) = &start_with_a_node().await;
    run_a_pair(world).await;
    let group = |spec| gang("bad", 1).spec(spec).pod_group();
    for (object, words) in [
        (group(json!({"maxScheduleTime": "soon"})), "spec.maxScheduleTime: \"soon\" is not a duration"),
        (group(json!({"minResources": {"cpu": "-1"}})), "spec.minResources[cpu]: \"-1\" is negative"),
        (group(json!({"priorityClassName": "x".repeat(900_000)})), "priorityClassName: 900000 bytes, and the limit is"),
        (
            workload("Job", "bad", 1, pod("p").group("a").annotation(PREFER_TOPOLOGY, &["k"; 10_000].join(","))),
            "prefer-topology: 10000 keys, and the limit is 16",
        ),
        (declaring("Job", "bad", "two", pod("p")), "min-member: \"two\" is not a whole number"),
        (workload("Deployment", "bad", 1, pod("p").group("a").annotation(GROUP, "b")), "but the annotation is \"b\""),
        (hyperqueue(MAX_SIZE), "spec.size"),
        (imageless("kubeflow.org/v1", "PyTorchJob", "pytorchReplicaSpecs"), "containers[0].image: is required"),
        (imageless("kubeflow.org/v1", "TFJob", "tfReplicaSpecs"), "containers[0].image: is required"),
        (imageless("fedlearner.k8s.io/v1alpha1", "FLApp", "flReplicaSpecs"), "containers[0].image: is required"),
    ] {
        let answer = dry_run(world, object).await;
        answer.is_refused_with(words);
        answer.is_refused_with("webhooks.muster.dev\" denied the request");
    }
    assert!(!dry_run(world, hyperqueue(2)).await.refused());
    let metadata = json!({"name": "bad"});
    let queue =
        json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": metadata, "spec": {"weight": 0}});
    assert!(format!("{:#}", world.try_apply(queue).await.unwrap_err()).contains("spec.weight: 0 is not at least 1"));
    let worse = world.cluster.objects().patch("PodGroup", "pair", json!({"spec": {"minMember": 0}})).await;
    assert!(format!("{:#}", worse.unwrap_err()).contains("spec.minMember: 0 is not at least 1"));
}

/// More pods than a workload may have, which the schema does not know.
const MAX_SIZE: i32 = 1_000_000;

#[tokio::test]
async fn the_queue_cannot_change_while_the_group_runs() {
    let (world, _port) = &start_with_a_node().await;
    run_a_pair(world).await;
    for (kind, name) in [("Job", "job"), ("Deployment", "deployment")] {
        world.apply(declaring(kind, name, "2", defaulted(pod("p")))).await;
        world.wait_for_phase("PodGroup", name, "Running").await;
    }
    let moved = json!({"metadata": {"labels": {QUEUE: "other"}}});
    world.wait_for("Job", "job", "has ready pods", |it| it["status"]["ready"] == 2).await;
    world.wait_for("Deployment", "deployment", "has ready pods", |it| it["status"]["readyReplicas"] == 2).await;
    world.apply(hyperqueue(2)).await;
    world.wait_for_phase("Hyperqueue", "hq", "Running").await;
    for (kind, name) in [("PodGroup", "pair"), ("Job", "job"), ("Deployment", "deployment"), ("Hyperqueue", "hq")] {
        let refused = world.cluster.objects().patch(kind, name, moved.clone()).await.unwrap_err();
        assert!(format!("{refused:#}").contains("the queue cannot change while"), "{refused:#}");
    }
    world.delete("Hyperqueue", "hq").await;
    world.wait_until_gone("Hyperqueue", "hq").await;
    world.apply(gang("idle", 2).pod_group()).await;
    world.wait_for_phase("PodGroup", "idle", "Pending").await;
    world.patch("PodGroup", "idle", moved).await;
    world.delete("PodGroup", "pair").await;
}

#[tokio::test]
async fn of_new_members_only_those_that_name_no_scheduler_need_the_webhooks() {
    let (world, _port) = &mut start_with_a_node().await;
    world.kill_muster();
    dry_run(world, defaulted(pod("p").group("g")).json()).await.is_refused_with("failed calling webhook");
    dry_run(world, declaring("Job", "j", "2", defaulted(pod("p")))).await.is_refused_with("failed calling webhook");
    let plain_job = workload("Job", "plain", 1, defaulted(pod("p")));
    for object in [defaulted(pod("p")).json(), pod("p").group("g").json(), plain_job, hyperqueue(MAX_SIZE)] {
        let answer = dry_run(world, object).await;
        assert!(!answer.refused(), "{answer:?}");
    }
    world.apply(gang("stored", 0).pod_group()).await;

    // What got in meanwhile can be labelled and deleted.
    world.restart_muster().await;
    are_called(world).await;
    world.patch("PodGroup", "stored", json!({"metadata": {"labels": {"team": "a"}}})).await;
    world.delete("PodGroup", "stored").await;
}

#[tokio::test]
async fn cleanup_takes_the_registrations_away() {
    let (world, _port) = &mut start_with_a_node().await;
    world.stop_muster().await;
    let version = "admissionregistration.k8s.io/v1";
    world.apply(json!({"apiVersion": version, "kind": MUTATING, "metadata": {"name": "someone-elses"}})).await;
    assert!(world.run_muster(&["cleanup", "--namespace", "default"]).await.status.success());
    assert!(world.exists(MUTATING, NAME).await);

    let output = world.run_muster(&["cleanup"]).await;
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(said.starts_with(&format!("Deleted {MUTATING} {NAME}.\nDeleted {VALIDATING} {NAME}.\n")), "{output:?}");
    assert!(world.exists(MUTATING, "someone-elses").await);
    let admitted = async || !dry_run(world, defaulted(pod("p").group("g")).json()).await.refused();
    world.eventually("members can be created again", admitted).await;
}

#[tokio::test]
async fn an_attached_muster_sets_no_scheduler_and_skips_other_operators_kinds() {
    let port = Port::claim().unwrap();
    let world = &mut World::setup().without_muster().without_scheduler().start().await;
    let theirs = json!({"metadata": {"labels": {OWN_CRD: null}}});
    world.patch("CustomResourceDefinition", "hyperqueues.flux-framework.org", theirs).await;
    let (address, url) = (port.address().to_string(), format!("https://{}", port.address()));
    let schedulers = "muster,default-scheduler";
    world.start_muster(&["--webhook-listen", &address, "--webhook-url", &url, "--scheduler-name", schedulers]).await;
    world.eventually("it validates", async || dry_run(world, gang("g", 0).pod_group()).await.refused()).await;
    let answer = dry_run(world, defaulted(pod("p").group("g")).json()).await;
    assert_eq!([text(&answer.object["spec"]["schedulerName"]), &answer.warnings], ["default-scheduler", ""]);
    let hooks = world.get(MUTATING, NAME).await["webhooks"].take();
    let names = hooks.as_array().unwrap().iter().map(|hook| text(&hook["name"]).split('.').next().unwrap());
    assert_eq!(names.collect::<Vec<_>>(), ["gate", "written-user", "user"]);
    assert!(!dry_run(world, hyperqueue(MAX_SIZE)).await.refused());
    assert!(dry_run(world, imageless("kubeflow.org/v1", "TFJob", "tfReplicaSpecs")).await.refused());

    world.stop_muster().await;
    world.start_muster(&["--webhook-listen", &address, "--webhook-url", &url, "--no-workloads"]).await;
    let rules = world.get(VALIDATING, NAME).await["webhooks"][0]["rules"].take();
    assert_eq!((&rules[0]["resources"], &rules[1]["resources"]), (&json!(["podgroups"]), &json!(["queues"])));
    assert_eq!((&rules[2]["resources"], &rules[3]["resources"]), (&json!(["flavors"]), &json!(["nodebookings"])));
    assert_eq!(rules[4], Value::Null);
}
