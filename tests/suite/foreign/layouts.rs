//! The forms that have parts or later members: one slot short nothing binds, and with it all do.

use muster::api::resources::{HYPER_NODE, KAI_POD_GROUP, KAI_TOPOLOGY, VOLCANO_POD_GROUP};

use super::*;
use crate::gangs::steps::*;

const RACK: &str = "example.com/rack";
const KAI: Group = Group(KAI_POD_GROUP.api_version, "kai");
const GROVE: Group = Group(POD_GANG.api_version, "grove");
const SHARDS: Group = Group(VOLCANO, "shards");

fn object(kind: Resource, name: &str, spec: Value) -> Value {
    json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, "spec": spec})
}

/// One GPU more, in this rack.
async fn add_slot(world: &World, rack: &str) {
    let name = format!("{rack}-{}", world.list("Node").await.len());
    world.add_node(&name, node().gpus(1).label(RACK, rack)).await;
}

/// Waits until the gang's first member is told that, and checks that none binds.
async fn none_binds(world: &World, name: &str, words: &str) {
    is_told(world, &format!("{name}-0"), words).await;
    world.consistently(MOMENT, "no member binds", async || bound_of(world, name).await == 0).await;
}

/// Waits until all the members are bound, and returns their racks.
async fn racks_of(world: &World, name: &str) -> Vec<String> {
    let count = pods_of(world, name).await.len();
    world.eventually("all are bound", async || bound_of(world, name).await == count).await;
    let pods = pods_of(world, name).await;
    pods.iter().map(|pod| node_of(pod).unwrap().split('-').next().unwrap().to_owned()).collect()
}

/// Pods that are named and found as [`members`] are, each with its own value of one label.
fn labelled(name: &str, key: &str, values: &[&str], declare: impl Fn(PodBuilder) -> PodBuilder) -> Vec<Value> {
    let mut pods = members(name, values.len(), declare);
    pods.iter_mut().zip(values).for_each(|(pod, value)| pod["metadata"]["labels"][key] = (*value).into());
    pods
}

async fn is_scheduled(world: &World, group: Group, holds: &str) -> Value {
    let says = async || condition(&json!({"status": group.status(world).await}), "Scheduled")["status"] == holds;
    world.eventually(&format!("Scheduled is {holds}"), says).await;
    group.status(world).await
}

#[tokio::test]
async fn groups_with_parts_start_whole_and_within_their_topology() {
    let world = &mut World::setup().without_controllers().start().await;
    // Their CRDs come after Muster has started.
    world.apply([KAI_POD_GROUP, KAI_TOPOLOGY, POD_GANG, VOLCANO_POD_GROUP, HYPER_NODE].map(stand_in).to_vec()).await;

    let in_a_rack = json!({"topology": "site", "requiredTopologyLevel": "rack"});
    let subgroups =
        json!([{"name": "pair", "minMember": 2, "topologyConstraint": in_a_rack}, {"name": "one", "minMember": 1}]);
    world.apply(object(KAI_TOPOLOGY, "site", json!({"levels": [{"nodeLabel": RACK, "alias": "rack"}]}))).await;
    world.apply(KAI.manifest(json!({"minSubGroup": 2, "subGroups": subgroups}))).await;
    world.apply(Group(KAI.0, "theirs").manifest(json!({"minMember": 1}))).await;
    world.apply(pod("theirs").annotation("pod-group-name", "theirs").scheduler("kai-scheduler")).await;
    let kai = labelled("kai", "kai.scheduler/subgroup-name", &["pair", "pair", "one"], |pod| {
        pod.annotation("pod-group-name", "kai")
    });

    let clique = |name: &str| json!({"name": name, "minReplicas": 1, "podReferences": []});
    let model = json!({"name": "model", "podGroupNames": ["lead", "work"], "topologyConstraint": {"packConstraint": {"required": RACK}}});
    let cliques = ["lead", "work", "front"];
    let spec = json!({"podgroups": cliques.map(clique), "topologyConstraintGroupConfigs": [model]});
    world.apply(object(POD_GANG, GROVE.1, spec)).await;
    let grove = labelled("grove", "grove.io/podclique", &cliques, |pod| pod.label("grove.io/podgang", "grove"));

    let leaf = json!([{"type": "Node", "selector": {"labelMatch": {"matchLabels": {RACK: "a"}}}}]);
    world.apply(object(HYPER_NODE, "leaf", json!({"tier": 1, "members": leaf}))).await;
    let policy = json!({"name": "shard", "matchLabelKeys": ["shard"], "subGroupSize": 2, "minSubGroups": 1, "networkTopology": {"highestTierAllowed": 1}});
    world.apply(SHARDS.manifest(json!({"minMember": 3, "subGroupPolicy": [policy]}))).await;
    let shards = labelled("shards", "shard", &["0", "0", ""], |pod| pod.annotation(VOLCANO_ANNOTATION, "shards"));

    for (group, mut pods) in [(KAI, kai), (GROVE, grove), (SHARDS, shards)] {
        pods[2]["metadata"]["labels"].as_object_mut().unwrap().remove("shard");
        add_slot(world, "a").await;
        add_slot(world, "a").await;
        world.apply(pods.clone()).await;
        none_binds(world, group.1, "2 of 3 members fit").await;
        let waiting = is_scheduled(world, group, "False").await;
        // Room for all three, but not for the first two in one rack.
        world.delete("Node", "a-0").await;
        world.wait_until_gone("Node", "a-0").await;
        for name in ["b", "c"] {
            world.add_node(name, node().gpus(1).label(RACK, name)).await;
        }
        none_binds(world, group.1, RACK).await;
        add_slot(world, "b").await;
        assert_eq!(racks_of(world, group.1).await[..2], ["b", "b"]);
        let bound = is_scheduled(world, group, "True").await;
        if group.1 == KAI.1 {
            assert_eq!(waiting["schedulingConditions"][0]["type"], "UnschedulableOnNodePool");
            assert_eq!(
                [&bound["schedulingConditions"], &Group(KAI.0, "theirs").status(world).await],
                [&Value::Null; 2]
            );
        } else if group.1 == GROVE.1 {
            assert_eq!(waiting["phase"], "Pending");
            group.reaches(world, "Running").await;
            let explained = world.run_muster(&["explain", "podgang/grove"]).await;
            assert!(
                String::from_utf8_lossy(&explained.stdout).contains("PodGang default/grove is not waiting"),
                "{explained:?}"
            );
            assert_eq!(world.operations("/gangs/default/grove?api=scheduler.grove.io").await.0, 200);
            // A new process leaves the survivors of a gang that has run alone.
            world.force_delete("Pod", "grove-2").await;
            is_scheduled(world, group, "False").await;
            world.restart_muster().await;
            world.apply(pods.remove(2)).await;
            assert_eq!(racks_of(world, group.1).await[..2], ["b", "b"]);
        }
        world.clear().await;
    }
}

#[tokio::test]
async fn kueues_pod_groups_start_whole_however_their_gates_are_lifted() {
    let world = &World::setup().without_controllers().start().await;
    let kueue = |name: &'static str| {
        move |pod: PodBuilder| {
            pod.label("kueue.x-k8s.io/pod-group-name", name)
                .annotation("kueue.x-k8s.io/pod-group-total-count", "2")
                .annotation("kueue.x-k8s.io/pod-group-fast-admission", &(name == "fast").to_string())
        }
    };
    let gate = json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]});
    let lift = async |name| world.patch("Pod", name, json!({"spec": {"schedulingGates": null}})).await;
    add_slot(world, "a").await;
    world.apply(members("plain", 2, |pod| kueue("plain")(pod).spec(gate.clone()))).await;
    lift("plain-0").await;
    none_binds(world, "plain", "1 of 2 members").await;
    lift("plain-1").await;
    none_binds(world, "plain", "1 of 2 members fit").await;
    add_slot(world, "a").await;
    assert_eq!(racks_of(world, "plain").await.len(), 2);

    world.clear().await;
    let mut pods = members("fast", 2, kueue("fast"));
    first_stage_waits_for_all_the_room(world, "fast", pods.remove(0), pods, 2).await;
}

#[tokio::test]
async fn yunikorns_task_groups_count_room_and_not_pods() {
    let world = &World::setup().without_controllers().start().await;
    let task =
        |name: &str, count: usize| json!({"name": name, "minMember": count, "minResource": {"nvidia.com/gpu": 1}});
    let mut pods = members("spark", 3, |pod| {
        pod.label("spark-app-selector", "spark").annotation("yunikorn.apache.org/task-group-name", "executor")
    });
    let mut driver = pods.remove(0);
    driver["metadata"]["annotations"] = json!({
        "yunikorn.apache.org/task-group-name": "driver",
        "yunikorn.apache.org/task-groups": json!([task("driver", 1), task("executor", 2)]).to_string(),
    });
    first_stage_waits_for_all_the_room(world, "spark", driver, pods, 3).await;
}

/// The rest are made only once the first is bound, and a pod that comes between them must not get their room.
async fn first_stage_waits_for_all_the_room(world: &World, name: &str, first: Value, rest: Vec<Value>, size: usize) {
    for _ in 1..size {
        add_slot(world, "a").await;
    }
    world.apply(first).await;
    none_binds(world, name, &format!("{} of {size} members fit", size - 1)).await;
    add_slot(world, "a").await;
    lands(world, &format!("{name}-0")).await;
    world.apply(pod("between").gpus(1)).await;
    is_unschedulable(world, "between").await;
    world.apply(rest).await;
    assert_eq!(racks_of(world, name).await.len(), size);
}

#[tokio::test]
async fn musters_annotations_on_a_job_outrank_the_form_on_its_pods() {
    let world = &World::start().await;
    add_slot(world, "a").await;
    let mut job = workload("Job", "both", 2, pod("both").gpus(1).annotation("pod-group-name", "absent"));
    job["metadata"]["annotations"] = json!({"group.batch.scheduler.tencent.com": "both", "muster.dev/min-member": "2"});
    world.apply(job).await;
    waits(world, "both", "InsufficientResources", "1 of 2 members fit").await;
    assert_eq!(bound_of(world, "both").await, 0);
    add_slot(world, "a").await;
    world.eventually("both are bound", async || bound_of(world, "both").await == 2).await;
}
