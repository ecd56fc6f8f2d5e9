//! What could be evicted, as units that go together: holds, extra members, whole gangs and ordinary pods.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use chrono::TimeDelta;

use super::vetting::Vetting;
use super::{PreemptionPolicy, Reach};
use crate::scheduling::ledger::{Allocation, AllocationKey};
use crate::scheduling::lookahead::{Preemptor, Unit, VictimKind};
use crate::scheduling::model::{GangKey, Map, PodInfo};
use crate::scheduling::state::ClusterState;

pub struct Candidates<'a> {
    pub state: &'a ClusterState,
    pub vetting: &'a Vetting,
    pub preemptor: &'a Preemptor<'a>,
    pub policy: &'a PreemptionPolicy,
}

impl Candidates<'_> {
    /// Everything that the preemptor might evict, in a fixed order. `own` is its gang.
    pub fn list(&self, own: Option<&GangKey>) -> Vec<Unit> {
        let (state, ledger) = (self.state, self.state.ledger());
        let mut gangs: BTreeSet<&GangKey> = self.policy.overrunners.iter().collect();
        let mut units = Vec::new();
        let mut verdicts = Map::default();
        for allocation in ledger.allocations().take_while(|_| self.policy.reach > Reach::Overrunners) {
            let Allocation { pod, node, charge, .. } = allocation;
            // Only a guarantee tells apart work of one priority.
            let work = charge.queue.as_ref().map(|queue| (queue, &pod.shape, &ledger.node(*node).flavors));
            if !*verdicts
                .entry((charge.priority, work))
                .or_insert_with(|| self.preemptor.may_evict_pod(ledger, allocation))
            {
                continue;
            }
            let pod = state.find_pod(&allocation.pod.id.uid);
            if let Some(key) = allocation.held_for().or_else(|| pod?.gang()) {
                gangs.insert(key);
            } else if self.evicts() && allocation.is_bound() && pod.is_some_and(|pod| pod.member_state().is_bound()) {
                units.extend(self.unit(VictimKind::Whole, None, &[allocation]));
            }
        }
        units.sort_unstable_by(|one, other| one.allocations.cmp(&other.allocations));
        let whole = own.and_then(|key| state.gang_behind(key));
        for key in gangs.into_iter().filter(|key| Some(*key) != own && Some(*key) != whole) {
            let gang = state.gang(key);
            if gang.bound() == 0 {
                units.extend(self.holds_of(key));
            } else if !gang.is_committing() && !self.vetting.is_losing_members(key, None, state.now()) {
                self.add_running_gang(key, &mut units);
            }
        }
        units
    }

    fn evicts(&self) -> bool {
        self.policy.reach == Reach::Running
    }

    /// Adds a unit for each member above the quorum and each optional part, and one for the whole gang.
    fn add_running_gang(&self, key: &GangKey, units: &mut Vec<Unit>) {
        let ledger = self.state.ledger();
        let bound = self.state.gang(key).bound_members();
        let mut members: Vec<&Allocation> = bound.filter_map(|uid| ledger.allocation(uid)).collect();
        // Extras are taken node by node, youngest first, so that they leave whole nodes free.
        members.sort_unstable_by_key(|it| Reverse((it.node, it.pod.created, &it.pod.id.name)));
        let mut extras = Vec::new();
        if self.evicts() {
            let shapes = self.preemptor.demand.shapes();
            let is_useful = |it: &&Allocation| shapes.iter().any(|shape| ledger.node(it.node).admits(shape));
            let (useful, rest): (Vec<&Allocation>, Vec<&Allocation>) = members.iter().copied().partition(is_useful);
            let in_order = [useful, rest].concat();
            for set in self.state.quorum(key).extras(&Vec::from_iter(in_order.iter().map(|it| &*it.pod))) {
                let set: Vec<&Allocation> = set.into_iter().map(|member| in_order[member]).collect();
                extras.extend(set.iter().map(|extra| AllocationKey::Pod(extra.pod.id.uid.clone())));
                units.extend(self.unit(VictimKind::Extra, Some(key), &set));
            }
        }
        let kind = if self.policy.overrunners.contains(key) { VictimKind::Overrun } else { VictimKind::Whole };
        if (kind == VictimKind::Overrun || self.evicts())
            && let later = self.state.gang(key).kept_placeholders().filter_map(|pod| ledger.allocation(&pod.id.uid))
            && let Some(whole) = self.unit(kind, Some(key), &later.chain(members).collect::<Vec<_>>())
        {
            units.push(Unit { extras, ..whole });
        }
    }

    /// Absent if there are no members, or one must never be evicted.
    fn unit(&self, kind: VictimKind, gang: Option<&GangKey>, members: &[&Allocation]) -> Option<Unit> {
        // A pod of another scheduler that is labelled into a gang neither shields the gang nor speaks for it.
        let is_ours = |it: &&&Allocation| self.state.find_pod(&it.pod.id.uid).is_none_or(|pod| pod.ours);
        let has_ours = members.iter().any(|it| is_ours(&it));
        let charges = || members.iter().filter(|it| !has_ours || is_ours(it)).map(|it| &it.charge);
        let priority = charges().map(|charge| charge.priority).max()?;
        let entry = |it: &&Allocation| {
            let budgets = self.state.budgets().covering(&it.pod).filter(|_| !it.pod.is_placeholder());
            (AllocationKey::Pod(it.pod.id.uid.clone()), budgets.collect())
        };
        charges().all(|charge| charge.is_evictable).then(|| Unit {
            kind,
            priority,
            gang: gang.cloned(),
            queue: charges().find_map(|charge| charge.queue.clone()),
            allocations: members.iter().map(entry).collect(),
            extras: Vec::new(),
            usage: self.state.ledger().usage_of(members.iter().copied()),
            work: members.iter().filter(|it| it.is_bound()).map(|it| self.time_run(&it.pod)).sum(),
        })
    }

    /// No mark says when an ordinary pod or a late member was bound, so those count from their creation.
    fn time_run(&self, pod: &PodInfo) -> TimeDelta {
        let started = pod.admitted().map_or(pod.created, |admitted| admitted.started.max(pod.created));
        (self.state.now() - started).max(TimeDelta::zero())
    }

    /// The holds of a gang that has sent no Binding, whatever their cause.
    fn holds_of(&self, key: &GangKey) -> Option<Unit> {
        if self.state.gang(key).is_committing() {
            return None;
        }
        let assigned = self.state.attempt_members(key).map(|(uid, _)| AllocationKey::Pod(uid.clone()));
        let entries = assigned.chain(self.state.kept_keys(key));
        let (entries, holds): (Vec<_>, Vec<_>) =
            entries.filter_map(|entry| self.state.ledger().get(&entry).map(|hold| (entry, hold))).unzip();
        let unit = self.unit(VictimKind::Hold, Some(key), &holds)?;
        // Giving up a hold disrupts nothing, so no budget applies.
        Some(Unit { allocations: entries.into_iter().map(|entry| (entry, Vec::new())).collect(), ..unit })
    }
}
