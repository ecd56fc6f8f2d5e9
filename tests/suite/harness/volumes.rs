//! Storage objects that mention only what a test is about: volumes, claims, classes, attach limits and attachments.

use serde_json::{Value, json};

use super::builders::metadata;
use super::{Manifest, PodBuilder, name_of};

pub const CSI_DRIVER: &str = "disk.example.com";
pub const ZONE: &str = "topology.kubernetes.io/zone";

/// The annotation in which kube-scheduler tells a provisioner the node of a claim's first consumer.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

fn storage_object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}})
}

fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// A StorageClass with `WaitForFirstConsumer`, whose provisioner the test must play.
pub fn late_class(name: &str) -> Value {
    let mut class = storage_object("StorageClass", name);
    class["provisioner"] = CSI_DRIVER.into();
    class["volumeBindingMode"] = "WaitForFirstConsumer".into();
    class
}

/// A PersistentVolumeClaim that has no volume yet.
pub fn unbound_claim(name: &str, class: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(name), "spec": claim_spec(class)})
}

/// The CSINode that lets so many volumes of [`CSI_DRIVER`] be attached to a node.
pub fn attach_limit(node: &str, count: usize) -> Value {
    let mut limit = storage_object("CSINode", node);
    limit["spec"] = json!({"drivers": [{"name": CSI_DRIVER, "nodeID": node, "allocatable": {"count": count}}]});
    limit
}

#[derive(Clone)]
pub struct VolumeBuilder {
    volume: Value,
    claim: Value,
}

/// A `ReadWriteMany` PersistentVolume of [`CSI_DRIVER`], and a claim of the same name that is bound to it.
///
/// It is for a world without controllers: the volume binder may see the claim first, and mark it as Lost.
pub fn volume(name: &str) -> VolumeBuilder {
    let mut claim = unbound_claim(name, "");
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
    claim["spec"]["volumeName"] = name.into();
    let spec = json!({
        "accessModes": claim["spec"]["accessModes"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": CSI_DRIVER, "volumeHandle": name},
    });
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
    VolumeBuilder { volume, claim }
}

impl VolumeBuilder {
    /// Its node affinity: the nodes whose label has one of these values.
    pub fn only_on(self, label: &str, values: &[&str]) -> Self {
        let term = json!({"matchExpressions": [{"key": label, "operator": "In", "values": values}]});
        self.spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.volume["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn access_mode(mut self, mode: &str) -> Self {
        self.claim["spec"]["accessModes"] = json!([mode]);
        self.spec(json!({"accessModes": [mode]}))
    }

    /// Merges into the PersistentVolume's spec.
    pub fn spec(mut self, patch: Value) -> Self {
        json_patch::merge(&mut self.volume["spec"], &patch);
        self
    }

    /// Only the PersistentVolume, as a provisioner makes it for a stored claim. The volume binder does the rest.
    pub fn provisioned_for(self, claim: &Value) -> Value {
        let target = json!({"namespace": "default", "name": name_of(claim), "uid": claim["metadata"]["uid"]});
        self.spec(json!({"claimRef": target, "storageClassName": claim["spec"]["storageClassName"]})).volume
    }

    /// The VolumeAttachment `VOLUME-NODE`.
    pub fn attachment(&self, node: &str) -> Value {
        let name = name_of(&self.volume);
        let mut attachment = storage_object("VolumeAttachment", &format!("{name}-{node}"));
        attachment["spec"] =
            json!({"attacher": CSI_DRIVER, "nodeName": node, "source": {"persistentVolumeName": name}});
        attachment
    }
}

impl Manifest for VolumeBuilder {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        Ok(vec![self.volume.clone(), self.claim.clone()])
    }
}

impl PodBuilder {
    /// Adds a volume from the PersistentVolumeClaim of this name.
    pub fn mounts(self, claim: &str) -> Self {
        self.push("volumes", json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}))
    }

    /// Adds an ephemeral volume of this StorageClass. Its claim is `POD-scratch`.
    pub fn scratch(self, class: &str) -> Self {
        let template = json!({"volumeClaimTemplate": {"spec": claim_spec(class)}});
        self.push("volumes", json!({"name": "scratch", "ephemeral": template}))
    }
}
