use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{PYTORCH, TENSORFLOW};
use crate::json::items;
use crate::workloads::adapter::WorkloadKind;
use crate::workloads::engine::sim::{Sim, bad_fields, merged};
use crate::workloads::{Options, validate};

fn spec(field: &str, main: &str, types: &[(&str, i32)], more: Value) -> Value {
    let template = json!({"spec": {"containers": [{"name": main, "image": "i"}]}});
    let types: Value =
        types.iter().map(|(key, count)| (*key, json!({"replicas": count, "template": template}))).collect();
    merged(json!({field: types}), more)
}

fn torch(types: &[(&str, i32)], more: Value) -> Value {
    spec("pytorchReplicaSpecs", "pytorch", types, more)
}

fn tf(types: &[(&str, i32)], more: Value) -> Value {
    spec("tfReplicaSpecs", "tensorflow", types, more)
}

fn env(sim: &Sim, pod: &str, container: usize) -> Value {
    let variables = items(&sim.pods[pod]["spec"]["containers"][container]["env"]);
    variables.iter().map(|one| (one["name"].as_str().unwrap(), one["value"].clone())).collect()
}

fn tf_config(sim: &Sim, pod: &str) -> Value {
    serde_json::from_str(env(sim, pod, 0)["TF_CONFIG"].as_str().unwrap()).unwrap()
}

/// Each condition as `Type=Status/Reason`.
fn conditions(sim: &Sim) -> Vec<String> {
    let show = |one: &Value| format!("{}={}/{}", one["type"], one["status"], one["reason"]).replace('"', "");
    items(&sim.workload.status["conditions"]).iter().map(show).collect()
}

fn roles(pairs: &[(&str, u32)]) -> BTreeMap<String, u32> {
    pairs.iter().map(|(role, count)| (role.to_string(), *count)).collect()
}

fn restarted(count: u32) -> Value {
    json!({"phase": "Running", "containerStatuses": [{"name": "pytorch", "restartCount": count}]})
}

#[test]
fn every_container_of_a_pytorch_job_learns_its_rank_and_its_master() {
    let own = json!({"name": "logger", "image": "i", "env": [{"name": "RANK", "value": "mine"}]});
    let template = json!({"spec": {"containers": [own, {"name": "pytorch", "image": "i"}]}});
    let more = json!({"nprocPerNode": "4", "pytorchReplicaSpecs": {"Worker": {"template": template}}});
    let sim = Sim::new(&PYTORCH, torch(&[("Master", 1), ("Worker", 2)], more));
    let expected = json!({
        "PYTHONUNBUFFERED": "1", "MASTER_ADDR": "a-master-0", "PET_MASTER_ADDR": "a-master-0", "MASTER_PORT": "23456",
        "PET_MASTER_PORT": "23456", "WORLD_SIZE": "12", "RANK": "2", "PET_NODE_RANK": "2", "PET_NPROC_PER_NODE": "4",
        "PET_NNODES": "3",
    });
    assert_eq!([env(&sim, "a-worker-1", 0), env(&sim, "a-worker-1", 1)], [expected.clone(), expected.clone()]);
    assert_eq!(env(&sim, "a-master-0", 0), merged(expected, json!({"RANK": "0", "PET_NODE_RANK": "0"})));

    let (master, worker) = (&sim.pods["a-master-0"], &sim.pods["a-worker-1"]);
    assert_eq!(master["metadata"]["labels"]["training.kubeflow.org/job-role"], "master");
    assert_eq!(
        (&master["spec"]["initContainers"], &master["spec"]["restartPolicy"]),
        (&Value::Null, &json!("OnFailure"))
    );
    assert_eq!(worker["spec"]["initContainers"][0]["command"][3], "a-master-0");
    let selector = json!({
        "training.kubeflow.org/operator-name": "pytorchjob-controller", "training.kubeflow.org/job-name": "a",
        "training.kubeflow.org/replica-type": "worker", "training.kubeflow.org/replica-index": "1",
    });
    assert_eq!(merged(worker["metadata"]["labels"].clone(), selector.clone()), worker["metadata"]["labels"]);
    let port = json!({"name": "pytorchjob-port", "port": 23456, "protocol": "TCP", "targetPort": "pytorchjob-port"});
    assert_eq!(
        sim.objects()["Service/a-worker-1"]["spec"],
        json!({"clusterIP": "None", "selector": selector, "ports": [port]})
    );
}

#[test]
fn without_a_master_the_first_worker_has_rank_zero() {
    let sim = Sim::new(&PYTORCH, torch(&[("Worker", 3)], json!({})));
    for index in 0..3 {
        let name = format!("a-worker-{index}");
        let env = env(&sim, &name, 0);
        assert_eq!([&env["MASTER_ADDR"], &env["RANK"], &env["WORLD_SIZE"]], ["a-worker-0", &index.to_string(), "3"]);
        assert_eq!(sim.pods[&name]["metadata"]["labels"]["training.kubeflow.org/job-role"] == "master", index == 0);
    }
}

#[test]
fn an_elastic_job_gets_its_rendezvous_and_its_autoscaler() {
    let elastic = |policy: Value| Sim::new(&PYTORCH, torch(&[("Worker", 2)], json!({"elasticPolicy": policy})));
    let plain = json!({
        "PYTHONUNBUFFERED": "1", "PET_NPROC_PER_NODE": "auto", "PET_RDZV_ENDPOINT": "a-worker-0:23456",
        "PET_RDZV_BACKEND": "c10d", "PET_NNODES": "2:2",
    });
    let sim = elastic(json!({"rdzvConf": []}));
    assert_eq!((env(&sim, "a-worker-1", 0), sim.objects().len()), (plain, 2));

    let metrics = json!([{"type": "Resource", "novel": 1}]);
    let sim = elastic(json!({
        "minReplicas": 1, "maxReplicas": 4, "rdzvBackend": "etcd", "rdzvHost": "etcd", "rdzvPort": 2379, "rdzvId": "x",
        "rdzvConf": [{"key": "a", "value": "1"}, {"key": "b", "value": "2"}], "standalone": true, "nProcPerNode": 8,
        "maxRestarts": 5, "metrics": metrics,
    }));
    let full = json!({
        "PYTHONUNBUFFERED": "1", "PET_NPROC_PER_NODE": "8", "PET_RDZV_ENDPOINT": "etcd:2379", "PET_RDZV_BACKEND": "etcd",
        "PET_NNODES": "1:4", "PET_MAX_RESTARTS": "5", "PET_RDZV_ID": "x", "PET_RDZV_CONF": "a=1,b=2", "PET_STANDALONE": "",
    });
    assert_eq!(env(&sim, "a-worker-1", 0), full);
    let target = json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "a"});
    let autoscaler = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 4, "metrics": metrics});
    assert_eq!(sim.objects()["HorizontalPodAutoscaler/a"]["spec"], autoscaler);
}

#[test]
fn tf_config_lists_the_cluster_or_for_dynamic_workers_a_part_of_it() {
    let types = [("ps", 1), ("Worker", 2), ("Evaluator", 1)];
    let at = |host: &str| format!("a-{host}.ns.svc:2222");
    let sim = Sim::new(&TENSORFLOW, tf(&types, json!({})));
    let cluster =
        json!({"ps": [at("ps-0")], "worker": [at("worker-0"), at("worker-1")], "evaluator": [at("evaluator-0")]});
    let task = json!({"type": "worker", "index": 1});
    assert_eq!(tf_config(&sim, "a-worker-1"), json!({"cluster": cluster, "task": task, "environment": "cloud"}));
    assert!(sim.workload.status["replicaStatuses"]["PS"].is_object());

    let mut sim = Sim::new(&TENSORFLOW, tf(&types, json!({"enableDynamicWorker": true})));
    let cluster = json!({"worker": {"1": at("worker-1")}, "ps": [at("ps-0")]});
    assert_eq!(tf_config(&sim, "a-worker-1"), json!({"cluster": cluster, "task": task}));
    assert_eq!(tf_config(&sim, "a-ps-0")["cluster"], json!({"worker": {}, "ps": [at("ps-0")]}));
    assert_eq!(tf_config(&sim, "a-evaluator-0")["cluster"], json!({"worker": {}, "ps": []}));
    sim.options = Options::from_flags(&["--cluster-domain=corp"]).unwrap();
    sim.pods.clear();
    sim.settle();
    assert_eq!(tf_config(&sim, "a-ps-0")["cluster"]["ps"][0], "a-ps-0.ns.svc.corp:2222");

    assert_eq!(env(&Sim::new(&TENSORFLOW, tf(&[("Worker", 1)], json!({}))), "a-worker-0", 0), json!({}));
}

#[test]
fn a_job_succeeds_with_the_replicas_that_decide() {
    let all = || json!({"successPolicy": "AllWorkers"});
    for (kind, spec, pods) in [
        (&PYTORCH, torch(&[("Master", 1), ("Worker", 1)], json!({})), &["worker-0", "master-0"][..]),
        (&PYTORCH, torch(&[("Worker", 2)], json!({})), &["worker-0", "worker-1"]),
        (&PYTORCH, torch(&[("Worker", 3)], json!({"elasticPolicy": {}})), &["worker-2"]),
        (&TENSORFLOW, tf(&[("Chief", 1), ("Worker", 2)], all()), &["worker-0", "chief-0"]),
        (&TENSORFLOW, tf(&[("PS", 1), ("Worker", 3)], json!({})), &["worker-1", "worker-0"]),
        (&TENSORFLOW, tf(&[("PS", 1), ("Worker", 2)], all()), &["worker-0", "worker-1"]),
        (&TENSORFLOW, tf(&[("Evaluator", 1)], json!({})), &["evaluator-0"]),
    ] {
        let mut sim = Sim::running(kind, spec.clone());
        for pod in pods {
            assert_eq!(sim.ending(), "", "{spec}");
            sim.exit(&format!("a-{pod}"), 0);
        }
        let kind = kind.resource.kind;
        let end = [format!("Running=False/{kind}Succeeded"), format!("Succeeded=True/{kind}Succeeded")];
        assert_eq!(conditions(&sim)[1..], end, "{spec}");
        for (key, status) in sim.workload.status["replicaStatuses"].as_object().unwrap() {
            let replicas = spec.as_object().unwrap().values().find_map(|types| types[key]["replicas"].as_i64());
            assert_eq!((status["succeeded"].as_i64(), status["active"].as_i64()), (replicas, None), "{spec}");
        }
    }
}

#[test]
fn a_dynamic_worker_may_fail_unless_that_leaves_no_way_to_succeed() {
    let mut sim = Sim::running(&TENSORFLOW, tf(&[("Worker", 3)], json!({"enableDynamicWorker": true})));
    sim.exit("a-worker-0", 1);
    sim.exit("a-worker-1", 1);
    assert_eq!(sim.workload.status["replicaStatuses"]["Worker"], json!({"active": 1, "failed": 2}));
    assert_eq!(conditions(&sim)[1], "Running=True/TFJobRunning");
    sim.exit("a-worker-2", 0);
    assert_eq!(sim.ending(), "PodFailed");
}

#[test]
fn a_low_quorum_still_has_the_replicas_that_the_job_needs() {
    let at_least = |count: u32| json!({"runPolicy": {"schedulingPolicy": {"minAvailable": count}}});
    let elastic = json!({"elasticPolicy": {"minReplicas": 2, "maxReplicas": 8}});
    let hosted = merged(elastic.clone(), json!({"elasticPolicy": {"rdzvHost": "etcd"}}));
    for (kind, spec, members, needed) in [
        (&PYTORCH, torch(&[("Master", 1), ("Worker", 4)], at_least(2)), 2, &[("master", 1)][..]),
        (&PYTORCH, torch(&[("Master", 1), ("Worker", 4)], at_least(9)), 5, &[]),
        (&PYTORCH, torch(&[("Worker", 4)], elastic.clone()), 2, &[("worker-0", 1), ("worker", 1)]),
        (
            &PYTORCH,
            torch(&[("Master", 1), ("Worker", 4)], elastic),
            3,
            &[("master", 1), ("worker-0", 1), ("worker", 1)],
        ),
        (&PYTORCH, torch(&[("Master", 1), ("Worker", 4)], hosted), 3, &[("master", 1), ("worker", 2)]),
        (&TENSORFLOW, tf(&[("Chief", 1), ("PS", 2), ("Worker", 4)], at_least(1)), 3, &[("chief", 1), ("ps", 2)]),
        (&TENSORFLOW, tf(&[("Evaluator", 2), ("Worker", 4)], at_least(2)), 2, &[("worker-0", 1)]),
    ] {
        let quorum = Sim::new(kind, spec.clone()).quorum(&[]);
        assert_eq!((quorum.members, quorum.roles), (members, roles(needed)), "{spec}");
    }
}

#[test]
fn restarts_in_place_count_unless_a_lost_sibling_caused_them() {
    let mut sim =
        Sim::running(&PYTORCH, torch(&[("Master", 1), ("Worker", 1)], json!({"runPolicy": {"backoffLimit": 2}})));
    sim.set_status("a-worker-0", restarted(1));
    sim.lose_node_of("a-worker-0");
    sim.set_status("a-master-0", restarted(7));
    assert_eq!(conditions(&sim)[1..], ["Restarting=True/PyTorchJobRestarting"]);
    sim.wait(1);
    sim.start_pods();
    assert_eq!((&conditions(&sim)[1..], sim.record.restarts), (&["Running=True/PyTorchJobRunning".to_owned()][..], 1));
    sim.set_status("a-master-0", restarted(8));
    assert_eq!((sim.ending(), sim.pods.len()), ("BackoffLimitExceeded", 2));
    assert!(sim.workload.status["completionTime"].is_string());
}

#[test]
fn an_elastic_job_misses_a_worker_only_when_it_falls_below_its_minimum() {
    let never = json!({"Worker": {"restartPolicy": "Never"}});
    let more = json!({"elasticPolicy": {"minReplicas": 2, "maxReplicas": 3}, "pytorchReplicaSpecs": never});
    let mut sim = Sim::running(&PYTORCH, torch(&[("Worker", 3)], more.clone()));
    sim.lose_node_of("a-worker-1");
    assert_eq!(conditions(&sim)[1..], ["Running=True/PyTorchJobRunning"]);
    sim.exit("a-worker-0", 1);
    assert_eq!(sim.ending(), "PodFailed");

    let mut sim = Sim::running(&PYTORCH, torch(&[("Worker", 3)], more));
    sim.lose_node_of("a-worker-1");
    sim.lose_node_of("a-worker-2");
    sim.exit("a-worker-0", 1);
    assert_eq!((sim.ending(), sim.record.failures), ("", 0));
    assert_eq!(conditions(&sim)[1..], ["Restarting=True/PyTorchJobRestarting"]);
}

#[test]
fn a_resumed_job_starts_afresh_whatever_its_old_pods_did() {
    let mut sim = Sim::running(&TENSORFLOW, tf(&[("Worker", 2)], json!({"runPolicy": {"activeDeadlineSeconds": 10}})));
    let (mut old, started) = (sim.pods.clone(), sim.workload.status["startTime"].clone());
    sim.workload.spec["runPolicy"]["suspend"] = true.into();
    sim.settle();
    sim.wait(60);
    assert_eq!((sim.pods.len(), sim.objects().len()), (0, 0));
    assert_eq!(conditions(&sim)[1..], ["Running=False/TFJobSuspended", "Suspended=True/TFJobSuspended"]);
    assert_eq!(sim.workload.status["replicaStatuses"], json!({"Worker": {}}));

    old.get_mut("a-worker-0").unwrap()["status"] = json!({"phase": "Succeeded"});
    old.get_mut("a-worker-1").unwrap()["status"] = json!({"phase": "Failed"});
    sim.pods = old;
    sim.workload.spec["runPolicy"]["suspend"] = false.into();
    sim.settle();
    sim.wait(0);
    sim.start_pods();
    assert_eq!(conditions(&sim)[1..], ["Suspended=False/TFJobResumed", "Running=True/TFJobRunning"]);
    assert_ne!(sim.workload.status["startTime"], started);
}

#[test]
fn the_group_gets_the_scheduling_policy_the_queue_and_the_deadline() {
    const KUEUE: &str = "kueue.x-k8s.io/queue-name";
    let group = |sim: &Sim| sim.owner().group(&sim.record, &sim.quorum(&[]), &sim.adapter().blueprint());
    let policy = json!({"priorityClass": "high", "minResources": {"cpu": 4}, "scheduleTimeoutSeconds": 90});
    let run = json!({"runPolicy": {"schedulingPolicy": policy, "activeDeadlineSeconds": 600}});
    let mut sim = Sim::new(&TENSORFLOW, tf(&[("Worker", 2)], run));
    let terms =
        json!({"minMember": 2, "priorityClassName": "high", "minResources": {"cpu": 4}, "maxScheduleTime": "90s"});
    assert_eq!(merged(json!({}), group(&sim))["spec"], terms);
    assert_eq!(group(&sim)["metadata"]["annotations"]["muster.dev/max-runtime"], "600s");

    let queues = |sim: &Sim| ["muster.dev/queue", KUEUE].map(|key| group(sim)["metadata"]["labels"][key].clone());
    sim.workload.metadata.labels = Some([(KUEUE.to_owned(), "theirs".to_owned())].into());
    assert_eq!(queues(&sim), [Value::Null, json!("theirs")]);
    sim.workload.spec["runPolicy"]["schedulingPolicy"]["queue"] = "ours".into();
    assert_eq!(queues(&sim), [json!("ours"), Value::Null]);
}

#[test]
fn a_bad_job_is_refused_by_field() {
    let worker = [("Worker", 1)];
    let (torch_with, tf_with) = (|more| torch(&worker, more), |more| tf(&worker, more));
    let elastic = |policy: Value| torch_with(json!({"elasticPolicy": policy}));
    let run = |policy: Value| tf_with(json!({"runPolicy": policy}));
    let cases: [(&WorkloadKind, Value, &str); _] = [
        (&PYTORCH, torch(&[("Master", 2)], json!({})), "pytorchReplicaSpecs.Master.replicas"),
        (&PYTORCH, torch(&[("Worker", 0)], json!({})), "pytorchReplicaSpecs"),
        (&PYTORCH, torch(&[("worker", 1)], json!({})), "pytorchReplicaSpecs.worker"),
        (
            &PYTORCH,
            spec("pytorchReplicaSpecs", "c", &worker, json!({})),
            "pytorchReplicaSpecs.Worker.template.spec.containers",
        ),
        (&PYTORCH, torch(&[("Master", 1)], json!({"elasticPolicy": {}})), "elasticPolicy"),
        (&PYTORCH, torch_with(json!({"nprocPerNode": "0"})), "nprocPerNode"),
        (
            &PYTORCH,
            merged(elastic(json!({"nProcPerNode": 2})), json!({"nprocPerNode": "2"})),
            "elasticPolicy.nProcPerNode",
        ),
        (&PYTORCH, elastic(json!({"minReplicas": 3, "maxReplicas": 2})), "elasticPolicy.maxReplicas"),
        (&PYTORCH, elastic(json!({"rdzvBackend": "zk"})), "elasticPolicy.rdzvBackend"),
        (&TENSORFLOW, tf(&[], json!({})), "tfReplicaSpecs"),
        (&TENSORFLOW, tf(&[("Chief", 1), ("master", 1)], json!({})), "tfReplicaSpecs"),
        (&TENSORFLOW, tf(&[("Worker", 1), ("PS", i32::MIN)], json!({})), "tfReplicaSpecs.PS.replicas"),
        (&TENSORFLOW, tf_with(json!({"successPolicy": "Some"})), "successPolicy"),
        (
            &TENSORFLOW,
            tf_with(json!({"tfReplicaSpecs": {"Worker": {"restartPolicy": "No"}}})),
            "tfReplicaSpecs.Worker.restartPolicy",
        ),
        (&TENSORFLOW, run(json!({"cleanPodPolicy": "Some"})), "runPolicy.cleanPodPolicy"),
        (&TENSORFLOW, run(json!({"managedBy": "me"})), "runPolicy.managedBy"),
        (&TENSORFLOW, run(json!({"schedulingPolicy": {"queue": "a b"}})), "runPolicy.schedulingPolicy.queue"),
    ];
    for (kind, spec, field) in cases {
        assert_eq!(bad_fields(kind, "a", spec), [format!("spec.{field}")]);
    }
    for name in [&"x".repeat(60), "with.dot", "1st"] {
        assert_eq!(bad_fields(&TENSORFLOW, name, tf_with(json!({}))), ["metadata.name"]);
    }
}

#[test]
fn the_queue_changes_only_through_a_suspension_and_the_manager_never() {
    let old = json!({"metadata": {"name": "a"}, "spec": tf(&[("Worker", 1)], json!({}))});
    let requeue = json!({"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "b"}}});
    let run = |policy: Value| json!({"spec": {"runPolicy": policy}});
    for (patch, expected) in [
        (requeue.clone(), &["metadata.labels[kueue.x-k8s.io/queue-name]"][..]),
        (merged(requeue, run(json!({"suspend": true}))), &[]),
        (run(json!({"schedulingPolicy": {"queue": "b"}})), &["spec.runPolicy.schedulingPolicy.queue"]),
        (run(json!({"managedBy": "kueue.x-k8s.io/multikueue"})), &["spec.runPolicy.managedBy"]),
        (json!({"spec": tf(&[("Chief", 1)], json!({}))}), &["spec.tfReplicaSpecs"]),
        (json!({"spec": tf(&[("Worker", 5)], json!({}))}), &[]),
    ] {
        let review =
            validate("TFJob", &merged(old.clone(), patch.clone()), Some(&old), &Options::from_flags(&[]).unwrap());
        assert_eq!(review.errors.iter().map(|problem| &problem.field).collect::<Vec<_>>(), expected, "{patch}");
    }
}

fn refused_fields(new: &Value, old: Option<&Value>) -> Vec<String> {
    let job = |spec: &Value| json!({"metadata": {"name": "a"}, "spec": spec});
    let review = validate("PyTorchJob", &job(new), old.map(job).as_ref(), &Options::from_flags(&[]).unwrap());
    review.errors.into_iter().map(|problem| problem.field).collect()
}

#[test]
fn a_worker_that_hosts_the_rendezvous_does_not_lead_and_stays_its_host() {
    let spec = torch(&[("Master", 1), ("Worker", 2)], json!({"elasticPolicy": {}}));
    let mut sim = Sim::running(&PYTORCH, spec.clone());
    assert_eq!(sim.names(), ["a-master-0", "a-worker-0", "a-worker-1"]);
    assert!(sim.pods["a-worker-0"]["metadata"]["labels"]["training.kubeflow.org/job-role"].is_null());
    assert_eq!([&env(&sim, "a-worker-0", 0)["RANK"], &env(&sim, "a-worker-1", 0)["RANK"]], ["1", "2"]);
    sim.exit("a-worker-0", 0);
    assert_eq!(sim.ending(), "");

    let hosted = merged(spec.clone(), json!({"elasticPolicy": {"rdzvHost": "etcd"}}));
    assert_eq!(refused_fields(&hosted, Some(&spec)), ["spec.elasticPolicy"]);
    assert_eq!(refused_fields(&merged(hosted, json!({"runPolicy": {"suspend": true}})), Some(&spec)), [""; 0]);
}

#[test]
fn a_job_that_is_scaled_to_its_master_alone_still_ends_though_the_webhook_would_refuse_that() {
    let [whole, alone] = [2, 0].map(|workers| torch(&[("Master", 1), ("Worker", workers)], json!({})));
    for old in [None, Some(&whole)] {
        assert_eq!(refused_fields(&alone, old), ["spec.pytorchReplicaSpecs.Worker.replicas"]);
    }
    let mut sim = Sim::running(&PYTORCH, whole);
    sim.workload.spec = alone;
    sim.settle();
    assert_eq!(sim.names(), ["a-master-0"]);
    sim.exit("a-master-0", 0);
    assert_eq!(sim.ending(), "Succeeded");
}

#[test]
fn a_job_that_was_stored_with_a_fault_can_be_suspended_and_not_made_worse() {
    for types in [&[("Worker", 0)][..], &[("Master", 1), ("Worker", 0)]] {
        let old = torch(types, json!({}));
        let suspended = merged(old.clone(), json!({"runPolicy": {"suspend": true}}));
        assert_eq!(refused_fields(&suspended, Some(&old)), [""; 0]);
        let worse = merged(suspended, json!({"nprocPerNode": "0"}));
        assert_eq!(refused_fields(&worse, Some(&old)), ["spec.nprocPerNode"]);
    }
}

#[test]
fn a_job_is_running_only_while_its_quorum_is() {
    let partial = json!({"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}});
    for more in [json!({}), partial] {
        let mut sim = Sim::new(&PYTORCH, torch(&[("Master", 1), ("Worker", 1)], more));
        sim.set_status("a-master-0", json!({"phase": "Running"}));
        assert_eq!(conditions(&sim), ["Created=True/PyTorchJobCreated"]);
        sim.start_pods();
        assert_eq!(conditions(&sim)[1..], ["Running=True/PyTorchJobRunning"]);
        sim.lose_node_of("a-worker-0");
        assert_eq!(conditions(&sim)[1..], ["Restarting=True/PyTorchJobRestarting"]);
    }
}

#[test]
fn a_variable_that_is_overwritten_stays_ahead_of_those_that_refer_to_it() {
    let [rank, log] =
        [("RANK", "mine"), ("LOG", "$(RANK).log")].map(|(name, value)| json!({"name": name, "value": value}));
    let template = json!({"spec": {"containers": [{"name": "pytorch", "image": "i", "env": [rank, log, rank]}]}});
    let sim =
        Sim::new(&PYTORCH, torch(&[("Worker", 1)], json!({"pytorchReplicaSpecs": {"Worker": {"template": template}}})));
    let variables = items(&sim.pods["a-worker-0"]["spec"]["containers"][0]["env"]);
    assert_eq!(variables[..2], [json!({"name": "RANK", "value": "0"}), log]);
    assert_eq!(variables.iter().filter(|one| one["name"] == "RANK").count(), 1);
}

#[test]
fn the_failures_of_dynamic_workers_count_toward_the_limit() {
    let more = json!({"enableDynamicWorker": true, "runPolicy": {"backoffLimit": 0}});
    let mut sim = Sim::running(&TENSORFLOW, tf(&[("Worker", 3)], more));
    sim.exit("a-worker-1", 1);
    assert_eq!(sim.ending(), "BackoffLimitExceeded");
}
