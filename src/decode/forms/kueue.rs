//! Kueue's groups of plain pods. Members behind its gate do not count, so a gang starts once the last gate is lifted.

use serde_json::{Map, Value, json};

use crate::api::layout::{LaterMembers, Layout};
use crate::api::limits::{NAME, NESTING};
use crate::api::names::POD_GROUP_API;
use crate::api::template::PodTemplate;
use crate::decode::declaration::{count, object_name, with_layout};
use crate::decode::hints::extras;
use crate::decode::meta::Meta;
use crate::json::{self, items};
use crate::scheduling::model::Declaration;

/// Pod label, or annotation, which wins.
pub const GROUP: &str = "kueue.x-k8s.io/pod-group-name";
/// Pod annotations.
pub const TOTAL: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const FAST_ADMISSION: &str = "kueue.x-k8s.io/pod-group-fast-admission";

/// What decides where a pod fits, beside its containers.
const FIT: [&str; 8] = [
    "affinity",
    "nodeSelector",
    "overhead",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "tolerations",
    "topologySpreadConstraints",
];

/// `pod` is the whole pod. Without it, a pod under fast admission only joins its gang.
pub fn declaration(meta: &Meta, pod: Option<&str>) -> Result<Option<Declaration>, String> {
    let Some(name) = meta.annotations.get(GROUP).or_else(|| meta.labels.get(GROUP)) else { return Ok(None) };
    NAME.check(GROUP, name.len())?;
    let total = meta.annotations.find(TOTAL).ok_or_else(|| format!("{GROUP} needs the annotation {TOTAL}"))?;
    let total = count(TOTAL, total)?;
    let group = Some((POD_GROUP_API, object_name(name)));
    let declared = Declaration { group, extras: extras(meta)?, ..Declaration::default() };
    if total == 1 || meta.annotations.get(FAST_ADMISSION) != Some("true") {
        return Ok(Some(Declaration { min_member: Some(total), ..declared }));
    }
    let Some(pod) = pod.and_then(|pod| json::parse_to_depth(pod, NESTING.most).ok()) else { return Ok(Some(declared)) };
    // As Kueue does, it takes the others to be like this one.
    let members = LaterMembers {
        name: "members".to_owned(),
        count: total as i32,
        template: likeness(&pod),
        ..LaterMembers::default()
    };
    with_layout(FAST_ADMISSION, declared, total, Layout { later_members: vec![members], ..Layout::default() }).map(Some)
}

/// It has nothing that differs between like pods, or each new one would change the PodGroup.
fn likeness(pod: &Value) -> PodTemplate {
    let mut spec = pick(&pod["spec"], &FIT);
    // Kueue's own placement names each pod's node in this way.
    if let Some(selector) = spec.get_mut("nodeSelector") {
        json::remove(selector, "kubernetes.io/hostname");
    }
    let rules = format!("{}{}", spec["affinity"], spec["topologySpreadConstraints"]);
    let labels = pod["metadata"]["labels"].as_object().into_iter().flatten();
    let labels = labels.filter(|(key, _)| rules.contains(&format!("\"{key}\"")));
    let labels: Map<String, Value> = labels.map(|(key, value)| (key.clone(), value.clone())).collect();
    for list in ["containers", "initContainers"].into_iter().filter(|list| pod["spec"][list].is_array()) {
        let containers = items(&pod["spec"][list]).iter();
        spec[list] = containers.map(|it| pick(it, &["name", "ports", "resources", "restartPolicy"])).collect();
    }
    PodTemplate(if labels.is_empty() {
        json!({"spec": spec})
    } else {
        json!({"metadata": {"labels": labels}, "spec": spec})
    })
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    let present = fields.iter().filter(|field| !object[**field].is_null());
    Value::Object(present.map(|field| ((*field).to_owned(), object[*field].clone())).collect())
}
