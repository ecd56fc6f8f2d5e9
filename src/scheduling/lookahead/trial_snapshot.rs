//! The ledger as it would be without some of its allocations. Dropping it puts them all back.

use std::cmp::Reverse;

use crate::scheduling::ledger::{Allocation, AllocationKey, Ledger, Node, NodeId};
use crate::scheduling::model::{Amount, Map, Set, Shape, Shared, Text};
use crate::scheduling::planner::{self, Ceiling, Demand, Plan};

/// Failed plans after which [`TrialSnapshot::fit_soon`] begins to skip.
const PATIENCE: u32 = 16;

/// The work of taking one allocation out of the ledger and putting it back.
pub const REMOVAL_WORK: usize = 25;

pub struct TrialSnapshot<'a> {
    ledger: &'a mut Ledger,
    pub demand: &'a Demand<'a>,
    /// The nodes that the gang may use, in the order in which it fills them.
    pub nodes: Vec<NodeId>,
    /// The room that each had for `shape` to begin with.
    rooms: Map<NodeId, usize>,
    removed: Map<AllocationKey, Allocation>,
    /// The gang's commonest shape.
    pub shape: Shared<Shape>,
    /// Where a plan is worth trying.
    ceiling: Ceiling,
    misses: u32,
    skip: u32,
}

/// How near a node is to taking one more member. Lower is nearer.
pub type Nearness = (DomainRank, DomainRank, Amount);

/// The room in a domain, and its value.
type DomainRank = (Reverse<usize>, Option<Text>);

impl<'a> TrialSnapshot<'a> {
    pub fn new(ledger: &'a mut Ledger, demand: &'a Demand<'a>, off_limits: &Set<NodeId>) -> Self {
        let (shape, _) = demand.bulk();
        let usable = demand.admitting_nodes(ledger).filter(|id| !off_limits.contains(id));
        let mut rooms: Vec<(NodeId, usize)> = usable.map(|id| (id, ledger.node(id).room_for(&shape))).collect();
        ledger.meter().scan(6 * rooms.len());
        rooms.sort_by_key(|(_, room)| Reverse(*room));
        let nodes: Vec<NodeId> = rooms.iter().map(|(id, _)| *id).collect();
        let ceiling = Ceiling::new(ledger, demand, &nodes);
        let rooms = rooms.into_iter().collect();
        Self { ledger, demand, nodes, rooms, removed: Map::default(), shape, ceiling, misses: 0, skip: 0 }
    }

    pub fn is_out_of_budget(&self) -> bool {
        self.demand.budget.is_spent(self.ledger)
    }

    pub fn has_spare_budget(&self) -> bool {
        self.demand.budget.has_spare(self.ledger)
    }

    pub fn ledger(&self) -> &Ledger {
        self.ledger
    }

    pub fn may_use(&self, node: NodeId) -> bool {
        self.rooms.contains_key(&node)
    }

    pub fn removed(&self) -> &Map<AllocationKey, Allocation> {
        &self.removed
    }

    pub fn remove(&mut self, key: &AllocationKey) {
        if let Some(allocation) = self.ledger.remove_for_trial(key) {
            self.ledger.meter().scan(REMOVAL_WORK);
            self.ceiling.recount(self.ledger, allocation.node);
            self.removed.insert(key.clone(), allocation);
        }
    }

    pub fn restore(&mut self, key: &AllocationKey) {
        if let Some((key, allocation)) = self.removed.remove_entry(key) {
            let node = allocation.node;
            self.ledger.restore(key, allocation);
            self.ceiling.recount(self.ledger, node);
        }
    }

    pub fn fit(&self) -> Option<Plan> {
        if !self.ceiling.allows_any() || self.is_out_of_budget() {
            return None;
        }
        if self.demand.topology.required.is_none() {
            return planner::fit(self.ledger, self.demand, &self.nodes);
        }
        self.ledger.meter().search(self.nodes.len() / 4);
        let nodes: Vec<NodeId> = self.nodes.iter().copied().filter(|node| self.ceiling.allows(*node)).collect();
        planner::fit(self.ledger, self.demand, &nodes)
    }

    /// For a loop that removes allocations until the gang fits. After many failed plans it skips more and more calls,
    /// so end the loop with [`Self::fit`].
    pub fn fit_soon(&mut self) -> Option<Plan> {
        if !self.ceiling.allows_any() {
            return None;
        }
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return None;
        }
        // With the budget running low, each skip is eight times the last.
        self.misses = if self.has_spare_budget() { self.misses + 1 } else { self.misses.max(PATIENCE) + 6 };
        self.skip = (1 << (self.misses.saturating_sub(PATIENCE) / 2).min(30)) - 1;
        self.fit()
    }

    /// Within the required domain that has most room, and within the roomiest for a replica or under a cap, the nodes
    /// that lack least for their next member come first.
    pub fn nearness(&self) -> Map<NodeId, Nearness> {
        self.ledger.meter().scan(12 * self.rooms.len());
        let (outer, inner) =
            (self.ranks(self.demand.topology.required.as_ref()), self.ranks(self.ceiling.packed_label()));
        let nearness = self
            .rooms
            .iter()
            .map(|(&id, &room)| (id, (outer(id), inner(id), lack(self.ledger.node(id), &self.shape, room))));
        nearness.collect()
    }

    fn ranks<'s>(&'s self, label: Option<&'s Text>) -> impl Fn(NodeId) -> DomainRank + 's {
        let domain = move |id: NodeId| self.ledger.node(id).label(label?);
        let mut rooms: Map<Option<&Text>, usize> = Map::default();
        for (id, room) in self.rooms.iter().take_while(|_| label.is_some()) {
            *rooms.entry(domain(*id)).or_default() += room;
        }
        move |id| (Reverse(rooms.get(&domain(id)).copied().unwrap_or(0)), domain(id).cloned())
    }
}

/// What a node with room for this many lacks for one more, in 1024ths of a pod.
pub fn lack(node: &Node, shape: &Shape, room: usize) -> Amount {
    let lacking = |(name, each): (&Text, Amount)| (each * (room as Amount + 1) - node.free.get(name)) * 1024 / each;
    shape.requests.iter().map(lacking).max().unwrap_or(0)
}

impl Drop for TrialSnapshot<'_> {
    fn drop(&mut self) {
        self.removed.drain().for_each(|(key, allocation)| self.ledger.restore(key, allocation));
    }
}
