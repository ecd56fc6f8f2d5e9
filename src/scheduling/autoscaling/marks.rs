//! What autoscalers should find on each pod, and the nodes that they must not remove.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};

use super::{Autoscaling, Way, members};
use crate::api::autoscalers::NO_REQUEST;
use crate::scheduling::ledger::HoldCause;
use crate::scheduling::model::{GangKey, Mark, PodEdit, Set, Signal, Text, Uid};
use crate::scheduling::reason::Reason;
use crate::scheduling::state::{ClusterState, Gang, MemberState, Membership, Pod};

/// Most attempts are over before a mark could be written.
const QUICK_ATTEMPT: TimeDelta = TimeDelta::seconds(2);

/// In a backlog Bindings wait for one another, and marks would only get in their way.
const QUICK_COMMIT: TimeDelta = TimeDelta::seconds(20);

/// What a pod that has no node may cause.
enum Role<'a> {
    /// It is being placed, so nothing is written.
    Starting,
    ScalesUp,
    Consumes {
        request: &'a Text,
        is_provisioned: bool,
    },
    /// `is_queued` is false for a gang that may be complete in a moment.
    Waits {
        is_queued: bool,
    },
}

impl Autoscaling {
    pub fn pod_edit(&self, state: &ClusterState, pod: &Pod) -> Option<PodEdit> {
        let (info, found) = (&pod.info, &pod.info.autoscalers);
        if !pod.ours || !info.is_live() || pod.removal.is_some() {
            return None;
        }
        let nothing =
            PodEdit { pod: info.id.clone(), marks: None, request: None, is_hidden: None, needs_toleration: false };
        let mut edit = nothing.clone();
        if info.node.is_some() {
            let is_wanted = self.settings.marks && pod.gang().is_some();
            let differs = found.marks.contains(if is_wanted { &Mark::Absent } else { &Mark::Ours });
            edit.marks = differs.then_some((found.marks, is_wanted));
            return (edit != nothing).then_some(edit);
        }
        let role = self.role_of(state, pod);
        let follows_siblings =
            || pod.assignment.is_none() && pod.gang().is_some_and(|key| state.passes_on_class_toleration(key));
        edit.needs_toleration = state.lacks_class_toleration(info)
            && (matches!(role, Role::Consumes { is_provisioned: true, .. }) || follows_siblings());
        let request = match role {
            Role::Starting => return (edit != nothing).then_some(edit),
            _ if self.settings.class.is_none() || found.has_foreign_request => None,
            Role::ScalesUp => None,
            Role::Consumes { request, .. } => Some(request.clone()),
            Role::Waits { is_queued } => {
                let may_be_seen = found.signal == Signal::Unschedulable || is_queued && !info.gated;
                found.request.clone().or_else(|| may_be_seen.then(|| NO_REQUEST.into()))
            }
        };
        edit.request = (request != found.request).then_some(request);
        edit.is_hidden = match (found.signal, self.settings.hides_pods && !matches!(role, Role::ScalesUp)) {
            (Signal::Unschedulable, true) => Some(true),
            (Signal::Hidden, false) => Some(false),
            _ => None,
        };
        (edit != nothing).then_some(edit)
    }

    /// Whether filter must refuse the pod in a way that does not make it `Unschedulable`.
    pub fn hides_refusal(&self, state: &ClusterState, uid: &Uid) -> bool {
        let Some(pod) = state.find_pod(uid).filter(|_| self.settings.hides_pods) else { return false };
        match self.role_of(state, pod) {
            Role::Starting | Role::ScalesUp => false,
            Role::Consumes { .. } | Role::Waits { is_queued: true } => true,
            // The back-off after an error would delay a gang whose last member is about to come.
            Role::Waits { is_queued: false } => {
                matches!(pod.info.autoscalers.signal, Signal::Hidden | Signal::Retrying)
            }
        }
    }

    fn role_of(&self, state: &ClusterState, pod: &Pod) -> Role<'_> {
        if pod.assignment.is_some() || pod.is_granted() {
            return Role::Starting;
        }
        if let Some((key, stand_in)) = state.stand_in_of(&pod.info.id.uid) {
            let has_no_limit = !state.ledger().queues().is_limited(&stand_in.effective.queue);
            let lacks_room = matches!(stand_in.reason, None | Some(Reason::NoRoom(_) | Reason::Queued { .. }));
            let may_buy = self.buyers.contains_key(&key) || has_no_limit && lacks_room;
            return if may_buy { Role::ScalesUp } else { Role::Waits { is_queued: true } };
        }
        let (key, gang) = match &pod.membership {
            Membership::Ordinary => return Role::ScalesUp,
            Membership::Undecided(_) => return Role::Waits { is_queued: false },
            Membership::Member(key) => (key, state.gang(key)),
        };
        match self.buyers.get(key).map(|buyer| &buyer.way) {
            _ if gang.attempt().is_some() || gang.has_open_bindings() => Role::Starting,
            _ if gang.reason.is_none() && pod.member_state() == MemberState::Pending => Role::Starting,
            Some(Way::ByPods) => Role::ScalesUp,
            Some(Way::Drafted(draft, _)) => Role::Consumes { request: &draft.name, is_provisioned: false },
            Some(Way::Requested(request)) => Role::Consumes { request, is_provisioned: false },
            Some(Way::Provisioned(request, _)) => Role::Consumes { request, is_provisioned: true },
            Some(Way::BackingOff) | None => {
                Role::Waits { is_queued: gang.run.wait.position.is_some() || gang.reason == Some(Reason::Held) }
            }
        }
    }

    /// The nodes that look emptier to an autoscaler than they are, each with a gang that it is kept for.
    pub fn kept_nodes<'a>(&'a self, state: &'a ClusterState) -> BTreeMap<&'a Text, &'a GangKey> {
        let (ledger, mut kept) = (state.ledger(), BTreeMap::new());
        if !self.settings.marks {
            return kept;
        }
        let mut keep = |node, key: &'a GangKey| {
            if let Some(info) = &ledger.node(node).info {
                kept.entry(&info.name).and_modify(|known: &mut &'a GangKey| *known = key.min(*known)).or_insert(key);
            }
        };
        let is_slow = |gang: &Gang| {
            let latest = state.now() - if gang.is_committing() { QUICK_COMMIT } else { QUICK_ATTEMPT };
            gang.attempt().is_some_and(|attempt| attempt.id() <= latest.timestamp_millis())
        };
        for allocation in ledger.allocations().take_while(|_| ledger.gang_holds() > 0) {
            if let (Some(hold), Some(key)) = (&allocation.hold, allocation.held_for())
                && (hold.cause != HoldCause::Assignment || is_slow(state.gang(key)))
            {
                keep(allocation.node, key);
            }
        }
        // An autoscaler that knows no gangs removes the first new node while the gang waits for the last.
        let buyers = self.order.iter().filter(|key| !self.new_nodes.is_empty() && !key.is_stand_in());
        let mut taken = Set::default();
        for key in buyers {
            let Some(since) = state.gang(key).run.wait.seniority.as_ref().map(|it| it.since.trunc_subsecs(0)) else {
                continue;
            };
            let Some(need) = state.quorum(key).current_need() else { continue };
            let members = members::needed(&need);
            let shapes: Set<_> = members.iter().map(|pod| &pod.shape).collect();
            let joined = self.new_nodes.iter().filter(|(_, at)| *at >= since).filter_map(|(name, _)| ledger.find(name));
            let usable = joined.filter(|node| shapes.iter().any(|shape| ledger.node(*node).room_for(shape) > 0));
            usable.filter(|node| taken.insert(*node)).take(members.len()).for_each(|node| keep(node, key));
        }
        // A gang that has room on a node is named before one that waits for that room.
        for reservation in ledger.reservations() {
            for info in reservation.nodes.iter().filter_map(|node| ledger.node(*node).info.as_ref()) {
                kept.entry(&info.name).or_insert(reservation.gang());
            }
        }
        kept
    }
}
