//! Scheduling gates, which keep waiting pods out of kube-scheduler's retry loop: who gets one, and whose is lifted.

use super::backlog::Backlog;
use super::model::{Amount, DEFAULT_QUEUE, GangKey, PodInfo, Resources, Shape, user_or_namespace};
use super::outbox::Outbox;
use super::settings::Settings;
use super::state::ClusterState;

pub struct Gates {
    /// How many gangs that are short of room stay ungated, because cluster autoscalers ignore gated pods.
    ungated_gangs: usize,
    /// Beside other gangs, one that lacks room is gated until it has been found to lack only nodes.
    limits_scale_up: bool,
}

impl Gates {
    pub fn new(settings: &Settings) -> Self {
        Self { ungated_gangs: settings.ungated_gangs, limits_scale_up: settings.autoscalers.limits_scale_up() }
    }

    pub fn lift(&self, state: &mut ClusterState, out: &mut Outbox, key: &GangKey) {
        let gated = state.gang(key).members().keys().filter(|uid| state.pod(uid).info.gated);
        for uid in gated.cloned().collect::<Vec<_>>() {
            state.wake(out, &uid);
        }
    }

    /// Shows cluster autoscalers the first of the gangs that lack only nodes.
    pub fn lift_at_the_front<'a>(
        &self,
        state: &mut ClusterState,
        out: &mut Outbox,
        buyers: impl Iterator<Item = &'a GangKey>,
    ) {
        buyers.take(self.ungated_gangs).for_each(|key| self.lift(state, out, key));
    }

    /// The PodGroup that a new pod names, if there is a backlog and its quorum is known from nowhere else.
    pub fn unseen_group(&self, state: &ClusterState, backlog: &Backlog, pod: &PodInfo) -> Option<GangKey> {
        let declared = pod.declared.as_ref().filter(|it| it.min_member.is_none() && it.fault.is_none())?;
        let (api, name) = declared.group.clone()?;
        let key = GangKey { namespace: pod.id.namespace.clone(), name, api };
        let is_gating = state.is_synced() && backlog.count() >= self.ungated_gangs;
        (is_gating && state.group(&key).is_none()).then_some(key)
    }

    /// Whether a pod that is about to be created belongs to a gang that is held, or lacks quota, or lacks room
    /// and is not at the front.
    ///
    /// Its siblings may not exist yet, so they are taken to be like it. A wrong guess costs one write per pod.
    pub fn should_gate(&self, state: &ClusterState, backlog: &Backlog, pod: &PodInfo) -> bool {
        let Some(declared) = pod.declared.as_ref().filter(|_| state.is_synced()) else { return false };
        let Some((api, name)) = declared.group.clone() else { return false };
        let key = GangKey { namespace: pod.id.namespace.clone(), name, api };
        let gang = state.find_gang(&key);
        if gang.is_some_and(|gang| gang.attempt().is_some() || gang.run.loss.is_some() || gang.keeps_later_places()) {
            return false;
        }
        let is_held = state.has_hold_on(pod) || gang.is_some_and(|gang| state.has_hold(gang));
        if is_held && gang.is_none_or(|gang| gang.bound() + gang.all_successes() == 0) {
            return true;
        }
        let written = gang.and_then(|gang| gang.spec()).map(|spec| spec.min_member);
        let Some(quorum) = written.or(declared.min_member.map(|count| count as usize)) else { return false };
        let mut lacking = quorum.saturating_sub(gang.map_or(0, |gang| gang.bound() + gang.all_successes()));
        let queue = gang.filter(|gang| gang.spec().is_some()).map(|gang| &gang.effective.queue);
        let queue = queue.or(declared.extras.queue.as_ref()).or_else(|| state.queue_asked_for(pod));
        let shape = Shape { requests: state.likely_requests(pod), ..(*pod.shape).clone() };
        let mut ask = Resources::default();
        ask.add(&shape.requests, lacking as Amount);
        let ledger = state.ledger();
        let user = user_or_namespace(state.user_of(pod).as_deref(), &pod.id.namespace);
        if ledger.queues().excess(queue.map_or(DEFAULT_QUEUE, |name| name), &user, &ask.into()).is_some() {
            return true;
        }
        // It may be behind another gang, for room or for quota. If it is not, its gate is lifted within a second or two.
        let has_rivals = backlog.count() > usize::from(backlog.rank_of(&key).is_some());
        let is_limited = ledger.queues().is_limited(queue.map_or(DEFAULT_QUEUE, |name| name));
        let is_behind = || backlog.first_eventually_schedulable(ledger).is_some_and(|first| first.key != key);
        if backlog.count() < self.ungated_gangs && !(has_rivals && (self.limits_scale_up || is_limited || is_behind()))
        {
            return false;
        }
        let mut nodes = ledger.candidates(&shape);
        while lacking > 0
            && let Some(node) = nodes.next()
        {
            lacking = lacking.saturating_sub(ledger.node(node).room_for(&shape));
        }
        lacking > 0
    }
}
