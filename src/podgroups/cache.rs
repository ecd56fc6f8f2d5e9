//! The PodGroups' status as the API server has it, so that only a difference is written.

use dashmap::DashMap;
use serde_json::Value;

use crate::scheduling::model::{GangKey, Uid};

#[derive(Clone)]
pub struct Cached {
    pub uid: Uid,
    pub resource_version: String,
    pub status: Value,
    /// It is labelled as Muster's to schedule.
    pub managed: bool,
}

/// Fed by the watch and by the answers to our own writes, whichever is newer.
#[derive(Default)]
pub struct Cache(DashMap<GangKey, Cached>);

impl Cache {
    pub fn get(&self, key: &GangKey) -> Option<Cached> {
        self.0.get(key).map(|cached| cached.clone())
    }

    pub fn update(&self, key: &GangKey, new: Cached) {
        if !self.advance(key, &new) {
            self.0.insert(key.clone(), new);
        }
    }

    /// Updates the entry for this very object, if there is one, and says so.
    pub fn advance(&self, key: &GangKey, new: &Cached) -> bool {
        let Some(mut old) = self.0.get_mut(key).filter(|old| old.uid == new.uid) else { return false };
        // Versions are decimal numbers, so a longer one is newer.
        let version = |cached: &Cached| (cached.resource_version.len(), cached.resource_version.clone());
        if version(new) > version(&old) {
            *old = new.clone();
        }
        true
    }

    pub fn remove(&self, key: &GangKey, uid: &Uid) {
        self.0.remove_if(key, |_, cached| cached.uid == *uid);
    }
}
