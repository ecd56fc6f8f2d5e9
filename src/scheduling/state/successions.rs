//! Restart in place where each attempt or revision is a new gang: that gang inherits the places of the one before.

use super::ClusterState;
use crate::scheduling::model::{GangKey, Map, Text};
use crate::scheduling::outbox::Outbox;

/// The derived gangs of each series that are still known.
#[derive(Default)]
pub struct Successions {
    gangs: Map<Text, Vec<GangKey>>,
    series_of: Map<GangKey, Text>,
}

impl Successions {
    pub(super) fn add(&mut self, series: &Text, key: &GangKey) {
        if !self.series_of.contains_key(key) {
            self.series_of.insert(key.clone(), series.clone());
            self.gangs.entry(series.clone()).or_default().push(key.clone());
        }
    }

    pub(super) fn includes(&self, key: &GangKey) -> bool {
        self.series_of.contains_key(key)
    }

    pub(super) fn forget(&mut self, key: &GangKey) {
        let Some(series) = self.series_of.remove(key) else { return };
        let Some(keys) = self.gangs.get_mut(&series) else { return };
        keys.retain(|other| other != key);
        if keys.is_empty() {
            self.gangs.remove(&series);
        }
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.gangs.len() + self.series_of.len()
    }
}

impl ClusterState {
    /// After a gang's review: passes on the places that a gang of its series keeps, and retires a PodGroup that was
    /// there only to keep them.
    pub fn follow_succession(&mut self, out: &mut Outbox, key: &GangKey) {
        let Some(series) = self.successions.series_of.get(key) else { return };
        let keys = self.successions.gangs[series].clone();
        for (index, old) in keys.iter().enumerate() {
            if self.find_gang(old).is_none_or(|gang| !gang.is_restarting() || gang.attempt().is_some()) {
                continue;
            }
            let has_members =
                |heir: &&GangKey| self.find_gang(heir).is_some_and(|it| it.live_members().next().is_some());
            let Some(heir) = keys[index + 1..].iter().rfind(has_members) else { continue };
            let gang = self.gang(heir);
            if gang.bound() > 0 || gang.attempt().is_some() || gang.run.loss.is_some() || gang.run.nomination.is_some()
            {
                self.forget_loss(old);
            } else if gang.run.restored && gang.spec().is_some() {
                self.pass_on_loss(old, heir);
                out.mark_dirty(heir);
            } else {
                continue;
            }
            out.mark_dirty(old);
        }
        // A place is held once its pod has left, and that has only the pod's own gang reviewed.
        for heir in keys.iter().filter(|heir| *heir != key) {
            if self.find_gang(heir).is_some_and(|gang| gang.is_restarting()) {
                self.hold_lost_places(heir);
            }
        }
        self.follow_implicit_group(out, key);
    }
}
