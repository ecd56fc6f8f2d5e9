//! One attempt to start a gang: hold, gather proofs, confirm, bind. Or give the room back.

use chrono::TimeDelta;

use super::admission::Placement;
use super::pods::{Pod, Seat, SeatState};
use super::{Confirmation, Core, Effect, Outcome};
use crate::scheduling::Reason;
use crate::scheduling::gang::{Attempt, Stage, Standing};
use crate::scheduling::model::{GangKey, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::planner::matches_all;

/// The first wait before members that have not come are woken again. It doubles each time.
const NUDGE: TimeDelta = TimeDelta::seconds(2);

/// The least time that a half-bound gang gets to finish, when its deadline passed while Muster was away.
const LAST_CHANCE: TimeDelta = TimeDelta::seconds(15);

impl Core {
    pub(super) fn begin_attempt(&mut self, key: &GangKey, placement: Placement, spare_only: bool) {
        let serial = self.next_serial();
        let (now, gang) = (self.now, &self.gangs[key]);
        let Some(spec) = gang.spec().filter(|_| !placement.is_empty()) else { return };
        let deadline = match self.release_deadline(gang) {
            Some(deadline) => deadline.max(now + LAST_CHANCE.min(spec.max_schedule_time)),
            None => now + spec.max_schedule_time,
        };
        let run = &mut self.gang_mut(key).run;
        let earlier = run.newest_stamp.max(run.history.committed).max(run.history.closed);
        run.history.started = Some(now);
        run.attempt = Some(Attempt {
            id: now.timestamp_millis().max(earlier + 1),
            serial,
            deadline,
            slots: Set::default(),
            size: 0,
            stage: Stage::Gathering,
            spare_only,
            shaken: false,
            refusal: None,
            steered: Time::default(),
            nudge: (now + NUDGE, NUDGE),
        });
        if self.pods[&placement[0].0].info.storage.is_some() {
            self.unsteered.insert((serial, key.clone()));
        }
        self.seat_members(key, &placement);
    }

    pub(super) fn attempt_mut(&mut self, key: &GangKey) -> Option<&mut Attempt> {
        self.gangs.get_mut(key)?.run.attempt.as_mut()
    }

    pub(super) fn slots(&self, key: &GangKey) -> impl Iterator<Item = (&Uid, &Pod)> {
        let slots = self.gangs[key].run.attempt.iter().flat_map(|attempt| &attempt.slots);
        slots.map(|uid| (uid, &*self.pods[uid]))
    }

    fn slot_uids(&self, key: &GangKey) -> Vec<Uid> {
        self.slots(key).map(|(uid, _)| uid.clone()).collect()
    }

    /// Makes the attempt's holds those of `placement`. A member that stays on its node keeps its proof.
    fn seat_members(&mut self, key: &GangKey, placement: &Placement) {
        let planned: Set<Uid> = placement.iter().map(|(uid, _)| uid.clone()).collect();
        for uid in self.slot_uids(key).iter().filter(|uid| !planned.contains(uid)) {
            self.unseat(uid, "the gang was planned again without this member");
            self.sync(uid, None);
        }
        // A hold's lease depends on its being a slot.
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.slots.clone_from(&planned));
        for (uid, node) in placement {
            let follows = self.follows_a_sibling(&self.pods[uid].info, placement);
            if self.pods[uid].seat.as_ref().is_some_and(|seat| seat.node != *node) {
                self.reply(uid, Err("the gang was planned again, with this member on another node".to_owned()));
                self.pod_mut(uid).seat = None;
            }
            let seat = self.pod_mut(uid).seat.get_or_insert(Seat::new(*node, SeatState::Held));
            (seat.state, seat.follows) = (SeatState::Held, follows);
            self.sidelined.remove(uid);
            self.sync(uid, None);
        }
        let unmodelled = self.unmodelled(placement.iter().map(|(uid, _)| uid));
        let gang = self.gang_mut(key);
        if !(gang.run.dry_runs && matches!(gang.reason, Some(Reason::BindRefused(_)))) {
            gang.reason = Some(Reason::Starting { needed: placement.len(), unmodelled });
        }
        if let Some(attempt) = &mut gang.run.attempt {
            attempt.size = attempt.size.max(planned.len());
            (attempt.stage, attempt.shaken) = (Stage::Gathering, false);
        }
        self.wake_slots(key, true);
    }

    fn unmodelled<'a>(&self, members: impl Iterator<Item = &'a Uid>) -> Option<Text> {
        members.filter_map(|uid| self.pods[uid].info.shape.unmodelled.clone()).min()
    }

    /// Planned later than a sibling that it needs beside it. Anything unmodelled still needs kube-scheduler's proof.
    fn follows_a_sibling(&self, pod: &PodInfo, placement: &Placement) -> bool {
        let spec = &pod.shape.affinity;
        !spec.is_empty()
            && pod.shape.unmodelled.is_none()
            && !matches_all(&self.ledger, spec, pod)
            && placement[0].0 != pod.id.uid
            && placement.iter().any(|(uid, _)| matches_all(&self.ledger, spec, &self.pods[uid].info))
    }

    pub(super) fn may_bind_directly(&self, pod: &Pod) -> bool {
        self.settings.direct_binding && pod.info.shape.is_plain()
    }

    /// Either kube-scheduler has sent its bind, or it has accepted the node for this plain shape.
    fn is_proved(&self, pod: &Pod) -> bool {
        let vouched = |seat: &Seat| self.vouchers.covers(&pod.info.shape, seat.node, self.now);
        pod.call.is_some() || self.may_bind_directly(pod) && !pod.info.gated && pod.seat.as_ref().is_some_and(vouched)
    }

    fn holds_up_the_commit(&self, pod: &Pod) -> bool {
        !self.is_proved(pod) && !pod.seat.as_ref().is_some_and(|seat| seat.follows)
    }

    /// Wakes the members that lack proof. If `sparingly`, only one of each plain shape, whose call may prove the rest.
    pub(super) fn wake_slots(&mut self, key: &GangKey, sparingly: bool) {
        let mut shapes = Set::default();
        let mut sleepers = Vec::new();
        for (uid, pod) in self.slots(key).filter(|(_, pod)| !self.is_proved(pod)) {
            let first = !self.may_bind_directly(pod) || shapes.insert(pod.info.shape.clone());
            if first || !sparingly || pod.info.gated {
                sleepers.push(uid.clone());
            }
        }
        shapes.iter().for_each(|shape| self.vouchers.await_more(shape, key));
        sleepers.iter().for_each(|uid| self.wake(uid));
    }

    /// Moves an attempt on as far as it can go now, or ends it.
    pub(super) fn advance(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some(attempt) = &gang.run.attempt else { return };
        if attempt.slots.is_empty() && !attempt.shaken {
            return self.end_attempt(key, Outcome::Bound, "");
        }
        if attempt.refusal.is_some() || attempt.deadline <= self.now {
            // A Binding in flight may yet complete the quorum, or add a member to release.
            if !self.slots(key).any(|(_, pod)| pod.state() == Some(SeatState::Sent)) {
                self.fail_attempt(key);
            }
            return;
        }
        let checked = attempt.shaken;
        if checked && (gang.count(Standing::Flying) > 0 || !self.replan(key)) {
            return;
        }
        let gathering = self.attempt_mut(key).is_some_and(|attempt| attempt.stage == Stage::Gathering);
        if gathering
            && !self.stale
            && !self.winding_down
            && !self.slots(key).any(|(_, pod)| self.holds_up_the_commit(pod))
        {
            // Rules between pods can be broken from any node, not only from one with a hold.
            let exposed = !self.ledger.anti_affinity_terms().is_empty()
                || self.slots(key).any(|(_, pod)| pod.info.shape.has_peers());
            if exposed && !checked {
                self.attempt_mut(key).into_iter().for_each(|attempt| attempt.shaken = true);
                return self.advance(key);
            }
            self.confirm(key);
        }
        self.nudge(key);
    }

    /// Plans again, keeping each member where it is if it can stay. Returns whether the attempt goes on.
    fn replan(&mut self, key: &GangKey) -> bool {
        for uid in self.slot_uids(key) {
            self.ledger.set_allocation(&uid, None);
        }
        let gang = &self.gangs[key];
        let spare_only = gang.bound() == 0 && gang.run.attempt.as_ref().is_some_and(|attempt| attempt.spare_only);
        match self.place(key, spare_only, false) {
            Ok(placement) if placement.is_empty() => {
                self.end_attempt(key, Outcome::Bound, "the quorum no longer needs it")
            }
            Ok(placement) => {
                self.seat_members(key, &placement);
                return true;
            }
            Err(refusal) => self.end_attempt(key, Outcome::Abandoned, &refusal.reason.to_string()),
        }
        false
    }

    fn confirm(&mut self, key: &GangKey) {
        let ticket = self.next_serial();
        let rehearsed = self.slots(key).filter(|(_, pod)| self.gangs[key].run.dry_runs && !pod.info.gated);
        let binding = |pod: &Pod| Some((pod.info.id.clone(), self.ledger.node(pod.seat.as_ref()?.node).name.clone()));
        let dry_runs = rehearsed.filter_map(|(_, pod)| binding(pod)).collect();
        self.effects.push(Effect::Confirm { gang: key.clone(), ticket, dry_runs });
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.stage = Stage::Confirming(ticket));
    }

    pub(super) fn on_confirmed(&mut self, key: &GangKey, ticket: u64, result: Confirmation) {
        let Some(gang) = self.gangs.get(key) else { return };
        let asked = gang.run.attempt.as_ref().is_some_and(|attempt| attempt.stage == Stage::Confirming(ticket));
        let asker = |uid: &&Uid| self.pods[uid].state() == Some(SeatState::Confirming(ticket));
        let loner = (!asked).then(|| gang.pending().iter().find(asker).cloned()).flatten();
        if !asked && loner.is_none() {
            // The answer may be older than what the watch has shown since.
            return;
        }
        match (&result, gang.group.as_ref()) {
            (Confirmation::Read(Some(group)), _) => self.on_group((**group).clone()),
            (Confirmation::Read(None), Some(group)) => self.on_group_gone(key, &group.uid.clone()),
            _ => {}
        }
        if let Some(uid) = loner {
            return self.bind_alone_if_confirmed(key, &uid, matches!(result, Confirmation::Read(_)));
        }
        self.touch(key);
        let proved =
            !self.stale && !self.winding_down && !self.slots(key).any(|(_, pod)| self.holds_up_the_commit(pod));
        let now = self.now;
        let Some(attempt) = self.attempt_mut(key) else { return };
        match result {
            Confirmation::Refused(why) => attempt.refusal = Some(why),
            // The next nudge asks again.
            Confirmation::Unavailable => (attempt.stage, attempt.nudge.0) = (Stage::Confirming(0), now + NUDGE / 4),
            Confirmation::Read(_) if proved && !attempt.shaken => self.commit(key),
            Confirmation::Read(_) => attempt.stage = Stage::Gathering,
        }
    }

    fn commit(&mut self, key: &GangKey) {
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.stage = Stage::Binding);
        let proved = self.slots(key).filter(|(_, pod)| self.is_proved(pod));
        let mut proved: Vec<(&Uid, &Pod)> = proved.collect();
        // kube-scheduler works from the oldest, so starting from the newest keeps out of its way.
        proved.sort_unstable_by_key(|(_, pod)| {
            std::cmp::Reverse((pod.call.is_some(), pod.info.created, &pod.info.id.name))
        });
        let proved: Vec<Uid> = proved.into_iter().map(|(uid, _)| uid.clone()).collect();
        proved.iter().for_each(|uid| self.queue_bind(uid));
    }

    /// A wake can be lost in a race with kube-scheduler setting the pod aside, so it is repeated.
    fn nudge(&mut self, key: &GangKey) {
        let now = self.now;
        let Some(attempt) = self.attempt_mut(key).filter(|attempt| attempt.nudge.0 <= now) else { return };
        let wait = attempt.nudge.1 * 2;
        attempt.nudge = (now + wait, wait);
        if attempt.stage == Stage::Confirming(0) {
            attempt.stage = Stage::Gathering;
            return self.touch(key);
        }
        // While kube-scheduler works through other gangs, these members are most likely just further back in its queue.
        if wait <= NUDGE * 4
            && now - self.last_steered < NUDGE / 4
            && self.slots(key).all(|(_, pod)| pod.call.is_none())
        {
            return;
        }
        let absent = |pod: &Pod| pod.seat.as_ref().is_some_and(|seat| !seat.offered && seat.state == SeatState::Held);
        let absentees: Vec<Uid> = self.slots(key).filter(|(_, pod)| absent(pod)).map(|(uid, _)| uid.clone()).collect();
        let mut crowded_out = false;
        for uid in &absentees {
            let pod = self.pod_mut(uid);
            pod.parked |= pod.info.unschedulable;
            crowded_out |= pod.info.unschedulable && pod.info.shape.unmodelled.is_some();
        }
        self.wake_slots(key, false);
        // A member tied to one node, as by a local volume, never reaches filter while a sibling is assumed there.
        if crowded_out && wait == NUDGE * 4 {
            for uid in self.slot_uids(key) {
                self.turn_away(&uid, "stepping aside for a member that found no node");
            }
        }
    }

    /// Ends an open call for a member that is still only held. kube-scheduler will bring the pod again.
    pub(super) fn turn_away(&mut self, uid: &Uid, why: &str) {
        let pod = self.pod_mut(uid);
        if let Some(seat) = pod.seat.as_mut().filter(|seat| seat.state == SeatState::Held && pod.call.is_some()) {
            seat.offered = false;
            self.reply(uid, Err(why.to_owned()));
        }
    }

    fn fail_attempt(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let (Some(attempt), Some(spec)) = (&gang.run.attempt, gang.spec()) else { return };
        let absent = self
            .slots(key)
            .filter(|(_, pod)| !self.is_proved(pod) || pod.seat.as_ref().is_some_and(|seat| seat.sends > 0));
        let absent: Vec<Uid> = absent.map(|(uid, _)| uid.clone()).collect();
        let (outcome, reason) = match &attempt.refusal {
            Some(why) => (Outcome::Refused, Reason::BindRefused(why.clone())),
            None => {
                let (ready, unmodelled) = (attempt.size - absent.len(), self.unmodelled(absent.iter()));
                (
                    Outcome::Expired,
                    Reason::TimedOut { ready, needed: attempt.size, limit: spec.max_schedule_time, unmodelled },
                )
            }
        };
        if outcome == Outcome::Expired {
            absent.iter().for_each(|uid| self.pod_mut(uid).evidence.get_or_insert_default().no_show = true);
        }
        let why = reason.to_string();
        self.end_attempt(key, outcome, &why);
        self.release_provisional(key, &why);
        self.back_off(key);
        let gang = self.gang_mut(key);
        gang.run.dry_runs |= outcome == Outcome::Refused;
        gang.reason = Some(reason);
    }

    /// 2 s, doubling up to 64 s.
    pub(super) fn back_off(&mut self, key: &GangKey) {
        let now = self.now;
        let run = &mut self.gang_mut(key).run;
        run.backoff = Some(now + TimeDelta::seconds(2 << run.setbacks.min(5)));
        run.setbacks += 1;
    }

    /// Gives back the holds, except where a Binding may have been applied.
    pub(super) fn end_attempt(&mut self, key: &GangKey, outcome: Outcome, why: &str) {
        let now = self.now;
        let run = &mut self.gang_mut(key).run;
        let Some(attempt) = run.attempt.take() else { return };
        let waited = now - run.ready_since.unwrap_or(now);
        if outcome == Outcome::Bound {
            (run.setbacks, run.evictions, run.dry_runs, run.ready_since) = (0, 0, false, None);
        }
        self.unsteered.remove(&(attempt.serial, key.clone()));
        for uid in &attempt.slots {
            if !self.pods[uid].seat.as_ref().is_some_and(Seat::is_committed) {
                self.unseat(uid, why);
            }
            self.sync(uid, None);
        }
        self.effects.push(Effect::Attempted { gang: key.clone(), queue: self.queue_label(key), outcome, waited });
    }
}
