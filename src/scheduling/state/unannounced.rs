//! Nodes on which Muster has put something that kube-scheduler did not ask for and may not have seen yet.

use chrono::TimeDelta;

use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Map, Time};

/// How long kube-scheduler may take to see a bind that it did not ask for.
pub const ANNOUNCEMENT: TimeDelta = TimeDelta::seconds(10);

#[derive(Default)]
pub struct Unannounced {
    until: Map<NodeId, Time>,
    last_direct_bind: Time,
}

impl Unannounced {
    pub(super) fn add_direct_bind(&mut self, node: NodeId, now: Time) {
        let until = self.until.entry(node).or_default();
        *until = (*until).max(now + ANNOUNCEMENT);
        self.last_direct_bind = now;
    }

    pub(super) fn add_nomination(&mut self, node: NodeId, until: Time) {
        self.until.insert(node, until);
    }

    pub(super) fn sweep(&mut self, now: Time) {
        self.until.retain(|_, until| now < *until);
    }

    pub fn is_empty(&self) -> bool {
        self.until.is_empty()
    }

    pub fn includes(&self, node: NodeId, now: Time) -> bool {
        self.until.get(&node).is_some_and(|until| now < *until)
    }

    /// When Muster last placed a pod that kube-scheduler had not asked about.
    pub fn last_direct_bind(&self) -> Time {
        self.last_direct_bind
    }
}
