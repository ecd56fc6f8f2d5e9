//! The nodes that kube-scheduler has lately accepted for each plain shape.
//!
//! For a plain pod, all that can change its verdict is either in the ledger or a change to the node. So one filter
//! call answers for every pod of that shape, and Muster may bind them without a call of their own.

use chrono::TimeDelta;

use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, Map, Set, Shape, Shared, Time};

/// Bounds how long a verdict outlives what Muster cannot see, such as a change to kube-scheduler's configuration.
const LIFETIME: TimeDelta = TimeDelta::seconds(60);

#[derive(Default)]
struct FilterResult {
    /// When each node was last accepted, by [`NodeId`].
    accepted: Vec<Option<Time>>,
    /// Gangs to look at again when more nodes are accepted.
    waiting: Set<GangKey>,
}

#[derive(Default)]
pub struct FilterCache(Map<Shared<Shape>, FilterResult>);

impl FilterCache {
    pub fn covers(&self, shape: &Shared<Shape>, node: NodeId, now: Time) -> bool {
        self.0.get(shape).and_then(|result| result.accepted.get(node.0 as usize)).is_some_and(|at| is_fresh(*at, now))
    }

    /// Records a verdict. Returns the gangs that it may help.
    pub fn accept(&mut self, shape: &Shared<Shape>, nodes: &[NodeId], now: Time) -> Set<GangKey> {
        let result = self.0.entry(shape.clone()).or_default();
        let mut has_new_node = false;
        for node in nodes.iter().map(|node| node.0 as usize) {
            if result.accepted.len() <= node {
                result.accepted.resize(node + 1, None);
            }
            has_new_node |= !is_fresh(result.accepted[node].replace(now), now);
        }
        if has_new_node { std::mem::take(&mut result.waiting) } else { Set::default() }
    }

    pub fn await_more(&mut self, shape: &Shared<Shape>, gang: &GangKey) {
        self.0.entry(shape.clone()).or_default().waiting.insert(gang.clone());
    }

    pub fn invalidate(&mut self, node: NodeId) {
        for at in self.0.values_mut().filter_map(|result| result.accepted.get_mut(node.0 as usize)) {
            *at = None;
        }
    }

    /// Gangs that await a dropped result are not stuck: their own members' filter calls still move them on.
    pub fn sweep(&mut self, now: Time) {
        self.0.retain(|_, result| result.accepted.iter().any(|at| is_fresh(*at, now)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn is_fresh(accepted: Option<Time>, now: Time) -> bool {
    accepted.is_some_and(|at| now < at + LIFETIME)
}
