//! The watch on NodeBookings, and what it last showed of each, so that only a difference is written.

use std::sync::Arc;

use dashmap::DashMap;
use serde_json::Value;

use crate::decode::RawCustom;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::{Booking, Text};

#[derive(Clone)]
pub struct LiveBooking {
    pub name: Text,
    pub generation: i64,
    pub spec: Result<Booking, String>,
    pub status: Value,
}

#[derive(Clone, Default)]
pub struct BookingCache(Arc<DashMap<Text, LiveBooking>>);

impl BookingCache {
    pub fn all(&self) -> Vec<LiveBooking> {
        self.0.iter().map(|live| live.clone()).collect()
    }
}

impl Decoder<Event> for BookingCache {
    type Key = Text;

    fn decode(&self, json: &str) -> serde_json::Result<(Text, String, Event)> {
        let raw: RawCustom = serde_json::from_str(json)?;
        let (spec, event) = (raw.booking(), raw.booking_event());
        let RawCustom { metadata: meta, status, .. } = raw;
        let live = LiveBooking { name: meta.name.clone(), generation: meta.generation, spec, status };
        self.0.insert(meta.name.clone(), live);
        Ok((meta.name, meta.resource_version, event))
    }

    fn gone(&self, name: Text) -> Event {
        self.0.remove(&name);
        Event::Booking(name, None)
    }
}
