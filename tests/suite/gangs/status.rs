//! The PodGroup as an object: its CRD, its phases, each field of its spec and status, and what is written when.

use muster::api::names::{ATTEMPT, OUTCOME, ROLE};

use super::steps::*;
use crate::harness::*;

#[test]
fn the_committed_crds_are_what_the_command_prints() {
    let printed = std::process::Command::new(MUSTER).arg("crds").output().unwrap();
    let committed = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/crds.yaml")).unwrap();
    assert!(printed.stdout == committed, "run `cargo run -- crds > manifests/crds.yaml`");
}

/// Waits for the phase, with that many members scheduled, running, succeeded and failed.
async fn reaches(world: &World, phase: &str, counts: [usize; 4]) -> Value {
    let has = |group: &Value| {
        phase_of(group) == phase
            && ["scheduled", "running", "succeeded", "failed"].map(|it| &group["status"][it])
                == counts.map(Value::from).each_ref()
    };
    world.wait_for("PodGroup", "pair", &format!("is {phase} with {counts:?}"), has).await
}

#[tokio::test]
async fn a_gang_passes_through_all_eight_phases_with_an_event_for_each() {
    let world = &World::setup().without_controllers().with_proxy().start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let pair = gang("pair", 2).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}));
    world.apply(vec![pair.member(0).json(), pair.pod_group()]).await;
    waits(world, "pair", "WaitingForMembers", "1 of 2").await;
    let pending = reaches(world, "Pending", [0, 0, 0, 0]).await;
    assert_eq!(pending["status"]["scheduleStartTime"], Value::Null);

    world.kubelet().keep_pending("pair");
    let confirmation = world.proxy().hold(requests("get", "podgroups"));
    let second_binding = world.proxy().hold(requests("create", "pods/binding").named("pair-1"));
    world.apply(pair.member(1)).await;
    let admitted = reaches(world, "PreScheduling", [0, 0, 0, 0]).await;
    assert!(admitted["status"]["scheduleStartTime"].is_string());
    confirmation.lift();
    reaches(world, "Scheduling", [1, 0, 0, 0]).await;
    assert_eq!(world.metrics().await.get("muster_partly_bound_gangs", &[]), Some(1.0));
    second_binding.lift();
    let scheduled = reaches(world, "Scheduled", [2, 0, 0, 0]).await;
    let verdict = condition(&scheduled, "Scheduled");
    assert_eq!([&verdict["status"], &verdict["reason"]], ["True", "QuorumBound"]);
    assert_eq!(verdict["observedGeneration"], 1);

    world.kubelet().let_run("pair");
    let running = reaches(world, "Running", [2, 2, 0, 0]).await;
    assert_eq!(condition(&running, "Scheduled"), verdict);
    let attempt = format!("{}/{}", text(&running["metadata"]["uid"]), running["status"]["committedAttempt"]);
    assert_eq!(world.get("Pod", "pair-0").await["metadata"]["annotations"][ATTEMPT], attempt);
    let table = world.kubectl(&["get", "pg"]).await;
    let rows: Vec<Vec<&str>> = table.lines().map(|line| line.split_whitespace().take(8).collect()).collect();
    assert_eq!(rows[0], ["NAME", "PHASE", "MIN", "SCHEDULED", "RUNNING", "SUCCEEDED", "FAILED", "REASON"]);
    assert_eq!(rows[1], ["pair", "Running", "2", "2", "2", "0", "0", "QuorumBound"]);

    let lost = lands(world, "pair-1").await;
    world.kubelet().fail("pair-1", 1).await.unwrap();
    reaches(world, "Failed", [1, 1, 0, 1]).await;
    world.delete("Node", &lost).await;
    let nowhere = pair.member(2).spec(json!({"nodeSelector": {"kubernetes.io/hostname": "spare"}}));
    world.apply(nowhere).await;
    reaches(world, "Unknown", [1, 1, 0, 1]).await;
    world.add_node("spare", node().gpus(1)).await;
    reaches(world, "Running", [2, 2, 0, 1]).await;

    for name in ["pair-0", "pair-2"] {
        world.kubelet().succeed(name).await.unwrap();
    }
    let finished = reaches(world, "Finished", [2, 0, 2, 1]).await;
    assert_eq!(finished["status"]["successes"], json!([{"count": 2}]));
    assert_eq!((&finished["spec"], &finished["metadata"]["generation"]), (&pair.pod_group()["spec"], &json!(1)));

    let has_last = async || world.events("PodGroup", "pair").await.iter().any(|event| event["reason"] == "Finished");
    world.eventually("the last event is written", has_last).await;
    let events = world.events("PodGroup", "pair").await;
    let kinds = |reason: &str| -> Vec<&str> {
        events.iter().filter(|event| event["reason"] == reason).map(|event| text(&event["type"])).collect()
    };
    for reason in ["WaitingForMembers", "Finished"] {
        assert_eq!(kinds(reason), ["Normal"], "{reason}");
    }
    // The replacement passes through these again, perhaps slowly enough for it to be written.
    for reason in ["PreScheduling", "Scheduling", "Scheduled"] {
        assert!(matches!(kinds(reason)[..], ["Normal"] | ["Normal", "Normal"]), "{reason}: {events:?}");
    }
    assert_eq!(kinds("Running"), ["Normal", "Normal"]);
    assert_eq!(kinds("Failed"), ["Warning"]);
    assert!(kinds("Unknown").contains(&"Warning"));
}

/// The gang `pair` has finished on the nodes `node` and `spare`, after `pair-2` took the place of a failed `pair-1`.
async fn start_with_a_finished_gang() -> World {
    let world = World::setup().without_controllers().with_proxy().start().await;
    for name in ["node", "spare"] {
        world.add_node(name, node().gpus(1)).await;
    }
    let pair = gang("pair", 2).gpus_each(1).spec(json!({"maxScheduleTime": "10m"}));
    world.apply(&pair).await;
    reaches(&world, "Running", [2, 2, 0, 0]).await;
    world.kubelet().fail("pair-1", 1).await.unwrap();
    reaches(&world, "Failed", [1, 1, 0, 1]).await;
    world.apply(pair.member(2)).await;
    reaches(&world, "Running", [2, 2, 0, 1]).await;
    for name in ["pair-0", "pair-2"] {
        world.kubelet().succeed(name).await.unwrap();
    }
    reaches(&world, "Finished", [2, 0, 2, 1]).await;
    world
}

#[tokio::test]
async fn nothing_is_written_while_nothing_changes() {
    let world = &mut start_with_a_finished_gang().await;
    world.apply(gang("large", 3).gpus_each(1)).await;
    world.wait_for("PodGroup", "large", "is in the queue", |it| it["status"]["queuePosition"] == 1).await;
    waits(world, "large", "InsufficientResources", "2 of 3").await;
    world.wait_for("PodGroup", "large", "has no time", |it| condition(it, "StartTimeKnown")["status"] == "False").await;
    stays_unbound(world, "large").await;
    // Successes outlive their pods, and the process that counted them.
    for name in ["pair-0", "pair-1", "pair-2"] {
        world.delete("Pod", name).await;
    }
    let before = world.list("PodGroup").await;
    world.proxy().forget();
    world.patch("Pod", "large-0", json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    world.restart_muster().await;
    world.patch("Node", "spare", json!({"metadata": {"labels": {"touched": "yes"}}})).await;
    let writes = || world.proxy().count(requests("write", "*").when(|it| it.resource.starts_with("pod")));
    world.consistently(4 * MOMENT, "no pod or PodGroup is written", async || writes() == 0).await;
    assert_eq!(world.list("PodGroup").await, before);
}

#[tokio::test]
async fn a_new_member_reopens_a_finished_group() {
    let world = &mut start_with_a_finished_gang().await;
    // Only the status is left to say that the group has finished.
    for name in ["pair-0", "pair-1", "pair-2"] {
        world.delete("Pod", name).await;
    }
    world.stop_muster().await;
    world.restart_muster().await;

    let pair = gang("pair", 2).gpus_each(1);
    world.apply(pair.member(3)).await;
    let reopened = reaches(world, "Pending", [0, 0, 0, 0]).await;
    assert!(reopened["status"]["successes"].is_null());
    stays_unbound(world, "pair").await;
    world.apply(pair.member(4)).await;
    reaches(world, "Running", [2, 2, 0, 0]).await;

    // The next run's pods are told from the ended ones that are still there.
    for name in ["pair-3", "pair-4"] {
        world.kubelet().succeed(name).await.unwrap();
    }
    let finished = reaches(world, "Finished", [2, 0, 2, 0]).await;
    world.apply(pair.member(5)).await;
    let reopened = reaches(world, "Pending", [0, 0, 0, 0]).await;
    assert_eq!(reopened["status"]["closedAttempt"], finished["status"]["committedAttempt"]);

    world.patch("PodGroup", "pair", json!({"metadata": {"annotations": {OUTCOME: "Failed"}}})).await;
    assert_eq!(phase_of(&waits(world, "pair", "WorkloadEnded", "has failed").await), "Failed");
}

#[tokio::test]
async fn min_role_member_puts_a_role_in_the_quorum() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("node", node().gpus(2)).await;
    let train = gang("train", 2).gpus_each(1).spec(json!({"minRoleMember": {"master": 1}}));
    world.apply(&train).await;
    waits(world, "train", "WaitingForMembers", "0 of 1 members with role master exist").await;
    stays_unbound(world, "train").await;
    world.apply(train.member(2).label(ROLE, "master")).await;
    lands(world, "train-2").await;
    starts(world, "train", 2).await;
}

#[tokio::test]
async fn min_resources_is_a_total_for_the_group() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("node", node().cpu(4)).await;
    world.apply(gang("pair", 2).cpu_each(1).spec(json!({"minResources": {"cpu": 6}}))).await;
    waits(world, "pair", "MinResourcesUnavailable", "minResources asks for 6 cpu and 4 is free").await;
    stays_unbound(world, "pair").await;
    world.add_node("more", node().cpu(2)).await;
    starts(world, "pair", 2).await;
}

#[tokio::test]
async fn priority_class_name_orders_the_queue() {
    let world = &World::setup().without_controllers().start().await;
    world.apply(gang("older", 2).gpus_each(1)).await;
    world.apply(gang("newer", 2).gpus_each(1).spec(json!({"priorityClassName": "high"}))).await;
    waits(world, "newer", "PriorityClassNotFound", "\"high\" does not exist").await;
    world.apply(priority_class("high", 1000)).await;
    world.wait_for("PodGroup", "newer", "is first", |it| it["status"]["queuePosition"] == 1).await;
    world.wait_for("PodGroup", "older", "is second", |it| it["status"]["queuePosition"] == 2).await;
    world.add_node("node", node().gpus(2)).await;
    let started = world.wait_for_phase("PodGroup", "newer", "Running").await;
    assert_eq!(started["status"]["queuePosition"], Value::Null);
    assert_eq!(world.bound("older").await, 0);
}

#[tokio::test]
async fn on_member_loss_decides_the_fate_of_survivors() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("node", node()).await;
    for (name, policy) in [("patient", "Wait"), ("strict", "Release")] {
        world.apply(gang(name, 2).spec(json!({"onMemberLoss": policy}))).await;
        world.wait_for_phase("PodGroup", name, "Running").await;
        world.delete("Pod", &format!("{name}-1")).await;
    }
    world.wait_until_gone("Pod", "strict-0").await;
    is_told(world, "strict-0", "lost members that could not be replaced").await;
    world.wait_for_phase("PodGroup", "patient", "Unknown").await;
    assert_eq!(world.running("patient").await, 1);
}
