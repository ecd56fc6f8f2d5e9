//! What can be read back from each project's PodGroup status after a restart.

use chrono::Utc;
use serde_json::Value;

use crate::api::limits;
use crate::api::podgroup::{MEMBERS_LOST, PodGroupStatus, SCHEDULED};
use crate::json;
use crate::k8s::conditions;
use crate::k8s::time::from_api;
use crate::scheduling::model::{History, Phase, Start, Stored, Text, Uid};

pub fn own(status: &Value) -> Stored {
    let mut readable = status.clone();
    // Anyone may add a condition, and a faulty one must not cost the rest.
    json::remove(&mut readable, "conditions");
    let typed: PodGroupStatus = serde_json::from_value(readable).unwrap_or_default();
    let count = |count: i32| usize::try_from(count).unwrap_or(0);
    let stamp = |stamp: Option<i64>| stamp.unwrap_or(0).clamp(0, 1 << 46);
    let time = |stored| limits::time(from_api(stored));
    let successes = typed.successes.into_iter().flatten();
    Stored {
        phase: typed.phase.as_deref().and_then(Phase::named),
        position: typed.queue_position.and_then(|position| position.try_into().ok()),
        estimate: typed.estimated_start_time.as_ref().map(time).map(|likely| Start {
            likely,
            cautious: typed.cautious_start_time.as_ref().map_or(likely, time),
            is_learned: typed.estimate_basis.as_deref() == Some(Start::LEARNED),
        }),
        waiting_since: typed.waiting_since.as_ref().map(time),
        bind_refused: conditions::find(status, SCHEDULED)["reason"] == "BindRefused",
        history: History {
            started: typed.schedule_start_time.as_ref().map(time),
            committed: stamp(typed.committed_attempt),
            closed: stamp(typed.closed_attempt),
            successes: successes
                .map(|it| ((it.controller.map(Uid::from), it.role.map(Text::from)), count(it.count)))
                .collect(),
            failures: count(typed.failed),
            backfilled: typed.backfilled.unwrap_or(false),
        },
    }
}

pub fn early_coscheduling(status: &Value) -> Stored {
    foreign(status, &["Scheduled", "Running", "Unknown", "Finished", "Failed"])
}

pub fn coscheduling(status: &Value) -> Stored {
    foreign(status, &["Scheduling", "Running", "Unknown", "Finished", "Failed"])
}

pub fn volcano(status: &Value) -> Stored {
    foreign(status, &["Running", "Unknown", "Completed"])
}

/// KAI's, Grove's and Kubernetes' own.
pub fn by_conditions(status: &Value) -> Stored {
    let holds = |kind: &&str| conditions::find(status, kind)["status"] == "True";
    let committed = if [SCHEDULED, MEMBERS_LOST].iter().any(holds) { Utc::now().timestamp_millis() } else { 0 };
    Stored { history: History { committed, ..History::default() }, ..Stored::default() }
}

/// Other projects' statuses have no field for attempts. So if the phase says that the quorum was reached, every
/// attempt up to now counts as committed.
fn foreign(status: &Value, after_quorum: &[&str]) -> Stored {
    let reached = status["phase"].as_str().is_some_and(|phase| after_quorum.contains(&phase));
    let history = History {
        started: status["scheduleStartTime"].as_str().and_then(|time| time.parse().ok()).map(limits::time),
        committed: if reached { Utc::now().timestamp_millis() } else { 0 },
        ..History::default()
    };
    Stored { history, ..Stored::default() }
}
