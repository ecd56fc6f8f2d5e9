//! Questions that the command line asks of a core that has replayed a snapshot. None of them changes anything.

use super::Core;
use super::pods::Belonging;
use crate::scheduling::Reason;
use crate::scheduling::model::{GangKey, GroupInfo, PodInfo, Text, Uid};
use crate::scheduling::planner::{self, Demand};

impl Core {
    pub fn known_gangs(&self) -> impl Iterator<Item = &GangKey> {
        self.gangs.keys()
    }

    pub fn known_pods(&self) -> impl Iterator<Item = &PodInfo> {
        self.pods.values().map(|pod| &*pod.info)
    }

    pub fn known_pod(&self, uid: &Uid) -> Option<&PodInfo> {
        self.pods.get(uid).map(|pod| &*pod.info)
    }

    pub fn group_of(&self, key: &GangKey) -> Option<&GroupInfo> {
        self.gangs.get(key)?.group.as_ref()
    }

    pub fn gang_of(&self, uid: &Uid) -> Option<&GangKey> {
        self.pods.get(uid)?.gang()
    }

    /// The members that have neither ended nor been deleted, in the order of their names.
    pub fn live_members(&self, key: &GangKey) -> Vec<&PodInfo> {
        let uids = self.gangs.get(key).into_iter().flat_map(|gang| gang.members().keys());
        let mut members: Vec<&PodInfo> = uids.map(|uid| &*self.pods[uid].info).filter(|pod| pod.is_live()).collect();
        members.sort_by_key(|pod| (pod.id.name.len(), &pod.id.name));
        members
    }

    /// A node that filter would let this pod bind to by itself, or why there is none.
    pub fn place_alone(&self, pod: &PodInfo) -> Result<Text, Reason> {
        match self.pods.get(&pod.id.uid).map(|pod| &pod.belonging) {
            Some(Belonging::Undecided(reason)) => return Err((**reason).clone()),
            Some(Belonging::Member(key)) if !self.binds_alone(key, pod) => return Err(self.reason_of(key)),
            _ => self.closed_to(pod, &[])?,
        };
        let ours = self.settings.schedulers.contains(&pod.shape.scheduler);
        let (domain, spare_only) = (self.domain_of(pod), ours && self.reservation_over(pod).is_some());
        if let Some(node) = planner::place_one(&self.ledger, pod, spare_only, |node| self.is_within(node, &domain)) {
            return Ok(self.ledger.node(node).name.clone());
        }
        let demand = Demand { members: vec![pod.into()], need: 1, ..Demand::default() };
        Err(match (planner::plan(&self.ledger, &demand), domain, self.reservation()) {
            (Err(failure), ..) => Reason::NoRoom(Box::new(failure.shortfall)),
            (_, Some((label, value)), _) => Reason::OutsideDomain { label, value },
            (_, _, Some((gang, _))) => Reason::RoomReserved(gang.clone()),
            _ => Reason::RoomHeld,
        })
    }
}
