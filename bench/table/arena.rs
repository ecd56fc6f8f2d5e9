//! A control plane with nodes, and bulk writes to it.
//!
//! Each trial gets a new one. That is about as quick as deleting 4,000 pods, and no contender inherits another's
//! events, heap or etcd history.

use std::ops::Range;

use anyhow::Context;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use muster::api::names::{MUSTER, QUEUE, USER};
use muster::sandbox::{Cluster, Options, node};
use serde_json::{Value, json};

use crate::contender::Contender;
use crate::rows::Extra;
use crate::volumes::{self, Claim};
use crate::{Setting, devices, site};

pub const GPU: &str = "nvidia.com/gpu";
pub const GPUS_PER_NODE: usize = 8;
const NAMESPACE: &str = "default";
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
    extra: Extra,
    /// Where its volumes are.
    zone: String,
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
        Self { name, size, is_gang: true, queue: None, extra: Extra::None, zone: String::new(), pod }
    }

    pub fn ungrouped(self) -> Self {
        Self { is_gang: false, ..self }
    }

    pub fn on_whole_nodes(mut self) -> Self {
        self.pod["spec"]["containers"][0] = container(GPUS_PER_NODE);
        self
    }

    pub fn owned_by(mut self, job: &Value) -> Self {
        let (name, uid) = (&job["metadata"]["name"], &job["metadata"]["uid"]);
        self.pod["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": uid, "controller": true}]);
        self
    }

    /// For an arena with the same `extra`. Batches take the zones in turn, by their `number`.
    pub fn with(mut self, extra: Extra, number: usize) -> Self {
        let (pod, own) = (&mut self.pod, json!({"app": self.name}));
        match extra {
            Extra::None | Extra::ClaimPerMember => {}
            Extra::Volume => volumes::mount(pod, "data"),
            Extra::Site => pod["metadata"] = site::metadata(number),
            Extra::ClaimPerGang => volumes::mount(pod, &self.name),
            Extra::Preference => {
                let large = json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": ["large"]}]});
                let wish = json!([{"weight": 1, "preference": large}]);
                pod["spec"]["affinity"] =
                    json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}});
            }
            Extra::AntiAffinity => {
                let term = json!({"labelSelector": {"matchLabels": own}, "topologyKey": "kubernetes.io/hostname"});
                pod["spec"]["affinity"] =
                    json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
                pod["metadata"]["labels"] = own;
            }
            Extra::Device => {
                pod["spec"]["containers"][0] = container(0);
                devices::ask_for(pod, 1);
            }
            Extra::ReplicaSet => {
                pod["spec"]["restartPolicy"] = "Always".into();
                pod["metadata"]["labels"] = own;
            }
        }
        Self { extra, zone: volumes::zone(number), ..self }
    }

    /// The witness reads a pod's gang and its size from this name, whatever labels a contender uses.
    pub fn member(&self, index: usize) -> String {
        format!("{}.{index}.{}", self.name, self.size)
    }
}

fn container(gpus: usize) -> Value {
    let mut resources = json!({"cpu": "1", "memory": "4Gi"});
    if gpus > 0 {
        resources[GPU] = gpus.to_string().into();
    }
    json!({"name": "main", "image": "none", "resources": {"requests": resources, "limits": resources}})
}

/// etcd and the API server, and nothing else to take their CPU.
pub async fn control_plane(setting: &Setting) -> anyhow::Result<Cluster> {
    Cluster::start(Options { controllers: false, kubelet: false, ..Options::new(setting.binaries.clone()) }).await
}

impl<'a> Arena<'a> {
    /// With the nodes, and whatever else the cluster needs for pods with this `extra`.
    pub async fn start(
        setting: &Setting,
        contender: &'a Contender,
        nodes: usize,
        extra: Extra,
    ) -> anyhow::Result<Self> {
        let cluster = control_plane(setting).await?;
        contender.install(&cluster).await?;
        let has_csi = matches!(extra, Extra::ClaimPerGang | Extra::ClaimPerMember);
        let add_node = async |index: usize| {
            let (name, pool) = (format!("node-{index}"), if index < SMALL_POOL { "small" } else { "large" });
            let mut shape = node().cpu(64).memory("512Gi").label("pool", pool);
            if extra == Extra::Device {
                devices::add_slice(&cluster, &name, index).await?;
            } else {
                shape = shape.gpus(GPUS_PER_NODE as u32);
            }
            if has_csi || extra == Extra::ReplicaSet {
                shape = shape.label(volumes::ZONE, &volumes::zone(index));
            }
            if extra == Extra::Site {
                shape = shape.label(site::MODEL, &site::model(if index < SMALL_POOL { 0 } else { index }));
            }
            if has_csi {
                volumes::add_csi_node(&cluster, &name).await?;
            }
            send(&cluster, Method::POST, "/api/v1/nodes", &shape.manifest(&name)).await.map(drop)
        };
        each(0..nodes, IN_FLIGHT, add_node).await?;
        let arena = Self { cluster, contender };
        match extra {
            Extra::Volume => arena.add_volume().await?,
            Extra::Site => site::install(&arena.cluster).await?,
            Extra::Device => {
                devices::add_class(&arena.cluster).await?;
                devices::add_template(&arena.cluster, NAMESPACE, 1).await?;
            }
            _ if has_csi => volumes::add_driver(&arena.cluster).await?,
            _ => {}
        }
        Ok(arena)
    }

    /// A bound claim that any number of pods can mount.
    async fn add_volume(&self) -> anyhow::Result<()> {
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
    pub async fn add_backlog(&self, gangs: usize, queues: usize, extra: Extra) -> anyhow::Result<()> {
        // A site has its queues already, and its pods name them.
        let queues = if extra == Extra::Site { 0 } else { queues };
        let queue = |index: usize| {
            let spec = json!({"guaranteed": {GPU: 32}, "limit": {GPU: 256}, "weight": 1 + index % 3});
            let metadata = json!({"name": format!("queue-{index}")});
            json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": metadata, "spec": spec})
        };
        self.cluster.objects().create((0..queues).map(queue).collect::<Vec<_>>()).await?;
        let submit = async |index: usize| {
            let mut batch =
                Batch::gang(format!("waiting-{index:05}"), 2 * SMALL_POOL).on_whole_nodes().with(extra, index);
            batch.pod["spec"]["nodeSelector"] = json!({"pool": "small"});
            batch.queue = index.checked_rem(queues).map(|queue| format!("queue-{queue}"));
            self.submit(&batch).await
        };
        each(0..gangs, IN_FLIGHT / (2 * SMALL_POOL), submit).await
    }

    /// Creates the group, if the contender has such a thing, and then the pods.
    pub async fn submit(&self, batch: &Batch) -> anyhow::Result<()> {
        if batch.is_gang
            && let (Some(mut group), _) = self.contender.declare(&batch.name, batch.size)
        {
            if let Some(queue) = batch.queue.as_deref() {
                group["metadata"]["labels"][QUEUE] = queue.into();
            }
            self.cluster.objects().create(group).await?;
        }
        self.add_pods(batch).await
    }

    pub async fn add_pods(&self, batch: &Batch) -> anyhow::Result<()> {
        let mut pod = batch.pod.clone();
        if batch.is_gang {
            json_patch::merge(&mut pod, &self.contender.declare(&batch.name, batch.size).1);
        }
        let add_claim = async |name: &str, access_mode| {
            Claim { namespace: NAMESPACE, name, access_mode, zone: &batch.zone }.add(&self.cluster).await
        };
        match batch.extra {
            Extra::ClaimPerGang => add_claim(&batch.name, "ReadWriteMany").await?,
            Extra::ReplicaSet => pod["metadata"]["ownerReferences"] = json!([self.add_replica_set(batch).await?]),
            _ => {}
        }
        let add_pod = async |index| {
            let (mut pod, name) = (pod.clone(), batch.member(index));
            if batch.extra == Extra::ClaimPerMember {
                add_claim(&name, "ReadWriteOnce").await?;
                volumes::mount(&mut pod, &name);
            }
            pod["metadata"]["name"] = name.into();
            let user = pod["metadata"]["annotations"][USER].as_str();
            let stored = send_as(&self.cluster, user, Method::POST, PODS, &pod).await?;
            if batch.extra == Extra::Device {
                devices::add_claim(&self.cluster, &stored.parse()?, 1).await?;
            }
            Ok(())
        };
        each(0..batch.size, IN_FLIGHT, add_pod).await
    }

    /// Returns the reference to it that its pods have.
    async fn add_replica_set(&self, Batch { name, size, pod, .. }: &Batch) -> anyhow::Result<Value> {
        let template = json!({"metadata": pod["metadata"], "spec": pod["spec"]});
        let spec =
            json!({"replicas": size, "selector": {"matchLabels": pod["metadata"]["labels"]}, "template": template});
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/replicasets");
        let stored = create(&self.cluster, &path, &json!({"metadata": {"name": name}, "spec": spec})).await?;
        let uid = &stored["metadata"]["uid"];
        Ok(json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": uid, "controller": true}))
    }

    /// A bare Binding, to the node that has the cluster's GPU of this number.
    pub async fn bind(&self, pod: &str, gpu: usize) -> anyhow::Result<()> {
        let target = json!({"kind": "Node", "name": format!("node-{}", gpu / GPUS_PER_NODE)});
        let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod}, "target": target});
        send(&self.cluster, Method::POST, &format!("{PODS}/{pod}/binding"), &binding).await.map(drop)
    }
}

pub async fn send(cluster: &Cluster, method: Method, path: &str, body: &Value) -> anyhow::Result<String> {
    send_as(cluster, None, method, path, body).await
}

/// The webhook takes a pod's user from the request.
async fn send_as(
    cluster: &Cluster,
    user: Option<&str>,
    method: Method,
    path: &str,
    body: &Value,
) -> anyhow::Result<String> {
    let mut request = http::Request::builder().method(&method).uri(path).header("content-type", "application/json");
    if let Some(user) = user {
        request = request.header("Impersonate-User", user).header("Impersonate-Group", "system:masters");
    }
    let request = request.body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() })?;
    cluster.client().request_text(request).await.with_context(|| format!("{method} {path}"))
}

/// Returns the object as it is stored.
pub async fn create(cluster: &Cluster, collection: &str, object: &Value) -> anyhow::Result<Value> {
    Ok(send(cluster, Method::POST, collection, object).await?.parse()?)
}

/// Runs `work` for each index in order, so many at a time.
pub async fn each(
    indexes: Range<usize>,
    at_once: usize,
    work: impl AsyncFn(usize) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    stream::iter(indexes).map(Ok).try_for_each_concurrent(at_once, |index| work(index)).await
}
