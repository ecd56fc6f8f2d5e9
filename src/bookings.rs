//! Keeps each NodeBooking's status in step with the core, at most once a second.

use std::sync::Arc;
use std::time::Duration;

use chrono::SubsecRound;
use serde_json::json;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::api::node_booking::{NodeBookingStatus, StillRunning};
use crate::api::resources::NODE_BOOKING;
use crate::k8s::{Api, Backoff};
use crate::runtime::{BookingCache, CoreHandle, LiveBooking};
use crate::scheduling::Core;
use crate::scheduling::model::{Map, Text, Time};

/// The pause between two passes, and at least so many times as long as a pass kept the core.
const PAUSE: Duration = Duration::from_secs(1);
const REST: u32 = 50;

const LISTED: usize = 100;

/// Runs until it is dropped.
pub async fn run(api: Api, core: Arc<CoreHandle>, cache: BookingCache) {
    core.until_synced().await;
    let mut failing = Map::<Text, Backoff>::default();
    loop {
        let (all, mut spent) = (cache.all(), Duration::ZERO);
        failing.retain(|name, backoff| backoff.has_failed() && all.iter().any(|live| live.name == *name));
        for live in all {
            let began = Instant::now();
            let status = core.with(|core, now| status_of(core, &live, now));
            spent += began.elapsed();
            let patch = json!({ "status": status });
            let is_current = serde_json::from_value(live.status).is_ok_and(|old: NodeBookingStatus| old == status);
            if is_current || failing.get(&live.name).is_some_and(|backoff| backoff.withholds(&patch).is_some()) {
                continue;
            }
            let path = format!("{}/status", NODE_BOOKING.object(None, &live.name));
            let result = api.merge("booking", &path, &patch).await.map(drop);
            if let Some(error) = result.as_ref().err().filter(|error| !error.is_not_found()) {
                warn!(booking = %live.name, %error, "cannot write a NodeBooking's status");
            }
            failing.entry(live.name).or_default().record(&patch, &result);
        }
        sleep(PAUSE.max(spent * REST)).await;
    }
}

fn status_of(core: &Core, live: &LiveBooking, now: Time) -> NodeBookingStatus {
    let in_phase = |phase: &str, message: String| NodeBookingStatus {
        phase: phase.to_owned(),
        message,
        observed_generation: live.generation,
        ..NodeBookingStatus::default()
    };
    let booking = match &live.spec {
        Ok(booking) if booking.end <= now => return in_phase("Ended", String::new()),
        Ok(booking) => booking,
        Err(fault) => return in_phase("Invalid", fault.clone()),
    };
    let (nodes, occupants) =
        core.views().booking_named(&live.name).map(|it| (it.nodes, it.still_running)).unwrap_or_default();
    let message = match booking.queue.as_ref().filter(|queue| core.ledger().queues().get(queue).is_none()) {
        Some(queue) => format!("spec.queue: Queue {queue} does not exist, so nobody may use the nodes"),
        None if nodes.is_empty() => "spec.nodeSelector matches no node".to_owned(),
        None => String::new(),
    };
    // The end of work that has outlasted every like run moves with the clock.
    let old: NodeBookingStatus = serde_json::from_value(live.status.clone()).unwrap_or_default();
    let listed = occupants.iter().take(LISTED).map(|it| {
        let told = old.still_running.iter().find(|old| *old.name == *it.name && *old.namespace == *it.namespace);
        let told = told.and_then(|old| old.expected_end_time).filter(|told| *told > now);
        let settled =
            |end: Time| told.filter(|told| (end - *told).abs() <= (end - now) / 2).unwrap_or(end.trunc_subsecs(0));
        StillRunning {
            kind: it.kind.to_owned(),
            namespace: it.namespace.to_string(),
            name: it.name.to_string(),
            expected_end_time: it.end.map(settled),
        }
    });
    NodeBookingStatus {
        nodes: nodes.len() as i32,
        still_running_count: occupants.len() as i32,
        still_running: listed.collect(),
        ..in_phase(if now < booking.start { "Upcoming" } else { "Active" }, message)
    }
}
