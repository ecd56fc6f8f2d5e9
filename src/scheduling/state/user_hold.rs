//! Gangs that a user has put on hold. They keep their age and their gates, and nothing else.
//!
//! A hold counts on the PodGroup, on any member and on any of a member's owners. It stops a start, and never a run: a
//! gang with members on nodes still gets their replacements, or those would use their room for nothing.

use super::{ClusterState, Gang};
use crate::scheduling::model::{GangKey, PodInfo, Uid};

impl ClusterState {
    pub fn has_hold_on(&self, pod: &PodInfo) -> bool {
        self.owners.directives_of(pod).any(|directives| directives.holds)
    }

    pub fn has_hold(&self, gang: &Gang) -> bool {
        gang.spec().is_some_and(|spec| spec.is_held) || gang.held_through.is_some()
    }

    /// Whether a hold keeps the gang from starting now.
    pub fn is_held(&self, key: &GangKey) -> bool {
        let gang = self.gang(key);
        let has_begun =
            || gang.bound() > 0 || gang.is_committing() || self.is_between_stages(key) || self.quorum(key).is_met();
        self.has_hold(gang) && !has_begun()
    }

    /// Keeps note of one member that has a hold, if any has. `changed` is a member that may have got one.
    pub(super) fn follow_hold(&mut self, key: &GangKey, changed: Option<&Uid>) {
        let gang = self.gang(key);
        let has_one = |uid: &&Uid| {
            let pod = gang.members().contains_key(*uid).then(|| &self.pod(uid).info);
            pod.is_some_and(|pod| pod.is_live() && self.has_hold_on(pod))
        };
        let member = match (gang.held_through.as_ref(), changed) {
            (Some(known), _) if has_one(&known) => return,
            (_, Some(changed)) if has_one(&changed) => Some(changed),
            (Some(_), None) => gang.live_members().find(has_one),
            _ => return,
        };
        self.gang_mut(key).held_through = member.cloned();
    }

    pub fn keep_age(&mut self, key: &GangKey) {
        let wait = self.wait_mut(key);
        wait.first_estimate = None;
        if let Some(seniority) = &mut wait.seniority {
            seniority.lapses = None;
        }
    }
}
