//! The steps that the tests of gangs have in common.

use std::time::Duration;

use crate::harness::*;

/// How long something must not happen, once everything that could cause it has been seen.
pub const MOMENT: Duration = Duration::from_millis(700);

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Waits until the PodGroup gives this reason, in a message that has these words. Returns the PodGroup.
pub async fn waits(world: &World, group: &str, reason: &str, words: &str) -> Value {
    let gives = |group: &Value| {
        let scheduled = condition(group, "Scheduled");
        scheduled["status"] == "False" && scheduled["reason"] == reason && text(&scheduled["message"]).contains(words)
    };
    world.wait_for("PodGroup", group, &format!("waits with {reason}: {words}"), gives).await
}

/// Waits until `kubectl describe` would show these words for the pod, in its condition or in an event.
pub async fn is_told(world: &World, pod: &str, words: &str) {
    let told = async || {
        let mut said = world.events("Pod", pod).await;
        said.push(condition(&world.get("Pod", pod).await, "PodScheduled").clone());
        said.iter().any(|it| text(&it["message"]).contains(words))
    };
    world.eventually(&format!("pod {pod} is told {words:?}"), told).await;
}

/// Waits until kube-scheduler has tried the pod and set it aside.
pub async fn is_unschedulable(world: &World, pod: &str) {
    world
        .wait_for("Pod", pod, "is unschedulable", |pod| condition(pod, "PodScheduled")["reason"] == "Unschedulable")
        .await;
}

/// Checks that no member binds, once kube-scheduler has tried them all.
pub async fn stays_unbound(world: &World, group: &str) {
    let members = world.members(group).await;
    assert!(!members.is_empty(), "{group} has no members");
    for pod in &members {
        is_unschedulable(world, &format!("{}/{}", text(&pod["metadata"]["namespace"]), name_of(pod))).await;
    }
    world.consistently(MOMENT, &format!("{group} is unbound"), async || world.bound(group).await == 0).await;
}

/// Waits for that many members to be bound. A pod that nobody wakes sleeps for five minutes, far longer than this.
pub async fn starts(world: &World, group: &str, members: usize) {
    world.eventually(&format!("{members} of {group} are bound"), async || world.bound(group).await == members).await;
}

/// Waits until the pod is bound, and returns its node.
pub async fn lands(world: &World, pod: &str) -> String {
    text(&world.wait_for("Pod", pod, "is bound", |pod| node_of(pod).is_some()).await["spec"]["nodeName"]).to_owned()
}

/// A PyTorchJob of a master and one worker, each with a GPU.
pub fn pytorch_job(name: &str, run_policy: Value) -> Value {
    let main = json!({"name": "pytorch", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let one = json!({"replicas": 1, "template": {"spec": {"containers": [main]}}});
    let spec = json!({"pytorchReplicaSpecs": {"Master": one, "Worker": one}, "runPolicy": run_policy});
    json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": name}, "spec": spec})
}

/// The gang as a Job that declares it by annotations, with these fields in its spec.
pub fn job_with(gang: GangBuilder, spec: Value) -> Value {
    let mut job = gang.annotation_only().job();
    json_patch::merge(&mut job["spec"], &spec);
    job
}

pub fn priority_class(name: &str, value: i32) -> Value {
    json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value})
}

/// A Job, Deployment or parallel StatefulSet of that many such pods.
pub fn workload(kind: &str, name: &str, replicas: usize, member: PodBuilder) -> Value {
    let member = member.label("app", name);
    let mut spec = json!({"parallelism": replicas, "completions": replicas, "template": member.template()});
    if kind != "Job" {
        let template = member.spec(json!({"restartPolicy": "Always"})).template();
        spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    }
    if kind == "StatefulSet" {
        json_patch::merge(&mut spec, &json!({"podManagementPolicy": "Parallel", "serviceName": name}));
    }
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// The pods of a [`workload`].
pub async fn pods_of(world: &World, workload: &str) -> Vec<Value> {
    world.select("Pod", &format!("app={workload}")).await
}

pub async fn bound_of(world: &World, workload: &str) -> usize {
    pods_of(world, workload).await.iter().filter_map(node_of).count()
}

/// A member for which Muster holds room, and that kube-scheduler never brings, because nothing provides its volume.
pub fn never_ready(member: PodBuilder) -> PodBuilder {
    let mut class = late_class("unprovided");
    class["provisioner"] = "kubernetes.io/no-provisioner".into();
    member.mounts("unprovided").needs(vec![class, unbound_claim("unprovided", "unprovided")])
}

pub fn with_claim(member: PodBuilder, claim: &str) -> PodBuilder {
    member.spec(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

/// Checks that the gang stays unbound, and that no room is held for it or for anyone else.
pub async fn holds_nothing(world: &World, group: &str) {
    stays_unbound(world, group).await;
    assert_eq!(world.phase("PodGroup", group).await, "Pending");
    assert_eq!(world.metrics().await.sum("muster_held_resources", &[]), 0.0);
}

/// The nodes of the bound members, in the order of the members' names.
pub async fn nodes_of(world: &World, group: &str) -> Vec<String> {
    world.members(group).await.iter().filter_map(node_of).map(str::to_owned).collect()
}

/// Checks that every plan so far was one that kube-scheduler could follow.
pub async fn no_attempt_failed(world: &World) {
    let metrics = world.metrics().await;
    for outcome in ["expired", "refused", "abandoned"] {
        assert_eq!(metrics.sum("muster_attempts_total", &[("outcome", outcome)]), 0.0, "attempts {outcome}");
    }
}

/// Ends every member as Succeeded.
pub async fn finish(world: &World, group: &str) {
    for member in world.members(group).await {
        world.kubelet().succeed(name_of(&member)).await.unwrap();
    }
}

/// How many bind calls of kube-scheduler's have ended.
pub async fn bind_calls(world: &World) -> usize {
    world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "bind")]) as usize
}
