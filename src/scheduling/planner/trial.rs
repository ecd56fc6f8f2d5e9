//! A placement in the making, laid over a ledger that it never changes. Every step can be undone.

use std::cmp::Reverse;
use std::rc::Rc;

use super::classes::{Class, classify};
use super::peers::{Peers, Relation};
use super::preferences::Ranking;
use super::ties::Ties;
use super::{Demand, Plan};
use crate::scheduling::fit::{self, FilterFailure, Footprint, Space};
use crate::scheduling::ledger::{Ledger, NodeId};
use crate::scheduling::model::{Amount, Map, Set, Shape, Shared};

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
    scope: Option<Rc<[NodeId]>>,
    /// With one, each class takes those nodes from the best.
    pub ranking: Option<Ranking>,
    pub classes: Vec<Class<'a>>,
    peers: Vec<Peers<'a>>,
    /// With parts: the class of the last step, and how it bears on each of `peers`. Each replica may have rules of its own,
    /// as under JobSet's exclusive topology, and its members are placed in a row.
    relations: Option<(usize, Vec<(usize, Relation)>)>,
    pub steps: Vec<Step>,
    /// Whether placing one member can open or close other nodes for the next.
    pub interdependent: bool,
    /// Members placed, per entry of [`Demand::roles`].
    filled: Vec<usize>,
    /// Members that the roles still lack.
    owed: usize,
    taken: Map<NodeId, Footprint>,
    ties: Ties,
}

impl<'a> Trial<'a> {
    pub fn new(ledger: &'a Ledger, demand: &'a Demand<'a>) -> Self {
        let (classes, peers) = classify(ledger, demand);
        Self {
            ledger,
            demand,
            scope: None,
            ranking: None,
            interdependent: classes.iter().any(|class| class.sample.pod.shape.has_peers()),
            classes,
            peers,
            relations: None,
            steps: Vec::new(),
            filled: vec![0; demand.roles.len()],
            owed: demand.roles.iter().map(|(_, least)| least).sum(),
            taken: Map::default(),
            ties: Ties::default(),
        }
    }

    /// Starts again on other nodes. That is far cheaper than a new trial, which reads every pod in the cluster.
    pub fn restart(&mut self, scope: Option<&[NodeId]>) {
        self.rewind(0);
        self.scope = scope.map(Rc::from);
        self.ranking.iter_mut().for_each(Ranking::forget_orders);
        self.ledger.meter().search(self.classes.len() + self.demand.members.len() / 8);
        self.classes.iter_mut().for_each(|class| class.unplaced.sort_unstable_by_key(|member| Reverse(*member)));
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.demand.budget.is_spent(self.ledger)
    }

    pub fn has_spare_budget(&self) -> bool {
        self.demand.budget.has_spare(self.ledger)
    }

    pub fn peers(&self, class: usize) -> Option<&Peers<'a>> {
        self.classes[class].peers.map(|peers| &self.peers[peers])
    }

    /// The nodes for a shape to try, in order.
    pub fn candidates(&self, shape: &Shared<Shape>) -> impl Iterator<Item = NodeId> + use<'a> {
        listed_or(self.ranked(shape).or_else(|| self.scope.clone()), self.ledger.candidates(shape))
    }

    /// The same without regard to preferences.
    pub fn unranked(&self, shape: &Shape) -> impl Iterator<Item = NodeId> + use<'a> {
        self.scope_or(self.ledger.candidates(shape))
    }

    /// The candidates of every shape that is packed by this resource.
    pub fn nodes_with_free(&self, resource: &str) -> impl Iterator<Item = NodeId> + use<'a> {
        self.scope_or(self.ledger.nodes_with_free(resource, 1))
    }

    fn scope_or<I: Iterator<Item = NodeId>>(&self, packed: I) -> impl Iterator<Item = NodeId> + use<I> {
        listed_or(self.scope.clone(), packed)
    }

    /// The nodes in scope, in the order of their IDs.
    pub fn nodes(&self) -> Vec<NodeId> {
        let mut nodes: Vec<NodeId> = self.scope_or(self.ledger.nodes().map(|(id, ..)| id)).collect();
        self.ledger.meter().search(nodes.len());
        nodes.sort_unstable();
        nodes
    }

    pub fn scope_test(&self) -> impl Fn(NodeId) -> bool + use<> {
        let scope: Option<Set<NodeId>> = self.scope.as_ref().map(|nodes| nodes.iter().copied().collect());
        move |node| scope.as_ref().is_none_or(|scope| scope.contains(&node))
    }

    pub fn largest_first(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.classes.len()).collect();
        self.ledger.meter().search(4 * order.len());
        if order.len() > 1 {
            order.sort_by_cached_key(|class| Reverse(self.ledger.size_of(&self.classes[*class].sample.pod.shape)));
        }
        order
    }

    pub fn plan(&self) -> Plan {
        self.steps.iter().map(|step| (step.member, step.node)).collect()
    }

    /// Members still to be placed.
    pub fn missing(&self) -> usize {
        self.demand.need.saturating_sub(self.steps.len()).max(self.owed)
    }

    /// The least of a resource that the members still to be placed ask for, whichever of the others make up the quorum.
    pub fn lacking(&self, resource: &str) -> Amount {
        let mut classes: Vec<_> =
            self.classes.iter().map(|it| (it.sample.pod.shape.requests.get(resource), it)).collect();
        classes.sort_by_key(|(amount, _)| *amount);
        let roles = self.demand.roles.iter().zip(&self.filled);
        let mut owed: Vec<usize> = roles.map(|((_, least), filled)| least.saturating_sub(*filled)).collect();
        let (mut others, mut total) = (self.missing() - self.owed, 0);
        for (amount, class) in classes {
            let for_role = class.role.map_or(0, |role| owed[role].min(class.unplaced.len()));
            class.role.into_iter().for_each(|role| owed[role] -= for_role);
            let beyond = others.min(class.unplaced.len() - for_role);
            others -= beyond;
            total += amount * (for_role + beyond) as Amount;
        }
        total
    }

    /// Whether one more member of this class brings the quorum nearer. Once the budget is spent none does, which ends
    /// every search.
    pub fn wants(&self, class: usize) -> bool {
        let class = &self.classes[class];
        let fills_role = class.role.is_some_and(|role| self.filled[role] < self.demand.roles[role].1);
        !class.unplaced.is_empty() && (fills_role || self.missing() > self.owed) && !self.is_out_of_budget()
    }

    /// The first reason why the node cannot take one more member of this class.
    pub fn failure(&self, class: usize, id: NodeId) -> Option<FilterFailure> {
        let Class { sample, check_work, .. } = &self.classes[class];
        self.ledger.meter().search(*check_work);
        let (shape, node) = (&sample.pod.shape, self.ledger.node(id));
        let Some(info) = &node.info else { return Some(FilterFailure::Unselected) };
        let is_avoided = || sample.avoid.as_ref().is_some_and(|nodes| nodes.contains(&id));
        let needs_reserved_room =
            || self.demand.keeps_off.cover(node) && !self.space(id).less(&node.reserved).fits(shape);
        fit::node_failure(shape, info)
            .or_else(|| self.space(id).failure(shape))
            .or_else(|| (!self.ties.allow(shape, id)).then_some(FilterFailure::SharedClaim))
            .or_else(|| is_avoided().then_some(FilterFailure::NotOffered))
            .or_else(|| self.peers(class)?.failure(info))
            .or_else(|| self.demand.closed.by(id).cloned().map(FilterFailure::Booked))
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

    /// Fills each node in turn with members of the class, for as long as they are wanted.
    pub fn fill(&mut self, class: usize, mut nodes: impl Iterator<Item = NodeId>) {
        // Members that share a claim get only one node, so it is the first that takes them all, or else the roomiest.
        let (is_tied, depth) = (self.ties.is_first(&self.classes[class].sample.pod.shape), self.steps.len());
        let mut roomiest = None;
        while self.wants(class)
            && let Some(node) = nodes.next()
        {
            self.fill_node(class, node);
            if is_tied && self.wants(class) {
                roomiest = roomiest.filter(|(most, _)| *most >= self.steps.len()).or(Some((self.steps.len(), node)));
                self.rewind(depth);
            }
        }
        if let Some((_, node)) = roomiest {
            self.fill_node(class, node);
        }
    }

    fn fill_node(&mut self, class: usize, node: NodeId) {
        while self.wants(class) && self.failure(class, node).is_none() {
            self.push(class, node);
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
        self.ledger.meter().search(2);
        self.ties.count(&pod.shape, step.node, sign);
        let taken = self.taken.entry(step.node).or_default();
        if sign > 0 {
            taken.add(&pod.shape);
        } else {
            taken.remove(&pod.shape);
        }
        if let Some(role) = self.classes[step.class].role {
            let (least, filled) = (self.demand.roles[role].1, &mut self.filled[role]);
            self.owed -= least.saturating_sub(*filled);
            *filled = filled.saturating_add_signed(sign as isize);
            self.owed += least.saturating_sub(*filled);
        }
        // Nothing is placed once the budget is spent, so the counts need not follow the last steps back.
        if self.interdependent
            && !self.is_out_of_budget()
            && let Some(info) = &self.ledger.node(step.node).info
        {
            if self.demand.parts.is_none() {
                return self.peers.iter_mut().for_each(|peers| peers.count_sibling(pod, info, sign.into()));
            }
            self.relations.take_if(|(class, _)| *class != step.class);
            let related = || self.peers.iter().enumerate().filter_map(|(at, it)| Some((at, it.relation_to(pod)?)));
            for (peers, relation) in &self.relations.get_or_insert_with(|| (step.class, related().collect())).1 {
                self.peers[*peers].count_related(pod, relation, info, sign.into());
            }
        }
    }
}

fn listed_or(listed: Option<Rc<[NodeId]>>, packed: impl Iterator<Item = NodeId>) -> impl Iterator<Item = NodeId> {
    let packed = listed.is_none().then_some(packed).into_iter().flatten();
    listed.into_iter().flat_map(|nodes| (0..nodes.len()).map(move |index| nodes[index])).chain(packed)
}
