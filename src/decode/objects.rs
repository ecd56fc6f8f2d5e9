//! Nodes, namespaces, priority classes, disruption budgets and workloads.

use serde::Deserialize;

use super::autoscalers::{self, NodeFacts};
use super::constraints::LabelSelector;
use super::directives::{directives, switch};
use super::meta::{Meta, or_default};
use super::requests::ResourceList;
use super::{declaration, pod_limits};
use crate::api::limits;
use crate::api::quantity::Quantity;
use crate::k8s::Resource;
use crate::scheduling::Event;
use crate::scheduling::model::{
    CORDON, DisruptionBudget, Ending, GangKey, NodeInfo, Owner, Phase, PriorityClass, Resources, Selector, Standstill,
    Taint, Text, Workload,
};

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a, Spec: Default + Deserialize<'de>, Status: Default + Deserialize<'de>"))]
struct Object<'a, Spec = serde::de::IgnoredAny, Status = serde::de::IgnoredAny> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
    /// A PriorityClass's.
    #[serde(default)]
    value: i32,
    #[serde(rename = "preemptionPolicy")]
    preemption_policy: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    unschedulable: bool,
    #[serde(deserialize_with = "or_default")]
    taints: Vec<RawTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawTaint {
    key: Text,
    value: Text,
    effect: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus<'a> {
    #[serde(borrow)]
    allocatable: ResourceList<'a>,
}

pub fn node(json: &str) -> serde_json::Result<(Text, String, Event)> {
    node_with_facts(json).map(|(node, _)| node)
}

pub fn node_with_facts(json: &str) -> serde_json::Result<((Text, String, Event), NodeFacts)> {
    let Object { metadata: meta, spec, status, .. } = serde_json::from_str::<Object<NodeSpec, NodeStatus>>(json)?;
    let facts = autoscalers::of_node(&meta);
    let cordon =
        spec.unschedulable.then(|| RawTaint { key: CORDON.into(), value: "".into(), effect: "NoSchedule".into() });
    let all = cordon.into_iter().chain(spec.taints).map(|RawTaint { key, value, effect }| Taint { key, value, effect });
    let (soft_taints, taints) = all.partition(|taint| &*taint.effect == "PreferNoSchedule");
    // kube-scheduler counts in 64 bits, so more than that never fits.
    let allocatable = status.allocatable.0.iter().map(|(name, amount)| (&**name, amount.0.min(Quantity::LARGEST)));
    let info = NodeInfo {
        name: meta.name.clone(),
        uid: meta.uid.into(),
        labels: meta.labels.to_labels(),
        taints,
        soft_taints,
        allocatable: Resources::from_quantities(allocatable),
        marks: Default::default(),
    };
    Ok(((meta.name.clone(), meta.resource_version, Event::Node(meta.name, Some(info))), facts))
}

pub fn namespace(json: &str) -> serde_json::Result<(Text, String, Event)> {
    let meta = serde_json::from_str::<Object>(json)?.metadata;
    let event = Event::Namespace(meta.name.clone(), Some(meta.labels.to_labels()), switch(&meta));
    Ok((meta.name, meta.resource_version, event))
}

pub fn priority_class(json: &str) -> serde_json::Result<(Text, String, Event)> {
    let Object { metadata: meta, value, preemption_policy, .. } = serde_json::from_str::<Object>(json)?;
    let class = PriorityClass { value, preempts: preemption_policy.as_deref() != Some("Never") };
    Ok((meta.name.clone(), meta.resource_version, Event::PriorityClass(meta.name, Some(class))))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BudgetSpec<'a> {
    #[serde(borrow)]
    selector: Option<LabelSelector<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i32,
}

/// A PodDisruptionBudget, by namespace and name.
pub fn budget(json: &str) -> serde_json::Result<((Text, Text), String, Event)> {
    let Object { metadata: meta, spec, status, .. } = serde_json::from_str::<Object<BudgetSpec, BudgetStatus>>(json)?;
    let is_current = status.observed_generation >= meta.generation;
    let selector = spec.selector.map_or_else(Selector::nothing, |selector| selector.selector());
    let budget = DisruptionBudget {
        // One that is too long to match against every victim protects its whole namespace.
        selector: if selector.0.len() > limits::REQUIREMENTS.most { Selector::default() } else { selector },
        allowed: usize::try_from(status.disruptions_allowed).ok().filter(|_| is_current).unwrap_or(0),
    };
    let key = (meta.namespace.clone(), meta.name.clone());
    Ok((key, meta.resource_version, Event::DisruptionBudget(meta.namespace, meta.name, Some(budget))))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WorkloadSpec {
    replicas: Option<u32>,
    parallelism: Option<u32>,
    completions: Option<u32>,
    pod_management_policy: Option<String>,
    active_deadline_seconds: Option<i64>,
    suspend: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadStatus {
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<WorkloadCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WorkloadCondition {
    r#type: String,
    status: String,
    reason: Option<String>,
}

/// The conditions of a Job that will make no more pods.
const ENDED: [&str; 4] = ["Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"];

/// The workload's resource version, and the workload. `owners::workload` adds its rule.
pub fn workload(resource: Resource, json: impl AsRef<[u8]>) -> serde_json::Result<(String, Workload)> {
    let Object { metadata: meta, spec, status, .. } =
        serde_json::from_slice::<Object<WorkloadSpec, WorkloadStatus>>(json.as_ref())?;
    let ending = status.conditions.iter().find(|it| it.status == "True" && ENDED.contains(&&*it.r#type)).map(|it| {
        let cause = it.reason.clone().map(|reason| limits::brief(reason).into());
        match it.r#type.starts_with("Fail") {
            true => Ending { phase: Phase::Failed, cause },
            false => Ending { phase: Phase::Finished, cause: None },
        }
    });
    let has_ended = ending.is_some();
    let is_idle = spec.suspend == Some(true) || spec.replicas.or(spec.parallelism) == Some(0);
    let ordered = spec.pod_management_policy.filter(|policy| policy == "OrderedReady").map(|_| 1);
    let limits = [
        (ordered, "podManagementPolicy: OrderedReady; use Parallel"),
        (spec.parallelism, "spec.parallelism; raise it, or lower minMember"),
        (spec.completions, "spec.completions; raise it, or lower minMember"),
        (spec.replicas, "spec.replicas; raise it, or lower minMember"),
    ];
    let mut workload = Workload {
        id: Owner {
            uid: meta.uid.clone().into(),
            api_version: resource.api_version.into(),
            kind: resource.kind.into(),
            name: meta.name.clone(),
            controller: true,
        },
        controller: meta.owners().find(|owner| owner.controller).filter(|it| pod_limits::check_owner(it).is_ok()),
        declared: declaration::of_workload(&meta, resource == crate::api::owners::JOB),
        directives: directives(&meta),
        switch: switch(&meta),
        rule: None,
        outcome: None,
        standstill: None,
        is_active: !has_ended && !is_idle && meta.deletion_timestamp.is_none(),
        deadline: spec
            .active_deadline_seconds
            .and_then(|seconds| seconds.try_into().ok())
            .filter(|seconds| *seconds > 0),
        width: limits.into_iter().filter_map(|(limit, why)| Some((limit?, why))).min_by_key(|(limit, _)| *limit),
    };
    if has_ended || spec.suspend == Some(true) {
        workload.standstill = Some(standstill(&workload, json.as_ref(), ending)?);
    }
    Ok((meta.resource_version, workload))
}

/// For a workload that is suspended or has ended. Only then is its template read.
pub fn standstill(workload: &Workload, json: &[u8], ending: Option<Ending>) -> serde_json::Result<Box<Standstill>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Spec<'a> {
        #[serde(borrow)]
        template: Template<'a>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Template<'a> {
        #[serde(borrow)]
        metadata: Meta<'a>,
    }
    let Object { metadata: meta, spec, .. } = serde_json::from_slice::<Object<Spec>>(json)?;
    let of_template = declaration::of_pod(&spec.template.metadata, None, None);
    let named = workload.declared.iter().chain(&of_template).find_map(|declared| declared.group.clone());
    let gang = named.map(|(api, name)| GangKey { namespace: meta.namespace.clone(), name, api });
    let labels = Standstill::labels(|key| meta.labels.get(key));
    let (namespace, created) = (meta.namespace, meta.creation_timestamp);
    Ok(Box::new(Standstill { workload: workload.id.clone(), namespace, created, labels, gang, ending }))
}
