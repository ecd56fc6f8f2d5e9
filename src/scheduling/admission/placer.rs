//! Checking one gang against quota, nodes and `minResources`, and remembering the plans that failed.

use super::quota::HeldBack;
use crate::scheduling::backlog::{Awaits, LaneKey};
use crate::scheduling::ledger::{Budget, NodeId, Reservations};
use crate::scheduling::memo::Memo;
use crate::scheduling::model::{GangKey, Map, Resources, Uid};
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
pub struct Scope {
    pub keeps_off: Reservations,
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
        let awaits = Awaits::Quota((excess.queue.clone(), excess.resource.clone()), excess.asked);
        Box::new(Refusal { reason: Reason::Quota(Box::new(excess)), awaits, eventually_schedulable: false })
    }
}

impl From<HeldBack> for Box<Refusal> {
    fn from(HeldBack { limit, asked, holder }: HeldBack) -> Self {
        let reason = Reason::QuotaReserved { behind: holder, queue: limit.0.clone(), resource: limit.1.clone() };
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
        let (queues, queue) = (state.ledger().queues(), &state.gang(key).effective.queue);
        let is_limited = queues.is_limited(queue);
        if is_limited && let Some(excess) = queues.excess(queue, &need.least_requests()) {
            return Err(excess.into());
        }
        let placement = match self.plan_or_recall(state, &need, promised, scope) {
            Ok(placement) => placement,
            Err(_) if scope.budget.is_spent(state.ledger()) => return Err(need.search_limit().into()),
            Err(failure) => return Err(Box::new(Refusal::for_lack_of_room(state, *failure, &need, scope))),
        };
        if is_limited && let Some(excess) = queues.excess(queue, &requests_of(state, &placement)) {
            return Err(excess.into());
        }
        check_min_resources(state, &need, scope.budget)?;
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

/// Members that kube-scheduler did not bring last time are left out, if the others are enough.
fn plan(
    state: &ClusterState,
    need: &Need,
    promised: &Map<Uid, NodeId>,
    Scope { keeps_off, budget, .. }: Scope,
) -> Result<Placement, Box<NoPlan>> {
    let demand = || Demand { keeps_off, ..need.demand(state, promised, budget) };
    let plan = |demand: Demand| planner::plan(state.ledger(), &demand).map(|plan| Need::placement(&demand, &plan));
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

fn requests_of(state: &ClusterState, placement: &Placement) -> Resources {
    state.ledger().quota_for(placement.iter().map(|(uid, node)| (&*state.pod(uid).info.shape, *node)))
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
