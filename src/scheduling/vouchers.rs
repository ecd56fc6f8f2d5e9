//! The nodes that kube-scheduler has lately accepted for each plain shape.
//!
//! For a plain pod, all that can change its verdict is either in the ledger or a change to the node. So one filter
//! call vouches for every pod of that shape, and Muster may bind them without a call of their own.

use chrono::TimeDelta;

use super::ledger::NodeId;
use super::model::{GangKey, Map, Set, Shape, Shared, Time};

/// Bounds how long a verdict outlives what Muster cannot see, such as a change to kube-scheduler's configuration.
const LIFETIME: TimeDelta = TimeDelta::seconds(60);

#[derive(Default)]
struct Voucher {
    /// When each node was last accepted, by [`NodeId`].
    accepted: Vec<Option<Time>>,
    /// Gangs to look at again when more nodes are accepted.
    waiting: Set<GangKey>,
}

#[derive(Default)]
pub struct Vouchers(Map<Shared<Shape>, Voucher>);

impl Vouchers {
    pub fn covers(&self, shape: &Shared<Shape>, node: NodeId, now: Time) -> bool {
        self.0.get(shape).and_then(|voucher| voucher.accepted.get(node.0 as usize)).is_some_and(|at| is_fresh(*at, now))
    }

    /// Records a verdict. Returns the gangs that it may help.
    pub fn accept(&mut self, shape: &Shared<Shape>, nodes: &[NodeId], now: Time) -> Set<GangKey> {
        let voucher = self.0.entry(shape.clone()).or_default();
        let mut news = false;
        for node in nodes.iter().map(|node| node.0 as usize) {
            if voucher.accepted.len() <= node {
                voucher.accepted.resize(node + 1, None);
            }
            news |= !is_fresh(voucher.accepted[node].replace(now), now);
        }
        if news { std::mem::take(&mut voucher.waiting) } else { Set::default() }
    }

    pub fn await_more(&mut self, shape: &Shared<Shape>, gang: &GangKey) {
        self.0.entry(shape.clone()).or_default().waiting.insert(gang.clone());
    }

    pub fn revoke(&mut self, node: NodeId) {
        for at in self.0.values_mut().filter_map(|voucher| voucher.accepted.get_mut(node.0 as usize)) {
            *at = None;
        }
    }

    /// A gang dropped here loses only a short cut: its own members' filter calls still bring it back.
    pub fn sweep(&mut self, now: Time) {
        self.0.retain(|_, voucher| voucher.accepted.iter().any(|at| is_fresh(*at, now)));
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }
}

fn is_fresh(accepted: Option<Time>, now: Time) -> bool {
    accepted.is_some_and(|at| now < at + LIFETIME)
}
