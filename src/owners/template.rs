//! Pod templates: what of one matters to scheduling, and what operators add to it.

use serde_json::{Map, Value, json};

use super::fields::{Labels, entry, push};
use crate::decode::{Key, OWN_KEYS};
use crate::json::items;

const SPEC: [&str; 11] = [
    "affinity",
    "hostNetwork",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];
const CONTAINER: [&str; 4] = ["name", "ports", "resources", "restartPolicy"];

/// The template without its images, commands, environment and local volumes. It goes into PodGroups and snapshots,
/// which more people can read.
pub fn essentials(template: &Value) -> Value {
    let pick = |object: &Value, keys: &[&str]| -> Value {
        let present = keys.iter().filter(|key| !object[**key].is_null());
        present.map(|key| ((*key).to_owned(), object[*key].clone())).collect::<Map<_, _>>().into()
    };
    let spec = &template["spec"];
    let mut kept =
        json!({"metadata": pick(&template["metadata"], &["labels", "annotations"]), "spec": pick(spec, &SPEC)});
    kept["metadata"].get_mut("annotations").into_iter().for_each(keep_read_annotations);
    for list in ["containers", "initContainers"] {
        items(&spec[list]).iter().for_each(|it| push(&mut kept, &["spec", list], pick(it, &CONTAINER)));
    }
    let is_claim = |volume: &&Value| volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object();
    items(&spec["volumes"]).iter().filter(is_claim).for_each(|it| push(&mut kept, &["spec", "volumes"], it.clone()));
    without_nulls(&mut kept);
    kept
}

pub fn keep_read_annotations(annotations: &mut Value) {
    let is_own = |key: &str| OWN_KEYS.iter().any(|own| matches!(own, Key::Annotation(own) if *own == key));
    if let Some(annotations) = annotations.as_object_mut() {
        annotations
            .retain(|key, _| key.starts_with("muster.dev/") || is_own(key) || super::ANNOTATIONS.contains(&&**key));
    }
}

/// A PodGroup is written by a merge patch and pruned, so it would never be equal to a draft that has nulls.
fn without_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(without_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}

pub fn add_labels(template: &mut Value, labels: &Labels) {
    for (key, value) in labels {
        *entry(template, &["metadata", "labels", key]) = value.as_str().into();
    }
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn require(template: &mut Value, kind: &str, expressions: Value, topology: &str) {
    let term = json!({"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology});
    push(template, &["spec", "affinity", kind, "requiredDuringSchedulingIgnoredDuringExecution"], term);
}

/// As JobSet's and LeaderWorkerSet's webhooks do it: the pods with this label share a domain, and no others are there.
pub fn make_exclusive(template: &mut Value, key: &str, value: &str, topology: &str) {
    let test = |operator: &str| json!({"key": key, "operator": operator, "values": [value]});
    require(template, "podAffinity", json!([test("In")]), topology);
    require(template, "podAntiAffinity", json!([{"key": key, "operator": "Exists"}, test("NotIn")]), topology);
}
