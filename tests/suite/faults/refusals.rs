//! Writes that the API server refuses, and messages that it could not store.

use std::time::Duration;

use super::*;
use crate::gangs::steps::text;

fn writers() -> [Match; 4] {
    [
        requests("patch", "podgroups/status").named("written"),
        requests("patch", "queues/status").named("team"),
        requests("update", "hyperqueues/status"),
        requests("create", "podgroups").named("implicit"),
    ]
}

/// Gives each of the [`writers`] one thing to say, which does not change by itself, and refuses it with `status`.
async fn refuse_every_writer(status: u16) -> (World, [Fault; 4]) {
    let world = World::setup().without_controllers().without_kubelet().with_proxy().start().await;
    let faults = writers().map(|writer| world.proxy().fail(writer, status));
    world.apply(gang("written", 2).pod_group()).await;
    let object = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "team"}, "spec": spec});
    world.apply(object("muster.dev/v1alpha1", "Queue", json!({}))).await;
    world.apply(object("flux-framework.org/v1alpha1", "Hyperqueue", json!({"size": 0, "server": {}}))).await;
    world.apply(gang("implicit", 2).annotation_only().member(0)).await;
    world.eventually("each has been refused", async || faults.iter().all(|fault| fault.hits() > 0)).await;
    (world, faults)
}

#[tokio::test]
async fn a_write_that_is_refused_for_good_is_sent_again_only_once_it_differs() {
    let (world, faults) = refuse_every_writer(422).await;
    let once = async || faults.iter().all(|fault| fault.hits() == 1);
    world.consistently(Duration::from_secs(6), "none is repeated", once).await;
    drop(faults);

    world.patch("PodGroup", "written", json!({"spec": {"minMember": 3}})).await;
    world.patch("Queue", "team", json!({"spec": {"weight": 2}})).await;
    world.patch("Hyperqueue", "team", json!({"spec": {"size": -1}})).await;
    world.force_delete("Pod", "implicit-0").await;
    world.apply(gang("implicit", 3).annotation_only().member(1)).await;
    for (kind, name) in [("PodGroup", "written"), ("Queue", "team"), ("Hyperqueue", "team"), ("PodGroup", "implicit")] {
        world.wait_for(kind, name, "has a status", |object| object["status"]["conditions"].is_array()).await;
    }
}

#[tokio::test]
async fn a_write_that_may_pass_later_is_sent_ever_more_rarely() {
    let (world, faults) = refuse_every_writer(403).await;
    world.eventually("each is tried four times", async || faults.iter().all(|fault| fault.hits() >= 4)).await;
    for writer in writers() {
        let seen = world.proxy().seen(writer);
        for (pair, least) in seen.windows(2).zip([1, 2, 4]) {
            assert!(pair[1].at - pair[0].at >= Duration::from_secs(least), "{}", pair[0].resource);
        }
    }
    drop(faults);
    until_reason(&world, "implicit", "WaitingForMembers").await;
}

#[tokio::test]
async fn a_message_that_quotes_a_huge_value_is_cut_short() {
    let world = World::setup().without_controllers().without_kubelet().start().await;
    add_pool(&world, "main", 1).await;
    world.apply(gang_in("main", "wordy", 1).spec(json!({"priorityClassName": "x".repeat(900_000)}))).await;
    let waits = |group: &Value| condition(group, "Scheduled")["status"] == "False";
    let group = world.wait_for("PodGroup", "wordy", "says why it waits", waits).await;
    assert!((1..=4096).contains(&text(&condition(&group, "Scheduled")["message"]).len()));
    world.eventually("it has an event", async || !world.events("PodGroup", "wordy").await.is_empty()).await;
    for event in world.events("PodGroup", "wordy").await {
        assert!(text(&event["message"]).len() <= 1024);
    }
    crate::gangs::steps::is_unschedulable(&world, "wordy-0").await;
    let pod = world.get("Pod", "wordy-0").await;
    assert!(text(&condition(&pod, "PodScheduled")["message"]).len() <= 4096);
}
