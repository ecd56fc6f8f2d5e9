//! The PodGroups' status as the API server has it, so that only a difference is written.

use dashmap::DashMap;

use crate::decode::LiveStatus;
use crate::scheduling::model::{GangKey, Uid};

/// Fed by the watch and by the answers to our own writes, whichever is newer.
#[derive(Default)]
pub struct GroupCache(DashMap<GangKey, LiveStatus>);

impl GroupCache {
    pub fn get(&self, key: &GangKey) -> Option<LiveStatus> {
        self.0.get(key).map(|live| live.clone())
    }

    pub fn update(&self, key: &GangKey, new: LiveStatus) {
        if !self.advance(key, &new) {
            self.0.insert(key.clone(), new);
        }
    }

    /// Updates the entry for this very object, if there is one, and says so.
    pub fn advance(&self, key: &GangKey, new: &LiveStatus) -> bool {
        let Some(mut old) = self.0.get_mut(key).filter(|old| old.uid == new.uid) else { return false };
        // Versions are decimal numbers, so a longer one is newer.
        let version = |live: &LiveStatus| (live.resource_version.len(), live.resource_version.clone());
        if version(new) > version(&old) {
            *old = new.clone();
        }
        true
    }

    pub fn remove(&self, key: &GangKey, uid: &Uid) {
        self.0.remove_if(key, |_, live| live.uid == *uid);
    }
}
