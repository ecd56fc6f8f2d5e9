//! Quota for every pod, flavor and user, under the real kube-scheduler and controllers.

mod guarantees;
mod naming;
mod site;

use muster::api::names::QUEUE;

use crate::gangs::steps::*;
use crate::harness::*;
use crate::sharing::queues::{queue, queued};
use crate::sharing::{gpu_gang, run};

const GPU: &str = "nvidia.com/gpu";

/// Its pods have the label `app`, with its name.
pub fn workload(kind: &str, name: &str, size: usize, pod: PodBuilder) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    let (pod, metadata) = (pod.label("app", name), json!({"namespace": namespace, "name": name}));
    if kind == "Job" {
        let ignored = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
        let spec =
            json!({"parallelism": size, "completions": size, "podFailurePolicy": ignored, "template": pod.template()});
        return json!({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata, "spec": spec});
    }
    let template = pod.spec(json!({"restartPolicy": "Always"})).template();
    let spec = json!({"replicas": size, "selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

pub fn merged(mut object: Value, patch: Value) -> Value {
    json_patch::merge(&mut object, &patch);
    object
}

fn labelled(object: Value, queue: &str) -> Value {
    merged(object, json!({"metadata": {"labels": {QUEUE: queue}}}))
}

/// The pods with this label `app` that run and are not being deleted.
pub async fn running(world: &World, app: &str) -> Vec<Value> {
    let mut pods = world.select("Pod", &format!("app={app}")).await;
    pods.retain(|pod| phase_of(pod) == "Running" && pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

pub async fn runs(world: &World, app: &str, count: usize) {
    world.eventually(&format!("{count} pods of {app} run"), async || running(world, app).await.len() == count).await;
}

async fn uses(world: &World, queue: &str, gpus: u32) {
    let has = |queue: &Value| queue["status"]["used"][GPU].as_str().unwrap_or("0") == gpus.to_string();
    world.wait_for("Queue", queue, &format!("uses {gpus} GPUs"), has).await;
}

/// Applies Queues, and waits until Muster has read them.
async fn add_queues(world: &World, queues: &[(&str, Value)]) {
    for (name, spec) in queues {
        world.apply(queue(name, spec.clone())).await;
    }
    for (name, _) in queues {
        world.wait_for("Queue", name, "is ready", |queue| condition(queue, "Ready")["status"] == "True").await;
    }
}
