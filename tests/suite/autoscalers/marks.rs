//! The annotations that keep members and nodes from scale-down, and that only Muster's are taken off.

use muster::api::autoscalers::{Marks, NODE_MARKS, POD_MARKS};

use super::*;

fn values(object: &Value, marks: Marks) -> [&str; 2] {
    marks.map(|(key, _)| annotation(object, key))
}

async fn has(world: &World, kind: &str, name: &str, wanted: [&str; 2]) {
    let marks = if kind == "Node" { NODE_MARKS } else { POD_MARKS };
    world.wait_for(kind, name, &format!("has the marks {wanted:?}"), |it| values(it, marks) == wanted).await;
}

#[tokio::test]
async fn members_and_collected_nodes_are_marked_and_only_musters_marks_are_taken_off() {
    let world = &mut World::setup().without_controllers().with_proxy().start().await;
    let [(evict, _), (disrupt, _)] = POD_MARKS;
    world.add_nodes("node", 2, node().gpus(2)).await;
    world.add_node("other", node()).await;
    world.patch("Node", "node-0", json!({"metadata": {"annotations": {disrupt: "true"}}})).await;
    let running = gpu_gang("running", 2);
    world.apply(running.pod_group()).await;
    world.apply(running.member(0)).await;
    world.apply(running.member(1).annotation(evict, "on-completion")).await;
    world.apply(pod("alone")).await;
    starts(world, "running", 2).await;
    lands(world, "alone").await;
    for (name, marks) in
        [("running-0", ["false", "true"]), ("running-1", ["on-completion", "true"]), ("alone", ["", ""])]
    {
        assert_eq!(values(&world.get("Pod", name).await, POD_MARKS), marks, "{name}");
    }
    let by_patch = requests("patch", "pods").when(move |seen| seen.body.to_string().contains(disrupt));
    assert_eq!(world.proxy().count(by_patch), 0, "the Bindings have the marks");

    // A reservation, across a restart.
    world.apply(gang("large", 2).gpus_each(2)).await;
    for name in ["node-0", "node-1"] {
        has(world, "Node", name, ["true", "true"]).await;
    }
    assert_eq!(world.metrics().await.sum("muster_kept_nodes", &[]), 2.0);
    world.kill_muster();
    world.delete("PodGroup", "large").await;
    world.restart_muster().await;
    has(world, "Node", "node-0", ["", "true"]).await;
    has(world, "Node", "node-1", ["", ""]).await;

    // An autoscaler that knows no gangs adds one node of the two that a gang needs.
    world.apply(gang("wide", 2).gpus_each(8)).await;
    waits(world, "wide", "InsufficientResources", "0 of 2").await;
    world.add_node("new", node().gpus(8)).await;
    has(world, "Node", "new", ["true", "true"]).await;
    has(world, "Node", "other", ["", ""]).await;

    world.stop_muster().await;
    let said = printed(world, &["cleanup"]).await;
    assert!(said.contains("marks for autoscalers from 2 pods and 1 node."), "{said}");
    for (kind, name, marks) in [
        ("Node", "new", ["", ""]),
        ("Node", "node-0", ["", "true"]),
        ("Pod", "running-0", ["", ""]),
        ("Pod", "running-1", ["on-completion", ""]),
    ] {
        has(world, kind, name, marks).await;
    }
    // As after an upgrade: the members were bound without marks.
    world.restart_muster().await;
    has(world, "Pod", "running-0", ["false", "true"]).await;
    world.stop_muster().await;
    world.start_muster(&["--no-autoscaler-marks"]).await;
    has(world, "Pod", "running-1", ["on-completion", ""]).await;
}
