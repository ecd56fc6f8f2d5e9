//! Keeps each Queue's status in step with the core, at most once a second, and makes the default queue visible.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;

use super::{flavors, status};
use crate::api::owners;
use crate::api::queue::ServerFlags;
use crate::api::resources::QUEUE;
use crate::k8s::{Api, ApiError, Backoff};
use crate::runtime::{CoreHandle, FlavorCache, QueueCache};
use crate::scheduling::model::{DEFAULT_QUEUE, Map, Text};

const PAUSE: Duration = Duration::from_secs(1);

/// How often to look for the CRD while there is no default Queue.
const ABSENT_POLL: Duration = Duration::from_secs(5);

/// Status writes in flight.
const CONCURRENCY: usize = 4;

/// While binds are under way, one write in this long. Each costs the API server as much as several Bindings.
const SPACING_WHILE_BINDING: Duration = Duration::from_millis(250);

/// Runs until it is dropped.
pub async fn run(
    api: Api,
    core: Arc<CoreHandle>,
    cache: Arc<QueueCache>,
    known_flavors: FlavorCache,
    auto_gangs: bool,
) {
    let flags = ServerFlags { auto_gangs, owner_kinds: owners::configured() };
    let flags = Some(flags).filter(|flags| *flags != ServerFlags::default());
    core.until_synced().await;
    tokio::join!(
        keep_default(&api, &cache),
        keep_status(&api, &core, &cache, flags.as_ref()),
        flavors::keep_status(&api, &core, &known_flavors)
    );
}

/// The core has a default queue in any case. The object is there to be seen and edited.
async fn keep_default(api: &Api, cache: &QueueCache) {
    let path = QUEUE.collection(None);
    let default = json!({ "apiVersion": QUEUE.api_version, "kind": QUEUE.kind, "metadata": { "name": DEFAULT_QUEUE }, "spec": {} });
    loop {
        if cache.get(DEFAULT_QUEUE).is_none()
            && api.list(&format!("{path}?limit=1")).await.is_ok()
            && let Err(error) = api.post("queue", &path, &default).await
            && !(error.is_transient() || error.is_conflict() || error.is_not_found())
        {
            return warn!(%error, "cannot create the default Queue; gangs can use it all the same");
        }
        sleep(ABSENT_POLL).await;
    }
}

async fn keep_status(api: &Api, core: &CoreHandle, cache: &QueueCache, flags: Option<&ServerFlags>) {
    let mut failing = Map::<Text, Backoff>::default();
    // A CRD of an earlier release drops the newer fields, so the same patch would be due for ever.
    let mut written = Map::<Text, Value>::default();
    let mut last = Text::default();
    loop {
        written.retain(|name, patch| {
            cache.get(name).is_some_and(|live| patch["metadata"]["resourceVersion"] == live.resource_version)
        });
        failing.retain(|name, backoff| backoff.has_failed() && cache.get(name).is_some());
        let (views, now) = core.with(|core, now| (core.views().queue_views(), now));
        let patches = views.into_iter().filter_map(|(name, view)| {
            let live = cache.get(&name)?;
            let status = status::patch(
                &name,
                &view,
                flags.filter(|_| *name == *DEFAULT_QUEUE),
                live.generation,
                &live.status,
                now,
            )?;
            // A patch removes only the resources that it knows of, so it must meet the status that it was made from.
            let patch = json!({ "metadata": { "resourceVersion": live.resource_version }, "status": status });
            let is_withheld = failing.get(&name).is_some_and(|backoff| backoff.withholds(&patch).is_some());
            (!is_withheld && written.get(&name) != Some(&patch)).then_some((name, patch))
        });
        let mut patches: Vec<(Text, Value)> = patches.collect();
        // A pass that was cut short goes on where it stopped.
        let done = patches.partition_point(|(name, _)| *name <= last);
        patches.rotate_left(done);
        let writes = between_binds(core, patches).map(|(name, patch)| write(api, name, patch));
        let mut writes = pin!(writes.buffered(CONCURRENCY));
        while let Some((name, patch, result)) = writes.next().await {
            last = name.clone();
            failing.entry(name.clone()).or_default().record(&patch, &result);
            if result.is_ok() {
                written.insert(name, patch);
            }
        }
        sleep(PAUSE).await;
    }
}

/// The patches, each after the Bindings that are under way. It ends once they have made the rest stale.
fn between_binds<T>(core: &CoreHandle, patches: Vec<T>) -> impl Stream<Item = T> {
    stream::unfold((patches.into_iter(), Duration::ZERO), async |(mut patches, waited)| {
        let patch = patches.next().filter(|_| waited < PAUSE)?;
        let waited = waited + core.give_way_to_binds(SPACING_WHILE_BINDING).await;
        Some((patch, (patches, waited)))
    })
}

async fn write(api: &Api, queue: Text, patch: Value) -> (Text, Value, Result<(), ApiError>) {
    let result = api.merge("queue", &format!("{}/status", QUEUE.object(None, &queue)), &patch).await.map(drop);
    if let Err(error) = &result
        && !(error.is_conflict() || error.is_not_found())
    {
        warn!(%queue, %error, "cannot write a Queue's status");
    }
    (queue, patch, result)
}
