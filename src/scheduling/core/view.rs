//! What the core shows of itself: a view per gang and queue for its status, and totals for the metrics.

use std::collections::BTreeMap;

use super::Core;
use crate::scheduling::gang::{Gang, Stage, Standing};
use crate::scheduling::ledger::Ledger;
use crate::scheduling::model::{GangKey, History, Phase, PodRef, Resources, Text, Time, Uid};
use crate::scheduling::queues::Queue;
use crate::scheduling::{Estimate, Reason};

#[derive(Clone, Debug, PartialEq)]
pub struct GangView {
    /// The PodGroup's UID and the generation that was acted on. Absent while only pods name the gang.
    pub group: Option<(Uid, i64)>,
    pub phase: Phase,
    /// Why it waits. Absent when nothing does.
    pub reason: Option<Reason>,
    pub quorum: bool,
    pub min_member: usize,
    pub bound: usize,
    pub running: usize,
    pub waiting: usize,
    pub history: History,
    pub queue: Text,
    pub position: Option<u32>,
    /// Absent outside the queue, and for the first second or so in it.
    pub estimate: Option<Estimate>,
    pub occupied_by: Vec<Uid>,
    /// Members under Muster's scheduler, and under any other.
    pub ours: usize,
    pub theirs: usize,
    /// Waiting members whose last filter reply, if they had one, did not give the reason.
    pub untold: Vec<PodRef>,
}

/// The counts include the queues below.
pub struct QueueView {
    pub queue: Queue,
    pub waiting: usize,
    pub running: usize,
}

/// The gangs that are in one queue itself.
#[derive(Default)]
pub struct GangCounts {
    pub by_phase: BTreeMap<Phase, usize>,
    pub by_reason: BTreeMap<&'static str, usize>,
    /// When the gang that has waited longest had enough members.
    pub oldest: Option<Time>,
    /// What the pending members of waiting gangs ask for.
    pub asked: Resources,
}

#[derive(Default)]
pub struct MetricsSnapshot {
    /// By queue. Gangs whose queue does not exist are under the empty name, so that users cannot add keys.
    pub gangs: BTreeMap<Text, GangCounts>,
    pub queues: BTreeMap<Text, Queue>,
    pub partly_bound: usize,
    pub held: Resources,
    pub allocatable: Resources,
    /// Entries in memory by kind, which show a leak.
    pub tracked: Vec<(&'static str, usize)>,
}

impl Core {
    /// The gangs whose view may have changed since the last call.
    pub fn take_changed(&mut self) -> Vec<GangKey> {
        if self.synced { std::mem::take(&mut self.changed).into_iter().collect() } else { Vec::new() }
    }

    /// Absent once the gang has neither a PodGroup nor members.
    pub fn view(&self, key: &GangKey) -> Option<GangView> {
        let gang = self.gangs.get(key)?;
        let quorum = self.has_quorum(gang);
        let members = || gang.members().keys().map(|uid| &self.pods[uid]);
        let owned = members().map(|pod| &pod.info).filter(|pod| !pod.owners.is_empty());
        let oldest = owned.min_by_key(|pod| (!pod.is_live(), pod.created, &pod.id.name));
        let mut occupied_by: Vec<Uid> = oldest.iter().flat_map(|pod| &pod.owners).map(|it| it.uid.clone()).collect();
        occupied_by.sort();
        let message = gang.reason.as_ref().map(Reason::to_string);
        let waiting = gang.pending().iter().map(|uid| &self.pods[uid]).filter(|_| message.is_some());
        let mut untold: Vec<PodRef> =
            waiting.filter(|pod| pod.told.as_deref() != message.as_deref()).map(|pod| pod.info.id.clone()).collect();
        untold.sort();
        let ours = members().filter(|pod| pod.ours).count();
        Some(GangView {
            group: gang.group.as_ref().map(|group| (group.uid.clone(), group.generation)),
            phase: gang.phase(quorum, self.now),
            reason: gang.reason.clone(),
            quorum,
            min_member: gang.spec().map_or(0, |spec| spec.min_member),
            bound: gang.bound(),
            running: gang.count(Standing::Running),
            waiting: gang.pending().len(),
            history: gang.run.history.clone(),
            queue: gang.charter.queue.clone(),
            position: gang.run.position,
            estimate: gang.run.estimate,
            occupied_by,
            ours,
            theirs: gang.members().len() - ours,
            untold,
        })
    }

    /// Every gang that has members, with them.
    pub fn memberships(&self) -> impl Iterator<Item = (&GangKey, Vec<Uid>)> {
        let inhabited = self.gangs.iter().filter(|(_, gang)| !gang.members().is_empty() && self.is_ours(gang));
        inhabited.map(|(key, gang)| (key, gang.members().keys().cloned().collect()))
    }

    pub fn metrics_snapshot(&self) -> MetricsSnapshot {
        let mut snapshot = MetricsSnapshot::default();
        for (name, queue) in self.ledger.queues().iter() {
            snapshot.gangs.insert(name.clone(), GangCounts::default());
            snapshot.queues.insert(name.clone(), queue.clone());
        }
        for gang in self.gangs.values().filter(|gang| self.synced && self.is_ours(gang)) {
            let quorum = self.has_quorum(gang);
            let phase = gang.phase(quorum, self.now);
            let tally = snapshot.gangs.entry(self.queue_of_gang(gang)).or_default();
            *tally.by_phase.entry(phase).or_default() += usize::from(gang.group.is_some());
            let ended = gang.group.as_ref().is_none_or(|group| group.outcome.is_some());
            snapshot.partly_bound += usize::from(!quorum && gang.bound() > 0 && !ended);
            if let Some(reason) = waits_for(gang, phase) {
                *tally.by_reason.entry(reason.code()).or_default() += 1;
                tally.oldest = tally.oldest.into_iter().chain(gang.run.ready_since).min();
                gang.pending().iter().for_each(|uid| tally.asked.add(&self.pods[uid].info.shape.requests, 1));
            }
        }
        for (_, node, info) in self.ledger.nodes() {
            snapshot.held.add(&node.held, 1);
            snapshot.allocatable.add(&info.allocatable, 1);
        }
        snapshot.tracked = vec![
            ("gangs", self.gangs.len()),
            ("nodes", self.ledger.nodes().count()),
            ("pods", self.pods.len()),
            ("holds", self.ledger.holds()),
            ("shapes", self.shapes.count()),
            ("strings", self.texts.count()),
            ("workloads", self.workloads.len() + self.dependents.len()),
            ("tombstones", self.tombstones.len()),
        ];
        snapshot
    }

    pub fn queue_views(&self) -> BTreeMap<Text, QueueView> {
        let queues = self.ledger.queues();
        let blank =
            |(name, queue): (&Text, &Queue)| (name.clone(), QueueView { queue: queue.clone(), waiting: 0, running: 0 });
        let mut views: BTreeMap<Text, QueueView> = queues.iter().map(blank).collect();
        for gang in self.gangs.values().filter(|gang| gang.group.is_some() && self.is_ours(gang)) {
            let phase = gang.phase(self.has_quorum(gang), self.now);
            let running = matches!(phase, Phase::Scheduled | Phase::Running);
            let own = &gang.charter.queue;
            let above = queues.lineage(own).map(|(name, _)| name).filter(|name| *name != own);
            for name in above.chain([own]) {
                let Some(view) = views.get_mut(name) else { continue };
                view.running += usize::from(running);
                view.waiting += usize::from(!running && waits_for(gang, phase).is_some());
            }
        }
        views
    }

    /// A gang's queue as a metric's label: empty unless both exist.
    pub fn queue_label(&self, key: &GangKey) -> Text {
        self.gangs.get(key).map(|gang| self.queue_of_gang(gang)).unwrap_or_default()
    }

    /// The same for the gang that a pod is in.
    pub fn queue_label_of_pod(&self, uid: &Uid) -> Text {
        self.pods.get(uid).and_then(|pod| pod.gang()).map(|key| self.queue_label(key)).unwrap_or_default()
    }

    fn queue_of_gang(&self, gang: &Gang) -> Text {
        self.ledger.queues().get(&gang.charter.queue).map(|_| gang.charter.queue.clone()).unwrap_or_default()
    }

    /// Other projects' PodGroups are watched too, and most of them may be another scheduler's.
    fn is_ours(&self, gang: &Gang) -> bool {
        gang.group.as_ref().is_some_and(|group| group.key.api == crate::api::names::POD_GROUP_API)
            || gang.members().keys().any(|uid| self.pods[uid].ours)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// Whether some commit has begun and not ended.
    pub fn is_committing(&self) -> bool {
        self.binds_in_flight > 0 || !self.bind_queue.is_empty()
    }

    /// The same, counting binds that are waiting to be sent again and those whose outcome is in doubt.
    pub fn has_open_commits(&self) -> bool {
        let binding = |gang: &Gang| gang.run.attempt.as_ref().is_some_and(|attempt| attempt.stage == Stage::Binding);
        self.is_committing() || self.gangs.values().any(|gang| binding(gang) || gang.count(Standing::Flying) > 0)
    }

    /// The gang that room is reserved for, and when it will fit if that is known. The room is in the ledger.
    pub fn reservation(&self) -> Option<(&GangKey, Option<Time>)> {
        self.reservation.as_ref().map(|reservation| (&reservation.rank.key, reservation.at))
    }

    /// Lets the commits under way finish, and begins no other.
    pub fn wind_down(&mut self) {
        self.winding_down = true;
    }
}

fn waits_for(gang: &Gang, phase: Phase) -> Option<&Reason> {
    gang.reason.as_ref().filter(|_| !gang.pending().is_empty() || matches!(phase, Phase::Pending | Phase::Unknown))
}
