//! The PodGroup resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::quantity::WrittenQuantity;

/// The type of the condition that is true once the quorum is bound, and else says why not.
pub const SCHEDULED: &str = "Scheduled";
/// The type of a condition on another project's group: it had its quorum, and some of those members are still bound.
pub const MEMBERS_LOST: &str = "MembersLost";

/// The type of the condition that says, while the group is in the queue, why it has an estimated start or none.
pub const START_TIME_KNOWN: &str = "StartTimeKnown";

/// The type of the condition that exists while members above the quorum wait, and says why the first of them does.
pub const MEMBERS_WAITING: &str = "MembersWaiting";

/// The type of the condition that exists while the gang has lost all its members, and is first in line for their places.
pub const RESTARTING: &str = "Restarting";

/// The type of the condition that exists while room is kept for members that come later.
pub const ROOM_KEPT: &str = "RoomKept";

/// The type of the condition that exists while members are on nodes that are unreachable or not ready.
pub const NODES_DOWN: &str = "NodesDown";

/// The quorum, and the terms on which it starts.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "batch.scheduler.tencent.com",
    version = "v1",
    kind = "PodGroup",
    namespaced,
    status = "PodGroupStatus",
    shortname = "pg",
    shortname = "pgs",
    derive = "PartialEq",
    doc = "A group of pods, none of which binds until minMember of them fit.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Min","type":"integer","jsonPath":".spec.minMember"}"#,
    printcolumn = r#"{"name":"Scheduled","type":"integer","jsonPath":".status.scheduled"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Succeeded","type":"integer","jsonPath":".status.succeeded"}"#,
    printcolumn = r#"{"name":"Failed","type":"integer","jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Scheduled\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Scheduled\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupSpec {
    /// How many members must have a place at the same time before any of them binds. At least 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_member: Option<i32>,
    /// How many members of each role the quorum must include. A pod's role is its label muster.dev/role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_role_member: Option<BTreeMap<String, i32>>,
    /// A total for the whole group: at least this much must be free to it before it starts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_resources: Option<BTreeMap<String, WrittenQuantity>>,
    /// The PriorityClass that orders the group in the queue. Without it, the highest priority of its members.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// How long one attempt may take, from holding room to the last bind, as a Go duration. The default is 60s.
    /// On expiry the room is given back and the group tries again later.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_schedule_time: Option<String>,
    /// What happens to the survivors when lost members are not replaced within 30 seconds: Wait, the default, leaves
    /// them running, and Release deletes them so that the group gathers again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_member_loss: Option<String>,
    #[serde(flatten)]
    pub layout: Layout,
}

/// Where the group stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodGroupStatus {
    /// Pending, PreScheduling, Scheduling, Scheduled, Running, Unknown, Finished or Failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// The UIDs of the owners of the oldest member that has any, sorted and joined by commas. It locks nobody out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub occupied_by: Option<String>,
    /// Members that count toward the quorum: bound and neither terminating nor failed, or succeeded.
    #[serde(default)]
    pub scheduled: i32,
    /// Members that are running now.
    #[serde(default)]
    pub running: i32,
    /// Members that have succeeded, deleted ones included.
    #[serde(default)]
    pub succeeded: i32,
    /// Members that have failed, deleted ones included.
    #[serde(default)]
    pub failed: i32,
    /// Members above the quorum that wait in line. Absent if none does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_members: Option<i32>,
    /// Until when room is kept for the members that come later. Absent unless the group is between two stages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room_kept_until: Option<Time>,
    /// When the latest attempt to start the group took its room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_start_time: Option<Time>,
    /// The group's place among those that wait for room, from 1. Beyond the first ten it is approximate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_position: Option<i32>,
    /// When the group's present wait began. Among groups of equal priority, the one that has waited longest goes first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Time>,
    /// When the group is likely to start. Absent when that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_start_time: Option<Time>,
    /// When it starts if all work ahead of it takes as long as the longest of its like runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cautious_start_time: Option<Time>,
    /// Declared if both times rest on declared run times alone, and Learned if on earlier runs too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate_basis: Option<String>,
    /// Successes that still count toward the quorum, by controller. They outlive their pods and a restart of Muster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successes: Option<Vec<Successes>>,
    /// The latest attempt that reached the quorum. A member's annotation muster.dev/attempt names its own attempt, and
    /// one bound by a later attempt is released if that attempt cannot be finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub committed_attempt: Option<i64>,
    /// Members bound by this attempt or an earlier one belong to an earlier run, and are not counted again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_attempt: Option<i64>,
    /// The gang started in room reserved for another, and is evicted if it is still there when that room is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfilled: Option<bool>,
    /// The condition Scheduled is true once the quorum is bound. While it is false, it says why. While the group is in
    /// the queue, StartTimeKnown says why it has an estimatedStartTime or none. MembersWaiting, Restarting,
    /// RoomKept and NodesDown exist only while they are true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Vec<Condition>>,
}

/// The members of one controller that have succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Successes {
    /// The controller's UID. Absent for members without one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
    /// The members' role, if they have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// How many have succeeded.
    pub count: i32,
}
