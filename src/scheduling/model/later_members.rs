//! Members that a gang counts on and that are created only once others are bound or ready.

use std::sync::Arc;

use super::{Labels, PodInfo, Text};

/// Begins the UID of every placeholder. The API server puts no slash in a UID.
pub const PLACEHOLDER: &str = "placeholder/";

/// One entry of `spec.laterMembers`.
#[derive(Clone, Debug, PartialEq)]
pub struct LaterMembers {
    pub name: Text,
    /// Those by which its members are known.
    pub labels: Labels,
    /// In each replica: how many the gang needs, and how many of those it does not start without.
    pub count: usize,
    pub min_created: usize,
    /// The key of the label that numbers the replicas.
    pub replica_key: Option<Text>,
    pub replicas: usize,
    /// It has `labels` among its own. Where its rules mean the pod's own namespace, they name the empty one.
    pub template: Arc<PodInfo>,
    pub priority_class: Option<Text>,
}

impl LaterMembers {
    /// Absent unless the pod is one of these members.
    pub fn replica_of(&self, pod: &PodInfo) -> Option<usize> {
        if !self.labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value)) {
            return None;
        }
        let Some(key) = &self.replica_key else { return Some(0) };
        pod.labels.get(key)?.parse().ok().filter(|replica| *replica < self.replicas)
    }
}

impl PodInfo {
    /// Whether it is no pod, and only stands for a member that does not exist yet.
    pub fn is_placeholder(&self) -> bool {
        self.id.uid.0.starts_with(PLACEHOLDER)
    }

    /// For a placeholder: the name of the entry of `laterMembers` that it was made from.
    pub fn later_members_name(&self) -> &str {
        self.id.name.rsplit_once('-').map_or(&self.id.name, |(entry, _)| entry)
    }
}
