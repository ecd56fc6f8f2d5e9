//! Telling users of a queue name or a `muster.dev/` key that has no effect.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{ClusterState, Pod};
use crate::api::names::{HOLD, POD_GROUP_API};
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, Set, Text, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::Reason;

/// Hashes of a controller and a message that it has had since the last sweep, so that its pods get one event in all.
#[derive(Default)]
pub struct Warned(Set<u64>);

impl ClusterState {
    /// What a pod or its owners say in vain, a sentence for each.
    pub fn ignored_directives(&self, pod: &Pod) -> Vec<Text> {
        let gang = pod.gang().map(|key| (key, self.gang(key)));
        let queue = gang.map_or(pod.queue.as_ref(), |(_, gang)| Some(&gang.effective.queue));
        let mut ignored = Vec::new();
        for directives in self.owners.directives_of(&pod.info) {
            ignored.extend_from_slice(&directives.ignored);
            if let Some(named) = directives.queue.as_ref().filter(|named| Some(&named.name) != queue) {
                ignored.push(self.why_not_in(&named.name, named.is_optional, queue, gang.is_some()));
            }
            if directives.holds && gang.is_none() {
                ignored.push(format!("{HOLD} has no effect: it holds a gang, and the pod is in none").into());
            }
            let why = match gang {
                Some((_, gang)) if gang.group.as_ref().is_none_or(|group| group.implicit.is_some()) => continue,
                Some((key, _)) => format!("hints are read from its PodGroup, {}; put it there", key.name),
                None => "it is a hint for a gang, and the pod is in none".to_owned(),
            };
            ignored.extend(directives.hints.keys().map(|key| Text::from(format!("{key} has no effect: {why}"))));
        }
        let mut seen = Set::default();
        ignored.retain(|message| seen.insert(message.clone()));
        ignored
    }

    /// For a pod that has come or changed. A member's warnings wait for its PodGroup.
    pub(super) fn warn_of_pod(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = self.pod(uid);
        let is_new = self.is_synced() && pod.ours && pod.info.node.is_none() && pod.info.is_live();
        if !is_new || self.owners.directives_of(&pod.info).next().is_none() {
            return;
        }
        if let Some(key) = pod.gang().cloned() {
            self.gang_mut(&key).unwarned.insert(uid.clone());
        } else if pod.is_ordinary() {
            self.warn(out, uid);
        }
    }

    pub(super) fn warn_of_members(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = self.gang_mut(key);
        if gang.unwarned.is_empty() || gang.spec().is_none() || gang.implicit.is_wanted() {
            return;
        }
        for uid in std::mem::take(&mut gang.unwarned) {
            if self.gang(key).members().contains_key(&uid) {
                self.warn(out, &uid);
            }
        }
    }

    /// Once after a PodGroup has come or changed. Another project's is left alone until it has a member of Muster's.
    pub(super) fn warn_of_group(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = self.gang(key);
        if !gang.run.is_unwarned || key.api != POD_GROUP_API && gang.pending().is_empty() {
            return;
        }
        self.gang_mut(key).run.is_unwarned = false;
        let gang = self.gang(key);
        let Some(group) = gang.group.as_ref().filter(|group| group.implicit.is_none() && !key.is_stand_in()) else {
            return;
        };
        let named = gang.spec().and_then(|spec| Some((spec.queue.as_ref()?, spec.queue_is_optional)));
        let other = named.filter(|(name, _)| **name != gang.effective.queue);
        let other =
            other.map(|(name, is_optional)| self.why_not_in(name, is_optional, Some(&gang.effective.queue), true));
        for message in group.ignored.iter().chain(&other) {
            self.notify(out, key, Reason::IGNORED, message.to_string());
        }
    }

    fn why_not_in(&self, named: &Text, is_optional: bool, queue: Option<&Text>, is_gang: bool) -> Text {
        let (subject, place) =
            (if is_gang { "the gang" } else { "the pod" }, queue.map(|name| format!("Queue {name}")));
        let place = place.unwrap_or_else(|| "no queue".to_owned());
        match self.counts_as_queue(named, is_optional) {
            true => format!("the queue name {named} has no effect: {subject} is in {place}"),
            false => {
                format!("the queue name {named} has no effect, as there is no such Queue: {subject} is in {place}")
            }
        }
        .into()
    }

    fn warn(&mut self, out: &mut Outbox, uid: &Uid) {
        let (info, messages) = (self.pod(uid).info.clone(), self.ignored_directives(self.pod(uid)));
        for message in messages {
            let whose = info.controller().map_or(uid, |owner| &owner.uid);
            if self.warned.0.insert(FxBuildHasher.hash_one((whose, &message))) {
                out.emit(Effect::Warn { pod: info.id.clone(), reason: Reason::Ignored(message) });
                out.sweep_soon(self.now);
            }
        }
    }
}
