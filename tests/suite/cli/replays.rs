//! `muster simulate --history` on snapshot files. Each has the nodes `gpu-0` and `gpu-1`, of four GPUs.

use super::history::{GPU, column, record, under_way};
use super::offline::{Offline, cluster, objects};
use super::*;
use crate::devices::{RESOURCE, class_and_template};

fn replay(offline: &Offline, flags: &str) -> Value {
    offline.run(format!("simulate --policy default -o json --history {flags}").trim_end()).json()
}

/// The jobs that started, those that never did, and the longest wait in hours.
fn gist(figures: &Value) -> (u64, usize, f64) {
    let hours = figures["longestWaitSeconds"].as_f64().unwrap_or(0.0) / 3600.0;
    (figures["jobs"].as_u64().unwrap(), list(&figures["neverStarted"]).len(), hours)
}

/// Jobs of one hour that all came at once.
fn burst(stem: &str, count: usize, patch: &Value) -> Vec<Value> {
    (0..count).map(|index| record(&format!("{stem}-{index}"), [10.0, 9.0, 8.0], patch.clone())).collect()
}

#[test]
fn added_nodes_are_compared_queue_by_queue() {
    // `capped` may use one node at a time, however many there are.
    let queues = vec![queue("open", json!({})), queue("capped", json!({"limit": {GPU: 4}}))];
    let later = (0..2).map(|index| record(&format!("b-{index}"), [5.0, 5.0, 4.0], json!({"queue": "capped"})));
    let offline = cluster(vec![queues, burst("a", 4, &json!({"queue": "open"})), later.collect()]);
    let with = replay(&offline, "--add-nodes 2");
    let without = &with["withoutAddedNodes"];
    assert_eq!([&without["nodes"], &with["nodes"]], [2, 4]);
    assert_eq!(column(&with["byQueue"], "/queue"), json!(["capped", "open"]));
    assert_eq!(column(&without["byQueue"], "/meanWaitSeconds"), json!([1800.0, 1800.0]));
    assert_eq!(column(&with["byQueue"], "/meanWaitSeconds"), json!([1800.0, 0.0]));
    assert_eq!(column(&with["byQueue"], "/resourceHours"), json!([8.0, 16.0]));
    assert_eq!(column(&with["byQueue"], "/recordedMeanWaitSeconds"), json!([0.0, 3600.0]));
    assert_eq!(replay(&offline, "")["byQueue"], without["byQueue"]);

    let dir = tempfile::tempdir().unwrap();
    let report = dir.path().join("report.html");
    let words = ["Without and with the 2 added nodes Nodes 2 4", "open 2 4 16.0 30.0 min", "open 4 4 16.0 0 s"];
    offline.run(&format!("simulate --history --add-nodes 2 --html {}", report.display())).says(0, &words);
    let page = std::fs::read_to_string(report).unwrap();
    assert!(
        page.contains("<h2>Without and with") && page.contains(">open</th><td>4</td><td>4</td><td>16.0</td><td>0 s<")
    );
}

#[test]
fn a_job_lands_on_its_tainted_pool_and_on_nodes_added_like_it() {
    let pool = vec![node().gpus(4).label("pool", "h100").taint("pool", "h100", "NoSchedule").manifest("h100-0")];
    // The second kind ran on a node of that pool that has since been replaced.
    for ran_on in ["h100-0", "h100-old"] {
        let jobs = burst("big", 3, &json!({"nodes": [ran_on], "nodeSelector": {"pool": "h100"}}));
        let offline = cluster(vec![pool.clone(), jobs]);
        let like = replay(&offline, "--add-nodes 2:h100-0");
        assert_eq!([gist(&like["withoutAddedNodes"]), gist(&like)], [(3, 0, 2.0), (3, 0, 0.0)], "{ran_on}");
        assert_eq!(gist(&replay(&offline, "--add-nodes 2:gpu-0")), (3, 0, 2.0), "{ran_on}");
    }
    // Those that never ran there stay off it.
    for ran_on in ["gpu-0", "gpu-old"] {
        let offline = cluster(vec![pool.clone(), burst("small", 3, &json!({"nodes": [ran_on]}))]);
        assert_eq!(gist(&replay(&offline, "")), (3, 0, 1.0), "{ran_on}");
    }
}

#[test]
fn a_run_that_was_cut_short_and_ran_again_is_one_job() {
    let runs = vec![
        record("train", [30.0, 30.0, 29.0], json!({"outcome": "Evicted"})),
        record("train", [29.0, 28.0, 23.0], json!({"outcome": "Released"})),
        record("train", [22.9, 22.0, 19.0], json!({})),
        // Submitted again, and then again long after an eviction.
        record("train", [18.9, 18.0, 17.0], json!({"outcome": "Evicted"})),
        record("train", [5.0, 5.0, 4.5], json!({})),
        record("team/train", [5.0, 5.0, 4.5], json!({})),
    ];
    let offline = cluster(vec![runs]);
    let all = replay(&offline, "");
    assert_eq!((gist(&all), &all["byQueue"][0]["resourceHours"]), ((4, 0, 0.0), &json!(4.0 * 5.0)));
    assert_eq!(["1d", "2025-12-30..2025-12-31"].map(|period| gist(&replay(&offline, period)).0), [3, 1]);
    offline.run("simulate --history 1h").says(1, &["no job was submitted in that period", "2025-12-30"]);
    offline.run("simulate --history soon").says(2, &["is not a duration, a date or a time"]);
    offline.run("simulate --history --nodes 3").says(2, &["cannot be used with"]);
    cluster(vec![]).run("simulate --history").says(1, &["snapshot.json: no run has been recorded"]);
}

#[test]
fn priorities_and_declared_times_are_replayed() {
    let whole = json!({"members": 2, "minMember": 2, "resources": {GPU: "8"}});
    let urgent = record("urgent", [9.0, 9.0, 8.0], json!({"priority": 10}));
    let figures = replay(&cluster(vec![vec![record("low", [10.0, 10.0, 5.0], whole.clone()), urgent]]), "");
    assert_eq!(figures["evictions"], 1);

    // `short` may pass `wide` only because it is known to end before `first` does.
    let offline = cluster(vec![vec![
        record("first", [10.0, 10.0, 6.0], json!({"maxRuntime": "4h"})),
        record("wide", [9.0, 6.0, 5.0], whole),
        record("short", [8.0, 8.0, 7.0], json!({"maxRuntime": "1h"})),
    ]]);
    let waits =
        ["", "--ignore-declared --no-learned-run-times"].map(|it| replay(&offline, it)["meanWaitSeconds"].take());
    assert_eq!(waits, [3600.0, 7200.0]);
}

#[test]
fn a_launcher_takes_no_gpus_and_dra_devices_count() {
    let mixed =
        json!({"members": 3, "minMember": 3, "resources": {GPU: "8", "cpu": "3"}, "memberResources": {"cpu": "1"}});
    assert_eq!(gist(&replay(&cluster(vec![burst("mpi", 1, &mixed)]), "")), (1, 0, 0.0));

    let devices = json!({GPU: null, RESOURCE: "2"});
    let jobs = burst("dra", 2, &json!({"resources": devices, "memberResources": devices, "nodes": ["dra"]}));
    let offline = cluster(vec![class_and_template(), vec![node().manifest("dra"), slice("dra", 2).json()], jobs]);
    let figures = replay(&offline, "--add-nodes 1:dra");
    assert_eq!([gist(&figures["withoutAddedNodes"]), gist(&figures)], [(2, 0, 1.0), (2, 0, 0.0)]);
    assert_eq!((text(&figures["resource"]), &figures["utilization"]), (RESOURCE, &json!(1.0)));
}

#[test]
fn of_the_present_only_what_runs_for_good_keeps_its_room() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "d", "controller": true});
    let daemon = pod("daemon").gpus(4).on_node("gpu-0").merge(json!({"metadata": {"ownerReferences": [owner]}}));
    let mut cordoned = node().gpus(4).manifest("cordoned");
    cordoned["spec"]["unschedulable"] = true.into();
    let present = [objects(daemon), under_way("live", 3.0), objects(gang("waiting", 1).gpus_each(4)), vec![cordoned]];
    let offline = cluster(vec![present.concat(), burst("a", 3, &json!({"queue": "closed"}))]);
    let figures = replay(&offline, "");
    assert_eq!(gist(&figures), (4, 0, 1.0));
    assert_eq!(column(&figures["byQueue"], "/resourceHours"), json!([12.0, 6.0]));
    let notes = ["cordoned or unwell now: cordoned.", "the longest run: 1 job.", "in the default one: closed."];
    offline.run("simulate --history").says(0, &notes);
}

#[test]
fn without_the_flag_a_snapshot_still_goes_on_from_the_present() {
    let offline = cluster(vec![burst("a", 3, &json!({})), objects(gang("waiting", 3).gpus_each(4))]);
    let figures = offline.run("simulate -o json --add-nodes 1").json();
    assert_eq!([gist(&figures["withoutAddedNodes"]), gist(&figures)], [(0, 1, 0.0), (1, 0, 0.0)]);
}

#[test]
fn a_history_keeps_to_todays_quota_on_flavors() {
    let closed = vec![queue("default", json!({"flavors": {"a100": {"limit": {GPU: 0}}}}))];
    let figures = replay(&cluster(vec![super::quota::flavors(), closed, burst("a", 2, &json!({}))]), "");
    assert_eq!(gist(&figures), (2, 0, 1.0));
    assert_eq!(column(&figures["byFlavor"], "/resourceHours"), json!([0.0, 8.0]));
    assert_eq!(column(&figures["byUser"], "/user"), json!(["ada"]));
}

#[test]
fn a_snapshots_pods_in_a_queue_wait_and_run_as_jobs() {
    let pods = (0..3).map(|index| pod(&format!("plain-{index}")).gpus(4).label(super::quota::QUEUE, "team").json());
    let offline = cluster(vec![vec![queue("team", json!({"limit": {GPU: 4}}))], pods.collect()]);
    let figures = offline.run("simulate --policy default -o json").json();
    assert_eq!((gist(&figures), figures["utilization"].as_f64()), ((3, 0, 2.0), Some(0.5)));
}
