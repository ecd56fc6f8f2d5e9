//! `muster explain` on a snapshot of each hard case.

use std::process::Command;

use muster::api::names;
use muster::scheduling::Event;
use muster::scheduling::model::{PODS, PodInfo, PodTerm, Resources, Selector, Spread, Test, Text, spell};
use muster::snapshot::Snapshot;
use serde_json::{Value, json};

use crate::hard::NODES;
use crate::hard_cases::{CASES, Gang, Input, NAMESPACE, START, SUBJECT, queued};

/// Prints the cases whose names contain `filter`, leaving out the gangs that start.
pub fn print(filter: &str) {
    println!("| On 5,000 nodes | Reason | Loading | `explain`, beyond loading | Remedies |");
    println!("|---|---|---|---|---|");
    let waiting = CASES.iter().filter(|case| !matches!(case.outcome, "Starting" | "Preempting"));
    for case in waiting.filter(|case| case.name.contains(filter)) {
        print_row(case.name, (case.build)(NODES));
    }
    if "2,000 gangs in 200 queues".contains(filter) {
        print_row("2,000 gangs in 200 queues", queued(NODES, 2000, 200, None));
    }
}

fn print_row(name: &str, input: Input) {
    let file = tempfile::Builder::new().suffix(".json").tempfile().expect("there is a temporary directory");
    let text = snapshot(input);
    std::fs::write(&file, &text).expect("the snapshot is written");
    let before = cpu_seconds(libc::RUSAGE_SELF);
    let loaded = Snapshot::parse("snapshot.json", &text).and_then(|snapshot| snapshot.events());
    let loading = cpu_seconds(libc::RUSAGE_SELF) - before;
    loaded.expect("the snapshot is valid");

    let before = cpu_seconds(libc::RUSAGE_CHILDREN);
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster"));
    command.args(["explain", &format!("podgroup/{SUBJECT}"), "-n", NAMESPACE, "-o", "json", "--snapshot"]);
    let output = command.arg(file.path()).output().expect("muster runs");
    let beyond = cpu_seconds(libc::RUSAGE_CHILDREN) - before - loading;
    let answer: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("no answer: {}", String::from_utf8_lossy(&output.stderr)));
    let (reason, remedies) = (answer["reason"].as_str().unwrap_or_default(), answer["remedies"].as_array());
    println!("| {name} | `{reason}` | {loading:.1} s | {beyond:.1} s | {} |", remedies.map_or(0, Vec::len));
}

fn cpu_seconds(who: libc::c_int) -> f64 {
    // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(who, &mut usage);
        usage
    };
    [usage.ru_utime, usage.ru_stime].iter().map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6).sum()
}

fn snapshot(input: Input) -> String {
    let events = input.cluster.into_iter().chain(input.gangs.into_iter().flat_map(Gang::events));
    let items: Vec<Value> = events.map(object).collect();
    let (version, schedulers) = ("muster.dev/v1", [names::MUSTER]);
    json!({"apiVersion": version, "kind": "Snapshot", "takenAt": START, "schedulerNames": schedulers, "items": items})
        .to_string()
}

/// Only the fields that the hard cases use.
fn object(event: Event) -> Value {
    match event {
        Event::Node(name, Some(node)) => {
            let metadata = json!({"name": *name, "uid": *name, "labels": map(node.labels.iter().cloned())});
            let status = json!({"allocatable": quantities(&node.allocatable)});
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})
        }
        Event::Queue(name, Some(Ok(queue))) => {
            let guaranteed = map(queue.guaranteed.iter().map(|(name, amount)| (name.clone(), spell(name, *amount))));
            let spec = json!({"guaranteed": guaranteed, "weight": queue.weight});
            json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": *name}, "spec": spec})
        }
        Event::Group(group) => {
            let spec = group.spec.expect("the PodGroup is valid");
            let runtime = spec.max_runtime.map(|time| (names::MAX_RUNTIME, format!("{}s", time.num_seconds())));
            let topology = spec.topology.required.map(|label| (names::REQUIRE_TOPOLOGY, label.to_string()));
            let mut metadata = metadata(&group.key.name, map(spec.queue.map(|queue| (names::QUEUE, queue))));
            metadata["annotations"] = map(runtime.into_iter().chain(topology));
            let version = format!("{}/v1", names::POD_GROUP_API);
            json!({"apiVersion": version, "kind": "PodGroup", "metadata": metadata, "spec": {"minMember": spec.min_member}})
        }
        Event::Pod(info) => pod(&info),
        other => panic!("no hard case has {other:?}"),
    }
}

fn pod(pod: &PodInfo) -> Value {
    let mut labels = map(pod.labels.iter().cloned());
    labels[names::GROUP] = labels["job"].clone();
    let requests =
        quantities(&pod.shape.requests.iter().filter(|it| **it.0 != *PODS).map(|it| (&**it.0, it.1)).collect());
    let term = |term: &PodTerm| json!({"topologyKey": *term.topology_key, "labelSelector": selector(&term.selector)});
    let spread = |rule: &Spread| {
        json!({
            "topologyKey": *rule.topology_key,
            "labelSelector": selector(&rule.selector),
            "maxSkew": rule.max_skew,
            "whenUnsatisfiable": "DoNotSchedule",
        })
    };
    let apart: Vec<Value> = pod.shape.anti_affinity.iter().map(term).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata(&pod.id.name, labels),
        "spec": {
            "schedulerName": names::MUSTER,
            "nodeName": pod.node.as_deref(),
            "priority": pod.priority,
            "containers": [{"name": "main", "resources": {"requests": requests}}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}},
            "topologySpreadConstraints": pod.shape.spread.iter().map(spread).collect::<Vec<_>>(),
        },
        "status": {"phase": if pod.node.is_some() { "Running" } else { "Pending" }},
    })
}

fn selector(selector: &Selector) -> Value {
    let value = |(key, test): &(Text, Test)| match test {
        Test::In(values) => (key.clone(), values[0].clone()),
        other => panic!("no hard case has {other:?}"),
    };
    json!({"matchLabels": map(selector.0.iter().map(value))})
}

fn quantities(resources: &Resources) -> Value {
    map(resources.iter().map(|(name, amount)| (name.clone(), spell(name, amount))))
}

fn metadata(name: &str, labels: Value) -> Value {
    json!({"namespace": NAMESPACE, "name": name, "uid": name, "creationTimestamp": START, "labels": labels})
}

fn map(pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Value {
    Value::Object(pairs.into_iter().map(|(key, value)| (key.to_string(), value.to_string().into())).collect())
}
