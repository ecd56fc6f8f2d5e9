//! Making room for a gang that outranks the work in its way, or is owed that room, and keeping it while victims exit.

use std::sync::Arc;

use chrono::TimeDelta;

use super::admission::Likeness;
use super::candidates::covers;
use super::pods::Belonging;
use super::quorum::Need;
use super::reservation::Access;
use super::{Core, Effect, Outcome, Timer};
use crate::scheduling::gang::{Claim, Gang, Standing};
use crate::scheduling::ledger::{Allocation, End, NodeId, Tenure};
use crate::scheduling::model::{DisruptionBudget, GangKey, Map, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::outlook::{Claimant, Kind, OVERDUE, Unit, choose_victims};

/// Rounds of eviction that one wait may cause. More than one is needed only when another scheduler takes the room.
pub const ROUNDS: u32 = 3;

/// How long kube-scheduler has to preempt for an ordinary pod by itself, and how often Muster looks again after that.
pub const FIRST_CONTEST: TimeDelta = TimeDelta::seconds(2);
const NEXT_CONTEST: TimeDelta = TimeDelta::seconds(15);

/// All that a search for victims depends on, besides the ledger.
pub type Bid = (Likeness, Powers, Option<Text>);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Powers {
    priority: i32,
    /// Without it, only holds and backfilled gangs give way.
    pub evicts: bool,
    /// It has had its rounds, so only backfilled gangs do.
    pub spent: bool,
    /// It is behind the reservation, and keeps off those nodes.
    barred: bool,
    pub overrunners: Vec<GangKey>,
}

/// Room that evictions would make.
struct Opening {
    places: Vec<(Arc<PodInfo>, NodeId)>,
    victims: Vec<Unit>,
    /// Those that are on their way out already.
    leaving: Vec<Uid>,
}

impl Core {
    pub(super) fn on_budget(&mut self, namespace: Text, name: Text, budget: Option<DisruptionBudget>) {
        let selector = budget.as_ref().map(|budget| budget.selector.clone());
        let old = match budget {
            Some(budget) => self.budgets.insert((namespace.clone(), name), budget),
            None => self.budgets.remove(&(namespace.clone(), name)),
        };
        if old.map(|old| old.selector) != selector {
            // A gang under a budget may not run in gaps.
            let waiting = self.backlog.after(None).filter(|rank| rank.key.namespace == namespace);
            self.dirty.extend(waiting.map(|rank| rank.key.clone()));
        }
        self.fruitless.clear();
        self.refresh_soon();
    }

    /// For a gang that does not fit. Returns whom it waits for, if room is being made.
    pub(super) fn make_room(&mut self, key: &GangKey, access: Access) -> Option<Text> {
        if let Some(claim) = &self.gangs[key].run.claim {
            let admits = |(pod, node): &(Arc<PodInfo>, NodeId)| {
                self.ledger.node(*node).info.as_ref().is_some_and(|info| pod.shape.admitted_by(info))
            };
            let exiting =
                claim.awaited.iter().any(|uid| self.ledger.allocation(uid).is_some_and(|it| self.is_leaving(it)));
            if exiting && claim.places.iter().all(admits) {
                return Some(claim.whom.clone());
            }
            self.drop_claim(key);
        }
        let gang = &self.gangs[key];
        let rank = gang.rank.as_ref()?;
        let overrunners: Vec<GangKey> = self.overrunners(rank).filter(|_| access == Access::Free).cloned().collect();
        let guaranteed = self.ledger.queues().lineage(&rank.queue).any(|(_, queue)| !queue.guaranteed.is_empty());
        let outranks = |priority| self.ledger.lowest_priority().is_some_and(|lowest| lowest < priority);
        if overrunners.is_empty() && !guaranteed && !outranks(rank.priority.0) {
            return None;
        }
        let need = self.need(gang, gang.spec()?).ok()??;
        let class = gang.charter.priority;
        let priority = need.pods.iter().map(|pod| pod.priority).chain(class.map(|class| class.value)).min()?;
        let reclaims = self.ledger.queues().may_reclaim_any(&rank.queue, &need.most());
        // Only kube-scheduler can tell whether a gang with volumes fits, so its first round is its last.
        let rounds = if need.pods.iter().any(|pod| pod.shape.unmodelled.is_some()) { 1 } else { ROUNDS };
        let spent =
            gang.run.evictions >= rounds || gang.run.evictions > 0 && gang.run.setbacks > 0 || gang.run.dry_runs;
        if overrunners.is_empty() && (spent || !reclaims && !outranks(priority)) {
            return None;
        }
        let evicts = !spent && class.is_none_or(|class| class.preempts) && need.pods.iter().all(|pod| pod.preempts);
        let powers = Powers { priority, evicts, spent, barred: access != Access::Free, overrunners };
        let opening = self.find_opening(Some(key), &need, powers)?;
        self.stake_claim(key, opening)
    }

    fn is_leaving(&self, allocation: &Allocation) -> bool {
        allocation.tenure == Tenure::Bound
            && self.pods.get(&allocation.pod.id.uid).is_some_and(|pod| pod.standing() == Standing::Spent)
            && !matches!(allocation.charge.end, End::At(end) if end + OVERDUE <= self.now)
    }

    fn find_opening(&mut self, key: Option<&GangKey>, need: &Need, powers: Powers) -> Option<Opening> {
        let queue = key.map(|key| self.gangs[key].charter.queue.clone());
        let bid = self
            .likeness(need, false)
            .filter(|_| need.min_resources.is_empty())
            .map(|likeness| (likeness, powers.clone(), queue.clone()));
        if bid.as_ref().is_some_and(|bid| self.fruitless.contains(bid)) {
            return None;
        }
        self.effort += self.ledger.size() + self.pods.len();
        let demand = need.demand(&self.pods, &Map::default(), self.now);
        let reserved = self.reservation.iter().filter(|_| powers.barred).flat_map(|reservation| &reservation.nodes);
        let (queue, barred) = (queue.map(|queue| (queue, need.ask())), reserved.copied().collect());
        let claimant = Claimant {
            demand: &demand,
            priority: powers.priority,
            min_resources: &need.min_resources,
            most: need.most(),
            queue,
            barred,
        };
        let leaving: Vec<&Allocation> =
            self.ledger.allocations().filter(|allocation| self.is_leaving(allocation)).collect();
        // Room that its equals are leaving is shared out by the queue, not by claims.
        let entitled =
            leaving.iter().any(|it| claimant.prevails(&self.ledger, it.charge.priority, it.charge.queue.as_ref()));
        let leaving: Vec<Uid> = leaving.into_iter().map(|allocation| allocation.pod.id.uid.clone()).collect();
        let mut lifted = leaving.clone();
        lifted.extend(key.into_iter().flat_map(|key| self.kept_places(key)).map(|(uid, ..)| uid));
        let units = self.units(key, &claimant, &powers);
        let allowed = self.budgets.values().map(|budget| budget.allowed).collect();
        let found = (entitled || !units.is_empty())
            .then(|| choose_victims(&mut self.ledger, &claimant, &lifted, &units, allowed))
            .flatten();
        let Some(eviction) = found.filter(|eviction| entitled || !eviction.victims.is_empty()) else {
            self.fruitless.extend(bid);
            return None;
        };
        let places = eviction.plan.iter().map(|(member, node)| (need.pods[*member].clone(), *node)).collect();
        Some(Opening { places, victims: eviction.victims.iter().map(|unit| units[*unit].clone()).collect(), leaving })
    }

    fn stake_claim(&mut self, key: &GangKey, Opening { places, victims, leaving }: Opening) -> Option<Text> {
        let priority = self.priority_of(&self.gangs[key]);
        let stopped = self.evict_units(&victims, &format!("gang {key}"), priority, Some(key));
        let nodes: Set<NodeId> = places.iter().map(|(_, node)| *node).collect();
        let queue = Some(&self.gangs[key].charter.queue);
        let in_the_way = |uid: &Uid| {
            self.ledger.allocation(uid).is_some_and(|it| nodes.contains(&it.node) || it.charge.queue.as_ref() == queue)
        };
        let awaited: Vec<Uid> = leaving.into_iter().filter(in_the_way).chain(stopped.iter().cloned()).collect();
        if awaited.is_empty() && victims.is_empty() {
            return None;
        }
        let ends = awaited.iter().filter_map(|uid| match self.ledger.allocation(uid)?.charge.end {
            End::At(end) => Some(end),
            _ => None,
        });
        let expected = ends.max().unwrap_or(self.now);
        let whom: Text = self.describe(&awaited).into();
        if !stopped.is_empty() {
            let message = format!("evicting {} to make room", self.describe(&stopped));
            self.effects.push(Effect::Notice { gang: key.clone(), code: "Preempting", message });
        }
        self.gang_mut(key).run.claim = Some(Claim { places, awaited, whom: whom.clone(), expected });
        self.keep_places(key, true);
        self.drop_reservation_of(key);
        if !victims.is_empty() {
            self.gang_mut(key).run.evictions += 1;
            // Holds that were given up have left already.
            self.touch(key);
        }
        Some(whom)
    }

    pub(super) fn drop_claim(&mut self, key: &GangKey) {
        if self.gangs[key].run.claim.is_some() {
            self.keep_places(key, false);
            self.gang_mut(key).run.claim = None;
        }
    }

    /// Such as "3 pods (gang a/b, pod a/c)".
    fn describe(&self, uids: &[Uid]) -> String {
        let name = |uid| match &self.pods[uid].belonging {
            Belonging::Member(key) => format!("gang {key}"),
            _ => format!("pod {}", self.pods[uid].info.id),
        };
        let mut names: Vec<String> = uids.iter().map(name).collect::<Set<_>>().into_iter().collect();
        names.sort();
        let more = if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
        names.truncate(3);
        format!("{} pod{} ({}{more})", uids.len(), if uids.len() == 1 { "" } else { "s" }, names.join(", "))
    }

    /// Returns the pods that must stop.
    fn evict_units(&mut self, victims: &[Unit], by: &str, priority: i32, taker: Option<&GangKey>) -> Vec<Uid> {
        let mut stopped = Vec::new();
        // Whole gangs go first, since they include their extras.
        let (extras, rest): (Vec<&Unit>, Vec<&Unit>) = victims.iter().partition(|unit| unit.kind == Kind::Extra);
        for unit in rest.into_iter().chain(extras) {
            let own_queue = taker.map(|key| &self.gangs[key].charter.queue);
            let why: Text = match (unit.kind, own_queue, &unit.queue) {
                (Kind::Overrun, ..) => format!("evicted for {by}: it was running in room reserved for that gang"),
                (_, Some(own), Some(theirs)) if unit.priority >= priority => {
                    format!("evicted for {by}: Queue {own} is reclaiming what Queue {theirs} borrowed")
                }
                _ => format!("evicted for {by}: its priority, {priority}, is above {}", unit.priority),
            }
            .into();
            if let Some(key) = &unit.gang {
                self.effects.push(Effect::Notice { gang: key.clone(), code: "Preempted", message: why.to_string() });
                self.touch(key);
                if unit.kind == Kind::Hold {
                    self.drop_claim(key);
                    self.end_attempt(key, Outcome::Abandoned, &why);
                    continue;
                }
            }
            for (uid, _) in unit.allocations.iter().filter(|(uid, _)| self.pods[uid].releasing.is_none()) {
                let covering =
                    self.budgets.iter_mut().filter(|(name, budget)| covers(name, budget, &self.pods[uid].info));
                covering.for_each(|(_, budget)| budget.allowed = budget.allowed.saturating_sub(1));
                stopped.push(uid.clone());
            }
            match &unit.gang {
                Some(key) if unit.kind != Kind::Extra => self.evict_gang(key, why),
                _ => unit.allocations.iter().for_each(|(uid, _)| self.evict_pod(uid, why.clone())),
            }
        }
        stopped
    }

    /// kube-scheduler can evict only on one node, so it cannot take a whole gang for an ordinary pod. Muster does,
    /// and also finds other victims when it has vetoed kube-scheduler's.
    pub(super) fn contest(&mut self, uid: &Uid) {
        self.timers.set(Timer::Pod(uid.clone()), Some(self.now + NEXT_CONTEST));
        if let Some(node) = &self.pods[uid].claim {
            let exiting =
                |node: &NodeId| self.ledger.allocations_on(*node).any(|allocation| self.is_leaving(allocation));
            return self.claim_for_pod(uid, self.ledger.find(node).filter(exiting));
        }
        let info = self.pods[uid].info.clone();
        if self.ledger.lowest_priority().is_none_or(|lowest| lowest >= info.priority)
            || self.ledger.allocation(uid).is_some()
            || self.stale
        {
            return;
        }
        self.update_reservation();
        let barred = self.reservation_over(&info).is_some();
        let powers = Powers { priority: info.priority, evicts: true, spent: false, barred, overrunners: Vec::new() };
        let need = Need { pods: vec![info.clone()], count: 1, ..Need::default() };
        let vetoed = self.pods[uid].vetoed;
        let is_ours_to_do =
            |opening: &Opening| opening.victims.iter().any(|it| vetoed || it.gang.is_some() && it.kind != Kind::Extra);
        if let Some(opening) = self.find_opening(None, &need, powers).filter(is_ours_to_do) {
            self.evict_units(&opening.victims, &format!("pod {}", info.id), info.priority, None);
            self.pod_mut(uid).evictions += 1;
            self.claim_for_pod(uid, Some(opening.places[0].1));
        }
    }

    /// kube-scheduler does not know of the claim, so other ordinary pods are checked against that node.
    fn claim_for_pod(&mut self, uid: &Uid, node: Option<NodeId>) {
        self.unannounced.extend(node.map(|node| (node, self.now + NEXT_CONTEST)));
        self.sweep_soon();
        self.pod_mut(uid).claim = node.map(|node| self.ledger.node(node).name.clone());
        self.sync(uid, None);
    }

    /// When a claim is next worth a look, should its victims never go.
    pub(super) fn claim_deadline(gang: &Gang) -> Option<Time> {
        gang.run.claim.as_ref().map(|claim| claim.expected + OVERDUE)
    }
}
