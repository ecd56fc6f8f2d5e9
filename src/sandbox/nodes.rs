//! Simulated nodes: Node objects that are Ready, with no machine behind them.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

use crate::k8s::Resource;

const CREATES_IN_FLIGHT: usize = 32;

/// The shape of a node.
#[derive(Clone, Debug)]
pub struct SimNode {
    resources: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    taints: Vec<Value>,
}

/// A node with 8 CPUs, 64Gi of memory, 110 pod slots and no GPUs.
pub fn node() -> SimNode {
    SimNode { resources: BTreeMap::new(), labels: BTreeMap::new(), taints: Vec::new() }
        .cpu(8)
        .memory("64Gi")
        .pods(110)
        .resource("ephemeral-storage", "1Ti")
        .label("kubernetes.io/os", "linux")
        .label("kubernetes.io/arch", "amd64")
}

impl SimNode {
    pub fn cpu(self, amount: impl ToString) -> Self {
        self.resource("cpu", amount)
    }

    pub fn memory(self, amount: impl ToString) -> Self {
        self.resource("memory", amount)
    }

    pub fn gpus(self, count: u32) -> Self {
        self.resource("nvidia.com/gpu", count)
    }

    pub fn pods(self, count: u32) -> Self {
        self.resource("pods", count)
    }

    pub fn resource(mut self, name: &str, amount: impl ToString) -> Self {
        self.resources.insert(name.to_owned(), amount.to_string());
        self
    }

    /// `kubernetes.io/hostname` is the node's name unless it is set here.
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: &str) -> Self {
        self.taints.push(json!({"key": key, "value": value, "effect": effect}));
        self
    }

    /// The Node object. The API server keeps the status of a new node, so one request creates it.
    pub fn manifest(&self, name: &str) -> Value {
        let mut labels = self.labels.clone();
        labels.entry("kubernetes.io/hostname".to_owned()).or_insert_with(|| name.to_owned());
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": self.taints},
            "status": {
                "capacity": self.resources,
                "allocatable": self.resources,
                "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
                "nodeInfo": {"kubeletVersion": "simulated", "operatingSystem": "linux", "architecture": "amd64"},
            },
        })
    }
}

pub(super) async fn create(client: &Client, names: &[String], shape: &SimNode) -> anyhow::Result<()> {
    let create = async |name: &String| {
        let request = http::Request::post(Resource::NODE.collection(None)).header("content-type", "application/json");
        let request = request.body(shape.manifest(name).to_string().into_bytes())?;
        client.request_text(request).await.map(drop).with_context(|| format!("creating node {name}"))
    };
    stream::iter(names).map(Ok).try_for_each_concurrent(CREATES_IN_FLIGHT, create).await
}
