//! Questions that the command line asks of a core that has replayed a snapshot. None of them changes anything.

use std::sync::Arc;

use super::Views;
use crate::scheduling::ledger::Reservations;
use crate::scheduling::lookahead::Estimate;
use crate::scheduling::model::{GangKey, GroupInfo, Likeness, PodInfo, Text, Uid};
use crate::scheduling::planner::{self, Demand};
use crate::scheduling::reason::Reason;
use crate::scheduling::state::Membership;

impl<'a> Views<'a> {
    pub fn known_gangs(self) -> impl Iterator<Item = &'a GangKey> {
        self.state.gangs().map(|(key, _)| key).filter(|key| !key.is_stand_in())
    }

    pub fn known_pods(self) -> impl Iterator<Item = &'a PodInfo> {
        self.state.pods().map(|pod| &*pod.info)
    }

    pub fn known_pod(self, uid: &Uid) -> Option<&'a PodInfo> {
        self.state.find_pod(uid).map(|pod| &*pod.info)
    }

    /// Absent for a pod that lacks a claim, which kube-scheduler does not try to place.
    pub fn usable_pod(self, uid: &Uid) -> Option<Arc<PodInfo>> {
        self.state.find_pod(uid).filter(|pod| !pod.lacks_claim()).map(|pod| pod.info.clone())
    }

    pub fn group_of(self, key: &GangKey) -> Option<&'a GroupInfo> {
        self.state.group(key)
    }

    pub fn gang_of(self, uid: &Uid) -> Option<&'a GangKey> {
        self.state.find_planned_pod(uid)?.gang()
    }

    /// Every gang of ours that has members, with them.
    pub fn memberships(self) -> impl Iterator<Item = (&'a GangKey, Vec<Uid>)> {
        let with_members = self.our_gangs().filter(|(_, gang)| !gang.members().is_empty());
        with_members.map(|(key, gang)| (key, gang.members().keys().cloned().collect()))
    }

    /// The members that have neither ended nor been deleted, in the order of their names.
    pub fn live_members(self, key: &GangKey) -> Vec<&'a PodInfo> {
        let uids = self.state.find_gang(key).into_iter().flat_map(|gang| gang.members().keys());
        let mut members: Vec<_> = uids.map(|uid| &*self.state.pod(uid).info).filter(|pod| pod.is_live()).collect();
        members.sort_by_key(|pod| (pod.id.name.len(), &pod.id.name));
        members
    }

    pub fn likeness(self, key: &GangKey) -> Option<Likeness> {
        self.state.find_gang(key).and_then(|_| self.state.likeness(key))
    }

    /// The gang of one that waits in line for a pod which binds alone. Any view of a gang takes its key.
    pub fn stand_in_of(self, uid: &Uid) -> Option<GangKey> {
        self.state.stand_in_of(uid).map(|(key, _)| key)
    }

    /// The pod that a stand-in waits for.
    pub fn pod_behind(self, key: &GangKey) -> Option<&'a PodInfo> {
        self.state.pod_behind(key).map(|pod| &*pod.info)
    }

    /// The queue of a pod that is in no gang.
    pub fn queue_of_pod(self, uid: &Uid) -> Option<&'a Text> {
        self.state.find_pod(uid)?.queue.as_ref()
    }

    /// The queue and the user that a pod is charged to, in a gang or not.
    pub fn payer_of(self, uid: &Uid) -> Option<(&'a Text, &'a Text)> {
        let pod = self.state.find_pod(uid)?;
        let of_gang = pod.gang().filter(|_| pod.ours).map(|key| &self.state.gang(key).effective.queue);
        Some((of_gang.or(pod.queue.as_ref())?, &pod.user))
    }

    /// The turn of a pod that binds alone.
    pub fn position_of_pod(self, uid: &Uid) -> Option<u32> {
        self.state.stand_in_of(uid)?.1.run.wait.position
    }

    /// What a pod or its owners say in vain, a sentence for each. Nothing is, until its gang or the lack of one is known.
    pub fn ignored_directives(self, uid: &Uid) -> Vec<Text> {
        let pod = self.state.find_pod(uid).filter(|pod| !matches!(pod.membership, Membership::Undecided(_)));
        pod.map(|pod| self.state.ignored_directives(pod)).unwrap_or_default()
    }

    /// The same for a PodGroup that somebody wrote.
    pub fn ignored_by_group(self, key: &GangKey) -> Vec<Text> {
        let roles = self.state.roles_without_members(key);
        let Some(group) = self.state.group(key).filter(|group| group.implicit.is_none()) else { return roles };
        let queue = &self.state.gang(key).effective.queue;
        let named = group.spec.as_ref().ok().and_then(|spec| spec.queue.as_ref()).filter(|named| *named != queue);
        let named = named.map(|named| format!("the queue name {named} has no effect: the gang is in Queue {queue}"));
        group.ignored.iter().cloned().chain(named.map(Text::from)).chain(roles).collect()
    }

    /// A waiting gang's start as things stand, undamped.
    pub fn estimate(self, key: &GangKey) -> Option<Estimate> {
        self.admission.estimate(self.state, key)
    }

    /// A node that filter would let this pod bind to by itself, or why there is none.
    pub fn place_alone(self, pod: &PodInfo) -> Result<Text, Reason> {
        if let Some(fault) = self.state.find_pod(&pod.id.uid).and_then(|known| known.claim_fault.clone()) {
            return Err(Reason::UnusableClaim { pod: pod.id.name.clone(), claim: fault.0, state: fault.1 });
        }
        if let Some((_, stand_in)) = self.state.stand_in_of(&pod.id.uid) {
            let granted = self.ledger().allocation(&pod.id.uid).map(|it| self.ledger().node(it.node).name.clone());
            return granted.ok_or_else(|| stand_in.refusal());
        }
        let alone = self.state.lone_pod(pod);
        match self.state.find_pod(&pod.id.uid).map(|pod| &pod.membership) {
            Some(Membership::Undecided(reason)) => return Err((**reason).clone()),
            Some(Membership::Member(key)) if !self.state.quorum(key).lets_bind_alone(pod) => {
                return Err(self.state.gang(key).refusal());
            }
            // No limit holds back another scheduler's pod.
            _ if !self.state.schedules(pod) => {}
            _ => drop(alone.closed_among(&[])?),
        }
        let keeps_off = if self.state.schedules(pod) { alone.keeps_off() } else { Reservations::NONE };
        if let Some(node) = alone.best_node(keeps_off, |_| true) {
            return Ok(self.ledger().node(node).name.clone());
        }
        let demand = Demand { members: vec![pod.into()], need: 1, closed: alone.booked(), ..Demand::default() };
        let reservation = alone.best_node(Reservations::NONE, |_| true).and_then(|it| self.ledger().reservation_on(it));
        Err(match (planner::plan(self.ledger(), &demand), alone.domain(), reservation) {
            (Err(failure), ..) => Reason::NoRoom(Box::new(failure.shortfall)),
            (_, Some(domain), _) => domain.reason(),
            (_, _, Some(reservation)) => Reason::RoomReserved(reservation.gang().clone()),
            _ => Reason::RoomHeld,
        })
    }
}
