//! The bind verb and the one path by which any pod gets bound: queue, check, send, learn the outcome.

use std::sync::Arc;

use chrono::TimeDelta;

use super::pods::{Belonging, Pod, Seat, SeatState};
use super::{BindResult, CallId, Core, Effect, Timer};
use crate::scheduling::gang::Stage;
use crate::scheduling::ledger::{NodeId, Tenure, ports_clash};
use crate::scheduling::model::{Amount, GangKey, Set, Stamp, Text, Time, Uid};
use crate::scheduling::planner::Peers;

/// How long after giving up on a Binding it could still be applied. The API server is told to stop sooner.
const DOUBT: TimeDelta = TimeDelta::seconds(15);

/// How long kube-scheduler may take to see a bind that it did not ask for.
const ANNOUNCEMENT: TimeDelta = TimeDelta::seconds(10);

/// Sends for a pod that binds alone. After that, kube-scheduler's own back-off takes over.
const LONE_SENDS: u32 = 3;

impl Core {
    pub(super) fn on_bind_call(&mut self, call: CallId, uid: &Uid, node: &Text) {
        let Some(pod) = self.pods.get_mut(uid).filter(|_| self.synced) else {
            let result = Err("Muster does not know this pod yet, or it was deleted".to_owned());
            return self.effects.push(Effect::Reply { call, result });
        };
        if let Some(call) = pod.call.replace(call) {
            self.effects.push(Effect::Reply { call, result: Err("a newer bind call replaced this one".to_owned()) });
        }
        pod.parked = false;
        let acked = pod.seat.as_ref().filter(|seat| seat.state == SeatState::Acked);
        if let Some(actual) = pod.info.node.clone().or(acked.map(|seat| self.ledger.node(seat.node).name.clone())) {
            return self.close_call_for(uid, node, &actual);
        }
        if let Err(why) = self.accept_call(uid, node) {
            self.reply(uid, Err(why));
        }
    }

    fn accept_call(&mut self, uid: &Uid, name: &Text) -> Result<(), String> {
        // Events in the same batch may have changed the gang.
        let call = self.pod_mut(uid).call.take();
        self.decide();
        if self.pods[uid].seat.is_none() {
            self.make_reservation_safe();
        }
        self.pod_mut(uid).call = call;
        let pod = &self.pods[uid];
        let node = self.ledger.find(name).ok_or_else(|| format!("Muster does not know node {name} yet"))?;
        if !pod.info.is_live() {
            return Err("the pod is being deleted".to_owned());
        }
        match (pod.belonging.clone(), &pod.seat) {
            (Belonging::Member(key), Some(seat)) if seat.state == SeatState::Held => self.arrive(&key, uid, node),
            (_, Some(seat)) if seat.node == node => Ok(()),
            (_, Some(seat)) => Err(format!("the pod is being bound to {}", self.ledger.node(seat.node).name)),
            (Belonging::Undecided(reason), None) => Err(reason.to_string()),
            (Belonging::Member(key), None) if !self.binds_alone(&key, &pod.info) => {
                Err(self.reason_of(&key).to_string())
            }
            _ if self.winding_down => Err("this Muster is stopping".to_owned()),
            _ if let Err(reason) = self.closed_to(&pod.info, &[Some(node)]) => Err(reason.to_string()),
            _ if self.has_lost_its_place(node, pod) => Err(format!("another pod has just taken the room on {name}")),
            (Belonging::Member(key), None) => {
                let ticket = self.next_serial();
                self.effects.push(Effect::Confirm { gang: key, ticket, dry_runs: Vec::new() });
                self.take_seat(uid, node, SeatState::Confirming(ticket));
                Ok(())
            }
            (Belonging::Ordinary, None) => {
                self.take_seat(uid, node, SeatState::Queued);
                self.bind_queue.push_front(uid.clone());
                Ok(())
            }
        }
    }

    /// Whether a Binding that kube-scheduler could not count when it chose this node has left no place for the pod.
    ///
    /// It forgets a pod whose bind call was cut off, here or by an earlier process, until its watch shows the pod bound.
    /// And a pod can wait minutes for its volume between filter and bind, while Muster binds others directly.
    fn has_lost_its_place(&self, id: NodeId, pod: &Pod) -> bool {
        let (node, info) = (self.ledger.node(id), &pod.info);
        let unseen = |sent: Time| pod.tried.unwrap_or_default() < sent.max(self.synced_at) + DOUBT + ANNOUNCEMENT;
        let allocations =
            |nominated| self.ledger.allocations_on(id).filter(move |it| nominated == (it.tenure == Tenure::Nominated));
        // A resource that the node does not list is left to kube-scheduler, which may know another source.
        let is_short = |(name, amount): (&Text, Amount)| {
            node.info.as_ref().is_some_and(|info| info.allocatable.get(name) > 0)
                && node.free.get(name) + allocations(true).map(|it| it.pod.shape.requests.get(name)).sum::<Amount>()
                    < amount
        };
        let filled = || {
            info.shape.requests.iter().any(is_short)
                || allocations(false).any(|other| ports_clash(&info.shape, &other.pod.shape.ports))
        };
        // Only plain pods are bound directly, and they repel nobody. A nominated pod would repel itself.
        let repelled = || {
            !info.shape.anti_affinity.is_empty()
                && self.ledger.allocation(&info.id.uid).is_none()
                && node.info.as_ref().is_some_and(|node| Peers::new(&self.ledger, info).repels(node))
        };
        let last_sent = self.last_sent.get(id.0 as usize).copied().unwrap_or_default();
        !info.is_system_critical() && (unseen(last_sent) && filled() || unseen(self.last_unasked) && repelled())
    }

    fn take_seat(&mut self, uid: &Uid, node: NodeId, state: SeatState) {
        self.pod_mut(uid).seat = Some(Seat { offered: true, ..Seat::new(node, state) });
        self.sidelined.remove(uid);
        self.sync(uid, None);
        if self.pods[uid].info.is_system_critical() {
            self.shake_holders(node);
        }
    }

    /// A member reaches the barrier. Its node may be from an earlier plan, if it was waiting for a volume.
    fn arrive(&mut self, key: &GangKey, uid: &Uid, node: NodeId) -> Result<(), String> {
        if !self.seat_among(key, uid, &Set::from_iter([node])) {
            return Err("the gang was planned again, with this member on another node".to_owned());
        }
        if self.attempt_mut(key).is_some_and(|attempt| attempt.stage == Stage::Binding) {
            self.queue_bind(uid);
        }
        self.touch(key);
        Ok(())
    }

    pub(super) fn bind_alone_if_confirmed(&mut self, key: &GangKey, uid: &Uid, read: bool) {
        self.restore(key);
        if read && self.binds_alone(key, &self.pods[uid].info) {
            self.queue_bind(uid);
        } else {
            self.unseat(
                uid,
                if read { "the gang's quorum no longer stands" } else { "the PodGroup could not be read" },
            );
            self.sync(uid, None);
        }
    }

    /// Until the commit, a call that is given up takes its proof with it. After, the gang's binds all go ahead.
    pub(super) fn on_hung_up(&mut self, call: CallId, uid: &Uid) {
        let Some(pod) = self.pods.get_mut(uid).filter(|pod| pod.call == Some(call)) else { return };
        pod.call = None;
        let Some(seat) = &mut pod.seat else { return };
        seat.offered = false;
        if !seat.is_committed() && !self.is_slot(uid) {
            self.unseat(uid, "");
            self.sync(uid, None);
        }
    }

    pub(super) fn is_slot(&self, uid: &Uid) -> bool {
        let attempt = self.pods[uid].gang().and_then(|key| self.gangs[key].run.attempt.as_ref());
        attempt.is_some_and(|attempt| attempt.slots.contains(uid))
    }

    pub(super) fn reply(&mut self, uid: &Uid, result: Result<(), String>) {
        if let Some(call) = self.pod_mut(uid).call.take() {
            self.effects.push(Effect::Reply { call, result });
        }
    }

    /// Answers the open call of a pod that has turned out to be bound.
    pub(super) fn close_call(&mut self, uid: &Uid, actual: &Text) {
        if let Some(asked) = self.pods[uid].seat.as_ref().map(|seat| self.ledger.node(seat.node).name.clone()) {
            self.close_call_for(uid, &asked, actual);
        }
    }

    fn close_call_for(&mut self, uid: &Uid, asked: &Text, actual: &Text) {
        self.reply(uid, if asked == actual { Ok(()) } else { Err(format!("the pod is already bound to {actual}")) });
    }

    pub(super) fn queue_bind(&mut self, uid: &Uid) {
        self.set_state(uid, SeatState::Queued);
        self.bind_queue.push_back(uid.clone());
    }

    fn set_state(&mut self, uid: &Uid, state: SeatState) {
        self.pod_mut(uid).seat.iter_mut().for_each(|seat| seat.state = state);
    }

    /// Sends queued Bindings up to the limit. Each is checked here, at the last moment, against what is known by now.
    pub(super) fn send_binds(&mut self) {
        while self.binds_in_flight < self.settings.bind_concurrency
            && let Some(uid) = self.bind_queue.pop_front()
        {
            if self.pods.get(&uid).and_then(|pod| pod.state()) != Some(SeatState::Queued) {
                continue;
            }
            if self.may_send(&uid) {
                self.send(&uid);
            } else {
                self.stand_down(&uid);
                self.decide();
            }
        }
        self.decide();
    }

    fn may_send(&self, uid: &Uid) -> bool {
        let pod = &self.pods[uid];
        match pod.gang().map(|key| (key, &self.gangs[key].run.attempt)) {
            None if pod.call.is_some() => pod.belonging == Belonging::Ordinary,
            None => pod.seat.as_ref().is_some_and(|seat| seat.sends < LONE_SENDS) && self.still_has_its_place(uid),
            Some(_) if self.stale => false,
            Some((_, Some(attempt))) if attempt.slots.contains(uid) => attempt.may_send(self.now),
            Some((key, _)) => {
                let within = |seat: &Seat| self.is_within(seat.node, &self.domain_of(&pod.info));
                pod.call.is_some() && self.binds_alone(key, &pod.info) && pod.seat.as_ref().is_some_and(within)
            }
        }
    }

    fn send(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let stamp = pod.gang().map(|key| &self.gangs[key]).and_then(|gang| {
            let attempt = gang.run.attempt.as_ref().filter(|attempt| attempt.slots.contains(uid));
            let attempt = attempt.map_or(gang.run.history.committed, |attempt| attempt.id);
            Some(Stamp { group: gang.group.as_ref()?.uid.clone(), attempt })
        });
        let pod = self.pod_mut(uid);
        let Some(seat) = &mut pod.seat else { return };
        (seat.state, seat.sends) = (SeatState::Sent, seat.sends + 1);
        pod.sent_stamp.clone_from(&stamp);
        let (id, node, announced) = (pod.info.id.clone(), seat.node, seat.offered);
        if !announced {
            self.mark_unannounced(node);
        }
        self.last_sent.resize(self.last_sent.len().max(node.0 as usize + 1), Time::default());
        self.last_sent[node.0 as usize] = self.now;
        self.binds_in_flight += 1;
        self.effects.push(Effect::Bind { pod: id, node: self.ledger.node(node).name.clone(), stamp });
        self.sync(uid, None);
    }

    /// Notes that the node has a pod that kube-scheduler did not put there and may not have seen.
    pub(super) fn mark_unannounced(&mut self, node: NodeId) {
        let until = self.unannounced.entry(node).or_default();
        *until = (*until).max(self.now + ANNOUNCEMENT);
        self.last_unasked = self.now;
        self.sweep_soon();
    }

    /// Stops trying to bind a pod, once no earlier Binding can still land. An attempt then plans again.
    fn stand_down(&mut self, uid: &Uid) {
        let now = self.now;
        let Some(seat) = &mut self.pod_mut(uid).seat else { return };
        if seat.doubt_until.is_some_and(|until| until <= now) {
            // The watch may be dead and not yet known to be, so its silence proves nothing.
            (seat.state, seat.verifying) = (SeatState::Sent, true);
            self.binds_in_flight += 1;
            self.effects.push(Effect::Verify { pod: self.pods[uid].info.id.clone() });
        } else if let Some(until) = seat.doubt_until {
            seat.state = SeatState::Resting;
            self.timers.set(Timer::Pod(uid.clone()), Some(until));
        } else if let Some(key) = self.pods[uid].gang().filter(|_| self.is_slot(uid)).cloned() {
            self.set_state(uid, SeatState::Held);
            self.attempt_mut(&key).into_iter().for_each(|attempt| attempt.shaken = true);
        } else {
            self.unseat(uid, "the bind was called off");
            self.sync(uid, None);
            // Filter may have turned it down for being placed already.
            return self.sideline(uid);
        }
        self.sync(uid, None);
    }

    pub(super) fn resend(&mut self, uid: &Uid) {
        self.set_state(uid, SeatState::Queued);
        self.bind_queue.push_front(uid.clone());
    }

    pub(super) fn on_bind_done(&mut self, uid: &Uid, result: BindResult) {
        self.binds_in_flight -= 1;
        if self.pods.get(uid).and_then(|pod| pod.state()) != Some(SeatState::Sent) {
            return;
        }
        let (now, in_attempt) = (self.now, self.is_slot(uid));
        let seat = self.pod_mut(uid).seat.as_mut().expect("a pod that was sent has a seat");
        let verified = std::mem::take(&mut seat.verifying);
        if result == BindResult::Gone || verified && matches!(result, BindResult::Busy(_)) {
            seat.doubt_until = None;
        }
        match &result {
            BindResult::Bound(node) => self.acknowledge(uid, node),
            BindResult::Busy(_) if verified => {
                self.set_state(uid, SeatState::Resting);
                self.stand_down(uid);
            }
            BindResult::Gone => {
                Arc::make_mut(&mut self.pod_mut(uid).info).terminating = true;
                self.set_state(uid, SeatState::Resting);
                self.vacate_slot(uid);
                self.reply(uid, Err("the pod was deleted".to_owned()));
                self.stand_down(uid);
            }
            BindResult::Refused(why) => {
                let key = self.pods[uid].gang().filter(|_| in_attempt).cloned();
                if let Some(attempt) = key.and_then(|key| self.attempt_mut(&key)) {
                    attempt.refusal.get_or_insert(why.clone());
                }
                self.reply(uid, Err(why.to_string()));
                self.stand_down(uid);
            }
            BindResult::Busy(why) | BindResult::Unknown(why) => {
                let Some(seat) = &mut self.pod_mut(uid).seat else { return };
                seat.state = SeatState::Resting;
                if matches!(result, BindResult::Unknown(_)) {
                    seat.doubt_until = Some(now + DOUBT);
                }
                let sends = seat.sends;
                self.timers.set(Timer::Pod(uid.clone()), Some(now + TimeDelta::milliseconds(50 << sends.min(6))));
                if !in_attempt && sends >= LONE_SENDS {
                    self.reply(uid, Err(why.to_string()));
                }
                self.sync(uid, None);
            }
        }
    }

    /// The pod counts as bound from here. Its seat stays in the ledger until the watch agrees.
    fn acknowledge(&mut self, uid: &Uid, name: &Text) {
        self.close_call(uid, name);
        let node = self.ledger.entry(name);
        let pod = self.pod_mut(uid);
        let Some(seat) = &mut pod.seat else { return };
        let planned = std::mem::replace(&mut seat.node, node);
        seat.state = SeatState::Acked;
        Arc::make_mut(&mut pod.info).stamp = pod.sent_stamp.take();
        self.vacate_slot(uid);
        self.sync(uid, None);
        if planned != node {
            self.shake_holders(node);
        }
    }
}
