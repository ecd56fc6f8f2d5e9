//! Pods that bind alone: keeping them out of held room, waking them when it is given back, and vetting their
//! preemptions.

use super::pods::Belonging;
use super::{Core, Verdict};
use crate::scheduling::ledger::{NodeId, Tenure, copies, ports_clash};
use crate::scheduling::model::{GangKey, Map, PodInfo, Uid};
use crate::scheduling::planner::{self, Peers};

impl Core {
    pub(super) fn judge_alone(&self, pod: &PodInfo, offered: &[&str]) -> Verdict {
        if self.knows_no_more_than_the_scheduler() {
            return Verdict::All;
        }
        let nodes: Vec<_> = offered.iter().map(|name| self.ledger.find(name)).collect();
        match self.blocked_by_holds(pod, &nodes) {
            blocked if blocked.is_empty() => Verdict::All,
            blocked => Verdict::Except(blocked),
        }
    }

    fn knows_no_more_than_the_scheduler(&self) -> bool {
        self.ledger.holds() == 0 && self.unannounced.is_empty()
    }

    /// Which of `nodes` cannot take the pod because of something that kube-scheduler does not know.
    pub(super) fn blocked_by_holds(&self, pod: &PodInfo, nodes: &[Option<NodeId>]) -> Vec<usize> {
        if pod.is_system_critical() || self.knows_no_more_than_the_scheduler() {
            return Vec::new();
        }
        let repelled = !pod.shape.anti_affinity.is_empty() || !self.ledger.repellers().is_empty();
        // A nominated pod is in the ledger, where it would repel itself.
        let peers = (repelled && self.ledger.occupant(&pod.id.uid).is_none()).then(|| Peers::new(&self.ledger, pod));
        let blocked = |id: NodeId| {
            let repels = |peers: &Peers| self.ledger.node(id).info.as_ref().is_some_and(|info| peers.repels(info));
            !self.has_room_beside_holds(pod, id, &[]) || peers.as_ref().is_some_and(repels)
        };
        (0..nodes.len()).filter(|index| nodes[*index].is_some_and(blocked)).collect()
    }

    /// Whether the pod fits on a node once `victims` have left. A node without holds is left to kube-scheduler.
    fn has_room_beside_holds(&self, pod: &PodInfo, id: NodeId, victims: &[Uid]) -> bool {
        let node = self.ledger.node(id);
        if node.held.is_empty() && self.unannounced.get(&id).is_none_or(|until| *until <= self.now) {
            return true;
        }
        let mut free = node.free.clone();
        for occupant in self.ledger.occupants_of(id) {
            let other = &occupant.pod;
            if occupant.tenure == Tenure::Nominated || victims.contains(&other.id.uid) {
                free.add(&other.shape.requests, 1);
            } else if ports_clash(&pod.shape, &other.shape.ports) {
                return false;
            }
        }
        copies(&pod.shape.requests, &free) > 0
    }

    /// Wakes a sleeping pod that may bind alone, now if it fits anywhere and otherwise when it does.
    pub(super) fn sideline(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let asleep = pod.parked || pod.info.gated && !pod.lifting;
        if !asleep || pod.seat.is_some() || pod.info.node.is_some() || self.sidelined.contains(uid) {
            return;
        }
        if planner::place_one(&self.ledger, &pod.info, |_| true).is_some() {
            self.wake(uid);
        } else {
            self.sidelined.insert(uid.clone());
        }
    }

    pub(super) fn sideline_extras(&mut self, key: &GangKey) {
        let pending = self.gangs[key].pending().iter().filter(|uid| !self.sidelined.contains(uid));
        let asleep = pending.filter(|uid| self.pods[uid].parked || self.pods[uid].info.gated);
        let extras: Vec<Uid> = asleep.filter(|uid| self.binds_alone(key, &self.pods[uid].info)).cloned().collect();
        extras.iter().for_each(|uid| self.sideline(uid));
    }

    pub(super) fn wake_sidelined(&mut self, changes: &Map<NodeId, bool>) {
        let loosened: Vec<NodeId> = changes.iter().filter(|(_, loosened)| **loosened).map(|(node, _)| *node).collect();
        if loosened.is_empty() {
            return;
        }
        let has_room = |pod: &PodInfo| {
            let nominated = self.ledger.occupant(&pod.id.uid).map(|occupant| occupant.node);
            loosened.iter().any(|id| nominated == Some(*id) || self.ledger.node(*id).room_for(&pod.shape) > 0)
        };
        let due: Vec<Uid> = self.sidelined.iter().filter(|uid| has_room(&self.pods[uid].info)).cloned().collect();
        for uid in due {
            self.sidelined.remove(&uid);
            let pod = &self.pods[&uid];
            if pod.gang().is_none_or(|key| self.binds_alone(key, &pod.info)) {
                self.wake(&uid);
            }
        }
    }

    /// Whether kube-scheduler may evict `victims` from a node for this pod.
    ///
    /// Never for a member: it would evict for one pod of a gang that may not fit. And never so as to leave part of a
    /// gang running below its quorum.
    pub fn may_preempt(&self, pod: &PodInfo, node: &str, victims: &[Uid]) -> bool {
        let ordinary = match self.pods.get(&pod.id.uid) {
            Some(known) => known.belonging == Belonging::Ordinary,
            None => pod.declared.is_none() && pod.controller().is_none_or(|owner| !owner.can_declare()),
        };
        if !self.synced || !ordinary || victims.is_empty() {
            return false;
        }
        if pod.is_system_critical() {
            return true;
        }
        let mut by_gang: Map<&GangKey, Vec<&PodInfo>> = Map::default();
        for victim in victims.iter().filter_map(|uid| self.pods.get(uid)) {
            match victim.gang() {
                Some(_) if victim.seat.is_some() => return false,
                Some(key) if victim.standing().is_bound() => by_gang.entry(key).or_default().push(&victim.info),
                _ => {}
            }
        }
        self.ledger.find(node).is_none_or(|id| self.has_room_beside_holds(pod, id, victims))
            && by_gang.into_iter().all(|(key, victims)| self.can_spare(key, &victims))
    }

    fn can_spare(&self, key: &GangKey, victims: &[&PodInfo]) -> bool {
        let gang = &self.gangs[key];
        let Ok(terms) = self.terms_of(key, gang) else { return true };
        let role_survives = |(role, least): &(_, usize)| {
            let in_role = |pod: &PodInfo| pod.role.as_ref() == Some(role);
            let bound = gang.bound_members().filter(|uid| in_role(&self.pods[uid].info)).count();
            bound - victims.iter().filter(|pod| in_role(pod)).count() >= *least
        };
        let left = gang.bound().saturating_sub(victims.len());
        gang.run.attempt.is_none()
            && (left == 0
                || left + gang.all_successes() >= terms.min_member && terms.min_roles.iter().all(role_survives))
    }
}
