//! Bound volumes of a CSI driver, each tied to a zone, on nodes with an attach limit.

use muster::sandbox::Cluster;
use serde_json::{Value, json};

use crate::arena::create;

pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ATTACH_LIMIT: usize = 25;

const API: &str = "/apis/storage.k8s.io/v1";
const DRIVER: &str = "disk.csi.example.com";
const CLASS: &str = "fast";

/// The zone of the node or the workload with this number.
pub fn zone(number: usize) -> String {
    format!("region-1-{}", number % 3)
}

pub async fn add_driver(cluster: &Cluster) -> anyhow::Result<()> {
    let driver = json!({"metadata": {"name": DRIVER}, "spec": {"attachRequired": true}});
    create(cluster, &format!("{API}/csidrivers"), &driver).await?;
    let class =
        json!({"metadata": {"name": CLASS}, "provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"});
    create(cluster, &format!("{API}/storageclasses"), &class).await.map(drop)
}

pub async fn add_csi_node(cluster: &Cluster, node: &str) -> anyhow::Result<()> {
    let driver =
        json!({"name": DRIVER, "nodeID": node, "topologyKeys": [ZONE], "allocatable": {"count": ATTACH_LIMIT}});
    let object = json!({"metadata": {"name": node}, "spec": {"drivers": [driver]}});
    create(cluster, &format!("{API}/csinodes"), &object).await.map(drop)
}

/// A claim, and the volume that it is bound to.
pub struct Claim<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub access_mode: &'a str,
    pub zone: &'a str,
}

impl Claim<'_> {
    pub async fn add(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let (Self { namespace, name, access_mode, zone }, volume) = (self, self.volume());
        let size = json!({"storage": "100Gi"});
        let annotations =
            json!({"pv.kubernetes.io/bind-completed": "yes", "volume.kubernetes.io/storage-provisioner": DRIVER});
        let spec = json!({
            "accessModes": [access_mode], "resources": {"requests": size}, "storageClassName": CLASS, "volumeName": volume,
        });
        let claim = json!({"metadata": {"name": name, "annotations": annotations}, "spec": spec});
        let claim = create(cluster, &format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"), &claim).await?;
        let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let spec = json!({
            "accessModes": [access_mode],
            "capacity": size,
            "storageClassName": CLASS,
            "claimRef": {"namespace": namespace, "name": name, "uid": claim["metadata"]["uid"]},
            "csi": {"driver": DRIVER, "volumeHandle": format!("disks/{zone}/{volume}"), "fsType": "ext4"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        });
        let metadata = json!({"name": volume, "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}});
        create(cluster, "/api/v1/persistentvolumes", &json!({"metadata": metadata, "spec": spec})).await.map(drop)
    }

    /// What the attach controller makes once a pod with the claim is on the node.
    pub async fn attach(&self, cluster: &Cluster, node: &str) -> anyhow::Result<()> {
        let spec = json!({"attacher": DRIVER, "nodeName": node, "source": {"persistentVolumeName": self.volume()}});
        let attachment = json!({"metadata": {"name": format!("csi-{}", self.volume())}, "spec": spec});
        create(cluster, &format!("{API}/volumeattachments"), &attachment).await.map(drop)
    }

    fn volume(&self) -> String {
        format!("pvc-{}-{}", self.namespace, self.name)
    }
}

/// Adds a claim to a pod's volumes and mounts it in the first container.
pub fn mount(pod: &mut Value, claim: &str) {
    let push = |list: &mut Value, item| *list = list.as_array().into_iter().flatten().cloned().chain([item]).collect();
    push(&mut pod["spec"]["volumes"], json!({"name": "data", "persistentVolumeClaim": {"claimName": claim}}));
    push(&mut pod["spec"]["containers"][0]["volumeMounts"], json!({"name": "data", "mountPath": "/data"}));
}
