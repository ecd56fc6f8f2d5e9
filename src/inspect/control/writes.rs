//! Which objects each command changes, and what is certain to follow from that.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::targets::Target;
use super::{Item, Scene, Verb, Write};
use crate::api::names::{HOLD, IMPLICIT, PRIORITY_CLASS};
use crate::api::resources::{KAI_POD_GROUP, POD_GROUP, VOLCANO_POD_GROUP};
use crate::human::{counted, some_of};
use crate::inspect::family::{Relative, is_musters, resource_of};
use crate::scheduling::model::{GangKey, Owner, PodInfo, Set};

/// The writes and the sentences for one target, or why it is refused.
type Decision = Result<(Vec<Write>, Vec<String>), String>;

fn title(object: &Owner) -> String {
    format!("{}/{}", object.kind.to_lowercase(), object.name)
}

fn unchanged(why: &str) -> Decision {
    Ok((Vec::new(), vec![why.to_owned()]))
}

fn to_workload(workload: &Owner, patch: Option<Value>) -> Option<Write> {
    Some(Write::to(resource_of(workload)?, workload, patch))
}

fn hold_patch(value: Option<&str>) -> Option<Value> {
    Some(json!({"metadata": {"annotations": {HOLD: value}}}))
}

impl Scene<'_> {
    /// `all` are the targets of the whole command.
    pub(super) fn item(&self, verb: &Verb, target: &Target, all: &[Target]) -> Item {
        let decision = match verb {
            Verb::Cancel if target.has_ended && self.has_pods(target) => self.cancel(target, all),
            _ if target.has_ended => unchanged("It has ended."),
            Verb::Hold => self.hold(target),
            Verb::Release => self.release(target, all),
            Verb::Priority(class) => self.priority(target, class),
            Verb::Cancel => self.cancel(target, all),
        };
        let (error, (writes, effects)) = (decision.as_ref().err().cloned(), decision.unwrap_or_default());
        let shown = target.known_as.as_ref().unwrap_or(&target.id);
        let (kind, name) = (shown.kind.to_string(), shown.name.to_string());
        Item { kind, namespace: target.namespace.clone(), name, writes, effects, error, gangs: target.gangs.len() }
    }

    /// The workload, if Muster runs it. Whatever is put on its PodGroup would be written over.
    pub(super) fn own_workload<'a>(&'a self, target: &'a Target) -> Option<&'a Owner> {
        let controllers = target.keys().filter_map(|key| self.family.group(key)?.controller());
        [&target.id].into_iter().chain(controllers).find(|it| is_musters(it))
    }

    fn has_pods(&self, target: &Target) -> bool {
        self.scenario.pods().any(|pod| pod.is_live() && self.family.line(&pod.id.uid).any(|it| it.id == target.id))
    }

    fn group(&self, key: &GangKey) -> Result<&Relative, String> {
        self.family.group(key).ok_or_else(|| format!("{} {key} does not exist or cannot be read", key.kind()))
    }

    /// The gangs that have not ended, that the object is part of or above, and that are not among these.
    fn other_gangs<'a>(&self, object: &Owner, namespace: &str, keys: impl Iterator<Item = &'a GangKey>) -> Vec<String> {
        let (views, chosen) = (self.replay.core().views(), Set::from_iter(keys));
        let others = views.known_gangs().filter(|key| *key.namespace == *namespace && !chosen.contains(key));
        let is_below =
            |pod: &&PodInfo| pod.is_live() && self.family.line(&pod.id.uid).any(|it| it.id.uid == object.uid);
        let others = others.filter(|key| self.family.members(key).iter().any(is_below));
        Vec::from_iter(others.map(|key| key.name.to_string()).collect::<BTreeSet<_>>())
    }

    fn hold(&self, target: &Target) -> Decision {
        let is_held = self.family.get(&target.id.uid).is_some_and(|it| it.holds);
        if is_held || !target.gangs.is_empty() && target.gangs.iter().all(|(_, gang)| gang.held) {
            return unchanged("It is held already.");
        }
        if target.gangs.is_empty() && self.has_pods(target) {
            return Err("its pods are in no gang, and only a gang can be held".to_owned());
        }
        let whole = self.own_workload(target).or(target.gangs.is_empty().then_some(&target.id));
        let mut writes = Vec::from_iter(whole.and_then(|workload| to_workload(workload, hold_patch(Some("true")))));
        for key in target.keys().filter(|_| whole.is_none()) {
            writes.push(self.where_to_hold(target, key)?);
        }
        writes.dedup_by(|one, other| one.uid == other.uid);
        let running = target.gangs.iter().filter(|(_, gang)| gang.scheduled || gang.bound > 0).count();
        let effect = match (running, target.gangs.len() - running) {
            (0, 0) => "It has no pods now. Once it has, they will not start until it is released.".to_owned(),
            (0, _) => "It leaves the line and reserves nothing. It keeps its age for when it is released.".to_owned(),
            (_, 0) => {
                "It runs on. Should it lose all its pods, it will not start again until it is released.".to_owned()
            }
            (_, waiting) => format!("Of its gangs, {running} run on. {waiting} leave the line, and keep their age."),
        };
        Ok((writes, vec![effect]))
    }

    /// A PodGroup that Muster has made may go with its pods, and its user may have no right to change it.
    fn where_to_hold(&self, target: &Target, key: &GangKey) -> Result<Write, String> {
        let is_written = self.family.group(key).is_some_and(|group| group.labels.get(IMPLICIT).is_none());
        let workload = self.replay.core().views().workload_of_gang(key).filter(|it| it.can_declare());
        let is_named = |it: &Owner| it.uid == target.id.uid;
        let is_alone = |it: &Owner| !is_written && self.other_gangs(it, &target.namespace, target.keys()).is_empty();
        let write =
            workload.filter(|it| is_named(it) || is_alone(it)).and_then(|it| to_workload(it, hold_patch(Some("true"))));
        write.map_or_else(|| self.group(key).map(|it| Write::to(it.resource, &it.id, hold_patch(Some("true")))), Ok)
    }

    fn release(&self, target: &Target, all: &[Target]) -> Decision {
        let of_gangs = target.keys().flat_map(|key| self.family.of_gang(key));
        let mut seen = Set::default();
        let holders = self.family.line(&target.id.uid).chain(of_gangs).filter(|it| it.holds && seen.insert(&it.id.uid));
        let (mut writes, mut effects) = (Vec::<Write>::new(), BTreeSet::new());
        for holder in holders {
            let write = match holder.controller() {
                Some(workload) if holder.resource == POD_GROUP && is_musters(workload) => {
                    to_workload(workload, hold_patch(None))
                }
                _ => Some(Write::to(holder.resource, &holder.id, hold_patch(None))),
            };
            writes.extend(write.filter(|new| writes.iter().all(|known| known.uid != new.uid)));
            if holder.id.is_pod() {
                let again = |maker| format!("If the template of {} has {HOLD}, new pods are held again.", title(maker));
                effects.extend(holder.controller().map(again));
                continue;
            }
            let others = self.other_gangs(&holder.id, &target.namespace, all.iter().flat_map(Target::keys));
            let too = || format!("The hold is on {}, so {} will be released too.", title(&holder.id), some_of(&others));
            effects.extend((!others.is_empty()).then(too));
        }
        effects.extend(target.gangs.is_empty().then(|| "It has no pods now. Once it has, they may start.".to_owned()));
        if writes.is_empty() { unchanged("It is not held.") } else { Ok((writes, Vec::from_iter(effects))) }
    }

    fn priority(&self, target: &Target, class: &str) -> Decision {
        let views = self.replay.core().views();
        let class_of = |key| views.group_of(key)?.spec.as_ref().ok()?.priority_class.as_deref();
        if !target.gangs.is_empty() && target.keys().all(|key| class_of(key) == Some(class)) {
            return unchanged("It has that class already.");
        }
        let (mut writes, mut effects) = (Vec::new(), BTreeSet::new());
        let own = self.own_workload(target);
        if let Some(workload) = own {
            writes.extend(to_workload(workload, Some(json!({"metadata": {"labels": {PRIORITY_CLASS: class}}}))));
            effects
                .insert("Its waiting pods are made again with the class, unless their template names one.".to_owned());
        } else if target.gangs.is_empty() {
            return Err("it has no PodGroup to take the class; set priorityClassName in its pod template".to_owned());
        }
        for (key, gang) in &target.gangs {
            if own.is_none() {
                let group = self.group(key)?;
                if ![POD_GROUP, VOLCANO_POD_GROUP, KAI_POD_GROUP].contains(&group.resource) {
                    let kind = group.resource.full_name();
                    return Err(format!("{kind} have no class that can be changed; set priorityClassName on its pods"));
                }
                writes.push(Write::to(group.resource, &group.id, Some(json!({"spec": {"priorityClassName": class}}))));
            }
            let Some(value) = self.class(class).map(|class| class.value) else { continue };
            let cap = self.replay.core().ledger().queues().max_priority(&gang.queue);
            let keep =
                self.family.members(key).iter().filter(|pod| pod.is_live() && (own.is_none() || pod.node.is_some()));
            effects.extend(match (cap, keep.map(|pod| pod.priority).min()) {
                (Some(cap), _) if cap < value => {
                    Some(format!("Queue {} caps its priority at {cap}, not {value}.", gang.queue))
                }
                (None, Some(kept)) if kept < value => Some(format!(
                    "The class sets its turn. It evicts, and is evicted, by its pods' own priority, {kept}."
                )),
                _ => None,
            });
        }
        Ok((writes, Vec::from_iter(effects)))
    }

    fn cancel(&self, target: &Target, all: &[Target]) -> Decision {
        let members = || target.keys().flat_map(|key| self.family.members(key)).filter(|pod| pod.is_live());
        let is_below = |pod: &PodInfo| {
            self.family
                .line(&pod.id.uid)
                .any(|it| it.id.uid == target.id.uid || it.controller().is_some_and(|it| it.uid == target.id.uid))
        };
        let pods: Vec<&PodInfo> = match target.is_workload() {
            true => self.scenario.pods().filter(|pod| pod.is_live() && is_below(pod)).collect(),
            false => members().copied().collect(),
        };
        let of_groups = target.keys().filter_map(|key| self.family.group(key)).flat_map(|group| &group.owners);
        let starts: Vec<&Owner> = match target.is_workload() {
            true => vec![&target.id],
            false if pods.is_empty() => of_groups.collect(),
            false => pods.iter().filter_map(|pod| Some(&self.family.get(&pod.id.uid)?.id)).collect(),
        };
        let (mut writes, mut effects, mut seen) = (Vec::new(), Vec::new(), Set::default());
        for (top, above) in starts.into_iter().map(|start| self.top_of(start)).filter(|(top, _)| seen.insert(&top.uid))
        {
            let others = match top.is_pod() {
                true => Vec::new(),
                false => self.other_gangs(top, &target.namespace, all.iter().flat_map(Target::keys)),
            };
            if !others.is_empty() || target.is_workload() && top.uid != target.id.uid {
                let with =
                    if others.is_empty() { String::new() } else { format!(", which also runs {}", some_of(&others)) };
                return Err(format!("it would be made again by {0}{with}; cancel {0}", title(top)));
            }
            let write = to_workload(top, None).filter(|_| above.is_none() || !top.is_pod());
            let unknown = above.unwrap_or(top);
            writes.push(write.ok_or_else(|| format!("it belongs to {}; delete that with kubectl", title(unknown)))?);
            effects.extend(above.map(|above| format!("{} stays, and may make another.", title(above))));
        }
        let is_left_empty = members().all(|member| pods.iter().any(|pod| pod.id == member.id));
        for key in target.keys().filter(|_| is_left_empty) {
            let written = self.family.group(key).filter(|it| it.owners.is_empty() && it.labels.get(IMPLICIT).is_none());
            writes.extend(written.map(|group| Write::to(group.resource, &group.id, None)));
        }
        if writes.is_empty() {
            return unchanged("Nothing is left of it to delete.");
        }
        let names = Vec::from_iter(writes.iter().map(|it| format!("{}/{}", it.kind.to_lowercase(), it.name)));
        let loss = match pods.iter().filter(|pod| pod.node.is_some()).count() {
            0 => "No pod of it runs".to_owned(),
            count => format!("It stops {} on nodes, and their unsaved work is lost", counted(count, "pod")),
        };
        effects.insert(0, format!("This deletes {}. {loss}.", some_of(&names)));
        Ok((writes, effects))
    }

    /// What must go for the object not to come back, and a controller above that which is left alone: a CronJob, or one
    /// of a kind that Muster does not know.
    fn top_of<'a>(&'a self, object: &'a Owner) -> (&'a Owner, Option<&'a Owner>) {
        let is_followed = |it: &Owner| resource_of(it).is_some() && !it.is_cron_job();
        let Some(last) = self.family.line(&object.uid).take_while(|it| !it.id.is_cron_job()).last() else {
            return (object, None);
        };
        match last.controller() {
            Some(unread) if is_followed(unread) => (unread, None),
            above => (&last.id, above),
        }
    }
}
