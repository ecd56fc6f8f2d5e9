//! A ProvisioningRequest and its PodTemplates, from a gang's members.
//!
//! A template has only what decides where a pod may go, so no command or environment value is copied.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::api::autoscalers::{POD_TEMPLATE, PROVISIONING_REQUEST};
use crate::api::names;
use crate::decode::Dialect;
use crate::decode::autoscalers::terms_annotations;
use crate::json::{self, items};
use crate::k8s::Resource;
use crate::scheduling::model::{PodInfo, RequestDraft, is_device};

const OF_THE_POD: [&str; 14] = [
    "affinity",
    "hostNetwork",
    "nodeSelector",
    "os",
    "overhead",
    "preemptionPolicy",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "runtimeClassName",
    "schedulerName",
    "tolerations",
    "topologySpreadConstraints",
];
const OF_A_CONTAINER: [&str; 5] = ["name", "image", "ports", "resources", "restartPolicy"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn request(draft: &RequestDraft, class: &str, parameters: &BTreeMap<String, String>) -> Value {
    let sets = draft.pod_sets.iter().enumerate();
    let sets = sets
        .map(|(index, set)| json!({ "count": set.count, "podTemplateRef": { "name": template_name(draft, index) } }));
    let mut request = object(PROVISIONING_REQUEST, draft, &draft.name);
    request["metadata"]["annotations"] = terms_annotations(&draft.terms);
    request["spec"] = json!({ "provisioningClassName": class, "podSets": sets.collect::<Vec<_>>() });
    if !parameters.is_empty() {
        request["spec"]["parameters"] = json!(parameters);
    }
    request
}

/// For the pod set of this index. `source` is one of its pods.
pub fn pod_template(draft: &RequestDraft, index: usize, source: &Value) -> Value {
    let (set, written) = (&draft.pod_sets[index], &source["spec"]);
    let mut spec = pick(written, &OF_THE_POD);
    for list in ["containers", "initContainers"].into_iter().filter(|list| written[list].is_array()) {
        spec[list] = items(&written[list]).iter().map(|it| pick(it, &OF_A_CONTAINER)).collect();
    }
    // A claim of one member's would send all of them where that one is, or be refused to the second.
    let claims =
        items(&written["volumes"]).iter().filter(|it| set.shares_claims && it["persistentVolumeClaim"].is_object());
    spec["volumes"] = claims.cloned().collect();
    // The same goes for one member's rules about its neighbours.
    if let Some(affinity) = spec.get_mut("affinity").filter(|_| !set.shares_affinity) {
        json::remove(affinity, "podAffinity");
        json::remove(affinity, "podAntiAffinity");
    }
    for (key, value) in &set.node_labels {
        spec["nodeSelector"][&**key] = (**value).into();
    }
    let mut labels: Map<String, Value> =
        set.sample.labels.iter().map(|(key, value)| (key.to_string(), (**value).into())).collect();
    labels.insert(names::REQUEST.to_owned(), (*draft.name).into());
    if let Some(domain) = &draft.domain {
        let together =
            json!({ "labelSelector": { "matchLabels": { names::REQUEST: &*draft.name } }, "topologyKey": &**domain });
        let terms = &mut spec["affinity"]["podAffinity"][REQUIRED];
        *terms = items(terms).iter().cloned().chain([together]).collect();
    }
    if !source["metadata"]["uid"].is_null() {
        drop_label_keys(&mut spec);
    }
    let mut template = object(POD_TEMPLATE, draft, &template_name(draft, index));
    template["template"] = json!({ "metadata": { "labels": labels }, "spec": spec });
    template
}

/// The template in this PodGroup that a placeholder was made from, with what the API server requires of a PodTemplate.
pub fn later_member(group: &Value, placeholder: &PodInfo) -> Option<Value> {
    let mut entries = items(&group["spec"]["laterMembers"]).iter();
    let entry = entries.find(|entry| entry["name"] == placeholder.later_members_name())?;
    let mut spec = Value::Object(entry["template"]["spec"].as_object()?.clone());
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for (index, container) in containers.filter_map(Value::as_object_mut).enumerate() {
            container.entry("name").or_insert_with(|| format!("{}-{index}", list.to_lowercase()).into());
            container.entry("image").or_insert_with(|| "none".into());
            let Some(resources) = container.get_mut("resources").and_then(Value::as_object_mut) else { continue };
            let mut all =
                |list: &str| resources.remove(list).and_then(|it| it.as_object().cloned()).unwrap_or_default();
            let (mut limits, mut requests) = (all("limits"), all("requests"));
            for (name, amount) in &limits {
                requests.entry(name).or_insert_with(|| amount.clone());
            }
            let is_exact = |name: &str| is_device(name) || name.starts_with("hugepages-");
            limits.extend(requests.clone().into_iter().filter(|(name, _)| is_exact(name)));
            resources.extend([("limits".to_owned(), limits.into()), ("requests".to_owned(), requests.into())]);
        }
    }
    // The plan counts on these, and no admission plugin adds them to a PodTemplate.
    for (name, _) in placeholder.shape.as_written().requests.devices() {
        let toleration = json!({ "key": &**name, "operator": "Exists", "effect": "NoSchedule" });
        let others = items(&spec["tolerations"]).iter().filter(|it| **it != toleration).cloned();
        let all: Value = others.chain([toleration.clone()]).collect();
        spec["tolerations"] = all;
    }
    spec["schedulerName"] = (*placeholder.shape.scheduler).into();
    Some(json!({ "spec": spec }))
}

/// The API server has merged these into a stored pod's selectors, and refuses a template that has a key in both.
fn drop_label_keys(spec: &mut Value) {
    let Value::Object(fields) = spec else {
        return spec.as_array_mut().into_iter().flatten().for_each(drop_label_keys);
    };
    let selector = fields.get("labelSelector").cloned().unwrap_or_default();
    for list in ["matchLabelKeys", "mismatchLabelKeys"] {
        if let Some(Value::Array(keys)) = fields.get_mut(list) {
            keys.retain(|key| items(&selector["matchExpressions"]).iter().all(|test| test["key"] != *key));
        }
    }
    fields.values_mut().for_each(drop_label_keys);
}

fn template_name(draft: &RequestDraft, index: usize) -> String {
    format!("{}-{index}", draft.name)
}

fn object(kind: Resource, draft: &RequestDraft, name: &str) -> Value {
    let group = Dialect::of(&draft.gang).resource;
    let owner = json!({ "apiVersion": group.api_version, "kind": group.kind, "name": &*draft.gang.name, "uid": &*draft.group.0 });
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": { "name": name, "labels": { names::REQUEST: &*draft.name }, "ownerReferences": [owner] },
    })
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    let present = keys.iter().filter(|key| !object[**key].is_null());
    Value::Object(present.map(|key| ((*key).to_owned(), object[*key].clone())).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::scheduling::model::{GangKey, PodRef, PodSet, RequestTerms, Shape, Shared};

    #[test]
    fn a_template_has_only_the_pod_affinity_that_its_whole_set_shares() {
        let id = PodRef { namespace: "a".into(), name: "leader".into(), uid: "".into() };
        let sample = Arc::new(PodInfo::new(id, Shared::new(Shape::default())));
        let set = |shares_affinity| PodSet {
            sample: sample.clone(),
            count: 2,
            shares_claims: true,
            shares_affinity,
            node_labels: Vec::new(),
        };
        let draft = RequestDraft {
            gang: GangKey { namespace: "a".into(), name: "train".into(), api: names::POD_GROUP_API },
            group: "group".into(),
            name: "request".into(),
            terms: RequestTerms { attempt: 1, digest: "".into(), flavors: Vec::new() },
            pod_sets: vec![set(true), set(false)],
            domain: None,
        };
        let all = json!({"nodeAffinity": {}, "podAffinity": {}, "podAntiAffinity": {}});
        let source = json!({"spec": {"affinity": all}});
        let found = [0, 1].map(|index| pod_template(&draft, index, &source)["template"]["spec"]["affinity"].clone());
        assert_eq!(found, [all, json!({"nodeAffinity": {}})]);
    }

    #[test]
    fn a_later_members_template_gets_what_the_api_server_requires() {
        let resources = json!({"requests": {"nvidia.com/gpu": 8}, "limits": {"cpu": 4}});
        let entry = json!({"name": "gpu-workers", "template": {"spec": {"containers": [{"resources": resources}]}}});
        let id = PodRef { namespace: "a".into(), name: "gpu-workers-3".into(), uid: "".into() };
        let requests = [("nvidia.com/gpu", 8), ("cpu", 4000)].into_iter().collect();
        let shape = Shape { scheduler: "muster".into(), requests, ..Shape::default() };
        let placeholder = PodInfo::new(id, Shared::new(shape));
        let both = json!({"cpu": 4, "nvidia.com/gpu": 8});
        let container =
            json!({"name": "containers-0", "image": "none", "resources": {"limits": both, "requests": both}});
        let pod = later_member(&json!({"spec": {"laterMembers": [entry]}}), &placeholder);
        let toleration = json!({"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"});
        let spec = json!({"schedulerName": "muster", "containers": [container], "tolerations": [toleration]});
        assert_eq!(pod, Some(json!({"spec": spec})));
        assert_eq!(later_member(&json!({"spec": {}}), &placeholder), None);
    }
}
