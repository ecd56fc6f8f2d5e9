//! Gangs whose workers are created only once their leader runs, and what the commands and the dashboard say of them.

use super::*;
use crate::gangs::steps::*;

const KEPT: &str = "WaitingForLaterMembers";

/// The PodGroup and the leader. Each member takes one GPU, which the template gives only as a limit.
fn led(name: &str, workers: usize) -> GangBuilder {
    let env = json!([{"name": "PASSWORD", "value": "hunter2"}]);
    let container =
        json!({"name": "main", "image": "none", "env": env, "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let template = json!({"spec": {"containers": [container]}});
    let later = json!([{"name": "workers", "matchLabels": {"role": "worker"}, "count": workers, "template": template}]);
    gang(name, 1).gpus_each(1).spec(json!({"minMember": 1 + workers, "laterMembers": later}))
}

fn worker(name: &str, index: usize) -> PodBuilder {
    led(name, 1).member(index).label("role", "worker")
}

#[tokio::test]
async fn one_slot_short_the_leader_waits_and_with_it_room_is_kept_and_shown() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let file = save(world.cluster.dir(), led("serve", 2));
    muster(world, &format!("what-if -f {file}")).await.says(3, &["2 of 3", "for 2 later members too", "add 1 node"]);
    world.apply(led("serve", 2)).await;
    waits(world, "serve", "InsufficientResources", "2 of 3").await;
    stays_unbound(world, "serve").await;

    world.add_node("last", node().gpus(1)).await;
    let group = waits(world, "serve", KEPT, "room is kept for 2 later members (workers) until").await;
    assert_eq!((phase_of(&group), world.bound("serve").await), ("Scheduling", 1));
    assert!(text(&condition(&group, "RoomKept")["message"]).ends_with(text(&group["status"]["roomKeptUntil"])));
    world.apply(pod("loose").gpus(1)).await;
    is_told(world, "loose", "room is held for a gang").await;

    muster(world, "explain podgroup/serve").await.says(3, &[KEPT, "2 later members (workers)", "each stage has 15m"]);
    let holders = muster(world, "explain pod/loose -o json").await.json()["holders"].clone();
    assert_eq!((&holders[0]["name"], &holders[0]["amount"]), (&json!("serve"), &json!("3")), "{holders}");
    let (_, page) = world.operations("/gangs/default/serve").await;
    assert!(page.contains("Comes later, room kept") && page.contains("(workers-1)"), "{page}");
    let snapshot = muster(world, "snapshot").await.out;
    assert!(snapshot.contains("laterMembers") && !snapshot.contains("hunter2"), "{snapshot}");
    let path = world.cluster.dir().join("snapshot.json");
    std::fs::write(&path, snapshot).unwrap();
    let file = save(world.cluster.dir(), gang("other", 1).gpus_each(1));
    muster(world, &format!("what-if -f {file} --snapshot {}", path.display())).await.says(3, &["default/serve"]);
    let figures = muster(world, &format!("simulate --trace {} -o json", path.display())).await;
    figures.says(0, &["\"jobs\": 1"]);

    for index in 1..=2 {
        world.apply(worker("serve", index)).await;
        starts(world, "serve", 1 + index).await;
    }
    let group = world.wait_for_phase("PodGroup", "serve", "Running").await;
    assert!(condition(&group, "RoomKept").is_null() && group["status"]["roomKeptUntil"].is_null(), "{group}");
    assert_eq!(node_of(&world.get("Pod", "loose").await), None);
}

both_ways!(staged_gangs_take_turns_on_a_cluster_that_holds_one_also_through_a_kill);
async fn staged_gangs_take_turns_on_a_cluster_that_holds_one_also_through_a_kill(setup: Setup) {
    let mut world = setup.start().await;
    world.add_nodes("node", 3, node().gpus(1)).await;
    let names = ["a", "b", "c"];
    for name in names {
        world.apply(led(name, 2)).await;
        waits(&world, name, if name == "a" { KEPT } else { "Queued" }, "").await;
    }
    let until = world.get("PodGroup", "a").await["status"]["roomKeptUntil"].clone();
    world.kill_muster();
    world.apply(gang("small", 1).gpus_each(1)).await;
    world.restart_muster().await;
    waits(&world, "small", "Queued", "").await;
    assert_eq!(waits(&world, "a", KEPT, "").await["status"]["roomKeptUntil"], until);
    for (turn, name) in names.into_iter().enumerate() {
        waits(&world, name, KEPT, "").await;
        for other in names[turn + 1..].iter().chain(&["small"]) {
            assert_eq!(world.bound(other).await, 0, "{other} is bound in the turn of {name}");
        }
        world.apply(worker(name, 1)).await;
        world.apply(worker(name, 2)).await;
        world.wait_for_phase("PodGroup", name, "Running").await;
        finish(&world, name).await;
    }
    starts(&world, "small", 1).await;
}

#[tokio::test]
async fn when_its_time_runs_out_the_leader_is_released_and_bad_input_names_its_field() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world
        .apply(led("wrong", 1).min_member(1).spec(json!({"laterMembers": [
            {"name": "workers", "matchLabels": {}, "count": 1, "template": {"spec": {}}},
        ]})))
        .await;
    waits(world, "wrong", "InvalidPodGroup", "spec.laterMembers[0].template.spec.containers: required").await;

    world.apply(hinted(led("stuck", 1), "later-members-timeout", "4s")).await;
    starts(world, "stuck", 1).await;
    world.apply(gang("next", 2).gpus_each(1)).await;
    world.wait_until_gone("Pod", "stuck-0").await;
    starts(world, "next", 2).await;
    let is_timeout = |event: &Value| event["reason"] == "LaterMembersTimeout";
    world.eventually("it is told why", async || world.events("PodGroup", "stuck").await.iter().any(is_timeout)).await;
}
