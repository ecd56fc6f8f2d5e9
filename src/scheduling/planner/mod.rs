//! Finds a place for a gang's quorum, or says what is missing. It reads the ledger and changes nothing.
//!
//! The usual gang is placed by one best-fit pass, in time that depends on the gang and not on the cluster. Only when
//! that fails, and counting does not show that nothing could succeed, are the costlier searches tried. All of them
//! draw on the [`Budget`] in the [`Demand`].

mod ceiling;
mod classes;
mod oversized;
pub mod parts;
mod peers;
mod preferences;
mod rotation;
mod search;
mod shortfall;
mod ties;
mod topology;
mod trial;

use std::sync::Arc;

pub use ceiling::Ceiling;
pub use peers::{Peers, counts_toward, is_one_to_a_node, matches_all};
pub use preferences::tie_breaker;
pub use shortfall::Shortfall;
use trial::Trial;

use super::ledger::{Budget, Closed, Ledger, NodeId, Reservations, node_check_work};
use super::model::{Amount, Map, PodInfo, Set, Shape, Shared, Text, Topology, Usage, is_device};

/// Beyond this many shapes, a gang cannot afford a pass over the nodes for each.
pub const MANY_SHAPES: usize = 16;

#[derive(Clone)]
pub struct Member<'a> {
    pub pod: &'a PodInfo,
    /// A node to stay on, if the gang can be placed that way.
    pub keep: Option<NodeId>,
    /// It gives that node up for one that it prefers.
    pub may_move: bool,
    /// Nodes that kube-scheduler would not offer it.
    pub avoid: Option<Arc<Set<NodeId>>>,
}

impl<'a> From<&'a PodInfo> for Member<'a> {
    fn from(pod: &'a PodInfo) -> Self {
        Self { pod, keep: None, may_move: false, avoid: None }
    }
}

impl Member<'_> {
    /// Whether no preference takes it off this node.
    fn stays_on(&self, node: NodeId) -> bool {
        !self.may_move && self.keep == Some(node)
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
    /// It must stay out of the room that these keep, and off the nodes of these bookings.
    pub keeps_off: Reservations,
    pub closed: Closed,
    pub topology: Topology,
    /// Where members already run. Their domains are the gang's.
    pub anchors: Vec<NodeId>,
    /// The parts that must be whole, and their topology.
    pub parts: Option<Arc<parts::PartTree>>,
    /// Once it is spent, finding no plan shows nothing.
    pub budget: Budget,
}

impl Demand<'_> {
    /// Whether it is for [`parts`] to plan.
    pub fn has_structure(&self) -> bool {
        self.parts.is_some() || !self.topology.caps.is_empty()
    }

    /// The distinct shapes, in the members' order.
    pub fn shapes(&self) -> Vec<&Shared<Shape>> {
        let mut seen = Set::default();
        self.members.iter().map(|member| &member.pod.shape).filter(|shape| seen.insert(*shape)).collect()
    }

    /// The commonest shape, and how many pods of it any plan must place.
    pub fn bulk(&self) -> (Shared<Shape>, usize) {
        let mut counts: Map<&Shared<Shape>, usize> = Map::default();
        self.members.iter().for_each(|member| *counts.entry(&member.pod.shape).or_default() += 1);
        let shape = self.shapes().into_iter().max_by_key(|shape| counts[shape]).expect("a demand has members");
        (shape.clone(), counts[shape].saturating_sub(self.members.len().saturating_sub(self.need)))
    }

    /// The nodes that admit some member, whatever runs there. They end where the budget does.
    pub fn admitting_nodes<'l>(&'l self, ledger: &'l Ledger) -> impl Iterator<Item = NodeId> {
        let mut seen = Set::default();
        let shapes = self.shapes().into_iter().filter(|shape| seen.insert(classes::node_rules(shape)));
        let shapes: Vec<_> = shapes.map(|shape| (shape, node_check_work(shape).div_ceil(2))).collect();
        let nodes = ledger.nodes().take_while(|_| !self.budget.is_spent(ledger));
        let admitting = nodes.filter(|(id, ..)| self.closed.by(*id).is_none()).filter(move |(_, _, info)| {
            shapes.iter().any(|(shape, work)| {
                ledger.meter().search(*work);
                shape.admitted_by(info)
            })
        });
        admitting.map(|(id, ..)| id)
    }

    /// The nodes that are a candidate for some member, in packing order.
    fn candidates(&self, ledger: &Ledger) -> Vec<NodeId> {
        let packed = self.shapes().into_iter().map(|shape| (ledger.packed_by(shape), shape));
        let mut sizes: Vec<(&str, Amount)> = packed.map(|(name, shape)| (name, shape.requests.get(name))).collect();
        if sizes.len() > MANY_SHAPES {
            sizes.sort_unstable();
            sizes.dedup_by_key(|(resource, _)| *resource);
        }
        // The nodes with devices are filled by how many of those are free, whatever a launcher beside them asks for.
        sizes.sort_by_key(|(resource, _)| !is_device(resource));
        let mut seen = Set::default();
        let nodes = sizes.into_iter().flat_map(|(resource, least)| ledger.nodes_with_free(resource, least));
        nodes.filter(|node| seen.insert(*node)).collect()
    }

    /// What a plan asks of the gang's queue.
    pub fn requests(&self, ledger: &Ledger, plan: &Plan) -> Usage {
        ledger.quota_for(plan.iter().map(|(member, node)| (&*self.members[*member].pod.shape, *node)))
    }

    fn room(&self, ledger: &Ledger, node: NodeId, shape: &Shape) -> usize {
        ledger.meter().search(node_check_work(shape));
        if self.closed.by(node).is_some() { 0 } else { ledger.node(node).room_outside(self.keeps_off, shape) }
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

/// A failure describes nothing if the demand's budget is spent afterwards.
pub fn plan(ledger: &Ledger, demand: &Demand) -> Result<Plan, Box<NoPlan>> {
    let mut trial = Trial::new(ledger, demand);
    if demand.has_structure() {
        let nodes = demand.candidates(ledger);
        return match parts::place(&mut trial, &nodes) {
            Some(plan) => Ok(preferences::improve(&mut trial, plan)),
            None => Err(parts::blame(&mut trial, &nodes)),
        };
    }
    let mut roomiest = Vec::new();
    if demand.topology != Topology::default() {
        match topology::place(&mut trial, &demand.candidates(ledger)) {
            Ok(plan) => return Ok(preferences::improve(&mut trial, plan)),
            Err(nodes) => roomiest = nodes,
        }
        trial.restart(None);
    }
    let complete = search::complete(&mut trial);
    match &demand.topology.required {
        None if complete => {
            let plan = trial.plan();
            Ok(preferences::improve(&mut trial, plan))
        }
        Some(label) if complete => {
            fill(&mut trial, &roomiest);
            Err(Box::new(NoPlan { shortfall: Shortfall::of_domain(&trial, label), bottleneck: None }))
        }
        _ => Err(explain_failure(&trial)),
    }
}

/// For a trial that has failed with no regard to topology.
fn explain_failure(trial: &Trial) -> Box<NoPlan> {
    Box::new(NoPlan { shortfall: Shortfall::of(trial), bottleneck: ShapeCounts::count(trial).bottleneck(trial.demand) })
}

/// A plan on these nodes alone, filled in this order. It does not use the ledger's packing order.
pub fn fit(ledger: &Ledger, demand: &Demand, nodes: &[NodeId]) -> Option<Plan> {
    let mut trial = Trial::new(ledger, demand);
    if demand.has_structure() {
        parts::place(&mut trial, nodes)
    } else if demand.topology == Topology::default() {
        fill(&mut trial, nodes)
    } else {
        topology::place(&mut trial, nodes).ok()
    }
}

fn fill(trial: &mut Trial, nodes: &[NodeId]) -> Option<Plan> {
    trial.restart(Some(nodes));
    search::complete(trial).then(|| trial.plan())
}

/// The node for one more pod, by its preferences and then the packing order, among those that `allowed` accepts.
pub fn place_one(
    ledger: &Ledger,
    pod: &PodInfo,
    keeps_off: Reservations,
    allowed: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    let demand = Demand { members: vec![pod.into()], need: 1, keeps_off, ..Demand::default() };
    let trial = Trial::new(ledger, &demand);
    let feasible = ledger.candidates(&pod.shape).filter(|node| allowed(*node) && trial.failure(0, *node).is_none());
    preferences::favourite(ledger, &pod.shape, feasible)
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
        let mut counts: Map<Shared<Shape>, ShapeCount> = Map::default();
        ledger.meter().search(demand.members.len());
        for member in &demand.members {
            counts.entry(member.pod.shape.clone()).or_insert(ShapeCount { members: 0, room: 0 }).members += 1;
        }
        let has_many = counts.len() > MANY_SHAPES;
        for (shape, count) in &mut counts {
            for node in trial.unranked(shape) {
                // Room that is not counted to the end is taken to be enough, which rules nothing out.
                if has_many && (count.room >= count.members || !trial.has_spare_budget()) || trial.is_out_of_budget() {
                    count.room = count.room.max(count.members);
                    break;
                }
                count.room += demand.room(ledger, node, shape);
            }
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
