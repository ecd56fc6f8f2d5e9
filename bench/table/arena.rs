//! A control plane with nodes, and bulk writes to it.
//!
//! Each trial gets a new one. That is about as quick as deleting 4,000 pods, and no contender inherits another's
//! events, heap or etcd history.

use std::ops::Range;

use anyhow::Context;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use muster::api::names::{MUSTER, QUEUE};
use muster::sandbox::{Cluster, Options, node};
use serde_json::{Value, json};

use crate::Setting;
use crate::contender::Contender;

pub const GPU: &str = "nvidia.com/gpu";
pub const GPUS_PER_NODE: usize = 8;
pub const PODS: &str = "/api/v1/namespaces/default/pods";

/// The same as Muster's default for Bindings.
pub const IN_FLIGHT: usize = 32;

/// The nodes that a backlog asks for: room for half of one gang, so each pod fits and no gang does.
const SMALL_POOL: usize = 4;

pub struct Arena<'a> {
    pub cluster: Cluster,
    contender: &'a Contender,
}

/// Pods that are submitted together.
pub struct Batch {
    pub name: String,
    pub size: usize,
    is_gang: bool,
    queue: Option<String>,
    pod: Value,
}

impl Batch {
    /// A gang of one-GPU pods.
    pub fn gang(name: String, size: usize) -> Self {
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "spec": {"schedulerName": MUSTER, "restartPolicy": "Never", "containers": [container(1)]},
        });
        Self { name, size, is_gang: true, queue: None, pod }
    }

    pub fn ungrouped(self) -> Self {
        Self { is_gang: false, ..self }
    }

    /// With the claim of [`Arena::add_volume`].
    pub fn with_volume(mut self) -> Self {
        self.pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
        self.pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
        self
    }

    /// With a wish that only kube-scheduler's scores follow.
    pub fn with_preference(mut self) -> Self {
        let large = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["large"]}]});
        let wish = json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": large}]});
        self.pod["spec"]["affinity"] = json!({"nodeAffinity": wish});
        self
    }

    /// The witness reads a pod's gang and its size from this name, whatever labels a contender uses.
    pub fn member(&self, index: usize) -> String {
        format!("{}.{index}.{}", self.name, self.size)
    }
}

fn container(gpus: usize) -> Value {
    let resources = json!({"cpu": "1", "memory": "4Gi", GPU: gpus.to_string()});
    json!({"name": "main", "image": "none", "resources": {"requests": resources, "limits": resources}})
}

/// etcd and the API server, and nothing else to take their CPU.
pub async fn control_plane(setting: &Setting) -> anyhow::Result<Cluster> {
    Cluster::start(Options { controllers: false, kubelet: false, ..Options::new(setting.binaries.clone()) }).await
}

impl<'a> Arena<'a> {
    pub async fn start(setting: &Setting, contender: &'a Contender, nodes: usize) -> anyhow::Result<Self> {
        let cluster = control_plane(setting).await?;
        contender.install(&cluster).await?;
        let shape = node().cpu(64).memory("512Gi").gpus(GPUS_PER_NODE as u32);
        let manifest = |index: usize| {
            let pool = if index < SMALL_POOL { "small" } else { "large" };
            shape.clone().label("pool", pool).manifest(&format!("node-{index}"))
        };
        let create = async |index| send(&cluster, Method::POST, "/api/v1/nodes", &manifest(index)).await.map(drop);
        each(0..nodes, IN_FLIGHT, create).await?;
        Ok(Self { cluster, contender })
    }

    /// A bound claim that any number of pods can mount.
    pub async fn add_volume(&self) -> anyhow::Result<()> {
        let (modes, size) = (json!(["ReadWriteMany"]), json!({"storage": "1Ti"}));
        let volume = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": "data"},
            "spec": {
                "accessModes": modes,
                "capacity": size,
                "claimRef": {"namespace": "default", "name": "data"},
                "nfs": {"server": "files.invalid", "path": "/data"},
            },
        });
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"accessModes": modes, "resources": {"requests": size}, "volumeName": "data"},
        });
        self.cluster.objects().create(vec![volume, claim]).await.map(drop)
    }

    /// Gangs of 8 that never fit, though each of their pods would.
    pub async fn add_backlog(&self, gangs: usize, queues: usize) -> anyhow::Result<()> {
        let queue = |index: usize| {
            let spec = json!({"guaranteed": {GPU: 32}, "limit": {GPU: 256}, "weight": 1 + index % 3});
            let metadata = json!({"name": format!("queue-{index}")});
            json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": metadata, "spec": spec})
        };
        self.cluster.objects().create((0..queues).map(queue).collect::<Vec<_>>()).await?;
        let submit = async |index: usize| {
            let mut batch = Batch::gang(format!("waiting-{index:05}"), 2 * SMALL_POOL);
            batch.pod["spec"]["containers"][0] = container(GPUS_PER_NODE);
            batch.pod["spec"]["nodeSelector"] = json!({"pool": "small"});
            batch.queue = index.checked_rem(queues).map(|queue| format!("queue-{queue}"));
            self.submit(&batch).await
        };
        each(0..gangs, IN_FLIGHT / (2 * SMALL_POOL), submit).await
    }

    /// Creates the group, if the contender has such a thing, and then the pods.
    pub async fn submit(&self, batch: &Batch) -> anyhow::Result<()> {
        let mut pod = batch.pod.clone();
        if batch.is_gang {
            let (mut group, member) = self.contender.declare(&batch.name, batch.size);
            if let Some((group, queue)) = group.as_mut().zip(batch.queue.as_deref()) {
                group["metadata"]["labels"][QUEUE] = queue.into();
            }
            try_join_all(group.iter().map(|group| self.cluster.objects().create(group))).await?;
            json_patch::merge(&mut pod, &member);
        }
        let create = async |index| {
            let mut pod = pod.clone();
            pod["metadata"]["name"] = batch.member(index).into();
            send(&self.cluster, Method::POST, PODS, &pod).await.map(drop)
        };
        each(0..batch.size, IN_FLIGHT, create).await
    }

    /// A bare Binding, to the node that has the cluster's GPU of this number.
    pub async fn bind(&self, pod: &str, gpu: usize) -> anyhow::Result<()> {
        let target = json!({"kind": "Node", "name": format!("node-{}", gpu / GPUS_PER_NODE)});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": target});
        send(&self.cluster, Method::POST, &format!("{PODS}/{pod}/binding"), &binding).await.map(drop)
    }
}

pub async fn send(cluster: &Cluster, method: Method, path: &str, body: &Value) -> anyhow::Result<String> {
    let request = http::Request::builder().method(&method).uri(path).header("content-type", "application/json");
    let request = request.body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() })?;
    cluster.client().request_text(request).await.with_context(|| format!("{method} {path}"))
}

/// Runs `work` for each index in order, so many at a time.
pub async fn each(
    indexes: Range<usize>,
    at_once: usize,
    work: impl AsyncFn(usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    stream::iter(indexes).map(Ok).try_for_each_concurrent(at_once, |index| work(index)).await
}
