//! Pointing kube-scheduler at a member's planned node, through `status.nominatedNodeName`.
//!
//! Checking a volume against every node costs far more than that write. But kube-scheduler keeps other pods out of a
//! nominated pod's room, and Muster cannot wake a pod that it refuses. So a gang is nominated only at the last moment,
//! once one member has shown that there is room to spare, and a nomination that is not used at once is taken back.

use chrono::TimeDelta;

use super::pods::{Belonging, Pod, REWRITE, SeatState};
use super::{Core, Effect, Timer};
use crate::scheduling::model::{GangKey, PodInfo, Uid};

/// How long nominations stand after the last filter call for their gang.
///
/// They then go well before the attempt expires, whose refused bind calls wake the pods that they kept out.
const LIFETIME: TimeDelta = TimeDelta::seconds(2);

/// Later gangs are nominated until one filter call has led to this many nominations.
const AHEAD: usize = 64;

pub type Turn = (u64, GangKey);

fn is_awaited(pod: &Pod) -> bool {
    pod.seat.as_ref().is_some_and(|seat| seat.state == SeatState::Held && !seat.offered)
}

impl Core {
    /// Nominates the like siblings of a member that kube-scheduler has offered this many nodes, and the gangs that come
    /// next if they mount the very same volumes.
    pub(super) fn nominate_after(&mut self, key: &GangKey, uid: &Uid, offered: usize) {
        self.unsteered.remove(&self.turn_of(key));
        let first = self.pods[uid].info.clone();
        let Some(spare) = offered.checked_sub(self.settings.long_offer) else { return };
        // kube-scheduler would count the nominated siblings on one node and not those on the others, and see a skew.
        if first.shape.unmodelled.is_none() || !first.shape.spread.is_empty() {
            return;
        }
        let Some(mut count) = self.nominate(key, spare, |pod| pod.shape == first.shape) else { return };
        let twin = |pod: &PodInfo| pod.shape == first.shape && pod.storage.is_some() && pod.storage == first.storage;
        // A member whose own nomination came too late must not push the others ever further ahead, where they lapse.
        let leads = self.pods[uid].seat.as_ref().is_some_and(|seat| !seat.nominated);
        while let Some(turn) = self.unsteered.first().filter(|_| leads).cloned()
            && let Some(more) = self.nominate(&turn.1, spare.min(AHEAD).saturating_sub(count), twin)
            && more > 0
        {
            self.unsteered.remove(&turn);
            count += more;
        }
    }

    /// Nominates all the members that suit, or none if they are more than `most`.
    fn nominate(&mut self, key: &GangKey, most: usize, suits: impl Fn(&PodInfo) -> bool) -> Option<usize> {
        let due = |pod: &Pod| {
            let new = pod.info.nominated.is_none() && pod.seat.as_ref().is_some_and(|seat| !seat.nominated);
            let refused_by_the_scheduler = pod.info.unschedulable && pod.told.is_none();
            is_awaited(pod) && new && !refused_by_the_scheduler && suits(&pod.info)
        };
        let mut members: Vec<_> =
            self.slots(key).filter(|(_, pod)| due(pod)).map(|(_, pod)| pod.info.clone()).collect();
        if members.len() > most {
            return None;
        }
        members.sort_unstable_by(|a, b| (a.created, &a.id).cmp(&(b.created, &b.id)));
        let now = self.now;
        self.attempt_mut(key).into_iter().for_each(|attempt| attempt.steered = now);
        for info in &members {
            let Some(seat) = &mut self.pod_mut(&info.id.uid).seat else { continue };
            seat.nominated = true;
            let node = seat.node;
            let node = Some(self.ledger.node(node).name.clone());
            self.effects.push(Effect::Nominate { pod: info.id.clone(), node });
            if self.just_nominated.len() < AHEAD {
                self.just_nominated.push(info.id.uid.clone());
            }
        }
        Some(members.len())
    }

    /// Attempts begin in much the order in which kube-scheduler brings their members.
    pub(super) fn turn_of(&self, key: &GangKey) -> Turn {
        let attempt = self.gangs[key].run.attempt.as_ref();
        (attempt.map_or(0, |attempt| attempt.serial), key.clone())
    }

    /// Whether a nomination that has waited its turn to be written is still of use.
    pub fn awaits(&self, uid: &Uid) -> bool {
        self.pods.get(uid).is_some_and(|pod| is_awaited(pod))
    }

    /// Whether the first nominations that the latest filter call led to have yet to show.
    pub(super) fn awaits_nominations(&self) -> bool {
        let mut nominees = self.just_nominated.iter().filter_map(|uid| self.pods.get(uid));
        nominees.any(|pod| is_awaited(pod) && pod.info.nominated.is_none())
    }

    /// Clears a member's nomination if its place is not there or it has lapsed, and again until that shows.
    pub(super) fn withdraw_stale_nomination(&mut self, uid: &Uid) {
        let Some(pod) = self.pods.get(uid).filter(|pod| pod.ours && self.synced) else { return };
        let info = &pod.info;
        let Some(nominated) = info.nominated.as_ref().filter(|_| info.node.is_none() && !info.has_ended()) else {
            return;
        };
        let stands = match (&pod.belonging, &pod.seat) {
            (Belonging::Ordinary, _) => true,
            (_, Some(seat)) if self.ledger.node(seat.node).name != *nominated => false,
            (Belonging::Member(key), Some(_)) if is_awaited(pod) => {
                let lapse = self.gangs[key].run.attempt.as_ref().map(|attempt| attempt.steered + LIFETIME);
                let lapse = lapse.filter(|lapse| self.now < *lapse);
                self.timers.set(Timer::Nomination(uid.clone()), lapse);
                lapse.is_some()
            }
            (_, Some(_)) => true,
            // Newer kube-schedulers nominate a pod themselves while it waits for its volume.
            (Belonging::Member(key), None) => info.is_live() && !info.unschedulable && self.binds_alone(key, info),
            (Belonging::Undecided(_), None) => false,
        };
        let timer = Timer::Withdrawal(uid.clone());
        if !stands && !self.timers.is_set(&timer) {
            self.effects.push(Effect::Nominate { pod: info.id.clone(), node: None });
            self.timers.set(timer, Some(self.now + REWRITE));
        }
    }
}
