//! The order of calls for what kube-scheduler and the webhooks ask.

use std::time::Duration;

use super::Core;
use crate::scheduling::binding::{BindCall, pinning};
use crate::scheduling::fast_path::{Extent, Offer};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::{CallId, Verdict};
use crate::scheduling::model::{Declaration, GangKey, PodInfo, Set, Text, Time, Uid, Workload};
use crate::scheduling::reason::Reason;
use crate::scheduling::state::{BindState, Membership};

impl Core {
    /// Until when a filter call had better wait before it is judged. Ask again after each event.
    pub(crate) fn worth_waiting(&mut self, info: &PodInfo, now: Time) -> Option<Time> {
        self.state.advance_to(now);
        if !self.note_filter_call(info) {
            return None;
        }
        self.settle();
        self.fast.await_siblings(&self.state, &info.id.uid)
    }

    pub fn filter(&mut self, info: &PodInfo, offered: &[&str], now: Time) -> Verdict {
        self.state.advance_to(now);
        if !self.note_filter_call(info) {
            return Verdict::All;
        }
        let uid = &info.id.uid;
        self.state.turn_away(&mut self.out, uid, "kube-scheduler has started over with this pod");
        self.decide();
        let verdict = self.judge(uid, self.fast.offer(&self.state, info, offered));
        let refusal = match &verdict {
            Verdict::Refuse(reason) => Some(reason.to_string().into()),
            _ => None,
        };
        self.state.note_verdict(uid, refusal);
        self.state.wake_if_nominated(&mut self.out, uid);
        self.settle();
        verdict
    }

    /// For how long in all a filter call that has been judged may stay open, if that helps now. With `bind_waits`,
    /// the pod's own Binding is waiting for the reply.
    pub(crate) fn pause_for(&self, uid: &Uid, bind_waits: bool) -> Option<Duration> {
        self.fast.pause_for(&self.state, uid, self.binds.outstanding(), bind_waits)
    }

    /// Scores from 0 to 10: the planned node gets 10, and the others up to 9 by how full the pod would leave them.
    pub fn prioritize(&self, info: &PodInfo, nodes: &[&str]) -> Vec<u8> {
        let ledger = self.state.ledger();
        let planned = self.state.find_pod(&info.id.uid).and_then(|pod| pod.assigned_node());
        let ids: Vec<_> = nodes.iter().map(|name| ledger.find(name)).collect();
        let mut scores = ledger.packing_scores(&info.shape, &ids);
        if let Some(index) = planned.and_then(|planned| ids.iter().position(|id| *id == Some(planned))) {
            scores[index] = 10;
        }
        scores
    }

    /// Whether kube-scheduler may evict `victims` from a node for this pod.
    pub(crate) fn may_preempt(&mut self, pod: &PodInfo, node: &str, victims: &[Uid], now: Time) -> bool {
        self.state.advance_to(now);
        let known = self.state.find_pod(&pod.id.uid).map(|known| known.info.clone());
        !self.fast.awaits_another_sample(&self.state, &pod.id.uid)
            && self.preemption.vet(&self.state, known.as_deref().unwrap_or(pod), node, victims)
    }

    /// Whether a pod's owners would have to be read for [`Self::declaration_for`] to know.
    pub(crate) fn lacks_an_owner_of(&self, pod: &PodInfo) -> bool {
        self.state.lacks_an_owner_of(pod)
    }

    /// The gang that a pod which is about to be created will be in. `read` is its owners, if they had to be read.
    pub(crate) fn declaration_for(&self, pod: &PodInfo, read: Option<Vec<Workload>>) -> Option<Box<Declaration>> {
        self.state.declaration_for(pod, read)
    }

    /// Whether a pod that is about to be created should get Muster's scheduling gate.
    pub(crate) fn should_gate(&self, pod: &PodInfo) -> bool {
        self.gates.should_gate(&self.state, self.admission.backlog(), pod)
    }

    /// The PodGroup that would have to be read for [`Self::should_gate`] to know, if there is one.
    pub(crate) fn unseen_group(&self, pod: &PodInfo) -> Option<GangKey> {
        self.gates.unseen_group(&self.state, self.admission.backlog(), pod)
    }

    pub(super) fn on_bind_call(&mut self, id: CallId, pod: Uid, node: Text) {
        let call = BindCall { id, pod, node };
        if call.answer_at_once(&mut self.state, &mut self.out) {
            return;
        }
        // Events in the same batch may have changed the gang.
        self.decide();
        if self.state.pod(&call.pod).assignment.is_none() {
            self.admission.make_reservation_safe(&mut self.state, &mut self.out);
        }
        call.open(&mut self.state, &mut self.out, &self.attempts, &mut self.binds);
    }

    /// Returns false if the pod has been deleted.
    fn note_filter_call(&mut self, info: &PodInfo) -> bool {
        let uid = &info.id.uid;
        if self.state.find_pod(uid).is_none() {
            if !self.state.put_unwatched_pod(&mut self.out, info.clone()) {
                return false;
            }
            self.preemption.watch_pod(&self.state, &mut self.out, uid);
        }
        self.state.note_filter_call(&mut self.out, uid);
        self.pass_on_changes();
        true
    }

    fn judge(&mut self, uid: &Uid, offer: Offer) -> Verdict {
        self.take_evidence(uid, offer);
        let pod = self.state.pod(uid);
        let binding = pod.assignment.as_ref().filter(|assignment| assignment.state != BindState::Held);
        if let Some(node) = pod.info.node.as_ref().or(binding.map(|it| &self.state.ledger().node(it.node).name)) {
            return offer.only(node).unwrap_or_else(|| Verdict::Refuse(Reason::AlreadyPlaced(node.clone())));
        }
        match pod.membership.clone() {
            Membership::Undecided(reason) => Verdict::Refuse(*reason),
            Membership::Member(key)
                if pod.assignment.is_some() || !self.state.quorum(&key).lets_bind_alone(&pod.info) =>
            {
                self.pin_member(&key, uid, offer).unwrap_or_else(|| Verdict::Refuse(self.state.gang(&key).refusal()))
            }
            _ if let Some(reason) = self.wait_for_turn(uid) => Verdict::Refuse(reason),
            _ => {
                let verdict = self.place_batch(uid, offer).unwrap_or_else(|| self.judge_lone_pod(uid, offer));
                let is_refused = matches!(verdict, Verdict::Refuse(_));
                if is_refused {
                    self.state.await_room(&mut self.out, uid);
                }
                self.fast.note_lone_verdict(&self.state, &mut self.out, uid, offer, !is_refused);
                verdict
            }
        }
    }

    /// Why a pod that binds alone must wait, unless it needs no turn or has been granted room.
    fn wait_for_turn(&mut self, uid: &Uid) -> Option<Reason> {
        let pod = self.state.pod(uid);
        let is_contested = || self.admission.backlog().count() > 0 || self.state.lone_pod(&pod.info).needs_a_turn();
        if !pod.has_stand_in && pod.may_need_a_turn() && is_contested() {
            self.state.ask_for_turn(&mut self.out, uid);
            self.decide();
        }
        let (_, stand_in) = self.state.stand_in_of(uid).filter(|_| !self.state.pod(uid).is_granted())?;
        Some(stand_in.shown_reason().unwrap_or(Reason::RoomHeld))
    }

    /// Also the call for a member that is placed already brings a sample, which may prove the next gangs.
    fn take_evidence(&mut self, uid: &Uid, offer: Offer) {
        let pod = self.state.pod(uid);
        let is_starting =
            |key| pod.info.node.is_some() || pod.assignment.is_some() || self.state.gang(key).attempt().is_some();
        if pod.gang().is_some_and(is_starting) && self.fast.binds_directly(pod) {
            let offered: Vec<NodeId> = offer.nodes(self.state.ledger()).collect();
            self.fast.record_filter_result(&self.state, &mut self.out, uid, &offered);
        }
    }

    /// Answers with the one node that a member's gang holds for it, if that or an equal one was offered.
    fn pin_member(&mut self, key: &GangKey, uid: &Uid, offer: Offer) -> Option<Verdict> {
        let (pod, ledger) = (self.state.pod(uid), self.state.ledger());
        let has_evidence = pod.refused_nodes(self.state.now()).is_some();
        if self.state.is_losing_devices(&pod.info) || self.state.gang(key).attempt().is_none() && !has_evidence {
            return None;
        }
        let is_offered =
            |node: &NodeId| ledger.node(*node).info.is_some() && offer.names.contains(&&*ledger.node(*node).name);
        let (planned, offered) = (pod.assigned_node(), pod.assigned_node().filter(is_offered));
        // The usual call needs no look-up of every offered name.
        let nodes = offered.map_or_else(|| offer.nodes(ledger).collect(), |node| Set::from_iter([node]));
        let unsampled = planned.filter(|_| offered.is_none() && offer.extent == Extent::Sample);
        let refused = unsampled.filter(|node| offer.has_tried(&ledger.node(*node).name));
        let Self { state, out, fast, .. } = self;
        let mut pinned = None;
        if unsampled.is_some() && refused.is_none() {
            pinned = pinning::pin_without_loss(state, out, key, uid, &nodes);
            // A member that is proved already is bound without kube-scheduler.
            if pinned.is_none() && (fast.proves(state.pod(uid), state.now()) || fast.ask_again(state, out, uid)) {
                self.after_member(uid, offer);
                return None;
            }
        }
        pinned = pinned.or_else(|| pinning::pin(state, out, key, uid, &nodes));
        if pinned.is_none() {
            match refused {
                Some(node) => pinning::learn_refusal(state, out, key, uid, node),
                None if offer.extent == Extent::Complete && (planned.is_some() || has_evidence) => {
                    pinning::learn_refusals(state, out, key, uid, &nodes);
                }
                None => return None,
            }
            self.decide();
            pinned = pinning::pin(&mut self.state, &mut self.out, key, uid, &nodes);
        }
        let verdict = offer.only(&self.state.ledger().node(pinned?).name)?;
        self.after_member(uid, offer);
        Some(verdict)
    }

    /// Prepares the calls that follow a member's.
    fn after_member(&mut self, uid: &Uid, offer: Offer) {
        let Self { state, out, fast, .. } = self;
        self.attempts.note_call(state, out, fast, uid, offer.extent);
        fast.nominate_after(state, out, uid, offer);
    }

    /// Binds an ordinary pod directly together with equivalent ones, if enough of them wait.
    fn place_batch(&mut self, uid: &Uid, offer: Offer) -> Option<Verdict> {
        if self.attempts.is_winding_down() {
            return None;
        }
        let batch = self.fast.find_batch(&self.state, uid)?;
        let offered: Vec<NodeId> = offer.nodes(self.state.ledger()).collect();
        let Self { state, out, fast, .. } = self;
        fast.record_filter_result(state, out, uid, &offered);
        self.admission.make_reservation_safe(state, out);
        let placed = fast.place_batch(state, out, batch, &offered.into_iter().collect())?;
        for uid in placed.pods {
            self.binds.push_back(state, uid);
        }
        offer.only(&state.ledger().node(placed.node).name)
    }

    fn judge_lone_pod(&mut self, uid: &Uid, offer: Offer) -> Verdict {
        self.admission.make_reservation_safe(&mut self.state, &mut self.out);
        let pod = self.state.lone_pod(&self.state.pod(uid).info);
        if pod.needs_no_check() {
            return Verdict::All;
        }
        let nodes: Vec<_> = offer.names.iter().map(|name| self.state.ledger().find(name)).collect();
        match pod.closed_among(&nodes) {
            Err(reason) => Verdict::Refuse(reason),
            Ok(closed) if closed.is_empty() => Verdict::All,
            Ok(closed) => Verdict::Except(closed),
        }
    }
}
