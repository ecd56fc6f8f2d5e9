use serde_json::{Value, json};
use tonic::Code;

use super::{KIND, answer, check_request};
use crate::workloads::adapter::Reply;
use crate::workloads::engine::sim::{Sim, bad_fields, merged};
use crate::workloads::pairing::{Request, wire};

fn replicas(count: u32) -> Value {
    json!({"replicas": count, "template": {"spec": {"containers": [{"name": "tensorflow", "image": "i"}]}}})
}

fn party(role: &str, peers: &[&str], workers: u32) -> Value {
    let peers: serde_json::Map<_, _> =
        peers.iter().map(|peer| (peer.to_string(), json!({"peerURL": "localhost:1"}))).collect();
    json!({"role": role, "peerSpecs": peers, "flReplicaSpecs": {"Worker": merged(replicas(workers), json!({"pair": true}))}})
}

fn leader(more: Value) -> Value {
    merged(party("Leader", &["Follower"], 2), more)
}

fn states(sim: &Sim) -> String {
    let mut states: Vec<_> =
        sim.history.iter().map(|status| &status["appState"].as_str().unwrap()["FLState".len()..]).collect();
    states.dedup();
    states.join(" ")
}

fn mapping(sim: &Sim) -> &Value {
    &sim.workload.status["flReplicaStatus"]["Worker"]["mapping"]
}

fn receive(sim: &mut Sim, request: &Request) -> Result<(), tonic::Status> {
    check_request(request)?;
    if let Some(status) = answer(&sim.workload, &sim.options, request)? {
        sim.history.push(status.clone());
        sim.workload.status = status;
    }
    sim.settle();
    Ok(())
}

/// Lets the parties call each other for a while. A party that is not there is unreachable.
fn talk(parties: &mut [Sim]) {
    for from in (0..parties.len()).cycle().take(12 * parties.len()) {
        for call in parties[from].calls.clone() {
            let to = parties.iter_mut().find(|party| party.workload.spec["role"] == call.id.split('/').nth(1).unwrap());
            let result =
                to.map_or(Err("unreachable".to_owned()), |to| receive(to, &call.request).map_err(|e| e.to_string()));
            let tries = match parties[from].replies.get(&call.id) {
                Some(Reply::Failed { tries, .. }) => tries + 1,
                _ => 1,
            };
            parties[from]
                .replies
                .insert(call.id, result.map_or_else(|error| Reply::Failed { tries, error }, |()| Reply::Delivered));
        }
        parties[from].settle();
    }
}

fn paired_couple() -> [Sim; 2] {
    let mut parties = [leader(json!({})), party("Follower", &["Leader"], 2)].map(|spec| Sim::running(&KIND, spec));
    talk(&mut parties);
    parties
}

#[test]
fn a_leader_and_a_follower_pair_and_complete() {
    let mut parties = paired_couple();
    for (sim, role) in parties.iter_mut().zip(["leader", "follower"]) {
        for index in 0..2 {
            sim.exit(&format!("a-{role}-worker-{index}-0"), 0);
        }
    }
    talk(&mut parties);
    assert_eq!(states(&parties[0]), "New Bootstrapped Running Complete");
    assert_eq!(states(&parties[1]), "New Bootstrapped SyncSent Running Complete");
    let expected = json!({
        "local": {"a-leader-worker-0": {}, "a-leader-worker-1": {}},
        "remote": {"a-follower-worker-0": {}, "a-follower-worker-1": {}},
        "mapping": {"a-leader-worker-0": "a-follower-worker-0", "a-leader-worker-1": "a-follower-worker-1"},
        "active": {},
        "succeeded": {"a-leader-worker-0-0": {}, "a-leader-worker-1-0": {}},
        "failed": {},
    });
    assert_eq!(parties[0].workload.status["flReplicaStatus"]["Worker"], expected);
}

#[test]
fn several_followers_get_their_own_pairs_and_all_hear_of_one_failure() {
    let specs = [
        party("Leader", &["Leader", "Follower1", "Follower10"], 12),
        party("Follower1", &["Leader"], 1),
        merged(party("Follower10", &["Leader"], 11), json!({"backoffLimit": 0})),
    ];
    let mut parties = specs.map(|spec| Sim::running(&KIND, spec));
    talk(&mut parties);
    assert_eq!(*mapping(&parties[1]), json!({"a-follower1-worker-0": "a-leader-worker-0"}));
    // Ids sort as bytes: 0, 1, 10, 11, 2.
    assert_eq!(mapping(&parties[2])["a-follower10-worker-10"], "a-leader-worker-11");

    parties[2].exit("a-follower10-worker-3-0", 1);
    talk(&mut parties);
    assert_eq!(states(&parties[2]), "New Bootstrapped SyncSent Running Failing ShutDown Failed");
    assert_eq!(states(&parties[0]), "New Bootstrapped Running ShutDown Failed");
    assert_eq!(states(&parties[1]), "New Bootstrapped SyncSent Running ShutDown Failed");
}

#[test]
fn going_back_to_the_queue_keeps_the_pairs_and_needs_no_call() {
    for (mut sim, role) in paired_couple().into_iter().zip(["leader", "follower"]) {
        let before = mapping(&sim).clone();
        sim.lose_node_of(&format!("a-{role}-worker-0-0"));
        assert_eq!(sim.workload.status["appState"], "FLStateNew");
        sim.wait(1);
        sim.start_pods();
        assert_eq!((&sim.workload.status["appState"], mapping(&sim)), (&json!("FLStateRunning"), &before));
    }
}

#[test]
fn an_unpaired_app_gives_up_its_gang_and_tries_again() {
    let mut sim = Sim::running(&KIND, leader(json!({})));
    sim.wait(299);
    assert_eq!(sim.pods.len(), 2);
    sim.wait(301);
    assert_eq!((sim.pods.len(), sim.record.failures, sim.warnings.clone()), (0, 0, vec!["PairingTimeout".to_owned()]));
    sim.wait(45);
    assert_eq!(sim.names(), ["a-leader-worker-0-1", "a-leader-worker-1-1"]);
}

#[test]
fn two_parties_that_start_together_do_not_give_up_together() {
    let patience = |uid: u32| {
        let mut sim = Sim::running(&KIND, party("Leader", &["Follower"], 1));
        sim.workload.metadata.uid = Some(uid.to_string());
        (1..=60).find(|_| {
            sim.wait(10);
            sim.pods.is_empty()
        })
    };
    let tens: std::collections::BTreeSet<_> = (0..8).map(|uid| patience(uid).unwrap()).collect();
    assert!(tens.len() > 4 && tens.iter().all(|tens| (30..=60).contains(tens)), "{tens:?}");
}

#[test]
fn an_unreachable_peer_holds_up_neither_ending() {
    for (code, end) in [(0, "FLStateComplete"), (1, "FLStateFailed")] {
        let [mut sim, _] = paired_couple();
        sim.workload.spec["backoffLimit"] = 0.into();
        sim.exit("a-leader-worker-0-0", 0);
        sim.exit("a-leader-worker-1-0", code);
        assert_eq!((sim.pods.len(), sim.calls.len()), (0, 1));
        talk(std::slice::from_mut(&mut sim));
        assert_eq!(sim.workload.status["appState"], end);
        assert!(sim.warnings.contains(&"PeerUnreachable".to_owned()));
    }
}

#[test]
fn unequal_replica_counts_are_reported() {
    let mut parties = [leader(json!({})), party("Follower", &["Leader"], 3)].map(|spec| Sim::running(&KIND, spec));
    talk(&mut parties);
    let paired = &parties[0].workload.status["conditions"][1];
    assert_eq!(paired["reason"], "ReplicaMismatch");
    assert_eq!(paired["message"], "Worker has 2 replicas here, and 3 have registered");
}

#[test]
fn repeats_succeed_and_bad_requests_are_refused_with_their_codes() {
    let [mut leader, mut follower] = paired_couple();
    let ids = |role: &str, count| (0..count).map(|index| format!("a-{role}-worker-{index}")).collect::<Vec<_>>();
    let pairs =
        |kind: &str, leader_ids, follower_ids| vec![wire::Pair { r#type: kind.into(), leader_ids, follower_ids }];
    let register =
        |role: &str, pairs| Request::Register(wire::RegisterRequest { app_id: "a".into(), role: role.into(), pairs });
    let pair = |pairs| Request::Pair(wire::PairRequest { app_id: "a".into(), pairs });
    let code = |sim: &mut Sim, request| receive(sim, &request).map_or_else(|status| status.code(), |()| Code::Ok);
    for (request, expected) in [
        (register("Follower", pairs("Worker", vec![], ids("follower", 2))), Code::Ok),
        (register("Follower", pairs("Worker", vec![], ids("follower", 1))), Code::Internal),
        (register("Follower", pairs("Master", vec![], ids("follower", 2))), Code::Internal),
        (register("Follower", pairs("Worker", vec![], ids("other", 2))), Code::InvalidArgument),
        (register("Follower", pairs("Worker", ids("leader", 2), ids("follower", 2))), Code::InvalidArgument),
        (register("Leader", vec![]), Code::InvalidArgument),
        (register("Follower7", vec![]), Code::PermissionDenied),
        (Request::ShutDown(wire::EndRequest { app_id: "a".into(), role: "Follower7".into() }), Code::PermissionDenied),
    ] {
        assert_eq!(code(&mut leader, request.clone()), expected, "{request:?}");
    }
    for (request, expected) in [
        (pair(pairs("Worker", ids("leader", 2), ids("follower", 2))), Code::Ok),
        (pair(pairs("Worker", ids("other", 2), ids("follower", 2))), Code::Internal),
        (pair(pairs("Worker", ids("leader", 1), ids("follower", 2))), Code::InvalidArgument),
        (pair(pairs("Worker", ids("leader", 1), ids("follower", 1))), Code::InvalidArgument),
        (pair(pairs("Worker", ids("no id", 2), ids("follower", 2))), Code::InvalidArgument),
    ] {
        assert_eq!(code(&mut follower, request.clone()), expected, "{request:?}");
    }
    assert!([leader, follower].iter().all(|sim| states(sim).ends_with("Running")));
}

#[test]
fn an_app_with_no_paired_type_calls_nobody_and_fails_with_its_parameter_server() {
    let unpaired = json!({"flReplicaSpecs": {"Worker": {"pair": false}, "PS": replicas(1)}});
    let mut sim = Sim::running(&KIND, merged(party("Follower", &["Leader"], 1), unpaired));
    sim.exit("a-follower-ps-0-0", 137);
    assert_eq!(states(&sim), "New Bootstrapped SyncSent Running Failing ShutDown Failed");
    assert_eq!(sim.workload.status["flReplicaStatus"]["Worker"]["failed"], json!({"a-follower-worker-0-0": {}}));
}

#[test]
fn pods_get_their_variables_and_keep_the_rest_of_their_template() {
    let main = json!({
        "name": "tensorflow", "image": "i",
        "env": [{"name": "INDEX", "value": "mine"}],
        "ports": [{"name": "flapp-port", "containerPort": 50051}, {"containerPort": 9}],
        "resources": {"limits": {"memory": "1Gi"}},
    });
    let sidecar = json!({"name": "side", "image": "i"});
    let template =
        json!({"metadata": {"labels": {"team": "x"}}, "spec": {"novel": [1], "containers": [sidecar, main]}});
    let worker = json!({"template": template, "chiefResources": {"limits": {"cpu": 2}}});
    let types = json!({"Worker": worker, "Master": replicas(1), "PS": replicas(1), "Chief": replicas(1), "Idle": {}});
    let sim = Sim::new(&KIND, leader(json!({ "flReplicaSpecs": types })));

    let env = |pod: &str, container: usize| -> Value {
        let variables = sim.pods[pod]["spec"]["containers"][container]["env"].as_array().unwrap();
        variables.iter().map(|variable| (variable["name"].as_str().unwrap(), variable["value"].clone())).collect()
    };
    let cluster = json!({"clusterSpec": {
        "Chief": ["a-leader-chief-0.ns.svc:8888"], "Master": ["a-leader-master-0.ns.svc:8888"], "PS": ["a-leader-ps-0.ns.svc:8888"],
        "Worker": ["a-leader-worker-0.ns.svc:50051", "a-leader-worker-1.ns.svc:50051"],
    }})
    .to_string();
    let id = "a-leader-worker-1";
    let expected =
        json!({"INDEX": "1", "WORKER_ID": id, "WORKER_RANK": "1", "SERVICE_ID": id, "CLUSTER_SPEC": cluster});
    assert_eq!(env("a-leader-worker-1-0", 1), expected);
    let id = "a-leader-master-0";
    assert_eq!(
        env("a-leader-master-0-0", 0),
        json!({"INDEX": "0", "MASTER_ID": id, "SERVICE_ID": id, "CLUSTER_SPEC": cluster})
    );
    assert_eq!(env("a-leader-ps-0-0", 0), json!({"INDEX": "0", "SERVICE_ID": "a-leader-ps-0"}));

    let [chief, other] = ["a-leader-worker-0-0", "a-leader-worker-1-0"].map(|name| &sim.pods[name]);
    assert_eq!(chief["spec"]["containers"][1]["resources"], json!({"limits": {"cpu": 2}}));
    assert_eq!(other["spec"]["containers"][1]["resources"], main["resources"]);
    let mounts = json!([{"name": "worker-pair", "mountPath": "/etc/worker", "readOnly": true}]);
    assert_eq!(other["spec"]["containers"][1]["volumeMounts"], mounts);
    assert_eq!((&other["spec"]["containers"][0], &other["spec"]["novel"]), (&sidecar, &json!([1])));
    assert_eq!(other["metadata"]["labels"]["team"], "x");
    let ports = json!([
        {"name": "flapp-port", "port": 50051, "protocol": "TCP", "targetPort": "flapp-port"},
        {"name": "tcp-9", "port": 9, "protocol": "TCP", "targetPort": 9},
    ]);
    assert_eq!(sim.objects()["Service/a-leader-worker-1"]["spec"]["ports"], ports);
}

#[test]
fn the_ingress_falls_back_to_the_flags() {
    let mut sim = Sim::new(&KIND, leader(json!({"ingressSpec": {"secretName": "tls", "extraHostSuffix": ""}})));
    sim.options.flapp_ingress_host_suffix = Some(".example.org".to_owned());
    sim.options.flapp_ingress_client_auth_secret = Some("ca".to_owned());
    let ingress = &sim.objects()["Ingress/a-leader"];
    assert_eq!(ingress["spec"]["tls"][1], json!({"hosts": ["a-leader-worker-1.example.org"], "secretName": "tls"}));
    assert_eq!(ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"], "nginx");
    let auth = "nginx.ingress.kubernetes.io/auth-tls-secret";
    assert_eq!(ingress["metadata"]["annotations"][auth], "ns/ca");
    sim.options.flapp_ingress_client_auth = false;
    assert!(sim.objects()["Ingress/a-leader"]["metadata"]["annotations"][auth].is_null());
}

#[test]
fn the_port_that_the_ingress_names_wins_its_number_in_the_service() {
    let main = json!({"name": "tensorflow", "image": "i", "ports": [{"name": "grpc", "containerPort": 8888}]});
    let sim =
        Sim::new(&KIND, leader(json!({"flReplicaSpecs": {"Worker": {"template": {"spec": {"containers": [main]}}}}})));
    let port = json!({"name": "flapp-port", "port": 8888, "protocol": "TCP", "targetPort": "flapp-port"});
    assert_eq!(sim.objects()["Service/a-leader-worker-0"]["spec"]["ports"], json!([port]));
}

#[test]
fn paired_replicas_can_be_added_only_until_the_app_has_paired() {
    let problems = |sim: &Sim, types: Value| -> Vec<String> {
        let mut edited = sim.workload.clone();
        edited.spec = merged(edited.spec, json!({ "flReplicaSpecs": types }));
        KIND.read(&edited, &sim.options).err().into_iter().flatten().map(|problem| problem.field).collect()
    };
    let more = || json!({"Worker": {"replicas": 3}});
    assert_eq!(problems(&Sim::running(&KIND, leader(json!({}))), more()), [""; 0]);
    for sim in paired_couple() {
        assert_eq!(problems(&sim, more()), ["spec.flReplicaSpecs.Worker.replicas"]);
        let master = merged(replicas(1), json!({"pair": true}));
        assert_eq!(problems(&sim, json!({ "Master": master })), ["spec.flReplicaSpecs.Master.replicas"]);
        assert_eq!(problems(&sim, json!({"Worker": {"replicas": 1}, "PS": replicas(2)})), [""; 0]);
    }
}

#[test]
fn a_spec_that_cannot_work_is_refused_by_field() {
    let worker = |patch: Value| json!({"flReplicaSpecs": {"Worker": patch}});
    let peer = |patch: Value| json!({"peerSpecs": {"Follower": patch}});
    for (patch, field) in [
        (json!({"role": "Boss"}), "spec.role"),
        (json!({"backoffLimit": -1}), "spec.backoffLimit"),
        (json!({"activeDeadlineSeconds": 0}), "spec.activeDeadlineSeconds"),
        (json!({"ingressSpec": {"extraHostSuffix": ".No Way"}}), "spec.ingressSpec.extraHostSuffix"),
        (json!({"flReplicaSpecs": {"worker": replicas(1)}}), "spec.flReplicaSpecs.worker"),
        (worker(Value::Null), "spec.flReplicaSpecs.Worker.replicas"),
        (worker(json!({"pair": null, "replicas": null})), "spec.flReplicaSpecs.Worker.replicas"),
        (worker(json!({"replicas": -1})), "spec.flReplicaSpecs.Worker.replicas"),
        (worker(json!({"replicas": "two"})), "spec.flReplicaSpecs.Worker.replicas"),
        (worker(json!({"replicas": i32::MAX})), "spec.flReplicaSpecs"),
        (worker(json!({"restartPolicy": "Sometimes"})), "spec.flReplicaSpecs.Worker.restartPolicy"),
        (worker(json!({"template": null})), "spec.flReplicaSpecs.Worker.template.spec.containers"),
        (
            worker(json!({"template": {"metadata": {"labels": []}}})),
            "spec.flReplicaSpecs.Worker.template.metadata.labels",
        ),
        (
            worker(json!({"chiefResources": {"limits": {"cpu": ""}}})),
            "spec.flReplicaSpecs.Worker.chiefResources.limits.cpu",
        ),
        (peer(Value::Null), "spec.peerSpecs"),
        (peer(json!({"peerURL": "http://localhost:1"})), "spec.peerSpecs.Follower.peerURL"),
        (peer(json!({"extraHeaders": {"no way": "x"}})), "spec.peerSpecs.Follower.extraHeaders"),
    ] {
        assert_eq!(bad_fields(&KIND, "a", leader(patch.clone())), [field], "{patch}");
    }
    assert_eq!(bad_fields(&KIND, &"a".repeat(47), leader(json!({}))), [""; 0]);
    for name in ["a".repeat(48).as_str(), "a.b", "1a"] {
        assert_eq!(bad_fields(&KIND, name, leader(json!({}))), ["metadata.name"], "{name}");
    }
}
