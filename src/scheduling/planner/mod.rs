//! Finds a place for a gang's quorum, or says what is missing. It reads the ledger and changes nothing.
//!
//! The usual gang is placed by one best-fit pass, in time that depends on the gang and not on the cluster. Only when
//! that fails, and counting does not show that nothing could succeed, are the costlier searches tried.

mod peers;
mod search;
mod shortfall;
mod topology;
mod trial;

use std::sync::Arc;

pub use peers::{Peers, is_one_to_a_node, matches_all};
pub use shortfall::Shortfall;
use trial::Trial;

use super::ledger::{Ledger, NodeId};
use super::model::{Map, PodInfo, Resources, Set, Shape, Shared, Text, Topology};

pub struct Member<'a> {
    pub pod: &'a PodInfo,
    /// A node to stay on, if the gang can be placed that way.
    pub keep: Option<NodeId>,
    /// Nodes that kube-scheduler would not offer it.
    pub avoid: Option<Arc<Set<NodeId>>>,
}

impl<'a> From<&'a PodInfo> for Member<'a> {
    fn from(pod: &'a PodInfo) -> Self {
        Self { pod, keep: None, avoid: None }
    }
}

#[derive(Default)]
pub struct Demand<'a> {
    /// The pods to choose from. Among equals, the earlier are chosen.
    pub members: Vec<Member<'a>>,
    /// How many of them must be placed.
    pub need: usize,
    /// How many of each role must be among those.
    pub roles: Vec<(Text, usize)>,
    /// It must stay out of reserved room.
    pub unreserved_only: bool,
    pub topology: Topology,
    /// Where members already run. Their domains are the gang's.
    pub anchors: Vec<NodeId>,
}

impl Demand<'_> {
    /// The distinct shapes, in the members' order.
    pub fn shapes(&self) -> Vec<&Shared<Shape>> {
        let mut seen = Set::default();
        self.members.iter().map(|member| &member.pod.shape).filter(|shape| seen.insert(*shape)).collect()
    }

    /// The commonest shape, and how many pods of it any plan must place.
    pub fn bulk(&self) -> (Shared<Shape>, usize) {
        let count = |shape: &Shared<Shape>| self.members.iter().filter(|member| member.pod.shape == *shape).count();
        let shape = self.shapes().into_iter().max_by_key(|shape| count(shape)).expect("a demand has members");
        (shape.clone(), count(shape).saturating_sub(self.members.len().saturating_sub(self.need)))
    }

    pub fn requests(&self, plan: &Plan) -> Resources {
        let mut total = Resources::default();
        plan.iter().for_each(|(member, _)| total.add(&self.members[*member].pod.shape.requests, 1));
        total
    }

    fn room(&self, ledger: &Ledger, node: NodeId, shape: &Shape) -> usize {
        if self.unreserved_only {
            ledger.node(node).unreserved_room_for(shape)
        } else {
            ledger.node(node).room_for(shape)
        }
    }
}

/// Indexes into [`Demand::members`], each with its node.
pub type Plan = Vec<(usize, NodeId)>;

#[derive(Clone)]
pub struct NoPlan {
    pub shortfall: Shortfall,
    /// No plan exists until the cluster has room for this many pods of this shape.
    pub bottleneck: Option<(Shared<Shape>, usize)>,
}

pub fn plan(ledger: &Ledger, demand: &Demand) -> Result<Plan, Box<NoPlan>> {
    let confined = demand.topology != Topology::default();
    let mut roomiest = Vec::new();
    if confined {
        let shapes = demand.shapes();
        let mut seen = Set::default();
        let nodes = shapes.iter().flat_map(|shape| ledger.candidates(shape)).filter(|node| seen.insert(*node));
        match topology::place(ledger, demand, &nodes.collect::<Vec<_>>()) {
            Ok(plan) => return Ok(plan),
            Err(nodes) => roomiest = nodes,
        }
    }
    let mut trial = Trial::new(ledger, demand, None);
    let complete = search::complete(&mut trial);
    match &demand.topology.required {
        None if complete => Ok(trial.plan()),
        Some(label) if complete => {
            let mut trial = Trial::new(ledger, demand, Some(&roomiest));
            search::complete(&mut trial);
            Err(Box::new(NoPlan { shortfall: Shortfall::of_domain(&trial, label), bottleneck: None }))
        }
        _ => Err(Box::new(NoPlan {
            shortfall: Shortfall::of(&trial),
            bottleneck: ShapeCounts::count(&trial).bottleneck(demand),
        })),
    }
}

/// A plan on these nodes alone, filled in this order. It does not use the ledger's packing order.
pub fn fit(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> Option<Plan> {
    if demand.topology == Topology::default() {
        fill(ledger, demand, nodes)
    } else {
        topology::place(ledger, demand, nodes).ok()
    }
}

fn fill(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> Option<Plan> {
    let mut trial = Trial::new(ledger, demand, Some(nodes));
    search::complete(&mut trial).then(|| trial.plan())
}

/// The node for one more pod, by the packing order that [`plan`] follows, among those that `allowed` accepts.
pub fn place_one(
    ledger: &Ledger,
    pod: &PodInfo,
    unreserved_only: bool,
    allowed: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    let demand = Demand { members: vec![pod.into()], need: 1, unreserved_only, ..Demand::default() };
    let trial = Trial::new(ledger, &demand, None);
    ledger.candidates(&pod.shape).find(|node| allowed(*node) && trial.failure(0, *node).is_none())
}

/// For each shape in a gang, how many members have it and how many the cluster would take if they came alone.
struct ShapeCounts(Map<Shared<Shape>, ShapeCount>);

struct ShapeCount {
    members: usize,
    room: usize,
}

impl ShapeCounts {
    fn count(trial: &Trial) -> Self {
        let Trial { ledger, demand, .. } = trial;
        let mut counts = Map::default();
        for shape in demand.members.iter().map(|member| &member.pod.shape) {
            let room = || trial.candidates(shape).map(|node| demand.room(ledger, node, shape)).sum();
            counts.entry(shape.clone()).or_insert_with(|| ShapeCount { members: 0, room: room() }).members += 1;
        }
        Self(counts)
    }

    fn could_suffice(&self, need: usize) -> bool {
        self.0.values().map(|shape| shape.members.min(shape.room)).sum::<usize>() >= need
    }

    fn bottleneck(&self, demand: &Demand) -> Option<(Shared<Shape>, usize)> {
        let spare = demand.members.len().saturating_sub(demand.need);
        let short = self.0.iter().filter(|(_, shape)| shape.members > shape.room + spare);
        short
            .max_by_key(|(_, shape)| shape.members - shape.room)
            .map(|(key, shape)| (key.clone(), shape.members - spare))
    }
}
