//! Taking bound pods off their nodes: the members of a commit that was cut short, and the victims of an eviction.
//!
//! A whole gang is evicted in two steps. Every member is marked, and only when the watch shows all the marks is any
//! deleted. Whichever process finds a marked member finishes the job, so a crash cannot leave part of the gang running.
//! An optional part goes in the same way, with marks that end with its title.

use super::messages::{Cause, Disruption};
use super::model::{GangKey, Text, Uid};
use super::outbox::Outbox;
use super::reason::Reason;
use super::state::{ClusterState, RemovalStep};

/// For a gang that has just been found unable to go on: releases its bound members if their time is up.
pub fn release_if_overdue(state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
    let (gang, now) = (state.gang(key), state.now());
    if state.is_stale() {
        return;
    }
    let is_overdue = state.quorum(key).release_deadline().is_some_and(|deadline| deadline <= now);
    if is_overdue && state.is_between_stages(key) {
        give_up_on_later_members(state, out, key);
    } else if is_overdue {
        let why = gang.reason.as_ref().map(Reason::to_string).unwrap_or_default();
        state.backoff_mut(key).fail(now);
        release_provisional(state, out, key, &why);
    } else if gang.spec().is_some_and(|spec| spec.release_when_broken)
        && gang.bound() > 0
        && !state.is_between_stages(key)
        && gang.run.loss.as_ref().is_some_and(|loss| loss.grace_ends <= now)
    {
        let survivors = gang.bound_members().cloned().collect();
        let why = format!("gang {key} lost members that could not be replaced");
        state.restore_age(key);
        state.forget_loss(key);
        remove_all(state, out, survivors, RemovalStep::Alone(Cause::Released), &Disruption::without_preemptor(why));
    }
}

/// The stages that are bound are released, so that none stays on a node alone. Those that have joined the survivors of a
/// gang that was whole are left as the survivors are.
fn give_up_on_later_members(state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
    let why = match &state.gang(key).reason {
        Some(Reason::LaterMembers(kept)) => format!("the time ran out for {}", kept.whom()),
        Some(other) => format!("the time ran out for its later members: {other}"),
        None => "the time ran out for its later members".to_owned(),
    };
    state.drop_later_places(key);
    state.notify(out, key, "LaterMembersTimeout", why.clone());
    if state.has_survivors(key) {
        return state.accept_provisional_members(out, key);
    }
    let now = state.now();
    state.backoff_mut(key).fail(now);
    release_provisional(state, out, key, &why);
    state.set_reason(key, Some(Reason::LaterMembersTimedOut(why.into())));
}

/// Releases the members that were bound by an attempt which has not reached the quorum, or has left their optional part
/// half bound.
pub fn release_provisional(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, why: &str) {
    let quorum = state.quorum(key);
    let (members, what) = match state.parts_of(state.gang(key)) {
        _ if !quorum.is_met() => (quorum.provisional_members().map(|pod| pod.id.uid.clone()).collect(), "gang"),
        Some(parts) => (parts.half_bound().cloned().collect(), "an optional part of gang"),
        None => return,
    };
    let why = format!("{what} {key} could not start whole: {why}");
    remove_all(state, out, members, RemovalStep::Alone(Cause::Released), &Disruption::without_preemptor(why));
}

pub fn evict_pod(state: &mut ClusterState, out: &mut Outbox, uid: &Uid, why: &Disruption) {
    if state.pod(uid).removal.is_none() {
        state.set_removal(out, uid, RemovalStep::Alone(Cause::Preempted), why.clone());
    }
}

/// Marks every bound member. [`advance_eviction`] does the rest.
pub fn evict_gang(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, why: &Disruption) {
    state.set_evicting(key, Some(why.clone()));
    let members = state.gang(key).bound_members().cloned().collect();
    remove_all(state, out, members, RemovalStep::Mark, why);
}

/// Moves a gang's eviction on. Returns why it is being evicted, until every member has been deleted.
pub fn advance_eviction(state: &mut ClusterState, out: &mut Outbox, key: &GangKey) -> Option<Text> {
    let why = state.gang(key).evicting.clone()?;
    evict_gang(state, out, key, &why);
    let gang = state.gang(key);
    if gang.has_open_bindings() {
        return Some(why.message);
    }
    let live = gang.members().keys().map(|uid| state.pod(uid)).filter(|pod| pod.info.is_live());
    let going: Vec<_> = live.filter_map(|pod| Some((&pod.info, pod.removal.as_ref()?.step))).collect();
    if going.is_empty() {
        state.set_evicting(key, None);
        return None;
    }
    let marking = going.iter().filter(|(_, step)| *step == RemovalStep::Mark);
    if marking.clone().all(|(pod, _)| pod.evicted.is_some()) {
        let marked = marking.map(|(pod, _)| pod.id.uid.clone()).collect();
        remove_all(state, out, marked, RemovalStep::Delete, &why);
    }
    Some(why.message)
}

/// Marks the members of an optional part or replica. [`advance_part_evictions`] does the rest.
pub fn evict_part(state: &mut ClusterState, out: &mut Outbox, key: &GangKey, mut members: Vec<Uid>, why: &Disruption) {
    let Some(parts) = state.parts_of(state.gang(key)) else { return };
    let why = Disruption { message: parts.mark_for(&members, &why.message), ..why.clone() };
    members.retain(|uid| state.pod(uid).removal.is_none());
    remove_all(state, out, members, RemovalStep::Mark, &why);
}

/// Deletes the members of optional parts once all have their marks. It takes over from a process that has set only some.
pub fn advance_part_evictions(state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
    let gang = state.gang(key);
    if !gang.has_part_marks || gang.evicting.is_some() {
        return;
    }
    for (uid, mark) in state.marked_by_an_earlier_process(gang) {
        state.set_removal(out, &uid, RemovalStep::Mark, Disruption::without_preemptor(mark));
    }
    let live = state.gang(key).members().keys().map(|uid| state.pod(uid)).filter(|pod| pod.info.is_live());
    let marking =
        live.filter_map(|pod| Some((&pod.info, pod.removal.as_ref().filter(|it| it.step == RemovalStep::Mark)?)));
    let marked = marking.map(|(pod, removal)| pod.evicted.as_ref().map(|_| (pod.id.uid.clone(), removal.why.clone())));
    if let Some(all) = marked.collect::<Option<Vec<_>>>() {
        all.into_iter().for_each(|(uid, why)| state.set_removal(out, &uid, RemovalStep::Delete, why));
        state.forget_part_marks(key);
    }
}

fn remove_all(state: &mut ClusterState, out: &mut Outbox, pods: Vec<Uid>, step: RemovalStep, why: &Disruption) {
    for uid in pods {
        state.set_removal(out, &uid, step, why.clone());
    }
}
