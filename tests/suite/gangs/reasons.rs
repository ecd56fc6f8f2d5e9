//! Every wait has a reason with numbers, the same on the PodGroup, in its events and on each pod.

use super::steps::*;
use crate::harness::*;

#[tokio::test]
async fn a_waiting_gang_and_its_pods_give_the_same_cause() {
    let world = &World::setup().without_controllers().start().await;
    let pair = gang("pair", 2).gpus_each(1);

    world.add_node("node", node().gpus(1)).await;
    world.apply(&pair).await;
    all_say(world, "InsufficientResources", "1 of 2 members fit; short 1 nvidia.com/gpu").await;

    world.delete("Pod", "pair-1").await;
    all_say(world, "WaitingForMembers", "1 of 2 members exist").await;

    world.apply(pair.member(2).scheduler("another")).await;
    waits(world, "pair", "WrongScheduler", "1 more under another scheduler: set spec.schedulerName").await;
    world.delete("Pod", "pair-2").await;

    world.add_node("tainted", node().gpus(1).taint("kept", "yes", "NoSchedule")).await;
    world.apply(pair.member(1)).await;
    all_say(world, "NodesTainted", "1 of 2 members fit").await;
}

#[tokio::test]
async fn a_queued_gang_and_its_pods_give_the_same_cause() {
    let world = &World::setup().without_controllers().start().await;
    let pair = gang("pair", 2).gpus_each(1);
    // No node passes kube-scheduler's own filters, so Muster is never asked about these pods.
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(gang("running", 2).gpus_each(1)).await;
    starts(world, "running", 2).await;
    world.apply(gang("ahead", 2).gpus_each(1)).await;
    world.wait_for("PodGroup", "ahead", "is first in line", |it| it["status"]["queuePosition"] == 1).await;
    world.apply(&pair).await;
    all_say(world, "Queued", "behind default/ahead in the queue").await;
    world.wait_for("PodGroup", "pair", "is second in line", |it| it["status"]["queuePosition"] == 2).await;
}

async fn all_say(world: &World, reason: &str, words: &str) {
    let group = waits(world, "pair", reason, words).await;
    assert_eq!(phase_of(&group), "Pending");
    for member in world.members("pair").await {
        is_told(world, name_of(&member), text(&condition(&group, "Scheduled")["message"])).await;
    }
    let announced = async || world.events("PodGroup", "pair").await.iter().any(|event| event["reason"] == reason);
    world.eventually(&format!("the PodGroup has the event {reason}"), announced).await;
}
