//! NodeBookings, and the work that is in their way.

use std::collections::BTreeMap;

use super::Views;
use crate::scheduling::ledger::{Allocation, BookedNodes};
use crate::scheduling::model::{Booking, Text, Time};

/// A booking that has not ended.
pub struct BookingView {
    pub name: Text,
    pub booking: Booking,
    pub nodes: Vec<Text>,
    /// What is expected to run there when it starts, or runs there now that it has. Its own queue's work is left out.
    pub still_running: Vec<Occupant>,
}

pub struct Occupant {
    /// `PodGroup` or `Pod`.
    pub kind: &'static str,
    pub namespace: Text,
    pub name: Text,
    /// The cautious end, if one is known.
    pub end: Option<Time>,
}

impl Views<'_> {
    /// By their start.
    pub fn bookings(self) -> Vec<BookingView> {
        let mut views: Vec<BookingView> = self.ledger().bookings().map(|booked| self.booking(booked)).collect();
        views.sort_by_key(|view| view.booking.start);
        views
    }

    pub fn booking_named(self, name: &str) -> Option<BookingView> {
        self.ledger().bookings().find(|booked| *booked.name == *name).map(|booked| self.booking(booked))
    }

    fn booking(self, BookedNodes { name, booking, nodes }: &BookedNodes) -> BookingView {
        let (state, ledger) = (self.state, self.ledger());
        let is_work = |it: &&Allocation| it.is_bound() && !it.is_leftover() && it.charge.is_evictable;
        let mut occupants = BTreeMap::new();
        for allocation in nodes.iter().flat_map(|node| ledger.allocations_on(*node)).filter(is_work) {
            let pod = &*allocation.pod;
            let who = match self.gang_of(&pod.id.uid) {
                _ if ledger.is_for(booking, allocation.charge.queue.as_ref()) => continue,
                Some(key) => (key.namespace.clone(), key.name.clone(), "PodGroup"),
                None => (pod.id.namespace.clone(), pod.id.name.clone(), "Pod"),
            };
            let end = pod.gone_by.or_else(|| state.expected_end(pod, state.now()));
            if end.is_none_or(|end| end > booking.start) {
                occupants
                    .entry(who)
                    .and_modify(|known: &mut Option<Time>| *known = known.and(end).and(end.max(*known)))
                    .or_insert(end);
            }
        }
        let mut nodes: Vec<Text> = nodes.iter().map(|node| ledger.node(*node).name.clone()).collect();
        nodes.sort_unstable();
        let occupant = |((namespace, name, kind), end)| Occupant { kind, namespace, name, end };
        let still_running = occupants.into_iter().map(occupant).collect();
        BookingView { name: name.clone(), booking: booking.clone(), nodes, still_running }
    }
}
