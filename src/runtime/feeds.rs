//! Everything that the core watches, and whether what it knows is complete and fresh.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::claims::Claims;
use super::queue_cache::LiveQueue;
use super::referents::Referents;
use super::{CoreHandle, GroupCache, QueueCache};
use crate::api::autoscalers::PROVISIONING_REQUEST;
use crate::api::owners::{CRON_JOB, OWNER_KINDS, operator_kinds};
use crate::api::resources::{FLAVOR, GANG_RUN, NODE_BOOKING, QUEUE};
use crate::decode::{self, DIALECTS, Dialect, RawCustom};
use crate::k8s::watch::{Decoder, Need, Sink, Watch};
use crate::k8s::{Api, Resource};
use crate::scheduling::Event;
use crate::scheduling::model::{GangKey, Text, Uid};

/// How long a start waits for claims, or for another project's PodGroups, that cannot be listed. Their API may be broken
/// for good. Without the first, every claim counts as usable; without the second, only that project's gangs wait.
const DISPENSABLE_PATIENCE: Duration = Duration::from_secs(15);

/// What the watches keep beside the core, each for a reader of its own.
#[derive(Clone, Default)]
pub struct Caches {
    pub groups: Arc<GroupCache>,
    pub queues: Arc<QueueCache>,
    pub bookings: super::BookingCache,
    pub flavors: super::FlavorCache,
    pub autoscalers: super::AutoscalerFeeds,
    pub runs: super::RecentRuns,
    pub freshness: Arc<Freshness>,
}

/// Runs every watch until it is dropped.
pub async fn run(api: Api, core: Arc<CoreHandle>, caches: Caches) {
    let Caches { groups: cache, queues, bookings, flavors, autoscalers, runs, freshness } = caches;
    let feeds = Feeds { api, core, freshness };
    let mut watches = vec![
        feeds.required(Resource::POD, Pods),
        feeds.required(Resource::NODE, autoscalers.nodes),
        feeds.required(Resource::NAMESPACE, Named(decode::namespace, |name| Event::Namespace(name, None, None))),
        feeds
            .required(Resource::PRIORITY_CLASS, Named(decode::priority_class, |name| Event::PriorityClass(name, None))),
        feeds.watch(NODE_BOOKING.plural, NODE_BOOKING, Need::IfAllowed, bookings),
        feeds.required(Resource::DISRUPTION_BUDGET, Budgets),
        feeds.watch(QUEUE.plural, QUEUE, Need::IfInstalled, Queues(queues)),
        feeds.watch(FLAVOR.plural, FLAVOR, Need::IfAllowed, flavors),
        feeds.watch(CRON_JOB.plural, CRON_JOB, Need::IfAllowed, Workloads(CRON_JOB)),
    ];
    // The daily totals come first, since they name the runs that they have counted already.
    let runs = feeds.watch(GANG_RUN.plural, GANG_RUN, Need::IfAllowed, runs);
    watches.push(super::folded::load(feeds.api.clone(), feeds.core.clone()).then(|()| runs).boxed());
    for owner in OWNER_KINDS {
        watches.push(feeds.required(owner.resource, Workloads(owner.resource)));
    }
    if autoscalers.watches_requests {
        watches.push(feeds.watch(
            PROVISIONING_REQUEST.plural,
            PROVISIONING_REQUEST,
            Need::IfAllowed,
            super::autoscalers::Requests,
        ));
    }
    for resource in operator_kinds().map(|owner| owner.resource) {
        watches.push(feeds.watch(resource.plural, resource, Need::IfAllowed, Workloads(resource)));
    }
    for (kind, resource) in decode::CLAIM_KINDS {
        watches.push(feeds.watch(resource.plural, resource, Need::IfAllowed, Claims(kind)));
    }
    for dialect in &DIALECTS {
        let (resource, groups) = (dialect.resource, Groups(dialect, cache.clone()));
        watches.push(if dialect.is_own() {
            feeds.required(resource, groups)
        } else {
            let has_versions = Dialect::versions(resource.group()).count() > 1;
            let name = if has_versions { resource.api_version } else { resource.group() };
            feeds.watch(name, resource, Need::IfAllowed, groups)
        });
    }
    for kind in &decode::REFERENT_KINDS {
        watches.push(feeds.watch(kind.resource.plural, kind.resource, Need::IfAllowed, Referents(kind)));
    }
    let mut tasks = tokio::task::JoinSet::from_iter(watches);
    if let Some(Err(error)) = tasks.join_next().await {
        std::panic::resume_unwind(error.into_panic());
    }
}

struct Feeds {
    api: Api,
    core: Arc<CoreHandle>,
    freshness: Arc<Freshness>,
}

impl Feeds {
    fn required(&self, resource: Resource, decoder: impl Decoder<Event> + 'static) -> BoxFuture<'static, ()> {
        self.watch(resource.plural, resource, Need::Always, decoder)
    }

    /// `name` is the watch's label in `muster_cache_age_seconds`.
    fn watch(
        &self,
        name: &'static str,
        resource: Resource,
        need: Need,
        decoder: impl Decoder<Event> + 'static,
    ) -> BoxFuture<'static, ()> {
        let mut states = self.freshness.states();
        let is_of_claims = decode::CLAIM_KINDS.iter().any(|(_, it)| *it == resource);
        let is_dispensable = need == Need::IfAllowed;
        states.feeds.push(FeedState { name, is_dispensable, is_of_claims, heard: None, lost: None });
        let sink =
            FeedSink { index: states.feeds.len() - 1, freshness: self.freshness.clone(), core: self.core.clone() };
        Watch { decoder, path: resource.collection(None), need, api: self.api.clone(), sink }.run().boxed()
    }
}

#[derive(Default)]
pub struct Freshness(Mutex<States>);

#[derive(Default)]
struct States {
    feeds: Vec<FeedState>,
    /// What the core was last told.
    told: Verdict,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Verdict {
    /// The caches have been filled.
    synced: bool,
    stale: bool,
    claims_stale: bool,
}

struct FeedState {
    name: &'static str,
    is_dispensable: bool,
    is_of_claims: bool,
    heard: Option<Instant>,
    /// Since when it has been failing.
    lost: Option<Instant>,
}

impl States {
    fn verdict(&self) -> Verdict {
        let is_given_up =
            |feed: &FeedState| feed.is_dispensable && feed.lost.is_some_and(|at| at.elapsed() >= DISPENSABLE_PATIENCE);
        let lost = || self.feeds.iter().filter(|feed| feed.lost.is_some());
        Verdict {
            synced: self.told.synced || self.feeds.iter().all(|feed| feed.heard.is_some() || is_given_up(feed)),
            stale: lost().any(|feed| !feed.is_dispensable),
            claims_stale: lost().any(|feed| feed.is_of_claims && feed.heard.is_some()),
        }
    }

    /// What the core has yet to be told, which then counts as told.
    fn take_news(&mut self) -> Vec<Event> {
        let new = self.verdict();
        let old = std::mem::replace(&mut self.told, new);
        let news = [
            (old.stale != new.stale).then_some(Event::Stale(new.stale)),
            (old.claims_stale != new.claims_stale).then_some(Event::ClaimsStale(new.claims_stale)),
            (old.synced != new.synced).then_some(Event::Synced),
        ];
        news.into_iter().flatten().collect()
    }
}

impl Freshness {
    fn states(&self) -> std::sync::MutexGuard<'_, States> {
        self.0.lock().expect("a panic ends the process")
    }

    /// How long ago each watch last heard from the API server.
    pub fn ages(&self) -> Vec<(&'static str, Duration)> {
        self.states().feeds.iter().filter_map(|feed| Some((feed.name, feed.heard?.elapsed()))).collect()
    }
}

/// Passes one watch's events to the core, and its health to [`Freshness`].
pub struct FeedSink {
    index: usize,
    freshness: Arc<Freshness>,
    core: Arc<CoreHandle>,
}

impl Sink for FeedSink {
    type Event = Event;

    fn submit(&self, events: Vec<Event>) {
        self.core.submit(events);
    }

    fn heard(&self) {
        self.update(|feed| {
            feed.heard = Some(Instant::now());
            feed.lost = None;
        });
    }

    fn lost(&self) {
        self.update(|feed| feed.lost = feed.lost.or(Some(Instant::now())));
    }
}

impl FeedSink {
    fn update(&self, change: impl FnOnce(&mut FeedState)) {
        let has_news = {
            let mut states = self.freshness.states();
            change(&mut states.feeds[self.index]);
            states.verdict() != states.told
        };
        // The news is taken under the core's lock, so that it arrives in order and a scrape never waits behind it.
        if has_news {
            self.core.submit_latest(|| self.freshness.states().take_news());
        }
    }
}

struct Pods;

impl Decoder<Event> for Pods {
    type Key = Uid;

    fn decode(&self, json: &str) -> serde_json::Result<(Uid, String, Event)> {
        let (version, pod) = decode::pod(json)?;
        Ok((pod.id.uid.clone(), version, Event::Pod(Box::new(pod))))
    }

    fn gone(&self, uid: Uid) -> Event {
        Event::PodGone(uid)
    }
}

/// A kind that the core knows by name.
struct Named(fn(&str) -> serde_json::Result<(Text, String, Event)>, fn(Text) -> Event);

impl Decoder<Event> for Named {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        self.0(json)
    }

    fn gone(&self, name: Text) -> Event {
        self.1(name)
    }
}

struct Budgets;

impl Decoder<Event> for Budgets {
    type Key = (Text, Text);

    fn decode(&self, json: &str) -> serde_json::Result<(Self::Key, String, Event)> {
        decode::budget(json)
    }

    fn gone(&self, (namespace, name): Self::Key) -> Event {
        Event::DisruptionBudget(namespace, name, None)
    }
}

struct Workloads(Resource);

impl Decoder<Event> for Workloads {
    type Key = Uid;

    fn decode(&self, json: &str) -> serde_json::Result<(Uid, String, Event)> {
        let (version, workload) = crate::owners::workload(self.0, json)?;
        Ok((workload.id.uid.clone(), version, Event::Workload(workload)))
    }

    fn gone(&self, uid: Uid) -> Event {
        Event::WorkloadGone(uid)
    }
}

struct Groups(&'static Dialect, Arc<GroupCache>);

impl Decoder<Event> for Groups {
    type Key = (GangKey, Uid);

    fn decode(&self, json: &str) -> serde_json::Result<(Self::Key, String, Event)> {
        let (group, live) = self.0.decode(json)?;
        let version = live.resource_version.clone();
        self.1.update(&group.key, live);
        Ok(((group.key.clone(), group.uid.clone()), version, Event::Group(Box::new(group))))
    }

    fn gone(&self, (key, uid): Self::Key) -> Event {
        self.1.remove(&key, &uid);
        Event::GroupGone(key, uid)
    }
}

struct Queues(Arc<QueueCache>);

impl Decoder<Event> for Queues {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        let raw: RawCustom = serde_json::from_str(json)?;
        let decoded = raw.queue_event();
        let RawCustom { metadata: meta, status, .. } = raw;
        self.0.update(
            meta.name,
            LiveQueue { resource_version: meta.resource_version, generation: meta.generation, status },
        );
        Ok(decoded)
    }

    fn gone(&self, name: Text) -> Event {
        self.0.remove(&name);
        Event::Queue(name, None)
    }
}
