//! Every surface gives the same reason, and a user with few rights still gets it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use muster::api::names::OUTCOME;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::*;
use crate::gangs::steps::*;

/// Waits until the PodGroup, a pod, `explain`, `queue` and the page all give this reason with one message.
async fn all_say(world: &World, name: &str, reason: &str) {
    let message = all_but_the_pod_say(world, name, reason).await;
    is_told(world, &format!("{name}-0"), &message).await;
}

/// Returns the message.
async fn all_but_the_pod_say(world: &World, name: &str, reason: &str) -> String {
    let group = waits(world, name, reason, "").await;
    let mut message = text(&condition(&group, "Scheduled")["message"]).to_owned();
    let agree = async || {
        let group = world.get("PodGroup", name).await;
        text(&condition(&group, "Scheduled")["message"]).clone_into(&mut message);
        let explained = muster(world, &format!("explain pod/{name}-0 -o json")).await.json();
        let listing = muster(world, "queue -o json").await.json();
        let listed = list(&listing["waiting"]).iter().find(|gang| gang["name"] == name).unwrap_or(&Value::Null);
        let page = world.operations(&format!("/gangs/default/{name}")).await.1.replace("&quot;", "\"");
        [&explained, listed].iter().all(|it| it["reason"] == reason && it["message"] == *message)
            // The core in the command line has come to the server's reason by itself.
            && !explained["notes"].to_string().contains("the reason would be")
            && page.contains(&format!(">{reason}</span>"))
            && page.contains(&format!("<p id=\"message\">{message}</p>"))
    };
    world.eventually(&format!("every surface says {reason} of {name}"), agree).await;
    message
}

/// Two racks of one GPU each, and a tainted node.
async fn start() -> World {
    let world = World::setup().without_controllers().start().await;
    for name in ["a", "b"] {
        world.add_node(name, node().gpus(1).label("rack", name)).await;
    }
    world.add_node("kept", node().resource("example.com/fpga", 2).taint("kept", "yes", "NoSchedule")).await;
    world
}

fn pair(name: &str) -> GangBuilder {
    gang(name, 2).gpus_each(1)
}

#[tokio::test]
async fn pod_podgroup_cli_and_page_give_the_same_reason_for_each_cause() {
    let world = &start().await;
    let queues = [
        ("small", json!({"limit": {"nvidia.com/gpu": 1}})),
        ("closed", json!({"namespaces": []})),
        ("orphan", json!({"parent": "absent"})),
    ];
    world.apply(Vec::from(queues.map(|(name, spec)| queue(name, spec)))).await;
    let apart = json!([{"topologyKey": "kubernetes.io/os", "labelSelector": {"matchLabels": {"app": "apart"}}}]);
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}});
    let causes = [
        ("InsufficientResources", gang("big", 3).gpus_each(1)),
        ("WaitingForMembers", pair("few").min_member(3)),
        ("NodesTainted", gang("tainted", 2).each(|pod| pod.request("example.com/fpga", 1))),
        ("NoMatchingNodes", pair("picky").each(|pod| pod.spec(json!({"nodeSelector": {"rack": "z"}})))),
        ("PlacementConflict", pair("apart").each(|pod| pod.label("app", "apart").spec(apart))),
        ("NoDomainFits", hinted(pair("racked"), "require-topology", "rack")),
        ("InvalidPodGroup", pair("invalid").spec(json!({"maxScheduleTime": "soon"}))),
        ("PriorityClassNotFound", pair("classless").spec(json!({"priorityClassName": "absent"}))),
        ("QueueNotFound", in_queue(pair("lost"), "absent")),
        ("InvalidQueue", in_queue(pair("orphaned"), "orphan")),
        ("NamespaceNotAdmitted", in_queue(pair("barred"), "closed")),
        ("QuotaExceeded", in_queue(pair("greedy"), "small")),
        ("MinResourcesUnavailable", pair("hungry").spec(json!({"minResources": {"cpu": 99}}))),
    ];
    for (reason, gang) in causes {
        let group = gang.pod_group();
        world.apply(gang).await;
        all_say(world, name_of(&group), reason).await;
        world.delete("PodGroup", name_of(&group)).await;
    }
}

#[tokio::test]
async fn the_pod_and_the_cli_say_that_a_pod_group_is_gone() {
    let world = &start().await;
    world.apply(pair("hungry").spec(json!({"minResources": {"cpu": 99}}))).await;
    waits(world, "hungry", "MinResourcesUnavailable", "").await;
    world.delete("PodGroup", "hungry").await;
    // With no PodGroup to record it, the command line works the reason out.
    let missing = "PodGroup default/hungry (batch.scheduler.tencent.com) does not exist";
    muster(world, "explain hungry-0").await.says(3, &["PodGroupNotFound", missing]);
    is_told(world, "hungry-0", missing).await;
}

#[tokio::test]
async fn every_surface_says_that_a_claim_is_missing() {
    let world = &start().await;
    world.apply(pair("unclaimed").each(|pod| with_claim(pod, "absent"))).await;
    all_say(world, "unclaimed", "ClaimUnavailable").await;
}

#[tokio::test]
async fn every_surface_says_that_a_workload_cannot_gather() {
    let world = &start().await;
    let mut job = pair("narrow").job();
    job["spec"]["parallelism"] = 1.into();
    let uid = world.apply(job).await[0]["metadata"]["uid"].clone();
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "narrow", "uid": uid, "controller": true});
    let owned = json!({"metadata": {"ownerReferences": [owner]}});
    world.apply(gang("narrow", 1).min_member(2).each(|pod| pod.merge(owned))).await;
    all_say(world, "narrow", "WorkloadCannotGather").await;
}

#[tokio::test]
async fn every_surface_but_the_pod_says_that_a_gang_is_starting() {
    let world = &start().await;
    // kube-scheduler stops at the missing volume, and says so on the pod.
    world.apply(gang("held", 1).each(never_ready).spec(json!({"maxScheduleTime": "1h"}))).await;
    all_but_the_pod_say(world, "held", "Starting").await;
}

#[tokio::test]
async fn every_surface_says_that_a_workload_has_ended() {
    let world = &start().await;
    world.apply(pair("over").merge(json!({"metadata": {"annotations": {OUTCOME: "Failed"}}})).pod_group()).await;
    let group = waits(world, "over", "WorkloadEnded", "").await;
    let message = text(&condition(&group, "Scheduled")["message"]);
    muster(world, "explain over").await.says(0, &["is not waiting: Failed", "WorkloadEnded", message]);
    assert!(world.operations("/gangs/default/over").await.1.contains(message));
}

#[tokio::test]
async fn every_surface_says_that_a_member_has_the_wrong_scheduler() {
    let world = &start().await;
    world.apply(pair("split").min_member(3)).await;
    world.apply(pair("split").member(2).scheduler("another")).await;
    all_say(world, "split", "WrongScheduler").await;
}

/// The gang `slow` takes both GPUs, and takes an hour to exit.
async fn fill_the_racks(world: &World) {
    world
        .apply(pair("slow").each(|pod| {
            pod.annotation("sandbox.muster.dev/terminate-after", "1h")
                .spec(json!({"terminationGracePeriodSeconds": 3600}))
        }))
        .await;
    world.wait_for_phase("PodGroup", "slow", "Running").await;
}

#[tokio::test]
async fn every_surface_says_that_a_gang_is_queued() {
    let world = &start().await;
    fill_the_racks(world).await;
    world.apply(pair("ahead")).await;
    world.wait_for("PodGroup", "ahead", "is first in line", |it| it["status"]["queuePosition"] == 1).await;
    world.apply(pair("behind")).await;
    all_say(world, "behind", "Queued").await;
}

#[tokio::test]
async fn every_surface_says_which_gang_preempts_and_which_is_preempted() {
    let world = &start().await;
    world.apply(priority_class("high", 9)).await;
    fill_the_racks(world).await;
    world.apply(pair("urgent").each(|pod| pod.priority_class("high"))).await;
    all_say(world, "urgent", "Preempting").await;
    all_say(world, "slow", "Preempted").await;
    muster(world, "explain slow").await.says(3, &["in the way of a new start: 0 of 2 members exist"]);
}

#[tokio::test]
async fn every_surface_says_that_a_binding_was_refused() {
    let world = &World::setup().without_controllers().with_proxy().start().await;
    world.add_node("a", node().gpus(4)).await;
    let _denial = world.proxy().fail(requests("create", "pods/binding"), 403);
    world.apply(gang("refused", 2).gpus_each(1)).await;
    all_say(world, "refused", "BindRefused").await;
}

#[tokio::test]
async fn every_surface_says_that_an_attempt_timed_out() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("a", node().gpus(4)).await;
    world.apply(gang("late", 2).gpus_each(1).each(never_ready).spec(json!({"maxScheduleTime": "1s"}))).await;
    all_say(world, "late", "ScheduleTimeout").await;
}

/// `team/mine` waits for the only GPU, which `default/theirs` has. The kubeconfig is of a user confined to `team`.
async fn start_with_a_confined_user() -> (World, PathBuf) {
    let world = World::setup().without_controllers().start().await;
    world.add_node("a", node().gpus(1)).await;
    world.apply(queue("default", json!({"limit": {"nvidia.com/gpu": 5}}))).await;
    world.apply(gang("theirs", 1).gpus_each(1)).await;
    world.wait_for("Queue", "default", "is in use", |it| it["status"]["used"]["nvidia.com/gpu"] == "1").await;
    world.apply(RESEARCHER).await;
    world.apply(gang("team/mine", 1).gpus_each(1)).await;
    waits(&world, "team/mine", "InsufficientResources", "").await;

    let token = world.kubectl(&["create", "token", "default", "--namespace", "team"]).await;
    let path = world.cluster.kubeconfig_with_token(token.trim()).unwrap();
    let mut config: Value = serde_saphyr::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = "team".into();
    let mut other = config["contexts"][0].clone();
    (other["name"], other["context"]["namespace"]) = ("other".into(), "default".into());
    config["contexts"].as_array_mut().unwrap().push(other);
    std::fs::write(&path, config.to_string()).unwrap();
    (world, path)
}

#[tokio::test]
async fn an_administrator_sees_across_namespaces() {
    let (world, _) = &start_with_a_confined_user().await;
    muster(world, "queue -A").await.says(0, &["team mine", "default theirs", "default - nvidia.com/gpu 1 - 5"]);
    muster(world, "explain mine -n team").await.says(3, &["default/theirs Running"]);
}

#[tokio::test]
async fn a_user_confined_to_one_namespace_gets_the_reason_and_hears_what_is_missing() {
    let (world, path) = &start_with_a_confined_user().await;
    let confined = async |line: &str| muster(world, &format!("{line} --kubeconfig {}", path.display())).await;
    let row = ["mine default 1 nvidia.com/gpu=1", "InsufficientResources", "queues.muster.dev across the cluster"];
    confined("queue").await.says(0, &row);
    confined("queue -A").await.says(0, &["team mine", "that needs the verb list in a ClusterRole"]);
    confined("queue -n default").await.says(1, &["in namespace default: that needs the verb list in a Role"]);
    confined("queue --context other").await.says(1, &["in namespace default"]);
    confined("queue --context other -n team").await.says(0, &row);
    confined("queue --context absent").await.says(1, &["cannot use the kubeconfig", "absent"]);
    let explained = confined("explain mine").await;
    explained.says(3, &["InsufficientResources 0 of 1 members fit", "could not read nodes", "cannot be shown"]);
    assert!(!explained.out.contains("theirs"), "{}", explained.out);
    confined("what-if --add-nodes 1").await.says(1, &["could not read nodes", "muster snapshot"]);
}

#[tokio::test]
async fn a_suspended_job_is_explained_by_kueue_to_those_who_may_read_it() {
    let (world, path) = &start_with_a_confined_user().await;
    let confined = async |line: &str| muster(world, &format!("{line} --kubeconfig {}", path.display())).await;
    // Without a Workload there is nothing of Kueue's to name.
    let mut job = gang("team/held", 2).annotation_only().job();
    job["spec"]["suspend"] = true.into();
    let uid = world.apply(job).await[0]["metadata"]["uid"].clone();
    confined("explain held").await.says(3, &["Job team/held waits: Suspended "]);
    world.apply(KUEUE_CRD).await;
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "held", "uid": uid});
    let workload = json!({
        "apiVersion": "kueue.x-k8s.io/v1beta2",
        "kind": "Workload",
        "metadata": {"name": "job-held-1a2b", "namespace": "team", "ownerReferences": [owner]},
        "spec": {"queueName": "lab"},
        "status": {"conditions": [{"type": "QuotaReserved", "status": "False", "message": "insufficient quota"}]},
    });
    world.eventually("the Workload is stored", async || world.try_apply(&workload).await.is_ok()).await;
    let named = "Kueue has not admitted Workload job-held-1a2b from LocalQueue lab: insufficient quota";
    world.eventually("Kueue is named", async || muster(world, "explain held -n team").await.out.contains(named)).await;
    confined("explain held").await.says(3, &["could not read workloads.kueue.x-k8s.io"]);
}

#[tokio::test]
async fn a_confined_user_can_watch_the_queue() {
    let (world, path) = &start_with_a_confined_user().await;
    let mut command = tokio::process::Command::new(MUSTER);
    command.args(["queue", "--watch", "--kubeconfig"]).arg(path).stdout(Stdio::piped()).kill_on_drop(true);
    let mut watcher = command.spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let watching = async {
        while !lines.next_line().await.unwrap().unwrap().contains("InsufficientResources") {}
        world.force_delete("Pod", "theirs-0").await;
        while lines.next_line().await.unwrap().unwrap() != "Running" {}
    };
    tokio::time::timeout(Duration::from_secs(120), watching).await.expect("the watch shows the gang start");
}

const RESEARCHER: &str = "
{apiVersion: v1, kind: Namespace, metadata: {name: team}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reader, namespace: team}
rules:
  - {apiGroups: ['', apps, batch, batch.scheduler.tencent.com], resources: ['*'], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reader, namespace: team}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}
subjects: [{kind: ServiceAccount, name: default, namespace: team}]
";

/// A stand-in for Kueue's own, with the same names.
const KUEUE_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: workloads.kueue.x-k8s.io}
spec:
  group: kueue.x-k8s.io
  scope: Namespaced
  names: {kind: Workload, plural: workloads}
  versions:
    - name: v1beta2
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";
