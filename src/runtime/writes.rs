//! Carrying out the core's effects. A write that fails is logged and dropped: the core asks again if it still matters.
//!
//! An effect that awaits an answer always gets one. Once the Lease has lapsed, the client fails a write without sending
//! it, and that failure is the answer.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use super::{CoreHandle, Recorder, groups};
use crate::api::autoscalers::POD_MARKS;
use crate::api::names;
use crate::api::owners::owner_resource;
use crate::decode;
use crate::k8s::events::Level;
use crate::k8s::message::{CONDITION_LIMIT, cut};
use crate::k8s::syntax::is_object_name;
use crate::k8s::time::timestamp;
use crate::k8s::{Api, ApiError, Resource};
use crate::observe::Metrics;
use crate::scheduling::model::{GangKey, Owner, PodRef, Set, Text, Uid};
use crate::scheduling::{BindResult, Cause, Confirmation, Effect, Event};

/// Requests in flight for the reads that commits wait for, and again for the rest. The core limits Bindings itself.
const CONCURRENCY: usize = 16;

/// Runs until it is dropped, which also cancels every request in flight.
pub async fn run(
    mut effects: mpsc::UnboundedReceiver<Effect>,
    api: Api,
    metrics: Arc<Metrics>,
    core: Arc<CoreHandle>,
    recorder: Recorder,
) {
    let writer = Arc::new(Writer { api, metrics, core, recorder, implicit_groups: Default::default() });
    let (mut binds, mut reads, mut others) = (JoinSet::new(), JoinSet::new(), JoinSet::new());
    // A commit holds room while it waits for its read, so those never queue behind wake-ups.
    let mut waiting_reads = VecDeque::new();
    // Nominations only save time, so they wait for everything else.
    let (mut waiting, mut nominations) = (VecDeque::new(), VecDeque::new());
    // The core repeats an effect until the watch shows its result. A repeat of one that is still queued is dropped.
    let mut queued = Set::default();
    loop {
        tokio::select! {
            Some(effect) = effects.recv() => match effect {
                Effect::Bind { .. } => {
                    binds.spawn(writer.clone().perform(effect));
                }
                Effect::Confirm { .. } | Effect::Verify { .. } => waiting_reads.push_back(effect),
                _ if dedup_key(&effect).is_some_and(|key| !queued.insert(key)) => {}
                Effect::Nominate { node: Some(_), .. } => nominations.push_back(effect),
                _ => waiting.push_back(effect),
            },
            Some(_) = binds.join_next() => {}
            Some(_) = reads.join_next() => {}
            Some(_) = others.join_next() => {}
        }
        while reads.len() < CONCURRENCY
            && let Some(effect) = waiting_reads.pop_front()
        {
            reads.spawn(writer.clone().perform(effect));
        }
        while others.len() < CONCURRENCY
            && let Some(effect) = waiting.pop_front().or_else(|| nominations.pop_front())
        {
            if let Some(key) = dedup_key(&effect) {
                queued.remove(&key);
            }
            others.spawn(writer.clone().perform(effect));
        }
    }
}

fn dedup_key(effect: &Effect) -> Option<(std::mem::Discriminant<Effect>, Text)> {
    let uid = match effect {
        Effect::Wake { pod, .. } | Effect::Nominate { pod, .. } | Effect::Repair { pod } => &pod.uid,
        Effect::Release { pod, .. } | Effect::Mark { pod, .. } | Effect::Delete { pod, .. } => &pod.uid,
        Effect::LookUp { owner, .. } => &owner.uid,
        Effect::Retire { uid, .. } => uid,
        Effect::Declare { gang, .. } => &Uid::from(gang.to_string()),
        Effect::Deallocate { namespace, name, version } => &Uid::from(format!("{namespace}/{name}/{version}")),
        _ => return None,
    };
    Some((std::mem::discriminant(effect), uid.0.clone()))
}

struct Writer {
    api: Api,
    metrics: Arc<Metrics>,
    core: Arc<CoreHandle>,
    recorder: Recorder,
    implicit_groups: groups::ImplicitGroups,
}

impl Writer {
    async fn perform(self: Arc<Self>, effect: Effect) {
        if let Err(error) = self.apply(&effect).await
            && error.code() != Some(404)
        {
            warn!(%error, ?effect, "a write failed");
        }
    }

    async fn apply(&self, effect: &Effect) -> Result<(), ApiError> {
        match effect {
            Effect::Bind { pod, node, stamp, queue, marks } => {
                let mut annotations = decode::marks::annotations(stamp.as_ref(), queue.as_deref());
                for (key, value) in marks.iter().flat_map(|it| decode::autoscalers::putting_on(POD_MARKS, *it)) {
                    annotations[key] = value;
                }
                let result = self.bind(pod, node, annotations, "").await;
                debug!(%pod, %node, ?result, "bind");
                self.metrics.bind(&result);
                self.core.submit(vec![Event::BindDone { pod: pod.uid.clone(), result }]);
            }
            Effect::Verify { pod } => {
                let result = self.read_bind_result(pod, format!("the Binding of {pod} went unanswered").into()).await;
                self.core.submit(vec![Event::BindDone { pod: pod.uid.clone(), result }]);
            }
            Effect::Confirm { gang, ticket, dry_runs } => {
                let result = self.confirm(gang, dry_runs).await.unwrap_or_else(|unconfirmed| unconfirmed);
                self.core.submit(vec![Event::Confirmed { gang: gang.clone(), ticket: *ticket, result }]);
            }
            Effect::Wake { pod, gated: true } => remove_gate(&self.api, pod).await?,
            Effect::Wake { pod, gated: false } => {
                let annotations = json!({ names::WAKE: self.core.now().timestamp_micros().to_string() });
                let patch = json!({ "metadata": { "uid": &*pod.uid.0, "annotations": annotations } });
                self.api.merge("wake", &pod_path(pod), &patch).await?;
            }
            Effect::Nominate { pod, node: Some(_) }
                if !self.core.with(|core, _| core.views().awaits_filter(&pod.uid)) => {}
            Effect::Nominate { pod, node } => {
                let status = json!({ "nominatedNodeName": node.as_deref() });
                let patch = json!({ "metadata": { "uid": &*pod.uid.0 }, "status": status });
                self.api.merge("pod-status", &format!("{}/status", pod_path(pod)), &patch).await?;
            }
            Effect::Release { pod, cause, why } => {
                let live = self.mark(pod, cause.code(), &why.message).await?;
                self.delete(pod, *cause, &live).await?;
            }
            Effect::Mark { pod, why } => {
                self.mark(pod, Cause::GANG_EVICTED, &why.message).await?;
            }
            Effect::Delete { pod, why } => {
                // Kubernetes resets the condition after two minutes, and an earlier process may have set it.
                let live = self.set_disrupted(pod, Cause::GANG_EVICTED, &why.message).await?;
                self.delete(pod, Cause::Preempted, &live).await?;
            }
            Effect::Deallocate { namespace, name, version } => self.deallocate(namespace, name, version).await?,
            Effect::Notice { gang, code, message } => {
                let topic = if code.starts_with("Preempt") { "preemption" } else { "notice" };
                info!(%gang, code, detail = message, "{topic}");
                if let Some((uid, _)) = self.core.with(|core, _| core.views().gang(gang)?.group) {
                    self.recorder.about_group(gang, &uid, Level::Warning, code, message.clone());
                }
            }
            Effect::Repair { pod } => {
                let condition = json!({ "type": "PodScheduled", "status": "True", "reason": null, "message": null });
                self.set_condition(pod, condition).await?;
            }
            Effect::Warn { pod, reason } => self.recorder.about_pod(pod, reason.code(), reason.to_string()),
            Effect::Declare { gang, existing, draft } => {
                self.implicit_groups.declare(&self.api, gang, existing.as_ref(), draft).await?
            }
            Effect::Retire { gang, uid } => self.implicit_groups.retire(&self.api, gang, uid).await?,
            Effect::LookUp { namespace, owner } => self.look_up(namespace, owner).await?,
            Effect::Attempted { gang, queue, outcome, waited, estimate } => {
                info!(%gang, outcome = outcome.name(), "attempt ended");
                self.metrics.attempt(queue, *outcome, *waited);
                estimate.iter().for_each(|(estimate, started)| self.metrics.estimates.judge(*estimate, *started));
            }
            Effect::Reply { .. } => unreachable!("the handle answers callers itself"),
        }
        Ok(())
    }

    async fn bind(&self, pod: &PodRef, node: &Text, annotations: Value, query: &str) -> BindResult {
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": { "name": &*pod.name, "uid": &*pod.uid.0, "annotations": annotations },
            "target": { "kind": "Node", "name": &**node },
        });
        let Err(error) = self.api.post("bind", &format!("{}/binding{query}", pod_path(pod)), &binding).await else {
            return BindResult::Bound(node.clone());
        };
        let why: Text = format!("binding {pod} to {node} failed: {error}").into();
        match error.code() {
            Some(404) => BindResult::Gone,
            // The conflict may come from an earlier Binding of ours that succeeded, so the pod is read.
            Some(409) => self.read_bind_result(pod, why).await,
            Some(401 | 429 | 503) => BindResult::Busy(why),
            _ if error.is_transient() => BindResult::Unknown(why),
            _ => BindResult::Refused(why),
        }
    }

    /// Whether a pod is bound, as the API server has it now.
    async fn read_bind_result(&self, pod: &PodRef, why: Text) -> BindResult {
        match self.api.get("bind", &pod_path(pod)).await.map(|body| decode::pod_body(&body?)) {
            Ok(Some(live)) if live.id.uid == pod.uid && live.node.is_none() && !live.terminating => {
                BindResult::Busy(why)
            }
            Ok(live) => live
                .filter(|live| live.id.uid == pod.uid)
                .and_then(|live| live.node)
                .map_or(BindResult::Gone, BindResult::Bound),
            Err(_) => BindResult::Unknown(why),
        }
    }

    async fn confirm(&self, gang: &GangKey, dry_runs: &[(PodRef, Text)]) -> Result<Confirmation, Confirmation> {
        let dry_run = async |(pod, node): (PodRef, Text)| match self
            .bind(&pod, &node, decode::marks::annotations(None, None), "?dryRun=All")
            .await
        {
            BindResult::Bound(_) => Ok(()),
            BindResult::Refused(why) => Err(Confirmation::Refused(why)),
            _ => Err(Confirmation::Unavailable),
        };
        futures::stream::iter(dry_runs.to_vec()).map(Ok).try_for_each_concurrent(4, dry_run).await?;
        let group = groups::read(&self.api, "confirm", gang).await.map_err(|_| Confirmation::Unavailable)?;
        Ok(Confirmation::Read(group.map(Box::new)))
    }

    /// The condition comes first, so that a Job's `podFailurePolicy` can tell this from the pod's own failure.
    async fn mark(&self, pod: &PodRef, reason: &'static str, why: &str) -> Result<Bytes, ApiError> {
        info!(%pod, why, "releasing");
        let marked = self.set_disrupted(pod, reason, why).await?;
        self.recorder.about_pod(pod, reason, why.to_owned());
        Ok(marked)
    }

    /// A member of a gang that is evicted whole also gets an annotation, in the same write.
    async fn set_disrupted(&self, pod: &PodRef, reason: &'static str, why: &str) -> Result<Bytes, ApiError> {
        let since = timestamp(self.core.now());
        let condition = json!({
            "type": "DisruptionTarget", "status": "True", "reason": reason, "message": why, "lastTransitionTime": since,
        });
        let mut patch = json!({ "metadata": { "uid": &*pod.uid.0 }, "status": { "conditions": [condition] } });
        if reason == Cause::GANG_EVICTED {
            patch["metadata"]["annotations"] = json!({ names::EVICTED: why });
        }
        self.api.merge_by_key("pod-status", &format!("{}/status", pod_path(pod)), &patch).await
    }

    /// Deletes the pod, unless it was just seen to have ended by itself: a quorum may need its success.
    async fn delete(&self, pod: &PodRef, cause: Cause, live: &[u8]) -> Result<(), ApiError> {
        if decode::pod_body(live).is_some_and(|live| !live.is_live()) {
            return Ok(());
        }
        let queue = self.core.with(|core, _| core.views().queue_label_of_pod(&pod.uid));
        self.api.delete("release", &pod_path(pod), &json!({ "preconditions": { "uid": &*pod.uid.0 } })).await?;
        if cause == Cause::Preempted {
            self.metrics.eviction(&queue);
        }
        Ok(())
    }

    async fn set_condition(&self, pod: &PodRef, mut condition: Value) -> Result<Bytes, ApiError> {
        condition["lastTransitionTime"] = timestamp(self.core.now()).into();
        if let Value::String(message) = &mut condition["message"] {
            *message = cut(message, CONDITION_LIMIT);
        }
        let patch = json!({ "metadata": { "uid": &*pod.uid.0 }, "status": { "conditions": [condition] } });
        self.api.merge_by_key("pod-status", &format!("{}/status", pod_path(pod)), &patch).await
    }

    /// A conflict means that the claim has changed, and the watch will show how.
    async fn deallocate(&self, namespace: &Text, name: &Text, version: &str) -> Result<(), ApiError> {
        let status = json!({ "allocation": null, "reservedFor": null, "devices": null });
        let patch = json!({ "metadata": { "resourceVersion": version }, "status": status });
        let path = format!("{}/status", decode::RESOURCE_CLAIM.object(Some(namespace), name));
        let Err(error) = self.api.merge("deallocate", &path, &patch).await else { return Ok(()) };
        if matches!(error.code(), Some(400 | 403 | 422)) {
            self.core.submit(vec![Event::DeallocationRefused(namespace.clone(), name.clone())]);
        }
        if error.code() == Some(409) { Ok(()) } else { Err(error) }
    }

    async fn look_up(&self, namespace: &str, owner: &Owner) -> Result<(), ApiError> {
        let Some(resource) = owner_resource(&owner.api_version, &owner.kind) else { return Ok(()) };
        let path = resource.object(Some(namespace), &owner.name);
        // An owner reference can hold any text, and only a proper name is safe in a path.
        let body = if is_object_name(&owner.name) { self.api.get("look-up", &path).await } else { Ok(None) };
        // Under the roles of an earlier release, an operator's pods are scheduled as they were then.
        let is_forbidden = |error: &ApiError| error.code() == Some(403) && owner.is_operators();
        let body = body.or_else(|error| if is_forbidden(&error) { Ok(None) } else { Err(error) })?;
        let found = body.and_then(|body| crate::owners::workload(resource, body).ok());
        // An owner that exists is left for the watch to report, which reports a deletion only of what it has seen.
        if found.is_none_or(|(_, workload)| workload.id.uid != owner.uid) {
            self.core.submit(vec![Event::WorkloadGone(owner.uid.clone())]);
        }
        Ok(())
    }
}

async fn remove_gate(api: &Api, pod: &PodRef) -> Result<(), ApiError> {
    let gates = json!([{ "name": names::GATE, "$patch": "delete" }]);
    let patch = json!({ "metadata": { "uid": &*pod.uid.0 }, "spec": { "schedulingGates": gates } });
    api.merge_by_key("wake", &pod_path(pod), &patch).await.map(drop)
}

fn pod_path(pod: &PodRef) -> String {
    Resource::POD.object(Some(&pod.namespace), &pod.name)
}
