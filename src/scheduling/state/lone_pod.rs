//! Where a pod that binds alone may go: an ordinary pod, or a member whose gang's quorum stands.
//!
//! kube-scheduler chooses its node. Muster only closes nodes for what kube-scheduler does not know: holds,
//! reservations, bookings, quota, flavors, a required topology, avoided nodes, and pods that were bound directly a moment
//! ago.

use super::choices::has_devices;
use super::parts::Confines;
use super::{ClusterState, Gang};
use crate::scheduling::ledger::{Allocation, Closed, NodeId, Reservations};
use crate::scheduling::model::{FlavorSet, GangKey, PodInfo, SYSTEM_CRITICAL, Set, Text, Uid, Usage, add_under};
use crate::scheduling::planner::{self, Peers};
use crate::scheduling::reason::Reason;

#[derive(Clone, Copy)]
pub struct LonePod<'a> {
    state: &'a ClusterState,
    pod: &'a PodInfo,
}

/// Where a member must stay, by its gang's required label, its caps and its parts. It has at least one of them.
pub struct Domain {
    /// The label, and its value once the gang has a node.
    required: Option<(Text, Option<Text>)>,
    confines: Option<Confines>,
}

impl Domain {
    pub fn reason(self) -> Reason {
        match (self.confines.and_then(|it| it.tightest(self.required.is_none())), self.required) {
            (Some(misfit), _) => Reason::OutsideConfines(Box::new(misfit)),
            (None, Some((label, value))) => Reason::OutsideDomain { label, value },
            (None, None) => Reason::RoomHeld,
        }
    }
}

impl<'a> LonePod<'a> {
    pub(super) fn new(state: &'a ClusterState, pod: &'a PodInfo) -> Self {
        Self { state, pod }
    }

    /// Whether Muster has nothing to add to kube-scheduler's verdict, on any node.
    pub fn needs_no_check(self) -> bool {
        let ledger = &self.state.ledger;
        self.payer().is_none()
            && self.kube_scheduler_knows_all()
            && !ledger.has_bookings()
            && !ledger.has_avoided_nodes()
    }

    /// Whether admission must see it even if nothing else waits: to choose its flavor, or to say why it cannot start.
    pub fn needs_a_turn(self) -> bool {
        let has_flavor_quota = |(queue, _): (&Text, _)| self.state.ledger.queues().has_flavor_quota(queue);
        self.payer().is_some_and(has_flavor_quota) || self.check_quota(None).is_err()
    }

    /// The indexes of the `nodes` that are closed to the pod, or when all are, why. `None` is an unknown node.
    pub fn closed_among(self, nodes: &[Option<NodeId>]) -> Result<Vec<usize>, Reason> {
        let ledger = &self.state.ledger;
        let (is_critical, domain) = (self.priority() >= SYSTEM_CRITICAL, self.domain());
        self.check_quota(None)?;
        let peers = if self.kube_scheduler_knows_all() { None } else { self.anti_affinity() };
        let (booked, flavors) = (self.booked(), self.flavors());
        let avoided = |id: NodeId| ledger.node(id).info.as_ref()?.marks.avoided.as_ref().filter(|_| !is_critical);
        let is_closed = |id: NodeId| {
            let is_ruled_out =
                |peers: &Peers| ledger.node(id).info.as_ref().is_some_and(|it| peers.anti_affinity_excludes(it));
            // A gang's plan makes way for a nominated pod, so keeping that off its node would stop them both.
            let peers = peers.as_ref().filter(|_| self.allocation().is_none_or(|own| own.node != id));
            let is_taken = || !self.fits_beside_holds(id, &[]) || peers.is_some_and(is_ruled_out);
            booked.by(id).is_some()
                || !self.is_within(id, &domain)
                || avoided(id).is_some()
                || flavors.is_some_and(|own| *own != ledger.node(id).flavors)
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
            _ if let Some((id, why)) = inside.iter().find_map(|id| Some((*id, avoided(*id)?))) => {
                Reason::NodeAvoided(format!("node {} is avoided for a while, as {why}", ledger.node(id).name).into())
            }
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
        let confines = self.state.confines_of(gang, self.pod).filter(|it| it.tightest(true).is_some());
        let Some(label) = &gang.spec()?.topology.required else {
            return confines.is_some().then_some(Domain { required: None, confines });
        };
        // When no member is bound, the first that is assigned chooses for the rest.
        let in_attempt = self.state.attempt_members(key).map(|(_, pod)| pod);
        let members = in_attempt.chain(gang.members().keys().map(|uid| self.state.pod(uid)));
        let mut nodes = self.state.quorum(key).anchors().chain(members.filter_map(|pod| pod.assigned_node()));
        let value = nodes.find_map(|node| self.state.ledger.node(node).label(label)).cloned();
        Some(Domain { required: Some((label.clone(), value)), confines })
    }

    pub fn is_within(self, node: NodeId, domain: &Option<Domain>) -> bool {
        let Some(Domain { required, confines }) = domain else { return true };
        let node = self.state.ledger.node(node);
        let is_in = |(label, value): &(Text, Option<Text>)| {
            node.label(label).is_some_and(|found| value.as_ref().is_none_or(|value| value == found))
        };
        required.as_ref().is_none_or(is_in) && confines.as_ref().is_none_or(|confines| confines.admit(node))
    }

    /// The node that the planner would choose within the pod's domain, among those that `allowed` accepts.
    pub fn best_node(self, keeps_off: Reservations, allowed: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        let (domain, booked, flavors) = (self.domain(), self.booked(), self.flavors());
        let is_of_flavor = |node| flavors.is_none_or(|own| *own == self.state.ledger.node(node).flavors);
        let allowed =
            |node| allowed(node) && is_of_flavor(node) && booked.by(node).is_none() && self.is_within(node, &domain);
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
            let (known, is_granted) = (state.pod(&other.id.uid), self.is_granted());
            other.id != pod.id && known.nomination.is_some() && (other.priority >= pod.priority || is_granted)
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
        self.is_granted()
            || self.check_quota(None).is_ok()
                && self.best_node(self.keeps_off(), |node| self.check_quota(Some(node)).is_ok()).is_some()
    }

    /// Whether capacity that was freed on these nodes is worth another try.
    pub(super) fn is_helped_by(self, freed: &Set<NodeId>) -> bool {
        let (ledger, shape) = (&self.state.ledger, &self.pod.shape);
        let (keeps_off, booked) = (self.keeps_off(), self.booked());
        let has_room = |id: &NodeId| ledger.node(*id).room_outside(keeps_off, shape) > 0 && booked.by(*id).is_none();
        // Quota that is freed on one node can be used on another.
        if self.payer().is_some_and(|(queue, _)| ledger.queues().is_limited(queue)) {
            return self.fits_somewhere();
        }
        self.allocation().is_some_and(|own| freed.contains(&own.node)) || freed.iter().any(has_room)
    }

    fn is_granted(self) -> bool {
        self.state.find_pod(&self.pod.id.uid).is_some_and(|pod| pod.is_granted())
    }

    /// The queue and the user that it is charged to.
    fn payer(self) -> Option<(&'a Text, &'a Text)> {
        let pod = self.state.find_pod(&self.pod.id.uid)?;
        Some((self.gang().map(|(_, gang)| &gang.effective.queue).or(pod.queue.as_ref())?, &pod.user))
    }

    /// The flavors that it must keep to: those of its place in an attempt, of its grant, or of its gang's devices.
    fn flavors(self) -> Option<&'a FlavorSet> {
        let (state, uid) = (self.state, &self.pod.id.uid);
        let pod = state.find_pod(uid).filter(|_| state.ledger.has_flavors())?;
        let has_quota = self.payer().is_some_and(|(queue, _)| state.ledger.queues().has_flavor_quota(queue));
        let whole = self.gang().filter(|_| has_devices(self.pod));
        // After a grant that came to nothing, kube-scheduler may know better.
        let is_first_grant = state.stand_in_of(uid).is_some_and(|(_, it)| it.run.backoff.failures == 0);
        let granted = self.allocation().filter(|_| is_first_grant).map(|own| own.node);
        match pod.assigned_node().or(granted).filter(|_| has_quota || whole.is_some()) {
            Some(node) => Some(&state.ledger.node(node).flavors),
            None => state.flavors_in_use(whole?.1, self.pod),
        }
    }

    fn gang(self) -> Option<(&'a GangKey, &'a Gang)> {
        let key = self.state.find_pod(&self.pod.id.uid)?.gang()?;
        Some((key, self.state.gang(key)))
    }

    /// It is capped by its queue.
    fn priority(self) -> i32 {
        let cap = self.payer().and_then(|(queue, _)| self.state.ledger.queues().max_priority(queue));
        self.pod.priority.min(cap.unwrap_or(i32::MAX))
    }

    fn allocation(self) -> Option<&'a Allocation> {
        self.state.ledger.allocation(&self.pod.id.uid)
    }

    fn kube_scheduler_knows_all(self) -> bool {
        let ledger = &self.state.ledger;
        ledger.gang_holds() == 0 && self.state.unannounced.is_empty() && ledger.reservations().is_empty()
    }

    /// Whether its queue takes it. What some claims take, and the flavors that it is charged to, depend on the node.
    pub fn check_quota(self, node: Option<NodeId>) -> Result<(), Reason> {
        let (ledger, shape) = (&self.state.ledger, &*self.pod.shape);
        let Some((queue, user)) = self.payer() else { return Ok(()) };
        if node.is_none() && self.gang().is_none() {
            self.state.check_queue(queue, &self.pod.id.namespace)?;
        }
        if node.is_some() && shape.claimed.is_none() && !ledger.has_flavors() || !ledger.queues().is_limited(queue) {
            return Ok(());
        }
        let mut ask =
            node.map_or_else(|| shape.requests.clone().into(), |node| ledger.quota_for([(shape, node)].into_iter()));
        // What it has been granted is in its queue's use already.
        if let Some(own) = self.allocation().filter(|own| own.charge.queue.is_some()) {
            let Usage { total, by_flavor } = ledger.quota_for([(shape, own.node)].into_iter());
            ask.total.add(&total, -1);
            by_flavor.iter().for_each(|(flavor, granted)| add_under(&mut ask.by_flavor, flavor, granted, -1));
        }
        ledger.queues().excess(queue, user, &ask).map_or(Ok(()), |excess| Err(Reason::Quota(Box::new(excess))))
    }
}
