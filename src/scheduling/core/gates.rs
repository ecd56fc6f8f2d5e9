//! Keeping waiting pods out of kube-scheduler's retry loop, and getting them back in.

use super::pods::REWRITE;
use super::{Core, Effect, Timer};
use crate::scheduling::Reason;
use crate::scheduling::backlog::Rank;
use crate::scheduling::model::{Amount, DEFAULT_QUEUE, GangKey, PodInfo, Resources, Uid};

impl Core {
    /// Has kube-scheduler try a pod that is gated or set aside. One that it will try anyway costs no write.
    pub(super) fn wake(&mut self, uid: &Uid) {
        let pod = self.pod_mut(uid);
        let gated = pod.info.gated;
        let needed = if gated { !std::mem::replace(&mut pod.lifting, true) } else { std::mem::take(&mut pod.parked) };
        if needed && pod.info.node.is_none() {
            let pod = pod.info.id.clone();
            self.effects.push(Effect::Wake { pod, gated });
            if gated {
                self.timers.set(Timer::Pod(uid.clone()), Some(self.now + REWRITE));
            }
        }
    }

    pub(super) fn lift_gates(&mut self, key: &GangKey) {
        let gated = self.gangs[key].members().keys().filter(|uid| self.pods[uid].info.gated);
        for uid in gated.cloned().collect::<Vec<_>>() {
            self.wake(&uid);
        }
    }

    /// Cluster autoscalers ignore gated pods, so they are shown the gangs at the front.
    pub(super) fn lift_foremost_gates(&mut self, turns: &[Rank]) {
        // More nodes would not help a gang that is over its quota.
        let short_of_room = turns.iter().filter(|rank| !matches!(self.gangs[&rank.key].reason, Some(Reason::Quota(_))));
        for rank in short_of_room.take(self.settings.ungated_gangs).collect::<Vec<_>>() {
            self.lift_gates(&rank.key);
        }
    }

    /// The PodGroup that a new pod names, if there is a backlog and its quorum is known from nowhere else.
    pub fn unseen_group(&self, pod: &PodInfo) -> Option<GangKey> {
        let declared = pod.declared.as_ref().filter(|it| it.min_member.is_none() && it.fault.is_none())?;
        let (api, name) = declared.group.clone()?;
        let key = GangKey { namespace: pod.id.namespace.clone(), name, api };
        let gating = self.synced && self.backlog.count() >= self.settings.ungated_gangs;
        (gating && self.group_of(&key).is_none()).then_some(key)
    }

    /// Whether a pod that is about to be created belongs to a gang that lacks quota, or lacks room and is not at
    /// the front.
    ///
    /// Its siblings may not exist yet, so they are taken to be like it. A wrong guess costs one write per pod.
    pub fn should_gate(&self, pod: &PodInfo) -> bool {
        let Some((declared, (api, name))) = pod.declared.as_ref().and_then(|it| Some((it, it.group.clone()?))) else {
            return false;
        };
        if !self.synced {
            return false;
        }
        let gang = self.gangs.get(&GangKey { namespace: pod.id.namespace.clone(), name, api });
        let written = gang.and_then(|gang| gang.spec()).map(|spec| spec.min_member);
        let Some(quorum) = written.or(declared.min_member.map(|count| count as usize)) else { return false };
        let counted = gang.map_or(0, |gang| gang.bound() + gang.all_successes());
        let mut lacking = quorum.saturating_sub(counted);
        if gang.is_some_and(|gang| gang.run.attempt.is_some() || gang.run.loss.is_some()) {
            return false;
        }
        let queue = gang.filter(|gang| gang.spec().is_some()).map(|gang| &gang.charter.queue);
        let mut ask = Resources::default();
        ask.add(&pod.shape.requests, lacking as Amount);
        if self
            .ledger
            .queues()
            .excess(queue.or(declared.extras.queue.as_ref()).map_or(DEFAULT_QUEUE, |it| it), &ask)
            .is_some()
        {
            return true;
        }
        if self.backlog.count() < self.settings.ungated_gangs {
            return false;
        }
        let mut nodes = self.ledger.candidates(&pod.shape);
        while lacking > 0
            && let Some(node) = nodes.next()
        {
            lacking = lacking.saturating_sub(self.ledger.node(node).room_for(&pod.shape));
        }
        lacking > 0
    }
}
