//! Where and when a blocked gang will fit, and so what must be kept for it.
//!
//! When expected ends alone make room, the gang is given the room that those ends free, and as little as can be of
//! what is free now. Otherwise any work may be the next to end, so it is given all the free room that it can use.

use super::trial_snapshot::{TrialSnapshot, lack};
use super::{Lookahead, Timeline};
use crate::scheduling::claimed::taken_beyond_requests;
use crate::scheduling::fit::{Footprint, copies};
use crate::scheduling::ledger::{Allocation, AllocationKey, End, Ledger, NodeId};
use crate::scheduling::model::{Amount, DeviceUse, Map, Resources, Set, Shape, Shared, Time, Uid};
use crate::scheduling::planner::{Ceiling, Demand, MANY_SHAPES, Plan, tie_breaker};

pub struct ReservationPlan {
    /// Absent when it waits for work that has no expected end.
    pub at: Option<Time>,
    pub plan: Plan,
    pub reserved: Map<NodeId, Footprint>,
}

/// What a blocked gang can count on.
pub struct Blocked<'a> {
    /// These count as ending now.
    pub yielding: &'a [AllocationKey],
    /// Its own pods.
    pub staying: &'a Set<Uid>,
    pub off_limits: &'a Set<NodeId>,
    pub timeline: &'a Timeline,
}

/// Tells which freed room could improve a [`ReservationPlan`], so that the rest costs no pass over the nodes.
pub struct Interest {
    shapes: Vec<Shared<Shape>>,
    bulk: Shared<Shape>,
    at: Option<Time>,
    /// Without a time, the most that any node which it waits for lacks.
    farthest: Option<Amount>,
    /// The nodes of allocations that leave on demand.
    yielding: Set<NodeId>,
    /// Work without a declared end may have a learned one.
    has_guesses: bool,
}

impl Interest {
    pub fn new(ledger: &Ledger, demand: &Demand, blocked: &Blocked, plan: &ReservationPlan) -> Self {
        let (bulk, at) = (demand.bulk().0, plan.at);
        let nodes = plan.reserved.iter().map(|(id, footprint)| (ledger.node(*id), footprint));
        let awaited = nodes.filter(|(node, footprint)| at.is_none() && copies(&footprint.resources, &node.free) == 0);
        let farthest = awaited.map(|(node, _)| lack(node, &bulk, node.room_for(&bulk))).max();
        let has_guesses = !blocked.timeline.guesses.is_empty();
        let yielding = blocked.yielding.iter().filter_map(|key| Some(ledger.get(key)?.node)).collect();
        Self { shapes: demand.shapes().into_iter().cloned().collect(), bulk, at, farthest, yielding, has_guesses }
    }

    pub fn covers(&self, ledger: &Ledger, id: NodeId) -> bool {
        if self.shapes.len() > MANY_SHAPES {
            return true;
        }
        // Rules between pods reach across nodes.
        if !ledger.anti_affinity_terms().is_empty() || self.shapes.iter().any(|shape| shape.has_peers()) {
            return true;
        }
        let node = ledger.node(id);
        let ends_in_time = |it: &Allocation| match it.charge.end {
            End::At(end) => self.has_guesses || self.at.is_none_or(|at| end <= at),
            End::Unknown => self.has_guesses,
            End::Never => false,
        };
        let space = ledger.space_without(id, ends_in_time).ignoring_ports();
        let nearer = self.farthest.is_some_and(|farthest| lack(node, &self.bulk, 0) < farthest);
        let mut admitted = self.shapes.iter().filter(|shape| node.admits(shape));
        admitted.any(|shape| nearer || self.yielding.contains(&id) || space.fits(shape))
    }
}

impl Lookahead<'_> {
    pub fn plan_reservation(self, demand: &Demand, blocked: &Blocked) -> Option<ReservationPlan> {
        let Blocked { yielding, staying, off_limits, timeline } = *blocked;
        if !Ceiling::allows_when_empty(self.ledger, demand) {
            return None;
        }
        let mut snapshot = TrialSnapshot::new(self.ledger, demand, off_limits);
        yielding.iter().for_each(|key| snapshot.remove(key));
        snapshot.nodes.reverse();
        if let Some((at, plan)) = by_expected_ends(&mut snapshot, staying, timeline) {
            let mut reserved = footprints(snapshot.ledger(), demand, &plan);
            // What those ends will free is in use until then, and needs no reserving.
            for allocation in snapshot.removed().values() {
                if let Some(footprint) = reserved.get_mut(&allocation.node) {
                    footprint.resources.add(&allocation.pod.shape.requests, -1);
                    footprint
                        .resources
                        .add(&taken_beyond_requests(allocation.pod.shape.claimed.as_deref().into_iter()), -1);
                }
            }
            for footprint in reserved.values_mut() {
                let mut rest = Resources::default();
                footprint.resources.iter().for_each(|(name, amount)| rest.add_one(name, amount.max(0)));
                footprint.resources = rest;
            }
            return Some(ReservationPlan { at: Some(at), plan, reserved });
        }
        if snapshot.is_out_of_budget() {
            return None;
        }
        drop(snapshot);
        let mut snapshot = TrialSnapshot::new(self.ledger, demand, off_limits);
        yielding.iter().for_each(|key| snapshot.remove(key));
        let plan = by_any_end(&mut snapshot, staying)?;
        Some(ReservationPlan { at: None, reserved: footprints(snapshot.ledger(), demand, &plan), plan })
    }
}

fn by_expected_ends(snapshot: &mut TrialSnapshot, staying: &Set<Uid>, timeline: &Timeline) -> Option<(Time, Plan)> {
    let (mut cursor, mut at) = (timeline.cursor(), timeline.now);
    let mut untried = true;
    while let Some(next) = cursor.next(snapshot.ledger())
        && !snapshot.is_out_of_budget()
    {
        if next.0 > at
            && std::mem::take(&mut untried)
            && let Some(plan) = snapshot.fit_soon()
        {
            return Some((at, plan));
        }
        if snapshot.ledger().allocation(&next.1).is_some_and(|it| snapshot.may_use(it.node))
            && !staying.contains(&next.1)
        {
            snapshot.remove(&AllocationKey::Pod(next.1.clone()));
            at = at.max(next.0);
            untried = true;
        }
    }
    snapshot.fit().map(|plan| (at, plan))
}

fn by_any_end(snapshot: &mut TrialSnapshot, staying: &Set<Uid>) -> Option<Plan> {
    let dislike = tie_breaker(snapshot.ledger(), &snapshot.shape, &snapshot.nodes);
    let nodes = snapshot.nearness().into_iter().map(move |(node, nearness)| ((nearness, dislike(node)), node));
    let mut nodes: Vec<_> = nodes.collect();
    nodes.sort_unstable();
    for (_, node) in nodes {
        if snapshot.is_out_of_budget() {
            return None;
        }
        let ledger = snapshot.ledger();
        let is_finite = |key: &&AllocationKey| {
            !staying.contains(key.uid()) && ledger.get(key).is_some_and(|it| it.charge.end != End::Never)
        };
        for key in ledger.node(node).allocations.iter().filter(is_finite).cloned().collect::<Vec<_>>() {
            snapshot.remove(&key);
            if let Some(plan) = snapshot.fit_soon() {
                return Some(plan);
            }
        }
    }
    snapshot.fit()
}

/// Devices are reserved by their number, since which of them the gang will get is not known.
fn footprints(ledger: &Ledger, demand: &Demand, plan: &Plan) -> Map<NodeId, Footprint> {
    let mut footprints: Map<NodeId, Footprint> = Map::default();
    for (member, node) in plan {
        footprints.entry(*node).or_default().add(&demand.members[*member].pod.shape);
    }
    for (node, footprint) in &mut footprints {
        let (claimable, mut shared) = (&ledger.node(*node).claimable, Set::default());
        let claims = std::mem::take(&mut footprint.claims);
        let pending =
            claims.iter().flat_map(|it| &it.devices).filter(|it| matches!(it.devices, DeviceUse::Requested(_)));
        for claim in pending.filter(|claim| claim.shared.as_ref().is_none_or(|id| shared.insert(id))) {
            let more = claimable.charge_beyond_requests(claim);
            let local = more.iter().filter(|(name, _)| claimable.served.get(name) > 0);
            local.for_each(|(name, amount)| footprint.resources.add_one(name, amount));
        }
    }
    footprints
}
