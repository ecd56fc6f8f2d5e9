//! Each limit, at its value and one past it.

use chrono::TimeDelta;
use serde_json::{Value, json};

use super::{DIALECTS, RawCustom, pod};
use crate::api::limits::{self, Limit};
use crate::api::names;
use crate::scheduling::model::{GangSpec, PodInfo};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The field that the message names, and the part of an object that has so many of what is limited.
type Case = (Limit, &'static str, fn(usize) -> Value);

fn check_all(cases: &[Case], fault_of: fn(Value) -> Option<String>) {
    for (limit, field, make) in cases {
        assert_eq!(fault_of(make(limit.most)), None, "{field} at its limit");
        let fault = fault_of(make(limit.most + 1)).unwrap_or_else(|| panic!("{field} passes its limit"));
        assert!(fault.starts_with(field) && fault.ends_with(&format!(" {}", limit.most)), "{field}: {fault}");
        assert!(fault.len() < 120, "{fault}");
    }
}

fn long(length: usize) -> String {
    "x".repeat(length)
}

fn map(count: usize, value: Value) -> Value {
    (0..count).map(|index| (format!("a.b/k{index}"), value.clone())).collect()
}

fn hint(key: &str, text: String) -> Value {
    json!({"metadata": {"annotations": {key: text}}})
}

fn merged(mut object: Value, patch: &Value) -> String {
    json_patch::merge(&mut object, patch);
    object.to_string()
}

fn group(patch: &Value) -> Result<GangSpec, String> {
    let object = merged(json!({"metadata": {}, "spec": {"minMember": 1}}), patch);
    DIALECTS[0].decode(object).unwrap().0.spec.map_err(|fault| fault.to_string())
}

fn queue_fault(spec: &str) -> Option<String> {
    serde_json::from_str::<RawCustom>(&format!(r#"{{"metadata": {{}}, "spec": {spec}}}"#)).unwrap().queue().err()
}

fn member(patch: &Value) -> PodInfo {
    let containers = json!([{"resources": {"requests": {"nvidia.com/gpu": "8"}}}]);
    let usual = json!({"metadata": {"annotations": {names::GROUP: "g"}}, "spec": {"containers": containers}});
    pod(&merged(usual, patch)).unwrap().1
}

const HINTS: [Case; 3] = [
    (limits::TOPOLOGY_LEVELS, names::PREFER_TOPOLOGY, |n| hint(names::PREFER_TOPOLOGY, vec!["k"; n].join(","))),
    (limits::HINT, names::MAX_RUNTIME, |n| hint(names::MAX_RUNTIME, format!("{}1h", "0".repeat(n - 2)))),
    (limits::NAME, names::QUEUE, |n| json!({"metadata": {"labels": {names::QUEUE: long(n)}}})),
];

#[test]
fn a_pod_group_past_a_limit_is_refused_by_field() {
    let cases: [Case; 7] = [
        (limits::MEMBERS, "spec.minMember", |n| json!({"spec": {"minMember": n}})),
        (limits::MEMBERS, "spec.minRoleMember[a]", |n| json!({"spec": {"minRoleMember": {"a": n}}})),
        (limits::ROLES, "spec.minRoleMember", |n| json!({"spec": {"minRoleMember": map(n, json!(1))}})),
        (limits::NAME, "spec.minRoleMember", |n| json!({"spec": {"minRoleMember": {long(n): 1}}})),
        (limits::RESOURCES, "spec.minResources", |n| json!({"spec": {"minResources": map(n, json!(1))}})),
        (limits::KEY, "spec.minResources", |n| json!({"spec": {"minResources": {long(n): 1}}})),
        (limits::NAME, "spec.priorityClassName", |n| json!({"spec": {"priorityClassName": long(n)}})),
    ];
    check_all(&[&cases[..], &HINTS].concat(), |patch| group(&patch).err());
}

#[test]
fn a_queue_past_a_limit_is_refused_by_field() {
    let cases: [Case; 5] = [
        (limits::NAME, "spec.parent", |n| json!({"parent": long(n)})),
        (limits::QUEUE_WEIGHT, "spec.weight", |n| json!({"weight": n})),
        (limits::QUEUE_NAMESPACES, "spec.namespaces", |n| json!({"namespaces": vec!["a"; n]})),
        (limits::RESOURCES, "spec.limit", |n| json!({"limit": map(n, json!(1))})),
        (limits::KEY, "spec.guaranteed", |n| json!({"guaranteed": {long(n): 1}})),
    ];
    check_all(&cases, |spec| queue_fault(&spec.to_string()));
}

fn node_terms(terms: Vec<Value>) -> Value {
    json!({"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}})
}

fn preferred(term: Value, count: usize) -> Value {
    let terms = vec![json!({"weight": 1, "preference": term}); count];
    json!({"spec": {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}})
}

fn pod_terms(kind: &str, count: usize) -> Value {
    json!({"spec": {"affinity": {kind: {REQUIRED: vec![json!({"labelSelector": {}, "topologyKey": "k"}); count]}}}})
}

fn container(mut fields: Value) -> Value {
    fields["resources"]["requests"]["nvidia.com/gpu"] = "8".into();
    json!({"spec": {"containers": [fields]}})
}

const OF_PODS: [Case; 16] = [
    (limits::LABELS, "metadata.labels", |n| json!({"metadata": {"labels": map(n, json!("v"))}})),
    (limits::NAME, "the pod's role", |n| hint("volcano.sh/task-spec", long(n))),
    (limits::OWNERS, "metadata.ownerReferences", |n| json!({"metadata": {"ownerReferences": vec![json!({}); n]}})),
    (limits::NAME, "metadata.ownerReferences", |n| json!({"metadata": {"ownerReferences": [{"name": long(n)}]}})),
    (limits::RESOURCES, "spec.containers", |n| container(json!({"resources": {"requests": map(n - 1, json!("1"))}}))),
    (limits::HOST_PORTS, "spec.containers", |n| container(json!({"ports": vec![json!({"hostPort": 80}); n]}))),
    (limits::TOLERATIONS, "spec.tolerations", |n| json!({"spec": {"tolerations": vec![json!({}); n]}})),
    (limits::REQUIREMENTS, "spec.nodeSelector", |n| json!({"spec": {"nodeSelector": map(n, json!("v"))}})),
    (limits::KEY, "spec.nodeSelector", |n| json!({"spec": {"nodeSelector": {"k": long(n)}}})),
    (limits::NODE_TERMS, "spec.affinity.nodeAffinity", |n| node_terms(vec![json!({}); n])),
    (limits::VALUES, "spec.affinity.nodeAffinity", |n| {
        let term = |values| json!({"matchFields": [{"operator": "In", "values": vec!["v"; values]}]});
        node_terms(vec![term(n / 2), term(n - n / 2)])
    }),
    (limits::NODE_TERMS, "spec.affinity.nodeAffinity, preferred", |n| preferred(json!({}), n)),
    (limits::VALUES, "spec.affinity.nodeAffinity, preferred", |n| {
        preferred(json!({"matchFields": [{"operator": "In", "values": vec!["v"; n]}]}), 1)
    }),
    (limits::POD_TERMS, "spec.affinity.podAffinity", |n| pod_terms("podAffinity", n)),
    (limits::POD_TERMS, "spec.affinity.podAntiAffinity", |n| pod_terms("podAntiAffinity", n)),
    (
        limits::POD_TERMS,
        "spec.topologySpreadConstraints",
        |n| json!({"spec": {"topologySpreadConstraints": vec![json!({"whenUnsatisfiable": "DoNotSchedule"}); n]}}),
    ),
];

#[test]
fn an_unbound_pod_past_a_limit_is_refused_by_field() {
    let declarations: [Case; 2] = [
        (limits::NAME, names::GROUP, |n| hint(names::GROUP, long(n))),
        (limits::MEMBERS, names::MIN_MEMBER, |n| hint(names::MIN_MEMBER, n.to_string())),
    ];
    let cases = [&OF_PODS[..], &HINTS, &declarations].concat();
    check_all(&cases, |patch| member(&patch).declared?.fault.map(|fault| fault.to_string()));
}

#[test]
fn a_bound_pod_past_a_limit_keeps_its_gang_its_room_and_what_keeps_others_away() {
    for (limit, field, make) in OF_PODS {
        let [within, past] = [limit.most, limit.most + 1].map(|count| {
            let mut patch = make(count);
            patch["spec"]["nodeName"] = "node".into();
            member(&patch)
        });
        assert_eq!(past.declared, member(&json!({})).declared, "{field}");
        assert_eq!(past.shape.requests.get("nvidia.com/gpu"), 8, "{field}");
        assert_eq!(past.shape.ports, within.shape.ports, "{field}");
        assert_eq!(past.shape.anti_affinity, within.shape.anti_affinity, "{field}");
    }
}

#[test]
fn no_message_carries_a_huge_text() {
    let huge = long(900_000).to_uppercase();
    let faults = [
        group(&json!({"spec": {"maxScheduleTime": huge}})).err(),
        group(&json!({"spec": {"onMemberLoss": huge}})).err(),
        group(&json!({"spec": {"minMember": huge}})).err(),
        group(&json!({"spec": {"minResources": {"cpu": huge}}})).err(),
        group(&hint(names::REQUIRE_TOPOLOGY, huge[..8000].into())).err(),
        queue_fault(&json!({"namespaces": [huge]}).to_string()),
        member(&hint(names::MIN_MEMBER, huge.clone())).declared.unwrap().fault.map(|fault| fault.to_string()),
    ];
    for fault in faults.map(Option::unwrap) {
        assert!(fault.len() <= limits::MESSAGE.most && fault.contains("X...X"), "{}", &fault[..100]);
    }
}

#[test]
fn a_value_of_any_depth_is_the_fault_of_its_own_object() {
    let deep = format!(r#"{{"cpu": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    assert!(queue_fault(&format!(r#"{{"limit": {deep}}}"#)).unwrap().starts_with("spec.limit[cpu]: "));
    let object = format!(r#"{{"metadata": {{}}, "spec": {{"minMember": 1, "minResources": {deep}}}}}"#);
    assert!(DIALECTS[0].decode(object).unwrap().0.spec.unwrap_err().starts_with("spec.minResources[cpu]: "));
}

#[test]
fn times_saturate() {
    let runtime = group(&hint(names::MAX_RUNTIME, "2500000h".into())).unwrap().max_runtime;
    assert_eq!(runtime, Some(TimeDelta::days(3650)));
    let last = "+262142-12-31T23:59:59Z";
    let pod = member(&json!({"metadata": {"creationTimestamp": last, "deletionTimestamp": last}}));
    assert_eq!((pod.created, pod.gone_by), (limits::LAST_TIME, Some(limits::LAST_TIME)));
}
