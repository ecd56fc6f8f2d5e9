//! What waits, what runs, and what each queue uses.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::gang_status::{GangStatus, PodGroupIndex, UNREPORTED};
use super::replay::Scenario;
use crate::api::owners::OwnerKind;
use crate::api::resources::{POD_GROUP, QUEUE};
use crate::decode::RESOURCE_CLAIM;
use crate::k8s::Resource;
use crate::snapshot::{Object, Reader, Snapshot, kinds};

#[derive(Serialize)]
pub struct Listing {
    /// In their turn. Those that wait for something other than room come last.
    pub waiting: Vec<GangStatus>,
    pub running: Vec<GangStatus>,
    pub queues: Vec<QueueUse>,
    pub notes: Vec<String>,
    /// No PodGroup could be read, so empty lists would mislead.
    #[serde(skip)]
    pub is_blind: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueUse {
    pub name: String,
    pub parent: Option<String>,
    pub used: BTreeMap<String, String>,
    pub guaranteed: BTreeMap<String, String>,
    pub limit: BTreeMap<String, String>,
    /// Its own. That of a queue above it applies too.
    pub max_priority: Option<i64>,
}

/// Reads no more of the cluster than the listing needs.
pub async fn capture(reader: &Reader, scope: Option<&str>, home: &str) -> anyhow::Result<Snapshot> {
    let is_needed = |resource: &Resource| {
        matches!(resource.kind, "Queue" | "PodGroup" | "Pod") || OwnerKind::of(*resource).is_some()
    };
    let mut snapshot = reader.capture(kinds::all().filter(is_needed), scope, home).await?;
    // What such pods ask for is in their claims.
    if snapshot.all(Resource::POD).any(Object::has_resource_claims) {
        let dra = kinds::all().filter(|resource| resource.group() == RESOURCE_CLAIM.group());
        snapshot.extend(reader.capture(dra, scope, home).await?);
    }
    // Some projects' PodGroups have no place for a reason, so the core must work it out.
    let is_foreign = |object: &Object| object.resource.kind == "PodGroup" && object.resource != POD_GROUP;
    if snapshot.objects.iter().any(is_foreign)
        && Listing::of(&snapshot, scope)?.waiting.iter().any(|gang| gang.reason == UNREPORTED)
    {
        return reader.capture(kinds::present(), None, scope.unwrap_or(home)).await;
    }
    Ok(snapshot)
}

impl Listing {
    /// The gangs of one namespace, or of all.
    pub fn of(snapshot: &Snapshot, namespace: Option<&str>) -> anyhow::Result<Self> {
        let (replay, groups) = (Scenario::of(snapshot)?.play(), PodGroupIndex::of(snapshot));
        let keys =
            replay.core().views().known_gangs().filter(|key| namespace.is_none_or(|name| *key.namespace == *name));
        let gangs = keys.filter_map(|key| groups.gang_status(&replay, key)).filter(|gang| !gang.ended);
        let mut gangs: Vec<GangStatus> = gangs.collect();
        gangs.sort_by_cached_key(|gang| {
            (
                gang.queue_position.unwrap_or(u64::MAX),
                gang.creation_timestamp,
                gang.namespace.clone(),
                gang.name.clone(),
            )
        });
        let (running, waiting) = gangs.into_iter().partition(|gang| gang.scheduled);
        let queues = snapshot.all(QUEUE).map(|object| {
            let queue = object.value();
            QueueUse {
                name: object.name.clone(),
                parent: queue["spec"]["parent"].as_str().map(Into::into),
                used: amounts(&queue["status"]["used"]),
                guaranteed: amounts(&queue["spec"]["guaranteed"]),
                limit: amounts(&queue["spec"]["limit"]),
                max_priority: queue["spec"]["maxPriority"].as_i64(),
            }
        });
        let is_blind = snapshot.gaps.iter().any(|gap| gap.resource == POD_GROUP.full_name() && gap.namespace.is_some());
        Ok(Self { waiting, running, queues: queues.collect(), notes: snapshot.unread(), is_blind })
    }
}

fn amounts(written: &Value) -> BTreeMap<String, String> {
    let spelled = |amount: &Value| amount.as_str().map_or_else(|| amount.to_string(), Into::into);
    written.as_object().into_iter().flatten().map(|(name, amount)| (name.clone(), spelled(amount))).collect()
}
