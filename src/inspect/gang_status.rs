//! A gang's status: as its PodGroup records it, or as the core finds it if that PodGroup has no field for a reason.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::replay::Replay;
use crate::api::gang_run::WorkloadName;
use crate::api::limits;
use crate::api::names;
use crate::api::podgroup::{RESTARTING, SCHEDULED};
use crate::api::resources::{POD_GROUP, is_group_kind};
use crate::human::some_of;
use crate::json::text;
use crate::k8s::conditions;
use crate::podgroups::{has_ended, outcome, verdict};
use crate::scheduling::Reason;
use crate::scheduling::claimed::taken_beyond_requests;
use crate::scheduling::model::{GangKey, Map, PODS, Phase, PodInfo, Resources, Start, Time, spell};
use crate::snapshot::{Object, Snapshot};

/// The reason of a gang whose status gives none, when too little could be read to work it out.
pub const UNREPORTED: &str = "NotReported";

/// An estimate under the names that a PodGroup's status has for it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartTimes {
    pub estimated_start_time: Option<Time>,
    pub cautious_start_time: Option<Time>,
    pub estimate_basis: Option<&'static str>,
}

impl From<Option<Start>> for StartTimes {
    fn from(start: Option<Start>) -> Self {
        Self {
            estimated_start_time: start.map(|start| start.likely),
            cautious_start_time: start.map(|start| start.cautious),
            estimate_basis: start.map(Start::basis),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GangStatus {
    pub namespace: String,
    pub name: String,
    pub api_group: &'static str,
    /// What made its members, if anything did.
    pub workload: Option<WorkloadName>,
    /// Whom its members count for. Absent while it has none.
    pub user: Option<String>,
    pub queue: String,
    pub phase: String,
    /// Its quorum is bound.
    pub scheduled: bool,
    pub reason: String,
    pub message: String,
    pub min_member: usize,
    pub bound: usize,
    /// What its live members, and those to come, ask for together.
    pub requests: BTreeMap<String, String>,
    /// What those that are bound have.
    pub bound_requests: BTreeMap<String, String>,
    /// It has `muster.dev/hold`, which has no effect while it runs.
    pub held: bool,
    pub nodes: Vec<String>,
    pub creation_timestamp: Option<Time>,
    pub queue_position: Option<u64>,
    #[serde(flatten)]
    pub start: StartTimes,
    /// When its declared run time is up.
    pub expected_end_time: Option<Time>,
    /// The reason is the one on its PodGroup.
    #[serde(skip)]
    pub recorded: bool,
    #[serde(skip)]
    pub ended: bool,
}

/// A snapshot with its PodGroups indexed.
pub struct PodGroupIndex<'a> {
    groups: Map<(&'a str, &'a str, &'a str), &'a Object>,
    replayable: bool,
}

impl GangStatus {
    pub fn is_waiting(&self) -> bool {
        !self.scheduled && !self.ended
    }

    pub fn outcome(&self) -> Option<&'static str> {
        Phase::named(&self.phase).filter(|_| self.ended).map(outcome)
    }
}

impl<'a> PodGroupIndex<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let groups = snapshot.objects.iter().filter(|object| is_group_kind(object.resource.kind));
        let groups = groups.map(|group| ((group.resource.group(), &*group.namespace, &*group.name), group)).collect();
        Self { groups, replayable: snapshot.is_replayable() }
    }

    /// Absent for another scheduler's gang. `replay` is of this snapshot.
    pub fn gang_status(&self, replay: &Replay, key: &GangKey) -> Option<GangStatus> {
        let core = replay.core();
        let own = key.api == names::POD_GROUP_API;
        let view = core.views().gang(key).filter(|view| view.ours > 0 || own && view.group.is_some())?;
        let object = self.groups.get(&(key.api, &*key.namespace, &*key.name)).map_or(Value::Null, |it| it.value());
        let (status, record) = (&object["status"], conditions::find(&object["status"], SCHEDULED));
        // Volcano's status has the message under another condition.
        let message =
            record["message"].as_str().or(conditions::find(&object["status"], "Unschedulable")["message"].as_str());
        let needs_no_nodes = matches!(
            view.reason,
            Some(
                Reason::GroupMissing(_)
                    | Reason::InvalidGroup(_)
                    | Reason::Members { .. }
                    | Reason::InPart(..)
                    | Reason::CannotGather { .. }
                    | Reason::Held
                    | Reason::Suspended
                    | Reason::OwnerEnded(_)
            )
        );
        let (scheduled, reason, message) = match (record["reason"].as_str(), message) {
            (Some(reason), Some(message)) => (record["status"] == "True", reason, message.to_owned()),
            _ if self.replayable || view.quorum || needs_no_nodes => verdict(&view),
            _ => (false, UNREPORTED, "its PodGroup gives no reason".to_owned()),
        };
        let recorded = record["reason"].is_string();
        let (members, group) = (core.views().live_members(key), core.views().group_of(key));
        let mut total = requests_of(&members);
        core.views().later_members(key).iter().for_each(|it| total.add(&it.pod.shape.requests, 1));
        let is_bound = |pod: &&PodInfo| pod.node.is_some() && !replay.has_bound(pod);
        let bound_requests = spelled(&requests_of(&Vec::from_iter(members.iter().copied().filter(is_bound))));
        let workload = core.views().workload_of_gang(key);
        let user = members.iter().find_map(|pod| Some(core.views().payer_of(&pod.id.uid)?.1.to_string()));
        let mut nodes: Vec<String> = Vec::new();
        if scheduled {
            nodes.extend(members.iter().filter_map(|pod| pod.node.as_deref()).map(String::from));
        }
        nodes.sort();
        nodes.dedup();
        // The PodGroup may have been edited since, so it counts only for members that have no record.
        let (start, length) = match members.iter().find_map(|pod| pod.stamp.as_ref()?.admitted.as_deref()) {
            Some(admitted) => (Some(admitted.started), admitted.max_runtime),
            None => (view.history.started, group.and_then(|group| group.spec.as_ref().ok()?.max_runtime)),
        };
        let written = own && recorded;
        let (position, estimate) = match group {
            Some(group) if written => (group.stored.position, group.stored.estimate),
            _ if self.replayable => (None, view.estimate.and_then(|estimate| estimate.start())),
            _ => (None, None),
        };
        let position = if self.replayable { replay.turn_of(key) } else { position.map(u64::from) };
        let phase = Phase::named(text(&status["phase"])).filter(|_| written).unwrap_or(view.phase);
        Some(GangStatus {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            api_group: key.api,
            workload: workload.map(|it| WorkloadName { kind: it.kind.to_string(), name: it.name.to_string() }),
            user,
            queue: view.queue.to_string(),
            phase: phase.name().to_owned(),
            scheduled,
            reason: reason.to_owned(),
            message,
            min_member: view.min_member,
            bound: status["scheduled"].as_u64().filter(|_| written).map_or(view.bound, |count| count as usize),
            requests: spelled(&total),
            bound_requests,
            held: view.has_hold,
            nodes,
            creation_timestamp: group.map(|group| group.created).or(members.iter().map(|pod| pod.created).min()),
            queue_position: position,
            start: estimate.into(),
            expected_end_time: start.zip(length).filter(|_| scheduled).map(|(at, length)| limits::after(at, length)),
            recorded,
            ended: reason != RESTARTING && has_ended(phase, view.bound, Some(reason)),
        })
    }
}

fn requests_of(pods: &[&PodInfo]) -> Resources {
    let mut total = taken_beyond_requests(pods.iter().filter_map(|pod| pod.shape.claimed.as_deref()));
    pods.iter().for_each(|pod| total.add(&pod.shape.requests, 1));
    total
}

/// A warning that the replay takes room to be free which the server keeps, if any gang is restarting.
pub fn kept_places(snapshot: &Snapshot) -> Option<String> {
    let is_restarting = |group: &&Object| conditions::find(&group.value()["status"], SCHEDULED)["reason"] == RESTARTING;
    let groups = snapshot.objects.iter().filter(|object| object.resource.kind == POD_GROUP.kind).filter(is_restarting);
    let names: Vec<String> = groups.map(|group| format!("{}/{}", group.namespace, group.name)).collect();
    (!names.is_empty())
        .then(|| format!("places are kept for the restart of {}; this answer takes them to be free", some_of(&names)))
}

pub(super) fn spelled(resources: &Resources) -> BTreeMap<String, String> {
    let asked = resources.iter().filter(|(name, _)| &***name != PODS);
    asked.map(|(name, amount)| (name.to_string(), spell(name, amount))).collect()
}
