//! Each kind of advice that `explain` gives, followed on the real control plane until the gang starts.

use super::*;
use crate::gangs::steps::*;

/// Waits for `explain` to give advice of this kind for the gang `train`, and returns its words.
async fn advice(world: &World, kind: &str) -> Vec<String> {
    let mut words = Vec::new();
    let is_given = async || {
        let run = muster(world, "explain pg/train -o json").await;
        let answer = run.out.parse::<Value>().unwrap_or_default();
        let remedy = list(&answer["remedies"]).iter().find(|it| it["type"] == kind);
        words = remedy.map_or("", |it| text(&it["description"])).split_whitespace().map(String::from).collect();
        !words.is_empty()
    };
    world.eventually(&format!("explain advises {kind}"), is_given).await;
    assert_eq!(world.bound("train").await, 0);
    words
}

async fn remove(world: &World, group: &str) {
    for pod in world.members(group).await {
        world.force_delete("Pod", name_of(&pod)).await;
    }
    world.delete("PodGroup", group).await;
}

/// Sees the gang start, and then takes it away.
async fn it_starts(world: &World, members: usize) {
    starts(world, "train", members).await;
    remove(world, "train").await;
}

/// What a pod says cannot be edited.
async fn submit_again(world: &World, gang: GangBuilder, members: usize) {
    remove(world, "train").await;
    world.apply(gang).await;
    it_starts(world, members).await;
}

/// Two racks of one node, each with two GPUs.
async fn start() -> World {
    let world = World::setup().without_controllers().start().await;
    for name in ["a", "b"] {
        world.add_node(name, node().gpus(2).label("rack", name)).await;
    }
    world
}

fn train(members: usize) -> GangBuilder {
    gang("train", members).gpus_each(2)
}

#[tokio::test]
async fn advice_about_the_gang_starts_it() {
    let world = &start().await;
    world.apply(train(3)).await;
    let quorum: usize = advice(world, "LowerMinMember").await.last().unwrap().parse().unwrap();
    world.patch("PodGroup", "train", json!({"spec": {"minMember": quorum}})).await;
    it_starts(world, quorum).await;

    world.apply(train(3)).await;
    let each = advice(world, "LowerRequests").await[2].parse().unwrap();
    submit_again(world, train(3).gpus_each(each), 3).await;

    world.apply(train(2).spec(json!({"minResources": {"cpu": 999}}))).await;
    advice(world, "RemoveMinResources").await;
    world.patch("PodGroup", "train", json!({"spec": {"minResources": null}})).await;
    it_starts(world, 2).await;

    world.apply(hinted(train(2), "require-topology", "rack")).await;
    let label = advice(world, "RelaxPlacement").await[2].clone();
    let hints = json!({"muster.dev/require-topology": null, "muster.dev/prefer-topology": label});
    world.patch("PodGroup", "train", json!({"metadata": {"annotations": hints}})).await;
    it_starts(world, 2).await;

    world.add_node("kept", node().gpus(2).taint("kept", "yes", "NoSchedule")).await;
    world.apply(train(3)).await;
    let taint = advice(world, "Tolerate").await.remove(1);
    let [key, value, effect] = taint.split(['=', ':']).collect::<Vec<_>>()[..] else { panic!("{taint}") };
    let tolerant = train(3).each(|pod| pod.push("tolerations", json!({"key": key, "value": value, "effect": effect})));
    submit_again(world, tolerant, 3).await;
}

#[tokio::test]
async fn advice_about_the_cluster_and_other_work_starts_it() {
    let world = &start().await;
    // This comes first: once Muster has learned that `train` is short, it is backfilled with no declared time.
    world.apply(hinted(gang("first", 1).gpus_each(2), "max-runtime", "1h")).await;
    starts(world, "first", 1).await;
    world.apply(gang("ahead", 2).gpus_each(2)).await;
    waits(world, "ahead", "InsufficientResources", "").await;
    world.apply(train(1)).await;
    let [_, key, _, time, ..] = &advice(world, "DeclareRuntime").await[..] else { panic!() };
    world.patch("PodGroup", "train", json!({"metadata": {"annotations": {key: time}}})).await;
    it_starts(world, 1).await;
    remove(world, "ahead").await;

    world.apply(priority_class("high", 9)).await;
    world.apply(train(2)).await;
    let class = advice(world, "RaisePriority").await.pop().unwrap();
    submit_again(world, train(2).each(|pod| pod.priority_class(&class)), 2).await;

    world.apply(queue("team", json!({"limit": {"nvidia.com/gpu": 2}}))).await;
    world.apply(in_queue(train(2), "team")).await;
    let [.., name, _, limit, resource] = &advice(world, "RaiseQuota").await[..] else { panic!() };
    world.patch("Queue", name, json!({"spec": {"limit": {resource: limit}}})).await;
    it_starts(world, 2).await;

    world.kubectl(&["cordon", "b"]).await;
    world.apply(train(2)).await;
    let command = advice(world, "RestoreNodes").await;
    world.kubectl(&[&command[0], &command[1]]).await;
    it_starts(world, 2).await;

    world.apply(train(4)).await;
    world.add_nodes("new", advice(world, "AddNodes").await[1].parse().unwrap(), node().gpus(2)).await;
    it_starts(world, 4).await;
}
