//! The runs that an earlier process left.
//!
//! Its journal has those that it had seen and not yet recorded. The marks on the pods give those that it had no time to
//! write down. Pods may outlast their record, so a run with no live member is taken from them only if it started at or
//! after the journal's `through`.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::tally::Tally;
use super::{fate, run_of};
use crate::scheduling::model::{InheritedRuns, PodInfo, PodPhase, RunId, RunRecord, Time};
use crate::scheduling::state::ClusterState;

pub fn recover(state: &ClusterState, InheritedRuns { runs, through, watched_until }: InheritedRuns) -> Vec<Tally> {
    let mut found: BTreeMap<RunId, (Option<RunRecord>, Vec<&PodInfo>)> = BTreeMap::new();
    for record in runs {
        found.insert(record.id.clone(), (Some(record), Vec::new()));
    }
    for pod in state.pods().map(|pod| &*pod.info) {
        if let Some(id) = run_of(pod) {
            found.entry(id).or_default().1.push(pod);
        }
    }
    let recover = |(id, (stored, pods)): (RunId, (Option<RunRecord>, Vec<&PodInfo>))| {
        let is_over = !pods.iter().any(|pod| pod.is_live());
        let last_seen = watched_until.unwrap_or(id.started);
        let tally = match stored {
            Some(record) if is_over && record.ended.is_some() => return Some(Tally::resume(record)),
            Some(record) => Tally::resume(record).forget_members(last_seen),
            None if is_over && through.is_none_or(|through| id.started < through) => return None,
            None => Tally::describe(state, &id, pods[0], pods[1..].iter().copied()),
        };
        Some(replay(state, tally, pods, last_seen))
    };
    found.into_iter().filter_map(recover).collect()
}

/// Has every member join, and those that have ended leave again in the order in which they did.
fn replay(state: &ClusterState, mut tally: Tally, mut pods: Vec<&PodInfo>, last_seen: Time) -> Tally {
    pods.sort_by_key(|pod| (!pod.is_live(), pod.phase != PodPhase::Succeeded, &pod.id.name));
    let mut left = Vec::new();
    for (index, pod) in pods.iter().enumerate() {
        // Ended members may have replaced each other, so no more of them add to its size than make up the quorum.
        let is_measured = pod.is_live() || index < tally.record.likeness.quorum;
        if is_measured {
            tally.join(pod);
        } else {
            tally.join_unmeasured(pod);
        }
        if !pod.is_live() {
            left.push((left_at(pod), *pod, is_measured));
        }
    }
    left.sort_by_key(|(at, ..)| *at);
    for (at, pod, is_measured) in &left {
        if *is_measured {
            tally.give_back(&pod.shape.requests, at.unwrap_or(last_seen).min(state.now()));
        }
        tally.leave(state, fate::of_member(pod, None), at.unwrap_or(last_seen));
    }
    if tally.is_empty() && left.len() < tally.needed().max(1) {
        tally.end_unseen(state, last_seen);
    } else if tally.is_empty() {
        tally.record.is_end_estimated = left.iter().any(|(at, ..)| at.is_none());
    }
    tally
}

/// When it exited, or else when it was deleted.
fn left_at(pod: &PodInfo) -> Option<Time> {
    let deleted = pod.gone_by.map(|gone_by| gone_by - TimeDelta::seconds(pod.grace.into()));
    pod.exit.as_ref().and_then(|exit| exit.finished).or(deleted)
}
