//! Events on a workload. They are best effort: the status has the same facts.

use chrono::Utc;
use serde_json::json;

use super::Context;
use crate::api::names;
use crate::workloads::adapter::{Note, Resource};
use crate::workloads::conditions::to_api;
use crate::workloads::engine::render::{Owner, digest};
use crate::workloads::validate::shorten;

const EVENT: Resource = Resource::new("v1", "Event", "events");

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum Level {
    Normal,
    Warning,
}

/// The event is named for what it says, so saying it again, as after a restart, adds nothing.
pub async fn emit(context: &Context, owner: Owner<'_>, level: Level, note: &Note) {
    let Owner { resource, workload } = owner;
    let (kind, namespace, name) = (resource.kind, workload.namespace(), workload.name());
    tracing::info!(kind, namespace, name, reason = note.reason, "{}", note.message);
    let identity = digest(&format!("{}\n{}\n{}", workload.uid(), note.reason, note.message));
    let stem = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let now = to_api(Utc::now());
    let event = json!({
        "metadata": {"name": format!("{stem}.{identity}")},
        "involvedObject": {
            "apiVersion": resource.api_version, "kind": kind, "namespace": namespace, "name": name, "uid": workload.uid(),
        },
        "type": level,
        "reason": note.reason,
        "message": shorten(&note.message, 1024),
        "source": {"component": names::MUSTER},
        "reportingComponent": names::MUSTER,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    });
    if let Err(error) = EVENT.within(&context.api, namespace).create(&event, false).await {
        tracing::debug!(namespace, name, %error, "an event was not stored");
    }
}
