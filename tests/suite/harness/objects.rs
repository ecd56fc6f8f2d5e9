//! Reading and writing objects of any kind as JSON.
//!
//! A kind is `Pod` or `pods`. A name is `NAME`, in `default`, or `NAMESPACE/NAME`.

use kube::api::DeleteParams;
use muster::api::names::GROUP;
use serde_json::{Value, json};

use super::{Manifest, World, must};

impl World {
    /// Server-side apply of YAML, JSON or a builder. Returns the objects as stored.
    pub async fn apply(&self, manifest: impl Manifest) -> Vec<Value> {
        must(self.try_apply(manifest).await)
    }

    pub async fn try_apply(&self, manifest: impl Manifest) -> anyhow::Result<Vec<Value>> {
        let mut applied = Vec::new();
        for object in manifest.documents()? {
            applied.extend(self.cluster.objects().apply(&object).await?);
            if object["kind"] == "Namespace" {
                // Its pods are refused until this exists, and the controller may be slower than the next document.
                let metadata = json!({"name": "default", "namespace": name_of(&object)});
                let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
                self.cluster.objects().apply(account).await?;
            }
        }
        Ok(applied)
    }

    /// A plain create, which drops fields that the schema lacks where apply would refuse them.
    pub async fn create(&self, manifest: impl Manifest) -> Vec<Value> {
        must(self.cluster.objects().create(manifest).await)
    }

    pub async fn add_namespace(&self, name: &str) {
        self.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})).await;
    }

    /// The object, or `null`, so that a condition can index into one that does not exist yet.
    pub async fn get(&self, kind: &str, name: &str) -> Value {
        must(self.cluster.objects().get(kind, name).await).unwrap_or_default()
    }

    pub async fn exists(&self, kind: &str, name: &str) -> bool {
        !self.get(kind, name).await.is_null()
    }

    /// In all namespaces, by name.
    pub async fn list(&self, kind: &str) -> Vec<Value> {
        self.select(kind, "").await
    }

    pub async fn select(&self, kind: &str, label_selector: &str) -> Vec<Value> {
        must(self.cluster.objects().list(kind, label_selector).await)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        must(self.cluster.objects().patch(kind, name, patch).await)
    }

    /// A JSON merge patch of the form `{"status": …}`.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: Value) -> Value {
        must(self.cluster.objects().patch_status(kind, name, patch).await)
    }

    /// As `kubectl delete --wait=false`: dependents go too, in the background.
    pub async fn delete(&self, kind: &str, name: &str) {
        must(self.cluster.objects().delete(kind, name, &DeleteParams::background()).await);
    }

    /// With no grace period.
    pub async fn force_delete(&self, kind: &str, name: &str) {
        must(self.cluster.objects().delete(kind, name, &DeleteParams::background().grace_period(0)).await);
    }

    /// Removes the nodes, and the workloads, pods, PodGroups and events of `default`, and waits for Muster to see it.
    pub async fn clear(&self) {
        let collections = [
            "/apis/batch/v1/namespaces/default/jobs",
            "/apis/apps/v1/namespaces/default/deployments",
            "/apis/apps/v1/namespaces/default/replicasets",
            "/apis/apps/v1/namespaces/default/statefulsets",
            "/api/v1/namespaces/default/pods",
            "/apis/batch.scheduler.tencent.com/v1/namespaces/default/podgroups",
            "/api/v1/nodes",
            "/api/v1/namespaces/default/events",
        ];
        let sweep = async || {
            for path in collections {
                let request =
                    http::Request::delete(format!("{path}?gracePeriodSeconds=0&propagationPolicy=Background"));
                self.cluster.client().request_text(request.body(Vec::new()).unwrap()).await.unwrap();
            }
            let metrics = self.metrics().await;
            ["pods", "nodes"].iter().all(|kind| metrics.sum("muster_tracked_objects", &[("kind", kind)]) == 0.0)
        };
        self.eventually("the cluster is empty", sweep).await;
    }

    /// `status.phase`, or an empty string.
    pub async fn phase(&self, kind: &str, name: &str) -> String {
        phase_of(&self.get(kind, name).await).to_owned()
    }

    /// The pods that name the group in their label or annotation.
    pub async fn members(&self, group: &str) -> Vec<Value> {
        let (namespace, group) = group.split_once('/').unwrap_or(("default", group));
        let mut pods = self.list("Pod").await;
        pods.retain(|pod| {
            let metadata = &pod["metadata"];
            metadata["namespace"] == namespace
                && (metadata["labels"][GROUP] == group || metadata["annotations"][GROUP] == group)
        });
        pods
    }

    /// How many members have a node, ended and terminating ones included.
    pub async fn bound(&self, group: &str) -> usize {
        self.members(group).await.iter().filter_map(node_of).count()
    }

    pub async fn running(&self, group: &str) -> usize {
        self.members(group).await.iter().filter(|pod| phase_of(pod) == "Running").count()
    }

    /// The events about objects of this kind and name.
    pub async fn events(&self, kind: &str, name: &str) -> Vec<Value> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        let mut events = self.list("Event").await;
        events.retain(|event| {
            let object = &event["involvedObject"];
            object["kind"] == kind && object["name"] == name && event["metadata"]["namespace"] == namespace
        });
        events
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn phase_of(object: &Value) -> &str {
    object["status"]["phase"].as_str().unwrap_or_default()
}

/// The condition of this type, or `null`.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}
