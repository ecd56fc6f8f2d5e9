//! Other projects' forms in snapshots and in `what-if`. Kubernetes' own are recorded objects, written from its types.

use super::offline::cluster;
use super::*;

fn native(version: &str, kind: &str, spec: Value) -> Value {
    let metadata = json!({"name": "train", "namespace": "default"});
    json!({"apiVersion": format!("scheduling.k8s.io/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

/// A gang of `size` pods of one GPU, as each release of Kubernetes stores it.
fn native_gangs(size: usize) -> Vec<Vec<Value>> {
    let policy = json!({"gang": {"minCount": size}});
    let by_name = json!({"schedulingGroup": {"podGroupName": "train"}});
    let groups = json!({"podGroups": [{"name": "workers", "policy": policy}]});
    let mut all = vec![(
        native("v1alpha1", "Workload", groups),
        json!({"workloadRef": {"name": "train", "podGroup": "workers"}}),
    )];
    for version in ["v1alpha2", "v1alpha3", "v1beta1"] {
        all.push((native(version, "PodGroup", json!({"schedulingPolicy": policy})), by_name.clone()));
    }
    let with_pods = |(group, field): (Value, Value)| {
        let pods = (0..size).map(|index| pod(&format!("train-{index}")).gpus(1).spec(field.clone()).json());
        pods.chain([group]).collect()
    };
    all.into_iter().map(with_pods).collect()
}

#[test]
fn kubernetes_own_gangs_start_whole_or_not_at_all() {
    for (short, fitting) in native_gangs(9).into_iter().zip(native_gangs(8)) {
        cluster(vec![]).what_if(short.clone(), "").says(3, &["8 of 9 members fit"]);
        cluster(vec![short]).run("explain train-0").says(3, &["8 of 9 members fit"]);
        let answer = cluster(vec![]).what_if(fitting, "-o json").json();
        let [outcome] = list(&answer["outcomes"]) else { panic!("{answer}") };
        assert_eq!([&outcome["starts"], &outcome["pods"]], [&json!(true), &json!(8)], "{answer}");
    }
}

#[test]
fn a_snapshot_keeps_what_the_forms_on_a_pod_say() {
    let tasks = json!([{"name": "all", "minMember": 9, "minResource": {"nvidia.com/gpu": 1}}]).to_string();
    let kueue = pod("first")
        .label("kueue.x-k8s.io/pod-group-name", "g")
        .annotation("kueue.x-k8s.io/pod-group-total-count", "9")
        .annotation("kueue.x-k8s.io/pod-group-fast-admission", "true");
    let yunikorn = pod("first")
        .annotation("yunikorn.apache.org/app-id", "g")
        .annotation("yunikorn.apache.org/task-group-name", "all")
        .annotation("yunikorn.apache.org/task-groups", &tasks);
    for first in [kueue, yunikorn] {
        cluster(vec![vec![first.gpus(1).json()]]).run("explain first").says(3, &["8 of 9 members fit"]);
    }
}

#[test]
fn what_if_reads_a_topology_from_the_files() {
    let kai = |size: usize| {
        let constraint = json!({"topology": "site", "requiredTopologyLevel": "cabinet"});
        let objects = [
            (
                "scheduling.run.ai/v2alpha2",
                "PodGroup",
                "g",
                json!({"minMember": size, "topologyConstraint": constraint}),
            ),
            (
                "kai.scheduler/v1alpha1",
                "Topology",
                "site",
                json!({"levels": [{"nodeLabel": "rack", "alias": "cabinet"}]}),
            ),
        ];
        let objects = objects.map(|(api, kind, name, spec)| json!({"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec}));
        let pods = (0..size).map(|index| pod(&format!("g-{index}")).gpus(1).annotation("pod-group-name", "g").json());
        pods.chain(objects).collect::<Vec<_>>()
    };
    cluster(vec![]).what_if(kai(4), "").says(0, &["would start"]);
    cluster(vec![]).what_if(kai(5), "").says(3, &["rack"]);
}

#[test]
fn what_if_makes_groves_gangs_of_a_pod_clique_set() {
    let clique = |name: &str, replicas: Value| json!({"name": name, "spec": {"replicas": replicas, "podSpec": pod("p").gpus(1).json()["spec"]}});
    let set = |workers: Value| {
        let template = json!({
            "cliques": [clique("front", json!(1)), clique("lead", json!(1)), clique("work", workers)],
            "podCliqueScalingGroups": [{"name": "model", "cliqueNames": ["lead", "work"], "replicas": 2}],
        });
        json!({"apiVersion": "grove.io/v1alpha1", "kind": "PodCliqueSet", "metadata": {"name": "s"}, "spec": {"replicas": 1, "template": template}})
    };
    let answer = cluster(vec![]).what_if(set(json!(3)), "-o json").json();
    let found: Vec<Value> =
        list(&answer["outcomes"]).iter().map(|it| json!([it["kind"], it["name"], it["pods"], it["starts"]])).collect();
    assert_eq!(found, [json!(["PodGang", "s-0", 5, true]), json!(["PodGang", "s-0-model-0", 4, false])]);
    cluster(vec![]).what_if(set(json!(-1)), "").says(1, &["PodCliqueSet s", "replicas: -1 is not a whole number"]);
    cluster(vec![]).what_if(set(json!(1_000_000)), "").says(1, &["the limit is 10000"]);
}
