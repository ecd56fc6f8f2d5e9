//! Checks what the two kinds share, and applies its defaults.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{CHIEF, Dialect, FIRST_WORKER, Framework, Job, MASTER, ReplicaType, status};
use crate::api::kubeflow::{ReplicaSpec, RunPolicy};
use crate::json::{items, non_empty};
use crate::k8s::syntax::{is_dns_label, is_label_value, is_object_name};
use crate::workloads::adapter::{Clean, Restart, Workload};
use crate::workloads::template::push;
use crate::workloads::validate::{Checks, MAX_PODS, Problem};

const OPERATOR: &str = "kubeflow.org/training-operator";
const MULTI_KUEUE: &str = "kueue.x-k8s.io/multikueue";

fn manager(spec: &Value) -> &str {
    non_empty(&spec["runPolicy"]["managedBy"]).unwrap_or(OPERATOR)
}

pub fn is_managed_elsewhere(workload: &Workload) -> bool {
    manager(&workload.spec) != OPERATOR
}

pub fn is_suspended(workload: &Workload) -> bool {
    workload.spec["runPolicy"]["suspend"] == true && status::outcome(&workload.status()).is_none()
}

impl Job {
    /// `checks` has what the kind found wrong with its own fields.
    pub(super) fn read(
        workload: &Workload,
        dialect: &'static Dialect,
        framework: impl Framework + 'static,
        specs: &BTreeMap<String, ReplicaSpec>,
        policy: Option<RunPolicy>,
        mut checks: Checks,
    ) -> Result<Self, Vec<Problem>> {
        let policy = policy.unwrap_or_default();
        check_replicas(&mut checks, dialect, specs);
        check_policy(&mut checks, &policy, &workload.spec);
        let in_use = || specs.iter().filter(|(_, spec)| replicas(spec) > 0);
        let last_host =
            |(key, spec): (&String, _)| format!("{}-{}-{}", workload.name(), key.to_lowercase(), replicas(spec) - 1);
        let named_well = in_use().filter(|(key, _)| is_dns_label(&key.to_lowercase()));
        if let Some(longest) = named_well.map(last_host).max_by_key(String::len) {
            checks.service_name("metadata.name", &longest);
        }
        checks.finish()?;
        let mut types: Vec<_> = in_use().map(|(key, spec)| replica_type(dialect, key, spec)).collect();
        types.sort_by_key(|kind| dialect.types.iter().position(|known| *known == kind.key).unwrap_or(usize::MAX));
        Ok(Self {
            dialect,
            framework: Box::new(framework),
            name: workload.name().to_owned(),
            namespace: workload.namespace().to_owned(),
            types,
            scheduling: policy.scheduling_policy.clone().unwrap_or_default(),
            policy,
            status: workload.status(),
            warnings: Vec::new(),
            objections: Vec::new(),
        })
    }
}

pub fn replicas(spec: &ReplicaSpec) -> i32 {
    spec.replicas.unwrap_or(1)
}

fn restart(dialect: &Dialect, spec: &ReplicaSpec) -> Option<Restart> {
    Restart::named(spec.restart_policy.as_deref(), dialect.restart)
}

pub fn clean(policy: &RunPolicy) -> Option<Clean> {
    match policy.clean_pod_policy.as_deref().unwrap_or_default() {
        "" | "None" => Some(Clean::None),
        "Running" => Some(Clean::Unfinished),
        "All" => Some(Clean::All),
        _ => None,
    }
}

fn check_replicas(checks: &mut Checks, dialect: &Dialect, specs: &BTreeMap<String, ReplicaSpec>) {
    let all = format!("spec.{}", dialect.replicas_field);
    let total: i64 = specs.values().map(|spec| i64::from(replicas(spec).max(0))).sum();
    checks.require(total > 0, &all, "needs at least one replica");
    checks.require(total <= MAX_PODS, &all, format_args!("has {total} replicas, and {MAX_PODS} are allowed"));
    let mut names = BTreeSet::new();
    for (key, spec) in specs {
        let (field, name) = (format!("{all}.{key}"), key.to_lowercase());
        checks.require(is_dns_label(&name), &field, "a type may hold only letters, digits and inner hyphens");
        checks.require(name != FIRST_WORKER, &field, "this name is kept for the first Worker");
        checks.require(names.insert(name), &field, "differs from another type only in case");
        checks.at_least(&format!("{field}.replicas"), spec.replicas, 0);
        checks.require(restart(dialect, spec).is_some(), format!("{field}.restartPolicy"), Restart::CHOICES);
        let template = spec.template.clone().map_or(json!({}), |template| template.0);
        checks.template(&format!("{field}.template"), &template);
        let containers = items(&template["spec"]["containers"]);
        checks.require(
            containers.is_empty() || containers.iter().any(|container| container["name"] == dialect.container),
            format!("{field}.template.spec.containers"),
            format_args!("needs a container named {}", dialect.container),
        );
    }
}

fn check_policy(checks: &mut Checks, policy: &RunPolicy, spec: &Value) {
    let field = |name: &str| format!("spec.runPolicy.{name}");
    checks.require(clean(policy).is_some(), field("cleanPodPolicy"), "must be None, Running or All");
    checks.at_least(&field("ttlSecondsAfterFinished"), policy.ttl_seconds_after_finished, 0);
    checks.at_least(&field("activeDeadlineSeconds"), policy.active_deadline_seconds, 1);
    checks.at_least(&field("backoffLimit"), policy.backoff_limit, 0);
    let is_known = [OPERATOR, MULTI_KUEUE].contains(&manager(spec));
    checks.require(is_known, field("managedBy"), format_args!("must be {OPERATOR} or {MULTI_KUEUE}"));

    let Some(scheduling) = &policy.scheduling_policy else { return };
    let field = |name: &str| format!("spec.runPolicy.schedulingPolicy.{name}");
    checks.at_least(&field("minAvailable"), scheduling.min_available, 0);
    checks.at_least(&field("scheduleTimeoutSeconds"), scheduling.schedule_timeout_seconds, 0);
    checks.quantities(&field("minResources"), &scheduling.min_resources);
    let (queue, class) = (&scheduling.queue, &scheduling.priority_class);
    let is_queue = queue.is_empty() || is_label_value(queue);
    checks.require(is_queue, field("queue"), format_args!("{queue:?} is not the name of a Queue"));
    let is_class = class.is_empty() || is_object_name(class);
    checks.require(is_class, field("priorityClass"), format_args!("{class:?} is not the name of a PriorityClass"));
}

pub fn check_change(job: &Job, old: &Workload) -> Vec<Problem> {
    let mut checks = Checks::default();
    let managed_by = job.policy.managed_by.as_deref().filter(|name| !name.is_empty()).unwrap_or(OPERATOR);
    checks.require(managed_by == manager(&old.spec), "spec.runPolicy.managedBy", "cannot change");
    let was_suspended = old.spec["runPolicy"]["suspend"] == true;
    if !was_suspended && !job.policy.suspend {
        let queue = non_empty(&old.spec["runPolicy"]["schedulingPolicy"]["queue"]).unwrap_or_default();
        let field = "spec.runPolicy.schedulingPolicy.queue";
        checks.require(queue == job.scheduling.queue, field, "the queue cannot change unless the job is suspended");
        let mut before = old.spec[job.dialect.replicas_field].as_object().into_iter().flatten();
        let is_master = |key: &str| [MASTER, CHIEF].iter().any(|known| known.eq_ignore_ascii_case(key));
        let had_master = before.any(|(key, spec)| is_master(key) && spec["replicas"] != 0);
        let why = "cannot gain or lose its master unless the job is suspended";
        checks.require(had_master == job.master().is_some(), format!("spec.{}", job.dialect.replicas_field), why);
        job.framework.check_change(job, old, &mut checks);
    }
    checks.finish().err().unwrap_or_default()
}

fn replica_type(dialect: &Dialect, key: &str, spec: &ReplicaSpec) -> ReplicaType {
    let mut template = spec.template.clone().unwrap_or_default().0;
    let containers = &mut template["spec"]["containers"];
    let main = items(containers).iter().position(|container| container["name"] == dialect.container);
    let main = main.expect("the main container was checked");
    let ports = &mut containers[main]["ports"];
    let written = items(ports).iter().find(|port| port["name"] == dialect.port_name);
    let port = written.map(|port| port["containerPort"].as_i64().unwrap_or_default());
    if port.is_none() {
        push(ports, json!({"name": dialect.port_name, "containerPort": dialect.port}));
    }
    ReplicaType {
        key: dialect.types.iter().copied().find(|known| known.eq_ignore_ascii_case(key)).unwrap_or(key).to_owned(),
        name: key.to_lowercase(),
        replicas: replicas(spec).unsigned_abs(),
        restart: restart(dialect, spec).expect("the policy was checked"),
        template,
        main,
        port: port.unwrap_or(dialect.port.into()),
    }
}
