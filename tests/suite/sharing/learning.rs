//! Run times that Muster learns from its own records, under the real kube-scheduler.

use std::time::Duration;

use super::*;

/// Runs a gang to its end, waits for its record, and deletes it.
async fn run_once(world: &World, name: &str, members: usize, length: &str) {
    world.apply(gpu_gang(name, members).each(|pod| pod.run_for(length))).await;
    let is_recorded = async || world.list("GangRun").await.iter().any(|run| run["spec"]["podGroup"] == name);
    world.eventually(&format!("{name} is recorded"), is_recorded).await;
    world.delete("PodGroup", name).await;
}

/// `long` has two of four GPUs for an hour, and `big` waits for all four. `quick` is known to be short.
async fn start_with_a_gap(setup: Setup) -> World {
    let world = setup.start().await;
    world.add_node("node", node().gpus(4)).await;
    run_once(&world, "quick-1", 2, "1s").await;
    run(&world, hinted(gpu_gang("long", 2), "muster.dev/max-runtime", "1h")).await;
    world.apply(gpu_gang("big", 4)).await;
    waits(&world, "big", "InsufficientResources", "").await;
    world
}

#[tokio::test]
async fn a_gang_that_was_learned_to_be_short_is_backfilled_overruns_and_is_not_evicted() {
    let mut world = start_with_a_gap(World::setup()).await;
    // What was learned is read again from the records.
    world.kill_muster();
    world.restart_muster().await;
    let world = &world;
    world.apply(gpu_gang("stranger", 2)).await;
    waits(world, "stranger", "Queued", "behind default/big").await;
    run(world, gpu_gang("quick-2", 2)).await;

    finish(world, "long").await;
    let is_learned = |group: &Value| group["status"]["estimateBasis"] == "Learned";
    let status = &world.wait_for("PodGroup", "big", "has a learned estimate", is_learned).await["status"];
    assert!(text(&status["estimatedStartTime"]) <= text(&status["cautiousStartTime"]), "{status}");
    let explained = String::from_utf8(world.run_muster(&["explain", "big"]).await.stdout).unwrap();
    assert!(explained.contains("learned from earlier runs"), "{explained}");
    let is_left_alone = async || world.running("quick-2").await == 2 && terminating(world).await.is_empty();
    world.consistently(Duration::from_secs(5), "the guess is not evicted", is_left_alone).await;
    finish(world, "quick-2").await;
    starts(world, "big", 4).await;
}

#[tokio::test]
async fn a_flag_turns_learning_off() {
    let world = &start_with_a_gap(World::setup().serve_args(&["--no-learned-run-times"])).await;
    world.apply(gpu_gang("quick-2", 2)).await;
    waits(world, "quick-2", "Queued", "behind default/big").await;
    stays_unbound(world, "quick-2").await;
}

/// Keeps six short gangs running or waiting, and expects a gang of four to start among them.
async fn big_starts_in_traffic(world: &World, shape: impl Fn(GangBuilder) -> GangBuilder) {
    let mut submitted = 0;
    let mut top_up = async || {
        let live = world.list("Pod").await.into_iter().filter(|pod| pod["status"]["phase"] != "Succeeded");
        for _ in live.filter(|pod| name_of(pod).starts_with("small")).count()..6 {
            submitted += 1;
            let length = format!("{}ms", 1000 + submitted % 5 * 400);
            world.apply(shape(gpu_gang(&format!("small-{submitted}"), 1).each(|pod| pod.run_for(&length)))).await;
        }
    };
    let has_learned = async || {
        top_up().await;
        world.list("GangRun").await.len() >= 4
    };
    world.eventually("short runs are recorded", has_learned).await;
    world.apply(shape(gpu_gang("big", 4))).await;
    let has_started = async || {
        top_up().await;
        world.bound("big").await == 4
    };
    world.eventually("the large gang starts", has_started).await;
}

#[tokio::test]
async fn an_endless_stream_of_short_gangs_does_not_starve_a_large_one() {
    let world = &World::start().await;
    world.add_node("node", node().gpus(4)).await;
    big_starts_in_traffic(world, |gang| gang).await;
}

#[tokio::test]
async fn freed_quota_collects_for_the_first_blocked_gang() {
    let world = &World::start().await;
    world.add_nodes("node", 4, node().gpus(4)).await;
    let spec = json!({"limit": {"nvidia.com/gpu": 4}, "maxRuntime": "2d"});
    world
        .apply(
            json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "team"}, "spec": spec}),
        )
        .await;
    big_starts_in_traffic(world, |gang| gang.merge(json!({"metadata": {"labels": {"muster.dev/queue": "team"}}})))
        .await;
}

#[tokio::test]
async fn a_second_pool_reserves_while_another_gang_waits_for_the_first() {
    let world = &World::start().await;
    let on = |gang: GangBuilder, pool: &str| gang.each(|pod| pod.spec(json!({"nodeSelector": {"pool": pool}})));
    for pool in ["a", "b"] {
        world.add_node(pool, node().gpus(4).label("pool", pool)).await;
    }
    run(world, on(gpu_gang("running", 1), "a")).await;
    world.apply(on(gpu_gang("first", 4), "a")).await;
    waits(world, "first", "InsufficientResources", "").await;
    big_starts_in_traffic(world, |gang| on(gang, "b")).await;
}
