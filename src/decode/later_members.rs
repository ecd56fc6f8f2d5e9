//! A PodGroup's `spec.laterMembers`, with each template as the pod that the API server would make of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::pod::RawPod;
use super::pod_limits;
use crate::api::duration;
use crate::api::layout;
use crate::api::limits::{LABELS, LATER_MEMBERS, LATER_SETS, LATER_TIMEOUT, NAME};
use crate::api::quantity::WrittenQuantity;
use crate::json::{self, items, non_empty, text};
use crate::k8s::syntax::{is_label_key, is_label_value};
use crate::scheduling::model::{Labels, LaterMembers, PodInfo, Shared, Text, Toleration};

const FIELD: &str = "spec.laterMembers";

pub fn read(written: &[layout::LaterMembers], min_member: usize) -> Result<Vec<LaterMembers>, String> {
    LATER_SETS.check(FIELD, written.len())?;
    let mut sets: Vec<LaterMembers> = Vec::new();
    for (index, entry) in written.iter().enumerate() {
        let set = read_set(entry).map_err(|fault| format!("{FIELD}[{index}].{fault}"))?;
        let includes = |one: &Labels, other: &Labels| other.iter().all(|(key, value)| one.get(key) == Some(value));
        let overlaps = |it: &LaterMembers| includes(&it.labels, &set.labels) || includes(&set.labels, &it.labels);
        if sets.iter().any(|earlier| earlier.name == set.name) {
            return Err(format!("{FIELD}[{index}].name: {:?} is used twice", set.name));
        }
        if let Some(other) = sets.iter().position(overlaps) {
            return Err(format!(
                "{FIELD}[{index}].matchLabels: they do not tell its members from those of {FIELD}[{other}]"
            ));
        }
        sets.push(set);
    }
    let total = |of: fn(&LaterMembers) -> usize| sets.iter().map(of).fold(0, usize::saturating_add);
    let all = total(|set| set.count.saturating_mul(set.replicas));
    if all > min_member {
        return Err(format!(
            "{FIELD}: they are {all} members, and spec.minMember, which includes them, is {min_member}"
        ));
    }
    LATER_MEMBERS.check(FIELD, total(|set| (set.count - set.min_created) * set.replicas))?;
    Ok(sets)
}

/// The value of the hint [`crate::api::names::LATER_MEMBERS_TIMEOUT`].
pub fn timeout(text: &str) -> Result<TimeDelta, String> {
    let length = duration::parse_delta(text).map_err(|error| error.to_string())?;
    LATER_TIMEOUT.admit((length.num_seconds().max(0) as usize).div_ceil(3600))?;
    if length < TimeDelta::seconds(1) { Err(format!("{text:?} is less than a second")) } else { Ok(length) }
}

/// A fault begins with the name of its field.
fn read_set(entry: &layout::LaterMembers) -> Result<LaterMembers, String> {
    let at_least = |field: &str, number: i32, least: i32| match number >= least {
        true => Ok(number as usize),
        false => Err(format!("{field}: {number} is not at least {least}")),
    };
    if entry.name.is_empty() {
        return Err("name: required".to_owned());
    }
    NAME.check("name", entry.name.len())?;
    LABELS.check("matchLabels", entry.match_labels.len())?;
    if let Some((key, value)) = entry.match_labels.iter().find(|it| !is_label_key(it.0) || !is_label_value(it.1)) {
        return Err(format!("matchLabels: {key:?}: {value:?} cannot be a label"));
    }
    let count = at_least("count", entry.count, 1)?;
    let min_created = at_least("minCreated", entry.min_created.unwrap_or(0), 0)?;
    if min_created > count {
        return Err(format!("minCreated: {min_created} is above count, which is {count}"));
    }
    let replicas = at_least("replicas", entry.replicas.unwrap_or(1), 1)?;
    match entry.replica_key.as_deref() {
        None if replicas > 1 => return Err(format!("replicaKey: required, to tell {replicas} replicas apart")),
        Some(key) if !is_label_key(key) => return Err(format!("replicaKey: {key:?} is not the key of a label")),
        Some(key) if entry.match_labels.contains_key(key) => {
            return Err(format!("replicaKey: {key} is in matchLabels"));
        }
        _ => {}
    }
    let template = &entry.template.0;
    Ok(LaterMembers {
        name: entry.name.as_str().into(),
        labels: entry.match_labels.iter().map(|(key, value)| (&**key, &**value)).collect(),
        count,
        min_created,
        replica_key: entry.replica_key.as_deref().map(Text::from),
        replicas,
        template: Arc::new(read_template(template, &entry.match_labels).map_err(|fault| format!("template.{fault}"))?),
        priority_class: non_empty(&template["spec"]["priorityClassName"]).map(Text::from),
    })
}

fn read_template(template: &Value, match_labels: &BTreeMap<String, String>) -> Result<PodInfo, String> {
    if items(&template["spec"]["containers"]).is_empty() {
        return Err("spec.containers: required, with what each requests".to_owned());
    }
    if non_empty(&template["spec"]["nodeName"]).is_some() {
        return Err("spec.nodeName: a pod that names its node is not scheduled".to_owned());
    }
    let mut labels = match &template["metadata"]["labels"] {
        Value::Null => json!({}),
        labels @ Value::Object(_) => labels.clone(),
        _ => return Err("metadata.labels: not a map".to_owned()),
    };
    match_labels.iter().for_each(|(key, value)| labels[key] = value.as_str().into());
    let mut spec = template["spec"].clone();
    json::remove(&mut spec, "schedulingGates");
    apply_defaults(&mut spec)?;
    fold_label_keys(&mut spec, &labels);
    let metadata = json!({"labels": labels, "annotations": template["metadata"]["annotations"]});
    let json = json!({"metadata": metadata, "spec": spec}).to_string();
    let raw: RawPod =
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&json)).map_err(|error| {
            // The position is in a text that nobody wrote.
            let fault = error.inner().to_string();
            format!("{}: {}", error.path(), fault.rsplit_once(" at line ").map_or(&*fault, |(fault, _)| fault))
        })?;
    let pod = raw.as_written();
    pod_limits::check(&pod)?;
    // The admission plugin ExtendedResourceToleration adds these, on the clusters that taint nodes for their devices.
    let mut shape = (*pod.shape).clone();
    let for_device =
        |name: &Text| Toleration { key: Some(name.clone()), value: None, effect: Some("NoSchedule".into()) };
    shape.tolerations.extend(pod.shape.requests.devices().map(|(name, _)| for_device(name)));
    Ok(PodInfo { shape: Shared::new(shape), declared: None, directives: None, ..pod })
}

/// A limit stands in for a missing request, and on the host's network every port is a host port.
fn apply_defaults(spec: &mut Value) -> Result<(), String> {
    let is_on_host = spec["hostNetwork"] == true;
    let mut requested = Vec::new();
    for list in ["containers", "initContainers"] {
        for (index, container) in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().enumerate() {
            let requests = default_requests(container, &[]).map_err(|fault| format!("spec.{list}[{index}].{fault}"))?;
            requested.extend(requests);
            let ports = container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
            for port in ports.filter(|port| is_on_host && port["containerPort"].is_number()) {
                port["hostPort"] = port["containerPort"].clone();
            }
        }
    }
    default_requests(spec, &requested).map(drop).map_err(|fault| format!("spec.{fault}"))
}

/// For a container or a pod's spec. Returns what it then requests.
fn default_requests(parent: &mut Value, except: &[String]) -> Result<Vec<String>, String> {
    let mut requests = serde_json::Map::new();
    for list in ["limits", "requests"] {
        let amounts = &parent["resources"][list];
        if !amounts.is_object() && !amounts.is_null() {
            return Err(format!("resources.{list}: not a map"));
        }
        for (name, amount) in amounts.as_object().into_iter().flatten() {
            WrittenQuantity(amount.clone()).parse().map_err(|fault| format!("resources.{list}[{name}]: {fault}"))?;
            if list == "requests" || !except.contains(name) {
                requests.insert(name.clone(), amount.clone());
            }
        }
    }
    let names: Vec<String> = requests.keys().cloned().collect();
    if !names.is_empty() {
        parent["resources"]["requests"] = requests.into();
    }
    Ok(names)
}

/// Turns the `matchLabelKeys` and `mismatchLabelKeys` of required rules between pods into selectors. A rule that needs a
/// label which only the pod will have is left out.
fn fold_label_keys(spec: &mut Value, labels: &Value) {
    let fold = |term: &mut Value| {
        let mut tests = items(&term["labelSelector"]["matchExpressions"]).to_vec();
        let written = tests.len();
        for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            for key in items(&term[field]) {
                let Some(value) = labels.get(text(key)) else { return false };
                tests.push(json!({"key": key, "operator": operator, "values": [value]}));
            }
        }
        if tests.len() > written && term["labelSelector"].is_object() {
            term["labelSelector"]["matchExpressions"] = tests.into();
        }
        true
    };
    for kind in ["podAffinity", "podAntiAffinity"] {
        let path = format!("/affinity/{kind}/requiredDuringSchedulingIgnoredDuringExecution");
        if let Some(Value::Array(terms)) = spec.pointer_mut(&path) {
            terms.retain_mut(fold);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::podgroup_spec::own;

    fn with(change: Value) -> Value {
        let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": 8, "cpu": "2"}}});
        let mut entry = json!({
            "name": "workers", "matchLabels": {"role": "worker"}, "count": 2,
            "template": {"spec": {"containers": [container]}},
        });
        change.as_object().unwrap().iter().for_each(|(key, value)| entry[key] = value.clone());
        entry
    }

    fn of_spec(spec: Value) -> Value {
        with(json!({"template": {"spec": spec}}))
    }

    #[test]
    fn a_template_is_read_as_the_pod_that_the_api_server_would_store() {
        let apart = |key: &str| json!({"labelSelector": {}, "matchLabelKeys": [key], "topologyKey": "host"});
        let resources = json!({"requests": {"cpu": 0.5}, "limits": {"cpu": 2, "nvidia.com/gpu": "8"}});
        let entry = of_spec(json!({
            "hostNetwork": true,
            "priorityClassName": "high",
            "schedulingGates": [{"name": "example.com/gate"}],
            "containers": [{"resources": resources, "ports": [{"containerPort": 29500}]}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart("role"), apart("hash")]}},
        }));
        let spec = own(&json!({"minMember": 3, "laterMembers": [entry]})).unwrap();
        let LaterMembers { template, priority_class, .. } = &spec.later_members[0];
        let shape = &template.shape;
        assert_eq!(["cpu", "nvidia.com/gpu"].map(|name| shape.requests.get(name)), [500, 8]);
        assert_eq!((shape.ports[0].port, priority_class.as_deref()), (29500, Some("high")));
        assert_eq!(shape.tolerations[0].key.as_deref(), Some("nvidia.com/gpu"));
        assert_eq!((shape.anti_affinity.len(), template.gated_by_others), (1, false));
        let selector = &shape.anti_affinity[0].selector;
        assert!(selector.matches(&template.labels) && !selector.matches(&Labels::default()));
    }

    #[test]
    fn bad_input_names_its_field() {
        let costing = |resources: Value| of_spec(json!({"containers": [{"resources": resources}]}));
        for (entries, fault) in [
            (vec![with(json!({"name": ""}))], "[0].name: required"),
            (vec![with(json!({"count": 0}))], "[0].count: 0 is not at least 1"),
            (vec![with(json!({"count": "two"}))], "[0].count: invalid type"),
            (vec![with(json!({"minCreated": 3}))], "[0].minCreated: 3 is above count, which is 2"),
            (vec![with(json!({"replicas": 2}))], "[0].replicaKey: required"),
            (vec![with(json!({"replicaKey": "role"}))], "[0].replicaKey: role is in matchLabels"),
            (vec![with(json!({"matchLabels": {"a b": "c"}}))], "[0].matchLabels: \"a b\""),
            (vec![with(json!({"count": 30_001}))], ": they are 30001 members, and spec.minMember"),
            (vec![with(json!({"count": 30_000}))], ": 30000 members, and the limit is 20000"),
            (
                vec![with(json!({})), with(json!({"matchLabels": {"role": "ps"}}))],
                "[1].name: \"workers\" is used twice",
            ),
            (vec![with(json!({})), with(json!({"name": "all", "matchLabels": {}}))], "[1].matchLabels: they do not"),
            (vec![with(json!({"template": {}}))], "[0].template.spec.containers: required"),
            (vec![with(json!({"template": "pod"}))], "[0].template.spec.containers: required"),
            (vec![of_spec(json!({"containers": [7]}))], "[0].template.spec.containers[0]: invalid type"),
            (vec![of_spec(json!({"containers": [{}], "nodeName": "n"}))], "[0].template.spec.nodeName:"),
            (vec![of_spec(json!({"containers": [{}], "tolerations": 1}))], "[0].template.spec.tolerations: invalid"),
            (
                vec![costing(json!({"limits": {"cpu": "lots"}}))],
                "[0].template.spec.containers[0].resources.limits[cpu]:",
            ),
            (vec![costing(json!({"requests": []}))], "[0].template.spec.containers[0].resources.requests: not a map"),
        ] {
            let found = own(&json!({"minMember": 30_000, "laterMembers": entries})).unwrap_err();
            assert!(found.starts_with(&format!("{FIELD}{fault}")), "{found} should begin with {fault}");
        }
        assert_eq!(timeout("90s"), Ok(TimeDelta::seconds(90)));
        assert_eq!(timeout("25h"), Err("25 hours, and the limit is 24".to_owned()));
        assert!(timeout("0s").is_err() && timeout("soon").is_err());
    }
}
