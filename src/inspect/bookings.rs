//! NodeBookings, as `explain` and `what-if` tell of them.

use serde::Serialize;

use super::replay::Replay;
use crate::scheduling::BookingView;
use crate::scheduling::model::Time;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Booked {
    pub name: String,
    pub start: Time,
    pub end: Time,
    pub queue: Option<String>,
    pub nodes: Vec<String>,
    /// The gangs and other pods that are expected to be on those nodes at its start.
    pub still_running: Vec<String>,
}

/// Those that have not ended, by their start, if `matters` says so of one of their nodes.
pub fn on_nodes(replay: &Replay, matters: impl Fn(&str) -> bool) -> Vec<Booked> {
    let views = replay.core().views().bookings().into_iter().filter(|it| it.nodes.iter().any(|node| matters(node)));
    let booked = |BookingView { name, booking, nodes, still_running }| Booked {
        name: name.to_string(),
        start: booking.start,
        end: booking.end,
        queue: booking.queue.map(|queue| queue.to_string()),
        nodes: nodes.iter().map(ToString::to_string).collect(),
        still_running: still_running.iter().map(|it| format!("{}/{}", it.namespace, it.name)).collect(),
    };
    views.map(booked).collect()
}
