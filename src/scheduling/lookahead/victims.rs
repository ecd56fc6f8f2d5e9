//! Choosing whom to evict so that a whole gang fits: the mildest kind of victim, then the fewest pods, then the least work.
//!
//! Units are taken in order until the gang fits, and then each that can be spared is given back. A few are compared
//! exhaustively.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::Lookahead;
use super::trial_snapshot::{REMOVAL_WORK, TrialSnapshot};
use crate::scheduling::ledger::{Allocation, AllocationKey, Charge, Ledger, NodeId};
use crate::scheduling::model::{Amount, GangKey, Map, PodInfo, Resources, Selector, Set, Text, Usage};
use crate::scheduling::planner::{Demand, Plan, tie_breaker};

/// Up to this many units, every combination is tried.
const EXHAUSTIVE: usize = 8;

/// Up to this many, each is also tried alone.
const SINGLY: usize = 256;

/// Victims times nodes, beyond which a victim is spared only if the plan as it stands does not need it gone.
const REPLANNING: usize = 200_000;

/// From the mildest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VictimKind {
    /// Room that is only held. Nothing has to stop.
    Hold,
    /// A backfilled gang whose time is up.
    Overrun,
    /// One member above its gang's quorum, or an optional part.
    Extra,
    /// A whole gang, or an ordinary pod.
    Whole,
}

/// Allocations that go together.
#[derive(Clone, Debug)]
pub struct Unit {
    pub kind: VictimKind,
    pub priority: i32,
    pub gang: Option<GangKey>,
    pub queue: Option<Text>,
    /// Each with the disruption budgets that cover it.
    pub allocations: Vec<(AllocationKey, Vec<usize>)>,
    /// Those of a whole gang that are above its quorum.
    pub extras: Vec<AllocationKey>,
    /// What it requests of its queue.
    pub usage: Usage,
    /// How long its pods have run, added up.
    pub work: TimeDelta,
}

pub struct Preemptor<'a> {
    pub demand: &'a Demand<'a>,
    pub priority: i32,
    /// What must be free to it in all.
    pub min_resources: &'a Resources,
    /// The most that any choice of its members asks for, which a guarantee must cover for it to reclaim.
    pub most: Usage,
    /// Absent for a pod that is in no queue.
    pub quota: Option<QuotaAsk>,
    /// The resources that it is short of.
    pub contested: Vec<Text>,
    /// Nodes that are reserved for a gang ahead of it.
    pub off_limits: Set<NodeId>,
}

pub struct QuotaAsk {
    pub queue: Text,
    pub user: Text,
    pub least: Usage,
}

impl Preemptor<'_> {
    /// Whether priority or a guarantee entitles it to the room of this work, which has this priority and queue.
    pub fn may_evict(&self, ledger: &Ledger, priority: i32, queue: Option<&Text>, work: &Usage) -> bool {
        let Some(theirs) = queue else { return priority < self.priority };
        let (queues, own) = (ledger.queues(), self.quota.as_ref().map_or("", |it| &it.queue));
        let (most, contested) = (&self.most, &self.contested);
        if queues.exposes(theirs, work, own, contested) {
            return priority < self.priority || queues.is_owed(own, most, theirs, contested);
        }
        queues.is_owed(own, most, theirs, contested) && queues.borrows_from(theirs, work, own, most, contested)
    }

    /// The same for one pod.
    pub fn may_evict_pod(&self, ledger: &Ledger, allocation: &Allocation) -> bool {
        let Charge { priority, queue, .. } = &allocation.charge;
        self.may_evict(ledger, *priority, queue.as_ref(), &ledger.usage_of([allocation].into_iter()))
    }

    fn has_quota_for(&self, ledger: &Ledger, ask: &Usage) -> bool {
        self.quota.as_ref().is_none_or(|it| ledger.queues().excess(&it.queue, &it.user, ask).is_none())
    }
}

pub struct Eviction {
    pub plan: Plan,
    /// Indexes into the units.
    pub victims: Vec<usize>,
}

struct Search<'a> {
    snapshot: TrialSnapshot<'a>,
    preemptor: &'a Preemptor<'a>,
    units: &'a [Unit],
    /// What each budget still allows.
    allowed: Vec<usize>,
    taken: Taken,
    /// How many of the taken units name each allocation. An extra member is in its whole gang too.
    named: Map<AllocationKey, u32>,
}

/// Indexes into the units, in the order in which they were taken. Any of them can be given back without a scan.
#[derive(Default)]
struct Taken {
    by_serial: BTreeMap<usize, usize>,
    serials: Map<usize, usize>,
}

impl Taken {
    fn push(&mut self, unit: usize) {
        let serial = self.by_serial.keys().next_back().map_or(0, |last| last + 1);
        self.by_serial.insert(serial, unit);
        self.serials.insert(unit, serial);
    }

    fn remove(&mut self, unit: usize) {
        if let Some(serial) = self.serials.remove(&unit) {
            self.by_serial.remove(&serial);
        }
    }

    fn list(&self) -> Vec<usize> {
        self.by_serial.values().copied().collect()
    }
}

impl Lookahead<'_> {
    /// `leaving` allocations are on their way out already. `allowed` is what each disruption budget allows.
    pub fn choose_victims(
        self,
        preemptor: &Preemptor,
        leaving: &[AllocationKey],
        units: &[Unit],
        allowed: Vec<usize>,
    ) -> Option<Eviction> {
        let mut snapshot = TrialSnapshot::new(self.ledger, preemptor.demand, &preemptor.off_limits);
        leaving.iter().for_each(|key| snapshot.remove(key));
        let mut search = Search { snapshot, preemptor, units, allowed, taken: Taken::default(), named: Map::default() };
        let order = search.order();
        let found = search
            .take_until_it_fits(&order)
            .map(|plan| search.reprieve(plan))
            // A search that was cut short may name victims that it has no need of.
            .filter(|_| !search.snapshot.is_out_of_budget() && search.respects_guarantees());
        let mut best = found.map(|plan| (search.cost(), Eviction { plan, victims: search.taken.list() }));
        if best.as_ref().is_some_and(|(_, eviction)| eviction.victims.is_empty()) {
            return best.map(|(_, eviction)| eviction);
        }
        let others: Vec<Vec<usize>> = match order.len() {
            count @ ..=EXHAUSTIVE => (1..1u32 << count)
                .map(|mask| (0..count).filter(|bit| mask >> bit & 1 == 1).map(|bit| order[bit]).collect())
                .collect(),
            ..=SINGLY => order.iter().map(|unit| vec![*unit]).collect(),
            _ => Vec::new(),
        };
        for victims in others {
            let pods: usize =
                victims.iter().map(|unit| units[*unit].allocations.len() + units[*unit].extras.len()).sum();
            search.snapshot.ledger().meter().search(REMOVAL_WORK * pods);
            if search.snapshot.is_out_of_budget() {
                break;
            }
            search.taken.list().into_iter().rev().for_each(|unit| search.give_back(unit));
            if victims.iter().all(|unit| search.take(*unit))
                && best.as_ref().is_none_or(|(cost, _)| search.cost() < *cost)
                && let Some(plan) = search.fit()
                && search.respects_guarantees()
            {
                best = Some((search.cost(), Eviction { plan, victims }));
            }
        }
        best.map(|(_, eviction)| eviction)
    }
}

impl Search<'_> {
    fn severity(&self, unit: usize) -> (VictimKind, i32) {
        (self.units[unit].kind, self.units[unit].priority)
    }

    /// Whether a unit's queue is below its guarantee, once `leaving` has gone too.
    fn cuts_into_a_guarantee(&self, unit: usize, leaving: &Usage) -> bool {
        let Unit { queue, usage, .. } = &self.units[unit];
        queue.as_ref().is_some_and(|name| self.snapshot.ledger().queues().falls_below_guarantee(name, usage, leaving))
    }

    /// The worst that is done, then whether a guarantee suffers, how many pods stop, how many whole minutes of work are
    /// lost, and how many units go.
    fn cost(&self) -> (Option<(VictimKind, i32)>, bool, usize, i64, usize) {
        let stopping = |key: &&AllocationKey| !self.snapshot.removed()[*key].is_gang_hold();
        let taken = self.taken.list();
        let worst = taken.iter().map(|unit| self.severity(*unit)).max();
        let cuts = taken.iter().any(|unit| self.cuts_into_a_guarantee(*unit, &Usage::default()));
        let work = taken.iter().map(|unit| self.units[*unit].work.num_minutes()).sum();
        (worst, cuts, self.named.keys().filter(stopping).count(), work, taken.len())
    }

    /// The units that could help, mildest first. Those of one node stay together, so that whole nodes come free.
    fn order(&self) -> Vec<usize> {
        let (ledger, nearness) = (self.snapshot.ledger(), self.snapshot.nearness());
        let allocations = |unit: usize| self.units[unit].allocations.iter().filter_map(|(key, _)| ledger.get(key));
        let mut to_stop: Map<NodeId, (usize, TimeDelta)> = Map::default();
        for (index, unit) in self.units.iter().enumerate() {
            for node in allocations(index).map(|allocation| allocation.node).collect::<Set<_>>() {
                let (pods, work) = to_stop.entry(node).or_default();
                (*pods, *work) =
                    (*pods + unit.allocations.len(), work.checked_add(&unit.work).unwrap_or(TimeDelta::MAX));
            }
        }
        ledger.meter().scan(30 * self.units.iter().map(|unit| unit.allocations.len()).sum::<usize>());
        let over_quota = !self.within_quota();
        let resource = ledger.packed_by(&self.snapshot.shape);
        let dislike = tie_breaker(ledger, &self.snapshot.shape, &self.snapshot.nodes);
        let keyed = (0..self.units.len()).filter_map(|unit| {
            let place = |node: NodeId| {
                let (nearness, (pods, work)) = (nearness.get(&node)?, to_stop[&node]);
                Some((nearness, pods, work.num_minutes(), dislike(node), work, node))
            };
            let nearest = allocations(unit).filter_map(|it| place(it.node)).min();
            let Unit { usage, work, .. } = &self.units[unit];
            let harm = (self.severity(unit), self.cuts_into_a_guarantee(unit, usage));
            let gain = (Reverse(usage.total.get(resource)), *work);
            let key = (harm, nearest.is_none(), nearest, self.units[unit].allocations.len(), gain);
            (nearest.is_some() || over_quota).then_some((key, unit))
        });
        let mut keyed: Vec<_> = keyed.collect();
        keyed.sort_unstable();
        keyed.into_iter().map(|(_, unit)| unit).collect()
    }

    /// Returns false, with nothing changed, if a guarantee or a budget forbids it.
    fn take(&mut self, index: usize) -> bool {
        let unit = &self.units[index];
        // The gang is judged without its extras. If it borrows only through them, its quorum is guaranteed, and
        // evicting it whole would only make it reclaim its place.
        let extras = || unit.extras.iter().filter(|key| !self.named.contains_key(*key));
        extras().for_each(|key| self.snapshot.remove(key));
        let may_evict =
            self.preemptor.may_evict(self.snapshot.ledger(), unit.priority, unit.queue.as_ref(), &unit.usage);
        extras().for_each(|key| self.snapshot.restore(key));
        if unit.kind != VictimKind::Overrun && !may_evict {
            return false;
        }
        let mut spent: Map<usize, usize> = Map::default();
        let fresh = unit.allocations.iter().filter(|(key, _)| !self.named.contains_key(key));
        fresh.flat_map(|(_, budgets)| budgets).for_each(|budget| *spent.entry(*budget).or_default() += 1);
        if spent.iter().any(|(budget, pods)| *pods > self.allowed[*budget]) {
            return false;
        }
        spent.into_iter().for_each(|(budget, pods)| self.allowed[budget] -= pods);
        self.remove(index);
        true
    }

    fn remove(&mut self, index: usize) {
        for (key, _) in &self.units[index].allocations {
            *self.named.entry(key.clone()).or_default() += 1;
            self.snapshot.remove(key);
        }
        self.taken.push(index);
    }

    fn give_back(&mut self, index: usize) {
        for (key, budgets) in &self.units[index].allocations {
            match self.named.get_mut(key) {
                Some(count @ 2..) => *count -= 1,
                _ => {
                    self.named.remove(key);
                    self.snapshot.restore(key);
                    budgets.iter().for_each(|budget| self.allowed[*budget] += 1);
                }
            }
        }
        self.taken.remove(index);
    }

    /// Whether each victim could still be taken if it were the last. Otherwise it fits its queue's guarantee once the
    /// others have gone, and would reclaim its place at once.
    fn respects_guarantees(&mut self) -> bool {
        self.taken.list().into_iter().rev().all(|unit| {
            self.give_back(unit);
            self.take(unit)
        })
    }

    /// Undoes [`Self::give_back`].
    fn take_again(&mut self, index: usize) {
        let fresh = self.units[index].allocations.iter().filter(|(key, _)| !self.named.contains_key(key));
        fresh.flat_map(|(_, budgets)| budgets).for_each(|budget| self.allowed[*budget] -= 1);
        self.remove(index);
    }

    fn within_quota(&self) -> bool {
        self.preemptor.quota.as_ref().is_none_or(|it| self.preemptor.has_quota_for(self.snapshot.ledger(), &it.least))
    }

    fn allows(&self, plan: &Plan) -> bool {
        let (ledger, preemptor) = (self.snapshot.ledger(), self.preemptor);
        (preemptor.quota.is_none() || preemptor.has_quota_for(ledger, &preemptor.demand.requests(ledger, plan)))
            && self.has_minimum()
    }

    fn has_minimum(&self) -> bool {
        let resources = self.preemptor.min_resources.iter().count();
        self.snapshot.ledger().meter().search(resources * self.snapshot.nodes.len() / 2);
        let free =
            |name| self.snapshot.nodes.iter().map(move |node| self.snapshot.ledger().node(*node).free.get(name).max(0));
        self.preemptor.min_resources.iter().all(|(name, needed)| free(name).sum::<Amount>() >= needed)
    }

    fn fit(&self) -> Option<Plan> {
        self.within_quota().then(|| self.snapshot.fit())?.filter(|plan| self.allows(plan))
    }

    fn take_until_it_fits(&mut self, order: &[usize]) -> Option<Plan> {
        let mut plan = self.fit();
        for &unit in order {
            if plan.is_some() || self.snapshot.is_out_of_budget() {
                break;
            }
            if self.take(unit) && self.within_quota() {
                plan = self.snapshot.fit_soon().filter(|plan| self.allows(plan));
            }
        }
        plan.or_else(|| self.fit())
    }

    /// Gives back every unit that the gang fits without, the most valued first.
    fn reprieve(&mut self, mut plan: Plan) -> Plan {
        let mut victims = self.taken.list();
        victims.sort_by_key(|unit| (self.severity(*unit), self.units[*unit].allocations.len()));
        let replans = victims.len() * (self.snapshot.nodes.len() + plan.len()) <= REPLANNING;
        while replans
            && self.snapshot.has_spare_budget()
            && let Some(unit) = victims.pop()
        {
            self.give_back(unit);
            match self.fit() {
                Some(without) => plan = without,
                None => self.take_again(unit),
            }
        }
        if !victims.is_empty() {
            self.reprieve_bystanders(&plan, &victims);
        }
        plan
    }

    /// Gives back the victims that the plan as it stands does not need gone, the last first.
    fn reprieve_bystanders(&mut self, plan: &Plan, victims: &[usize]) {
        let demand = self.preemptor.demand;
        let used: Set<NodeId> = plan.iter().map(|(_, node)| *node).collect();
        let ask = demand.requests(self.snapshot.ledger(), plan);
        let shapes = demand.shapes();
        let terms = shapes.iter().flat_map(|shape| shape.affinity.iter().chain(&shape.anti_affinity));
        let spread = shapes.iter().flat_map(|shape| &shape.spread).map(|rule| &rule.selector);
        let selectors: Set<&Selector> = terms.map(|term| &term.selector).chain(spread).collect();
        // Rules between pods reach across nodes.
        let may_be_peer = |pod: &PodInfo| {
            !pod.shape.anti_affinity.is_empty() || selectors.iter().any(|selector| selector.matches(&pod.labels))
        };
        for &unit in victims.iter().rev() {
            let allocations = &self.units[unit].allocations;
            self.snapshot.ledger().meter().search(allocations.len() * selectors.len());
            let mut removed = allocations.iter().filter_map(|(key, _)| self.snapshot.removed().get(key));
            if self.snapshot.is_out_of_budget() {
                return;
            }
            if removed.any(|it| used.contains(&it.node) || may_be_peer(&it.pod)) {
                continue;
            }
            self.give_back(unit);
            if !self.preemptor.has_quota_for(self.snapshot.ledger(), &ask) || !self.has_minimum() {
                self.take_again(unit);
            }
        }
    }
}
