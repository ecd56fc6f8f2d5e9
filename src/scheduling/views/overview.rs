//! Copies of the core's state for the dashboard. Nothing here decides or plans, so each call is short.

use std::collections::BTreeMap;

use super::{BookingView, FlavorView, GangView, QueueView, Views};
use crate::api::names::POD_GROUP_API;
use crate::scheduling::ledger::Node;
use crate::scheduling::model::{
    Amount, CORDON, CPU, FlavorSet, GangKey, MEMORY, NodeInfo, Owner, PodPhase, Resources, Shape, Shared, Standstill,
    Text, Time,
};
use crate::scheduling::state::{MemberState, Outage};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Device plugins can give every node names of their own.
const MOST_DEVICES: usize = 6;

pub struct Overview {
    pub stale: bool,
    /// Devices first, then CPU and memory.
    pub resources: Vec<Text>,
    /// The label that [`NodeSummary::domain`] is the value of: one that gangs ask to be placed by, or else the zone.
    pub topology: Text,
    pub nodes: Vec<NodeSummary>,
    pub queues: Vec<(Text, QueueView)>,
    pub flavors: BTreeMap<Text, FlavorView>,
    /// The gangs that wait for room, in their turn.
    pub line: Vec<GangKey>,
    /// A gang whose optional parts wait is both here and in the line.
    pub others: Vec<GangKey>,
    pub bookings: Vec<BookingView>,
    /// Each with its queue.
    pub suspended: Vec<(Standstill, Text)>,
}

pub struct NodeSummary {
    pub name: Text,
    pub domain: Option<Text>,
    pub cordoned: bool,
    /// Beside the taint of a cordon.
    pub tainted: bool,
    pub outage: Option<Outage>,
    /// Why Muster places nothing there for now.
    pub avoided: Option<Text>,
    /// The gang that it is kept from scale-down for.
    pub kept_for: Option<GangKey>,
    pub flavors: FlavorSet,
    /// One for each of [`Overview::resources`].
    pub usage: Vec<ResourceUsage>,
}

/// One resource of a node. The parts add up to what is allocatable.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceUsage {
    pub used: Amount,
    pub held: Amount,
    /// Only the part of a reservation that has already come free.
    pub reserved: Amount,
    pub free: Amount,
}

pub struct GangSummary {
    pub key: GangKey,
    pub view: GangView,
    pub priority: i32,
    /// The members that have not ended, those to come included, and what they ask for together.
    pub members: usize,
    pub asks: Resources,
    /// What its bound members have.
    pub holds: Resources,
    /// When this wait began: when it had enough members, or else when the first of those that wait was made. Absent
    /// for a gang that has run and has no such member.
    pub since: Option<Time>,
    /// When its PodGroup was made.
    pub created: Option<Time>,
    pub max_runtime: Option<chrono::TimeDelta>,
    /// When the last of its bound members is due to end, if all have said.
    pub ends: Option<Time>,
    /// Its likely end or, while it waits, its likely run time, where that is learned.
    pub learned_end: Option<Time>,
    pub learned_length: Option<chrono::TimeDelta>,
    pub has_reservation: bool,
    /// The outermost owner of a gang that follows from its owners.
    pub derived_from: Option<Owner>,
    /// The same for any gang whose members have one, or whose PodGroup Muster has made.
    pub workload: Option<Owner>,
    /// Present for a stand-in, whose key names a pod and no PodGroup.
    pub pod_of: Option<PodOwner>,
}

/// What a pod that waits alone belongs to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum PodOwner {
    Gang(GangKey),
    Controller { kind: Text, name: Text },
    Nobody,
}

pub struct MemberSummary {
    pub name: Text,
    pub role: Option<Text>,
    pub state: &'static str,
    /// Where it is bound, or where its place is held.
    pub node: Option<Text>,
    /// Of the node that it is bound to, unless it has succeeded or failed.
    pub outage: Option<Outage>,
    pub shape: Shared<Shape>,
}

impl ResourceUsage {
    fn of(node: &Node, info: &NodeInfo, resource: &str) -> Self {
        let total = info.allocatable.get(resource).max(0);
        let open = node.free.get(resource).clamp(0, total);
        let held = node.held.get(resource).clamp(0, total - open);
        let reserved = node.reserved.resources.get(resource).clamp(0, open);
        Self { used: total - open - held, held, reserved, free: open - reserved }
    }

    pub fn total(self) -> Amount {
        self.used + self.held + self.reserved + self.free
    }
}

impl<'a> Views<'a> {
    /// The outermost owner of a gang that follows from its owners.
    pub fn derived_from(self, key: &GangKey) -> Option<&'a Owner> {
        let member = &self.state.pod(self.state.find_gang(key)?.members().keys().next()?).info;
        self.state.workload_of(member).filter(|_| member.credited_to.is_some() && !key.is_stand_in())
    }

    /// The outermost owner of one of its members, or else the owner of the PodGroup that Muster has made.
    pub fn workload_of_gang(self, key: &GangKey) -> Option<&'a Owner> {
        let gang = self.state.find_gang(key)?;
        let of_member = gang.members().keys().min().and_then(|uid| self.state.workload_of(&self.state.pod(uid).info));
        of_member.or_else(|| gang.group.as_ref()?.implicit.as_ref()?.owners.first())
    }

    pub fn overview(self) -> Overview {
        let mut devices = self.ledger().devices_by_scarcity();
        devices.sort_by_key(|name| !name.ends_with("/gpu"));
        let devices = devices.into_iter().take(MOST_DEVICES).cloned();
        let resources: Vec<Text> = devices.chain([CPU.into(), MEMORY.into()]).collect();
        let wanted = self.state.gangs().filter_map(|(_, gang)| Some(&gang.spec()?.topology));
        let topology = wanted
            .filter_map(|it| it.required.as_ref().or(it.caps.first().map(|cap| &cap.0)).or(it.preferred.first()))
            .min();
        let topology = topology.cloned().unwrap_or_else(|| ZONE.into());
        let kept = self.kept_nodes();
        let nodes = self.ledger().nodes().map(|(_, node, info)| NodeSummary {
            name: node.name.clone(),
            domain: info.labels.get(&topology).cloned(),
            cordoned: info.taints.iter().any(|taint| *taint.key == *CORDON),
            tainted: info.taints.iter().any(|taint| *taint.key != *CORDON),
            outage: Outage::of(info),
            avoided: info.marks.avoided.clone(),
            kept_for: kept.get(&node.name).copied().cloned(),
            flavors: info.marks.flavors.clone(),
            usage: resources.iter().map(|resource| ResourceUsage::of(node, info, resource)).collect(),
        });
        Overview {
            stale: self.state.is_stale(),
            bookings: self.bookings(),
            suspended: Vec::from_iter(self.suspended_workloads().into_iter().map(|it| {
                let queue = self.queue_by_labels(&it.labels, &it.namespace);
                (it, queue)
            })),
            nodes: nodes.collect(),
            resources,
            topology,
            queues: self.queue_views().into_iter().collect(),
            flavors: self.flavor_views(),
            line: self.turns(),
            others: self
                .state
                .gangs()
                .map(|(key, _)| key)
                .filter(|key| !self.is_queued(key) || self.state.quorum(key).is_met())
                .cloned()
                .collect(),
        }
    }

    /// Absent for a gang that is gone or is another scheduler's, and for a stand-in whose pod no longer waits.
    pub fn gang_summary(self, key: &GangKey) -> Option<GangSummary> {
        let view = self.gang(key).filter(|view| view.ours > 0 || view.group.is_some() && key.api == POD_GROUP_API)?;
        let gang = self.state.gang(key);
        let pod_of = if key.is_stand_in() { Some(self.owner_behind(key)?) } else { None };
        let live = || gang.live_members().map(|uid| self.state.pod(uid));
        let mut asks = Resources::default();
        live().for_each(|pod| asks.add(&pod.info.shape.requests, 1));
        let later = self.later_members(key);
        later.iter().for_each(|it| asks.add(&it.pod.shape.requests, 1));
        let end_of = |uid| self.ledger().allocation(uid)?.charge.end.time();
        let ends = gang.bound_members().try_fold(None, |latest, uid| Some(latest.max(Some(end_of(uid)?))));
        let mut holds = Resources::default();
        gang.bound_members().for_each(|uid| holds.add(&self.state.pod(uid).info.shape.requests, 1));
        let unbound = live().filter(|pod| pod.info.node.is_none()).map(|pod| pod.info.created);
        let unused = gang.group.as_ref().filter(|_| gang.run.history.committed == 0).map(|group| group.created);
        Some(GangSummary {
            key: key.clone(),
            view,
            priority: self.state.priority_of(gang),
            members: gang.members().len() - gang.count(MemberState::Ended) + later.len(),
            asks,
            holds,
            since: gang.run.wait.ready_since.or_else(|| unbound.min()).or(unused),
            created: gang.group.as_ref().map(|group| group.created),
            max_runtime: gang.effective.max_runtime,
            ends: ends.flatten(),
            learned_end: self.state.learned_end(key).map(|(likely, _)| likely),
            learned_length: self.admission.backlog().rank_of(key).and_then(|rank| Some(rank.runtime.learned()?.likely)),
            has_reservation: self.reservations().any(|(holder, _)| holder == key),
            derived_from: self.derived_from(key).cloned(),
            workload: self.workload_of_gang(key).cloned(),
            pod_of,
        })
    }

    /// The same for a gang in the line. Where its quorum stands, only the members that wait are counted.
    pub fn summary_in_line(self, key: &GangKey) -> Option<GangSummary> {
        let mut summary = self.gang_summary(key)?;
        if summary.view.quorum {
            let waiting = self.state.gang(key).pending();
            (summary.members, summary.asks) = (waiting.len(), Resources::default());
            waiting.iter().for_each(|uid| summary.asks.add(&self.state.pod(uid).info.shape.requests, 1));
        }
        Some(summary)
    }

    fn owner_behind(self, key: &GangKey) -> Option<PodOwner> {
        let pod = self.state.pod_behind(key).filter(|pod| !pod.is_granted())?;
        Some(match (pod.gang(), pod.info.controller()) {
            (Some(gang), _) => PodOwner::Gang(gang.clone()),
            (_, Some(owner)) => PodOwner::Controller { kind: owner.kind.clone(), name: owner.name.clone() },
            _ => PodOwner::Nobody,
        })
    }

    pub fn member_summaries(self, key: &GangKey) -> Vec<MemberSummary> {
        let members = self.state.find_gang(key).into_iter().flat_map(|gang| gang.members());
        let has_ended = self.state.group(key).is_some_and(|group| group.outcome.is_some());
        let summaries = members.map(|(uid, state)| {
            let pod = self.state.pod(uid);
            let assigned = pod.assigned_node().map(|node| self.ledger().node(node).name.clone());
            let state = match (state, pod.info.phase) {
                (MemberState::Pending, _) if has_ended => "Never started",
                (MemberState::Pending, _) if assigned.is_some() => "Room held",
                (MemberState::Pending, _) => "Waiting",
                (MemberState::Gated, _) => "Gated by another",
                (MemberState::LacksClaim, _) => "Waiting for a claim",
                (MemberState::OtherScheduler, _) => "Under another scheduler",
                (MemberState::Binding, _) => "Binding",
                (MemberState::Bound, _) => "Bound",
                (MemberState::Running, _) => "Running",
                (MemberState::Ended, PodPhase::Succeeded) => "Succeeded",
                (MemberState::Ended, PodPhase::Failed) => "Failed",
                (MemberState::Ended, _) => "Terminating",
            };
            let info = &pod.info;
            let node = info.node.clone().or(assigned);
            let is_there = !matches!(info.phase, PodPhase::Succeeded | PodPhase::Failed);
            MemberSummary {
                outage: info.node.as_ref().filter(|_| is_there).and_then(|node| self.state.outage_of(node)),
                name: info.id.name.clone(),
                role: info.role.clone(),
                state,
                node,
                shape: info.shape.clone(),
            }
        });
        summaries.chain(self.later_summaries(key)).collect()
    }
}
