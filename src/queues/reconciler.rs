//! Keeps each Queue's status in step with the core, at most once a second, and makes the default queue visible.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use super::spec::Raw;
use super::status;
use crate::api::resources::QUEUE;
use crate::cluster::Driver;
use crate::k8s::Api;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::{DEFAULT_QUEUE, Text};

const PAUSE: Duration = Duration::from_secs(1);

/// How often to look for the CRD while there is no default Queue.
const ABSENT_POLL: Duration = Duration::from_secs(5);

/// Status writes in flight.
const CONCURRENCY: usize = 4;

/// The Queues as the watch last showed them.
#[derive(Default)]
pub struct Cache(DashMap<Text, Stored>);

struct Stored {
    resource_version: String,
    generation: i64,
    status: Value,
}

/// The watch's way to both the core and the [`Cache`].
pub struct Feed(pub Arc<Cache>);

impl Decoder<Event> for Feed {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        let raw: Raw = serde_json::from_str(json)?;
        let announced = raw.announce();
        let Raw { metadata: meta, status, .. } = raw;
        self.0
            .0
            .insert(meta.name, Stored { resource_version: meta.resource_version, generation: meta.generation, status });
        Ok(announced)
    }

    fn gone(&self, name: Text) -> Event {
        self.0.0.remove(&name);
        Event::Queue(name, None)
    }
}

/// Runs until it is dropped.
pub async fn run(api: Api, driver: Arc<Driver>, cache: Arc<Cache>) {
    driver.until_synced().await;
    tokio::join!(keep_default(&api, &cache), keep_status(&api, &driver, &cache));
}

/// The core has a default queue in any case. The object is there to be seen and edited.
async fn keep_default(api: &Api, cache: &Cache) {
    let path = QUEUE.collection(None);
    let default = json!({ "apiVersion": QUEUE.api_version, "kind": QUEUE.kind, "metadata": { "name": DEFAULT_QUEUE }, "spec": {} });
    loop {
        if !cache.0.contains_key(DEFAULT_QUEUE)
            && api.list(&format!("{path}?limit=1")).await.is_ok()
            && let Err(error) = api.post("queue", &path, &default).await
            && !(error.is_transient() || error.is_conflict() || error.is_not_found())
        {
            return warn!(%error, "cannot create the default Queue; gangs can use it all the same");
        }
        sleep(ABSENT_POLL).await;
    }
}

async fn keep_status(api: &Api, driver: &Driver, cache: &Cache) {
    loop {
        let (views, now) = driver.with(|core, now| (core.queue_views(), now));
        let patches = views.into_iter().filter_map(|(name, view)| {
            let stored = cache.0.get(&name)?;
            let status = status::patch(&view, stored.generation, &stored.status, now)?;
            // A patch removes only the resources that it knows of, so it must meet the status that it was made from.
            let patch = json!({ "metadata": { "resourceVersion": stored.resource_version }, "status": status });
            Some((name, patch))
        });
        let patches: Vec<(Text, Value)> = patches.collect();
        futures::stream::iter(patches).for_each_concurrent(CONCURRENCY, |(name, patch)| write(api, name, patch)).await;
        sleep(PAUSE).await;
    }
}

async fn write(api: &Api, queue: Text, patch: Value) {
    if let Err(error) = api.merge("queue", &format!("{}/status", QUEUE.object(None, &queue)), &patch).await
        && !(error.is_conflict() || error.is_not_found())
    {
        warn!(%queue, %error, "cannot write a Queue's status");
    }
}
