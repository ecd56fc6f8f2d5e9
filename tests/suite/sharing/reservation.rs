//! Room that collects for the first blocked gang, who may use it meanwhile, start times, and where gangs go.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use muster::api::names::{MAX_RUNTIME, PREFER_TOPOLOGY, REQUIRE_TOPOLOGY, RUN_IN_GAPS};
use muster::scheduling::model::Time;

use super::*;

both_ways!(small_pods_do_not_starve_a_gang_of_their_own_priority);
async fn small_pods_do_not_starve_a_gang_of_their_own_priority(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    a_stream_of_small_pods_does_not_starve(world, gpu_gang("big", 4)).await;
}

both_ways!(small_pods_do_not_starve_a_higher_gang_that_never_preempts);
async fn small_pods_do_not_starve_a_higher_gang_that_never_preempts(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    let mut polite = priority_class("polite", 100);
    polite["preemptionPolicy"] = "Never".into();
    world.apply(polite).await;
    a_stream_of_small_pods_does_not_starve(world, gpu_gang("big", 4).each(|pod| pod.priority_class("polite"))).await;
}

async fn a_stream_of_small_pods_does_not_starve(world: &World, big: GangBuilder) {
    world.add_node("node", node().gpus(4)).await;
    for index in 0..4 {
        world.apply(pod(&format!("early-{index}")).gpus(1)).await;
        world.wait_for_phase("Pod", &format!("early-{index}"), "Running").await;
    }
    world.apply(big).await;
    waits(world, "big", "InsufficientResources", "0 of 4").await;
    for index in 0..3 {
        world.kubelet().succeed(&format!("early-{index}")).await.unwrap();
        world.apply(pod(&format!("late-{index}")).gpus(1)).await;
        is_told(world, &format!("late-{index}"), "room is reserved for gang default/big").await;
    }
    assert_eq!(terminating(world).await, Vec::<Value>::new());
    world.kubelet().succeed("early-3").await.unwrap();
    starts(world, "big", 4).await;

    world.force_delete("PodGroup", "big").await;
    world.force_delete("Pod", "big-0").await;
    let late =
        async || world.list("Pod").await.iter().any(|pod| name_of(pod).starts_with("late") && node_of(pod).is_some());
    world.eventually("the stream goes on", late).await;
}

both_ways!(a_gang_too_big_for_now_starts_when_the_pool_has_grown);
async fn a_gang_too_big_for_now_starts_when_the_pool_has_grown(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    world.apply(gpu_gang("three", 3)).await;
    for count in 1..3 {
        world.add_node(&format!("node-{count}"), node().gpus(1)).await;
        waits(world, "three", "InsufficientResources", &format!("{count} of 3 members fit")).await;
        stays_unbound(world, "three").await;
    }
    assert_eq!(phase_of(&estimated(world, "three", "NeverFits").await), "Pending");
    world.add_node("node-3", node().gpus(1)).await;
    starts(world, "three", 3).await;
    let started = world.wait_for_phase("PodGroup", "three", "Running").await;
    assert_eq!(condition(&started, "StartTimeKnown"), &Value::Null);
}

async fn estimated(world: &World, group: &str, reason: &str) -> Value {
    let gives = |group: &Value| condition(group, "StartTimeKnown")["reason"] == reason;
    world.wait_for("PodGroup", group, &format!("has the estimate {reason}"), gives).await
}

fn time(group: &Value, field: &str) -> Time {
    text(&group["status"][field]).parse().unwrap_or_else(|_| panic!("no {field} in {group}"))
}

/// One of two GPUs is taken for an hour, and `big` waits for both.
async fn open_a_gap(world: &World) {
    world.add_nodes("node", 2, node().gpus(1)).await;
    run(world, hinted(gpu_gang("first", 1), MAX_RUNTIME, "1h")).await;
    world.apply(gpu_gang("big", 2)).await;
    waits(world, "big", "InsufficientResources", "1 of 2").await;
}

both_ways!(only_a_gang_that_ends_in_time_backfills_and_each_is_told_its_start);
async fn only_a_gang_that_ends_in_time_backfills_and_each_is_told_its_start(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    open_a_gap(world).await;
    let first = world.wait_for_phase("PodGroup", "first", "Running").await;
    let big = estimated(world, "big", "Estimated").await;
    assert_eq!(time(&big, "estimatedStartTime") - time(&first, "scheduleStartTime"), TimeDelta::hours(1));
    assert_eq!(big["status"]["queuePosition"], 1);

    world.apply(hinted(gpu_gang("long", 1), MAX_RUNTIME, "2h")).await;
    waits(world, "long", "Queued", "behind default/big").await;
    let long = estimated(world, "long", "RunTimesUnknown").await;
    assert_eq!((&long["status"]["queuePosition"], &long["status"]["estimatedStartTime"]), (&json!(2), &Value::Null));

    run(world, hinted(gpu_gang("short", 1), MAX_RUNTIME, "10m")).await;
    assert_eq!(world.wait_for_phase("PodGroup", "short", "Running").await["status"]["backfilled"], true);
    world.kubelet().succeed("short-0").await.unwrap();
    world.kubelet().succeed("first-0").await.unwrap();
    starts(world, "big", 2).await;
    assert_eq!(world.bound("long").await, 0);
}

both_ways!(a_backfilled_gang_that_overruns_goes_only_once_it_is_in_the_way);
async fn a_backfilled_gang_that_overruns_goes_only_once_it_is_in_the_way(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    a_gang_in_the_gap_goes_only_once_it_is_in_the_way(world, MAX_RUNTIME, "1s").await;
}

both_ways!(a_gang_that_runs_in_gaps_goes_only_once_it_is_in_the_way);
async fn a_gang_that_runs_in_gaps_goes_only_once_it_is_in_the_way(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    a_gang_in_the_gap_goes_only_once_it_is_in_the_way(world, RUN_IN_GAPS, "true").await;
}

async fn a_gang_in_the_gap_goes_only_once_it_is_in_the_way(world: &World, hint: &str, value: &str) {
    open_a_gap(world).await;
    run(world, hinted(gpu_gang("guest", 1), hint, value).each(lingering)).await;
    nobody_is_evicted(world).await;
    world.kubelet().succeed("first-0").await.unwrap();
    are_evicted(world, 1, "evicted for gang default/big: it was running in room reserved for that gang").await;
    starts(world, "big", 2).await;
}

async fn racks_of(world: &World, group: &str) -> BTreeSet<char> {
    world.members(group).await.iter().filter_map(|pod| node_of(pod)?.chars().next()).collect()
}

both_ways!(gangs_and_their_replacements_keep_to_the_tightest_domain);
async fn gangs_and_their_replacements_keep_to_the_tightest_domain(setup: Setup) {
    let world = &setup.without_controllers().start().await;
    for (rack, count) in [("a", 3), ("b", 2), ("c", 1)] {
        world.add_nodes(rack, count, node().gpus(1).label("rack", rack)).await;
    }
    world.apply(hinted(gpu_gang("wide", 4), REQUIRE_TOPOLOGY, "rack")).await;
    waits(world, "wide", "NoDomainFits", "rack").await;

    let pair = hinted(gpu_gang("pair", 2), REQUIRE_TOPOLOGY, "rack");
    run(world, pair.clone()).await;
    assert_eq!(racks_of(world, "pair").await, ['b'].into());
    run(world, gpu_gang("trio", 3).annotation_only().each(|pod| pod.annotation(PREFER_TOPOLOGY, "zone, rack"))).await;
    assert_eq!(racks_of(world, "trio").await, ['a'].into());
    assert_eq!(world.get("PodGroup", "trio").await["metadata"]["annotations"][PREFER_TOPOLOGY], "zone, rack");

    let lost = lands(world, "pair-0").await;
    world.lose_node(&lost).await;
    world.force_delete("Pod", "pair-0").await;
    world.apply(pair.member(2)).await;
    waits(world, "pair", "NoDomainFits", "rack").await;
    world.add_node("b-new", node().gpus(1).label("rack", "b")).await;
    assert_eq!(lands(world, "pair-2").await, "b-new");
}
