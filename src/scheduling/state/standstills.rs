//! Gangs that lack members because their workload is suspended or has ended.
//!
//! With the pods gone, only the PodGroup's owners and the name that a workload declares still tie the two together.

use std::hash::Hash;

use super::ClusterState;
use crate::scheduling::model::{GangKey, GroupInfo, Map, Phase, Set, Standstill, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::Reason;

#[derive(Default)]
pub struct Standstills {
    /// The truth. `naming` indexes it.
    by_workload: Map<Uid, Standstill>,
    naming: Map<GangKey, Set<Uid>>,
    /// The PodGroups that Muster has made for each workload.
    owned: Map<Uid, Set<GangKey>>,
}

fn unlink<K: Eq + Hash, V: Eq + Hash>(index: &mut Map<K, Set<V>>, key: &K, value: &V) {
    if index.get_mut(key).is_some_and(|values| values.remove(value) && values.is_empty()) {
        index.remove(key);
    }
}

fn owners_of(group: Option<&GroupInfo>) -> impl Iterator<Item = &Uid> {
    group.into_iter().flat_map(|group| &group.implicit).flat_map(|draft| &draft.owners).map(|owner| &owner.uid)
}

impl Standstills {
    pub(super) fn follow_group(&mut self, key: &GangKey, old: Option<&GroupInfo>, new: Option<&GroupInfo>) {
        if owners_of(old).eq(owners_of(new)) {
            return;
        }
        owners_of(old).for_each(|uid| unlink(&mut self.owned, uid, key));
        for uid in owners_of(new) {
            self.owned.entry(uid.clone()).or_default().insert(key.clone());
        }
    }

    /// Entries in memory.
    pub(super) fn count(&self) -> usize {
        self.by_workload.len() + self.naming.len() + self.owned.len()
    }
}

impl ClusterState {
    pub fn set_standstill(&mut self, out: &mut Outbox, workload: &Uid, new: Option<Standstill>) {
        let Standstills { by_workload, naming, owned } = &mut self.standstills;
        if by_workload.get(workload) == new.as_ref() {
            return;
        }
        let named_before = by_workload.remove(workload).and_then(|old| old.gang);
        let named = new.as_ref().and_then(|new| new.gang.clone());
        named_before.iter().for_each(|key| unlink(naming, key, workload));
        if let Some(key) = &named {
            naming.entry(key.clone()).or_default().insert(workload.clone());
        }
        by_workload.extend(new.map(|new| (workload.clone(), new)));
        let gangs = named_before.iter().chain(&named).chain(owned.get(workload).into_iter().flatten());
        gangs.filter(|key| self.gangs.contains_key(*key)).for_each(|key| out.mark_dirty(key));
    }

    /// Why a gang that lacks members will get none, if that is so.
    pub fn standstill_of(&self, key: &GangKey) -> Option<Reason> {
        let (gang, Standstills { by_workload, naming, .. }) = (self.gang(key), &self.standstills);
        let group = gang.group.as_ref().filter(|_| !by_workload.is_empty())?;
        let workloads: Vec<Option<&Standstill>> = match &group.implicit {
            Some(_) => owners_of(Some(group)).map(|uid| by_workload.get(uid)).collect(),
            None => naming.get(key)?.iter().map(|uid| by_workload.get(uid)).collect(),
        };
        if workloads.iter().flatten().any(|it| it.ending.is_none()) {
            return Some(Reason::Suspended);
        }
        // A PodGroup that has never run may only share its name with the gang of an old Job.
        let is_theirs = group.implicit.is_some() || gang.run.history.committed > 0;
        let is_over = is_theirs && workloads.iter().all(Option::is_some) && gang.live_members().next().is_none();
        let latest = workloads.into_iter().flatten().filter(|_| is_over).max_by_key(|it| {
            (it.created, it.ending.as_ref().is_some_and(|ending| ending.phase == Phase::Failed), &it.workload.uid)
        });
        latest?.ending.clone().map(Reason::OwnerEnded)
    }

    /// The suspended workloads that would be gangs, and that no PodGroup stands for.
    pub fn suspended_workloads(&self) -> impl Iterator<Item = &Standstill> {
        let Standstills { by_workload, owned, .. } = &self.standstills;
        by_workload.values().filter(|it| it.ending.is_none() && !owned.contains_key(&it.workload.uid)).filter(|it| {
            self.owners.is_outermost(&it.workload.uid)
                && match &it.gang {
                    Some(key) => self.group(key).is_none(),
                    None => self.owners.derives_gangs(&it.workload.uid, &it.namespace),
                }
        })
    }
}
