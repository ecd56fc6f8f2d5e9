//! Carrying out a preemption plan: stopping the victims, and holding their room for the preemptor.

use std::collections::BTreeSet;

use super::PreemptionPlan;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::lookahead::{Unit, VictimKind};
use crate::scheduling::messages::{Disruption, Outcome};
use crate::scheduling::model::{GangKey, PodInfo, Set, Text, Time, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::removal;
use crate::scheduling::state::{ClusterState, Nomination};

/// Whom victims are evicted for.
struct Beneficiary {
    /// Such as "gang a/b".
    name: String,
    gang: Option<GangKey>,
    priority: i32,
    queue: Option<Text>,
}

/// Returns whom the gang now waits for, in words, unless there is nobody.
pub fn evict_for_gang(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, plan: PreemptionPlan) -> Option<Text> {
    let PreemptionPlan { places, victims, leaving } = plan;
    let gang = state.gang(key);
    let queue = Some(gang.effective.queue.clone());
    let beneficiary = Beneficiary {
        name: key.title(),
        gang: state.written_gang(key).cloned(),
        priority: state.priority_of(gang),
        queue,
    };
    let stopped = evict(state, out, &victims, &beneficiary);

    let ledger = state.ledger();
    let nodes: Set<NodeId> = places.iter().map(|(_, node)| *node).collect();
    let is_in_the_way = |uid: &Uid| {
        ledger.allocation(uid).is_some_and(|it| nodes.contains(&it.node) || it.charge.queue == beneficiary.queue)
    };
    let awaited: Vec<Uid> = leaving.into_iter().filter(is_in_the_way).chain(stopped.iter().cloned()).collect();
    if awaited.is_empty() && victims.is_empty() {
        return None;
    }
    let ends = awaited.iter().filter_map(|uid| ledger.allocation(uid)?.charge.end.time());
    let expected = ends.max().unwrap_or(state.now());
    let description: Text = describe(state, &awaited).into();
    if !stopped.is_empty() {
        let message = format!("evicting {} to make room", describe(state, &stopped));
        state.notify(out, key, "Preempting", message);
    }
    state.nominate_gang(key, Nomination { places, victims: awaited, description: description.clone(), expected });
    if !victims.is_empty() {
        state.wait_mut(key).preemptions += 1;
        // Holds that were given up have left already, so the gang may fit now.
        out.mark_dirty(key);
    }
    Some(description)
}

pub fn evict_for_pod(state: &mut ClusterState, out: &mut Outbox, pod: &PodInfo, plan: &PreemptionPlan, until: Time) {
    let beneficiary = Beneficiary { name: format!("pod {}", pod.id), gang: None, priority: pod.priority, queue: None };
    evict(state, out, &plan.victims, &beneficiary);
    state.nominate_pod(out, &pod.id.uid, Some(plan.places[0].1), until);
}

/// Returns the pods that must stop.
fn evict(state: &mut ClusterState, out: &mut Outbox, victims: &[Unit], beneficiary: &Beneficiary) -> Vec<Uid> {
    let mut stopped = Vec::new();
    // Whole gangs go first, since they include their extras.
    let (extras, rest): (Vec<&Unit>, Vec<&Unit>) = victims.iter().partition(|unit| unit.kind == VictimKind::Extra);
    for unit in rest.into_iter().chain(extras) {
        let why = Disruption { message: beneficiary.justify(unit).into(), preemptor: beneficiary.gang.clone() };
        if let Some(key) = &unit.gang {
            state.notify(out, key, "Preempted", why.message.to_string());
            out.mark_dirty(key);
            if unit.kind != VictimKind::Extra {
                state.drop_later_places(key);
            }
            if unit.kind == VictimKind::Hold {
                state.drop_nomination(key);
                state.forget_loss(key);
                state.end_attempt(out, key, Outcome::Abandoned, &why.message);
                continue;
            }
        }
        let pods = || unit.allocations.iter().map(|(entry, _)| entry.uid());
        for uid in pods() {
            if state.find_pod(uid).is_some_and(|pod| pod.removal.is_none()) {
                state.spend_budgets(uid);
                stopped.push(uid.clone());
            }
        }
        match &unit.gang {
            Some(key) if unit.kind != VictimKind::Extra => {
                state.restore_age(key);
                removal::evict_gang(state, out, key, &why);
            }
            Some(key) if unit.allocations.len() > 1 => {
                removal::evict_part(state, out, key, pods().cloned().collect(), &why)
            }
            _ => pods().for_each(|uid| removal::evict_pod(state, out, uid, &why)),
        }
    }
    stopped
}

impl Beneficiary {
    /// What a victim is told.
    fn justify(&self, unit: &Unit) -> String {
        let Self { name, priority, queue, .. } = self;
        match (unit.kind, queue, &unit.queue) {
            (VictimKind::Overrun, ..) => format!("evicted for {name}: it was running in room reserved for that gang"),
            (_, Some(own), Some(theirs)) if unit.priority >= *priority => {
                format!("evicted for {name}: Queue {own} is reclaiming what Queue {theirs} borrowed")
            }
            _ => format!("evicted for {name}: its priority, {priority}, is above {}", unit.priority),
        }
    }
}

/// Such as "3 pods (gang a/b, pod a/c)".
fn describe(state: &ClusterState, uids: &[Uid]) -> String {
    let name = |uid| match (state.find_pod(uid).map(|pod| (pod.gang(), &pod.info.id)), state.ledger().allocation(uid)) {
        (Some((Some(key), _)), _) => format!("gang {key}"),
        (Some((None, id)), _) => format!("pod {id}"),
        (None, leftover) => leftover.iter().flat_map(|it| &it.pod.claims).map(ToString::to_string).collect(),
    };
    let mut names: Vec<String> = uids.iter().map(name).collect::<BTreeSet<_>>().into_iter().collect();
    let more = if names.len() > 3 { format!(" and {} more", names.len() - 3) } else { String::new() };
    names.truncate(3);
    format!("{} pod{} ({}{more})", uids.len(), if uids.len() == 1 { "" } else { "s" }, names.join(", "))
}
