//! The bind verb: whether kube-scheduler's call is answered at once, turned down, or kept open for a Binding.

use super::queue::UNKNOWN_OUTCOME;
use super::{Attempts, BindQueue, pinning};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::{CallId, Effect};
use crate::scheduling::model::{GangKey, Set, Text, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::state::{ANNOUNCEMENT, BindState, ClusterState, Membership, Pod, Stage, answer_for_bound_pod};

pub struct BindCall {
    pub id: CallId,
    pub pod: Uid,
    pub node: Text,
}

impl BindCall {
    /// Answers a call for a pod that is unknown or bound already. Returns whether it did.
    pub fn answer_at_once(&self, state: &mut ClusterState, out: &mut Outbox) -> bool {
        if !state.is_synced() || state.find_pod(&self.pod).is_none() {
            let result = Err("Muster does not know this pod yet, or it was deleted".to_owned());
            out.emit(Effect::Reply { call: self.id, result });
            return true;
        }
        state.note_bind_call(out, &self.pod);
        let pod = state.pod(&self.pod);
        let acked = pod.assignment.as_ref().filter(|assignment| assignment.state == BindState::Acked);
        let Some(actual) = pod.info.node.as_ref().or(acked.map(|it| &state.ledger().node(it.node).name)) else {
            return false;
        };
        out.emit(Effect::Reply { call: self.id, result: answer_for_bound_pod(&self.node, actual) });
        true
    }

    /// Keeps the call open until the pod is bound, or turns it down.
    pub fn open(&self, state: &mut ClusterState, out: &mut Outbox, attempts: &Attempts, binds: &mut BindQueue) {
        state.open_call(out, &self.pod, self.id, |state, out| self.accept(state, out, attempts, binds));
    }

    fn accept(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        attempts: &Attempts,
        binds: &mut BindQueue,
    ) -> Result<(), String> {
        let (uid, name) = (&self.pod, &self.node);
        let pod = state.pod(uid);
        let node = state.ledger().find(name).ok_or_else(|| format!("Muster does not know node {name} yet"))?;
        if !pod.info.is_live() {
            return Err("the pod is being deleted".to_owned());
        }
        match (pod.membership.clone(), &pod.assignment) {
            (Membership::Member(key), Some(it)) if it.state == BindState::Held => {
                self.reach_barrier(state, out, binds, &key, node)
            }
            (_, Some(it)) if it.node == node => Ok(()),
            (_, Some(it)) => Err(format!("the pod is being bound to {}", state.ledger().node(it.node).name)),
            (Membership::Undecided(reason), None) => Err(reason.to_string()),
            (Membership::Member(key), None) if !state.quorum(&key).lets_bind_alone(&pod.info) => {
                Err(state.gang(&key).refusal().to_string())
            }
            _ if state.is_losing_reserved_devices(&pod.info) => Err("its devices are being freed".to_owned()),
            _ if attempts.is_winding_down() => Err("this Muster is stopping".to_owned()),
            _ if let Err(reason) = state.lone_pod(&pod.info).closed_among(&[Some(node)]) => Err(reason.to_string()),
            _ if has_lost_its_place(state, pod, node, binds.last_sent_to(node)) => {
                Err(format!("another pod has just taken the room on {name}"))
            }
            (Membership::Member(gang), None) => {
                let ticket = out.next_serial();
                out.emit(Effect::Confirm { gang, ticket, dry_runs: Vec::new() });
                state.assign_as_called(out, uid, node, BindState::Confirming(ticket));
                Ok(())
            }
            (Membership::Ordinary, None) => {
                state.assign_as_called(out, uid, node, BindState::Queued);
                binds.push_front(state, uid.clone());
                Ok(())
            }
        }
    }

    /// A member of an attempt has come. Its node may be from an earlier plan, if it was waiting for a volume.
    fn reach_barrier(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        binds: &mut BindQueue,
        key: &GangKey,
        node: NodeId,
    ) -> Result<(), String> {
        if pinning::pin(state, out, key, &self.pod, &Set::from_iter([node])).is_none() {
            return Err("the gang was planned again, with this member on another node".to_owned());
        }
        if state.gang(key).attempt().is_some_and(|attempt| attempt.stage == Stage::Binding) {
            binds.push_back(state, self.pod.clone());
        }
        out.mark_dirty(key);
        Ok(())
    }
}

/// Whether a Binding that kube-scheduler could not count when it chose this node has left no place for the pod.
///
/// kube-scheduler forgets a pod whose bind call was cut off, here or by an earlier process, until its watch shows the
/// pod bound. And a pod can wait minutes for its volume between filter and bind, while Muster binds others directly.
fn has_lost_its_place(state: &ClusterState, pod: &Pod, id: NodeId, last_sent: Time) -> bool {
    let (ledger, info) = (state.ledger(), &pod.info);
    let Some(node) = ledger.node(id).info.as_ref().filter(|_| !info.is_system_critical()) else { return false };
    let was_unseen =
        |sent: Time| pod.last_tried.unwrap_or_default() < sent.max(state.synced_at()) + UNKNOWN_OUTCOME + ANNOUNCEMENT;
    let is_full = || {
        let mut space = ledger.space_without(id, |other| other.is_nominated() || state.is_leftover_of(other, info));
        // A resource that the node does not list is left to kube-scheduler, which may know another source.
        for (name, amount) in info.shape.requests.iter().filter(|(name, _)| node.allocatable.get(name) <= 0) {
            space.assume_enough(name, amount);
        }
        !space.fits(&info.shape)
    };
    let is_excluded = || state.lone_pod(info).anti_affinity().is_some_and(|peers| peers.anti_affinity_excludes(node));
    was_unseen(last_sent) && is_full() || was_unseen(state.unannounced().last_direct_bind()) && is_excluded()
}
