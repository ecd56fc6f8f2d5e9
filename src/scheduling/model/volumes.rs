//! Persistent volumes and their claims, as the watches deliver them.

use super::{NodeTerm, Shared, Text, Uid};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct VolumeClaim {
    pub terminating: bool,
    pub is_lost: bool,
    /// It is only proposed, so nothing has had the chance to bind it.
    pub is_new: bool,
    /// The pod or workload that controls it.
    pub owner: Option<Uid>,
    pub volume: Option<Text>,
    /// The binding to `volume` is complete.
    pub is_bound: bool,
    pub class: Option<Text>,
    /// Where kube-scheduler has asked for its volume to be made.
    pub selected_node: Option<Text>,
    /// `ReadWriteOncePod`.
    pub is_exclusive: bool,
    /// `ReadWriteMany` or `ReadOnlyMany`.
    pub is_for_many: bool,
}

/// A PersistentVolume.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    /// The namespace and name of the claim that it is bound or promised to.
    pub claim: Option<(Text, Text)>,
    pub class: Option<Text>,
    /// Its node affinity and each of its zone and region labels. A node must match a term of each.
    pub reach: Vec<Shared<Vec<NodeTerm>>>,
    /// The CSI driver that attaches it, and a hash of its handle.
    pub attached_by: Option<(Text, u64)>,
    /// The planner knows all of kube-scheduler's rules for its kind of source.
    pub is_modelled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    /// Absent if its volumes are made by hand.
    pub provisioner: Option<Text>,
    /// `WaitForFirstConsumer`.
    pub waits_for_pod: bool,
    pub allowed_topologies: Option<Shared<Vec<NodeTerm>>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct VolumeAttachment {
    pub uid: Uid,
    pub driver: Text,
    pub node: Text,
    /// Absent for a volume that is written out in its pod.
    pub volume: Option<Text>,
}
