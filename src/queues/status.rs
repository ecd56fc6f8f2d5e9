//! A queue's view as a merge patch of its status.

use serde_json::{Map, Value, json};

use crate::api::queue::{OVERPROMISED, READY};
use crate::k8s::conditions::with_condition;
use crate::scheduling::QueueView;
use crate::scheduling::model::{Time, spell};

/// Absent if the status is right as it is.
pub fn patch(view: &QueueView, generation: i64, old: &Value, now: Time) -> Option<Value> {
    let QueueView { queue, waiting, running } = view;
    let stale = old["used"].as_object().into_iter().flatten().map(|(name, _)| (name.clone(), Value::Null));
    let fresh = queue.used.iter().map(|(name, amount)| (name.to_string(), spell(name, amount).into()));
    let used: Map<String, Value> = stale.chain(fresh).collect();
    let ready = queue.fault.as_ref().map_or((READY, "gangs can use it"), |fault| (fault.code, &fault.message));
    let promises = match &queue.overpromised {
        Some(how) => ("ChildrenExceedGuarantee", &**how),
        None => ("GuaranteesCovered", "its children are guaranteed no more than it has"),
    };
    let mut patch = json!({
        "used": (!queue.used.is_empty()).then_some(used),
        "waitingGangs": waiting,
        "runningGangs": running,
        "conditions": old["conditions"],
    });
    for (kind, holds, (reason, message)) in
        [(READY, queue.fault.is_none(), ready), (OVERPROMISED, queue.overpromised.is_some(), promises)]
    {
        let condition = json!({ "type": kind, "reason": reason, "message": message, "observedGeneration": generation });
        patch["conditions"] = with_condition(&patch, condition, holds, now);
    }
    let mut patched = old.clone();
    json_patch::merge(&mut patched, &patch);
    (patched != *old).then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::model::Resources;
    use crate::scheduling::queues::Queue;

    #[test]
    fn only_a_difference_is_written_and_a_resource_no_longer_used_goes() {
        let mut status = Value::Null;
        for (used, shown) in [
            (vec![("cpu", 1500), ("memory", 1 << 30)], json!({"cpu": "1500m", "memory": "1Gi"})),
            (vec![("cpu", 1000)], json!({"cpu": "1"})),
            (vec![], Value::Null),
        ] {
            let queue = Queue { used: Resources::from_iter(used), ..Queue::default() };
            let view = QueueView { queue, waiting: 1, running: 2 };
            let change = patch(&view, 1, &status, Time::default()).unwrap();
            json_patch::merge(&mut status, &change);
            assert_eq!(status["used"], shown);
            assert_eq!(patch(&view, 1, &status, Time::MAX_UTC), None);
        }
    }
}
