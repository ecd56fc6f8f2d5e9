//! The members that a gang must place together, and what the planner and the queues are asked for them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::{ClusterState, Placement};
use crate::scheduling::ledger::{Budget, Closed, NodeId, Reservations};
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Shape, Shared, Text, Time, Topology, Uid};
use crate::scheduling::planner::{Demand, Member, Plan};
use crate::scheduling::reason::Reason;

/// Beyond this many matches of a term against a member, a cache would save little.
const MOST_MATCHES: usize = 10_000;

#[derive(Default)]
pub struct Need {
    /// Those to choose from, oldest first.
    pub pods: Vec<Arc<PodInfo>>,
    pub count: usize,
    pub roles: Vec<(Text, usize)>,
    /// The members that count toward the quorum already.
    pub bound: usize,
    pub succeeded: usize,
    /// Asked only of a gang that starts from nothing.
    pub min_resources: Resources,
    pub topology: Topology,
    /// The nodes of the bound members, when topology makes them matter.
    pub anchors: Vec<NodeId>,
}

impl Need {
    /// For the planner. A member would like to stay where it is held, or else was last sent, or else is `promised`.
    pub fn demand(&self, state: &ClusterState, promised: &Map<Uid, NodeId>, budget: Budget) -> Demand<'_> {
        state.ledger.meter().scan(15 * self.pods.len());
        let reservations = state.ledger.reservations();
        let members = self.pods.iter().map(|info| {
            let pod = state.pod(&info.id.uid);
            let keep = pod.assigned_node().or_else(|| pod.evidence.as_ref()?.last_node);
            Member {
                pod: info,
                keep: keep.or_else(|| promised.get(&info.id.uid).copied()),
                // Beyond the room that it was promised, what looks free may be reserved for another gang.
                may_move: keep.is_none() && reservations.iter().all(|it| pod.gang() == Some(it.gang())),
                avoid: pod.refused_nodes(state.now).cloned(),
            }
        });
        Demand {
            members: members.collect(),
            need: self.count,
            roles: self.roles.clone(),
            keeps_off: Reservations::NONE,
            closed: self.closed_at(state, state.now),
            topology: self.topology.clone(),
            anchors: self.anchors.clone(),
            budget,
        }
    }

    /// The bookings that keep the gang off their nodes, if it starts at this time.
    pub fn closed_at(&self, state: &ClusterState, start: Time) -> Closed {
        if !state.ledger.has_bookings() {
            return Closed::default();
        }
        // The member that is kept off most speaks for all.
        let strictest = self.pods.iter().max_by_key(|pod| (!pod.is_system_critical(), pod.is_long_running()));
        strictest.map(|pod| state.closed_to(pod, start)).unwrap_or_default()
    }

    /// A plan for one of this need's demands, by the members' UIDs.
    pub fn placement(demand: &Demand, plan: &Plan) -> Placement {
        plan.iter().map(|(member, node)| (demand.members[*member].pod.id.uid.clone(), *node)).collect()
    }

    /// The least that any choice of members asks for.
    pub fn least_requests(&self) -> Resources {
        self.total(|amounts| amounts.sort_unstable())
    }

    /// The most that any choice of members asks for.
    pub fn most_requests(&self) -> Resources {
        self.total(|amounts| amounts.sort_unstable_by(|one, other| other.cmp(one)))
    }

    /// Per resource, the sum of the requests that `sort` puts first.
    fn total(&self, sort: impl Fn(&mut [Amount])) -> Resources {
        let mut all = Resources::default();
        self.pods.iter().for_each(|pod| all.add(&pod.shape.requests, 1));
        if self.pods.len() == self.count {
            return all;
        }
        let sum = |name: &str| {
            let mut amounts: Vec<_> = self.pods.iter().map(|pod| pod.shape.requests.get(name)).collect();
            sort(&mut amounts);
            amounts.into_iter().take(self.count).sum()
        };
        all.iter().map(|(name, _)| (&**name, sum(name))).collect()
    }

    /// Why the gang waits when a search for this need has used up its budget.
    pub fn search_limit(&self) -> Reason {
        Reason::SearchLimit { members: self.count.max(self.roles.iter().map(|(_, least)| least).sum()) }
    }

    /// Changes when the gang asks for something else, and not when a member is replaced by one like it.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (self.count, &self.roles, &self.topology).hash(&mut hasher);
        self.pods.iter().for_each(|pod| (&pod.shape, pod.priority).hash(&mut hasher));
        hasher.finish()
    }

    /// What identifies the need in a cache, if its members are all alike and no rule between pods is in play.
    pub fn equivalence_key(&self, state: &ClusterState) -> Option<EquivalenceKey> {
        let shape = &self.pods.first()?.shape;
        let are_alike = self.pods.iter().all(|pod| pod.shape == *shape && state.pod(&pod.id.uid).evidence.is_none());
        let is_plain = !shape.has_peers() && self.roles.is_empty() && self.anchors.is_empty();
        (are_alike && is_plain && !self.may_be_repelled(state)).then(|| EquivalenceKey {
            shape: shape.clone(),
            count: self.count,
            topology: self.topology.clone(),
            closed_by: self.closed_at(state, state.now).names(),
        })
    }

    /// Whether another pod's anti-affinity may select a member.
    fn may_be_repelled(&self, state: &ClusterState) -> bool {
        let terms = state.ledger.anti_affinity_terms();
        let work = terms.len() * self.pods.len();
        state.ledger.meter().scan(work.min(MOST_MATCHES));
        work > MOST_MATCHES || terms.keys().any(|term| self.pods.iter().any(|pod| state.ledger.term_matches(term, pod)))
    }
}

/// All that a plan depends on besides the ledger, for a gang of identical members.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    shape: Shared<Shape>,
    count: usize,
    topology: Topology,
    closed_by: Vec<Text>,
}

impl EquivalenceKey {
    /// Otherwise the members' claims may tell apart needs that have equal keys.
    pub fn is_fully_modelled(&self) -> bool {
        self.shape.is_fully_modelled()
    }
}
