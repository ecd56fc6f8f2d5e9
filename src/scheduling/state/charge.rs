//! What each pod's room is charged to: its queue, when it ends, and how it ranks as a victim.

use chrono::TimeDelta;

use super::{Gang, Pod};
use crate::scheduling::ledger::{Charge, End};
use crate::scheduling::model::{PodInfo, SYSTEM_CRITICAL, Text, Time};
use crate::scheduling::queues::Queues;

/// For a pod that is bound, assigned or nominated. Its marks count, and its gang's effective spec where it has none.
pub fn of_pod(pod: &Pod, gang: Option<&Gang>, queues: &Queues, now: Time) -> Charge {
    let gang = gang.filter(|_| pod.ours);
    let mut charge = without_end(&pod.info, gang, pod.user.clone());
    if let Some(queue) = pod.queue.as_ref().filter(|_| gang.is_none()) {
        // A nomination of kube-scheduler's has passed no check of the quota.
        let is_admitted = pod.info.node.is_some() || pod.assignment.is_some() || pod.nomination.is_some();
        charge.queue = is_admitted.then(|| queue.clone());
        charge.priority = charge.priority.min(queues.max_priority(queue).unwrap_or(i32::MAX));
        charge.is_evictable = pod.ours && charge.priority < SYSTEM_CRITICAL && !is_tied_to_its_node(&pod.info);
    }
    if let Some(admitted) = pod.admitted().filter(|_| gang.is_some()) {
        charge.queue = Some(admitted.queue.clone());
        charge.end = match admitted.max_runtime {
            _ if admitted.long_running && pod.info.is_long_running() && !admitted.backfilled => End::Never,
            Some(length) => End::after(admitted.started, length),
            None => End::Unknown,
        };
    } else if let Some(gang) = gang
        && let Some(length) = gang.effective.max_runtime
        && charge.end != End::Never
    {
        charge.end = End::after(start_of(&pod.info, gang), length);
    }
    let released = pod.removal.as_ref().map(|removal| removal.since + TimeDelta::seconds(pod.info.grace.into()));
    if let Some(gone_by) = pod.info.gone_by.or(released) {
        charge.end = End::At(gone_by);
    }
    // Its node may never answer again, and its replacement needs the quota.
    if pod.info.gone_by.is_some_and(|gone_by| gone_by <= now) {
        charge.queue = None;
    }
    charge
}

/// For room whose pod has not started, so that no declared run time is counting.
pub fn without_end(pod: &PodInfo, gang: Option<&Gang>, user: Text) -> Charge {
    let effective = gang.map(|gang| &gang.effective);
    let is_backfilled = gang.is_some_and(|gang| gang.run.history.backfilled);
    Charge {
        queue: effective.filter(|effective| effective.is_admitted).map(|effective| effective.queue.clone()),
        user,
        end: if pod.is_long_running() && !is_backfilled { End::Never } else { End::Unknown },
        priority: effective.map_or(pod.priority, |effective| effective.eviction_priority(pod)),
        is_evictable: effective.map_or(pod.is_evictable(), |effective| effective.lets_evict(pod)),
    }
}

/// When the declared run time of a member without marks begins: with the attempt that bound it, or that is about to.
fn start_of(pod: &PodInfo, gang: &Gang) -> Time {
    if let Some(admitted) = gang.admitted().filter(|_| pod.node.is_none()) {
        return admitted.started;
    }
    let under_way = gang.attempt().filter(|attempt| attempt.members().contains(&pod.id.uid)).map(|it| it.id());
    let joining = pod.node.is_none().then_some(gang.run.history.committed);
    let attempt = gang.stamp_of(pod).or(under_way).or(joining);
    attempt.and_then(Time::from_timestamp_millis).unwrap_or(pod.created)
}

/// Anyone may write an owner reference, so it is believed only of a pod whose spec or whose binding agrees: a
/// DaemonSet's names its node in its affinity, and a static one was never scheduled.
fn is_tied_to_its_node(pod: &PodInfo) -> bool {
    let names_its_node = pod.shape.node_terms.iter().flatten().any(|term| !term.name.is_empty());
    pod.is_per_node() && (names_its_node || pod.node.is_some() && !pod.bound_ungrouped)
}
