//! PodGroups coming, changing and going, and the implicit ones that Muster makes from annotations.

use super::pods::{REWRITE, SeatState};
use super::{Core, Effect, Outcome};
use crate::scheduling::gang::{Loss, Run};
use crate::scheduling::model::{
    GangKey, GroupDraft, GroupInfo, History, Phase, PodPhase, PriorityClass, Text, Time, Uid,
};
use crate::scheduling::outlook::Estimate;

impl Core {
    pub(super) fn on_group(&mut self, group: GroupInfo) {
        let key = group.key.clone();
        if let Some(old) = self.gangs.get(&key).and_then(|gang| gang.group.as_ref()) {
            // A confirming read can overtake the watch.
            if old.uid == group.uid && old.generation > group.generation {
                return;
            }
            if old.uid != group.uid {
                self.on_group_gone(&key, &old.uid.clone());
            }
        }
        let gang = self.gangs.entry(key.clone()).or_default();
        let old = gang.group.as_ref();
        let new_spec = old.is_none_or(|old| old.spec != group.spec);
        let matters = new_spec || old.is_some_and(|old| old.outcome != group.outcome || old.implicit != group.implicit);
        gang.group = Some(group);
        if new_spec {
            (gang.run.backoff, gang.run.evictions) = (None, 0);
            gang.run.attempt.iter_mut().for_each(|attempt| attempt.shaken = true);
        }
        if matters {
            gang.redeclare_at = None;
            self.touch(&key);
        }
        self.changed.insert(key);
    }

    pub(super) fn on_group_gone(&mut self, key: &GangKey, uid: &Uid) {
        if self.gangs.get(key).and_then(|gang| gang.group.as_ref()).is_none_or(|group| group.uid != *uid) {
            return;
        }
        self.end_attempt(key, Outcome::Abandoned, "the PodGroup was deleted");
        self.forget_loss(key);
        self.dequeue(key);
        let gang = self.gang_mut(key);
        gang.group = None;
        gang.run = Run::default();
        gang.redeclare_at = None;
        let pending: Vec<Uid> = gang.pending().iter().cloned().collect();
        // A read that was sent before the deletion would bring the group back.
        for uid in &pending {
            if matches!(self.pods[uid].state(), Some(SeatState::Confirming(_))) {
                self.unseat(uid, "the PodGroup was deleted");
                self.sync(uid, None);
            }
        }
        // Members that ask for an implicit group ask again.
        pending.iter().for_each(|uid| self.resolve(uid));
        self.touch(key);
        self.sweep_soon();
    }

    pub(super) fn on_priority_class(&mut self, name: Text, value: Option<PriorityClass>) {
        for (key, gang) in &self.gangs {
            if gang.spec().is_some_and(|spec| spec.priority_class.as_ref() == Some(&name)) {
                self.dirty.insert(key.clone());
            }
        }
        match value {
            Some(value) => self.priority_classes.insert(name, value),
            None => self.priority_classes.remove(&name),
        };
    }

    /// Picks up where an earlier process left a group, from its status and its members.
    pub(super) fn restore(&mut self, key: &GangKey) {
        // Gangs of the same second keep their stored order, ahead of any that arrive later.
        let arrival = u64::from(u32::MAX) + self.next_serial();
        let Some(gang) = self.gangs.get_mut(key).filter(|gang| !gang.run.restored) else { return };
        let Some(stored) = gang.group.as_ref().map(|group| group.stored.clone()) else { return };
        gang.run = Run {
            restored: true,
            history: stored.history,
            dry_runs: stored.bind_refused,
            arrival: stored.position.map_or(arrival, u64::from),
            position: stored.position,
            estimate: stored.estimate.map(Estimate::At),
            ..Run::default()
        };
        let mut found = History::default();
        let mut newest = 0;
        for pod in gang.members().keys().map(|uid| &self.pods[uid].info) {
            newest = newest.max(gang.stamp_of(pod).unwrap_or(0));
            match pod.phase {
                _ if pod.terminating || !gang.is_current(pod) => {}
                PodPhase::Succeeded => {
                    *found.successes.entry((pod.controller_uid(), pod.role.clone())).or_default() += 1
                }
                PodPhase::Failed => found.failures += 1,
                PodPhase::Pending | PodPhase::Running => {}
            }
        }
        let run = &mut gang.run;
        run.newest_stamp = newest;
        run.member_failed = stored.phase == Some(Phase::Failed) || found.failures > run.history.failures;
        run.history.failures = run.history.failures.max(found.failures);
        for (whose, count) in found.successes {
            let stored = run.history.successes.entry(whose).or_default();
            *stored = count.max(*stored);
        }
        if run.history.committed > 0 && stored.phase != Some(Phase::Pending) {
            // The review forgets this at once if the quorum stands.
            run.loss = Some(Loss { since: self.now, places: Vec::new() });
        }
    }

    /// Adds one member's view of its implicit PodGroup. The newest member's wins, as in a rolling update.
    pub(super) fn want_group(&mut self, key: &GangKey, mut draft: GroupDraft, created: Time) {
        let gang = self.gang_mut(key);
        let known = gang.wanted.take().or_else(|| gang.group.as_ref()?.implicit.clone());
        if let Some(known) = known {
            draft.owners.extend(known.owners);
            draft.owners.sort();
            draft.owners.dedup_by(|one, other| one.uid == other.uid);
            if gang.newest_declarer > Some(created) {
                draft = GroupDraft { owners: draft.owners, ..known };
            }
        }
        gang.newest_declarer = gang.newest_declarer.max(Some(created));
        gang.wanted = Some(draft);
    }

    /// Creates, changes or deletes a gang's implicit PodGroup, and asks again until the watch shows it done.
    pub(super) fn maintain_implicit(&mut self, key: &GangKey) {
        let now = self.now;
        let gang = self.gang_mut(key);
        let abandoned = gang.members().is_empty();
        let existing = gang.group.as_ref().map(|group| group.uid.clone());
        let implicit = gang.group.as_ref().and_then(|group| group.implicit.as_ref());
        // A PodGroup that someone wrote is theirs.
        if abandoned || existing.is_some() && (implicit.is_none() || implicit == gang.wanted.as_ref()) {
            gang.wanted = None;
        }
        let effect = match (&gang.wanted, existing) {
            (Some(draft), existing) => Effect::Declare { gang: key.clone(), existing, draft: draft.clone() },
            (None, Some(uid)) if abandoned && implicit.is_some_and(|draft| draft.owners.is_empty()) => {
                Effect::Retire { gang: key.clone(), uid }
            }
            _ => return gang.redeclare_at = None,
        };
        if gang.redeclare_at.is_none_or(|at| at <= now) {
            gang.redeclare_at = Some(now + REWRITE);
            self.effects.push(effect);
        }
    }
}
