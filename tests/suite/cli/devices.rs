//! The commands count DRA devices as the server does.

use super::predictions::{ask, lands_as_told};
use super::*;
use crate::devices::{RESOURCE, claiming, class_and_template};
use crate::gangs::steps::*;

/// The nodes `a`, with two GPUs, and `b`, with four.
async fn start() -> World {
    needs_dra();
    let world = World::start().await;
    world.apply(class_and_template()).await;
    for (name, gpus) in [("a", 2), ("b", 4)] {
        world.apply(slice(name, gpus)).await;
        world.add_node(name, node()).await;
    }
    world
}

#[tokio::test]
async fn what_if_predicts_where_claims_land_and_what_more_nodes_would_do() {
    let world = &start().await;
    let first = claiming("first", 5, "one");
    let answer = ask(world, &first, "").await;
    world.apply(&first).await;
    lands_as_told(world, &answer["outcomes"][0]).await;

    let second = claiming("second", 4, "one");
    let told = &ask(world, &second, "").await["outcomes"][0];
    assert!(text(&told["message"]).contains(&format!("1 of 4 members fit; short 3 {RESOURCE}")), "{told:#}");
    assert_eq!(ask(world, &second, " --add-nodes 1:a").await["outcomes"][0]["starts"], false);
    assert_eq!(ask(world, &second, " --add-nodes 1:b").await["outcomes"][0]["starts"], true);
}

#[tokio::test]
async fn queue_and_simulate_know_what_a_waiting_gang_claims() {
    let world = &start().await;
    world.apply(claiming("first", 5, "one")).await;
    starts(world, "first", 5).await;
    world.apply(claiming("second", 4, "one")).await;
    waits(world, "second", "InsufficientResources", RESOURCE).await;
    let listed = muster(world, "queue -o json").await.json();
    let second = list(&listed["waiting"]).iter().find(|gang| gang["name"] == "second").unwrap();
    assert_eq!(second["requests"][RESOURCE], "4", "{second:#}");

    let saved = world.cluster.dir().join("snapshot.json");
    std::fs::write(&saved, muster(world, "snapshot").await.out).unwrap();
    let replayed = muster(world, &format!("simulate -o json --assume-runtime 1h --trace {}", saved.display())).await;
    let longest = replayed.json()["policies"][0]["longestWaitSeconds"].as_f64();
    assert!(longest.is_some_and(|seconds| seconds > 3000.0), "{}", replayed.out);
}

#[tokio::test]
async fn what_if_takes_a_compute_domain_for_the_template_of_its_channel() {
    const CHANNEL: &str = "compute-domain-default-channel.nvidia.com";
    let world = &start().await;
    world.apply(device_class(CHANNEL, &["has($gpu.model)"])).await;
    for node in ["a", "b"] {
        let pool = json!({"pool": {"name": format!("{node}-channel")}});
        world.apply(slice(node, 1).model("channel").spec(pool).named(&format!("{node}-channel"))).await;
    }
    let domain = json!({
        "apiVersion": "resource.nvidia.com/v1beta1", "kind": "ComputeDomain", "metadata": {"name": "domain"},
        "spec": {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "channel"}}},
    });
    for (members, fits) in [(2, true), (3, false)] {
        let manifest = [vec![domain.clone()], claiming("wide", members, "channel").documents().unwrap()].concat();
        assert_eq!(ask(world, manifest, "").await["outcomes"][0]["starts"], fits, "{members} members");
    }
}
