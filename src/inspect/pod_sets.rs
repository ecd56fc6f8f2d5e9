//! The pods that bind one by one, folded by what made them: those in a queue and in no gang, and members above a quorum.
//!
//! No object holds their turn, so it comes from the replay, and their reason with it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::gang_status::{GangStatus, StartTimes, spelled};
use super::replay::{Replay, Scenario};
use crate::api::owners::OwnerKind;
use crate::api::podgroup::MEMBERS_WAITING;
use crate::api::resources::POD_GROUP;
use crate::json::{non_empty, text};
use crate::k8s::{Resource, conditions};
use crate::scheduling::Event;
use crate::scheduling::claimed::taken_beyond_requests;
use crate::scheduling::model::{Map, Owner, PodInfo, Time, Uid};
use crate::snapshot::Snapshot;

/// The reason of a pod that only kube-scheduler has said anything about.
pub const UNSCHEDULABLE: &str = "Unschedulable";

/// Pods of one owner in one queue.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    /// `PodGroup` for members, `Pod` for a pod without a controller, and else the kind of their workload.
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub queue: String,
    pub pods: usize,
    /// What they ask for together.
    pub requests: BTreeMap<String, String>,
    pub nodes: Vec<String>,
    /// The oldest one's.
    pub creation_timestamp: Option<Time>,
    #[serde(skip)]
    pub uids: Vec<Uid>,
}

/// The reason, the turn and the start are those of the first in line.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WaitingPods {
    #[serde(flatten)]
    pub set: PodSet,
    pub next_pod: String,
    pub reason: String,
    pub message: String,
    pub queue_position: Option<u64>,
    #[serde(flatten)]
    pub start: StartTimes,
}

/// Those of `pods` that are in a queue. They are as they were before the replay.
pub fn fold<'a>(scenario: &Scenario, replay: &Replay, pods: impl Iterator<Item = &'a PodInfo>) -> Vec<PodSet> {
    let views = replay.core().views();
    let makers = scenario.events().filter_map(|event| match event {
        Event::Workload(it) if OwnerKind::named(&it.id.kind).is_some_and(|kind| kind.is_intermediate) => {
            Some((&it.id.uid, it.controller.as_ref()?))
        }
        _ => None,
    });
    let makers: Map<&Uid, &Owner> = makers.collect();
    let mut sets: BTreeMap<[&str; 4], Vec<&PodInfo>> = BTreeMap::new();
    for pod in pods {
        let uid = &pod.id.uid;
        let Some((queue, _)) = views.payer_of(uid) else { continue };
        let owner = pod.controller().map(|owner| makers.get(&owner.uid).copied().unwrap_or(owner));
        let (kind, name) = match (views.gang_of(uid), owner) {
            (Some(key), _) => ("PodGroup", &key.name),
            (None, Some(owner)) => (&*owner.kind, &owner.name),
            (None, None) => ("Pod", &pod.id.name),
        };
        sets.entry([&pod.id.namespace, name, kind, queue]).or_default().push(pod);
    }
    let set = |(key, pods): ([&str; 4], Vec<&PodInfo>)| {
        let [namespace, name, kind, queue] = key.map(String::from);
        // The core's copies have the shapes that their claims give them.
        let shapes = || pods.iter().filter_map(|pod| Some(&views.known_pod(&pod.id.uid)?.shape));
        let mut total = taken_beyond_requests(shapes().filter_map(|shape| shape.claimed.as_deref()));
        shapes().for_each(|shape| total.add(&shape.requests, 1));
        let mut nodes: Vec<String> = pods.iter().filter_map(|pod| pod.node.as_deref()).map(String::from).collect();
        nodes.sort();
        nodes.dedup();
        PodSet {
            kind,
            namespace,
            name,
            queue,
            pods: pods.len(),
            requests: spelled(&total),
            nodes,
            creation_timestamp: pods.iter().map(|pod| pod.created).min(),
            uids: pods.iter().map(|pod| pod.id.uid.clone()).collect(),
        }
    };
    sets.into_iter().map(set).collect()
}

/// Whether Muster has yet to find the pod a node.
pub fn needs_a_node(scenario: &Scenario, pod: &PodInfo) -> bool {
    let is_ours = scenario.settings.schedulers.contains(&pod.shape.scheduler);
    is_ours && pod.node.is_none() && pod.is_live() && !pod.gated_by_others
}

/// For a member that needs a node. Where only the replay says that its gang has started, it may be one of the quorum.
pub fn is_above_quorum(replay: &Replay, gang: &GangStatus, member: &PodInfo) -> bool {
    gang.scheduled && (gang.recorded || replay.node_of(&member.id.uid).is_none())
}

/// The first in line of these pods. One that the replay has bound comes last, since nothing is in its way.
pub fn first_in_line<'a>(replay: &Replay, pods: impl Iterator<Item = &'a PodInfo>) -> Option<&'a PodInfo> {
    pods.min_by_key(|&pod| {
        let position = replay.core().views().position_of_pod(&pod.id.uid).unwrap_or(u32::MAX);
        (replay.node_of(&pod.id.uid).is_some(), position, pod.created, pod.id.name.len(), &pod.id.name)
    })
}

/// What the pod's own condition says.
pub fn scheduler_message(snapshot: &Snapshot, pod: &PodInfo) -> Option<String> {
    let pod = snapshot.get(Resource::POD, &pod.id.namespace, &pod.id.name)?;
    non_empty(&conditions::find(&pod["status"], "PodScheduled")["message"]).map(String::from)
}

impl WaitingPods {
    /// `replay` is of this snapshot.
    pub fn of(set: PodSet, snapshot: &Snapshot, replay: &Replay) -> Option<Self> {
        let views = replay.core().views();
        let next = first_in_line(replay, set.uids.iter().filter_map(|uid| views.known_pod(uid)))?;
        let is_known = snapshot.is_replayable() && next.node.is_none();
        let stand_in = views.stand_in_of(&next.id.uid).filter(|_| is_known);
        let view = stand_in.as_ref().and_then(|key| views.gang(key));
        let group = (set.kind == POD_GROUP.kind).then(|| snapshot.get(POD_GROUP, &set.namespace, &set.name));
        let group = group.flatten().unwrap_or_default();
        let recorded = conditions::find(&group["status"], MEMBERS_WAITING);
        let (reason, message) = match is_known.then(|| views.place_alone(next)) {
            Some(Err(reason)) => (reason.code(), reason.to_string()),
            _ if let Some(reason) = non_empty(&recorded["reason"]) => (reason, text(&recorded["message"]).to_owned()),
            _ => {
                let untried = || "kube-scheduler has yet to try it".to_owned();
                (UNSCHEDULABLE, scheduler_message(snapshot, next).unwrap_or_else(untried))
            }
        };
        Some(Self {
            set,
            next_pod: next.id.name.to_string(),
            reason: reason.to_owned(),
            message,
            queue_position: stand_in.and_then(|key| replay.turn_of(&key)),
            start: view.and_then(|view| view.estimate?.start()).into(),
        })
    }
}
