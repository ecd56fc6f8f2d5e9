//! What a kind tells the engine, and what it is told in return. Everything here is free of I/O.
//!
//! One pass calls, in order: [`WorkloadKind::read`], [`Adapter::blueprint`], [`Adapter::judge`], [`Adapter::objects`],
//! [`Adapter::pod`] for each pod to create, and [`Adapter::report`].

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Options;
pub use super::engine::record::{Outcome, Record};
use super::pairing::Call;
use super::validate::{self, Problem};
use crate::api::quantity::WrittenQuantity;
use crate::k8s::Resource;

/// What an adapter may ask for in [`Adapter::objects`]. Each has a watch.
pub const OBJECT_KINDS: [Resource; 5] =
    [Resource::SERVICE, Resource::CONFIG_MAP, Resource::SECRET, Resource::INGRESS, Resource::AUTOSCALER];

/// A workload of any kind. It always decodes, so a bad spec harms only its own object.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Workload {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

impl Workload {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }

    /// The status in the kind's own type. One that is absent or unreadable is rebuilt from nothing.
    pub fn status<T: DeserializeOwned + Default>(&self) -> T {
        T::deserialize(&self.status).unwrap_or_default()
    }
}

pub type Reading = Result<Box<dyn Adapter>, Vec<Problem>>;

/// A kind of workload.
pub struct WorkloadKind {
    pub resource: Resource,
    /// Decodes and checks the spec, and applies its defaults in memory.
    pub(super) adapt: fn(&Workload, &Options) -> Reading,
    /// The status of a workload that cannot work, given the reason.
    pub(super) refuse: fn(&Workload, &str, DateTime<Utc>) -> Value,
    /// Whether the workload is suspended and has not ended. Its pods then go, even if it is not valid.
    pub(super) is_suspended: fn(&Workload) -> bool,
    /// Whether the workload names another controller. It is then left alone, valid or not.
    pub(super) is_managed_elsewhere: fn(&Workload) -> bool,
}

impl WorkloadKind {
    /// The whole of validation: the workload's adapter, or every problem with it.
    pub fn read(&self, workload: &Workload, options: &Options) -> Reading {
        let mut problems = validate::metadata(workload);
        match (self.adapt)(workload, options) {
            Ok(adapter) if problems.is_empty() => match validate::unknown_role(workload, adapter.as_ref()) {
                Some(problem) => problems.push(problem),
                None => return Ok(adapter),
            },
            Ok(_) => {}
            Err(more) => problems.extend(more),
        }
        Err(problems)
    }
}

/// One valid workload, as its kind understands it.
pub trait Adapter: Send + Sync {
    fn blueprint(&self) -> Blueprint;

    fn pod_name(&self, slot: &Slot, attempt: u32) -> String;

    /// The slot's pod, as `{metadata, spec}`. The engine adds the name, the owner and all that makes it a member.
    ///
    /// Within a role only index 0 may differ in size, since quota is estimated from it and from one other.
    fn pod(&self, slot: &Slot) -> Value;

    /// What the pods need beside them. It is created before them.
    fn objects(&self, random: &mut dyn rand::RngCore) -> Vec<Object>;

    /// Success, and any ending of the kind's own. It overrules the engine's restart policies, limit and deadline.
    fn judge(&self, record: &Record, now: DateTime<Utc>) -> Verdict;

    fn report(&self, progress: &Progress) -> Report;

    /// Whether its status says that it runs. Its queue is then fixed.
    fn is_under_way(&self) -> bool;

    /// What is wrong with having come from `old`, which is valid too.
    fn check_change(&self, _old: &Workload) -> Vec<Problem> {
        Vec::new()
    }

    /// What the webhook refuses, and the reconciler can work with.
    fn objections(&self) -> Vec<Problem> {
        Vec::new()
    }

    /// What the spec allows, and the user should hear about.
    fn warnings(&self) -> Vec<Note> {
        Vec::new()
    }

    /// Calls to make once, without retries, when the workload is deleted.
    fn calls_on_delete(&self) -> Vec<Call> {
        Vec::new()
    }
}

/// The gang and the policies that it runs under.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Blueprint {
    pub roles: Vec<Role>,
    /// A quorum above the sum of the roles' `required`.
    pub min_member: u32,
    /// The gang's.
    pub priority_class: Option<String>,
    /// The priority class of pods whose template names none.
    pub default_class: Option<String>,
    /// The queue that the spec names. Muster's queue label overrules it.
    pub queue: Option<String>,
    /// The PodGroup's `minResources`.
    pub(crate) min_resources: BTreeMap<String, WrittenQuantity>,
    /// The PodGroup's `maxScheduleTime`.
    pub schedule_timeout: Option<Duration>,
    /// How many failures are survived.
    pub backoff_limit: Option<u32>,
    /// Counted from [`Record::started`].
    pub deadline: Option<Duration>,
    /// Whether the deadline is a schema's default, which says nothing about how long the workload runs.
    pub deadline_is_default: bool,
    pub clean: Clean,
    /// Counted from [`Report::completed`].
    pub ttl: Option<Duration>,
    /// It has no pods and no PodGroup for now, and will start afresh.
    pub suspended: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    /// A label value.
    pub name: String,
    pub replicas: u32,
    /// How many of the replicas the gang cannot start without.
    pub required: u32,
    /// The container whose exit is the pod's result.
    pub main_container: String,
    pub restart: Restart,
    /// Whether a failure that is not retried fails the workload.
    pub vital: bool,
}

/// Which ended pods are replaced. Pods that were displaced always are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restart {
    Always,
    OnFailure,
    /// Codes 1 to 127 fail the workload. Other failures are retried.
    ExitCode,
    Never,
}

impl Restart {
    pub const CHOICES: &str = "must be Always, OnFailure, Never or ExitCode";

    /// The policy as a spec writes it. `None` if there is none of that name.
    pub fn named(name: Option<&str>, default: Self) -> Option<Self> {
        match name.unwrap_or_default() {
            "" => Some(default),
            "Always" => Some(Self::Always),
            "OnFailure" => Some(Self::OnFailure),
            "ExitCode" => Some(Self::ExitCode),
            "Never" => Some(Self::Never),
            _ => None,
        }
    }
}

/// Which pods are deleted at the end. A pod's objects go with it, and the others go unless this is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Clean {
    #[default]
    All,
    Unfinished,
    None,
}

/// A place in the gang, which one pod after another fills.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot {
    pub role: String,
    pub index: u32,
}

impl Slot {
    pub fn new(role: &str, index: u32) -> Self {
        Self { role: role.to_owned(), index }
    }
}

/// A Service, ConfigMap, Secret, Ingress or autoscaler.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub resource: Resource,
    pub name: String,
    /// Everything but its type, name and owner.
    pub body: Value,
    pub life: Life,
    /// Secrets in its namespace that it refers to. A missing one earns a warning.
    pub uses_secrets: Vec<String>,
    /// Annotations that an earlier body may have had. A rewrite removes them, unless this body has them too.
    pub optional_annotations: &'static [&'static str],
}

impl Object {
    pub fn new(resource: Resource, name: String, life: Life, body: Value) -> Self {
        Self { resource, name, body, life, uses_secrets: Vec::new(), optional_annotations: &[] }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Life {
    /// Written once.
    Fixed,
    /// Written once, and cleaned up with this slot's pod.
    WithPod(Slot),
    /// Rewritten whenever its body changes.
    Current,
    /// Written once and owned by every workload that asks for it. It goes when the last of them is deleted.
    Shared,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Carry on, and judge again at this time if nothing happens before.
    Continue(Option<DateTime<Utc>>),
    /// Delete the pods, and queue again after a pause.
    Requeue {
        pause: Duration,
        why: Note,
    },
    End(Outcome),
}

/// A reason and its message, for a condition or an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    pub reason: String,
    pub message: String,
}

impl Note {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.to_owned(), message: message.into() }
    }
}

/// Where the workload stands after a pass.
pub struct Progress<'a> {
    pub now: DateTime<Utc>,
    pub record: &'a Record,
    /// The slots whose pods exist and have yet to run.
    pub pending: &'a BTreeSet<Slot>,
    pub running: &'a BTreeSet<Slot>,
    /// The objects, by kind and name, that are missing or out of date.
    pub unready: &'a BTreeSet<(&'static str, String)>,
    /// Whether the gang is placed, and why or why not. `None` until that is known.
    pub scheduled: Option<(bool, Note)>,
    /// How the calls of earlier reports went, by [`Call::id`]. They are forgotten once a report has no calls.
    pub replies: &'a BTreeMap<String, Reply>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Delivered,
    Failed { tries: u32, error: String },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// The whole status. It is written only if it differs.
    pub status: Value,
    /// The next [`Record::notes`].
    pub notes: Value,
    /// Calls to make, and to retry for as long as reports ask for them.
    pub calls: Vec<Call>,
    /// Something that the user should hear about, once.
    pub warning: Option<Note>,
    /// When the status became final.
    pub completed: Option<DateTime<Utc>>,
}
