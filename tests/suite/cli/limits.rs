//! Files that are too large, too deep or hostile to a terminal.

use muster::snapshot::Snapshot;

use super::offline::{cluster, objects, running};
use super::*;
use crate::gangs::steps::workload;

#[test]
fn an_object_past_a_limit_is_refused_alone_in_a_snapshot_and_in_a_manifest() {
    let keys = |name| hinted(gang(name, 1), "prefer-topology", &["k"; 10_000].join(","));
    let class = gang("class", 1).spec(json!({"priorityClassName": "x".repeat(900_000)}));
    let offline = cluster(vec![objects(keys("keys")), objects(class), running("fine", "gpu-0")]);
    offline.run("explain keys").says(3, &["InvalidPodGroup", "10000 keys, and the limit is 16"]);
    let listing = offline.run("queue -o json");
    listing.says(0, &["fine", "spec.priorityClassName: 900000 bytes, and the limit is 253"]);
    assert!(listing.out.len() < 10_000);
    offline.what_if(gang("new", 2), "").says(0, &["would start now"]);
    offline.what_if(keys("new"), "").says(3, &["10000 keys, and the limit is 16"]);
}

#[test]
fn what_if_caps_the_sum_of_what_it_makes() {
    let offline = cluster(Vec::new());
    let jobs = vec![workload("Job", "a", 1, pod("p")), workload("Job", "b", 150_000, pod("p"))];
    offline.what_if(jobs, "").says(1, &["150001 pods, and the limit is 150000"]);
    offline.run("what-if --add-nodes 1 --add-nodes 10000").says(1, &["10001 nodes, and the limit is 10000"]);
}

#[test]
fn a_hostile_file_ends_in_one_short_and_harmless_line() {
    let offline = cluster(Vec::new());
    let aliases = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1));
    for file in [
        "[".repeat(100_000),
        format!("a: {}", "{a: ".repeat(100_000)),
        "- ".repeat(100_000),
        format!("a0: &a0 {}\n{}", "x".repeat(100_000), aliases.collect::<String>()),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x".repeat(900_000)}}).to_string(),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": ["x".repeat(900_000)]}}).to_string(),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "\u{1b}]0;title\u{7}"}}).to_string(),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": 5}).to_string(),
    ] {
        let Run { code, err, .. } = offline.what_if_file(&file);
        let is_tame = err.len() < 4_000 && !err.trim_end().contains(char::is_control);
        assert!(code == 1 && is_tame && err.contains("job.yaml"), "{:?}: {code}: {err:.300}", &file[..20]);
    }
}

#[test]
fn a_snapshot_keeps_the_cap_on_an_attempt() {
    let head =
        json!({"apiVersion": "muster.dev/v1", "kind": "Snapshot", "takenAt": "2026-01-01T00:00:00Z", "items": []});
    for (written, seconds) in [(Value::Null, 900), (json!("1m30s"), 90)] {
        let mut file = head.clone();
        file["maxScheduleTime"] = written;
        let saved_again = Snapshot::parse("file", &file.to_string()).unwrap().to_json();
        assert_eq!(Snapshot::parse("file", &saved_again).unwrap().settings().max_schedule_time.num_seconds(), seconds);
    }
}
