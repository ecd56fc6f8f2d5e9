//! What each pod's room is charged to: its queue, when it ends, and how it ranks as a victim.

use chrono::TimeDelta;

use super::{Gang, Pod};
use crate::scheduling::ledger::{Charge, End};
use crate::scheduling::model::{PodInfo, Time};

/// The grace period assumed for a pod whose deletion the watch has not shown yet.
const USUAL_GRACE: TimeDelta = TimeDelta::seconds(30);

/// For a pod that is bound, assigned or nominated.
pub fn of_pod(pod: &Pod, gang: Option<&Gang>) -> Charge {
    let gang = gang.filter(|_| pod.ours);
    let mut charge = without_end(&pod.info, gang);
    if let Some(gang) = gang
        && let Some(length) = gang.effective.max_runtime
        && charge.end != End::Never
    {
        charge.end = End::At(start_of(&pod.info, gang) + length);
    }
    let released = pod.removal.as_ref().map(|removal| removal.since + USUAL_GRACE);
    if let Some(gone_by) = pod.info.gone_by.or(released) {
        charge.end = End::At(gone_by);
    }
    charge
}

/// For room whose pod has not started, so that no declared run time is counting.
pub fn without_end(pod: &PodInfo, gang: Option<&Gang>) -> Charge {
    let class = gang.and_then(|gang| gang.effective.priority);
    let is_backfilled = gang.is_some_and(|gang| gang.run.history.backfilled);
    Charge {
        queue: gang.map(|gang| gang.effective.queue.clone()),
        end: if pod.is_long_running() && !is_backfilled { End::Never } else { End::Unknown },
        priority: class.map_or(pod.priority, |class| class.value.min(pod.priority)),
    }
}

/// When a member's declared run time begins: with the attempt that bound it, or that is about to.
fn start_of(pod: &PodInfo, gang: &Gang) -> Time {
    let under_way = gang.attempt().filter(|attempt| attempt.members().contains(&pod.id.uid)).map(|it| it.id());
    let joining = pod.node.is_none().then_some(gang.run.history.committed);
    let attempt = gang.stamp_of(pod).or(under_way).or(joining);
    attempt.and_then(Time::from_timestamp_millis).unwrap_or(pod.created)
}
