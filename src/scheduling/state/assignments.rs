//! Giving pods nodes and taking them away: attempts, assignments, and the bind calls that wait on them.

use std::sync::Arc;

use super::attempt::Stage;
use super::reliance::Reliance;
use super::{Assignment, Attempt, BindState, Change, ClusterState, Pod};
use crate::scheduling::ledger::{AllocationKey, NodeId, Reservations};
use crate::scheduling::messages::{CallId, Effect, Outcome};
use crate::scheduling::model::{GangKey, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::planner::matches_all;
use crate::scheduling::reason::Reason;

/// A node for each of some pods.
pub type Placement = Vec<(Uid, NodeId)>;

impl ClusterState {
    pub fn attempt_mut(&mut self, key: &GangKey) -> Option<&mut Attempt> {
        self.gangs.get_mut(key)?.run.attempt.as_mut()
    }

    /// Has the gang's attempt, if it has one, check its plan before it sends anything more.
    pub fn require_replan(&mut self, key: &GangKey) {
        self.gang_mut(key).require_replan();
    }

    /// The attempt that holds room for this pod, and its gang.
    pub fn attempt_of(&self, uid: &Uid) -> Option<(&GangKey, &Attempt)> {
        let key = self.pods[uid].gang()?;
        Some((key, self.gangs[key].attempt().filter(|attempt| attempt.members().contains(uid))?))
    }

    /// The members that the gang's attempt holds room for.
    pub fn attempt_members(&self, key: &GangKey) -> impl Iterator<Item = (&Uid, &Pod)> + use<'_> {
        let members = self.gangs[key].attempt().into_iter().flat_map(Attempt::members);
        members.map(|uid| (uid, &*self.pods[uid]))
    }

    pub fn attempt_uids(&self, key: &GangKey) -> Vec<Uid> {
        self.attempt_members(key).map(|(uid, _)| uid.clone()).collect()
    }

    /// Begins an attempt and takes its holds, in one step.
    pub fn begin_attempt(
        &mut self,
        out: &mut Outbox,
        key: &GangKey,
        placement: &Placement,
        deadline: Time,
        keeps_off: Reservations,
    ) {
        let (now, ask) = (self.now, self.admitted_ask(key, placement));
        let run = &mut self.gang_mut(key).run;
        let earlier = run.newest_stamp.max(run.history.committed).max(run.history.closed);
        let id = now.timestamp_millis().max(earlier + 1);
        run.history.started = Some(now);
        run.attempt = Some(Attempt::new(id, out.next_serial(), now, deadline, keeps_off, ask));
        self.assign_members(out, key, &self.without_placeholders(placement));
        self.keep_later_places(key, placement);
    }

    /// Calls `plan` on the state without the attempt's holds. The attempt then takes the new placement, or ends.
    /// Returns whether it goes on.
    pub fn replan_attempt(
        &mut self,
        out: &mut Outbox,
        key: &GangKey,
        plan: impl FnOnce(&Self) -> Result<Placement, Reason>,
    ) -> bool {
        for uid in self.attempt_uids(key) {
            self.ledger.set_allocation(AllocationKey::Pod(uid), None);
        }
        self.release_later_places(key);
        let planned = plan(self);
        match &planned {
            Ok(placement) => self.keep_later_places(key, placement),
            Err(_) => self.hold_later_places(key),
        }
        match planned.map(|placement| self.without_placeholders(&placement)) {
            Ok(placement) if !placement.is_empty() => {
                self.assign_members(out, key, &placement);
                return true;
            }
            Ok(_) => self.end_attempt(out, key, Outcome::Bound, "the quorum no longer needs it"),
            Err(reason) => self.end_attempt(out, key, Outcome::Abandoned, &reason.to_string()),
        }
        false
    }

    /// Gives back the holds, except where a Binding may have been applied. Open bind calls are turned down with `why`.
    pub fn end_attempt(&mut self, out: &mut Outbox, key: &GangKey, outcome: Outcome, why: &str) {
        let now = self.now;
        let run = &mut self.gang_mut(key).run;
        let Some(attempt) = run.attempt.take() else { return };
        let waited = now - run.wait.ready_since.unwrap_or(now);
        let estimate = run.wait.first_estimate.take_if(|_| outcome == Outcome::Bound).map(|start| (start, now));
        if outcome == Outcome::Bound {
            run.backoff.failures = 0;
            run.backoff.needs_dry_run = false;
            run.wait.preemptions = 0;
            run.wait.ready_since = None;
            run.wait.seniority = None;
        }
        self.changes.push(Change::AttemptEnded { serial: attempt.serial(), gang: key.clone() });
        for uid in attempt.members() {
            if !self.pods[uid].is_assigned_and(Assignment::is_committed) {
                self.drop_assignment(out, uid, why);
            }
            self.sync(out, uid);
        }
        out.emit(Effect::Attempted {
            gang: key.clone(),
            queue: self.queue_label(&self.gangs[key]),
            outcome,
            waited,
            estimate,
        });
    }

    /// Gives `uid` the node of `other`, a member of the same attempt, and returns that node. The other member gets the
    /// node that `uid` had, or leaves the attempt if it had none.
    pub fn swap_nodes(&mut self, out: &mut Outbox, key: &GangKey, uid: &Uid, other: &Uid) -> NodeId {
        let own = self.pods[uid].assigned_node();
        let theirs = self.pods[other].assignment.clone().expect("every member of an attempt has an assignment");
        let node = theirs.node;
        self.pod_mut(uid).assignment.get_or_insert(theirs);
        self.move_member(out, key, other, own);
        self.move_member(out, key, uid, Some(node));
        node
    }

    /// Calls `choose` on the state without the member's hold, and moves the member to that node, if there is one.
    pub fn reassign(
        &mut self,
        out: &mut Outbox,
        key: &GangKey,
        uid: &Uid,
        choose: impl FnOnce(&Self) -> Option<NodeId>,
    ) -> Option<NodeId> {
        self.ledger.set_allocation(AllocationKey::Pod(uid.clone()), None);
        let chosen = choose(self);
        self.move_member(out, key, uid, chosen.or(self.pods[uid].assigned_node()));
        chosen
    }

    /// Assigns a pod that binds alone to the node that kube-scheduler chose.
    pub fn assign_as_called(&mut self, out: &mut Outbox, uid: &Uid, node: NodeId, state: BindState) {
        self.assign(out, uid, Assignment { assumed: true, ..Assignment::new(node, state) });
        if self.pods[uid].info.is_system_critical() {
            // A system-critical pod ignores holds, so their owners must plan again.
            self.replan_holders_of(out, node);
        }
    }

    /// Assigns an ordinary pod to a node that kube-scheduler has not chosen for it.
    pub fn assign_directly(&mut self, out: &mut Outbox, uid: &Uid, node: NodeId) {
        self.pod_mut(uid).last_tried = Some(self.now);
        self.note_direct_bind(out, node);
        self.assign(out, uid, Assignment::new(node, BindState::Queued));
    }

    /// Notes that the node is getting a pod that kube-scheduler has not assumed there.
    pub fn note_direct_bind(&mut self, out: &mut Outbox, node: NodeId) {
        self.unannounced.add_direct_bind(node, self.now);
        out.sweep_soon(self.now);
    }

    /// Takes a pod's node away, and turns down its open bind call with `why`.
    pub fn unassign(&mut self, out: &mut Outbox, uid: &Uid, why: &str) {
        self.drop_assignment(out, uid, why);
        self.sync(out, uid);
    }

    /// The same for a pod that the API server has said is deleted, before the watch shows that.
    pub fn unassign_deleted(&mut self, out: &mut Outbox, uid: &Uid) {
        Arc::make_mut(&mut self.pod_mut(uid).info).terminating = true;
        self.unassign(out, uid, "the pod was deleted");
    }

    pub fn update_assignment(&mut self, out: &mut Outbox, uid: &Uid, change: impl FnOnce(&mut Assignment)) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            change(assignment);
            self.sync(out, uid);
        }
    }

    /// Neither the ledger nor the gang depends on this or the marks that follow.
    pub fn mark_queued(&mut self, uid: &Uid) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            assignment.state = BindState::Queued;
        }
    }

    pub fn mark_assumed(&mut self, uid: &Uid) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            assignment.assumed = true;
            assignment.misses = 0;
        }
    }

    pub fn mark_nominated(&mut self, uid: &Uid) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            assignment.nominated = true;
        }
    }

    pub fn mark_missed(&mut self, uid: &Uid) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            assignment.assumed = false;
            assignment.misses += 1;
        }
    }

    pub fn mark_needs_own_call(&mut self, uid: &Uid) {
        if let Some(assignment) = &mut self.pod_mut(uid).assignment {
            assignment.needs_own_call = true;
        }
    }

    /// The API server has said that the pod is on this node. It counts as bound, and is held until the watch agrees.
    pub fn acknowledge_binding(&mut self, out: &mut Outbox, uid: &Uid, name: &Text) {
        self.answer_call_of_bound_pod(out, uid, name);
        let node = self.ledger.entry(name);
        let pod = self.pod_mut(uid);
        let Some(assignment) = &mut pod.assignment else { return };
        let planned = std::mem::replace(&mut assignment.node, node);
        assignment.state = BindState::Acked;
        Arc::make_mut(&mut pod.info).stamp = assignment.stamp.take().map(|stamp| *stamp);
        self.leave_attempt(uid);
        self.sync(out, uid);
        if planned != node {
            self.replan_holders_of(out, node);
        }
    }

    /// Records that a bind call has come for the pod, and turns down an earlier one.
    pub fn note_bind_call(&mut self, out: &mut Outbox, uid: &Uid) {
        self.reply(out, uid, Err("a newer bind call replaced this one".to_owned()));
        self.pod_mut(uid).unschedulable = false;
    }

    /// Keeps a bind call open if `accept` leaves the pod assigned to the call's node, and otherwise turns it down.
    pub fn open_call(
        &mut self,
        out: &mut Outbox,
        uid: &Uid,
        call: CallId,
        accept: impl FnOnce(&mut Self, &mut Outbox) -> Result<(), String>,
    ) {
        self.pod_mut(uid).call = Some(call);
        if let Err(why) = accept(self, out) {
            self.reply(out, uid, Err(why));
        }
    }

    /// Answers the pod's open bind call, if it has one.
    pub fn reply(&mut self, out: &mut Outbox, uid: &Uid, result: Result<(), String>) {
        if let Some(call) = self.pod_mut(uid).call.take() {
            out.emit(Effect::Reply { call, result });
        }
    }

    /// Turns down the open call of a member that is still only held. kube-scheduler will bring the pod again.
    pub fn turn_away(&mut self, out: &mut Outbox, uid: &Uid, why: &str) {
        let pod = self.pod_mut(uid);
        if let Some(assignment) = pod.assignment.as_mut().filter(|it| it.state == BindState::Held && pod.call.is_some())
        {
            assignment.forget_call();
            self.reply(out, uid, Err(why.to_owned()));
        }
    }

    /// Until the commit, a call that is given up takes its proof with it. After it, the gang's binds all go ahead.
    pub fn hang_up(&mut self, out: &mut Outbox, uid: &Uid, call: CallId) {
        let Some(pod) = self.pods.get_mut(uid).filter(|pod| pod.call == Some(call)) else { return };
        pod.call = None;
        let Some(assignment) = &mut pod.assignment else { return };
        assignment.forget_call();
        if !assignment.is_committed() && self.attempt_of(uid).is_none() {
            self.unassign(out, uid, "");
        }
    }

    pub(super) fn answer_call_of_bound_pod(&mut self, out: &mut Outbox, uid: &Uid, actual: &Text) {
        if let Some(asked) = self.pods[uid].assigned_node() {
            let result = answer_for_bound_pod(&self.ledger.node(asked).name, actual);
            self.reply(out, uid, result);
        }
    }

    /// Half of [`Self::unassign`], for methods that go on to sync or remove the pod themselves.
    pub(super) fn drop_assignment(&mut self, out: &mut Outbox, uid: &Uid, why: &str) {
        self.reply(out, uid, Err(why.to_owned()));
        if self.pod_mut(uid).assignment.take().is_some() {
            self.leave_attempt(uid);
        }
    }

    /// Takes a member out of its attempt. Unless it left by being bound, the attempt needs another in its place.
    pub(super) fn leave_attempt(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        if let Some(attempt) = pod.gang().and_then(|key| self.gangs.get_mut(key)?.run.attempt.as_mut())
            && attempt.members.remove(uid)
        {
            attempt.needs_replan |= !pod.member_state().is_bound();
        }
    }

    /// Has the attempts with holds on a node check their plans, and the gangs that keep places there for later members.
    pub(super) fn replan_holders_of(&mut self, out: &mut Outbox, node: NodeId) {
        if self.ledger.node(node).held.is_empty() {
            return;
        }
        for key in self.ledger.allocations_on(node).filter_map(|allocation| allocation.held_for()) {
            if let Some(gang) = self.gangs.get_mut(key).filter(|it| it.attempt().is_some() || it.keeps_later_places()) {
                gang.require_replan();
                out.mark_dirty(key);
            }
        }
    }

    fn assign(&mut self, out: &mut Outbox, uid: &Uid, assignment: Assignment) {
        self.pod_mut(uid).assignment = Some(assignment);
        self.awaiting_room.remove(uid);
        self.sync(out, uid);
    }

    /// Makes the attempt's holds those of `placement`. A member that stays on its node keeps its proof.
    fn assign_members(&mut self, out: &mut Outbox, key: &GangKey, placement: &Placement) {
        let planned: Set<Uid> = placement.iter().map(|(uid, _)| uid.clone()).collect();
        for uid in self.attempt_uids(key).iter().filter(|uid| !planned.contains(uid)) {
            self.unassign(out, uid, "the gang was planned again without this member");
        }
        let attempt = self.attempt_mut(key).expect("members are assigned within an attempt");
        // This comes first, because a hold's end and its charge depend on the pod being in the attempt.
        attempt.members.clone_from(&planned);
        attempt.size = attempt.size.max(planned.len());
        attempt.stage = Stage::Gathering;
        attempt.needs_replan = false;
        let mut reliance = Reliance::new(&self.ledger, key);
        let relies: Vec<_> =
            placement.iter().map(|(uid, node)| reliance.is_on_a_hold(&self.pods[uid].info, *node)).collect();
        for ((uid, node), needs_own_call) in placement.iter().zip(relies) {
            let follows_siblings = self.follows_a_sibling(&self.pods[uid].info, *node, placement);
            let kept = match self.pod_mut(uid).assignment.take() {
                Some(old) if old.node != *node => {
                    self.reply(
                        out,
                        uid,
                        Err("the gang was planned again, with this member on another node".to_owned()),
                    );
                    None
                }
                kept => kept,
            };
            let assignment = kept.unwrap_or_else(|| Assignment::new(*node, BindState::Held));
            self.assign(
                out,
                uid,
                Assignment { state: BindState::Held, follows_siblings, needs_own_call, ..assignment },
            );
        }
        let unmodelled = self.unmodelled(placement.iter().map(|(uid, _)| uid));
        let gang = self.gang_mut(key);
        // A refusal stays on show until the dry runs have passed.
        if !(gang.run.backoff.needs_dry_run && matches!(gang.reason, Some(Reason::BindRefused(_)))) {
            gang.reason = Some(Reason::Starting { needed: placement.len(), unmodelled });
        }
    }

    /// Something about these pods that only kube-scheduler can judge.
    pub fn unmodelled<'a>(&self, pods: impl Iterator<Item = &'a Uid>) -> Option<Text> {
        pods.filter_map(|uid| self.pods[uid].info.shape.unmodelled.clone()).min()
    }

    /// Whether the pod is planned after a sibling that its affinity needs. Anything unmodelled, or not counted
    /// exactly, still needs kube-scheduler's proof before the commit.
    fn follows_a_sibling(&self, pod: &PodInfo, node: NodeId, placement: &Placement) -> bool {
        let terms = &pod.shape.affinity;
        !terms.is_empty()
            && pod.shape.is_fully_modelled()
            && !self.is_inexact_on(&pod.shape, node)
            && !matches_all(&self.ledger, terms, pod)
            && placement[0].0 != pod.id.uid
            && placement.iter().any(|(uid, _)| matches_all(&self.ledger, terms, &self.pods[uid].info))
    }

    /// With no node, the member leaves the attempt.
    fn move_member(&mut self, out: &mut Outbox, key: &GangKey, uid: &Uid, node: Option<NodeId>) {
        let pod = self.pod_mut(uid);
        pod.assignment = pod.assignment.take().zip(node).map(|(assignment, node)| Assignment { node, ..assignment });
        if let Some(attempt) = self.attempt_mut(key) {
            if node.is_some() {
                attempt.members.insert(uid.clone());
            } else {
                attempt.members.remove(uid);
            }
            if matches!(attempt.stage, Stage::Confirming(_) | Stage::Unconfirmed) {
                attempt.stage = Stage::Gathering;
            }
        }
        self.sync(out, uid);
    }
}

/// The answer to a bind call for the node `asked`, when the pod is on the node `actual`.
pub fn answer_for_bound_pod(asked: &str, actual: &str) -> Result<(), String> {
    if asked == actual { Ok(()) } else { Err(format!("the pod is already bound to {actual}")) }
}
