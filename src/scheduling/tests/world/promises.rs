//! What must never happen. Most of it is judged from the API server's objects, not from the core's own books.

use std::collections::{BTreeMap, BTreeSet};

use super::quota::Grants;
use super::{TENANT, World};
use crate::api::names;
use crate::scheduling::model::{PodInfo, PodPhase, PodRef, Resources, Text, Time, Uid};
use crate::scheduling::tests::build::{self, key, seconds};
use crate::scheduling::{Cause, Effect, Event};

/// Beyond `maxScheduleTime`: the last chance after a restart, a Binding whose outcome is not known, and the writes that release.
const PARTIAL_SLACK: i64 = 15 + 15 + 10;

#[derive(Default)]
pub struct Record {
    /// The end of the latest fault, from which stated times run.
    pub disturbed: Time,
    pub pods_changed: bool,
    gangs: BTreeMap<Text, GangRecord>,
    /// When each job first had a pod bound.
    pub started: BTreeMap<Text, Time>,
    /// The job of each pod that Muster has deleted.
    pub removed: Vec<Text>,
    /// The jobs whose PodGroups were deleted and made again.
    pub recreated: BTreeSet<Text>,
    pub grants: Grants,
    /// Since when each claim has been allocated with none of its pods bound.
    pub allocated_in_vain: BTreeMap<Text, Time>,
}

#[derive(Default)]
struct GangRecord {
    /// It has lost a member through no act of Muster's, and so may run below its quorum.
    has_lost_member: bool,
    partial_since: Option<Time>,
    /// Muster may have met a pod's replacement before hearing that the pod is gone.
    churned: bool,
}

pub fn is_ours(pod: &PodInfo) -> bool {
    *pod.shape.scheduler == *names::MUSTER
}

impl World {
    pub fn note_loss(&mut self, uid: &Uid) {
        if let Some(pod) = self.store.pods.get(uid) {
            let gang = self.record.gangs.entry(pod.owners[0].name.clone()).or_default();
            (gang.has_lost_member, gang.churned) = (gang.has_lost_member || pod.node.is_some(), true);
        }
    }

    pub(super) fn note_removal(&mut self, uid: &Uid) {
        if let Some(pod) = self.store.pods.get(uid).filter(|pod| pod.is_live()) {
            assert!(
                pod.is_evictable() || pod.stamp.is_some() || pod.id.name.starts_with(TENANT),
                "{} must never be evicted",
                pod.id
            );
            self.record.removed.push(pod.owners[0].name.clone());
        }
    }

    pub(super) fn is_partial(&self, job: &str) -> bool {
        self.record.gangs.get(job).is_some_and(|gang| gang.partial_since.is_some())
    }

    /// No lasting partial gang.
    pub(super) fn check_promises(&mut self) {
        self.check_allocations();
        let changed = std::mem::take(&mut self.record.pods_changed);
        for (name, controller) in &self.store.jobs {
            let Some(spec) = controller.job.spec.as_ref().filter(|_| !name.starts_with(TENANT)) else { continue };
            if changed {
                let pods = controller.slots.iter().flatten().map(|uid| &self.store.pods[uid]);
                let bound = pods.filter(|pod| pod.node.is_some()).count();
                let gang = self.record.gangs.entry(name.clone()).or_default();
                // Muster may learn late that the last member has gone, and count on it meanwhile.
                gang.has_lost_member &= bound > 0 || self.turbulence.lag > 0;
                let partial =
                    bound > 0 && bound + controller.succeeded.len() < spec.min_member && !gang.has_lost_member;
                let partial = partial || !gang.has_lost_member && self.store.has_partial_replica(controller);
                gang.partial_since = partial.then(|| gang.partial_since.unwrap_or(self.now));
            }
            if let Some(since) = self.record.gangs.get(name).and_then(|gang| gang.partial_since) {
                let stages = if spec.later_members.is_empty() { 0 } else { spec.later_members.len() as i32 + 1 };
                let stated = spec.max_schedule_time + spec.later_members_timeout * stages;
                let limit = since.max(self.record.disturbed) + stated + seconds(PARTIAL_SLACK);
                assert!(self.now <= limit, "{name} has been partly bound for {} s", (self.now - since).num_seconds());
            }
        }
    }

    /// All or nothing, and no waste.
    pub(super) fn check_core(&self, effects: &[Effect]) {
        let core = self.core();
        if core.ledger().queues().get(super::OTHERS_QUEUE).is_some() {
            self.check_turns();
        }
        self.check_charges();
        self.check_stages();
        for effect in effects {
            if let Effect::Mark { pod, .. } | Effect::Release { pod, cause: Cause::Preempted, .. } = effect {
                assert!(pod.name.starts_with(TENANT) || !self.is_protected(pod), "{pod} is evicted against its budget");
            }
            let Effect::Bind { pod, stamp: Some(_), .. } = effect else { continue };
            let Some(job) = core.ledger().allocation(&pod.uid).map(|it| &it.pod.owners[0].name) else {
                panic!("{pod} is being bound with no room set aside");
            };
            let placed = core
                .ledger()
                .allocations()
                .filter(|it| !it.is_leftover() && it.pod.owners[0].name == *job && it.pod.is_live());
            let Some(view) = core.views().gang(&key(job)) else { panic!("{pod} is being bound without its gang") };
            let have = placed.count() + view.history.successes.values().sum::<usize>();
            assert!(have >= view.min_member, "{pod} is being bound while {have} of {} have a place", view.min_member);
        }
        for allocation in core.ledger().allocations().take_while(|_| core.ledger().gang_holds() > 0) {
            if let Some(key) = allocation.held_for()
                && let Some(controller) = self.store.jobs.get(&key.name)
                && !key.name.starts_with(TENANT)
                && !self.record.gangs.get(&key.name).is_some_and(|gang| gang.churned)
            {
                let created = controller.job.shapes.len() - controller.job.withheld;
                assert!(created >= self.view(&key.name).min_member, "{key} is incomplete and holds room");
                let has_claim = controller
                    .job
                    .claim
                    .as_ref()
                    .is_none_or(|claim| self.store.claims.contains_key(&build::claim(claim)));
                assert!(has_claim, "{key} lacks a claim and holds room");
            }
        }
    }

    /// Whether a budget that has never allowed any disruption covers the pod.
    fn is_protected(&self, pod: &PodRef) -> bool {
        let budgets = self
            .store
            .policy
            .iter()
            .filter_map(|it| if let Event::DisruptionBudget(_, _, budget) = it { budget.as_ref() } else { None });
        let mut covering = budgets
            .filter(|it| self.store.pods.get(&pod.uid).is_some_and(|pod| it.selector.matches(&pod.labels)))
            .peekable();
        covering.peek().is_some() && covering.all(|budget| budget.allowed == 0)
    }

    /// Nothing is promised twice, anti-affinity holds, and a gang stays in its domain and on its flavor.
    pub(super) fn check_binding(&mut self, uid: &Uid) {
        self.check_marks(uid);
        self.check_limits(uid);
        self.check_claims_of(uid);
        let pod = &self.store.pods[uid];
        let job = &pod.owners[0].name;
        self.record.started.entry(job.clone()).or_insert(self.now);
        let Some(node) = pod.node.as_ref().and_then(|node| self.store.nodes.get(node)) else { return };
        let placed = || self.store.pods.values().filter(|pod| pod.node.is_some() && !pod.has_ended() && is_ours(pod));
        let total = |pods: &mut dyn Iterator<Item = &PodInfo>| {
            let mut total = Resources::default();
            pods.for_each(|pod| total.add(&pod.shape.requests, 1));
            total
        };
        let used = total(&mut placed().map(|pod| &**pod).filter(|other| other.node == pod.node));
        assert!(used.iter().all(|(name, used)| used <= node.allocatable.get(name)), "{} is overfilled", node.name);
        let repels = |one: &PodInfo, other: &PodInfo| {
            let domain = |pod: &PodInfo, label| self.store.nodes.get(pod.node.as_ref()?)?.labels.get(label);
            one.shape.anti_affinity.iter().any(|term| {
                let (here, there) = (domain(one, &term.topology_key), domain(other, &term.topology_key));
                term.selector.matches(&other.labels) && here.is_some() && here == there
            })
        };
        for other in placed().filter(|other| other.id != pod.id) {
            assert!(!repels(pod, other) && !repels(other, pod), "{} is bound beside {}", pod.id, other.id);
        }

        let Some(spec) = self.store.controller_of(pod).and_then(|controller| controller.job.spec.as_ref()) else {
            return;
        };
        self.check_parts(job, spec);
        let has_gpus = |pod: &PodInfo| pod.shape.requests.get(build::GPU) > 0;
        let siblings = placed().filter(|other| other.owners[0].name == *job && other.is_live() && has_gpus(other));
        for other in siblings
            .filter(|_| has_gpus(pod) && !job.starts_with(TENANT))
            .filter_map(|it| self.store.nodes.get(it.node.as_ref()?))
        {
            assert_eq!(self.store.flavors_of(other), self.store.flavors_of(node), "{job} mixes flavors");
        }
        if let Some(label) = spec.topology.required.as_ref().filter(|_| !job.starts_with(TENANT)) {
            assert!(node.labels.get(label).is_some(), "{job} is on a node outside every domain");
            let siblings = placed().filter(|other| other.owners[0].name == *job && other.is_live());
            let mut domains = siblings.filter_map(|other| self.store.nodes.get(other.node.as_ref()?));
            assert!(
                domains.all(|other| other.labels.get(label) == node.labels.get(label)),
                "{job} has left its domain"
            );
        }
    }

    /// With no new input nothing is written, and every wait has a reason.
    pub fn assert_settled(&mut self) {
        // Long enough for kube-scheduler to retry a pod whose wake was lost, and for that pod to run.
        self.run(800);
        let writes = self.replica.writes;
        let guesses = |world: &Self| -> Vec<_> {
            world.store.groups.values().map(|group| group.stored.estimate.filter(|start| start.is_learned)).collect()
        };
        let told = guesses(self);
        // Pods that wait alone have a start too, which is stored nowhere.
        let views = self.core().views();
        let in_line = views.turns().into_iter().filter_map(|key| views.gang(&key)?.estimate?.start());
        let starts = in_line.filter(|start| start.is_learned).chain(told.iter().flatten().copied());
        let first = starts.map(|start| start.likely).min();
        self.run(400);
        // A guess that has passed is replaced, and those behind it move too.
        let has_passed = first.is_some_and(|guess| guess <= self.now);
        let moved = told.iter().zip(guesses(self)).filter(|(old, new)| has_passed && *old != new).count();
        assert_eq!(self.replica.writes, writes + moved, "it keeps writing");
        assert_eq!(self.holds(), 0, "room is still held");
        assert_eq!(self.record.allocated_in_vain, BTreeMap::new(), "devices are still allocated");
        for (name, _) in self.store.jobs.iter().filter(|(_, controller)| controller.job.spec.is_some()) {
            let view = self.view(name);
            assert!(view.quorum || view.reason.is_some(), "{name} waits without a reason");
        }
        let nominated = |pod: &PodInfo| pod.node.is_none() && pod.nominated.is_some();
        assert!(!self.store.pods.values().any(|pod| nominated(pod)), "a waiting pod is still nominated");
        let stale = |pod: &PodInfo| pod.phase == PodPhase::Running && pod.unschedulable;
        assert!(!self.store.pods.values().any(|pod| stale(pod)), "a running pod is marked unschedulable");
    }

    /// Once everything has been deleted, nothing of it is remembered.
    pub fn assert_forgets(&mut self) {
        self.store.jobs.keys().cloned().collect::<Vec<_>>().iter().for_each(|job| self.delete_job(job));
        self.run(60);
        self.store.claims.clone().into_keys().for_each(|claim| self.put_claim(claim, None));
        self.run(600);
        let mut tracked = self.core().views().metrics_snapshot().tracked;
        tracked.retain(|(kind, count)| *count > 0 && !["nodes", "strings"].contains(kind));
        assert_eq!(tracked, []);
        assert_eq!(self.core().next_deadline(), None);
        self.assert_every_run_is_recorded();
    }
}
