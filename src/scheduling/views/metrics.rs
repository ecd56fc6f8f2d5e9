//! The totals that a scrape reads.

use std::collections::BTreeMap;

use super::{FlavorView, QueueView, Views, waits_for};
use crate::scheduling::Reason;
use crate::scheduling::model::{Map, Phase, Resources, Text, Time, Uid};

/// The gangs that are in one queue itself.
#[derive(Default)]
pub struct GangCounts {
    pub by_phase: BTreeMap<Phase, usize>,
    pub by_reason: BTreeMap<&'static str, usize>,
    /// When the gang that has waited longest had enough members.
    pub oldest: Option<Time>,
    /// What the pending members of waiting gangs ask for, and the pods that wait in line alone.
    pub asked: Resources,
    pub restarting: usize,
}

#[derive(Default)]
pub struct MetricsSnapshot {
    /// By queue. Gangs whose queue does not exist are under the empty name, so that users cannot add keys.
    pub gangs: BTreeMap<Text, GangCounts>,
    pub queues: BTreeMap<Text, QueueView>,
    pub flavors: BTreeMap<Text, FlavorView>,
    pub avoided_nodes: usize,
    pub kept_nodes: usize,
    /// ProvisioningRequests, by state.
    pub requests: Map<&'static str, usize>,
    pub partly_bound: usize,
    pub held: Resources,
    pub allocatable: Resources,
    /// Entries in memory by kind, which show a leak.
    pub tracked: Vec<(&'static str, usize)>,
}

impl Views<'_> {
    pub fn metrics_snapshot(self) -> MetricsSnapshot {
        let mut snapshot = MetricsSnapshot { tracked: self.state.tracked(), ..MetricsSnapshot::default() };
        (snapshot.queues, snapshot.flavors) = (self.queue_views(), self.flavor_views());
        snapshot.gangs = snapshot.queues.keys().map(|name| (name.clone(), GangCounts::default())).collect();
        for (key, gang) in self.our_gangs().take_while(|_| self.state.is_synced()) {
            let (phase, quorum) = self.phase_and_quorum(key, gang);
            let counts = snapshot.gangs.entry(self.state.queue_label(gang)).or_default();
            *counts.by_phase.entry(phase).or_default() += usize::from(gang.group.is_some());
            counts.restarting += usize::from(gang.is_restarting());
            let has_ended = gang.group.as_ref().is_none_or(|group| group.outcome.is_some());
            snapshot.partly_bound += usize::from(!quorum && gang.bound() > 0 && !has_ended);
            if let Some(reason) = waits_for(gang, phase) {
                *counts.by_reason.entry(reason.code()).or_default() += 1;
                let since = gang.run.wait.ready_since.filter(|_| reason != Reason::Held);
                counts.oldest = [counts.oldest, since].into_iter().flatten().min();
                gang.pending().iter().for_each(|uid| counts.asked.add(&self.state.pod(uid).info.shape.requests, 1));
            }
        }
        for (pod, stand_in) in self.waiting_pods() {
            if pod.gang().is_none_or(|key| self.state.gang(key).reason.is_none()) {
                snapshot
                    .gangs
                    .entry(self.state.queue_label(stand_in))
                    .or_default()
                    .asked
                    .add(&pod.info.shape.requests, 1);
            }
        }
        snapshot.kept_nodes = self.kept_nodes().len();
        for (_, request, _) in self.autoscaling.requests() {
            *snapshot.requests.entry(request.state.name()).or_default() += 1;
        }
        for (_, node, info) in self.ledger().nodes() {
            snapshot.avoided_nodes += usize::from(info.marks.avoided.is_some());
            snapshot.held.add(&node.held, 1);
            snapshot.allocatable.add(&info.allocatable, 1);
        }
        snapshot
    }

    /// The queue that a pod is charged to, as a metric's label. It is empty unless there is such a Queue.
    pub fn queue_label_of_pod(self, uid: &Uid) -> Text {
        let queue = self.payer_of(uid).map(|(queue, _)| queue);
        queue.filter(|name| self.ledger().queues().get(name).is_some()).cloned().unwrap_or_default()
    }
}
