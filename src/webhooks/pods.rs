//! The two changes that a member may get as it is created: Muster's scheduler, and its gate. Neither refuses a pod.

use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;

use super::review::{Context, Decision, Request};
use crate::api::names;
use crate::decode;
use crate::runtime::groups;
use crate::scheduling::model::PodInfo;

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Below the 3 s that the API server gives the hook.
const READ_PATIENCE: Duration = Duration::from_secs(2);

/// The hook's condition has already picked the pods and workloads that need it.
pub fn set_scheduler(context: &Context, request: &Request) -> Decision {
    let path = if request.kind.kind == "Pod" { "/spec/schedulerName" } else { "/spec/template/spec/schedulerName" };
    let change = context.workloads.schedulers.first().map(|name| json!({ "op": "add", "path": path, "value": name }));
    Decision { change, ..Decision::default() }
}

pub async fn gate(context: &Context, request: &Request<'_>, object: &str) -> Decision {
    let Some(mut pod) = decode::pod_body(object.as_bytes()) else { return Decision::default() };
    pod.id.namespace = request.namespace.as_str().into();
    let fault = pod.declared.as_ref().and_then(|declared| declared.fault.as_deref()).map(str::to_owned);
    let elsewhere = other_scheduler(context, "spec", &pod.shape.scheduler);
    let may_gate = elsewhere.is_none() && pod.node.is_none() && !pod.gated;
    let gate = json!({ "name": names::GATE });
    let change = (may_gate && should_gate(context, &mut pod).await).then(|| match pod.gated_by_others {
        true => json!({ "op": "add", "path": "/spec/schedulingGates/-", "value": gate }),
        false => json!({ "op": "add", "path": "/spec/schedulingGates", "value": [gate] }),
    });
    Decision { change, warnings: fault.into_iter().chain(elsewhere).collect(), refusal: None }
}

/// A pod that follows its PodGroup closely can come before the watch shows that group, and a gate cannot be added
/// later. So the group is then read from the API server.
async fn should_gate(context: &Context, pod: &mut PodInfo) -> bool {
    let Some(core) = context.replica.core() else { return false };
    if let Some(key) = core.with(|core, _| core.unseen_group(pod))
        && let Ok(Ok(Some(group))) = timeout(READ_PATIENCE, groups::read(&context.api, "gate", &key)).await
        && let Ok(spec) = group.spec
        && let Some(declared) = &mut pod.declared
    {
        declared.min_member = u32::try_from(spec.min_member).ok();
        declared.extras.queue = spec.queue;
    }
    core.with(|core, _| core.should_gate(pod))
}

/// The warning for members whose pod spec, at this path, names a scheduler that does not call Muster.
pub fn other_scheduler(context: &Context, spec: &str, scheduler: &str) -> Option<String> {
    let ours = context.workloads.schedulers.first().filter(|_| !context.workloads.schedules(scheduler))?;
    Some(format!("{spec}.schedulerName is {scheduler:?}, which starts members one by one; a gang needs {ours:?}"))
}
