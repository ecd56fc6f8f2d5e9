//! The Queues' status as the watch last showed it, so that only a difference is written.

use dashmap::DashMap;
use serde_json::Value;

use crate::scheduling::model::Text;

#[derive(Clone)]
pub struct LiveQueue {
    pub resource_version: String,
    pub generation: i64,
    pub status: Value,
}

#[derive(Default)]
pub struct QueueCache(DashMap<Text, LiveQueue>);

impl QueueCache {
    pub fn get(&self, name: &str) -> Option<LiveQueue> {
        self.0.get(name).map(|live| live.clone())
    }

    pub(super) fn update(&self, name: Text, live: LiveQueue) {
        self.0.insert(name, live);
    }

    pub(super) fn remove(&self, name: &str) {
        self.0.remove(name);
    }
}
