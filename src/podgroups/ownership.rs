//! Which of other projects' PodGroups are Muster's to write to. Their own scheduler or controller may be running too.

use serde_json::Value;
use tracing::warn;

use super::conditions::gist;
use crate::decode::{LiveStatus, Project};
use crate::scheduling::GangView;
use crate::scheduling::model::{GangKey, Map, Uid};

/// A group is left alone once its phase has been changed back this often, so that two writers cannot fight for ever.
const OVERRULED: u8 = 3;

/// The projects whose groups `--adopt` can take.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Adoption {
    Volcano,
}

pub struct StatusOwnership {
    adopted: Vec<Adoption>,
    owned: Map<GangKey, OwnedGroup>,
}

/// A group that Muster has served. It stays Muster's after its last pod has gone.
struct OwnedGroup {
    uid: Uid,
    /// The [`gist`] that its status should have, if nobody else writes to it.
    written: Option<Value>,
    overruled: u8,
}

impl StatusOwnership {
    pub fn new(adopted: Vec<Adoption>) -> Self {
        Self { adopted, owned: Map::default() }
    }

    /// Whether to write the group's status. No write to it may be in flight.
    pub fn may_write(&mut self, key: &GangKey, view: &GangView, live: &LiveStatus) -> bool {
        let dialect = live.dialect;
        if dialect.is_own() {
            return true;
        }
        if view.theirs > 0 {
            self.forget(key);
            return false;
        }
        let phase = &live.status["phase"];
        if let Some(owned) = self.owned.get_mut(key).filter(|owned| owned.uid == live.uid) {
            if owned.written.take_if(|written| *written != gist(&live.status)).is_some() {
                owned.overruled += 1;
                if owned.overruled == OVERRULED {
                    warn!(gang = %key, api = key.api, "another controller writes this PodGroup's status; leaving it");
                }
            }
            return owned.overruled < OVERRULED;
        }
        let is_adopted = dialect.project == Project::Volcano && self.adopted.contains(&Adoption::Volcano);
        let offered = live.managed || is_adopted;
        // A group that has ended is not taken over: with its pods gone, its phase is the only record that it ran.
        let ended = ["Finished", "Completed", "Failed"].iter().any(|ended| phase == ended);
        let ours = view.ours > 0 || offered && !ended;
        if ours {
            self.owned.insert(key.clone(), OwnedGroup { uid: live.uid.clone(), written: None, overruled: 0 });
        }
        ours
    }

    /// Notes the status of a write, or `None` if that write may not have been applied.
    pub fn expect(&mut self, key: &GangKey, status: Option<&Value>) {
        if let Some(owned) = self.owned.get_mut(key) {
            owned.written = status.map(gist);
        }
    }

    pub fn forget(&mut self, key: &GangKey) {
        self.owned.remove(key);
    }
}
