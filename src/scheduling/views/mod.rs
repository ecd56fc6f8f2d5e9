//! What the core shows of itself. Nothing here changes anything.
//!
//! | File | For |
//! |---|---|
//! | this one | the status of PodGroups |
//! | `queues` | the status of Queues and Flavors |
//! | `bookings` | the status of NodeBookings |
//! | `parts` | a gang's parts, for the dashboard and the command line |
//! | `autoscalers` | ProvisioningRequests, and the marks on pods and nodes |
//! | `later_members` | the members that do not exist yet |
//! | `metrics` | Prometheus |
//! | `overview`, `nodes` | the dashboard |
//! | `explain` | the command line, on a core that has replayed a snapshot |

mod autoscalers;
mod bookings;
mod explain;
mod later_members;
mod metrics;
mod nodes;
mod overview;
mod parts;
mod queues;
mod rollouts;

use std::fmt;

pub use bookings::BookingView;
pub use metrics::{GangCounts, MetricsSnapshot};
pub use nodes::{FoundPod, NodeDetail, Tenant};
pub use overview::{GangSummary, MemberSummary, NodeSummary, Overview, PodOwner, ResourceUsage};
pub use parts::PartView;
pub use queues::{FlavorView, QueueView};
pub use rollouts::MixedRevisions;

use super::admission::Admission;
use super::autoscaling::Autoscaling;
use super::binding::BindQueue;
use super::ledger::Ledger;
use super::lookahead::Estimate;
use super::model::{DEFAULT_QUEUE, Ending, GangKey, History, Labels, Phase, PodRef, Standstill, Text, Time, Uid};
use super::reason::{KeptRoom, Reason};
use super::state::{Assignment, ClusterState, Gang, MemberState, Outage, Pod, Quorum, Wait};
use crate::api::names::{KUEUE_QUEUE, POD_GROUP_API, QUEUE};

#[derive(Clone, Copy)]
pub struct Views<'a> {
    state: &'a ClusterState,
    admission: &'a Admission,
    binds: &'a BindQueue,
    autoscaling: &'a Autoscaling,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GangView {
    /// The PodGroup's UID and the generation that was acted on. Absent while only pods name the gang.
    pub group: Option<(Uid, i64)>,
    pub phase: Phase,
    /// Why it waits. Absent when nothing does.
    pub reason: Option<Reason>,
    /// How its workload has ended, if it has.
    pub ending: Option<Ending>,
    /// It has `muster.dev/hold`, which has no effect while it runs.
    pub has_hold: bool,
    pub quorum: bool,
    /// It had its quorum, has fallen below it, and some members are still bound.
    pub has_lost_members: bool,
    /// It has lost all its members, and is first in line for their places.
    pub is_restarting: bool,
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
    /// Members above its quorum that wait in line.
    pub extras: Option<WaitingExtras>,
    pub down: Option<DownMembers>,
    /// The room that it keeps between two stages.
    pub kept: Option<KeptRoom>,
}

/// The reason, the position and the estimate are those of the first.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitingExtras {
    pub count: usize,
    pub reason: Reason,
    pub position: Option<u32>,
    pub estimate: Option<Estimate>,
}

/// The bound members whose node is unreachable or not ready. The names are those of the first.
#[derive(Clone, Debug, PartialEq)]
pub struct DownMembers {
    pub count: usize,
    pub pod: Text,
    pub node: Text,
    pub outage: Outage,
}

impl fmt::Display for DownMembers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "member {} is on node {}, which is {}", self.pod, self.node, self.outage.words())?;
        match self.count {
            1 => Ok(()),
            count => write!(f, "; {count} members are on such nodes"),
        }
    }
}

/// A pod that binds alone and waits in line.
pub struct WaitingPod {
    pub id: PodRef,
    /// Present for a member above the quorum.
    pub gang: Option<GangKey>,
    pub reason: Reason,
    /// Filter's last reply, if it has been asked.
    pub last_refusal: Option<Text>,
}

impl<'a> Views<'a> {
    pub(super) fn new(
        state: &'a ClusterState,
        admission: &'a Admission,
        binds: &'a BindQueue,
        autoscaling: &'a Autoscaling,
    ) -> Self {
        Self { state, admission, binds, autoscaling }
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
        let reason = gang.shown_reason();
        let message = reason.as_ref().map(Reason::to_string);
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
            reason,
            ending: gang.ending().cloned(),
            has_hold: self.state.has_hold(gang),
            quorum,
            has_lost_members: gang.run.loss.is_some() && gang.bound() > 0,
            is_restarting: gang.is_restarting(),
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
            extras: self.waiting_extras(key, gang),
            down: self.down_members(gang),
            kept: self.state.kept_room(key),
            untold,
        })
    }

    /// The gangs and the stand-ins that wait for room, in their turn as it is now.
    pub fn turns(self) -> Vec<GangKey> {
        self.admission.backlog().turns(self.ledger()).into_iter().map(|rank| rank.key).collect()
    }

    /// Those that would be gangs, and that no PodGroup stands for.
    pub fn suspended_workloads(self) -> Vec<Standstill> {
        let mut all: Vec<Standstill> = self.state.suspended_workloads().cloned().collect();
        all.sort_by_cached_key(|it| (it.created, it.namespace.clone(), it.workload.name.clone()));
        all
    }

    /// The queue that a workload without pods names by its labels, or else its Namespace does.
    pub fn queue_by_labels(self, labels: &Labels, namespace: &str) -> Text {
        let ledger = self.ledger();
        let of_kueue = || labels.get(KUEUE_QUEUE).filter(|name| ledger.queues().get(name).is_some());
        let named = labels.get(QUEUE).or_else(of_kueue).or_else(|| ledger.namespace_queue(namespace));
        named.cloned().unwrap_or_else(|| DEFAULT_QUEUE.into())
    }

    pub fn pods_in_line(self) -> Vec<WaitingPod> {
        let pods = self.waiting_pods().filter_map(|(pod, stand_in)| {
            let (id, gang, last_refusal) = (pod.info.id.clone(), pod.gang().cloned(), pod.last_refusal.clone());
            Some(WaitingPod { id, gang, reason: stand_in.shown_reason()?, last_refusal })
        });
        pods.collect()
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

    /// The pods that bind alone and wait in line, each with its stand-in.
    fn waiting_pods(self) -> impl Iterator<Item = (&'a Pod, &'a Gang)> {
        let all = self.state.gangs().filter_map(move |(key, gang)| Some((self.state.pod_behind(key)?, gang)));
        all.filter(|(pod, _)| !pod.is_granted())
    }

    fn waiting_extras(self, key: &GangKey, gang: &Gang) -> Option<WaitingExtras> {
        let waiting = gang.pending().iter().filter(|uid| !key.is_stand_in() && !self.state.pod(uid).is_granted());
        let stand_ins: Vec<&Gang> = waiting.filter_map(|uid| Some(self.state.stand_in_of(uid)?.1)).collect();
        // The members of optional parts wait in the gang's own name.
        let parts = self.state.parts_of(gang).filter(|_| gang.reason.is_some() && self.state.quorum(key).is_met());
        let optional = parts.map_or(0, |it| it.held_back().iter().filter(|uid| gang.pending().contains(*uid)).count());
        let all = stand_ins.iter().copied().chain((optional > 0).then_some(gang));
        let first = all.min_by_key(|it| (it.run.wait.position.unwrap_or(u32::MAX), it.run.wait.arrival))?;
        let Wait { position, estimate, .. } = &first.run.wait;
        Some(WaitingExtras {
            count: stand_ins.len() + optional,
            reason: first.shown_reason()?,
            position: *position,
            estimate: estimate.clone(),
        })
    }

    fn down_members(self, gang: &Gang) -> Option<DownMembers> {
        let down = gang.bound_members().filter_map(|uid| {
            let pod = &self.state.pod(uid).info;
            let node = pod.node.as_ref()?;
            Some((&pod.id.name, node, self.state.outage_of(node)?))
        });
        let down: Vec<_> = down.collect();
        let &(pod, node, outage) = down.iter().min_by_key(|(pod, ..)| (pod.len(), *pod))?;
        Some(DownMembers { count: down.len(), pod: pod.clone(), node: node.clone(), outage })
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
                || !key.is_stand_in() && gang.members().keys().any(|uid| self.state.pod(uid).ours)
        })
    }
}

fn waits_for(gang: &Gang, phase: Phase) -> Option<Reason> {
    gang.shown_reason().filter(|reason| *reason != Reason::WorkloadEnded).filter(|_| {
        !gang.pending().is_empty()
            || gang.is_restarting()
            || gang.keeps_later_places()
            || matches!(phase, Phase::Pending | Phase::Unknown)
    })
}
