//! Binding a batch of equivalent ordinary pods directly, on the strength of one filter call.
//!
//! Only pods that kube-scheduler has yet to try are taken, in its own order, and only those for which its scores would
//! add nothing to Muster's packing. A pod whose Binding fails is still in kube-scheduler's queue.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::filter_cache::evidence_key;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Map, PodInfo, PodRef, Set, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::planner::Peers;
use crate::scheduling::state::{ClusterState, Pod};

/// The most pods that one filter call places, and how far down the queue it looks for them.
const LARGEST: usize = 64;
const WINDOW: usize = 4 * LARGEST;

/// How long kube-scheduler waits for a pod's volume.
const VOLUME_WAIT: TimeDelta = TimeDelta::minutes(10);

/// A pod's place in kube-scheduler's queue.
type QueueOrder = (Reverse<i32>, Time, PodRef);

pub struct Batches {
    /// How many other pods a batch needs. Absent when direct binding is off.
    least: Option<usize>,
    /// The pods that could be in a batch.
    candidates: BTreeSet<QueueOrder>,
    /// Those that have been placed, until the watch shows them bound or they are given back.
    placed: Set<Uid>,
    last_placed: Time,
    /// Pods that kube-scheduler has assumed on a node unknown to Muster, where they may wait for a volume until this
    /// time. No batch forms meanwhile, since it could take their room.
    assumed_elsewhere: Map<Uid, Time>,
}

pub struct Batch {
    /// The pod of the filter call.
    caller: Uid,
    others: Vec<Uid>,
}

pub struct PlacedBatch {
    /// Where the pod of the filter call goes.
    pub node: NodeId,
    /// In the order in which to bind them.
    pub pods: Vec<Uid>,
}

impl Batches {
    pub fn new(least: Option<usize>) -> Self {
        Self {
            least,
            candidates: BTreeSet::new(),
            placed: Set::default(),
            last_placed: Time::default(),
            assumed_elsewhere: Map::default(),
        }
    }

    /// Indexes a pod that has changed.
    pub fn update(&mut self, pod: &Pod) {
        let info = &pod.info;
        if pod.assignment.is_some() {
            self.remove_candidate(info);
            self.assumed_elsewhere.remove(&info.id.uid);
        } else if self.least.is_some() && pod.last_tried.is_none() && !info.unschedulable && is_eligible(pod) {
            self.candidates.insert(queue_order(info));
        } else if info.node.is_some() || !self.assumed_elsewhere.contains_key(&info.id.uid) {
            self.forget(info);
        }
    }

    pub fn forget(&mut self, pod: &PodInfo) {
        self.remove_candidate(pod);
        self.placed.remove(&pod.id.uid);
        self.assumed_elsewhere.remove(&pod.id.uid);
    }

    pub fn note_verdict(&mut self, pod: &PodInfo, passed: bool, now: Time) {
        if passed && !pod.shape.is_fully_modelled() {
            self.assumed_elsewhere.insert(pod.id.uid.clone(), now + VOLUME_WAIT);
        } else {
            self.assumed_elsewhere.remove(&pod.id.uid);
        }
    }

    pub fn find(&mut self, state: &ClusterState, uid: &Uid) -> Option<Batch> {
        let (least, caller) = (self.least?, state.pod(uid));
        if self.candidates.len() < least || state.is_stale() || !is_eligible(caller) {
            return None;
        }
        self.assumed_elsewhere.retain(|_, until| state.now() < *until);
        if !self.assumed_elsewhere.is_empty() {
            return None;
        }
        let priority = Reverse(caller.info.priority);
        let first = (priority, Time::MIN_UTC, PodRef { namespace: "".into(), name: "".into(), uid: "".into() });
        let next = self.candidates.range(first..).take(WINDOW).take_while(|(other, ..)| *other == priority);
        let equivalent = next
            .map(|(.., pod)| &pod.uid)
            .filter(|it| state.pod(it).info.shape == caller.info.shape && state.pod(it).queue == caller.queue);
        let others: Vec<Uid> = equivalent.take(LARGEST - 1).cloned().collect();
        (others.len() >= least).then(|| Batch { caller: uid.clone(), others })
    }

    pub fn place(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        Batch { caller, others }: Batch,
        offered: &Set<NodeId>,
    ) -> Option<PlacedBatch> {
        let node = self.place_one(state, out, &caller, offered)?;
        let mut pods = Vec::new();
        for uid in others {
            if self.place_one(state, out, &uid, offered).is_none() {
                break;
            }
            pods.push(uid);
        }
        // The caller's Binding waits for the filter reply, and would hold up the rest meanwhile.
        pods.push(caller);
        Some(PlacedBatch { node, pods })
    }

    pub fn place_stands(&self, state: &ClusterState, pod: &Pod) -> bool {
        let Some(id) = pod.assigned_node().filter(|_| self.placed.contains(&pod.info.id.uid)) else { return false };
        let node = state.ledger().node(id);
        let mut space = node.space();
        space.give_back(&pod.info.shape);
        !state.is_stale()
            && is_eligible(pod)
            && space.fits(&pod.info.shape)
            && node.info.as_ref().is_some_and(|it| !Peers::new(state.ledger(), &pod.info).anti_affinity_excludes(it))
    }

    /// When the latest batch was placed, if this pod was in a batch or is bound, and other pods of one are not yet.
    pub fn others_pending_since(&self, pod: &Pod) -> Option<Time> {
        let is_placed = self.placed.contains(&pod.info.id.uid);
        let has_others = self.placed.len() > usize::from(is_placed);
        (has_others && (is_placed || pod.info.node.is_some())).then_some(self.last_placed)
    }

    pub fn check(&self, state: &ClusterState) {
        let is_assigned = |uid| state.pod(uid).assignment.is_some();
        assert!(!self.candidates.iter().any(|(.., pod)| is_assigned(&pod.uid)), "an assigned pod is a candidate");
        assert!(self.assumed_elsewhere.keys().all(|uid| state.find_pod(uid).is_some()), "a deleted pod is awaited");
        assert!(self.placed.iter().all(is_assigned), "a pod was placed and has no node");
    }

    fn place_one(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        uid: &Uid,
        offered: &Set<NodeId>,
    ) -> Option<NodeId> {
        let pod = state.lone_pod(&state.pod(uid).info);
        pod.check_quota(None).ok()?;
        let is_preferred = |id| state.ledger().node(id).info.as_ref().is_some_and(|node| node.soft_taints.is_empty());
        let node = pod.best_node(pod.keeps_off(), |id| offered.contains(&id) && is_preferred(id))?;
        self.last_placed = state.now();
        self.placed.insert(uid.clone());
        state.assign_directly(out, uid, node);
        Some(node)
    }

    fn remove_candidate(&mut self, pod: &PodInfo) {
        // Most clusters have none, and the key costs three reference counts.
        if !self.candidates.is_empty() {
            self.candidates.remove(&queue_order(pod));
        }
    }
}

fn queue_order(pod: &PodInfo) -> QueueOrder {
    (Reverse(pod.priority), pod.created, pod.id.clone())
}

fn is_eligible(pod: &Pod) -> bool {
    let info = &pod.info;
    let waits = info.node.is_none() && info.is_live() && !info.gated && !info.gated_by_others;
    let is_ordinary = pod.ours && pod.is_ordinary() && !info.is_system_critical() && !pod.has_stand_in;
    let is_nominated = info.nominated.is_some() || pod.nomination.is_some();
    // No plan checks a batch again before it is bound, so kube-scheduler's verdict must cover all of the shape.
    let is_covered = || info.claims.is_empty() && info.shape.is_plain() && evidence_key(&info.shape) == info.shape;
    waits && is_ordinary && !is_nominated && !info.has_preferences() && is_covered()
}
