//! The filter and prioritize verbs: steering each member to a node that its gang holds.

use chrono::TimeDelta;

use super::pods::{Belonging, Pod, Seat, SeatState};
use super::{Core, Verdict};
use crate::scheduling::Reason;
use crate::scheduling::gang::Stage;
use crate::scheduling::ledger::{NodeId, copies};
use crate::scheduling::model::{GangKey, PodInfo, Set, Time, Uid};
use crate::scheduling::planner;

/// kube-scheduler samples only once it has found this many nodes, so a shorter list is complete.
const SMALLEST_SAMPLE: usize = 100;

/// How long a node that kube-scheduler did not offer is avoided, unless a later call says otherwise.
const EVIDENCE: TimeDelta = TimeDelta::seconds(30);

/// A gang is still arriving while its members come this close together, for at most [`ARRIVAL`] in all.
const ARRIVAL_GAP: TimeDelta = TimeDelta::milliseconds(100);
const ARRIVAL: TimeDelta = TimeDelta::milliseconds(500);

impl Core {
    /// Until when a filter call had better wait, because the rest of the pod's gang is being created right now.
    ///
    /// A refusal costs three writes and, before Kubernetes 1.33, a back-off. Ask again after each event.
    pub fn worth_waiting(&mut self, info: &PodInfo, now: Time) -> Option<Time> {
        self.now = self.now.max(now);
        let uid = &info.id.uid;
        if !self.meet(info) {
            return None;
        }
        self.settle();
        let pod = self.pods.get(uid)?;
        let until = match &pod.belonging {
            Belonging::Undecided(reason) if matches!(**reason, Reason::OwnerUnread(_)) => pod.first_seen + ARRIVAL_GAP,
            Belonging::Member(key) => {
                let gang = &self.gangs[key];
                let incomplete = matches!(gang.reason, Some(Reason::Members { .. } | Reason::GroupMissing(_)));
                let (first, last) = gang.arrivals.filter(|_| incomplete)?;
                (first + ARRIVAL).min(last + ARRIVAL_GAP)
            }
            _ => return None,
        };
        (self.now < until).then_some(until)
    }

    /// Records that kube-scheduler is working on a pod. Returns false if the pod has been deleted.
    fn meet(&mut self, info: &PodInfo) -> bool {
        let uid = &info.id.uid;
        match self.pods.get_mut(uid) {
            None if self.tombstones.contains_key(uid) => return false,
            None => self.on_pod(info.clone(), false),
            Some(pod) if !pod.ours => {
                pod.ours = true;
                self.resolve(uid);
                self.sync(uid, None);
            }
            Some(_) => {}
        }
        let now = self.now;
        let pod = self.pod_mut(uid);
        (pod.parked, pod.tried) = (false, Some(now));
        self.sidelined.remove(uid);
        self.file_in_crowd(uid);
        true
    }

    pub fn filter(&mut self, info: &PodInfo, offered: &[&str], now: Time) -> Verdict {
        self.now = self.now.max(now);
        self.just_nominated.clear();
        let uid = info.id.uid.clone();
        // With a nominated node, kube-scheduler first asks about that node alone.
        let complete =
            offered.len() < SMALLEST_SAMPLE && info.nominated.as_deref().is_none_or(|node| offered != [node]);
        if !self.meet(info) {
            return Verdict::All;
        }
        self.turn_away(&uid, "kube-scheduler has started over with this pod");
        self.decide();
        let verdict = self.judge(&uid, offered, complete);
        let reason = match &verdict {
            Verdict::Refuse(reason) => Some(reason.to_string().into()),
            _ => None,
        };
        let pod = self.pod_mut(&uid);
        (pod.parked, pod.told) = (reason.is_some(), reason);
        self.settle();
        verdict
    }

    fn judge(&mut self, uid: &Uid, offered: &[&str], complete: bool) -> Verdict {
        let pod = &self.pods[uid];
        let fixed = pod.seat.as_ref().filter(|seat| seat.state != SeatState::Held);
        if let Some(node) = pod.info.node.as_ref().or(fixed.map(|seat| &self.ledger.node(seat.node).name)) {
            let index = offered.iter().position(|name| **name == **node);
            return index.map_or_else(|| Verdict::Refuse(Reason::AlreadyPlaced(node.clone())), Verdict::Only);
        }
        match pod.belonging.clone() {
            Belonging::Undecided(reason) => Verdict::Refuse(*reason),
            Belonging::Member(key) if pod.seat.is_some() || !self.binds_alone(&key, &pod.info) => {
                self.judge_member(&key, uid, offered, complete)
            }
            _ => {
                let verdict = self.place_crowd(uid, offered).unwrap_or_else(|| self.judge_alone(uid, offered));
                let refused = matches!(verdict, Verdict::Refuse(_));
                self.sidelined.extend(refused.then(|| uid.clone()));
                self.crowd.expect(&self.pods[uid].info, (!refused).then_some(self.now));
                verdict
            }
        }
    }

    fn judge_member(&mut self, key: &GangKey, uid: &Uid, offered: &[&str], complete: bool) -> Verdict {
        let pod = &self.pods[uid];
        if self.gangs[key].run.attempt.is_none() && pod.refused_nodes(self.now).is_none() {
            return Verdict::Refuse(self.reason_of(key));
        }
        let direct = self.may_bind_directly(pod);
        let planned = pod.seat.as_ref().map(|seat| &*self.ledger.node(seat.node).name);
        // The usual call on the slow way needs no look-up of every offered name.
        let mut nodes = match planned.filter(|planned| !direct && offered.contains(planned)) {
            Some(planned) => self.ledger.find(planned).into_iter().collect(),
            None => offered.iter().filter_map(|name| self.ledger.find(name)).collect::<Vec<_>>(),
        };
        if direct {
            let helped = self.vouchers.accept(&self.pods[uid].info.shape, &nodes, self.now);
            self.dirty.extend(helped);
            self.sweep_soon();
        }
        if let Some(seat) = self.pods[uid].seat.as_ref().filter(|seat| nodes.contains(&seat.node)) {
            nodes = vec![seat.node];
        }
        let nodes: Set<NodeId> = nodes.into_iter().collect();
        let mut seated = self.seat_among(key, uid, &nodes);
        let pod = &self.pods[uid];
        if !seated && complete && (pod.seat.is_some() || pod.refused_nodes(self.now).is_some()) {
            self.learn_refusals(key, uid, &nodes);
            seated = self.seat_among(key, uid, &nodes);
        }
        let node = self.pods[uid].seat.as_ref().filter(|_| seated).map(|seat| &self.ledger.node(seat.node).name);
        let Some(index) = node.and_then(|node| offered.iter().position(|name| **name == **node)) else {
            return Verdict::Refuse(self.reason_of(key));
        };
        let now = self.now;
        self.last_steered = now;
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.steered = now);
        if direct {
            self.wake_slots(key, false);
            self.touch(key);
        }
        self.nominate_after(key, uid, offered.len());
        Verdict::Only(index)
    }

    /// Gives a member of an attempt a place on one of `nodes`, if there is a way: its own place, a sibling's, or a
    /// new one.
    pub(super) fn seat_among(&mut self, key: &GangKey, uid: &Uid, nodes: &Set<NodeId>) -> bool {
        let pod = &self.pods[uid];
        let own = pod.seat.as_ref().map(|seat| seat.node);
        let kept = own.filter(|node| nodes.contains(node));
        let donor = || self.slots(key).find(|(_, other)| can_take_over(pod, other, nodes)).map(|(uid, _)| uid.clone());
        let node = match kept {
            Some(node) => node,
            None if pod.info.gated_by_others => return false,
            None => match donor() {
                Some(other) => self.trade_places(key, uid, &other),
                None if own.is_none() => return false,
                None => {
                    self.ledger.set_allocation(uid, None);
                    let spare_only = self.attempt_mut(key).is_some_and(|attempt| attempt.spare_only);
                    let (pod, domain) = (&self.pods[uid].info, self.domain_of(&self.pods[uid].info));
                    let allowed = |node| nodes.contains(&node) && self.is_within(node, &domain);
                    let found = planner::place_one(&self.ledger, pod, spare_only, allowed);
                    self.move_seat(key, uid, found.or(own));
                    let Some(node) = found else { return false };
                    node
                }
            },
        };
        let pod = self.pod_mut(uid);
        pod.seat.iter_mut().for_each(|seat| seat.offered = true);
        if pod.info.shape.unmodelled.is_some() {
            pod.evidence.get_or_insert_default().last_node = Some(node);
        }
        true
    }

    /// Returns the node that `uid` gets. If it had none to give, the other member leaves the attempt.
    fn trade_places(&mut self, key: &GangKey, uid: &Uid, other: &Uid) -> NodeId {
        let mine = self.pods[uid].seat.as_ref().map(|seat| seat.node);
        let theirs = self.pods[other].seat.clone().expect("every slot has a seat");
        let node = theirs.node;
        self.pod_mut(uid).seat.get_or_insert(theirs);
        self.move_seat(key, other, mine);
        self.move_seat(key, uid, Some(node));
        node
    }

    fn move_seat(&mut self, key: &GangKey, uid: &Uid, node: Option<NodeId>) {
        let pod = self.pod_mut(uid);
        pod.seat = pod.seat.take().zip(node).map(|(seat, node)| Seat { node, ..seat });
        if let Some(attempt) = self.attempt_mut(key) {
            if node.is_some() {
                attempt.slots.insert(uid.clone());
            } else {
                attempt.slots.remove(uid);
            }
            if matches!(attempt.stage, Stage::Confirming(_)) {
                attempt.stage = Stage::Gathering;
            }
        }
        self.sync(uid, None);
    }

    /// A complete list that leaves out a node with room shows a rule that the planner does not model.
    fn learn_refusals(&mut self, key: &GangKey, uid: &Uid, offered: &Set<NodeId>) {
        let shape = &self.pods[uid].info.shape;
        let refused = self.ledger.nodes().filter(|(id, node, info)| {
            let mut free = node.free.clone();
            // kube-scheduler knows only of the holds that filter or a nomination has told it about.
            for allocation in self.ledger.allocations_on(*id).filter(|allocation| allocation.is_hold()) {
                let seat = self.pods.get(&allocation.pod.id.uid).and_then(|pod| pod.seat.as_ref());
                let nominated = allocation.pod.nominated.as_ref() == Some(&node.name);
                let known = |seat: &Seat| seat.offered || nominated || seat.is_committed();
                if allocation.pod.id.uid == *uid || !seat.is_some_and(known) {
                    free.add(&allocation.pod.shape.requests, 1);
                }
            }
            !offered.contains(id) && shape.admitted_by(info) && copies(&shape.requests, &free) > 0
        });
        let refused: Set<NodeId> = refused.map(|(id, ..)| id).collect();
        let until = self.now + EVIDENCE;
        self.pod_mut(uid).evidence.get_or_insert_default().refused = (!refused.is_empty()).then_some((refused, until));
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.shaken = true);
        self.touch(key);
        self.decide();
    }

    pub(super) fn reason_of(&self, key: &GangKey) -> Reason {
        self.gangs[key].reason.clone().unwrap_or(Reason::CacheStale)
    }

    /// Scores from 0 to 10: the planned node gets 10, and the others up to 9 by how full the pod would leave them.
    pub fn prioritize(&self, info: &PodInfo, nodes: &[&str]) -> Vec<u8> {
        let planned = self.pods.get(&info.id.uid).and_then(|pod| pod.seat.as_ref()).map(|seat| seat.node);
        let resource = info.shape.packed_by();
        let request = info.shape.requests.get(resource);
        let score = |name: &&str| {
            let id = self.ledger.find(name)?;
            let node = self.ledger.node(id);
            let capacity = node.info.as_ref()?.allocatable.get(resource);
            let used = (capacity - node.free.get(resource) + request).min(capacity);
            if planned == Some(id) { Some(10) } else { (used * 9).checked_div(capacity) }
        };
        nodes.iter().map(|name| score(name).unwrap_or(0) as u8).collect()
    }
}

/// Whether `other` has a place among `nodes` that it has not been told of and that suits `pod` as well.
fn can_take_over(pod: &Pod, other: &Pod, nodes: &Set<NodeId>) -> bool {
    other.seat.as_ref().is_some_and(|seat| seat.state == SeatState::Held && !seat.offered && nodes.contains(&seat.node))
        && other.call.is_none()
        && other.info.shape == pod.info.shape
        && other.info.role == pod.info.role
        && other.info.controller() == pod.info.controller()
        && (pod.seat.is_none() && !pod.was_no_show() || pod.seat.is_some() && other.evidence.is_none())
}
