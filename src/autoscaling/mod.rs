//! Telling node autoscalers what the core has decided. Each writer reads what differs from that, and writes only this.
//!
//! ```text
//! requests   ProvisioningRequests and their PodTemplates
//! templates  those objects, from a gang's members
//! pods       which request a waiting pod consumes, whether it shows as unschedulable, and members' marks
//! nodes      the marks that keep a node from scale-down
//! cleanup    taking all of that away once Muster is gone
//! ```

pub mod cleanup;
mod nodes;
mod options;
mod pods;
mod requests;
mod templates;

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

pub use options::Options;

use crate::k8s::{Api, ApiError, Backoff};
use crate::runtime::{CoreHandle, NodeCache};
use crate::scheduling::Core;
use crate::scheduling::model::{Map, Set};

/// A writer rests at least so many times as long as it kept the core.
const REST: u32 = 50;

/// Writes in flight, for each writer.
const CONCURRENCY: usize = 8;

/// Runs until it is dropped.
pub async fn run(api: Api, core: Arc<CoreHandle>, nodes: NodeCache, options: Options) {
    core.until_synced().await;
    let class = options.provisioning_class.as_deref();
    let requests = async {
        if let Some(class) = class {
            requests::run(&api, &core, class, &options.parameters()).await;
        }
    };
    let waiting_pods = async {
        if options.settings().limits_scale_up() {
            pods::follow_waiting(&api, &core, class).await;
        }
    };
    tokio::join!(requests, waiting_pods, pods::follow_all(&api, &core, class), nodes::run(&api, &core, &nodes));
}

/// The answer, and when to ask again: after `pause`, or later if the question was costly.
fn ask<T>(core: &CoreHandle, pause: Duration, question: impl FnOnce(&mut Core) -> T) -> (T, Instant) {
    core.with(|core, _| {
        let began = Instant::now();
        (question(core), began + pause.max(began.elapsed() * REST))
    })
}

/// The objects whose last write failed.
struct Failures<K>(Map<K, Backoff>);

impl<K: Eq + Hash> Failures<K> {
    fn new() -> Self {
        Self(Map::default())
    }

    fn keep_only<'a>(&mut self, keys: impl Iterator<Item = &'a K>)
    where
        K: 'a,
    {
        if !self.0.is_empty() {
            let keys: Set<&K> = keys.collect();
            self.0.retain(|key, _| keys.contains(key));
        }
    }

    /// Also a write that was refused as invalid is sent again, since what it is made from may have changed.
    fn is_due(&self, key: &K) -> bool {
        self.0.get(key).is_none_or(|backoff| backoff.withholds(&Value::Null).is_none())
    }

    fn record(&mut self, key: K, result: &Result<(), ApiError>) {
        match result {
            Ok(()) => drop(self.0.remove(&key)),
            Err(_) => self.0.entry(key).or_default().record(&Value::Bool(false), result),
        }
    }
}

/// For a write to an object that may have gone.
fn unless_gone<T>(result: Result<T, ApiError>) -> Result<(), ApiError> {
    result.map(drop).or_else(|error| if error.is_not_found() { Ok(()) } else { Err(error) })
}
