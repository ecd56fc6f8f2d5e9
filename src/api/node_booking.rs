//! The NodeBooking resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which nodes are set aside, when, and for whom.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.dev",
    version = "v1alpha1",
    kind = "NodeBooking",
    status = "NodeBookingStatus",
    derive = "PartialEq",
    doc = "Nodes that are set aside for a time. Only work that is expected to end before then starts on them.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Start","type":"string","jsonPath":".spec.start"}"#,
    printcolumn = r#"{"name":"End","type":"string","jsonPath":".spec.end"}"#,
    printcolumn = r#"{"name":"Queue","type":"string","jsonPath":".spec.queue"}"#,
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Still running","type":"integer","jsonPath":".status.stillRunningCount"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NodeBookingSpec {
    /// The labels that the nodes have. An empty map selects every node.
    pub node_selector: BTreeMap<String, String>,
    #[schemars(with = "Time")]
    pub start: DateTime<Utc>,
    #[schemars(with = "Time")]
    pub end: DateTime<Utc>,
    /// The Queue whose gangs, and those of the queues below it, may use the nodes. Without it nobody's may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
}

/// Where the booking stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeBookingStatus {
    /// Upcoming, Active, Ended or Invalid.
    pub phase: String,
    /// Why it is invalid, or does not do what it seems to.
    pub message: String,
    pub observed_generation: i64,
    /// How many nodes it selects.
    pub nodes: i32,
    /// How many gangs and other pods are expected to be on those nodes at the start, or are there now that it has
    /// started. None is evicted.
    pub still_running_count: i32,
    /// The first hundred of those.
    pub still_running: Vec<StillRunning>,
}

/// A gang, or a pod that is in none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StillRunning {
    /// PodGroup or Pod.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// When its declared time is up, or else the longest like run would have ended. Absent if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub expected_end_time: Option<DateTime<Utc>>,
}
