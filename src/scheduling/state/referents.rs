//! Completing other projects' declarations from the objects that they refer to, which may come later or change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::ClusterState;
use crate::api::limits::brief;
use crate::api::names;
use crate::scheduling::model::{GangKey, GroupInfo, LevelName, Map, PodInfo, Referent, ReferentKey, Text, Tier, Uid};
use crate::scheduling::outbox::Outbox;

#[derive(Default)]
pub struct Referents {
    objects: Map<ReferentKey, Referent>,
    /// How many of the HyperNodes in `objects` say each thing.
    tiers: BTreeMap<Tier, usize>,
    /// The groups that name levels, as they were written.
    written: BTreeMap<GangKey, GroupInfo>,
}

/// What a level stands for.
enum Meaning {
    Label(Text),
    /// Its object does not exist, so the name itself is taken for a label.
    Presumed(Text, String),
    WholeCluster,
    /// The cluster describes no such levels at all, so not even a required one stops the gang.
    Nothing(&'static str),
}

impl ClusterState {
    pub fn set_referent(&mut self, out: &mut Outbox, key: ReferentKey, referent: Option<Referent>) {
        if !self.referents.put(key.clone(), referent) {
            return;
        }
        let ReferentKey::Workload(namespace, name) = key else {
            for group in self.referents.written.values().cloned().collect::<Vec<_>>() {
                self.put_group(out, group);
            }
            return;
        };
        // Every pod is resolved once the first lists are in.
        if self.is_synced() {
            let refers = |pod: &PodInfo| sized_by(pod).is_some_and(|it| it.0 == name) && pod.id.namespace == namespace;
            let pods = self.pods.iter().filter(|(_, pod)| refers(&pod.info));
            let mut uids: Vec<Uid> = pods.map(|(uid, _)| uid.clone()).collect();
            uids.sort();
            uids.iter().for_each(|uid| self.resolve_membership(out, uid));
        }
    }
}

fn sized_by(pod: &PodInfo) -> Option<&(Text, Text)> {
    pod.declared.as_ref()?.sized_by.as_ref()
}

impl Referents {
    /// Returns whether any declaration may read differently now.
    fn put(&mut self, key: ReferentKey, new: Option<Referent>) -> bool {
        let old = match new.clone() {
            Some(new) => self.objects.insert(key.clone(), new),
            None => self.objects.remove(&key),
        };
        let mut has_changed = old != new && !matches!(key, ReferentKey::HyperNode(_));
        if let Some(Referent::HyperNode(tier)) = new {
            let count = self.tiers.entry(tier).or_default();
            *count += 1;
            has_changed |= *count == 1;
        }
        if let Some(Referent::HyperNode(tier)) = old {
            self.tiers.entry(tier.clone()).and_modify(|count| *count -= 1);
            has_changed |= self.tiers[&tier] == 0 && self.tiers.remove(&tier).is_some();
        }
        has_changed
    }

    /// The pod with the quorum that its Workload gives it.
    pub(super) fn complete_pod(&self, pod: &Arc<PodInfo>) -> Arc<PodInfo> {
        let Some((workload, group)) = sized_by(pod) else { return pod.clone() };
        let quorum = match self.objects.get(&ReferentKey::Workload(pod.id.namespace.clone(), workload.clone())) {
            Some(Referent::Workload(groups)) => match groups.iter().find(|(name, _)| name == group) {
                Some((_, quorum)) => quorum.clone().map_err(|fault| format!("in Workload {workload}, {fault}")),
                None => Err(format!("Workload {workload} has no pod group {group}")),
            },
            _ => Err(format!("Workload {workload} does not exist")),
        };
        let mut pod = PodInfo::clone(pod);
        pod.declared = pod.declared.take().filter(|_| quorum != Ok(None)).map(|mut declared| {
            match quorum {
                Ok(quorum) => declared.min_member = quorum,
                Err(fault) => declared.fault = Some(brief(format!("spec.workloadRef: {fault}")).into()),
            }
            declared
        });
        Arc::new(pod)
    }

    /// The group with node labels for its levels. A required level that has none makes it invalid, and a preferred one
    /// is reported.
    pub(super) fn complete_group(&mut self, mut group: GroupInfo) -> GroupInfo {
        if !group.spec.as_ref().is_ok_and(|spec| !spec.levels.is_empty()) {
            self.forget_group(&group.key);
            return group;
        }
        self.written.insert(group.key.clone(), group.clone());
        let Ok(spec) = &mut group.spec else { return group };
        let (levels, mut fault) = (std::mem::take(&mut spec.levels), None);
        spec.replace_topology_keys(|key, is_required| {
            let Some(level) = levels.iter().find(|level| level.placeholder == *key) else { return Some(key.clone()) };
            let mut note = |note: String| group.ignored.push(brief(format!("{}{note}", level.field)).into());
            match self.meaning(&level.name) {
                Ok(Meaning::Label(label)) => return Some(label),
                Ok(Meaning::Presumed(label, why)) => {
                    note(format!(": {why}, so {label} is taken for a node label"));
                    return Some(label);
                }
                Ok(Meaning::WholeCluster) => {}
                Ok(Meaning::Nothing(why)) => note(format!(" has no effect: {why}")),
                Err(why) if is_required => {
                    let is_of_part = level.field.contains('[');
                    let hint = if is_of_part { names::ROLE_TOPOLOGY } else { names::REQUIRE_TOPOLOGY };
                    fault.get_or_insert(format!("{}: {why}; name a node label in {hint} instead", level.field));
                }
                Err(why) => note(format!(" has no effect: {why}")),
            }
            None
        });
        group.ignored.truncate(MOST_NOTES);
        if let Some(fault) = fault {
            group.spec = Err(brief(fault).into());
        }
        group
    }

    pub(super) fn forget_group(&mut self, key: &GangKey) {
        self.written.remove(key);
    }

    fn meaning(&self, level: &LevelName) -> Result<Meaning, String> {
        let presumed = |name: &Text, why: String| Ok(Meaning::Presumed(name.clone(), why));
        let numbers = || self.tiers.keys().map(|tier| tier.number);
        match level {
            LevelName::InTopology { topology, level } => {
                let Some(Referent::Topology(levels)) = self.objects.get(&ReferentKey::Topology(topology.clone()))
                else {
                    return presumed(level, format!("there is no Topology {:?}", &**topology));
                };
                let found = levels.iter().find(|(name, _)| name == level);
                found
                    .map(|(_, label)| Meaning::Label(label.clone()))
                    .ok_or_else(|| format!("Topology {topology} has no level {level}"))
            }
            LevelName::TierNamed(name) => match self.tiers.keys().find(|tier| tier.name.as_ref() == Some(name)) {
                Some(named) => self.label_of(named.number, |tier| tier.name == named.name),
                None => presumed(name, format!("no HyperNode has the tierName {name}")),
            },
            LevelName::TierUpTo(_) if self.tiers.is_empty() => Ok(Meaning::Nothing("there is no HyperNode")),
            // Volcano puts one tier for the whole cluster above the highest.
            LevelName::TierUpTo(most) if numbers().next_back().is_some_and(|top| top < *most) => {
                Ok(Meaning::WholeCluster)
            }
            LevelName::TierUpTo(most) => match numbers().rfind(|number| number <= most) {
                Some(number) => self.label_of(number, |tier| tier.number == number),
                None => Err(format!("there is no HyperNode of tier {most} or below")),
            },
            LevelName::LowestTier => match numbers().next() {
                Some(number) => self.label_of(number, |tier| tier.number == number),
                None => Err("there is no HyperNode".to_owned()),
            },
        }
    }

    fn label_of(&self, number: i64, is_meant: impl Fn(&Tier) -> bool) -> Result<Meaning, String> {
        let mut labels = self.tiers.keys().filter(|tier| is_meant(tier)).map(|tier| &tier.label);
        match labels.next() {
            Some(first @ Some(label)) if labels.all(|other| other == first) => Ok(Meaning::Label(label.clone())),
            _ => Err(format!("the HyperNodes of tier {number} do not follow one node label")),
        }
    }
}

/// A group gets no more warnings than this.
const MOST_NOTES: usize = 10;
