//! Whether a pod fits a node.

pub use super::ledger::copies;
use super::model::{NodeInfo, Shape};

/// Whether the node would take the pod if nothing else were on it.
pub fn fits_when_empty(shape: &Shape, node: &NodeInfo) -> bool {
    shape.admitted_by(node) && copies(&shape.requests, &node.allocatable) > 0
}
