//! A gang that starts in stages: the room that it keeps for the members to come, and for how long.
//!
//! Every plan covers the whole gang. The members that exist go into an attempt, and the placeholders' places are kept.
//! When more members come, the gang is planned again, first in line and without those holds, in one step. Until the
//! quorum is bound, the stages that went before stay provisional. So their stamps tell any later process that the gang
//! is between two stages and since when, and it plans the placeholders again.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::{ClusterState, Gang, MemberState, Need, Placement, charge};
use crate::scheduling::ledger::{Allocation, AllocationKey, End, Hold, HoldCause, HoldOwner, NodeId};
use crate::scheduling::model::{Amount, CPU, GangKey, MEMORY, Map, PodInfo, PodPhase, Set, Text, Time, Uid, is_device};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::{KeptRoom, Reason};

/// What injected sidecars and defaults may add to each member's template, beyond a quarter of what was admitted.
const ALLOWANCE: [(&str, Amount); 2] = [(CPU, 1000), (MEMORY, 1 << 30)];

/// Where the latest plan has put a gang's placeholders.
#[derive(Default)]
pub struct LaterPlaces {
    /// Each with the name of its node. One stays until the next plan, also once its member has come.
    places: Vec<(Arc<PodInfo>, Text)>,
    /// A hash of the placeholders and of the members that the plan left waiting. Absent once something else has changed
    /// that the plan rested on.
    planned_for: Option<u64>,
}

impl LaterPlaces {
    pub(super) fn doubt(&mut self) {
        self.planned_for = None;
    }
}

impl Gang {
    pub fn has_later_members(&self) -> bool {
        self.spec().is_some_and(|spec| !spec.later_members.is_empty())
    }

    pub fn keeps_later_places(&self) -> bool {
        !self.later.places.is_empty()
    }

    /// The placeholders that it keeps room for. The ledger has each under its UID, as it has a member.
    pub fn kept_placeholders(&self) -> impl Iterator<Item = &Arc<PodInfo>> {
        self.later.places.iter().map(|(pod, _)| pod)
    }

    /// Its members that have not ended, and those placeholders.
    pub fn live_and_later_members(&self) -> impl Iterator<Item = &Uid> {
        self.live_members().chain(self.kept_placeholders().map(|pod| &pod.id.uid))
    }
}

impl ClusterState {
    /// When a gang that has begun to start in stages runs out of time. Each stage renews the time, but no more often
    /// than there can be stages, so members that are replaced over and over do not put it off for ever.
    pub fn stage_deadline(&self, key: &GangKey) -> Option<Time> {
        let gang = self.gang(key);
        let may_have_stages = gang.run.newest_stamp > gang.run.history.committed || gang.tenure.is_partial();
        let spec = gang.spec().filter(|_| gang.has_later_members() && may_have_stages && !self.quorum(key).is_met())?;
        let stamps = || self.earlier_stages(gang).filter_map(|pod| Some((pod.stamp.as_ref()?.attempt, pod.is_live())));
        // The loss of the latest member does not take back the time that was stated.
        let latest = stamps().map(|(attempt, _)| attempt).max()?.max(gang.run.newest_stamp);
        let latest = Time::from_timestamp_millis(latest)?;
        let first = stamps().filter(|(_, is_live)| *is_live).map(|(attempt, _)| attempt).min();
        let first = first.and_then(Time::from_timestamp_millis).unwrap_or(latest);
        let timeout = spec.later_members_timeout;
        Some((latest + timeout).min(first + timeout * (spec.later_members.len() as i32 + 1)))
    }

    /// Whether some stage has been bound, and the gang has been neither whole nor given up on since.
    pub fn is_between_stages(&self, key: &GangKey) -> bool {
        let has_bound_stage = || self.quorum(key).provisional_members().next().is_some();
        self.stage_deadline(key).is_some_and(|deadline| self.now < deadline || has_bound_stage())
    }

    /// Whether a gang between two stages asks for about what the first was admitted with, and so goes first in line.
    pub fn continues_its_turn(&self, key: &GangKey, need: &Need) -> bool {
        let gang = self.gang(key);
        let stamps = self.is_between_stages(key).then(|| self.earlier_stages(gang).filter_map(|it| it.stamp.as_ref()));
        let first = stamps.and_then(|stamps| stamps.min_by_key(|stamp| stamp.attempt));
        let Some(admitted) = first.and_then(|stamp| stamp.admitted.as_ref()) else { return false };
        let mut asked = need.most_requests();
        gang.bound_members().for_each(|uid| asked.add(&self.pods[uid].info.shape.requests, 1));
        let is_within = |(name, each): &(&str, Amount)| {
            asked.get(name) <= admitted.requests.get(name) * 5 / 4 + each * admitted.quorum as Amount
        };
        let mut devices = asked.iter().filter(|(name, _)| is_device(name));
        devices.all(|(name, amount)| amount <= admitted.requests.get(name)) && ALLOWANCE.iter().all(is_within)
    }

    /// Why a gang between two stages has nothing to do: its plan stands, or no member has come and its time is up.
    pub fn awaits_later_members(&self, key: &GangKey) -> Option<Reason> {
        let (gang, until) = (self.gang(key), self.stage_deadline(key).filter(|_| self.is_between_stages(key))?);
        let kept = if gang.keeps_later_places() && gang.later.planned_for == Some(self.hash_of_unplaced(key, &[])) {
            kept_room(gang.kept_placeholders(), until)
        } else {
            let absent = self.absentees(key);
            let is_over = until <= self.now && absent.arrivals.is_empty() && !absent.placeholders.is_empty();
            is_over.then(|| kept_room(absent.placeholders.into_iter(), until))?
        };
        Some(Reason::LaterMembers(Box::new(kept)))
    }

    /// Absent unless the gang keeps room for later members, and a stage has been bound.
    pub fn kept_room(&self, key: &GangKey) -> Option<KeptRoom> {
        let gang = self.gang(key);
        let until = gang.keeps_later_places().then(|| self.stage_deadline(key))??;
        Some(kept_room(gang.kept_placeholders(), until))
    }

    /// The kept places: of the placeholders, and of the members that have come in place of some.
    pub(super) fn later_places(&self, key: &GangKey) -> Map<Uid, NodeId> {
        let places = self.gang(key).later.places.iter();
        let mut places: Map<Uid, NodeId> =
            places.filter_map(|(pod, node)| Some((pod.id.uid.clone(), self.ledger.find(node)?))).collect();
        for (member, placeholder) in self.absentees(key).arrivals {
            if let Some(node) = placeholder.and_then(|uid| places.remove(uid)) {
                places.insert(member.clone(), node);
            }
        }
        places
    }

    /// The part of a placement that is for pods which exist.
    pub fn without_placeholders(&self, placement: &Placement) -> Placement {
        placement.iter().filter(|(uid, _)| self.pods.contains_key(uid)).cloned().collect()
    }

    /// Keeps the places that a new plan gives the placeholders, and no others.
    pub fn keep_later_places(&mut self, key: &GangKey, placement: &Placement) {
        if !self.gang(key).has_later_members() && !self.gang(key).keeps_later_places() {
            return;
        }
        self.release_later_places(key);
        let place = |(uid, node): &(Uid, NodeId)| {
            Some((self.placeholders.get(uid)?.info.clone(), self.ledger.node(*node).name.clone()))
        };
        let places: Vec<_> = placement.iter().filter_map(place).collect();
        let planned_for = (!places.is_empty()).then(|| self.hash_of_unplaced(key, placement));
        self.gang_mut(key).later = LaterPlaces { places, planned_for };
        self.hold_later_places(key);
    }

    pub fn drop_later_places(&mut self, key: &GangKey) {
        self.keep_later_places(key, &Placement::new());
    }

    /// For a gang that cannot be scheduled as it stands.
    pub fn end_stages(&mut self, out: &mut Outbox, key: &GangKey) {
        self.drop_later_places(key);
        self.forget_placeholders(out, key);
    }

    /// After its attempt has been moved on: gives back the places unless a stage is under way or has gone before.
    pub fn review_stages(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = self.gang(key);
        if !gang.has_later_members() && !gang.keeps_later_places() || gang.attempt().is_some() {
            return;
        }
        if self.quorum(key).is_met() {
            self.end_stages(out, key);
        } else if !self.is_between_stages(key) && !gang.has_open_bindings() {
            self.drop_later_places(key);
        } else if gang.bound() > 0 && !self.has_survivors(key) {
            // It has started over, and lacks only the members that come later.
            self.forget_loss(key);
        }
    }

    /// Whether some bound member is from a time when the gang was whole.
    pub fn has_survivors(&self, key: &GangKey) -> bool {
        self.quorum(key).provisional_members().count() < self.gang(key).bound()
    }

    /// Lets the provisional members stay as the survivors do, although the quorum does not stand.
    pub fn accept_provisional_members(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = self.gang_mut(key);
        gang.tenure.note_quorum();
        gang.run.history.committed = gang.run.history.committed.max(gang.run.newest_stamp);
        out.mark_dirty(key);
    }

    pub(super) fn release_later_places(&mut self, key: &GangKey) {
        for pod in self.gangs[key].kept_placeholders() {
            self.ledger.set_allocation(AllocationKey::Pod(pod.id.uid.clone()), None);
        }
    }

    /// Each is charged as its member will be, so its room is expected to come free when the gang ends.
    pub(super) fn hold_later_places(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some(spec) = gang.spec().filter(|_| gang.keeps_later_places()) else { return };
        let began = gang.attempt().and_then(|attempt| Time::from_timestamp_millis(attempt.id()));
        let started = gang.admitted().map(|admitted| admitted.started).or(began).unwrap_or(self.now);
        let end = self.stage_deadline(key).max(began.map(|began| began + spec.later_members_timeout));
        let hold = Hold { owner: HoldOwner::Gang(key.clone()), cause: HoldCause::LaterMember, end };
        for (pod, node) in &gang.later.places {
            let mut charge = charge::without_end(pod, Some(gang), self.charged_user(pod, true));
            if let Some(length) = gang.effective.max_runtime.filter(|_| charge.end != End::Never) {
                charge.end = End::after(started, length);
            }
            let allocation = (self.ledger.find(node)).map(|node| Allocation {
                pod: pod.clone(),
                node,
                hold: Some(Box::new(hold.clone())),
                charge,
            });
            self.ledger.set_allocation(AllocationKey::Pod(pod.id.uid.clone()), allocation);
        }
    }

    /// Panics if room is held for a placeholder that its gang does not know of.
    pub(super) fn check_later_places(&self) {
        let is_later = |it: &&Allocation| it.hold.as_ref().is_some_and(|hold| hold.cause == HoldCause::LaterMember);
        for allocation in self.ledger.allocations().take_while(|_| self.ledger.gang_holds() > 0).filter(is_later) {
            let (gang, id) = (allocation.held_for().and_then(|key| self.find_gang(key)), &allocation.pod.id);
            assert!(gang.is_some_and(|it| it.kept_placeholders().any(|pod| pod.id == *id)), "{id} is held for nobody");
        }
    }

    /// Of the placeholders, and of the waiting members that are not in the placement.
    fn hash_of_unplaced(&self, key: &GangKey, placement: &[(Uid, NodeId)]) -> u64 {
        let placed: Set<&Uid> = placement.iter().map(|(uid, _)| uid).collect();
        let waiting = self.gang(key).pending().iter().filter(|uid| !placed.contains(uid));
        let missing = self.absentees(key).placeholders.into_iter().map(|pod| &pod.id.uid);
        FxBuildHasher.hash_one(waiting.chain(missing).collect::<BTreeSet<&Uid>>())
    }

    /// The members that attempts since the last quorum have bound, and that are still bound or have succeeded.
    fn earlier_stages<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = &'a PodInfo> {
        gang.members().iter().filter_map(move |(uid, state)| {
            let pod = &*self.pods[uid].info;
            let has_succeeded = || *state == MemberState::Ended && pod.phase == PodPhase::Succeeded;
            let counts = state.is_bound() || has_succeeded() && gang.is_current(pod);
            (counts && gang.is_provisional(pod)).then_some(pod)
        })
    }
}

fn kept_room<'a>(placeholders: impl Iterator<Item = &'a Arc<PodInfo>>, until: Time) -> KeptRoom {
    let mut members: BTreeMap<&str, usize> = BTreeMap::new();
    placeholders.for_each(|pod| *members.entry(pod.later_members_name()).or_default() += 1);
    KeptRoom { members: members.into_iter().map(|(name, count)| (name.into(), count)).collect(), until }
}
