//! Claims: those that a pod names, and the kinds of object that say what they mean.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::meta::{Meta, Pairs};
use super::{devices, volumes};
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{ClaimKind, ClaimObject, ClaimRef, Map, Text};

pub const RESOURCE_CLAIM: Resource = Resource::namespaced(DRA, "ResourceClaim", "resourceclaims");
const DRA: &str = "resource.k8s.io/v1";
const STORAGE: &str = "storage.k8s.io/v1";

/// Each kind, and where the API server has it.
pub const CLAIM_KINDS: [(ClaimKind, Resource); 9] = [
    (ClaimKind::PersistentVolumeClaim, Resource::namespaced("v1", "PersistentVolumeClaim", "persistentvolumeclaims")),
    (ClaimKind::PersistentVolume, Resource::cluster_scoped("v1", "PersistentVolume", "persistentvolumes")),
    (ClaimKind::StorageClass, Resource::cluster_scoped(STORAGE, "StorageClass", "storageclasses")),
    (ClaimKind::CsiNode, Resource::cluster_scoped(STORAGE, "CSINode", "csinodes")),
    (ClaimKind::VolumeAttachment, Resource::cluster_scoped(STORAGE, "VolumeAttachment", "volumeattachments")),
    (ClaimKind::ResourceClaim, RESOURCE_CLAIM),
    (ClaimKind::ResourceClaimTemplate, Resource::namespaced(DRA, "ResourceClaimTemplate", "resourceclaimtemplates")),
    (ClaimKind::DeviceClass, Resource::cluster_scoped(DRA, "DeviceClass", "deviceclasses")),
    (ClaimKind::ResourceSlice, Resource::cluster_scoped(DRA, "ResourceSlice", "resourceslices")),
];

/// The sources of a pod's volume that go through a claim.
pub(super) const VOLUME_SOURCES: [&str; 2] = ["persistentVolumeClaim", "ephemeral"];

/// An object's metadata, and what the core keeps of it.
pub(super) type Decoded<'a> = serde_json::Result<(Meta<'a>, ClaimObject)>;

/// An entry of a pod's `spec.resourceClaims` or `status.resourceClaimStatuses`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodResourceClaim {
    name: Text,
    resource_claim_name: Option<Text>,
    resource_claim_template_name: Option<Text>,
}

impl PodResourceClaim {
    /// Whether its source is of a sort that is newer than Muster.
    pub(super) fn is_unknown(&self) -> bool {
        self.resource_claim_name.is_none() && self.resource_claim_template_name.is_none()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    claim_name: Text,
}

/// A pod's claims, each once. A template stands for the claim that is to be made from it, until `made` names that.
pub(super) fn of_pod(
    pod: &str,
    volumes: &[Pairs<&RawValue>],
    wanted: &[PodResourceClaim],
    made: &[PodResourceClaim],
) -> Box<[ClaimRef]> {
    let volumes = volumes.iter().filter_map(|volume| {
        let field =
            |name: &str| volume.0.iter().find(|(key, it)| **key == *name && it.get() != "null").map(|(_, it)| it.get());
        if field("ephemeral").is_some() {
            let name: Text = serde_json::from_str(field("name")?).ok()?;
            return Some((ClaimKind::EphemeralVolume, format!("{pod}-{name}").into()));
        }
        let source: VolumeSource = serde_json::from_str(field("persistentVolumeClaim")?).ok()?;
        Some((ClaimKind::PersistentVolumeClaim, source.claim_name))
    });
    let made: Map<&Text, &PodResourceClaim> = made.iter().map(|entry| (&entry.name, entry)).collect();
    let devices = wanted.iter().filter_map(|entry| match (&entry.resource_claim_name, made.get(&entry.name)) {
        (Some(name), _) => Some((ClaimKind::ResourceClaim, name.clone())),
        (None, Some(made)) => Some((ClaimKind::ResourceClaim, made.resource_claim_name.clone()?)),
        (None, None) => Some((ClaimKind::ResourceClaimTemplate, entry.resource_claim_template_name.clone()?)),
    });
    let named = volumes.chain(devices).filter(|(_, name)| !name.is_empty()).map(|(kind, name)| ClaimRef { kind, name });
    let (templates, claims): (Vec<_>, Vec<_>) = named.partition(|it| it.kind == ClaimKind::ResourceClaimTemplate);
    BTreeSet::from_iter(claims).into_iter().chain(templates).collect()
}

/// An object of this kind, by namespace and name.
pub fn claim(kind: ClaimKind, json: &str) -> serde_json::Result<((Text, Text), String, Event)> {
    let (meta, object) = match kind {
        ClaimKind::PersistentVolumeClaim | ClaimKind::EphemeralVolume => volumes::claim(json),
        ClaimKind::PersistentVolume => volumes::volume(json),
        ClaimKind::StorageClass => volumes::class(json),
        ClaimKind::CsiNode => volumes::attach_limits(json),
        ClaimKind::VolumeAttachment => volumes::attachment(json),
        ClaimKind::ResourceClaim => devices::claim(json),
        ClaimKind::ResourceClaimTemplate => devices::template(json),
        ClaimKind::DeviceClass => devices::class(json),
        ClaimKind::ResourceSlice => devices::slice(json),
    }?;
    let key = (meta.namespace.clone(), meta.name.clone());
    Ok((key, meta.resource_version, Event::Claim(meta.namespace, ClaimRef { kind, name: meta.name }, Some(object))))
}

/// What a snapshot keeps of each kind: all that [`claim`] reads, as paths with dots that go through lists.
pub fn claim_fields(kind: ClaimKind) -> &'static str {
    match kind {
        ClaimKind::PersistentVolumeClaim | ClaimKind::EphemeralVolume => {
            "spec.accessModes spec.storageClassName spec.volumeName status.phase"
        }
        ClaimKind::PersistentVolume => {
            "spec.claimRef.namespace spec.claimRef.name spec.storageClassName spec.nodeAffinity spec.csi.driver \
             spec.csi.volumeHandle spec.nfs.readOnly spec.local.fsType spec.hostPath.type spec.awsElasticBlockStore.fsType \
             spec.azureDisk.fsType spec.azureFile.readOnly spec.cinder.fsType spec.gcePersistentDisk.fsType \
             spec.portworxVolume.fsType spec.vsphereVolume.fsType"
        }
        ClaimKind::StorageClass => "provisioner volumeBindingMode allowedTopologies",
        ClaimKind::CsiNode => "spec.drivers.name spec.drivers.allocatable",
        ClaimKind::VolumeAttachment => "spec.attacher spec.nodeName spec.source.persistentVolumeName",
        ClaimKind::ResourceClaim => {
            "spec.devices.requests spec.devices.constraints status.allocation.devices.results \
             status.allocation.nodeSelector status.reservedFor"
        }
        ClaimKind::ResourceClaimTemplate => "spec.spec.devices.requests spec.spec.devices.constraints",
        ClaimKind::DeviceClass => "spec.selectors spec.extendedResourceName",
        ClaimKind::ResourceSlice => "spec",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::decode::pod;

    fn named_by(object: &Value) -> Vec<String> {
        pod(&object.to_string()).unwrap().1.claims.iter().map(ClaimRef::to_string).collect()
    }

    #[test]
    fn a_pod_names_each_claim_once_and_a_template_until_its_claim_is_made() {
        let mut object = json!({"metadata": {"name": "pod"}, "spec": {
            "volumes": [
                {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "b", "persistentVolumeClaim": {"claimName": "data", "readOnly": true}},
                {"name": "c", "ephemeral": {"volumeClaimTemplate": {}}},
                {"name": "d", "persistentVolumeClaim": null},
            ],
            "resourceClaims": [
                {"name": "shared", "resourceClaimName": "link"},
                {"name": "own", "resourceClaimTemplateName": "gpu"},
            ],
        }});
        let named = ["PersistentVolumeClaim data", "PersistentVolumeClaim pod-c", "ResourceClaim link"];
        assert_eq!(named_by(&object), [&named[..], &["ResourceClaimTemplate gpu"]].concat());
        object["status"] = json!({"resourceClaimStatuses": [{"name": "own", "resourceClaimName": "pod-own-x7"}]});
        assert_eq!(named_by(&object), [&named[..], &["ResourceClaim pod-own-x7"]].concat());
    }

    #[test]
    fn the_old_annotation_for_a_class_outranks_the_spec() {
        let annotated = json!({"annotations": {"volume.beta.kubernetes.io/storage-class": "old"}});
        for (metadata, class) in [(annotated, "old"), (json!({}), "new")] {
            let object = json!({"metadata": metadata, "spec": {"storageClassName": "new"}}).to_string();
            let read = [ClaimKind::PersistentVolumeClaim, ClaimKind::PersistentVolume].map(|kind| {
                match claim(kind, &object).unwrap().2 {
                    Event::Claim(.., Some(ClaimObject::VolumeClaim(it))) => it.class,
                    Event::Claim(.., Some(ClaimObject::Volume(it))) => it.class,
                    other => panic!("{other:?}"),
                }
            });
            assert_eq!(read, [Some(class.into()), Some(class.into())]);
        }
    }

    #[test]
    fn a_volume_claim_says_whether_it_is_bound_lost_or_being_deleted() {
        let read = |object: Value| match claim(ClaimKind::PersistentVolumeClaim, &object.to_string()).unwrap().2 {
            Event::Claim(.., Some(ClaimObject::VolumeClaim(it))) => [it.is_bound, it.is_lost, it.terminating],
            other => panic!("{other:?}"),
        };
        let (complete, spec) =
            (json!({"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}), json!({"volumeName": "v"}));
        assert_eq!(read(json!({"metadata": {}, "spec": spec})), [false; 3]);
        assert_eq!(read(json!({"metadata": complete, "spec": spec})), [true, false, false]);
        assert_eq!(read(json!({"metadata": {}, "status": {"phase": "Lost"}})), [false, true, false]);
        assert_eq!(read(json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})), [false, false, true]);
    }
}
