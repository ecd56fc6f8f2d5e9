//! What the core shows of itself. Nothing here changes anything.
//!
//! | File | For |
//! |---|---|
//! | this one | the status of PodGroups and Queues |
//! | `bookings` | the status of NodeBookings |
//! | `metrics` | Prometheus |
//! | `overview` | the dashboard |
//! | `explain` | the command line, on a core that has replayed a snapshot |

mod bookings;
mod explain;
mod metrics;
mod overview;

use std::collections::BTreeMap;

pub use bookings::BookingView;
pub use metrics::{GangCounts, MetricsSnapshot};
pub use overview::{GangSummary, MemberSummary, NodeSummary, Overview, ResourceUsage};

use super::admission::Admission;
use super::binding::BindQueue;
use super::ledger::Ledger;
use super::lookahead::Estimate;
use super::model::{GangKey, History, Phase, PodRef, Text, Time, Uid};
use super::queues::Queue;
use super::reason::Reason;
use super::state::{Assignment, ClusterState, Gang, MemberState, Pod, Quorum};
use crate::api::names::POD_GROUP_API;

#[derive(Clone, Copy)]
pub struct Views<'a> {
    state: &'a ClusterState,
    admission: &'a Admission,
    binds: &'a BindQueue,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GangView {
    /// The PodGroup's UID and the generation that was acted on. Absent while only pods name the gang.
    pub group: Option<(Uid, i64)>,
    pub phase: Phase,
    /// Why it waits. Absent when nothing does.
    pub reason: Option<Reason>,
    pub quorum: bool,
    /// It had its quorum, has fallen below it, and some members are still bound.
    pub has_lost_members: bool,
    pub min_member: usize,
    pub bound: usize,
    pub running: usize,
    pub waiting: usize,
    pub history: History,
    pub queue: Text,
    /// When its present wait began, by which it is ordered.
    pub waiting_since: Option<Time>,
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

impl<'a> Views<'a> {
    pub(super) fn new(state: &'a ClusterState, admission: &'a Admission, binds: &'a BindQueue) -> Self {
        Self { state, admission, binds }
    }

    /// Absent once the gang has neither a PodGroup nor members.
    pub fn gang(self, key: &GangKey) -> Option<GangView> {
        let gang = self.state.find_gang(key)?;
        let (phase, quorum) = self.phase_and_quorum(key, gang);
        let members = || gang.members().keys().map(|uid| self.state.pod(uid));
        let owned = members().map(|pod| &pod.info).filter(|pod| !pod.owners.is_empty());
        let oldest = owned.min_by_key(|pod| (!pod.is_live(), pod.created, &pod.id.name));
        let mut occupied_by: Vec<Uid> = oldest.iter().flat_map(|pod| &pod.owners).map(|it| it.uid.clone()).collect();
        occupied_by.sort();
        let message = gang.reason.as_ref().map(Reason::to_string);
        // kube-scheduler never calls filter for a pod that lacks a claim.
        let is_waiting = |pod: &&Pod| matches!(pod.member_state(), MemberState::Pending | MemberState::LacksClaim);
        let waiting = members().take_while(|_| message.is_some()).filter(is_waiting);
        let mut untold: Vec<PodRef> = waiting
            .filter(|pod| pod.last_refusal.as_deref() != message.as_deref())
            .map(|pod| pod.info.id.clone())
            .collect();
        untold.sort();
        let ours = members().filter(|pod| pod.ours).count();
        Some(GangView {
            group: gang.group.as_ref().map(|group| (group.uid.clone(), group.generation)),
            phase,
            reason: gang.reason.clone(),
            quorum,
            has_lost_members: gang.run.loss.is_some() && gang.bound() > 0,
            min_member: gang.spec().map_or(0, |spec| spec.min_member),
            bound: gang.bound(),
            running: gang.count(MemberState::Running),
            waiting: gang.pending().len() + gang.count(MemberState::LacksClaim),
            history: gang.run.history.clone(),
            queue: gang.effective.queue.clone(),
            waiting_since: gang.run.wait.seniority.as_ref().map(|seniority| seniority.since),
            position: gang.run.wait.position,
            estimate: gang.run.wait.estimate.clone(),
            occupied_by,
            ours,
            theirs: gang.members().len() - ours,
            untold,
        })
    }

    pub fn queue_views(self) -> BTreeMap<Text, QueueView> {
        let queues = self.ledger().queues();
        let blank =
            |(name, queue): (&Text, &Queue)| (name.clone(), QueueView { queue: queue.clone(), waiting: 0, running: 0 });
        let mut views: BTreeMap<Text, QueueView> = queues.iter().map(blank).collect();
        for (key, gang) in self.our_gangs().filter(|(_, gang)| gang.group.is_some()) {
            let (phase, _) = self.phase_and_quorum(key, gang);
            let running = matches!(phase, Phase::Scheduled | Phase::Running);
            let own = &gang.effective.queue;
            let above = queues.lineage(own).map(|(name, _)| name).filter(|name| *name != own);
            for name in above.chain([own]) {
                let Some(view) = views.get_mut(name) else { continue };
                view.running += usize::from(running);
                view.waiting += usize::from(!running && waits_for(gang, phase).is_some());
            }
        }
        views
    }

    /// Whether some commit has begun and not ended.
    pub fn is_committing(self) -> bool {
        self.binds.outstanding() > 0
    }

    /// The same, counting Bindings that are waiting to be sent again and those whose outcome is unknown.
    pub fn has_open_commits(self) -> bool {
        self.is_committing() || self.state.gangs().any(|(_, gang)| gang.is_committing())
    }

    /// Whether a nomination that has waited its turn to be written is still of use.
    pub fn awaits_filter(self, uid: &Uid) -> bool {
        self.state.find_pod(uid).is_some_and(|pod| pod.is_assigned_and(Assignment::awaits_filter))
    }

    /// The gangs that room is reserved for, in turn, and when each will fit if that is known. The room is in the ledger.
    pub fn reservations(self) -> impl Iterator<Item = (&'a GangKey, Option<Time>)> {
        self.ledger().reservations().iter().map(|reservation| (reservation.gang(), reservation.hold.end))
    }

    fn ledger(self) -> &'a Ledger {
        self.state.ledger()
    }

    fn is_queued(self, key: &GangKey) -> bool {
        self.admission.backlog().rank_of(key).is_some()
    }

    fn phase_and_quorum(self, key: &GangKey, gang: &Gang) -> (Phase, bool) {
        let quorum = Quorum::new(self.state, key, gang).is_met();
        (gang.phase(quorum, self.is_queued(key), self.state.now()), quorum)
    }

    /// Other projects' PodGroups are watched too, and most of them may be another scheduler's.
    fn our_gangs(self) -> impl Iterator<Item = (&'a GangKey, &'a Gang)> {
        self.state.gangs().filter(move |(key, gang)| {
            gang.group.is_some() && key.api == POD_GROUP_API
                || gang.members().keys().any(|uid| self.state.pod(uid).ours)
        })
    }
}

fn waits_for(gang: &Gang, phase: Phase) -> Option<&Reason> {
    gang.reason.as_ref().filter(|_| !gang.pending().is_empty() || matches!(phase, Phase::Pending | Phase::Unknown))
}
