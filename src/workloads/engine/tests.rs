use std::collections::HashMap;

use serde_json::{Value, json};

use super::objects;
use super::sim::{Sim, merged};
use crate::workloads::adapter::{Blueprint, Record, Restart, Role};
use crate::workloads::flapp::KIND;

const FIRST: &str = "a-leader-worker-0-0";
const SECOND: &str = "a-leader-worker-1-0";

fn replicas(count: u32, policy: &str) -> Value {
    json!({"replicas": count, "restartPolicy": policy, "template": {"spec": {"containers": [{"name": "c", "image": "i"}]}}})
}

fn app(policy: &str, more: Value) -> Value {
    merged(json!({"role": "Leader", "peerSpecs": {}, "flReplicaSpecs": {"Worker": replicas(2, policy)}}), more)
}

#[test]
fn each_restart_policy_does_what_it_says() {
    for (policy, code, ending, is_replaced) in [
        ("OnFailure", 1, "", true),
        ("OnFailure", 0, "", false),
        ("Always", 0, "", true),
        ("Always", 1, "", true),
        ("ExitCode", 1, "PermanentExitCode", false),
        ("ExitCode", 127, "PermanentExitCode", false),
        ("ExitCode", 128, "", true),
        ("ExitCode", 255, "", true),
        ("Never", 1, "PodFailed", false),
    ] {
        let mut sim = Sim::running(&KIND, app(policy, json!({})));
        sim.exit(FIRST, code);
        sim.wait(1);
        let outcome = (sim.ending(), sim.pods.contains_key("a-leader-worker-0-1"), sim.record.failures);
        assert_eq!(outcome, (ending, is_replaced, u32::from(code != 0)), "{policy} with code {code}");
    }
}

#[test]
fn retries_pause_for_longer_and_stop_at_the_limit() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({"backoffLimit": 2})));
    for (attempt, pause) in [(0, 1), (1, 2)] {
        sim.exit(&format!("a-leader-worker-0-{attempt}"), 137);
        sim.wait(pause - 1);
        assert_eq!(sim.names(), [SECOND]);
        sim.wait(1);
        sim.start_pods();
    }
    sim.exit("a-leader-worker-0-2", 137);
    assert_eq!((sim.ending(), sim.record.failures, sim.pods.len()), ("BackoffLimitExceeded", 3, 0));
}

#[test]
fn a_lost_node_and_the_crashes_that_follow_are_not_failures() {
    let mut sim = Sim::running(&KIND, app("Never", json!({"backoffLimit": 0})));
    sim.lose_node_of(FIRST);
    sim.exit(SECOND, 1);
    sim.wait(1);
    assert_eq!(sim.names(), ["a-leader-worker-0-1", "a-leader-worker-1-1"]);
    assert_eq!((sim.record.failures, sim.record.requeues), (0, 1));

    sim.start_pods();
    sim.exit("a-leader-worker-1-1", 1);
    assert_eq!(sim.ending(), "PodFailed");
}

#[test]
fn a_replacement_waits_for_the_old_pod_unless_that_is_stuck() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({})));
    sim.terminate(FIRST, 30);
    sim.wait(34);
    assert_eq!(sim.names(), [FIRST, SECOND]);
    sim.wait(1);
    assert_eq!(sim.names(), [FIRST, "a-leader-worker-0-1", SECOND]);
}

#[test]
fn a_gang_that_starts_over_is_created_whole() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({})));
    sim.terminate(FIRST, 30);
    sim.terminate(SECOND, 30);
    sim.pods.remove(FIRST);
    sim.settle();
    assert_eq!(sim.names(), [SECOND]);
    sim.pods.remove(SECOND);
    sim.settle();
    assert_eq!((sim.pods.len(), sim.record.requeues), (2, 1));
}

#[test]
fn finished_work_never_runs_again() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({})));
    sim.exit(FIRST, 0);
    sim.pods.remove(FIRST);
    sim.wait(60);
    assert_eq!(sim.names(), [SECOND]);

    sim.exit(SECOND, 0);
    sim.record = Record::default();
    sim.wait(60);
    assert_eq!((sim.ending(), sim.pods.len()), ("WorkersSucceeded", 0));
}

#[test]
fn the_deadline_counts_time_in_the_queue_and_a_huge_one_never_comes() {
    let mut sim = Sim::new(&KIND, app("OnFailure", json!({"activeDeadlineSeconds": 10})));
    sim.wait(9);
    assert_eq!(sim.ending(), "");
    sim.wait(1);
    assert_eq!(sim.ending(), "DeadlineExceeded");
    assert_eq!(Sim::running(&KIND, app("OnFailure", json!({"activeDeadlineSeconds": i64::MAX}))).ending(), "");
}

#[test]
fn scaling_down_removes_pods_and_their_services() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({})));
    let before = sim.adapter().objects(&mut rand::rng());
    let existing: HashMap<_, _> = before.into_iter().map(|one| ((one.resource.kind, one.name), None)).collect();
    sim.workload.spec["flReplicaSpecs"]["Worker"]["replicas"] = 1.into();
    sim.settle();
    let wanted = sim.adapter().objects(&mut rand::rng());
    let changes = objects::changes(&wanted, &existing, &sim.adapter().blueprint(), &sim.record, &[]);
    assert_eq!((sim.names(), sim.quorum(&[]).members), (vec![FIRST], 1));
    assert_eq!(changes.delete, [("Service", "a-leader-worker-1".to_owned())]);
}

#[test]
fn the_quorum_is_always_the_pods_that_still_have_to_run() {
    let mut sim = Sim::running(&KIND, app("OnFailure", json!({"flReplicaSpecs": {"Master": replicas(1, "Never")}})));
    assert_eq!(sim.quorum(&[]).members, 3);
    sim.exit("a-leader-master-0-0", 1);
    assert_eq!((sim.ending(), sim.quorum(&[]).members), ("", 2), "a pod that will not return is not waited for");
    sim.exit(FIRST, 0);
    assert_eq!(sim.quorum(&[]).members, 2);
    sim.pods.remove(FIRST);
    assert_eq!(sim.quorum(&[("worker", 1)]).members, 2);
    assert_eq!(sim.quorum(&[]).members, 1, "the scheduler missed the success");
    assert_eq!(sim.quorum(&[("worker", 3)]).members, 4, "the scheduler counted pods that were run again");
}

#[test]
fn a_quorum_below_the_total_names_its_roles() {
    let role = |name: &str, replicas, required| Role {
        name: name.to_owned(),
        replicas,
        required,
        main_container: String::new(),
        restart: Restart::Never,
        vital: true,
    };
    let blueprint =
        Blueprint { roles: vec![role("worker", 8, 0), role("master", 1, 1)], min_member: 3, ..Blueprint::default() };
    let quorum = blueprint.quorum_now(&Record::default(), &[], &Default::default());
    assert_eq!((quorum.members, quorum.roles), (3, [("master".to_owned(), 1)].into()));
}
