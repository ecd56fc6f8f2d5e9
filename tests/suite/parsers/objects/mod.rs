//! Arbitrary objects through the decoders and into the core, whose effects are carried out as they come.
//!
//! Nothing may panic or outgrow a small stack, the core's parts must agree after every step, and messages stay short.

mod claims;
mod written;

use std::collections::BTreeMap;

use arbitrary::Unstructured;
use chrono::{Datelike, TimeDelta};
use muster::api::owners::OWNER_KINDS;
use muster::api::{limits, names};
use muster::decode::{self, CLAIM_KINDS, DIALECTS};
use muster::scheduling::model::{ClaimRef, GangKey, GroupInfo, PodInfo, Stamp, Text, Time, Uid};
use muster::scheduling::{BindResult, CallId, Confirmation, Core, Effect, Event, Settings, Verdict};
use serde_json::{Value, json};
use written::{CLASSES, GROUPS, JOBS, NODES, QUEUES, Writer, stored};

/// An eighth of what the server's threads have.
const STACK: usize = 256 << 10;
const STEPS: usize = 64;

/// A reason may put a few words, and a few names, around a decoder's message.
const LONGEST_REASON: usize = 4 * limits::MESSAGE.most;

/// Says whether any pod was bound.
pub fn objects(input: &[u8]) -> bool {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || play(input));
        thread.unwrap().join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn play(input: &[u8]) -> bool {
    let mut writer = Writer(Unstructured::new(input));
    let simulates_claims = writer.one_in(2);
    let mut cluster = Cluster {
        core: Core::new(Settings { min_batch: 2, long_offer: 2, simulates_claims, ..Settings::default() }),
        now: "2027-01-01T00:00:00Z".parse().unwrap(),
        pods: BTreeMap::new(),
        groups: BTreeMap::new(),
        inbox: Vec::new(),
        serial: 0,
        has_bound: false,
    };
    for name in &NODES[..3] {
        cluster.hear(decode::node(&stored(&writer.node(name))));
    }
    cluster.inbox.extend(CLAIM_KINDS.map(|(kind, _)| Event::ClaimsListed(kind, true)));
    cluster.inbox.push(Event::Synced);
    for _ in 0..STEPS {
        if writer.0.is_empty() {
            break;
        }
        cluster.step(&mut writer);
        cluster.settle(&mut writer);
    }
    let views = cluster.core.views();
    std::hint::black_box((views.overview(), views.metrics_snapshot(), views.queue_views()));
    for key in views.known_gangs() {
        let start = views.estimate(key).and_then(|estimate| estimate.time());
        assert!(start.is_none_or(|start| start.year() <= 9999), "{key} starts at {start:?}");
    }
    cluster.has_bound
}

struct Pod {
    object: Value,
    stamp: Option<Stamp>,
    info: PodInfo,
}

struct Cluster {
    core: Core,
    now: Time,
    pods: BTreeMap<Uid, Pod>,
    groups: BTreeMap<GangKey, GroupInfo>,
    inbox: Vec<Event>,
    serial: u64,
    has_bound: bool,
}

/// `MUSTER_FUZZ_TRACE=1` shows what an input stands for.
fn trace(what: &dyn std::fmt::Debug) {
    static IS_ON: std::sync::LazyLock<bool> =
        std::sync::LazyLock::new(|| std::env::var_os("MUSTER_FUZZ_TRACE").is_some());
    if *IS_ON {
        eprintln!("{what:?}");
    }
}

#[track_caller]
fn is_short(message: &dyn ToString) {
    let message = message.to_string();
    assert!(message.len() <= LONGEST_REASON, "{message}");
}

impl Cluster {
    fn step(&mut self, writer: &mut Writer) {
        self.serial += 1;
        let pod = self.pods.keys().nth(writer.below(self.pods.len().max(1))).cloned();
        match (writer.below(20), pod) {
            (16.., _) => {
                for _ in 0..writer.pick(&[4, 1, 16]) {
                    let (kind, _) = writer.pick(&CLAIM_KINDS);
                    self.serial += 1;
                    self.hear(decode::claim(kind, &stored(&writer.claim_object(kind, self.serial))));
                }
            }
            (0..=2, _) => {
                let object = writer.pod();
                for copy in 0..writer.pick(&[2, 1, 3, 6]) {
                    let (mut object, name) = (object.clone(), format!("p{}-{copy}", self.serial));
                    object["metadata"]["name"] = name.as_str().into();
                    object["metadata"]["uid"] = name.into();
                    self.put_pod(object, None);
                }
            }
            (3 | 4, _) => {
                let (name, dialect) = (writer.pick(&GROUPS), writer.pick(&[0, 0, 0, 0, 0, 1, 2, 3]));
                let uid = if writer.one_in(4) { self.serial } else { 0 };
                self.put_group(dialect, &writer.group(name, &format!("{name}-{}", uid + 1000 * dialect as u64)));
            }
            (5, _) => {
                let name = writer.pick(&QUEUES);
                self.hear(decode::queue(&stored(&writer.queue(name))));
            }
            (6, _) => {
                let name = writer.pick(&NODES);
                self.hear(decode::node(&stored(&writer.node(name))));
            }
            (7, _) => {
                let (class, job) = (writer.pick(&CLASSES), writer.pick(&JOBS));
                self.hear(decode::priority_class(&stored(&writer.class(class))));
                self.hear(decode::budget(&stored(&writer.budget())));
                let workload = decode::workload(OWNER_KINDS[0].resource, stored(&writer.job(job)));
                self.inbox.extend(workload.map(|(_, workload)| Event::Workload(workload)));
            }
            (8, _) => self.remove_something(writer),
            (9, Some(uid)) => self.edit(&uid, |pod| writer.edit(&mut pod.object)),
            (10, Some(uid)) => {
                self.pods.remove(&uid);
                self.inbox.push(Event::PodGone(uid));
            }
            (11..=13, Some(uid)) => self.schedule(&uid),
            _ => {
                let later = self.now + TimeDelta::seconds(writer.pick(&[1, 2, 31, 61, 4_000, 400_000_000]));
                self.now = self
                    .core
                    .next_deadline()
                    .filter(|_| writer.one_in(2))
                    .map_or(later, |at| at.clamp(self.now, later));
                trace(&self.now);
            }
        }
    }

    fn remove_something(&mut self, writer: &mut Writer) {
        let event = match writer.below(6) {
            5 => {
                let claim = ClaimRef { kind: writer.pick(&CLAIM_KINDS).0, name: writer.pick(&claims::NAMES).into() };
                Some(Event::Claim(writer.pick(&["team", ""]).into(), claim, None))
            }
            0 => Some(Event::Node(writer.pick(&NODES).into(), None)),
            1 => Some(Event::Queue(writer.pick(&QUEUES).into(), None)),
            2 => Some(Event::PriorityClass(writer.pick(&CLASSES).into(), None)),
            3 => Some(Event::WorkloadGone(writer.pick(&JOBS).into())),
            _ => self.groups.pop_first().map(|(key, group)| Event::GroupGone(key, group.uid)),
        };
        self.inbox.extend(event);
    }

    fn hear<Key>(&mut self, decoded: serde_json::Result<(Key, String, Event)>) {
        self.inbox.extend(decoded.map(|(_, _, event)| event));
    }

    fn put_group(&mut self, dialect: usize, object: &Value) {
        let (group, _) = DIALECTS[dialect].decode(stored(object)).expect("a fault is the group's own");
        self.groups.insert(group.key.clone(), group.clone());
        self.inbox.push(Event::Group(Box::new(group)));
    }

    fn put_pod(&mut self, object: Value, stamp: Option<Stamp>) {
        let Ok((_, mut info)) = decode::pod(&stored(&object)) else { return };
        info.stamp = stamp.clone().or(info.stamp);
        self.inbox.push(Event::Pod(Box::new(info.clone())));
        self.pods.insert(info.id.uid.clone(), Pod { object, stamp, info });
    }

    fn edit(&mut self, uid: &Uid, change: impl FnOnce(&mut Pod)) {
        if let Some(mut pod) = self.pods.remove(uid) {
            change(&mut pod);
            self.put_pod(pod.object, pod.stamp);
        }
    }

    /// A cycle of a kube-scheduler that offers every node.
    fn schedule(&mut self, uid: &Uid) {
        let waits = |it: &&PodInfo| it.node.is_none() && it.is_live() && !it.gated && !it.gated_by_others;
        let pod = self.pods.get(uid).map(|pod| &pod.info).filter(waits);
        let Some(pod) = pod.filter(|pod| *pod.shape.scheduler == *names::MUSTER) else { return };
        assert_eq!(self.core.prioritize(pod, &NODES).len(), NODES.len());
        let verdict = self.core.filter(pod, &NODES, self.now);
        trace(&(uid, &verdict));
        let node = match verdict {
            Verdict::All => Some(0),
            Verdict::Only(index) => Some(index),
            Verdict::Except(closed) => (0..NODES.len()).find(|index| !closed.contains(index)),
            Verdict::Refuse(reason) => return is_short(&reason),
        };
        self.serial += 1;
        let call =
            |index: usize| Event::BindCall { call: CallId(self.serial), pod: uid.clone(), node: NODES[index].into() };
        self.inbox.extend(node.map(call));
    }

    fn settle(&mut self, writer: &mut Writer) {
        for _ in 0..16 {
            self.inbox.iter().for_each(|event| trace(event));
            self.core.handle(self.inbox.drain(..), self.now);
            self.core.check();
            let mut woken = Vec::new();
            for effect in self.core.take_effects() {
                trace(&effect);
                self.perform(effect, writer, &mut woken);
            }
            if self.inbox.is_empty() {
                if woken.is_empty() {
                    break;
                }
                woken.iter().for_each(|uid| self.schedule(uid));
            }
        }
        for key in self.core.take_changed() {
            if let Some(reason) = self.core.views().gang(&key).and_then(|view| view.reason) {
                is_short(&reason);
            }
        }
    }

    fn perform(&mut self, effect: Effect, writer: &mut Writer, woken: &mut Vec<Uid>) {
        match effect {
            Effect::Bind { pod, node, stamp, .. } => {
                let result = self.bind(&pod.uid, node, stamp, writer);
                self.inbox.push(Event::BindDone { pod: pod.uid, result });
            }
            Effect::Confirm { gang, ticket, .. } => {
                let result = Confirmation::Read(self.groups.get(&gang).cloned().map(Box::new));
                self.inbox.push(Event::Confirmed { gang, ticket, result });
            }
            Effect::Wake { pod, gated: false } => woken.push(pod.uid),
            Effect::Wake { pod, gated: true } => {
                self.edit(&pod.uid, |it| it.object["spec"]["schedulingGates"] = Value::Null)
            }
            Effect::Nominate { pod, node } => {
                self.edit(&pod.uid, |it| it.object["status"]["nominatedNodeName"] = json!(node))
            }
            Effect::Mark { pod, why } => {
                self.edit(&pod.uid, |it| it.object["metadata"]["annotations"][names::EVICTED] = json!(why.message));
            }
            Effect::Release { pod, .. } | Effect::Delete { pod, .. } => {
                let gone_by = json!(self.now + TimeDelta::seconds(30));
                self.edit(&pod.uid, |it| it.object["metadata"]["deletionTimestamp"] = gone_by);
            }
            Effect::Declare { gang, existing, draft } => {
                self.serial += 1;
                let uid = existing.map_or_else(|| format!("implicit-{}", self.serial).into(), |uid| uid.0);
                let owners: Vec<_> = (draft.owners.iter())
                    .map(|it| json!({"apiVersion": it.api_version, "kind": it.kind, "name": it.name, "uid": it.uid.0}))
                    .collect();
                let metadata = json!({
                    "name": gang.name, "namespace": gang.namespace, "uid": uid, "creationTimestamp": self.now,
                    "labels": {names::IMPLICIT: "true", names::QUEUE: draft.extras.queue},
                    "annotations": draft.extras.hints, "ownerReferences": owners,
                });
                self.put_group(0, &json!({"metadata": metadata, "spec": {"minMember": draft.min_member}}));
            }
            Effect::Retire { gang, uid } => {
                self.groups.remove(&gang);
                self.inbox.push(Event::GroupGone(gang, uid));
            }
            Effect::LookUp { owner, .. } => self.inbox.push(Event::WorkloadGone(owner.uid)),
            Effect::Notice { message, .. } => is_short(&message),
            Effect::Warn { reason, .. } => is_short(&reason),
            _ => {}
        }
    }

    fn bind(&mut self, uid: &Uid, node: Text, stamp: Option<Stamp>, writer: &mut Writer) -> BindResult {
        match self.pods.get(uid).map(|pod| &pod.info) {
            Some(PodInfo { node: Some(own), .. }) => BindResult::Bound(own.clone()),
            None | Some(PodInfo { terminating: true, .. }) => BindResult::Gone,
            Some(_) if writer.one_in(16) => {
                writer.pick(&[BindResult::Refused("no".into()), BindResult::Busy("later".into())])
            }
            Some(_) => {
                self.has_bound = true;
                self.edit(uid, |pod| {
                    pod.object["spec"]["nodeName"] = json!(node);
                    pod.object["metadata"]["annotations"][names::ATTEMPT] = Value::Null;
                    pod.stamp = stamp;
                });
                BindResult::Bound(node)
            }
        }
    }
}
