//! Keeping a gang within one domain of a node label, or within as few as will do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Demand, Plan, fill};
use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{Set, Shape, Shared, Text};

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

struct Placer<'a> {
    ledger: &'a Ledger,
    demand: &'a Demand<'a>,
    shape: Shared<Shape>,
    /// The room that any plan needs.
    least: usize,
}

/// On failure, gives the nodes of the allowed domain with the most room.
pub fn place(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> Result<Plan, Vec<NodeId>> {
    let (shape, least) = demand.bulk();
    let placer = Placer { ledger, demand, shape, least };
    let Some(label) = &demand.topology.required else { return placer.gather(nodes).ok_or_else(Vec::new) };
    let mut domains = placer.split(nodes, label);
    let started = demand.anchors.iter().any(|node| placer.value(*node, label).is_some());
    domains.retain(|domain| domain.value.is_some() && domain.anchored == started);
    let plans = domains.iter().filter(|domain| domain.room >= least).filter_map(|domain| placer.gather(&domain.nodes));
    let choices = if demand.topology.preferred.is_empty() && !placer.has_keeps() { 1 } else { CHOICES };
    placer.best(plans.take(choices)).ok_or_else(|| domains.pop().map(|domain| domain.nodes).unwrap_or_default())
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
        let mut domains = BTreeMap::new();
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
        domains.sort_by_key(|domain| (!domain.anchored, domain.room));
        domains
    }

    /// The best plan by the preferred labels: within one domain of any of them, or spread over the fewest.
    fn gather(&self, nodes: &[NodeId]) -> Option<Plan> {
        let labels = &self.demand.topology.preferred;
        let within = |nodes: &[NodeId]| fill(self.ledger, self.demand, &self.arrange(nodes, labels, self.demand.need));
        let anywhere = within(nodes)?;
        let single = labels.iter().flat_map(|label| {
            let domains = self.split(nodes, label).into_iter();
            let roomy = domains.filter(|domain| domain.value.is_some() && domain.room >= self.least);
            roomy.filter_map(|domain| within(&domain.nodes)).take(CHOICES)
        });
        self.best(single.chain([anywhere]))
    }

    /// Orders nodes so that filling them in turn with `want` members touches the fewest domains of each label.
    fn arrange(&self, nodes: &[NodeId], labels: &[Text], mut want: usize) -> Vec<NodeId> {
        let Some((label, finer)) = labels.split_first() else { return nodes.to_vec() };
        let (mut domains, unlabelled): (Vec<_>, Vec<_>) =
            self.split(nodes, label).into_iter().partition(|domain| domain.value.is_some());
        let mut order = Vec::with_capacity(nodes.len());
        while want > 0 && !domains.is_empty() {
            // The largest, until one can take all the rest.
            let next = domains.iter().position(|domain| domain.anchored || domain.room >= want);
            let domain = domains.remove(next.unwrap_or(domains.len() - 1));
            order.extend(self.arrange(&domain.nodes, finer, want));
            want = want.saturating_sub(domain.room);
        }
        order.extend(domains.iter().rev().flat_map(|domain| &domain.nodes));
        order.extend(unlabelled.iter().flat_map(|domain| self.arrange(&domain.nodes, finer, want)));
        order
    }

    /// The first of the plans that use the fewest domains and, among those, move the fewest members.
    fn best(&self, plans: impl Iterator<Item = Plan>) -> Option<Plan> {
        plans.min_by_key(|plan| {
            let nodes = || plan.iter().map(|(_, node)| node).chain(&self.demand.anchors);
            // A node without the label is a domain of its own.
            let domains =
                |label: &Text| nodes().map(|node| self.value(*node, label).ok_or(node)).collect::<Set<_>>().len();
            let kept = plan.iter().filter(|(member, node)| self.demand.members[*member].keep == Some(*node));
            (self.demand.topology.preferred.iter().map(domains).collect::<Vec<_>>(), Reverse(kept.count()))
        })
    }
}
