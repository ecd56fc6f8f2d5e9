//! On a large cluster, members with volumes that only kube-scheduler judges are pointed at their planned nodes for as long as those are held.

use crate::gangs::steps::*;
use crate::harness::*;

fn nomination(pod: &Value) -> Option<&str> {
    pod["status"]["nominatedNodeName"].as_str()
}

/// A cluster that is large enough for nominations, with the claim `data`.
async fn start() -> World {
    let world = World::setup().without_controllers().without_kubelet().with_proxy().start().await;
    world.add_nodes("node", 320, node().gpus(4)).await;
    let (modes, size) = (json!(["ReadWriteMany"]), json!({"storage": "1Gi"}));
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {"accessModes": modes, "capacity": size, "fc": {"wwids": ["data"]}},
    });
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": "data"},
    });
    world.apply(vec![volume, claim]).await;
    // Once this is bound, kube-scheduler has seen the volume and the nodes.
    world.add_node("last", node().label("pool", "last")).await;
    world.apply(with_claim(pod("probe"), "data").spec(json!({"nodeSelector": {"pool": "last"}}))).await;
    lands(&world, "probe").await;
    world
}

/// How many nominations Muster has set, or cleared, on the pods whose names start with `pod`.
fn written(world: &World, pod: &str, cleared: bool) -> usize {
    let is_nomination =
        move |seen: &Seen| seen.body["status"].get("nominatedNodeName").is_some_and(|node| node.is_null() == cleared);
    let pod = pod.to_owned();
    world.proxy().count(requests("patch", "pods/status").when(is_nomination).when(move |it| it.name.starts_with(&pod)))
}

#[tokio::test]
async fn members_with_volumes_are_nominated() {
    let world = start().await;
    world.apply(gang("whole", 8).gpus_each(1).each(|pod| with_claim(pod, "data"))).await;
    starts(&world, "whole", 8).await;
    let members = world.members("whole").await;
    assert_eq!(members.iter().filter_map(node_of).collect::<std::collections::BTreeSet<_>>().len(), 2);
    assert!(members.iter().all(|pod| nomination(pod).is_none_or(|node| Some(node) == node_of(pod))));
    assert!(
        (1..=7).contains(&written(&world, "whole", false)),
        "the first member is judged on every node, and no other need be"
    );
}

#[tokio::test]
async fn a_nomination_without_a_hold_is_withdrawn() {
    let world = start().await;
    // As an earlier process may have left it. kube-scheduler never tries a gated pod, so it cannot be what clears it.
    let gated = gang("left", 2).member(0).spec(json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    world.apply(gated).await;
    let left = world.patch_status("Pod", "left-0", json!({"status": {"nominatedNodeName": "node-7"}})).await;
    assert_eq!(nomination(&left), Some("node-7"));
    world.wait_for("Pod", "left-0", "has no nomination", |pod| nomination(pod).is_none()).await;
    assert!(written(&world, "left-0", true) > 0);
}
