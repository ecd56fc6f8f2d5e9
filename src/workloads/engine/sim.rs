//! One workload, its record and its pods, with a clock that is moved by hand.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::losses::Heard;
use super::member::{Member, PodView};
use super::render::Owner;
use super::step::{Quorum, step};
use crate::workloads::Options;
use crate::workloads::adapter::{Adapter, Progress, Record, Reply, Workload, WorkloadKind};
use crate::workloads::pairing::Call;

pub struct Sim {
    kind: &'static WorkloadKind,
    pub options: Options,
    pub workload: Workload,
    pub record: Record,
    /// By name.
    pub pods: BTreeMap<String, Value>,
    /// What is heard of nodes. Each pod has a node of its own name, and those that are not here are alive.
    pub nodes: BTreeMap<String, Heard>,
    pub replies: BTreeMap<String, Reply>,
    pub calls: Vec<Call>,
    /// The reasons of the warnings so far.
    pub warnings: Vec<String>,
    /// Each status that was written.
    pub history: Vec<Value>,
    now: DateTime<Utc>,
}

pub fn workload(name: &str, spec: Value) -> Workload {
    let metadata = json!({"name": name, "namespace": "ns", "uid": format!("uid-{}", spec["role"])});
    Workload::deserialize(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// The fields that validation objects to.
pub fn bad_fields(kind: &WorkloadKind, name: &str, spec: Value) -> Vec<String> {
    let problems = kind.read(&workload(name, spec), &Options::from_flags(&[]).unwrap()).err().unwrap_or_default();
    problems.into_iter().map(|problem| problem.field).collect()
}

pub fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

impl Sim {
    /// A workload named `a`, whose pods have been created.
    pub fn new(kind: &'static WorkloadKind, spec: Value) -> Self {
        let mut sim = Self {
            kind,
            options: Options::from_flags(&["--pairing-listen=127.0.0.1:0", "--pairing-namespaces=ns"]).unwrap(),
            workload: workload("a", spec),
            record: Record::default(),
            pods: BTreeMap::new(),
            nodes: BTreeMap::new(),
            replies: BTreeMap::new(),
            calls: Vec::new(),
            warnings: Vec::new(),
            history: Vec::new(),
            now: DateTime::from_timestamp(1_800_000_000, 0).unwrap(),
        };
        sim.settle();
        sim
    }

    pub fn running(kind: &'static WorkloadKind, spec: Value) -> Self {
        let mut sim = Self::new(kind, spec);
        sim.start_pods();
        sim
    }

    pub fn adapter(&self) -> Box<dyn Adapter> {
        self.kind.read(&self.workload, &self.options).unwrap_or_else(|problems| panic!("{problems:?}"))
    }

    pub fn owner(&self) -> Owner<'_> {
        Owner { resource: self.kind.resource, workload: &self.workload }
    }

    /// The objects that it asks for, by `Kind/name`.
    pub fn objects(&self) -> BTreeMap<String, Value> {
        let objects = self.adapter().objects(&mut rand::rng());
        objects.iter().map(|one| (format!("{}/{}", one.resource.kind, one.name), self.owner().object(one))).collect()
    }

    pub fn names(&self) -> Vec<&str> {
        self.pods.keys().map(String::as_str).collect()
    }

    /// The reason that it ended for, or an empty string.
    pub fn ending(&self) -> &str {
        self.record.outcome.as_ref().map_or("", |outcome| &outcome.reason)
    }

    pub fn quorum(&self, counted: &[(&str, u32)]) -> Quorum {
        let counted = counted.iter().map(|(role, count)| (role.to_string(), *count)).collect();
        self.adapter().blueprint().quorum_now(&self.record, &self.members().iter().collect::<Vec<_>>(), &counted)
    }

    pub fn start_pods(&mut self) {
        for pod in self.pods.values_mut().filter(|pod| pod["status"].is_null()) {
            pod["spec"]["nodeName"] = pod["metadata"]["name"].clone();
            pod["status"] = json!({"phase": "Running"});
        }
        self.settle();
    }

    pub fn exit(&mut self, name: &str, code: i32) {
        let main = &self.pods[name]["spec"]["containers"][0]["name"];
        let containers = json!([{"name": main, "state": {"terminated": {"exitCode": code}}}]);
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        self.set_status(name, json!({"phase": phase, "containerStatuses": containers}));
    }

    pub fn lose_node_of(&mut self, name: &str) {
        self.set_status(name, json!({"phase": "Failed", "reason": "NodeLost"}));
    }

    /// Its node restarts. The kubelet runs the container again unless the pod's policy is `Never`.
    pub fn reboot_node_of(&mut self, name: &str) {
        let spec = &self.pods[name]["spec"];
        let (main, stays) = (spec["containers"][0]["name"].clone(), spec["restartPolicy"] != "Never");
        let dead = json!({"terminated": {"exitCode": 255, "reason": "Unknown"}});
        let phase = if stays { "Running" } else { "Failed" };
        self.set_status(name, json!({"phase": phase, "containerStatuses": [{"name": main, "state": dead}]}));
        if stays {
            let again = json!({"name": main, "state": {"running": {}}, "lastState": dead, "restartCount": 1});
            self.set_status(name, json!({"phase": phase, "containerStatuses": [again]}));
        }
    }

    /// The process exits with 1, and the kubelet runs it again unless the pod's policy is `Never`.
    pub fn crash(&mut self, name: &str) {
        let pod = &self.pods[name];
        if pod["spec"]["restartPolicy"] == "Never" {
            return self.exit(name, 1);
        }
        let container = json!({
            "name": pod["spec"]["containers"][0]["name"],
            "state": {"running": {}},
            "lastState": {"terminated": {"exitCode": 1, "reason": "Error"}},
            "restartCount": pod["status"]["containerStatuses"][0]["restartCount"].as_u64().unwrap_or(0) + 1,
        });
        self.set_status(name, json!({"phase": "Running", "containerStatuses": [container]}));
    }

    /// The kubelet fails the pod, as when it rejects it or shuts down.
    pub fn fail_with(&mut self, name: &str, reason: &str, message: &str) {
        self.set_status(name, json!({"phase": "Failed", "reason": reason, "message": message}));
    }

    /// What the node controller does to the pods of a node that it no longer hears from.
    pub fn mark_unreachable(&mut self, name: &str) {
        let conditions = json!([{"type": "Ready", "status": "False"}, {"type": "ContainersReady", "status": "True"}]);
        self.set_status(name, json!({"phase": "Running", "conditions": conditions}));
    }

    /// Marks the pod with this reason and starts deleting it.
    pub fn evict(&mut self, name: &str, reason: &str, grace: i64) {
        let mark = json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
        self.set_status(name, json!({"phase": "Running", "conditions": [mark]}));
        self.terminate(name, grace);
    }

    pub fn set_status(&mut self, name: &str, status: Value) {
        self.pods.get_mut(name).unwrap_or_else(|| panic!("there is no pod {name}"))["status"] = status;
        self.settle();
    }

    /// Starts deleting a pod, which then stays.
    pub fn terminate(&mut self, name: &str, grace: i64) {
        let metadata = &mut self.pods.get_mut(name).unwrap()["metadata"];
        metadata["deletionTimestamp"] = json!(self.now + TimeDelta::seconds(grace));
        metadata["deletionGracePeriodSeconds"] = grace.into();
        self.settle();
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += TimeDelta::seconds(seconds);
        self.settle();
    }

    pub fn settle(&mut self) {
        let state = |sim: &Self| (sim.record.clone(), sim.pods.clone(), sim.workload.status.clone());
        for _ in 0..20 {
            let before = state(self);
            self.pass();
            if before == state(self) {
                return;
            }
        }
        panic!("it never comes to rest");
    }

    fn members(&self) -> Vec<Member> {
        self.pods.values().map(|pod| Member::new(&PodView::deserialize(pod).unwrap())).collect()
    }

    fn pass(&mut self) {
        let (adapter, members) = (self.adapter(), self.members());
        let (blueprint, pods) = (self.owner().blueprint(adapter.as_ref()), members.iter().collect::<Vec<_>>());
        let nodes = |node: &str| self.nodes.get(node).copied().unwrap_or(Heard::Alive);
        let first = step(adapter.as_ref(), &blueprint, self.record.clone(), &pods, &nodes, self.now);
        // A restart after the record is stored, with the same pods, must count nothing twice.
        let stored = serde_json::from_str(&json!(first.record).to_string()).unwrap();
        assert_eq!(step(adapter.as_ref(), &blueprint, stored, &pods, &nodes, self.now).record, first.record);

        self.record = first.record;
        self.pods.retain(|name, _| !first.delete.iter().chain(&first.force).any(|pod| pod.name == *name));
        for slot in first.create.iter().chain(&first.extras) {
            let pod = self.owner().pod(adapter.as_ref(), slot, self.record.attempt(slot), "muster");
            let name = pod["metadata"]["name"].as_str().unwrap().to_owned();
            assert!(self.pods.insert(name.clone(), pod).is_none(), "{name} was created twice");
        }
        let report = adapter.report(&Progress {
            now: self.now,
            record: &self.record,
            pending: &first.pending,
            running: &first.running,
            unready: &BTreeSet::new(),
            scheduled: None,
            replies: &self.replies,
        });
        if report.calls.is_empty() {
            self.replies.clear();
        }
        if report.status != self.workload.status {
            self.history.push(report.status.clone());
        }
        self.warnings.extend(first.warnings.into_iter().chain(report.warning).map(|warning| warning.reason));
        self.workload.status = report.status;
        self.record.notes = report.notes;
        self.calls = report.calls;
    }
}
