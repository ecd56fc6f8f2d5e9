//! Workloads under `muster serve`. Each replica asks for one GPU, so a node is a number of slots.

mod engine;
mod gates;
mod hq_scripts;
mod input;
mod kubeflow;
mod lifecycle;
mod lost_nodes;
mod pairing;
mod peer;
mod quota;
mod terms;

use crate::harness::{Value, World, condition, json, name_of};

const GPU: &str = "nvidia.com/gpu";

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn template(resources: Value) -> Value {
    json!({"spec": {"containers": [{"name": "tensorflow", "image": "trainer", "resources": resources}]}})
}

fn replicas(count: u32) -> Value {
    json!({"replicas": count, "template": template(json!({"limits": {GPU: 1}}))})
}

/// A leader with no peer. `name` may be `NAMESPACE/NAME`, and `spec` is merged in.
fn flapp(name: &str, workers: u32, spec: Value) -> Value {
    let base = json!({"role": "Leader", "peerSpecs": {}, "flReplicaSpecs": {"Worker": replicas(workers)}});
    workload("fedlearner.k8s.io/v1alpha1", "FLApp", name, merged(base, spec))
}

/// A patch for [`flapp`] that changes only its workers.
fn workers(patch: Value) -> Value {
    json!({"flReplicaSpecs": {"Worker": patch}})
}

fn hyperqueue(name: &str, size: i32, spec: Value) -> Value {
    let base = json!({"size": size, "server": {"command": "true", "resources": {"limits": {GPU: 1}}}});
    workload("flux-framework.org/v1alpha1", "Hyperqueue", name, merged(base, spec))
}

const TRAINING_KINDS: [&str; 2] = ["PyTorchJob", "TFJob"];

/// A PyTorchJob or a TFJob. Each of `types` is merged into a replica spec that asks for nothing, or for its `gpus`.
fn training(kind: &str, name: &str, types: Value, spec: Value) -> Value {
    let (field, main) =
        if kind == "TFJob" { ("tfReplicaSpecs", "tensorflow") } else { ("pytorchReplicaSpecs", "pytorch") };
    let replica = |(key, patch): (&String, &Value)| {
        let gpus = &patch["gpus"];
        let resources = if gpus.is_null() { json!({}) } else { json!({"limits": {GPU: gpus}}) };
        let containers = json!([{"name": main, "image": "trainer", "resources": resources}]);
        let replica = merged(json!({"template": {"spec": {"containers": containers}}}), patch.clone());
        (key.clone(), merged(replica, json!({"gpus": null})))
    };
    let types: Value = types.as_object().unwrap().iter().map(replica).collect();
    workload("kubeflow.org/v1", kind, name, merged(json!({field: types}), spec))
}

fn workload(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

impl World {
    async fn app_reaches(&self, name: &str, state: &str) -> Value {
        let state = format!("FLState{state}");
        self.wait_for("FLApp", name, &format!("is {state}"), |app| app["status"]["appState"] == state).await
    }

    /// Waits for a condition with this reason, and returns its message.
    async fn says(&self, kind: &str, name: &str, type_: &str, reason: &str) -> String {
        let what = format!("has the condition {type_} with the reason {reason}");
        let object = self.wait_for(kind, name, &what, |object| condition(object, type_)["reason"] == reason).await;
        condition(&object, type_)["message"].as_str().unwrap().to_owned()
    }

    async fn has_event(&self, kind: &str, name: &str, reason: &str, text: &str) {
        let is_it = |event: &Value| event["reason"] == reason && event["message"].as_str().unwrap().contains(text);
        let what = format!("{name} has an event {reason} with {text:?}");
        self.eventually(&what, async || self.events(kind, name).await.iter().any(is_it)).await;
    }

    /// The names of the objects of one kind that were made for a workload.
    async fn made_for(&self, workload: &str, kind: &str) -> Vec<String> {
        let objects = self.select(kind, &format!("muster.dev/workload={workload}")).await;
        objects.iter().map(|object| name_of(object).to_owned()).collect()
    }

    async fn is_left_with(&self, workload: &str, kind: &str, names: &[&str]) {
        let what = format!("{workload} has exactly these of {kind}: {names:?}");
        self.eventually(&what, async || self.made_for(workload, kind).await == names).await;
    }

    async fn exit(&self, pod: &str, code: i32) {
        if code == 0 { self.kubelet().succeed(pod).await } else { self.kubelet().fail(pod, code).await }.unwrap();
    }

    /// Waits until all the pods exist and the workload repeats the scheduler's reason, and checks that none binds.
    async fn holds_back(&self, kind: &str, name: &str, size: usize) {
        let group = format!("{}-{name}", kind.to_lowercase());
        self.eventually("every pod exists", async || self.members(&group).await.len() == size).await;
        self.eventually("the workload says why it waits", async || {
            let (workload, group) = (self.get(kind, name).await, self.get("PodGroup", &group).await);
            let (ours, its) = (condition(&workload, "Scheduled"), condition(&group, "Scheduled"));
            ours["status"] == "False" && ours["message"] == its["message"]
        })
        .await;
        self.consistently(std::time::Duration::from_secs(1), "no pod binds", async || self.bound(&group).await == 0)
            .await;
    }
}
