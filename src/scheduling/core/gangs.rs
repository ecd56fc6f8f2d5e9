//! The order of calls for one gang: when its PodGroup changes, when it is reviewed, and when its turn comes.

use super::Core;
use crate::scheduling::admission::{Blocked, Decision};
use crate::scheduling::binding::Progress;
use crate::scheduling::messages::{Confirmation, Outcome};
use crate::scheduling::model::{GangKey, GroupInfo, Text, Uid};
use crate::scheduling::outbox::Timer;
use crate::scheduling::preemption::{self, Precedence};
use crate::scheduling::reason::Reason;
use crate::scheduling::removal;
use crate::scheduling::state::{BindState, ClusterState, Stage};

impl Core {
    pub(super) fn on_group(&mut self, group: GroupInfo) {
        if let Some(old) = self.state.group(&group.key).filter(|old| old.uid != group.uid) {
            self.on_group_gone(&group.key, &old.uid.clone());
        }
        self.state.put_group(&mut self.out, group);
    }

    pub(super) fn on_group_gone(&mut self, key: &GangKey, uid: &Uid) {
        let Self { state, out, admission, .. } = self;
        if state.group(key).is_some_and(|group| group.uid == *uid) {
            state.end_attempt(out, key, Outcome::Abandoned, "the PodGroup was deleted");
            state.forget_loss(key);
            admission.dequeue(state, out, key);
            state.remove_group(out, key);
            self.autoscaling.follow(state, out, key, false);
        }
    }

    /// The live PodGroup has been read, for an attempt or for a member that binds alone.
    pub(super) fn on_confirmed(&mut self, key: &GangKey, ticket: u64, result: Confirmation) {
        let Some(gang) = self.state.find_gang(key) else { return };
        let lone_member = if gang.attempt().is_some_and(|attempt| attempt.stage == Stage::Confirming(ticket)) {
            None
        } else {
            let has_asked = |uid: &&Uid| self.state.pod(uid).bind_state() == Some(BindState::Confirming(ticket));
            // An answer that nobody awaits any more may be older than what the watch has shown since.
            let Some(uid) = gang.pending().iter().find(has_asked) else { return };
            Some(uid.clone())
        };
        match (&result, &gang.group) {
            (Confirmation::Read(Some(group)), _) => self.on_group((**group).clone()),
            (Confirmation::Read(None), Some(group)) => self.on_group_gone(key, &group.uid.clone()),
            _ => {}
        }
        let Self { state, out, binds, .. } = self;
        match lone_member {
            Some(uid) => binds.on_confirmed(state, out, key, &uid, matches!(result, Confirmation::Read(_))),
            None => {
                out.mark_dirty(key);
                self.attempts.on_confirmed(state, &self.fast, binds, key, result);
            }
        }
    }

    /// Decides what a gang does next, after anything about it has changed.
    pub(super) fn review(&mut self, key: &GangKey) {
        let Self { state, out, .. } = self;
        if state.find_gang(key).is_none() {
            return;
        }
        if key.is_stand_in() && state.pod_behind(key).is_none() {
            return self.forget_stand_in(key);
        }
        out.mark_changed(key);
        state.follow_group(out, key);
        let granted = state.review_grant(out, key);
        removal::advance_part_evictions(state, out, key);
        let evicted = removal::advance_eviction(state, out, key).map(Reason::Evicted);
        match evicted.or_else(|| state.quorum(key).schedulable_spec().err()) {
            Some(reason) => self.set_aside(key, reason),
            None if granted.is_some() => self.wait_outside_the_backlog(key, granted),
            None => {
                state.close_finished_run(key);
                state.follow_later_members(out, key);
                if state.is_held(key) {
                    self.hold(key);
                } else {
                    self.advance_attempt(key);
                    self.review_quorum(key);
                }
            }
        }
        if !key.is_stand_in() {
            self.state.follow_extra_members(&mut self.out, key);
        }
        self.admission.track_backfill(&self.state, key);
        self.state.track_running(key);
        self.state.follow_succession(&mut self.out, key);
        self.state.remove_gang_if_empty(key);
        self.schedule_review(key);
    }

    /// Gives a gang in the backlog its try: it takes its holds, or makes room, or waits with a reason.
    pub(super) fn try_start(&mut self, key: &GangKey) {
        match self.admission.try_admit(&mut self.state, &mut self.out, key) {
            Some(Decision::Admit { placement, .. }) if key.is_stand_in() => self.state.grant(&mut self.out, &placement),
            Some(Decision::Admit { placement, .. })
                if !placement.is_empty() && self.state.without_placeholders(&placement).is_empty() =>
            {
                self.state.keep_later_places(key, &placement);
                self.out.mark_dirty(key);
            }
            Some(Decision::Admit { placement, keeps_off }) => {
                for message in self.state.roles_without_members(key) {
                    self.state.notify(&mut self.out, key, Reason::IGNORED, message.to_string());
                }
                self.attempts.begin(&mut self.state, &mut self.out, &mut self.fast, key, &placement, keeps_off);
            }
            Some(Decision::Blocked(blocked)) => {
                let victims = self.make_room(&blocked);
                let kind = |state: &ClusterState| state.gang(key).reason.as_ref().map(std::mem::discriminant);
                let before = kind(&self.state);
                self.admission.mark_unschedulable(&mut self.state, &mut self.out, *blocked, victims);
                if kind(&self.state) != before {
                    self.autoscaling.note_other_reason(&self.state, &mut self.out);
                }
                removal::release_if_overdue(&mut self.state, &mut self.out, key);
                self.schedule_review(key);
            }
            None => {}
        }
        let is_queued = self.admission.backlog().rank_of(key).is_some();
        self.autoscaling.follow(&self.state, &mut self.out, key, is_queued);
    }

    /// Returns whom a blocked gang waits for, if room is being made for it.
    fn make_room(&mut self, blocked: &Blocked) -> Option<Text> {
        let Blocked { rank, behind, budget, .. } = blocked;
        let Self { state, out, admission, preemption, .. } = self;
        let key = &rank.key;
        if let Some(victims) = preemption.awaited_victims(state, key) {
            return Some(victims);
        }
        if !blocked.may_preempt() {
            return None;
        }
        let precedence = Precedence { behind: *behind, overrunners: admission.overrunners(state, blocked) };
        let plan = preemption.plan_for_gang(state, key, rank.priority.0, precedence, *budget)?;
        let victims = preemption::evict_for_gang(state, out, key, plan)?;
        admission.drop_reservation_of(state, out, key);
        Some(victims)
    }

    fn forget_stand_in(&mut self, key: &GangKey) {
        let Self { state, out, admission, .. } = self;
        admission.dequeue(state, out, key);
        state.remove_group(out, key);
        state.remove_gang_if_empty(key);
        self.schedule_review(key);
    }

    /// For a gang that cannot be scheduled at all as it stands.
    fn set_aside(&mut self, key: &GangKey, reason: Reason) {
        self.state.end_attempt(&mut self.out, key, Outcome::Abandoned, &reason.to_string());
        self.state.end_stages(&mut self.out, key);
        let has_ended = matches!(reason, Reason::Evicted(_) | Reason::WorkloadEnded);
        if has_ended || self.state.gang(key).spec().is_none() {
            self.state.forget_loss(key);
        } else if self.state.quorum(key).is_met() {
            self.state.record_quorum(key);
        } else {
            self.state.hold_lost_places(key);
        }
        self.wait_outside_the_backlog(key, Some(reason));
        // A gang whose PodGroup is being made will soon be in the backlog, so it keeps its gates.
        if !self.state.gang(key).implicit.is_wanted() {
            self.gates.lift(&mut self.state, &mut self.out, key);
        }
    }

    fn hold(&mut self, key: &GangKey) {
        self.state.end_attempt(&mut self.out, key, Outcome::Abandoned, "the gang is held");
        self.state.drop_later_places(key);
        self.state.forget_loss(key);
        let reason = self.state.standstill_of(key).unwrap_or(Reason::Held);
        self.wait_outside_the_backlog(key, Some(reason));
        self.state.keep_age(key);
    }

    fn advance_attempt(&mut self, key: &GangKey) {
        let Self { state, out, admission, attempts, fast, .. } = self;
        if attempts.advance(state, out, fast, key, false) == Progress::NeedsReplan
            && state.replan_attempt(out, key, |state| admission.replan(state, key))
        {
            attempts.wake_one_of_each_shape(state, out, fast, key);
            attempts.advance(state, out, fast, key, true);
        }
    }

    /// Puts a gang that lacks members on nodes in the backlog, if it has the pods for them and no attempt.
    fn review_quorum(&mut self, key: &GangKey) {
        let Self { state, out, admission, .. } = self;
        state.review_stages(out, key);
        if state.quorum(key).is_met() {
            state.record_quorum(key);
        } else {
            state.hold_lost_places(key);
        }
        let gang = state.gang(key);
        let Some(spec) = gang.spec().filter(|_| gang.attempt().is_none()) else { return };
        if gang.has_open_bindings() {
            // What to place depends on how those Bindings turn out.
            return admission.dequeue(state, out, key);
        }
        let reason = match state.quorum(key).need(spec) {
            Ok(None) => {
                state.wait_mut(key).seniority = None;
                None
            }
            Err(_) if let Some(reason) = state.standstill_of(key) => Some(reason),
            _ if gang.run.backoff.is_active(state.now())
                && !gang.reason.as_ref().is_some_and(Reason::is_up_to_the_user) =>
            {
                gang.reason.clone()
            }
            Ok(Some(_)) if let Some(reason) = state.awaits_later_members(key) => {
                state.wait_mut(key).seniority = None;
                Some(reason)
            }
            Ok(Some(need)) => return admission.enqueue(state, out, key, &need),
            Err(reason) => Some(reason),
        };
        self.wait_outside_the_backlog(key, reason);
    }

    fn wait_outside_the_backlog(&mut self, key: &GangKey, reason: Option<Reason>) {
        self.admission.dequeue(&mut self.state, &mut self.out, key);
        self.state.set_reason(key, reason);
        self.state.stay_out_of_queue(key);
        // A Binding whose outcome is not known may yet complete the quorum.
        if !self.state.gang(key).has_open_bindings() {
            removal::release_if_overdue(&mut self.state, &mut self.out, key);
        }
    }

    /// Arranges the next review that time alone calls for.
    fn schedule_review(&mut self, key: &GangKey) {
        let is_queued = self.admission.backlog().rank_of(key).is_some();
        self.autoscaling.follow(&self.state, &mut self.out, key, is_queued);
        self.out.set_timer(Timer::Gang(key.clone()), self.state.next_review(key, is_queued));
    }
}
