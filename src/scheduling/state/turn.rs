//! What a gang's turn in the queue was earned for. Age and urgency count only for as much as earned them.

use std::hash::BuildHasher;

use chrono::{SubsecRound, TimeDelta};

use super::{ClusterState, Gang, Need};
use crate::scheduling::model::{GangKey, PodInfo, PodPhase, Resources, Set, Shape, Time};

/// How long a gang keeps its age while it is out of the queue, as when a member is being replaced.
const AGE_KEPT: TimeDelta = TimeDelta::minutes(5);

/// The same for a gang that Muster has stopped, whose controller may wait for the old pods to exit.
const AGE_KEPT_WHEN_STOPPED: TimeDelta = TimeDelta::hours(1);

/// A gang's age in the queue.
pub struct Seniority {
    /// In whole seconds, as it is stored.
    pub since: Time,
    /// What it has waited for. Absent after a restart, until it next asks.
    ask: Option<Ask>,
    /// Set while the gang is out of the queue.
    pub lapses: Option<Time>,
}

impl Seniority {
    pub(super) fn restored(since: Time, now: Time) -> Self {
        Self { since, ask: None, lapses: Some(now + AGE_KEPT) }
    }
}

/// An amount of room, and the kinds of node that it is on.
#[derive(Default)]
struct Ask {
    requests: Resources,
    /// Hashes of the rules by which pods choose nodes.
    node_rules: Set<u64>,
}

impl Ask {
    fn of_pods<'a>(pods: impl Iterator<Item = &'a PodInfo> + Clone) -> Self {
        let mut requests = Resources::default();
        pods.clone().for_each(|pod| requests.add(&pod.shape.requests, 1));
        Self { requests, node_rules: node_rules(pods) }
    }

    fn of_need(need: &Need) -> Self {
        let for_roles: usize = need.roles.iter().map(|(_, count)| count).sum();
        let requests = if for_roles > need.count {
            Need { pods: need.pods.clone(), count: for_roles, ..Need::default() }.most_requests()
        } else {
            need.most_requests()
        };
        Self { requests, node_rules: node_rules(need.pods.iter().map(|pod| &**pod)) }
    }

    fn covers(&self, other: &Self) -> bool {
        self.requests.covers(&other.requests) && self.node_rules.is_superset(&other.node_rules)
    }
}

fn node_rules<'a>(pods: impl Iterator<Item = &'a PodInfo>) -> Set<u64> {
    let shapes: Set<_> = pods.map(|pod| &pod.shape).collect();
    let hash = |it: &Shape| rustc_hash::FxBuildHasher.hash_one((&it.node_selector, &it.node_terms, &it.tolerations));
    shapes.into_iter().map(|shape| hash(shape)).collect()
}

impl ClusterState {
    /// For a gang that enters the queue. Its age starts again if it now asks for more, or for other nodes.
    pub fn join_queue(&mut self, key: &GangKey, need: &Need) {
        let (now, ask, ready) = (self.now, Ask::of_need(need), self.ready_time(key, need));
        let wait = self.wait_mut(key);
        wait.ready_since.get_or_insert(ready);
        wait.evicted = None;
        wait.seniority = Some(match wait.seniority.take() {
            None => Seniority { since: ready.trunc_subsecs(0), ask: Some(ask), lapses: None },
            Some(old) if old.ask.as_ref().is_none_or(|earned| earned.covers(&ask)) => {
                Seniority { since: old.since, ask: old.ask.or(Some(ask)), lapses: None }
            }
            Some(_) => Seniority { since: now.trunc_subsecs(0), ask: Some(ask), lapses: None },
        });
    }

    /// For a gang that is neither in the queue nor in an attempt.
    pub fn stay_out_of_queue(&mut self, key: &GangKey) {
        let now = self.now;
        let gang = self.gang_mut(key);
        if let Some(seniority) = &mut gang.run.wait.seniority {
            seniority.lapses.get_or_insert(now + AGE_KEPT);
        }
        if gang.pending().is_empty() {
            gang.run.wait.ready_since = None;
        }
    }

    pub(super) fn forget_lapsed_age(&mut self, key: &GangKey) {
        let now = self.now;
        self.wait_mut(key).seniority.take_if(|seniority| seniority.lapses.is_some_and(|lapses| lapses <= now));
    }

    /// Gives a gang that Muster is about to stop the age at which it was admitted, for the members that it had.
    pub fn restore_age(&mut self, key: &GangKey) {
        let gang = self.gang(key);
        let since = gang.admitted().map(|it| it.waiting_since).or(gang.group.as_ref().map(|group| group.created));
        let Some(since) = since.filter(|_| gang.bound() > 0) else { return };
        let bound: Vec<&PodInfo> = gang.bound_members().map(|uid| &*self.pod(uid).info).collect();
        let mut ask = Ask::of_pods(bound.into_iter().filter(|pod| held_room(pod)).chain(lost_members(gang)));
        if let Some(admitted) = gang.admitted() {
            ask.requests.raise_to(&admitted.requests);
        }
        // Members above the quorum come back too, and may be of other kinds.
        ask.node_rules.extend(node_rules(gang.pending().iter().map(|uid| &*self.pod(uid).info)));
        let lapses = Some(self.now + AGE_KEPT_WHEN_STOPPED);
        self.wait_mut(key).seniority = Some(Seniority { since, ask: Some(ask), lapses });
    }

    /// Whether a gang that is partly bound asks only for what it lacks of the room that it was given.
    pub fn asks_only_for_what_it_lost(&self, gang: &Gang, need: &Need) -> bool {
        let ask = Ask::of_need(need);
        let bound: Vec<&PodInfo> = gang.bound_members().map(|uid| &*self.pod(uid).info).collect();
        let (lost, mut kept) = (Ask::of_pods(lost_members(gang)), Ask::of_pods(bound.iter().copied()));
        // After a restart, or in a commit that was cut short, the missing members were never seen on a node.
        let saw_none_go = gang.run.loss.as_ref().is_none_or(|loss| loss.members.is_empty());
        kept.node_rules.extend(&lost.node_rules);
        if !saw_none_go && !kept.node_rules.is_superset(&ask.node_rules) {
            return false;
        }
        kept.requests.add(&ask.requests, 1);
        lost.requests.covers(&ask.requests)
            || match gang.admitted() {
                Some(admitted) => admitted.requests.covers(&kept.requests),
                None => saw_none_go && bound.iter().any(|pod| pod.stamp.is_some()),
            }
    }

    /// Now, unless the members were all there when this process started: a wait that began earlier then goes on.
    fn ready_time(&self, key: &GangKey, need: &Need) -> Time {
        let is_inherited = need.pods.iter().all(|pod| self.pod(&pod.id.uid).first_seen <= self.synced_at());
        let newest = need.pods.iter().map(|pod| pod.created).chain(self.group(key).map(|group| group.created)).max();
        newest.filter(|_| is_inherited).unwrap_or(self.now).min(self.now)
    }
}

fn lost_members(gang: &Gang) -> impl Iterator<Item = &PodInfo> + Clone {
    gang.run.loss.iter().flat_map(|loss| &loss.members).map(|pod| &**pod).filter(|pod| held_room(pod))
}

/// A pod that was created on its node has had no room there until the kubelet has let it run.
fn held_room(pod: &PodInfo) -> bool {
    pod.stamp.is_some() || pod.phase == PodPhase::Running
}
