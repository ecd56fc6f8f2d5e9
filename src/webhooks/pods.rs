//! The two changes that a member may get as it is created: Muster's scheduler, and its gate. Neither refuses a pod.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::review::{Context, Decision, Request};
use crate::api::names;
use crate::decode;
use crate::runtime::groups;
use crate::scheduling::model::PodInfo;

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// For the core and for the read of a PodGroup. With [`LAST_CALL`], it is below the 3 s that the API server gives the hook.
const PATIENCE: Duration = Duration::from_secs(2);
/// How much longer the core gets, after a read.
const LAST_CALL: Duration = Duration::from_millis(250);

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
    if may_gate && pod.declared.is_none() {
        pod.declared = super::derived::declaration(context, &request.namespace, &pod).await;
    }
    let has_gates = pod.gated_by_others;
    let gate = json!({ "name": names::GATE });
    let change = (may_gate && should_gate(context, pod).await == Some(true)).then(|| match has_gates {
        true => json!({ "op": "add", "path": "/spec/schedulingGates/-", "value": gate }),
        false => json!({ "op": "add", "path": "/spec/schedulingGates", "value": [gate] }),
    });
    Decision { change, warnings: fault.into_iter().chain(elsewhere).collect(), refusal: None }
}

/// A pod that follows its PodGroup closely can come before the watch shows that group, and a gate cannot be added
/// later. So the group is then read from the API server.
///
/// `None` if the core gives no answer in time. A gate only saves work, so the pod then goes without.
async fn should_gate(context: &Context, pod: PodInfo) -> Option<bool> {
    let (core, deadline) = (context.replica.core()?, Instant::now() + PATIENCE);
    let first = core.ask(deadline, move |core| (core.unseen_group(&pod).ok_or_else(|| core.should_gate(&pod)), pod));
    let (key, mut pod) = match first.await? {
        (Ok(key), pod) => (key, pod),
        (Err(decided), _) => return Some(decided),
    };
    if let Ok(Ok(Some(group))) = timeout_at(deadline, groups::read(&context.api, "gate", &key)).await
        && let Ok(spec) = group.spec
        && let Some(declared) = &mut pod.declared
    {
        declared.min_member = u32::try_from(spec.min_member).ok();
        declared.extras.queue = spec.queue;
    }
    core.ask(deadline + LAST_CALL, move |core| core.should_gate(&pod)).await
}

/// The warning for members whose pod spec, at this path, names a scheduler that does not call Muster.
pub fn other_scheduler(context: &Context, spec: &str, scheduler: &str) -> Option<String> {
    let ours = context.workloads.schedulers.first().filter(|_| !context.workloads.schedules(scheduler))?;
    Some(format!("{spec}.schedulerName is {scheduler:?}, which starts members one by one; a gang needs {ours:?}"))
}
