//! What the core shows of itself: a view per gang for its status, and totals for the metrics.

use std::collections::BTreeMap;

use super::Core;
use crate::scheduling::gang::{Gang, Stage, Standing};
use crate::scheduling::ledger::Ledger;
use crate::scheduling::model::{GangKey, History, Phase, PodRef, Resources, Text, Time, Uid};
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

#[derive(Default)]
pub struct Census {
    pub by_phase: BTreeMap<Phase, usize>,
    pub by_reason: BTreeMap<&'static str, usize>,
    /// When the gang that has waited longest had enough members.
    pub oldest: Option<Time>,
    pub partly_bound: usize,
    pub held: Resources,
    /// What the pending members of waiting gangs ask for.
    pub asked: Resources,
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
            min_member: gang.terms().map_or(0, |terms| terms.min_member),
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

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        for gang in self.gangs.values().filter(|gang| self.synced && self.is_ours(gang)) {
            let quorum = self.has_quorum(gang);
            let phase = gang.phase(quorum, self.now);
            *census.by_phase.entry(phase).or_default() += usize::from(gang.group.is_some());
            let ended = gang.group.as_ref().is_none_or(|group| group.outcome.is_some());
            census.partly_bound += usize::from(!quorum && gang.bound() > 0 && !ended);
            let waits = !gang.pending().is_empty() || matches!(phase, Phase::Pending | Phase::Unknown);
            if let Some(reason) = gang.reason.as_ref().filter(|_| waits) {
                *census.by_reason.entry(reason.code()).or_default() += 1;
                census.oldest = census.oldest.into_iter().chain(gang.run.ready_since).min();
                gang.pending().iter().for_each(|uid| census.asked.add(&self.pods[uid].info.shape.requests, 1));
            }
        }
        for (_, node, info) in self.ledger.nodes() {
            census.held.add(&node.held, 1);
            census.allocatable.add(&info.allocatable, 1);
        }
        census.tracked = vec![
            ("gangs", self.gangs.len()),
            ("pods", self.pods.len()),
            ("holds", self.ledger.holds()),
            ("shapes", self.shapes.count()),
            ("strings", self.texts.count()),
            ("workloads", self.workloads.len() + self.dependents.len()),
            ("tombstones", self.tombstones.len()),
        ];
        census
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
