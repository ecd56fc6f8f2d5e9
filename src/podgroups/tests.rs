//! Tables of specs and statuses, in each dialect.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::status::{self, Change};
use super::{DIALECTS, Dialect};
use crate::api::names::{self, MUSTER};
use crate::scheduling::model::{GangSpec, GroupInfo, History, Phase, Resources, Time, Topology};
use crate::scheduling::{Core, Estimate, Event, GangView, Reason, Settings};

const OWN: usize = 0;
const COSCHEDULING: usize = 1;
const VOLCANO: usize = 3;

fn read(dialect: &Dialect, spec: &Value, status: &Value) -> GroupInfo {
    let metadata = json!({"namespace": "team", "name": MUSTER, "uid": "u", "generation": 4});
    dialect.decode(json!({"metadata": metadata, "spec": spec, "status": status}).to_string()).unwrap().0
}

fn read_spec(dialect: usize, spec: Value) -> Result<GangSpec, String> {
    read(&DIALECTS[dialect], &spec, &Value::Null).spec.map_err(|fault| fault.to_string())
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

fn hinted(dialect: &Dialect, labels: Value, annotations: Value) -> Result<GangSpec, String> {
    let group = json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": {"minMember": 1}});
    dialect.decode(group.to_string()).unwrap().0.spec.map_err(|fault| fault.to_string())
}

#[test]
fn the_queue_and_the_hints_are_read_in_every_dialect() {
    let hints = json!({
        names::MAX_RUNTIME: "1h", names::RUN_IN_GAPS: "true",
        names::REQUIRE_TOPOLOGY: "example.com/zone", names::PREFER_TOPOLOGY: "block, rack",
    });
    let all = with(1, |gang| {
        (gang.queue, gang.max_runtime, gang.runs_in_gaps) = (Some("ours".into()), Some(TimeDelta::hours(1)), true);
        gang.topology =
            Topology { required: Some("example.com/zone".into()), preferred: vec!["block".into(), "rack".into()] };
    });
    let optional = with(1, |gang| (gang.queue, gang.queue_is_optional) = (Some("theirs".into()), true));
    for dialect in &DIALECTS {
        assert_eq!(hinted(dialect, json!({names::QUEUE: "ours", names::KUEUE_QUEUE: "theirs"}), hints.clone()), all);
        assert_eq!(hinted(dialect, json!({names::KUEUE_QUEUE: "theirs"}), json!({})), optional);
    }
}

#[test]
fn a_bad_hint_names_its_annotation() {
    for (key, text, fault) in [
        (names::MAX_RUNTIME, "2d", "\"2d\" is not a duration"),
        (names::RUN_IN_GAPS, "yes", "\"yes\" is neither"),
        (names::REQUIRE_TOPOLOGY, "zone,rack", "\"zone,rack\" is not the key of a node label"),
        (names::PREFER_TOPOLOGY, "zone,rack=a", "\"rack=a\" is not the key of a node label"),
    ] {
        let said = hinted(&DIALECTS[OWN], json!({}), json!({key: text})).unwrap_err();
        assert!(said.starts_with(&format!("{key}: {fault}")), "{said}");
    }
}

fn at(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

/// A group of two with no pods, changed as the test needs.
fn view(change: impl FnOnce(&mut GangView)) -> GangView {
    let group = read(&DIALECTS[OWN], &json!({"minMember": 2}), &Value::Null);
    let (key, mut core) = (group.key.clone(), Core::new(Settings::default()));
    core.handle([Event::Group(group.into()), Event::Synced], at(0));
    let mut view = core.view(&key).unwrap();
    change(&mut view);
    view
}

#[test]
fn each_dialect_has_its_own_words_for_the_phases() {
    for (phase, words) in [
        (Phase::Pending, ["Pending", "Pending", "Pending", "Inqueue"]),
        (Phase::PreScheduling, ["PreScheduling", "Pending", "PreScheduling", "Inqueue"]),
        (Phase::Scheduling, ["Scheduling", "Pending", "Scheduling", "Inqueue"]),
        (Phase::Scheduled, ["Scheduled", "Scheduling", "Scheduled", "Running"]),
        (Phase::Running, ["Running", "Running", "Running", "Running"]),
        (Phase::Unknown, ["Unknown", "Unknown", "Unknown", "Unknown"]),
        (Phase::Finished, ["Finished", "Finished", "Finished", "Completed"]),
        (Phase::Failed, ["Failed", "Failed", "Failed", "Unknown"]),
    ] {
        let view = view(|view| (view.phase, view.bound) = (phase, 1));
        assert_eq!(DIALECTS.each_ref().map(|it| (it.status)(&view, &Value::Null, at(0))["phase"].take()), words);
    }
}

#[test]
fn what_pods_cannot_tell_is_read_back_from_the_status() {
    let successes = [((Some("job".into()), Some("worker".into())), 2), ((None, None), 1)].into();
    let history = History { started: Some(at(60)), committed: 9, closed: 7, successes, failures: 1, backfilled: true };
    let view = view(|view| (view.phase, view.position, view.history) = (Phase::Unknown, Some(3), history.clone()));
    let stored = status::own_stored(&status::own(&view, &Value::Null, at(90)));
    assert_eq!((stored.phase, stored.position, stored.history), (Some(Phase::Unknown), Some(3), history));
}

#[test]
fn a_status_from_another_writer_is_read_as_far_as_it_goes() {
    for (written, phase) in [
        (Value::Null, None),
        (json!({"phase": "", "scheduled": 0, "scheduleStartTime": null}), None),
        (json!({"phase": "Running", "conditions": [{"type": 1}]}), Some(Phase::Running)),
        (json!({"phase": 7}), None),
    ] {
        let stored = status::own_stored(&written);
        assert_eq!((stored.phase, stored.history), (phase, History::default()), "{written}");
    }
}

#[test]
fn only_a_difference_is_a_change_and_only_a_new_phase_or_reason_a_transition() {
    let members = |have| Some(Reason::Members { have, needed: 2, role: None, gated: 0, elsewhere: 0 });
    // As the API server stores it: without nulls, and beside someone else's condition.
    let mut old = json!({});
    json_patch::merge(&mut old, &status::own(&view(|_| {}), &json!({"conditions": [{"type": "Audited"}]}), at(0)));
    for (view, change) in [
        (view(|_| {}), Change::None),
        (view(|view| view.reason = members(1)), Change::Detail),
        (view(|view| view.position = Some(1)), Change::Detail),
        (view(|view| view.estimate = Some(Estimate::Undeclared)), Change::Detail),
        (view(|view| view.running = 1), Change::Counts),
        (view(|view| view.group = Some(("u".into(), 5))), Change::Counts),
        (view(|view| view.reason = Some(Reason::InvalidGroup("bad".into()))), Change::Transition),
        (view(|view| view.phase = Phase::Failed), Change::Transition),
    ] {
        let new = status::own(&view, &old, at(600));
        assert_eq!(status::compare(&old, &new), change, "{new}");
        assert_eq!(new["conditions"][0], json!({"type": "Audited"}));
        assert_eq!(new["conditions"][1]["lastTransitionTime"], "1970-01-01T00:00:00Z");
    }
}
