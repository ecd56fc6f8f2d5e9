//! kube-scheduler's own habits: its timeout, its sampling, its two request shapes, its volumes and its preemption.

use std::time::Duration;

use super::steps::*;
use crate::harness::*;

/// kube-scheduler keeps its default timeout for extenders, and its default sampling of nodes.
fn scheduler_defaults() -> Setup {
    World::setup().without_controllers().without_kubelet().with_proxy().scheduler_config(|config| {
        config["percentageOfNodesToScore"] = Value::Null;
        config["extenders"][0].as_object_mut().unwrap().remove("httpTimeout").unwrap();
    })
}

both_ways!(slow_replies_and_late_members_outlast_the_call, scheduler_defaults());
async fn slow_replies_and_late_members_outlast_the_call(world: &World) {
    const OVER_THE_TIMEOUT: Duration = Duration::from_secs(6);
    world.add_nodes("node", 4, node().gpus(1)).await;
    let late = gang("late", 2).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}));
    world.apply(vec![late.pod_group(), late.member(0).json()]).await;
    is_unschedulable(world, "late-0").await;

    // With the watch behind too, nothing tells Muster that the Bindings went through.
    let slow = world.proxy().delay_reply(requests("create", "pods/binding"), OVER_THE_TIMEOUT);
    let unconfirmed = world.proxy().hold(requests("get", "podgroups").named("slow"));
    world.apply(gang("slow", 2).gpus_each(1)).await;
    world.eventually("both members are proved", async || unconfirmed.hits() > 0).await;
    let behind = world.proxy().delay_events("pods", OVER_THE_TIMEOUT);
    unconfirmed.lift();
    world.wait_for_phase("PodGroup", "slow", "Scheduled").await;
    drop((slow, behind));
    assert_eq!((world.bound("slow").await, world.bound("late").await), (2, 0));

    world.apply(late.member(1)).await;
    starts(world, "late", 2).await;
    let settled = async || world.list("Pod").await.iter().all(|pod| condition(pod, "PodScheduled")["status"] == "True");
    world.eventually("every pod says that it is scheduled", settled).await;
    assert_eq!(world.proxy().count(requests("delete", "pods")), 0);
}

/// With the default timeout, 200 bind calls would have to arrive within 5 s, which depends on the machine's load.
fn default_sampling() -> Setup {
    World::setup().without_controllers().without_kubelet().with_proxy().scheduler_config(|config| {
        config["percentageOfNodesToScore"] = Value::Null;
    })
}

both_ways!(a_large_gang_starts_from_samples, default_sampling());
async fn a_large_gang_starts_from_samples(world: &World) {
    world.add_nodes("node", 300, node().gpus(1)).await;
    let large = gang("large", 200).gpus_each(1);
    world.create(&large).await;
    world.wait_for_phase("PodGroup", "large", "Scheduled").await;
    let members = world.members("large").await;
    assert_eq!(members.iter().filter_map(node_of).collect::<std::collections::BTreeSet<_>>().len(), 200);
}

#[tokio::test]
async fn pods_pack_and_gangs_start_with_nodes_sent_by_name_or_whole() {
    let world = World::setup().without_controllers().without_scheduler().start().await;
    for by_name in [true, false] {
        world.clear().await;
        let mut config = world.muster().scheduler_config().await.unwrap();
        assert_eq!(config["extenders"][0]["nodeCacheCapable"], true);
        config["extenders"][0]["nodeCacheCapable"] = by_name.into();
        world.add_nodes("node", 2, node().cpu(10)).await;
        world.apply(pod("large").cpu(9).on_node("node-1")).await;
        let _scheduler = world.cluster.start_scheduler(config).await.unwrap();

        world.apply(pod("small").cpu("100m")).await;
        assert_eq!(lands(&world, "small").await, "node-1");
        world.apply(gang("three", 3).cpu_each(4)).await;
        is_told(&world, "three-2", "2 of 3 members fit").await;
        world.delete("Pod", "large").await;
        starts(&world, "three", 3).await;
    }
}

both_ways!(nothing_is_evicted_for_a_gang_that_cannot_fit, World::setup());
async fn nothing_is_evicted_for_a_gang_that_cannot_fit(world: &World) {
    world.apply(priority_class("high", 1000)).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(workload("Deployment", "low", 2, pod("low").gpus(1))).await;
    world.eventually("the Deployment fills the nodes", async || bound_of(world, "low").await == 2).await;
    let uids =
        async || pods_of(world, "low").await.iter().map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
    let before = uids().await;

    world.apply(gang("urgent", 3).gpus_each(1).each(|pod| pod.priority_class("high"))).await;
    stays_unbound(world, "urgent").await;
    assert!(world.metrics().await.sum("muster_extender_request_duration_seconds_count", &[("verb", "preempt")]) > 0.0);
    assert_eq!(uids().await, before);
    assert!(pods_of(world, "low").await.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
}

both_ways!(a_single_pod_evicts_others_but_not_part_of_a_gang, World::setup());
async fn a_single_pod_evicts_others_but_not_part_of_a_gang(world: &World) {
    world.apply(vec![priority_class("middle", 10), priority_class("high", 1000)]).await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(gang("pair", 2).gpus_each(1)).await;
    world.wait_for_phase("PodGroup", "pair", "Running").await;
    world.add_node("spare", node().gpus(1)).await;
    // Left to itself, kube-scheduler would rather evict a member, whose priority is lower still.
    world.apply(pod("plain").gpus(1).priority_class("middle")).await;
    lands(world, "plain").await;

    world.apply(pod("urgent").gpus(1).priority_class("high")).await;
    assert_eq!(lands(world, "urgent").await, "spare");
    assert_eq!(world.running("pair").await, 2);
}

/// Plays a provisioner: makes a volume on the node that kube-scheduler has chosen, and returns that node.
async fn provision(world: &World, claim: &str) -> String {
    let chosen = |claim: &Value| claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"].clone();
    let stored = world.wait_for("PersistentVolumeClaim", claim, "has a node", |it| chosen(it).is_string()).await;
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [chosen(&stored)]});
    let spec = json!({
        "storageClassName": "late",
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "claimRef": {"namespace": "default", "name": claim, "uid": stored["metadata"]["uid"]},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    });
    world
        .apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": claim}, "spec": spec}))
        .await;
    text(&chosen(&stored)).to_owned()
}

both_ways!(no_member_binds_until_every_volume_exists, World::setup());
async fn no_member_binds_until_every_volume_exists(world: &World) {
    world.add_nodes("node", 3, node().gpus(1)).await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "late"},
        "provisioner": "example.com/nobody", "volumeBindingMode": "WaitForFirstConsumer",
    });
    world.apply(class).await;
    let claims = ["quick", "stuck"];
    let pair = gang("pair", 2).gpus_each(1).spec(json!({"maxScheduleTime": "6s"}));
    world.apply(pair.pod_group()).await;
    for (index, name) in claims.iter().enumerate() {
        let size = json!({"requests": {"storage": "1Gi"}});
        let spec = json!({"storageClassName": "late", "accessModes": ["ReadWriteOnce"], "resources": size});
        let claim =
            json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec});
        world.apply(vec![claim, with_claim(pair.member(index), name).json()]).await;
    }
    let first = provision(world, claims[0]).await;
    waits(world, "pair", "ScheduleTimeout", "kube-scheduler alone checks volumes").await;
    assert_eq!(world.bound("pair").await, 0);

    let second = provision(world, claims[1]).await;
    assert_eq!([lands(world, "pair-0").await, lands(world, "pair-1").await], [first, second]);
}
