//! Vetting the victims that kube-scheduler chooses for a pod.
//!
//! It may never preempt for a member, since it would evict for one pod of a gang that may not fit, nor for a pod in a
//! queue, which waits for its turn. Nor may it leave part of a gang running below its quorum, or take what is within a
//! guarantee.

use std::borrow::Cow;
use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::contested;
use crate::scheduling::ledger::Allocation;
use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::queues::Contested;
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
            Some(known) => known.is_ordinary() && !known.takes_turns() && state.lone_pod(pod).check_quota(None).is_ok(),
            None => {
                pod.declared.is_none()
                    && pod.controller().is_none_or(|owner| !owner.can_declare())
                    && state.queue_asked_for(pod).is_none()
            }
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
                None if !victim.ours && victim.queue.is_some() => return false,
                _ => {}
            }
        }
        let node = state.ledger().find(node);
        node.is_none_or(|id| state.lone_pod(pod).fits_beside_holds(id, victims))
            && are_borrowed(state, victims, &contested::of_pod(state.ledger(), pod, node))
            && by_gang.into_iter().all(|(key, victims)| {
                !self.is_losing_members(key, Some(&pod.id.uid), state.now()) && can_lose(state, key, &victims)
            })
    }
}

/// Whether the gang's own class, which kube-scheduler does not see, ranks the member with the pod or above it.
fn is_shielded(state: &ClusterState, key: &GangKey, member: &PodInfo, pod: &PodInfo) -> bool {
    let priority = state.gang(key).effective.eviction_priority(member);
    priority > member.priority && priority >= pod.priority
}

/// Whether no victim is within its queue's guarantee, once those before it have gone.
fn are_borrowed(state: &ClusterState, victims: &[Uid], contested: &Contested) -> bool {
    let ledger = state.ledger();
    let charged = victims.iter().filter_map(|uid| ledger.allocation(uid)).filter(|it| it.pod.is_live());
    let mut by_unit: BTreeMap<(&Text, Result<&GangKey, &Uid>), Vec<&Allocation>> = BTreeMap::new();
    for allocation in charged {
        let (uid, Some(queue)) = (&allocation.pod.id.uid, &allocation.charge.queue) else { continue };
        by_unit.entry((queue, state.find_pod(uid).and_then(|pod| pod.gang()).ok_or(uid))).or_default().push(allocation);
    }
    let (mut queues, mut left) = (Cow::Borrowed(ledger.queues()), by_unit.len());
    by_unit.into_iter().all(|((queue, _), unit)| {
        let is_exposed = queues.exposes(queue, &ledger.usage_of(unit.iter().copied()), "", contested);
        left -= 1;
        for it in unit.iter().filter(|_| left > 0) {
            queues.to_mut().count(queue, &it.charge.user, &ledger.node(it.node).flavors, &it.pod.shape.requests, -1);
        }
        is_exposed
    })
}

/// Whether the victims are all of the gang's bound members, or only members above its quorum and whole optional parts.
fn can_lose(state: &ClusterState, key: &GangKey, victims: &[&PodInfo]) -> bool {
    let gang = state.gang(key);
    let are_extras =
        || state.quorum(key).extras(victims).into_iter().flatten().collect::<Set<_>>().len() == victims.len();
    gang.attempt().is_none() && (gang.spec().is_none() || victims.len() >= gang.bound() || are_extras())
}
