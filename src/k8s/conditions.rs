//! Status conditions, typed or held as JSON. A condition's transition time moves only when its status does.

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1;
use serde_json::Value;

use super::message::{CONDITION_LIMIT, cut};
use super::time::timestamp;
use crate::json::items;

pub trait Condition {
    fn has_type_of(&self, other: &Self) -> bool;

    /// Takes the transition time of `old`, if the two have the same status.
    fn inherit_time(&mut self, old: &Self);

    fn message_mut(&mut self) -> Option<&mut String>;
}

/// The `status` of a condition that holds or does not.
pub fn status(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// Puts `new` in the place of the condition of its type, or else at the end. A long message is cut short.
pub fn set<C: Condition>(conditions: &mut Vec<C>, mut new: C) {
    if let Some(message) = new.message_mut() {
        *message = cut(message, CONDITION_LIMIT);
    }
    match conditions.iter_mut().find(|old| old.has_type_of(&new)) {
        Some(old) => {
            new.inherit_time(old);
            *old = new;
        }
        None => conditions.push(new),
    }
}

/// The conditions of `old_status` with `condition` set among them. It is given its status and time here.
pub fn with_condition(old_status: &Value, mut condition: Value, holds: bool, now: DateTime<Utc>) -> Value {
    condition["status"] = status(holds).into();
    condition["lastTransitionTime"] = timestamp(now).into();
    let mut conditions = items(&old_status["conditions"]).to_vec();
    set(&mut conditions, condition);
    conditions.into()
}

/// The condition of this type in an object's status, or `null`.
pub fn find<'a>(status: &'a Value, type_: &str) -> &'a Value {
    items(&status["conditions"]).iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

impl Condition for v1::Condition {
    fn has_type_of(&self, other: &Self) -> bool {
        self.type_ == other.type_
    }

    fn inherit_time(&mut self, old: &Self) {
        if self.status == old.status {
            self.last_transition_time = old.last_transition_time.clone();
        }
    }

    fn message_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.message)
    }
}

/// For lists that others write to as well, whose entries must be kept even if they are malformed.
impl Condition for Value {
    fn has_type_of(&self, other: &Self) -> bool {
        self["type"] == other["type"]
    }

    fn inherit_time(&mut self, old: &Self) {
        if self["status"] == old["status"] {
            self["lastTransitionTime"] = old["lastTransitionTime"].clone();
        }
    }

    fn message_mut(&mut self) -> Option<&mut String> {
        match self.get_mut("message") {
            Some(Value::String(message)) => Some(message),
            _ => None,
        }
    }
}
