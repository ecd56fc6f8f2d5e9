//! A queue's view as a merge patch of its status.

use serde_json::{Map, Value, json};

use super::patch::{Finding, difference, listed, quantities};
use crate::api::queue::{FLAVORS_MISSING, OVER_LIMIT, OVERPROMISED, READY, ServerFlags};
use crate::scheduling::QueueView;
use crate::scheduling::model::{Quota, Resources, Text, Time};

/// Absent if the status is right as it is. Recent use is left out, since it changes at rest.
pub fn patch(
    name: &Text,
    view: &QueueView,
    flags: Option<&ServerFlags>,
    generation: i64,
    old: &Value,
    now: Time,
) -> Option<Value> {
    let queue = &view.queue;
    let quota = |quota: Option<&Quota>| quantities(quota.into_iter().flatten().map(|(name, amount)| (name, *amount)));
    let flavors = view.flavors().into_iter().map(|flavor| {
        let used = quantities(queue.used_by_flavor.get(flavor).unwrap_or(Resources::NONE).iter());
        (flavor.to_string(), json!({ "used": used, "guaranteed": quota(queue.guaranteed_by_flavor.get(flavor)) }))
    });
    let users = view.top_users.iter().map(|(user, used)| json!({ "name": user, "used": quantities(used.iter()) }));
    let status = json!({
        "used": quantities(queue.used.iter()),
        "guaranteed": quota(Some(&queue.guaranteed)),
        "flavors": Some(flavors.collect::<Map<_, _>>()).filter(|all| !all.is_empty()),
        "users": Some(users.collect::<Vec<_>>()).filter(|all| !all.is_empty()),
        "userCount": queue.used_by_user.len(),
        "waitingGangs": view.waiting,
        "runningGangs": view.running,
        "waitingPods": view.waiting_pods,
        "runningPods": view.running_pods,
        "waitingMembers": view.waiting_members,
        "server": flags,
    });
    difference(old, status, findings(name, view), generation, now)
}

fn findings(name: &Text, QueueView { queue, missing_flavors, .. }: &QueueView) -> Vec<Finding> {
    let overruns = listed(queue.overruns(name).map(|excess| excess.to_string()));
    let missing = listed(missing_flavors.iter().map(|flavor| format!("Flavor {flavor} does not exist or is invalid")));
    vec![
        match &queue.fault {
            Some(fault) => (READY, false, fault.code, fault.message.to_string()),
            None => (READY, true, READY, "gangs can use it".into()),
        },
        match &queue.overpromised {
            Some(how) => (OVERPROMISED, true, "ChildrenExceedGuarantee", how.to_string()),
            None => {
                (OVERPROMISED, false, "GuaranteesCovered", "its children are guaranteed no more than it has".into())
            }
        },
        match overruns.is_empty() {
            false => (OVER_LIMIT, true, "LimitExceeded", overruns),
            true => (OVER_LIMIT, false, "WithinLimits", "it uses no more than its limits allow".into()),
        },
        match missing.is_empty() {
            false => (FLAVORS_MISSING, true, "FlavorNotFound", format!("spec.flavors: {missing}")),
            true => (FLAVORS_MISSING, false, "FlavorsFound", "every Flavor that it names exists".into()),
        },
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduling::queues::Queue;

    #[test]
    fn only_a_difference_is_written_and_a_resource_no_longer_used_goes() {
        let mut status = Value::Null;
        for (used, shown) in [
            (vec![("cpu", 1500), ("memory", 1 << 30)], json!({"cpu": "1500m", "memory": "1Gi"})),
            (vec![("cpu", 1000)], json!({"cpu": "1"})),
            (vec![], Value::Null),
        ] {
            let (name, used) = (Text::from("lab"), Resources::from_iter(used));
            let top_users = Vec::from_iter((!used.is_empty()).then(|| (Text::from("a100"), used.clone())));
            let queue = Queue { used, used_by_flavor: top_users.iter().cloned().collect(), ..Queue::default() };
            let view = QueueView { queue, top_users, waiting: 1, running: 2, ..QueueView::default() };
            let change = patch(&name, &view, None, 1, &status, Time::default()).unwrap();
            json_patch::merge(&mut status, &change);
            assert_eq!([&status["used"], &status["flavors"]["a100"]["used"], &status["users"][0]["used"]], [&shown; 3]);
            assert_eq!(patch(&name, &view, None, 1, &status, Time::MAX_UTC), None);
        }
    }
}
