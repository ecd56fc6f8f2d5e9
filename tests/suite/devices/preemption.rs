//! kube-scheduler does not preempt for devices. Muster does, and only where the preemptor can run.

use super::*;
use crate::sharing::{are_evicted, lingering, nobody_is_evicted, run};

/// A full cluster. The gang `on-old` is the cheapest to evict, and has no device that the template `new` can use.
async fn fill(world: &World) {
    world.apply(vec![priority_class("middle", 10), priority_class("high", 100)]).await;
    for (node, model) in [("old", "old"), ("new-a", "new"), ("new-b", "new")] {
        add_node_with(world, slice(node, 2).model(model)).await;
        let class = (model == "new").then_some("middle");
        let placed = json!({"nodeSelector": {"kubernetes.io/hostname": node}, "priorityClassName": class});
        run(world, claiming(&format!("on-{node}"), 2, "one").each(|pod| lingering(pod.spec(placed)))).await;
    }
    world.apply(devices(1).model("new").template("new")).await;
}

/// Checks that the victims are one whole gang on a node with new devices, and returns that node.
fn node_of_victims(victims: &[Value]) -> &str {
    let node = node_of(&victims[0]).unwrap();
    assert!(node.starts_with("new") && node_of(&victims[1]) == Some(node), "{victims:?}");
    node
}

#[tokio::test]
async fn victims_are_chosen_where_the_selector_matches_and_only_once() {
    let world = &start(World::setup().with_proxy()).await;
    fill(world).await;
    world.apply(claiming("urgent", 2, "new").each(|pod| pod.priority_class("high"))).await;
    waits(world, "urgent", "Preempting", "waits for 2 pods").await;

    // To Muster the victims are gone and their devices still taken, as when the claim controller is slow.
    let slow = world.proxy().hold_events("resourceclaims");
    let victims = are_evicted(world, 2, "evicted for gang default/urgent").await;
    nobody_is_evicted(world).await;
    slow.lift();
    starts(world, "urgent", 2).await;
    assert_eq!(nodes_of(world, "urgent").await, [node_of_victims(&victims); 2]);
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[]), Some(2.0));
}

#[tokio::test]
async fn a_lone_pod_with_a_device_claim_takes_a_whole_gang() {
    let world = &start(World::setup()).await;
    fill(world).await;
    world.apply(pod("alone").claims_from("new").priority_class("high")).await;
    let victims = are_evicted(world, 2, "evicted for pod default/alone").await;
    assert_eq!(lands(world, "alone").await, node_of_victims(&victims));
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[]), Some(2.0));
}
