//! Pods that bind alone: keeping them out of held room, waking them when it is given back, and vetting their
//! preemptions.

use chrono::TimeDelta;

use super::pods::Belonging;
use super::{Core, Verdict};
use crate::scheduling::Reason;
use crate::scheduling::ledger::{NodeId, Tenure, copies_beside, ports_clash};
use crate::scheduling::model::{GangKey, Map, PodInfo, Text, Time, Uid};
use crate::scheduling::planner::{self, Peers};

/// How long the watch has to show a member that kube-scheduler was allowed to evict.
const OFFER: TimeDelta = TimeDelta::seconds(2);

/// A node label, and its value once the gang has a place.
type Domain = (Text, Option<Text>);

impl Core {
    pub(super) fn judge_alone(&mut self, uid: &Uid, offered: &[&str]) -> Verdict {
        self.make_reservation_safe();
        let pod = &self.pods[uid];
        if pod.gang().is_none() && self.knows_no_more_than_the_scheduler() {
            return Verdict::All;
        }
        let nodes: Vec<_> = offered.iter().map(|name| self.ledger.find(name)).collect();
        match self.closed_to(&pod.info, &nodes) {
            Err(reason) => Verdict::Refuse(reason),
            Ok(closed) if closed.is_empty() => Verdict::All,
            Ok(closed) => Verdict::Except(closed),
        }
    }

    fn knows_no_more_than_the_scheduler(&self) -> bool {
        self.ledger.holds() == 0 && self.unannounced.is_empty() && self.reservation.is_none()
    }

    /// Which of `nodes` cannot take the pod because of something that kube-scheduler does not know. When that is
    /// all of them, why.
    pub(super) fn closed_to(&self, pod: &PodInfo, nodes: &[Option<NodeId>]) -> Result<Vec<usize>, Reason> {
        let (critical, domain) = (pod.is_system_critical(), self.domain_of(pod));
        if !critical {
            self.check_quota_alone(pod)?;
        }
        let repelled = !pod.shape.anti_affinity.is_empty() || !self.ledger.anti_affinity_terms().is_empty();
        // A nominated pod is in the ledger, where it would repel itself.
        let unseen =
            repelled && !self.knows_no_more_than_the_scheduler() && self.ledger.allocation(&pod.id.uid).is_none();
        let peers = unseen.then(|| Peers::new(&self.ledger, pod));
        let closed = |id: NodeId| {
            let repels = |peers: &Peers| self.ledger.node(id).info.as_ref().is_some_and(|info| peers.repels(info));
            let taken = || !self.has_room_beside_holds(pod, id, &[]) || peers.as_ref().is_some_and(repels);
            !self.is_within(id, &domain) || !critical && taken()
        };
        let closed: Vec<usize> =
            (0..nodes.len()).filter(|index| nodes[*index].map_or(domain.is_some(), closed)).collect();
        if closed.len() < nodes.len() || nodes.is_empty() {
            return Ok(closed);
        }
        let inside: Vec<NodeId> = nodes.iter().flatten().copied().filter(|id| self.is_within(*id, &domain)).collect();
        let reserved = inside.iter().any(|id| !self.ledger.node(*id).reserved.is_empty());
        Err(match (domain, self.reservation_over(pod)) {
            (Some((label, value)), _) if inside.is_empty() => Reason::OutsideDomain { label, value },
            (_, Some(reservation)) if reserved => Reason::RoomReserved(reservation.rank.key.clone()),
            _ => Reason::RoomHeld,
        })
    }

    /// A member that binds alone still counts against its gang's queue.
    fn check_quota_alone(&self, pod: &PodInfo) -> Result<(), Reason> {
        let queue = self.pods.get(&pod.id.uid).and_then(|pod| pod.gang()).map(|key| &self.gangs[key].charter.queue);
        let excess = queue.and_then(|queue| self.ledger.queues().excess(queue, &pod.shape.requests));
        excess.map_or(Ok(()), |excess| Err(Reason::Quota(Box::new(excess))))
    }

    /// Where a member of a gang with a required topology must stay.
    pub(super) fn domain_of(&self, pod: &PodInfo) -> Option<Domain> {
        let key = self.pods.get(&pod.id.uid)?.gang()?;
        let gang = &self.gangs[key];
        let label = gang.spec()?.topology.required.as_ref()?;
        // When no member is bound, the first that binds alone chooses for the rest.
        let pods = self.slots(key).map(|(_, pod)| pod).chain(gang.members().keys().map(|uid| &*self.pods[uid]));
        let mut nodes = self.anchors(gang).chain(pods.filter_map(|pod| Some(pod.seat.as_ref()?.node)));
        Some((label.clone(), nodes.find_map(|node| self.ledger.node(node).label(label)).cloned()))
    }

    pub(super) fn is_within(&self, node: NodeId, domain: &Option<Domain>) -> bool {
        domain.as_ref().is_none_or(|(label, value)| {
            self.ledger.node(node).label(label).is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
        })
    }

    /// Whether the pod fits on a node once `victims` have left. A node without holds is left to kube-scheduler.
    fn has_room_beside_holds(&self, pod: &PodInfo, id: NodeId, victims: &[Uid]) -> bool {
        let node = self.ledger.node(id);
        // A pod that is nominated there is in the gang's way, so keeping it out would stop them both.
        let nominated = || self.ledger.allocation(&pod.id.uid).is_some_and(|own| own.node == id);
        let reserved =
            Some(&node.reserved).filter(|it| !it.is_empty() && self.reservation_over(pod).is_some() && !nominated());
        let announced = self.unannounced.get(&id).is_none_or(|until| *until <= self.now);
        if node.held.is_empty() && announced && reserved.is_none() {
            return true;
        }
        let mut free = node.free.clone();
        for allocation in self.ledger.allocations_on(id) {
            let other = &allocation.pod;
            let claimed =
                || other.id != pod.id && other.priority >= pod.priority && self.pods[&other.id.uid].claim.is_some();
            if allocation.tenure == Tenure::Nominated && !claimed() || victims.contains(&other.id.uid) {
                free.add(&other.shape.requests, 1);
            } else if ports_clash(&pod.shape, &other.shape.ports) {
                return false;
            }
        }
        let reserved = reserved.cloned().unwrap_or_default();
        copies_beside(&pod.shape.requests, &free, &reserved.resources) > 0 && !ports_clash(&pod.shape, &reserved.ports)
    }

    /// Whether a pod that binds alone would be let onto some node.
    fn has_a_node(&self, pod: &PodInfo) -> bool {
        let (domain, spare_only) = (self.domain_of(pod), self.reservation_over(pod).is_some());
        self.check_quota_alone(pod).is_ok()
            && planner::place_one(&self.ledger, pod, spare_only, |node| self.is_within(node, &domain)).is_some()
    }

    /// Wakes a sleeping pod that may bind alone, now if it fits anywhere and otherwise when it does.
    pub(super) fn sideline(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let asleep = pod.parked || pod.info.gated && !pod.lifting;
        if !asleep || pod.seat.is_some() || pod.info.node.is_some() || self.sidelined.contains(uid) {
            return;
        }
        if self.has_a_node(&pod.info) {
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

    pub(super) fn wake_sidelined(&mut self) {
        if !self.sidelined.is_empty() {
            self.make_reservation_safe();
        }
        let loosened = std::mem::take(&mut self.loosened);
        let may_go = |uid: &&Uid| {
            let pod = &self.pods[*uid];
            let (info, spare_only) = (&pod.info, self.reservation_over(&pod.info).is_some());
            let has_room = |id: &NodeId| match self.ledger.node(*id) {
                node if spare_only => node.spare_for(&info.shape) > 0,
                node => node.room_for(&info.shape) > 0,
            };
            // Quota that comes free on one node can be used on another.
            let limited = |key: &GangKey| {
                self.ledger.queues().lineage(&self.gangs[key].charter.queue).any(|(_, it)| !it.spec.limit.is_empty())
            };
            // And a gang whose last member leaves a node may go to another domain.
            let confined = |key: &GangKey| self.gangs[key].spec().is_some_and(|it| it.topology.required.is_some());
            match pod.gang() {
                Some(key) => (limited(key) || confined(key) || loosened.iter().any(has_room)) && self.has_a_node(info),
                None => {
                    self.ledger.allocation(uid).is_some_and(|nominated| loosened.contains(&nominated.node))
                        || loosened.iter().any(has_room)
                }
            }
        };
        for uid in self.sidelined.iter().filter(may_go).cloned().collect::<Vec<_>>() {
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
    /// gang running below its quorum, nor from a queue that is within its guarantee.
    pub fn may_preempt(&mut self, pod: &PodInfo, node: &str, victims: &[Uid], now: Time) -> bool {
        self.now = self.now.max(now);
        let allowed = self.allows_preemption(pod, node, victims);
        if let Some(known) = self.pods.get_mut(&pod.id.uid) {
            known.vetoed |= !allowed;
        }
        for key in victims.iter().filter(|_| allowed).filter_map(|uid| self.pods.get(uid)?.gang()) {
            let offer = (pod.id.uid.clone(), self.now + OFFER);
            self.gangs.get_mut(key).into_iter().for_each(|gang| gang.offered = Some(offer.clone()));
        }
        allowed
    }

    fn allows_preemption(&self, pod: &PodInfo, node: &str, victims: &[Uid]) -> bool {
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
            && by_gang.into_iter().all(|(key, victims)| {
                !self.gangs[key].is_offered(Some(&pod.id.uid), self.now) && self.can_spare(key, &victims)
            })
    }

    fn can_spare(&self, key: &GangKey, victims: &[&PodInfo]) -> bool {
        let gang = &self.gangs[key];
        let shielded = !self.ledger.queues().exposes(&gang.charter.queue, "");
        let sparable = || self.extras(key, victims.iter(), |pod| pod).len() == victims.len();
        !shielded
            && gang.run.attempt.is_none()
            && (gang.spec().is_none() || victims.len() >= gang.bound() || sparable())
    }
}
