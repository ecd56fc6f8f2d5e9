//! Whether a change to a placed pod can break the plans that hold room on its node.
//!
//! Each member of a commit changes as it is bound: its claims are allocated, and from Kubernetes 1.35 it gets its node's
//! topology labels. Planning the gang again for each of those would be quadratic.

use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{PodInfo, PodTerm};

pub fn may_break_plans(ledger: &Ledger, id: NodeId, old: &PodInfo, new: &PodInfo) -> bool {
    let node = ledger.node(id);
    if node.held.is_empty() {
        return false;
    }
    let is_held = new.node.is_none();
    let is_reshaped = || {
        old.shape.as_written() != new.shape.as_written()
            || node.is_overfilled()
            || is_held
                && (!node.admits(&new.shape) || old.shape.requests != new.shape.requests || has_other_devices(old, new))
    };
    old.shape != new.shape && is_reshaped() || old.labels != new.labels && is_selected_otherwise(ledger, id, old, new)
}

fn has_other_devices(old: &PodInfo, new: &PodInfo) -> bool {
    let [old, new] = [old, new].map(|pod| pod.shape.claimed.as_ref().map_or(&[][..], |claimed| &claimed.devices));
    old != new
}

/// Whether some rule between pods tells the two apart.
fn is_selected_otherwise(ledger: &Ledger, id: NodeId, old: &PodInfo, new: &PodInfo) -> bool {
    let differs = |term: &PodTerm| ledger.term_matches(term, old) != ledger.term_matches(term, new);
    let mut holds = ledger.allocations_on(id).filter(|allocation| allocation.is_gang_hold());
    new.node.is_none() && ledger.anti_affinity_terms().keys().any(differs)
        || holds.any(|hold| {
            let shape = &hold.pod.shape;
            shape.affinity.iter().chain(&shape.anti_affinity).any(differs)
                || shape
                    .spread
                    .iter()
                    .any(|rule| rule.selector.matches(&old.labels) != rule.selector.matches(&new.labels))
        })
}
