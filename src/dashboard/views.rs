//! Copies of the core's state. However many people look, the core's lock is taken briefly and seldom.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::words::natural;
use crate::podgroups;
use crate::runtime::journal::Entry;
use crate::runtime::{CoreHandle, EndedRun, LeaderState, RecentRuns};
use crate::scheduling::model::{GangKey, Map, Time};
use crate::scheduling::{Core, GangSummary, MemberSummary, Overview, PartView, PodOwner, Reason};

/// A copy serves for this long, and for at least [`REST`] times as long as it took to make.
const FRESH: Duration = Duration::from_secs(1);
const REST: u32 = 20;

/// Gangs copied before the lock is given back.
const BATCH: usize = 64;

/// What the front page and the pages of nodes show.
pub struct ClusterView {
    pub now: Time,
    /// With its nodes by domain and name, and its queues in the order of their tree.
    pub cluster: Overview,
    /// Those in the line first, in their turn; then those that wait for something other than room, oldest first.
    pub waiting: Vec<Waiting>,
    /// Oldest first.
    pub running: Vec<GangSummary>,
    /// Those whose PodGroup is still there.
    pub ended: Vec<GangSummary>,
    /// Newest first.
    pub runs: Vec<Arc<EndedRun>>,
    /// Runs that ended before this are left out.
    pub horizon: Option<Time>,
}

/// A gang, or those pods of one gang or controller that wait alone. The first of them gives the turn and the reason.
pub struct Waiting {
    pub turn: Option<usize>,
    pub gang: GangSummary,
}

/// What one gang's page shows.
pub struct GangDetail {
    pub now: Time,
    pub gang: GangSummary,
    pub members: Vec<MemberSummary>,
    pub parts: Vec<PartView>,
    pub history: Vec<Entry>,
}

/// A copy, and the time until which it serves.
type Cached<T> = (Instant, Arc<T>);

#[derive(Default)]
pub struct ViewCache {
    cluster: Arc<tokio::sync::Mutex<Option<Cached<ClusterView>>>>,
    gangs: Mutex<Map<GangKey, Cached<GangDetail>>>,
}

impl ViewCache {
    pub async fn of_cluster(&self, core: Arc<CoreHandle>, runs: RecentRuns) -> Arc<ClusterView> {
        let mut cached = self.cluster.clone().lock_owned().await;
        if let Some((_, view)) = cached.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return view.clone();
        }
        // The task owns the guard, so a second copy cannot begin even if this viewer hangs up.
        let copy = tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            let view = Arc::new(ClusterView::take(&core, &runs));
            *cached = Some((Instant::now() + FRESH.max(began.elapsed() * REST), view.clone()));
            view
        });
        copy.await.expect("a panic ends the process")
    }

    pub fn of_gang(&self, leader_state: &LeaderState, key: GangKey) -> Option<Arc<GangDetail>> {
        let (mut cached, began) = (self.gangs.lock().expect("a panic ends the process"), Instant::now());
        cached.retain(|_, (until, _)| began < *until);
        if let Some((_, detail)) = cached.get(&key) {
            return Some(detail.clone());
        }
        let (gang, mut members, now) = leader_state
            .core
            .with(|core, now| Some((core.views().gang_summary(&key)?, core.views().member_summaries(&key), now)))?;
        members.sort_by_cached_key(|member| natural(&member.name));
        let parts = leader_state.core.with(|core, _| core.views().parts(&key));
        let detail = Arc::new(GangDetail { now, gang, members, parts, history: leader_state.journal.of(&key) });
        cached.insert(key, (began + FRESH, detail.clone()));
        Some(detail)
    }
}

impl ClusterView {
    pub fn take(core: &CoreHandle, runs: &RecentRuns) -> Self {
        let mut cluster = core.with(|core, _| core.views().overview());
        let copy = |keys: Vec<GangKey>, summary: fn(&Core, &GangKey) -> Option<GangSummary>| {
            let mut gangs = Vec::with_capacity(keys.len());
            for batch in keys.chunks(BATCH) {
                // The lock is not fair, so whoever waits for it needs a moment to take it.
                std::thread::sleep(Duration::from_micros(50));
                core.with(|core, _| gangs.extend(batch.iter().filter_map(|key| summary(core, key))));
            }
            gangs
        };
        let line = copy(std::mem::take(&mut cluster.line), |core, key| core.views().summary_in_line(key));
        let others = copy(std::mem::take(&mut cluster.others), |core, key| core.views().gang_summary(key));
        let (ended, others): (Vec<_>, Vec<_>) = others.into_iter().partition(has_ended);
        let (mut running, mut outside): (Vec<_>, Vec<_>) = others.into_iter().partition(|gang| gang.view.quorum);
        running.sort_by_cached_key(|gang| (gang.view.history.started, gang.key.clone()));
        outside.sort_by_cached_key(|gang| (gang.since, gang.key.clone()));
        let line = line.into_iter().zip(1..).map(|(gang, turn)| Waiting { turn: Some(turn), gang });
        let waiting = fold_pods(line.chain(outside.into_iter().map(|gang| Waiting { turn: None, gang })));
        cluster.nodes.sort_by_cached_key(|node| (node.domain.as_deref().map(natural), natural(&node.name)));
        cluster
            .queues
            .sort_by_cached_key(|(name, view)| (view.queue.path.is_empty(), view.queue.path.clone(), name.clone()));
        let (runs, horizon) = runs.all();
        Self { now: core.now(), cluster, waiting, running, ended, runs, horizon }
    }

    pub fn turn_of(&self, key: &GangKey) -> Option<usize> {
        self.waiting.iter().find(|it| it.gang.key == *key)?.turn
    }

    /// Newest first.
    pub fn runs_of<'a>(&'a self, namespace: &'a str, gang: &'a str) -> impl Iterator<Item = &'a EndedRun> {
        self.runs.iter().map(|run| &**run).filter(move |run| *run.gang == *gang && *run.namespace == *namespace)
    }

    /// When its present wait began.
    pub fn waiting_since(&self, gang: &GangSummary) -> Option<Time> {
        gang.since.or_else(|| Some(self.runs_of(&gang.key.namespace, &gang.key.name).next()?.ended))
    }
}

fn fold_pods(all: impl Iterator<Item = Waiting>) -> Vec<Waiting> {
    let (mut rows, mut row_of) = (Vec::<Waiting>::new(), Map::default());
    for waiting in all {
        let gang = &waiting.gang;
        let owner = gang.pod_of.clone().filter(|owner| *owner != PodOwner::Nobody);
        let key = owner.map(|owner| (gang.key.namespace.clone(), gang.view.queue.clone(), owner));
        let row = key.map_or(rows.len(), |key| *row_of.entry(key).or_insert(rows.len()));
        match rows.get_mut(row) {
            Some(Waiting { gang: first, .. }) => {
                first.members += gang.members;
                first.asks.add(&gang.asks, 1);
                first.has_reservation |= gang.has_reservation;
            }
            None => rows.push(waiting),
        }
    }
    rows
}

pub fn has_ended(gang: &GangSummary) -> bool {
    podgroups::has_ended(gang.view.phase, gang.view.bound, gang.view.reason.as_ref().map(Reason::code))
}
