//! Turns for the pods that bind alone: members above their gang's quorum, and pods in a queue that are in no gang.
//!
//! Such a pod goes straight to kube-scheduler while nothing else waits. Otherwise a gang of one stands in for it in the
//! backlog, where it has a position and a reason, reserves, reclaims and preempts as any gang does. When its turn comes
//! the pod is granted room: that is held as its nomination, and kube-scheduler still chooses its node.

use chrono::TimeDelta;

use super::{ClusterState, Gang, MemberState, Placement, Pod};
use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, GangSpec, GroupInfo, PodRef, Set, Stored, Time, Uid};
use crate::scheduling::outbox::{Outbox, PodTimer, REWRITE, Timer};
use crate::scheduling::reason::Reason;

/// How long kube-scheduler has to bind a pod that was granted room.
const GRANT: TimeDelta = TimeDelta::seconds(30);

pub fn stand_in_key(pod: &PodRef) -> GangKey {
    GangKey { namespace: pod.namespace.clone(), name: pod.name.clone(), api: GangKey::STAND_IN }
}

/// What a gang's review needs to keep its members' stand-ins in step without a pass over them all.
#[derive(Default)]
pub struct ExtraMembers {
    /// Absent while none may bind alone.
    terms: Option<Terms>,
    /// Those that have been parked since the last review.
    parked: Set<Uid>,
}

#[derive(PartialEq)]
struct Terms {
    spec: GangSpec,
    /// The controllers whose members may bind alone. Absent for all.
    controllers: Option<Vec<Option<Uid>>>,
    /// The members that start only with their part.
    held_back: Set<Uid>,
}

impl Pod {
    /// Whether it would wait in line if it had to bind alone.
    pub fn takes_turns(&self) -> bool {
        self.ours && (self.gang().is_some() || self.queue.is_some() && !self.info.is_system_critical())
    }

    /// The same, of a pod that still needs a node.
    pub fn may_need_a_turn(&self) -> bool {
        self.takes_turns() && self.assignment.is_none() && self.member_state() == MemberState::Pending
    }

    pub fn is_granted(&self) -> bool {
        self.has_stand_in && self.nomination.is_some()
    }

    /// kube-scheduler has set it aside, or does not see it.
    fn is_parked(&self) -> bool {
        self.unschedulable || self.info.unschedulable || self.info.gated
    }
}

impl ClusterState {
    pub fn stand_in_of(&self, uid: &Uid) -> Option<(GangKey, &Gang)> {
        let key = stand_in_key(&self.find_pod(uid).filter(|pod| pod.has_stand_in)?.info.id);
        self.find_gang(&key).map(|gang| (key, gang))
    }

    /// The pod that a stand-in waits for. Absent for any other gang, and for one whose work is done.
    pub fn pod_behind(&self, key: &GangKey) -> Option<&Pod> {
        self.find_pod(self.gangs.get(Some(key).filter(|key| key.is_stand_in())?)?.pending().iter().next()?)
    }

    /// The gang of that pod, if it has one.
    pub fn gang_behind(&self, key: &GangKey) -> Option<&GangKey> {
        self.pod_behind(key)?.gang()
    }

    /// The gang whose PodGroup shows what happens to this one.
    pub fn written_gang<'a>(&'a self, key: &'a GangKey) -> Option<&'a GangKey> {
        if key.is_stand_in() { self.gang_behind(key) } else { Some(key) }
    }

    /// Records an event on that PodGroup.
    pub fn notify(&self, out: &mut Outbox, key: &GangKey, code: &'static str, message: String) {
        if let Some(gang) = self.written_gang(key) {
            out.emit(Effect::Notice { gang: gang.clone(), code, message });
        }
    }

    /// Puts a pod in line. The caller knows that it may bind alone.
    pub fn ask_for_turn(&mut self, out: &mut Outbox, uid: &Uid) {
        let spec = self.stand_in_spec(self.pod(uid));
        self.put_stand_in(out, uid, &spec);
    }

    /// After a review of the gang: has stand-ins for those of its parked members that bind alone, and for no others.
    pub fn follow_extra_members(&mut self, out: &mut Outbox, key: &GangKey) {
        let terms = self.terms_for_extras(key);
        let gang = self.gang_mut(key);
        let parked = std::mem::take(&mut gang.extras.parked);
        let mut members = Vec::from_iter(if gang.extras.terms == terms { parked } else { gang.pending().clone() });
        members.retain(|uid| self.gang(key).pending().contains(uid));
        self.ledger.meter().scan(members.len());
        // Stand-ins of one second are in the order of their making.
        members.sort_by_cached_key(|uid| {
            let info = &self.pod(uid).info;
            (info.created, info.id.name.len(), info.id.name.clone())
        });
        for uid in members {
            let pod = self.pod(&uid);
            let is_alone = |terms: &&Terms| {
                terms.controllers.as_ref().is_none_or(|all| all.contains(&pod.info.controller_uid()))
                    && !terms.held_back.contains(&uid)
            };
            match terms
                .as_ref()
                .filter(is_alone)
                .filter(|_| pod.may_need_a_turn() && (pod.has_stand_in || pod.is_parked()))
            {
                Some(terms) => self.put_stand_in(out, &uid, &terms.spec),
                None => {
                    if self.drop_stand_in(out, &uid) {
                        self.sync(out, &uid);
                    }
                }
            }
        }
        self.gang_mut(key).extras.terms = terms;
    }

    fn terms_for_extras(&self, key: &GangKey) -> Option<Terms> {
        let (gang, quorum) = (self.gang(key), self.quorum(key));
        let any = gang.pending().iter().next().filter(|_| quorum.is_met() && quorum.schedulable_spec().is_ok())?;
        let with_successes = gang.run.history.successes.keys().map(|(controller, _)| controller);
        let controllers = (!quorum.stands_on_bound_members())
            .then(|| with_successes.filter(|it| quorum.stands_for(it)).cloned().collect());
        let held_back = self.parts_of(gang).map(|parts| parts.held_back().clone()).unwrap_or_default();
        Some(Terms { spec: self.stand_in_spec(self.pod(any)), controllers, held_back })
    }

    /// The turn of a stand-in has come.
    pub fn grant(&mut self, out: &mut Outbox, placement: &Placement) {
        for (uid, node) in placement {
            self.nominate_pod(out, uid, Some(*node), self.now + GRANT);
            // A pod that filter is judging at this moment needs no waking.
            if self.pod(uid).last_tried != Some(self.now) {
                self.assume_wake_was_lost(uid);
            }
            self.wake(out, uid);
            out.set_timer(Timer::Pod(uid.clone(), PodTimer::Rewake), self.now + REWRITE);
        }
    }

    /// Wakes a pod once more that has been granted room, since a wake can be lost in a race with kube-scheduler.
    pub fn rewake(&mut self, out: &mut Outbox, uid: &Uid) {
        if self.pod(uid).is_granted() {
            self.assume_wake_was_lost(uid);
            self.wake(out, uid);
        }
    }

    /// Why a stand-in is out of the backlog, while its pod has a grant. One that has lapsed ends, with a back-off.
    pub fn review_grant(&mut self, out: &mut Outbox, key: &GangKey) -> Option<Reason> {
        let pod = self.pod_behind(key)?;
        let (uid, unmodelled, now) = (pod.info.id.uid.clone(), pod.info.shape.unmodelled.clone(), self.now);
        let has_lapsed = pod.nomination.as_ref()?.until <= now;
        let node = self.ledger.allocation(&uid).map(|it| self.ledger.node(it.node));
        if !has_lapsed && node.is_some_and(|node| node.admits(&pod.info.shape)) {
            return Some(Reason::Starting { needed: 1, unmodelled });
        }
        self.nominate_pod(out, &uid, None, now);
        if has_lapsed {
            self.backoff_mut(key).fail(now);
            self.set_reason(key, Some(Reason::TimedOut { ready: 0, needed: 1, limit: GRANT, unmodelled }));
        }
        None
    }

    pub(super) fn grant_ends(&self, key: &GangKey) -> Option<Time> {
        Some(self.pod_behind(key)?.nomination.as_ref()?.until)
    }

    /// After any change to a pod, and before its allocation is worked out. A member's stand-in is made by its gang's
    /// review.
    pub(super) fn follow_stand_in(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = self.pod(uid);
        let may_ask = pod.is_parked() && self.is_synced();
        if !pod.has_stand_in && !may_ask {
            return;
        }
        if !pod.may_need_a_turn() {
            self.drop_stand_in(out, uid);
        } else if pod.has_stand_in {
            out.mark_dirty(&stand_in_key(&pod.info.id));
        } else if let Some(key) = pod.gang().cloned() {
            let extras = self.gangs.get_mut(&key).map(|gang| &mut gang.extras).filter(|extras| extras.terms.is_some());
            extras.into_iter().for_each(|extras| extras.parked.extend([uid.clone()]));
        } else {
            self.ask_for_turn(out, uid);
        }
    }

    /// Returns whether the pod had one. Its review then forgets it. The caller must sync or remove the pod.
    pub(super) fn drop_stand_in(&mut self, out: &mut Outbox, uid: &Uid) -> bool {
        let pod = self.pod_mut(uid);
        if !std::mem::take(&mut pod.has_stand_in) {
            return false;
        }
        pod.nomination = None;
        let key = stand_in_key(&pod.info.id);
        self.gang_mut(&key).set_member(uid, None);
        out.mark_dirty(&key);
        true
    }

    fn stand_in_spec(&self, pod: &Pod) -> GangSpec {
        let alone = GangSpec { max_schedule_time: GRANT.min(self.max_schedule_time), ..GangSpec::quorum_of(1) };
        let Some(gang) = pod.gang().map(|key| self.gang(key)) else {
            return GangSpec { queue: pod.queue.clone(), ..alone };
        };
        let whole = gang.spec().unwrap_or(&alone);
        GangSpec {
            queue: Some(gang.effective.queue.clone()),
            priority_class: whole.priority_class.clone(),
            max_runtime: gang.effective.max_runtime,
            topology: whole.topology.clone(),
            ..alone.clone()
        }
    }

    fn put_stand_in(&mut self, out: &mut Outbox, uid: &Uid, spec: &GangSpec) {
        let pod = self.pod(uid);
        let (key, created, is_new) = (stand_in_key(&pod.info.id), pod.info.created, !pod.has_stand_in);

        if !is_new && self.gang(&key).spec() == Some(spec) {
            return;
        }
        // A pod whose name is in use again has been deleted, though the watch has yet to say so.
        if let Some(namesake) = self.pod_behind(&key).map(|pod| pod.info.id.uid.clone()).filter(|other| other != uid) {
            self.unassign_deleted(out, &namesake);
        }
        if self.group(&key).is_some_and(|old| old.uid != *uid) {
            self.drop_nomination(&key);
            self.gang_mut(&key).run = Default::default();
        }
        let (spec, stored) = (Ok(spec.clone()), Stored::default());
        let group = GroupInfo {
            key: key.clone(),
            uid: uid.clone(),
            generation: 0,
            created,
            spec,
            outcome: None,
            implicit: None,
            ignored: Vec::new(),
            stored,
        };
        self.put_group(out, group);
        self.gang_mut(&key).set_member(uid, Some(MemberState::Pending));
        self.restore_run(out, &key);
        let pod = self.pod_mut(uid);
        pod.has_stand_in = true;
        let had_nomination = is_new && pod.nomination.take().is_some();
        self.awaiting_room.remove(uid);
        out.mark_dirty(&key);
        if had_nomination {
            self.sync(out, uid);
        }
    }
}
