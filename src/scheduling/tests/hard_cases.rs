//! Large clusters with gangs that are costly to place. The tests count the work on them, and `bench/core` times it.

use chrono::TimeDelta;

use crate::api::names;
use crate::scheduling::model::*;
use crate::scheduling::{Core, Event, Settings};

pub const GPU: &str = "nvidia.com/gpu";
pub const HOST: &str = "kubernetes.io/hostname";
pub const NAMESPACE: &str = "default";

/// The gang that each case is about. With many gangs it is the last.
pub const SUBJECT: &str = "subject";

pub struct Case {
    pub name: &'static str,
    /// For a number of nodes. Members and gangs that are counted in hundreds grow with it.
    pub build: fn(usize) -> Input,
    /// The code of the subject's reason once the core is at rest.
    pub outcome: &'static str,
}

pub struct Input {
    pub cluster: Vec<Event>,
    /// Each gang's members, and then its PodGroup.
    pub gangs: Vec<Gang>,
}

pub const CASES: [Case; 22] = [
    Case { name: "11 apart in a rack of 10", outcome: "NoDomainFits", build: |nodes| half_full(nodes, racked_apart()) },
    Case {
        name: "16 spread in a rack of 10",
        outcome: "NoDomainFits",
        build: |nodes| half_full(nodes, subject(16, 1).spread(HOST, 1).within("rack")),
    },
    Case {
        name: "16 spread in a rack, in an hour",
        outcome: "InsufficientResources",
        build: |nodes| full(nodes, subject(16, 2).spread(HOST, 2).within("rack")),
    },
    Case {
        name: "10 apart in a rack, in an hour",
        outcome: "InsufficientResources",
        build: |nodes| full(nodes, subject(10, 2).apart(HOST).within("rack")),
    },
    Case {
        name: "4 apart in 3 zones",
        outcome: "PlacementConflict",
        build: |nodes| half_full(nodes, subject(4, 1).apart("zone")),
    },
    Case {
        name: "one to a node, one too many",
        outcome: "PlacementConflict",
        build: |nodes| half_full(nodes, subject(nodes + 1, 1).apart(HOST)),
    },
    Case {
        name: "a launcher and 10 apart in a rack",
        outcome: "NoDomainFits",
        build: |nodes| half_full(nodes, racked_apart().each(|index, shape| add_cpu(shape, index.min(1)))),
    },
    Case {
        name: "11 apart in a rack, with priority",
        outcome: "InsufficientResources",
        build: |nodes| full(nodes, racked_apart().priority(10)),
    },
    Case {
        name: "10 apart in a rack, evicting",
        outcome: "Preempting",
        build: |nodes| full(nodes, subject(10, 2).apart(HOST).within("rack").priority(10)),
    },
    Case { name: "plain, one for each node", outcome: "Starting", build: |nodes| half_full(nodes, subject(nodes, 1)) },
    Case { name: "one to a node", outcome: "Starting", build: |nodes| half_full(nodes, subject(nodes, 1).apart(HOST)) },
    Case {
        name: "spread over zones",
        outcome: "Starting",
        build: |nodes| half_full(nodes, subject(nodes, 1).spread("zone", 1)),
    },
    Case {
        name: "spread over zones and nodes",
        outcome: "Starting",
        build: |nodes| half_full(nodes, subject(nodes / 2, 1).spread("zone", 1).spread(HOST, 1)),
    },
    Case {
        name: "a shape each",
        outcome: "Starting",
        build: |nodes| half_full(nodes, subject(nodes, 1).each(add_own_cpu)),
    },
    Case {
        name: "a shape each, one to a node",
        outcome: "Starting",
        build: |nodes| half_full(nodes, subject(nodes / 2, 1).apart(HOST).each(add_own_cpu)),
    },
    Case {
        name: "a shape each, in an hour",
        outcome: "InsufficientResources",
        build: |nodes| full(nodes, subject(nodes / 5, 2).each(add_own_cpu)),
    },
    Case { name: "a node each, by name", outcome: "Starting", build: |nodes| half_full(nodes, pinned(nodes / 2)) },
    Case {
        name: "a role each",
        outcome: "Starting",
        build: |nodes| half_full(nodes, subject(nodes, 1).with_a_role_each()),
    },
    Case { name: "1,000 preferred labels", outcome: "Starting", build: |nodes| half_full(nodes, choosy(1000)) },
    Case { name: "a term each", outcome: "SearchLimitReached", build: |nodes| half_full(nodes, tangled(SUBJECT, 500)) },
    Case {
        name: "many gangs, 11 apart in a rack",
        outcome: "NoDomainFits",
        build: |nodes| many(nodes, 100, |name| Gang::new(name, 11, 1).apart(HOST).within("rack")),
    },
    Case {
        name: "many gangs, a term each",
        outcome: "SearchLimitReached",
        build: |nodes| many(nodes, 20, |name| tangled(name, 500)),
    },
];

pub fn subject(members: usize, gpus: Amount) -> Gang {
    Gang::new(SUBJECT, members, gpus)
}

fn racked_apart() -> Gang {
    subject(11, 1).apart(HOST).within("rack")
}

fn add_cpu(shape: &mut Shape, millis: usize) {
    shape.requests.add_one(&CPU.into(), millis as Amount);
}

fn add_own_cpu(index: usize, shape: &mut Shape) {
    add_cpu(shape, index);
}

fn pinned(members: usize) -> Gang {
    subject(members, 1).each(|index, shape| shape.node_selector = selecting(HOST, &node_name(2 * index)))
}

fn choosy(labels: usize) -> Gang {
    let mut gang = subject(64, 1);
    let unknown = (0..labels - 2).map(|index| format!("label-{index}").into());
    gang.spec.topology.preferred = ["zone".into(), "rack".into()].into_iter().chain(unknown).collect();
    gang
}

/// Each member has an anti-affinity term of its own, so each must be checked against every other.
pub fn tangled(name: &str, members: usize) -> Gang {
    Gang::new(name, members, 1).each(|index, shape| shape.anti_affinity.push(term(&format!("other-{index}"), HOST)))
}

/// Each node has four of its eight GPUs free.
pub fn half_full(nodes: usize, gang: Gang) -> Input {
    Input { cluster: cluster(nodes, 1), gangs: vec![gang] }
}

/// No GPU is free until the work that runs now has ended.
pub fn full(nodes: usize, gang: Gang) -> Input {
    Input { cluster: cluster(nodes, 2), gangs: vec![gang] }
}

fn many(nodes: usize, count: usize, gang: impl Fn(&str) -> Gang) -> Input {
    let names = (1..count).map(|index| format!("gang-{index}")).chain([SUBJECT.to_owned()]);
    Input { cluster: cluster(nodes, 1), gangs: names.map(|name| gang(&name)).collect() }
}

/// Gangs of 4 that wait for whole nodes, spread over queues that may have one `parent`. With no queues they are in the
/// default one.
pub fn queued(nodes: usize, gangs: usize, queues: usize, parent: Option<&str>) -> Input {
    let mut input = many(nodes, gangs, |name| Gang::new(name, 4, 8));
    let name = |index: usize| Text::from(format!("queue-{index}"));
    // A guarantee is less than one gang asks for, so nothing is reclaimed.
    let queue = |name: Text, parent: Option<&str>, weight: usize| {
        let (parent, guaranteed) = (parent.map(Text::from), Quota::from([(GPU.into(), 16)]));
        let weight = weight as u32;
        Event::Queue(name, Some(Ok(QueueConfig { parent, guaranteed, weight, ..QueueConfig::default() })))
    };
    input.cluster.extend(parent.map(|parent| queue(parent.into(), None, 1)));
    input.cluster.extend((0..queues).map(|index| queue(name(index), parent, 1 + index % 3)));
    for (index, gang) in input.gangs.iter_mut().enumerate() {
        gang.spec.queue = index.checked_rem(queues).map(name);
    }
    input
}

/// Nodes in racks of 10 and 3 zones. Each runs four pods of a gang that has declared its end, an hour or so away.
fn cluster(nodes: usize, gpus_each: Amount) -> Vec<Event> {
    let mut events: Vec<Event> = (0..nodes).map(|index| node(index, nodes)).collect();
    for first in (0..nodes).step_by(4) {
        let mut gang = Gang::new(&format!("running-{first}"), 4 * (nodes - first).min(4), gpus_each);
        gang.spec.max_runtime = Some(TimeDelta::seconds(3600 + (first * 7919 % 601) as i64));
        for (index, pod) in gang.pods.iter_mut().enumerate() {
            pod.node = Some(node_name(first + index / 4).into());
            pod.phase = PodPhase::Running;
        }
        events.extend(gang.events());
    }
    events
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn node(index: usize, nodes: usize) -> Event {
    let name = node_name(index);
    let (rack, zone) = (format!("rack-{}", index / 10), format!("zone-{}", 3 * index / nodes));
    let info = NodeInfo {
        name: name.as_str().into(),
        uid: name.as_str().into(),
        labels: [(HOST, &*name), ("rack", &rack), ("zone", &zone)].into_iter().collect(),
        taints: Vec::new(),
        soft_taints: Vec::new(),
        marks: Default::default(),
        allocatable: [(GPU, 8), (CPU, 64_000), (PODS, 110)].into_iter().collect(),
    };
    Event::Node(name.into(), Some(info))
}

fn selecting(key: &str, value: &str) -> Selector {
    Selector(vec![(key.into(), Test::In(vec![value.into()].into()))])
}

fn term(job: &str, label: &str) -> PodTerm {
    let (selector, namespaces) = (selecting("job", job), vec![NAMESPACE.into()].into());
    PodTerm { selector, namespaces, namespace_selector: None, topology_key: label.into() }
}

pub fn key(name: &str) -> GangKey {
    GangKey { namespace: NAMESPACE.into(), name: name.into(), api: names::POD_GROUP_API }
}

#[derive(Clone)]
pub struct Gang {
    name: Text,
    pub spec: GangSpec,
    pub pods: Vec<PodInfo>,
}

impl Gang {
    pub fn new(name: &str, members: usize, gpus: Amount) -> Self {
        let requests = [(GPU, gpus), (CPU, 1000), (PODS, 1)].into_iter().collect();
        let shape = Shared::new(Shape { scheduler: names::MUSTER.into(), requests, ..Shape::default() });
        let pods = (0..members).map(|index| member(name, index, &shape)).collect();
        Self { name: name.into(), spec: GangSpec::quorum_of(members), pods }
    }

    pub fn each(mut self, change: impl Fn(usize, &mut Shape)) -> Self {
        for (index, pod) in self.pods.iter_mut().enumerate() {
            let mut shape = (*pod.shape).clone();
            change(index, &mut shape);
            pod.shape = Shared::new(shape);
        }
        self
    }

    /// At most one member to each value of the label.
    pub fn apart(self, label: &str) -> Self {
        let term = term(&self.name, label);
        self.each(|_, shape| shape.anti_affinity.push(term.clone()))
    }

    pub fn spread(self, label: &str, max_skew: i64) -> Self {
        let (selector, topology_key) = (selecting("job", &self.name), label.into());
        let rule =
            Spread { selector, topology_key, max_skew, min_domains: 1, honours_selector: true, honours_taints: false };
        self.each(|_, shape| shape.spread.push(rule.clone()))
    }

    pub fn within(mut self, label: &str) -> Self {
        self.spec.topology.required = Some(label.into());
        self
    }

    pub fn priority(mut self, priority: i32) -> Self {
        self.pods.iter_mut().for_each(|pod| pod.priority = priority);
        self
    }

    fn with_a_role_each(mut self) -> Self {
        for pod in &mut self.pods {
            pod.role = Some(pod.id.name.clone());
            self.spec.min_roles.push((pod.id.name.clone(), 1));
        }
        self
    }

    pub fn events(self) -> impl Iterator<Item = Event> {
        let group = GroupInfo {
            key: key(&self.name),
            uid: self.name.into(),
            generation: 1,
            created: START,
            spec: Ok(self.spec),
            outcome: None,
            implicit: None,
            ignored: Vec::new(),
            stored: Stored::default(),
        };
        self.pods.into_iter().map(|pod| Event::Pod(Box::new(pod))).chain([Event::Group(Box::new(group))])
    }
}

fn member(gang: &str, index: usize, shape: &Shared<Shape>) -> PodInfo {
    let name: Text = format!("{gang}-{index}").into();
    let group = Some((names::POD_GROUP_API, gang.into()));
    PodInfo {
        id: PodRef { namespace: NAMESPACE.into(), name: name.clone(), uid: name.into() },
        created: START,
        labels: [("job", gang), ("index", &index.to_string())].into_iter().collect(),
        shape: shape.clone(),
        priority: 0,
        preempts: true,
        owners: [].into(),
        declared: Some(Box::new(Declaration { group, ..Declaration::default() })),
        role: None,
        stated_size: None,
        credited_to: None,
        user: None,
        image: 0,
        grace: USUAL_GRACE,
        node: None,
        nominated: None,
        phase: PodPhase::Pending,
        terminating: false,
        gone_by: None,
        evicted: None,
        gated: false,
        gated_by_others: false,
        autoscalers: Default::default(),
        unschedulable: false,
        stamp: None,
        bound_ungrouped: false,
        charged_to: None,
        directives: None,
        exit: None,
        claims: Box::default(),
    }
}

pub const START: Time = Time::from_timestamp(1_800_000_000, 0).expect("it is a time");

/// A core by itself, and what each of its steps has cost. Nothing answers its effects, so no gang gets past its holds.
pub struct Run {
    pub core: Core,
    pub now: Time,
    /// Reads the counter that costs are measured by.
    cost: fn(&Core) -> u64,
    steps: Vec<u64>,
}

impl Run {
    /// The cluster is loaded, which is not measured.
    pub fn new(cluster: Vec<Event>, cost: fn(&Core) -> u64) -> Self {
        let mut run = Self { core: Core::new(Settings::default()), now: START, cost, steps: Vec::new() };
        run.step(cluster.into_iter().chain([Event::Synced]).collect());
        run.pass(TimeDelta::seconds(40));
        run.steps.clear();
        run
    }

    /// The gangs' pods come in batches, as from a watch, and then all their PodGroups at once.
    pub fn submit(&mut self, gangs: Vec<Gang>) {
        let events = gangs.into_iter().flat_map(Gang::events);
        let (groups, pods): (Vec<_>, Vec<_>) = events.partition(|event| matches!(event, Event::Group(_)));
        pods.chunks(1000).for_each(|batch| self.step(batch.to_vec()));
        self.step(groups);
    }

    pub fn step(&mut self, events: Vec<Event>) {
        let before = (self.cost)(&self.core);
        self.core.handle(events, self.now);
        self.steps.push((self.cost)(&self.core) - before);
        self.core.take_effects();
        self.core.take_changed();
    }

    /// Lets time pass, with a step for each deadline.
    pub fn pass(&mut self, time: TimeDelta) {
        let end = self.now + time;
        while let Some(next) = self.core.next_deadline().filter(|next| *next <= end) {
            self.now = self.now.max(next);
            self.step(Vec::new());
        }
        self.now = end;
    }

    /// The cost of the longest step since the last call, and of them all.
    pub fn take_costs(&mut self) -> (u64, u64) {
        let steps = std::mem::take(&mut self.steps);
        (steps.iter().copied().max().unwrap_or(0), steps.iter().sum())
    }

    /// The code of the gang's reason.
    pub fn outcome(&self, gang: &str) -> &'static str {
        self.core.views().gang(&key(gang)).and_then(|view| view.reason).map_or("", |reason| reason.code())
    }
}
