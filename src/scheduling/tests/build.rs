//! Builders that hide what is beside a test's point.

use chrono::TimeDelta;

use super::world::{STAGE, Staging};
use crate::api::names;
use crate::scheduling::model::*;

pub const GPU: &str = "nvidia.com/gpu";
pub const HOST: &str = "kubernetes.io/hostname";

pub const REPLICA: &str = "replica";

pub fn seconds(count: i64) -> TimeDelta {
    TimeDelta::seconds(count)
}

pub fn node(name: &str, gpus: Amount) -> NodeInfo {
    NodeInfo {
        name: name.into(),
        uid: name.into(),
        labels: [(HOST, name)].into_iter().collect(),
        taints: Vec::new(),
        soft_taints: Vec::new(),
        marks: Default::default(),
        allocatable: [(GPU, gpus), (CPU, 16_000), (PODS, 110)].into_iter().collect(),
    }
}

impl NodeInfo {
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.labels = self.labels.iter().cloned().chain([(key.into(), value.into())]).collect();
        self
    }

    pub fn tainted(mut self, key: &str) -> Self {
        self.taints.push(Taint { key: key.into(), value: "".into(), effect: "NoSchedule".into() });
        self
    }

    pub fn softly_tainted(mut self, key: &str) -> Self {
        self.soft_taints.push(Taint { key: key.into(), value: "".into(), effect: "PreferNoSchedule".into() });
        self
    }

    /// With so much more of a resource.
    pub fn with(mut self, resource: &str, amount: Amount) -> Self {
        self.allocatable.add_one(&resource.into(), amount);
        self
    }
}

impl Shape {
    pub fn prefer(&mut self, label: &str, value: &str, weight: u32) {
        let term = NodeTerm { labels: selecting(label, value), name: Vec::new() };
        self.preferred_nodes.push(PreferredTerm { weight, term });
        self.prefers = true;
    }
}

pub fn shape(gpus: Amount) -> Shape {
    let requests = [(GPU, gpus), (CPU, 1000), (PODS, 1)].into_iter().collect();
    Shape { scheduler: names::MUSTER.into(), requests, ..Shape::default() }
}

pub fn selecting(key: &str, value: &str) -> Selector {
    Selector(vec![(key.into(), Test::In(vec![value.into()].into()))])
}

/// A term about the pods of one job.
pub fn term(job: &str, topology_key: &str) -> PodTerm {
    let (selector, namespaces) = (selecting("job", job), vec!["test".into()].into());
    PodTerm { selector, namespaces, namespace_selector: None, topology_key: topology_key.into() }
}

pub fn key(name: &str) -> GangKey {
    GangKey { namespace: "test".into(), name: name.into(), api: names::POD_GROUP_API }
}

pub fn claim(name: &str) -> ClaimRef {
    ClaimRef { kind: ClaimKind::PersistentVolumeClaim, name: name.into() }
}

pub fn naming(queue: &str) -> Shared<Directives> {
    Shared::new(Directives {
        queue: Some(QueueName { name: queue.into(), is_optional: false }),
        ..Directives::default()
    })
}

pub fn gpus(count: Amount) -> Quota {
    Quota::from([(GPU.into(), count)])
}

/// A controller and the pods that it keeps: a gang, or with no `spec`, ordinary pods.
#[derive(Clone)]
pub struct Job {
    pub name: Text,
    pub spec: Option<GangSpec>,
    pub shapes: Vec<Shape>,
    /// How many of its pods are never created.
    pub withheld: usize,
    pub priority: i32,
    pub preempts: bool,
    pub kind: &'static str,
    /// Absent for pods that run until told otherwise.
    pub runtime: Option<TimeDelta>,
    pub grace: TimeDelta,
    /// Whether it replaces the pods that it loses.
    pub replaces: bool,
    /// A PersistentVolumeClaim that its pods name.
    pub claim: Option<Text>,
    /// Its other claims. Of an ephemeral volume, this names the PersistentVolume to copy for each pod.
    pub claims: Vec<ClaimRef>,
    /// It is a Job that names the gang, and its pods do not.
    pub is_declared_by_owner: bool,
    /// The queue that its pods name.
    pub pod_queue: Option<Text>,
    pub user: Option<Text>,
    /// It is of a kind that Muster runs, and so restarts in place.
    pub is_own_kind: bool,
    pub staging: Staging,
}

pub fn gang(name: &str, members: usize, gpus_each: Amount) -> Job {
    Job { spec: Some(GangSpec::quorum_of(members)), ..pods(name, members, gpus_each) }
}

pub fn pods(name: &str, count: usize, gpus_each: Amount) -> Job {
    Job {
        name: name.into(),
        spec: None,
        shapes: vec![shape(gpus_each); count],
        withheld: 0,
        priority: 0,
        preempts: true,
        kind: "Trainer",
        runtime: None,
        grace: seconds(1),
        replaces: true,
        claim: None,
        claims: Vec::new(),
        is_declared_by_owner: false,
        pod_queue: None,
        user: None,
        is_own_kind: false,
        staging: Staging::default(),
    }
}

impl Job {
    pub fn spec(mut self, change: impl FnOnce(&mut GangSpec)) -> Self {
        change(self.spec.as_mut().expect("a gang"));
        self
    }

    pub fn shaped(mut self, change: impl Fn(&mut Shape)) -> Self {
        self.shapes.iter_mut().for_each(change);
        self
    }

    pub fn quorum(self, members: usize) -> Self {
        self.spec(|spec| spec.min_member = members)
    }

    pub fn runs(self, time: i64) -> Self {
        Self { runtime: Some(seconds(time)), ..self }
    }

    pub fn declares(self, time: i64) -> Self {
        self.spec(|spec| spec.max_runtime = Some(seconds(time)))
    }

    /// Declares its run time, and ends a little within it.
    pub fn lasts(self, time: i64) -> Self {
        self.runs(time - 5).declares(time)
    }

    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    pub fn grace(self, time: i64) -> Self {
        Self { grace: seconds(time), ..self }
    }

    pub fn kind(self, kind: &'static str) -> Self {
        Self { kind, ..self }
    }

    pub fn queue(self, queue: &str) -> Self {
        if self.spec.is_none() {
            return Self { pod_queue: Some(queue.into()), ..self };
        }
        self.spec(|spec| spec.queue = Some(queue.into()))
    }

    pub fn user(self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self }
    }

    pub fn own_kind(self) -> Self {
        Self { is_own_kind: true, ..self }
    }

    pub fn class(self, name: &str) -> Self {
        self.spec(|spec| spec.priority_class = Some(name.into()))
    }

    pub fn within(self, label: &str) -> Self {
        self.spec(|spec| spec.topology.required = Some(label.into()))
    }

    /// All its members are in replicas of one part, as many of which as make up its quorum must be whole.
    pub fn in_replicas(self, size: usize, change: impl FnOnce(&mut Part)) -> Self {
        let members = PartMembers::Labelled([("job", &*self.name)].into_iter().collect());
        self.spec(|spec| {
            let (replica_keys, min_replicas) = (vec![REPLICA.into()], spec.min_member / size);
            let mut part = Part { members, replica_keys, min_replicas, ..Part::of_role("workers".into(), size) };
            change(&mut part);
            spec.parts = Some(Shared::new(Parts::new(vec![part], None)));
        })
    }

    pub fn replica_of(&self, slot: usize) -> Option<usize> {
        let part = self.spec.as_ref()?.parts.as_ref()?.list().iter().find(|part| !part.replica_keys.is_empty())?;
        Some(slot / part.min_member)
    }

    /// Its workers stay within one value of the label.
    pub fn workers_within(self, label: &str) -> Self {
        let part = Part { required: vec![label.into()], ..Part::of_role("worker".into(), 0) };
        self.spec(|spec| spec.parts = Some(Shared::new(Parts::new(vec![part], None))))
    }

    pub fn capped(self, label: &str, most: usize) -> Self {
        self.spec(|spec| spec.topology.caps.push((label.into(), most)))
    }

    pub fn preferring(self, labels: &[&str]) -> Self {
        self.spec(|spec| spec.topology.preferred = labels.iter().map(|label| (*label).into()).collect())
    }

    pub fn on(self, label: &str, value: &str) -> Self {
        self.shaped(|shape| shape.node_selector = selecting(label, value))
    }

    pub fn favouring(self, label: &str, value: &str, weight: u32) -> Self {
        self.shaped(|shape| shape.prefer(label, value, weight))
    }

    /// Each pod asks for so much more of a resource.
    pub fn asking(self, resource: &str, amount: Amount) -> Self {
        self.shaped(|shape| shape.requests.add_one(&resource.into(), amount))
    }

    pub fn owner(&self) -> Owner {
        let (api_version, kind) =
            if self.is_declared_by_owner { ("batch/v1", "Job") } else { ("example.com/v1", self.kind) };
        Owner {
            uid: self.name.clone().into(),
            api_version: api_version.into(),
            kind: kind.into(),
            name: self.name.clone(),
            controller: true,
        }
    }

    pub fn declaration(&self) -> Option<Box<Declaration>> {
        let group = Some((names::POD_GROUP_API, self.name.clone()));
        self.spec.as_ref().map(|_| Box::new(Declaration { group, ..Declaration::default() }))
    }

    pub fn pod(&self, slot: usize, serial: u64, now: Time) -> PodInfo {
        let name: Text = format!("{}-{slot}-{serial}", self.name).into();
        let stage = Some(self.staging.of(slot)).filter(|stage| *stage > 0).map(|stage| stage.to_string());
        PodInfo {
            id: PodRef { namespace: "test".into(), name: name.clone(), uid: name.into() },
            created: now,
            labels: [("job", &*self.name)]
                .into_iter()
                .chain(self.is_own_kind.then_some((names::WORKLOAD_KIND, self.kind)))
                .chain(self.replica_of(slot).map(|it| it.to_string()).as_deref().map(|replica| (REPLICA, replica)))
                .chain(stage.as_deref().map(|stage| (STAGE, stage)))
                .collect(),
            shape: Shared::new(self.shapes[slot].clone()),
            priority: self.priority,
            preempts: self.preempts,
            owners: [self.owner()].into(),
            declared: self.declaration().filter(|_| !self.is_declared_by_owner),
            role: Some(if slot == 0 { "master" } else { "worker" }.into()),
            stated_size: None,
            credited_to: None,
            user: self.user.clone(),
            image: 0,
            grace: self.grace.num_seconds() as u32,
            node: None,
            nominated: None,
            phase: PodPhase::Pending,
            terminating: false,
            gone_by: None,
            evicted: None,
            gated: false,
            gated_by_others: false,
            unschedulable: false,
            autoscalers: Default::default(),
            stamp: None,
            bound_ungrouped: false,
            charged_to: None,
            directives: self.pod_queue.as_deref().map(naming),
            exit: None,
            claims: self.claim.iter().map(|name| claim(name)).chain(self.claims.clone()).collect(),
        }
    }
}
