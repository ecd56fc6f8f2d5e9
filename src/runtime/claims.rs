//! The watch of one kind of claim, or of object behind claims. A kind that is not served, or that Muster may not read, keeps no gang waiting.

use crate::decode;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::{ClaimKind, ClaimRef, Text};

pub struct Claims(pub ClaimKind);

impl Decoder<Event> for Claims {
    type Key = (Text, Text);

    fn decode(&self, json: &str) -> serde_json::Result<(Self::Key, String, Event)> {
        decode::claim(self.0, json)
    }

    fn gone(&self, (namespace, name): Self::Key) -> Event {
        Event::Claim(namespace, ClaimRef { kind: self.0, name }, None)
    }

    fn listed(&self, is_listed: bool) -> Option<Event> {
        Some(Event::ClaimsListed(self.0, is_listed))
    }
}
