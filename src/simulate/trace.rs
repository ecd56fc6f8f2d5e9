//! A trace, whatever file it came from: a cluster, and the gangs that come to it.

use chrono::TimeDelta;

use crate::api::names;
use crate::api::resources::GANG_RUN;
use crate::scheduling::model::{
    Amount, CPU, DEFAULT_QUEUE, Declaration, Directives, GangKey, GangSpec, GroupInfo, Labels, NodeInfo, Owner,
    PodInfo, PodRef, QueueName, Resources, Shape, Shared, Stored, Taint, Text, Time, Uid, is_device,
};
use crate::scheduling::{Core, Event, Settings};

/// When a trace with no dates begins. The core takes times near 1970 for "never".
pub const EPOCH: Time = Time::from_timestamp_nanos(1_000_000_000_000_000_000);

#[derive(Clone)]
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

/// The one part that a scenario's gang can have, its members' role, and the label that numbers its replicas.
pub const REPLICAS: &str = "replicas";

#[derive(Clone)]
pub struct Job {
    /// For a pod in no gang, the key under which the core has it wait.
    pub key: GangKey,
    pub submitted: Time,
    /// How long it truly runs, which the core is never told. Absent if it runs for good.
    pub runtime: Option<TimeDelta>,
    pub quorum: usize,
    pub user: Option<Text>,
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Origin {
    /// Its PodGroup and pods are made when it is submitted.
    New { spec: Box<GangSpec>, members: usize, shape: Shared<Shape>, priority: i32 },
    /// The same, for a job that has really run.
    Recorded(Box<Recorded>),
    /// They are part of the cluster. If it runs already, since when.
    Present { group: Uid, pods: Vec<PodInfo>, since: Option<Time>, queue: Text },
}

#[derive(Clone)]
pub struct Recorded {
    pub spec: GangSpec,
    /// How many members have each shape.
    pub members: Vec<(usize, Shared<Shape>)>,
    pub priority: i32,
    /// What makes it like other jobs.
    pub stem: Text,
    pub image: u64,
    /// From its submission to the start of its last run, as that really was.
    pub waited: TimeDelta,
}

/// Whether Kubernetes sets the taint for a node's condition, so that a new or mended node would not have it.
pub fn is_condition_taint(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/")
}

/// What the nodes have beyond their allocatable resources.
pub fn dra_devices(core: &Core) -> Resources {
    let mut devices = Resources::default();
    core.ledger().nodes().for_each(|(_, node, _)| devices.add(&node.claimable.served, 1));
    devices
}

pub fn gang_key(namespace: &Text, name: &str) -> GangKey {
    GangKey { namespace: namespace.clone(), name: name.into(), api: names::POD_GROUP_API }
}

pub fn pod_key(namespace: &Text, name: &str) -> GangKey {
    GangKey { api: GangKey::STAND_IN, ..gang_key(namespace, name) }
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
            marks: Default::default(),
            allocatable,
        }),
    )
}

impl Job {
    /// Whether it is one pod in no gang.
    pub fn is_pod(&self) -> bool {
        self.key.is_stand_in()
    }

    pub fn members(&self) -> usize {
        match &self.origin {
            Origin::New { members, .. } => *members,
            Origin::Recorded(it) => it.members.iter().map(|(count, _)| count).sum(),
            Origin::Present { pods, .. } => pods.len(),
        }
    }

    pub fn queue(&self) -> &str {
        match &self.origin {
            Origin::New { spec, .. } => spec.queue.as_deref().unwrap_or(DEFAULT_QUEUE),
            Origin::Recorded(it) => it.spec.queue.as_deref().unwrap_or(DEFAULT_QUEUE),
            Origin::Present { queue, .. } => queue,
        }
    }

    pub fn asks(&self, resource: &str) -> Amount {
        match &self.origin {
            Origin::New { members, shape, .. } => shape.requests.get(resource) * *members as Amount,
            Origin::Recorded(it) => {
                it.members.iter().map(|(count, shape)| shape.requests.get(resource) * *count as Amount).sum()
            }
            Origin::Present { pods, .. } => pods.iter().map(|pod| pod.shape.requests.get(resource)).sum(),
        }
    }

    fn device(&self) -> Option<&Text> {
        match &self.origin {
            Origin::New { shape, .. } => Some(shape.requests.device()?.0),
            Origin::Recorded(it) => it.members.iter().find_map(|(_, shape)| Some(shape.requests.device()?.0)),
            Origin::Present { pods, .. } => pods.iter().find_map(|pod| Some(pod.shape.requests.device()?.0)),
        }
    }

    pub fn group_uid(&self) -> Uid {
        match &self.origin {
            Origin::New { .. } | Origin::Recorded(_) => self.key.name.clone().into(),
            Origin::Present { group, .. } => group.clone(),
        }
    }

    /// The pod that it is, unless it is a gang or exists.
    pub fn pod(&self) -> Option<PodInfo> {
        let Origin::New { shape, priority, .. } = Some(&self.origin).filter(|_| self.is_pod())? else { return None };
        let GangKey { namespace, name, .. } = self.key.clone();
        let queue = Some(QueueName { name: self.queue().into(), is_optional: false });
        Some(PodInfo {
            created: self.submitted,
            priority: *priority,
            directives: Some(Shared::new(Directives { queue, ..Directives::default() })),
            user: self.user.clone(),
            ..PodInfo::new(PodRef { namespace, uid: format!("{name}/pod").into(), name }, shape.clone())
        })
    }

    /// A gang's PodGroup and pods, unless they exist. `index` is its place in the trace.
    pub fn objects(&self, index: usize) -> Option<(GroupInfo, Vec<PodInfo>)> {
        let (spec, shapes, priority, recorded) = match &self.origin {
            Origin::New { spec, members, shape, priority } => {
                (&**spec, &[(*members, shape.clone())][..], priority, None)
            }
            Origin::Recorded(it) => (&it.spec, &it.members[..], &it.priority, Some(it)),
            Origin::Present { .. } => return None,
        };
        // The core takes a job's stem from the name of what owns its pods.
        let owner = recorded.map(|it| Owner {
            uid: self.group_uid(),
            api_version: GANG_RUN.api_version.into(),
            kind: GANG_RUN.kind.into(),
            name: it.stem.clone(),
            controller: true,
        });
        let group = GroupInfo {
            key: self.key.clone(),
            uid: self.group_uid(),
            generation: 1,
            // Gangs of one instant keep the order of the file.
            created: self.submitted + TimeDelta::nanoseconds(index as i64),
            spec: Ok(spec.clone()),
            outcome: None,
            implicit: None,
            ignored: Vec::new(),
            stored: Stored::default(),
        };
        let declared = Declaration { group: Some((self.key.api, self.key.name.clone())), ..Declaration::default() };
        let replica_size = spec.parts.as_ref().map(|parts| parts.replica_size(0));
        let member = |(member, shape): (usize, &Shared<Shape>)| {
            let name: Text = format!("{}/{member}", self.key.name).into();
            let id = PodRef { namespace: self.key.namespace.clone(), uid: name.clone().into(), name };
            PodInfo {
                created: self.submitted,
                priority: *priority,
                declared: Some(Box::new(declared.clone())),
                user: self.user.clone(),
                owners: owner.iter().cloned().collect(),
                role: replica_size.map(|_| REPLICAS.into()),
                labels: replica_size.map(|size| (REPLICAS, (member / size).to_string())).into_iter().collect(),
                image: recorded.map_or(0, |it| it.image),
                ..PodInfo::new(id, shape.clone())
            }
        };
        let shapes = shapes.iter().flat_map(|(count, shape)| std::iter::repeat_n(shape, *count));
        Some((group, shapes.enumerate().map(member).collect()))
    }
}

impl Trace {
    /// A core that has seen what exists at the start.
    pub fn core(&self) -> Core {
        let mut core = Core::new(Settings { simulates_claims: true, ..self.settings.clone() });
        core.handle(self.cluster.iter().cloned().chain([Event::Synced]), self.start);
        core
    }

    /// Adds to what exists at the start.
    pub fn extend(&mut self, events: Vec<Event>) {
        self.cluster.extend(events);
        self.dra_devices = dra_devices(&self.core());
    }

    /// Keeps every declared run time from the core.
    pub fn hide_declared_times(&mut self) {
        let new = self.jobs.iter_mut().filter_map(|job| match &mut job.origin {
            Origin::New { spec, .. } => Some(&mut **spec),
            Origin::Recorded(it) => Some(&mut it.spec),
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
