//! Tables of pods and workloads, and what is read from each.

use serde_json::{Value, json};

use super::{pod, workload};
use crate::api::names::{GROUP, MIN_MEMBER, POD_GROUP_API};
use crate::api::owners::JOB;
use crate::k8s::syntax::is_object_name;
use crate::scheduling::model::{Declaration, PodInfo};

fn read(object: Value) -> PodInfo {
    let mut whole = json!({"metadata": {"namespace": "team", "name": "pod", "uid": "u", "creationTimestamp": null}});
    json_patch::merge(&mut whole, &object);
    pod(&whole.to_string()).unwrap().1
}

fn asking(cpu: &str) -> Value {
    json!({"name": cpu, "resources": {"requests": {"cpu": cpu}, "limits": {"cpu": "64"}}})
}

fn sidecar(cpu: &str) -> Value {
    let mut container = asking(cpu);
    container["restartPolicy"] = "Always".into();
    container
}

#[test]
fn requests_follow_the_schedulers_formula() {
    let whole_pod = json!({"requests": {"cpu": "8"}});
    for (case, spec, millis) in [
        ("nothing", json!({"containers": [{"name": "main"}]}), 0),
        ("containers add up", json!({"containers": [asking("1"), asking("500m")]}), 1500),
        ("rounded once, at the end", json!({"containers": [asking("400u"), asking("400u")]}), 1),
        ("a small init container", json!({"initContainers": [asking("1")], "containers": [asking("2")]}), 2000),
        ("the largest one", json!({"initContainers": [asking("3"), asking("4")], "containers": [asking("2")]}), 4000),
        ("a sidecar stays", json!({"initContainers": [sidecar("1")], "containers": [asking("2")]}), 3000),
        ("one before", json!({"initContainers": [sidecar("1"), asking("4")], "containers": [asking("2")]}), 5000),
        ("one after", json!({"initContainers": [asking("4"), sidecar("1")], "containers": [asking("2")]}), 4000),
        ("two", json!({"initContainers": [sidecar("1"), sidecar("2"), asking("4")], "containers": []}), 7000),
        ("overhead", json!({"initContainers": [asking("4")], "overhead": {"cpu": "250m"}}), 4250),
        ("the pod's own", json!({"containers": [asking("2")], "resources": whole_pod}), 8000),
        ("with overhead", json!({"containers": [asking("2")], "resources": whole_pod, "overhead": {"cpu": 1}}), 9000),
    ] {
        let pod = read(json!({"spec": spec}));
        assert_eq!([pod.shape.requests.get("cpu"), pod.shape.requests.get("pods")], [millis, 1], "{case}");
    }
}

#[test]
fn preferences_are_noted() {
    let preferred = |kind: &str| json!({"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}});
    let spread = |when: &str| json!({"topologySpreadConstraints": [{"whenUnsatisfiable": when}]});
    for (spec, prefers) in [
        (json!({"affinity": {"nodeAffinity": {}}}), false),
        (spread("DoNotSchedule"), false),
        (spread("ScheduleAnyway"), true),
        (preferred("nodeAffinity"), true),
        (preferred("podAffinity"), true),
        (preferred("podAntiAffinity"), true),
    ] {
        assert_eq!(read(json!({"spec": spec})).shape.prefers, prefers, "{spec}");
    }
}

#[test]
fn each_resource_is_worked_out_by_itself() {
    let container = |requests: Value| json!([{"resources": {"requests": requests}}]);
    let spec = json!({
        "initContainers": container(json!({"cpu": "4", "memory": "1Gi", "ephemeral-storage": "50E"})),
        "containers": container(json!({"cpu": "1", "memory": "2Gi", "nvidia.com/gpu": "2"})),
        "resources": {"requests": {"memory": "3Gi", "hugepages-2Mi": "4Mi", "nvidia.com/gpu": "1"}},
    });
    let pod = read(json!({"spec": spec}));
    let amounts = ["cpu", "memory", "hugepages-2Mi", "nvidia.com/gpu", "ephemeral-storage"];
    assert_eq!(amounts.map(|name| pod.shape.requests.get(name)), [4000, 3 << 30, 4 << 20, 2, 50 * 10i128.pow(18)]);
}

#[test]
fn a_container_that_is_being_resized_counts_as_the_larger() {
    for (has, millis) in [("1", 2000), ("3", 3000)] {
        let status = json!({"containerStatuses": [{"name": "2", "resources": {"requests": {"cpu": has}}}]});
        let pod = read(json!({"spec": {"containers": [asking("2")]}, "status": status}));
        assert_eq!(pod.shape.requests.get("cpu"), millis);
    }
}

#[test]
fn a_resize_that_is_infeasible_counts_as_what_the_pod_has() {
    let pending =
        |reason: &str| json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}]});
    let has = json!({"name": "100", "resources": {"requests": {"cpu": "1"}}, "allocatedResources": {"cpu": "2"}});
    let specs = [
        (json!({"containers": [asking("100")]}), json!({"containerStatuses": [has]})),
        (json!({"initContainers": [sidecar("100")]}), json!({"initContainerStatuses": [has]})),
        (json!({"resources": {"requests": {"cpu": "100"}}}), has.clone()),
    ];
    for (spec, granted) in specs {
        for (mut status, millis) in [
            (pending("Infeasible"), 2000),
            (json!({"resize": "Infeasible"}), 2000),
            (pending("Deferred"), 100_000),
            (json!({}), 100_000),
        ] {
            json_patch::merge(&mut status, &granted);
            let pod = read(json!({"spec": spec, "status": status}));
            assert_eq!(pod.shape.requests.get("cpu"), millis, "{spec} {status}");
        }
        let unreported = read(json!({"spec": spec, "status": pending("Infeasible")}));
        assert_eq!(unreported.shape.requests.get("cpu"), 100_000, "{spec}");
    }
}

#[test]
fn a_pod_that_is_being_shrunk_as_a_whole_counts_as_what_it_still_has() {
    let memory = json!([{"resources": {"requests": {"memory": "1Gi"}}}]);
    let spec = json!({"containers": memory, "resources": {"requests": {"cpu": "1"}}});
    let status = json!({"resources": {"requests": {"cpu": "4", "memory": "1Mi"}}, "allocatedResources": {"cpu": "1"}});
    let pod = read(json!({"spec": spec, "status": status}));
    assert_eq!(["cpu", "memory"].map(|name| pod.shape.requests.get(name)), [4000, 1 << 30]);
}

#[test]
fn what_the_planner_does_not_model_is_named() {
    for (spec, unmodelled) in [
        (json!({"volumes": [{"name": "v", "emptyDir": {}}], "hostNetwork": true}), None),
        (json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]}), None),
        (json!({"volumes": [{"name": "v", "iscsi": {}}]}), Some("volumes")),
        (json!({"resourceClaims": [{"name": "gpu"}]}), Some("spec.resourceClaims")),
        (json!({"fromTheFuture": 1}), Some("spec.fromTheFuture")),
        (json!({"containers": [{"fromTheFuture": 1}]}), Some("a container's fromTheFuture")),
        (json!({"affinity": {"rackAffinity": {}}}), Some("rackAffinity in spec.affinity")),
        (json!({"tolerations": [{"key": "age", "operator": "Gt", "value": "1"}]}), Some("spec.tolerations")),
    ] {
        assert_eq!(read(json!({"spec": spec})).shape.unmodelled.as_deref(), unmodelled, "{spec}");
    }
}

/// `API/NAME`, then ` of N` if it states the quorum. Or the fault, or nothing.
fn summary(declared: Option<&Declaration>) -> String {
    let Some(Declaration { group, min_member, fault, .. }) = declared else { return String::new() };
    let group = group.iter().map(|(api, name)| format!("{}/{name}", if *api == POD_GROUP_API { "own" } else { api }));
    group.chain(min_member.map(|count| format!(" of {count}"))).chain(fault.as_deref().map(str::to_owned)).collect()
}

const PAIR_NAME: &str = "pod-group.scheduling.sigs.k8s.io/name";
const PAIR_QUORUM: &str = "pod-group.scheduling.sigs.k8s.io/min-available";
const KOORDINATOR_NAME: &str = "gang.scheduling.koordinator.sh/name";
const KOORDINATOR_QUORUM: &str = "gang.scheduling.koordinator.sh/min-available";

#[test]
fn each_form_names_its_group() {
    for (labels, annotations, expected) in [
        (json!({}), json!({}), ""),
        (json!({GROUP: ""}), json!({}), ""),
        (json!({GROUP: "g"}), json!({}), "own/g"),
        (json!({GROUP: "g"}), json!({GROUP: "g", MIN_MEMBER: "3"}), "own/g of 3"),
        (json!({"scheduling.x-k8s.io/pod-group": "x"}), json!({GROUP: "g"}), "own/g"),
        (json!({"kueue.x-k8s.io/pod-group-name": "k"}), json!({GROUP: "g"}), "own/g"),
        (json!({"scheduling.x-k8s.io/pod-group": "g"}), json!({}), "scheduling.x-k8s.io/g"),
        (json!({"pod-group.scheduling.sigs.k8s.io": "g"}), json!({}), "scheduling.sigs.k8s.io/g"),
        (json!({PAIR_NAME: "g", PAIR_QUORUM: "2"}), json!({}), "own/g of 2"),
        (json!({PAIR_NAME: "g", PAIR_QUORUM: "0"}), json!({}), ""),
        (json!({PAIR_NAME: "g"}), json!({}), ""),
        (json!({}), json!({"scheduling.k8s.io/group-name": "g"}), "scheduling.volcano.sh/g"),
        (json!({}), json!({"scheduling.volcano.sh/group-name": "g"}), "scheduling.volcano.sh/g"),
        (json!({}), json!({KOORDINATOR_NAME: "g", KOORDINATOR_QUORUM: "2"}), "own/g of 2"),
        (json!({}), json!({KOORDINATOR_NAME: "g"}), "scheduling.x-k8s.io/g"),
    ] {
        let pod = read(json!({"metadata": {"labels": labels, "annotations": annotations}}));
        assert_eq!(summary(pod.declared.as_deref()), expected, "{labels} {annotations}");
    }
}

#[test]
fn names_that_no_object_may_have_stay_apart() {
    let [one, other] = ["My_Job", "my_job"].map(|name| {
        let pod = read(json!({"metadata": {"labels": {PAIR_NAME: name, PAIR_QUORUM: "2"}}}));
        pod.declared.unwrap().group.unwrap().1
    });
    assert!(one != other && one.starts_with("myjob-") && is_object_name(&one), "{one} {other}");
}

#[test]
fn a_declaration_that_cannot_be_followed_says_why() {
    let annotated = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    let tied = json!({KOORDINATOR_NAME: "a", "gang.scheduling.koordinator.sh/groups": r#"["team/a","team/b"]"#});
    for (object, words) in [
        (annotated(json!({GROUP: "g", MIN_MEMBER: ""})), "\"\" is not a whole number"),
        (annotated(json!({GROUP: "g", MIN_MEMBER: "0"})), "\"0\" is not a whole number of at least 1"),
        (annotated(json!({GROUP: "g", MIN_MEMBER: "4294967296"})), "4294967296 members, and the limit is"),
        (annotated(json!({GROUP: "a/b"})), "cannot be the name of a PodGroup"),
        (annotated(json!({"scheduling.k8s.io/group-name": "a/b"})), "cannot be the name of a PodGroup"),
        (annotated(json!({KOORDINATOR_NAME: "g", KOORDINATOR_QUORUM: "few"})), "min-available: \"few\""),
        (annotated(tied), "ties gangs together"),
        (annotated(json!({"pod-group-name": "a/b"})), "pod-group-name: \"a/b\" cannot be the name"),
        (annotated(json!({"scheduling.volcano.sh/group-min-member": "2"})), "is read on a workload, not on a pod"),
    ] {
        let fault = read(object).declared.and_then(|declared| declared.fault).unwrap_or_default();
        assert!(fault.contains(words), "{fault:?} lacks {words:?}");
    }
}

#[test]
fn a_workload_declares_a_gang_in_our_keys_or_volcanos() {
    const VOLCANO: &str = "scheduling.volcano.sh/group-min-member";
    for (annotations, expected) in [
        (json!({}), ""),
        (json!({GROUP: "g", MIN_MEMBER: "2", VOLCANO: "3"}), "own/g of 2"),
        (json!({VOLCANO: "3"}), "own/job-01234567 of 3"),
    ] {
        let job = json!({"metadata": {"name": "job", "uid": "01234567-89ab", "annotations": annotations}});
        assert_eq!(summary(workload(JOB, job.to_string()).unwrap().1.declared.as_deref()), expected);
    }
}
