//! What an operator sees: readiness, metrics and logs.

use http::Method;
use muster::sandbox::{Muster, loopback};

use super::steps::*;
use crate::harness::*;

fn setup() -> Setup {
    World::setup().without_controllers().with_proxy().serve_args(&["--log-format", "json"])
}

#[tokio::test]
async fn nothing_is_ready_or_decided_until_the_caches_are_full() {
    let world = &setup().without_muster().without_scheduler().start().await;
    let listing = world.proxy().hold(requests("list", "pods"));
    let mut muster = Muster::spawn(&world.cluster, MUSTER.as_ref(), world.muster_kubeconfig(), &[]).unwrap();
    world.eventually("pods are being listed", async || listing.hits() > 0).await;
    let status = async |path| loopback::request(Method::GET, &(muster.operations_url() + path), "").await.unwrap().0;
    assert_eq!([status("/healthz").await, status("/readyz").await], [200, 503]);
    let args = json!({"Pod": {"metadata": {"uid": "early"}}, "NodeNames": ["node"]}).to_string();
    let (_, reply) = loopback::request(Method::POST, &(muster.extender_url() + "/filter"), args).await.unwrap();
    assert!(text(&reply.parse::<Value>().unwrap()["Error"]).contains("caches"), "{reply}");

    listing.lift();
    muster.ready().await.unwrap();
    assert!(muster.process.stop().await.unwrap().success());
}

async fn reads(world: &World, name: &str, labels: &[(&str, &str)], holds: impl Fn(f64) -> bool) {
    let what = format!("{name} {labels:?} is as expected");
    world.eventually(&what, async || world.metrics().await.get(name, labels).is_some_and(&holds)).await;
}

/// `alpha` runs, after one failed write of its status, and `bravo` waits.
async fn one_gang_runs_and_one_waits(world: &World) {
    world.add_nodes("node", 2, node().gpus(2)).await;
    let _failing = world.proxy().fail(requests("patch", "podgroups/status").times(1), 500);
    world.apply(gang("alpha", 2).gpus_each(1)).await;
    world.wait_for_phase("PodGroup", "alpha", "Running").await;
    world.apply(gang("bravo", 5).gpus_each(1).cpu_each("500m")).await;
    waits(world, "bravo", "InsufficientResources", "2 of 5").await;
}

fn never_starting() -> GangBuilder {
    gang("charlie", 2).gpus_each(1).each(never_ready).spec(json!({"maxScheduleTime": "2s"}))
}

/// Gives Muster a running gang, a waiting one and an expired attempt to report.
async fn gangs_run_wait_and_expire(world: &World) {
    one_gang_runs_and_one_waits(world).await;
    world.apply(never_starting()).await;
    reads(world, "muster_attempts_total", &[("outcome", "expired")], |count| count >= 1.0).await;
}

#[tokio::test]
async fn the_metrics_follow_the_gangs() {
    let world = &setup().start().await;
    const GPU: (&str, &str) = ("resource", "nvidia.com/gpu");
    one_gang_runs_and_one_waits(world).await;
    let metrics = world.metrics().await;
    for (name, labels, value) in [
        ("muster_leader", &[][..], 1.0),
        ("muster_gangs", &[("phase", "Running")], 1.0),
        ("muster_gangs", &[("phase", "Pending")], 1.0),
        ("muster_gangs", &[("phase", "Failed")], 0.0),
        ("muster_waiting_gangs", &[], 1.0),
        ("muster_waiting_gangs", &[("reason", "InsufficientResources")], 1.0),
        ("muster_requested_resources", &[GPU], 5.0),
        ("muster_requested_resources", &[("resource", "cpu")], 2.5),
        ("muster_held_resources", &[GPU], 0.0),
        ("muster_partly_bound_gangs", &[], 0.0),
        ("muster_attempts_total", &[("outcome", "bound")], 1.0),
        ("muster_gang_wait_seconds_count", &[], 1.0),
        ("muster_bindings_total", &[("result", "bound")], 2.0),
        ("muster_api_errors_total", &[("operation", "status"), ("code", "500")], 1.0),
        ("muster_events_dropped_total", &[], 0.0),
        ("muster_tracked_objects", &[("kind", "pods")], 7.0),
    ] {
        assert_eq!(metrics.get(name, labels), Some(value), "{name} {labels:?}");
    }
    assert!(metrics.sum("muster_extender_request_duration_seconds_count", &[("verb", "filter")]) > 0.0);
    reads(world, "muster_oldest_waiting_gang_age_seconds", &[], |age| age >= 1.0).await;

    world.apply(never_starting()).await;
    reads(world, "muster_held_resources", &[GPU], |held| held == 2.0).await;
    reads(world, "muster_attempts_total", &[("outcome", "expired")], |count| count >= 1.0).await;
}

#[tokio::test]
async fn the_cache_age_grows_while_a_watch_is_silent() {
    let world = &setup().start().await;
    let silence = world.proxy().hold_events("nodes");
    reads(world, "muster_cache_age_seconds", &[("resource", "nodes")], |age| age >= 2.0).await;
    silence.lift();
    world.add_node("news", node()).await;
    reads(world, "muster_cache_age_seconds", &[("resource", "nodes")], |age| age < 2.0).await;
}

#[tokio::test]
async fn every_metric_is_documented_and_none_names_a_gang() {
    let world = &setup().start().await;
    gangs_run_wait_and_expire(world).await;
    let served = world.metrics().await.0;
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/operations.md")).unwrap();
    for (name, _) in served.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' ')) {
        assert!(name.starts_with("muster_") && manual.contains(&format!("`{name}`")), "operations.md lacks {name}");
    }
    let but_versions = served.replace("/v1alpha", "/");
    assert!(["alpha", "bravo", "charlie"].iter().all(|name| !but_versions.contains(name)), "{served}");
}

#[tokio::test]
async fn each_log_line_is_json_with_fields() {
    let world = &setup().start().await;
    gangs_run_wait_and_expire(world).await;
    let log = world.muster().process.log();
    let lines: Vec<Value> =
        log.lines().map(|line| line.parse().unwrap_or_else(|_| panic!("not JSON: {line}"))).collect();
    let running = lines.iter().find(|line| line["gang"] == "default/alpha" && line["phase"] == "Running").expect(&log);
    assert_eq!([&running["level"], &running["message"], &running["reason"]], ["INFO", "gang changed", "QuorumBound"]);
}
