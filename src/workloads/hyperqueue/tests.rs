use serde_json::{Value, json};

use super::KIND;
use crate::workloads::engine::sim::{Sim, bad_fields, merged};

const SERVER: &str = "a-server-0-0";
const WORKER: &str = "a-worker-0-0";

fn spec(more: Value) -> Value {
    merged(json!({"size": 2, "server": {"command": "echo hello"}}), more)
}

fn container<'a>(sim: &'a Sim, pod: &str) -> &'a Value {
    &sim.pods[pod]["spec"]["containers"][0]
}

#[test]
fn a_worker_with_nothing_of_its_own_is_like_the_server() {
    let server = json!({
        "image": "mine", "pullAlways": true, "pullSecret": "registry", "workingDir": "/data", "ports": [80],
        "environment": {"A": "b"}, "resources": {"limits": {"cpu": 2}}, "commands": {"init": "prepare"},
        "existingVolumes": {"settings": {"path": "/settings", "configMapName": "other-name", "items": {"k": "f"}}},
    });
    for worker in [Value::Null, json!({}), json!({"port": 99})] {
        let sim = Sim::new(&KIND, spec(json!({"server": server, "worker": worker})));
        let own = json!({"name": "worker-node", "args": null, "command": ["/bin/bash", "/hyperqueue_operator/start-worker.sh"]});
        assert_eq!(*container(&sim, WORKER), merged(container(&sim, SERVER).clone(), own));
        let pod = &sim.pods[WORKER]["spec"];
        let volume =
            json!({"name": "settings", "configMap": {"name": "other-name", "items": [{"key": "k", "path": "f"}]}});
        assert_eq!((&pod["volumes"][1], &pod["imagePullSecrets"]), (&volume, &json!([{"name": "registry"}])));
        assert!(
            sim.objects()["ConfigMap/a-entrypoint"]["data"]["start-worker"].as_str().unwrap().contains("'prepare'")
        );
    }
    let sim = Sim::new(&KIND, spec(json!({"server": server, "worker": {"workingDir": "/w"}})));
    assert_eq!(
        (&container(&sim, WORKER)["image"], &container(&sim, WORKER)["resources"]),
        (&json!("ubuntu"), &json!({}))
    );
    let main = container(&sim, SERVER);
    assert_eq!((&main["imagePullPolicy"], &main["workingDir"]), (&json!("Always"), &json!("/data")));
    assert_eq!(
        (&main["ports"][0]["containerPort"], &main["env"][2]),
        (&json!(80), &json!({"name": "A", "value": "b"}))
    );
}

#[test]
fn shared_resources_fill_in_what_a_pod_does_not_name() {
    let resources =
        json!({"resources": {"cpu": 1, "memory": "1Gi"}, "server": {"resources": {"requests": {"cpu": 4}}}});
    let sim = Sim::new(&KIND, spec(resources));
    assert_eq!(
        container(&sim, SERVER)["resources"],
        json!({"requests": {"cpu": 4, "memory": "1Gi"}, "limits": {"memory": "1Gi"}})
    );
}

#[test]
fn keys_are_random_and_only_in_the_secret() {
    let sim = Sim::new(&KIND, spec(json!({"serviceName": "svc", "worker": {"port": 99}})));
    let access = || -> Value {
        serde_json::from_str(sim.objects()["Secret/a-access"]["stringData"]["access.json"].as_str().unwrap()).unwrap()
    };
    let (one, other) = (access(), access());
    assert_eq!((&one["client"]["port"], &one["worker"]["port"]), (&json!(6789), &json!(99)));
    assert_eq!(one["worker"]["host"], "a-server-0-0.svc.ns.svc");
    assert_eq!(one["client"]["secret_key"].as_str().unwrap().len(), 64);
    assert_ne!(one["client"]["secret_key"], one["worker"]["secret_key"]);
    assert_ne!(one["client"]["secret_key"], other["client"]["secret_key"]);
    assert!(!sim.objects()["ConfigMap/a-entrypoint"].to_string().contains("secret_key"));
}

#[test]
fn the_server_decides_and_keeps_its_log() {
    for (code, phase) in [(0, "Succeeded"), (1, "Failed")] {
        let mut sim = Sim::running(&KIND, spec(json!({})));
        sim.exit(WORKER, 0);
        sim.wait(1);
        sim.start_pods();
        assert_eq!((&sim.workload.status["phase"], &sim.workload.status["running"]), (&json!("Running"), &json!(2)));
        sim.exit(SERVER, code);
        sim.wait(60);
        assert_eq!((&sim.workload.status["phase"], sim.names()), (&json!(phase), vec![SERVER]));
    }
}

#[test]
fn a_server_that_fails_while_a_lost_worker_is_awaited_runs_again() {
    let mut sim = Sim::running(&KIND, spec(json!({})));
    sim.lose_node_of(WORKER);
    sim.exit(SERVER, 1);
    sim.wait(1);
    assert_eq!((sim.ending(), sim.record.failures, sim.names()), ("", 0, vec![SERVER, WORKER]));
    sim.start_pods();
    sim.exit(SERVER, 1);
    assert_eq!(sim.ending(), "PodFailed");
}

#[test]
fn only_a_deadline_that_was_chosen_is_a_hint_of_the_runtime() {
    for (seconds, hint) in [(Value::Null, Value::Null), (json!(31_500_000), Value::Null), (json!(60), json!("60s"))] {
        let sim = Sim::new(&KIND, spec(json!({ "deadlineSeconds": seconds })));
        let group = sim.owner().group(&sim.record, &sim.quorum(&[]), &sim.adapter().blueprint());
        assert_eq!(group["metadata"]["annotations"]["muster.dev/max-runtime"], hint);
    }
}

#[test]
fn a_spec_that_cannot_work_is_refused_by_field() {
    let volume = |volume: Value| json!({"worker": {"existingVolumes": {"v": volume}}});
    for (patch, field) in [
        (json!({"size": 0}), "spec.size"),
        (json!({"size": -3}), "spec.size"),
        (json!({"size": 1}), "spec.size"),
        (json!({"size": i32::MAX}), "spec.size"),
        (json!({"job": {"nodes": 2}}), "spec.job.nodes"),
        (json!({"job": {"name": "--help"}}), "spec.job.name"),
        (json!({"deadlineSeconds": 0}), "spec.deadlineSeconds"),
        (json!({"serviceName": "1st"}), "spec.serviceName"),
        (json!({"hyperqueueVersion": "../1"}), "spec.hyperqueueVersion"),
        (json!({"resources": {"cpu": "two"}}), "spec.resources.cpu"),
        (json!({"server": {"resources": {"limits": {"cpu": -1}}}}), "spec.server.resources.limits.cpu"),
        (json!({"server": {"port": 1234}}), "spec.worker.port"),
        (json!({"server": {"ports": [70000]}}), "spec.server.ports[0]"),
        (volume(json!({"path": "/v"})), "spec.worker.existingVolumes.v"),
        (volume(json!({"secretName": "s"})), "spec.worker.existingVolumes.v.path"),
    ] {
        assert_eq!(bad_fields(&KIND, "a", spec(patch.clone())), [field], "{patch}");
    }
    for name in ["a".repeat(53).as_str(), "a.b"] {
        assert_eq!(bad_fields(&KIND, name, spec(json!({}))), ["metadata.name"], "{name}");
    }
    assert_eq!(bad_fields(&KIND, "1st", json!({"size": 1, "server": {}})), [""; 0]);
}
