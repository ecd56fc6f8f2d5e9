//! Copies of the core's state. However many people look, the core's lock is taken briefly and seldom.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::words::natural;
use crate::podgroups;
use crate::runtime::journal::Entry;
use crate::runtime::{CoreHandle, LeaderState};
use crate::scheduling::model::{GangKey, Map, Time};
use crate::scheduling::{GangSummary, MemberSummary, Overview, Reason};

/// A copy serves for this long, and for at least [`REST`] times as long as it took to make.
const FRESH: Duration = Duration::from_secs(1);
const REST: u32 = 20;

/// Gangs copied before the lock is given back.
const BATCH: usize = 64;

pub struct Picture {
    pub now: Time,
    /// With its nodes by domain and name, and its queues in the order of their tree.
    pub cluster: Overview,
    /// Those in the line first, in their turn; then those that wait for something other than room, oldest first.
    pub waiting: Vec<Waiting>,
    /// Oldest first.
    pub running: Vec<GangSummary>,
}

pub struct Waiting {
    pub turn: Option<usize>,
    pub gang: GangSummary,
}

pub struct Portrait {
    pub now: Time,
    pub gang: GangSummary,
    pub members: Vec<MemberSummary>,
    pub history: Vec<Entry>,
}

/// A copy, and the time until which it serves.
type Kept<T> = (Instant, Arc<T>);

#[derive(Default)]
pub struct Pictures {
    cluster: Arc<tokio::sync::Mutex<Option<Kept<Picture>>>>,
    gangs: Mutex<Map<GangKey, Kept<Portrait>>>,
}

impl Pictures {
    pub async fn of_cluster(&self, core: Arc<CoreHandle>) -> Arc<Picture> {
        let mut kept = self.cluster.clone().lock_owned().await;
        if let Some((_, picture)) = kept.as_ref().filter(|(until, _)| Instant::now() < *until) {
            return picture.clone();
        }
        // The guard goes along, so a viewer who hangs up does not let a second copy begin.
        let copy = tokio::task::spawn_blocking(move || {
            let began = Instant::now();
            let picture = Arc::new(Picture::take(&core));
            *kept = Some((Instant::now() + FRESH.max(began.elapsed() * REST), picture.clone()));
            picture
        });
        copy.await.expect("a panic ends the process")
    }

    pub fn of_gang(&self, leader_state: &LeaderState, key: GangKey) -> Option<Arc<Portrait>> {
        let (mut kept, began) = (self.gangs.lock().expect("a panic ends the process"), Instant::now());
        kept.retain(|_, (until, _)| began < *until);
        if let Some((_, portrait)) = kept.get(&key) {
            return Some(portrait.clone());
        }
        let (gang, mut members, now) =
            leader_state.core.with(|core, now| Some((core.gang_summary(&key)?, core.member_summaries(&key), now)))?;
        members.sort_by_cached_key(|member| natural(&member.name));
        let portrait = Arc::new(Portrait { now, gang, members, history: leader_state.journal.of(&key) });
        kept.insert(key, (began + FRESH, portrait.clone()));
        Some(portrait)
    }
}

impl Picture {
    pub fn take(core: &CoreHandle) -> Self {
        let mut cluster = core.with(|core, _| core.overview());
        let copy = |keys: Vec<GangKey>| {
            let mut gangs = Vec::with_capacity(keys.len());
            for batch in keys.chunks(BATCH) {
                // The lock is not fair, so whoever waits for it needs a moment to take it.
                std::thread::sleep(Duration::from_micros(50));
                core.with(|core, _| gangs.extend(batch.iter().filter_map(|key| core.gang_summary(key))));
            }
            gangs
        };
        let (line, others) = (copy(std::mem::take(&mut cluster.line)), copy(std::mem::take(&mut cluster.others)));
        let (mut running, mut outside): (Vec<_>, Vec<_>) =
            others.into_iter().filter(|gang| !has_ended(gang)).partition(|gang| gang.view.quorum);
        running.sort_by_cached_key(|gang| (gang.view.history.started, gang.key.clone()));
        outside.sort_by_cached_key(|gang| (gang.since, gang.key.clone()));
        let line = line.into_iter().zip(1..).map(|(gang, turn)| Waiting { turn: Some(turn), gang });
        let waiting = line.chain(outside.into_iter().map(|gang| Waiting { turn: None, gang })).collect();
        cluster.nodes.sort_by_cached_key(|node| (node.domain.as_deref().map(natural), natural(&node.name)));
        cluster.queues.sort_by_cached_key(|(name, queue)| (queue.path.is_empty(), queue.path.clone(), name.clone()));
        Self { now: core.now(), cluster, waiting, running }
    }
}

pub fn has_ended(gang: &GangSummary) -> bool {
    podgroups::has_ended(gang.view.phase, gang.view.bound, gang.view.reason.as_ref().map(Reason::code))
}
