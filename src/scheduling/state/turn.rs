//! What a gang's turn in the queue was earned for. Age and urgency count only for as much as earned them.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use chrono::{SubsecRound, TimeDelta};
use rustc_hash::FxBuildHasher;

use super::{ClusterState, Gang, Need, Placement};
use crate::scheduling::model::{GangKey, PodInfo, PodPhase, Resources, Set, Shape, Time};

/// How long a gang keeps its age while it is out of the queue, as when a member is being replaced.
const AGE_KEPT: TimeDelta = TimeDelta::minutes(5);

/// The same for a gang that Muster has evicted, whose controller may wait for the old pods to exit.
const AGE_KEPT_WHEN_EVICTED: TimeDelta = TimeDelta::hours(1);

/// For this long after the first lists, a gang that becomes ready is taken to have been ready before.
const START_UP: TimeDelta = TimeDelta::seconds(10);

/// How long a gang waits before its age counts in a queue that takes the shortest first.
pub const PATIENCE: TimeDelta = TimeDelta::days(1);

/// A gang's age in the queue.
pub struct Seniority {
    /// In whole seconds, as it is stored.
    pub since: Time,
    /// When it entered the queue. That is later than `since` if it has been evicted, and absent until it is back.
    pub entered: Option<Time>,
    /// What it has waited for. Absent after a restart, until it next asks.
    ask: Option<Ask>,
    /// A hash of exactly what it needed when it last entered the queue.
    need: u64,
    /// That need had no prospect of being met, so the wait has earned nothing for any other.
    was_hopeless: bool,
    /// Set while the gang is out of the queue.
    pub lapses: Option<Time>,
}

impl Seniority {
    pub(super) fn restored(since: Time, now: Time) -> Self {
        Self { since, entered: None, ask: None, need: 0, was_hopeless: false, lapses: Some(now + AGE_KEPT) }
    }

    fn counts_for(&self, ask: &Ask, need: u64) -> bool {
        self.ask.as_ref().is_none_or(|earned| earned.covers(ask)) && (!self.was_hopeless || self.need == need)
    }
}

/// An amount of room, and the kinds of node that it is on.
#[derive(Default)]
pub(super) struct Ask {
    requests: Resources,
    /// Hashes of the rules by which pods choose nodes.
    node_rules: Set<u64>,
}

impl Ask {
    fn of_pods(pods: &[&PodInfo]) -> Self {
        let mut requests = Resources::default();
        pods.iter().for_each(|pod| requests.add(&pod.shape.requests, 1));
        Self { requests, node_rules: node_rules(pods.iter().copied()) }
    }

    fn of_need(need: &Need) -> Self {
        let for_roles: usize = need.roles.iter().map(|(_, count)| count).sum();
        let requests = if for_roles > need.count && need.parts.is_none() {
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
    // A template lacks the tolerations that the API server adds, so its rules are never those of a pod.
    let shapes: Set<_> = pods.filter(|pod| !pod.is_placeholder()).map(|pod| &pod.shape).collect();
    let hash = |it: &Shape| FxBuildHasher.hash_one((&it.node_selector, &it.node_terms, &it.tolerations));
    shapes.into_iter().map(|shape| hash(shape)).collect()
}

fn hash_of(need: &Need) -> u64 {
    let shapes: BTreeSet<u64> = need.pods.iter().map(|pod| FxBuildHasher.hash_one(&pod.shape)).collect();
    FxBuildHasher.hash_one((shapes, need.count, &need.roles, &need.min_resources, &need.topology))
}

impl ClusterState {
    /// For a gang that enters the queue. Its age starts again if it now asks for more, or for other nodes.
    pub fn join_queue(&mut self, key: &GangKey, need: &Need) {
        let (now, ask, ready) = (self.now, Ask::of_need(need), self.ready_time(key, need));
        let need = hash_of(need);
        let wait = self.wait_mut(key);
        wait.ready_since.get_or_insert(ready);
        wait.evicted = None;
        let entered = wait.seniority.as_ref().and_then(|old| old.entered).or(Some(ready));
        let (since, ask) = match wait.seniority.take() {
            None => (ready, ask),
            Some(old) if old.counts_for(&ask, need) => (old.since, old.ask.unwrap_or(ask)),
            Some(_) => (now, ask),
        };
        let since = since.trunc_subsecs(0);
        wait.seniority = Some(Seniority { since, entered, ask: Some(ask), need, was_hopeless: false, lapses: None });
    }

    /// For a gang in the queue that the end of finite work would not let start.
    pub fn note_hopeless_wait(&mut self, key: &GangKey) {
        if let Some(seniority) = &mut self.wait_mut(key).seniority {
            seniority.was_hopeless = true;
        }
    }

    /// Whether a new plan for the gang's attempt takes no more than the gang was admitted for.
    pub fn stays_within_admission(&self, key: &GangKey, placement: &Placement) -> bool {
        let gang = self.gang(key);
        gang.attempt().is_some_and(|attempt| attempt.ask.covers(&self.ask_with(gang, placement)))
    }

    /// What an attempt with this placement is admitted for. Any member that waits now may take another's place.
    pub(super) fn admitted_ask(&self, key: &GangKey, placement: &Placement) -> Ask {
        let gang = self.gang(key);
        let mut ask = self.ask_with(gang, placement);
        ask.node_rules.extend(node_rules(gang.pending().iter().map(|uid| &*self.pod(uid).info)));
        ask
    }

    fn ask_with(&self, gang: &Gang, placement: &Placement) -> Ask {
        let members = placement.iter().map(|(uid, _)| uid).chain(gang.bound_members());
        Ask::of_pods(&members.map(|uid| &*self.pod(uid).info).collect::<Vec<_>>())
    }

    /// For a gang that is neither in the queue nor in an attempt.
    pub fn stay_out_of_queue(&mut self, key: &GangKey) {
        let now = self.now;
        let gang = self.gang_mut(key);
        if let Some(seniority) = &mut gang.run.wait.seniority {
            seniority.lapses.get_or_insert(now + AGE_KEPT);
        }
        if gang.pending().is_empty() {
            (gang.run.wait.ready_since, gang.run.wait.first_estimate) = (None, None);
        }
    }

    pub(super) fn forget_lapsed_age(&mut self, key: &GangKey) {
        let now = self.now;
        self.wait_mut(key).seniority.take_if(|seniority| seniority.lapses.is_some_and(|lapses| lapses <= now));
    }

    /// Gives a gang that Muster is about to evict the age at which it was admitted, for the members that it had.
    pub fn restore_age(&mut self, key: &GangKey) {
        let gang = self.gang(key);
        let since = gang.admitted().map(|it| it.waiting_since).or(gang.group.as_ref().map(|group| group.created));
        let Some(since) = since.filter(|_| gang.bound() > 0) else { return };
        let bound = gang.bound_members().map(|uid| &*self.pod(uid).info).filter(|pod| self.was_given_room(pod));
        let mut ask = Ask::of_pods(&bound.chain(self.lost_members(gang)).collect::<Vec<_>>());
        if let Some(admitted) = gang.admitted() {
            ask.requests.raise_to(&admitted.requests);
        }
        // Members above the quorum come back too, and may be of other kinds.
        ask.node_rules.extend(node_rules(gang.pending().iter().map(|uid| &*self.pod(uid).info)));
        let lapses = Some(self.now + AGE_KEPT_WHEN_EVICTED);
        self.wait_mut(key).seniority =
            Some(Seniority { since, entered: None, ask: Some(ask), need: 0, was_hopeless: false, lapses });
    }

    /// Whether a gang that is partly bound asks only for what it lacks of the room that it was given.
    pub fn asks_only_for_what_it_lost(&self, gang: &Gang, need: &Need) -> bool {
        let ask = Ask::of_need(need);
        let bound: Vec<&PodInfo> = gang.bound_members().map(|uid| &*self.pod(uid).info).collect();
        let (lost, mut kept) = (Ask::of_pods(&self.lost_members(gang)), Ask::of_pods(&bound));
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
        let is_inherited = self.now <= self.synced_at() + START_UP
            && need.pods.iter().all(|pod| self.pod(&pod.id.uid).first_seen <= self.synced_at());
        let newest = need.pods.iter().map(|pod| pod.created).chain(self.group(key).map(|group| group.created)).max();
        newest.filter(|_| is_inherited).unwrap_or(self.now).min(self.now)
    }

    /// Each once, however often it has left the gang.
    fn lost_members<'a>(&self, gang: &'a Gang) -> Vec<&'a PodInfo> {
        let mut seen = Set::default();
        let lost = gang.run.loss.iter().flat_map(|loss| &loss.members).map(|pod| &**pod);
        lost.filter(|pod| self.was_given_room(pod) && seen.insert(&pod.id.uid)).collect()
    }

    /// A pod that was created on its node has had no room there until the kubelet has let it run.
    fn was_given_room(&self, pod: &PodInfo) -> bool {
        pod.stamp.is_some() || pod.phase == PodPhase::Running && self.schedules(pod)
    }
}
