//! Finds a place for a gang's quorum, or says what is missing. It reads the ledger and changes nothing.
//!
//! The usual gang is placed by one best-fit pass, in time that depends on the gang and not on the cluster. Only when
//! that fails, and counting does not show that nothing could succeed, are the costlier searches tried.

mod peers;
mod search;
mod shortfall;
mod trial;

use std::cmp::Reverse;

pub use peers::{Peers, matches_all};
pub use shortfall::{Misfit, Shortfall};
use trial::Trial;

use super::ledger::{Ledger, NodeId};
use super::model::{CPU, MEMORY, Map, PodInfo, Set, Shape, Shared, Text};

pub struct Member<'a> {
    pub pod: &'a PodInfo,
    /// A node to stay on, if the gang can be placed that way.
    pub keep: Option<NodeId>,
    /// Nodes that kube-scheduler would not offer it.
    pub avoid: Option<&'a Set<NodeId>>,
}

impl<'a> From<&'a PodInfo> for Member<'a> {
    fn from(pod: &'a PodInfo) -> Self {
        Self { pod, keep: None, avoid: None }
    }
}

pub struct Demand<'a> {
    /// The pods to choose from. Among equals, the earlier are chosen.
    pub members: Vec<Member<'a>>,
    /// How many of them must be placed.
    pub need: usize,
    /// How many of each role must be among those.
    pub roles: Vec<(Text, usize)>,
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
    let mut trial = Trial::new(ledger, demand);
    let mut largest_first: Vec<usize> = (0..trial.classes.len()).collect();
    largest_first.sort_by_key(|class| {
        let requests = &trial.classes[*class].sample.pod.shape.requests;
        Reverse((requests.device().map(|(_, amount)| amount), requests.get(CPU), requests.get(MEMORY)))
    });
    let mut best = Vec::new();
    let mut attempt = |trial: &mut Trial, run: &dyn Fn(&mut Trial)| {
        trial.rewind(0);
        run(trial);
        if trial.steps.len() > best.len() {
            best.clone_from(&trial.steps);
        }
        trial.missing() == 0
    };
    let done = |trial: &Trial| Ok(trial.steps.iter().map(|step| (step.member, step.node)).collect());

    let keeping = |trial: &mut Trial| {
        search::keep(trial);
        search::best_fit(trial, &largest_first, None);
    };
    if demand.members.iter().any(|member| member.keep.is_some()) && attempt(&mut trial, &keeping)
        || attempt(&mut trial, &|trial| search::best_fit(trial, &largest_first, None))
    {
        return done(&trial);
    }

    let rooms = Rooms::count(ledger, demand);
    // One pass is exact for identical members that do not affect each other beyond their own node.
    if rooms.could_suffice(demand.need) && (trial.classes.len() > 1 || trial.interdependent) {
        let mut tightest_first = largest_first.clone();
        tightest_first.sort_by_key(|class| {
            let member = trial.classes[*class].sample;
            (Reverse(member.avoid.map(Set::len)), rooms.0[&member.pod.shape].room)
        });
        let smallest_first: Vec<usize> = largest_first.iter().rev().copied().collect();
        let orders = [&tightest_first, &smallest_first];
        if orders.into_iter().any(|order| attempt(&mut trial, &|trial| search::best_fit(trial, order, None)))
            || search::affinity_domains(&trial)
                .iter()
                .any(|domain| attempt(&mut trial, &|trial| search::best_fit(trial, &largest_first, Some(domain))))
            || attempt(&mut trial, &|trial| search::backtrack(trial, &tightest_first))
        {
            return done(&trial);
        }
    }

    trial.rewind(0);
    best.iter().for_each(|step| trial.push(step.class, step.node));
    Err(Box::new(NoPlan { shortfall: Shortfall::of(&trial, &largest_first), bottleneck: rooms.bottleneck(demand) }))
}

/// The node for one more pod, by the packing order that [`plan`] follows, among those that `allowed` accepts.
pub fn place_one(ledger: &Ledger, pod: &PodInfo, allowed: impl Fn(NodeId) -> bool) -> Option<NodeId> {
    let demand = Demand { members: vec![pod.into()], need: 1, roles: Vec::new() };
    let trial = Trial::new(ledger, &demand);
    ledger.candidates(&pod.shape).find(|node| allowed(*node) && trial.misfit(0, *node).is_none())
}

/// For each shape in a gang, how many members have it and how many the cluster would take if they came alone.
struct Rooms(Map<Shared<Shape>, Room>);

struct Room {
    members: usize,
    room: usize,
}

impl Rooms {
    fn count(ledger: &Ledger, demand: &Demand) -> Self {
        let mut rooms = Map::default();
        for shape in demand.members.iter().map(|member| &member.pod.shape) {
            let room = || ledger.candidates(shape).map(|node| ledger.node(node).room_for(shape)).sum();
            rooms.entry(shape.clone()).or_insert_with(|| Room { members: 0, room: room() }).members += 1;
        }
        Self(rooms)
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
