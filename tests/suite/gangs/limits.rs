//! Objects past a stated limit, with the webhooks off, and the server's cap on an attempt.

use muster::api::names::{MIN_MEMBER, PREFER_TOPOLOGY};

use super::steps::*;
use crate::harness::*;

fn too_tolerant(pod: PodBuilder) -> PodBuilder {
    let tolerations: Vec<_> = (0..300).map(|index| json!({"key": format!("k{index}"), "operator": "Exists"})).collect();
    pod.spec(json!({"tolerations": tolerations}))
}

#[tokio::test]
async fn an_object_past_a_limit_is_refused_alone_also_after_a_restart() {
    const KEYS: &str = "muster.dev/prefer-topology: 10000 keys, and the limit is 16";
    let mut world = World::start().await;
    world.add_node("node", node().gpus(4)).await;
    let keys = ["k"; 10_000].join(",");
    world.apply(gang("keys", 1).merge(json!({"metadata": {"annotations": {PREFER_TOPOLOGY: keys}}}))).await;
    world.apply(pod("bare").group("bare").annotation(MIN_MEMBER, "1").annotation(PREFER_TOPOLOGY, &keys).json()).await;
    world.create(gang("class", 1).spec(json!({"priorityClassName": "x".repeat(900_000)}))).await;
    world.apply(too_tolerant(pod("tolerant")).json()).await;
    world.apply(too_tolerant(pod("foreign").gpus(3).scheduler("other").on_node("node")).json()).await;
    world.apply(gang("large", 2).gpus_each(1)).await;

    for round in ["before", "after"] {
        world.apply(gang(round, 2)).await;
        world.wait_for_phase("PodGroup", round, "Running").await;
        waits(&world, "keys", "InvalidPodGroup", KEYS).await;
        waits(&world, "class", "InvalidPodGroup", "spec.priorityClassName: 900000 bytes, and the limit is 253").await;
        is_told(&world, "bare", KEYS).await;
        is_told(&world, "tolerant", "tolerations, and the limit is 256").await;
        let is_short = |group: &Value| text(&condition(group, "Scheduled")["message"]).contains("1 of 2 members fit");
        world.wait_for("PodGroup", "large", "lacks the room of the bound pod", is_short).await;
        world.restart_muster().await;
    }

    world.patch("PodGroup", "keys", json!({"metadata": {"annotations": {PREFER_TOPOLOGY: "k"}}})).await;
    lands(&world, "keys-0").await;
}

#[tokio::test]
async fn the_server_caps_an_attempt_whatever_the_group_asks_for() {
    let world = World::setup().without_scheduler().serve_args(&["--max-schedule-time=1s"]).start().await;
    world.add_node("node", node()).await;
    world.apply(gang("patient", 2).spec(json!({"maxScheduleTime": "2000000h"}))).await;
    waits(&world, "patient", "ScheduleTimeout", "").await;
}
