//! Making room for work that outranks what is in its way, or is owed that room, and keeping it while victims exit.
//!
//! | File | Job |
//! |---|---|
//! | this one | whether a gang or an ordinary pod may preempt, and the search for its victims |
//! | `candidates` | what could be evicted, as units that go together |
//! | `contested` | the resources that a preemptor is short of |
//! | `eviction` | stopping the victims, and nominating the preemptor |
//! | `vetting` | the victims that kube-scheduler chooses by itself |

mod candidates;
mod contested;
mod eviction;
mod vetting;

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::TimeDelta;

use super::ledger::{Allocation, AllocationKey, Budget, NodeId, Reservations};
use super::lookahead::{OVERDUE, Preemptor, Unit, VictimKind};
use super::memo::Memo;
use super::model::{GangKey, Map, PodInfo, Text, Uid};
use super::outbox::{Outbox, PodTimer, Timer};
use super::planner::Ceiling;
use super::state::{Change, ClusterState, EquivalenceKey, MemberState, Need};
use crate::scheduling::lookahead::QuotaAsk;
use candidates::Candidates;
pub use eviction::evict_for_gang;
use vetting::Vetting;

/// Rounds of eviction that one wait may cause. More than one is needed only when another scheduler takes the room.
const ROUNDS: u32 = 3;

/// How long kube-scheduler has to preempt for an ordinary pod by itself, and how often Muster looks again after that.
const FIRST_LOOK: TimeDelta = TimeDelta::seconds(2);
const NEXT_LOOK: TimeDelta = TimeDelta::seconds(15);

#[derive(Default)]
pub struct Preemption {
    /// Searches that found nobody to evict, by the need, the policy, and the preemptor's queue and user.
    failed: Memo<(EquivalenceKey, PreemptionPolicy, Option<Text>, Text), ()>,
    /// Rounds of eviction that each ordinary pod has caused.
    rounds: Map<Uid, u32>,
    vetting: Vetting,
}

/// Whom one preemptor may displace.
#[derive(Clone, PartialEq, Eq, Hash)]
struct PreemptionPolicy {
    priority: i32,
    reach: Reach,
    /// It is behind these, and keeps off their nodes.
    behind: Reservations,
    overrunners: BTreeSet<GangKey>,
}

/// Each includes the ones before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Reach {
    /// It has had its rounds, so only backfilled gangs whose time is up give way.
    Overrunners,
    /// Its `preemptionPolicy` is `Never`, so it can take holds but stops nothing else.
    Holds,
    Running,
}

/// Room that evictions would make.
pub struct PreemptionPlan {
    places: Vec<(Arc<PodInfo>, NodeId)>,
    victims: Vec<Unit>,
    /// The pods that are on their way out already.
    leaving: Vec<Uid>,
}

/// Where a blocked gang stands with the reservations.
pub struct Precedence {
    /// Those of the gangs ahead of it.
    pub behind: Reservations,
    /// These backfilled gangs must leave if they are in its way.
    pub overrunners: BTreeSet<GangKey>,
}

impl Preemption {
    pub fn observe(&mut self, change: &Change) {
        match change {
            Change::PodGone(pod) => {
                self.rounds.remove(&pod.id.uid);
                self.vetting.forget_pod(&pod.id.uid);
            }
            Change::GangGone(key) => self.vetting.forget_gang(key),
            Change::Pod(_) | Change::NodeChanged(_) | Change::AttemptEnded { .. } => {}
        }
    }

    pub fn sweep(&mut self) {
        self.failed = Memo::default();
    }

    /// Whether kube-scheduler may evict `victims` from a node for this pod.
    pub fn vet(&mut self, state: &ClusterState, pod: &PodInfo, node: &str, victims: &[Uid]) -> bool {
        let is_booked = state.ledger().find(node).is_some_and(|id| state.lone_pod(pod).booked().by(id).is_some());
        !is_booked && self.vetting.vet(state, pod, node, victims)
    }

    /// The victims that a gang is waiting for, in words. A nomination that no longer stands is dropped.
    pub fn awaited_victims(&self, state: &mut ClusterState, key: &GangKey) -> Option<Text> {
        let (nomination, ledger) = (state.gang(key).run.nomination.as_ref()?, state.ledger());
        let is_victim_leaving =
            nomination.victims.iter().filter_map(|uid| ledger.allocation(uid)).any(|it| is_leaving(state, it));
        // A victim's devices come free only after it has gone.
        let nearby = || nomination.places.iter().flat_map(|(_, node)| ledger.allocations_on(*node));
        if (is_victim_leaving || nearby().any(|it| it.is_leftover() && is_leaving(state, it)))
            && nomination.places.iter().all(|(pod, node)| ledger.node(*node).admits(&pod.shape))
        {
            return Some(nomination.description.clone());
        }
        state.drop_nomination(key);
        None
    }

    /// Chooses victims for a gang that does not fit, if it may have any. `rank` is its priority in the queue.
    pub fn plan_for_gang(
        &mut self,
        state: &mut ClusterState,
        key: &GangKey,
        rank: i32,
        precedence: Precedence,
        budget: Budget,
    ) -> Option<PreemptionPlan> {
        let Precedence { behind, overrunners } = precedence;
        let (gang, ledger) = (state.gang(key), state.ledger());
        let queue = &gang.effective.queue;
        let has_guarantee = ledger.queues().lineage(queue).any(|(_, queue)| !queue.guaranteed.is_empty());
        if overrunners.is_empty() && !has_guarantee && !ledger.has_priority_below(rank) {
            return None;
        }
        let need = state.quorum(key).current_need()?;
        let class = gang.effective.class;
        let priority = need.pods.iter().map(|pod| gang.effective.eviction_priority(pod)).min()?.min(rank);
        let rounds = need.pods.iter().map(|pod| rounds_for(pod)).min()?;
        let (had, backoff) = (gang.run.wait.preemptions, &gang.run.backoff);
        let reach = if had >= rounds || had > 0 && backoff.failures > 0 || backoff.needs_dry_run {
            Reach::Overrunners
        } else if class.is_none_or(|class| class.preempts) && need.pods.iter().all(|pod| pod.preempts) {
            Reach::Running
        } else {
            Reach::Holds
        };
        if overrunners.is_empty() && reach == Reach::Overrunners {
            return None;
        }
        let (queue, policy) = (queue.clone(), PreemptionPolicy { priority, reach, behind, overrunners });
        need.into_choices(state, key, &Map::default()).iter().find_map(|choice| {
            let ledger = state.ledger();
            let has_targets = !policy.overrunners.is_empty()
                || ledger.has_priority_below(priority)
                || ledger.queues().may_reclaim_any(&queue, &choice.most_usage());
            has_targets.then(|| self.search(state, Some(key), choice, policy.clone(), budget))?
        })
    }

    /// Arranges a look at an ordinary pod that has found no node, once kube-scheduler has had its chance to preempt.
    pub fn watch_pod(&self, state: &ClusterState, out: &mut Outbox, uid: &Uid) {
        if self.is_preemptor(state, uid) {
            out.ensure_timer(Timer::Pod(uid.clone(), PodTimer::Preemption), state.now() + FIRST_LOOK);
        }
    }

    /// Renews or ends an ordinary pod's nomination. If it has none, returns whether to [`Self::preempt_for_pod`].
    pub fn review_pod(&self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid) -> bool {
        if !state
            .find_pod(uid)
            .is_some_and(|pod| pod.nomination.is_some() && !pod.has_stand_in || self.is_preemptor(state, uid))
        {
            return false;
        }
        let (pod, ledger, next) = (state.pod(uid), state.ledger(), state.now() + NEXT_LOOK);
        out.set_timer(Timer::Pod(uid.clone(), PodTimer::Preemption), next);
        let Some(nomination) = &pod.nomination else {
            return !pod.lacks_claim()
                && ledger.has_priority_below(pod.info.priority)
                && ledger.allocation(uid).is_none()
                && !state.is_stale();
        };
        let is_emptying = |node: &NodeId| ledger.allocations_on(*node).any(|allocation| is_leaving(state, allocation));
        let node = ledger.find(&nomination.node).filter(is_emptying);
        state.nominate_pod(out, uid, node, next);
        false
    }

    /// kube-scheduler can evict only on one node, so it cannot take a whole gang for an ordinary pod. Muster does,
    /// and also finds other victims when it has vetoed kube-scheduler's.
    pub fn preempt_for_pod(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid) {
        let info = state.pod(uid).info.clone();
        let policy = PreemptionPolicy {
            priority: info.priority,
            reach: Reach::Running,
            behind: state.lone_pod(&info).keeps_off(),
            overrunners: BTreeSet::new(),
        };
        let need = Need { pods: vec![info.clone()], count: 1, ..Need::default() };
        let budget = Budget::full(state.ledger(), 1);
        let Some(plan) = self.search(state, None, &need, policy, budget) else { return };
        // kube-scheduler does not preempt for devices.
        let is_up_to_muster =
            self.vetting.has_vetoed(uid) || info.shape.claimed.as_ref().is_some_and(|it| it.has_requests());
        let needs_muster = |unit: &Unit| {
            is_up_to_muster || unit.gang.is_some() && (unit.kind != VictimKind::Extra || unit.allocations.len() > 1)
        };
        if plan.victims.iter().any(needs_muster) {
            eviction::evict_for_pod(state, out, &info, &plan, state.now() + NEXT_LOOK);
            *self.rounds.entry(uid.clone()).or_default() += 1;
        }
    }

    /// An ordinary pod that has found no node, and that Muster may evict a gang for. One that takes turns does so through
    /// its stand-in.
    fn is_preemptor(&self, state: &ClusterState, uid: &Uid) -> bool {
        let pod = state.pod(uid);
        let info = &pod.info;
        let waits = info.unschedulable && info.node.is_none() && pod.assignment.is_none() && info.is_live();
        let has_rounds_left = || self.rounds.get(uid).is_none_or(|rounds| *rounds < rounds_for(info));
        let is_on_its_own = pod.is_ordinary() && !pod.takes_turns() && state.lone_pod(info).check_quota(None).is_ok();
        waits && pod.ours && is_on_its_own && info.preempts && has_rounds_left()
    }

    /// `key` is the preemptor's gang, unless it is an ordinary pod.
    fn search(
        &mut self,
        state: &mut ClusterState,
        key: Option<&GangKey>,
        need: &Need,
        policy: PreemptionPolicy,
        budget: Budget,
    ) -> Option<PreemptionPlan> {
        if budget.is_spent(state.ledger()) {
            return None;
        }
        let version = state.preemption_version();
        let queue = key.map(|key| state.gang(key).effective.queue.clone());
        let memo_key =
            need.equivalence_key(state).filter(|key| need.min_resources.is_empty() && key.is_fully_modelled());
        let memo_key = memo_key.map(|key| (key, policy.clone(), queue.clone(), need.user.clone()));
        if memo_key.as_ref().is_some_and(|key| self.failed.at(version).contains_key(key)) {
            return None;
        }
        let ledger = state.ledger();
        let demand = need.demand(state, &Map::default(), budget);
        if !Ceiling::allows_when_empty(ledger, &demand) {
            if let Some(key) = memo_key.filter(|_| !budget.is_spent(ledger)) {
                self.failed.at(version).insert(key, ());
            }
            return None;
        }
        let reservations = policy.behind.indexes().filter_map(|index| ledger.reservations().get(index));
        let mut off_limits = state.nodes_without_volumes(need.pods.iter().map(|pod| &**pod));
        off_limits.extend(reservations.flat_map(|reservation| &reservation.nodes));
        let quota = queue.map(|queue| QuotaAsk { queue, user: need.user.clone(), least: need.least_usage() });
        let preemptor = Preemptor {
            demand: &demand,
            priority: policy.priority,
            min_resources: &need.min_resources,
            most: need.most_usage(),
            contested: contested::of_gang(ledger, need, &demand, quota.as_ref()),
            quota,
            off_limits,
        };
        let leaving: Vec<&Allocation> = ledger.allocations().filter(|it| is_leaving(state, it)).collect();
        // It may be nominated without evicting only for room that it could have taken anyway. Room that its equals
        // are leaving is shared out by the queue.
        let outranks_leavers = leaving.iter().any(|it| preemptor.may_evict_pod(ledger, it));
        let leaving: Vec<Uid> = leaving.into_iter().map(|allocation| allocation.pod.id.uid.clone()).collect();
        let kept = key.into_iter().flat_map(|key| state.kept_keys(key));
        let gone: Vec<AllocationKey> = leaving.iter().cloned().map(AllocationKey::Pod).chain(kept).collect();
        let units = Candidates { state, vetting: &self.vetting, preemptor: &preemptor, policy: &policy }.list(key);
        ledger.meter().scan(4 * ledger.allocation_count() + 15 * units.len());
        let allowed = state.budgets().allowed();
        let found = if outranks_leavers || !units.is_empty() {
            state.lookahead().choose_victims(&preemptor, &gone, &units, allowed)
        } else {
            None
        };
        let Some(found) = found.filter(|found| outranks_leavers || !found.victims.is_empty()) else {
            if let Some(key) = memo_key.filter(|_| !budget.is_spent(state.ledger())) {
                self.failed.at(version).insert(key, ());
            }
            return None;
        };
        // By the time that its victims have left, it may no longer end before a booking.
        let evicted = found.victims.iter().flat_map(|unit| &units[*unit].allocations);
        let grace = evicted.filter_map(|(key, _)| state.ledger().get(key)).map(|it| it.pod.grace).max();
        let closed = need.closed_at(state, state.now() + TimeDelta::seconds(grace.unwrap_or(0).into()));
        if found.plan.iter().any(|(_, node)| closed.by(*node).is_some()) {
            return None;
        }
        Some(PreemptionPlan {
            places: found.plan.iter().map(|(member, node)| (need.pods[*member].clone(), *node)).collect(),
            victims: found.victims.iter().map(|unit| units[*unit].clone()).collect(),
            leaving,
        })
    }
}

/// Where only kube-scheduler can tell whether a pod fits, its first round is its last.
fn rounds_for(pod: &PodInfo) -> u32 {
    if pod.shape.is_fully_modelled() { ROUNDS } else { 1 }
}

/// Whether a pod is terminating or being released, or a claim is being freed, and not so overdue that it is no longer waited for.
fn is_leaving(state: &ClusterState, allocation: &Allocation) -> bool {
    allocation.is_bound()
        && state
            .find_pod(&allocation.pod.id.uid)
            .map_or(allocation.pod.terminating, |pod| pod.member_state() == MemberState::Ended)
        && allocation.charge.end.time().is_none_or(|end| state.now() < end + OVERDUE)
}
