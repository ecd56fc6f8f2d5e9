//! The Queue resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::WrittenQuantity;

/// The type of the condition that is true while gangs can use the queue, and else says why not.
pub const READY: &str = "Ready";

/// The type of the condition that is true while the queue's children are guaranteed more than it has.
pub const OVERPROMISED: &str = "Overpromised";

/// The type of the condition that is true while the queue uses more than one of its limits allows.
pub const OVER_LIMIT: &str = "OverLimit";

/// The type of the condition that is true while the queue names a Flavor that does not exist or is invalid.
pub const FLAVORS_MISSING: &str = "FlavorsMissing";

/// What the queue is promised, what it may not exceed, and who may use it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.dev",
    version = "v1alpha1",
    kind = "Queue",
    status = "QueueStatus",
    derive = "PartialEq",
    doc = "A share of the cluster. A gang joins it with the label muster.dev/queue.",
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".spec.parent"}"#,
    printcolumn = r#"{"name":"Waiting","type":"integer","jsonPath":".status.waitingGangs"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.runningGangs"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Weight","type":"integer","priority":1,"jsonPath":".spec.weight"}"#,
    printcolumn = r#"{"name":"Guaranteed","type":"string","priority":1,"jsonPath":".status.guaranteed"}"#,
    printcolumn = r#"{"name":"Limit","type":"string","priority":1,"jsonPath":".spec.limit"}"#,
    printcolumn = r#"{"name":"Used","type":"string","priority":1,"jsonPath":".status.used"}"#,
    printcolumn = r#"{"name":"OverLimit","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"OverLimit\")].status"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The Queue above this one. What is used here counts there too, and its limit and namespaces apply here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// What the queue can always get, by resource. It is lent while idle, and reclaimed by evicting the borrowers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<BTreeMap<String, WrittenQuantity>>,
    /// The most that the queue and those below it may use, by resource. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<BTreeMap<String, WrittenQuantity>>,
    /// Its share of idle room, against its siblings'. At least 1, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<i32>,
    /// The namespaces whose gangs may use it. Without the field, all may; with an empty list, none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Vec<String>>,
    /// The highest priority that a gang here or below has, whatever class it names. Where it is set, a PodGroup's own
    /// class also counts for evicting, up to this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_priority: Option<i32>,
    /// The declared run time of the gangs here or below that give none, or a longer one. Such as 12h or 7d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_runtime: Option<String>,
    /// Which gang of one priority goes first: Age, or ShortestFirst for the least expected work until a gang has waited
    /// a day. Without it, as in the Queue above, and else Age.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<String>,
    /// What it is guaranteed and limited to on the nodes of each Flavor, by the Flavor's name. The totals apply too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flavors: Option<BTreeMap<String, FlavorQuota>>,
    /// The most that one user may use here and below, by resource. Where the user is not known, the namespace stands in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per_user_limit: Option<BTreeMap<String, WrittenQuantity>>,
    /// Recent use then counts in the order of this queue, of those below it and of their users. Use of this long ago
    /// counts half. Such as 12h or 7d.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage_half_life: Option<String>,
}

/// A queue's quota on the nodes of one Flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorQuota {
    /// What the queue can always get there, by resource.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<BTreeMap<String, WrittenQuantity>>,
    /// The most that it may use there, by resource. A resource that is not named is unlimited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<BTreeMap<String, WrittenQuantity>>,
}

/// Where the queue stands. Every figure includes the queues below it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct QueueStatus {
    /// What its pods request, of those that are bound or have room held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<BTreeMap<String, String>>,
    /// Gangs that wait, for any reason.
    #[serde(default)]
    pub waiting_gangs: i32,
    /// Gangs whose quorum is bound.
    #[serde(default)]
    pub running_gangs: i32,
    /// Pods in no gang that wait.
    #[serde(default)]
    pub waiting_pods: i32,
    /// Pods in no gang that are bound or have room held.
    #[serde(default)]
    pub running_pods: i32,
    /// Members above their gang's quorum that wait.
    #[serde(default)]
    pub waiting_members: i32,
    /// The guarantee in force: its own, or else its children's in sum, and at least the sum over its flavors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<BTreeMap<String, String>>,
    /// By name, each Flavor that it uses or has a quota on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavors: Option<BTreeMap<String, FlavorUse>>,
    /// The ten users with the largest share of the cluster, largest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<Vec<UserUse>>,
    /// How many users use something, listed or not.
    #[serde(default)]
    pub user_count: i32,
    /// Only on the Queue named default: the flags of muster serve that its other commands follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerFlags>,
    /// Ready is false, and says why, while no gang can use the queue. Overpromised is true while its children are
    /// guaranteed more than it has, OverLimit while it uses more than a limit allows, and FlavorsMissing while it names
    /// a Flavor that does not exist.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Vec<Condition>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerFlags {
    /// Whether it has --auto-gangs.
    #[serde(default)]
    pub auto_gangs: bool,
    /// Each --owner-kind.
    #[serde(default)]
    pub owner_kinds: Vec<String>,
}

/// Where a queue stands on the nodes of one Flavor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FlavorUse {
    /// What its pods there request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used: Option<BTreeMap<String, String>>,
    /// The guarantee in force there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guaranteed: Option<BTreeMap<String, String>>,
}

/// What one user uses in a queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserUse {
    /// The user, or namespace:NAME for the pods whose user is not known.
    pub name: String,
    /// What their pods request.
    #[serde(default)]
    pub used: BTreeMap<String, String>,
}
