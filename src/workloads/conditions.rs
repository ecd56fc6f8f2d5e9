//! Standard conditions for the kinds that have none of their own.

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::adapter::{Note, Outcome, Progress};
use crate::api::podgroup::SCHEDULED;
use crate::k8s;
use crate::k8s::time::{from_api, to_api};

pub const INVALID_SPEC: &str = "InvalidSpec";
const ACCEPTED: &str = "Accepted";

/// Sets one condition. Its time moves only when its status does.
pub fn set(conditions: &mut Vec<Condition>, type_: &str, holds: bool, note: Note, now: DateTime<Utc>) {
    let new = Condition {
        type_: type_.to_owned(),
        status: k8s::conditions::status(holds).to_owned(),
        reason: note.reason,
        message: note.message,
        last_transition_time: to_api(now),
        observed_generation: None,
    };
    k8s::conditions::set(conditions, new);
}

pub fn refuse(conditions: &mut Vec<Condition>, why: &str, now: DateTime<Utc>) {
    set(conditions, ACCEPTED, false, Note::new(INVALID_SPEC, why), now);
}

/// Brings Accepted, Scheduled, Succeeded and Failed up to date.
pub fn follow(conditions: &mut Vec<Condition>, progress: &Progress) {
    set(conditions, ACCEPTED, true, Note::new("ValidSpec", "the spec is valid"), progress.now);
    if let Some(outcome) = &progress.record.outcome {
        // What it was waiting for no longer matters.
        conditions.retain(|condition| condition.type_ != SCHEDULED || condition.status == "True");
        set(conditions, outcome.word(), true, outcome.note(), outcome.at);
    } else if let Some((holds, note)) = &progress.scheduled {
        set(conditions, SCHEDULED, *holds, note.clone(), progress.now);
    }
}

/// The outcome that a status already shows. It keeps finished work finished when the PodGroup has been deleted.
pub fn outcome(conditions: &[Condition], succeeded: bool, now: DateTime<Utc>) -> Outcome {
    let bare = Outcome::new(succeeded, Note::new("Ended", "the status says so"), now);
    match conditions.iter().find(|condition| condition.type_ == bare.word()) {
        Some(end) => Outcome::new(succeeded, Note::new(&end.reason, &end.message), from_api(&end.last_transition_time)),
        None => bare,
    }
}
