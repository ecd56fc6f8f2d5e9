//! Tables of statuses, in each dialect.

use serde_json::{Value, json};

use super::status::{self, Change};
use crate::api::names::MUSTER;
use crate::decode::DIALECTS;
use crate::scheduling::model::{GroupInfo, History, Phase, Stored, Time};
use crate::scheduling::{Core, Estimate, Event, GangView, Reason, Settings};

/// One of Muster's own PodGroups, with a quorum of two.
fn group(status: &Value) -> GroupInfo {
    let metadata = json!({"namespace": "team", "name": MUSTER, "uid": "u", "generation": 4});
    DIALECTS[0].decode(json!({"metadata": metadata, "spec": {"minMember": 2}, "status": status}).to_string()).unwrap().0
}

fn stored(status: &Value) -> Stored {
    group(status).stored
}

fn at(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

/// A group of two with no pods, changed as the test needs.
fn view(change: impl FnOnce(&mut GangView)) -> GangView {
    let group = group(&Value::Null);
    let (key, mut core) = (group.key.clone(), Core::new(Settings::default()));
    core.handle([Event::Group(group.into()), Event::Synced], at(0));
    let mut view = core.views().gang(&key).unwrap();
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
        let view = view(|view| {
            view.phase = phase;
            view.bound = 1;
        });
        assert_eq!(
            [0, 1, 2, 3].map(|it| status::render(&DIALECTS[it], &view, &Value::Null, at(0))["phase"].take()),
            words
        );
    }
}

#[test]
fn a_foreign_status_remembers_the_quorum_while_a_lost_member_is_replaced() {
    for phase in [Phase::Pending, Phase::PreScheduling, Phase::Scheduling] {
        let view = view(|view| (view.phase, view.bound, view.has_lost_members) = (phase, 1, true));
        for dialect in [&DIALECTS[1], &DIALECTS[3]] {
            assert_eq!(status::render(dialect, &view, &Value::Null, at(0))["phase"], "Unknown");
        }
    }
}

#[test]
fn what_pods_cannot_tell_is_read_back_from_the_status() {
    let successes = [((Some("job".into()), Some("worker".into())), 2), ((None, None), 1)].into();
    let history = History { started: Some(at(60)), committed: 9, closed: 7, successes, failures: 1, backfilled: true };
    let view = view(|view| {
        view.phase = Phase::Unknown;
        view.position = Some(3);
        view.history = history.clone();
    });
    let stored = stored(&status::own(&view, &Value::Null, at(90)));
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
        let stored = stored(&written);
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

#[test]
fn a_gang_says_that_it_restarts_only_while_it_does() {
    let reason = Reason::Restarting { have: 0, needed: 2, kept_until: None };
    assert!(!status::has_ended(Phase::Failed, 0, Some(reason.code())));
    let restarting = status::own(&view(|it| (it.is_restarting, it.reason) = (true, Some(reason))), &Value::Null, at(0));
    assert_eq!([&restarting["conditions"][0]["reason"], &restarting["conditions"][1]["type"]], ["Restarting"; 2]);
    let later = status::own(&view(|_| {}), &restarting, at(1));
    assert_eq!(later["conditions"].as_array().unwrap().len(), 1, "{later}");
}

#[test]
fn a_condition_follows_the_quorum_both_ways_and_remembers_it_while_members_are_lost() {
    use crate::k8s::conditions::find;
    let waiting = view(|view| view.waiting = 2);
    let bound = view(|view| (view.phase, view.bound, view.quorum, view.reason) = (Phase::Running, 2, true, None));
    let broken = view(|view| (view.bound, view.waiting, view.has_lost_members) = (1, 1, true));
    let theirs = json!({"type": "Initialized", "status": "True"});
    let words = |status: &Value| {
        let native = ["PodGroupScheduled", "PodGroupInitiallyScheduled"].map(|kind| &find(status, kind)["status"]);
        let all = [&status["phase"], &status["schedulingConditions"][0]["type"]].into_iter().chain(native);
        all.filter_map(Value::as_str).collect::<String>()
    };
    for (dialect, expected) in DIALECTS[4..].iter().zip([
        ["UnschedulableOnNodePool", "", "UnschedulableOnNodePool", "UnschedulableOnNodePool"],
        ["Pending", "Running", "Starting", "Pending"],
        ["False", "True", "False", "False"],
        ["False", "True", "False", "False"],
    ]) {
        let mut old = json!({"conditions": [theirs]});
        for (step, view) in [&waiting, &bound, &broken, &waiting].into_iter().enumerate() {
            old = status::render(dialect, view, &old, at(step as i64));
            assert_eq!((&*words(&old), &old["conditions"][0]), (expected[step], &theirs));
            assert_eq!(status::compare(&old, &status::render(dialect, view, &old, at(9))), Change::None);
            let stored = dialect.decode(json!({"metadata": {}, "status": old}).to_string()).unwrap().0.stored;
            assert_eq!(stored.history.committed > 0, view.bound > 0, "{old}");
        }
    }
}
