//! Binding a crowd of like ordinary pods directly, on the strength of one filter call.
//!
//! Only pods that kube-scheduler has yet to try are taken, in its own order, and only those for which its scores would
//! add nothing to Muster's packing. A pod whose Binding fails is still in kube-scheduler's queue.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::pods::{Belonging, Seat, SeatState};
use super::{Core, Verdict};
use crate::scheduling::ledger::{NodeId, ports_clash};
use crate::scheduling::model::{Map, PodInfo, PodRef, Set, Time, Uid};
use crate::scheduling::planner::{self, Peers};

/// The most pods that one filter call places, and how far down the line it looks for them.
const BATCH: usize = 64;
const WINDOW: usize = 4 * BATCH;

/// How long kube-scheduler waits for a pod's volume.
const VOLUME_WAIT: TimeDelta = TimeDelta::minutes(10);

type Turn = (Reverse<i32>, Time, PodRef);

#[derive(Default)]
pub struct Crowd {
    /// The pods that could be taken.
    line: BTreeSet<Turn>,
    /// Those that have been, until the watch shows them bound or they are given back.
    pub taken: Set<Uid>,
    /// When the last was taken.
    pub formed: Time,
    /// Pods that kube-scheduler has put on a node unknown to Muster, where they may wait for a volume until this time.
    assumed: Map<Uid, Time>,
}

impl Crowd {
    fn leave_line(&mut self, pod: &PodInfo) {
        if !self.line.is_empty() {
            self.line.remove(&turn(pod));
        }
    }

    pub fn forget(&mut self, pod: &PodInfo) {
        self.leave_line(pod);
        self.taken.remove(&pod.id.uid);
        self.assumed.remove(&pod.id.uid);
    }

    /// Notes when filter let a pod through, or that it did not. No crowd forms while it could take that pod's room.
    pub fn expect(&mut self, pod: &PodInfo, passed: Option<Time>) {
        match passed.filter(|_| pod.shape.unmodelled.is_some()) {
            Some(now) => self.assumed.insert(pod.id.uid.clone(), now + VOLUME_WAIT),
            None => self.assumed.remove(&pod.id.uid),
        };
    }
}

fn turn(pod: &PodInfo) -> Turn {
    (Reverse(pod.priority), pod.created, pod.id.clone())
}

impl Core {
    fn suits_a_crowd(&self, uid: &Uid) -> bool {
        let pod = &self.pods[uid];
        let info = &pod.info;
        let waits = info.node.is_none() && info.is_live() && !info.gated && !info.gated_by_others;
        let ordinary = pod.ours && pod.belonging == Belonging::Ordinary && !info.is_system_critical();
        let unclaimed = info.nominated.is_none() && pod.claim.is_none();
        waits && ordinary && unclaimed && self.may_bind_directly(pod) && !info.has_preferences()
    }

    pub(super) fn file_in_crowd(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        if pod.seat.is_some() {
            self.crowd.leave_line(&pod.info);
            self.crowd.assumed.remove(uid);
        } else if pod.tried.is_none() && !pod.info.unschedulable && self.suits_a_crowd(uid) {
            self.crowd.line.insert(turn(&pod.info));
        } else if pod.info.node.is_some() || !self.crowd.assumed.contains_key(uid) {
            self.crowd.forget(&pod.info);
        }
    }

    /// Places the pod of a filter call and those like it that come next, if there are enough of them.
    pub(super) fn place_crowd(&mut self, uid: &Uid, offered: &[&str]) -> Option<Verdict> {
        if self.crowd.line.len() < self.settings.crowd || self.stale || self.winding_down || !self.suits_a_crowd(uid) {
            return None;
        }
        self.crowd.assumed.retain(|_, until| self.now < *until);
        if !self.crowd.assumed.is_empty() {
            return None;
        }
        let first = &self.pods[uid].info;
        let from =
            (Reverse(first.priority), Time::MIN_UTC, PodRef { namespace: "".into(), name: "".into(), uid: "".into() });
        let equals = self.crowd.line.range(from..).take(WINDOW).take_while(|turn| turn.0.0 == first.priority);
        let alike = equals.map(|turn| &turn.2.uid).filter(|other| self.pods[*other].info.shape == first.shape);
        let others: Vec<Uid> = alike.take(BATCH - 1).cloned().collect();
        if others.len() < self.settings.crowd {
            return None;
        }
        let nodes: Vec<NodeId> = offered.iter().filter_map(|name| self.ledger.find(name)).collect();
        let helped = self.vouchers.accept(&first.shape, &nodes, self.now);
        self.dirty.extend(helped);
        self.sweep_soon();
        self.make_reservation_safe();

        let nodes: Set<NodeId> = nodes.into_iter().collect();
        let node = self.take(uid, &nodes)?;
        for other in others {
            if self.take(&other, &nodes).is_none() {
                break;
            }
            self.queue_bind(&other);
        }
        // Its Binding waits for the filter reply, and would hold up the rest meanwhile.
        self.queue_bind(uid);
        offered.iter().position(|name| **name == *self.ledger.node(node).name).map(Verdict::Only)
    }

    fn take(&mut self, uid: &Uid, nodes: &Set<NodeId>) -> Option<NodeId> {
        let info = &self.pods[uid].info;
        let welcome =
            |id| nodes.contains(&id) && self.ledger.node(id).info.as_ref().is_some_and(|it| !it.prefer_no_schedule);
        let node = planner::place_one(&self.ledger, info, self.reservation_over(info).is_some(), welcome)?;
        self.crowd.formed = self.now;
        let now = self.now;
        let pod = self.pod_mut(uid);
        (pod.seat, pod.tried) = (Some(Seat::new(node, SeatState::Queued)), Some(now));
        self.crowd.taken.insert(uid.clone());
        self.mark_unannounced(node);
        self.sync(uid, None);
        Some(node)
    }

    pub(super) fn check_crowd(&self) {
        assert!(self.crowd.line.iter().all(|turn| self.pods[&turn.2.uid].seat.is_none()), "a seated pod is in line");
        assert!(self.crowd.assumed.keys().all(|uid| self.pods.contains_key(uid)), "a pod that is gone is expected");
        assert!(self.crowd.taken.iter().all(|uid| self.pods[uid].seat.is_some()), "a pod was taken and has no seat");
    }

    /// Whether a pod was taken from a crowd and its place still stands, whatever has happened since.
    pub(super) fn still_has_its_place(&self, uid: &Uid) -> bool {
        let pod = &self.pods[uid];
        let Some(seat) = pod.seat.as_ref().filter(|_| self.crowd.taken.contains(uid)) else { return false };
        let node = self.ledger.node(seat.node);
        let shape = &pod.info.shape;
        let others = || self.ledger.allocations_on(seat.node).filter(|other| other.pod.id.uid != *uid);
        !self.stale
            && self.suits_a_crowd(uid)
            && self.vouchers.covers(shape, seat.node, self.now)
            && shape.requests.iter().all(|(name, _)| node.free.get(name) >= 0)
            && (shape.ports.is_empty() || !others().any(|other| ports_clash(shape, &other.pod.shape.ports)))
            && node.info.as_ref().is_some_and(|info| !Peers::new(&self.ledger, &pod.info).repels(info))
    }
}
