//! What waits, what runs, and what each queue uses.

use serde::Serialize;

use super::family::{Family, Relative, is_musters};
use super::gang_status::{GangStatus, PodGroupIndex, UNREPORTED};
use super::pod_sets::{self, PodSet, WaitingPods};
use super::queue_use::QueueUse;
use super::replay::{Replay, Scenario};
use super::selection::{self, Selection};
use crate::api::owners::owner_resource;
use crate::api::resources::{POD_GROUP, QUEUE};
use crate::decode::RESOURCE_CLAIM;
use crate::k8s::Resource;
use crate::scheduling::model::{GangKey, Map, PodInfo, Set, Time};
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
    /// Workloads that would be gangs, and have no PodGroup to be listed by.
    pub suspended: Vec<Suspended>,
    pub running: Vec<GangStatus>,
    pub running_pods: Vec<PodSet>,
    pub queues: Vec<QueueUse>,
    pub notes: Vec<String>,
    /// No PodGroup could be read, so empty lists would mislead.
    #[serde(skip)]
    pub is_blind: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspended {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub queue: String,
    pub creation_timestamp: Option<Time>,
}

/// The status of a gang this far ahead has its turn exactly.
const EXACT_TURNS: u64 = 10;

/// The workloads that are suspended and would be gangs, where no PodGroup stands for them.
pub(super) fn suspended<'a>(family: &'a Family, replay: &Replay) -> Vec<&'a Relative> {
    let with_groups: Set<_> =
        family.all().filter(|it| it.resource == POD_GROUP).flat_map(|it| &it.owners).map(|it| &it.uid).collect();
    let own = family.all().filter(|it| it.is_suspended && is_musters(&it.id) && !with_groups.contains(&it.id.uid));
    let others = replay.core().views().suspended_workloads();
    let mut all: Vec<&Relative> = own.chain(others.iter().filter_map(|it| family.get(&it.workload.uid))).collect();
    all.sort_by_key(|it| (&it.namespace, &it.id.name, &it.id.kind));
    all
}

/// Reads no more of the cluster than the listing needs.
pub async fn capture(
    reader: &Reader,
    scope: Option<&str>,
    home: &str,
    selection: &Selection,
) -> anyhow::Result<Snapshot> {
    let mut snapshot = capture_gangs(reader, scope, home).await?;
    selection.read_workloads(&mut snapshot, reader, scope, home).await?;
    Ok(snapshot)
}

async fn capture_gangs(reader: &Reader, scope: Option<&str>, home: &str) -> anyhow::Result<Snapshot> {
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
    let Listing { waiting, waiting_members, waiting_pods, .. } = Listing::of(&snapshot, scope, &Selection::default())?;
    let mut turns = Set::default();
    let mut stored = snapshot.all(POD_GROUP).filter_map(|group| group.value()["status"]["queuePosition"].as_u64());
    let are_exact = stored.all(|turn| turn <= EXACT_TURNS && turns.insert(turn));
    drop(stored);
    if !are_exact || waiting.iter().any(is_unrecorded) || !waiting_members.is_empty() || !waiting_pods.is_empty() {
        return reader.capture(kinds::for_the_core(), None, scope.unwrap_or(home)).await;
    }
    Ok(snapshot)
}

impl Listing {
    /// What is in one namespace, or in all.
    pub fn of(snapshot: &Snapshot, namespace: Option<&str>, selection: &Selection) -> anyhow::Result<Self> {
        let (scenario, groups) = (Scenario::of(snapshot)?, PodGroupIndex::of(snapshot));
        let replay = scenario.play();
        let (views, is_here) = (replay.core().views(), |own: &str| namespace.is_none_or(|name| own == name));
        let keys = views.known_gangs().filter(|key| is_here(&key.namespace));
        let gangs = keys.filter_map(|key| Some((key, groups.gang_status(&replay, key).filter(|gang| !gang.ended)?)));
        let family = Family::of(snapshot, &scenario, &replay, namespace);
        let is_selected =
            |key, gang: &GangStatus| selection.is_empty() || selection.admits_gang(&family, &replay, key, gang);
        let gangs: Map<&GangKey, GangStatus> = gangs.filter(|(key, gang)| is_selected(key, gang)).collect();

        let pods = || scenario.pods().filter(|pod| is_here(&pod.id.namespace));
        let is_ungrouped =
            |pod: &&PodInfo| views.queue_of_pod(&pod.id.uid).is_some() && selection.admits_pod(&family, &replay, pod);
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
        // Where the order could not be worked out, two statuses may have the same turn.
        let mut last = 0;
        for turn in gangs.iter_mut().filter_map(|gang| gang.queue_position.as_mut()) {
            last = (*turn).max(last + 1);
            *turn = last;
        }
        let suspended = suspended(&family, &replay).into_iter().filter(|it| selection.admits_workload(&replay, it));
        let suspended = suspended.map(|it| Suspended {
            kind: it.id.kind.to_string(),
            namespace: it.namespace.clone(),
            name: it.id.name.to_string(),
            queue: selection::queue_of(&replay, it),
            creation_timestamp: it.created,
        });
        let queues = snapshot.all(QUEUE).filter(|queue| selection.admits_queue(&replay, &queue.name));
        let (running, waiting) = gangs.into_iter().partition(|gang| gang.scheduled);
        let known = replay.core().ledger().queues();
        Ok(Self {
            waiting,
            waiting_members,
            waiting_pods,
            suspended: suspended.collect(),
            running,
            running_pods,
            queues: queues.map(|object| QueueUse::of(object, known.get(&object.name))).collect(),
            notes: snapshot.unread().into_iter().chain(selection.unknown_queues(snapshot)).collect(),
            is_blind: snapshot.is_blind(),
        })
    }
}
