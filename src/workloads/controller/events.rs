//! Events on a workload. They are best effort: the status has the same facts.

use chrono::Utc;

use super::Context;
use crate::k8s::events::{Event, InvolvedObject, Level};
use crate::workloads::adapter::Note;
use crate::workloads::client::OPERATION;
use crate::workloads::engine::render::{Owner, digest};

/// The event is named for what it says, so saying it again, as after a restart, adds nothing.
pub async fn emit(context: &Context, owner: Owner<'_>, level: Level, note: &Note) {
    let Owner { resource, workload } = owner;
    let (kind, namespace, name) = (resource.kind, workload.namespace(), workload.name());
    tracing::info!(kind, namespace, name, reason = note.reason, "{}", note.message);
    let identity = digest(&format!("{}\n{}\n{}", workload.uid(), note.reason, note.message));
    let event = Event {
        about: InvolvedObject {
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            uid: workload.uid().to_owned(),
        },
        level,
        reason: note.reason.clone(),
        message: note.message.clone(),
        at: Utc::now(),
        identity: Some(identity),
    };
    if let Err(error) = event.write(&context.api, OPERATION).await {
        tracing::debug!(namespace, name, %error, "an event was not stored");
    }
}
