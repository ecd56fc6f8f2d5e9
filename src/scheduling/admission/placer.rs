//! Checking one gang against quota, nodes and `minResources`, and remembering the plans that failed.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::quota::HeldBack;
use crate::scheduling::backlog::{Awaits, LaneKey};
use crate::scheduling::ledger::{Budget, NodeId, Reservations};
use crate::scheduling::memo::Memo;
use crate::scheduling::model::{GangKey, Map, Text, Uid, Usage};
use crate::scheduling::planner::{self, Demand, NoPlan, Shortfall};
use crate::scheduling::queues::Excess;
use crate::scheduling::reason::Reason;
use crate::scheduling::state::{ClusterState, EquivalenceKey, Need, Placement};

/// What each member adds to a try before any node is read, and what its hold then costs.
const MEMBER_WORK: usize = 10;
const HOLD_WORK: usize = 60;

#[derive(Default)]
pub struct Placer {
    /// By the need, and the reservations that it had to stay out of.
    failed_plans: Memo<(EquivalenceKey, Reservations), Box<NoPlan>>,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub keeps_off: Reservations,
    /// The flavors whose quota collects for earlier gangs.
    pub closed: &'a [HeldBack],
    /// No hold has been taken out for this plan, so what it finds is true of the ledger that other gangs see.
    pub is_ledger_unchanged: bool,
    pub budget: Budget,
}

pub struct Refusal {
    pub reason: Reason,
    pub awaits: Awaits,
    /// It may fit once finite work has ended.
    pub eventually_schedulable: bool,
}

impl Refusal {
    pub fn until_any_change(reason: Reason) -> Self {
        Self { reason, awaits: Awaits::Change, eventually_schedulable: false }
    }

    /// For a gang that was refused on each of its flavors. It is told of the one that is nearest to taking it.
    fn of_all(refusals: Vec<Self>) -> Self {
        let awaits = Awaits::any(refusals.iter().map(|it| it.awaits.clone()).collect());
        let eventually_schedulable = refusals.iter().any(|it| it.eventually_schedulable);
        let distance = |it: &Self| match &it.reason {
            _ if it.eventually_schedulable => 0,
            Reason::Quota(excess) if excess.asked > excess.limit => 2,
            Reason::NoRoom(_) => 3,
            _ => 1,
        };
        let nearest = refusals.into_iter().min_by_key(distance).expect("a gang has at least one choice");
        Self { reason: nearest.reason, awaits, eventually_schedulable }
    }

    fn for_lack_of_room(state: &ClusterState, failure: NoPlan, need: &Need, scope: Scope) -> Self {
        let NoPlan { shortfall, bottleneck } = failure;
        // The shortfall describes one shape, and a gang with members to spare may do without that one.
        let has_choice = need.pods.len() > need.count && need.pods.iter().any(|pod| pod.shape != need.pods[0].shape);
        let awaits = match bottleneck {
            Some((shape, room)) if scope.is_ledger_unchanged => {
                Awaits::Room(LaneKey { shape, closed_by: need.closed_at(state, state.now()).names() }, room)
            }
            _ => Awaits::Change,
        };
        let eventually_schedulable = !shortfall.never_fits || has_choice;
        let shortfall = Shortfall { bound: need.bound, succeeded: need.succeeded, ..shortfall };
        Self { reason: Reason::NoRoom(Box::new(shortfall)), awaits, eventually_schedulable }
    }
}

impl From<Reason> for Box<Refusal> {
    fn from(reason: Reason) -> Self {
        Box::new(Refusal::until_any_change(reason))
    }
}

impl From<Excess> for Box<Refusal> {
    fn from(excess: Excess) -> Self {
        let awaits = Awaits::Quota(excess.key(), excess.asked);
        Box::new(Refusal { reason: Reason::Quota(Box::new(excess)), awaits, eventually_schedulable: false })
    }
}

impl From<HeldBack> for Box<Refusal> {
    fn from(HeldBack { limit, asked, holder }: HeldBack) -> Self {
        let reason = Reason::QuotaReserved { behind: holder, limit: limit.clone() };
        Box::new(Refusal { reason, awaits: Awaits::SpareQuota(limit, asked), eventually_schedulable: false })
    }
}

impl Placer {
    /// Finds a node for each member that the quorum needs, keeping members where they are `promised` if it can.
    pub fn place(
        &mut self,
        state: &ClusterState,
        key: &GangKey,
        promised: &Map<Uid, NodeId>,
        scope: Scope,
    ) -> Result<Placement, Box<Refusal>> {
        let quorum = state.quorum(key);
        let Some(need) = quorum.need(quorum.schedulable_spec()?)? else { return Ok(Vec::new()) };
        state.ledger().meter().scan(MEMBER_WORK * need.pods.len());
        let mut refusals = Vec::new();
        for choice in need.into_choices(state, key, promised) {
            match self.place_choice(state, key, &choice, promised, scope) {
                Ok(placement) => return Ok(placement),
                Err(refusal) if scope.budget.is_spent(state.ledger()) => return Err(refusal),
                Err(refusal) => refusals.push(*refusal),
            }
        }
        Err(Box::new(Refusal::of_all(refusals)))
    }

    fn place_choice(
        &mut self,
        state: &ClusterState,
        key: &GangKey,
        need: &Need,
        promised: &Map<Uid, NodeId>,
        scope: Scope,
    ) -> Result<Placement, Box<Refusal>> {
        let (queues, queue) = (state.ledger().queues(), &state.gang(key).effective.queue);
        let is_limited = queues.is_limited(queue);
        if is_limited {
            let least = need.least_usage();
            if let Some(excess) = queues.excess(queue, &need.user, &least) {
                return Err(excess.into());
            }
            check_open(scope.closed, &least)?;
        }
        let placement = match self.plan_or_recall(state, need, promised, scope) {
            Ok(placement) => placement,
            Err(_) if scope.budget.is_spent(state.ledger()) => return Err(need.search_limit().into()),
            Err(failure) => return Err(Box::new(Refusal::for_lack_of_room(state, *failure, need, scope))),
        };
        if is_limited {
            let usage =
                state.ledger().quota_for(placement.iter().map(|(uid, node)| (&*state.pod(uid).info.shape, *node)));
            // Where members are of several users, the gang must fit the limit of each.
            let users: BTreeSet<&Text> = placement.iter().map(|(uid, _)| &state.pod(uid).user).collect();
            if let Some(excess) = users.into_iter().find_map(|user| queues.excess(queue, user, &usage)) {
                return Err(excess.into());
            }
            check_open(scope.closed, &usage)?;
        }
        check_min_resources(state, need, scope.budget)?;
        if let Some(rival) = state.rival_for_devices(key, &placement) {
            let reason = Reason::DevicesBusy(rival.clone());
            return Err(Box::new(Refusal { reason, awaits: Awaits::Change, eventually_schedulable: true }));
        }
        state.ledger().meter().scan(HOLD_WORK * placement.len());
        Ok(placement)
    }

    pub fn sweep(&mut self) {
        self.failed_plans = Memo::default();
    }

    fn plan_or_recall(
        &mut self,
        state: &ClusterState,
        need: &Need,
        promised: &Map<Uid, NodeId>,
        scope: Scope,
    ) -> Result<Placement, Box<NoPlan>> {
        let failed_plans = self.failed_plans.at(state.planning_version());
        let key = need.equivalence_key(state).filter(|_| scope.is_ledger_unchanged);
        let key = key.map(|key| (key, scope.keeps_off));
        if let Some(failure) = key.as_ref().and_then(|key| failed_plans.get(key)) {
            return Err(failure.clone());
        }
        let planned = plan(state, need, promised, scope);
        if let (Some(key), Err(failure)) = (key, &planned)
            && !scope.budget.is_spent(state.ledger())
        {
            failed_plans.insert(key, failure.clone());
        }
        planned
    }
}

/// Nodes on which the gang keeps failing, and members that kube-scheduler did not bring last time, are left out if the
/// others are enough.
fn plan(
    state: &ClusterState,
    need: &Need,
    promised: &Map<Uid, NodeId>,
    Scope { keeps_off, budget, .. }: Scope,
) -> Result<Placement, Box<NoPlan>> {
    let demand = || Demand { keeps_off, ..need.demand(state, promised, budget) };
    let plan = |demand: Demand| planner::plan(state.ledger(), &demand).map(|plan| Need::placement(&demand, &plan));
    if !need.shunned.is_empty() {
        let mut elsewhere = demand();
        for member in &mut elsewhere.members {
            let refused = member.avoid.iter().flat_map(|nodes| nodes.iter());
            member.avoid = Some(Arc::new(refused.chain(&need.shunned).copied().collect()));
        }
        if let Ok(placement) = plan(elsewhere) {
            return Ok(placement);
        }
    }
    let no_shows = need.pods.iter().filter(|pod| state.pod(&pod.id.uid).was_no_show()).count();
    if no_shows > 0 && need.pods.len() - no_shows >= need.count.max(1) {
        let mut without = demand();
        without.members.retain(|member| !state.pod(&member.pod.id.uid).was_no_show());
        if let Ok(placement) = plan(without) {
            return Ok(placement);
        }
    }
    plan(demand())
}

fn check_open(closed: &[HeldBack], usage: &Usage) -> Result<(), Box<Refusal>> {
    let is_used = |it: &&HeldBack| it.limit.scope.part_of(usage).get(&it.limit.resource) > 0;
    closed.iter().find(is_used).map_or(Ok(()), |held_back| Err(held_back.clone().into()))
}

fn check_min_resources(state: &ClusterState, need: &Need, budget: Budget) -> Result<(), Reason> {
    if need.min_resources.is_empty() {
        return Ok(());
    }
    let (ledger, demand) = (state.ledger(), need.demand(state, &Map::default(), budget));
    for (resource, needed) in need.min_resources.iter() {
        let mut usable = demand.admitting_nodes(ledger);
        let mut free = 0;
        while free < needed {
            let Some(node) = usable.next() else {
                if budget.is_spent(ledger) {
                    return Err(need.search_limit());
                }
                return Err(Reason::MinResources { resource: resource.clone(), free, needed });
            };
            free += ledger.node(node).free.get(resource).max(0);
        }
    }
    Ok(())
}
