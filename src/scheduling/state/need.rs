//! The members that a gang must place together, and what the planner and the queues are asked for them.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use super::parts::PartsNeed;
use super::{ClusterState, Placement};
use crate::scheduling::ledger::{Budget, Closed, NodeId, Reservations};
use crate::scheduling::lookahead::ShapePacking;
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Set, Shape, Shared, Text, Time, Topology, Uid, Usage};
use crate::scheduling::planner::{Demand, Member, Plan};
use crate::scheduling::reason::Reason;

/// Beyond this many matches of a term against a member, a cache would save little.
const MOST_MATCHES: usize = 10_000;

#[derive(Clone, Default)]
pub struct Need {
    /// Those to choose from, oldest first.
    pub pods: Vec<Arc<PodInfo>>,
    pub count: usize,
    pub roles: Vec<(Text, usize)>,
    pub parts: Option<PartsNeed>,
    /// The members that count toward the quorum already.
    pub bound: usize,
    pub succeeded: usize,
    /// Asked only of a gang that starts from nothing.
    pub min_resources: Resources,
    pub topology: Topology,
    /// The nodes of the bound members, when topology makes them matter.
    pub anchors: Vec<NodeId>,
    /// Whose limit it counts against, and whose recent use orders it.
    pub user: Text,
    /// Nodes to use only if it fits nowhere else.
    pub shunned: Set<NodeId>,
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
            parts: self.parts.as_ref().map(|parts| parts.tree.clone()),
            budget,
        }
    }

    /// For a forecast: what its caps and replicas ask of the domains.
    pub fn packings(&self, state: &ClusterState) -> Vec<ShapePacking> {
        if self.parts.is_none() && self.topology.caps.is_empty() {
            return Vec::new();
        }
        ShapePacking::all(&state.ledger, &self.demand(state, &Map::default(), Budget::default()))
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
        self.total(Ord::cmp, self.count, |_| true)
    }

    /// The most that any choice of members asks for.
    pub fn most_requests(&self) -> Resources {
        self.total(|one, other| other.cmp(one), self.most(), |_| true)
    }

    /// The same, with the part that is sure to be on each flavor.
    pub fn least_usage(&self) -> Usage {
        self.usage(Ord::cmp, self.count)
    }

    pub fn most_usage(&self) -> Usage {
        self.usage(|one, other| other.cmp(one), self.most())
    }

    /// How many members a plan may take.
    fn most(&self) -> usize {
        self.parts.as_ref().map_or(self.count, |parts| parts.most.max(self.count))
    }

    fn usage(&self, order: fn(&Amount, &Amount) -> Ordering, members: usize) -> Usage {
        let flavors: BTreeSet<&Text> = self.pods.iter().flat_map(|pod| pod.shape.certain_flavors()).collect();
        let on = |flavor: &Text| {
            (flavor.clone(), self.total(order, members, |shape| shape.certain_flavors().contains(flavor)))
        };
        Usage { total: self.total(order, members, |_| true), by_flavor: flavors.into_iter().map(on).collect() }
    }

    /// Per resource, the sum for the `members` that come first in `order`. A shape that does not count requests nothing.
    fn total(
        &self,
        order: fn(&Amount, &Amount) -> Ordering,
        members: usize,
        counts: impl Fn(&Shape) -> bool,
    ) -> Resources {
        let requests =
            || self.pods.iter().map(|pod| if counts(&pod.shape) { &pod.shape.requests } else { Resources::NONE });
        let mut all = Resources::default();
        requests().for_each(|requests| all.add(requests, 1));
        if self.pods.len() == members {
            return all;
        }
        let sum = |name: &str| {
            let mut amounts: Vec<_> = requests().map(|requests| requests.get(name)).collect();
            amounts.sort_unstable_by(order);
            amounts.into_iter().take(members).sum()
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
        (self.count, &self.roles, &self.topology, self.parts.as_ref().map(|it| it.tree.parts())).hash(&mut hasher);
        self.pods.iter().for_each(|pod| (&pod.shape, pod.priority).hash(&mut hasher));
        hasher.finish()
    }

    /// What identifies the need in a cache, if its members are all alike and no rule between pods is in play.
    pub fn equivalence_key(&self, state: &ClusterState) -> Option<EquivalenceKey> {
        let shape = &self.pods.first()?.shape;
        let are_alike = self.pods.iter().all(|pod| pod.shape == *shape && state.pod(&pod.id.uid).evidence.is_none());
        let is_plain = !shape.has_peers() && self.roles.is_empty() && self.parts.is_none() && self.anchors.is_empty();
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
