//! What passes between Muster and node autoscalers: requests for nodes, and marks on pods and nodes.

use std::sync::Arc;

use super::{GangKey, PodInfo, PodRef, Text, Time, Uid};

/// A ProvisioningRequest that Muster has made.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeRequest {
    pub uid: Uid,
    /// The PodGroup that owns it.
    pub group: Option<Uid>,
    pub class: Text,
    pub terms: RequestTerms,
    pub created: Time,
    pub state: RequestState,
}

/// What a request records of how it came to be, so that a later process goes on from there.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestTerms {
    /// One more than the requests that have ended in a row before it.
    pub attempt: u32,
    /// Changes when the gang needs other nodes.
    pub digest: Text,
    /// The Flavors whose quota the nodes count against.
    pub flavors: Vec<Text>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestState {
    /// With what the autoscaler has said, if it has tried. `is_not_found` says that it knows of no such nodes.
    Pending { note: Option<Text>, is_not_found: bool },
    /// The nodes may not exist yet.
    Provisioned(Time),
    /// `how` follows the request's name in a sentence.
    Ended { at: Time, how: Text },
}

impl RequestState {
    pub const NAMES: [&str; 3] = ["pending", "provisioned", "ended"];

    pub fn name(&self) -> &'static str {
        Self::NAMES[match self {
            Self::Pending { .. } => 0,
            Self::Provisioned(_) => 1,
            Self::Ended { .. } => 2,
        }]
    }
}

/// A request that should exist.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestDraft {
    pub gang: GangKey,
    pub group: Uid,
    pub name: Text,
    pub terms: RequestTerms,
    pub pod_sets: Vec<PodSet>,
    /// A node label that all the nodes must have one value of.
    pub domain: Option<Text>,
}

/// Like members.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    pub sample: Arc<PodInfo>,
    pub count: usize,
    /// They all name the same claims as the sample.
    pub shares_claims: bool,
    /// They all have the sample's pod affinity and anti-affinity.
    pub shares_affinity: bool,
    /// What their nodes must have beside what the pods select.
    pub node_labels: Vec<(Text, Text)>,
}

/// Who has put an autoscaler's annotation on an object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mark {
    #[default]
    Absent,
    Ours,
    /// Somebody else has set it, or has changed Muster's.
    Theirs,
    /// Somebody has taken Muster's off.
    Removed,
}

/// One for each of [`crate::api::autoscalers::Marks`].
pub type MarkSet = [Mark; 2];

/// What the condition `PodScheduled` tells autoscalers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signal {
    /// The pod is bound or gated, or has not been tried.
    #[default]
    None,
    /// They add nodes for it.
    Unschedulable,
    /// Muster has replaced that reason.
    Hidden,
    /// kube-scheduler has met an error, and tries again by itself.
    Retrying,
}

/// What autoscalers read on a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AutoscalerMarks {
    pub marks: MarkSet,
    pub signal: Signal,
    /// The request that Muster has said that it consumes.
    pub request: Option<Text>,
    /// It consumes a request that is somebody else's.
    pub has_foreign_request: bool,
}

/// What is to change on a pod. Each part is absent if it is right already.
#[derive(Clone, Debug, PartialEq)]
pub struct PodEdit {
    pub pod: PodRef,
    /// The marks as they are, and whether Muster's should be there.
    pub marks: Option<(MarkSet, bool)>,
    pub request: Option<Option<Text>>,
    pub is_hidden: Option<bool>,
    /// It must tolerate the nodes of GKE's queued class.
    pub needs_toleration: bool,
}
