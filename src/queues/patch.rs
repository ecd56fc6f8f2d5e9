//! The parts that the merge patches of a Queue's and a Flavor's status are made of.

use serde_json::{Map, Value, json};

use crate::k8s::conditions::with_condition;
use crate::scheduling::model::{Amount, Text, Time, spell};

/// A message names at most this many causes.
const NAMED: usize = 5;

/// A condition's type, status, reason and message.
pub type Finding = (&'static str, bool, &'static str, String);

/// Quantities by resource, or `null` if there are none.
pub fn quantities<'a>(amounts: impl IntoIterator<Item = (&'a Text, Amount)>) -> Value {
    let spelled = amounts.into_iter().map(|(name, amount)| (name.to_string(), spell(name, amount).into()));
    json!(Some(spelled.collect::<Map<String, Value>>()).filter(|all| !all.is_empty()))
}

pub fn listed(mut causes: impl Iterator<Item = String>) -> String {
    let named = causes.by_ref().take(NAMED).collect::<Vec<_>>().join("; ");
    match causes.count() {
        0 => named,
        more => format!("{named}; and {more} more"),
    }
}

/// The patch that gives `old` these fields and conditions. Absent if it has them.
pub fn difference(old: &Value, mut new: Value, findings: Vec<Finding>, generation: i64, now: Time) -> Option<Value> {
    for (name, field) in new.as_object_mut().into_iter().flatten() {
        remove_others(&old[name], field);
    }
    new["conditions"] = old["conditions"].clone();
    for (kind, holds, reason, message) in findings {
        let condition = json!({ "type": kind, "reason": reason, "message": message, "observedGeneration": generation });
        new["conditions"] = with_condition(&new, condition, holds, now);
    }
    let mut patched = old.clone();
    json_patch::merge(&mut patched, &new);
    (patched != *old).then_some(new)
}

/// A merge patch keeps the keys that it does not name.
fn remove_others(old: &Value, new: &mut Value) {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object_mut()) else { return };
    for (key, value) in old {
        remove_others(value, new.entry(key).or_insert(Value::Null));
    }
}
