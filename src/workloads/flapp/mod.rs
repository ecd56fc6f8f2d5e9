//! The FLApp adapter: one party's replicas are one gang, which then pairs with the other parties'.

mod answer;
mod objects;
mod spec;
mod state;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

pub use self::answer::{answer, check_request};
use super::adapter::{
    Adapter, Blueprint, Clean, Object, Progress, Record, Report, Restart, Role, Slot, Verdict, Workload, WorkloadKind,
};
use super::pairing::Call;
use super::{conditions, template};
use crate::api::flapp::{AppState, FLAppSpec, FLAppStatus, IngressSpec, PeerSpec};
use crate::api::template::Resources;
use crate::k8s::Resource;

pub static KIND: WorkloadKind = WorkloadKind {
    resource: Resource::namespaced("fedlearner.k8s.io/v1alpha1", "FLApp", "flapps"),
    adapt: |workload, options| Ok(Box::new(App::read(workload, options)?)),
    refuse,
    is_suspended: |_| false,
    is_managed_elsewhere: |_| false,
};

const LEADER: &str = "Leader";
const MASTER: &str = "Master";
const WORKER: &str = "Worker";
const PS: &str = "PS";
const DEFAULT_BACKOFF_LIMIT: u32 = 5;

/// A valid FLApp with its defaults applied.
struct App {
    name: String,
    namespace: String,
    uid: String,
    spec: FLAppSpec,
    status: FLAppStatus,
    types: Vec<ReplicaType>,
    /// The parties to talk to: none if no type is paired, and never this party itself.
    peers: BTreeMap<String, PeerSpec>,
    ingress: IngressSpec,
    /// Whether this Muster pairs apps of this namespace.
    may_pair: bool,
    pairing_timeout: Duration,
    pairing_retries: u32,
}

struct ReplicaType {
    /// As the spec spells it.
    key: String,
    /// In lower case.
    role: String,
    is_paired: bool,
    replicas: u32,
    restart: Restart,
    /// With the app's port in it.
    template: Value,
    /// The main container's index.
    main: usize,
    chief_resources: Option<Resources>,
}

impl ReplicaType {
    fn main_container(&self) -> &Value {
        &self.template["spec"]["containers"][self.main]
    }
}

impl App {
    /// What the names of a party's replicas start with. Peers depend on it.
    fn prefix(&self, party: &str) -> String {
        format!("{}-{}", self.name, party.to_lowercase())
    }

    fn id(&self, role: &str, index: u32) -> String {
        format!("{}-{role}-{index}", self.prefix(&self.spec.role))
    }

    /// In index order.
    fn ids(&self, kind: &ReplicaType) -> impl Iterator<Item = String> {
        (0..kind.replicas).map(|index| self.id(&kind.role, index))
    }

    fn paired_types(&self) -> impl Iterator<Item = &ReplicaType> {
        self.types.iter().filter(|kind| kind.is_paired)
    }

    fn is_leader(&self) -> bool {
        self.spec.role == LEADER
    }
}

impl Adapter for App {
    fn blueprint(&self) -> Blueprint {
        let role = |kind: &ReplicaType| Role {
            name: kind.role.clone(),
            replicas: kind.replicas,
            required: kind.replicas,
            main_container: kind.main_container()["name"].as_str().unwrap_or_default().to_owned(),
            // A parameter server's state dies with it, and the app cannot complete without every worker.
            restart: if kind.key == PS { Restart::Never } else { kind.restart },
            vital: kind.key == PS || kind.key == WORKER,
        };
        let seconds = |count: i64| Duration::from_secs(count.unsigned_abs());
        Blueprint {
            roles: self.types.iter().map(role).collect(),
            priority_class: template::priority_class(self.types.iter().map(|kind| &kind.template)),
            backoff_limit: Some(self.spec.backoff_limit.map_or(DEFAULT_BACKOFF_LIMIT, i32::unsigned_abs)),
            deadline: self.spec.active_deadline_seconds.map(seconds),
            clean: if self.spec.clean_pod_policy.as_deref() == Some("None") { Clean::None } else { Clean::All },
            ttl: self.spec.ttl_seconds_after_finished.map(i64::from).map(seconds),
            ..Blueprint::default()
        }
    }

    fn pod_name(&self, slot: &Slot, attempt: u32) -> String {
        format!("{}-{attempt}", self.id(&slot.role, slot.index))
    }

    fn pod(&self, slot: &Slot) -> Value {
        let kind = self.types.iter().find(|kind| kind.role == slot.role).expect("slots come from the blueprint");
        objects::pod(self, kind, slot.index)
    }

    fn objects(&self, _: &mut dyn rand::RngCore) -> Vec<Object> {
        objects::all(self)
    }

    fn judge(&self, record: &Record, now: DateTime<Utc>) -> Verdict {
        state::judge(self, record, now)
    }

    fn report(&self, progress: &Progress) -> Report {
        state::report(self, progress)
    }

    fn is_under_way(&self) -> bool {
        self.status.app_state.is_live() && self.status.app_state != AppState::New
    }

    fn calls_on_delete(&self) -> Vec<Call> {
        state::calls_on_delete(self)
    }
}

pub fn has_ended(workload: &Workload) -> bool {
    matches!(workload.status::<FLAppStatus>().app_state, AppState::Complete | AppState::Failed)
}

fn refuse(workload: &Workload, why: &str, now: DateTime<Utc>) -> Value {
    let mut status: FLAppStatus = workload.status();
    conditions::refuse(&mut status.conditions, why, now);
    json!(status)
}
