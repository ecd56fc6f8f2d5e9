//! Kubernetes Events, written one at a time and only as fast as leaves the API server free for binds.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::debug;

use super::CoreHandle;
use crate::decode::Dialect;
use crate::k8s::events::{Event, InvolvedObject, Level};
use crate::k8s::message::{EVENT_LIMIT, cut};
use crate::k8s::{Api, Resource};
use crate::observe::Metrics;
use crate::scheduling::model::{GangKey, PodRef, Uid};

/// At most 50 events a second.
const SPACING: Duration = Duration::from_millis(20);

/// While binds are under way, one event in this long.
const SPACING_WHILE_BINDING: Duration = Duration::from_millis(500);

/// Events that may wait, for groups and for pods. More are dropped and counted.
const BACKLOG: usize = 4096;

#[derive(Clone)]
pub struct Recorder {
    groups: mpsc::Sender<Event>,
    pods: mpsc::Sender<Event>,
    metrics: Arc<Metrics>,
}

impl Recorder {
    /// The recorder, and the task that writes what it is given.
    pub fn new(api: Api, metrics: Arc<Metrics>, core: Arc<CoreHandle>) -> (Self, impl Future<Output = ()>) {
        let (groups, mut about_groups) = mpsc::channel(BACKLOG);
        let (pods, mut about_pods) = mpsc::channel(BACKLOG);
        let recorder = Self { groups, pods, metrics };
        let task = async move {
            loop {
                let event = tokio::select! {
                    biased;
                    Some(event) = about_groups.recv() => event,
                    Some(event) = about_pods.recv() => event,
                };
                if let Err(error) = event.write(&api, "event").await {
                    debug!(%error, "cannot write an event");
                }
                sleep(SPACING).await;
                core.give_way_to_binds(SPACING_WHILE_BINDING).await;
            }
        };
        (recorder, task)
    }

    pub fn about_pod(&self, pod: &PodRef, reason: &'static str, message: String) {
        let about = involved(Resource::POD, &pod.namespace, &pod.name, &pod.uid);
        self.send(&self.pods, about, Level::Warning, reason, message);
    }

    pub fn about_group(&self, key: &GangKey, uid: &Uid, level: Level, reason: &'static str, message: String) {
        let about = involved(Dialect::of(key).resource, &key.namespace, &key.name, uid);
        self.send(&self.groups, about, level, reason, message);
    }

    fn send(&self, queue: &mpsc::Sender<Event>, about: InvolvedObject, level: Level, reason: &str, message: String) {
        // Cut here too, so that a full backlog takes little memory.
        let message = cut(&message, EVENT_LIMIT);
        let event = Event { about, level, reason: reason.to_owned(), message, at: Utc::now(), identity: None };
        if queue.try_send(event).is_err() {
            self.metrics.event_dropped();
        }
    }
}

fn involved(resource: Resource, namespace: &str, name: &str, uid: &Uid) -> InvolvedObject {
    InvolvedObject { resource, namespace: namespace.to_owned(), name: name.to_owned(), uid: uid.0.to_string() }
}
