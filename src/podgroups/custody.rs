//! Which of other projects' PodGroups are Muster's to write to. Their own scheduler or controller may be running too.

use serde_json::Value;
use tracing::warn;

use super::cache::Cached;
use super::{Adoption, Dialect};
use crate::scheduling::GangView;
use crate::scheduling::model::{GangKey, Map, Uid};

/// A group is left alone once its phase has been changed back this often, so that two writers never take turns for ever.
const OVERRULED: u8 = 3;

pub struct Custody {
    adopted: Vec<Adoption>,
    kept: Map<GangKey, Kept>,
}

/// A group that Muster has served. It stays Muster's after its last pod has gone.
struct Kept {
    uid: Uid,
    /// The phase that it should have, if nobody else writes to it.
    written: Option<Value>,
    overruled: u8,
}

impl Custody {
    pub fn new(adopted: Vec<Adoption>) -> Self {
        Self { adopted, kept: Map::default() }
    }

    /// Whether to write the group's status. No write to it may be in flight.
    pub fn claim(&mut self, key: &GangKey, view: &GangView, cached: &Cached) -> bool {
        let dialect = Dialect::of(key);
        if dialect.is_own() {
            return true;
        }
        if view.theirs > 0 {
            self.forget(key);
            return false;
        }
        let phase = &cached.status["phase"];
        if let Some(kept) = self.kept.get_mut(key).filter(|kept| kept.uid == cached.uid) {
            if kept.written.take_if(|written| written != phase).is_some() {
                kept.overruled += 1;
                if kept.overruled == OVERRULED {
                    warn!(gang = %key, api = key.api, "another controller writes this PodGroup's status; leaving it");
                }
            }
            return kept.overruled < OVERRULED;
        }
        let offered = cached.managed || dialect.adoption.is_some_and(|name| self.adopted.contains(&name));
        // With its pods gone, the phase is the only record that it ran.
        let ended = ["Finished", "Completed", "Failed"].iter().any(|ended| phase == ended);
        let ours = view.ours > 0 || offered && !ended;
        if ours {
            self.kept.insert(key.clone(), Kept { uid: cached.uid.clone(), written: None, overruled: 0 });
        }
        ours
    }

    /// Notes the phase of a write, or `None` if that write may not have been applied.
    pub fn expect(&mut self, key: &GangKey, phase: Option<&Value>) {
        if let Some(kept) = self.kept.get_mut(key) {
            kept.written = phase.cloned();
        }
    }

    pub fn forget(&mut self, key: &GangKey) {
        self.kept.remove(key);
    }
}
