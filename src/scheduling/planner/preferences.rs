//! Choosing among the places that fit, by preferred node affinity and `PreferNoSchedule` taints.
//!
//! A gang is first planned without them. Only if that plan could be bettered is it planned again, with each member
//! trying the nodes from the best. So preferences cost a gang that does not fit nothing, and never delay a start.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;

use super::trial::Trial;
use super::{Demand, MANY_SHAPES, Plan, parts, search, topology};
use crate::scheduling::ledger::{Ledger, NodeId, preference_work};
use crate::scheduling::model::{Appeal, Map, Shape, Shared, Topology, is_device};

/// The most that ranking nodes may cost outside a gang's budget: for one pod, or to break a tie between victims.
const RANKING_WORK: usize = 100_000;

/// How good a node is for a member: its score, and among equals the least waste of devices. Those of a plan add up.
pub type Merit = i128;

/// The scores of every node for each of a gang's shapes.
#[derive(Default)]
pub struct Ranking {
    /// Indexes into `tables`. A shape that likes all nodes equally has none.
    table_of: Map<Shared<Shape>, usize>,
    tables: Vec<Table>,
    /// Whether members with the fewest favourite nodes choose before the largest do.
    pickiest_first: bool,
    /// The trial's nodes from the best, for each shape that has asked since they were set.
    orders: RefCell<Map<Shared<Shape>, Rc<[NodeId]>>>,
}

struct Table {
    /// By node ID.
    scores: Vec<u16>,
    /// How many nodes with room have the top score.
    favourites: usize,
}

impl Ranking {
    /// Absent if the budget ends first.
    fn new(ledger: &Ledger, demand: &Demand) -> Option<Self> {
        let (mut ranking, mut known) = (Self::default(), Map::default());
        let shapes = demand.shapes();
        let are_few = shapes.len() <= MANY_SHAPES;
        for shape in shapes.into_iter().filter(|shape| ranks_nodes(ledger, shape)) {
            // Among many shapes, those with the same preferences make do with the scale of the first.
            let key = (&shape.preferred_nodes, &shape.tolerations, are_few.then_some(shape));
            let table = *known.entry(key).or_insert(ranking.tables.len());
            if table == ranking.tables.len() {
                ranking.tables.push(Table::new(ledger, demand, shape)?);
            }
            ranking.table_of.insert(shape.clone(), table);
        }
        Some(ranking)
    }

    fn table(&self, shape: &Shared<Shape>) -> Option<&Table> {
        self.table_of.get(shape).map(|table| &self.tables[*table])
    }

    pub fn forget_orders(&mut self) {
        self.orders.get_mut().clear();
    }
}

impl Table {
    fn new(ledger: &Ledger, demand: &Demand, shape: &Shape) -> Option<Self> {
        let (mut appeals, mut with_room, work) = (Vec::new(), Vec::new(), preference_work(shape));
        for (id, _, info) in ledger.nodes() {
            ledger.meter().search(work(info));
            if demand.budget.is_spent(ledger) {
                return None;
            }
            let appeal = Appeal::of(shape, info);
            appeals.resize(id.0 as usize, Appeal::default());
            appeals.push(appeal);
            with_room.extend((demand.room(ledger, id, shape) > 0).then_some(appeal));
        }
        let highest = Appeal::highest(with_room.iter().copied());
        let scores = || with_room.iter().map(|appeal| appeal.score(highest));
        let top = scores().max();
        let favourites = scores().filter(|score| Some(*score) == top).count();
        Some(Self { scores: appeals.into_iter().map(|appeal| appeal.score(highest)).collect(), favourites })
    }
}

impl<'a> Trial<'a> {
    /// Until the trial has a ranking, only the waste counts.
    pub fn merit<'t>(&'t self, shape: &'t Shared<Shape>) -> impl Fn(NodeId) -> Merit + 't {
        let table = self.ranking.as_ref().and_then(|ranking| ranking.table(shape));
        let resource = self.ledger.packed_by(shape);
        let counts_waste = counts_waste(self.demand, resource);
        move |node| {
            let score = table.and_then(|table| table.scores.get(node.0 as usize)).copied().unwrap_or(0);
            let waste = if counts_waste { self.ledger.waste(node, resource) } else { 0 };
            (Merit::from(score) << 64) - Merit::from(waste)
        }
    }

    pub fn merit_of(&self, plan: &Plan) -> Merit {
        self.ledger.meter().search(2 * plan.len());
        plan.iter().map(|(member, node)| self.merit(&self.demand.members[*member].pod.shape)(*node)).sum()
    }

    /// The shape's candidates from the best, if the trial has a ranking. Equals keep their order.
    pub fn ranked(&self, shape: &Shared<Shape>) -> Option<Rc<[NodeId]>> {
        let mut orders = self.ranking.as_ref()?.orders.borrow_mut();
        let order = orders.entry(shape.clone()).or_insert_with(|| self.rank(shape, self.unranked(shape)).into());
        Some(order.clone())
    }

    /// The nodes from the best, or as they come if the trial has no ranking.
    pub fn rank(&self, shape: &Shared<Shape>, nodes: impl Iterator<Item = NodeId>) -> Vec<NodeId> {
        let mut nodes: Vec<NodeId> = nodes.collect();
        if self.ranking.is_some() {
            self.ledger.meter().search(2 * nodes.len());
            let merit = self.merit(shape);
            nodes.sort_by_cached_key(|node| Reverse(merit(*node)));
        }
        nodes
    }

    /// A number that shapes share if they score the nodes alike.
    pub fn taste(&self, shape: &Shared<Shape>) -> Option<usize> {
        self.ranking.as_ref()?.table_of.get(shape).copied()
    }

    /// The order in which the classes choose their nodes.
    pub fn choosing_order(&self) -> Vec<usize> {
        let mut order = self.largest_first();
        if let Some(ranking) = self.ranking.as_ref().filter(|ranking| ranking.pickiest_first) {
            let table = |class: &usize| ranking.table(&self.classes[*class].sample.pod.shape);
            order.sort_by_key(|class| table(class).map_or(usize::MAX, |table| table.favourites));
        }
        order
    }
}

/// Whether the shape may like some nodes better than others.
fn ranks_nodes(ledger: &Ledger, shape: &Shape) -> bool {
    !shape.preferred_nodes.is_empty() || ledger.has_soft_taints()
}

/// The topology that a user asks for matters more than which of the nodes with its device a gang takes.
fn counts_waste(demand: &Demand, resource: &str) -> bool {
    demand.topology.preferred.is_empty() && demand.parts.as_ref().is_none_or(|tree| !tree.has_preferences)
        || !is_device(resource)
}

/// The plan, or one that suits the members better. It works within the gang's budget and then gives that work back, so
/// that what the decision has yet to check is not cut short.
pub fn improve(trial: &mut Trial, plan: Plan) -> Plan {
    let ledger = trial.ledger;
    ledger.meter().as_scan(|| if could_be_bettered(trial, &plan) { best_plan(trial, plan) } else { plan })
}

fn could_be_bettered(trial: &Trial, plan: &Plan) -> bool {
    let Trial { ledger, demand, .. } = trial;
    // Otherwise the plain search has followed the packing order, which puts waste last.
    let may_waste = demand.topology != Topology::default()
        || demand.parts.is_some()
        || demand.members.iter().any(|it| it.keep.is_some());
    if !may_waste && !trial.classes.iter().any(|class| ranks_nodes(ledger, &class.sample.pod.shape)) {
        return false;
    }
    let mut last = None;
    let placed = plan.iter().map(|(member, node)| (&demand.members[*member], *node));
    let movable = placed.filter(|(member, node)| !member.stays_on(*node)).map(|(it, node)| (&it.pod.shape, node));
    movable.filter(|pair| last.replace(*pair) != Some(*pair)).take_while(|_| !trial.is_out_of_budget()).any(
        |(shape, node)| {
            let is_disliked =
                ledger.node(node).info.as_ref().filter(|_| ranks_nodes(ledger, shape)).is_some_and(|it| {
                    ledger.meter().search(preference_work(shape)(it));
                    Appeal::of(shape, it) != Appeal::ideal(shape)
                });
            is_disliked || may_waste && wastes_devices(ledger, demand, shape, node)
        },
    )
}

fn wastes_devices(ledger: &Ledger, demand: &Demand, shape: &Shape, node: NodeId) -> bool {
    let resource = ledger.packed_by(shape);
    let waste = ledger.waste(node, resource);
    let thriftier = || ledger.candidates(shape).take_while(|other| ledger.waste(*other, resource) < waste);
    waste > 0
        && counts_waste(demand, resource)
        && thriftier().any(|other| demand.budget.is_spent(ledger) || demand.room(ledger, other, shape) > 0)
}

fn best_plan(trial: &mut Trial, plain: Plan) -> Plan {
    let (ledger, demand) = (trial.ledger, trial.demand);
    let Some(ranking) = Ranking::new(ledger, demand) else { return plain };
    trial.ranking = Some(ranking);
    let staying = |plan: &Plan| plan.iter().filter(|(member, node)| demand.members[*member].stays_on(*node)).count();
    let (stayed, asked) = (staying(&plain), demand.requests(ledger, &plain));
    let mut best = (trial.merit_of(&plain), plain);
    let mut tried = Vec::new();
    for pickiest_first in [false, true] {
        trial.ranking.iter_mut().for_each(|ranking| ranking.pickiest_first = pickiest_first);
        let order = trial.choosing_order();
        if order == std::mem::replace(&mut tried, order.clone()) || trial.is_out_of_budget() {
            break;
        }
        trial.restart(None);
        let plan = match demand.topology == Topology::default() {
            _ if demand.has_structure() => parts::place(trial, &demand.candidates(ledger)),
            true => search::complete(trial).then(|| trial.plan()),
            false => topology::place(trial, &demand.candidates(ledger)).ok(),
        };
        // With members to spare it may choose larger ones, for which their queue might have no room.
        if let Some(plan) =
            plan.filter(|plan| staying(plan) >= stayed && asked.total.covers(&demand.requests(ledger, plan).total))
            && let merit = trial.merit_of(&plan)
            && merit > best.0
        {
            best = (merit, plan);
        }
    }
    best.1
}

/// The first of the nodes with the best score, among as many as it can afford to compare.
pub fn favourite(ledger: &Ledger, shape: &Shape, mut feasible: impl Iterator<Item = NodeId>) -> Option<NodeId> {
    if !ranks_nodes(ledger, shape) {
        return feasible.next();
    }
    let (ideal, work, end) = (Appeal::ideal(shape), preference_work(shape), ledger.meter().total() + RANKING_WORK);
    let mut appeals = Vec::new();
    for (id, info) in feasible.filter_map(|id| Some((id, ledger.node(id).info.as_ref()?))) {
        ledger.meter().scan(work(info));
        let appeal = Appeal::of(shape, info);
        if appeal == ideal {
            return Some(id);
        }
        appeals.push((id, appeal));
        if ledger.meter().total() >= end {
            break;
        }
    }
    let highest = Appeal::highest(appeals.iter().map(|(_, appeal)| *appeal));
    appeals.into_iter().min_by_key(|(_, appeal)| Reverse(appeal.score(highest))).map(|(id, _)| id)
}

/// A key that sorts the nodes from the best, to break ties with. It leaves out the scores if they would cost too much.
pub fn tie_breaker<'a>(ledger: &'a Ledger, shape: &'a Shape, nodes: &[NodeId]) -> impl Fn(NodeId) -> Merit + use<'a> {
    let (work, resource) = (preference_work(shape), ledger.packed_by(shape));
    let nodes = if ranks_nodes(ledger, shape) { nodes } else { &[] };
    let infos = || nodes.iter().filter_map(|id| Some((*id, ledger.node(*id).info.as_ref()?)));
    let cost: usize = infos().map(|(_, info)| work(info)).sum();
    let mut appeals = Map::default();
    if cost <= RANKING_WORK {
        ledger.meter().scan(cost);
        appeals.extend(infos().map(|(id, info)| (id, Appeal::of(shape, info))));
    }
    let highest = Appeal::highest(appeals.values().copied());
    move |node| {
        let score = appeals.get(&node).map_or(0, |appeal| appeal.score(highest));
        Merit::from(ledger.waste(node, resource)) - (Merit::from(score) << 64)
    }
}
