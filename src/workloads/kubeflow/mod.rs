//! The adapter for Kubeflow's training jobs. What PyTorchJob and TFJob do not share is in [`pytorch`] and [`tensorflow`].

mod pytorch;
mod spec;
mod status;
mod tensorflow;

#[cfg(test)]
mod tests;

use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

pub use self::pytorch::KIND as PYTORCH;
pub use self::tensorflow::KIND as TENSORFLOW;
use super::adapter::{
    Adapter, Blueprint, Clean, Life, Note, Object, Outcome, Progress, Record, Report, Restart, Role, Slot, Verdict,
    Workload,
};
use super::template::{self, extend, service_ports};
use super::validate::{Checks, Problem};
use crate::api::kubeflow::{JobStatus, RunPolicy, SchedulingPolicy};
use crate::json::items;
use crate::k8s::Resource;

const MASTER: &str = "Master";
const CHIEF: &str = "Chief";
const WORKER: &str = "Worker";

/// The role of Worker 0 in a job that needs it. The scheduler fills a quorum by role, so only a role of its own keeps
/// the other workers from starting without it.
const FIRST_WORKER: &str = "worker-0";

/// The names and defaults of one kind.
struct Dialect {
    kind: &'static str,
    /// The field of the spec that holds the replicas.
    replicas_field: &'static str,
    /// As the status spells them, in the order in which a quorum is filled.
    types: &'static [&'static str],
    container: &'static str,
    port_name: &'static str,
    port: u16,
    restart: Restart,
}

/// What one kind decides.
trait Framework: Send + Sync {
    /// Adds the variables, and whatever else the framework needs, to a pod.
    fn equip(&self, job: &Job, kind: &ReplicaType, index: u32, pod: &mut Value);

    /// How many of the type the job cannot run without. `None` if that is all of them unless `minAvailable` is lower.
    fn fewest(&self, _kind: &ReplicaType) -> Option<u32> {
        None
    }

    /// Whether the replicas meet at Worker 0, even in a job with a master.
    fn meets_at_first_worker(&self) -> bool {
        false
    }

    /// What may not have changed since `old`, in a job that is not suspended.
    fn check_change(&self, _job: &Job, _old: &Workload, _checks: &mut Checks) {}

    /// Whether one of the type failing for good fails the job.
    fn is_vital(&self, _kind: &ReplicaType) -> bool {
        true
    }

    /// For a job with no Master or Chief: the workers of which any one succeeding is enough.
    fn sufficient_workers(&self) -> Range<u32>;

    /// Whether the status has a selector for each type.
    fn is_scalable(&self) -> bool {
        false
    }

    fn objects(&self, _job: &Job) -> Vec<Object> {
        Vec::new()
    }
}

/// A valid job with its defaults applied.
struct Job {
    dialect: &'static Dialect,
    framework: Box<dyn Framework>,
    name: String,
    namespace: String,
    types: Vec<ReplicaType>,
    policy: RunPolicy,
    scheduling: SchedulingPolicy,
    status: JobStatus,
    warnings: Vec<Note>,
    objections: Vec<Problem>,
}

struct ReplicaType {
    /// As the status spells it.
    key: String,
    /// In lower case.
    name: String,
    replicas: u32,
    restart: Restart,
    /// With the job's port in it.
    template: Value,
    /// The main container's index.
    main: usize,
    port: i64,
}

impl Job {
    /// The type, if it has any replicas.
    fn find(&self, key: &str) -> Option<&ReplicaType> {
        self.types.iter().find(|kind| kind.key == key && kind.replicas > 0)
    }

    fn master(&self) -> Option<&ReplicaType> {
        self.find(CHIEF).or_else(|| self.find(MASTER))
    }

    /// The types whose success is the job's.
    fn deciders(&self) -> Vec<&ReplicaType> {
        self.master().or_else(|| self.find(WORKER)).map_or_else(|| self.types.iter().collect(), |kind| vec![kind])
    }

    fn size(&self) -> u32 {
        self.types.iter().map(|kind| kind.replicas).sum()
    }

    fn leads(&self, kind: &ReplicaType) -> bool {
        kind.key == WORKER && kind.replicas > 0 && self.master().is_none()
    }

    /// Whether the type's first replica has the role [`FIRST_WORKER`].
    fn needs_first(&self, kind: &ReplicaType) -> bool {
        self.leads(kind) || (kind.key == WORKER && self.framework.meets_at_first_worker())
    }

    fn slot(&self, kind: &ReplicaType, index: u32) -> Slot {
        match index {
            _ if !self.needs_first(kind) => Slot::new(&kind.name, index),
            0 => Slot::new(FIRST_WORKER, 0),
            _ => Slot::new(&kind.name, index - 1),
        }
    }

    fn slots(&self, kind: &ReplicaType) -> impl Iterator<Item = Slot> {
        (0..kind.replicas).map(move |index| self.slot(kind, index))
    }

    /// The inverse of [`Self::slot`].
    fn replica(&self, slot: &Slot) -> (&ReplicaType, u32) {
        let name = if slot.role == FIRST_WORKER { "worker" } else { &slot.role };
        let kind = self.types.iter().find(|kind| kind.name == name).expect("slots come from the blueprint");
        (kind, slot.index + u32::from(self.needs_first(kind) && slot.role != FIRST_WORKER))
    }

    /// The name of a replica's pod and of its Service.
    fn host(&self, kind: &ReplicaType, index: u32) -> String {
        format!("{}-{}-{index}", self.name, kind.name)
    }

    fn labels(&self, kind: &ReplicaType, index: Option<u32>) -> Value {
        let mut labels = json!({
            "training.kubeflow.org/operator-name": format!("{}-controller", self.dialect.kind.to_lowercase()),
            "training.kubeflow.org/job-name": self.name,
            "training.kubeflow.org/replica-type": kind.name,
        });
        if let Some(index) = index {
            labels["training.kubeflow.org/replica-index"] = index.to_string().into();
        }
        labels
    }

    fn roles(&self) -> Vec<Role> {
        let may_be_partial = self.scheduling.min_available.is_some();
        let mut roles = Vec::new();
        for kind in &self.types {
            let required = match self.framework.fewest(kind) {
                Some(fewest) => fewest.min(kind.replicas),
                None if may_be_partial && ![MASTER, CHIEF, tensorflow::PS].contains(&kind.key.as_str()) => 0,
                None => kind.replicas,
            };
            let mut role = Role {
                name: kind.name.clone(),
                replicas: kind.replicas,
                required,
                main_container: self.dialect.container.to_owned(),
                restart: kind.restart,
                vital: self.framework.is_vital(kind),
            };
            if self.needs_first(kind) {
                roles.push(Role { name: FIRST_WORKER.to_owned(), replicas: 1, required: 1, ..role.clone() });
                role.replicas -= 1;
                role.required = required.saturating_sub(1);
            }
            roles.push(role);
        }
        roles
    }
}

impl Adapter for Job {
    fn blueprint(&self) -> Blueprint {
        let (policy, scheduling) = (&self.policy, &self.scheduling);
        let seconds = |count: i64| Duration::from_secs(count.unsigned_abs());
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let of_templates = || template::priority_class(self.types.iter().map(|kind| &kind.template));
        Blueprint {
            roles: self.roles(),
            min_member: scheduling.min_available.map_or(0, i32::unsigned_abs),
            priority_class: given(&scheduling.priority_class).or_else(of_templates),
            default_class: given(&scheduling.priority_class),
            queue: given(&scheduling.queue),
            min_resources: scheduling.min_resources.clone(),
            schedule_timeout: scheduling.schedule_timeout_seconds.map(i64::from).map(seconds),
            backoff_limit: policy.backoff_limit.map(i32::unsigned_abs),
            deadline: policy.active_deadline_seconds.map(seconds),
            deadline_is_default: false,
            clean: spec::clean(policy).unwrap_or(Clean::None),
            ttl: policy.ttl_seconds_after_finished.filter(|_| !policy.suspend).map(i64::from).map(seconds),
            suspended: policy.suspend,
        }
    }

    fn pod_name(&self, slot: &Slot, _attempt: u32) -> String {
        let (kind, index) = self.replica(slot);
        self.host(kind, index)
    }

    fn pod(&self, slot: &Slot) -> Value {
        let (kind, index) = self.replica(slot);
        let mut pod = kind.template.clone();
        let labels = &mut pod["metadata"]["labels"];
        extend(labels, &self.labels(kind, Some(index)));
        if kind.key == MASTER || kind.key == CHIEF || (self.leads(kind) && index == 0) {
            labels["training.kubeflow.org/job-role"] = "master".into();
        }
        pod["spec"]["restartPolicy"] = match kind.restart {
            Restart::Always => "Always",
            Restart::OnFailure => "OnFailure",
            Restart::ExitCode | Restart::Never => "Never",
        }
        .into();
        self.framework.equip(self, kind, index, &mut pod);
        pod
    }

    fn objects(&self, _: &mut dyn rand::RngCore) -> Vec<Object> {
        let has_ended = status::outcome(&self.status).is_some();
        if self.policy.suspend && !has_ended {
            return Vec::new();
        }
        let mut objects = if has_ended { Vec::new() } else { self.framework.objects(self) };
        for kind in &self.types {
            let ports = service_ports(&items(&kind.template["spec"]["containers"])[kind.main], self.dialect.port_name);
            objects.extend((0..kind.replicas).map(|index| {
                let labels = self.labels(kind, Some(index));
                let spec = json!({"clusterIP": "None", "selector": labels, "ports": ports});
                let body = json!({"metadata": {"labels": labels}, "spec": spec});
                Object::new(Resource::SERVICE, self.host(kind, index), Life::WithPod(self.slot(kind, index)), body)
            }));
        }
        objects
    }

    fn judge(&self, record: &Record, now: DateTime<Utc>) -> Verdict {
        if let Some(outcome) = status::outcome(&self.status) {
            return Verdict::End(outcome);
        }
        let end =
            |succeeded, reason, message: &str| Verdict::End(Outcome::new(succeeded, Note::new(reason, message), now));
        let has_succeeded = |slot: &Slot| record.role(&slot.role).succeeded.contains(&slot.index);
        if let Some(workers) = self.find(WORKER).filter(|workers| self.leads(workers)) {
            let mut sufficient = self.framework.sufficient_workers().take_while(|index| *index < workers.replicas);
            if let Some(index) = sufficient.find(|index| has_succeeded(&self.slot(workers, *index))) {
                return end(true, "Succeeded", &format!("pod {} succeeded", self.host(workers, index)));
            }
        }
        let deciders = self.deciders();
        let slots = || deciders.iter().flat_map(|kind| self.slots(kind));
        let types = deciders.iter().map(|kind| kind.key.as_str()).collect::<Vec<_>>().join(" and ");
        if slots().all(|slot| has_succeeded(&slot)) {
            end(true, "Succeeded", &format!("every {types} succeeded"))
        } else if slots().all(|slot| record.is_closed(&slot))
            && !deciders.iter().any(|kind| self.framework.is_vital(kind))
        {
            end(false, "PodFailed", &format!("every {types} has ended, and one that had to succeed did not"))
        } else {
            Verdict::Continue(None)
        }
    }

    fn report(&self, progress: &Progress) -> Report {
        status::report(self, progress)
    }

    /// As under Kueue, the way to another queue is through a suspension.
    fn is_under_way(&self) -> bool {
        !self.policy.suspend && status::outcome(&self.status).is_none()
    }

    fn check_change(&self, old: &Workload) -> Vec<Problem> {
        spec::check_change(self, old)
    }

    fn objections(&self) -> Vec<Problem> {
        self.objections.clone()
    }

    fn warnings(&self) -> Vec<Note> {
        self.warnings.clone()
    }
}
