//! Holding a gang's room as its nodes join.
//!
//! The autoscaler adds only what the free room lacks, so that room is held too.

use std::collections::BTreeMap;

use super::budget::Purchase;
use super::members;
use crate::scheduling::ledger::{Node, NodeId, Reservations};
use crate::scheduling::model::{GangKey, Set, Shape, Text, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::planner;
use crate::scheduling::state::{ClusterState, Need};

/// Gives a place to each member that has none and fits. Places that still stand are not touched.
pub fn hold(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, purchase: &Purchase, until: Time) {
    let gang = state.gang(key);
    let is_waiting = gang.run.nomination.is_none() && gang.attempt().is_none();
    let Some(need) = state.quorum(key).current_need().filter(|_| is_waiting) else { return };
    // The placeholders are among the members that get places here.
    state.drop_later_places(key);
    let gang = state.gang(key);
    let (members, ledger) = (members::needed(&need), state.ledger());
    let domain = domain(state, key, &need);
    let is_inside = |node: &Node| domain.as_ref().is_none_or(|(label, value)| node.label(label) == Some(value));
    let uids: Set<&Uid> = members.iter().map(|pod| &pod.id.uid).collect();
    let stands: Vec<bool> = (gang.run.arrivals.places.iter())
        .map(|(pod, name)| {
            let node = ledger.find(name).map(|id| ledger.node(id));
            uids.contains(&pod.id.uid)
                && node.is_some_and(|it| it.admits(&pod.shape) && !it.is_overfilled() && is_inside(it))
        })
        .collect();
    let others = ledger.reservations().iter().enumerate().filter(|(_, it)| it.gang() != key);
    let keeps_off: Reservations = others.map(|(index, _)| index).collect();
    let (closed, queue) = (need.closed_at(state, state.now()), gang.effective.queue.clone());
    state.drop_arrivals(key, |index| !stands[index]);

    let placed: Set<Uid> = state.gang(key).run.arrivals.places.iter().map(|(pod, _)| pod.id.uid.clone()).collect();
    let mut unplaced: Vec<_> = members.iter().copied().filter(|pod| !placed.contains(&pod.id.uid)).collect();
    unplaced.sort_by_cached_key(|pod| std::cmp::Reverse(state.ledger().size_of(&pod.shape)));
    let mut without_room: Set<&Shape> = Set::default();
    for pod in unplaced {
        if without_room.contains(&*pod.shape) {
            continue;
        }
        let ledger = state.ledger();
        let is_allowed = |id: NodeId| {
            let node = ledger.node(id);
            closed.by(id).is_none() && is_inside(node) && (!purchase.ties(pod) || node.flavors == purchase.flavors)
        };
        let has_quota = |id: &NodeId| {
            ledger.queues().excess(&queue, &need.user, &ledger.quota_for([(&*pod.shape, *id)].into_iter())).is_none()
        };
        match ledger.meter().as_scan(|| planner::place_one(ledger, pod, keeps_off, is_allowed)).filter(has_quota) {
            Some(node) => {
                state.hold_arrival(key, pod.clone(), node, until);
                out.mark_dirty(key);
            }
            None => drop(without_room.insert(&pod.shape)),
        }
    }
    state.set_arrivals_complete(key, without_room.is_empty());
}

/// For a gang that must stay within one value of a label: where it runs, or else where most of it would fit.
fn domain(state: &ClusterState, key: &GangKey, need: &Need) -> Option<(Text, Text)> {
    let (ledger, label) = (state.ledger(), need.topology.required.as_ref()?);
    if let Some(value) = need.anchors.iter().find_map(|node| ledger.node(*node).label(label)) {
        return Some((label.clone(), value.clone()));
    }
    let shape = &need.pods.iter().max_by_key(|pod| ledger.size_of(&pod.shape))?.shape;
    let held = state.gang(key).run.arrivals.places.iter().filter(|(pod, _)| pod.shape == *shape);
    let held = held.filter_map(|(_, name)| Some((ledger.find(name)?, 1)));
    let mut room: BTreeMap<&Text, usize> = BTreeMap::new();
    for (node, count) in ledger.candidates(shape).map(|node| (node, ledger.node(node).room_for(shape))).chain(held) {
        ledger.meter().scan(2);
        if let Some(value) = ledger.node(node).label(label) {
            *room.entry(value).or_default() += count;
        }
    }
    let value = room.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value.clone());
    Some((label.clone(), value.unwrap_or_default()))
}
