//! Controllers that create a job's pods in stages, and what Muster promises such a job.

use std::sync::Arc;

use chrono::TimeDelta;

use super::World;
use super::store::Controller;
use crate::scheduling::model::{LaterMembers, PodInfo, PodPhase, PodRef, Shared, Text, Time};
use crate::scheduling::tests::build::{Job, key, seconds, selecting};
use crate::scheduling::{Reason, model::Phase};

pub const STAGE: &str = "stage";

/// How a job's pods come. By default they all come at once.
#[derive(Clone, Default)]
pub struct Staging {
    /// The stage of each slot.
    of_slots: Vec<usize>,
    /// From one stage running to the first pod of the next, and from there to each further one.
    pub delay: TimeDelta,
    pub gap: TimeDelta,
    /// No later stage comes before this.
    pub stalled_until: Time,
    /// A later pod gets a node selector for the first pod's value of this label.
    pub follows: Option<&'static str>,
}

impl Staging {
    pub fn of(&self, slot: usize) -> usize {
        self.of_slots.get(slot).copied().unwrap_or(0)
    }
}

impl Job {
    /// Its last pods come in stages of these sizes, `delay` seconds after the one before runs. Their templates are the
    /// shapes that they have now.
    pub fn staged(mut self, sizes: &[usize], delay: i64) -> Self {
        let mut of_slots = vec![0; self.shapes.len() - sizes.iter().sum::<usize>()];
        let mut sets = Vec::new();
        for (stage, count) in (1..).zip(sizes) {
            let id = PodRef { namespace: "".into(), name: "".into(), uid: "".into() };
            let labels = [("job", self.name.to_string()), (STAGE, format!("{stage}"))];
            let template = PodInfo {
                labels: labels.into_iter().collect(),
                role: Some("worker".into()),
                claims: self.claims.clone().into(),
                ..PodInfo::new(id, Shared::new(self.shapes[of_slots.len()].clone()))
            };
            sets.push(LaterMembers {
                name: format!("stage{stage}").into(),
                labels: [(STAGE, format!("{stage}"))].into_iter().collect(),
                count: *count,
                min_created: 0,
                replica_key: None,
                replicas: 1,
                template: Arc::new(template),
                priority_class: None,
            });
            of_slots.extend(vec![stage; *count]);
        }
        self.staging = Staging { of_slots, delay: seconds(delay), ..Staging::default() };
        self.spec(|spec| spec.later_members = sets)
    }

    pub fn staging(mut self, change: impl FnOnce(&mut Staging)) -> Self {
        change(&mut self.staging);
        self
    }

    pub fn keeping_room(self, time: i64) -> Self {
        self.spec(|spec| spec.later_members_timeout = seconds(time))
    }
}

impl World {
    /// Whether every pod of the stages before the slot's runs or has succeeded.
    pub(super) fn is_stage_due(&self, controller: &Controller, slot: usize) -> bool {
        let staging = &controller.job.staging;
        let is_ready = |slot: usize| {
            let pod = controller.slots[slot].as_ref().map(|uid| &self.store.pods[uid]);
            controller.succeeded.contains(&slot) || pod.is_some_and(|pod| pod.phase == PodPhase::Running)
        };
        let mut earlier = (0..slot).filter(|other| staging.of(*other) < staging.of(slot));
        staging.of(slot) == 0
            || self.now >= staging.stalled_until && !controller.succeeded.contains(&slot) && earlier.all(is_ready)
    }

    /// Gives a later pod what its controller adds to the template.
    pub(super) fn finish_later_pod(&self, job: &str, slot: usize, pod: &mut PodInfo) {
        let Controller { job, slots, .. } = &self.store.jobs[job];
        let Some(label) = job.staging.follows.filter(|_| job.staging.of(slot) > 0) else { return };
        let first = slots[0].as_ref().and_then(|uid| self.store.nodes.get(self.store.pods[uid].node.as_ref()?));
        if let Some(value) = first.and_then(|node| node.labels.get(label)) {
            let mut shape = (*pod.shape).clone();
            shape.node_selector.0.extend(selecting(label, value).0);
            pod.shape = Shared::new(shape);
        }
    }

    /// A pod of the job has begun to run.
    pub(super) fn advance_stages(&mut self, name: &Text) {
        let Some(Controller { job, slots, .. }) = self.store.jobs.get(name) else { return };
        let staging = job.staging.clone();
        let vacant = (0..slots.len()).filter(|slot| staging.of(*slot) > 0 && slots[*slot].is_none());
        let delay = staging.delay.max(staging.stalled_until - self.now);
        for (before, slot) in (0..).zip(vacant.collect::<Vec<_>>()) {
            let name = name.clone();
            self.after(delay + staging.gap * before, move |world| world.create_pod(&name, slot));
        }
    }

    /// A gang that only waits for its later members has room for them all, and no gang keeps room for them that has
    /// not begun to start.
    pub(super) fn check_stages(&self) {
        let (ledger, views) = (self.core().ledger(), self.core().views());
        let is_staged = |it: &&Controller| it.job.spec.as_ref().is_some_and(|spec| !spec.later_members.is_empty());
        for Controller { job, .. } in self.store.jobs.values().filter(is_staged) {
            let (name, Some(view)) = (&job.name, views.gang(&key(&job.name))) else { continue };
            let own = || ledger.allocations().filter(|it| !it.is_leftover() && it.pod.owners[0].name == *name);
            let succeeded: usize = view.history.successes.values().sum();
            if let Some(Reason::LaterMembers(kept)) = &view.reason
                && self.now < kept.until
                && view.position.is_none()
                && view.kept.is_some()
                && !views.overview().stale
            {
                let have = own().filter(|it| it.pod.is_live()).count() + succeeded;
                assert!(have >= view.min_member, "{name} waits with room for {have} of {}", view.min_member);
            }
            let is_starting = matches!(view.phase, Phase::PreScheduling | Phase::Scheduling);
            let has_begun = is_starting || view.bound + succeeded > 0 || views.has_open_commits();
            let is_preempting = matches!(view.reason, Some(Reason::Evicting(_))) || view.position.is_some();
            assert!(
                has_begun || is_preempting || !own().any(|it| it.pod.is_placeholder()),
                "{name} keeps room for later members and has no stage bound"
            );
        }
    }
}
