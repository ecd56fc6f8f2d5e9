//! What the scheduler would do after a change, found by playing it on the real core.

use std::collections::BTreeSet;

use super::targets::Target;
use super::{Item, Scene, Verb};
use crate::human::{counted, duration, some_of};
use crate::inspect::replay::Replay;
use crate::podgroups::verdict;
use crate::scheduling::Event;
use crate::scheduling::model::{Directives, GangKey, GangSpec, GroupInfo, PodInfo, Set, Shared, Uid, Workload};

fn without_hold(directives: &Option<Shared<Directives>>) -> Option<Shared<Directives>> {
    directives.as_ref().map(|it| Shared::new(Directives { holds: false, ..(**it).clone() }))
}

impl Scene<'_> {
    /// Adds to each item where it would then stand, and returns the other gangs that would start.
    pub(super) fn foresee(&self, verb: &Verb, targets: &[Target], items: &mut [Item]) -> Vec<String> {
        let changed = || targets.iter().zip(&*items).filter(|(_, item)| !item.writes.is_empty());
        let step: Vec<Event> = changed().flat_map(|(target, item)| self.events(verb, target, item)).collect();
        if step.is_empty() {
            return Vec::new();
        }
        let after = self.scenario.play_with(Some(step), None);
        let own: Set<&GangKey> = targets.iter().flat_map(Target::keys).collect();
        let others = after.core().views().known_gangs().filter(|key| !own.contains(key));
        let started = others.filter(|key| after.has_started(key) && !self.replay.has_started(key));
        let mut started: Vec<String> = started.map(GangKey::to_string).collect();
        started.sort();
        if matches!(verb, Verb::Release | Verb::Priority(_)) {
            for (target, item) in targets.iter().zip(items).filter(|(_, item)| !item.writes.is_empty()) {
                let standings = target.gangs.iter().filter_map(|(key, gang)| {
                    let who = if target.gangs.len() == 1 { "It".to_owned() } else { format!("Gang {}", key.name) };
                    Some(format!("{who} {}.", self.standing(&after, key, gang.scheduled)?))
                });
                item.effects.splice(0..0, standings);
            }
        }
        started
    }

    fn standing(&self, after: &Replay, key: &GangKey, runs: bool) -> Option<String> {
        let views = after.core().views();
        let was_evicted =
            after.evicted.iter().any(|(pod, _)| self.family.members(key).iter().any(|it| it.id == pod.id));
        Some(match after.evicted_for(key) {
            _ if was_evicted => "is then evicted for other work".to_owned(),
            _ if runs => "runs on".to_owned(),
            0 if after.has_started(key) => "can start now".to_owned(),
            count if after.has_started(key) => {
                let victims = after.evicted.iter().filter(|(_, why)| why.preemptor.as_ref() == Some(key));
                let name = |pod: &PodInfo| {
                    self.replay
                        .core()
                        .views()
                        .gang_of(&pod.id.uid)
                        .map_or_else(|| pod.id.to_string(), GangKey::to_string)
                };
                let names = BTreeSet::from_iter(victims.map(|(pod, _)| name(pod)));
                format!("can start after evicting {} of {}", counted(count, "pod"), some_of(&Vec::from_iter(names)))
            }
            _ => {
                let (_, reason, message) = verdict(&views.gang(key)?);
                let turn = views.turns().iter().position(|it| it == key).map(|index| format!(" at turn {}", index + 1));
                let start = views.estimate(key).and_then(|it| it.time()).filter(|at| *at > self.scenario.now);
                let start = start.map(|at| format!(", likely for {}", duration::compact(at - self.scenario.now)));
                format!("waits{}{}: {reason}: {message}", turn.unwrap_or_default(), start.unwrap_or_default())
            }
        })
    }

    /// The item's writes as the watches would show them.
    fn events(&self, verb: &Verb, target: &Target, item: &Item) -> Vec<Event> {
        let groups = || target.keys().filter_map(|key| self.replay.core().views().group_of(key));
        let edited = |edit: &dyn Fn(&mut GangSpec)| {
            let edit = |group: &GroupInfo| {
                let mut group = group.clone();
                group.spec.iter_mut().for_each(edit);
                Event::Group(Box::new(group))
            };
            groups().map(edit).collect::<Vec<_>>()
        };
        let members = target.keys().flat_map(|key| self.family.members(key));
        let written: Set<Uid> = item.writes.iter().map(|write| write.uid.as_str().into()).collect();
        match verb {
            Verb::Hold => edited(&|spec| spec.is_held = true),
            Verb::Release => {
                let others = self.scenario.events().filter_map(|event| match event {
                    Event::Pod(pod) if written.contains(&pod.id.uid) => Some(Event::Pod(Box::new(PodInfo {
                        directives: without_hold(&pod.directives),
                        ..(**pod).clone()
                    }))),
                    Event::Workload(it) if written.contains(&it.id.uid) => {
                        Some(Event::Workload(Workload { directives: without_hold(&it.directives), ..it.clone() }))
                    }
                    _ => None,
                });
                others.chain(edited(&|spec| spec.is_held = false)).collect()
            }
            Verb::Priority(name) => {
                let mut events = edited(&|spec| spec.priority_class = Some(name.as_str().into()));
                let class = self.class(name).filter(|_| self.own_workload(target).is_some());
                for (pod, class) in
                    members.filter(|pod| pod.is_live() && pod.node.is_none()).filter_map(|it| Some(it).zip(class))
                {
                    let mut again = PodInfo { priority: class.value, preempts: class.preempts, ..(*pod).clone() };
                    again.id.uid = format!("{}/again", pod.id.uid.0).into();
                    events.extend([Event::Pod(Box::new(again)), Event::PodGone(pod.id.uid.clone())]);
                }
                events
            }
            Verb::Cancel => {
                let is_deleted = |pod: &&PodInfo| {
                    let mut line =
                        self.family.line(&pod.id.uid).flat_map(|it| [&it.id].into_iter().chain(it.controller()));
                    line.any(|it| written.contains(&it.uid))
                };
                let pods = self.scenario.pods().filter(is_deleted).map(|pod| Event::PodGone(pod.id.uid.clone()));
                let workloads = written.iter().cloned().map(Event::WorkloadGone);
                let groups = groups().map(|group| Event::GroupGone(group.key.clone(), group.uid.clone()));
                workloads.chain(pods).chain(groups).collect()
            }
        }
    }
}
