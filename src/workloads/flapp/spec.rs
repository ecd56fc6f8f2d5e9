//! Checks an FLApp and applies its defaults.

use std::collections::BTreeSet;

use serde_json::json;

use super::objects::{DEFAULT_PORT, PORT_NAME};
use super::{App, LEADER, ReplicaType, WORKER};
use crate::api::flapp::{FLAppSpec, IngressSpec, ReplicaSpec};
use crate::json::items;
use crate::k8s::syntax::{is_dns_label, is_object_name};
use crate::workloads::adapter::{Restart, Workload};
use crate::workloads::template::push;
use crate::workloads::validate::{self, Checks, MAX_PODS, Problem};
use crate::workloads::{Options, pairing};

const MAIN_CONTAINER: &str = "tensorflow";

impl App {
    pub(super) fn read(workload: &Workload, options: &Options) -> Result<Self, Vec<Problem>> {
        let spec: FLAppSpec = validate::decode("spec", &workload.spec)?;
        check_spec(&spec)?;
        let in_use = spec.fl_replica_specs.iter().filter(|(_, replica)| replicas(replica) > 0);
        let types: Vec<_> = in_use.map(|(key, replica)| replica_type(key, replica)).collect();
        let mut peers = spec.peer_specs.clone();
        peers.retain(|role, _| *role != spec.role && types.iter().any(|kind| kind.is_paired));
        let app = Self {
            name: workload.name().to_owned(),
            namespace: workload.namespace().to_owned(),
            uid: workload.uid().to_owned(),
            status: workload.status(),
            types,
            peers,
            ingress: ingress(spec.ingress_spec.clone().unwrap_or_default(), options),
            may_pair: options.pairs_in(workload.namespace()),
            pairing_timeout: options.pairing_timeout,
            pairing_retries: options.pairing_retries,
            spec,
        };
        app.check_derived()?;
        Ok(app)
    }

    /// The names that the spec leads to, and the peers that it needs.
    fn check_derived(&self) -> Result<(), Vec<Problem>> {
        let mut checks = Checks::default();
        let last_id = |kind: &ReplicaType| self.id(&kind.role, kind.replicas - 1);
        if let Some(longest) = self.types.iter().map(last_id).max_by_key(String::len) {
            checks.service_name("metadata.name", &longest);
        }
        if let Some(kind) = self.paired_types().next() {
            let (has_peer, needed) = match self.is_leader() {
                true => (!self.peers.is_empty(), "a follower"),
                false => (self.peers.contains_key(LEADER), LEADER),
            };
            checks.require(has_peer, "spec.peerSpecs", format_args!("needs {needed}, since {} is paired", kind.key));
            for (role, peer) in &self.peers {
                pairing::check_peer(&mut checks, &format!("spec.peerSpecs.{role}"), peer);
            }
            let suffix = &self.ingress.extra_host_suffix;
            let message = format_args!("{suffix:?} does not make a host name");
            checks.require(is_object_name(&format!("a{suffix}")), "spec.ingressSpec.extraHostSuffix", message);
            let (tls, auth) = (&self.ingress.secret_name, &self.ingress.client_auth_secret_name);
            for (field, name, most_parts) in [("secretName", tls, 1), ("clientAuthSecretName", auth, 2)] {
                let is_name = name.is_empty() || name.splitn(most_parts, '/').all(is_object_name);
                checks.require(
                    is_name,
                    format!("spec.ingressSpec.{field}"),
                    format_args!("{name:?} is not a Secret's name"),
                );
            }
        }
        self.check_pairs(&mut checks);
        checks.finish()
    }

    /// Running peers take no new ids, so a replica that is added after pairing would wait for ever.
    fn check_pairs(&self, checks: &mut Checks) {
        let statuses = &self.status.fl_replica_status;
        if !self.status.app_state.is_live() || statuses.values().all(|status| status.mapping.is_empty()) {
            return;
        }
        for kind in self.paired_types() {
            let has_peer = |id: &String| statuses.get(&kind.key).is_some_and(|one| one.mapping.contains_key(id));
            let (paired, replicas) = (self.ids(kind).filter(has_peer).count(), kind.replicas);
            checks.require(
                paired == replicas as usize,
                format!("spec.flReplicaSpecs.{}.replicas", kind.key),
                format_args!("an app pairs only once, and {paired} of these {replicas} were paired"),
            );
        }
    }
}

fn check_spec(spec: &FLAppSpec) -> Result<(), Vec<Problem>> {
    let mut checks = Checks::default();
    let is_follower = spec.role.strip_prefix("Follower").is_some_and(|rest| rest.bytes().all(|b| b.is_ascii_digit()));
    checks.require(
        spec.role == LEADER || is_follower,
        "spec.role",
        "must be Leader, Follower, or Follower and a number",
    );
    checks.at_least("spec.backoffLimit", spec.backoff_limit, 0);
    checks.at_least("spec.activeDeadlineSeconds", spec.active_deadline_seconds, 1);
    checks.at_least("spec.ttlSecondsAfterFinished", spec.ttl_seconds_after_finished, 0);

    let workers = spec.fl_replica_specs.get(WORKER).map_or(0, replicas);
    let why = "needs at least one Worker, since the workers complete the app; the default for an unpaired type is 0";
    checks.require(workers != 0, "spec.flReplicaSpecs.Worker.replicas", why);
    let total: i64 = spec.fl_replica_specs.values().map(|replica| i64::from(replicas(replica))).sum();
    checks.require(
        total <= MAX_PODS,
        "spec.flReplicaSpecs",
        format_args!("has {total} replicas, and {MAX_PODS} are allowed"),
    );

    let mut roles = BTreeSet::new();
    for (key, replica) in &spec.fl_replica_specs {
        let field = format!("spec.flReplicaSpecs.{key}");
        checks.at_least(&format!("{field}.replicas"), replica.replicas, 0);
        if replicas(replica) <= 0 {
            continue;
        }
        checks.require(
            is_dns_label(&key.to_lowercase()),
            &field,
            "a type may hold only letters, digits and inner hyphens",
        );
        checks.require(roles.insert(key.to_lowercase()), &field, "differs from another type only in case");
        checks.require(restart(replica).is_some(), format!("{field}.restartPolicy"), Restart::CHOICES);
        checks
            .template(&format!("{field}.template"), &replica.template.clone().map_or(json!({}), |template| template.0));
        if let Some(resources) = &replica.chief_resources {
            checks.resources(&format!("{field}.chiefResources"), resources);
        }
    }
    checks.finish()
}

fn replicas(replica: &ReplicaSpec) -> i32 {
    replica.replicas.unwrap_or(replica.pair.unwrap_or(false).into())
}

fn restart(replica: &ReplicaSpec) -> Option<Restart> {
    Restart::named(replica.restart_policy.as_deref(), Restart::OnFailure)
}

fn replica_type(key: &str, replica: &ReplicaSpec) -> ReplicaType {
    let mut template = replica.template.clone().unwrap_or_default().0;
    let containers = &mut template["spec"]["containers"];
    let main = items(containers).iter().position(|container| container["name"] == MAIN_CONTAINER).unwrap_or(0);
    let ports = &mut containers[main]["ports"];
    if !items(ports).iter().any(|port| port["name"] == PORT_NAME) {
        push(ports, json!({"name": PORT_NAME, "containerPort": DEFAULT_PORT}));
    }
    ReplicaType {
        key: key.to_owned(),
        role: key.to_lowercase(),
        is_paired: replica.pair.unwrap_or(false),
        replicas: replicas(replica).unsigned_abs(),
        restart: restart(replica).expect("the policy was checked"),
        template,
        main,
        chief_resources: replica.chief_resources.clone(),
    }
}

fn ingress(mut spec: IngressSpec, options: &Options) -> IngressSpec {
    for (field, flag) in [
        (&mut spec.extra_host_suffix, options.flapp_ingress_host_suffix.as_ref()),
        (&mut spec.secret_name, options.flapp_ingress_secret.as_ref()),
        (&mut spec.client_auth_secret_name, options.flapp_ingress_client_auth_secret.as_ref()),
        (&mut spec.ingress_class_name, Some(&options.flapp_ingress_class)),
    ] {
        if field.is_empty() {
            *field = flag.cloned().unwrap_or_default();
        }
    }
    if !options.flapp_ingress_client_auth {
        spec.client_auth_secret_name.clear();
    }
    spec
}
