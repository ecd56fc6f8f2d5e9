//! Events for the pods that wait in line alone: members above their quorum, and a queue's pods that are in no gang.
//!
//! kube-scheduler does not call filter for a pod that it has no node for, so nothing else would give Muster's reason.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::throttle::EventThrottle;
use crate::runtime::{CoreHandle, Recorder};
use crate::scheduling::WaitingPod;
use crate::scheduling::model::{Set, Uid};

/// The pause between two passes, and at least so many times as long as a pass took.
const PAUSE: Duration = Duration::from_secs(1);
const REST: u32 = 50;

/// kube-scheduler gives these reasons itself, and they have nothing to do with a queue.
const OF_THE_NODES: [&str; 4] = ["InsufficientResources", "NodesTainted", "NoMatchingNodes", "PlacementConflict"];

/// Runs until it is dropped.
pub async fn tell_lone_pods(core: Arc<CoreHandle>, recorder: Recorder) {
    core.until_synced().await;
    let mut throttle = EventThrottle::<Uid>::default();
    loop {
        let (pods, began) = core.with(|core, _| {
            let began = Instant::now();
            (core.views().pods_in_line(), began)
        });
        let waiting: Set<&Uid> = pods.iter().map(|pod| &pod.id.uid).collect();
        throttle.retain(|uid| waiting.contains(uid));
        for WaitingPod { id, gang, reason, last_refusal } in &pods {
            let message = reason.to_string();
            if last_refusal.as_deref() == Some(&*message) || gang.is_none() && OF_THE_NODES.contains(&reason.code()) {
                continue;
            }
            if throttle.due(&id.uid, Some(reason), std::slice::from_ref(id), began).is_ok_and(|due| !due.is_empty()) {
                let whose = gang.as_ref().map(|gang| format!("above the quorum of gang {gang}: ")).unwrap_or_default();
                recorder.about_pod(id, reason.code(), whose + &message);
            }
        }
        sleep(PAUSE.max(began.elapsed() * REST)).await;
    }
}
