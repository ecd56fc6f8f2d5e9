//! The claims that a pod names, the objects that decide what they mean, and what they then add to its shape.

use std::fmt;

use super::{
    ClaimSpec, DeviceClass, DeviceUse, NodeTerm, ResourceClaim, ResourceSlice, Shared, StorageClass, Text, Uid, Volume,
    VolumeAttachment, VolumeClaim,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ClaimKind {
    PersistentVolumeClaim,
    /// The PersistentVolumeClaim that Kubernetes makes for a pod's `ephemeral` volume. Only pods name this kind.
    EphemeralVolume,
    ResourceClaim,
    /// A pod names one until its claim has been made.
    ResourceClaimTemplate,
    PersistentVolume,
    StorageClass,
    CsiNode,
    VolumeAttachment,
    DeviceClass,
    ResourceSlice,
}

/// Without every object of these kinds, such claims are left to kube-scheduler.
pub const VOLUME_KINDS: [ClaimKind; 5] = [
    ClaimKind::PersistentVolumeClaim,
    ClaimKind::PersistentVolume,
    ClaimKind::StorageClass,
    ClaimKind::CsiNode,
    ClaimKind::VolumeAttachment,
];
pub const DEVICE_KINDS: [ClaimKind; 4] =
    [ClaimKind::ResourceClaim, ClaimKind::ResourceClaimTemplate, ClaimKind::DeviceClass, ClaimKind::ResourceSlice];

/// An object of such a kind, within some namespace if the kind has them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClaimRef {
    pub kind: ClaimKind,
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimObject {
    VolumeClaim(Box<VolumeClaim>),
    Volume(Box<Volume>),
    StorageClass(Box<StorageClass>),
    /// A CSINode: how many volumes each driver can attach there.
    AttachLimits(Vec<(Text, usize)>),
    VolumeAttachment(Box<VolumeAttachment>),
    ResourceClaim(Box<ResourceClaim>),
    Template(Shared<ClaimSpec>),
    DeviceClass(Box<DeviceClass>),
    Slice(Box<ResourceSlice>),
}

/// Why a pod cannot use a claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    Missing,
    Terminating,
    /// Its volume has gone.
    Lost,
    /// It has no volume, and does not wait for a pod to get one.
    Unbound,
    /// It is `ReadWriteOncePod`, and another pod's.
    InUse,
    /// It should have been made for this pod, and belongs to something else.
    NotOwned,
    /// Kubernetes has yet to make it.
    Unmade,
    /// Its selectors have yet to be matched against the devices.
    Unmatched,
    /// It takes the pod past the limit on requests.
    TooLarge,
}

/// The nodes from which a volume or an allocated device can be reached: any one term must match.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClaimTerms {
    pub of_volume: bool,
    pub terms: Shared<Vec<NodeTerm>>,
}

/// What a pod's claims use up on a node, beyond what its requests say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Claimed {
    /// Only for drivers that have an attach limit on some node.
    pub attachments: Vec<Attachment>,
    pub devices: Vec<DeviceClaim>,
    /// It has a `ReadWriteOncePod` claim.
    pub is_exclusive: bool,
}

/// One volume, against its driver's attach limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attachment {
    /// Absent while the watches have yet to show the claim or its volume. It then counts against every driver.
    pub driver: Option<Text>,
    /// Identifies a volume that several pods may mount. Others have none, so that their pods have equal shapes.
    pub shared: Option<u64>,
    /// Only a VolumeAttachment shows it.
    pub is_leftover: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DeviceClaim {
    /// Identifies a claim that several pods name. It counts once.
    pub shared: Option<Uid>,
    pub devices: DeviceUse,
}

impl ClaimObject {
    /// For the kinds that can be left over on a node.
    pub fn uid(&self) -> Option<&Uid> {
        match self {
            Self::ResourceClaim(claim) => Some(&claim.uid),
            Self::VolumeAttachment(attachment) => Some(&attachment.uid),
            _ => None,
        }
    }
}

impl Claimed {
    /// Whether some devices have yet to be allocated.
    pub fn has_requests(&self) -> bool {
        self.devices.iter().any(|claim| matches!(claim.devices, DeviceUse::Requested(_)))
    }

    /// The shared claims that are not allocated yet, and that will tie their pods to one node.
    pub fn ties(&self) -> impl Iterator<Item = &Uid> {
        let is_local = |claim: &&DeviceClaim| match &claim.devices {
            DeviceUse::Requested(wanted) => wanted.alternatives().any(|it| !it.is_pooled),
            DeviceUse::Allocated { .. } => false,
        };
        self.devices.iter().filter(is_local).filter_map(|claim| claim.shared.as_ref())
    }
}

impl fmt::Display for ClaimRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ClaimKind::EphemeralVolume => write!(f, "PersistentVolumeClaim {}", self.name),
            kind => write!(f, "{kind:?} {}", self.name),
        }
    }
}

impl fmt::Display for ClaimState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "does not exist",
            Self::Terminating => "is being deleted",
            Self::Lost => "has lost its volume",
            Self::Unbound => "is not bound to a volume",
            Self::InUse => "is ReadWriteOncePod and has another user",
            Self::NotOwned => "was not made for that pod",
            Self::Unmade => "Kubernetes has yet to make a claim from",
            Self::TooLarge => "takes the pod past Muster's limit on device requests",
            Self::Unmatched => "has selectors that are still being matched against the devices",
        })
    }
}
