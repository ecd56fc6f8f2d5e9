//! The Hyperqueue adapter: a server and its workers are one gang, and the server's exit is the result.

mod objects;
mod scripts;
mod spec;

#[cfg(test)]
mod tests;

use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::adapter::{
    Adapter, Blueprint, Clean, Note, Object, Outcome, Progress, Record, Report, Restart, Role, Slot, Verdict, Workload,
    WorkloadKind,
};
use super::conditions;
use crate::api::hyperqueue::{HyperqueueSpec, HyperqueueStatus, Job, Node, default_deadline};
use crate::k8s::Resource;
use crate::k8s::time::{from_api, to_api};

pub static KIND: WorkloadKind = WorkloadKind {
    resource: Resource::namespaced("flux-framework.org/v1alpha1", "Hyperqueue", "hyperqueues"),
    adapt: |workload, options| Ok(Box::new(Cluster::read(workload, options)?)),
    refuse,
    is_suspended: |_| false,
    is_managed_elsewhere: |_| false,
};

const SERVER: &str = "server";
const WORKER: &str = "worker";
const BACKOFF_LIMIT: u32 = 100;

/// A valid Hyperqueue with its defaults applied.
struct Cluster {
    name: String,
    namespace: String,
    spec: HyperqueueSpec,
    status: HyperqueueStatus,
    server: Node,
    worker: Node,
    workers: u32,
    job: Job,
    service: String,
    client_port: i32,
    worker_port: i32,
    domain: String,
}

impl Adapter for Cluster {
    fn blueprint(&self) -> Blueprint {
        let role = |name: &str, replicas, restart| Role {
            name: name.to_owned(),
            replicas,
            required: replicas,
            main_container: objects::container_name(name),
            restart,
            vital: true,
        };
        Blueprint {
            // A second run of the server would submit the command again. A worker is needed until the server is done.
            roles: vec![role(SERVER, 1, Restart::Never), role(WORKER, self.workers, Restart::Always)],
            backoff_limit: Some(BACKOFF_LIMIT),
            deadline: Some(Duration::from_secs(self.spec.deadline_seconds.unsigned_abs())),
            deadline_is_default: self.spec.deadline_seconds == default_deadline(),
            clean: Clean::Unfinished,
            ..Blueprint::default()
        }
    }

    fn pod_name(&self, slot: &Slot, _attempt: u32) -> String {
        format!("{}-{}-0-{}", self.name, slot.role, slot.index)
    }

    fn pod(&self, slot: &Slot) -> Value {
        objects::pod(self, slot)
    }

    fn objects(&self, random: &mut dyn rand::RngCore) -> Vec<Object> {
        objects::all(self, random)
    }

    fn judge(&self, record: &Record, now: DateTime<Utc>) -> Verdict {
        if self.status.completion_time.is_some() {
            Verdict::End(conditions::outcome(&self.status.conditions, self.status.phase == "Succeeded", now))
        } else if record.succeeded(SERVER, 1) == 1 {
            Verdict::End(Outcome::new(true, Note::new("ServerSucceeded", "the server exited with code 0"), now))
        } else {
            Verdict::Continue(None)
        }
    }

    fn report(&self, progress: &Progress) -> Report {
        let (mut status, record) = (self.status.clone(), progress.record);
        if status.completion_time.is_none() {
            let live = if record.running_since.is_some() { "Running" } else { "Pending" };
            status.phase = record.outcome.as_ref().map_or(live, Outcome::word).to_owned();
            status.pending = progress.pending.len() as i32;
            status.running = progress.running.len() as i32;
            status.failures = record.failures as i32;
            status.requeues = record.requeues as i32;
            status.start_time = status.start_time.or(record.started.map(to_api));
            status.completion_time = record.outcome.as_ref().map(|outcome| to_api(outcome.at));
            conditions::follow(&mut status.conditions, progress);
        }
        Report { completed: status.completion_time.as_ref().map(from_api), status: json!(status), ..Report::default() }
    }

    fn is_under_way(&self) -> bool {
        self.status.phase == "Running"
    }
}

fn refuse(workload: &Workload, why: &str, now: DateTime<Utc>) -> Value {
    let mut status: HyperqueueStatus = workload.status();
    if status.completion_time.is_none() {
        status.phase = "Invalid".to_owned();
    }
    conditions::refuse(&mut status.conditions, why, now);
    json!(status)
}
