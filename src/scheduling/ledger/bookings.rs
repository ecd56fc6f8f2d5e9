//! The nodes that are set aside for a time, and whom that keeps off them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Ledger, NodeId};
use crate::scheduling::model::{Booking, Set, Text, Time};

/// A booking that has not ended, with the nodes that it selects.
#[derive(Clone)]
pub struct BookedNodes {
    pub name: Text,
    pub booking: Booking,
    pub nodes: Arc<Set<NodeId>>,
}

/// The bookings that keep some work off their nodes.
#[derive(Clone, Default)]
pub struct Closed(Vec<BookedNodes>);

impl Closed {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn names(&self) -> Vec<Text> {
        self.0.iter().map(|it| it.name.clone()).collect()
    }

    /// The name of the first that has this node.
    pub fn by(&self, node: NodeId) -> Option<&Text> {
        self.on(node).next().map(|it| &it.name)
    }

    pub fn on(&self, node: NodeId) -> impl Iterator<Item = &BookedNodes> {
        self.0.iter().filter(move |it| it.nodes.contains(&node))
    }
}

pub(super) type Bookings = BTreeMap<Text, BookedNodes>;

impl Ledger {
    pub fn bookings(&self) -> impl ExactSizeIterator<Item = &BookedNodes> {
        self.bookings.values()
    }

    pub fn has_bookings(&self) -> bool {
        !self.bookings.is_empty()
    }

    pub fn is_booked_by(&self, booking: &Text, node: NodeId) -> bool {
        self.bookings.get(booking).is_some_and(|it| it.nodes.contains(&node))
    }

    /// For work in this queue that starts now, and is expected to end then or has no expected end.
    pub fn closed_to(&self, queue: Option<&Text>, end: Option<Time>) -> Closed {
        let overlaps = |it: &&BookedNodes| end.is_none_or(|end| end > it.booking.start);
        Closed(self.bookings().filter(|it| overlaps(it) && !self.is_for(&it.booking, queue)).cloned().collect())
    }

    /// Whether the nodes are set aside for this queue, or for one above it.
    pub fn is_for(&self, booking: &Booking, queue: Option<&Text>) -> bool {
        let owner = booking.queue.as_ref().zip(queue);
        owner.is_some_and(|(owner, queue)| self.queues.lineage(queue).any(|(name, _)| name == owner))
    }

    /// Adds, changes or removes a booking. Returns the nodes that it had or has, if that changed anything.
    pub fn set_booking(&mut self, name: Text, booking: Option<Booking>) -> Set<NodeId> {
        if self.bookings.get(&name).map(|it| &it.booking) == booking.as_ref() {
            return Set::default();
        }
        self.meter.scan(self.size());
        let mut touched = self.bookings.remove(&name).map(|old| (*old.nodes).clone()).unwrap_or_default();
        if let Some(booking) = booking {
            let selected = self.nodes().filter(|(.., info)| booking.selector.matches(&info.labels));
            let nodes: Set<NodeId> = selected.map(|(id, ..)| id).collect();
            touched.extend(&nodes);
            self.bookings.insert(name.clone(), BookedNodes { name, booking, nodes: Arc::new(nodes) });
        }
        self.changes.extend(touched.iter().map(|node| (*node, true)));
        touched
    }

    /// After a node has come, changed or gone.
    pub(super) fn match_bookings(&mut self, id: NodeId) {
        let info = self.nodes[id.0 as usize].info.as_ref();
        for BookedNodes { booking, nodes, .. } in self.bookings.values_mut() {
            match (info.is_some_and(|info| booking.selector.matches(&info.labels)), nodes.contains(&id)) {
                (true, false) => Arc::make_mut(nodes).insert(id),
                (false, true) => Arc::make_mut(nodes).remove(&id),
                _ => false,
            };
        }
    }
}
