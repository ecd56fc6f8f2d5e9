//! Following each run of a gang from its first bound member to its last, for the records. It decides nothing.
//!
//! A run is the members whose marks give one [`RunId`], and only what the watch shows of them counts.
//!
//! | File | Job |
//! |---|---|
//! | this one | which runs are open, and when one is over |
//! | `tally` | one run's members coming and going, and the outcome that follows |
//! | `fate` | why one member left |
//! | `recovery` | the runs that an earlier process left, from its journal and from the pods |

mod fate;
mod recovery;
mod tally;

use std::collections::BTreeSet;

use chrono::{SubsecRound, TimeDelta};

use super::model::{Fate, GangKey, InheritedRuns, Map, PodInfo, RunId, RunNews, Shape, Shared, Time, Uid};
use super::state::{Assignment, Attempt, Change, ClusterState, Pod};
use tally::Tally;

/// How long an ended run stays open, since its workload's outcome comes through another watch than its pods.
const LINGER: TimeDelta = TimeDelta::seconds(1);

/// It does nothing until it has been given what earlier processes left, which only a leader does.
#[derive(Default)]
pub struct Runs {
    /// Kept until the first lists are in.
    inherited: Option<InheritedRuns>,
    /// As [`RunNews::through`]. Absent while no runs are followed.
    through: Option<Time>,
    /// The latest start of any run.
    latest: Option<Time>,
    open: Map<RunId, Tally>,
    /// The open runs that have no member left.
    emptied: BTreeSet<RunId>,
    changed: BTreeSet<RunId>,
    members: Map<Uid, Member>,
    /// Members whose Binding the watch has yet to show, each with the run that it would put them in.
    awaited: Map<Uid, RunId>,
}

struct Member {
    run: RunId,
    shape: Shared<Shape>,
    /// Why Muster is removing it, which the state forgets with the pod.
    removal: Option<Box<Fate>>,
}

impl Runs {
    pub fn inherit(&mut self, state: &ClusterState, inherited: InheritedRuns) {
        self.inherited = Some(inherited);
        self.begin_once_synced(state);
    }

    pub fn begin_once_synced(&mut self, state: &ClusterState) {
        let Some(inherited) = self.inherited.take_if(|_| state.is_synced()) else { return };
        self.through = Some(inherited.through.unwrap_or(state.now().trunc_subsecs(3)));
        for tally in recovery::recover(state, inherited) {
            self.note(&tally.record.id, tally.is_empty());
            self.open.insert(tally.record.id.clone(), tally);
        }
        for pod in state.pods() {
            match run_of(&pod.info).filter(|_| pod.info.is_live()) {
                Some(run) => drop(self.members.insert(pod.info.id.uid.clone(), Member::of(pod, run))),
                None => self.follow(state, pod),
            }
        }
    }

    pub fn observe(&mut self, state: &ClusterState, change: &Change) {
        match change {
            _ if self.through.is_none() => {}
            Change::Pod(uid) => state.find_pod(uid).into_iter().for_each(|pod| self.follow(state, pod)),
            Change::PodGone(pod) => {
                self.awaited.remove(&pod.id.uid);
                self.leave(state, pod);
            }
            Change::GangGone(_) | Change::NodeChanged(_) | Change::AttemptEnded { .. } => {}
        }
    }

    /// Absent until the runs are followed.
    pub fn take_news(&mut self, state: &ClusterState, now: Time) -> Option<RunNews> {
        let through = self.advance(state, now)?;
        let is_over = |id: &&RunId| self.open[*id].record.ended <= Some(now - LINGER) && !self.may_grow(state, id);
        let over: Vec<RunId> = self.emptied.iter().filter(is_over).cloned().collect();
        let mut closed = Vec::new();
        for id in &over {
            self.emptied.remove(id);
            self.changed.remove(id);
            closed.extend(self.open.remove(id).map(|tally| tally.close(state)));
        }
        if !closed.is_empty() {
            self.open.shrink_to(4 * self.open.len());
            self.members.shrink_to(4 * self.members.len());
        }
        let open = std::mem::take(&mut self.changed).iter().map(|id| self.open[id].record.clone()).collect();
        Some(RunNews { open, closed, through })
    }

    /// Entries in memory.
    #[cfg(test)]
    pub fn count(&self) -> usize {
        self.open.len() + self.members.len() + self.awaited.len()
    }

    fn follow(&mut self, state: &ClusterState, pod: &Pod) {
        let uid = &pod.info.id.uid;
        let was_awaited = self.awaited.remove(uid).is_some();
        let Some(run) = run_of(&pod.info) else {
            if let Some(admitted) = pod.admitted().filter(|_| pod.is_assigned_and(Assignment::is_committed)) {
                self.awaited.insert(uid.clone(), RunId::of(&pod.info, admitted));
            }
            return;
        };
        match self.members.get_mut(uid) {
            Some(member) => member.removal = fate::of_removal(pod).map(Box::new),
            // After a broken watch, the first sight of a bound member may be that of its end.
            None if pod.info.is_live() || was_awaited => {
                let tally = self.open.entry(run.clone()).or_insert_with(|| Tally::begin(state, &run, &pod.info));
                tally.join_at(&pod.info, state.now());
                self.note(&run, false);
                self.members.insert(uid.clone(), Member::of(pod, run));
            }
            None => {}
        }
        if !pod.info.is_live() {
            self.leave(state, &pod.info);
        }
    }

    fn leave(&mut self, state: &ClusterState, pod: &PodInfo) {
        let Some(Member { run, shape, removal }) = self.members.remove(&pod.id.uid) else { return };
        let tally = self.open.get_mut(&run).expect("a run is open while it has a member");
        tally.give_back(&shape.requests, state.now());
        tally.leave(state, fate::of_member(pod, removal.map(|it| *it)), state.now());
        let is_empty = tally.is_empty();
        self.note(&run, is_empty);
    }

    fn note(&mut self, run: &RunId, is_empty: bool) {
        self.latest = self.latest.max(Some(run.started));
        self.changed.insert(run.clone());
        if is_empty {
            self.emptied.insert(run.clone());
        } else {
            self.emptied.remove(run);
        }
    }

    /// Whether a Binding has been sent, or may yet be, that puts a member in this run.
    fn may_grow(&self, state: &ClusterState, run: &RunId) -> bool {
        let hands_on = |key: &GangKey| {
            let gang = state.find_gang(key)?;
            let mut marks = gang.admitted().into_iter().chain(gang.attempt().and_then(Attempt::admitted));
            Some(marks.any(|it| it.resumed.unwrap_or(it.started) == run.started))
        };
        hands_on(&run.gang) == Some(true) || self.awaited.values().any(|awaited| awaited == run)
    }

    /// Moves `through` just past the latest run, but not past one that may still show. So it rests while runs do.
    fn advance(&mut self, state: &ClusterState, now: Time) -> Option<Time> {
        let through = self.through?;
        let Some(latest) = self.latest.filter(|latest| through <= *latest && through < now) else {
            return Some(through);
        };
        let attempts = state.gangs().filter_map(|(_, gang)| Time::from_timestamp_millis(gang.attempt()?.id()));
        let unseen = self.awaited.values().filter(|run| !self.open.contains_key(run)).map(|run| run.started);
        let most = (latest + TimeDelta::milliseconds(1)).min(now.trunc_subsecs(3));
        self.through = Some(attempts.chain(unseen).fold(most, Time::min).max(through));
        self.through
    }
}

impl Member {
    fn of(pod: &Pod, run: RunId) -> Self {
        Self { run, shape: pod.info.shape.clone(), removal: fate::of_removal(pod).map(Box::new) }
    }
}

/// Only Muster's own pods keep their marks, and only once they are bound.
fn run_of(pod: &PodInfo) -> Option<RunId> {
    pod.admitted().filter(|_| pod.node.is_some()).map(|admitted| RunId::of(pod, admitted))
}
