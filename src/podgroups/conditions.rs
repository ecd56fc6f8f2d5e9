//! The status of the groups that tell their state in conditions: KAI's, Grove's and Kubernetes' own.
//!
//! Beside its project's own words each has the condition `Scheduled`, with Muster's reason.

use serde_json::{Value, json};

use super::status::verdict;
use crate::api::podgroup::{MEMBERS_LOST, SCHEDULED};
use crate::json::items;
use crate::k8s::conditions::{self, with_condition};
use crate::scheduling::GangView;
use crate::scheduling::model::{Phase, Time};

const UNSCHEDULABLE: &str = "Unschedulable";

/// KAI has a scheduling condition only while the group waits.
pub fn kai(view: &GangView, old: &Value, now: Time) -> Value {
    let (scheduled, reason, message) = verdict(view);
    let mut status = common(view, old, None, now);
    let waiting = json!({
        "type": "UnschedulableOnNodePool", "nodePool": "default", "reason": UNSCHEDULABLE, "message": message,
        "reasons": [{"reason": reason, "message": message}],
    });
    let known = json!({"conditions": old["schedulingConditions"]});
    let waits = !scheduled && view.waiting > 0;
    status["schedulingConditions"] = if waits { with_condition(&known, waiting, true, now) } else { Value::Null };
    status
}

pub fn grove(view: &GangView, old: &Value, now: Time) -> Value {
    let mut status = common(view, old, generation(view), now);
    status["phase"] = match view.phase {
        Phase::Running | Phase::Finished => "Running",
        _ if view.bound > 0 => "Starting",
        _ => "Pending",
    }
    .into();
    status
}

/// kube-scheduler leaves `condition` true for good. Here it is false whenever the quorum is not bound.
pub fn native(condition: &str, view: &GangView, old: &Value, now: Time) -> Value {
    let (scheduled, _, message) = verdict(view);
    let reason = if scheduled { SCHEDULED } else { UNSCHEDULABLE };
    let own = json!({"type": condition, "reason": reason, "message": message, "observedGeneration": generation(view)});
    json!({"conditions": with_condition(&common(view, old, generation(view), now), own, scheduled, now)})
}

fn generation(view: &GangView) -> Option<i64> {
    view.group.as_ref().map(|(_, generation)| *generation)
}

/// Only these conditions tell a later process that the bound members once made a quorum.
fn common(view: &GangView, old: &Value, generation: Option<i64>, now: Time) -> Value {
    let (scheduled, reason, message) = verdict(view);
    let mut condition = json!({"type": SCHEDULED, "reason": reason, "message": message});
    if let Some(generation) = generation {
        condition["observedGeneration"] = generation.into();
    }
    let mut all = items(&with_condition(old, condition, scheduled, now)).to_vec();
    if view.has_lost_members {
        let message = "it had its quorum, and some of those members are still bound";
        let lost = json!({"type": MEMBERS_LOST, "reason": "BelowQuorum", "message": message});
        return json!({"conditions": with_condition(&json!({"conditions": all}), lost, true, now)});
    }
    all.retain(|condition| condition["type"] != MEMBERS_LOST);
    json!({"conditions": all})
}

/// What another writer of the status would be seen to change: the phase, or else the conditions that say the same.
pub fn gist(status: &Value) -> Value {
    let native =
        ["PodGroupScheduled", "PodGroupInitiallyScheduled"].map(|kind| &conditions::find(status, kind)["status"]);
    match &status["phase"] {
        Value::Null => json!([native, items(&status["schedulingConditions"]).len()]),
        phase => phase.clone(),
    }
}
