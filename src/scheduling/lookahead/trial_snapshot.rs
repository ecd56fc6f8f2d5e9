//! The ledger as it would be without some of its allocations. Dropping it puts them all back.

use std::cmp::Reverse;

use crate::scheduling::ledger::{Allocation, AllocationKey, Ledger, Node, NodeId};
use crate::scheduling::model::{Amount, Map, Set, Shape, Shared, Text};
use crate::scheduling::planner::{self, Demand, Plan};

/// Failed plans after which [`TrialSnapshot::fit_soon`] begins to skip.
const PATIENCE: u32 = 16;

pub struct TrialSnapshot<'a> {
    ledger: &'a mut Ledger,
    pub demand: &'a Demand<'a>,
    /// The nodes that the gang may use, in the order in which it fills them.
    pub nodes: Vec<NodeId>,
    /// The room that each had for `shape` to begin with.
    rooms: Map<NodeId, usize>,
    removed: Map<AllocationKey, Allocation>,
    /// The gang's commonest shape, the room for it now, and the room without which no plan is worth trying.
    pub shape: Shared<Shape>,
    room: usize,
    least: usize,
    misses: u32,
    skip: u32,
}

/// How near a node is to taking one more member. Lower is nearer.
pub type Nearness = (Reverse<usize>, Option<Text>, Amount);

impl<'a> TrialSnapshot<'a> {
    pub fn new(ledger: &'a mut Ledger, demand: &'a Demand<'a>, off_limits: &Set<NodeId>) -> Self {
        let (shape, least) = demand.bulk();
        let shapes = demand.shapes();
        let usable = ledger
            .nodes()
            .filter(|(id, _, info)| !off_limits.contains(id) && shapes.iter().any(|shape| shape.admitted_by(info)));
        let mut rooms: Vec<(NodeId, usize)> = usable.map(|(id, node, _)| (id, node.room_for(&shape))).collect();
        rooms.sort_by_key(|(_, room)| Reverse(*room));
        let (nodes, room) = (rooms.iter().map(|it| it.0).collect(), rooms.iter().map(|it| it.1).sum());
        let rooms = rooms.into_iter().collect();
        Self { ledger, demand, nodes, rooms, removed: Map::default(), shape, room, least, misses: 0, skip: 0 }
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
        let Some(node) = self.ledger.get(key).map(|allocation| allocation.node) else { return };
        self.change(node, |this| {
            if let Some(allocation) = this.ledger.remove_for_trial(key) {
                this.removed.insert(key.clone(), allocation);
            }
        });
    }

    pub fn restore(&mut self, key: &AllocationKey) {
        if let Some((key, allocation)) = self.removed.remove_entry(key) {
            self.change(allocation.node, |this| this.ledger.restore(key, allocation));
        }
    }

    fn change(&mut self, node: NodeId, change: impl FnOnce(&mut Self)) {
        let room = |this: &Self| if this.may_use(node) { this.ledger.node(node).room_for(&this.shape) } else { 0 };
        self.room -= room(self);
        change(self);
        self.room += room(self);
    }

    pub fn fit(&self) -> Option<Plan> {
        (self.room >= self.least).then(|| planner::fit(self.ledger, self.demand, &self.nodes))?
    }

    /// For a loop that removes allocations until the gang fits. After many failed plans it skips more and more calls,
    /// so end the loop with [`Self::fit`].
    pub fn fit_soon(&mut self) -> Option<Plan> {
        if self.room < self.least {
            return None;
        }
        if let Some(skip) = self.skip.checked_sub(1) {
            self.skip = skip;
            return None;
        }
        self.misses += 1;
        self.skip = (1 << (self.misses.saturating_sub(PATIENCE) / 2).min(30)) - 1;
        self.fit()
    }

    /// Within the required domain that has most room, the nodes that lack least for their next member come first.
    pub fn nearness(&self) -> Map<NodeId, Nearness> {
        let domain = |id: NodeId| {
            self.ledger.node(id).info.as_ref()?.labels.get(self.demand.topology.required.as_ref()?).cloned()
        };
        let mut by_domain: Map<Option<Text>, usize> = Map::default();
        self.rooms.iter().for_each(|(id, room)| *by_domain.entry(domain(*id)).or_default() += room);
        let nearness = self.rooms.iter().map(|(&id, &room)| {
            let domain = domain(id);
            (id, (Reverse(by_domain[&domain]), domain, lack(self.ledger.node(id), &self.shape, room)))
        });
        nearness.collect()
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
