//! Nodes that are set aside for a time.

use chrono::{SecondsFormat, TimeDelta, Utc};

use super::*;

/// For the pool `a`, from and to so many seconds from now.
pub fn booking(name: &str, from: i64, to: i64) -> Value {
    let time = |seconds| (Utc::now() + TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Secs, true);
    let spec = json!({"nodeSelector": {"pool": "a"}, "start": time(from), "end": time(to)});
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "NodeBooking", "metadata": {"name": name}, "spec": spec})
}

async fn start() -> World {
    let world = World::start().await;
    world.add_node("a", node().gpus(4).label("pool", "a")).await;
    world
}

async fn in_phase(world: &World, name: &str, phase: &str) -> Value {
    world.wait_for("NodeBooking", name, phase, |it| it["status"]["phase"] == phase).await["status"].take()
}

async fn output(world: &World, args: &[&str]) -> String {
    let output = world.run_muster(args).await;
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test]
async fn before_a_booking_only_work_that_ends_in_time_starts_and_the_rest_is_told_why() {
    let world = &start().await;
    run(world, gpu_gang("early", 1)).await;
    let works = booking("works", 3600, 7200);
    world.apply(&works).await;
    let status = in_phase(world, "works", "Upcoming").await;
    let early = json!([{"kind": "PodGroup", "namespace": "default", "name": "early"}]);
    assert_eq!((&status["nodes"], &status["stillRunning"]), (&json!(1), &early));

    world.apply(hinted(gpu_gang("long", 1), "muster.dev/max-runtime", "1d")).await;
    world.apply(pod("lone")).await;
    run(world, hinted(gpu_gang("short", 1), "muster.dev/max-runtime", "10m")).await;
    waits(world, "long", "NodesBooked", "set aside by NodeBooking works").await;
    is_told(world, "lone", "NodeBooking works").await;
    let is_told_the_end = |group: &Value| group["status"]["estimatedStartTime"] == works["spec"]["end"];
    world.wait_for("PodGroup", "long", "is told the booking's end", is_told_the_end).await;
    let explained = output(world, &["explain", "long"]).await;
    for words in ["Nodes that are set aside", "default/early", "muster.dev/max-runtime to 5"] {
        assert!(explained.contains(words), "{words}: {explained}");
    }

    world.delete("NodeBooking", "works").await;
    starts(world, "long", 1).await;
    lands(world, "lone").await;
}

#[tokio::test]
async fn booked_nodes_take_only_their_queue_until_the_end_and_nothing_is_evicted() {
    let world = &start().await;
    run(world, gpu_gang("early", 1)).await;
    world
        .apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": {}}))
        .await;
    let mut works = booking("works", -1, 3600);
    works["spec"]["queue"] = "team".into();
    world.apply(&works).await;
    assert_eq!(in_phase(world, "works", "Active").await["stillRunningCount"], 1);
    world.apply(hinted(gpu_gang("other", 1), "muster.dev/max-runtime", "1m")).await;
    run(world, gpu_gang("ours", 2).merge(json!({"metadata": {"labels": {"muster.dev/queue": "team"}}}))).await;
    waits(world, "other", "NodesBooked", "").await;

    works["spec"]["end"] = booking("works", 0, 3)["spec"]["end"].take();
    world.apply(&works).await;
    starts(world, "other", 1).await;
    in_phase(world, "works", "Ended").await;
    assert_eq!((world.running("early").await, terminating(world).await.len()), (1, 0));
}

#[tokio::test]
async fn what_if_says_what_a_booking_would_do_and_a_bad_one_says_why() {
    let world = &start().await;
    run(world, gpu_gang("early", 1)).await;
    let file = world.cluster.dir().join("works.json");
    let ask = async |items: Vec<Value>| {
        std::fs::write(&file, json!({"kind": "List", "items": items}).to_string()).unwrap();
        output(world, &["what-if", "-o", "json", "-f", file.to_str().unwrap()]).await
    };
    let answer = ask([vec![booking("works", 60, 120)], gpu_gang("next", 1).documents().unwrap()].concat()).await;
    let answer: Value = serde_json::from_str(&answer).expect(&answer);
    assert_eq!(answer["bookings"][0]["stillRunning"], json!(["default/early"]), "{answer:#}");
    assert_eq!(answer["outcomes"][0]["reason"], "NodesBooked", "{answer:#}");

    let backwards = booking("backwards", 120, 60);
    assert!(ask(vec![backwards.clone()]).await.contains("is not after spec.start"));
    world.apply(&backwards).await;
    assert!(text(&in_phase(world, "backwards", "Invalid").await["message"]).starts_with("spec.end: "));
    world.apply(include_str!("../../../manifests/examples/node-booking.yaml")).await;
    let is_judged = |it: &Value| it["status"]["observedGeneration"] == 1;
    world.wait_for("NodeBooking", "rack-7-firmware", "has a status", is_judged).await;
    run(world, gpu_gang("next", 1)).await;
}
