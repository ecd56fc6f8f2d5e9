//! Pointing kube-scheduler at a member's planned node, through `status.nominatedNodeName`.
//!
//! Checking a volume against every node costs far more than that write. But kube-scheduler keeps other pods out of a
//! nominated pod's room, and Muster cannot wake a pod that it refuses. So a gang is nominated only at the last moment,
//! once one member has shown that there is room to spare, and a nomination that outlives its hold is taken back.

use super::pods::{Belonging, Pod, REWRITE, SeatState};
use super::{Core, Effect, Timer};
use crate::scheduling::model::{GangKey, Uid};

impl Core {
    /// Nominates the like siblings of a member that kube-scheduler has offered this many nodes.
    pub(super) fn nominate_siblings(&mut self, key: &GangKey, uid: &Uid, offered: usize) {
        let shape = &self.pods[uid].info.shape;
        // kube-scheduler would count the nominated siblings on one node and not those on the others, and see a skew.
        if offered < self.settings.long_offer || shape.unmodelled.is_none() || !shape.spread.is_empty() {
            return;
        }
        let awaited = |pod: &Pod| {
            let unseen = pod.seat.as_ref().is_some_and(|seat| !seat.offered && !seat.nominated);
            unseen && pod.state() == Some(SeatState::Held) && pod.info.nominated.is_none() && pod.info.shape == *shape
        };
        let mut siblings: Vec<_> =
            self.slots(key).filter(|(_, pod)| awaited(pod)).map(|(_, pod)| pod.info.clone()).collect();
        siblings.sort_unstable_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        for info in siblings {
            let Some(seat) = &mut self.pod_mut(&info.id.uid).seat else { continue };
            seat.nominated = true;
            let node = seat.node;
            self.effects
                .push(Effect::Nominate { pod: info.id.clone(), node: Some(self.ledger.node(node).name.clone()) });
        }
    }

    /// Whether this member was judged on every node, and its siblings' nominations have yet to show.
    pub(super) fn awaits_nominations(&self, key: &GangKey, pod: &Pod) -> bool {
        let unwritten = |pod: &Pod| {
            pod.info.nominated.is_none() && pod.seat.as_ref().is_some_and(|seat| seat.nominated && !seat.offered)
        };
        pod.seat.as_ref().is_some_and(|seat| !seat.nominated) && self.slots(key).any(|(_, pod)| unwritten(pod))
    }

    /// Clears a member's nomination if its place is not there, and again until that shows.
    pub(super) fn withdraw_stale_nomination(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.get(uid).filter(|pod| pod.ours && self.synced) else { return };
        let info = &pod.info;
        let Some(nominated) = info.nominated.as_ref().filter(|_| info.node.is_none() && !info.has_ended()) else {
            return;
        };
        let stands = match (&pod.belonging, &pod.seat) {
            (Belonging::Ordinary, _) => true,
            (_, Some(seat)) => self.ledger.node(seat.node).name == *nominated,
            // Newer kube-schedulers nominate a pod themselves while it waits for its volume.
            (Belonging::Member(key), None) => info.is_live() && !info.unschedulable && self.binds_alone(key, info),
            (Belonging::Undecided(_), None) => false,
        };
        let timer = Timer::Nomination(uid.clone());
        if !stands && !self.timers.is_set(&timer) {
            self.effects.push(Effect::Nominate { pod: info.id.clone(), node: None });
            self.timers.set(timer, Some(self.now + REWRITE));
        }
    }
}
