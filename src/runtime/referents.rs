//! The watch of a kind that other projects' gangs refer to.

use crate::decode::ReferentKind;
use crate::k8s::watch::Decoder;
use crate::scheduling::Event;
use crate::scheduling::model::ReferentKey;

pub struct Referents(pub &'static ReferentKind);

impl Decoder<Event> for Referents {
    type Key = ReferentKey;

    fn decode(&self, json: &str) -> serde_json::Result<(ReferentKey, String, Event)> {
        let (key, version, referent) = self.0.decode(json)?;
        Ok((key.clone(), version, Event::Referent(key, Some(referent))))
    }

    fn gone(&self, key: ReferentKey) -> Event {
        Event::Referent(key, None)
    }
}
