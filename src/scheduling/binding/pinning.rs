//! Pinning each member to a node that its gang holds, among those that kube-scheduler offers.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::scheduling::ledger::{Allocation, Node, NodeId};
use crate::scheduling::model::{GangKey, Set, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::state::{ClusterState, Pod};

/// How long a node that kube-scheduler did not offer is avoided, unless a later call says otherwise.
const EVIDENCE: TimeDelta = TimeDelta::seconds(30);

/// Gives a member of an attempt one of `nodes`, if there is a way: its own node, a sibling's, or a new one.
pub fn pin(
    state: &mut ClusterState,
    out: &mut Outbox,
    key: &GangKey,
    uid: &Uid,
    nodes: &Set<NodeId>,
) -> Option<NodeId> {
    let node = choose(state, out, key, uid, nodes)?;
    state.mark_assumed(uid);
    if !state.pod(uid).info.shape.is_fully_modelled() {
        state.evidence_mut(uid).last_node = Some(node);
    }
    Some(node)
}

/// A complete list that leaves out a node with room shows a rule that the planner does not model. The member then
/// avoids such nodes for a while, and its gang is planned again.
pub fn learn_refusals(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, uid: &Uid, offered: &Set<NodeId>) {
    let (ledger, shape) = (state.ledger(), &state.pod(uid).info.shape);
    let has_room = |id: NodeId, node: &Node| {
        let is_unseen = |hold: &Allocation| {
            hold.is_gang_hold() && (hold.pod.id.uid == *uid || !is_known_to_kube_scheduler(state, hold, node))
        };
        node.admits(shape) && ledger.space_without(id, is_unseen).ignoring_ports().fits(shape)
    };
    let refused = ledger.nodes().filter(|(id, node, _)| !offered.contains(id) && has_room(*id, node));
    let refused: Set<NodeId> = refused.map(|(id, ..)| id).collect();
    let until = state.now() + EVIDENCE;
    state.evidence_mut(uid).refused = (!refused.is_empty()).then(|| (Arc::new(refused), until));
    state.require_replan(key);
    out.mark_dirty(key);
}

fn choose(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, uid: &Uid, nodes: &Set<NodeId>) -> Option<NodeId> {
    let pod = state.pod(uid);
    if let Some(own) = pod.assigned_node().filter(|node| nodes.contains(node)) {
        return Some(own);
    }
    if pod.info.gated_by_others || pod.lacks_claim() {
        return None;
    }
    let sibling = state.attempt_members(key).find(|(_, other)| can_take_over(pod, other, nodes));
    if let Some(sibling) = sibling.map(|(uid, _)| uid.clone()) {
        return Some(state.swap_nodes(out, key, uid, &sibling));
    }
    pod.assignment.as_ref()?;
    let unreserved_only = state.gang(key).attempt().is_some_and(|attempt| attempt.is_unreserved_only());
    state.reassign(out, key, uid, |state| {
        state.lone_pod(&state.pod(uid).info).best_node(unreserved_only, |node| nodes.contains(&node))
    })
}

/// Whether `other` has one of `nodes`, kube-scheduler has not been told so, and that node suits `pod` as well.
fn can_take_over(pod: &Pod, other: &Pod, nodes: &Set<NodeId>) -> bool {
    // A swap must not give the sibling a node that it is known to be refused, nor push it out for a no-show.
    let is_fair = if pod.assignment.is_some() { other.evidence.is_none() } else { !pod.was_no_show() };
    other.is_assigned_and(|assignment| assignment.awaits_filter() && nodes.contains(&assignment.node))
        && other.call.is_none()
        && other.info.shape == pod.info.shape
        && other.info.role == pod.info.role
        && other.info.controller() == pod.info.controller()
        && is_fair
}

/// kube-scheduler knows only of the holds that filter, a nomination or a Binding has told it about.
fn is_known_to_kube_scheduler(state: &ClusterState, hold: &Allocation, node: &Node) -> bool {
    let is_nominated = hold.pod.nominated.as_ref() == Some(&node.name);
    let pod = state.find_pod(&hold.pod.id.uid);
    pod.is_some_and(|pod| pod.is_assigned_and(|it| it.assumed || is_nominated || it.is_committed()))
}
