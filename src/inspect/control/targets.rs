//! The gangs and workloads that a command is about.

use anyhow::Context;

use super::Scene;
use crate::api::resources::is_group_kind;
use crate::human::some_of;
use crate::inspect::family::{Relative, is_musters, resource_of};
use crate::inspect::gang_status::{GangStatus, PodGroupIndex};
use crate::inspect::selection::Selection;
use crate::inspect::subject::Subject;
use crate::inspect::{listing, pod_sets};
use crate::scheduling::model::{GangKey, Map, Owner, Uid};
use crate::snapshot::kinds;
use crate::workloads;

pub struct Target {
    /// A workload, or the PodGroup of its one gang.
    pub id: Owner,
    /// What it is called in the answer, if not by `id`.
    pub known_as: Option<Owner>,
    pub namespace: String,
    pub gangs: Vec<(GangKey, GangStatus)>,
    pub has_ended: bool,
}

impl Target {
    pub fn is_workload(&self) -> bool {
        !is_group_kind(&self.id.kind)
    }

    pub fn keys(&self) -> impl Iterator<Item = &GangKey> {
        self.gangs.iter().map(|(key, _)| key)
    }

    fn of_gang(key: GangKey, gang: GangStatus) -> Self {
        let (uid, name) = (Uid::from(format!("{}/{key}", key.api)), key.name.clone());
        let id = Owner { uid, api_version: key.api.into(), kind: key.kind().into(), name, controller: false };
        Self { id, known_as: None, namespace: gang.namespace.clone(), has_ended: gang.ended, gangs: vec![(key, gang)] }
    }
}

impl Scene<'_> {
    /// In their turn, and then by name.
    pub(super) fn gangs(&self, namespace: Option<&str>) -> Vec<(GangKey, GangStatus)> {
        let groups = PodGroupIndex::of(self.snapshot);
        let keys =
            self.replay.core().views().known_gangs().filter(|key| namespace.is_none_or(|it| *it == *key.namespace));
        let mut all = Vec::from_iter(keys.filter_map(|key| Some((key.clone(), groups.gang_status(self.replay, key)?))));
        all.sort_by_cached_key(|(key, gang)| (gang.queue_position.unwrap_or(u64::MAX), key.clone()));
        all
    }

    pub(super) fn selected(&self, selection: &Selection, namespace: Option<&str>) -> Vec<Target> {
        let Self { family, replay, .. } = self;
        let mut gangs = self.gangs(namespace);
        gangs.retain(|(_, gang)| !gang.ended);
        let views = replay.core().views();
        let mut counts: Map<&Uid, usize> = Map::default();
        for workload in gangs.iter().filter_map(|(key, _)| views.workload_of_gang(key)) {
            *counts.entry(&workload.uid).or_default() += 1;
        }
        gangs.retain(|(key, gang)| selection.admits_gang(family, replay, key, gang));
        // Users know the only gang of a workload by the workload's name, unless they wrote its PodGroup.
        let target = |(key, gang): (GangKey, GangStatus)| {
            let is_made = views.group_of(&key).is_some_and(|group| group.implicit.is_some());
            let is_whole = |it: &&Owner| {
                counts[&it.uid] == 1 && (is_musters(it) || is_made && it.can_declare() && !it.is_cron_job())
            };
            let known_as = views.workload_of_gang(&key).filter(is_whole).cloned();
            Target { known_as, ..Target::of_gang(key, gang) }
        };
        let suspended =
            listing::suspended(family, replay).into_iter().filter(|it| selection.admits_workload(replay, it));
        let suspended = suspended.map(|it| Target {
            id: it.id.clone(),
            known_as: None,
            namespace: it.namespace.clone(),
            gangs: Vec::new(),
            has_ended: false,
        });
        gangs.into_iter().map(target).chain(suspended).collect()
    }

    /// The work that `muster queue` would list beside the gangs. It may be a service, so only its name chooses it.
    pub(super) fn passed_over(&self, selection: &Selection, namespace: Option<&str>) -> Option<String> {
        let Self { family, replay, scenario, .. } = self;
        let pods = scenario.pods().filter(|pod| pod.is_live() && namespace.is_none_or(|it| *it == *pod.id.namespace));
        let pods = pods.filter(|pod| replay.core().views().queue_of_pod(&pod.id.uid).is_some());
        let sets = pod_sets::fold(scenario, replay, pods.filter(|pod| selection.admits_pod(family, replay, pod)));
        let names = Vec::from_iter(sets.iter().map(|it| format!("{} {}/{}", it.kind, it.namespace, it.name)));
        (!names.is_empty())
            .then(|| format!("pods in no gang are left alone unless they are named: {}", some_of(&names)))
    }

    /// A pod stands for its gang.
    pub(super) fn named(&mut self, subject: &Subject) -> anyhow::Result<Target> {
        let Subject { kind, namespace, name, object } = subject;
        let resource = kinds::of(object).or(workloads::kind(kind).map(|it| it.resource).filter(|_| object.is_object()));
        let resource = resource.with_context(|| format!("cannot read {kind} {name}"))?;
        let named = Relative::of(resource, object);
        let id = named.id.clone();
        self.family.add(named);
        let mut gangs = self.gangs(Some(namespace));
        gangs.retain(|(key, _)| self.family.is_of_gang(&id.uid, key));
        if id.is_pod() || resource_of(&id).is_none() {
            let found = gangs.pop().with_context(|| format!("{kind} {name} is in no gang of Muster's; use kubectl"))?;
            return Ok(Target::of_gang(found.0, found.1));
        }
        let has_ended = subject.has_ended() || !gangs.is_empty() && gangs.iter().all(|(_, gang)| gang.ended);
        gangs.retain(|(_, gang)| has_ended || !gang.ended);
        Ok(Target { id, known_as: None, namespace: namespace.clone(), gangs, has_ended })
    }
}
