//! Keeps each PodGroup's status and events in step with the core, off the path of any bind.
//!
//! A change waits a moment, so that a phase that lasts milliseconds is never written, and nothing is written unless it
//! differs from what the API server has.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tracing::{info, warn};

use super::Adoption;
use super::ownership::StatusOwnership;
use super::status::{self, Change};
use super::throttle::EventThrottle;
use crate::decode::{Dialect, LiveStatus, Project};
use crate::k8s::events::Level;
use crate::k8s::{Api, ApiError, Backoff};
use crate::runtime::journal::{Entry, Journal};
use crate::runtime::{CoreHandle, GroupCache, Recorder};
use crate::scheduling::model::{GangKey, Map, Phase, Set, Time, Uid};
use crate::scheduling::{GangView, Timers};

const TICK: Duration = Duration::from_millis(50);
const SETTLE: chrono::TimeDelta = chrono::TimeDelta::milliseconds(200);
const RETRY: chrono::TimeDelta = chrono::TimeDelta::seconds(1);

/// Status writes in flight. While binds are under way there is one per tick.
const CONCURRENCY: usize = 8;

pub struct Reconciler {
    api: Api,
    core: Arc<CoreHandle>,
    cache: Arc<GroupCache>,
    recorder: Recorder,
    pub journal: Arc<Journal>,
    ownership: StatusOwnership,
    due: Timers<GangKey>,
    /// Groups whose status is behind only in detail. One is written per tick, so a busy queue cannot flood the server.
    details: VecDeque<GangKey>,
    /// The keys in `details`, so that none is there twice.
    in_details: Set<GangKey>,
    throttle: EventThrottle<GangKey>,
    /// Gangs whose pods' events are being held back, and until when.
    throttled: Timers<GangKey>,
    writes: JoinSet<Written>,
    writing: Set<GangKey>,
    /// The groups whose last write failed.
    failing: Map<GangKey, Backoff>,
}

struct Written {
    key: GangKey,
    patch: Value,
    result: Result<(), ApiError>,
}

impl Reconciler {
    pub fn new(
        api: Api,
        core: Arc<CoreHandle>,
        cache: Arc<GroupCache>,
        recorder: Recorder,
        adopted: Vec<Adoption>,
    ) -> Self {
        Self {
            api,
            core,
            cache,
            recorder,
            journal: Arc::default(),
            ownership: StatusOwnership::new(adopted),
            due: Timers::default(),
            details: VecDeque::new(),
            in_details: Set::default(),
            throttle: EventThrottle::default(),
            throttled: Timers::default(),
            writes: JoinSet::new(),
            writing: Set::default(),
            failing: Map::default(),
        }
    }

    pub async fn run(&mut self) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let ticked = tokio::select! {
                _ = ticks.tick() => true,
                Some(Ok(written)) = self.writes.join_next() => {
                    self.written(written);
                    false
                }
            };
            let (changed, binding, now) =
                self.core.with(|core, now| (core.take_changed(), core.views().is_committing(), now));
            let throttled = std::iter::from_fn(|| self.throttled.pop(now));
            for key in changed.into_iter().chain(throttled) {
                self.due.ensure(key, now + SETTLE);
            }
            let limit = if binding { usize::from(ticked) } else { CONCURRENCY };
            while self.writes.len() < limit
                && let Some(key) = self.due.pop(now)
            {
                self.reconcile(key, now, false);
            }
            while ticked
                && self.writes.is_empty()
                && let Some(key) = self.details.pop_front()
            {
                self.in_details.remove(&key);
                self.reconcile(key, now, true);
            }
        }
    }

    /// Writes what is still unwritten, so that the next leader finds it.
    pub async fn flush(&mut self) {
        let (changed, now) = self.core.with(|core, now| (core.take_changed(), now));
        for key in changed {
            self.due.ensure(key, now);
        }
        loop {
            while self.writes.len() < CONCURRENCY
                && let Some(key) = self.due.pop(now + SETTLE)
            {
                self.writing.remove(&key);
                self.reconcile(key, now, false);
            }
            if self.writes.join_next().await.is_none() {
                return;
            }
        }
    }

    fn written(&mut self, Written { key, patch, result }: Written) {
        self.writing.remove(&key);
        if result.is_ok() {
            self.failing.remove(&key);
        } else {
            self.failing.entry(key.clone()).or_default().record(&patch, &result);
            self.ownership.expect(&key, None);
            self.due.ensure(key, self.core.now() + RETRY);
        }
    }

    fn reconcile(&mut self, key: GangKey, now: Time, with_details: bool) {
        if self.writing.contains(&key) {
            return self.due.ensure(key, now + SETTLE);
        }
        let Some(view) = self.core.with(|core, _| core.views().gang(&key)) else {
            self.throttle.forget(&key);
            self.ownership.forget(&key);
            self.journal.forget(&key);
            self.failing.remove(&key);
            return self.throttled.set(key, None);
        };
        self.record_pod_events(&key, &view, now);
        let dialect = Dialect::of(&key);
        if dialect.is_own() || view.ours > 0 {
            let (_, reason, message) = status::verdict(&view);
            let group = view.group.as_ref().map(|(uid, _)| uid.clone());
            self.journal.add(&key, group, Entry { at: now, phase: view.phase, reason, message, flaps: 0 });
        }
        let same_object = |uid: &Uid| view.group.as_ref().is_some_and(|(known, _)| known == uid);
        let Some(live) = self.cache.get(&key).filter(|live| same_object(&live.uid)) else { return };
        if !self.ownership.may_write(&key, &view, &live) {
            return;
        }
        let status = status::render(live.dialect, &view, &live.status, now);
        match status::compare(&live.status, &status) {
            Change::None => {}
            Change::Detail if !with_details => {
                if self.in_details.insert(key.clone()) {
                    self.details.push_back(key);
                }
            }
            change => self.write(key, live, status, (change == Change::Transition).then_some(view)),
        }
    }

    fn record_pod_events(&mut self, key: &GangKey, view: &GangView, now: Time) {
        let reason = view.reason.as_ref().filter(|_| view.waiting > 0);
        match (self.throttle.due(key, reason, &view.untold, Instant::now()), reason) {
            (Ok(pods), Some(reason)) => {
                for pod in pods {
                    self.recorder.about_pod(pod, reason.code(), format!("gang {key}: {reason}"));
                }
            }
            (Ok(_), None) => {}
            (Err(later), _) => self.throttled.set(key.clone(), Some(now + (later - Instant::now()))),
        }
    }

    fn write(&mut self, key: GangKey, live: LiveStatus, status: Value, transition: Option<GangView>) {
        let LiveStatus { dialect, uid, resource_version, .. } = live;
        let mut patch = json!({ "metadata": { "uid": &*uid.0 }, "status": status });
        // Their controllers write conditions to the same list, and Grove lifts its gates by one of them.
        if matches!(dialect.project, Project::Kai | Project::Grove | Project::Kubernetes(_)) {
            patch["metadata"]["resourceVersion"] = resource_version.into();
        }
        if let Some(withheld) = self.failing.get(&key).and_then(|backoff| backoff.withholds(&patch)) {
            // A status that is refused for good waits for the gang's next change.
            if let Some(wait) = withheld.wait {
                self.due.ensure(key, self.core.now() + wait + SETTLE);
            }
            return;
        }
        let (api, cache, recorder) = (self.api.clone(), self.cache.clone(), self.recorder.clone());
        self.writing.insert(key.clone());
        self.ownership.expect(&key, Some(&status));
        self.writes.spawn(async move {
            let mut result = api.merge("status", &format!("{}/status", dialect.path(&key)), &patch).await;
            if !dialect.is_own() && result.as_ref().is_err_and(|error| error.code() == Some(404)) {
                // Some releases of those CRDs have no status subresource.
                result = api.merge("status", &dialect.path(&key), &patch).await;
            }
            match &result {
                Ok(body) => {
                    if let Ok((_, written)) = dialect.decode(body) {
                        cache.advance(&key, &written);
                    }
                    if let Some(view) = &transition {
                        record_transition(&recorder, &key, &uid, view);
                    }
                }
                Err(error) if error.code() == Some(404) || error.is_conflict() => {}
                Err(error) => warn!(gang = %key, %error, "cannot write a PodGroup's status"),
            }
            Written { key, patch, result: result.map(drop) }
        });
    }
}

fn record_transition(recorder: &Recorder, key: &GangKey, uid: &Uid, view: &GangView) {
    let (scheduled, reason, message) = status::verdict(view);
    info!(gang = %key, phase = view.phase.name(), reason, detail = message, "gang changed");
    if let Some(down) = view.down.as_ref().filter(|_| scheduled) {
        return recorder.about_group(key, uid, Level::Warning, down.outage.code(), down.to_string());
    }
    let waiting = !scheduled && matches!(view.phase, Phase::Pending | Phase::Scheduling);
    let routine = scheduled
        || ["WaitingForMembers", "WaitingForLaterMembers", "Starting", "Queued", "Provisioning", "Held", "Suspended"]
            .contains(&reason);
    let is_warning = !routine || matches!(view.phase, Phase::Unknown | Phase::Failed);
    let level = if is_warning { Level::Warning } else { Level::Normal };
    let event_reason = if waiting && reason != "Starting" { reason } else { view.phase.name() };
    recorder.about_group(key, uid, level, event_reason, message);
}
