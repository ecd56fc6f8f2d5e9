//! Pods that Muster binds on the strength of a filter call for one like them, and those that it must not.

use std::time::Duration;

use muster::scheduling::{Core, Effect, Event, Settings, Verdict};

use super::{event, pod_info};
use crate::harness::{PodBuilder, Value, World, condition, gang, json, name_of, node, node_of, pod};

const HOST: &str = "kubernetes.io/hostname";

/// Whether a gang of two goes on to its commit once kube-scheduler has asked about one member only.
fn commits_after_one_filter_call(settings: Settings, change: impl FnOnce(PodBuilder) -> PodBuilder) -> bool {
    let (train, now) = (gang("train", 2).gpus_each(1).each(change), Default::default());
    let mut core = Core::new(settings);
    let pods = train.pods().into_iter().map(|pod| event("Pod", &pod));
    let cluster = [event("Node", &node().gpus(8).manifest("node")), event("PodGroup", &train.pod_group())];
    core.handle(pods.chain(cluster).chain([Event::Synced]), now);
    assert_eq!(core.filter(&pod_info(&train.member(0).json()), &["node"], now), Verdict::Only(0));
    core.take_effects().iter().any(|effect| matches!(effect, Effect::Confirm { .. } | Effect::Bind { .. }))
}

#[test]
fn a_pod_with_a_field_that_muster_does_not_know_takes_the_slow_way() {
    let main = |field: &str| json!({"containers": [{"name": "main", field: {"any": 1}}]});
    let volume = |source: &str| json!({"volumes": [{"name": "data", source: {}}]});
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOST});
    let cases = [
        (json!({}), true),
        (json!({"hostname": "worker", "securityContext": {"runAsUser": 1}}), true),
        (main("livenessProbe"), true),
        (volume("emptyDir"), true),
        (json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}), true),
        (json!({"fieldFromTheFuture": {"any": 1}}), false),
        (main("fieldFromTheFuture"), false),
        (json!({"initContainers": [{"name": "init", "fieldFromTheFuture": 1}]}), false),
        (json!({"affinity": {"rackAffinity": {}}}), false),
        (json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingRequiredDuringExecution": {}}}}), false),
        (json!({"tolerations": [{"key": "sla", "operator": "Gt", "value": "9"}]}), false),
        (json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}), false),
        (json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "unknown"}}]}), false),
        (volume("sourceFromTheFuture"), false),
    ];
    for (spec, direct) in cases {
        assert_eq!(commits_after_one_filter_call(Settings::default(), |pod| pod.spec(spec.clone())), direct, "{spec}");
    }
}

#[test]
fn with_direct_binding_off_a_plain_pod_takes_the_slow_way() {
    assert!(!commits_after_one_filter_call(Settings { direct_binding: false, ..Settings::default() }, |pod| pod));
}

fn binds_directly() -> bool {
    std::env::var_os("MUSTER_NO_DIRECT_BINDING").is_none()
}

fn is_scheduled(pod: &Value) -> bool {
    node_of(pod).is_some() && condition(pod, "PodScheduled")["status"] == "True"
}

#[tokio::test]
async fn a_member_that_is_bound_directly_never_stays_marked_as_unschedulable() {
    const GANGS: usize = 12;
    let mut world = World::setup().without_scheduler().without_controllers().without_kubelet().start().await;
    let all_scheduled = async |world: &World| world.list("Pod").await.iter().all(is_scheduled);

    // kube-scheduler starts on a backlog, so Muster binds pods that it is in the middle of judging.
    world.add_nodes("first", GANGS, node().gpus(8)).await;
    for index in 0..GANGS {
        world.create(gang(&format!("backlog-{index}"), 8).gpus_each(1)).await;
    }
    world.start_scheduler().await;
    world.eventually("the backlog is scheduled", async || all_scheduled(&world).await).await;
    let calls = world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "bind")]);
    assert_eq!(calls < (GANGS * 8) as f64, binds_directly(), "kube-scheduler asked for {calls} binds");

    // These members have been refused before they are bound.
    world.create(gang("late", 8).gpus_each(1)).await;
    let refused = |pod: &Value| condition(pod, "PodScheduled")["status"] == "False";
    world.eventually("each member is refused", async || world.members("late").await.iter().all(refused)).await;
    world.add_node("second", node().gpus(8)).await;
    world.eventually("the late gang is scheduled", async || all_scheduled(&world).await).await;

    // What kube-scheduler writes when its verdict on a pod lands after the pod's Binding.
    let verdict = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "too late"});
    let marked = world.patch_status("Pod", "late-0", json!({"status": {"conditions": [verdict]}})).await;
    assert!(refused(&marked));
    let repaired = world.wait_for("Pod", "late-0", "is marked as scheduled", is_scheduled).await;
    assert_eq!(condition(&repaired, "PodScheduled")["message"], Value::Null);
    world.eventually("every pod is scheduled", async || all_scheduled(&world).await).await;
    let bound = async || world.list("Pod").await.iter().all(|pod| node_of(pod).is_some());
    world.consistently(Duration::from_millis(300), "no member is released", bound).await;
}

#[tokio::test]
async fn members_with_rules_about_each_other_are_bound_directly_and_keep_them() {
    let mut world = World::setup().without_scheduler().without_controllers().without_kubelet().start().await;
    for zone in ["a", "b", "c"] {
        world.add_nodes(zone, 6, node().gpus(8).label("zone", zone)).await;
    }
    let own = |name: &str, key: &str| json!({"labelSelector": {"matchLabels": {"app": name}}, "topologyKey": key});
    let required = |term: Value| json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    let mut even = own("even", "zone");
    json_patch::merge(&mut even, &json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    let row = json!({"podAffinity": required(own("row", "zone")), "podAntiAffinity": required(own("row", HOST))});
    let gangs = [
        ("apart", json!({"affinity": {"podAntiAffinity": required(own("apart", HOST))}})),
        ("row", json!({"affinity": row})),
        ("even", json!({"topologySpreadConstraints": [even]})),
    ];
    for (name, spec) in gangs {
        world.create(gang(name, 6).gpus_each(1).each(|pod| pod.label("app", name).spec(spec))).await;
    }
    world.start_scheduler().await;
    world.eventually("every pod is scheduled", async || world.list("Pod").await.iter().all(is_scheduled)).await;

    // A node's name starts with its zone, so a prefix stands for either.
    let per_domain = async |gang: &str, prefix: usize| {
        let mut counts = std::collections::BTreeMap::<String, usize>::new();
        for node in world.members(gang).await.iter().filter_map(node_of) {
            *counts.entry(node.chars().take(prefix).collect()).or_default() += 1;
        }
        counts.into_values().collect::<Vec<_>>()
    };
    assert_eq!(per_domain("apart", usize::MAX).await, [1; 6]);
    assert_eq!((per_domain("row", usize::MAX).await, per_domain("row", 1).await), (vec![1; 6], vec![6]));
    assert_eq!(per_domain("even", 1).await, [2; 3]);
    let calls = world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "bind")]);
    assert_eq!(calls < 18.0, binds_directly(), "kube-scheduler asked for {calls} binds");
}

#[tokio::test]
async fn a_batch_of_ordinary_pods_is_bound_directly_and_those_with_preferences_get_them() {
    let mut world = World::setup().without_scheduler().without_controllers().without_kubelet().start().await;
    world.add_nodes("plain", 15, node().gpus(8)).await;
    world.add_nodes("liked", 5, node().cpu(8).label("liked", "yes")).await;
    world.add_nodes("a-shunned", 2, node().gpus(8).taint("leaving", "soon", "PreferNoSchedule")).await;
    let liked = json!({"matchExpressions": [{"key": "liked", "operator": "Exists"}]});
    let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": liked}]});
    let batch = (0..100).map(|index| pod(&format!("batch-{index}")).gpus(1).json());
    let choosy = |index| pod(&format!("choosy-{index}")).spec(json!({"affinity": {"nodeAffinity": wish}})).json();
    world.create(batch.chain((0..40).map(choosy)).collect::<Vec<_>>()).await;

    world.start_scheduler().await;
    world.eventually("every pod is scheduled", async || world.list("Pod").await.iter().all(is_scheduled)).await;
    let mut per_node = std::collections::BTreeMap::<String, usize>::new();
    for pod in world.list("Pod").await {
        let (node, choosy) = (node_of(&pod).unwrap(), name_of(&pod).starts_with("choosy"));
        assert!(node.starts_with(if choosy { "liked" } else { "plain" }), "{} is on {node}", name_of(&pod));
        *per_node.entry(node.to_owned()).or_default() += usize::from(!choosy);
    }
    assert!(per_node.values().all(|pods| *pods <= 8), "{per_node:?}");
    let prioritized =
        world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "prioritize")]);
    assert_eq!(prioritized < 100.0, binds_directly(), "kube-scheduler scored {prioritized} pods");

    // kube-scheduler is done with the batch once it has placed a later pod.
    world.create(pod("last")).await;
    world
        .eventually("none stays marked as unschedulable", async || world.list("Pod").await.iter().all(is_scheduled))
        .await;
}
