//! What a gang is in effect scheduled and charged by: its queue, its run time and its priority.
//!
//! They follow the PodGroup until the gang binds. Each Binding records them on its pod, and from then on they follow
//! those marks, whatever becomes of the PodGroup.

use chrono::{SubsecRound, TimeDelta};

use super::{ClusterState, Gang, MemberState, Stage};
use crate::scheduling::model::{
    Admitted, DEFAULT_QUEUE, GangKey, GangSpec, Order, PodInfo, PodPhase, PriorityClass, Resources, SYSTEM_CRITICAL,
    Shared, Stamp, Text, Time, Uid,
};
use crate::scheduling::outbox::Outbox;

/// What no mark fixes stays as it is while the PodGroup is invalid or gone.
#[derive(Clone, PartialEq)]
pub struct EffectiveSpec {
    /// They were once read from a PodGroup.
    is_from_spec: bool,
    pub queue: Text,
    /// The queue takes gangs from this namespace.
    pub(super) is_admitted: bool,
    pub max_runtime: Option<TimeDelta>,
    pub max_schedule_time: TimeDelta,
    pub class: Option<PriorityClass>,
    /// The lowest `maxPriority` of its queue and those above it.
    pub max_priority: Option<i32>,
    pub order: Order,
}

impl Default for EffectiveSpec {
    fn default() -> Self {
        Self {
            is_from_spec: false,
            queue: DEFAULT_QUEUE.into(),
            is_admitted: true,
            max_runtime: None,
            max_schedule_time: GangSpec::quorum_of(1).max_schedule_time,
            class: None,
            max_priority: None,
            order: Order::default(),
        }
    }
}

impl EffectiveSpec {
    /// The priority by which a member evicts and is evicted. No ResourceQuota limits a PodGroup's class, so that
    /// raises the pod's own only under a cap.
    pub fn eviction_priority(&self, pod: &PodInfo) -> i32 {
        let class = self.class.map(|class| class.value).filter(|it| *it < SYSTEM_CRITICAL || pod.is_system_critical());
        let named = class.unwrap_or(pod.priority);
        named.min(self.max_priority.unwrap_or(pod.priority))
    }

    pub fn capped(&self, priority: i32) -> i32 {
        priority.min(self.max_priority.unwrap_or(i32::MAX))
    }

    /// No controller shields a member, since anyone may write an owner reference.
    pub fn lets_evict(&self, member: &PodInfo) -> bool {
        self.capped(member.priority) < SYSTEM_CRITICAL
    }
}

/// What is known of the members that are bound. It outlives the PodGroup, and goes with the last of them.
#[derive(Default)]
pub struct Tenure {
    /// The latest stamp with marks.
    stamp: Option<Stamp>,
    start: Start,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Start {
    #[default]
    Unknown,
    /// Some members were bound, and the quorum has not stood since.
    Partial,
    Whole,
}

impl Tenure {
    pub(super) fn note_bound(&mut self, pod: &PodInfo) {
        let is_latest = |new: &&Stamp| self.stamp.as_ref().is_none_or(|old| old.attempt <= new.attempt);
        if let Some(stamp) = pod.stamp.as_ref().filter(|stamp| stamp.admitted.is_some()).filter(is_latest) {
            self.stamp = Some(stamp.clone());
        }
    }

    pub(super) fn note_quorum(&mut self) {
        self.start = Start::Whole;
    }

    pub(super) fn is_partial(&self) -> bool {
        self.start == Start::Partial
    }

    pub(super) fn admitted(&self) -> Option<&Shared<Admitted>> {
        self.stamp.as_ref()?.admitted.as_ref()
    }
}

impl ClusterState {
    /// The gang's priority in its queue: its class's, or else the highest of its members'. A system class counts only
    /// if every member has one.
    pub fn priority_of(&self, gang: &Gang) -> i32 {
        let of_members = || gang.live_members().map(|uid| self.pods[uid].info.priority);
        let are_all_critical = std::cell::LazyCell::new(|| of_members().min() >= Some(SYSTEM_CRITICAL));
        let counts = |priority: &i32| *priority < SYSTEM_CRITICAL || *are_all_critical;
        let class = gang.effective.class.map(|class| class.value).filter(counts);
        gang.effective.capped(class.or_else(|| of_members().filter(counts).max()).unwrap_or(0))
    }

    /// Lets the gang's attempt send its Bindings, and fixes what they record.
    pub fn commit_attempt(&mut self, key: &GangKey) {
        let gang = self.gang(key);
        let Some(attempt) = gang.attempt() else { return };
        let admitted = Shared::new(self.admit(key, attempt.id(), attempt.members().iter()));
        let gang = self.gang_mut(key);
        if gang.bound() == 0 {
            gang.tenure = Tenure { stamp: None, start: Start::Partial };
        }
        if let Some(attempt) = &mut gang.run.attempt {
            attempt.stage = Stage::Binding;
            attempt.admitted = Some(admitted);
        }
    }

    /// What a pod's Binding records. A member that binds alone joins the attempt that last reached the quorum.
    pub fn stamp_for(&self, uid: &Uid) -> Option<Stamp> {
        let key = self.pod(uid).gang()?;
        let gang = self.gang(key);
        let group = gang.group.as_ref()?.uid.clone();
        if let Some((_, attempt)) = self.attempt_of(uid) {
            return Some(Stamp { group, attempt: attempt.id(), admitted: attempt.admitted.clone() });
        }
        let attempt = gang.run.history.committed;
        let joined = gang.admitted().filter(|admitted| admitted.queue == gang.effective.queue).cloned();
        let began = if attempt > 1 { attempt } else { self.now.timestamp_millis() };
        let admitted = joined.unwrap_or_else(|| {
            let admitted = self.admit(key, began, [uid].into_iter());
            let resumed = gang.admitted().map_or_else(|| Some(self.resumed_at(gang)), |it| it.resumed);
            Shared::new(Admitted { resumed, ..admitted })
        });
        Some(Stamp { group, attempt, admitted: Some(admitted) })
    }

    /// For a gang with no marked member bound. Members whose Bindings overlap begin one run together.
    fn resumed_at(&self, gang: &Gang) -> Time {
        let members = gang.members().iter().take_while(|_| gang.has_open_bindings());
        let mut binding = members.filter(|(_, state)| **state == MemberState::Binding);
        let shared = binding.find_map(|(uid, _)| self.pods[uid].admitted()?.resumed);
        shared.unwrap_or(self.now.trunc_subsecs(3))
    }

    /// Members that join bound ones keep to what those were promised.
    fn admit<'a>(&'a self, key: &GangKey, began: i64, joining: impl Iterator<Item = &'a Uid>) -> Admitted {
        let gang = self.gang(key);
        let (mut requests, mut long_running) = (Resources::default(), false);
        let mut ready_since = gang.run.wait.seniority.as_ref().and_then(|seniority| seniority.entered);
        for pod in joining.chain(gang.bound_members()).map(|uid| &self.pods[uid].info).chain(gang.kept_placeholders()) {
            requests.add(&pod.shape.requests, 1);
            long_running |= pod.is_long_running();
            ready_since = ready_since.filter(|since| *since < pod.created);
        }
        let began = Time::from_timestamp_millis(began).unwrap_or(self.now);
        let waiting_since = gang.run.wait.seniority.as_ref().map_or(began, |seniority| seniority.since);
        let earlier = gang.admitted();
        Admitted {
            api: key.api,
            name: key.name.clone(),
            queue: gang.effective.queue.clone(),
            quorum: gang.spec().map_or(1, |spec| spec.min_member),
            requests,
            priority: earlier.map_or_else(|| self.priority_of(gang), |it| it.priority),
            waiting_since: earlier.map_or(waiting_since, |it| it.waiting_since),
            ready_since: earlier.map_or(ready_since, |it| it.ready_since),
            started: earlier.map_or(began, |it| it.started),
            resumed: earlier.and_then(|it| it.resumed),
            max_runtime: gang.effective.max_runtime,
            backfilled: gang.run.history.backfilled,
            long_running,
        }
    }

    /// Works out whether the bound members ever made a quorum, also where no PodGroup can tell.
    pub(super) fn update_tenure(&mut self, key: &GangKey) {
        let gang = self.gang(key);
        if gang.bound() == 0 && !gang.is_committing() {
            self.gang_mut(key).tenure = Tenure::default();
            return;
        }
        let Some((stamp, admitted)) = gang.tenure.stamp.as_ref().zip(gang.admitted()) else { return };
        let is_own = gang.group.as_ref().is_some_and(|group| group.uid == stamp.group);
        let history = &gang.run.history;
        if gang.attempt().is_some() || gang.tenure.start == Start::Whole && gang.run.newest_stamp <= history.committed {
            return;
        }
        let members = || gang.members().keys().map(|uid| &self.pods[uid].info);
        let has_stamp = |pod: &PodInfo| pod.stamp.as_ref().is_some_and(|it| it.group == stamp.group);
        let succeeded = members().filter(|pod| pod.phase == PodPhase::Succeeded && has_stamp(pod)).count();
        let is_whole = gang.bound() + succeeded.max(gang.all_successes()) >= admitted.quorum;
        let is_committed = |uid| gang.stamp_of(&self.pods[uid].info).is_none_or(|it| it <= history.committed);
        // Without the PodGroup's status, a member that the attempt left unbound is the only sign that it was cut short.
        // It may also be an extra member, so it is believed only for as long as an attempt can last.
        let is_recent = (self.now - self.max_schedule_time).timestamp_millis() <= stamp.attempt;
        let was_left_out =
            |pod: &PodInfo| pod.is_live() && pod.node.is_none() && pod.created.timestamp_millis() <= stamp.attempt;
        if is_whole && !(is_own && gang.spec().is_some()) {
            self.record_quorum(key);
        } else if history.committed > 0 && gang.bound_members().any(is_committed) {
            self.gang_mut(key).tenure.start = Start::Whole;
        } else if gang.tenure.start == Start::Unknown && (is_own || is_recent && members().any(|pod| was_left_out(pod)))
        {
            self.gang_mut(key).tenure.start = Start::Partial;
        }
    }

    /// Passes a change in the PodGroup, its queue or its class on to the members' charges.
    pub(super) fn update_effective_spec(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = &self.gangs[key];
        let old = &gang.effective;
        let mut effective = old.clone();
        if let Some(spec) = gang.spec() {
            effective.is_from_spec = true;
            effective.queue = self.queue_of_gang(key, gang);
            let limits = self.ledger.queues().lineage(&effective.queue).filter_map(|it| it.1.spec.max_runtime);
            effective.max_runtime = limits.chain(spec.max_runtime).min();
            effective.max_schedule_time = spec.max_schedule_time;
            effective.class = spec.priority_class.as_ref().and_then(|name| self.priority_classes.get(name)).copied();
        }
        let admits = |queue: &Text| self.queue_excluding(queue, &key.namespace).is_none();
        let mut backfilled = gang.run.history.backfilled;
        let bound_in = match gang.admitted() {
            Some(admitted) => {
                (effective.max_runtime, backfilled) = (admitted.max_runtime, admitted.backfilled);
                Some(&admitted.queue)
            }
            None => {
                if backfilled && old.is_from_spec && (gang.bound() > 0 || gang.attempt().is_some()) {
                    effective.max_runtime = effective.max_runtime.min(old.max_runtime);
                }
                (gang.bound() > 0 && old.is_from_spec).then_some(&old.queue)
            }
        };
        // New members join the bound ones in their queue, for as long as that would take them.
        let takes_more = |queue: &&Text| self.ledger.queues().get(queue).is_some() && admits(queue);
        let is_usable = self.ledger.queues().get(&effective.queue).is_some() && admits(&effective.queue);
        if let Some(queue) = bound_in.filter(|queue| takes_more(queue) || !is_usable || gang.spec().is_none()) {
            effective.queue = queue.clone();
        }
        effective.is_admitted = admits(&effective.queue);
        effective.max_priority = self.ledger.queues().max_priority(&effective.queue);
        let orders = self.ledger.queues().lineage(&effective.queue).filter_map(|it| it.1.spec.order);
        effective.order = orders.last().unwrap_or(self.order);

        let gang = self.gang_mut(key);
        if effective != gang.effective || backfilled != gang.run.history.backfilled {
            // No pod is charged by its stand-in.
            let members: Vec<Uid> = gang.members().keys().filter(|_| !key.is_stand_in()).cloned().collect();
            if effective.queue != gang.effective.queue && !key.is_stand_in() {
                gang.unwarned.extend(gang.pending().clone());
            }
            (gang.effective, gang.run.history.backfilled) = (effective, backfilled);
            gang.require_replan();
            members.iter().for_each(|uid| self.sync(out, uid));
        }
    }
}
