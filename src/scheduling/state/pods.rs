//! Pods coming, changing and going, and keeping the ledger and each pod's gang in step with them.

use std::sync::Arc;

use chrono::TimeDelta;

use super::gang::Loss;
use super::pod::{Evidence, Removal};
use super::{
    Assignment, BindState, Change, ClusterState, MemberState, Membership, Pod, RemovalStep, charge, reshaping,
};
use crate::scheduling::ledger::{Allocation, AllocationKey, Hold, HoldCause, HoldOwner, NodeId};
use crate::scheduling::messages::{Disruption, Effect};
use crate::scheduling::model::{GangKey, PodInfo, PodPhase, Time, Uid, Workload};
use crate::scheduling::outbox::{Outbox, PodTimer, REWRITE, Timer};
use crate::scheduling::reason::Reason;

/// How long a pod that only a filter call has shown is believed in.
const UNWATCHED: TimeDelta = TimeDelta::seconds(120);

/// How long the watch has to deliver a new pod's workload before it is read directly.
pub(super) const WATCH_LAG: TimeDelta = TimeDelta::milliseconds(250);

impl ClusterState {
    /// The first lists arrive in any order, so membership is worked out again once all are in.
    pub fn set_synced(&mut self, out: &mut Outbox) {
        self.synced_at = Some(self.now);
        let mut uids: Vec<Uid> = self.pods.keys().cloned().collect();
        // Pods that get in line in the same second do so in this order.
        uids.sort_by_cached_key(|uid| {
            let info = Some(&self.pods[uid].info).filter(|info| info.node.is_none())?;
            Some((info.created, info.id.name.len(), info.id.name.clone()))
        });
        uids.iter().for_each(|uid| self.resolve_membership(out, uid));
        uids.iter().for_each(|uid| self.warn_if_bound_without_muster(out, uid));
        uids.iter().for_each(|uid| self.clear_stale_nomination(out, uid));
        for uid in &uids {
            let bound_at = self.pods[uid].info.stamp.as_ref().and_then(|it| Time::from_timestamp_millis(it.attempt));
            bound_at.into_iter().for_each(|at| self.note_failure(out, uid, at));
        }
        self.follow_half_lives();
    }

    /// Records a pod from the watch. Returns whether that changed anything.
    pub fn put_pod(&mut self, out: &mut Outbox, mut info: PodInfo) -> bool {
        let uid = info.id.uid.clone();
        let ours = self.schedules(&info) || self.pods.get(&uid).is_some_and(|pod| pod.ours);
        if !ours {
            // No Binding of Muster's has replaced what its author wrote.
            (info.stamp, info.bound_ungrouped, info.charged_to) = (None, false, None);
        }
        self.share_parts(&mut info);
        let Some(known) = self.pods.get(&uid) else {
            self.add_pod(out, info, ours, true);
            return true;
        };
        if known.info.credited_to.is_some() {
            (info.credited_to, info.role) = (known.info.credited_to.clone(), known.info.role.clone());
        }
        self.claims.relink(Some(&known.info), Some(&info));
        let fault = self.resolve(&mut info);
        let has_other_fault = self.set_claim_fault(out, &uid, fault);
        let pod = self.pod_mut(&uid);
        if !std::mem::replace(&mut pod.is_watched, true) {
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::Unwatched), None);
        }
        // No edit changes what the Binding recorded, and the watch may be behind that Binding.
        if pod.info.node.is_some() || info.node.is_none() && pod.bind_state() == Some(BindState::Acked) {
            info.stamp.clone_from(&pod.info.stamp);
            info.bound_ungrouped = pod.info.bound_ungrouped;
            info.charged_to.clone_from(&pod.info.charged_to);
        }
        // The ledger shares the pod that is known, so an equal one in its place would be kept twice.
        let changed = *pod.info != info || has_other_fault;
        if changed {
            let old = std::mem::replace(&mut pod.info, Arc::new(info));
            self.after_change(out, &uid, Some(&old));
        }
        changed
    }

    /// Records a pod that a filter call has shown before the watch did. Returns false if it is known to be deleted.
    pub fn put_unwatched_pod(&mut self, out: &mut Outbox, mut info: PodInfo) -> bool {
        if self.tombstones.contains_key(&info.id.uid) {
            return false;
        }
        self.share_parts(&mut info);
        out.set_timer(Timer::Pod(info.id.uid.clone(), PodTimer::Unwatched), self.now + UNWATCHED);
        self.add_pod(out, info, true, false);
        true
    }

    pub fn remove_pod(&mut self, out: &mut Outbox, uid: &Uid) {
        self.tombstones.insert(uid.clone(), self.now);
        out.sweep_soon(self.now);
        let Some(pod) = self.pods.get(uid) else { return };
        let info = pod.info.clone();
        self.drop_assignment(out, uid, "the pod was deleted");
        self.drop_stand_in(out, uid);
        self.leave_gang(out, uid);
        self.owners.unlink_pod(&info);
        self.outsiders.forget(uid);
        let node = self.pods[uid].claims_on.map(|(node, _)| &self.ledger.node(node).name);
        self.claims.note_move(&info, node);
        self.claims.relink(Some(&info), None);
        self.put_allocation(uid, None);
        self.awaiting_room.remove(uid);
        out.clear_pod_timers(uid);
        self.pods.remove(uid);
        self.changes.push(Change::PodGone(info));
    }

    pub fn put_workload(&mut self, out: &mut Outbox, mut workload: Workload) {
        self.set_standstill(out, &workload.id.uid, workload.standstill.take().map(|it| *it));
        if !workload.is_active || workload.rule.is_some() && workload.id.is_operators() {
            self.review_restarts(out);
        }
        for uid in self.owners.put(workload) {
            if self.pods.contains_key(&uid) {
                self.resolve_membership(out, &uid);
            }
        }
    }

    /// Members keep their gang, so that the pods of a deleted Job do not turn ordinary and start alone.
    pub fn remove_workload(&mut self, out: &mut Outbox, workload: &Uid) {
        self.set_standstill(out, workload, None);
        self.review_restarts(out);
        for uid in self.owners.remove(workload) {
            if self.pods.get(&uid).is_some_and(|pod| matches!(pod.membership, Membership::Undecided(_))) {
                self.resolve_membership(out, &uid);
            }
        }
    }

    /// Records that kube-scheduler is working on the pod, which also shows that the pod is ours.
    pub fn note_filter_call(&mut self, out: &mut Outbox, uid: &Uid) {
        if !self.pods[uid].ours {
            self.pod_mut(uid).ours = true;
            self.resolve_membership(out, uid);
            self.sync(out, uid);
        }
        let now = self.now;
        let pod = self.pod_mut(uid);
        pod.unschedulable = false;
        pod.last_tried = Some(now);
        self.awaiting_room.remove(uid);
        self.changes.push(Change::Pod(uid.clone()));
    }

    pub fn evidence_mut(&mut self, uid: &Uid) -> &mut Evidence {
        self.pod_mut(uid).evidence.get_or_insert_default()
    }

    /// Begins a bound pod's removal, or moves it to its next step, and sends the write.
    pub fn set_removal(&mut self, out: &mut Outbox, uid: &Uid, step: RemovalStep, why: Disruption) {
        let now = self.now;
        let pod = self.pod_mut(uid);
        let since = pod.removal.as_ref().map_or(now, |removal| removal.since);
        pod.removal = Some(Box::new(Removal { step, why, since }));
        self.write_removal(out, uid);
        self.sync(out, uid);
    }

    /// Sends the write for a pod's removal. Its timer sends it again until the watch shows it.
    pub fn write_removal(&self, out: &mut Outbox, uid: &Uid) {
        let known = &self.pods[uid];
        let Some(Removal { step, why, .. }) = known.removal.as_deref().cloned().filter(|_| known.info.is_live()) else {
            return;
        };
        let pod = known.info.id.clone();
        match step {
            RemovalStep::Alone(cause) => out.emit(Effect::Release { pod, cause, why }),
            RemovalStep::Mark if known.info.evicted.is_none() => out.emit(Effect::Mark { pod, why }),
            RemovalStep::Mark => {}
            RemovalStep::Delete => out.emit(Effect::Delete { pod, why }),
        }
        out.set_timer(Timer::Pod(uid.clone(), PodTimer::Removal), self.now + REWRITE);
    }

    /// Counts a victim against the disruption budgets that cover it.
    pub fn spend_budgets(&mut self, uid: &Uid) {
        self.budgets.spend(&self.pods[uid].info);
    }

    /// Asks for the pod's workload if that has still not been read, and again until it has.
    pub fn look_up_owner(&self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        if matches!(pod.membership, Membership::Undecided(_))
            && pod.info.is_live()
            && pod.info.node.is_none()
            && let Err(owner) = self.owners.chain_of(&pod.info)
        {
            // A Job's pods all ask at once.
            out.emit_once(Effect::LookUp { namespace: pod.info.id.namespace.clone(), owner: owner.clone() });
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::OwnerLookUp), self.now + REWRITE);
        }
    }

    /// Makes the pod share its shape and strings with other pods that have equal ones.
    fn share_parts(&mut self, info: &mut PodInfo) {
        self.shapes.share(&mut info.shape);
        self.texts.share(&mut info.id.namespace);
        info.directives.iter_mut().for_each(|directives| self.directives.share(directives));
        self.labels.share_or(&mut info.labels, |labels| labels.with_shared_parts(&mut self.texts));
        if let Some(admitted) = info.stamp.as_mut().and_then(|stamp| stamp.admitted.as_mut()) {
            self.admissions.share(admitted);
        }
        let owners =
            info.owners.iter_mut().flat_map(|it| [&mut it.uid.0, &mut it.api_version, &mut it.kind, &mut it.name]);
        for text in owners.chain(&mut info.node).chain(&mut info.role).chain(&mut info.user).chain(&mut info.charged_to)
        {
            self.texts.share(text);
        }
    }

    fn add_pod(&mut self, out: &mut Outbox, mut info: PodInfo, ours: bool, is_watched: bool) {
        let uid = info.id.uid.clone();
        self.claims.relink(None, Some(&info));
        let claim_fault = self.resolve(&mut info).map(Box::new);
        self.pods.insert(uid.clone(), Box::new(Pod { claim_fault, ..Pod::new(info, ours, self.now, is_watched) }));
        self.after_change(out, &uid, None);
    }

    /// `old` is the pod as it was, unless it is new.
    pub(super) fn after_change(&mut self, out: &mut Outbox, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        let pod = &self.pods[uid];
        let (info, assigned) = (pod.info.clone(), pod.assigned_node());
        let is_committed = pod.is_assigned_and(Assignment::is_committed);
        self.repair_condition(out, uid);
        if let Some(node) = &info.node {
            self.answer_call_of_bound_pod(out, uid, node);
            self.drop_assignment(out, uid, "");
        } else if !info.is_live() && !is_committed {
            self.drop_assignment(out, uid, "the pod is being deleted");
        }
        let has_new_marks = |old: &PodInfo| {
            old.node.is_none() && info.node.is_some() && (self.is_marked_otherwise(uid) || self.is_bound_outside(uid))
        };
        let is_named_otherwise = |old: &PodInfo| {
            old.directives != info.directives
                || old.labels != info.labels && info.owners.iter().any(|owner| owner.is_operators() || owner.is_pod())
                || old.user != info.user
                || old.charged_to != info.charged_to
                    && info.charged_to.as_deref().unwrap_or("") != self.pods[uid].queue.as_deref().unwrap_or("")
        };
        if old.is_none_or(|old| {
            old.declared != info.declared || old.owners != info.owners || has_new_marks(old) || is_named_otherwise(old)
        }) {
            if let Some(old) = old {
                self.owners.unlink_pod(old);
            }
            self.resolve_membership(out, uid);
        }
        if old.is_some_and(|old| old.nominated != info.nominated) {
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::NominationCleared), None);
            self.wake_if_nominated(out, uid);
        }
        if self.is_synced() && old.is_some_and(|old| !old.has_ended()) && info.has_ended() {
            self.note_failure(out, uid, self.now);
        }
        if old.is_none_or(|old| old.gone_by != info.gone_by)
            && let Some(gone_by) = info.gone_by
        {
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::GraceEnds), gone_by);
        }
        self.count_ending(uid, old);
        self.sync_from(out, uid, old);

        let newly_bound = info.node.is_some() && old.is_none_or(|old| old.node.is_none());
        if newly_bound && old.is_some() && assigned.is_none() {
            self.warn_if_bound_without_muster(out, uid);
        }
        let is_reshaped = |node| old.is_some_and(|old| reshaping::may_break_plans(&self.ledger, node, old, &info));
        if let Some(node) = self.ledger.allocation(uid).map(|allocation| allocation.node)
            && (newly_bound && assigned != Some(node) || is_reshaped(node))
        {
            self.replan_holders_of(out, node);
        }
    }

    fn warn_if_bound_without_muster(&self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        let was_never_whole = |key: &GangKey| {
            let group = self.gangs[key].group.as_ref();
            group.is_some_and(|group| group.stored.history.committed == 0) && !self.quorum(key).is_met()
        };
        let is_unstamped = pod.ours && pod.info.node.is_some() && pod.info.stamp.is_none() && pod.info.is_live();
        if is_unstamped && self.is_synced() && pod.gang().is_some_and(was_never_whole) {
            out.emit(Effect::Warn { pod: pod.info.id.clone(), reason: Reason::BoundWithoutMuster });
        }
    }

    /// Counts a member's end, once. One that was deleted first has not ended by itself, whatever its exit code.
    fn count_ending(&mut self, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        let pod = &self.pods[uid];
        let info = &pod.info;
        if info.has_ended()
            && !info.terminating
            && (pod.removal.is_none() || info.phase == PodPhase::Succeeded)
            && old.is_none_or(|old| !old.has_ended())
            && let Some(gang) = pod.gang().and_then(|key| self.gangs.get_mut(key))
            && gang.run.restored
            && (old.is_some() || gang.is_current(info))
        {
            if info.phase == PodPhase::Succeeded {
                *gang.run.history.successes.entry((info.controller_uid(), info.role.clone())).or_default() += 1;
            } else {
                gang.run.history.failures += 1;
                gang.run.member_failed = true;
            }
        }
    }

    /// Works out a pod's gang again, and moves the pod there.
    pub fn resolve_membership(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        let (info, ours) = (pod.info.clone(), pod.ours);
        for follower in self.owners.link_pod(&info, ours) {
            if follower != *uid && self.pods.contains_key(&follower) {
                self.resolve_membership(out, &follower);
            }
        }
        let mut user = self.charged_user(&info, ours);
        self.texts.share(&mut user);
        self.pod_mut(uid).user = user;
        let chain = if ours { self.owners.chain_of(&info) } else { Ok(Vec::new()) };
        let (membership, draft, derivation) = match chain {
            Ok(chain) => self.read_gang(&self.owners, &self.pods[uid], &chain),
            Err(owner) => {
                let reason = Reason::OwnerUnread(format!("{} {}", owner.kind, owner.name).into());
                out.set_timer(Timer::Pod(uid.clone(), PodTimer::OwnerLookUp), self.now + WATCH_LAG);
                (Membership::Undecided(Box::new(reason)), None, None)
            }
        };
        let pod = &self.pods[uid];
        let (membership, draft) = match pod.membership_by_marks() {
            Some(fixed) if fixed != membership => (fixed, None),
            None if pod.membership != membership && pod.is_assigned_and(Assignment::is_committed) => {
                // Its Binding may be applied, with the marks that it has now.
                return out.set_timer(Timer::Pod(uid.clone(), PodTimer::Membership), self.now + WATCH_LAG);
            }
            _ => (membership, draft),
        };
        let has_new_info = self.follow_derivation(out, uid, &membership, derivation.as_ref());
        if self.pods[uid].membership != membership {
            self.change_membership(out, uid, membership.clone());
        } else if has_new_info {
            self.sync(out, uid);
        }
        self.update_queue(out, uid);
        self.warn_of_pod(out, uid);
        match membership {
            Membership::Member(key) => {
                out.mark_dirty(&key);
                self.elect_queue_namer(&key, Some(uid));
                self.follow_hold(&key, Some(uid));
                if let Some(draft) = draft.filter(|_| self.is_synced() && ours && info.is_live()) {
                    let derived = derivation.filter(|_| self.pods[uid].info.credited_to.is_some());
                    let created = derived.map_or(info.created, |it| it.declared_at(&info, self.now));
                    let gang = self.gang_mut(&key);
                    gang.implicit.declare(draft, created, gang.group.as_ref());
                }
            }
            _ if self.is_synced() && info.gated => self.wake(out, uid),
            _ => self.follow_stand_in(out, uid),
        }
    }

    fn is_marked_otherwise(&self, uid: &Uid) -> bool {
        let pod = &self.pods[uid];
        pod.membership_by_marks().is_some_and(|fixed| fixed != pod.membership)
    }

    fn change_membership(&mut self, out: &mut Outbox, uid: &Uid, membership: Membership) {
        self.drop_assignment(out, uid, "the pod's gang has changed");
        self.drop_stand_in(out, uid);
        self.leave_gang(out, uid);
        self.awaiting_room.remove(uid);
        self.pod_mut(uid).membership = membership;
        self.pod_mut(uid).queue = self.queue_of_pod(self.pod(uid)).cloned();
        self.claims.note_move(&self.pods[uid].info, None);
        self.sync(out, uid);
        let pod = &self.pods[uid];
        if let Membership::Undecided(reason) = &pod.membership
            && matches!(**reason, Reason::InvalidPod(_))
            && pod.member_state() == MemberState::Pending
        {
            out.emit(Effect::Warn { pod: pod.info.id.clone(), reason: (**reason).clone() });
        }
        if self.is_synced() && pod.is_ordinary() {
            self.wake_when_it_fits(out, uid);
        }
    }

    /// Makes the ledger and the gang agree with the pod. Every method that changes a pod ends with this.
    pub fn sync(&mut self, out: &mut Outbox, uid: &Uid) {
        self.sync_from(out, uid, None);
    }

    fn sync_from(&mut self, out: &mut Outbox, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        self.follow_stand_in(out, uid);
        let pod = &self.pods[uid];
        let info = &pod.info;
        let gang = pod.gang().and_then(|key| self.gangs.get(key)).map(|gang| &**gang);
        let place = match &info.node {
            _ if info.has_ended() => None,
            Some(node) => Some((self.ledger.entry(node), None)),
            None => self.hold_for(pod).map(|(node, hold)| (node, Some(Box::new(hold)))),
        };
        let allocation = place.map(|(node, hold)| Allocation {
            pod: info.clone(),
            node,
            hold,
            charge: charge::of_pod(pod, gang, self.ledger.queues(), self.now),
        });
        self.put_allocation(uid, allocation);
        let pod = &self.pods[uid];
        let (info, state) = (&pod.info, pod.member_state());
        if state != MemberState::Pending {
            self.awaiting_room.remove(uid);
        }
        if let Some(key) = pod.gang().cloned() {
            let left_as_planned = info.phase == PodPhase::Succeeded && !info.terminating || pod.removal.is_some();
            let if_lost = (!left_as_planned).then(|| old.unwrap_or(info).clone());
            self.set_member_state(out, &key, uid, Some(state), if_lost);
        }
        self.note_place_of_claims(uid);
        self.changes.push(Change::Pod(uid.clone()));
        self.clear_stale_nomination(out, uid);
    }

    fn put_allocation(&mut self, uid: &Uid, allocation: Option<Allocation>) {
        let old = self.ledger.allocation(uid).and_then(|old| old.charge.queue.as_ref());
        let new =
            allocation.as_ref().and_then(|new| new.charge.queue.as_ref()).filter(|_| self.pods[uid].queue.is_some());
        self.ungrouped.follow(uid, old, new);
        self.ledger.set_allocation(AllocationKey::Pod(uid.clone()), allocation);
    }

    /// The room that is held for an unbound pod.
    fn hold_for(&self, pod: &Pod) -> Option<(NodeId, Hold)> {
        let uid = &pod.info.id.uid;
        if let Some(node) = pod.assigned_node() {
            let owner = pod.gang().cloned().map_or_else(|| HoldOwner::Pod(uid.clone()), HoldOwner::Gang);
            let attempt = pod.gang().and_then(|key| self.gangs.get(key)?.attempt());
            let end = attempt.filter(|attempt| attempt.members().contains(uid)).map(|attempt| attempt.deadline());
            return Some((node, Hold { owner, cause: HoldCause::Assignment, end }));
        }
        if !pod.ours || !(pod.is_ordinary() || pod.has_stand_in) || pod.info.terminating {
            return None;
        }
        let (node, end) = match (pod.info.nominated.as_ref().filter(|_| !pod.has_stand_in), &pod.nomination) {
            (Some(by_kube_scheduler), _) => (by_kube_scheduler, None),
            (None, Some(by_muster)) => (&by_muster.node, Some(by_muster.until)),
            (None, None) => return None,
        };
        Some((self.ledger.find(node)?, Hold { owner: HoldOwner::Pod(uid.clone()), cause: HoldCause::Preemption, end }))
    }

    fn leave_gang(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = &self.pods[uid];
        if let Some(key) = pod.gang().cloned() {
            self.set_member_state(out, &key, uid, None, Some(pod.info.clone()));
        }
    }

    /// `if_lost` is the member as it was while bound, if its ceasing to be bound counts as a loss.
    fn set_member_state(
        &mut self,
        out: &mut Outbox,
        key: &GangKey,
        uid: &Uid,
        new: Option<MemberState>,
        if_lost: Option<Arc<PodInfo>>,
    ) {
        let gang = self.gangs.entry(key.clone()).or_default();
        let old = gang.set_member(uid, new);
        let is_as_it_was =
            |was: &Arc<PodInfo>| (&was.labels, &was.role) == (&self.pods[uid].info.labels, &self.pods[uid].info.role);
        if !([old, new].iter().all(|it| it.is_some_and(MemberState::is_bound))
            && if_lost.as_ref().is_some_and(is_as_it_was))
        {
            gang.run.wholeness.forget();
        }
        if matches!(old, None | Some(MemberState::LacksClaim))
            && new == Some(MemberState::Pending)
            && self.synced_at.is_some()
        {
            let first = gang.arrivals.filter(|_| gang.pending().len() > 1).map_or(self.now, |(first, _)| first);
            gang.arrivals = Some((first, self.now));
        }
        let info = &self.pods[uid].info;
        let is_of_part = info.evicted.as_deref().is_some_and(super::parts::is_part_mark);
        gang.has_part_marks |= is_of_part;
        if new.is_some_and(MemberState::is_bound) {
            gang.tenure.note_bound(info);
            gang.run.newest_stamp = gang.run.newest_stamp.max(gang.stamp_of(info).unwrap_or(0));
            // A marked member shows that an earlier process began to evict the gang.
            gang.evicting = gang
                .evicting
                .take()
                .or_else(|| info.evicted.clone().filter(|_| !is_of_part).map(Disruption::without_preemptor));
        } else if old.is_some_and(MemberState::is_bound) {
            if let Some(pod) = if_lost.filter(|pod| gang.run.history.committed > 0 && !gang.is_provisional(pod)) {
                gang.run.loss.get_or_insert(Loss::new(self.now)).add(pod, self.now);
            }
            // The plan counted on this member.
            gang.require_replan();
        }
        out.mark_dirty(key);
    }
}
