//! The gangs that await room for one shape, and how much of it there is.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::line::Line;
use crate::scheduling::ledger::{Ledger, MOST_RESERVATIONS, NodeId, Reservations};
use crate::scheduling::model::{Map, Shape, Shared, Text, Time};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneKey {
    pub shape: Shared<Shape>,
    /// The bookings whose nodes do not count.
    pub closed_by: Vec<Text>,
}

#[derive(Default)]
pub struct Lane {
    rooms: Map<NodeId, Room>,
    total: usize,
    /// The part of that which each reservation keeps.
    reserved: [usize; MOST_RESERVATIONS],
    /// By the room that they wait for.
    pub gangs: BTreeMap<usize, Line>,
}

/// On a node that has any.
#[derive(Clone, Copy, Default)]
struct Room {
    total: usize,
    reserved: usize,
    reservation: usize,
}

impl Lane {
    pub fn new(ledger: &Ledger, key: &LaneKey) -> Self {
        let mut lane = Self::default();
        ledger.candidates(&key.shape).for_each(|node| lane.recount(ledger, key, node));
        ledger.meter().scan(5 * lane.rooms.len());
        lane
    }

    pub fn recount(&mut self, ledger: &Ledger, key: &LaneKey, id: NodeId) {
        let (node, shape) = (ledger.node(id), &key.shape);
        let is_closed = key.closed_by.iter().any(|booking| ledger.is_booked_by(booking, id));
        let total = if is_closed { 0 } else { node.room_for(shape) };
        let is_reserved = total > 0 && !node.reserved.is_empty();
        let reserved = if is_reserved { total - node.room_outside(Reservations::ALL, shape) } else { 0 };
        let new = Room { total, reserved, reservation: node.reservation };
        let old = if total > 0 { self.rooms.insert(id, new) } else { self.rooms.remove(&id) }.unwrap_or_default();
        self.total = self.total + new.total - old.total;
        self.reserved[old.reservation] -= old.reserved;
        self.reserved[new.reservation] += new.reserved;
    }

    pub fn room_outside(&self, reservations: Reservations) -> usize {
        self.total - reservations.indexes().map(|index| self.reserved[index]).sum::<usize>()
    }

    /// How long all the room can be had for. Absent if some is reserved from a time that is not known.
    pub fn window(&self, ledger: &Ledger, now: Time) -> Option<TimeDelta> {
        let in_the_way = ledger.reservations().iter().zip(self.reserved).filter(|(_, room)| *room > 0);
        Some(in_the_way.map(|(reservation, _)| reservation.hold.end).min()?? - now)
    }
}
