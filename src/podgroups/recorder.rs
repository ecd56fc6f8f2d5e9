//! Kubernetes Events, written one at a time and only as fast as leaves the API server free for binds.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::debug;

use super::Dialect;
use crate::api::names::MUSTER;
use crate::cluster::Driver;
use crate::cluster::api::Api;
use crate::cluster::decode::timestamp;
use crate::scheduling::model::{GangKey, PodRef, Uid};

/// At most 50 events a second.
const SPACING: Duration = Duration::from_millis(20);

/// While binds are under way, one event in this long.
const SPACING_WHILE_BINDING: Duration = Duration::from_millis(500);

/// Events that may wait, for groups and for pods. More are dropped and counted.
const BACKLOG: usize = 4096;

struct Note {
    api_version: String,
    kind: &'static str,
    about: PodRef,
    warning: bool,
    reason: &'static str,
    message: String,
    at: String,
}

#[derive(Clone)]
pub struct Recorder {
    groups: mpsc::Sender<Note>,
    pods: mpsc::Sender<Note>,
    api: Api,
}

impl Recorder {
    /// The recorder, and the task that writes what it is given.
    pub fn new(api: Api, driver: Arc<Driver>) -> (Self, impl Future<Output = ()>) {
        let ((groups, mut about_groups), (pods, mut about_pods)) = (mpsc::channel(BACKLOG), mpsc::channel(BACKLOG));
        let recorder = Self { groups, pods, api: api.clone() };
        let task = async move {
            loop {
                let note = tokio::select! {
                    biased;
                    Some(note) = about_groups.recv() => note,
                    Some(note) = about_pods.recv() => note,
                };
                let path = format!("/api/v1/namespaces/{}/events", note.about.namespace);
                if let Err(error) = api.post("event", &path, &note.event()).await {
                    debug!(%error, "cannot write an event");
                }
                let written = Instant::now();
                sleep(SPACING).await;
                while written.elapsed() < SPACING_WHILE_BINDING && driver.with(|core, _| core.is_committing()) {
                    sleep(SPACING).await;
                }
            }
        };
        (recorder, task)
    }

    pub fn about_pod(&self, pod: &PodRef, reason: &'static str, message: String) {
        let (api_version, at) = ("v1".to_owned(), timestamp(Utc::now()));
        self.send(
            &self.pods,
            Note { api_version, kind: "Pod", about: pod.clone(), warning: true, reason, message, at },
        );
    }

    pub fn about_group(&self, key: &GangKey, uid: &Uid, warning: bool, reason: &'static str, message: String) {
        let about = PodRef { namespace: key.namespace.clone(), name: key.name.clone(), uid: uid.clone() };
        let (api_version, at) = (Dialect::of(key).api_version(), timestamp(Utc::now()));
        self.send(&self.groups, Note { api_version, kind: "PodGroup", about, warning, reason, message, at });
    }

    fn send(&self, queue: &mpsc::Sender<Note>, note: Note) {
        if queue.try_send(note).is_err() {
            self.api.metrics().event_dropped();
        }
    }
}

impl Note {
    fn event(&self) -> Value {
        let PodRef { namespace, name, uid } = &self.about;
        json!({
            "metadata": { "generateName": format!("{}-", name.get(..200).unwrap_or(name)) },
            "involvedObject": {
                "apiVersion": self.api_version, "kind": self.kind, "namespace": namespace, "name": name, "uid": &*uid.0,
            },
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message,
            "source": { "component": MUSTER },
            "reportingComponent": MUSTER,
            "firstTimestamp": self.at,
            "lastTimestamp": self.at,
            "count": 1,
        })
    }
}
