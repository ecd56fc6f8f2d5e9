//! Other projects' ways to declare a gang that take more than a name and a quorum. Each becomes a [`Layout`].
//!
//! [`Layout`]: crate::api::layout::Layout

pub mod grove;
pub mod kai;
pub mod kueue;
pub mod native;
#[cfg(test)]
mod tests;
pub mod volcano;
pub mod yunikorn;

use super::custom::RawCustom;
use super::meta::Meta;
use crate::api::layout::Part;
use crate::api::limits::{KEY, MEMBERS};
use crate::api::resources::{HYPER_NODE, KAI_TOPOLOGY, NATIVE_WORKLOAD};
use crate::k8s::Resource;
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::{Labels, Level, LevelName, Referent, ReferentKey, Text, Topology};

/// A kind that gangs refer to.
pub struct ReferentKind {
    pub resource: Resource,
    read: fn(&RawCustom) -> (ReferentKey, Referent),
}

pub static REFERENT_KINDS: [ReferentKind; 3] = [
    ReferentKind { resource: KAI_TOPOLOGY, read: kai::topology },
    ReferentKind { resource: HYPER_NODE, read: volcano::hyper_node },
    ReferentKind { resource: NATIVE_WORKLOAD, read: native::workload },
];

impl ReferentKind {
    pub(crate) fn of(resource: Resource) -> Option<&'static Self> {
        REFERENT_KINDS.iter().find(|kind| kind.resource == resource)
    }

    /// The object's key, its resource version, and what it says.
    pub fn decode(&self, json: &str) -> serde_json::Result<(ReferentKey, String, Referent)> {
        let raw: RawCustom = serde_json::from_str(json)?;
        let (key, referent) = (self.read)(&raw);
        Ok((key, raw.metadata.resource_version, referent))
    }
}

/// A pod's labels. A layout picks members by label, so YuniKorn's annotation for a pod's task group counts as one.
pub fn labels_of_pod(meta: &Meta) -> Labels {
    let Some(group) = meta.annotations.get(yunikorn::TASK_GROUP) else { return meta.labels.to_labels() };
    let written = meta.labels.0.iter().map(|(key, value)| (&**key, &**value));
    written.filter(|(key, _)| *key != yunikorn::TASK_GROUP).chain([(yunikorn::TASK_GROUP, group)]).collect()
}

/// The levels that one spec names.
#[derive(Default)]
struct Levels(Vec<Level>);

impl Levels {
    /// Returns what stands for the level's node label until the core has looked that up.
    fn add(&mut self, field: String, name: LevelName) -> Result<String, String> {
        match &name {
            LevelName::InTopology { topology, level } => KEY.check(&field, topology.len().max(level.len()))?,
            LevelName::TierNamed(name) => KEY.check(&field, name.len())?,
            LevelName::TierUpTo(_) | LevelName::LowestTier => {}
        }
        let placeholder = format!("muster.dev/level-{}", self.0.len());
        self.0.push(Level { placeholder: placeholder.as_str().into(), field: field.into(), name });
        Ok(placeholder)
    }
}

/// A required and a preferred node label, or what stands for them.
#[derive(Default)]
struct Packing {
    required: Option<String>,
    preferred: Option<String>,
}

impl Packing {
    fn of_gang(self) -> Topology {
        let preferred = self.preferred.into_iter().map(Text::from).collect();
        Topology { required: self.required.map(Text::from), preferred, ..Topology::default() }
    }

    fn of_part(self, name: &str) -> Part {
        let (require_topology, prefer_topology) = (self.required, self.preferred.into_iter().collect());
        Part { name: name.to_owned(), require_topology, prefer_topology, ..Default::default() }
    }
}

/// An empty key is an absent one.
fn node_label(field: &str, key: Option<String>) -> Result<Option<String>, String> {
    match key.filter(|key| !key.is_empty()) {
        Some(key) if !is_label_key(&key) => Err(format!("{field}: {key:?} is not the key of a node label")),
        key => Ok(key),
    }
}

/// A count as the user wrote it under `field`.
fn members(field: &str, count: i32) -> Result<i32, String> {
    let size = usize::try_from(count).map_err(|_| format!("{field}: {count} is negative"))?;
    MEMBERS.check(field, size).map(|()| count)
}
