//! Pods, nodes, groups and workloads, as the watches deliver them.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use chrono::TimeDelta;

use super::{Labels, Resources, Shape, Shared, Taint, Text, Time};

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
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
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
    pub priority: i32,
    pub owners: Box<[Owner]>,
    pub declared: Option<Box<Declaration>>,
    pub role: Option<Text>,
    pub node: Option<Text>,
    pub nominated: Option<Text>,
    pub phase: PodPhase,
    pub terminating: bool,
    /// It carries Muster's scheduling gate.
    pub gated: bool,
    /// It carries someone else's.
    pub gated_by_others: bool,
    /// Its condition `PodScheduled` is false, and not because of a gate.
    pub unschedulable: bool,
    pub stamp: Option<Stamp>,
}

impl PodInfo {
    pub fn controller(&self) -> Option<&Owner> {
        self.owners.iter().find(|owner| owner.controller)
    }

    pub fn controller_uid(&self) -> Option<Uid> {
        self.controller().map(|owner| owner.uid.clone())
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn is_live(&self) -> bool {
        !self.has_ended() && !self.terminating
    }

    /// The two built-in classes, `system-cluster-critical` and above.
    pub fn is_system_critical(&self) -> bool {
        self.priority >= 2_000_000_000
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
        matches!(
            (&*self.api_version, &*self.kind),
            ("batch/v1", "Job") | ("apps/v1", "StatefulSet" | "ReplicaSet" | "Deployment")
        )
    }
}

/// Which attempt of which PodGroup bound a pod. The Binding writes it, so it is there exactly when the pod is bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Stamp {
    pub group: Uid,
    /// When the attempt began, in milliseconds since 1970. It rises from one attempt to the next.
    pub attempt: i64,
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.group.0, self.attempt)
    }
}

impl FromStr for Stamp {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (group, attempt) = text.split_once('/').ok_or(())?;
        let attempt = attempt.parse().ok().filter(|attempt| (0..1 << 46).contains(attempt)).ok_or(())?;
        Ok(Self { group: group.into(), attempt })
    }
}

/// What the labels and annotations of a pod or a workload say about a gang.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declaration {
    /// The PodGroup's API group and name.
    pub group: Option<(&'static str, Text)>,
    pub min_member: Option<u32>,
    pub extras: Extras,
    /// Why it cannot be followed.
    pub fault: Option<Text>,
}

/// The queue label and the hints, which pass from a declaration to the PodGroup made from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Extras {
    pub queue: Option<Text>,
    pub hints: BTreeMap<&'static str, Text>,
}

/// A Job, StatefulSet, ReplicaSet or Deployment.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub id: Owner,
    pub controller: Option<Owner>,
    pub declared: Option<Box<Declaration>>,
    /// The most pods that it keeps pending at once, and the setting that says so.
    pub width: Option<(u32, &'static str)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GroupInfo {
    pub key: GangKey,
    pub uid: Uid,
    pub generation: i64,
    pub created: Time,
    /// What the group asks for, or what is wrong with it.
    pub terms: Result<Terms, Text>,
    /// `Finished` or `Failed`, once the workload that Muster runs through this group has ended.
    pub outcome: Option<Phase>,
    /// Present when Muster made the group from annotations.
    pub implicit: Option<GroupDraft>,
    pub stored: Stored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    pub min_member: usize,
    pub min_roles: Vec<(Text, usize)>,
    pub min_resources: Resources,
    pub priority_class: Option<Text>,
    pub max_schedule_time: TimeDelta,
    /// Release the survivors when lost members cannot be replaced.
    pub release_when_broken: bool,
}

impl Terms {
    pub fn quorum_of(min_member: usize) -> Self {
        Self {
            min_member,
            min_roles: Vec::new(),
            min_resources: Resources::default(),
            priority_class: None,
            max_schedule_time: TimeDelta::seconds(60),
            release_when_broken: false,
        }
    }
}

/// The PodGroup that a gang's annotations call for.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupDraft {
    pub min_member: u32,
    /// Sorted. With none, the group goes with its last pod.
    pub owners: Vec<Owner>,
    pub extras: Extras,
}

/// What an earlier process left in a group's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub phase: Option<Phase>,
    pub position: Option<u32>,
    pub bind_refused: bool,
    pub history: History,
}

/// What cannot be worked out again from the pods that still exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// When the latest attempt began.
    pub started: Option<Time>,
    /// The latest attempt that reached the quorum. Members bound by a later one are provisional.
    pub committed: i64,
    /// Members bound by this attempt or an earlier one belong to a run that is over.
    pub closed: i64,
    /// By controller and role.
    pub successes: BTreeMap<(Option<Uid>, Option<Text>), usize>,
    pub failures: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    Pending,
    PreScheduling,
    Scheduling,
    Scheduled,
    Running,
    Unknown,
    Finished,
    Failed,
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Pending,
        Self::PreScheduling,
        Self::Scheduling,
        Self::Scheduled,
        Self::Running,
        Self::Unknown,
        Self::Finished,
        Self::Failed,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::PreScheduling => "PreScheduling",
            Self::Scheduling => "Scheduling",
            Self::Scheduled => "Scheduled",
            Self::Running => "Running",
            Self::Unknown => "Unknown",
            Self::Finished => "Finished",
            Self::Failed => "Failed",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|phase| phase.name() == name)
    }
}
