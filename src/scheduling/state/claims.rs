//! Which claims exist, and which unbound pods name them.

use crate::scheduling::model::{ClaimKind, ClaimRef, ClaimState, Map, PodInfo, Set, Text, Uid};

/// A namespace, and a claim in it.
type ClaimId = (Text, ClaimRef);

#[derive(Default)]
pub struct Claims {
    /// The kinds of which every object is known. Any claim of another kind is taken to be usable.
    listed: Set<ClaimKind>,
    states: Map<ClaimId, ClaimState>,
    users: Map<ClaimId, Set<Uid>>,
}

impl Claims {
    /// Returns the pods that the change may matter to.
    pub(super) fn set(&mut self, namespace: Text, claim: ClaimRef, state: ClaimState) -> Vec<Uid> {
        let id = (namespace, claim);
        let users = self.users.get(&id).into_iter().flatten().cloned().collect();
        if state == ClaimState::Missing {
            self.states.remove(&id);
        } else {
            self.states.insert(id, state);
        }
        users
    }

    /// Returns the pods that the change may matter to.
    pub(super) fn set_listed(&mut self, kind: ClaimKind, is_listed: bool) -> Vec<Uid> {
        let has_changed = if is_listed { self.listed.insert(kind) } else { self.listed.remove(&kind) };
        let users = self.users.iter().filter(|((_, claim), _)| has_changed && claim.kind == kind);
        users.flat_map(|(_, users)| users).cloned().collect()
    }

    pub(super) fn add_user(&mut self, pod: &PodInfo) {
        for id in ids(pod) {
            self.users.entry(id).or_default().insert(pod.id.uid.clone());
        }
    }

    pub(super) fn remove_user(&mut self, pod: &PodInfo) {
        for id in ids(pod) {
            let Some(users) = self.users.get_mut(&id) else { continue };
            users.remove(&pod.id.uid);
            if users.is_empty() {
                self.users.remove(&id);
            }
        }
    }

    /// The first of the pod's claims that keeps it from starting.
    pub fn unusable(&self, pod: &PodInfo) -> Option<(ClaimRef, ClaimState)> {
        let known = ids(pod).filter(|(_, claim)| self.listed.contains(&claim.kind));
        let mut states = known.map(|id| (self.states.get(&id).copied().unwrap_or(ClaimState::Missing), id.1));
        states.find(|(state, _)| *state != ClaimState::Usable).map(|(state, claim)| (claim, state))
    }

    pub(super) fn shrink(&mut self) {
        self.states.shrink_to(2 * self.states.len());
        self.users.shrink_to(2 * self.users.len());
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.states.len() + self.users.len()
    }
}

fn ids(pod: &PodInfo) -> impl Iterator<Item = ClaimId> {
    pod.claims.iter().map(|claim| (pod.id.namespace.clone(), claim.clone()))
}
