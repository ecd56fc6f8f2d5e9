//! The runs that have no GangRun yet, kept in ConfigMaps for the next leader. They are written only after a change.

use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::warn;

use super::shards::{Data, MOST_SHARDS, Shards};
use super::{CALL, POLL};
use crate::api::names;
use crate::k8s::{Api, ApiError, Resource};
use crate::scheduling::model::InheritedRuns;

/// Saves are this far apart on average, and further if they are above this size.
const PACE: Duration = Duration::from_secs(1);
const BYTES_PER_PACE: usize = 512 << 10;

/// After a quiet time, this many go at once, so that a new run is safe soon after its bind.
const BURST: u32 = 4;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Journal {
    api: Api,
    lease: String,
    shards: Mutex<Shards>,
    /// The saves that have failed in a row. It is held during one.
    failures: tokio::sync::Mutex<u32>,
}

impl Journal {
    pub fn new(api: Api, lease: &str) -> Self {
        Self { api, lease: lease.to_owned(), shards: Mutex::default(), failures: Default::default() }
    }

    pub fn edit(&self) -> MutexGuard<'_, Shards> {
        self.shards.lock()
    }

    /// A journal that Muster may not read counts as absent.
    pub async fn load(&self) -> InheritedRuns {
        let mut stored = Vec::new();
        while stored.len() < MOST_SHARDS {
            match self.api.get_json(CALL, &self.path(stored.len())).await {
                Ok(Some(mut map)) => stored.push(serde_json::from_value(map["data"].take()).unwrap_or_default()),
                Err(error) if error.is_transient() => sleep(PACE).await,
                Ok(None) | Err(_) => break,
            }
        }
        self.edit().load(stored)
    }

    pub async fn keep_saved(&self) {
        let mut paid_until = Instant::now();
        loop {
            while !self.edit().is_dirty() {
                sleep(POLL / 2).await;
            }
            let bytes = self.save().await;
            paid_until = paid_until.max(Instant::now()) + PACE * bytes.div_ceil(BYTES_PER_PACE).max(1) as u32;
            let failures = *self.failures.lock().await;
            if failures > 0 {
                sleep(LONGEST_PAUSE.min(PACE * (1 << failures.min(7)) / 2)).await;
            }
            sleep_until(paid_until.checked_sub(PACE * BURST).unwrap_or(paid_until)).await;
        }
    }

    /// Returns how many bytes it has written.
    pub async fn save(&self) -> usize {
        let mut failures = self.failures.lock().await;
        let (dirty, mut bytes, mut result) = (self.edit().take_dirty(), 0, Ok(()));
        for (index, data) in dirty {
            if result.is_ok() {
                result = self.write(index, &data).await;
            }
            if result.is_ok() {
                bytes += data.values().map(String::len).sum::<usize>();
                self.edit().note_stored(index, data);
            } else {
                self.edit().note_unstored(index);
            }
        }
        if let (Err(error), 0) = (&result, *failures) {
            warn!(%error, "cannot keep the journal of runs, so a run that ends while Muster is down may get no record");
        }
        *failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
        bytes
    }

    async fn write(&self, index: usize, data: &Data) -> Result<(), ApiError> {
        let labels = json!({ "app.kubernetes.io/component": "muster-journal" });
        let metadata = json!({ "name": names::journal(&self.lease, index), "labels": labels });
        let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data });
        match self.api.put(CALL, &self.path(index), &map).await {
            Err(error) if error.is_not_found() => {
                self.api.post(CALL, &Resource::CONFIG_MAP.collection(Some(self.namespace())), &map).await.map(drop)
            }
            other => other.map(drop),
        }
    }

    fn namespace(&self) -> &str {
        self.api.client().default_namespace()
    }

    fn path(&self, index: usize) -> String {
        Resource::CONFIG_MAP.object(Some(self.namespace()), &names::journal(&self.lease, index))
    }
}
