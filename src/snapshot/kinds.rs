//! The kinds that a snapshot holds, and the fields that it keeps of each.
//!
//! Whatever is not listed is left out, so environment values, commands, the settings of volumes and other
//! projects' annotations never reach a file. An image and a volume's handle are replaced by their hashes.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::api::owners::{CRON_JOB, JOB, OWNER_KINDS, OperatorKind, OwnerKind, TRAINING_RUNTIMES, operator_kinds};
use crate::api::resources::{DAILY_USAGE, FLAVOR, GANG_RUN, NODE_BOOKING, POD_GROUP, QUEUE};
use crate::api::{autoscalers, names, pod_failure};
use crate::decode::{self, CLAIM_KINDS, DIALECTS, Key, POD_CLAIM_FIELDS, POD_FIELDS};
use crate::json::{self, text};
use crate::k8s::{Resource, conditions};
use crate::owners;
use crate::scheduling::model::ClaimKind;

const METADATA: &str = "metadata.name metadata.namespace metadata.uid metadata.generation metadata.creationTimestamp \
    metadata.deletionTimestamp metadata.labels metadata.ownerReferences";

/// Beside each kind's `size_field`.
const OWNER_FIELDS: &str = "spec.completions spec.podManagementPolicy spec.suspend spec.activeDeadlineSeconds \
    status.failedIndexes status.conditions.type status.conditions.status status.conditions.reason";

/// For a workload that Muster runs. Only some commands read those, and no file holds them.
const WORKLOAD_FIELDS: &str = "spec.suspend spec.runPolicy.suspend";

/// What `explain` needs to say why a bound pod does not run. The kubelet's messages name images and commands.
const CONTAINER_FIELDS: &str = "status.containerStatuses.state.waiting.reason \
    status.containerStatuses.lastState.terminated.exitCode status.containerStatuses.lastState.terminated.reason \
    status.initContainerStatuses.state.waiting.reason status.initContainerStatuses.state.running.startedAt \
    status.initContainerStatuses.state.terminated.exitCode status.initContainerStatuses.state.terminated.reason \
    status.initContainerStatuses.state.terminated.finishedAt \
    status.initContainerStatuses.lastState.terminated.exitCode status.initContainerStatuses.lastState.terminated.reason";

/// Annotations that the decoders read beside Muster's own and those that name a gang.
const ANNOTATIONS: [&str; 9] = [
    names::VOLCANO_QUEUE,
    names::BIND_COMPLETED,
    names::SELECTED_NODE,
    names::BETA_STORAGE_CLASS,
    names::EXTENDED_RESOURCE_CLAIM,
    "gang.scheduling.koordinator.sh/min-available",
    "gang.scheduling.koordinator.sh/groups",
    "kueue.x-k8s.io/queue-name",
    "volcano.sh/task-spec",
];

/// Starts a volume's handle once it has been hashed.
const HASHED: &str = "sha256:";

/// Without all of these, the core would give wrong answers and not merely less exact ones.
pub(super) const ESSENTIAL: [Resource; 5] = [Resource::NODE, Resource::PRIORITY_CLASS, QUEUE, POD_GROUP, Resource::POD];

/// What is kept of runs that have ended, in the order in which a run passes through them.
pub(crate) const RECORDS: [Resource; 2] = [GANG_RUN, DAILY_USAGE];

/// Each kind and its fields, in the order of a file. The fields are paths with dots, separated by spaces, and a path
/// goes through lists.
static FIELDS: LazyLock<Vec<(Resource, &str)>> = LazyLock::new(|| {
    let mut kinds = vec![
        (Resource::NODE, "spec.unschedulable spec.taints status.allocatable"),
        (Resource::NAMESPACE, ""),
        (Resource::PRIORITY_CLASS, "value preemptionPolicy globalDefault"),
        (Resource::RUNTIME_CLASS, "overhead scheduling"),
        (QUEUE, "spec status"),
        (FLAVOR, "spec"),
        (CRON_JOB, ""),
        (Resource::DISRUPTION_BUDGET, "spec.selector status.disruptionsAllowed status.observedGeneration"),
        (NODE_BOOKING, "spec"),
        (autoscalers::PROVISIONING_REQUEST, "spec.provisioningClassName spec.podSets status.conditions"),
        (Resource::LIMIT_RANGE, "spec.limits"),
        (Resource::QUOTA, "spec status"),
    ];
    kinds.extend(CLAIM_KINDS.map(|(kind, resource)| (resource, decode::claim_fields(kind))));
    kinds.extend(OWNER_KINDS.iter().map(|owner| (owner.resource, OWNER_FIELDS)));
    kinds.extend(DIALECTS.iter().map(|dialect| (dialect.resource, "spec status")));
    kinds.extend(decode::REFERENT_KINDS.iter().map(|kind| (kind.resource, "spec")));
    kinds.push((Resource::POD, POD_FIELDS));
    kinds.extend(RECORDS.map(|resource| (resource, "spec")));
    kinds
});

pub(crate) fn all() -> impl Iterator<Item = Resource> {
    // Further kinds may be configured after this iterator is made.
    let of_operators = std::iter::once(()).flat_map(|()| operator_kinds()).map(|kind| kind.resource);
    FIELDS.iter().map(|(resource, _)| *resource).chain(of_operators).chain(TRAINING_RUNTIMES)
}

/// Whether it is a kind of another project's operator. `owners` says what is kept of it.
pub(crate) fn is_operators(resource: Resource) -> bool {
    OperatorKind::of(resource).is_some() || TRAINING_RUNTIMES.contains(&resource)
}

/// The kinds that say how the cluster is now.
pub(crate) fn present() -> impl Iterator<Item = Resource> {
    all().filter(|resource| !RECORDS.contains(resource))
}

/// Those, and the runs from which the core learns.
pub(crate) fn for_the_core() -> impl Iterator<Item = Resource> {
    present().chain([GANG_RUN])
}

/// The object's kind, if a snapshot holds that kind.
pub fn of(object: &Value) -> Option<Resource> {
    let version = match text(&object["apiVersion"]) {
        // Kubernetes 1.37 serves the same objects under both.
        "scheduling.k8s.io/v1alpha3" => crate::api::resources::NATIVE_POD_GROUP.api_version,
        version => version,
    };
    let group = version.split_once('/').map(|(group, _)| group);
    // Resource claims and their templates are read in every version of their group.
    let is_resource_claim =
        |it| matches!(claim_kind(it), Some(ClaimKind::ResourceClaim | ClaimKind::ResourceClaimTemplate));
    let is_read = |it: &Resource| version == it.api_version || is_resource_claim(*it) && group == Some(it.group());
    all().find(|resource| object["kind"] == resource.kind && is_read(resource))
}

pub(super) fn claim_kind(resource: Resource) -> Option<ClaimKind> {
    CLAIM_KINDS.iter().find(|(_, known)| *known == resource).map(|(kind, _)| *kind)
}

/// The object with only the fields that a snapshot keeps.
pub(super) fn strip(resource: Resource, object: &Value) -> Value {
    let fields = FIELDS.iter().find(|(known, _)| *known == resource).map_or(WORKLOAD_FIELDS, |(_, fields)| fields);
    let is_pod = resource == Resource::POD;
    let size = OwnerKind::of(resource).map(|owner| format!("spec.{}", owner.size_field)).unwrap_or_default();
    let of_pod = [POD_CLAIM_FIELDS, CONTAINER_FIELDS].into_iter().filter(|_| is_pod);
    let paths: Vec<&str> =
        [METADATA, fields, &size].into_iter().chain(of_pod).flat_map(str::split_whitespace).collect();
    let mut kept = keep(object, &paths);
    if is_operators(resource) {
        json_patch::merge(&mut kept, &owners::kept(resource, object, keep));
    }
    if let Some(Value::Array(volumes)) = kept.pointer_mut("/spec/volumes").filter(|_| is_pod) {
        volumes.retain(|volume| volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object());
        // Only an ephemeral volume's claim is named after it.
        let named = volumes.iter_mut().filter_map(Value::as_object_mut).filter(|it| !it.contains_key("ephemeral"));
        named.for_each(|volume| drop(volume.remove("name")));
    }
    if let Some(Value::Array(containers)) = kept.pointer_mut("/spec/containers").filter(|_| is_pod) {
        for image in containers.iter_mut().filter_map(|container| container.get_mut("image")) {
            *image = decode::hidden_image(text(image)).into();
        }
    }
    if let Some(Value::String(handle)) = kept.pointer_mut("/spec/csi/volumeHandle")
        && !handle.starts_with(HASHED)
    {
        *handle = format!("{HASHED}{}", hex::encode(&Sha256::digest(&handle)[..16]));
    }
    let later = kept.pointer_mut("/spec/laterMembers").and_then(Value::as_array_mut).into_iter().flatten();
    for template in later.filter_map(|entry| entry.get_mut("template")).filter(|template| template.is_object()) {
        *template = strip(Resource::POD, template);
        ["apiVersion", "kind"].iter().for_each(|key| json::remove(template, key));
    }
    kept["apiVersion"] = resource.api_version.into();
    kept["kind"] = resource.kind.into();
    for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
        if is_read(key) {
            kept["metadata"]["annotations"][key] = value.clone();
        }
    }
    if resource == JOB {
        keep_gang_of_template(object, &mut kept);
    }
    if let Some(status) = kept.get_mut("status").filter(|_| is_pod) {
        strip_pod_status(status);
    }
    kept
}

/// It is all that ties a Job without pods to its gang.
fn keep_gang_of_template(job: &Value, kept: &mut Value) {
    for key in decode::OWN_KEYS.into_iter().chain(decode::foreign_keys()) {
        let (map, key) = match key {
            Key::Label(key) => ("labels", key),
            Key::Annotation(key) => ("annotations", key),
        };
        if let Some(value) = job["spec"]["template"]["metadata"][map].get(key) {
            kept["spec"]["template"]["metadata"][map][key] = value.clone();
        }
    }
}

fn strip_pod_status(status: &mut Value) {
    let is_unreachable = is_unreachable(status);
    if let Some(Value::Array(conditions)) = status.get_mut("conditions") {
        conditions.retain_mut(|it| match text(&it["type"]) {
            "PodScheduled" | "DisruptionTarget" | "PodResizePending" => true,
            "Ready" | "ContainersReady" if is_unreachable => {
                *it = json!({"type": it["type"], "status": it["status"]});
                true
            }
            _ => false,
        });
    }
    for list in ["containerStatuses", "initContainerStatuses"] {
        let containers = status.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        // Where a kubelet has no word for an error, the reason is the runtime's whole message.
        for waiting in containers.filter_map(|container| container.pointer_mut("/state/waiting")) {
            if !text(&waiting["reason"]).chars().all(|it| it.is_ascii_alphanumeric()) {
                waiting["reason"] = "Unknown".into();
            }
        }
    }
}

/// Whether a pod's status says that its node has stopped reporting.
pub(crate) fn is_unreachable(status: &Value) -> bool {
    conditions::find(status, "Ready")["status"] == "False"
        && serde_json::from_value(json!({"conditions": status["conditions"]}))
            .is_ok_and(|status| pod_failure::is_unreachable(&status))
}

fn is_read(annotation: &str) -> bool {
    let names_a_gang = |key| matches!(key, Key::Annotation(key) if key == annotation);
    annotation.starts_with("muster.dev/") && annotation != names::RECORD
        || ANNOTATIONS.contains(&annotation)
        || [autoscalers::CONSUME_REQUEST, autoscalers::OLD_CONSUME_REQUEST].contains(&annotation)
        || decode::SETTINGS.contains(&annotation)
        || owners::ANNOTATIONS.contains(&annotation)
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
