//! PodGroups coming, changing and going, and the run that each gang is in.

use super::gang::{Backoff, Loss, Run};
use super::turn::{PATIENCE, Seniority};
use super::{BindState, Change, ClusterState, Gang, Nomination, Wait};
use crate::scheduling::lookahead::Estimate;
use crate::scheduling::messages::Disruption;
use crate::scheduling::model::{GangKey, GroupInfo, History, Order, Phase, PodPhase, Set, Text, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::Reason;

impl ClusterState {
    pub fn group(&self, key: &GangKey) -> Option<&GroupInfo> {
        self.gangs.get(key)?.group.as_ref()
    }

    /// Records a PodGroup. An earlier one of the same name must have been removed.
    pub fn put_group(&mut self, out: &mut Outbox, mut group: GroupInfo) {
        if let Ok(spec) = &mut group.spec {
            spec.max_schedule_time = spec.max_schedule_time.min(self.max_schedule_time);
        }
        let key = group.key.clone();
        let gang = self.gangs.entry(key.clone()).or_default();
        let old = gang.group.as_ref();
        // A confirming read can overtake the watch.
        if old.is_some_and(|old| old.generation > group.generation) {
            return;
        }
        let group = self.referents.complete_group(group);
        let has_new_spec = old.is_none_or(|old| old.spec != group.spec);
        let needs_review =
            has_new_spec || old.is_some_and(|old| old.outcome != group.outcome || old.implicit != group.implicit);
        let is_unwarned = has_new_spec || old.is_some_and(|old| old.ignored != group.ignored);
        self.standstills.follow_group(&key, old, Some(&group));
        gang.group = Some(group);
        gang.run.is_unwarned |= is_unwarned && self.synced_at.is_some();
        if has_new_spec {
            gang.run.backoff.until = None;
            gang.run.wait.preemptions = 0;
            gang.run.wholeness.forget();
            gang.require_replan();
        }
        if needs_review || is_unwarned {
            gang.implicit.group_changed();
            out.mark_dirty(&key);
        }
        out.mark_changed(&key);
    }

    /// Forgets a gang's PodGroup and its run. The gang must hold no room any more.
    pub fn remove_group(&mut self, out: &mut Outbox, key: &GangKey) {
        self.referents.forget_group(key);
        self.standstills.follow_group(key, self.gangs[key].group.as_ref(), None);
        let gang = self.gang_mut(key);
        debug_assert!(gang.run.attempt.is_none() && gang.run.loss.is_none() && gang.run.nomination.is_none());
        gang.group = None;
        gang.run = Run::default();
        gang.implicit.group_changed();
        let pending: Vec<Uid> = gang.pending().iter().cloned().collect();
        for uid in &pending {
            // The answer to a read that was sent before the deletion would bring the group back.
            if matches!(self.pods[uid].bind_state(), Some(BindState::Confirming(_))) {
                self.unassign(out, uid, "the PodGroup was deleted");
            }
        }
        // Members that ask for an implicit group ask again.
        pending.iter().for_each(|uid| self.resolve_membership(out, uid));
        out.mark_dirty(key);
        out.sweep_soon(self.now);
    }

    /// Brings what follows from a gang's PodGroup up to date: the implicit PodGroup, the run and the members' charges.
    pub fn follow_group(&mut self, out: &mut Outbox, key: &GangKey) {
        self.follow_implicit_group(out, key);
        self.restore_run(out, key);
        self.forget_lapsed_age(key);
        self.update_tenure(key);
        self.elect_queue_namer(key, None);
        self.follow_hold(key, None);
        self.update_effective_spec(out, key);
        self.warn_of_members(out, key);
        self.warn_of_group(out, key);
    }

    /// A gang that keeps places for its successor keeps its PodGroup too.
    pub(super) fn follow_implicit_group(&mut self, out: &mut Outbox, key: &GangKey) {
        let (now, has_successors) = (self.now, self.successions.includes(key));
        let gang = self.gang_mut(key);
        let is_in_use = !gang.members().is_empty() || has_successors && gang.run.loss.is_some();
        if let Some(request) = gang.implicit.next_request(key, gang.group.as_ref(), is_in_use, now) {
            out.emit(request);
        }
    }

    /// Forgets a gang that has neither a PodGroup nor members.
    pub fn remove_gang_if_empty(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        if gang.group.is_none() && gang.members().is_empty() {
            self.gangs.remove(key);
            self.successions.forget(key);
            self.changes.push(Change::GangGone(key.clone()));
        }
    }

    /// Picks up where an earlier process left a group, from its status and its members. It happens once per PodGroup.
    pub fn restore_run(&mut self, out: &mut Outbox, key: &GangKey) {
        // Gangs of the same second keep their stored order, ahead of any that arrive later.
        let arrival = u64::from(u32::MAX) + out.next_serial();
        let Some(gang) = self.gangs.get_mut(key).filter(|gang| !gang.run.restored) else { return };
        let Some((stored, created)) = gang.group.as_ref().map(|it| (it.stored.clone(), it.created)) else { return };
        // A release that stored no age ordered its queue by creation.
        let since = stored.waiting_since.or(stored.position.map(|_| created));
        gang.run = Run {
            restored: true,
            history: stored.history,
            backoff: Backoff { needs_dry_run: stored.bind_refused, ..Backoff::default() },
            wait: Wait {
                arrival: stored.position.map_or(arrival, u64::from),
                seniority: since.map(|since| Seniority::restored(since.max(created), self.now)),
                position: stored.position,
                estimate: stored.estimate.map(Estimate::At),
                ..Wait::default()
            },
            is_unwarned: gang.run.is_unwarned,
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
            run.loss = Some(Loss::new(self.now));
        }
    }

    /// When new members find none of the earlier ones bound, a new run begins. Only their own controllers' successes
    /// carry over, and those of ownerless pods until the group has finished.
    pub fn close_finished_run(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some(spec) = gang.spec().filter(|_| !gang.run.history.successes.is_empty()) else { return };
        let pod = |uid| &self.pods[uid].info;
        if gang.bound_members().any(|uid| !gang.is_provisional(pod(uid))) {
            return;
        }
        // A stage may succeed before the next exists.
        if gang.has_later_members() && gang.run.newest_stamp > gang.run.history.committed {
            return;
        }
        let mut present: Set<Option<Uid>> = gang.live_members().map(|uid| pod(uid).controller_uid()).collect();
        if present.is_empty() {
            return;
        }
        if gang.all_successes() >= spec.min_member {
            present.remove(&None);
        }
        let ended = gang.members().keys().map(pod).filter(|pod| pod.has_ended());
        let closed = ended.map(|pod| gang.stamp_of(pod).unwrap_or(pod.created.timestamp_millis())).max();
        let run = &mut self.gang_mut(key).run;
        let before = run.history.successes.len();
        run.history.successes.retain(|(controller, _), _| present.contains(controller));
        if run.history.successes.len() < before {
            run.history.closed = run.history.closed.max(closed.unwrap_or(0));
            run.history.failures = 0;
            run.wholeness.forget();
            run.member_failed = false;
        }
    }

    /// The quorum stands, so no bound member is provisional any more, and no lost one is waited for.
    /// An attempt that has bound only some of an optional replica is not over yet.
    pub fn record_quorum(&mut self, key: &GangKey) {
        let is_settled = self.parts_of(self.gang(key)).is_none_or(|parts| parts.are_settled());
        let gang = self.gang_mut(key);
        gang.tenure.note_quorum();
        let run = &mut gang.run;
        run.history.committed = run.history.committed.max(if is_settled { run.newest_stamp } else { 0 }).max(1);
        run.member_failed = false;
        self.forget_loss(key);
    }

    /// Says whether a gang that starts from nothing does so in reserved room.
    pub fn set_backfilled(&mut self, key: &GangKey, backfilled: bool) {
        let gang = self.gang_mut(key);
        if gang.bound() == 0 {
            gang.run.history.backfilled = backfilled;
        }
    }

    /// Returns whether the reason has changed.
    pub fn set_reason(&mut self, key: &GangKey, reason: Option<Reason>) -> bool {
        let gang = self.gang_mut(key);
        let changed = gang.reason != reason;
        gang.reason = reason;
        changed
    }

    /// Begins the eviction of a whole gang, or with `None` records that its last member has been deleted.
    pub fn set_evicting(&mut self, key: &GangKey, why: Option<Disruption>) {
        let gang = self.gang_mut(key);
        if let Some(why) = &why {
            gang.run.wait.evicted = Some(why.message.clone());
        }
        gang.evicting = why;
    }

    pub fn wait_mut(&mut self, key: &GangKey) -> &mut Wait {
        &mut self.gang_mut(key).run.wait
    }

    pub fn backoff_mut(&mut self, key: &GangKey) -> &mut Backoff {
        &mut self.gang_mut(key).run.backoff
    }

    /// When time alone next calls for a review of the gang. `is_queued` says whether it is in the backlog.
    pub fn next_review(&self, key: &GangKey, is_queued: bool) -> Option<Time> {
        let gang = self.find_gang(key)?;
        let run = &gang.run;
        let by_stage = match &run.attempt {
            Some(attempt) => [Some(attempt.deadline()), Some(attempt.retry_at)],
            None => [run.backoff.until, self.quorum(key).release_deadline()],
        };
        let others = [
            gang.implicit.retry_at(),
            run.wait.seniority.as_ref().and_then(|seniority| seniority.lapses),
            run.wait
                .seniority
                .as_ref()
                .filter(|_| gang.effective.order == Order::ShortestFirst)
                .map(|it| it.since + PATIENCE),
            run.loss.as_ref().map(|loss| loss.grace_ends),
            run.loss.as_ref().map(|loss| loss.kept_until),
            run.nomination.as_ref().map(Nomination::deadline),
            self.grant_ends(key),
            self.stage_deadline(key),
        ];
        // A gang that waits may fit once the nodes that kube-scheduler refused are no longer avoided.
        let waiting = gang.pending().iter().take_while(|_| is_queued);
        let evidence = waiting.filter_map(|uid| Some(self.pods[uid].evidence.as_ref()?.refused.as_ref()?.1));
        by_stage.into_iter().chain(others).flatten().chain(evidence).filter(|at| *at > self.now).min()
    }

    /// The gang's queue as a metric's label. It is empty unless the queue exists, so that users cannot add series.
    pub fn queue_label(&self, gang: &Gang) -> Text {
        let queue = &gang.effective.queue;
        self.ledger.queues().get(queue).map(|_| queue.clone()).unwrap_or_default()
    }
}
