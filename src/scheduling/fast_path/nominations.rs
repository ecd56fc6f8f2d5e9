//! Pointing kube-scheduler at a member's planned node, through `status.nominatedNodeName`.
//!
//! Checking a volume against every node costs far more than that write. But kube-scheduler keeps other pods out of a
//! nominated pod's room, and Muster cannot wake a pod that kube-scheduler itself refuses. So a gang is nominated only
//! at the last moment, once one member has shown that there is room to spare. The state takes back a nomination that
//! is not used at once.

use std::collections::BTreeSet;

use crate::scheduling::messages::Effect;
use crate::scheduling::model::{GangKey, PodInfo, Uid};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::state::{Assignment, ClusterState, Placement, Pod};

/// Later gangs are nominated until one filter call has led to this many nominations.
const AHEAD: usize = 64;

pub struct Nominations {
    /// How many nodes a member must be offered, beyond one for each pod that is nominated after it.
    long_offer: usize,
    /// Attempts with volumes that have had no filter call and no nomination. They are in the order in which they
    /// began, which is much the order in which kube-scheduler brings their members.
    unpinned: BTreeSet<(u64, GangKey)>,
    /// The first members that the latest filter call had nominated.
    latest: Vec<Uid>,
}

impl Nominations {
    pub fn new(long_offer: usize) -> Self {
        Self { long_offer, unpinned: BTreeSet::new(), latest: Vec::new() }
    }

    pub fn attempt_began(&mut self, state: &ClusterState, key: &GangKey, placement: &Placement) {
        if let Some(attempt) = state.gang(key).attempt().filter(|_| state.pod(&placement[0].0).info.storage.is_some()) {
            self.unpinned.insert((attempt.serial(), key.clone()));
        }
    }

    pub fn forget(&mut self, serial: u64, key: &GangKey) {
        self.unpinned.remove(&(serial, key.clone()));
    }

    pub fn filter_call_began(&mut self) {
        self.latest.clear();
    }

    /// Nominates the member's siblings of the same shape, and the gangs that come next if they mount the same volumes.
    pub fn nominate_after(&mut self, state: &mut ClusterState, out: &mut Outbox, uid: &Uid, offered: usize) {
        let Some((key, attempt)) = state.attempt_of(uid) else { return };
        let (key, first) = (key.clone(), state.pod(uid).info.clone());
        self.forget(attempt.serial(), &key);
        let Some(spare) = offered.checked_sub(self.long_offer) else { return };
        // kube-scheduler would count the nominated siblings on one node and not those on the others, and see a skew.
        if first.shape.is_fully_modelled() && !first.shape.needs_own_bind_call() || !first.shape.spread.is_empty() {
            return;
        }
        let Some(mut count) = self.nominate(state, out, &key, spare, |pod| pod.shape == first.shape) else { return };
        // This member's own nomination came too late. Nominating yet more gangs would only make them lapse unused.
        if state.pod(uid).is_assigned_and(|assignment| assignment.nominated) {
            return;
        }
        let is_twin = |pod: &PodInfo| pod.shape == first.shape && pod.storage.is_some() && pod.storage == first.storage;
        while let Some((_, next)) = self.unpinned.first().cloned()
            && let Some(more @ 1..) = self.nominate(state, out, &next, spare.min(AHEAD).saturating_sub(count), is_twin)
        {
            self.unpinned.pop_first();
            count += more;
        }
    }

    /// Whether the first nominations that the latest filter call led to have yet to show.
    pub fn are_on_their_way(&self, state: &ClusterState) -> bool {
        let mut pods = self.latest.iter().filter_map(|uid| state.find_pod(uid));
        pods.any(|pod| pod.is_assigned_and(Assignment::awaits_filter) && pod.info.nominated.is_none())
    }

    pub fn check(&self, state: &ClusterState) {
        for (serial, key) in &self.unpinned {
            let attempt = state.gang(key).attempt();
            assert_eq!(attempt.map(|attempt| attempt.serial()), Some(*serial), "an attempt of {key} has ended");
        }
    }

    /// Nominates all the members that suit and returns their number, or none if they are more than `most`.
    fn nominate(
        &mut self,
        state: &mut ClusterState,
        out: &mut Outbox,
        key: &GangKey,
        most: usize,
        suits: impl Fn(&PodInfo) -> bool,
    ) -> Option<usize> {
        let is_due = |pod: &Pod| {
            let is_new = pod.info.nominated.is_none() && pod.is_assigned_and(|it| it.awaits_filter() && !it.nominated);
            let kube_scheduler_refused = pod.info.unschedulable && pod.last_refusal.is_none();
            is_new && !kube_scheduler_refused && suits(&pod.info)
        };
        let due = state.attempt_members(key).filter(|(_, pod)| is_due(pod));
        let mut members: Vec<_> = due.filter_map(|(_, pod)| Some((pod.info.clone(), pod.assigned_node()?))).collect();
        if members.len() > most {
            return None;
        }
        members.sort_unstable_by(|(one, _), (other, _)| (one.created, &one.id).cmp(&(other.created, &other.id)));
        let now = state.now();
        if let Some(attempt) = state.attempt_mut(key) {
            attempt.last_pinned = now;
        }
        for (info, node) in &members {
            state.mark_nominated(&info.id.uid);
            out.emit(Effect::Nominate { pod: info.id.clone(), node: Some(state.ledger().node(*node).name.clone()) });
            if self.latest.len() < AHEAD {
                self.latest.push(info.id.uid.clone());
            }
        }
        Some(members.len())
    }
}
