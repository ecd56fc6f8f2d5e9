//! Keeping a gang within one domain of a node label, or within as few as will do.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::preferences::Merit;
use super::trial::Trial;
use super::{Ceiling, Demand, MANY_SHAPES, Plan, fill};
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
    placer.put_best_first(trial, &mut domains);
    let has_choice = !demand.topology.preferred.is_empty() || placer.has_keeps() || trial.ranking.is_some();
    let choices = if !has_choice { 1 } else { CHOICES };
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
    placer.best(trial, plans).ok_or_else(|| domains.pop().map(|domain| domain.nodes).unwrap_or_default())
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

    /// With a ranking, puts first the domains whose best nodes suit the members most. Equals keep their order.
    fn put_best_first(&self, trial: &Trial, domains: &mut [Domain]) {
        if trial.ranking.is_none() {
            return;
        }
        let mut counts: Map<&Shared<Shape>, usize> = Map::default();
        self.demand.members.iter().for_each(|member| *counts.entry(&member.pod.shape).or_default() += 1);
        counts.retain(|shape, _| **shape == self.shape || trial.classes.len() <= MANY_SHAPES);
        let merit_for = |shape, mut left: usize, domain: &Domain| -> Merit {
            let (merit, mut sum) = (trial.merit(shape), 0);
            for node in trial.rank(shape, domain.nodes.iter().copied()) {
                let members = self.demand.room(self.ledger, node, shape).min(left);
                sum += merit(node) * members as Merit;
                left -= members;
                if left == 0 {
                    break;
                }
            }
            sum
        };
        domains.sort_by_cached_key(|domain| {
            let shapes = counts.iter().take_while(|_| domain.room >= self.least && !trial.is_out_of_budget());
            let merits = shapes.map(|(shape, count)| merit_for(shape, self.demand.need.min(*count), domain));
            (!domain.anchored, Reverse(merits.sum::<Merit>()))
        });
    }

    /// The best plan by the preferred labels: within one domain of any of them, or spread over the fewest.
    ///
    /// Preferences never delay a start, so they are followed only as far as there is budget to spare.
    fn gather(&self, trial: &mut Trial, nodes: &[NodeId]) -> Option<Plan> {
        let anywhere = fill(trial, &self.arrange(trial, nodes))?;
        let mut plans = Vec::new();
        for label in self.demand.topology.preferred.iter().take_while(|_| self.has_spare_budget()) {
            let mut domains = self.split(nodes, label);
            self.put_best_first(trial, &mut domains);
            let domains = domains.into_iter().take_while(|_| self.has_spare_budget());
            let roomy = domains.filter(|domain| domain.value.is_some() && domain.room >= self.least);
            plans.extend(roomy.filter_map(|domain| fill(trial, &self.arrange(trial, &domain.nodes))).take(CHOICES));
        }
        plans.push(anywhere);
        self.best(trial, plans)
    }

    fn has_spare_budget(&self) -> bool {
        self.demand.budget.has_spare(self.ledger)
    }

    /// Orders nodes so that filling them in turn touches the fewest domains of each preferred label.
    fn arrange(&self, trial: &Trial, nodes: &[NodeId]) -> Vec<NodeId> {
        let labels = &self.demand.topology.preferred;
        let mut order = Vec::with_capacity(nodes.len());
        let mut stack = self.by_merit(trial, nodes);
        stack.reverse();
        while let Some(next) = stack.pop() {
            match labels.get(next.depth).filter(|_| next.nodes.len() > 1 && self.has_spare_budget()) {
                Some(label) => stack.extend(self.order_domains(&next, label).into_iter().rev()),
                None => order.extend(next.nodes),
            }
        }
        order
    }

    /// With a ranking, the nodes in sets of equal merit, from the best. Each set is filled before the next.
    fn by_merit(&self, trial: &Trial, nodes: &[NodeId]) -> Vec<Unordered> {
        let mut want = self.demand.need;
        if trial.ranking.is_none() || self.demand.topology.preferred.is_empty() {
            return vec![Unordered { nodes: nodes.to_vec(), depth: 0, want }];
        }
        let (ranked, merit) = (trial.rank(&self.shape, nodes.iter().copied()), trial.merit(&self.shape));
        let sets = ranked.chunk_by(|one, other| merit(*one) == merit(*other)).map(|nodes| {
            let set = Unordered { nodes: nodes.to_vec(), depth: 0, want };
            for node in nodes {
                if want > 0 {
                    want = want.saturating_sub(self.demand.room(self.ledger, *node, &self.shape));
                }
            }
            set
        });
        sets.collect()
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

    /// The first of the plans that suit the members best, then use the fewest domains, then move the fewest members.
    fn best(&self, trial: &Trial, mut plans: Vec<Plan>) -> Option<Plan> {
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
            let merit = trial.ranking.as_ref().map(|_| trial.merit_of(plan));
            (Reverse(merit), labels.iter().copied().map(domains).collect::<Vec<_>>(), Reverse(kept.count()))
        })
    }
}
