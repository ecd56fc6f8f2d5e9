//! What waits, what runs, and what each queue uses.

use serde::Serialize;

use super::gang_status::{GangStatus, PodGroupIndex, UNREPORTED};
use super::pod_sets::{self, PodSet, WaitingPods};
use super::queue_use::QueueUse;
use super::replay::Scenario;
use crate::api::owners::owner_resource;
use crate::api::resources::{POD_GROUP, QUEUE};
use crate::decode::RESOURCE_CLAIM;
use crate::k8s::Resource;
use crate::scheduling::model::{GangKey, Map, PodInfo};
use crate::snapshot::{Object, Reader, Snapshot, kinds};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    /// In their turn. Those that wait for something other than room come last.
    pub waiting: Vec<GangStatus>,
    /// The members above the quorum of a gang that runs.
    pub waiting_members: Vec<WaitingPods>,
    /// Those in a queue and in no gang.
    pub waiting_pods: Vec<WaitingPods>,
    pub running: Vec<GangStatus>,
    pub running_pods: Vec<PodSet>,
    pub queues: Vec<QueueUse>,
    pub notes: Vec<String>,
    /// No PodGroup could be read, so empty lists would mislead.
    #[serde(skip)]
    pub is_blind: bool,
}

/// Reads no more of the cluster than the listing needs.
pub async fn capture(reader: &Reader, scope: Option<&str>, home: &str) -> anyhow::Result<Snapshot> {
    let is_needed = |resource: &Resource| {
        matches!(resource.kind, "Namespace" | "Queue" | "PodGroup" | "PodGang" | "Workload" | "Pod" | "CronJob")
            || owner_resource(resource.api_version, resource.kind).is_some()
    };
    let mut snapshot = reader.capture(kinds::all().filter(is_needed), scope, home).await?;
    snapshot.is_partial = true;
    // What such pods ask for is in their claims.
    if snapshot.all(Resource::POD).any(Object::has_resource_claims) {
        let dra = kinds::all().filter(|resource| resource.group() == RESOURCE_CLAIM.group());
        snapshot.extend(reader.capture(dra, scope, home).await?);
    }
    // The core must work out what no PodGroup records: the turn of a pod, and that of another project's gang.
    let is_unrecorded = |gang: &GangStatus| gang.reason == UNREPORTED || gang.api_group != POD_GROUP.group();
    let Listing { waiting, waiting_members, waiting_pods, .. } = Listing::of(&snapshot, scope)?;
    if waiting.iter().any(is_unrecorded) || !waiting_members.is_empty() || !waiting_pods.is_empty() {
        return reader.capture(kinds::present(), None, scope.unwrap_or(home)).await;
    }
    Ok(snapshot)
}

impl Listing {
    /// What is in one namespace, or in all.
    pub fn of(snapshot: &Snapshot, namespace: Option<&str>) -> anyhow::Result<Self> {
        let (scenario, groups) = (Scenario::of(snapshot)?, PodGroupIndex::of(snapshot));
        let replay = scenario.play();
        let (views, is_here) = (replay.core().views(), |own: &str| namespace.is_none_or(|name| own == name));
        let keys = views.known_gangs().filter(|key| is_here(&key.namespace));
        let gangs = keys.filter_map(|key| Some((key, groups.gang_status(&replay, key).filter(|gang| !gang.ended)?)));
        let gangs: Map<&GangKey, GangStatus> = gangs.collect();

        let pods = || scenario.pods().filter(|pod| is_here(&pod.id.namespace));
        let is_ungrouped = |pod: &&PodInfo| views.queue_of_pod(&pod.id.uid).is_some();
        let is_extra = |pod: &&PodInfo| {
            let gang = views.gang_of(&pod.id.uid).and_then(|key| gangs.get(key));
            gang.is_some_and(|gang| pod_sets::is_above_quorum(&replay, gang, pod))
        };
        let in_turn = |is_meant: &dyn Fn(&&PodInfo) -> bool| {
            let waiting = pods().filter(|pod| pod_sets::needs_a_node(&scenario, pod) && is_meant(pod));
            let sets = pod_sets::fold(&scenario, &replay, waiting).into_iter();
            let mut all: Vec<WaitingPods> = sets.filter_map(|set| WaitingPods::of(set, snapshot, &replay)).collect();
            all.sort_by_key(|it| (it.queue_position.unwrap_or(u64::MAX), it.set.creation_timestamp));
            all
        };
        let (waiting_members, waiting_pods) = (in_turn(&is_extra), in_turn(&is_ungrouped));
        let bound = pods().filter(|pod| pod.node.is_some() && !pod.has_ended()).filter(is_ungrouped);
        let running_pods = pod_sets::fold(&scenario, &replay, bound);

        let mut gangs: Vec<GangStatus> = gangs.into_values().collect();
        gangs.sort_by_cached_key(|gang| {
            let turn = gang.queue_position.unwrap_or(u64::MAX);
            (turn, gang.creation_timestamp, gang.namespace.clone(), gang.name.clone(), gang.api_group)
        });
        let (running, waiting) = gangs.into_iter().partition(|gang| gang.scheduled);
        let known = replay.core().ledger().queues();
        Ok(Self {
            waiting,
            waiting_members,
            waiting_pods,
            running,
            running_pods,
            queues: snapshot.all(QUEUE).map(|object| QueueUse::of(object, known.get(&object.name))).collect(),
            notes: snapshot.unread(),
            is_blind: snapshot.gaps.iter().any(|gap| gap.resource == POD_GROUP.full_name() && gap.namespace.is_some()),
        })
    }
}
