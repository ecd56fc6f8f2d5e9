//! Nodes that are unreachable or not ready. Their members stay bound, and are only shown as being there.

use super::ClusterState;
use crate::scheduling::model::NodeInfo;
use crate::scheduling::outbox::Outbox;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outage {
    Unreachable,
    NotReady,
}

impl Outage {
    pub fn of(node: &NodeInfo) -> Option<Self> {
        let has = |key: &str| node.taints.iter().any(|taint| *taint.key == *key);
        let taints =
            [("node.kubernetes.io/unreachable", Self::Unreachable), ("node.kubernetes.io/not-ready", Self::NotReady)];
        taints.into_iter().find(|(key, _)| has(key)).map(|(_, outage)| outage)
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::Unreachable => "NodeUnreachable",
            Self::NotReady => "NodeNotReady",
        }
    }

    /// As it follows "the node is".
    pub fn words(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::NotReady => "not ready",
        }
    }
}

impl ClusterState {
    pub fn outage_of(&self, node: &str) -> Option<Outage> {
        Outage::of(self.ledger.node(self.ledger.find(node)?).info.as_ref()?)
    }

    /// Before a node changes or goes: has the status of the gangs on it written again, if that will differ.
    pub(super) fn report_outage(&self, out: &mut Outbox, name: &str, new: Option<&NodeInfo>) {
        let Some(node) = self.ledger.find(name).filter(|_| self.outage_of(name) != new.and_then(Outage::of)) else {
            return;
        };
        let gangs = self.ledger.allocations_on(node).filter_map(|it| self.find_pod(&it.pod.id.uid)?.gang());
        gangs.for_each(|key| out.mark_changed(key));
    }
}
