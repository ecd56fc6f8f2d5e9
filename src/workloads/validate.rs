//! The checks that all kinds share. Each problem names its field.

use std::collections::BTreeMap;
use std::fmt;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::adapter::{Adapter, Workload};
use crate::api::quantity::WrittenQuantity;
use crate::api::template::Resources;
use crate::api::{limits, names};
use crate::decode::{check_hint, check_pod_limits, roles_named};
use crate::json::{items, remove_nulls};
use crate::k8s::syntax::{is_dns_label, is_object_name};

/// The most pods in one workload. Its record must fit in an annotation.
pub const MAX_PODS: i64 = limits::WORKLOAD_PODS.most as i64;

/// Why a workload cannot work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.message)
    }
}

/// One line of bounded length, for a condition or an event.
pub fn summary(problems: &[Problem]) -> String {
    const SHOWN: usize = 5;
    let mut parts: Vec<String> = problems.iter().take(SHOWN).map(|one| shorten(&one.to_string(), 400)).collect();
    if problems.len() > SHOWN {
        parts.push(format!("and {} more", problems.len() - SHOWN));
    }
    parts.join("; ")
}

pub fn shorten(text: &str, most: usize) -> String {
    if text.len() <= most { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(most - 3)]) }
}

/// Collects problems.
#[derive(Default)]
pub struct Checks(Vec<Problem>);

impl Checks {
    pub fn fail(&mut self, field: impl Into<String>, message: impl ToString) {
        self.0.push(Problem { field: field.into(), message: message.to_string() });
    }

    pub fn require(&mut self, holds: bool, field: impl Into<String>, message: impl ToString) {
        if !holds {
            self.fail(field, message);
        }
    }

    pub fn finish(self) -> Result<(), Vec<Problem>> {
        if self.0.is_empty() { Ok(()) } else { Err(self.0) }
    }

    pub fn at_least(&mut self, field: &str, value: Option<impl Into<i64>>, least: i64) {
        if let Some(value) = value.map(Into::into) {
            self.require(value >= least, field, format_args!("must be at least {least}, not {value}"));
        }
    }

    /// A Service's name, given in `field` or derived from it.
    pub fn service_name(&mut self, field: &str, name: &str) {
        if name.len() > 63 {
            self.fail(field, format!("makes the Service name {name:?}, which has {} characters of 63", name.len()));
        } else if !is_dns_label(name) || !name.starts_with(|c: char| c.is_ascii_lowercase()) {
            let rule = "must start with a letter and hold only lower-case letters, digits and inner hyphens";
            self.fail(field, format!("makes the Service name {name:?}, which {rule}"));
        }
    }

    pub fn quantities(&mut self, field: &str, amounts: &BTreeMap<String, WrittenQuantity>) {
        if let Err(fault) = limits::check_resources(field, amounts.keys()) {
            return self.fail(field, &fault[field.len() + ": ".len()..]);
        }
        for (resource, amount) in amounts {
            if let Err(error) = amount.parse() {
                self.fail(format!("{field}.{resource}"), error);
            }
        }
    }

    pub fn resources(&mut self, field: &str, resources: &Resources) {
        self.quantities(&format!("{field}.limits"), &resources.limits);
        self.quantities(&format!("{field}.requests"), &resources.requests);
        for (resource, request) in &resources.requests {
            if let (Ok(request), Some(Ok(limit))) = (request.parse(), resources.limits.get(resource).map(|l| l.parse()))
            {
                let message = format_args!("{request} is above the limit of {limit}");
                self.require(request <= limit, format!("{field}.requests.{resource}"), message);
            }
        }
    }

    /// What can be known of a pod template without a cluster. The API server checks the rest in a dry run.
    pub fn template(&mut self, field: &str, template: &Value) {
        if let Err(problems) = decode::<PodTemplateSpec>(field, &with_text_quantities(template, false)) {
            return self.0.extend(problems);
        }
        let spec = &template["spec"];
        let metadata = if template["metadata"].is_object() { &template["metadata"] } else { &json!({}) };
        if let Err(fault) = check_pod_limits(&json!({"metadata": metadata, "spec": spec}).to_string()) {
            self.fail(field, fault);
        }
        let is_set = |value: &Value| value.as_str().is_some_and(|text| !text.is_empty());
        self.require(!items(&spec["containers"]).is_empty(), format!("{field}.spec.containers"), "needs a container");
        self.require(
            !is_set(&spec["nodeName"]),
            format!("{field}.spec.nodeName"),
            "would start the pod without its gang",
        );
        for list in ["initContainers", "containers"] {
            for (index, container) in items(&spec[list]).iter().enumerate() {
                let field = format!("{field}.spec.{list}[{index}]");
                for key in ["name", "image"] {
                    self.require(is_set(&container[key]), format!("{field}.{key}"), "is required");
                }
                if let Ok(resources) = serde_json::from_value(container["resources"].clone()) {
                    self.resources(&format!("{field}.resources"), &resources);
                }
            }
        }
    }
}

/// Decodes `value`, which stands at `field`. A key with no value, such as `cpu:`, is absent.
///
/// The API server drops those wherever a CRD has a schema. Upstream's have one for templates, and ours do not.
pub fn decode<T: DeserializeOwned>(field: &str, value: &Value) -> Result<T, Vec<Problem>> {
    let mut value = value.clone();
    drop_nulls(&mut value);
    serde_path_to_error::deserialize(value).map_err(|error| {
        let field = match error.path().to_string().as_str() {
            "." => field.to_owned(),
            path => format!("{field}.{path}"),
        };
        vec![Problem { field, message: error.into_inner().to_string() }]
    })
}

fn drop_nulls(value: &mut Value) {
    remove_nulls(value);
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => fields.values_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The API takes a bare number for a quantity, where our types want text.
fn with_text_quantities(value: &Value, is_quantity: bool) -> Value {
    const QUANTITIES: [&str; 5] = ["limits", "requests", "overhead", "sizeLimit", "divisor"];
    match value {
        Value::Number(number) if is_quantity => number.to_string().into(),
        Value::Array(items) => items.iter().map(|item| with_text_quantities(item, false)).collect(),
        Value::Object(fields) => {
            let convert = |(key, value): (&String, _)| {
                (key.clone(), with_text_quantities(value, is_quantity || QUANTITIES.contains(&key.as_str())))
            };
            Value::Object(fields.iter().map(convert).collect())
        }
        other => other.clone(),
    }
}

/// The labels and hints that the engine reads from a workload of any kind.
pub fn metadata(workload: &Workload) -> Vec<Problem> {
    let mut checks = Checks::default();
    for hint in names::HINTS.into_iter().chain([names::HOLD]) {
        if let Some(Err(fault)) = workload.annotation(hint).map(|text| check_hint(hint, text)) {
            checks.fail(format!("metadata.annotations[{hint}]"), fault);
        }
    }
    if let Some(class) = workload.label(names::PRIORITY_CLASS) {
        let field = format!("metadata.labels[{}]", names::PRIORITY_CLASS);
        checks.require(is_object_name(class), field, format_args!("{class:?} is not the name of a PriorityClass"));
    }
    checks.0
}

/// A role that `muster.dev/role-topology` names, and the workload lacks.
pub fn unknown_role(workload: &Workload, adapter: &dyn Adapter) -> Option<Problem> {
    let hint = workload.annotation(names::ROLE_TOPOLOGY)?;
    let known: Vec<String> = adapter.blueprint().roles.into_iter().map(|role| role.name).collect();
    let role = roles_named(hint).find(|role| known.iter().all(|name| name != role))?;
    let message = format!("the workload has no role {role:?}, only {}", known.join(", "));
    Some(Problem { field: format!("metadata.annotations[{}]", names::ROLE_TOPOLOGY), message })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(spec: Value) -> Vec<String> {
        let mut checks = Checks::default();
        checks.template("t", &json!({ "spec": spec }));
        checks.0.into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn a_template_may_hold_bare_numbers_and_fields_that_we_do_not_know() {
        let container = json!({"name": "a", "image": "i", "resources": {"limits": {"cpu": 0.5, "memory": 1000}}});
        let volume = json!({"name": "v", "emptyDir": {"sizeLimit": 5}});
        assert_eq!(fields(json!({"containers": [container], "volumes": [volume], "novel": 1})), [""; 0]);
    }

    #[test]
    fn a_bad_template_is_refused_by_field() {
        let with = |key: &str, value: Value| json!({"containers": [{"name": "a", "image": "i", key: value}]});
        for (spec, field) in [
            (json!({}), "t.spec.containers"),
            (json!({"containers": [{"name": "a"}]}), "t.spec.containers[0].image"),
            (json!({"containers": [{"name": "a", "image": "i"}], "nodeName": "n"}), "t.spec.nodeName"),
            (json!({"containers": [{"name": "a", "image": "i"}], "tolerations": vec![json!({}); 257]}), "t"),
            (with("ports", json!([{"containerPort": "http"}])), "t.spec.containers[0].ports[0].containerPort"),
            (with("resources", json!({"limits": {"cpu": "lots"}})), "t.spec.containers[0].resources.limits.cpu"),
            (with("resources", json!({"requests": {"cpu": -1}})), "t.spec.containers[0].resources.requests.cpu"),
            (
                with("resources", json!({"requests": {"cpu": 2}, "limits": {"cpu": 1}})),
                "t.spec.containers[0].resources.requests.cpu",
            ),
        ] {
            assert_eq!(fields(spec), [field]);
        }
    }

    #[test]
    fn a_summary_stays_short() {
        let problem = Problem { field: "spec".into(), message: "é".repeat(1000) };
        let text = summary(&vec![problem; 9]);
        assert!(text.len() < 2100 && text.ends_with("and 4 more"), "{text}");
    }
}
