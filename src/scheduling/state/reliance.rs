//! Whether a member's place depends on room that is only held for somebody else.
//!
//! The planner counts holds as pods, and a hold may never become one. kube-scheduler must judge such a member itself.

use crate::scheduling::ledger::{Allocation, Ledger, NodeId};
use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Shape, Shared, Text};
use crate::scheduling::planner::{counts_toward, matches_all};

/// The pods that one shape's affinity and spread count, apart from the gang's own holds.
#[derive(Default)]
struct Counted {
    /// The domains, as label and value, in which a bound pod meets the affinity.
    bound: Set<(Text, Text)>,
    hold_attracts: bool,
    hold_skews: bool,
}

pub struct Reliance<'a> {
    ledger: &'a Ledger,
    gang: &'a GangKey,
    by_shape: Map<Shared<Shape>, Counted>,
}

impl<'a> Reliance<'a> {
    pub fn new(ledger: &'a Ledger, gang: &'a GangKey) -> Self {
        Self { ledger, gang, by_shape: Map::default() }
    }

    pub fn is_on_a_hold(&mut self, member: &PodInfo, node: NodeId) -> bool {
        let (ledger, shape) = (self.ledger, &member.shape);
        if shape.affinity.is_empty() && shape.spread.is_empty() {
            return false;
        }
        let counted = self.by_shape.entry(shape.clone()).or_insert_with(|| count(ledger, self.gang, member));
        let is_met_by_bound_pods = || {
            shape.affinity.iter().all(|term| {
                domain(ledger, node, &term.topology_key).is_some_and(|domain| counted.bound.contains(&domain))
            })
        };
        counted.hold_skews || counted.hold_attracts && !is_met_by_bound_pods()
    }
}

fn count(ledger: &Ledger, gang: &GangKey, member: &PodInfo) -> Counted {
    let Shape { affinity, spread, .. } = &*member.shape;
    let selectors = affinity.iter().map(|term| &term.selector).chain(spread.iter().map(|rule| &rule.selector));
    let is_others = |other: &&Allocation| other.held_for() != Some(gang);
    let mut counted = Counted::default();
    for other in ledger.allocations_selected_by(selectors).into_iter().filter(is_others) {
        let attracts = matches_all(ledger, affinity, &other.pod);
        if !other.is_bound() {
            counted.hold_attracts |= attracts;
            counted.hold_skews |= other.pod.id.namespace == member.id.namespace
                && spread.iter().any(|rule| counts_toward(rule, &other.pod));
        } else if attracts {
            counted.bound.extend(affinity.iter().filter_map(|term| domain(ledger, other.node, &term.topology_key)));
        }
    }
    counted
}

fn domain(ledger: &Ledger, node: NodeId, label: &Text) -> Option<(Text, Text)> {
    Some((label.clone(), ledger.node(node).info.as_ref()?.labels.get(label)?.clone()))
}
