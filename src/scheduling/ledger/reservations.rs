//! The room that collects for blocked gangs. Reservations never share a node.

use std::ops::{BitOr, Sub};

use super::{Hold, Ledger, Node, NodeId};
use crate::scheduling::fit::Footprint;
use crate::scheduling::model::{GangKey, Map, Set};

pub const MOST_RESERVATIONS: usize = u8::BITS as usize;

/// A hold on room that is still coming free. Its amounts are in each node's `reserved` and are not taken from `free`,
/// because work that outranks it, or that ends before it does, may use the room.
#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    /// It ends when the gang will fit, if run times say when that is.
    pub hold: Hold,
    pub priority: i32,
    pub nodes: Set<NodeId>,
}

impl Reservation {
    pub fn gang(&self) -> &GangKey {
        self.hold.gang().expect("only gangs reserve")
    }
}

/// Some of the reservations, by their index in [`Ledger::reservations`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Reservations(u8);

impl Reservations {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u8::MAX);

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn indexes(self) -> impl Iterator<Item = usize> {
        (0..MOST_RESERVATIONS).filter(move |index| self.contains(*index))
    }

    /// Whether one of them keeps room on this node.
    pub fn cover(self, node: &Node) -> bool {
        !node.reserved.is_empty() && self.contains(node.reservation)
    }
}

impl FromIterator<usize> for Reservations {
    fn from_iter<I: IntoIterator<Item = usize>>(indexes: I) -> Self {
        Self(indexes.into_iter().fold(0, |bits, index| bits | 1 << index))
    }
}

impl BitOr for Reservations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl Sub for Reservations {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl Ledger {
    /// In the order of their gangs' turns.
    pub fn reservations(&self) -> &[Reservation] {
        &self.reservations
    }

    /// The one that keeps room on this node.
    pub fn reservation_on(&self, id: NodeId) -> Option<&Reservation> {
        let node = self.node(id);
        self.reservations.get(node.reservation).filter(|_| !node.reserved.is_empty())
    }

    /// Replaces the reservations. Each has a priority, and a footprint on each node. Returns the nodes whose part has
    /// changed.
    ///
    /// These are not among [`Self::take_changes`], because reservations are themselves worked out from those changes.
    pub fn set_reservations(&mut self, new: Vec<(Hold, i32, Map<NodeId, Footprint>)>) -> Vec<NodeId> {
        let old = self.reservations.drain(..).flat_map(|old| old.nodes);
        let mut parts: Map<NodeId, (usize, Footprint)> = old.map(|node| (node, Default::default())).collect();
        for (index, (hold, priority, footprints)) in new.into_iter().enumerate() {
            self.reservations.push(Reservation { hold, priority, nodes: footprints.keys().copied().collect() });
            parts.extend(footprints.into_iter().map(|(node, footprint)| (node, (index, footprint))));
        }
        let mut changed = Vec::new();
        for (id, (index, footprint)) in parts {
            let node = &mut self.nodes[id.0 as usize];
            if (node.reservation, &node.reserved) != (index, &footprint) {
                (node.reservation, node.reserved) = (index, footprint);
                changed.push(id);
            }
        }
        changed
    }
}
