//! What the core knows of each pod, and keeping the ledger and the pod's gang in step with it.

use std::sync::Arc;

use chrono::TimeDelta;

use super::preemption::{FIRST_CONTEST, ROUNDS};
use super::{CallId, Cause, Core, Effect, Timer};
use crate::scheduling::Reason;
use crate::scheduling::gang::{Gang, Loss, Standing};
use crate::scheduling::ledger::{Allocation, NodeId, Tenure};
use crate::scheduling::model::{GangKey, PodInfo, PodPhase, Set, Stamp, Text, Time, Uid};

/// How long a pod that only a filter call has shown is believed in.
const UNWATCHED: TimeDelta = TimeDelta::seconds(120);

/// How long a write to a pod has to show in the watch before it is sent again.
pub const REWRITE: TimeDelta = TimeDelta::seconds(5);

pub struct Pod {
    pub info: Arc<PodInfo>,
    pub belonging: Belonging,
    /// The node that Muster has given it. It lasts until the watch shows the pod bound.
    pub seat: Option<Seat>,
    /// The open bind call, which is always for the seat's node.
    pub call: Option<CallId>,
    /// What the Binding in flight stamps it with.
    pub sent_stamp: Option<Stamp>,
    /// Its scheduler calls this extender.
    pub ours: bool,
    pub first_seen: Time,
    /// When to forget it, if the watch has not shown it.
    pub unwatched_until: Option<Time>,
    /// When filter last judged it, or Muster placed it without a call.
    pub tried: Option<Time>,
    /// kube-scheduler has set it aside, and will not try again unless prompted.
    pub parked: bool,
    /// What the last filter reply said.
    pub told: Option<Text>,
    /// A request to lift its gate is on its way.
    pub lifting: bool,
    /// Muster is deleting it.
    pub releasing: Option<Removal>,
    /// The node where Muster has evicted a gang for this ordinary pod.
    pub claim: Option<Text>,
    pub evictions: u32,
    /// Muster has turned down victims that kube-scheduler chose for it.
    pub vetoed: bool,
    pub evidence: Option<Box<Evidence>>,
}

#[derive(Clone)]
pub struct Removal {
    pub step: Step,
    pub why: Text,
    pub since: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// It is marked and deleted in one go.
    Alone(Cause),
    /// With its whole gang: first this, then `Delete`.
    Mark,
    Delete,
}

#[derive(Clone, PartialEq)]
pub enum Belonging {
    Ordinary,
    Member(GangKey),
    /// It may be a member, so it cannot be placed at all.
    Undecided(Box<Reason>),
}

#[derive(Clone)]
pub struct Seat {
    pub node: NodeId,
    pub state: SeatState,
    /// Filter has answered with this node, so kube-scheduler counts the pod there too.
    pub offered: bool,
    /// Its affinity is to siblings, which kube-scheduler sees only once they are bound. It binds after them.
    pub follows: bool,
    /// Muster has asked for its nomination, which it does once.
    pub nominated: bool,
    pub sends: u32,
    /// A Binding that went unanswered could still be applied until then.
    pub doubt_until: Option<Time>,
    /// What is in flight is a read that settles that doubt.
    pub verifying: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SeatState {
    /// Part of an attempt that has not yet committed.
    Held,
    /// A member that binds alone, waiting for the live PodGroup with this ticket.
    Confirming(u64),
    Queued,
    Sent,
    /// Between two sends.
    Resting,
    /// The API server has said that it is bound.
    Acked,
}

impl Seat {
    pub fn new(node: NodeId, state: SeatState) -> Self {
        Self {
            node,
            state,
            offered: false,
            follows: false,
            nominated: false,
            sends: 0,
            doubt_until: None,
            verifying: false,
        }
    }

    /// Whether the pod may be, or may yet become, bound without another decision.
    pub fn is_flying(&self) -> bool {
        self.state == SeatState::Sent || self.doubt_until.is_some() && self.state != SeatState::Acked
    }

    /// Whether the room must stay taken whatever else happens, because the pod may be on the node.
    pub fn is_committed(&self) -> bool {
        self.is_flying() || self.state == SeatState::Acked
    }
}

/// What kube-scheduler has shown about a member beyond what the planner models.
#[derive(Default)]
pub struct Evidence {
    /// The node that it was last sent to, where a volume may since have been made for it.
    pub last_node: Option<NodeId>,
    /// Nodes that had room but were not offered, and until when that is believed.
    pub refused: Option<(Set<NodeId>, Time)>,
    /// It had a place in an attempt that expired, and never came to take it.
    pub no_show: bool,
}

impl Pod {
    pub fn gang(&self) -> Option<&GangKey> {
        match &self.belonging {
            Belonging::Member(key) => Some(key),
            _ => None,
        }
    }

    pub fn state(&self) -> Option<SeatState> {
        self.seat.as_ref().map(|seat| seat.state)
    }

    pub fn refused_nodes(&self, now: Time) -> Option<&Set<NodeId>> {
        self.evidence.as_ref()?.refused.as_ref().filter(|(_, until)| now < *until).map(|(nodes, _)| nodes)
    }

    pub fn was_no_show(&self) -> bool {
        self.evidence.as_ref().is_some_and(|seen| seen.no_show)
    }

    /// An ordinary pod that has found no node, and that Muster may evict a gang for.
    pub fn is_contender(&self) -> bool {
        let info = &self.info;
        let waits = info.unschedulable && info.node.is_none() && self.seat.is_none() && info.is_live();
        let may = info.preempts && info.shape.unmodelled.is_none() && self.evictions < ROUNDS;
        waits && may && self.ours && self.belonging == Belonging::Ordinary
    }

    pub fn standing(&self) -> Standing {
        let bound = self.info.node.is_some() || self.state() == Some(SeatState::Acked);
        match () {
            () if !self.info.is_live() || self.releasing.is_some() => Standing::Spent,
            () if bound && self.info.phase == PodPhase::Running => Standing::Running,
            () if bound => Standing::Bound,
            () if self.seat.as_ref().is_some_and(Seat::is_flying) => Standing::Flying,
            () if !self.ours => Standing::Elsewhere,
            () if self.info.gated_by_others => Standing::Gated,
            () => Standing::Pending,
        }
    }
}

impl Core {
    /// Records a pod from the watch, or from a filter call that got here first.
    pub(super) fn on_pod(&mut self, mut info: PodInfo, watched: bool) {
        let uid = info.id.uid.clone();
        self.shapes.share(&mut info.shape);
        self.texts.share(&mut info.id.namespace);
        info.labels.share(&mut self.texts);
        let owners =
            info.owners.iter_mut().flat_map(|it| [&mut it.uid.0, &mut it.api_version, &mut it.kind, &mut it.name]);
        owners.chain(&mut info.node).chain(&mut info.role).for_each(|text| self.texts.share(text));
        let ours = !watched || self.settings.schedulers.contains(&info.shape.scheduler);
        let Some(pod) = self.pods.get_mut(&uid) else { return self.add_pod(info, ours, watched) };
        pod.unwatched_until = None;
        if info.node.is_none() && pod.state() == Some(SeatState::Acked) {
            // The watch is behind the Binding.
            info.stamp.clone_from(&pod.info.stamp);
        }
        let old = std::mem::replace(&mut pod.info, Arc::new(info));
        if *old != *pod.info {
            self.after_change(&uid, Some(&old));
        }
    }

    fn add_pod(&mut self, info: PodInfo, ours: bool, watched: bool) {
        let uid = info.id.uid.clone();
        let unwatched_until = (!watched).then(|| self.now + UNWATCHED);
        if unwatched_until.is_some() {
            self.timers.set(Timer::Pod(uid.clone()), unwatched_until);
        }
        let pod = Pod {
            belonging: Belonging::Ordinary,
            seat: None,
            call: None,
            sent_stamp: None,
            ours,
            first_seen: self.now,
            unwatched_until,
            tried: None,
            parked: info.unschedulable,
            told: None,
            lifting: false,
            releasing: None,
            claim: None,
            evictions: 0,
            vetoed: false,
            evidence: None,
            info: Arc::new(info),
        };
        self.pods.insert(uid.clone(), Box::new(pod));
        self.after_change(&uid, None);
    }

    fn after_change(&mut self, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        let pod = &self.pods[uid];
        let info = pod.info.clone();
        let expected = pod.seat.as_ref().map(|seat| seat.node);
        let reshaped = old.is_some_and(|old| old.shape != info.shape || old.labels != info.labels);
        if pod.ours && info.node.is_some() && info.unschedulable && info.is_live() {
            self.mend(uid);
        }
        if let Some(node) = &info.node {
            self.close_call(uid, node);
            self.unseat(uid, "");
        } else if !info.is_live() && !self.pods[uid].seat.as_ref().is_some_and(Seat::is_committed) {
            self.unseat(uid, "the pod is being deleted");
        }
        if old.is_none_or(|old| old.declared != info.declared || old.owners != info.owners) {
            if let Some(old) = old {
                self.unlink_pod(old);
            }
            self.resolve(uid);
        }
        if old.is_some_and(|old| old.nominated != info.nominated) {
            self.timers.set(Timer::Withdrawal(uid.clone()), None);
        }
        self.count_ending(uid, old);
        self.sync(uid, old);
        if self.pods[uid].is_contender() {
            self.timers.ensure(Timer::Pod(uid.clone()), self.now + FIRST_CONTEST);
        }
        let arrived = info.node.is_some() && old.is_none_or(|old| old.node.is_none());
        if arrived && old.is_some() && expected.is_none() {
            self.report_if_unconsented(uid);
        }
        if let Some(node) = self.ledger.allocation(uid).map(|allocation| allocation.node)
            && (reshaped || arrived && expected != Some(node))
        {
            self.shake_holders(node);
        }
    }

    pub(super) fn report_if_unconsented(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let never_whole = |gang: &Gang| {
            gang.group.as_ref().is_some_and(|group| group.stored.history.committed == 0) && !self.has_quorum(gang)
        };
        let unstamped = pod.ours && pod.info.node.is_some() && pod.info.stamp.is_none() && pod.info.is_live();
        if unstamped && self.synced && pod.gang().is_some_and(|key| never_whole(&self.gangs[key])) {
            self.effects.push(Effect::Warn { pod: pod.info.id.clone(), reason: Reason::BoundWithoutMuster });
        }
    }

    pub(super) fn on_pod_gone(&mut self, uid: &Uid) {
        self.tombstones.insert(uid.clone(), self.now);
        self.sweep_soon();
        if let Some(pod) = self.pods.get(uid) {
            let info = pod.info.clone();
            self.unseat(uid, "the pod was deleted");
            self.leave_gang(uid);
            self.unlink_pod(&info);
            self.ledger.set_allocation(uid, None);
            self.sidelined.remove(uid);
            self.crowd.forget(&info);
            self.timers.set(Timer::Pod(uid.clone()), None);
            self.pods.remove(uid);
        }
    }

    /// Counts a member's end, once. One that was deleted first has not ended by itself, whatever its exit code.
    fn count_ending(&mut self, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        let pod = &self.pods[uid];
        let info = &pod.info;
        if info.has_ended()
            && !info.terminating
            && (pod.releasing.is_none() || info.phase == PodPhase::Succeeded)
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

    /// Makes the ledger and the gang agree with the pod. Every change to a pod ends here.
    pub(super) fn sync(&mut self, uid: &Uid, old: Option<&Arc<PodInfo>>) {
        let pod = &self.pods[uid];
        let info = &pod.info;
        let place = match (&info.node, &pod.seat) {
            _ if info.has_ended() => None,
            (Some(node), _) => Some((self.ledger.entry(node), Tenure::Bound)),
            (None, Some(seat)) => Some((seat.node, pod.gang().cloned().map_or(Tenure::Binding, Tenure::Held))),
            (None, None) if pod.ours && pod.belonging == Belonging::Ordinary && !info.terminating => {
                let node = info.nominated.as_ref().or(pod.claim.as_ref());
                node.and_then(|node| self.ledger.find(node)).map(|node| (node, Tenure::Nominated))
            }
            (None, None) => None,
        };
        let allocation =
            place.map(|(node, tenure)| Allocation { pod: info.clone(), node, tenure, charge: self.lease_of(uid) });
        self.ledger.set_allocation(uid, allocation);
        let standing = pod.standing();
        if standing != Standing::Pending {
            self.sidelined.remove(uid);
        }
        if let Some(key) = pod.gang().cloned() {
            let kept_its_place = info.phase == PodPhase::Succeeded && !info.terminating || pod.releasing.is_some();
            let last_seen = (!kept_its_place).then(|| old.unwrap_or(info).clone());
            self.set_standing(&key, uid, Some(standing), last_seen);
        }
        self.file_in_crowd(uid);
        self.withdraw_stale_nomination(uid);
    }

    pub(super) fn leave_gang(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        if let Some(key) = pod.gang().cloned() {
            self.set_standing(&key, uid, None, Some(pod.info.clone()));
        }
    }

    /// `last_seen` is the member as it was, if its ceasing to be bound would be a loss.
    fn set_standing(&mut self, key: &GangKey, uid: &Uid, new: Option<Standing>, last_seen: Option<Arc<PodInfo>>) {
        let gang = self.gangs.entry(key.clone()).or_default();
        let old = gang.set_member(uid, new);
        if old.is_none() && new == Some(Standing::Pending) && self.synced {
            let first = gang.arrivals.filter(|_| gang.pending().len() > 1).map_or(self.now, |(first, _)| first);
            gang.arrivals = Some((first, self.now));
        }
        let was_bound = old.is_some_and(Standing::is_bound);
        let is_bound = new.is_some_and(Standing::is_bound);
        if is_bound {
            let pod = &self.pods[uid];
            gang.run.newest_stamp = gang.run.newest_stamp.max(gang.stamp_of(&pod.info).unwrap_or(0));
            // An earlier process began to evict the gang.
            gang.evicting = gang.evicting.take().or_else(|| pod.info.evicted.clone());
        }
        if was_bound && !is_bound {
            if let Some(pod) = last_seen.filter(|pod| gang.run.history.committed > 0 && !gang.is_provisional(pod)) {
                gang.run.loss.get_or_insert(Loss { since: self.now, places: Vec::new() }).places.push(pod);
            }
            // The plan counted on this member.
            gang.run.attempt.iter_mut().for_each(|attempt| attempt.shaken = true);
        }
        self.touch(key);
    }

    /// Takes a pod's seat away, and turns down its open call with `why`. The caller then syncs or removes the pod.
    pub(super) fn unseat(&mut self, uid: &Uid, why: &str) {
        self.reply(uid, Err(why.to_owned()));
        if self.pod_mut(uid).seat.take().is_some() {
            self.vacate_slot(uid);
        }
    }

    /// Takes a member out of its attempt. Unless it left by being bound, the attempt needs another.
    pub(super) fn vacate_slot(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        if let Some(attempt) = pod.gang().and_then(|key| self.gangs.get_mut(key)?.run.attempt.as_mut())
            && attempt.slots.remove(uid)
        {
            attempt.shaken |= !pod.standing().is_bound();
        }
    }

    /// Has the gangs with holds on a node check their plans.
    pub(super) fn shake_holders(&mut self, node: NodeId) {
        if self.ledger.node(node).held.is_empty() {
            return;
        }
        for allocation in self.ledger.allocations_on(node) {
            if let Tenure::Held(key) = &allocation.tenure
                && let Some(attempt) = self.gangs.get_mut(key).and_then(|gang| gang.run.attempt.as_mut())
            {
                attempt.shaken = true;
                self.dirty.insert(key.clone());
            }
        }
    }

    fn mend(&mut self, uid: &Uid) {
        self.effects.push(Effect::Repair { pod: self.pods[uid].info.id.clone() });
        self.timers.set(Timer::Pod(uid.clone()), Some(self.now + REWRITE));
    }

    /// Repeats whatever write to the pod has not taken effect.
    pub(super) fn on_pod_timer(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.get_mut(uid) else { return };
        if pod.unwatched_until.is_some_and(|until| until <= self.now) {
            return self.on_pod_gone(uid);
        }
        if let Some(until) = pod.unwatched_until {
            self.timers.set(Timer::Pod(uid.clone()), Some(until));
        }
        if pod.state() == Some(SeatState::Resting) {
            self.resend(uid);
        } else if !pod.info.is_live() {
        } else if pod.releasing.is_some() {
            self.write_removal(uid);
        } else if pod.info.node.is_some() {
            if pod.ours && pod.info.unschedulable {
                self.mend(uid);
            }
        } else if std::mem::take(&mut pod.lifting) && pod.info.gated {
            self.wake(uid);
        } else {
            self.look_up_owner(uid);
        }
    }
}
