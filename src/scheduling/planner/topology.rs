//! Keeping a gang within one domain of a node label, or within as few as will do.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::trial::Trial;
use super::{Ceiling, Demand, Plan, fill};
use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{Map, Set, Shape, Shared, Text};

/// How many plans are compared for each label, starting from its tightest domain.
const CHOICES: usize = 8;

struct Domain<'a> {
    value: Option<&'a Text>,
    nodes: Vec<NodeId>,
    /// For the gang's commonest shape.
    room: usize,
    /// Members already run there.
    anchored: bool,
}

/// Nodes that [`Placer::arrange`] has yet to order, by the preferred labels from `depth` on.
struct Unordered {
    nodes: Vec<NodeId>,
    depth: usize,
    want: usize,
}

struct Placer<'a> {
    ledger: &'a Ledger,
    demand: &'a Demand<'a>,
    shape: Shared<Shape>,
    /// The room that any plan needs.
    least: usize,
}

/// On failure, gives the nodes of the allowed domain with the most room.
pub fn place(trial: &mut Trial, nodes: &[NodeId]) -> Result<Plan, Vec<NodeId>> {
    let (ledger, demand) = (trial.ledger, trial.demand);
    let (shape, least) = demand.bulk();
    let placer = Placer { ledger, demand, shape, least };
    let Some(label) = &demand.topology.required else { return placer.gather(trial, nodes).ok_or_else(Vec::new) };
    let mut domains = placer.split(nodes, label);
    let started = demand.anchors.iter().any(|node| placer.value(*node, label).is_some());
    domains.retain(|domain| domain.value.is_some() && domain.anchored == started);
    let choices = if demand.topology.preferred.is_empty() && !placer.has_keeps() { 1 } else { CHOICES };
    let mut plans = Vec::new();
    // Most gangs fit the first domain with room, so the others are counted only after a failure.
    let mut ceiling: Option<Ceiling> = None;
    for domain in domains.iter().filter(|domain| domain.room >= least) {
        if plans.len() == choices || trial.is_out_of_budget() || !plans.is_empty() && !trial.has_spare_budget() {
            break;
        }
        if ceiling.as_ref().is_some_and(|ceiling| !ceiling.allows(domain.nodes[0])) {
            continue;
        }
        match placer.gather(trial, &domain.nodes) {
            Some(plan) => plans.push(plan),
            None if ceiling.is_none() => ceiling = Some(Ceiling::new(ledger, demand, nodes)),
            None => {}
        }
    }
    placer.best(plans).ok_or_else(|| domains.pop().map(|domain| domain.nodes).unwrap_or_default())
}

impl<'a> Placer<'a> {
    fn value(&self, node: NodeId, label: &str) -> Option<&'a Text> {
        self.ledger.node(node).label(label)
    }

    fn has_keeps(&self) -> bool {
        self.demand.members.iter().any(|member| member.keep.is_some())
    }

    /// Those that the gang already uses come first, then the tightest.
    fn split(&self, nodes: &[NodeId], label: &str) -> Vec<Domain<'a>> {
        let anchors: Set<_> = self.demand.anchors.iter().filter_map(|node| self.value(*node, label)).collect();
        self.ledger.meter().search(2 * nodes.len() + self.demand.anchors.len());
        let mut domains = Map::default();
        for &node in nodes {
            let value = self.value(node, label);
            let anchored = || value.is_some_and(|value| anchors.contains(value));
            let domain = domains.entry(value).or_insert_with(|| Domain {
                value,
                nodes: Vec::new(),
                room: 0,
                anchored: anchored(),
            });
            domain.nodes.push(node);
            domain.room += self.demand.room(self.ledger, node, &self.shape);
        }
        let mut domains: Vec<Domain> = domains.into_values().collect();
        domains.sort_unstable_by_key(|domain| (!domain.anchored, domain.room, domain.value));
        domains
    }

    /// The best plan by the preferred labels: within one domain of any of them, or spread over the fewest.
    ///
    /// Preferences never delay a start, so they are followed only as far as there is budget to spare.
    fn gather(&self, trial: &mut Trial, nodes: &[NodeId]) -> Option<Plan> {
        let anywhere = fill(trial, &self.arrange(nodes))?;
        let mut plans = Vec::new();
        for label in self.demand.topology.preferred.iter().take_while(|_| self.has_spare_budget()) {
            let domains = self.split(nodes, label).into_iter().take_while(|_| self.has_spare_budget());
            let roomy = domains.filter(|domain| domain.value.is_some() && domain.room >= self.least);
            plans.extend(roomy.filter_map(|domain| fill(trial, &self.arrange(&domain.nodes))).take(CHOICES));
        }
        plans.push(anywhere);
        self.best(plans)
    }

    fn has_spare_budget(&self) -> bool {
        self.demand.budget.has_spare(self.ledger)
    }

    /// Orders nodes so that filling them in turn touches the fewest domains of each preferred label.
    fn arrange(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        let labels = &self.demand.topology.preferred;
        let mut order = Vec::with_capacity(nodes.len());
        let mut stack = vec![Unordered { nodes: nodes.to_vec(), depth: 0, want: self.demand.need }];
        while let Some(next) = stack.pop() {
            match labels.get(next.depth).filter(|_| next.nodes.len() > 1 && self.has_spare_budget()) {
                Some(label) => stack.extend(self.order_domains(&next, label).into_iter().rev()),
                None => order.extend(next.nodes),
            }
        }
        order
    }

    /// The domains of one label, in the order in which to fill them.
    fn order_domains(&self, whole: &Unordered, label: &str) -> Vec<Unordered> {
        let (mut domains, unlabelled): (VecDeque<_>, VecDeque<_>) =
            self.split(&whole.nodes, label).into_iter().partition(|domain| domain.value.is_some());
        let (mut parts, mut want, depth) = (Vec::new(), whole.want, whole.depth + 1);
        while want > 0
            && let Some(first) = domains.front()
        {
            // The largest, until one can take all the rest.
            let next = if first.anchored { 0 } else { domains.partition_point(|domain| domain.room < want) };
            let Some(domain) = domains.remove(next.min(domains.len() - 1)) else { break };
            parts.push(Unordered { nodes: domain.nodes, depth, want });
            want = want.saturating_sub(domain.room);
        }
        let unneeded = domains.into_iter().rev().flat_map(|domain| domain.nodes).collect();
        parts.push(Unordered { nodes: unneeded, depth: self.demand.topology.preferred.len(), want });
        parts.extend(unlabelled.into_iter().map(|domain| Unordered { nodes: domain.nodes, depth, want }));
        parts
    }

    /// The first of the plans that use the fewest domains and, among those, move the fewest members.
    fn best(&self, mut plans: Vec<Plan>) -> Option<Plan> {
        if plans.len() <= 1 {
            return plans.pop();
        }
        let work_per_label = plans.len() * (plans[0].len() + self.demand.anchors.len());
        let affordable = self.demand.topology.preferred.iter().enumerate().take_while(|(index, _)| {
            self.ledger.meter().search(work_per_label);
            *index == 0 || !self.demand.budget.is_spent(self.ledger)
        });
        let labels: Vec<&Text> = affordable.map(|(_, label)| label).collect();
        plans.into_iter().min_by_key(|plan| {
            let nodes = || plan.iter().map(|(_, node)| node).chain(&self.demand.anchors);
            // A node without the label is a domain of its own.
            let domains =
                |label: &Text| nodes().map(|node| self.value(*node, label).ok_or(node)).collect::<Set<_>>().len();
            let kept = plan.iter().filter(|(member, node)| self.demand.members[*member].keep == Some(*node));
            (labels.iter().copied().map(domains).collect::<Vec<_>>(), Reverse(kept.count()))
        })
    }
}
