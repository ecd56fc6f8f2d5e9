//! Where and when a blocked gang will fit, and so what must be kept for it.
//!
//! When declared ends alone make room, the gang is given the room that those ends free, and as little as can be of
//! what is free now. Otherwise any work may be the next to end, so it is given all the free room that it can use.

use super::OVERDUE;
use super::supposition::{Supposition, lack};
use crate::scheduling::ledger::{End, Ledger, NodeId, Reserved, copies};
use crate::scheduling::model::{Amount, Map, Resources, Set, Shape, Shared, Time, Uid};
use crate::scheduling::planner::{Demand, Plan};

pub struct Prospect {
    /// Absent when it waits for work that has declared no end.
    pub at: Option<Time>,
    pub plan: Plan,
    pub reserved: Map<NodeId, Reserved>,
}

/// Tells which freed room could improve a [`Prospect`], so that the rest costs no pass over the nodes.
pub struct Interest {
    shapes: Vec<Shared<Shape>>,
    bulk: Shared<Shape>,
    at: Option<Time>,
    /// Without a time, the most that any node which it waits for lacks.
    farthest: Option<Amount>,
    /// The nodes of occupants that leave on demand.
    yielding: Set<NodeId>,
}

impl Interest {
    pub fn new(ledger: &Ledger, demand: &Demand, yielding: &[Uid], prospect: &Prospect) -> Self {
        let (bulk, at) = (demand.bulk().0, prospect.at);
        let nodes = prospect.reserved.iter().map(|(id, claim)| (ledger.node(*id), claim));
        let awaited = nodes.filter(|(node, claim)| at.is_none() && copies(&claim.resources, &node.free) == 0);
        let farthest = awaited.map(|(node, _)| lack(node, &bulk, node.room_for(&bulk))).max();
        let yielding = yielding.iter().filter_map(|uid| Some(ledger.allocation(uid)?.node)).collect();
        Self { shapes: demand.shapes().into_iter().cloned().collect(), bulk, at, farthest, yielding }
    }

    pub fn covers(&self, ledger: &Ledger, id: NodeId) -> bool {
        // Rules between pods reach across nodes.
        if !ledger.anti_affinity_terms().is_empty() || self.shapes.iter().any(|shape| shape.has_peers()) {
            return true;
        }
        let node = ledger.node(id);
        let mut free = node.free.clone();
        for allocation in ledger.allocations_on(id) {
            if matches!(allocation.charge.end, End::At(end) if self.at.is_none_or(|at| end <= at)) {
                free.add(&allocation.pod.shape.requests, 1);
            }
        }
        let nearer = self.farthest.is_some_and(|farthest| lack(node, &self.bulk, 0) < farthest);
        let mut admitted = self.shapes.iter().filter(|shape| node.info.iter().any(|info| shape.admitted_by(info)));
        admitted.any(|shape| nearer || self.yielding.contains(&id) || copies(&shape.requests, &free) > 0)
    }
}

/// `yielding` occupants leave whenever the gang needs them to, and `staying` ones are its own.
pub fn foresee(
    ledger: &mut Ledger,
    demand: &Demand,
    yielding: &[Uid],
    staying: &Set<Uid>,
    now: Time,
) -> Option<Prospect> {
    let mut future = Supposition::new(ledger, demand, &Set::default());
    yielding.iter().for_each(|uid| future.lift(uid));
    future.nodes.reverse();
    if let Some((at, plan)) = by_declared_ends(&mut future, staying, now) {
        let mut reserved = claims(demand, &plan);
        for allocation in future.lifted().values() {
            if let Some(claim) = reserved.get_mut(&allocation.node) {
                claim.resources.add(&allocation.pod.shape.requests, -1);
            }
        }
        for claim in reserved.values_mut() {
            let mut rest = Resources::default();
            claim.resources.iter().for_each(|(name, amount)| rest.add_one(name, amount.max(0)));
            claim.resources = rest;
        }
        return Some(Prospect { at: Some(at), plan, reserved });
    }
    drop(future);
    let mut future = Supposition::new(ledger, demand, &Set::default());
    yielding.iter().for_each(|uid| future.lift(uid));
    let plan = by_any_end(&mut future, staying)?;
    Some(Prospect { at: None, reserved: claims(demand, &plan), plan })
}

fn by_declared_ends(future: &mut Supposition, staying: &Set<Uid>, now: Time) -> Option<(Time, Plan)> {
    let mut cursor = (now - OVERDUE, Uid::default());
    let mut at = now;
    let mut untried = true;
    while let Some(next) = future.ledger().ending_after(&cursor).cloned() {
        if next.0 > at
            && std::mem::take(&mut untried)
            && let Some(plan) = future.fit_soon()
        {
            return Some((at, plan));
        }
        if future.ledger().allocation(&next.1).is_some_and(|it| future.may_use(it.node)) && !staying.contains(&next.1) {
            future.lift(&next.1);
            (at, untried) = (at.max(next.0), true);
        }
        cursor = next;
    }
    future.fit().map(|plan| (at, plan))
}

fn by_any_end(future: &mut Supposition, staying: &Set<Uid>) -> Option<Plan> {
    let mut nodes: Vec<_> = future.nearness().into_iter().map(|(node, nearness)| (nearness, node)).collect();
    nodes.sort_unstable();
    for (_, node) in nodes {
        let ledger = future.ledger();
        let finite = ledger.node(node).allocations.iter().filter(|uid| {
            !staying.contains(uid) && ledger.allocation(uid).is_some_and(|it| it.charge.end != End::Never)
        });
        for uid in finite.cloned().collect::<Vec<_>>() {
            future.lift(&uid);
            if let Some(plan) = future.fit_soon() {
                return Some(plan);
            }
        }
    }
    future.fit()
}

fn claims(demand: &Demand, plan: &Plan) -> Map<NodeId, Reserved> {
    let mut claims: Map<NodeId, Reserved> = Map::default();
    for (member, node) in plan {
        let (claim, shape) = (claims.entry(*node).or_default(), &demand.members[*member].pod.shape);
        claim.resources.add(&shape.requests, 1);
        claim.ports.extend_from_slice(&shape.ports);
    }
    claims
}
