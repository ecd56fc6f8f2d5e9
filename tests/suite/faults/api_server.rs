//! The API server is slow, throttles, restarts or goes silent.

use std::time::Duration;

use super::*;

/// Muster has a pool to place gangs on, and sends two Bindings at a time.
async fn start(setup: Setup) -> World {
    let setup = setup.without_controllers().without_kubelet().with_proxy();
    let world = setup.serve_args(&["--bind-concurrency=2"]).start().await;
    add_pool(&world, "main", 6).await;
    world
}

both_ways!(a_slow_api_server_only_delays_a_gang);
async fn a_slow_api_server_only_delays_a_gang(setup: Setup) {
    let world = start(setup).await;
    let proxy = world.proxy();
    let _slow = proxy.delay(requests("*", "*"), Duration::from_secs(1));
    world.apply(gang_in("main", "slow", 2)).await;
    until_bound(&world, "slow", 2).await;
}

both_ways!(no_more_bindings_are_in_flight_than_the_limit);
async fn no_more_bindings_are_in_flight_than_the_limit(setup: Setup) {
    let world = start(setup).await;
    let proxy = world.proxy();
    let stuck = proxy.hold(bindings("wide-"));
    world.apply(gang_in("main", "wide", 6)).await;
    world.eventually("Bindings are in flight", async || stuck.hits() == 2).await;
    world.consistently(Duration::from_secs(1), "no more than the limit", async || stuck.hits() == 2).await;
    drop(stuck);
    until_bound(&world, "wide", 6).await;
}

both_ways!(a_throttling_api_server_only_delays_a_gang);
async fn a_throttling_api_server_only_delays_a_gang(setup: Setup) {
    let world = start(setup).await;
    let proxy = world.proxy();
    // Long enough for the Lease to be lost. An API server that is starting answers 403 until it has read its roles.
    let throttled = proxy.fail(requests("*", "*"), 429);
    let began = std::time::Instant::now();
    proxy.end_watches();
    world.apply(gang_in("main", "throttled", 2)).await;
    world.eventually("Muster stands down", async || world.operations("/readyz").await.0 == 503).await;
    let rate = throttled.hits() as f64 / began.elapsed().as_secs_f64();
    assert!(rate < 100.0, "{rate} requests a second");
    assert!(world.metrics().await.sum("muster_api_errors_total", &[("code", "429")]) > 0.0);
    let starting = proxy.fail(requests("*", "leases").times(2), 403);
    drop(throttled);
    until_bound(&world, "throttled", 2).await;
    assert_eq!(starting.hits(), 2);
}

both_ways!(a_restart_of_the_api_server_only_delays_a_commit);
async fn a_restart_of_the_api_server_only_delays_a_commit(setup: Setup) {
    let mut world = start(setup).await;
    let fault = half_bind(&world, world.proxy(), &gang_in("main", "restarted", 4)).await;
    world.cluster.kill_api_server();
    drop(fault);
    world.restart_api_server().await;
    until_bound(&world, "restarted", 4).await;
    world.muster_mut().process.check().unwrap();
}

both_ways!(a_silent_watch_stops_commits_and_a_relist_finds_what_was_deleted);
async fn a_silent_watch_stops_commits_and_a_relist_finds_what_was_deleted(setup: Setup) {
    let world = setup.without_controllers().without_kubelet().with_proxy().start().await;
    add_pool(&world, "full", 1).await;
    world.apply(intruder("occupant", "full-node-0")).await;
    world.apply(gang_in("full", "heir", 1)).await;
    world.apply(gang_in("new", "patient", 1)).await;
    until_reason(&world, "heir", "InsufficientResources").await;
    world.wait_for_phase("PodGroup", "patient", "Pending").await;

    let proxy = world.proxy();
    // The workload engine has a watch of its own, on its own pods.
    let all_pods = |verb| requests(verb, "pods").when(|seen| !seen.by_label);
    let unanswered = proxy.hold(all_pods("watch"));
    let swallowed = proxy.swallow_events("pods");
    world.force_delete("Pod", "occupant").await;
    let given_up = async || world.muster().process.log().contains(r#"path="/api/v1/pods" error=nothing heard"#);
    world.eventually("Muster gives the watch up", given_up).await;
    assert!(world.metrics().await.sum("muster_api_errors_total", &[("operation", "watch")]) > 0.0);
    assert!(world.metrics().await.sum("muster_cache_age_seconds", &[("resource", "pods")]) >= 20.0);

    add_pool(&world, "new", 1).await;
    let idle = async || proxy.count(bindings("")) == 0;
    world.consistently(Duration::from_secs(2), "nothing is bound from a stale cache", idle).await;

    // The deletion can no longer be replayed, as after a compaction, so only a new list can show it.
    let lists = proxy.count(all_pods("list"));
    let _compacted = proxy.fail_reply(all_pods("watch").times(1), 410);
    drop((swallowed, unanswered));
    until_bound(&world, "heir", 1).await;
    until_bound(&world, "patient", 1).await;
    assert!(proxy.count(all_pods("list")) > lists);
    assert!(world.metrics().await.sum("muster_cache_age_seconds", &[("resource", "pods")]) < 20.0);
}

both_ways!(a_list_makes_up_for_dropped_events_and_silence_alone_stops_nothing);
async fn a_list_makes_up_for_dropped_events_and_silence_alone_stops_nothing(setup: Setup) {
    let world = setup.without_controllers().without_kubelet().with_proxy().start().await;
    add_pool(&world, "full", 1).await;
    world.apply(intruder("occupant", "full-node-0")).await;
    world.apply(gang_in("full", "heir", 1)).await;
    until_reason(&world, "heir", "InsufficientResources").await;

    // Nothing happens to namespaces, so they are as on an API server that sends no bookmarks.
    let proxy = world.proxy();
    let _swallowed = ["pods", "namespaces"].map(|resource| proxy.swallow_events(resource));
    proxy.forget();
    world.force_delete("Pod", "occupant").await;
    until_bound(&world, "heir", 1).await;
    world.eventually("namespaces are checked", async || proxy.count(requests("list", "namespaces")) > 0).await;

    let log = world.muster().process.log();
    let blames = |path: &str| log.lines().any(|line| line.contains("dropping its events") && line.contains(path));
    assert!(blames("/api/v1/pods") && !blames("/api/v1/namespaces"), "{log}");
    assert_eq!(proxy.count(requests("list", "priorityclasses")), 0, "bookmarks vouch for a quiet watch");
}

both_ways!(a_start_waits_for_the_api_server_and_after_a_kill_for_its_own_requests);
async fn a_start_waits_for_the_api_server_and_after_a_kill_for_its_own_requests(setup: Setup) {
    let setup = setup.without_controllers().without_kubelet().without_scheduler().with_proxy();
    let mut world = setup.serve_args(&["--wait-for-api-server"]).start().await;
    assert!(world.stop_muster().await.success());
    let down = world.proxy().fail(requests("*", "*"), 503);
    world.muster_mut().process.restart().unwrap();
    world.eventually("it has tried again", async || down.hits() > 1).await;
    assert_eq!((world.operations("/healthz").await.0, world.operations("/readyz").await.0), (200, 503));
    assert!(world.stop_muster().await.success());

    let tries = down.hits();
    world.muster_mut().process.restart().unwrap();
    world.eventually("it has tried", async || down.hits() > tries).await;
    drop(down);
    world.muster_mut().ready().await.unwrap();

    // Only a Lease that was not given up has requests to wait out.
    let waited = |world: &World| world.muster().process.log().contains("waiting out the last term's requests");
    assert!(!waited(&world));
    world.restart_muster().await;
    assert!(waited(&world));
}
