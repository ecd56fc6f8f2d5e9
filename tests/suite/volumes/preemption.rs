//! Victims are chosen where the preemptor's volume lets it run.

use super::*;
use crate::sharing::{are_evicted, lingering};

/// Two full nodes. The gang on `a` is the cheaper to evict, and the claim `data` can be used only on `b`.
async fn start_full() -> World {
    let world = start().await;
    world.apply(vec![priority_class("middle", 10), priority_class("high", 100)]).await;
    world.apply(volume("data").only_on(ZONE, &["b"])).await;
    for (name, class) in [("a", None), ("b", Some("middle"))] {
        world.add_node(name, node().gpus(2).label(ZONE, name)).await;
        let ranked = |pod: PodBuilder| lingering(pod.spec(json!({"priorityClassName": class})));
        run(&world, gpu_gang(&format!("on-{name}"), 2).each(ranked)).await;
    }
    world
}

async fn the_gang_on_b_is_evicted(world: &World, words: &str) {
    let victims = are_evicted(world, 2, words).await;
    assert_eq!(victims.iter().map(name_of).collect::<Vec<_>>(), ["on-b-0", "on-b-1"]);
}

#[tokio::test]
async fn a_gang_evicts_only_where_its_volume_is() {
    let world = &start_full().await;
    world.apply(mounting("urgent", 2, "data").each(|pod| pod.priority_class("high"))).await;
    the_gang_on_b_is_evicted(world, "evicted for gang default/urgent").await;
    starts(world, "urgent", 2).await;
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[]), Some(2.0));
}

#[tokio::test]
async fn a_lone_pod_with_a_volume_takes_a_whole_gang() {
    let world = &start_full().await;
    world.apply(pod("alone").gpus(1).mounts("data").priority_class("high")).await;
    the_gang_on_b_is_evicted(world, "evicted for pod default/alone").await;
    assert_eq!(lands(world, "alone").await, "b");
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[]), Some(2.0));
}
