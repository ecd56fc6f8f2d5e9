//! What the core knows of one pod. `docs/contributing.md` gives the states of its assignment.
//!
//! A pod loses its assignment when it is bound, deleted or called off. While a Binding may still be applied, the
//! assignment stays whatever else happens.

use std::sync::Arc;

use super::claims::Fault;
use super::gang::MemberState;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::messages::{CallId, Cause, Disruption};
use crate::scheduling::model::{Admitted, GangKey, PodInfo, PodPhase, Set, Shared, Stamp, Text, Time};
use crate::scheduling::reason::Reason;

/// Other parts get it by shared reference only. [`super::ClusterState`] is its one writer.
pub struct Pod {
    pub info: Arc<PodInfo>,
    pub membership: Membership,
    /// Its own queue. A member that is Muster's has none, and is in its gang's.
    pub queue: Option<Text>,
    /// Whom it is charged to.
    pub user: Text,
    /// A gang of one waits in line for it.
    pub has_stand_in: bool,
    /// The node that Muster has given it. It lasts until the watch shows the pod bound.
    pub assignment: Option<Assignment>,
    /// The open bind call, which is always for the assigned node.
    pub call: Option<CallId>,
    /// Its scheduler calls this extender.
    pub ours: bool,
    /// The first of its claims that is missing or cannot be used.
    pub claim_fault: Option<Box<Fault>>,
    /// The node that its claims were last followed to, and whether it was bound there.
    pub(super) claims_on: Option<(NodeId, bool)>,
    pub first_seen: Time,
    /// The watch has shown it, and not only a filter call.
    pub is_watched: bool,
    /// When filter last judged it, or Muster placed it without a call.
    pub last_tried: Option<Time>,
    /// It is among kube-scheduler's unschedulable pods, and will not be tried again unless it is woken.
    pub unschedulable: bool,
    /// What the last filter reply said, if that refused it.
    pub last_refusal: Option<Text>,
    /// A request to lift its gate is on its way.
    pub ungating: bool,
    /// Muster is deleting it.
    pub removal: Option<Box<Removal>>,
    /// Where Muster has evicted a gang for this ordinary pod, or has granted it room in its turn.
    pub nomination: Option<Box<PodNomination>>,
    pub evidence: Option<Box<Evidence>>,
}

#[derive(Clone, PartialEq)]
pub enum Membership {
    Ordinary,
    Member(GangKey),
    /// It may be a member, so it cannot be placed at all.
    Undecided(Box<Reason>),
}

#[derive(Clone)]
pub struct Assignment {
    pub node: NodeId,
    pub state: BindState,
    /// Filter has answered with this node, so kube-scheduler has assumed the pod there.
    pub assumed: bool,
    /// Its affinity is to siblings, which kube-scheduler sees only once they are bound, so it binds after them.
    pub follows_siblings: bool,
    /// Only its own bind call proves it, however plain it is.
    pub needs_own_call: bool,
    /// Muster has asked for its `nominatedNodeName` to be set.
    pub nominated: bool,
    /// A bind call of its own has failed.
    pub lost_a_call: bool,
    /// How often filter has turned it down, since it was last pinned, because its node was not in the sample.
    pub misses: u8,
    /// How many Bindings have been sent.
    pub sends: u32,
    /// What the latest of them stamps the pod with.
    pub stamp: Option<Box<Stamp>>,
    /// A Binding went unanswered, and could still be applied until this time.
    pub unknown_until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BindState {
    /// Part of an attempt that has not yet committed.
    Held,
    /// A member that binds alone, waiting for the live PodGroup with this ticket.
    Confirming(u64),
    Queued,
    InFlight(Request),
    /// Between two requests.
    BackingOff,
    /// The API server has said that it is bound.
    Acked,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Binding,
    /// A read of the pod, to learn the outcome of a Binding that went unanswered.
    Verification,
}

impl Assignment {
    pub fn new(node: NodeId, state: BindState) -> Self {
        Self {
            node,
            state,
            assumed: false,
            follows_siblings: false,
            needs_own_call: false,
            nominated: false,
            lost_a_call: false,
            misses: 0,
            sends: 0,
            stamp: None,
            unknown_until: None,
        }
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.state, BindState::InFlight(_))
    }

    /// Whether the pod may be bound, or may yet become so, without another decision.
    pub fn has_unknown_outcome(&self) -> bool {
        self.is_in_flight() || self.unknown_until.is_some() && self.state != BindState::Acked
    }

    /// Whether the room must stay taken whatever else happens, because the pod may be on the node.
    pub fn is_committed(&self) -> bool {
        self.has_unknown_outcome() || self.state == BindState::Acked
    }

    /// When a bind call fails, kube-scheduler takes the pod off the node and clears its nomination.
    pub(super) fn forget_call(&mut self) {
        (self.assumed, self.nominated, self.lost_a_call) = (false, false, true);
    }

    /// Whether the room is held and kube-scheduler has yet to be told of it.
    pub fn awaits_filter(&self) -> bool {
        self.state == BindState::Held && !self.assumed
    }
}

#[derive(Clone)]
pub struct Removal {
    pub step: RemovalStep,
    pub why: Disruption,
    pub since: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RemovalStep {
    /// It is marked and deleted in one go.
    Alone(Cause),
    /// With its whole gang: first this, then `Delete`.
    Mark,
    Delete,
}

pub struct PodNomination {
    pub node: Text,
    /// When to see whether its victims are still leaving.
    pub until: Time,
}

/// What kube-scheduler has shown about a member beyond what the planner models.
#[derive(Default)]
pub struct Evidence {
    /// The node that it was last sent to, where a volume may since have been made for it.
    pub last_node: Option<NodeId>,
    /// Nodes that had room but were not offered, and until when that is believed.
    pub refused: Option<(Arc<Set<NodeId>>, Time)>,
    /// It had a place in an attempt that expired, and kube-scheduler never brought it.
    pub no_show: bool,
}

impl Pod {
    pub(super) fn new(info: PodInfo, ours: bool, now: Time, is_watched: bool) -> Self {
        Self {
            membership: Membership::Ordinary,
            queue: None,
            user: Text::default(),
            has_stand_in: false,
            assignment: None,
            call: None,
            ours,
            claim_fault: None,
            claims_on: None,
            first_seen: now,
            is_watched,
            last_tried: None,
            unschedulable: info.unschedulable,
            last_refusal: None,
            ungating: false,
            removal: None,
            nomination: None,
            evidence: None,
            info: Arc::new(info),
        }
    }

    pub fn gang(&self) -> Option<&GangKey> {
        match &self.membership {
            Membership::Member(key) => Some(key),
            _ => None,
        }
    }

    /// The marks that it has, or will have if a Binding that was sent is applied.
    pub fn admitted(&self) -> Option<&Shared<Admitted>> {
        let sent = || self.assignment.as_ref().filter(|it| it.is_committed())?.stamp.as_ref()?.admitted.as_ref();
        self.info.admitted().or_else(sent)
    }

    /// The gang that its Binding put it in, or none, whatever its labels say by now.
    pub(super) fn membership_by_marks(&self) -> Option<Membership> {
        let info = &self.info;
        if !self.ours || info.node.is_none() {
            return None;
        }
        let key = |it: &Admitted| GangKey { namespace: info.id.namespace.clone(), name: it.name.clone(), api: it.api };
        let member = info.admitted().map(|admitted| Membership::Member(key(admitted)));
        member.or(info.bound_ungrouped.then_some(Membership::Ordinary))
    }

    pub fn lacks_claim(&self) -> bool {
        self.claim_fault.is_some()
    }

    pub fn is_ordinary(&self) -> bool {
        matches!(self.membership, Membership::Ordinary)
    }

    pub fn bind_state(&self) -> Option<BindState> {
        self.assignment.as_ref().map(|assignment| assignment.state)
    }

    pub fn assigned_node(&self) -> Option<NodeId> {
        self.assignment.as_ref().map(|assignment| assignment.node)
    }

    /// Whether it has an assignment that passes `test`.
    pub fn is_assigned_and(&self, test: impl FnOnce(&Assignment) -> bool) -> bool {
        self.assignment.as_ref().is_some_and(test)
    }

    pub fn refused_nodes(&self, now: Time) -> Option<&Arc<Set<NodeId>>> {
        self.evidence.as_ref()?.refused.as_ref().filter(|(_, until)| now < *until).map(|(nodes, _)| nodes)
    }

    pub fn was_no_show(&self) -> bool {
        self.evidence.as_ref().is_some_and(|evidence| evidence.no_show)
    }

    pub fn member_state(&self) -> MemberState {
        let is_bound = self.info.node.is_some() || self.bind_state() == Some(BindState::Acked);
        if !self.info.is_live() || self.removal.is_some() {
            MemberState::Ended
        } else if is_bound && self.info.phase == PodPhase::Running {
            MemberState::Running
        } else if is_bound {
            MemberState::Bound
        } else if self.is_assigned_and(Assignment::has_unknown_outcome) {
            MemberState::Binding
        } else if !self.ours {
            MemberState::OtherScheduler
        } else if self.info.gated_by_others {
            MemberState::Gated
        } else if self.lacks_claim() {
            MemberState::LacksClaim
        } else {
            MemberState::Pending
        }
    }
}
