//! Tables of PodGroup specs, in each dialect.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::{DIALECTS, Dialect};
use crate::api::names;
use crate::scheduling::model::{GangSpec, Resources, Topology};

const OWN: usize = 0;
const COSCHEDULING: usize = 1;
const VOLCANO: usize = 3;

fn read_spec(dialect: usize, spec: Value) -> Result<GangSpec, String> {
    let group = json!({"metadata": {}, "spec": spec});
    DIALECTS[dialect].decode(group.to_string()).unwrap().0.spec.map_err(|fault| fault.to_string())
}

fn with(quorum: usize, change: impl FnOnce(&mut GangSpec)) -> Result<GangSpec, String> {
    let mut gang = GangSpec::quorum_of(quorum);
    change(&mut gang);
    Ok(gang)
}

#[test]
fn every_field_of_the_spec_is_read() {
    assert_eq!(read_spec(OWN, json!({"minMember": 2, "priorityClassName": ""})), with(2, |_| {}));
    let spec = json!({
        "minMember": 3, "minRoleMember": {"master": 1}, "minResources": {"cpu": 0.5, "memory": "1.5Gi"},
        "priorityClassName": "high", "maxScheduleTime": "1m30s", "onMemberLoss": "Release",
    });
    let expected = with(3, |gang| {
        gang.min_roles = vec![("master".into(), 1)];
        gang.min_resources = Resources::from_iter([("cpu", 500), ("memory", 3 << 29)]);
        gang.priority_class = Some("high".into());
        gang.max_schedule_time = TimeDelta::seconds(90);
        gang.release_when_broken = true;
    });
    assert_eq!(read_spec(OWN, spec), expected);
}

#[test]
fn a_bad_spec_names_its_field() {
    for (dialect, spec, start) in [
        (OWN, Value::Null, "spec.minMember: required"),
        (OWN, json!({"minMember": -1}), "spec.minMember: -1 is not at least 1"),
        (OWN, json!({"minMember": 1u64 << 31}), "spec.minMember: invalid value"),
        (OWN, json!({"minMember": 1, "minRoleMember": {"ps": -1}}), "spec.minRoleMember[ps]: -1 is negative"),
        (OWN, json!({"minMember": 1, "minResources": {"cpu": true}}), "spec.minResources[cpu]: \"true\" is not"),
        (OWN, json!({"minMember": 1, "minResources": 4}), "spec.minResources: invalid type"),
        (OWN, json!({"minMember": 1, "maxScheduleTime": 60}), "spec.maxScheduleTime: invalid type"),
        (OWN, json!({"minMember": 1, "maxScheduleTime": ""}), "spec.maxScheduleTime: \"\" is not a duration"),
        (OWN, json!({"minMember": 1, "onMemberLoss": "release"}), "spec.onMemberLoss: \"release\" is neither"),
        (COSCHEDULING, json!({"scheduleTimeoutSeconds": "1m"}), "spec.scheduleTimeoutSeconds: invalid type"),
        (VOLCANO, json!({"minTaskMember": {"ps": -1}}), "spec.minTaskMember[ps]: -1 is negative"),
    ] {
        let fault = read_spec(dialect, spec).unwrap_err();
        assert!(fault.starts_with(start), "{fault}");
    }
}

#[test]
fn other_projects_specs_mean_what_they_mean_there() {
    let roles = json!({"master": 1, "worker": 2});
    for (dialect, spec, expected) in [
        (COSCHEDULING, json!({"scheduleTimeoutSeconds": 0}), with(1, |_| {})),
        (
            COSCHEDULING,
            json!({"minMember": 2, "scheduleTimeoutSeconds": 10}),
            with(2, |gang| gang.max_schedule_time = TimeDelta::seconds(10)),
        ),
        (VOLCANO, json!({"minMember": 2, "minTaskMember": roles}), with(2, |_| {})),
        (
            VOLCANO,
            json!({"minMember": 3, "minTaskMember": roles}),
            with(3, |gang| gang.min_roles = vec![("master".into(), 1), ("worker".into(), 2)]),
        ),
        (
            VOLCANO,
            json!({"minMember": 0, "minResources": {"cpu": "2", "requests.cpu": "2", "count/pods": "2"}}),
            with(1, |gang| gang.min_resources = Resources::from_iter([("cpu", 2000)])),
        ),
    ] {
        assert_eq!(read_spec(dialect, spec), expected);
    }
}

fn hinted(dialect: &'static Dialect, labels: Value, annotations: Value) -> Result<GangSpec, String> {
    let spec = match dialect.resource.kind {
        "PodGang" => json!({"podgroups": [{"name": "all", "minReplicas": 1}]}),
        _ => json!({"minMember": 1, "schedulingPolicy": {"basic": {}}}),
    };
    let group = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec});
    let spec = dialect.decode(group.to_string()).unwrap().0.spec.map_err(|fault| fault.to_string())?;
    // A PodGang cannot be written without parts.
    assert_eq!(spec.parts.is_some(), dialect.resource.kind == "PodGang");
    Ok(GangSpec { parts: None, ..spec })
}

#[test]
fn the_queue_and_the_hints_are_read_in_every_dialect() {
    let hints = json!({
        names::MAX_RUNTIME: "1h", names::RUN_IN_GAPS: "true",
        names::REQUIRE_TOPOLOGY: "example.com/zone", names::PREFER_TOPOLOGY: "block, rack",
    });
    let all = with(1, |gang| {
        gang.queue = Some("ours".into());
        gang.max_runtime = Some(TimeDelta::hours(1));
        gang.runs_in_gaps = true;
        gang.topology = Topology {
            required: Some("example.com/zone".into()),
            preferred: vec!["block".into(), "rack".into()],
            caps: Vec::new(),
        };
    });
    let optional = with(1, |gang| {
        gang.queue = Some("theirs".into());
        gang.queue_is_optional = true;
    });
    for dialect in &DIALECTS {
        assert_eq!(hinted(dialect, json!({names::QUEUE: "ours", names::KUEUE_QUEUE: "theirs"}), hints.clone()), all);
        assert_eq!(hinted(dialect, json!({names::KUEUE_QUEUE: "theirs"}), json!({})), optional);
    }
}

#[test]
fn a_bad_hint_names_its_annotation() {
    for (key, text, fault) in [
        (names::MAX_RUNTIME, "2w", "\"2w\" is not a duration"),
        (names::RUN_IN_GAPS, "yes", "\"yes\" is neither"),
        (names::REQUIRE_TOPOLOGY, "zone,rack", "\"zone,rack\" is not the key of a node label"),
        (names::PREFER_TOPOLOGY, "zone,rack=a", "\"rack=a\" is not the key of a node label"),
    ] {
        let said = hinted(&DIALECTS[OWN], json!({}), json!({key: text})).unwrap_err();
        assert!(said.starts_with(&format!("{key}: {fault}")), "{said}");
    }
}
