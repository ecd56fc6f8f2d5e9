//! The members of a gang that do not exist yet.

use super::{MemberSummary, Views};
use crate::scheduling::model::{GangKey, PodInfo, Text};

/// A placeholder, and the node where room is kept for it.
#[derive(Clone, Copy)]
pub struct LaterMember<'a> {
    pub pod: &'a PodInfo,
    pub node: Option<&'a Text>,
}

impl<'a> Views<'a> {
    /// Empty once the gang's quorum stands, and while it has no member that waits or is bound.
    pub fn later_members(self, key: &GangKey) -> Vec<LaterMember<'a>> {
        let missing = self.state.find_gang(key).map(|_| self.state.absentees(key).placeholders).unwrap_or_default();
        let node_of = |pod: &PodInfo| Some(&self.ledger().node(self.ledger().allocation(&pod.id.uid)?.node).name);
        missing.into_iter().map(|pod| LaterMember { pod, node: node_of(pod) }).collect()
    }

    pub(super) fn later_summaries(self, key: &GangKey) -> impl Iterator<Item = MemberSummary> + use<'a> {
        self.later_members(key).into_iter().map(|LaterMember { pod, node }| MemberSummary {
            name: format!("({})", pod.id.name).into(),
            role: pod.role.clone(),
            state: if node.is_some() { "Comes later, room kept" } else { "Comes later" },
            node: node.cloned(),
            outage: None,
            shape: pod.shape.clone(),
        })
    }
}
