//! Devices are capacity: a gang gets all that it needs, or none.

use super::*;

#[tokio::test]
async fn of_two_interleaved_gangs_one_starts_whole_and_the_other_when_it_ends() {
    let world = &start(World::setup()).await;
    for node in ["a", "b"] {
        add_node_with(world, slice(node, 4)).await;
    }
    interleave(world, [&claiming("left", 6, "one"), &claiming("right", 6, "one")]).await;
    let [first, second] = one_starts(world, 6).await;
    waits(world, second, "InsufficientResources", &format!("2 of 6 members fit; short 4 {RESOURCE}")).await;
    holds_nothing(world, second).await;
    assert_eq!((allocated(world, first).await.len(), allocated(world, second).await.len()), (6, 0));

    finish(world, first).await;
    starts(world, second, 6).await;
    assert_eq!(allocated(world, second).await.len(), 6);
    no_attempt_failed(world).await;
}

#[tokio::test]
async fn a_gang_larger_than_the_cluster_takes_no_device_until_more_are_published() {
    let world = &start(World::setup()).await;
    for node in ["a", "b"] {
        add_node_with(world, slice(node, 4)).await;
    }
    world.add_node("c", node()).await;
    world.apply(claiming("huge", 12, "one")).await;
    let words = format!("8 of 12 members fit; short 4 {RESOURCE}");
    waits(world, "huge", "InsufficientResources", &words).await;
    holds_nothing(world, "huge").await;
    assert_eq!(allocated(world, "").await.len(), 0);
    let explained = String::from_utf8(world.run_muster(&["explain", "huge"]).await.stdout).unwrap();
    assert!(explained.contains(&words), "{explained}");

    world.apply(slice("c", 4)).await;
    starts(world, "huge", 12).await;
}

#[tokio::test]
async fn the_devices_of_another_schedulers_pod_are_not_planned_with() {
    let world = &start(World::setup()).await;
    let _other = world.start_default_scheduler().await;
    add_node_with(world, slice("node", 2)).await;
    world.apply(pod("foreign").scheduler("default-scheduler").claims_from("one")).await;
    lands(world, "foreign").await;
    world.apply(claiming("pair", 2, "one")).await;
    waits(world, "pair", "InsufficientResources", "1 of 2 members fit").await;
    holds_nothing(world, "pair").await;
    assert_eq!((allocated(world, "foreign").await.len(), allocated(world, "pair").await.len()), (1, 0));

    world.delete("Pod", "foreign").await;
    starts(world, "pair", 2).await;
}

#[tokio::test]
async fn a_gang_waits_for_its_device_class() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 2)).await;
    world.apply(devices(1).class("late.example.com").template("late")).await;
    world.apply(claiming("pair", 2, "late")).await;
    waits(world, "pair", "ClaimUnavailable", "late.example.com").await;
    holds_nothing(world, "pair").await;
    world.apply(device_class("late.example.com", &[])).await;
    starts(world, "pair", 2).await;
}

#[tokio::test]
async fn members_with_devices_are_never_bound_directly() {
    let world = &start(World::setup()).await;
    add_node_with(world, slice("node", 16)).await;
    world.apply(claiming("train", 16, "one")).await;
    starts(world, "train", 16).await;
    assert_eq!(allocated(world, "train").await.len(), 16);
    world.eventually("kube-scheduler has asked for each bind", async || bind_calls(world).await >= 16).await;
}

#[tokio::test]
async fn workers_that_must_be_near_their_launcher_start_after_a_wait() {
    let world = &start(World::setup()).await;
    for name in ["a", "b"] {
        add_shaped_node_with(world, node().label("zone", "one"), slice(name, 1)).await;
    }
    world.apply(claiming("first", 2, "one")).await;
    starts(world, "first", 2).await;
    let mpi = gang("mpi", 3);
    let term = json!({"labelSelector": {"matchLabels": {"role": "launcher"}}, "topologyKey": "zone"});
    let near = json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let worker = |index| mpi.member(index).claims_from("one").spec(near.clone()).json();
    world.apply(vec![mpi.pod_group(), mpi.member(0).label("role", "launcher").json(), worker(1), worker(2)]).await;
    waits(world, "mpi", "InsufficientResources", RESOURCE).await;
    holds_nothing(world, "mpi").await;

    finish(world, "first").await;
    starts(world, "mpi", 3).await;
    no_attempt_failed(world).await;
}
