//! Whether a whole gang fits in a namespace's ResourceQuotas.
//!
//! The API server admits pods one at a time, and so would let two gangs take half a quota each. Usage is read from
//! pods that it has admitted in a dry run, so limits copied to requests, LimitRanges and overhead are all in it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceQuota;
use serde_json::Value;

use crate::api::quantity::{Quantity, WrittenQuantity};
use crate::json::{items, non_empty};
use crate::k8s::Resource;

type Amounts = BTreeMap<String, Quantity>;

/// What one object takes, under the names that quotas use.
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    amounts: Amounts,
    /// The quota scopes that it is in, with the value for `PriorityClass`.
    scopes: BTreeMap<&'static str, String>,
}

impl Usage {
    pub fn of_object(resource: Resource) -> Self {
        let one: Quantity = "1".parse().expect("1 is a quantity");
        let amounts = [(resource.plural.to_owned(), one), (format!("count/{}", resource.full_name()), one)].into();
        Self { amounts, scopes: BTreeMap::new() }
    }

    pub fn of_pod(pod: &Value) -> Self {
        let (spec, mut usage) = (&pod["spec"], Self::of_object(Resource::POD));
        for (name, amount) in total(spec, "requests") {
            usage.amounts.insert(format!("requests.{name}"), amount);
            usage.amounts.insert(name, amount);
        }
        usage
            .amounts
            .extend(total(spec, "limits").into_iter().map(|(name, amount)| (format!("limits.{name}"), amount)));
        let is_best_effort = pod["status"]["qosClass"] == "BestEffort";
        let has_deadline = !spec["activeDeadlineSeconds"].is_null();
        usage.scopes.insert(if is_best_effort { "BestEffort" } else { "NotBestEffort" }, String::new());
        usage.scopes.insert(if has_deadline { "Terminating" } else { "NotTerminating" }, String::new());
        usage.scopes.extend(non_empty(&spec["priorityClassName"]).map(|class| ("PriorityClass", class.to_owned())));
        usage
    }

    fn is_under(&self, quota: &ResourceQuota) -> bool {
        let Some(spec) = &quota.spec else { return false };
        let mut rules = spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
        spec.scopes.iter().flatten().all(|scope| self.scopes.contains_key(scope.as_str()))
            && rules.all(|rule| {
                let value = self.scopes.get(rule.scope_name.as_str());
                let is_listed = rule.values.iter().flatten().any(|listed| Some(listed) == value);
                match rule.operator.as_str() {
                    "In" => is_listed,
                    "NotIn" => !is_listed,
                    "DoesNotExist" => value.is_none(),
                    _ => value.is_some(),
                }
            })
    }
}

/// A pod's requests or limits: its containers and sidecars, or its hungriest init step if that is more.
fn total(spec: &Value, side: &str) -> Amounts {
    let read = |amounts: &Value| -> Amounts {
        let parse =
            |(name, amount): (&String, &Value)| Some((name.clone(), WrittenQuantity(amount.clone()).parse().ok()?));
        amounts.as_object().into_iter().flatten().filter_map(parse).collect()
    };
    let merge = |mut into: Amounts, from: Amounts, combine: fn(Quantity, Quantity) -> Quantity| {
        for (name, amount) in from {
            let entry = into.entry(name).or_default();
            *entry = combine(*entry, amount);
        }
        into
    };
    let (mut steady, mut peak) = (Amounts::new(), Amounts::new());
    for init in items(&spec["initContainers"]) {
        let during = merge(steady.clone(), read(&init["resources"][side]), std::ops::Add::add);
        if init["restartPolicy"] == "Always" {
            steady = during.clone();
        }
        peak = merge(peak, during, Ord::max);
    }
    for container in items(&spec["containers"]) {
        steady = merge(steady, read(&container["resources"][side]), std::ops::Add::add);
    }
    let mut total = merge(steady, peak, Ord::max);
    total.extend(read(&spec["resources"][side]));
    let mut overhead = read(&spec["overhead"]);
    overhead.retain(|name, _| side == "requests" || total.contains_key(name));
    merge(total, overhead, std::ops::Add::add)
}

/// Each limited resource of a quota: its name, what is used, and the limit.
fn limits(quota: &ResourceQuota) -> impl Iterator<Item = (&str, Quantity, Quantity)> {
    let used = quota.status.as_ref().and_then(|status| status.used.as_ref());
    let hard = quota.status.iter().flat_map(|status| status.hard.iter().flatten());
    hard.filter_map(move |(name, hard)| {
        let used = used.and_then(|used| used.get(name)?.0.parse().ok()).unwrap_or_default();
        Some((name.as_str(), used, hard.0.parse().ok()?))
    })
}

/// Why the objects do not all fit, if they do not.
pub fn shortage(quotas: &[ResourceQuota], wanted: &[&Usage]) -> Option<String> {
    quotas.iter().find_map(|quota| {
        let covered: Vec<_> = wanted.iter().filter(|usage| usage.is_under(quota)).collect();
        limits(quota).find_map(|(resource, used, hard)| {
            let amounts = covered.iter().filter_map(|usage| usage.amounts.get(resource).copied());
            let needed = amounts.fold(Quantity::default(), std::ops::Add::add);
            let name = quota.metadata.name.as_deref().unwrap_or_default();
            (needed > Quantity::default() && used + needed > hard).then(|| {
                format!("the gang needs {needed} of {resource}, and ResourceQuota {name} has {used} of {hard} in use")
            })
        })
    })
}

/// What a quota has left, in thousandths.
#[derive(Debug, PartialEq)]
pub struct Headroom(BTreeMap<String, i128>);

impl Headroom {
    pub fn of(quota: &ResourceQuota) -> Self {
        Self(limits(quota).map(|(name, used, hard)| (name.to_owned(), hard.millis() - used.millis())).collect())
    }

    /// Whether something that did not fit `before` might fit now.
    pub fn exceeds(&self, before: &Self) -> bool {
        before.0.iter().any(|(name, then)| self.0.get(name).is_none_or(|now| now > then))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn quota(spec: Value, resource: &str, used: &str, hard: &str) -> ResourceQuota {
        let status = json!({"used": {resource: used}, "hard": {resource: hard}});
        serde_json::from_value(json!({"metadata": {"name": "team"}, "spec": spec, "status": status})).unwrap()
    }

    fn container(cpu: &str) -> Value {
        json!({"resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn a_gang_fits_whole_or_not_at_all() {
        let pod = Usage::of_pod(&json!({"spec": {"containers": [container("1")]}}));
        let quotas = [quota(json!({}), "requests.cpu", "1500m", "4")];
        assert_eq!(shortage(&quotas, &[&pod; 2]), None);
        let why = "the gang needs 3 of requests.cpu, and ResourceQuota team has 1500m of 4 in use";
        assert_eq!(shortage(&quotas, &[&pod; 3]).as_deref(), Some(why));
    }

    #[test]
    fn services_count_and_an_overdrawn_quota_for_something_else_does_not() {
        let service = Usage::of_object(Resource::SERVICE);
        assert!(shortage(&[quota(json!({}), "count/services", "0", "1")], &[&service; 2]).is_some());
        assert_eq!(shortage(&[quota(json!({}), "pods", "5", "1")], &[&service; 2]), None);
    }

    #[test]
    fn a_scoped_quota_counts_only_its_own_pods() {
        let pod = Usage::of_pod(&json!({"spec": {"priorityClassName": "high", "containers": [container("1")]}}));
        let class = |operator: &str| json!({"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": ["high"]}]}});
        let scope = |name: &str| json!({"scopes": [name]});
        for (spec, counts) in [
            (class("In"), true),
            (class("NotIn"), false),
            (scope("BestEffort"), false),
            (scope("NotTerminating"), true),
        ] {
            assert_eq!(shortage(&[quota(spec.clone(), "pods", "0", "0")], &[&pod]).is_some(), counts, "{spec}");
        }
    }

    #[test]
    fn init_steps_sidecars_and_overhead_count_as_in_kubernetes() {
        let mut sidecar = container("1");
        sidecar["restartPolicy"] = "Always".into();
        let cpu = |init: &str| {
            let inits = [sidecar.clone(), container(init)];
            let spec = json!({"initContainers": inits, "containers": [container("2")], "overhead": {"cpu": "100m"}});
            total(&spec, "requests")["cpu"].millis()
        };
        assert_eq!((cpu("1"), cpu("5")), (3100, 6100));
    }

    #[test]
    fn only_more_room_is_worth_a_second_look() {
        let room = |used| Headroom::of(&quota(json!({}), "pods", used, "4"));
        assert!(room("1").exceeds(&room("2")));
        assert!(!room("3").exceeds(&room("2")));
    }
}
