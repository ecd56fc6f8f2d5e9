//! Quota holds: nobody passes a limit, charges another team, or takes a turn that is not theirs.

use std::collections::BTreeMap;

use super::World;
use super::promises::is_ours;
use crate::scheduling::model::{
    Amount, DEFAULT_QUEUE, GangSpec, Order, PodInfo, QueueConfig, Quota, Resources, SYSTEM_CRITICAL, Text, Time, Uid,
};
use crate::scheduling::tests::build::GPU;
use crate::scheduling::{Event, GangSummary};

/// Jobs whose names begin with this edit their own objects, and are promised nothing.
pub const TENANT: &str = "tenant";

/// It admits none of the simulation's jobs.
pub const OTHERS_QUEUE: &str = "others";

/// What the API server has seen each job be given.
#[derive(Default)]
pub struct Grants {
    submitted: BTreeMap<Text, Time>,
    /// The queues that its PodGroups have named.
    named: BTreeMap<Text, Vec<Text>>,
    /// The most that it was admitted with.
    most: BTreeMap<Text, Resources>,
}

impl Grants {
    pub fn note_spec(&mut self, job: &Text, spec: &GangSpec, now: Time) {
        self.submitted.entry(job.clone()).or_insert(now);
        let named = self.named.entry(job.clone()).or_default();
        named.extend(spec.queue.clone());
        if spec.queue.is_none() || spec.queue_is_optional {
            named.push(DEFAULT_QUEUE.into());
        }
    }
}

impl World {
    /// The marks of a pod that has just been bound are true.
    pub(super) fn check_marks(&mut self, uid: &Uid) {
        let pod = &self.store.pods[uid];
        let (job, grants) = (&pod.owners[0].name, &mut self.record.grants);
        let Some(admitted) = pod.admitted() else {
            assert!(pod.charged_to.as_deref() != Some(OTHERS_QUEUE), "{} was admitted to another team's queue", pod.id);
            return assert!(pod.bound_ungrouped, "{} has no marks", pod.id);
        };
        assert!(*admitted.queue != *OTHERS_QUEUE, "{} was admitted to another team's queue", pod.id);
        // Where the PodGroup names none, a tenant's label on any member may have.
        let is_open = job.starts_with(TENANT) && grants.named[job].iter().any(|name| **name == *DEFAULT_QUEUE);
        let of_namespace = self.replica.core.as_ref().and_then(|core| core.ledger().namespace_queue("test"));
        let mut others = pod.directives.iter().flat_map(|it| &it.queue).map(|it| &it.name).chain(of_namespace);
        assert!(
            is_open || grants.named[job].contains(&admitted.queue) || others.any(|name| *name == admitted.queue),
            "{job} never named {}",
            admitted.queue
        );
        assert!(admitted.waiting_since.timestamp() >= grants.submitted[job].timestamp(), "{job} is older than itself");
        assert!(admitted.priority < SYSTEM_CRITICAL || pod.is_system_critical(), "{job} has a system class");
        grants.most.entry(job.clone()).or_default().raise_to(&admitted.requests);
    }

    /// The queues of a pod that has just been bound are within their limits: in all, on its flavors, and for its user.
    pub(super) fn check_limits(&self, uid: &Uid) {
        let pod = &self.store.pods[uid];
        // A queue that is deleted keeps its limit for the Bindings that are on their way.
        let queues: BTreeMap<&Text, &QueueConfig> = (self.store.policy.iter())
            .filter_map(|event| if let Event::Queue(name, Some(Ok(spec))) = event { Some((name, spec)) } else { None })
            .collect();
        // While a queue is away, nothing says which parent its running pods count against.
        let was_deleted =
            |name: &Text| self.store.policy.iter().any(|it| matches!(it, Event::Queue(queue, None) if queue == name));
        let lineage = |pod: &PodInfo| -> Vec<Text> {
            let queue = pod.admitted().map(|admitted| admitted.queue.clone()).or(pod.charged_to.clone());
            let parent = |name: &Text| queues.get(name).filter(|_| !was_deleted(name))?.parent.clone();
            std::iter::successors(queue, parent).collect()
        };
        let flavors = |pod: &PodInfo| {
            pod.node
                .as_ref()
                .and_then(|node| self.store.nodes.get(node))
                .map(|node| self.store.flavors_of(node))
                .unwrap_or_default()
        };
        let counts = |pod: &PodInfo| !pod.has_ended() && pod.gone_by.is_none_or(|gone_by| self.now < gone_by);
        for (name, queue) in lineage(pod).into_iter().filter_map(|name| queues.get_key_value(&name)) {
            let check = |limits: &Quota, what: &str, is_part: &dyn Fn(&PodInfo) -> bool| {
                for (resource, limit) in limits.iter().filter(|(resource, _)| pod.shape.requests.get(resource) > 0) {
                    let charged =
                        self.store.pods.values().filter(|it| counts(it) && lineage(it).contains(name) && is_part(it));
                    let used: Amount = charged.map(|pod| pod.shape.requests.get(resource)).sum();
                    assert!(used <= *limit, "Queue {name} is over its limit {what}: {used} {resource}");
                }
            };
            check(&queue.limit, "in all", &|_| true);
            check(&queue.per_user_limit, "for a user", &|other| other.user == pod.user);
            for (flavor, quota) in flavors(pod).iter().filter_map(|flavor| queue.flavors.get_key_value(flavor)) {
                check(&quota.limit, flavor, &|other| flavors(other).contains(flavor));
            }
        }
    }

    /// The core charges every bound pod as the API server's copy is marked.
    pub(super) fn check_charges(&self) {
        for allocation in self.core().ledger().allocations() {
            let (pod, charge) = (&allocation.pod, &allocation.charge);
            assert!(charge.queue.as_deref() != Some(OTHERS_QUEUE), "another team is charged for {}", pod.id);
            let Some(stored) = self.store.pods.get(&pod.id.uid).filter(|_| allocation.is_bound()) else { continue };
            if pod.gone_by.is_some_and(|gone_by| gone_by <= self.now) {
                continue;
            }
            assert!(
                stored.charged_to.as_deref().is_none_or(str::is_empty) || charge.queue == stored.charged_to,
                "{} has changed its queue",
                pod.id
            );
            let Some(admitted) = stored.admitted().filter(|_| is_ours(stored)) else { continue };
            assert_eq!(charge.queue.as_ref(), Some(&admitted.queue), "{} has changed its queue", pod.id);
            assert!(charge.is_evictable || pod.is_system_critical(), "{} has shielded itself", pod.id);
            if let Some(length) = admitted.max_runtime.filter(|_| !admitted.long_running && !pod.terminating) {
                // A pod that Muster is removing ends by its grace period instead.
                let is_leaving = charge.end.time().is_some_and(|end| (end - self.now).num_seconds() <= 30);
                let promised = Some(admitted.started + length);
                assert!(is_leaving || charge.end.time() == promised, "{} has changed its run time", pod.id);
            }
        }
    }

    /// Within an account, only a gang that asks for what it has lost goes before a higher priority or, where age counts,
    /// a longer wait.
    pub(super) fn check_turns(&self) {
        let views = self.core().views();
        let line = views.overview().line;
        let line: Vec<GangSummary> = line.iter().filter_map(|key| views.gang_summary(key)).collect();
        let standing = |gang: &GangSummary| {
            let order = self.core().ledger().queues().lineage(&gang.view.queue).find_map(|it| it.1.spec.order);
            (-gang.priority, gang.view.waiting_since.filter(|_| order != Some(Order::ShortestFirst)))
        };
        for (index, gang) in line.iter().enumerate() {
            let (name, view) = (&gang.key.name, &gang.view);
            let cap = self.core().ledger().queues().lineage(&view.queue).filter_map(|it| it.1.spec.max_priority).min();
            assert!(gang.priority <= cap.unwrap_or(SYSTEM_CRITICAL - 1), "{name} has priority {}", gang.priority);
            let is_passed = |it: &&GangSummary| {
                self.core().account_of(&it.key) == self.core().account_of(&gang.key) && standing(it) < standing(gang)
            };
            let Some(passed) = line[index..].iter().find(is_passed) else { continue };
            let granted = self.record.grants.most.get(name).map_or(0, |most| most.get(GPU));
            let has_extras = gang.members > view.min_member;
            let is_owed = (view.bound > 0 || view.is_restarting) && (has_extras || gang.asks.get(GPU) <= granted);
            assert!(is_owed, "{name} has passed {}, asking for {:?}", passed.key, gang.asks);
        }
    }
}
