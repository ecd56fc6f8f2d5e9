//! Making room for a gang that outranks the work in its way, or is owed that room, and keeping it while victims exit.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::admission::Likeness;
use super::pods::Belonging;
use super::quorum::Need;
use super::reservation::Access;
use super::{Core, Effect, Outcome, Timer};
use crate::scheduling::gang::{Claim, Gang, Stage, Standing};
use crate::scheduling::ledger::{End, NodeId, Occupant, Tenure};
use crate::scheduling::model::{Budget, GangKey, Map, PodInfo, Set, Text, Time, Uid};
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
    evicts: bool,
    /// It is behind the reservation, and keeps off those nodes.
    barred: bool,
    overrunners: Vec<GangKey>,
}

/// Room that evictions would make.
struct Opening {
    places: Vec<(Arc<PodInfo>, NodeId)>,
    victims: Vec<Unit>,
    /// Those that are on their way out already.
    leaving: Vec<Uid>,
}

impl Core {
    pub(super) fn on_budget(&mut self, namespace: Text, name: Text, budget: Option<Budget>) {
        match budget {
            Some(budget) => self.budgets.insert((namespace, name), budget),
            None => self.budgets.remove(&(namespace, name)),
        };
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
                claim.awaited.iter().any(|uid| self.ledger.occupant(uid).is_some_and(|it| self.is_leaving(it)));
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
        let need = self.need(gang, gang.terms()?).ok()??;
        let class = gang.charter.priority;
        let priority = need.pods.iter().map(|pod| pod.priority).chain(class.map(|class| class.value)).min()?;
        let reclaims = self.ledger.queues().may_reclaim_any(&rank.queue, &need.ask());
        // Only kube-scheduler can tell whether a gang with volumes fits, so its first round is its last.
        let rounds = if need.pods.iter().any(|pod| pod.shape.unmodelled.is_some()) { 1 } else { ROUNDS };
        let spent =
            gang.run.evictions >= rounds || gang.run.evictions > 0 && gang.run.setbacks > 0 || gang.run.rehearse;
        if spent || overrunners.is_empty() && !reclaims && !outranks(priority) {
            return None;
        }
        let evicts = class.is_none_or(|class| class.preempts) && need.pods.iter().all(|pod| pod.preempts);
        let powers = Powers { priority, evicts, barred: access != Access::Free, overrunners };
        let opening = self.find_opening(Some(key), &need, powers)?;
        self.stake_claim(key, opening)
    }

    fn is_leaving(&self, occupant: &Occupant) -> bool {
        occupant.tenure == Tenure::Bound
            && self.pods.get(&occupant.pod.id.uid).is_some_and(|pod| pod.standing() == Standing::Spent)
            && !matches!(occupant.lease.end, End::At(end) if end + OVERDUE <= self.now)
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
        let claimant =
            Claimant { demand: &demand, priority: powers.priority, min_resources: &need.min_resources, queue, barred };
        let leaving: Vec<&Occupant> = self.ledger.occupants().filter(|occupant| self.is_leaving(occupant)).collect();
        // Room that its equals are leaving is shared out by the queue, not by claims.
        let entitled =
            leaving.iter().any(|it| claimant.prevails(&self.ledger, it.lease.priority, it.lease.queue.as_ref()));
        let leaving: Vec<Uid> = leaving.into_iter().map(|occupant| occupant.pod.id.uid.clone()).collect();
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

    /// Everything that the claimant might evict, in a fixed order.
    fn units(&self, own: Option<&GangKey>, claimant: &Claimant, powers: &Powers) -> Vec<Unit> {
        let mut gangs: BTreeMap<&GangKey, Vec<&Occupant>> =
            powers.overrunners.iter().map(|it| (it, Vec::new())).collect();
        let mut units = Vec::new();
        let mut verdicts = Map::default();
        for occupant in self.ledger.occupants() {
            let (priority, queue) = (occupant.lease.priority, occupant.lease.queue.as_ref());
            if !*verdicts.entry((priority, queue)).or_insert_with(|| claimant.prevails(&self.ledger, priority, queue)) {
                continue;
            }
            let pod = self.pods.get(&occupant.pod.id.uid);
            match (&occupant.tenure, pod.and_then(|pod| pod.gang())) {
                (Tenure::Held(key), _) | (_, Some(key)) => drop(gangs.entry(key).or_default()),
                (Tenure::Bound, None) if powers.evicts && pod.is_some_and(|pod| pod.standing().is_bound()) => {
                    units.extend(self.unit(Kind::Whole, None, &[occupant]));
                }
                _ => {}
            }
        }
        units.sort_unstable_by(|one, other| one.occupants.cmp(&other.occupants));
        for (key, mut members) in gangs.into_iter().filter(|(key, _)| Some(*key) != own) {
            let gang = &self.gangs[key];
            if gang.bound() == 0 {
                units.extend(self.held_unit(key, gang));
            } else if gang.run.attempt.is_none() && gang.count(Standing::Flying) == 0 {
                members.extend(gang.bound_members().filter_map(|uid| self.ledger.occupant(uid)));
                // Extras are taken from the youngest node by node, so that they leave whole nodes free.
                members.sort_unstable_by_key(|it| std::cmp::Reverse((it.node, it.pod.created, &it.pod.id.name)));
                let overruns = powers.overrunners.contains(key);
                if powers.evicts {
                    let shapes = claimant.demand.shapes();
                    let useful = |it: &&Occupant| {
                        let info = self.ledger.node(it.node).info.as_ref();
                        info.is_some_and(|info| shapes.iter().any(|shape| shape.admitted_by(info)))
                    };
                    let (first, rest): (Vec<&Occupant>, Vec<&Occupant>) = members.iter().partition(|it| useful(it));
                    let extras = self.extras(key, first.into_iter().chain(rest), |it| &it.pod);
                    units.extend(extras.into_iter().filter_map(|it| self.unit(Kind::Extra, Some(key), &[it])));
                }
                let kind = if overruns { Kind::Overrun } else { Kind::Whole };
                units.extend(self.unit(kind, Some(key), &members).filter(|_| overruns || powers.evicts));
            }
        }
        units
    }

    fn unit(&self, kind: Kind, gang: Option<&GangKey>, members: &[&Occupant]) -> Option<Unit> {
        let budgets = |pod: &PodInfo| {
            let covering = self.budgets.iter().enumerate().filter(|(_, (name, budget))| covers(name, budget, pod));
            covering.map(|(index, _)| index).collect()
        };
        members.iter().all(|occupant| occupant.pod.is_evictable()).then_some(Unit {
            kind,
            priority: members.iter().map(|occupant| occupant.lease.priority).max()?,
            gang: gang.cloned(),
            queue: members[0].lease.queue.clone(),
            occupants: members.iter().map(|it| (it.pod.id.uid.clone(), budgets(&it.pod))).collect(),
        })
    }

    /// The holds of a gang that has sent no Binding, or the room that it has claimed.
    fn held_unit(&self, key: &GangKey, gang: &Gang) -> Option<Unit> {
        if gang.run.attempt.as_ref().is_some_and(|it| it.stage == Stage::Binding) || gang.count(Standing::Flying) > 0 {
            return None;
        }
        let uids = self.slots(key).map(|(uid, _)| uid.clone()).chain(self.kept_places(key).map(|(uid, ..)| uid));
        let holds: Vec<(Uid, &Occupant)> =
            uids.filter_map(|uid| self.ledger.occupant(&uid).map(|it| (uid, it))).collect();
        let unit = self.unit(Kind::Hold, Some(key), &holds.iter().map(|(_, hold)| *hold).collect::<Vec<_>>())?;
        Some(Unit { occupants: holds.into_iter().map(|(uid, _)| (uid, Vec::new())).collect(), ..unit })
    }

    /// As many of `members`, in order, as the gang can lose and keep its quorum and its roles.
    pub(super) fn extras<T>(
        &self,
        key: &GangKey,
        members: impl Iterator<Item = T>,
        pod: impl Fn(&T) -> &PodInfo,
    ) -> Vec<T> {
        let gang = &self.gangs[key];
        let Some(terms) = gang.terms() else { return Vec::new() };
        let mut spare = (gang.bound() + gang.all_successes()).saturating_sub(terms.min_member);
        let in_role = |role| gang.bound_members().filter(|uid| self.pods[uid].info.role.as_ref() == Some(role)).count();
        let roles = terms.min_roles.iter().filter(|_| spare > 0);
        let mut by_role: Map<&Text, usize> =
            roles.map(|(role, least)| (role, in_role(role).saturating_sub(*least))).collect();
        let can_go = |member: &T| {
            let role = pod(member).role.as_ref().and_then(|role| by_role.get_mut(role));
            let can = spare > 0 && role.as_ref().is_none_or(|spare| **spare > 0);
            role.into_iter().chain([&mut spare]).for_each(|spare| *spare -= usize::from(can));
            can
        };
        members.filter(can_go).collect()
    }

    fn stake_claim(&mut self, key: &GangKey, Opening { places, victims, leaving }: Opening) -> Option<Text> {
        let priority = self.priority_of(&self.gangs[key]);
        let stopped = self.evict_units(&victims, &format!("gang {key}"), priority, Some(key));
        let nodes: Set<NodeId> = places.iter().map(|(_, node)| *node).collect();
        let queue = Some(&self.gangs[key].charter.queue);
        let in_the_way = |uid: &Uid| {
            self.ledger.occupant(uid).is_some_and(|it| nodes.contains(&it.node) || it.lease.queue.as_ref() == queue)
        };
        let awaited: Vec<Uid> = leaving.into_iter().filter(in_the_way).chain(stopped.iter().cloned()).collect();
        if awaited.is_empty() && victims.is_empty() {
            return None;
        }
        let ends = awaited.iter().filter_map(|uid| match self.ledger.occupant(uid)?.lease.end {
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
                    let run = &mut self.gang_mut(key).run;
                    run.evictions = run.evictions.saturating_sub(1);
                    self.drop_claim(key);
                    self.end_attempt(key, Outcome::Abandoned, &why);
                    continue;
                }
            }
            for (uid, _) in unit.occupants.iter().filter(|(uid, _)| self.pods[uid].releasing.is_none()) {
                let covering =
                    self.budgets.iter_mut().filter(|(name, budget)| covers(name, budget, &self.pods[uid].info));
                covering.for_each(|(_, budget)| budget.allowed = budget.allowed.saturating_sub(1));
                stopped.push(uid.clone());
            }
            match &unit.gang {
                Some(key) if unit.kind != Kind::Extra => self.evict_gang(key, why),
                _ => unit.occupants.iter().for_each(|(uid, _)| self.evict_pod(uid, why.clone())),
            }
        }
        stopped
    }

    /// kube-scheduler can evict only on one node, so it cannot take a whole gang for an ordinary pod. Muster does.
    pub(super) fn contest(&mut self, uid: &Uid) {
        self.timers.set(Timer::Pod(uid.clone()), Some(self.now + NEXT_CONTEST));
        if let Some(node) = &self.pods[uid].claim {
            let occupants = self.ledger.find(node).into_iter().flat_map(|node| self.ledger.occupants_of(node));
            if !occupants.into_iter().any(|occupant| self.is_leaving(occupant)) {
                self.pod_mut(uid).claim = None;
                self.sync(uid, None);
            }
            return;
        }
        let info = self.pods[uid].info.clone();
        if self.ledger.lowest_priority().is_none_or(|lowest| lowest >= info.priority)
            || self.ledger.occupant(uid).is_some()
            || self.stale
        {
            return;
        }
        self.update_reservation();
        let barred = self.reservation_over(&info).is_some();
        let powers = Powers { priority: info.priority, evicts: true, barred, overrunners: Vec::new() };
        let need = Need { pods: vec![info.clone()], count: 1, ..Need::default() };
        let takes_a_gang =
            |opening: &Opening| opening.victims.iter().any(|it| it.gang.is_some() && it.kind != Kind::Extra);
        if let Some(opening) = self.find_opening(None, &need, powers).filter(takes_a_gang) {
            self.evict_units(&opening.victims, &format!("pod {}", info.id), info.priority, None);
            self.pod_mut(uid).evictions += 1;
            self.pod_mut(uid).claim = Some(self.ledger.node(opening.places[0].1).name.clone());
            self.sync(uid, None);
        }
    }

    /// When a claim is next worth a look, should its victims never go.
    pub(super) fn claim_deadline(gang: &Gang) -> Option<Time> {
        gang.run.claim.as_ref().map(|claim| claim.expected + OVERDUE)
    }
}

fn covers((namespace, _): &(Text, Text), budget: &Budget, pod: &PodInfo) -> bool {
    *namespace == pod.id.namespace && budget.selector.matches(&pod.labels)
}
