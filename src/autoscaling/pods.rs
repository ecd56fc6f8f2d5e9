//! Writing what autoscalers read on pods. A member's marks come with its Binding, so only a pod that was bound
//! without them is patched.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Map, json};
use tokio::time::sleep_until;
use tracing::warn;

use super::{CONCURRENCY, Failures, ask, unless_gone};
use crate::api::autoscalers::{GKE_QUEUED_TAINT, POD_MARKS, UNSCHEDULABLE, WAITING};
use crate::decode::autoscalers::{consuming, putting_on, taking_off};
use crate::k8s::{Api, ApiError, Resource};
use crate::runtime::CoreHandle;
use crate::scheduling::Core;
use crate::scheduling::model::{PodEdit, Uid};

/// Karpenter acts a second after it has seen a pod.
const PAUSE: Duration = Duration::from_millis(200);
const LONG_PAUSE: Duration = Duration::from_secs(15);
const WHAT: &str = "autoscaler-marks";

/// Runs until it is dropped.
pub async fn follow_waiting(api: &Api, core: &CoreHandle, class: Option<&str>) {
    follow(api, core, class, PAUSE, |core| core.views().edits_of_waiting_pods()).await;
}

/// Runs until it is dropped.
pub async fn follow_all(api: &Api, core: &CoreHandle, class: Option<&str>) {
    follow(api, core, class, LONG_PAUSE, |core| core.views().edits_of_all_pods()).await;
}

async fn follow(
    api: &Api,
    core: &CoreHandle,
    class: Option<&str>,
    pause: Duration,
    edits: fn(&mut Core) -> Vec<PodEdit>,
) {
    let mut failures = Failures::<Uid>::new();
    loop {
        let (edits, next) = ask(core, pause, edits);
        failures.keep_only(edits.iter().map(|edit| &edit.pod.uid));
        let due: Vec<Uid> = edits.into_iter().map(|edit| edit.pod.uid).filter(|uid| failures.is_due(uid)).collect();
        let mut writes = stream::iter(due)
            .map(|uid| async move {
                // The writes before it may have taken a while.
                let result = match core.with(|core, _| core.views().edit_of_pod(&uid)) {
                    Some(edit) => unless_gone(write(api, &edit, class).await)
                        .inspect_err(|error| warn!(pod = %edit.pod, %error, "cannot mark a pod for autoscalers")),
                    None => Ok(()),
                };
                (uid, result)
            })
            .buffer_unordered(CONCURRENCY);
        while let Some((uid, result)) = writes.next().await {
            failures.record(uid, &result);
        }
        sleep_until(next).await;
    }
}

async fn write(api: &Api, edit: &PodEdit, class: Option<&str>) -> Result<(), ApiError> {
    let (path, uid) = (Resource::POD.object(Some(&edit.pod.namespace), &edit.pod.name), &*edit.pod.uid.0);
    if let Some(is_hidden) = edit.is_hidden {
        api.merge_by_key(WHAT, &format!("{path}/status"), &condition_patch(uid, is_hidden)).await?;
    }
    let mut annotations = Map::new();
    match edit.marks {
        Some((present, true)) => annotations.extend(putting_on(POD_MARKS, present)),
        Some((present, false)) => annotations.extend(taking_off(POD_MARKS, present)),
        None => {}
    }
    annotations.extend(edit.request.iter().flat_map(|request| consuming(request.as_deref().zip(class))));
    let mut patch = json!({ "metadata": { "uid": uid, "annotations": annotations } });
    if edit.needs_toleration
        && let Some(pod) = api.get_json(WHAT, &path).await?
    {
        let toleration =
            json!({ "key": GKE_QUEUED_TAINT, "operator": "Equal", "value": "true", "effect": "NoSchedule" });
        let others = crate::json::items(&pod["spec"]["tolerations"]).iter().filter(|it| **it != toleration).cloned();
        patch["spec"]["tolerations"] = others.chain([toleration.clone()]).collect();
    } else if annotations.is_empty() {
        return Ok(());
    }
    api.merge(WHAT, &path, &patch).await.map(drop)
}

/// It has no status, so it does no harm if the pod has just been bound.
pub fn condition_patch(uid: &str, is_hidden: bool) -> serde_json::Value {
    let condition = json!({ "type": "PodScheduled", "reason": if is_hidden { WAITING } else { UNSCHEDULABLE } });
    json!({ "metadata": { "uid": uid }, "status": { "conditions": [condition] } })
}
