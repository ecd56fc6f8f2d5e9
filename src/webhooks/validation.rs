//! Refusing a bad object when it is written, with the very sentence that its status would show later.

use serde_json::Value;

use super::pods::{DEFAULT_SCHEDULER, other_scheduler};
use super::review::{Context, Decision, Request};
use crate::api::limits::{NESTING, brief};
use crate::api::names;
use crate::api::owners::OwnerKind;
use crate::decode::{self, DIALECTS, RawCustom};
use crate::json;
use crate::k8s::Resource;
use crate::scheduling::model::Phase;
use crate::workloads;

/// Warnings, or the fault.
type Finding = Result<Vec<String>, String>;

/// Where an object can name its queue, strongest first.
const QUEUE_KEYS: [(&str, &str); 3] =
    [("labels", names::QUEUE), ("annotations", names::QUEUE), ("labels", names::KUEUE_QUEUE)];

pub fn validate(context: &Context, request: &Request, object: &str) -> Decision {
    let kind = request.kind.kind.as_str();
    let old = request.old_object.map(|old| old.get());
    if workloads::kind(kind).is_some() {
        let review = workloads::validate(kind, &parse(object), old.map(parse).as_ref(), &context.workloads);
        return Decision { refusal: review.refusal(), warnings: review.warnings, change: None };
    }
    let check = |object: &str| match OwnerKind::named(kind) {
        Some(owner) => declarations(context, owner.resource, object),
        None if kind == "Queue" => queue(object),
        None if kind == "Flavor" => decode::flavor_spec(&parse(object)["spec"]).map(|_| Vec::new()),
        None if kind == "NodeBooking" => crate::decode::booking_spec(&parse(object)["spec"]).map(|_| Vec::new()),
        None => pod_group(object),
    };
    let finding = match check(object) {
        // What was stored while the webhooks were off can still be relabelled, scaled or corrected bit by bit.
        Err(fault) if old.is_some_and(|old| check(old).is_err_and(|known| known == fault)) => Ok(vec![fault]),
        finding => finding,
    };
    match old.and_then(|old| moved_while_running(old, object)).map_or(finding, Err) {
        Ok(warnings) => Decision { warnings, ..Decision::default() },
        Err(fault) => Decision { refusal: Some(fault), ..Decision::default() },
    }
}

fn parse(json: &str) -> Value {
    json::parse_to_depth(json, NESTING.most).unwrap_or_default()
}

fn queue(object: &str) -> Finding {
    let queue: RawCustom = serde_json::from_str(object).map_err(|error| brief(error.to_string()))?;
    queue.queue().map(|_| Vec::new())
}

fn pod_group(object: &str) -> Finding {
    let (group, _) = DIALECTS[0].decode(object).map_err(|error| brief(error.to_string()))?;
    group.spec.map(|_| Vec::new()).map_err(|fault| fault.to_string())
}

/// A group that Muster makes from annotations only follows its workload, so it is the workload that is held to this.
fn moved_while_running(old: &str, new: &str) -> Option<String> {
    let [old, new] = [old, new].map(parse);
    let (status, labels) = (&old["status"], &old["metadata"]["labels"]);
    let phase = status["phase"].as_str().and_then(Phase::named).filter(|_| labels[names::IMPLICIT] != "true");
    let runs = phase.is_some_and(|phase| !matches!(phase, Phase::Pending | Phase::Finished | Phase::Failed))
        || ["ready", "readyReplicas"].iter().any(|count| status[count].as_u64() > Some(0));
    let [from, to] = [&old, &new].map(queue_of);
    let moved = from.map(|(_, name)| name) != to.map(|(_, name)| name);
    // Where the keys differ, it is the stronger one that came or went.
    let (map, key) = QUEUE_KEYS[[from, to].into_iter().flatten().map(|(index, _)| index).min()?];
    (runs && moved).then(|| format!("metadata.{map}[{key}]: the queue cannot change while the gang runs"))
}

/// The index in [`QUEUE_KEYS`] of the key that decides an object's queue, and its value.
fn queue_of(object: &Value) -> Option<(usize, &str)> {
    let named =
        |(index, (map, key)): (usize, (&str, &str))| Some((index, json::non_empty(&object["metadata"][map][key])?));
    QUEUE_KEYS.into_iter().enumerate().find_map(named)
}

/// For an owner, such as a Job, that declares a gang on itself or on its template.
fn declarations(context: &Context, resource: Resource, object: &str) -> Finding {
    let template = parse(object)["spec"]["template"].to_string();
    let (Ok((_, workload)), Some(pod)) = (decode::workload(resource, object), decode::pod_body(template.as_bytes()))
    else {
        return Ok(Vec::new());
    };
    let of_pod = pod.declared.as_deref().filter(|it| !it.yields_to(workload.declared.as_deref()));
    if let Some(fault) = of_pod.into_iter().chain(workload.declared.as_deref()).find_map(|it| it.fault.as_ref()) {
        return Err(fault.to_string());
    }
    // Its pods will be given our scheduler.
    let defaulted = &*pod.shape.scheduler == DEFAULT_SCHEDULER && pod.declared.is_some();
    Ok(other_scheduler(context, "spec.template.spec", &pod.shape.scheduler)
        .filter(|_| !defaulted)
        .into_iter()
        .collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::names::{KUEUE_QUEUE, QUEUE};

    #[test]
    fn a_running_gang_keeps_its_queue_whichever_label_names_it() {
        let group =
            |labels: &Value| json!({"metadata": {"labels": labels}, "status": {"phase": "Running"}}).to_string();
        for (old, new, refused) in [
            (json!({KUEUE_QUEUE: "a"}), json!({KUEUE_QUEUE: "b"}), Some(KUEUE_QUEUE)),
            (json!({}), json!({KUEUE_QUEUE: "b"}), Some(KUEUE_QUEUE)),
            (json!({QUEUE: "a", KUEUE_QUEUE: "b"}), json!({KUEUE_QUEUE: "b"}), Some(QUEUE)),
            (json!({QUEUE: "a", KUEUE_QUEUE: "b"}), json!({QUEUE: "a", KUEUE_QUEUE: "c"}), None),
            (json!({KUEUE_QUEUE: "a"}), json!({QUEUE: "a"}), None),
        ] {
            let expected =
                refused.map(|key| format!("metadata.labels[{key}]: the queue cannot change while the gang runs"));
            assert_eq!(moved_while_running(&group(&old), &group(&new)), expected, "{old} to {new}");
        }
        let annotated = json!({"metadata": {"annotations": {QUEUE: "b"}}}).to_string();
        let refusal = moved_while_running(&group(&json!({})), &annotated).unwrap();
        assert!(refusal.starts_with("metadata.annotations[muster.dev/queue]"), "{refusal}");
    }
}
