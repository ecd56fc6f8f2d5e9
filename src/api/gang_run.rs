//! The GangRun resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What ran, for whom, where, when, and how it ended.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.dev",
    version = "v1alpha1",
    kind = "GangRun",
    namespaced,
    derive = "PartialEq",
    doc = "The record of one run of a gang that has ended. Muster writes it, and it outlives the workload.",
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".spec.podGroup"}"#,
    printcolumn = r#"{"name":"User","type":"string","jsonPath":".spec.user"}"#,
    printcolumn = r#"{"name":"Queue","type":"string","jsonPath":".spec.queue"}"#,
    printcolumn = r#"{"name":"Members","type":"integer","jsonPath":".spec.members"}"#,
    printcolumn = r#"{"name":"Outcome","type":"string","jsonPath":".spec.outcome"}"#,
    printcolumn = r#"{"name":"Ended","type":"date","jsonPath":".spec.endTime"}"#,
    printcolumn = r#"{"name":"Cause","type":"string","priority":1,"jsonPath":".spec.cause"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GangRunSpec {
    /// The name of the gang's PodGroup.
    pub pod_group: String,
    /// What owned its pods. Absent for bare pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workload: Option<WorkloadName>,
    /// Who submitted it, from the annotation muster.dev/user. Absent if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub queue: String,
    #[serde(default)]
    pub priority: i32,
    /// Its quorum.
    pub min_member: i32,
    /// The most members that were bound at one time.
    pub members: i32,
    /// What those members requested together.
    pub resources: BTreeMap<String, String>,
    /// What it requested over its whole run, in CPUs, bytes or devices times hours. Absent if that is within 1% of
    /// resources times its length.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resource_hours: BTreeMap<String, f64>,
    /// The most that one member requested of each resource.
    pub member_resources: BTreeMap<String, String>,
    /// The node selector of its members, if they all had the same.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The nodes that it ran on, or the first of very many.
    pub nodes: Vec<String>,
    /// When its wait began.
    #[schemars(with = "MicroTime")]
    pub submit_time: DateTime<Utc>,
    #[schemars(with = "MicroTime")]
    pub start_time: DateTime<Utc>,
    #[schemars(with = "MicroTime")]
    pub end_time: DateTime<Utc>,
    /// Muster was not running when it ended, and endTime is the last time at which it is known to have run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub end_time_estimated: bool,
    /// Its declared run time, as a Go duration.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_runtime: Option<String>,
    /// Succeeded, Failed, Evicted, Released or Deleted.
    pub outcome: String,
    /// Why it ended so, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The gang or pod that it was evicted for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evicted_by: Option<String>,
    /// The workload's name without what differs from run to run. Runs that share it are taken to be alike.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub stem: String,
    /// A hash of its members' images, in hexadecimal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image_hash: String,
}

/// A workload in the record's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WorkloadName {
    pub kind: String,
    pub name: String,
}

pub const SUCCEEDED: &str = "Succeeded";
pub const FAILED: &str = "Failed";
pub const EVICTED: &str = "Evicted";
pub const RELEASED: &str = "Released";
pub const DELETED: &str = "Deleted";
pub const OUTCOMES: [&str; 5] = [SUCCEEDED, FAILED, EVICTED, RELEASED, DELETED];
