//! The Hyperqueue resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::quantity::WrittenQuantity;
use super::template::Resources;

pub const DEFAULT_IMAGE: &str = "ubuntu";

/// The cluster, and the command to run on it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flux-framework.org",
    version = "v1alpha1",
    kind = "Hyperqueue",
    namespaced,
    status = "HyperqueueStatus",
    doc = "A HyperQueue server and its workers, run as a gang.",
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Size","type":"integer","jsonPath":".spec.size"}"#,
    printcolumn = r#"{"name":"Running","type":"integer","jsonPath":".status.running"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct HyperqueueSpec {
    /// Pods in total: one server and size - 1 workers.
    pub size: i32,
    /// The server's pod.
    pub server: Node,
    /// The workers' pods. If it gives nothing but a port, they are like the server's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<Node>,
    /// The headless Service that names the pods. The default is hq-service. Hyperqueues may share one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub service_name: String,
    /// How server.command is submitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// The release to download into an image that has no hq.
    #[serde(default = "default_version")]
    pub hyperqueue_version: String,
    /// Run in every pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<Commands>,
    /// Keeps the cluster running after the command has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interactive: bool,
    /// The Hyperqueue fails this long after status.startTime. Time in the queue counts.
    #[serde(default = "default_deadline")]
    pub deadline_seconds: i64,
    /// Each pod's request and limit, for resources that its own entry does not name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, WrittenQuantity>,
}

pub fn default_version() -> String {
    "0.16.0".to_owned()
}

pub fn default_deadline() -> i64 {
    31_500_000
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// The job's name in hq. The default is hq-job.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// How many whole workers the task holds. With 0, the default, it is an ordinary task on one worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes: Option<i64>,
    /// Where the task's output goes. The server prints it afterwards.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub log: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Commands {
    /// Shell text that runs before hq starts. A failure is logged and ignored.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub init: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    /// The image, which needs bash. The default is ubuntu.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
    /// A port that the server listens on: under server for clients (6789), under worker for workers (1234).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<i32>,
    /// The command to submit, split on white space and glob-expanded. Ignored under worker.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub command: String,
    /// Run after spec.commands.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<Commands>,
    /// The container's resources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
    /// Environment variables.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    /// TCP ports to declare on the container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<i32>,
    /// The working directory. The command runs in the server's, so that path must exist on the workers too.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub working_dir: String,
    /// Pulls the image even if the node has it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pull_always: bool,
    /// The Secret to pull the image with.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub pull_secret: String,
    /// Volumes to mount, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub existing_volumes: BTreeMap<String, ExistingVolume>,
}

/// The source is the Secret if one is named, else the ConfigMap, else the claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExistingVolume {
    /// Where to mount it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// A PersistentVolumeClaim.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub claim_name: String,
    /// A Secret.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
    /// A ConfigMap.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub config_map_name: String,
    /// From a key of the Secret or ConfigMap to a file's path. Without it, every key is a file.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<String, String>,
    /// Mounts it read-only.
    #[serde(default)]
    pub read_only: bool,
}

/// Where the Hyperqueue stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HyperqueueStatus {
    /// Invalid, Pending, Running, Succeeded or Failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub phase: String,
    /// Pods that wait for a node or are starting.
    #[serde(default)]
    pub pending: i32,
    /// Pods that are running, the server included.
    #[serde(default)]
    pub running: i32,
    /// Pods that have failed. Preemption and node loss do not count.
    #[serde(default)]
    pub failures: i32,
    /// How often the Hyperqueue has gone back to the queue.
    #[serde(default)]
    pub requeues: i32,
    /// When Muster accepted the Hyperqueue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When it succeeded or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Accepted, Scheduled, and at the end Succeeded or Failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}
