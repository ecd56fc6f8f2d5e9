//! A placement in the making, laid over a ledger that it never changes. Every step can be undone.

use std::cmp::Reverse;

use super::peers::Peers;
use super::{Demand, Member, Plan};
use crate::scheduling::fit::{self, FilterFailure, Footprint, Space};
use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{CPU, MEMORY, Map, PodInfo, Set, Shape};

/// Members that no rule can tell apart.
pub struct Class<'a> {
    pub sample: &'a Member<'a>,
    /// The members not yet placed. The last goes next.
    pub unplaced: Vec<usize>,
    /// Its entry in [`Demand::roles`].
    pub role: Option<usize>,
    peers: Option<Peers<'a>>,
}

#[derive(Clone, Copy)]
pub struct Step {
    pub class: usize,
    pub member: usize,
    pub node: NodeId,
}

pub struct Trial<'a> {
    pub ledger: &'a Ledger,
    pub demand: &'a Demand<'a>,
    /// The nodes to use, in order. Without it, all of them in the ledger's packing order.
    scope: Option<&'a [NodeId]>,
    pub classes: Vec<Class<'a>>,
    pub steps: Vec<Step>,
    /// Whether placing one member can open or close other nodes for the next.
    pub interdependent: bool,
    /// Members placed, per entry of [`Demand::roles`].
    filled: Vec<usize>,
    taken: Map<NodeId, Footprint>,
}

impl<'a> Trial<'a> {
    pub fn new(ledger: &'a Ledger, demand: &'a Demand<'a>, scope: Option<&'a [NodeId]>) -> Self {
        let shapes: Set<_> = demand.members.iter().map(|member| &member.pod.shape).collect();
        let interdependent = shapes.iter().any(|shape| shape.has_peers());
        // Replicas differ in labels such as their index, which matters only if some rule selects by them.
        let selected_by = |pod: &PodInfo| -> Vec<bool> {
            let own = shapes.iter().flat_map(|shape| shape.affinity.iter().chain(&shape.anti_affinity));
            let spread = shapes.iter().flat_map(|shape| &shape.spread).map(|rule| rule.selector.matches(&pod.labels));
            own.chain(ledger.anti_affinity_terms().keys())
                .map(|term| ledger.term_matches(term, pod))
                .chain(spread)
                .collect()
        };
        let mut classes: Vec<Class> = Vec::new();
        let mut known = Map::default();
        for (index, member) in demand.members.iter().enumerate() {
            let role = demand.roles.iter().position(|(role, _)| Some(role) == member.pod.role.as_ref());
            let selected = selected_by(member.pod);
            let has_peers = interdependent || selected.contains(&true);
            let alone = member.avoid.as_ref().map(|_| index);
            let class = *known.entry((&member.pod.shape, role, selected, alone)).or_insert(classes.len());
            if class == classes.len() {
                let peers = has_peers.then(|| Peers::new(ledger, member.pod));
                classes.push(Class { sample: member, unplaced: Vec::new(), role, peers });
            }
            classes[class].unplaced.push(index);
        }
        classes.iter_mut().for_each(|class| class.unplaced.reverse());
        let filled = vec![0; demand.roles.len()];
        Self { ledger, demand, scope, classes, steps: Vec::new(), interdependent, filled, taken: Map::default() }
    }

    pub fn candidates(&self, shape: &Shape) -> impl Iterator<Item = NodeId> + use<'a> {
        let packed = self.scope.is_none().then(|| self.ledger.candidates(shape));
        self.scope.into_iter().flatten().copied().chain(packed.into_iter().flatten())
    }

    pub fn scope_test(&self) -> impl Fn(NodeId) -> bool + use<> {
        let scope: Option<Set<NodeId>> = self.scope.map(|nodes| nodes.iter().copied().collect());
        move |node| scope.as_ref().is_none_or(|scope| scope.contains(&node))
    }

    pub fn largest_first(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.classes.len()).collect();
        order.sort_by_key(|class| {
            let requests = &self.classes[*class].sample.pod.shape.requests;
            Reverse((requests.device().map(|(_, amount)| amount), requests.get(CPU), requests.get(MEMORY)))
        });
        order
    }

    pub fn plan(&self) -> Plan {
        self.steps.iter().map(|step| (step.member, step.node)).collect()
    }

    /// Members that the roles still lack.
    fn owed(&self) -> usize {
        self.demand.roles.iter().zip(&self.filled).map(|((_, least), filled)| least.saturating_sub(*filled)).sum()
    }

    /// Members still to be placed.
    pub fn missing(&self) -> usize {
        self.demand.need.saturating_sub(self.steps.len()).max(self.owed())
    }

    /// Whether one more member of this class brings the quorum nearer.
    pub fn wants(&self, class: usize) -> bool {
        let class = &self.classes[class];
        let fills_role = class.role.is_some_and(|role| self.filled[role] < self.demand.roles[role].1);
        !class.unplaced.is_empty() && (fills_role || self.missing() > self.owed())
    }

    /// The first reason why the node cannot take one more member of this class.
    pub fn failure(&self, class: usize, id: NodeId) -> Option<FilterFailure> {
        let Class { sample, peers, .. } = &self.classes[class];
        let (shape, node) = (&sample.pod.shape, self.ledger.node(id));
        let Some(info) = &node.info else { return Some(FilterFailure::Unselected) };
        let is_avoided = || sample.avoid.as_ref().is_some_and(|nodes| nodes.contains(&id));
        let needs_reserved_room = || {
            self.demand.unreserved_only && !node.reserved.is_empty() && !self.space(id).less(&node.reserved).fits(shape)
        };
        fit::node_failure(shape, info)
            .or_else(|| self.space(id).failure(shape))
            .or_else(|| is_avoided().then_some(FilterFailure::NotOffered))
            .or_else(|| peers.as_ref()?.failure(info))
            .or_else(|| needs_reserved_room().then_some(FilterFailure::Reserved))
    }

    /// What the trial leaves on a node.
    pub fn space(&self, id: NodeId) -> Space<'_> {
        let space = self.ledger.node(id).space();
        match self.taken.get(&id) {
            Some(taken) => space.less(taken),
            None => space,
        }
    }

    /// Places the class's next member.
    pub fn push(&mut self, class: usize, node: NodeId) {
        let member = self.classes[class].unplaced.pop().expect("a class is pushed only while it has members");
        let step = Step { class, member, node };
        self.steps.push(step);
        self.count(step, 1);
    }

    /// Undoes steps until `depth` are left.
    pub fn rewind(&mut self, depth: usize) {
        while self.steps.len() > depth
            && let Some(step) = self.steps.pop()
        {
            self.classes[step.class].unplaced.push(step.member);
            self.count(step, -1);
        }
    }

    fn count(&mut self, step: Step, sign: i32) {
        let pod = self.demand.members[step.member].pod;
        let taken = self.taken.entry(step.node).or_default();
        if sign > 0 {
            taken.add(&pod.shape);
        } else {
            taken.remove(&pod.shape);
        }
        if let Some(role) = self.classes[step.class].role {
            self.filled[role] = self.filled[role].saturating_add_signed(sign as isize);
        }
        if self.interdependent
            && let Some(info) = &self.ledger.node(step.node).info
        {
            for peers in self.classes.iter_mut().filter_map(|class| class.peers.as_mut()) {
                peers.count_sibling(pod, info, sign.into());
            }
        }
    }
}
