//! Restart in place: a gang that has lost all its members keeps their places, if its controller will make them again.

use chrono::TimeDelta;

use super::{ClusterState, Gang};
use crate::api::names;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Time, Uid};
use crate::scheduling::outbox::Outbox;

/// How long the places are kept, from when the last member stopped.
const GRACE: TimeDelta = TimeDelta::minutes(2);
/// On top of that, a Job's controller waits this long after one failed pod, doubling with each further one.
const JOB_DELAY: TimeDelta = TimeDelta::seconds(10);
const LONGEST_JOB_DELAY: TimeDelta = TimeDelta::minutes(10);
/// A gang restarts in place at most this often in a row, unless it runs for [`STEADY`] in between.
const IN_A_ROW: u32 = 3;
const STEADY: TimeDelta = TimeDelta::minutes(10);

/// One gang's restarts since it last ran steadily.
#[derive(Default)]
pub struct Restarts {
    count: u32,
}

/// The gangs that may be restarting, which must hear when their workload ends.
#[derive(Default)]
pub struct Restarting(Set<GangKey>);

impl Gang {
    pub fn is_restarting(&self) -> bool {
        self.bound() == 0 && self.run.loss.as_ref().is_some_and(|loss| loss.is_restart)
    }
}

impl ClusterState {
    /// For a gang with a loss and no member bound: whether that loss still stands, as a restart. It does while the
    /// places are kept, and after that while enough new members wait, so that they stay first in line.
    pub(super) fn awaits_restart(&mut self, key: &GangKey) -> bool {
        let (gang, now) = (self.gang(key), self.now);
        let Some(loss) = &gang.run.loss else { return false };
        let Some(last) = loss.members.last().filter(|pod| self.will_be_made_again(pod)) else { return false };
        if loss.is_restart {
            let have = gang.pending().len() + gang.all_successes() + self.absentees(key).placeholders.len();
            let has_members = gang.spec().is_some_and(|spec| have >= spec.min_member);
            return now < loss.kept_until || has_members;
        }
        // The room was lent for one run, and is the next gang's.
        if gang.run.history.backfilled {
            return false;
        }
        // An FLApp that stays unpaired deletes its pods, so that the app which its peer runs can have their room.
        let is_flapp = last.labels.get(names::WORKLOAD_KIND).is_some_and(|kind| kind.as_bytes() == b"FLApp");
        if is_flapp && loss.members.iter().all(|pod| pod.exit.is_none()) {
            return false;
        }
        let failures = gang.run.history.failures.max(loss.members.len()).min(8);
        let is_job = last.controller().is_some_and(|owner| &*owner.kind == "Job");
        let delay = if is_job { (JOB_DELAY * (1 << (failures - 1))).min(LONGEST_JOB_DELAY) } else { TimeDelta::zero() };
        let whole_since = Time::from_timestamp_millis(gang.run.history.committed).unwrap_or(now);
        let run = &mut self.gang_mut(key).run;
        run.restarts.count = if now - whole_since >= STEADY { 1 } else { run.restarts.count + 1 };
        let Some(loss) = run.loss.as_mut().filter(|_| run.restarts.count <= IN_A_ROW) else { return false };
        (loss.is_restart, loss.kept_until) = (true, now + GRACE + delay);
        loss.grace_ends = loss.kept_until;
        self.begin_restart(key);
        true
    }

    pub(super) fn begin_restart(&mut self, key: &GangKey) {
        self.restarting.0.insert(key.clone());
    }

    pub(super) fn end_restart(&mut self, key: &GangKey) {
        self.restarting.0.remove(key);
    }

    /// After a workload has ended or gone. Its pods may have gone before it, so nothing else leads to their gang.
    pub(super) fn review_restarts(&self, out: &mut Outbox) {
        self.restarting.0.iter().for_each(|key| out.mark_dirty(key));
    }

    /// For each waiting member, the place that was kept for it, or else the node of a lost one like it.
    pub fn former_places(&self, key: &GangKey) -> Map<Uid, NodeId> {
        let gang = self.gang(key);
        if gang.keeps_later_places() {
            return self.later_places(key);
        }
        let Some(loss) = &gang.run.loss else { return Map::default() };
        let order = |pod: &&PodInfo| (pod.id.name.len(), pod.id.name.clone());
        let mut lost: Vec<&PodInfo> = loss.members.iter().map(|pod| &**pod).collect();
        lost.sort_by_cached_key(order);
        let mut places: Map<_, Vec<NodeId>> = Map::default();
        for pod in lost.into_iter().rev() {
            let node = pod.node.as_ref().and_then(|node| self.ledger.find(node));
            places.entry((&pod.role, &pod.shape.requests)).or_default().extend(node);
        }
        let mut waiting: Vec<&PodInfo> = gang.pending().iter().map(|uid| &*self.pod(uid).info).collect();
        waiting.sort_by_cached_key(order);
        waiting.extend(self.absentees(key).placeholders.into_iter().map(|pod| &**pod));
        let placed = waiting
            .into_iter()
            .filter_map(|pod| Some((pod.id.uid.clone(), places.get_mut(&(&pod.role, &pod.shape.requests))?.pop()?)));
        placed.collect()
    }

    /// One of Muster's own kinds marks its PodGroup when it ends, and deletes it when it is suspended.
    fn will_be_made_again(&self, pod: &PodInfo) -> bool {
        let disruption = pod.exit.as_ref().and_then(|exit| exit.disruption.as_ref());
        // The room of kube-scheduler's victims is the preemptor's.
        if disruption.is_some_and(|(reason, _)| &**reason == "PreemptionByScheduler") {
            return false;
        }
        match pod.controller() {
            _ if let Some(owner) = &pod.credited_to => self.owners.replaces(owner, pod),
            Some(owner) if owner.can_declare() => self.owners.is_active(&owner.uid),
            owner => owner.is_some() && pod.labels.get(names::WORKLOAD_KIND).is_some(),
        }
    }
}
