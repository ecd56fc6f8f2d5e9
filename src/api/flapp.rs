//! The FLApp resource of Fedlearner. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::template::{PodTemplate, Resources};

/// This party's share of the job, and how to reach the other parties.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fedlearner.k8s.io",
    version = "v1alpha1",
    kind = "FLApp",
    plural = "flapps",
    namespaced,
    status = "FLAppStatus",
    doc = "One party's side of a federated learning job, run as a gang.",
    annotation("api-approved.kubernetes.io", "unapproved, the group name is Fedlearner's"),
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.appState"}"#,
    printcolumn = r#"{"name":"Start","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"End","type":"date","jsonPath":".status.completionTime"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FLAppSpec {
    /// Leader, Follower, or Follower and a number.
    #[schemars(regex(pattern = r"(^Leader$)|(^Follower\d*$)"))]
    pub role: String,
    /// The other parties, by role.
    pub peer_specs: BTreeMap<String, PeerSpec>,
    /// The replicas, by type: Master, Worker, PS or Chief. The app is complete when every Worker has succeeded.
    pub fl_replica_specs: BTreeMap<String, ReplicaSpec>,
    /// How many pod failures the app survives. The default is 5. Preemption and node loss do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backoff_limit: Option<i32>,
    /// None keeps pods, Services, ConfigMaps and the Ingress when the app ends. The default, All, deletes them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clean_pod_policy: Option<String>,
    /// The app fails this long after status.startTime. Time in the queue counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_deadline_seconds: Option<i64>,
    /// The app is deleted this long after status.completionTime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ttl_seconds_after_finished: Option<i32>,
    /// The Ingress through which peers reach paired replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ingress_spec: Option<IngressSpec>,
}

/// Another party's pairing service.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PeerSpec {
    /// Its address, as host:port.
    #[serde(rename = "peerURL")]
    pub peer_url: String,
    /// The HTTP/2 authority to send in place of the address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub authority: String,
    /// gRPC metadata to send with every call.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extra_headers: BTreeMap<String, String>,
}

/// The replicas of one type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaSpec {
    /// Whether each replica is paired with one of a peer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<bool>,
    /// How many. The default is 1 if the type is paired, else 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// Always, OnFailure (the default), Never, or ExitCode: 1 to 127 fail the app, 128 to 255 are retried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<String>,
    /// The pod. Its main container is the one named tensorflow, else the first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<PodTemplate>,
    /// Replaces the main container's resources at index 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chief_resources: Option<Resources>,
}

/// An empty field takes the value of the matching flag of `muster serve`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IngressSpec {
    /// Appended to a replica's id to make its host name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub extra_host_suffix: String,
    /// The TLS Secret.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
    /// The Secret that verifies clients, as name or namespace/name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub client_auth_secret_name: String,
    /// The ingress class.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ingress_class_name: String,
}

/// Where the app stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FLAppStatus {
    /// FLStateNew, then Bootstrapped, SyncSent, Running and Complete; or Failing, ShutDown and Failed.
    #[serde(default)]
    #[schemars(with = "String")]
    pub app_state: AppState,
    /// Pairing and pods, by replica type.
    #[serde(default)]
    pub fl_replica_status: BTreeMap<String, ReplicaStatus>,
    /// When the app became Complete or Failed.
    pub completion_time: Option<Time>,
    /// When Muster accepted the app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// Pod failures counted against backoffLimit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failures: Option<i32>,
    /// How often the app has gone back to the queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeues: Option<i32>,
    /// The role of the peer that shut the app down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shut_down_by: Option<String>,
    /// Accepted, Scheduled, Paired, and at the end Succeeded or Failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum AppState {
    #[serde(rename = "FLStateBootstrapped")]
    Bootstrapped,
    #[serde(rename = "FLStateSyncSent")]
    SyncSent,
    #[serde(rename = "FLStateRunning")]
    Running,
    #[serde(rename = "FLStateComplete")]
    Complete,
    #[serde(rename = "FLStateFailing")]
    Failing,
    #[serde(rename = "FLStateShutDown")]
    ShutDown,
    #[serde(rename = "FLStateFailed")]
    Failed,
    #[default]
    #[serde(rename = "FLStateNew", other)]
    New,
}

/// A set in Fedlearner's form: an object whose values are empty objects.
pub type Set = BTreeMap<String, Empty>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Empty {}

pub fn set(members: impl IntoIterator<Item = String>) -> Set {
    members.into_iter().map(|member| (member, Empty {})).collect()
}

/// The state of one replica type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReplicaStatus {
    /// The ids of the replicas whose Services exist.
    pub local: Set,
    /// The ids of the peers' replicas.
    pub remote: Set,
    /// From local id to remote id.
    pub mapping: BTreeMap<String, String>,
    /// The pods that are running.
    pub active: Set,
    /// The pods that have succeeded.
    pub succeeded: Set,
    /// The pods that have failed.
    pub failed: Set,
}
