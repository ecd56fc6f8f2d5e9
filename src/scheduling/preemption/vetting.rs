//! Vetting the victims that kube-scheduler chooses for a pod.
//!
//! It may never preempt for a member, since it would evict for one pod of a gang that may not fit. Nor may it leave
//! part of a gang running below its quorum, or take from a queue that is within its guarantee.

use chrono::TimeDelta;

use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Time, Uid};
use crate::scheduling::state::ClusterState;

/// How long the watch has to show a member that kube-scheduler was allowed to evict.
const WATCH_LAG: TimeDelta = TimeDelta::seconds(2);

#[derive(Default)]
pub struct Vetting {
    /// The pods whose victims have been turned down.
    vetoed: Set<Uid>,
    /// Per gang, the pod that kube-scheduler was last allowed to evict members for, and until when that may not show.
    allowed: Map<GangKey, (Uid, Time)>,
}

impl Vetting {
    pub fn vet(&mut self, state: &ClusterState, pod: &PodInfo, node: &str, victims: &[Uid]) -> bool {
        let is_allowed = self.allows(state, pod, node, victims);
        if is_allowed {
            for key in victims.iter().filter_map(|uid| state.find_pod(uid)?.gang()) {
                self.allowed.insert(key.clone(), (pod.id.uid.clone(), state.now() + WATCH_LAG));
            }
        } else if state.find_pod(&pod.id.uid).is_some() {
            self.vetoed.insert(pod.id.uid.clone());
        }
        is_allowed
    }

    pub fn has_vetoed(&self, uid: &Uid) -> bool {
        self.vetoed.contains(uid)
    }

    /// Whether the gang may be losing members that the watch has yet to show, to a pod other than `except_to`.
    pub fn is_losing_members(&self, key: &GangKey, except_to: Option<&Uid>, now: Time) -> bool {
        self.allowed.get(key).is_some_and(|(pod, until)| now < *until && Some(pod) != except_to)
    }

    pub fn forget_pod(&mut self, uid: &Uid) {
        self.vetoed.remove(uid);
    }

    pub fn forget_gang(&mut self, key: &GangKey) {
        self.allowed.remove(key);
    }

    fn allows(&self, state: &ClusterState, pod: &PodInfo, node: &str, victims: &[Uid]) -> bool {
        let is_ordinary = match state.find_pod(&pod.id.uid) {
            Some(known) => known.is_ordinary(),
            None => pod.declared.is_none() && pod.controller().is_none_or(|owner| !owner.can_declare()),
        };
        if !state.is_synced() || !is_ordinary || victims.is_empty() {
            return false;
        }
        if pod.is_system_critical() {
            return true;
        }
        let mut by_gang: Map<&GangKey, Vec<&PodInfo>> = Map::default();
        for victim in victims.iter().filter_map(|uid| state.find_pod(uid)) {
            match victim.gang() {
                Some(_) if victim.assignment.is_some() => return false,
                Some(key) if is_shielded(state, key, &victim.info, pod) => return false,
                Some(key) if victim.member_state().is_bound() => by_gang.entry(key).or_default().push(&victim.info),
                _ => {}
            }
        }
        state.ledger().find(node).is_none_or(|id| state.lone_pod(pod).fits_beside_holds(id, victims))
            && by_gang.into_iter().all(|(key, victims)| {
                !self.is_losing_members(key, Some(&pod.id.uid), state.now()) && can_lose(state, key, &victims)
            })
    }
}

/// Whether the gang's own class, which kube-scheduler does not see, ranks the member with the pod or above it.
fn is_shielded(state: &ClusterState, key: &GangKey, member: &PodInfo, pod: &PodInfo) -> bool {
    let priority = state.gang(key).terms.eviction_priority(member);
    priority > member.priority && priority >= pod.priority
}

/// Whether the victims are all of the gang's bound members, or only members above its quorum.
fn can_lose(state: &ClusterState, key: &GangKey, victims: &[&PodInfo]) -> bool {
    let gang = state.gang(key);
    let are_extras = || state.quorum(key).extras(victims.iter(), |pod| pod).len() == victims.len();
    state.ledger().queues().exposes(&gang.terms.queue, "")
        && gang.attempt().is_none()
        && (gang.spec().is_none() || victims.len() >= gang.bound() || are_extras())
}
