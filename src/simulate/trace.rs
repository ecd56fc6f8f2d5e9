//! A trace, whatever file it came from: a cluster, and the gangs that come to it.

use chrono::TimeDelta;

use crate::api::names;
use crate::scheduling::model::{
    Amount, CPU, Declaration, GangKey, GangSpec, GroupInfo, Labels, NodeInfo, PodInfo, PodRef, Resources, Shape,
    Shared, Stored, Text, Time, Uid, is_device,
};
use crate::scheduling::{Event, Settings};

/// When a trace with no dates begins. The core takes times near 1970 for "never".
pub const EPOCH: Time = Time::from_timestamp_nanos(1_000_000_000_000_000_000);

pub struct Trace {
    pub start: Time,
    pub settings: Settings,
    /// What exists at the start.
    pub cluster: Vec<Event>,
    /// What its nodes have beyond their allocatable resources.
    pub dra_devices: Resources,
    /// Pods of `cluster` that belong to no job, and when they end.
    pub departures: Vec<(Time, Uid)>,
    /// In order of submission.
    pub jobs: Vec<Job>,
    /// Rows of the file that are not jobs, by cause.
    pub skipped: Vec<(&'static str, usize)>,
}

pub struct Job {
    pub key: GangKey,
    pub submitted: Time,
    /// How long it truly runs, which the core is never told. Absent if it runs for good.
    pub runtime: Option<TimeDelta>,
    pub quorum: usize,
    pub user: Option<Text>,
    pub origin: Origin,
}

pub enum Origin {
    /// Its PodGroup and pods are made when it is submitted.
    New { spec: Box<GangSpec>, members: usize, shape: Shared<Shape>, priority: i32 },
    /// They are part of the cluster. If it runs already, since when.
    Present { group: Uid, pods: Vec<PodInfo>, since: Option<Time> },
}

pub fn gang_key(namespace: &Text, name: &str) -> GangKey {
    GangKey { namespace: namespace.clone(), name: name.into(), api: names::POD_GROUP_API }
}

pub fn node(name: &str, allocatable: Resources, labels: Labels) -> Event {
    Event::Node(
        name.into(),
        Some(NodeInfo {
            name: name.into(),
            uid: name.into(),
            labels,
            taints: Vec::new(),
            soft_taints: Vec::new(),
            allocatable,
        }),
    )
}

impl Job {
    pub fn members(&self) -> usize {
        match &self.origin {
            Origin::New { members, .. } => *members,
            Origin::Present { pods, .. } => pods.len(),
        }
    }

    pub fn asks(&self, resource: &str) -> Amount {
        match &self.origin {
            Origin::New { members, shape, .. } => shape.requests.get(resource) * *members as Amount,
            Origin::Present { pods, .. } => pods.iter().map(|pod| pod.shape.requests.get(resource)).sum(),
        }
    }

    fn device(&self) -> Option<&Text> {
        match &self.origin {
            Origin::New { shape, .. } => Some(shape.requests.device()?.0),
            Origin::Present { pods, .. } => pods.iter().find_map(|pod| Some(pod.shape.requests.device()?.0)),
        }
    }

    pub fn group_uid(&self) -> Uid {
        match &self.origin {
            Origin::New { .. } => self.key.name.clone().into(),
            Origin::Present { group, .. } => group.clone(),
        }
    }

    /// Its PodGroup and pods, unless they exist. `index` is its place in the trace.
    pub fn objects(&self, index: usize) -> Option<(GroupInfo, Vec<PodInfo>)> {
        let Origin::New { spec, members, shape, priority } = &self.origin else { return None };
        let group = GroupInfo {
            key: self.key.clone(),
            uid: self.group_uid(),
            generation: 1,
            // Gangs of one instant keep the order of the file.
            created: self.submitted + TimeDelta::nanoseconds(index as i64),
            spec: Ok((**spec).clone()),
            outcome: None,
            implicit: None,
            stored: Stored::default(),
        };
        let declared = Declaration { group: Some((self.key.api, self.key.name.clone())), ..Declaration::default() };
        let member = |member: usize| {
            let name: Text = format!("{}/{member}", self.key.name).into();
            let id = PodRef { namespace: self.key.namespace.clone(), uid: name.clone().into(), name };
            PodInfo {
                created: self.submitted,
                priority: *priority,
                declared: Some(Box::new(declared.clone())),
                user: self.user.clone(),
                ..PodInfo::new(id, shape.clone())
            }
        };
        Some((group, (0..*members).map(member).collect()))
    }
}

impl Trace {
    /// Keeps every declared run time from the core.
    pub fn hide_declared_times(&mut self) {
        let new = self.jobs.iter_mut().filter_map(|job| match &mut job.origin {
            Origin::New { spec, .. } => Some(&mut **spec),
            Origin::Present { .. } => None,
        });
        let present = self.cluster.iter_mut().filter_map(|event| match event {
            Event::Group(group) => group.spec.as_mut().ok(),
            _ => None,
        });
        new.chain(present).for_each(|spec| spec.max_runtime = None);
    }

    pub fn nodes(&self) -> impl Iterator<Item = &NodeInfo> {
        self.cluster.iter().filter_map(|event| match event {
            Event::Node(_, node) => node.as_ref(),
            _ => None,
        })
    }

    /// What utilisation and gang sizes are measured in: the first device that a gang asks for, or else CPU.
    pub fn resource(&self) -> &str {
        let on_a_node = |name: &&Text| is_device(name) && self.capacity(name) > 0;
        self.jobs.iter().filter_map(Job::device).find(on_a_node).map_or(CPU, |name| name)
    }

    pub fn capacity(&self, resource: &str) -> Amount {
        self.dra_devices.get(resource) + self.nodes().map(|node| node.allocatable.get(resource)).sum::<Amount>()
    }
}
