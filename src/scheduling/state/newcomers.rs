//! The gang that a pod will be in, for the gate's hook, which sees the pod before it exists.

use super::{ClusterState, Membership, Pod};
use crate::scheduling::model::{Declaration, Owner, PodInfo, Workload};

impl ClusterState {
    /// Whether the watches have yet to show an owner that may bear on the pod's gang.
    pub fn lacks_an_owner_of(&self, pod: &PodInfo) -> bool {
        let is_unseen = |owner: &Owner| owner.can_declare() || owner.is_pod() && !self.pods.contains_key(&owner.uid);
        self.is_synced() && self.owners.end_of_chain(pod).is_some_and(is_unseen)
    }

    /// What the pod would say of its gang, if it declared that itself. `read` is its owners, if they had to be read.
    pub fn declaration_for(&self, info: &PodInfo, read: Option<Vec<Workload>>) -> Option<Box<Declaration>> {
        let read = read.map(|workloads| self.owners.with_only(&info.id.namespace, workloads));
        let owners = read.as_ref().unwrap_or(&self.owners);
        let Ok(chain) = owners.chain_of(info) else { return info.declared.clone() };
        let pod = Pod::new(info.clone(), true, self.now, false);
        let (Membership::Member(key), draft, _) = self.read_gang(owners, &pod, &chain) else { return None };
        let (min_member, extras) = draft.map(|it| (Some(it.min_member), it.extras)).unwrap_or_default();
        Some(Box::new(Declaration { group: Some((key.api, key.name)), min_member, extras, ..Declaration::default() }))
    }
}
