//! PodGroups: what they ask for, and what is stored in their status.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;

use super::referents::Level;
use super::{Ending, Extras, GangKey, LaterMembers, Owner, Parts, Resources, Shared, Text, Time, Uid};
use crate::api::layout::Layout;

#[derive(Clone, Debug, PartialEq)]
pub struct GroupInfo {
    pub key: GangKey,
    pub uid: Uid,
    pub generation: i64,
    pub created: Time,
    /// What the group asks for, or what is wrong with it.
    pub spec: Result<GangSpec, Text>,
    /// Present once the workload that Muster runs through this group has ended.
    pub outcome: Option<Ending>,
    /// Present when Muster made the group from annotations.
    pub implicit: Option<GroupDraft>,
    /// As [`super::Directives::ignored`].
    pub ignored: Vec<Text>,
    pub stored: Stored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GangSpec {
    pub min_member: usize,
    pub min_roles: Vec<(Text, usize)>,
    pub parts: Option<Shared<Parts>>,
    /// They are among `min_member`.
    pub later_members: Vec<LaterMembers>,
    /// How long room is kept for them after a stage has been bound.
    pub later_members_timeout: TimeDelta,
    pub min_resources: Resources,
    pub priority_class: Option<Text>,
    pub max_schedule_time: TimeDelta,
    /// Release the survivors when lost members cannot be replaced.
    pub release_when_broken: bool,
    /// The PodGroup itself has `muster.dev/hold`.
    pub is_held: bool,
    /// Absent for the default queue.
    pub queue: Option<Text>,
    /// The queue was named in Kueue's or Volcano's way, so one that does not exist counts as none.
    pub queue_is_optional: bool,
    pub max_runtime: Option<TimeDelta>,
    /// With no `max_runtime`, it may still use reserved room, and is evicted when that room is needed.
    pub runs_in_gaps: bool,
    pub topology: Topology,
    /// The keys of its topologies that stand for another project's levels. The core replaces them as the group comes in.
    pub levels: Vec<Level>,
}

/// Node label keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Topology {
    /// Every member goes to nodes with one value of this.
    pub required: Option<Text>,
    /// The gang uses as few values of each as it can, the first mattering most.
    pub preferred: Vec<Text>,
    /// The gang uses at most so many values of each, and no node that lacks one.
    pub caps: Vec<(Text, usize)>,
}

impl GangSpec {
    pub fn quorum_of(min_member: usize) -> Self {
        Self {
            min_member,
            min_roles: Vec::new(),
            parts: None,
            later_members: Vec::new(),
            later_members_timeout: TimeDelta::minutes(15),
            min_resources: Resources::default(),
            priority_class: None,
            max_schedule_time: TimeDelta::seconds(60),
            release_when_broken: false,
            is_held: false,
            queue: None,
            queue_is_optional: false,
            max_runtime: None,
            runs_in_gaps: false,
            topology: Topology::default(),
            levels: Vec::new(),
        }
    }

    /// `replace` is given each key and whether it is required. `None` removes the key.
    pub fn replace_topology_keys(&mut self, mut replace: impl FnMut(&Text, bool) -> Option<Text>) {
        let topology = &mut self.topology;
        topology.required = topology.required.take().and_then(|key| replace(&key, true));
        topology.preferred = topology.preferred.iter().filter_map(|key| replace(key, false)).collect();
        self.parts = self.parts.take().map(|parts| {
            Shared::new(parts.edited(|part| {
                part.required = part.required.iter().filter_map(|key| replace(key, true)).collect();
                part.preferred = part.preferred.iter().filter_map(|key| replace(key, false)).collect();
            }))
        });
    }
}

/// The PodGroup that a gang's annotations call for.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupDraft {
    pub min_member: u32,
    pub layout: Option<Arc<Layout>>,
    /// Sorted. With none, the group goes with its last pod.
    pub owners: Vec<Owner>,
    pub extras: Extras,
}

/// What an earlier process left in a group's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub phase: Option<Phase>,
    pub position: Option<u32>,
    pub estimate: Option<Start>,
    pub waiting_since: Option<Time>,
    pub bind_refused: bool,
    pub history: History,
}

/// When a waiting gang is expected to start.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Start {
    pub likely: Time,
    /// If all work ahead of it takes as long as the longest of its like runs.
    pub cautious: Time,
    /// It rests on some run time that nobody has declared.
    pub is_learned: bool,
}

impl Start {
    pub const LEARNED: &str = "Learned";

    pub fn declared(time: Time) -> Self {
        Self { likely: time, cautious: time, is_learned: false }
    }

    pub fn basis(self) -> &'static str {
        if self.is_learned { Self::LEARNED } else { "Declared" }
    }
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
    /// It started in room that was reserved for another gang, on condition that it leaves in time.
    pub backfilled: bool,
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
