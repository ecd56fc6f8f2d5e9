//! Room that is held for later: for lost members' replacements, for preemptors, and for blocked gangs.

use std::sync::Arc;

use super::pod::PodNomination;
use super::{ClusterState, Nomination, charge};
use crate::scheduling::fit::Footprint;
use crate::scheduling::ledger::{Allocation, AllocationKey, Hold, HoldCause, HoldOwner, NodeId};
use crate::scheduling::model::{GangKey, Map, PodInfo, Time, Uid};
use crate::scheduling::outbox::Outbox;

/// The room that a gang keeps for one member.
struct KeptPlace<'a> {
    pod: &'a Arc<PodInfo>,
    /// Absent while it is not in force.
    node: Option<NodeId>,
    cause: HoldCause,
    end: Time,
}

impl ClusterState {
    /// Where the ledger has, or may have, the room that a gang keeps for lost or later members, or while its victims exit.
    pub fn kept_keys(&self, key: &GangKey) -> impl Iterator<Item = AllocationKey> + use<'_> {
        let later = self.gangs[key].kept_placeholders().map(|pod| AllocationKey::Pod(pod.id.uid.clone()));
        self.kept_places(key).map(|place| AllocationKey::Kept(place.pod.id.uid.clone())).chain(later)
    }

    /// Calls `admit` on the state without the room that the gang keeps, and says whether it kept none. The room stays
    /// free if that succeeds, for the gang's attempt to take, and is held again otherwise.
    pub fn try_without_kept_room<T, E>(
        &mut self,
        key: &GangKey,
        admit: impl FnOnce(&Self, bool) -> Result<T, E>,
    ) -> Result<T, E> {
        self.release_kept_room(key);
        let freed = self.ledger.take_changes();
        let result = admit(self, freed.is_empty());
        if result.is_ok() {
            self.ledger.restore_changes(freed);
        } else {
            self.hold_kept_room(key);
            // Releasing the room and holding it again has changed nothing.
            self.ledger.take_changes();
        }
        result
    }

    /// Holds each lost member's place from when that member has left its node, while any other member is bound or
    /// the gang is restarting.
    pub fn hold_lost_places(&mut self, key: &GangKey) {
        if self.gangs[key].run.loss.is_none() {
            return;
        }
        if self.gangs[key].bound() > 0 || self.awaits_restart(key) {
            self.hold_kept_room(key)
        } else {
            self.forget_loss(key)
        }
    }

    pub fn forget_loss(&mut self, key: &GangKey) {
        if self.gangs[key].run.loss.is_some() {
            self.release_kept_room(key);
            self.gang_mut(key).run.loss = None;
            self.end_restart(key);
            self.hold_kept_room(key);
        }
    }

    /// Makes the restart of one gang that of another, which has neither a loss nor a member bound.
    pub(super) fn pass_on_loss(&mut self, from: &GangKey, to: &GangKey) {
        self.release_kept_room(from);
        let old = &mut self.gang_mut(from).run;
        let inherited = (old.loss.take(), std::mem::take(&mut old.restarts));
        self.end_restart(from);
        self.hold_kept_room(from);
        let new = &mut self.gang_mut(to).run;
        (new.loss, new.restarts) = inherited;
        self.begin_restart(to);
        self.hold_kept_room(to);
    }

    /// Holds the room that a gang's victims are leaving.
    pub fn nominate_gang(&mut self, key: &GangKey, nomination: Nomination) {
        self.drop_later_places(key);
        self.gang_mut(key).run.nomination = Some(nomination);
        self.hold_kept_room(key);
    }

    pub fn drop_nomination(&mut self, key: &GangKey) {
        if self.gangs[key].run.nomination.is_some() {
            self.release_kept_room(key);
            self.gang_mut(key).run.nomination = None;
        }
    }

    /// Holds the room that an ordinary pod's victims are leaving, or with `None` gives it back.
    pub fn nominate_pod(&mut self, out: &mut Outbox, uid: &Uid, node: Option<NodeId>, until: Time) {
        if let Some(node) = node {
            // kube-scheduler does not know of this nomination, so other ordinary pods must be checked against the node.
            self.unannounced.add_nomination(node, until);
        }
        out.sweep_soon(self.now);
        self.pod_mut(uid).nomination =
            node.map(|node| Box::new(PodNomination { node: self.ledger.node(node).name.clone(), until }));
        self.sync(out, uid);
    }

    /// Replaces the reservations. `is_other_turn` says that they are for other gangs or ranks than before. If anything
    /// differs, returns the nodes whose reserved room does.
    pub fn set_reservations(
        &mut self,
        new: Vec<(Hold, i32, Map<NodeId, Footprint>)>,
        is_other_turn: bool,
    ) -> Option<Vec<NodeId>> {
        let old = self.ledger.reservations();
        let old_nodes: Vec<NodeId> = old.iter().flat_map(|old| &old.nodes).copied().collect();
        let is_retimed = !old.iter().map(|old| &old.hold).eq(new.iter().map(|(hold, ..)| hold));
        let changed = self.ledger.set_reservations(new);
        if !is_other_turn && !is_retimed && changed.is_empty() {
            return None;
        }
        self.versions.reservation += 1;
        self.capacity_freed.extend(changed.iter().chain(&old_nodes));
        Some(changed)
    }

    /// Panics if a hold has outlived its owner, or a lost member's place its end.
    pub(super) fn check_holds(&self) {
        for hold in self.ledger.holds() {
            let has_owner = match &hold.owner {
                HoldOwner::Gang(key) => self.gangs.contains_key(key),
                HoldOwner::Pod(uid) => self.pods.contains_key(uid),
            };
            assert!(has_owner, "{hold:?} has outlived its owner");
            let is_late = hold.cause == HoldCause::LostMember && hold.end.is_some_and(|end| end < self.now);
            assert!(!is_late, "{hold:?} has outlived its end");
        }
    }

    fn kept_places(&self, key: &GangKey) -> impl Iterator<Item = KeptPlace<'_>> + use<'_> {
        let (run, has_later_places) = (&self.gangs[key].run, self.gangs[key].keeps_later_places());
        let lost = run.loss.iter().flat_map(move |loss| {
            let has_other_room = run.attempt.is_some() || run.nomination.is_some() || has_later_places;
            let in_force = self.now < loss.kept_until && !has_other_room;
            loss.members.iter().enumerate().map(move |(index, pod)| {
                let has_left = self.ledger.allocation(&pod.id.uid).is_none();
                let node = pod
                    .node
                    .as_ref()
                    .and_then(|node| self.ledger.find(node))
                    .filter(|_| in_force && has_left && index >= loss.lapsed);
                KeptPlace { pod, node, cause: HoldCause::LostMember, end: loss.kept_until }
            })
        });
        let nominated = run.nomination.iter().flat_map(move |nomination| {
            nomination.places.iter().map(move |(pod, node)| {
                let node = self.ledger.node(*node).info.as_ref().map(|_| *node);
                KeptPlace { pod, node, cause: HoldCause::Preemption, end: nomination.deadline() }
            })
        });
        let arrived = run.arrivals.places.iter().map(move |(pod, node)| {
            let node =
                self.ledger.find(node).filter(|it| run.nomination.is_none() && self.ledger.node(*it).info.is_some());
            KeptPlace { pod, node, cause: HoldCause::Provisioning, end: run.arrivals.until }
        });
        // A later place of the same pod replaces an earlier one.
        arrived.chain(lost).chain(nominated)
    }

    /// Makes the ledger have those of the gang's kept places that are in force, and no others.
    fn hold_kept_room(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let entries = self.kept_places(key).map(|KeptPlace { pod, node, cause, end }| {
            let allocation = node.map(|node| Allocation {
                pod: pod.clone(),
                node,
                hold: Some(Box::new(Hold { owner: HoldOwner::Gang(key.clone()), cause, end: Some(end) })),
                charge: charge::without_end(pod, Some(gang), self.charged_user(pod, true)),
            });
            (AllocationKey::Kept(pod.id.uid.clone()), allocation)
        });
        for (entry, allocation) in entries.collect::<Vec<_>>() {
            self.ledger.set_allocation(entry, allocation);
        }
        self.hold_later_places(key);
    }

    fn release_kept_room(&mut self, key: &GangKey) {
        for entry in self.kept_keys(key).collect::<Vec<_>>() {
            self.ledger.set_allocation(entry, None);
        }
    }
}
