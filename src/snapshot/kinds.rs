//! The kinds that a snapshot holds, and the fields that it keeps of each.
//!
//! Whatever is not listed is left out, so environment values, commands, images, the names of volumes and other
//! projects' annotations never reach a file.

use serde_json::{Map, Value};

use crate::api::names;
use crate::cluster::decode::{self, Key};

#[derive(Debug, PartialEq)]
pub struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
    /// Without all of them, the core would give wrong answers and not merely less exact ones.
    pub essential: bool,
    /// Paths with dots, separated by spaces. A path goes through lists.
    fields: &'static str,
}

const METADATA: &str = "metadata.name metadata.namespace metadata.uid metadata.generation metadata.creationTimestamp \
    metadata.deletionTimestamp metadata.labels metadata.ownerReferences";

const POD_FIELDS: &str = "spec.affinity spec.nodeName spec.nodeSelector spec.overhead spec.preemptionPolicy \
    spec.priority spec.priorityClassName spec.resources spec.schedulerName spec.schedulingGates spec.schedulingGroup \
    spec.tolerations spec.topologySpreadConstraints spec.workloadRef spec.terminationGracePeriodSeconds \
    spec.containers.name spec.containers.ports spec.containers.resources \
    spec.initContainers.name spec.initContainers.ports spec.initContainers.resources spec.initContainers.restartPolicy \
    status.phase status.nominatedNodeName status.conditions \
    status.containerStatuses.name status.containerStatuses.resources status.containerStatuses.allocatedResources \
    status.initContainerStatuses.name status.initContainerStatuses.resources \
    status.initContainerStatuses.allocatedResources";

const WORKLOAD_FIELDS: &str = "spec.replicas spec.parallelism spec.completions spec.podManagementPolicy spec.suspend \
    spec.activeDeadlineSeconds";

/// Annotations that the decoders read beside Muster's own and those that name a gang.
const ANNOTATIONS: [&str; 4] = [
    "gang.scheduling.koordinator.sh/min-available",
    "gang.scheduling.koordinator.sh/groups",
    "kueue.x-k8s.io/queue-name",
    "volcano.sh/task-spec",
];

pub static NODE: Kind =
    Kind::new("v1", "Node", "nodes", "spec.unschedulable spec.taints status.allocatable").global().essential();
pub static NAMESPACE: Kind = Kind::new("v1", "Namespace", "namespaces", "").global();
pub static PRIORITY_CLASS: Kind =
    Kind::new("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", "value preemptionPolicy globalDefault")
        .global()
        .essential();
pub static RUNTIME_CLASS: Kind =
    Kind::new("node.k8s.io/v1", "RuntimeClass", "runtimeclasses", "overhead scheduling").global();
pub static QUEUE: Kind = Kind::new("muster.dev/v1alpha1", "Queue", "queues", "spec status").global().essential();
pub static BUDGET: Kind = Kind::new(
    "policy/v1",
    "PodDisruptionBudget",
    "poddisruptionbudgets",
    "spec.selector status.disruptionsAllowed status.observedGeneration",
);
pub static LIMIT_RANGE: Kind = Kind::new("v1", "LimitRange", "limitranges", "spec.limits");
pub static QUOTA: Kind = Kind::new("v1", "ResourceQuota", "resourcequotas", "spec status");
pub static JOB: Kind = Kind::new("batch/v1", "Job", "jobs", WORKLOAD_FIELDS);
pub static STATEFUL_SET: Kind = Kind::new("apps/v1", "StatefulSet", "statefulsets", WORKLOAD_FIELDS);
pub static REPLICA_SET: Kind = Kind::new("apps/v1", "ReplicaSet", "replicasets", WORKLOAD_FIELDS);
pub static DEPLOYMENT: Kind = Kind::new("apps/v1", "Deployment", "deployments", WORKLOAD_FIELDS);
pub static POD_GROUP: Kind = Kind::group("batch.scheduler.tencent.com/v1").essential();
static COSCHEDULING: Kind = Kind::group("scheduling.x-k8s.io/v1alpha1");
static EARLY_COSCHEDULING: Kind = Kind::group("scheduling.sigs.k8s.io/v1alpha1");
static VOLCANO: Kind = Kind::group("scheduling.volcano.sh/v1beta1");
pub static POD: Kind = Kind::new("v1", "Pod", "pods", POD_FIELDS).essential();

pub static ALL: [&Kind; 17] = [
    &NODE,
    &NAMESPACE,
    &PRIORITY_CLASS,
    &RUNTIME_CLASS,
    &QUEUE,
    &BUDGET,
    &LIMIT_RANGE,
    &QUOTA,
    &JOB,
    &STATEFUL_SET,
    &REPLICA_SET,
    &DEPLOYMENT,
    &POD_GROUP,
    &COSCHEDULING,
    &EARLY_COSCHEDULING,
    &VOLCANO,
    &POD,
];

impl Kind {
    const fn new(api_version: &'static str, kind: &'static str, plural: &'static str, fields: &'static str) -> Self {
        Self { api_version, kind, plural, namespaced: true, essential: false, fields }
    }

    const fn group(api_version: &'static str) -> Self {
        Self::new(api_version, "PodGroup", "podgroups", "spec status")
    }

    const fn global(self) -> Self {
        Self { namespaced: false, ..self }
    }

    const fn essential(self) -> Self {
        Self { essential: true, ..self }
    }

    pub fn of(object: &Value) -> Option<&'static Self> {
        ALL.into_iter().find(|kind| object["kind"] == kind.kind && object["apiVersion"] == kind.api_version)
    }

    /// Empty for the core group.
    pub fn api_group(&self) -> &'static str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// As `kubectl auth can-i` takes it.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.api_group()).trim_end_matches('.').to_owned()
    }

    pub fn collection(&self, namespace: Option<&str>) -> String {
        let root = if self.api_group().is_empty() { "api" } else { "apis" };
        let scope = namespace.filter(|_| self.namespaced).map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{scope}/{}", self.api_version, self.plural)
    }

    pub(super) fn strip(&self, object: &Value) -> Value {
        let paths: Vec<&str> = METADATA.split_whitespace().chain(self.fields.split_whitespace()).collect();
        let mut kept = keep(object, &paths);
        kept["apiVersion"] = self.api_version.into();
        kept["kind"] = self.kind.into();
        for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
            if is_read(key) {
                kept["metadata"]["annotations"][key] = value.clone();
            }
        }
        if let Some(Value::Array(conditions)) = kept.pointer_mut("/status/conditions").filter(|_| *self == POD) {
            conditions.retain(|it| it["type"] == "PodScheduled" || it["type"] == "DisruptionTarget");
        }
        kept
    }
}

fn is_read(annotation: &str) -> bool {
    let names_a_gang = |key| matches!(key, Key::Annotation(key) if key == annotation);
    annotation.starts_with("muster.dev/") && annotation != names::RECORD
        || ANNOTATIONS.contains(&annotation)
        || decode::OWN_KEYS.into_iter().chain(decode::foreign_keys()).any(names_a_gang)
}

fn keep(value: &Value, paths: &[&str]) -> Value {
    let fields = match value {
        Value::Array(items) => return items.iter().map(|item| keep(item, paths)).collect(),
        Value::Object(fields) => fields,
        _ => return Value::Null,
    };
    let mut kept = Map::new();
    for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
        let below: Vec<&str> = paths.iter().filter_map(|path| path.strip_prefix(key)?.strip_prefix('.')).collect();
        if paths.contains(&key.as_str()) {
            kept.insert(key.clone(), field.clone());
        } else if !below.is_empty() {
            kept.insert(key.clone(), keep(field, &below));
        }
    }
    kept.into()
}
