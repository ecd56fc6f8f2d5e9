//! The watch on GangRuns, and the latest of them for the dashboard. Being read from the cluster, they outlast a failover.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use crate::api::gang_run::GangRunSpec;
use crate::api::limits::{self, RESOURCES, brief};
use crate::decode;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::{Resources, Text, Time};

const MOST: usize = 2000;

pub struct EndedRun {
    pub namespace: Text,
    pub gang: Text,
    /// Its kind and name.
    pub workload: Option<(Text, Text)>,
    pub queue: Text,
    pub members: i32,
    pub resources: Resources,
    pub submitted: Time,
    pub started: Time,
    pub ended: Time,
    pub outcome: Text,
    pub cause: Option<Text>,
}

/// By their end, and a hash of the record's name.
type Runs = BTreeMap<(Time, u64), Arc<EndedRun>>;

#[derive(Clone, Default)]
pub struct RecentRuns(Arc<Mutex<Runs>>);

impl EndedRun {
    fn of(namespace: Text, spec: GangRunSpec) -> Self {
        let text = |text: String| Text::from(brief(text));
        let amounts = spec.resources.iter().take(RESOURCES.most);
        let started = limits::time(spec.start_time);
        Self {
            namespace,
            resources: Resources::from_quantities(amounts.filter_map(|(name, it)| Some((&**name, it.parse().ok()?)))),
            gang: text(spec.pod_group),
            workload: spec.workload.map(|it| (text(it.kind), text(it.name))),
            queue: text(spec.queue),
            members: spec.members,
            submitted: limits::time(spec.submit_time).min(started),
            started,
            ended: limits::time(spec.end_time).max(started),
            outcome: text(spec.outcome),
            cause: spec.cause.map(text),
        }
    }
}

impl RecentRuns {
    /// Newest first, and the time before which some have been left out.
    pub fn all(&self) -> (Vec<Arc<EndedRun>>, Option<Time>) {
        let runs = self.0.lock();
        let horizon = runs.keys().next().filter(|_| runs.len() == MOST).map(|(ended, _)| *ended);
        (runs.values().rev().cloned().collect(), horizon)
    }
}

/// The core is not told which record has gone, so a hash serves as the key, and thousands take little memory.
impl Decoder<Event> for RecentRuns {
    type Key = u64;

    fn decode(&self, json: &str) -> serde_json::Result<(u64, String, Event)> {
        let record = decode::Record::parse(json)?;
        let (key, event) = (FxBuildHasher.hash_one((&record.namespace, &record.name)), record.event());
        if let Some(spec) = record.spec {
            let (run, mut runs) = (EndedRun::of(record.namespace, spec), self.0.lock());
            runs.insert((run.ended, key), Arc::new(run));
            if runs.len() > MOST {
                runs.pop_first();
            }
        }
        Ok((key, record.resource_version, event))
    }

    fn gone(&self, _: u64) -> Event {
        Event::Run(None, None)
    }
}
