//! The two changes that a member may get as it is created: Muster's scheduler, and its gate. Neither refuses a pod.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::derived;
use super::review::{Context, Decision, Request};
use crate::api::names;
use crate::decode;
use crate::runtime::groups;
use crate::scheduling::Core;
use crate::scheduling::model::{GangKey, PodInfo, Workload};

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// For the core and for all reads. With [`LAST_CALL`], it is below the 3 s that the API server gives the hook.
const PATIENCE: Duration = Duration::from_secs(2);
/// For the core, where the pod declares nothing. Most such pods are in no gang, and must not wait out a slow step.
const GLANCE: Duration = Duration::from_millis(500);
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
    let has_gates = pod.gated_by_others;
    let gate = json!({ "name": names::GATE });
    let change = (may_gate && should_gate(context, pod).await == Some(true)).then(|| match has_gates {
        true => json!({ "op": "add", "path": "/spec/schedulingGates/-", "value": gate }),
        false => json!({ "op": "add", "path": "/spec/schedulingGates", "value": [gate] }),
    });
    Decision { change, warnings: fault.into_iter().chain(elsewhere).collect(), refusal: None }
}

/// What the core says of a pod's gate.
enum Answer {
    Decided(bool),
    NeedsOwners,
    NeedsGroup(GangKey),
}

/// Returns the pod with the declaration that it was judged by. `read` is its owners, once they have been read.
fn judge(core: &Core, mut pod: PodInfo, read: Option<Vec<Workload>>) -> (Answer, PodInfo) {
    if read.is_none() && core.lacks_an_owner_of(&pod) {
        return (Answer::NeedsOwners, pod);
    }
    pod.declared = core.declaration_for(&pod, read);
    let answer = core.unseen_group(&pod).map_or_else(|| Answer::Decided(core.should_gate(&pod)), Answer::NeedsGroup);
    (answer, pod)
}

/// A pod that follows its owner or its PodGroup closely can come before the watch shows that, and a gate cannot be
/// added later. So they are then read from the API server.
///
/// `None` if the core gives no answer in time. The pod then goes without.
async fn should_gate(context: &Context, pod: PodInfo) -> Option<bool> {
    let (core, began) = (context.replica.core()?, Instant::now());
    let deadline = began + PATIENCE;
    let first_deadline = if pod.declared.is_some() { deadline } else { began + GLANCE };
    let judged = match core.ask(first_deadline, move |core| judge(core, pod, None)).await? {
        (Answer::NeedsOwners, pod) => {
            let read = derived::owners_of(context, &pod).await;
            core.ask(deadline, move |core| judge(core, pod, Some(read))).await?
        }
        judged => judged,
    };
    let (key, mut pod) = match judged {
        (Answer::NeedsGroup(key), pod) => (key, pod),
        (Answer::Decided(is_gated), _) => return Some(is_gated),
        (Answer::NeedsOwners, _) => return None,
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
