//! The two changes that a member may get as it is created: Muster's scheduler, and its gate. Neither refuses a pod.

use serde_json::json;

use super::review::{Context, Decision, Request};
use crate::api::names;
use crate::cluster::decode;

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// The hook's condition has already picked the pods and workloads that need it.
pub fn set_scheduler(context: &Context, request: &Request, _: &str) -> Decision {
    let path = if request.kind.kind == "Pod" { "/spec/schedulerName" } else { "/spec/template/spec/schedulerName" };
    let change = context.workloads.schedulers.first().map(|name| json!({ "op": "add", "path": path, "value": name }));
    Decision { change, ..Decision::default() }
}

pub fn gate(context: &Context, request: &Request, object: &str) -> Decision {
    let Some(mut pod) = decode::pod_body(object.as_bytes()) else { return Decision::default() };
    pod.id.namespace = request.namespace.as_str().into();
    let fault = pod.declared.as_ref().and_then(|declared| declared.fault.as_deref());
    let elsewhere = other_scheduler(context, "spec", &pod.shape.scheduler);
    let may_gate = elsewhere.is_none() && pod.node.is_none() && !pod.gated;
    let gate = json!({ "name": names::GATE });
    let change = (may_gate && context.replica.should_gate(&pod)).then(|| match pod.gated_by_others {
        true => json!({ "op": "add", "path": "/spec/schedulingGates/-", "value": gate }),
        false => json!({ "op": "add", "path": "/spec/schedulingGates", "value": [gate] }),
    });
    Decision { change, warnings: fault.map(str::to_owned).into_iter().chain(elsewhere).collect(), refusal: None }
}

/// The warning for members whose pod spec, at this path, names a scheduler that does not call Muster.
pub fn other_scheduler(context: &Context, spec: &str, scheduler: &str) -> Option<String> {
    let ours = context.workloads.schedulers.first().filter(|_| !context.workloads.schedules(scheduler))?;
    Some(format!("{spec}.schedulerName is {scheduler:?}, which starts members one by one; a gang needs {ours:?}"))
}
