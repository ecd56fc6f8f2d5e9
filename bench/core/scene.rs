//! A core with a cluster in it. Every input goes through the decoders, as it does in the server.

use chrono::TimeDelta;
use muster::api::names::{GROUP, MUSTER};
use muster::decode::{self, DIALECTS};
use muster::scheduling::model::{GangKey, Phase, Time};
use muster::scheduling::{Core, Effect, Event, Settings};
use serde_json::{Value, json};

pub const GPUS_PER_NODE: usize = 8;

pub struct Scene {
    pub core: Core,
    pub now: Time,
    /// What removes the gang that [`Scene::next_gang`] last made, and its key.
    last_gang: Option<(Vec<Event>, GangKey)>,
    gangs: usize,
}

impl Scene {
    /// Nodes of 8 GPUs, with 0 to 8 of them in use.
    pub fn half_full(nodes: usize) -> Self {
        let core = Core::new(Settings::default());
        let mut scene = Self { core, now: Time::default(), last_gang: None, gangs: 0 };
        let residents = |index| {
            let resident = move |slot| pod(&format!("resident-{index}-{slot}"), 1, None, Some(&node_name(index)));
            (0..index % (GPUS_PER_NODE + 1)).map(resident)
        };
        let events = (0..nodes).map(|index| node(index, "a")).chain((0..nodes).flat_map(residents));
        scene.handle(events.chain([Event::Synced]).collect());
        scene
    }

    /// One step of the core, a microsecond after the last.
    pub fn handle(&mut self, events: Vec<Event>) -> Vec<Effect> {
        self.now += TimeDelta::microseconds(1);
        self.core.handle(events, self.now);
        self.core.take_effects()
    }

    /// Adds the members of a new gang in place of the last, and returns the arrival of its PodGroup.
    ///
    /// Panics unless the last one took its holds, so that a refusal is never timed as a plan.
    pub fn next_gang(&mut self, size: usize) -> Vec<Event> {
        if let Some((removal, key)) = self.last_gang.take() {
            assert_eq!(
                self.core.views().gang(&key).map(|view| view.phase),
                Some(Phase::PreScheduling),
                "{key} has no place"
            );
            self.handle(removal);
            self.core.take_changed();
        }
        // Behind a reservation that has just been made, the core would put the gang off for some milliseconds.
        self.now += TimeDelta::milliseconds(100);
        self.gangs += 1;
        let name = format!("gang-{}", self.gangs);
        let (group, members) = (group(&name, size, json!({})), members(&name, size, 1));
        let Event::Group(info) = &group else { unreachable!("it is a PodGroup") };
        self.last_gang = Some((members.iter().chain([&group]).map(removal).collect(), info.key.clone()));
        self.handle(members);
        vec![group]
    }
}

pub fn node_name(index: usize) -> String {
    format!("node-{index}")
}

pub fn node(index: usize, rack: &str) -> Event {
    let name = node_name(index);
    let allocatable = json!({"cpu": "64", "memory": "512Gi", "pods": "110", "nvidia.com/gpu": GPUS_PER_NODE});
    let metadata = metadata(&name, json!({"kubernetes.io/hostname": name, "rack": rack}));
    let node = json!({"metadata": metadata, "status": {"allocatable": allocatable}});
    decode::node(&node.to_string()).expect("the node is valid").2
}

pub fn pod(name: &str, gpus: usize, gang: Option<&str>, node: Option<&str>) -> Event {
    let requests = json!({"cpu": "1", "memory": "4Gi", "nvidia.com/gpu": gpus});
    let pod = json!({
        "metadata": metadata(name, gang.map_or_else(|| json!({}), |gang| json!({GROUP: gang}))),
        "spec": {
            "schedulerName": MUSTER,
            "nodeName": node,
            "containers": [{"name": "main", "resources": {"requests": requests}}],
        },
    });
    Event::Pod(Box::new(decode::pod(&pod.to_string()).expect("the pod is valid").1))
}

pub fn members(gang: &str, size: usize, gpus_each: usize) -> Vec<Event> {
    (0..size).map(|index| pod(&format!("{gang}-{index}"), gpus_each, Some(gang), None)).collect()
}

pub fn group(name: &str, size: usize, labels: Value) -> Event {
    let group = json!({"metadata": metadata(name, labels), "spec": {"minMember": size}});
    Event::Group(Box::new(DIALECTS[0].decode(group.to_string()).expect("the PodGroup is valid").0))
}

/// The deletion of the pod or the PodGroup that an event announces.
pub fn removal(event: &Event) -> Event {
    match event {
        Event::Pod(pod) => Event::PodGone(pod.id.uid.clone()),
        Event::Group(group) => Event::GroupGone(group.key.clone(), group.uid.clone()),
        other => panic!("{other:?} is neither a pod nor a PodGroup"),
    }
}

fn metadata(name: &str, labels: Value) -> Value {
    let (uid, created) = (format!("{name:0>36}"), "1970-01-01T00:00:00Z");
    json!({"namespace": "default", "name": name, "uid": uid, "creationTimestamp": created, "labels": labels})
}
