//! Persistent volumes, their claims and classes, and what is attached where.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::claims::Decoded;
use super::constraints::NodeSelector;
use super::meta::{Meta, or_default};
use crate::api::names::{BETA_STORAGE_CLASS, BIND_COMPLETED, SELECTED_NODE};
use crate::scheduling::model::{
    ClaimObject, NodeTerm, Selector, Shared, StorageClass, Test, Text, Values, Volume, VolumeAttachment, VolumeClaim,
};

/// The labels by which a volume names its zones or its region. Each older one comes with the one that replaced it.
const TOPOLOGY_LABELS: [(&str, Option<&str>); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", Some("topology.kubernetes.io/zone")),
    ("failure-domain.beta.kubernetes.io/region", Some("topology.kubernetes.io/region")),
    ("topology.kubernetes.io/zone", None),
    ("topology.kubernetes.io/region", None),
];

/// The sources that are built into Kubernetes, and the CSI driver whose attach limit each counts against.
const MIGRATED: [(&str, &str); 7] = [
    ("awsElasticBlockStore", "ebs.csi.aws.com"),
    ("azureDisk", "disk.csi.azure.com"),
    ("azureFile", "file.csi.azure.com"),
    ("cinder", "cinder.csi.openstack.org"),
    ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    ("portworxVolume", "pxd.portworx.com"),
    ("vsphereVolume", "csi.vsphere.vmware.com"),
];

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a, Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>"))]
pub(super) struct Object<'a, Spec, Status = IgnoredAny> {
    #[serde(borrow)]
    pub metadata: Meta<'a>,
    #[serde(default, deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(default, deserialize_with = "or_default")]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    #[serde(deserialize_with = "or_default")]
    access_modes: Vec<String>,
    storage_class_name: Option<Text>,
    volume_name: Option<Text>,
}

#[derive(Default, Deserialize)]
struct ClaimStatus {
    phase: Option<String>,
}

fn class_of(meta: &Meta, in_spec: Option<Text>) -> Option<Text> {
    let annotated = meta.annotations.find(BETA_STORAGE_CLASS).map(Text::from);
    annotated.or(in_spec).filter(|name| !name.is_empty())
}

pub fn claim(json: &str) -> Decoded<'_> {
    let Object::<ClaimSpec, ClaimStatus> { metadata: meta, spec, status } = serde_json::from_str(json)?;
    let volume = spec.volume_name.filter(|name| !name.is_empty());
    let claim = VolumeClaim {
        terminating: meta.deletion_timestamp.is_some(),
        is_lost: status.phase.as_deref() == Some("Lost"),
        is_new: status.phase.is_none(),
        owner: meta.owners().find(|owner| owner.controller).map(|owner| owner.uid),
        is_bound: volume.is_some() && meta.annotations.find(BIND_COMPLETED).is_some(),
        volume,
        class: class_of(&meta, spec.storage_class_name),
        selected_node: meta.annotations.get(SELECTED_NODE).map(Text::from),
        is_exclusive: spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"),
        is_for_many: spec.access_modes.iter().any(|mode| mode.ends_with("Many")),
    };
    Ok((meta, ClaimObject::VolumeClaim(Box::new(claim))))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeSpec {
    claim_ref: Option<ClaimReference>,
    storage_class_name: Option<Text>,
    node_affinity: Option<VolumeAffinity>,
    csi: Option<Csi>,
    #[serde(flatten)]
    others: super::constraints::Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimReference {
    namespace: Text,
    name: Text,
}

#[derive(Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Csi {
    driver: Text,
    volume_handle: String,
}

pub fn volume(json: &str) -> Decoded<'_> {
    let Object::<VolumeSpec> { metadata: meta, spec, .. } = serde_json::from_str(json)?;
    let attached_by = |driver: Text, handle: &str| {
        let mut hasher = DefaultHasher::new();
        (&driver, handle).hash(&mut hasher);
        (driver, hasher.finish())
    };
    let migrated = MIGRATED.iter().find(|(source, _)| spec.others.contains_key(*source));
    let affinity = spec.node_affinity.and_then(|affinity| Some(affinity.required?.terms()));
    let zones = TOPOLOGY_LABELS.iter().filter_map(|(key, newer)| Some(zone_terms(key, *newer, meta.labels.get(key)?)));
    let volume = Volume {
        claim: spec.claim_ref.map(|claim| (claim.namespace, claim.name)),
        class: class_of(&meta, spec.storage_class_name),
        reach: affinity.into_iter().chain(zones).map(Shared::new).collect(),
        is_modelled: spec.csi.is_some() || ["nfs", "local", "hostPath"].iter().any(|it| spec.others.contains_key(*it)),
        attached_by: match spec.csi {
            Some(csi) => Some(attached_by(csi.driver, &csi.volume_handle)),
            None => migrated.map(|(_, driver)| attached_by((*driver).into(), &meta.name)),
        },
    };
    Ok((meta, ClaimObject::Volume(Box::new(volume))))
}

/// A node with none of the labels is in every zone, and one with only the newer label is judged by that.
fn zone_terms(key: &str, newer: Option<&str>, zones: &str) -> Vec<NodeTerm> {
    let within = || Test::In(zones.split("__").map(|zone| zone.trim().into()).collect());
    let term = |tests: Vec<(&str, Test)>| NodeTerm {
        labels: Selector(tests.into_iter().map(|(key, test)| (key.into(), test)).collect()),
        name: Vec::new(),
    };
    let mut terms = vec![term(vec![(key, within())]), term(TOPOLOGY_LABELS.map(|(key, _)| (key, Test::Absent)).into())];
    terms.extend(newer.map(|newer| term(vec![(key, Test::Absent), (newer, within())])));
    terms
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Class<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    provisioner: Option<Text>,
    volume_binding_mode: Option<String>,
    #[serde(default, deserialize_with = "or_default")]
    allowed_topologies: Vec<TopologyTerm>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyTerm {
    #[serde(default, deserialize_with = "or_default")]
    match_label_expressions: Vec<TopologyValues>,
}

#[derive(Deserialize)]
struct TopologyValues {
    key: Text,
    values: Vec<Text>,
}

pub fn class(json: &str) -> Decoded<'_> {
    let Class { metadata, provisioner, volume_binding_mode, allowed_topologies } = serde_json::from_str(json)?;
    let term = |term: TopologyTerm| {
        let tests = term.match_label_expressions.into_iter().map(|it| (it.key, Test::In(Values::from(it.values))));
        NodeTerm { labels: Selector(tests.collect()), name: Vec::new() }
    };
    let terms: Vec<NodeTerm> = allowed_topologies.into_iter().map(term).collect();
    let class = StorageClass {
        provisioner: provisioner.filter(|name| **name != *"kubernetes.io/no-provisioner"),
        waits_for_pod: volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
        allowed_topologies: (!terms.is_empty()).then(|| Shared::new(terms)),
    };
    Ok((metadata, ClaimObject::StorageClass(Box::new(class))))
}

#[derive(Default, Deserialize)]
struct CsiNodeSpec {
    #[serde(default, deserialize_with = "or_default")]
    drivers: Vec<Driver>,
}

#[derive(Deserialize)]
struct Driver {
    name: Text,
    allocatable: Option<Allocatable>,
}

#[derive(Deserialize)]
struct Allocatable {
    count: Option<usize>,
}

pub fn attach_limits(json: &str) -> Decoded<'_> {
    let Object::<CsiNodeSpec> { metadata, spec, .. } = serde_json::from_str(json)?;
    let limits = spec.drivers.into_iter().filter_map(|driver| Some((driver.name, driver.allocatable?.count?)));
    Ok((metadata, ClaimObject::AttachLimits(limits.collect())))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AttachmentSpec {
    attacher: Text,
    node_name: Text,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Text>,
}

pub fn attachment(json: &str) -> Decoded<'_> {
    let Object::<AttachmentSpec> { metadata, spec, .. } = serde_json::from_str(json)?;
    let (uid, volume) = (metadata.uid.clone().into(), spec.source.persistent_volume_name);
    let attachment = VolumeAttachment { uid, driver: spec.attacher, node: spec.node_name, volume };
    Ok((metadata, ClaimObject::VolumeAttachment(Box::new(attachment))))
}
