//! Writing a Kubernetes Event. When to write one, and how often, is up to the caller.

use chrono::{DateTime, Utc};
use serde::Serialize;
use serde_json::{Value, json};

use super::message::{EVENT_LIMIT, cut};
use super::time::timestamp;
use super::{Api, ApiError, COMPONENT, Resource};

/// How much of its object's name an event's name begins with, which leaves room for a suffix.
const NAME_STEM: usize = 200;

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Level {
    Normal,
    Warning,
}

/// The object that an event is about.
pub struct InvolvedObject {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

pub struct Event {
    pub about: InvolvedObject,
    pub level: Level,
    pub reason: String,
    pub message: String,
    pub at: DateTime<Utc>,
    /// The end of the event's name, so that the API server refuses a repeat. Without it every event is new.
    pub identity: Option<String>,
}

impl Event {
    pub async fn write(&self, api: &Api, what: &'static str) -> Result<(), ApiError> {
        // As with a Node's, the events of an object that has no namespace go to `default`.
        let namespace = if self.about.namespace.is_empty() { "default" } else { &self.about.namespace };
        api.post(what, &Resource::EVENT.collection(Some(namespace)), &self.to_json()).await.map(drop)
    }

    fn to_json(&self) -> Value {
        let InvolvedObject { resource, namespace, name, uid } = &self.about;
        let stem = &name[..name.floor_char_boundary(NAME_STEM)];
        let metadata = match &self.identity {
            Some(identity) => json!({ "name": format!("{}.{identity}", stem.trim_end_matches(['-', '.'])) }),
            None => json!({ "generateName": format!("{stem}-") }),
        };
        let at = timestamp(self.at);
        json!({
            "metadata": metadata,
            "involvedObject": {
                "apiVersion": resource.api_version, "kind": resource.kind, "namespace": namespace, "name": name, "uid": uid,
            },
            "type": self.level,
            "reason": self.reason,
            "message": cut(&self.message, EVENT_LIMIT),
            "source": { "component": COMPONENT },
            "reportingComponent": COMPONENT,
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    }
}
