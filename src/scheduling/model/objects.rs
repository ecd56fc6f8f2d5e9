//! Pods, nodes and workloads, as the watches deliver them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{
    Admitted, ClaimRef, Directives, FlavorSet, GangRule, Labels, Phase, PodExit, Resources, Shape, Shared, Stamp,
    Taint, Text, Time,
};
use crate::api::layout::Layout;
use crate::api::owners::{CRON_JOB, OperatorKind, is_owner_kind};
use crate::api::resources::{POD_GANG, POD_GROUP};

/// The least priority of the two built-in classes, `system-cluster-critical` and `system-node-critical`.
pub const SYSTEM_CRITICAL: i32 = 2_000_000_000;

/// The seconds that Kubernetes gives a pod to exit, unless the pod says otherwise.
pub const USUAL_GRACE: u32 = 30;

/// An object's identity. Names are used again; UIDs are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub Text);

impl<T: Into<Text>> From<T> for Uid {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodRef {
    pub namespace: Text,
    pub name: Text,
    pub uid: Uid,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What pods name to join a gang. The PodGroup behind it may come, go and come again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangKey {
    pub namespace: Text,
    pub name: Text,
    /// The API group of the PodGroup. Several projects define that kind.
    pub api: &'static str,
}

impl GangKey {
    /// The `api` of a stand-in, which has no PodGroup and has its pod's name.
    pub const STAND_IN: &str = "pod";

    /// Whether this is the gang of one that waits in line for a pod which binds alone.
    pub fn is_stand_in(&self) -> bool {
        self.api == Self::STAND_IN
    }

    /// The kind of the object behind it.
    pub fn kind(&self) -> &'static str {
        if self.api == POD_GANG.group() { POD_GANG.kind } else { POD_GROUP.kind }
    }

    /// Such as "gang a/b", or for a stand-in "pod a/b-0".
    pub fn title(&self) -> String {
        format!("{} {self}", if self.is_stand_in() { "pod" } else { "gang" })
    }
}

impl fmt::Display for GangKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeInfo {
    pub name: Text,
    pub uid: Uid,
    pub labels: Labels,
    /// Those that keep pods off: `NoSchedule` and `NoExecute`.
    pub taints: Vec<Taint>,
    /// Those with the effect `PreferNoSchedule`.
    pub soft_taints: Vec<Taint>,
    pub allocatable: Resources,
    pub marks: NodeMarks,
}

/// What the ledger knows of a node beyond the node's own object.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMarks {
    pub flavors: FlavorSet,
    /// Why Muster places nothing there for now.
    pub avoided: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodPhase {
    Pending,
    Running,
    Succeeded,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodInfo {
    pub id: PodRef,
    pub created: Time,
    pub labels: Labels,
    pub shape: Shared<Shape>,
    /// Its volume and resource claims. A template is here once for each claim that has yet to be made from it.
    pub claims: Box<[ClaimRef]>,
    pub priority: i32,
    /// Its `preemptionPolicy` is not `Never`.
    pub preempts: bool,
    pub owners: Box<[Owner]>,
    pub declared: Option<Box<Declaration>>,
    pub directives: Option<Shared<Directives>>,
    pub role: Option<Text>,
    /// The size of its gang, where its operator writes that on it.
    pub stated_size: Option<u32>,
    /// In a derived gang, the owner that the gang follows from. The core sets it, and the role with it.
    pub credited_to: Option<Uid>,
    /// Its annotation `muster.dev/user`.
    pub user: Option<Text>,
    /// A hash of its containers' images, without their tags.
    pub image: u64,
    /// Its `terminationGracePeriodSeconds`.
    pub grace: u32,
    pub node: Option<Text>,
    pub nominated: Option<Text>,
    pub phase: PodPhase,
    pub terminating: bool,
    /// When its grace period ends, once it is terminating.
    pub gone_by: Option<Time>,
    /// Why its whole gang is being evicted, from the mark that Muster sets before it deletes any member.
    pub evicted: Option<Text>,
    pub exit: Option<Box<PodExit>>,
    /// It carries Muster's scheduling gate.
    pub gated: bool,
    /// It carries someone else's.
    pub gated_by_others: bool,
    /// Its condition `PodScheduled` is false, and not because of a gate.
    pub unschedulable: bool,
    pub autoscalers: super::AutoscalerMarks,
    pub stamp: Option<Stamp>,
    /// Muster bound it as an ordinary pod, so no label that it is given later puts it in a gang.
    pub bound_ungrouped: bool,
    /// The queue that it was then bound in, or blank for none. Absent if an earlier release bound it.
    pub charged_to: Option<Text>,
}

impl PodInfo {
    /// A pending pod of which nothing more is known.
    pub fn new(id: PodRef, shape: Shared<Shape>) -> Self {
        Self {
            id,
            created: Time::default(),
            labels: Labels::default(),
            shape,
            claims: Box::default(),
            priority: 0,
            preempts: true,
            owners: Box::default(),
            declared: None,
            directives: None,
            role: None,
            stated_size: None,
            credited_to: None,
            user: None,
            image: 0,
            grace: USUAL_GRACE,
            node: None,
            nominated: None,
            phase: PodPhase::Pending,
            terminating: false,
            gone_by: None,
            evicted: None,
            exit: None,
            gated: false,
            gated_by_others: false,
            unschedulable: false,
            autoscalers: Default::default(),
            stamp: None,
            bound_ungrouped: false,
            charged_to: None,
        }
    }

    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    /// Whose pods its success counts toward. All the controllers of a derived gang are one.
    pub fn controller_uid(&self) -> Option<Uid> {
        self.credited_to.clone().or_else(|| self.controller().map(|owner| owner.uid.clone()))
    }

    pub fn admitted(&self) -> Option<&Shared<Admitted>> {
        self.stamp.as_ref()?.admitted.as_ref()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_live(&self) -> bool {
        !self.has_ended() && !self.terminating
    }

    pub fn is_system_critical(&self) -> bool {
        self.priority >= SYSTEM_CRITICAL
    }

    /// Whether a controller keeps it running, so that it never ends. A static pod's controller is its node.
    pub fn is_long_running(&self) -> bool {
        self.is_controlled_by(&["ReplicaSet", "StatefulSet", "DaemonSet", "Node"])
    }

    /// Whether kube-scheduler would rank nodes by its preferences, or spread it from the other replicas.
    pub fn has_preferences(&self) -> bool {
        self.shape.prefers || self.is_controlled_by(&["ReplicaSet", "ReplicationController", "StatefulSet"])
    }

    pub fn is_evictable(&self) -> bool {
        !self.is_system_critical() && !self.is_per_node()
    }

    /// Whether it is a DaemonSet's or a static pod.
    pub fn is_per_node(&self) -> bool {
        self.is_controlled_by(&["DaemonSet", "Node"])
    }

    fn is_controlled_by(&self, kinds: &[&str]) -> bool {
        self.controller().is_some_and(|owner| kinds.contains(&&*owner.kind))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner {
    pub uid: Uid,
    pub api_version: Text,
    pub kind: Text,
    pub name: Text,
    pub controller: bool,
}

impl Owner {
    /// Whether this is a kind of workload that can declare a gang for its pods.
    pub fn can_declare(&self) -> bool {
        self.is_built_in() || self.is_operators()
    }

    pub fn is_built_in(&self) -> bool {
        is_owner_kind(&self.api_version, &self.kind)
    }

    pub fn is_operators(&self) -> bool {
        OperatorKind::find(&self.api_version, &self.kind).is_some()
    }

    pub fn is_pod(&self) -> bool {
        &*self.kind == "Pod" && &*self.api_version == "v1"
    }

    pub fn is_cron_job(&self) -> bool {
        *self.api_version == *CRON_JOB.api_version && *self.kind == *CRON_JOB.kind
    }
}

/// What the labels and annotations of a pod or a workload say about a gang.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    /// The PodGroup's API group and name.
    pub group: Option<(&'static str, Text)>,
    pub min_member: Option<u32>,
    /// For the PodGroup that is made from it. It goes with `min_member`.
    pub layout: Option<Arc<Layout>>,
    pub extras: Extras,
    /// Why it cannot be followed.
    pub fault: Option<Text>,
    /// It is in another project's form.
    pub is_foreign: bool,
    /// The Workload of Kubernetes 1.35, and the pod group in it, that has the quorum.
    pub sized_by: Option<(Text, Text)>,
}

impl Declaration {
    /// Whether a pod's declaration is passed over, because its workload names a gang in Muster's own keys.
    pub fn yields_to(&self, workload: Option<&Self>) -> bool {
        self.is_foreign && workload.is_some_and(|it| !it.is_foreign && (it.group.is_some() || it.fault.is_some()))
    }
}

/// The queue label and the hints, which pass from a declaration to the PodGroup made from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub queue: Option<Text>,
    pub hints: BTreeMap<&'static str, Text>,
}

/// An owner of pods: one of the kinds in [`crate::api::owners`].
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub id: Owner,
    pub controller: Option<Owner>,
    pub declared: Option<Box<Declaration>>,
    /// The most pods that it keeps pending at once, and the setting that says so.
    pub width: Option<(u32, &'static str)>,
    /// A Job's `activeDeadlineSeconds`.
    pub deadline: Option<u32>,
    pub directives: Option<Shared<Directives>>,
    /// It will make its pods again: it has not ended, and is neither suspended, scaled to zero nor being deleted.
    pub is_active: bool,
    /// Its annotation `muster.dev/gang`.
    pub switch: Option<bool>,
    pub rule: Option<Arc<dyn GangRule>>,
    /// `Finished` or `Failed`, once an operator has ended it.
    pub outcome: Option<Phase>,
    pub standstill: Option<Box<super::Standstill>>,
}
