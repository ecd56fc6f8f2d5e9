//! The members that a gang must place together, and what the planner and the queues are asked for them.

use std::sync::Arc;

use super::{ClusterState, Placement};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Amount, Map, PodInfo, Resources, Shape, Shared, Text, Topology, Uid};
use crate::scheduling::planner::{Demand, Member, Plan};

#[derive(Default)]
pub struct Need {
    /// Those to choose from, oldest first.
    pub pods: Vec<Arc<PodInfo>>,
    pub count: usize,
    pub roles: Vec<(Text, usize)>,
    /// Asked only of a gang that starts from nothing.
    pub min_resources: Resources,
    pub topology: Topology,
    /// The nodes of the bound members, when topology makes them matter.
    pub anchors: Vec<NodeId>,
}

impl Need {
    /// For the planner. A member would like to stay where it is held, or else was last sent, or else is `promised`.
    pub fn demand(&self, state: &ClusterState, promised: &Map<Uid, NodeId>) -> Demand<'_> {
        let members = self.pods.iter().map(|info| {
            let pod = state.pod(&info.id.uid);
            let keep = pod.assigned_node().or_else(|| pod.evidence.as_ref()?.last_node);
            Member {
                pod: info,
                keep: keep.or_else(|| promised.get(&info.id.uid).copied()),
                avoid: pod.refused_nodes(state.now).cloned(),
            }
        });
        Demand {
            members: members.collect(),
            need: self.count,
            roles: self.roles.clone(),
            unreserved_only: false,
            topology: self.topology.clone(),
            anchors: self.anchors.clone(),
        }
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

    /// What identifies the need in a cache, if its members are all alike and no rule between pods is in play.
    pub fn equivalence_key(&self, state: &ClusterState) -> Option<EquivalenceKey> {
        let shape = &self.pods.first()?.shape;
        let are_alike = self.pods.iter().all(|pod| pod.shape == *shape && state.pod(&pod.id.uid).evidence.is_none());
        let is_plain = !shape.has_peers() && self.roles.is_empty() && self.anchors.is_empty();
        (are_alike && is_plain && !state.ledger.has_anti_affinity()).then(|| EquivalenceKey {
            shape: shape.clone(),
            count: self.count,
            topology: self.topology.clone(),
        })
    }
}

/// All that a plan depends on besides the ledger, for a gang of identical members.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EquivalenceKey {
    shape: Shared<Shape>,
    count: usize,
    topology: Topology,
}
