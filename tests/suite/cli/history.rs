//! `muster history` and `muster usage` on a snapshot file, with figures that can be worked out on paper.

use chrono::{DateTime, TimeDelta, Utc};

use super::offline::{NOW, Offline, cluster};
use super::*;

pub(super) const GPU: &str = "nvidia.com/gpu";

/// So many hours before the snapshot, which is taken at midnight.
fn ago(hours: f64) -> DateTime<Utc> {
    NOW.parse::<DateTime<Utc>>().unwrap() - TimeDelta::seconds((hours * 3600.0) as i64)
}

/// A run of the Job `name` on the four GPUs of `gpu-0`: submitted, started and ended so many hours before the snapshot.
pub(super) fn record(name: &str, hours: [f64; 3], patch: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let [submitted, started, ended] = hours.map(ago);
    let mut spec = json!({
        "podGroup": name, "workload": {"kind": "Job", "name": name}, "user": "ada", "queue": "default",
        "minMember": 1, "members": 1, "resources": {GPU: "4"}, "memberResources": {GPU: "4"}, "nodes": ["gpu-0"],
        "submitTime": submitted, "startTime": started, "endTime": ended, "outcome": "Succeeded",
    });
    json_patch::merge(&mut spec, &patch);
    let metadata = json!({"namespace": namespace, "name": format!("{name}-{}", started.timestamp())});
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "GangRun", "metadata": metadata, "spec": spec})
}

pub(super) fn day(namespace: &str, date: &str, gpu_hours: f64, folded: &[&Value]) -> Value {
    let total = json!({
        "queue": "default", "user": "ada", "runs": 1, "waitSeconds": 60, "longestWaitSeconds": 60,
        "resourceHours": {GPU: gpu_hours},
    });
    let folded: Vec<&str> = folded.iter().map(|record| name_of(record)).collect();
    json!({
        "apiVersion": "muster.dev/v1alpha1", "kind": "DailyUsage", "metadata": {"namespace": namespace, "name": date},
        "spec": {"date": date, "totals": [total], "folded": folded},
    })
}

/// Two members of a Job with a GPU each, which waited an hour and were bound so many hours before the snapshot.
pub(super) fn under_way(name: &str, hours: f64) -> Vec<Value> {
    let admitted = json!({
        "apiGroup": "batch.scheduler.tencent.com", "podGroup": name, "queue": "default", "minMember": 2,
        "requests": {GPU: "2", "pods": "2"}, "priority": 0, "waitingSince": ago(hours + 1.0), "started": ago(hours),
    });
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name, "controller": true});
    let marked = |pod: PodBuilder| {
        pod.on_node("gpu-1")
            .annotation("muster.dev/attempt", &format!("{name}/{}", ago(hours).timestamp_millis()))
            .annotation("muster.dev/admitted", &admitted.to_string())
            .annotation("muster.dev/user", "grace")
            .merge(json!({"metadata": {"ownerReferences": [owner], "creationTimestamp": ago(hours + 1.0)}}))
    };
    gang(name, 2).gpus_each(1).each(marked).pods()
}

/// `train` was evicted after 2 hours and then ran for 4, over midnight. `team/eval` ran for 1, and `live` still runs.
fn week() -> Offline {
    let evicted =
        json!({"queue": "vision", "outcome": "Evicted", "evictedBy": "team/eval", "cause": "it was outranked"});
    let eval = json!({"user": null, "workload": {"kind": "PyTorchJob", "name": "bert"}});
    let records = vec![
        record("train", [31.0, 30.0, 28.0], evicted),
        record("train", [28.0, 26.0, 22.0], json!({"queue": "vision"})),
        record("team/eval", [28.0, 28.0, 27.0], eval),
    ];
    cluster(vec![records, under_way("live", 3.0)])
}

pub(super) fn column(rows: &Value, pointer: &str) -> Value {
    list(rows).iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub(super) const GPU_HOURS: &str = "/resourceHours/nvidia.com~1gpu";

#[test]
fn history_tells_what_happened_to_a_job() {
    let offline = week();
    let rows = [
        "train ada vision 1 nvidia.com/gpu=4 2025-12-30T18:00:00Z 1h 2h Evicted team/eval it was outranked",
        "train ada vision 1 nvidia.com/gpu=4 2025-12-30T22:00:00Z 2h 4h Succeeded",
    ];
    for name in ["train", "job/train", "jobs.batch train", "pg/train"] {
        offline.run(&format!("history {name}")).says(0, &rows);
    }
    offline.run("history pytorchjob/bert -A").says(0, &["team eval namespace:team default"]);
    offline.run("history job/live -o wide").says(0, &["live Job/live grace default 2", "1h 3h Running gpu-1"]);
    offline.run("history sts/train").says(1, &["found no run of sts/train in namespace default"]);
    offline.run("history bert").says(1, &["use -n or -A"]);
    offline.run("history Not_A_Name").says(1, &["is not the name of an object"]);
    let live = &offline.run("history live -o json").json()["runs"][0];
    assert_eq!([&live["endTime"], &live["runSeconds"]], [&Value::Null, &json!(10_800.0)]);
}

#[test]
fn history_is_filtered_by_namespace_queue_user_and_period() {
    let offline = week();
    for (flags, expected) in [
        ("-A", json!(["train", "eval", "train", "live"])),
        ("-n team", json!(["eval"])),
        ("-A --queue default,absent", json!(["eval", "live"])),
        ("-A --user grace --user namespace:team", json!(["eval", "live"])),
        ("--since 1d", json!(["train", "live"])),
        ("-A --since 2025-12-30T20:30:00Z --until 2025-12-31", json!(["eval", "train"])),
    ] {
        let answer = offline.run(&format!("history -o json {flags}")).json();
        assert_eq!(column(&answer["runs"], "/podGroup"), expected, "{flags}");
    }
    offline.run("history --since 1h --user ada").says(0, &["No run was found in namespace default."]);
    offline.run("history --since yesterday").says(2, &["--since", "such as 30d, 2026-01-31"]);
    offline.run("usage --since 1d --until 2d").says(1, &["the period is empty"]);
}

#[test]
fn usage_adds_up_by_queue_namespace_and_user_with_running_work() {
    let offline = week();
    let rows = [
        "default 2 30.0 min 60.0 min 0 nvidia.com/gpu 10.00 -",
        "vision 2 90.0 min 2.0 h 1 nvidia.com/gpu 24.00 8.00",
        "(all) 4 60.0 min 2.0 h 1 nvidia.com/gpu 34.00 8.00",
    ];
    offline.run("usage").says(0, &rows);
    for (by, names, hours) in [
        ("namespace", json!(["default", "team"]), json!([30.0, 4.0])),
        ("user", json!(["ada", "grace", "namespace:team"]), json!([24.0, 6.0, 4.0])),
    ] {
        let rows = &offline.run(&format!("usage --by {by} -o json")).json()["rows"];
        assert_eq!([column(rows, &format!("/{by}")), column(rows, GPU_HOURS)], [names, hours]);
    }
    assert_eq!(offline.run("usage -n team -o json").json()["total"]["resourceHours"], json!({GPU: 4.0}));
    let expected = "queue,user,runs,waitSeconds,meanWaitSeconds,longestWaitSeconds,evictions,\
        nvidia.com/gpu hours,nvidia.com/gpu lost hours\nvision,ada,2,10800,5400,7200,1,24,8\n";
    assert_eq!(offline.run("usage --by user,queue --queue vision -o csv").out.replace('"', ""), expected);
}

#[test]
fn periods_that_meet_count_every_hour_run_and_eviction_once() {
    let offline = week();
    let total = |flags: String| {
        let total = &offline.run(&format!("usage -o json {flags}")).json()["total"];
        [GPU_HOURS, "/runs", "/waitSeconds", "/evictions"].map(|it| total.pointer(it).unwrap().as_f64().unwrap())
    };
    assert_eq!(total("--until 29h".to_owned()), [4.0, 1.0, 3600.0, 0.0]);
    for cut in ["29h", "28h", "2025-12-31", "90m"] {
        let [before, after] = ["until", "since"].map(|flag| total(format!("--{flag} {cut}")));
        assert_eq!([0, 1, 2, 3].map(|index| before[index] + after[index]), [34.0, 4.0, 14_400.0, 1.0], "{cut}");
    }
}

#[test]
fn what_is_in_a_days_total_or_has_its_record_is_not_counted_again() {
    // Its first day has been folded, and its second not yet. Another namespace has a record of the same name.
    let half = record("train", [26.0, 26.0, 22.0], json!({}));
    let days = vec![day("default", "2025-12-30", 8.0, &[&half]), day("default", "2025-10-01", 100.0, &[])];
    let ended = record("live", [4.0, 3.0, 1.0], json!({"resources": {GPU: "2"}, "outcome": "Failed"}));
    let namesake = record("team/train", [26.0, 26.0, 22.0], json!({}));
    let offline = cluster(vec![vec![half, namesake, ended], days, under_way("live", 3.0)]);
    let hours =
        |flags: &str| column(&offline.run(&format!("usage --by namespace -o json {flags}")).json()["rows"], GPU_HOURS);
    assert_eq!([hours("-A"), hours("--since 2025-10-01")], [json!([20.0, 16.0]), json!([120.0, 16.0])]);
    offline.run("usage --since 25h").says(0, &["Note: older runs of 2025-12-30 are kept as a day's total"]);
    assert_eq!(column(&offline.run("history live -o json").json()["runs"], "/outcome"), json!(["Failed"]));

    let earlier = record("live", [6.0, 5.0, 4.0], json!({"outcome": "Evicted"}));
    let again = cluster(vec![vec![earlier], under_way("live", 3.0)]).run("history live -o json").json();
    assert_eq!(column(&again["runs"], "/outcome"), json!(["Evicted", "Running"]));
}

#[test]
fn a_member_that_takes_up_the_work_alone_is_a_new_run_of_one() {
    let mut last = under_way("live", 3.0).remove(0);
    let mark = &mut last["metadata"]["annotations"]["muster.dev/admitted"];
    let mut admitted: Value = serde_json::from_str(text(mark)).unwrap();
    json_patch::merge(&mut admitted, &json!({"resumed": ago(1.0), "requests": {GPU: "1", "example.com/claimed": "3"}}));
    *mark = admitted.to_string().into();
    let offline = cluster(vec![vec![record("live", [4.0, 3.0, 1.5], json!({})), last]]);
    assert_eq!(column(&offline.run("history -o json").json()["runs"], "/members"), json!([1, 1]));
    let hours = &offline.run("usage -o json").json()["total"]["resourceHours"];
    assert_eq!(*hours, json!({GPU: 7.0, "example.com/claimed": 3.0}));
}

#[test]
fn each_member_of_running_work_counts_for_its_own_time() {
    let member = |name: &str, bound: f64, exited: Option<f64>| {
        let mut pod = under_way("live", 10.0).remove(0);
        pod["metadata"]["name"] = name.into();
        pod["status"]["conditions"] =
            json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": ago(bound)}]);
        if let Some(hours) = exited {
            let state = json!({"terminated": {"exitCode": 0, "finishedAt": ago(hours)}});
            pod["status"]["phase"] = "Succeeded".into();
            pod["status"]["containerStatuses"] = json!([{"name": "main", "state": state}]);
        }
        pod
    };
    // The quorum took its room 10 hours ago, and one of it left after 3. Two more joined later.
    let quorum = vec![member("first", 9.9, None), member("done", 9.9, Some(7.0))];
    let offline = cluster(vec![quorum, vec![member("late", 2.0, None), member("last", 0.5, None)]]);
    let hours = |flags: &str| column(&offline.run(&format!("usage -o json {flags}")).json()["rows"], GPU_HOURS);
    assert_eq!(["-A", "--until 4h", "--since 4h"].map(hours), [json!([15.5]), json!([9.0]), json!([6.5])]);
}

#[test]
fn a_months_total_stands_for_its_days() {
    let folded = record("train", [26.0, 26.0, 22.0], json!({}));
    let totals = vec![day("default", "2025-12", 50.0, &[&folded]), day("default", "2025-12-20", 7.0, &[])];
    let offline = cluster(vec![totals, vec![folded, day("team", "2025-12-20", 3.0, &[])]]);
    let answer = offline.run("usage --by namespace -o json").json();
    assert_eq!(column(&answer["rows"], GPU_HOURS), json!([50.0, 3.0]));
    assert_eq!(answer["notes"], json!(["older runs of 2025-12 are kept as a month's total, which counts whole"]));
}

#[test]
fn what_users_wrote_is_text_in_a_spreadsheet_and_harmless_in_a_terminal() {
    let users = ["=1+1", " \t@SUM(A1)", "\r-2", "+3,\"4\"\n5", "\u{1b}[2J\u{9b}"];
    let run = |(index, user): (usize, &&str)| {
        let patch = json!({"user": user, "cause": user, "priority": -5, "resources": {"=a/b": "1"}});
        record(&format!("job-{index}"), [2.0, 2.0, 1.0], patch)
    };
    let offline = cluster(vec![users.iter().enumerate().map(run).collect()]);
    for command in ["history", "usage --by user"] {
        for format in ["text", "wide", "json", "yaml", "csv"] {
            let shown = offline.run(&format!("{command} -o {format}"));
            assert!(shown.code == 0 && !shown.out.contains(['\u{1b}', '\u{9b}', '\r']), "{:?}", shown.out);
        }
        let sheet = offline.run(&format!("{command} -o csv")).out;
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(sheet.as_bytes());
        let rows: Vec<csv::StringRecord> = reader.records().map(Result::unwrap).collect();
        assert_eq!(rows.len(), 1 + users.len());
        let cells: Vec<&str> = rows.iter().flatten().collect();
        let is_formula = |cell: &&&str| cell.trim_start().starts_with(['=', '+', '-', '@']) && **cell != "-5";
        assert_eq!(cells.iter().find(is_formula), None);
        assert!(cells.contains(&"'+3,\"4\"\n5") && cells.contains(&"' \t@SUM(A1)"), "{cells:?}");
    }
}

#[test]
fn a_bad_record_harms_only_itself() {
    let endless = json!({"startTime": "0001-01-01T00:00:00Z", "endTime": "9999-12-31T00:00:00Z", "queue": "endless"});
    let offline = cluster(vec![vec![
        record("good", [2.0, 2.0, 1.0], json!({})),
        record("bad", [2.0, 2.0, 1.0], json!({"members": "two"})),
        record("odd", [2.0, 2.0, 1.0], endless),
        day("default", "someday", 1.0, &[]),
    ]]);
    let notes =
        ["left out 1 GangRun that cannot be read, default/bad-", "members: invalid type", "\"someday\" is not a day"];
    offline.run("usage").says(0, &[&notes[..], &["default 1 0 s 0 s 0 nvidia.com/gpu 4.00"]].concat());
    let sheet = offline.run("history -o csv");
    assert!(sheet.err.contains(notes[0]) && sheet.out.lines().count() == 3, "{}{}", sheet.out, sheet.err);
    offline.run("queue").says(0, &["No gang waits"]);
    offline.what_if(gang("new", 1), "").says(0, &["would start now"]);
}

#[test]
fn a_snapshot_without_records_says_so() {
    cluster(vec![]).run("usage").says(0, &["Nothing ran from 2025-12-02", "the snapshot holds no records"]);
}
