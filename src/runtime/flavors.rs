//! The watch on Flavors, and what it last showed of each, so that only a difference is written.

use std::sync::Arc;

use dashmap::DashMap;
use serde_json::Value;

use crate::decode::RawCustom;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::Text;

#[derive(Clone)]
pub struct LiveFlavor {
    pub name: Text,
    pub uid: Text,
    pub resource_version: String,
    pub generation: i64,
    /// What is wrong with its spec.
    pub fault: Option<String>,
    pub status: Value,
}

#[derive(Clone, Default)]
pub struct FlavorCache(Arc<DashMap<Text, LiveFlavor>>);

impl FlavorCache {
    pub fn all(&self) -> Vec<LiveFlavor> {
        self.0.iter().map(|live| live.clone()).collect()
    }
}

impl Decoder<Event> for FlavorCache {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        let raw: RawCustom = serde_json::from_str(json)?;
        let spec = raw.flavor();
        let RawCustom { metadata: meta, status, .. } = raw;
        let live = LiveFlavor {
            name: meta.name.clone(),
            uid: meta.uid,
            resource_version: meta.resource_version.clone(),
            generation: meta.generation,
            fault: spec.as_ref().err().cloned(),
            status,
        };
        self.0.insert(meta.name.clone(), live);
        Ok((meta.name.clone(), meta.resource_version, Event::Flavor(meta.name, spec.ok())))
    }

    fn gone(&self, name: Text) -> Event {
        self.0.remove(&name);
        Event::Flavor(name, None)
    }
}
