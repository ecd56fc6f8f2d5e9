//! A gang's view as each project's PodGroup status, and how much it differs from the stored one.

use serde_json::{Value, json};

use super::conditions::{grove, kai, native};
use crate::api::gang_run::{FAILED, SUCCEEDED};
use crate::api::podgroup::{
    MEMBERS_WAITING, NODES_DOWN, RESTARTING, ROOM_KEPT, SCHEDULED, START_TIME_KNOWN, Successes,
};
use crate::decode::{Dialect, Project};
use crate::json::items;
use crate::k8s::conditions::with_condition;
use crate::k8s::message::{CONDITION_LIMIT, cut};
use crate::k8s::time::timestamp;
use crate::scheduling::model::{Ending, History, Phase, Start, Text, Time};
use crate::scheduling::{Estimate, GangView, Reason};

/// The condition's status, reason and message.
pub fn verdict(view: &GangView) -> (bool, &'static str, String) {
    match (&view.reason, view.phase) {
        (Some(Reason::WorkloadEnded), phase) => {
            let message = view.ending.as_ref().map_or_else(|| Reason::WorkloadEnded.to_string(), Ending::to_string);
            (phase == Phase::Finished, "WorkloadEnded", message)
        }
        (None, Phase::Finished) => (true, SUCCEEDED, "its members have succeeded".to_owned()),
        (Some(Reason::Members { have: 0, .. }), Phase::Failed) => {
            (false, FAILED, "a member has failed, and none is left".to_owned())
        }
        (Some(reason), _) if !view.quorum => (false, reason.code(), cut(&reason.to_string(), CONDITION_LIMIT)),
        _ if view.quorum => {
            let down = view.down.as_ref().map(|down| format!("; {down}")).unwrap_or_default();
            (true, "QuorumBound", format!("the quorum of {} is bound{down}", view.min_member))
        }
        _ => (false, Reason::CacheStale.code(), Reason::CacheStale.to_string()),
    }
}

/// The reason and the message for the members above the quorum that wait.
pub fn waiting_members(view: &GangView) -> Option<(&'static str, String)> {
    let extras = view.extras.as_ref()?;
    let who = match extras.count {
        1 => "1 member above the quorum waits".to_owned(),
        count => format!("{count} members above the quorum wait; the first"),
    };
    Some((extras.reason.code(), format!("{who}: {}", extras.reason)))
}

/// Whether a gang neither waits nor runs. A failed gang waits while it restarts, or has members still bound.
pub fn has_ended(phase: Phase, bound: usize, reason: Option<&str>) -> bool {
    matches!(phase, Phase::Finished | Phase::Failed) && bound == 0 && reason != Some(RESTARTING)
        || reason == Some(Reason::WorkloadEnded.code())
}

/// `Succeeded` or `Failed`, for a gang that has ended in this phase.
pub fn outcome(phase: Phase) -> &'static str {
    if phase == Phase::Finished { SUCCEEDED } else { FAILED }
}

/// The status fields that Muster writes, given the present status. `null` removes one.
pub fn render(dialect: &Dialect, view: &GangView, old: &Value, now: Time) -> Value {
    match dialect.project {
        Project::Muster => own(view, old, now),
        Project::Coscheduling => coscheduling(view, old),
        Project::EarlyCoscheduling => early_coscheduling(view, old),
        Project::Volcano => volcano(view, old, now),
        Project::Kai => kai(view, old, now),
        Project::Grove => grove(view, old, now),
        Project::Kubernetes(condition) => native(condition, view, old, now),
    }
}

pub fn own(view: &GangView, old: &Value, now: Time) -> Value {
    let (scheduled, reason, message) = verdict(view);
    let generation = view.group.as_ref().map(|(_, generation)| generation);
    let condition =
        json!({ "type": SCHEDULED, "reason": reason, "message": message, "observedGeneration": generation });
    let History { committed, closed, successes, .. } = &view.history;
    let successes = successes.iter().map(|((controller, role), count)| Successes {
        controller: controller.as_ref().map(|uid| uid.0.to_string()),
        role: role.as_ref().map(Text::to_string),
        count: *count as i32,
    });
    let mut status = early_coscheduling(view, old);
    status["waitingSince"] = view.waiting_since.map(timestamp).into();
    status["queuePosition"] = view.position.into();
    let start = view.estimate.as_ref().and_then(Estimate::start);
    status["estimatedStartTime"] = start.map(|start| timestamp(start.likely)).into();
    status["cautiousStartTime"] = start.map(|start| timestamp(start.cautious)).into();
    status["estimateBasis"] = start.map(Start::basis).into();
    status["backfilled"] = view.history.backfilled.then_some(true).into();
    status["successes"] = json!(Some(successes.collect::<Vec<_>>()).filter(|all| !all.is_empty()));
    status["committedAttempt"] = (*committed > 0).then_some(*committed).into();
    status["closedAttempt"] = (*closed > 0).then_some(*closed).into();
    status["conditions"] = with_condition(old, condition, scheduled, now);
    status["waitingMembers"] = view.extras.as_ref().map(|extras| extras.count).into();
    status["roomKeptUntil"] = view.kept.as_ref().map(|kept| timestamp(kept.until)).into();
    explain_estimate(&mut status, view, now);
    note_passing_states(&mut status, view, now);
    status
}

/// These conditions exist only while they are true.
fn note_passing_states(status: &mut Value, view: &GangView, now: Time) {
    let restart = || ("MembersStopped", "its members stopped, and it is first in line for their places".to_owned());
    for (kind, found) in [
        (MEMBERS_WAITING, waiting_members(view)),
        (RESTARTING, view.is_restarting.then(restart)),
        (ROOM_KEPT, view.kept.as_ref().map(|kept| ("LaterMembers", kept.to_string()))),
        (NODES_DOWN, view.down.as_ref().map(|down| (down.outage.code(), down.to_string()))),
    ] {
        if let Some((reason, message)) = found {
            let condition = json!({ "type": kind, "reason": reason, "message": message });
            status["conditions"] = with_condition(status, condition, true, now);
        } else if let Some(conditions) = status["conditions"].as_array_mut() {
            conditions.retain(|condition| condition["type"] != kind);
        }
    }
}

/// The condition exists only in the queue, so a gang that starts at once never has it.
fn explain_estimate(status: &mut Value, view: &GangView, now: Time) {
    if let Some(estimate) = &view.estimate {
        let condition = json!({ "type": START_TIME_KNOWN, "reason": estimate.code(), "message": estimate.to_string() });
        status["conditions"] = with_condition(status, condition, estimate.time().is_some(), now);
    } else if let (None, Some(conditions)) = (view.position, status["conditions"].as_array_mut()) {
        conditions.retain(|condition| condition["type"] != START_TIME_KNOWN);
    }
}

/// Before it moved to `x-k8s.io`, scheduler-plugins had the same phases and counts as Muster.
fn early_coscheduling(view: &GangView, old: &Value) -> Value {
    let mut status = counts(view, old);
    status["phase"] = view.phase.name().into();
    status["scheduled"] = (view.bound + succeeded(view)).into();
    status
}

/// In another project's status, only the phase tells a later process that the bound members once made a quorum.
fn foreign_phase(view: &GangView) -> Phase {
    match view.phase {
        Phase::Pending | Phase::PreScheduling | Phase::Scheduling if view.has_lost_members => Phase::Unknown,
        phase => phase,
    }
}

/// In scheduler-plugins' words, Scheduling is a quorum that is bound and not yet running.
fn coscheduling(view: &GangView, old: &Value) -> Value {
    let mut status = counts(view, old);
    status["phase"] = match foreign_phase(view) {
        Phase::Pending | Phase::PreScheduling | Phase::Scheduling => "Pending",
        Phase::Scheduled => "Scheduling",
        other => other.name(),
    }
    .into();
    status
}

/// Operators create a Volcano group's pods only once it is Inqueue, and Muster needs the pods to decide anything.
fn volcano(view: &GangView, old: &Value, now: Time) -> Value {
    let (scheduled, reason, message) = verdict(view);
    let phase = match foreign_phase(view) {
        Phase::Pending if matches!(view.reason, Some(Reason::InvalidGroup(_))) => "Pending",
        Phase::Pending | Phase::PreScheduling | Phase::Scheduling => "Inqueue",
        Phase::Scheduled | Phase::Running => "Running",
        Phase::Failed if view.bound == 0 => "Inqueue",
        Phase::Unknown | Phase::Failed => "Unknown",
        Phase::Finished => "Completed",
    };
    let unschedulable = json!({ "type": "Unschedulable", "reason": reason, "message": message });
    let conditions = json!({ "conditions": with_condition(old, unschedulable, !scheduled, now) });
    let conditions = with_condition(&conditions, json!({ "type": SCHEDULED, "reason": reason }), scheduled, now);
    let (succeeded, failed) = (succeeded(view), view.history.failures);
    json!({ "phase": phase, "running": view.running, "succeeded": succeeded, "failed": failed, "conditions": conditions })
}

fn succeeded(view: &GangView) -> usize {
    view.history.successes.values().sum()
}

fn counts(view: &GangView, old: &Value) -> Value {
    let owners: Vec<&str> = view.occupied_by.iter().map(|uid| &*uid.0).collect();
    json!({
        "running": view.running,
        "succeeded": succeeded(view),
        "failed": view.history.failures,
        "scheduleStartTime": view.history.started.map(timestamp),
        // The owners are known from the pods, so the stored value is kept once those have gone.
        "occupiedBy": if owners.is_empty() { old["occupiedBy"].clone() } else { owners.join(",").into() },
    })
}

const DETAILS: [&str; 7] = [
    "conditions",
    "schedulingConditions",
    "waitingMembers",
    "queuePosition",
    "estimatedStartTime",
    "cautiousStartTime",
    "estimateBasis",
];

/// The conditions whose coming and going is worth no event.
const DETAIL_CONDITIONS: [&str; 4] = [START_TIME_KNOWN, MEMBERS_WAITING, RESTARTING, ROOM_KEPT];

#[derive(Debug, PartialEq)]
pub enum Change {
    None,
    /// Only the numbers in a message, the position in the queue, or the estimate.
    Detail,
    Counts,
    /// The phase or the reason, which is worth an event.
    Transition,
}

pub fn compare(old: &Value, new: &Value) -> Change {
    let each = |status: &Value, field: &str| -> Vec<Value> {
        let conditions = items(&status["conditions"]).iter();
        conditions
            .filter(|it| DETAIL_CONDITIONS.iter().all(|kind| it["type"] != *kind))
            .map(|condition| condition[field].clone())
            .collect()
    };
    let differs = |field: &str| new.get("conditions").is_some() && each(old, field) != each(new, field);
    let changed: Vec<&str> = new
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, value)| old[key] != **value)
        .map(|(key, _)| key.as_str())
        .collect();
    if changed.is_empty() {
        Change::None
    } else if changed.contains(&"phase") || differs("reason") {
        Change::Transition
    } else if differs("observedGeneration") || changed.iter().any(|key| !DETAILS.contains(key)) {
        Change::Counts
    } else {
        Change::Detail
    }
}
