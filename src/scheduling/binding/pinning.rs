//! Pinning each member to a node that its gang holds, among those that kube-scheduler offers.

use std::sync::Arc;

use chrono::TimeDelta;

use crate::scheduling::ledger::{Allocation, Node, NodeId, Reservations};
use crate::scheduling::model::{GangKey, GangSpec, Set, Uid};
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
    Some(settle_on(state, uid, node))
}

/// Gives a member one of `nodes` in place of its own only if the gang's plan is then just as good.
pub fn pin_without_loss(
    state: &mut ClusterState,
    out: &mut Outbox,
    key: &GangKey,
    uid: &Uid,
    nodes: &Set<NodeId>,
) -> Option<NodeId> {
    let pod = state.pod(uid);
    let sibling =
        state.attempt_members(key).find(|(_, other)| is_movable(other) && can_take_over(state, pod, other, nodes));
    let node = match sibling.map(|(uid, _)| uid.clone()) {
        Some(sibling) => state.swap_nodes(out, key, uid, &sibling),
        None => move_to_equal_node(state, out, key, uid, nodes)?,
    };
    Some(settle_on(state, uid, node))
}

/// kube-scheduler has tried the member's nominated node and refused it. The member avoids that node for a while, and
/// its gang is planned again.
pub fn learn_refusal(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, uid: &Uid, node: NodeId) {
    let known = state.pod(uid).refused_nodes(state.now());
    let refused = known.into_iter().flat_map(|nodes| nodes.iter().copied()).chain([node]).collect();
    avoid(state, out, key, uid, refused);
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
    let refused = refused.map(|(id, ..)| id).collect();
    avoid(state, out, key, uid, refused);
}

fn avoid(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, uid: &Uid, refused: Set<NodeId>) {
    let until = state.now() + EVIDENCE;
    state.evidence_mut(uid).refused = (!refused.is_empty()).then(|| (Arc::new(refused), until));
    state.require_replan(key);
    out.mark_dirty(key);
}

fn settle_on(state: &mut ClusterState, uid: &Uid, node: NodeId) -> NodeId {
    state.mark_assumed(uid);
    if !state.pod(uid).info.shape.is_fully_modelled() {
        state.evidence_mut(uid).last_node = Some(node);
    }
    node
}

fn choose(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, uid: &Uid, nodes: &Set<NodeId>) -> Option<NodeId> {
    let pod = state.pod(uid);
    if let Some(own) = pod.assigned_node().filter(|node| nodes.contains(node)) {
        return Some(own);
    }
    if pod.info.gated_by_others || pod.lacks_claim() {
        return None;
    }
    let sibling = state.attempt_members(key).find(|(_, other)| can_take_over(state, pod, other, nodes));
    if let Some(sibling) = sibling.map(|(uid, _)| uid.clone()) {
        return Some(state.swap_nodes(out, key, uid, &sibling));
    }
    pod.assignment.as_ref()?;
    let keeps_off = state.gang(key).attempt().map(|attempt| attempt.keeps_off()).unwrap_or_default();
    state.reassign(out, key, uid, |state| best_among(state, key, uid, nodes, keeps_off))
}

/// The node that a member without its hold may move to. Admission has not seen that node, so its rules apply here.
fn best_among(
    state: &ClusterState,
    key: &GangKey,
    uid: &Uid,
    nodes: &Set<NodeId>,
    keeps_off: Reservations,
) -> Option<NodeId> {
    let info = &state.pod(uid).info;
    let pod = state.lone_pod(info);
    let may_have_devices =
        |node| pod.check_quota(Some(node)).is_ok() && state.rival_for_devices(key, &[(uid.clone(), node)]).is_none();
    let has_devices = info.shape.claimed.as_ref().is_some_and(|claimed| claimed.has_requests());
    pod.best_node(keeps_off, |node| nodes.contains(&node) && (!has_devices || may_have_devices(node)))
}

/// Moves the member, and the siblings that share its node, to one of `nodes` that the planner could as well have chosen.
fn move_to_equal_node(
    state: &mut ClusterState,
    out: &mut Outbox,
    key: &GangKey,
    uid: &Uid,
    nodes: &Set<NodeId>,
) -> Option<NodeId> {
    let (ledger, gang, from) = (state.ledger(), state.gang(key), state.pod(uid).assigned_node()?);
    let sharing = state.attempt_members(key).map(|(_, pod)| pod).filter(|pod| pod.assigned_node() == Some(from));
    let sharing: Vec<&Pod> = sharing.collect();
    let may_move = |pod: &&Pod| is_movable(pod) && pod.evidence.is_none() && !pod.info.shape.prefers;
    if !sharing.iter().all(may_move) {
        return None;
    }
    let mut free = ledger.node(from).free.clone();
    sharing.iter().for_each(|pod| free.add(&pod.info.shape.requests, 1));
    let spec = gang.spec()?;
    let is_equal = |id: &NodeId| ledger.node(*id).free == free && are_alike(ledger.node(from), ledger.node(*id), spec);
    let mut equal: Set<NodeId> = nodes.iter().copied().filter(is_equal).collect();
    if equal.is_empty() {
        return None;
    }
    let sharing: Vec<Uid> = sharing.iter().map(|pod| pod.info.id.uid.clone()).collect();
    for (moved, member) in sharing.iter().enumerate() {
        let best = |state: &ClusterState| best_among(state, key, member, &equal, Reservations::ALL);
        let Some(node) = state.reassign(out, key, member, best) else {
            for member in &sharing[..moved] {
                state.reassign(out, key, member, |_| Some(from));
            }
            return None;
        };
        equal = Set::from_iter([node]);
    }
    state.pod(uid).assigned_node()
}

/// Whether packing and the gang's topology tell two nodes apart by nothing but what is free on them.
fn are_alike(one: &Node, other: &Node, spec: &GangSpec) -> bool {
    let GangSpec { topology, parts, .. } = spec;
    let own = topology.required.iter().chain(&topology.preferred).chain(topology.caps.iter().map(|cap| &cap.0));
    let (Some(first), Some(second)) = (&one.info, &other.info) else { return false };
    (&first.allocatable, &first.taints) == (&second.allocatable, &second.taints)
        && first.soft_taints == second.soft_taints
        && one.reserved.is_empty()
        && other.reserved.is_empty()
        && own.chain(parts.iter().flat_map(|parts| parts.labels())).all(|label| one.label(label) == other.label(label))
}

/// Whether kube-scheduler has been told nothing of the member's node, by filter or by a nomination.
fn is_movable(pod: &Pod) -> bool {
    pod.call.is_none() && pod.is_assigned_and(|it| it.awaits_filter() && !it.nominated)
}

/// Whether `other` has one of `nodes`, kube-scheduler has not been told so, and that node suits `pod` as well.
fn can_take_over(state: &ClusterState, pod: &Pod, other: &Pod, nodes: &Set<NodeId>) -> bool {
    // A swap must not give the sibling a node that it is known to be refused, nor push it out for a no-show.
    let is_fair = if pod.assignment.is_some() { other.evidence.is_none() } else { !pod.was_no_show() };
    other.is_assigned_and(|assignment| assignment.awaits_filter() && nodes.contains(&assignment.node))
        && other.call.is_none()
        && other.info.shape == pod.info.shape
        && other.info.role == pod.info.role
        && other.info.controller() == pod.info.controller()
        && is_fair
        && pod.gang().and_then(|key| state.gang(key).spec()?.parts.as_ref()).is_none_or(|parts| {
            pod.assignment.is_some() && !parts.has_topology() || parts.are_in_one_replica(&pod.info, &other.info)
        })
}

/// kube-scheduler knows only of the holds that filter, a nomination or a Binding has told it about.
fn is_known_to_kube_scheduler(state: &ClusterState, hold: &Allocation, node: &Node) -> bool {
    let is_nominated = hold.pod.nominated.as_ref() == Some(&node.name);
    let pod = state.find_pod(&hold.pod.id.uid);
    pod.is_some_and(|pod| pod.is_assigned_and(|it| it.assumed || is_nominated || it.is_committed()))
}
