//! The nodes that kube-scheduler has lately accepted for each plain shape.
//!
//! For a plain pod, all that can change its verdict is either in the ledger or a change to the node. So one filter
//! call answers for every pod of that shape, and Muster may bind them without a call of their own. Calls add up, so
//! a few samples cover a large cluster.

use std::cell::RefCell;

use chrono::TimeDelta;

use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, Map, Set, Shape, Shared, Time};
use crate::scheduling::state::{ClusterState, Pod};

/// Bounds how long a verdict outlives what Muster cannot see, such as a change to kube-scheduler's configuration.
const LIFETIME: TimeDelta = TimeDelta::seconds(60);

/// The shape without what the planner judges exactly, from the ledger, for each pod by itself.
///
/// Those rules only ever close nodes. So a node that kube-scheduler accepts for a shape passes all that is left in
/// the key, and gangs that differ only in their volumes and their selectors for other pods share their evidence.
pub fn evidence_key(shape: &Shared<Shape>) -> Shared<Shape> {
    let shape = shape.written.as_ref().unwrap_or(shape);
    if !shape.has_peers() {
        return shape.clone();
    }
    Shared::new(Shape { affinity: Vec::new(), anti_affinity: Vec::new(), spread: Vec::new(), ..(**shape).clone() })
}

#[derive(Default)]
struct FilterResult {
    /// When each node was last accepted, by [`NodeId`].
    accepted: Vec<Option<Time>>,
    /// Gangs to look at again when a node is accepted.
    waiting: Map<NodeId, Set<GangKey>>,
}

pub struct FilterCache {
    direct_binding: bool,
    claims_are_stale: bool,
    /// By [`evidence_key`].
    results: Map<Shared<Shape>, FilterResult>,
    /// The keys that were made since the last sweep. Each review of an attempt asks for those of all its members.
    keys: RefCell<Map<Shared<Shape>, Shared<Shape>>>,
}

impl FilterCache {
    pub fn new(direct_binding: bool) -> Self {
        Self { direct_binding, claims_are_stale: false, results: Map::default(), keys: RefCell::default() }
    }

    pub fn set_claims_stale(&mut self, stale: bool) {
        self.claims_are_stale = stale;
    }

    pub fn key(&self, shape: &Shared<Shape>) -> Shared<Shape> {
        self.keys.borrow_mut().entry(shape.clone()).or_insert_with(|| evidence_key(shape)).clone()
    }

    /// Whether a filter call for an equivalent pod is enough for this one.
    pub fn can_prove(&self, pod: &Pod) -> bool {
        let is_current = !self.claims_are_stale || pod.info.claims.is_empty();
        self.direct_binding && is_current && pod.info.shape.is_plain() && !pod.is_assigned_and(|it| it.needs_own_call)
    }

    /// Whether kube-scheduler has lately accepted this pod's assigned node for an equivalent pod.
    pub fn proves(&self, pod: &Pod, now: Time) -> bool {
        let accepted = |node: NodeId| *self.results.get(&self.key(&pod.info.shape))?.accepted.get(node.0 as usize)?;
        self.can_prove(pod) && !pod.info.gated && is_fresh(pod.assigned_node().and_then(accepted), now)
    }

    /// Records a verdict. Returns the gangs that it may help.
    pub fn accept(&mut self, shape: &Shared<Shape>, nodes: &[NodeId], now: Time) -> Vec<GangKey> {
        let result = self.result_mut(shape);
        for node in nodes.iter().map(|node| node.0 as usize) {
            if result.accepted.len() <= node {
                result.accepted.resize(node + 1, None);
            }
            result.accepted[node] = Some(now);
        }
        nodes.iter().filter_map(|node| result.waiting.remove(node)).flatten().collect()
    }

    pub fn await_node(&mut self, shape: &Shared<Shape>, node: NodeId, gang: &GangKey) {
        self.result_mut(shape).waiting.entry(node).or_default().insert(gang.clone());
    }

    pub fn invalidate(&mut self, node: NodeId) {
        for at in self.results.values_mut().filter_map(|result| result.accepted.get_mut(node.0 as usize)) {
            *at = None;
        }
    }

    /// Gangs that await a dropped result are not stuck: their own members' filter calls still move them on.
    pub fn sweep(&mut self, state: &ClusterState) {
        let has_attempt = |key: &GangKey| state.find_gang(key).is_some_and(|gang| gang.attempt().is_some());
        for result in self.results.values_mut() {
            result.waiting.retain(|_, gangs| {
                gangs.retain(has_attempt);
                !gangs.is_empty()
            });
        }
        self.keys = RefCell::default();
        self.results.retain(|_, result| result.accepted.iter().any(|at| is_fresh(*at, state.now())));
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty()
    }

    fn result_mut(&mut self, shape: &Shared<Shape>) -> &mut FilterResult {
        let key = self.key(shape);
        self.results.entry(key).or_default()
    }
}

fn is_fresh(accepted: Option<Time>, now: Time) -> bool {
    accepted.is_some_and(|at| now < at + LIFETIME)
}
