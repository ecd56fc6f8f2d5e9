//! Warnings for a queue name or a `muster.dev/` key that will have no effect, or will keep the work waiting.
//!
//! Nothing is refused here: the Queue may be the next object in the same file.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::pods::DEFAULT_SCHEDULER;
use super::review::{Context, Decision, Request};
use crate::api::limits::NESTING;
use crate::api::names::{self, USER};
use crate::api::owners::OwnerKind;
use crate::decode::{self, Key, OWN_KEYS};
use crate::json::{non_empty, parse_to_depth, text};
use crate::owners;
use crate::scheduling::Reason;
use crate::scheduling::model::{QueueName, Text};

/// How long the core gets to say whether the queue can be used.
const PATIENCE: Duration = Duration::from_secs(1);

/// In CEL. What has an owner was written by a controller, and nobody would read its warnings.
pub fn condition(schedulers: &[String]) -> String {
    let has_keys = |object: &str| {
        let in_map = |map: &str| {
            let map = format!("{object}.metadata.{map}");
            format!("has({map}) && {map}.exists(key, key.startsWith('muster.dev/') && key != '{USER}')")
        };
        format!("has({object}.metadata) && ({} || {})", in_map("labels"), in_map("annotations"))
    };
    format!(
        "!has(object.metadata.ownerReferences) && !has(object.metadata.deletionTimestamp) && \
         (request.resource.resource != 'pods' || object.spec.schedulerName in {}) && \
         ({} || (request.resource.resource == 'cronjobs' ? ({} || {}) : \
         request.resource.group in ['batch', 'apps'] && {}))",
        json!(schedulers),
        has_keys("object"),
        has_keys("object.spec.jobTemplate"),
        has_keys("object.spec.jobTemplate.spec.template"),
        has_keys("object.spec.template"),
    )
}

pub async fn of_settings(context: &Context, request: &Request<'_>, object: &str) -> Decision {
    let object = parse_to_depth(object, NESTING.most).unwrap_or_default();
    let kind = request.kind.kind.as_str();
    if kind == "Namespace" {
        return Decision { warnings: of_namespace(context, &object["metadata"]).await, ..Decision::default() };
    }
    // From the nearest to the pods, as the queue is chosen.
    let paths: &[&str] = match kind {
        "CronJob" => &["/spec/jobTemplate/spec/template", "/spec/jobTemplate", ""],
        _ if OwnerKind::named(kind).is_some() => &["/spec/template", ""],
        _ => &[""],
    };
    let parts: Vec<&Value> = paths.iter().map(|path| object.pointer(path).unwrap_or(&Value::Null)).collect();
    let all: Vec<_> = parts.iter().filter_map(|part| decode::directives_in(&part["metadata"])).collect();
    let mut warnings: Vec<String> = all.iter().flat_map(|it| &it.ignored).map(Text::to_string).collect();
    let asking = request.kind.operators().filter(|_| object["metadata"]["annotations"][names::GANG] == "true");
    warnings
        .extend(asking.and_then(|kind| owners::fault_of(kind, &object)).map(|it| format!("{it}; the pods will wait")));
    let mut queues = all.iter().filter_map(|it| it.queue.as_ref()).filter(|it| !it.is_optional);
    if let Some(QueueName { name, .. }) = queues.next() {
        let overruled = queues.filter(|other| other.name != *name);
        warnings
            .extend(overruled.map(|it| format!("the queue name {} has no effect: the template says {name}", it.name)));
        match other_scheduler(context, &parts).filter(|_| parts.len() > 1) {
            Some((theirs, ours)) => warnings.push(format!(
                "Queue {name} will not hold back these pods: {}.spec.schedulerName is {theirs:?}; set it to {ours:?}",
                paths[0][1..].replace('/', ".")
            )),
            None => {
                let objection = objection(context, name, &request.namespace, false).await;
                warnings.extend(objection.map(|why| format!("{why}; the pods will wait")));
            }
        }
    }
    Decision { warnings, ..Decision::default() }
}

/// Of Muster's keys, a Namespace has only the queue label.
async fn of_namespace(context: &Context, metadata: &Value) -> Vec<String> {
    let found = decode::directives_in(metadata);
    let mut warnings: Vec<String> = found.iter().flat_map(|it| &it.ignored).map(Text::to_string).collect();
    let hints = found.iter().flat_map(|it| it.hints.keys().chain(it.holds.then_some(&names::HOLD)));
    warnings.extend(hints.map(|key| format!("{key} has no effect on a Namespace")));
    if let Some(queue) = non_empty(&metadata["labels"][names::QUEUE]) {
        let objection = objection(context, &queue.into(), text(&metadata["name"]), true).await;
        warnings.extend(objection.map(|why| format!("{why}; the namespace's pods will wait")));
    } else if non_empty(&metadata["annotations"][names::QUEUE]).is_some() {
        warnings.push(format!("the annotation {} has no effect on a Namespace: make it a label", names::QUEUE));
    }
    warnings
}

/// The scheduler that the template's pods will have, unless that calls Muster, and one that does.
fn other_scheduler<'a>(context: &'a Context, parts: &[&'a Value]) -> Option<(&'a str, &'a String)> {
    let scheduler = text(&parts[0]["spec"]["schedulerName"]);
    let declares = |part: &&Value| {
        OWN_KEYS.into_iter().any(|key| match key {
            Key::Label(key) => non_empty(&part["metadata"]["labels"][key]).is_some(),
            Key::Annotation(key) => non_empty(&part["metadata"]["annotations"][key]).is_some(),
        })
    };
    let is_given_ours = scheduler == DEFAULT_SCHEDULER && parts.iter().take(2).any(declares);
    let ours = context.workloads.schedulers.first()?;
    (!is_given_ours && !context.workloads.schedules(scheduler)).then_some((scheduler, ours))
}

/// Absent also if the core cannot tell in time.
async fn objection(context: &Context, queue: &Text, namespace: &str, is_home: bool) -> Option<Reason> {
    let core = context.replica.core().filter(|core| core.is_synced())?;
    let (queue, namespace) = (queue.clone(), Text::from(namespace));
    core.ask(Instant::now() + PATIENCE, move |core| core.views().queue_objection(&queue, &namespace, is_home)).await?
}
