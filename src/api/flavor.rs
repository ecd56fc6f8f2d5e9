//! The Flavor resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The type of the condition that is true while the spec is valid.
pub const READY: &str = "Ready";

/// The type of the condition that is true while another Flavor has some of its nodes.
pub const OVERLAPPING: &str = "Overlapping";

/// Which nodes are of this flavor.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.dev",
    version = "v1alpha1",
    kind = "Flavor",
    status = "FlavorStatus",
    derive = "PartialEq",
    doc = "A set of nodes, such as one GPU model or spot. A Queue can have a guarantee and a limit for each.",
    printcolumn = r#"{"name":"Nodes","type":"integer","jsonPath":".status.nodes"}"#,
    printcolumn = r#"{"name":"Status","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Overlapping","type":"string","jsonPath":".status.conditions[?(@.type==\"Overlapping\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Labels","type":"string","priority":1,"jsonPath":".spec.nodeLabels"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct FlavorSpec {
    /// The labels that its nodes have. Without any, it has every node.
    #[serde(default)]
    pub node_labels: BTreeMap<String, String>,
}

/// Where the flavor stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FlavorStatus {
    /// How many nodes it selects.
    #[serde(default)]
    pub nodes: i32,
    /// What those nodes have in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocatable: Option<BTreeMap<String, String>>,
    /// Ready is false, and says why, while the spec is invalid. Overlapping is true while another Flavor has some of
    /// its nodes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Vec<Condition>>,
}
