//! Each kind's gangs, from the pods that its preview makes.

mod membership;

use serde_json::{Value, json};

use super::preview::{Preview, Surroundings};
use super::*;
use crate::api::kind_description::KindDescription;
use crate::api::owners::{operator_kinds, owner_resource};
use crate::scheduling::model::{Chain, DerivedGang, PodInfo, Uid};

fn pod() -> Value {
    json!({"spec": {"containers": [{"name": "node", "image": "secret", "env": [{"name": "KEY", "value": "secret"}]}]}})
}

fn object(resource: Resource, spec: Value) -> Value {
    let metadata = json!({"name": "a", "namespace": "team", "uid": "u"});
    json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, "spec": spec})
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

fn read(object: &Value) -> Workload {
    let resource = owner_resource(text(&object["apiVersion"]), text(&object["kind"])).unwrap();
    workload(resource, object.to_string()).unwrap().1
}

fn member(metadata: Value) -> PodInfo {
    decode::pod(&json!({"metadata": metadata}).to_string()).unwrap().1
}

fn gang_of(object: &Value, metadata: Value, lead: &str) -> Result<Option<DerivedGang>, String> {
    read(object).rule.unwrap().gang_of(&member(metadata), &Uid::from(lead)).map_err(|fault| fault.to_string())
}

/// For the first gang of each stage: how many pods exist at first, of how many, with the parts and the later members.
fn summary(object: &Value, runtime: Option<&Value>) -> String {
    let find = |_, _: &str| runtime.cloned();
    let preview = match Preview::of(object, &mut Surroundings { find: &find, notes: Vec::new() }) {
        Ok(preview) => preview,
        Err(fault) => return fault,
    };
    let owners: Vec<Workload> = preview.owners.iter().map(read).collect();
    let stage = |stage: &preview::Stage| {
        let gangs = stage.pods.iter().map(|set| {
            let mut pod = json!({"metadata": {"uid": preview.pod_uid(&set.names[0])}});
            set.finish(&mut pod);
            let pod = member(pod["metadata"].take());
            let lead = Workload::of_lead(&member(json!({"uid": preview.pod_uid("a-0")})));
            let is_worker = object["kind"] == "LeaderWorkerSet" && set.names[0] != "a-0";
            let chain = [&lead].into_iter().filter(|_| is_worker).chain(&owners);
            (chain.derive(&pod).unwrap().unwrap().1, set.names.len())
        });
        let gangs: Vec<(DerivedGang, usize)> = gangs.collect();
        let (gang, _) = gangs.last().unwrap();
        assert!(gangs.iter().all(|(other, _)| other.name == gang.name && other.min_member == gang.min_member));
        let layout = gang.layout.as_ref().unwrap();
        assert!(!json!(layout).to_string().contains("secret"));
        let parts = layout.parts.iter().filter_map(|part| {
            let replicas = part.min_replicas.map(|count| format!("{count}x")).unwrap_or_default();
            Some(format!("{}={replicas}{}{}", part.name, part.min_member?, if part.exclusive { "!" } else { "" }))
        });
        let later = layout.later_members.iter().map(|it| format!("+{}", it.name));
        let words = Vec::from_iter(parts.chain(later)).join(" ");
        format!("{} of {}: {words}", gangs.iter().map(|(_, pods)| pods).sum::<usize>(), gang.min_member)
    };
    Vec::from_iter(preview.stages.iter().filter(|it| !it.pods.is_empty()).map(stage)).join("; ")
}

fn job(name: &str, replicas: u32, pods: u32, after: &[(&str, &str)]) -> Value {
    let after = Vec::from_iter(after.iter().map(|(name, status)| json!({"name": name, "status": status})));
    json!({"name": name, "replicas": replicas, "dependsOn": after, "template": {"spec": {"parallelism": pods, "template": pod()}}})
}

fn job_set(jobs: &[Value]) -> Value {
    object(JOB_SET, json!({"replicatedJobs": jobs}))
}

fn groups(size: u32, startup: &str, subgroups: Value) -> Value {
    let group = json!({"size": size, "workerTemplate": pod(), "subGroupPolicy": subgroups});
    object(LEADER_WORKER_SET, json!({"startupPolicy": startup, "leaderWorkerTemplate": group}))
}

fn ray(autoscales: bool, mut workers: Value) -> Value {
    (workers["groupName"], workers["template"]) = ("gpu".into(), pod());
    json!({"enableInTreeAutoscaling": autoscales, "headGroupSpec": {"template": pod()}, "workerGroupSpecs": [workers]})
}

fn mpi(policy: &str, least: Value) -> Value {
    let roles = json!({"Launcher": {"template": pod()}, "Worker": {"replicas": 4, "template": pod()}});
    let run = json!({"schedulingPolicy": {"minAvailable": least}});
    object(MPI_JOB, json!({"launcherCreationPolicy": policy, "mpiReplicaSpecs": roles, "runPolicy": run}))
}

#[test]
fn a_quorum_counts_what_exists_at_first_and_the_rest_comes_later() {
    let mut in_order = job_set(&[job("none", 0, 1, &[]), job("driver", 1, 1, &[]), job("workers", 2, 3, &[])]);
    in_order["spec"]["startupPolicy"] = json!({"startupPolicyOrder": "InOrder"});
    let exclusive = annotated(job_set(&[job("slices", 3, 4, &[])]), jobset::EXCLUSIVE, "rack");
    let few_completions = json!({"name": "w", "template": {"spec": {"parallelism": 9, "completions": 2}}});
    let steps =
        [job("init", 1, 1, &[]), job("head", 1, 1, &[("init", "Complete")]), job("w", 1, 4, &[("head", "Ready")])];
    let subgroups = |size: u32, policy: &str| json!({"subGroupSize": size, "subGroupPolicyType": policy});
    let spark = |spec: Value| object(SPARK_APPLICATION, spec);
    let dynamic = json!({"executor": {"instances": 2}, "dynamicAllocation": {"enabled": true, "minExecutors": 1, "initialExecutors": 3}});
    let mut grown = spark(dynamic.clone());
    grown["status"] = json!({"executorState": {"a": "RUNNING", "b": "RUNNING", "c": "COMPLETED"}});
    for (object, expected) in [
        (job_set(&[job("driver", 1, 1, &[]), job("workers", 2, 3, &[])]), "7 of 7: driver=1 workers=2x3"),
        (job_set(&[few_completions]), "2 of 2: w=2"),
        (in_order, "1 of 7: none=0x1 driver=1 workers=2x3 +workers"),
        (job_set(&steps), "1 of 1: init=1; 1 of 5: head=1 w=4 +w"),
        (exclusive.clone(), "3 of 12: slices=3x4! +slices"),
        (annotated(exclusive, jobset::NODE_SELECTOR, "true"), "12 of 12: slices=3x4"),
        (groups(4, "LeaderCreated", Value::Null), "4 of 4: leader=1 worker=3"),
        (groups(1, "LeaderReady", Value::Null), "1 of 1: leader=1 worker=0"),
        (groups(4, "LeaderReady", Value::Null), "1 of 4: leader=1 worker=3 +worker"),
        (
            annotated(groups(4, "", Value::Null), leader_worker_set::EXCLUSIVE, "rack"),
            "1 of 4: leader=1 worker=3 +worker",
        ),
        (groups(4, "LeaderReady", subgroups(2, "LeaderWorker")), "1 of 4: subgroup=2x2 +worker"),
        (groups(5, "LeaderReady", subgroups(2, "LeaderWorker")), "1 of 5: subgroup=2x2 +subgroup-0 +subgroup-1"),
        (groups(5, "", subgroups(2, "LeaderExcluded")), "5 of 5: leader=1 subgroup=2x2"),
        (
            object(RAY_CLUSTER, ray(false, json!({"replicas": 9, "minReplicas": 1, "maxReplicas": 4}))),
            "5 of 5: head=1 gpu=4",
        ),
        (object(RAY_CLUSTER, ray(false, json!({"minReplicas": 2, "numOfHosts": 4}))), "9 of 9: head=1 gpu=2x4"),
        (object(RAY_CLUSTER, ray(true, json!({"replicas": 3, "minReplicas": 1}))), "4 of 2: head=1 gpu=1"),
        (object(RAY_CLUSTER, ray(false, json!({"replicas": 3, "suspend": true}))), "1 of 1: head=1 gpu=0"),
        (object(RAY_JOB, json!({"rayClusterSpec": ray(false, json!({"replicas": 2}))})), "3 of 3: head=1 gpu=2"),
        (object(RAY_SERVICE, json!({"rayClusterConfig": ray(false, json!({"replicas": 2}))})), "3 of 3: head=1 gpu=2"),
        (object(RAY_JOB, json!({"clusterSelector": {"ray.io/cluster": "b"}})), ""),
        (mpi("AtStartup", Value::Null), "5 of 5: launcher=1 worker=4"),
        (mpi("AtStartup", json!(3)), "5 of 3: launcher=1 worker=2"),
        (mpi("WaitForWorkersReady", json!(3)), "4 of 5: launcher=1 worker=4 +launcher"),
        (spark(json!({})), "1 of 2: driver=1 executor=1 +executor"),
        (spark(json!({"sparkConf": {"spark.executor.instances": "6"}})), "1 of 7: driver=1 executor=6 +executor"),
        (spark(dynamic), "1 of 4: driver=1 executor=3 +executor"),
        (grown, "1 of 2: driver=1 executor=1 +executor"),
        (spark(json!({"mode": "client"})), ""),
        (
            job_set(&[job("w", 1, 1, &[("x", "Ready")])]),
            "spec.replicatedJobs[0].dependsOn: no replicated Job before it is named \"x\"",
        ),
        (job_set(&[json!({"name": "w", "replicas": -1})]), "spec.replicatedJobs[0].replicas: -1 is not a whole number"),
        (groups(0, "", Value::Null), "spec.leaderWorkerTemplate.size: 0 is not at least 1"),
        (
            spark(json!({"driver": {"memory": "lots"}})),
            "spec.driver.memory: \"lots\" is not an amount of memory, such as 512m or 4g",
        ),
    ] {
        assert_eq!(summary(&object, None), expected, "{object}");
    }
}

#[test]
fn a_train_job_has_the_gangs_of_its_runtime() {
    let trainer = |mut job: Value| {
        job["template"]["metadata"] = json!({"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}});
        job
    };
    let runtime = |policy: Value, jobs: &[Value]| json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}});
    let torch =
        runtime(json!({"numNodes": 2}), &[job("data", 1, 1, &[]), trainer(job("node", 1, 1, &[("data", "Complete")]))]);
    let jobs = [job("node", 1, 1, &[]), trainer(job("launcher", 1, 1, &[("node", "Ready")]))];
    let mpi = runtime(json!({"mpi": {"runLauncherAsNode": true}}), &jobs);
    for (runtime, nodes, expected) in [
        (Some(&torch), None, "1 of 1: data=1; 2 of 2: node=2"),
        (Some(&torch), Some(5), "1 of 1: data=1; 5 of 5: node=5"),
        (Some(&mpi), Some(5), "4 of 5: node=4 launcher=1 +launcher"),
        (Some(&mpi), Some(1), "1 of 2: node=1 launcher=1 +launcher"),
        (None, Some(3), "3 of 3: node=3"),
    ] {
        let object = object(TRAIN_JOB, json!({"runtimeRef": {"name": "r"}, "trainer": {"numNodes": nodes}}));
        assert_eq!(summary(&object, runtime), expected);
    }
}

#[test]
fn an_attempt_a_replica_a_revision_and_a_leader_each_make_another_gang() {
    let set = job_set(&[job("w", 2, 2, &[])]);
    let of_attempt = |attempt: &str| {
        let labels =
            json!({"jobset.sigs.k8s.io/replicatedjob-name": "w", "jobset.sigs.k8s.io/restart-attempt": attempt});
        gang_of(&set, json!({"labels": labels}), "pod").unwrap().unwrap()
    };
    assert!(of_attempt("0").name != of_attempt("1").name && of_attempt("0").series == of_attempt("1").series);

    let set = groups(4, "", Value::Null);
    let of_group = |index: &str, revision: &str, leader: &str, size: &str| {
        let key = |name: &str| format!("leaderworkerset.sigs.k8s.io/{name}");
        let labels = json!({key("group-index"): index, key("template-revision-hash"): revision});
        gang_of(&set, json!({"labels": labels, "annotations": {key("size"): size}}), leader).unwrap().unwrap()
    };
    let first = of_group("0", "old", "a", "2");
    assert_eq!((first.min_member, of_group("0", "new", "a", "4").min_member), (2, 4));
    for (other, is_successor) in [
        (of_group("1", "old", "a", "2"), false),
        (of_group("0", "new", "a", "2"), true),
        (of_group("0", "old", "b", "2"), true),
    ] {
        assert!(other.name != first.name && (other.series == first.series) == is_successor, "{other:?}");
    }
}

#[test]
fn replicas_that_the_operator_does_not_label_are_counted_as_plain_workers() {
    let cluster = object(RAY_CLUSTER, ray(false, json!({"replicas": 2, "numOfHosts": 4})));
    let worker = gang_of(&cluster, json!({"labels": {"ray.io/node-type": "worker", "ray.io/group": "gpu"}}), "");
    let worker = worker.unwrap().unwrap();
    let part = &worker.layout.as_ref().unwrap().parts[1];
    assert_eq!((part.min_member, part.replica_keys.len(), worker.is_tentative), (Some(8), 0, false));
    assert!(gang_of(&cluster, json!({"labels": {"ray.io/node-type": "head"}}), "").unwrap().unwrap().is_tentative);
    assert_eq!(gang_of(&cluster, json!({"labels": {"ray.io/node-type": "redis-cleanup"}}), ""), Ok(None));
}

#[test]
fn a_job_is_a_gang_of_its_first_wave() {
    let job = |spec: Value| object(JOB, spec);
    let mut with_failures = job(json!({"parallelism": 6, "completions": 9}));
    with_failures["status"] = json!({"failedIndexes": "0,2-4"});
    for (object, quorum) in [
        (with_failures, Some(2)),
        (job(json!({"parallelism": 4, "completions": 5})), Some(4)),
        (job(json!({"parallelism": 4, "completions": 3})), Some(3)),
        (annotated(job(json!({"parallelism": 6})), KAI_QUORUM, "2"), Some(2)),
        (job(json!({"parallelism": 1})), None),
        (annotated(job(json!({"parallelism": 1})), crate::api::names::GANG, "true"), Some(1)),
    ] {
        let gang = read(&object).rule.and_then(|rule| rule.gang_of(&member(json!({})), &Uid::default()).unwrap());
        assert_eq!(gang.map(|gang| gang.min_member), quorum, "{object}");
    }
}

#[test]
fn an_executor_asks_for_what_spark_would_give_it() {
    let off_heap = json!({"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": "1g"});
    for (spec, cpu, memory) in [
        (json!({}), "1", "1408Mi"),
        (json!({"executor": {"cores": 4, "coreRequest": "500m", "memory": "10g"}}), "500m", "11264Mi"),
        (json!({"type": "Python", "executor": {"cores": 2, "memory": "10240"}}), "2", "14336Mi"),
        (json!({"executor": {"memory": "2g", "memoryOverhead": "1gb"}, "sparkConf": off_heap}), "1", "4096Mi"),
        (json!({"memoryOverheadFactor": "0.5", "sparkConf": {"spark.executor.memory": "4g"}}), "1", "6144Mi"),
    ] {
        let blueprint = spark::read(&object(SPARK_APPLICATION, spec)).unwrap();
        let requests = &blueprint.roles[1].template["spec"]["containers"][0]["resources"]["requests"];
        assert_eq!(*requests, json!({"cpu": cpu, "memory": memory}));
    }
}

#[test]
fn one_role_topology_serves_every_stage() {
    let set = job_set(&[job("init", 1, 1, &[]), job("w", 2, 2, &[("init", "Complete")])]);
    let key = crate::api::names::ROLE_TOPOLOGY;
    let first = json!({"labels": {"jobset.sigs.k8s.io/replicatedjob-name": "init"}});
    assert!(gang_of(&annotated(set.clone(), key, "w=rack"), first.clone(), "").is_ok());
    let fault = gang_of(&annotated(set, key, "x=rack"), first, "").unwrap_err();
    assert!(fault.starts_with("JobSet a: its PodGroup would be invalid") && fault.contains("\"x\""), "{fault}");
}

#[test]
fn a_description_is_checked_and_followed() {
    let describe = |rest: &str| {
        format!("{{apiVersion: example.com/v1, kind: Sweep, plural: sweeps, {rest}}}").parse::<KindDescription>()
    };
    let roles = "roleLabel: role, roles: [{path: spec.chief}, {path: spec.tasks.*, replicas: count, later: true}]";
    let spec = json!({"chief": {"template": pod()}, "tasks": [{"name": "w", "count": 3, "template": pod()}]});
    let (size, layout) = configured::by(&describe(roles).unwrap(), &json!({"spec": spec})).unwrap().layout(0);
    assert_eq!((size, &*layout.parts[0].name, layout.later_members[0].count), (4, "chief", 3));
    let elastic = describe("minMember: spec.least, roles: [{path: spec, name: all}]").unwrap();
    let blueprint = configured::by(&elastic, &json!({"spec": {"replicas": 5, "least": 2}})).unwrap();
    assert_eq!(blueprint.layout(0).0, 2);
    for (rest, fault) in [
        ("roles: [{path: spec.tasks.*}]", "roleLabel: required"),
        ("roles: [{path: spec..a}]", "\"spec..a\" is not a path"),
        ("roles: [{path: spec, later: true}]", "at least one must not be later"),
        ("rolls: []", "unknown field `rolls`"),
        ("roleLabel: a b", "is not the key of a label"),
    ] {
        assert!(describe(rest).unwrap_err().contains(fault), "{:?}", describe(rest));
    }
}

#[test]
fn no_object_makes_a_rule_or_a_preview_panic() {
    fn each_path(value: &Value, path: String, found: &mut Vec<String>) {
        let of_map = value.as_object().into_iter().flatten().map(|(key, below)| (key.clone(), below));
        let of_list = items(value).iter().enumerate().map(|(index, below)| (index.to_string(), below));
        of_map.chain(of_list).for_each(|(key, below)| each_path(below, format!("{path}/{key}"), found));
        found.push(path);
    }
    let executor =
        json!({"instances": 2, "gpu": {"name": "a/b", "quantity": 1}, "labels": {"a": "b"}, "template": pod()});
    let patch = json!({"trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job("node", 1, 1, &[])]}}}});
    for sound in [
        annotated(job_set(&[job("a", 2, 2, &[]), job("b", 2, 2, &[("a", "Ready")])]), jobset::EXCLUSIVE, "rack"),
        groups(5, "LeaderReady", json!({"subGroupSize": 2})),
        object(
            RAY_JOB,
            json!({"rayClusterSpec": ray(true, json!({"replicas": 2, "minReplicas": 1, "numOfHosts": 2}))}),
        ),
        mpi("WaitForWorkersReady", json!(2)),
        object(SPARK_APPLICATION, json!({"executor": executor, "sparkConf": {"spark.executor.memory": "1g"}})),
        object(TRAIN_JOB, json!({"runtimeRef": {"name": "r"}, "trainer": {"numNodes": 2}, "runtimePatches": [patch]})),
    ] {
        let mut paths = Vec::new();
        each_path(&sound["spec"], "/spec".to_owned(), &mut paths);
        for (path, wrong) in
            paths.iter().flat_map(|path| [json!("x"), json!([7]), json!(0), json!(u64::MAX)].map(|it| (path, it)))
        {
            let mut object = sound.clone();
            *object.pointer_mut(path).unwrap() = wrong;
            let preview = Preview::of(&object, &mut Surroundings { find: &|_, _| None, notes: Vec::new() });
            let mut owners = preview
                .iter()
                .flat_map(|it| &it.owners)
                .chain([&object])
                .filter(|it| it["kind"] == object["kind"] || it["kind"] == "RayCluster");
            assert!(owners.all(|owner| *read(owner).id.name == *"a"), "{path}");
        }
    }
}

#[test]
fn every_shipped_kind_has_a_row() {
    assert!(operator_kinds().all(|kind| KINDS.iter().any(|row| row.resource == kind.resource)));
}
