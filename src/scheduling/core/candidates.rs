//! What could be evicted, as units that go together: holds, extra members, whole gangs and ordinary pods.

use std::collections::BTreeMap;

use super::Core;
use super::preemption::Powers;
use crate::scheduling::gang::{Gang, Stage, Standing};
use crate::scheduling::ledger::{Allocation, Tenure};
use crate::scheduling::model::{DisruptionBudget, GangKey, Map, PodInfo, Text, Uid};
use crate::scheduling::outlook::{Claimant, Kind, Unit};

impl Core {
    /// Everything that the claimant might evict, in a fixed order.
    pub(super) fn units(&self, own: Option<&GangKey>, claimant: &Claimant, powers: &Powers) -> Vec<Unit> {
        let mut gangs: BTreeMap<&GangKey, Vec<&Allocation>> =
            powers.overrunners.iter().map(|it| (it, Vec::new())).collect();
        let mut units = Vec::new();
        let mut verdicts = Map::default();
        for allocation in self.ledger.allocations().take_while(|_| !powers.spent) {
            let (priority, queue) = (allocation.charge.priority, allocation.charge.queue.as_ref());
            if !*verdicts.entry((priority, queue)).or_insert_with(|| claimant.prevails(&self.ledger, priority, queue)) {
                continue;
            }
            let pod = self.pods.get(&allocation.pod.id.uid);
            match (&allocation.tenure, pod.and_then(|pod| pod.gang())) {
                (Tenure::Held(key), _) | (_, Some(key)) => drop(gangs.entry(key).or_default()),
                (Tenure::Bound, None) if powers.evicts && pod.is_some_and(|pod| pod.standing().is_bound()) => {
                    units.extend(self.unit(Kind::Whole, None, &[allocation]));
                }
                _ => {}
            }
        }
        units.sort_unstable_by(|one, other| one.allocations.cmp(&other.allocations));
        for (key, mut members) in gangs.into_iter().filter(|(key, _)| Some(*key) != own) {
            let gang = &self.gangs[key];
            if gang.bound() == 0 {
                units.extend(self.held_unit(key, gang));
            } else if gang.run.attempt.is_none()
                && gang.count(Standing::Flying) == 0
                && !gang.is_offered(None, self.now)
            {
                members.extend(gang.bound_members().filter_map(|uid| self.ledger.allocation(uid)));
                // Extras are taken from the youngest node by node, so that they leave whole nodes free.
                members.sort_unstable_by_key(|it| std::cmp::Reverse((it.node, it.pod.created, &it.pod.id.name)));
                let overruns = powers.overrunners.contains(key);
                let mut spare = Vec::new();
                if powers.evicts {
                    let shapes = claimant.demand.shapes();
                    let useful = |it: &&Allocation| {
                        let info = self.ledger.node(it.node).info.as_ref();
                        info.is_some_and(|info| shapes.iter().any(|shape| shape.admitted_by(info)))
                    };
                    let (first, rest): (Vec<&Allocation>, Vec<&Allocation>) = members.iter().partition(|it| useful(it));
                    let extras = self.extras(key, first.into_iter().chain(rest), |it| &it.pod);
                    spare.extend(extras.iter().map(|it| it.pod.id.uid.clone()));
                    units.extend(extras.into_iter().filter_map(|it| self.unit(Kind::Extra, Some(key), &[it])));
                }
                let kind = if overruns { Kind::Overrun } else { Kind::Whole };
                let whole = self.unit(kind, Some(key), &members).filter(|_| overruns || powers.evicts);
                units.extend(whole.map(|unit| Unit { extras: spare, ..unit }));
            }
        }
        units
    }

    fn unit(&self, kind: Kind, gang: Option<&GangKey>, members: &[&Allocation]) -> Option<Unit> {
        let budgets = |pod: &PodInfo| {
            let covering = self.budgets.iter().enumerate().filter(|(_, (name, budget))| covers(name, budget, pod));
            covering.map(|(index, _)| index).collect()
        };
        members.iter().all(|allocation| allocation.pod.is_evictable()).then_some(Unit {
            kind,
            priority: members.iter().map(|allocation| allocation.charge.priority).max()?,
            gang: gang.cloned(),
            queue: members[0].charge.queue.clone(),
            allocations: members.iter().map(|it| (it.pod.id.uid.clone(), budgets(&it.pod))).collect(),
            extras: Vec::new(),
        })
    }

    /// The holds of a gang that has sent no Binding, or the room that it has claimed.
    fn held_unit(&self, key: &GangKey, gang: &Gang) -> Option<Unit> {
        if gang.run.attempt.as_ref().is_some_and(|it| it.stage == Stage::Binding) || gang.count(Standing::Flying) > 0 {
            return None;
        }
        let uids = self.slots(key).map(|(uid, _)| uid.clone()).chain(self.kept_places(key).map(|(uid, ..)| uid));
        let holds: Vec<(Uid, &Allocation)> =
            uids.filter_map(|uid| self.ledger.allocation(&uid).map(|it| (uid, it))).collect();
        let unit = self.unit(Kind::Hold, Some(key), &holds.iter().map(|(_, hold)| *hold).collect::<Vec<_>>())?;
        Some(Unit { allocations: holds.into_iter().map(|(uid, _)| (uid, Vec::new())).collect(), ..unit })
    }

    /// As many of `members`, in order, as the gang can lose and keep its quorum and its roles.
    pub(super) fn extras<T>(
        &self,
        key: &GangKey,
        members: impl Iterator<Item = T>,
        pod: impl Fn(&T) -> &PodInfo,
    ) -> Vec<T> {
        let gang = &self.gangs[key];
        let Some(spec) = gang.spec() else { return Vec::new() };
        let mut spare = (gang.bound() + gang.all_successes()).saturating_sub(spec.min_member);
        let in_role = |role| gang.bound_members().filter(|uid| self.pods[uid].info.role.as_ref() == Some(role)).count();
        let roles = spec.min_roles.iter().filter(|_| spare > 0);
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
}

pub fn covers((namespace, _): &(Text, Text), budget: &DisruptionBudget, pod: &PodInfo) -> bool {
    *namespace == pod.id.namespace && budget.selector.matches(&pod.labels)
}
