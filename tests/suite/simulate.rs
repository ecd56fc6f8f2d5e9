//! `muster simulate`, on traces small enough to work out on paper.

use std::process::{Command, Output};

use crate::harness::{MUSTER, Value, json, node};

/// On 4 nodes. Job 2 is blocked until 100. Jobs 3 and 4 both end in time but only one fits, and job 5 does not end in time.
const LOG: &str = "\
; MaxProcs: 4
1 0 -1 100 3 -1 -1 3 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 -1 50 4 -1 -1 4 50 -1 1 1 1 -1 -1 -1 -1 -1
3 20 -1 40 1 -1 -1 1 50 -1 1 1 1 -1 -1 -1 -1 -1
4 20 -1 20 1 -1 -1 -1 20 -1 1 1 1 -1 -1 -1 -1 -1
5 30 -1 900 1 -1 -1 1 200 -1 1 1 1 -1 -1 -1 -1 -1
6 30 -1 -1 1 -1 -1 1 200 -1 1 1 1 -1 -1 -1 -1 -1
";

fn simulate(trace: impl AsRef<[u8]>, args: &[&str]) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("trace"), trace).unwrap();
    Command::new(MUSTER).current_dir(&dir).args(["simulate", "--trace", "trace"]).args(args).output().unwrap()
}

fn figures(trace: impl AsRef<[u8]>, args: &[&str]) -> Value {
    let output = simulate(trace, &[args, &["-o", "json"]].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn of_each(figures: &Value, field: &str) -> Value {
    figures["policies"].as_array().unwrap().iter().map(|policy| policy[field].clone()).collect()
}

#[test]
fn each_policy_gives_the_waits_worked_out_by_hand() {
    let figures = figures(LOG, &[]);
    assert_eq!(of_each(&figures, "policy"), json!(["default", "easy", "greedy", "fifo"]));
    // Jobs 2 to 5 start at 100, 40, 20, 150; at 100, 20, 60, 150; at 280, 20, 60, 80; and at 100, 150, 150, 150.
    assert_eq!(of_each(&figures, "meanWaitSeconds"), json!([46.0, 50.0, 72.0, 94.0]));
    assert_eq!(of_each(&figures, "longestWaitSeconds"), json!([120.0, 120.0, 270.0, 130.0]));
    assert_eq!([&figures["jobs"], &figures["longestWaitSeconds"]], [&json!(5), &json!(120.0)]);
    let near =
        |field: &str, expected: f64| assert!((figures[field].as_f64().unwrap() - expected).abs() < 1e-9, "{figures}");
    near("boundedSlowdown", (1.0 + 140.0 / 50.0 + 60.0 / 40.0 + 1.0 + 320.0 / 200.0) / 5.0);
    near("utilization", 760.0 / (4.0 * 350.0));
    assert_eq!(figures["bySize"][2]["meanWaitSeconds"], 45.0);
    assert_eq!(figures["skipped"], json!([{"cause": "no run time", "rows": 1}]));
    assert_eq!([&figures["estimates"]["given"], &figures["estimates"]["kept"]], [&json!(3), &json!(1.0)]);
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let utf16: Vec<u8> = format!("\u{feff}{LOG}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts =
        [LOG.replace('\n', "\r\n"), format!("\u{feff}{LOG}"), LOG.replace(' ', "\t"), LOG.replace('\n', "\n \n")];
    for saved in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(figures(saved, &[]), figures(LOG, &["--nodes", "4"]));
    }
}

#[test]
fn replicas_and_caps_wait_for_whole_racks() {
    // The second node of rack a is taken for 100 s, and the other racks have one node each.
    let pools = ["a", "b", "c", "d"].map(|rack| {
        let count = if rack == "a" { 2 } else { 1 };
        format!("- {{name: {rack}, count: {count}, resources: {{cpu: 1}}, labels: {{rack: {rack}}}}}\n")
    });
    let first = "- {name: first, members: 1, requests: {cpu: 1}, runtime: 100s, nodeSelector: {rack: a}}";
    let scenario = |rules: &str| {
        let second = format!("- {{name: second, members: 2, requests: {{cpu: 1}}, runtime: 10s, {rules}}}");
        format!("nodes:\n{}gangs:\n{first}\n{second}\n", pools.concat())
    };
    for (rules, wait) in [
        ("replicas: {size: 2}", 0.0),
        ("replicas: {size: 2, requireTopology: rack}", 100.0),
        ("maxDomains: rack=1", 100.0),
    ] {
        assert_eq!(figures(scenario(rules), &[])["longestWaitSeconds"], wait, "{rules}");
    }
    let refusal = simulate(scenario("replicas: {size: 1, exclusive: true}"), &[]).stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("replicas.exclusive: needs requireTopology"));
}

const CLUSTER: &str = "nodes: [{name: n, count: 2, resources: {cpu: 1}}]\ngangs:\n";

#[test]
fn bad_input_is_named_by_its_line() {
    let gang = |fields: &str| format!("{CLUSTER}- {{name: a, members: 1, requests: {{cpu: 1}}, {fields}}}\n");
    for (trace, args, words) in [
        (LOG.replace("2 10 -1 50", "2 10 -1 fifty"), &[][..], "line 3: field 4 (run time): \"fifty\" is not a number"),
        (LOG.replace("3 20 -1 40", "3 20 40"), &[], "line 4: a job has 18 fields"),
        (LOG.replace("3 20 -1 40", "3 20 -1 -40"), &[], "line 4: field 4 (run time): \"-40\" is negative"),
        (LOG.replace("MaxProcs", "Note"), &[], "pass --nodes"),
        (LOG.to_owned(), &["--nodes", "0"], "--nodes"),
        (LOG.to_owned(), &["--html", "trace"], "would overwrite the trace"),
        ("; MaxProcs: 4\n".to_owned(), &[], "has no jobs"),
        (LOG.to_owned(), &["--add-nodes", "1:absent"], "there is no node absent"),
        (LOG.to_owned(), &["--history"], "trace"),
        (gang(&format!("runtime: 1h, user: {}", "u".repeat(2000))), &[], "line 3: user: 2000 bytes"),
        (gang("runtime: soon"), &[], "line 3: runtime: \"soon\" is not a duration"),
        (gang("runtime: 1h, minMember: 2"), &[], "line 3: minMember: 2 is not from 1 to 1"),
        (gang("runtime: 1h, queu: a"), &[], "line 3"),
        (
            gang("runtime: 1h, count: 200000").replace("members: 1", "members: 200000"),
            &[],
            "line 3: members times count",
        ),
        (gang("runtime: 1h, count: 1000").replace("members: 1", "members: 1000"), &[], "at one time: 1000000 pods"),
        (gang("runtime: 1h").replace("}}]", "}}, {name: m, count: 200000, resources: {}}]"), &[], "200002 nodes"),
        (gang(&format!("runtime: 1h, queue: {}", "q".repeat(900_000))), &[], "queue: 900000 bytes"),
        (gang(&format!("runtime: 1h, preferTopology: '{}'", ["k"; 10_000].join(","))), &[], "10000 keys"),
        (gang("runtime: 1h, \"\\e[2J\": 1"), &[], "line 3"),
    ] {
        let output = simulate(trace, args);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty() && said.contains(words), "{words}: {said}");
        assert!(said.len() < 1000 && !said.contains('\u{1b}'), "{said:?}");
    }
}

#[test]
fn runs_that_outlast_the_calendar_saturate() {
    let long = "members: 2, requests: {cpu: 1}, runtime: 2500000h, maxRuntime: 2500000h, count: 40";
    let figures = figures(format!("{CLUSTER}- {{name: a, {long}}}\n"), &["--html", "report.html"]);
    assert_eq!(of_each(&figures, "jobs"), json!([40, 40, 40, 40]));
    assert_eq!((figures["makespanSeconds"].as_f64().unwrap() / (365.25 * 86_400.0)).round(), 6998.0);
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let trace = format!("{CLUSTER}- {{name: \"\\e[2J\\x9b\", members: 3, requests: {{cpu: 1}}, runtime: 1h}}\n");
    for format in ["text", "json"] {
        let shown = String::from_utf8(simulate(&trace, &["-o", format]).stdout).unwrap();
        assert!(shown.contains(r"default/\u001b[2J\u009b"), "{shown:?}");
    }
}

#[test]
fn an_evicted_gang_runs_again_and_one_that_never_fits_says_why() {
    let trace = format!(
        "{CLUSTER}\
         - {{name: low, members: 2, requests: {{cpu: 1}}, runtime: 1h}}\n\
         - {{name: high, members: 1, requests: {{cpu: 1}}, runtime: 10m, submit: 5m, priority: 9}}\n\
         - {{name: huge, members: 3, requests: {{cpu: 1}}, runtime: 1m, submit: 0}}\n"
    );
    let alone = figures(&trace, &["--policy", "default"]);
    assert_eq!(of_each(&alone, "evictions"), json!([1]));
    // It loses 5 minutes, takes 30 s to exit, and waits for the other's 10.
    assert_eq!(alone["longestWaitSeconds"], 930.0);
    assert_eq!(alone["neverStarted"], json!([{"gang": "default/huge", "reason": "2 of 3 members fit; short 1 cpu"}]));
    assert_eq!(figures(&trace, &["--nodes", "3"])["neverStarted"], json!([]));
}

#[test]
fn added_nodes_are_as_a_larger_cluster_and_the_smaller_is_shown_too() {
    let queues = "queues: [{name: lab, order: ShortestFirst, maxRuntime: 2d}]\n";
    let gangs = "- {name: a, queue: lab, user: ada, count: 3, members: 1, requests: {cpu: 1}, runtime: 1h}\n";
    for (trace, nodes, queue) in [(LOG.to_owned(), "5", "default"), (format!("{queues}{CLUSTER}{gangs}"), "3", "lab")] {
        let mut with = figures(&trace, &["--add-nodes", "1"]);
        let without = with.as_object_mut().unwrap().remove("withoutAddedNodes").unwrap();
        assert_eq!(
            [&without, &with],
            [&figures(&trace, &["--policy", "default"]), &figures(&trace, &["--nodes", nodes])]
        );
        assert!(with["meanWaitSeconds"].as_f64() < without["meanWaitSeconds"].as_f64(), "{with}");
        assert_eq!([&with["byQueue"][0]["queue"], &with["byQueue"][0]["jobs"]], [&json!(queue), &with["jobs"]]);
    }
}

#[test]
fn a_snapshot_goes_on_from_where_the_cluster_was() {
    let mut items = vec![node().gpus(2).manifest("node")];
    for (name, bound) in [("running", json!("node")), ("waiting", Value::Null)] {
        let gang = crate::harness::gang(name, 2).gpus_each(1).each(|pod| pod.spec(json!({"nodeName": bound})));
        items.extend([gang.pod_group()].into_iter().chain(gang.pods()));
    }
    items.iter_mut().for_each(|item| item["metadata"]["uid"] = item["metadata"]["name"].clone());
    let snapshot =
        json!({"apiVersion": "muster.dev/v1", "kind": "Snapshot", "takenAt": "2026-01-01T00:00:00Z", "items": items});
    let figures = figures(snapshot.to_string(), &["--assume-runtime", "2h"]);
    assert_eq!([&figures["jobs"], &figures["longestWaitSeconds"]], [&json!(1), &json!(7200.0)]);
    assert_eq!(figures["resource"], "nvidia.com/gpu");
}

#[test]
fn the_example_gives_a_table_and_a_report_with_timelines() {
    let dir = tempfile::tempdir().unwrap();
    let report = dir.path().join("report.html");
    let trace = include_str!("../../docs/examples/scenario.yaml").replace("name: probe", "name: <probe>");
    let output = simulate(trace, &["--html", report.to_str().unwrap()]);
    let table = String::from_utf8_lossy(&output.stdout);
    assert!(table.starts_with("54 jobs on 4 nodes") && table.contains("Bounded slowdown"), "{output:?}");
    let page = std::fs::read_to_string(report).unwrap();
    assert_eq!([page.matches("<h2>Timeline").count(), page.matches("<svg").count()], [4, 12]);
    assert!(page.contains("&lt;probe&gt;-0") && !page.contains("<probe>") && !page.contains("NaN"));
}

const SITE: &str = "\
nodes:
- {name: a, resources: {nvidia.com/gpu: 4}, labels: {model: a100}}
- {name: h, resources: {nvidia.com/gpu: 4}, labels: {model: h100}}
flavors: [{name: a100, nodeLabels: {model: a100}}, {name: h100, nodeLabels: {model: h100}}]
";

/// These fields of each row.
fn table(rows: &Value, fields: &[&str]) -> Value {
    let row = |row: &Value| fields.iter().map(|field| row[field].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn pods_in_no_gang_keep_to_the_limits_on_flavors_and_users() {
    let trace = format!(
        "{SITE}queues: [{{name: lab, flavors: {{h100: {{limit: {{nvidia.com/gpu: 0}}}}}}, perUserLimit: {{nvidia.com/gpu: 2}}}}]\n\
         pods:\n\
         - {{name: ada, user: ada, queue: lab, count: 2, requests: {{nvidia.com/gpu: 2}}, runtime: 1h}}\n\
         - {{name: bob, user: bob, queue: lab, requests: {{nvidia.com/gpu: 2}}, runtime: 1h}}\n\
         - {{name: huge, user: eve, queue: lab, requests: {{nvidia.com/gpu: 3}}, runtime: 1h}}\n"
    );
    let figures = figures(&trace, &["--policy", "default"]);
    let by_user = table(&figures["byUser"], &["user", "jobs", "longestWaitSeconds", "resourceHours"]);
    assert_eq!(by_user, json!([["ada", 2, 3600.0, 4.0], ["bob", 1, 0.0, 2.0], ["eve", 0, null, 0.0]]));
    let by_flavor = table(&figures["byFlavor"], &["flavor", "jobs", "resourceHours", "utilization"]);
    assert_eq!(by_flavor, json!([["a100", 3, 6.0, 0.75], ["h100", 0, 0.0, 0.0]]));
    assert_eq!([&figures["utilization"], &figures["meanWaitSeconds"]], [0.375, 1200.0]);
    assert!(figures["neverStarted"][0]["reason"].as_str().unwrap().contains("perUserLimit of 2"), "{figures}");
    let text = String::from_utf8(simulate(&trace, &["--policy", "default"]).stdout).unwrap();
    assert!(text.contains("By flavor") && text.contains("By user") && text.contains("75.0%"), "{text}");

    for (old, new, words) in [
        ("{h100: {limit", "{v100: {limit", "line 5: flavors.v100: the file has no flavor of that name"),
        ("nodeLabels: {model: a100}", "nodeLabels: {a b: c}", "line 4: nodeLabels"),
        ("name: bob,", "name: bob, members: 2,", "line 8"),
        ("name: bob,", "name: ada-1,", "line 8: there is already a pod named ada-1"),
    ] {
        let said = String::from_utf8(simulate(trace.replace(old, new), &[]).stderr).unwrap();
        assert!(said.contains(words), "{words}: {said}");
    }
}

#[test]
fn members_above_a_quorum_count_for_as_long_as_they_wait_and_run() {
    let trace = format!(
        "{CLUSTER}- {{name: elastic, members: 3, minMember: 1, requests: {{cpu: 1}}, runtime: 2h, submit: 30m}}\n\
         pods: [{{name: first, requests: {{cpu: 1}}, runtime: 90m}}]\n"
    );
    let figures = figures(&trace, &["--policy", "default"]);
    let above = json!({"bound": 1, "neverBound": 1, "meanWaitSeconds": 3600.0, "longestWaitSeconds": 3600.0});
    assert_eq!(figures["aboveQuorum"], above);
    // The pod's hour and a half, two hours of one member and one of another, on two nodes for two and a half.
    assert_eq!([&figures["byQueue"][0]["resourceHours"], &figures["utilization"]], [4.5, 0.9]);
}

#[test]
fn with_a_half_life_the_user_who_had_the_cluster_yields() {
    let all = "queue: lab, members: 2, requests: {cpu: 1}";
    let gangs = format!(
        "{CLUSTER}- {{name: long, user: ada, runtime: 10h, {all}}}\n\
         - {{name: again, user: ada, runtime: 1h, submit: 8h, {all}}}\n\
         - {{name: new, user: bob, runtime: 1h, submit: 9h, {all}}}\n"
    );
    for (field, wait) in [("weight: 1", 7200.0), ("usageHalfLife: 1d", 3600.0)] {
        let figures = figures(format!("queues: [{{name: lab, {field}}}]\n{gangs}"), &["--policy", "default"]);
        assert_eq!(figures["byUser"][1]["meanWaitSeconds"], wait, "{field}");
    }
}
