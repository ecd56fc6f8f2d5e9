//! Which requests each webhook is sent. The API server judges the conditions, so nothing else ever waits for Muster.

use serde_json::{Value, json};

use super::pods::DEFAULT_SCHEDULER;
use super::{derived, marks, user, warnings};
use crate::api::names;
use crate::api::owners::{CRON_JOB, JOB, OWNER_KINDS, operator_kinds};
use crate::api::resources::{FLAVOR, NODE_BOOKING, POD_GROUP, QUEUE};
use crate::decode::{Key, NATIVE_FIELDS, OWN_KEYS, foreign_keys};
use crate::k8s::Resource;
use crate::workloads::adapter::WorkloadKind;

/// How every webhook's name ends.
pub const DOMAIN: &str = ".webhooks.muster.dev";

pub const SCHEDULER_PATH: &str = "/scheduler";
pub const DERIVED_PATH: &str = "/derived";
pub const GATE_PATH: &str = "/gate";
pub const USER_PATH: &str = "/user";
pub const VALIDATE_PATH: &str = "/validate";
pub const WARN_PATH: &str = "/warn";
pub const MARKS_PATH: &str = "/marks";

pub struct Hook {
    pub name: &'static str,
    pub path: &'static str,
    pub rules: Vec<Value>,
    /// In CEL.
    pub condition: String,
    pub fails_closed: bool,
}

/// In the order that they are called, so the later ones see the scheduler that was set.
pub fn mutating(kinds: &[&WorkloadKind], schedulers: &[String]) -> Vec<Hook> {
    let (ours, own_keys) = (json!(schedulers), declares("object", OWN_KEYS));
    // The workload engine has already seen to its own pods.
    let open = format!("!has(object.spec.nodeName) && !{}", declares("object", [Key::Label(names::WORKLOAD_KIND)]));
    let pods = || vec![rule(Resource::POD, &["CREATE"])];
    let scheduler = Hook {
        name: "pod-scheduler",
        path: SCHEDULER_PATH,
        rules: pods(),
        condition: format!("object.spec.schedulerName == '{DEFAULT_SCHEDULER}' && {open} && {own_keys}"),
        fails_closed: true,
    };
    // The pods of a workload that declares a gang carry no sign of it, so its template is changed. That restarts the
    // pods, so an update is changed only if it would lose our scheduler, or if it adds a declaration.
    let fixed = OWNER_KINDS.iter().filter(|owner| owner.has_fixed_template);
    let template_can_change: String =
        fixed.map(|owner| format!("request.resource.resource != '{}' && ", owner.resource.plural)).collect();
    let workload_scheduler = Hook {
        name: "workload-scheduler",
        path: SCHEDULER_PATH,
        rules: workload_rules(),
        condition: format!(
            "object.spec.template.spec.schedulerName == '{DEFAULT_SCHEDULER}' && {own_keys} && \
             (request.operation == 'CREATE' || oldObject.spec.template.spec.schedulerName == {first} || \
             {template_can_change}!{declared_before})",
            first = ours[0],
            declared_before = declares("oldObject", OWN_KEYS),
        ),
        fails_closed: true,
    };
    let derived_pod = Hook {
        name: "derived-pod",
        path: DERIVED_PATH,
        rules: pods(),
        condition: format!(
            "object.spec.schedulerName == '{DEFAULT_SCHEDULER}' && {open} && {}",
            derived::pod_condition()
        ),
        fails_closed: false,
    };
    let job = |name, condition: String, fails_closed| Hook {
        name,
        path: DERIVED_PATH,
        rules: vec![rule(JOB, &["CREATE"])],
        condition: format!("object.spec.template.spec.schedulerName == '{DEFAULT_SCHEDULER}' && {condition}"),
        fails_closed,
    };
    let [asks, may_be] = derived::job_conditions();
    let (gang_job, derived_job) = (job("gang-job", asks, true), job("derived-job", may_be, false));
    let gate = Hook {
        name: "gate",
        path: GATE_PATH,
        rules: pods(),
        condition: format!(
            "{open} && ({own_keys} || object.spec.schedulerName in {ours} && ({} || {} || {}))",
            declares("object", foreign_keys()),
            NATIVE_FIELDS.map(|field| format!("has(object.spec.{field})")).join(" || "),
            derived::gate_condition(),
        ),
        fails_closed: false,
    };
    let attached = schedulers.iter().any(|name| name == DEFAULT_SCHEDULER);
    let first = if attached {
        vec![gate]
    } else {
        vec![scheduler, workload_scheduler, derived_pod, gang_job, derived_job, gate]
    };
    first.into_iter().chain(user_hooks(kinds, schedulers)).collect()
}

/// Only a request that names a user itself has to wait for Muster. That hook comes first, or it would see the other's.
fn user_hooks(kinds: &[&WorkloadKind], schedulers: &[String]) -> [Hook; 2] {
    let custom =
        kinds.iter().map(|kind| kind.resource).chain([POD_GROUP]).chain(operator_kinds().map(|kind| kind.resource));
    let mut rules: Vec<Value> = user::built_in_kinds().chain(custom).map(|kind| rule(kind, WRITES)).collect();
    // A write to the status of a built-in kind can change its annotations too.
    rules.extend(user::built_in_kinds().map(|kind| {
        let mut rule = rule(kind, &["UPDATE"]);
        rule["resources"][0] = format!("{}/status", kind.plural).into();
        rule
    }));
    let [written, absent] = user::conditions(schedulers);
    [
        Hook { name: "written-user", path: USER_PATH, rules: rules.clone(), condition: written, fails_closed: true },
        Hook { name: "user", path: USER_PATH, rules, condition: absent, fails_closed: false },
    ]
}

pub fn validating(kinds: &[&WorkloadKind], schedulers: &[String]) -> Vec<Hook> {
    let resources = kinds.iter().map(|kind| kind.resource).chain([POD_GROUP, QUEUE, FLAVOR, NODE_BOOKING]);
    let own_kinds = Hook {
        name: "validation",
        path: VALIDATE_PATH,
        rules: resources.map(|resource| rule(resource, WRITES)).collect(),
        // Nothing stands in the way of removing a finalizer, nor of the engine, whose groups mirror checked workloads.
        condition: format!(
            "!has(object.metadata.deletionTimestamp) && !(request.resource.resource == 'podgroups' && {})",
            declares("object", [Key::Label(names::WORKLOAD_KIND)])
        ),
        fails_closed: false,
    };
    let declarations = Hook {
        name: "declarations",
        path: VALIDATE_PATH,
        rules: workload_rules(),
        condition: format!(
            "{} || has(object.spec.template.metadata) && {}",
            declares("object", OWN_KEYS),
            declares("object.spec.template", OWN_KEYS)
        ),
        fails_closed: false,
    };
    // A write to a pod's status can change its annotations too.
    let status = Resource { plural: "pods/status", ..Resource::POD };
    let marks = Hook {
        name: "marks",
        path: MARKS_PATH,
        rules: vec![rule(Resource::POD, WRITES), rule(status, &["UPDATE"])],
        condition: marks::condition(schedulers),
        fails_closed: true,
    };
    let others = kinds.iter().map(|kind| kind.resource).chain([POD_GROUP, CRON_JOB, Resource::NAMESPACE]);
    let others = others.chain(operator_kinds().map(|kind| kind.resource));
    let rules = others.map(|resource| rule(resource, WRITES)).chain([rule(Resource::POD, &["CREATE"])]);
    let settings = Hook {
        name: "settings",
        path: WARN_PATH,
        rules: rules.chain(workload_rules()).collect(),
        condition: warnings::condition(schedulers),
        fails_closed: false,
    };
    vec![own_kinds, declarations, settings, marks]
}

const WRITES: &[&str] = &["CREATE", "UPDATE"];

fn workload_rules() -> Vec<Value> {
    OWNER_KINDS.iter().filter(|owner| !owner.is_intermediate).map(|owner| rule(owner.resource, WRITES)).collect()
}

fn rule(resource: Resource, operations: &[&str]) -> Value {
    let (group, version) = (resource.group(), resource.version());
    json!({ "apiGroups": [group], "apiVersions": [version], "resources": [resource.plural], "operations": operations })
}

/// Whether `object` has a value for any of the keys.
pub fn declares(object: &str, keys: impl IntoIterator<Item = Key>) -> String {
    let has = |key: Key| {
        let (map, key) = match key {
            Key::Label(key) => (format!("{object}.metadata.labels"), key),
            Key::Annotation(key) => (format!("{object}.metadata.annotations"), key),
        };
        format!("has({map}) && '{key}' in {map} && {map}['{key}'] != ''")
    };
    format!("({})", keys.into_iter().map(has).collect::<Vec<_>>().join(" || "))
}
