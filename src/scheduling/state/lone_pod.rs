//! Where a pod that binds alone may go: an ordinary pod, or a member whose gang's quorum stands.
//!
//! kube-scheduler chooses its node. Muster only closes nodes for what kube-scheduler does not know: holds,
//! reservations, bookings, quota, a required topology, and pods that were bound directly a moment ago.

use super::{ClusterState, Gang};
use crate::scheduling::ledger::{Allocation, Closed, NodeId, Reservations};
use crate::scheduling::model::{GangKey, PodInfo, SYSTEM_CRITICAL, Set, Text, Uid};
use crate::scheduling::planner::{self, Peers};
use crate::scheduling::reason::Reason;

#[derive(Clone, Copy)]
pub struct LonePod<'a> {
    state: &'a ClusterState,
    pod: &'a PodInfo,
}

/// Where a member of a gang with a required topology must stay.
pub struct Domain {
    pub label: Text,
    /// Absent until the gang has a node.
    pub value: Option<Text>,
}

impl Domain {
    pub fn reason(self) -> Reason {
        Reason::OutsideDomain { label: self.label, value: self.value }
    }
}

impl<'a> LonePod<'a> {
    pub(super) fn new(state: &'a ClusterState, pod: &'a PodInfo) -> Self {
        Self { state, pod }
    }

    /// Whether Muster has nothing to add to kube-scheduler's verdict, on any node.
    pub fn needs_no_check(self) -> bool {
        self.gang().is_none() && self.kube_scheduler_knows_all() && !self.state.ledger.has_bookings()
    }

    /// The indexes of the `nodes` that are closed to the pod, or when all are, why. `None` is an unknown node.
    pub fn closed_among(self, nodes: &[Option<NodeId>]) -> Result<Vec<usize>, Reason> {
        let ledger = &self.state.ledger;
        let (is_critical, domain) = (self.priority() >= SYSTEM_CRITICAL, self.domain());
        self.check_quota(None)?;
        let peers = if self.kube_scheduler_knows_all() { None } else { self.anti_affinity() };
        let booked = self.booked();
        let is_closed = |id: NodeId| {
            let is_ruled_out =
                |peers: &Peers| ledger.node(id).info.as_ref().is_some_and(|it| peers.anti_affinity_excludes(it));
            // A gang's plan makes way for a nominated pod, so keeping that off its node would stop them both.
            let peers = peers.as_ref().filter(|_| self.allocation().is_none_or(|own| own.node != id));
            let is_taken = || !self.fits_beside_holds(id, &[]) || peers.is_some_and(is_ruled_out);
            booked.by(id).is_some()
                || !self.is_within(id, &domain)
                || !is_critical && is_taken()
                || self.check_quota(Some(id)).is_err()
        };
        let closed: Vec<usize> =
            (0..nodes.len()).filter(|index| nodes[*index].map_or(domain.is_some(), is_closed)).collect();
        if closed.len() < nodes.len() || nodes.is_empty() {
            return Ok(closed);
        }
        nodes.iter().try_for_each(|node| self.check_quota(*node))?;
        let inside: Vec<NodeId> = nodes.iter().flatten().copied().filter(|id| self.is_within(*id, &domain)).collect();
        let reserved = inside.iter().filter(|id| self.keeps_off().cover(ledger.node(**id)));
        let reservation = reserved.filter_map(|id| ledger.reservation_on(*id)).next();
        let booking = inside.iter().find_map(|id| booked.by(*id));
        Err(match (domain, reservation, booking) {
            (Some(domain), ..) if inside.is_empty() => domain.reason(),
            (_, Some(reservation), _) => Reason::RoomReserved(reservation.gang().clone()),
            (.., Some(booking)) => Reason::Booked(booking.clone()),
            _ => Reason::RoomHeld,
        })
    }

    /// The other pods, if its anti-affinity or theirs could keep it off a node.
    pub fn anti_affinity(self) -> Option<Peers<'a>> {
        let ledger = &self.state.ledger;
        if self.pod.shape.anti_affinity.is_empty() && !ledger.has_anti_affinity() {
            return None;
        }
        let mut peers = Peers::new(ledger, self.pod);
        // A nominated pod is in the ledger, where its own anti-affinity would rule it out.
        if let Some(own) = self.allocation()
            && let Some(node) = &ledger.node(own.node).info
        {
            peers.count_sibling(&own.pod, node, -1);
        }
        Some(peers)
    }

    /// The reservations that the pod does not outrank, and must stay out of.
    pub fn keeps_off(self) -> Reservations {
        let reservations = self.state.ledger.reservations().iter().enumerate();
        let ahead = reservations.filter(|(_, it)| self.priority() <= it.priority.min(SYSTEM_CRITICAL - 1));
        ahead.map(|(index, _)| index).collect()
    }

    pub fn booked(self) -> Closed {
        self.state.closed_to(self.pod, self.state.now)
    }

    pub fn domain(self) -> Option<Domain> {
        let (key, gang) = self.gang()?;
        let label = gang.spec()?.topology.required.as_ref()?;
        // When no member is bound, the first that is assigned chooses for the rest.
        let in_attempt = self.state.attempt_members(key).map(|(_, pod)| pod);
        let members = in_attempt.chain(gang.members().keys().map(|uid| self.state.pod(uid)));
        let mut nodes = self.state.quorum(key).anchors().chain(members.filter_map(|pod| pod.assigned_node()));
        let value = nodes.find_map(|node| self.state.ledger.node(node).label(label)).cloned();
        Some(Domain { label: label.clone(), value })
    }

    pub fn is_within(self, node: NodeId, domain: &Option<Domain>) -> bool {
        domain.as_ref().is_none_or(|Domain { label, value }| {
            let found = self.state.ledger.node(node).label(label);
            found.is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
        })
    }

    /// The node that the planner would choose within the pod's domain, among those that `allowed` accepts.
    pub fn best_node(self, keeps_off: Reservations, allowed: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let (domain, booked) = (self.domain(), self.booked());
        let allowed = |node| allowed(node) && booked.by(node).is_none() && self.is_within(node, &domain);
        planner::place_one(&self.state.ledger, self.pod, keeps_off, allowed)
    }

    /// Whether the pod fits on a node once `victims` have left. A node with nothing held is left to kube-scheduler.
    pub fn fits_beside_holds(self, id: NodeId, victims: &[Uid]) -> bool {
        let (state, pod) = (self.state, self.pod);
        let node = state.ledger.node(id);
        // A pod that is nominated there is in the gang's way, so keeping it out would stop them both.
        let is_nominated_here = || self.allocation().is_some_and(|own| own.node == id);
        let is_reserved = !node.reserved.is_empty() && self.keeps_off().cover(node) && !is_nominated_here();
        if node.held.is_empty() && !state.unannounced.includes(id, state.now) && !is_reserved {
            return true;
        }
        // kube-scheduler weighs its own nominations. Muster's count against pods that do not outrank them.
        let must_respect = |other: &PodInfo| {
            other.id != pod.id && other.priority >= pod.priority && state.pod(&other.id.uid).nomination.is_some()
        };
        let space = state.ledger.space_without(id, |other| {
            other.is_nominated() && !must_respect(&other.pod)
                || victims.contains(&other.pod.id.uid)
                || state.is_leftover_of(other, pod)
        });
        if is_reserved { space.less(&node.reserved) } else { space }.fits(&pod.shape)
    }

    /// Whether the pod would be let onto some node.
    pub fn fits_somewhere(self) -> bool {
        self.check_quota(None).is_ok()
            && self.best_node(self.keeps_off(), |node| self.check_quota(Some(node)).is_ok()).is_some()
    }

    /// Whether capacity that was freed on these nodes is worth another try.
    pub(super) fn is_helped_by(self, freed: &Set<NodeId>) -> bool {
        let (ledger, shape) = (&self.state.ledger, &self.pod.shape);
        let (keeps_off, booked) = (self.keeps_off(), self.booked());
        let has_room = |id: &NodeId| ledger.node(*id).room_outside(keeps_off, shape) > 0 && booked.by(*id).is_none();
        let Some((_, gang)) = self.gang() else {
            return self.allocation().is_some_and(|own| freed.contains(&own.node)) || freed.iter().any(has_room);
        };
        // Quota that is freed on one node can be used on another, and a gang whose last member leaves a node may go to
        // another domain.
        let any_node_counts = ledger.queues().is_limited(&gang.effective.queue)
            || gang.spec().is_some_and(|spec| spec.topology.required.is_some());
        (any_node_counts || freed.iter().any(has_room)) && self.fits_somewhere()
    }

    fn gang(self) -> Option<(&'a GangKey, &'a Gang)> {
        let key = self.state.find_pod(&self.pod.id.uid)?.gang()?;
        Some((key, self.state.gang(key)))
    }

    /// A member's is capped by its queue.
    fn priority(self) -> i32 {
        self.gang().map_or(self.pod.priority, |(_, gang)| gang.effective.capped(self.pod.priority))
    }

    fn allocation(self) -> Option<&'a Allocation> {
        self.state.ledger.allocation(&self.pod.id.uid)
    }

    fn kube_scheduler_knows_all(self) -> bool {
        let ledger = &self.state.ledger;
        ledger.gang_holds() == 0 && self.state.unannounced.is_empty() && ledger.reservations().is_empty()
    }

    /// A member that binds alone still counts against its gang's queue. What some claims take depends on the node.
    pub fn check_quota(self, node: Option<NodeId>) -> Result<(), Reason> {
        let (ledger, shape) = (&self.state.ledger, &*self.pod.shape);
        let Some((_, gang)) = self.gang().filter(|_| node.is_none() || shape.claimed.is_some()) else { return Ok(()) };
        let on_node = node.map(|node| ledger.quota_for([(shape, node)].into_iter()));
        match ledger.queues().excess(&gang.effective.queue, on_node.as_ref().unwrap_or(&shape.requests)) {
            Some(excess) => Err(Reason::Quota(Box::new(excess))),
            None => Ok(()),
        }
    }
}
