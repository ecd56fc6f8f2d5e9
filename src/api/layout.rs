//! The fields of a PodGroup's spec that say how a gang is made up. Doc comments here are what `kubectl explain` shows.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::template::PodTemplate;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// Sets of members that have a minimum or a topology of their own. They form a tree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<Part>,
    /// How many of the parts without a parent must be whole. The default is all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_parts: Option<i32>,
    /// Members that are created only once others are bound or ready. They count toward minMember, and room is kept
    /// for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_members: Vec<LaterMembers>,
}

impl Layout {
    /// For a quorum below the gang's size, which any of its members make. The parts keep their topology.
    pub fn without_minimums(&self) -> Self {
        let mut parts = self.parts.clone();
        for part in &mut parts {
            match part.replica_keys.is_empty() {
                true => part.min_member = part.min_member.map(|_| 0),
                false => part.min_replicas = Some(0),
            }
        }
        Self { parts, later_members: Vec::new(), ..self.clone() }
    }
}

/// Some of a gang's members.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Part {
    /// Unique in the group. The annotation muster.dev/role-topology refers to it.
    pub name: String,
    /// The part that it lies within.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<String>,
    /// The labels of its members. Without any, they are the members of its children, or else those whose role is its name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Only labels pick its members, even if it lists none. Other projects' groups need this; a PodGroup has no field for it.
    #[serde(skip)]
    pub matches_any_role: bool,
    /// Keys of pod labels. Members that agree on all of them are one replica of the part, and the minimums and the
    /// topology hold for each replica. A pod that lacks one is not in the part. Without any, the part is one replica.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replica_keys: Vec<String>,
    /// How many members make a replica whole. The default is 1, or 0 for a part with children.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_member: Option<i32>,
    /// How many of its children must be whole. The default is all of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_parts: Option<i32>,
    /// How many replicas must be whole. The default is 1. The others are optional: each starts whole and is evicted whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_replicas: Option<i32>,
    /// The key of a node label. Each replica goes to nodes with one value of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub require_topology: Option<String>,
    /// Each replica shares its value of requireTopology with no other exclusive replica of the gang, of any part.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclusive: bool,
    /// Keys of node labels. Each replica uses as few values of each as it can, the first mattering most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prefer_topology: Vec<String>,
}

/// Like members, of which some are created late.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LaterMembers {
    /// What messages call them, such as workers.
    pub name: String,
    /// The labels that they have, and that no other member has.
    pub match_labels: BTreeMap<String, String>,
    /// How many the gang needs in each replica, those that exist included.
    pub count: i32,
    /// How many in each replica must exist before the gang starts. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_created: Option<i32>,
    /// The key of a pod label that numbers the replicas from 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica_key: Option<String>,
    /// How many replicas there are. The default is 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// What those that do not exist yet are planned from. They also get matchLabels, and replicaKey.
    pub template: PodTemplate,
}
