//! A Queue's spec as the core's `QueueConfig`, or one sentence that names the bad field.

use std::collections::BTreeMap;

use serde_json::Value;

use chrono::TimeDelta;

use super::custom::{RawCustom, typed_spec};
use super::meta::Meta;
use crate::api::duration;
use crate::api::limits::{self, FLAVORS, HINT, NAME, QUEUE_NAMESPACES, QUEUE_WEIGHT, brief};
use crate::api::quantity::WrittenQuantity;
use crate::api::queue::{FlavorQuota, QueueSpec};
use crate::k8s::syntax::is_object_name;
use crate::scheduling::Event;
use crate::scheduling::model::{FlavorConfig, Order, QueueConfig, Quota, Text, amount_of, spell};

impl RawCustom<'_> {
    pub fn queue(&self) -> Result<QueueConfig, String> {
        queue_spec(&self.spec)
    }

    /// As [`queue`] returns them.
    pub fn queue_event(&self) -> (Text, String, Event) {
        let Meta { name, resource_version, .. } = &self.metadata;
        let event = Event::Queue(name.clone(), Some(self.queue().map_err(Text::from)));
        (name.clone(), resource_version.clone(), event)
    }
}

/// The queue's name, its resource version, and the event that announces it.
pub fn queue(json: &str) -> serde_json::Result<(Text, String, Event)> {
    Ok(serde_json::from_str::<RawCustom>(json)?.queue_event())
}

pub fn queue_spec(spec: &Value) -> Result<QueueConfig, String> {
    read_spec(spec).map_err(brief)
}

fn read_spec(spec: &Value) -> Result<QueueConfig, String> {
    if spec.is_null() {
        return Ok(QueueConfig::default());
    }
    let spec: QueueSpec = typed_spec(spec)?;
    NAME.check("spec.parent", spec.parent.as_ref().map_or(0, String::len))?;
    QUEUE_NAMESPACES.check("spec.namespaces", spec.namespaces.as_ref().map_or(0, Vec::len))?;
    let parent = spec.parent.filter(|name| !name.is_empty());
    if let Some(name) = parent.as_ref().filter(|name| !is_object_name(name)) {
        return Err(format!("spec.parent: {name:?} cannot be the name of a Queue"));
    }
    let FlavorConfig { guaranteed, limit } =
        bounds("", FlavorQuota { guaranteed: spec.guaranteed, limit: spec.limit })?;
    FLAVORS.check("spec.flavors", spec.flavors.as_ref().map_or(0, BTreeMap::len))?;
    let flavors = spec.flavors.into_iter().flatten().map(|(name, written)| match is_object_name(&name) {
        true => Ok((name.as_str().into(), bounds(&format!("flavors.{name}."), written)?)),
        false => Err(format!("spec.flavors: {name:?} cannot be the name of a Flavor")),
    });
    let flavors = flavors.collect::<Result<_, String>>()?;
    let weight = match spec.weight.unwrap_or(1) {
        weight @ 1.. => weight.unsigned_abs(),
        weight => return Err(format!("spec.weight: {weight} is not at least 1")),
    };
    QUEUE_WEIGHT.check("spec.weight", weight as usize)?;
    if let Some((index, name)) = spec.namespaces.iter().flatten().enumerate().find(|(_, name)| !is_object_name(name)) {
        return Err(format!("spec.namespaces[{index}]: {name:?} cannot be the name of a namespace"));
    }
    let namespaces = spec.namespaces.map(|names| names.into_iter().map(Text::from).collect());
    let max_runtime = length("spec.maxRuntime", spec.max_runtime)?;
    let order = match spec.order.as_deref() {
        None | Some("") => None,
        Some("Age") => Some(Order::Age),
        Some("ShortestFirst") => Some(Order::ShortestFirst),
        Some(other) => return Err(format!("spec.order: {other:?} is neither Age nor ShortestFirst")),
    };
    Ok(QueueConfig {
        max_runtime,
        order,
        parent: parent.map(Text::from),
        guaranteed,
        limit,
        weight,
        namespaces,
        max_priority: spec.max_priority,
        flavors,
        per_user_limit: quota("perUserLimit", spec.per_user_limit)?,
        usage_half_life: length("spec.usageHalfLife", spec.usage_half_life)?.map(|it| it.max(TimeDelta::seconds(1))),
    })
}

fn length(field: &str, written: Option<String>) -> Result<Option<TimeDelta>, String> {
    HINT.check(field, written.as_ref().map_or(0, String::len))?;
    let length = written.as_deref().map(duration::parse_delta).transpose();
    Ok(length.map_err(|fault| format!("{field}: {fault}"))?.map(limits::runtime))
}

/// `path` is what stands between `spec.` and the two fields.
fn bounds(path: &str, written: FlavorQuota) -> Result<FlavorConfig, String> {
    let guaranteed = quota(&format!("{path}guaranteed"), written.guaranteed)?;
    let limit = quota(&format!("{path}limit"), written.limit)?;
    for (name, promised) in &guaranteed {
        if let Some(most) = limit.get(name).filter(|most| *most < promised) {
            let [promised, most] = [promised, most].map(|amount| spell(name, *amount));
            return Err(format!("spec.{path}guaranteed[{name}]: {promised} is above the limit of {most}"));
        }
    }
    Ok(FlavorConfig { guaranteed, limit })
}

fn quota(field: &str, written: Option<BTreeMap<String, WrittenQuantity>>) -> Result<Quota, String> {
    limits::check_resources(&format!("spec.{field}"), written.iter().flat_map(BTreeMap::keys))?;
    let amount = |(name, written): (String, WrittenQuantity)| {
        // No pod asks for such a resource, so the entry would silently mean nothing.
        if let Some(plain) = ["requests.", "limits."].iter().find_map(|prefix| name.strip_prefix(prefix)) {
            return Err(format!("spec.{field}[{name}]: a Queue counts requests; write {plain}"));
        }
        let quantity = written.parse().map_err(|error| format!("spec.{field}[{name}]: {error}"))?;
        Ok((name.as_str().into(), amount_of(&name, quantity)))
    };
    written.into_iter().flatten().map(amount).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_field_is_read_and_a_limit_keeps_its_zero() {
        let spec = json!({
            "parent": "lab", "guaranteed": {"cpu": 1.5}, "limit": {"cpu": "2", "nvidia.com/gpu": 0},
            "weight": 3, "namespaces": ["vision"], "maxPriority": 100, "maxRuntime": "2d", "order": "ShortestFirst",
            "flavors": {"a100": {"guaranteed": {"cpu": 1}, "limit": {"cpu": 2}}}, "perUserLimit": {"pods": 4}, "usageHalfLife": "7d",
        });
        let expected = QueueConfig {
            parent: Some("lab".into()),
            guaranteed: [("cpu".into(), 1500)].into(),
            limit: [("cpu".into(), 2000), ("nvidia.com/gpu".into(), 0)].into(),
            weight: 3,
            namespaces: Some(vec!["vision".into()]),
            max_priority: Some(100),
            max_runtime: Some(chrono::TimeDelta::days(2)),
            order: Some(Order::ShortestFirst),
            flavors: [(
                "a100".into(),
                FlavorConfig { guaranteed: [("cpu".into(), 1000)].into(), limit: [("cpu".into(), 2000)].into() },
            )]
            .into(),
            per_user_limit: [("pods".into(), 4)].into(),
            usage_half_life: Some(TimeDelta::days(7)),
        };
        assert_eq!(queue_spec(&spec), Ok(expected));
        assert_eq!(queue_spec(&json!({})), Ok(QueueConfig::default()));
    }

    #[test]
    fn a_bad_spec_names_its_field() {
        for (spec, start) in [
            (json!({"weight": 0}), "spec.weight: 0 is not at least 1"),
            (json!({"flavors": {"A 100": {}}}), "spec.flavors: \"A 100\" cannot be"),
            (
                json!({"flavors": {"a": {"guaranteed": {"cpu": 3}, "limit": {"cpu": 2}}}}),
                "spec.flavors.a.guaranteed[cpu]: 3 is",
            ),
            (json!({"perUserLimit": {"cpu": "lots"}}), "spec.perUserLimit[cpu]: "),
            (json!({"usageHalfLife": "0s"}), "spec.usageHalfLife: "),
            (json!({"weight": "two"}), "spec.weight: invalid type"),
            (json!({"maxRuntime": "week"}), "spec.maxRuntime: \"week\" is not a duration"),
            (json!({"order": "shortest"}), "spec.order: \"shortest\" is neither Age nor ShortestFirst"),
            (json!({"parent": "The Lab"}), "spec.parent: \"The Lab\" cannot be"),
            (json!({"limit": {"cpu": "lots"}}), "spec.limit[cpu]: \"lots\" is not"),
            (json!({"limit": {"cpu": -1}}), "spec.limit[cpu]: "),
            (json!({"limit": {"requests.cpu": 1}}), "spec.limit[requests.cpu]: a Queue counts requests; write cpu"),
            (json!({"guaranteed": {"cpu": 3}, "limit": {"cpu": 2}}), "spec.guaranteed[cpu]: 3 is above the limit of 2"),
            (json!({"namespaces": ["a", "*"]}), "spec.namespaces[1]: \"*\" cannot be"),
        ] {
            let fault = queue_spec(&spec).unwrap_err();
            assert!(fault.starts_with(start), "{fault}");
        }
    }
}
