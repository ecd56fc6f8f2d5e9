//! Muster is killed or stopped in the middle of a commit.

use std::time::Duration;

use muster::api::names::ATTEMPT;

use super::*;

both_ways!(a_restart_finishes_a_half_bound_gang_first);
async fn a_restart_finishes_a_half_bound_gang_first(setup: Setup) {
    let mut world = setup.without_controllers().with_proxy().start().await;
    add_pool(&world, "main", 4).await;
    // The rival's PodGroup is the oldest, so only being half bound puts the other gang ahead of it.
    let rival = gang_in("main", "rival", 2);
    world.apply(rival.pod_group()).await;
    let second_last = world.proxy().fail(bindings("half-2"), 429);
    let last = world.proxy().fail(bindings("half-3"), 429);
    world.apply(gang_in("main", "half", 4).spec(json!({"maxScheduleTime": "10m"}))).await;
    until_bound(&world, "half", 2).await;

    world.kill_muster();
    world.apply(rival.pods()).await;
    drop((second_last, last));
    world.restart_muster().await;

    world.wait_for_phase("PodGroup", "half", "Running").await;
    assert_eq!((world.bound("half").await, world.bound("rival").await), (4, 0));
    assert_eq!(world.proxy().count(requests("delete", "pods").when(|seen| seen.name.starts_with("half-"))), 0);
}

both_ways!(a_restart_keeps_the_deadline_of_a_half_bound_gang);
async fn a_restart_keeps_the_deadline_of_a_half_bound_gang(setup: Setup) {
    let mut world = setup.without_controllers().with_proxy().start().await;
    add_pool(&world, "overdue", 2).await;
    let gang = gang_in("overdue", "overdue", 2).spec(json!({"maxScheduleTime": "10m"}));
    let fault = half_bind(&world, world.proxy(), &gang).await;

    world.kill_muster();
    // The gang loses its room, and its attempt is made to have begun eleven minutes ago.
    let bound = world.get("Pod", "overdue-0").await;
    let free = if node_of(&bound) == Some("overdue-node-0") { "overdue-node-1" } else { "overdue-node-0" };
    world.apply(intruder("intruder", free)).await;
    let (group, began) = bound["metadata"]["annotations"][ATTEMPT].as_str().unwrap().split_once('/').unwrap();
    let stamp = format!("{group}/{}", began.parse::<i64>().unwrap() - 11 * 60_000);
    world.patch("Pod", "overdue-0", json!({"metadata": {"annotations": {ATTEMPT: stamp}}})).await;
    drop(fault);
    world.restart_muster().await;
    world.wait_until_gone("Pod", "overdue-0").await;
}

both_ways!(a_restart_removes_an_implicit_group_whose_pods_went_meanwhile);
async fn a_restart_removes_an_implicit_group_whose_pods_went_meanwhile(setup: Setup) {
    let mut world = setup.without_controllers().with_proxy().start().await;
    world.apply(gang_in("main", "orphan", 2).annotation_only()).await;
    world.wait_for_phase("PodGroup", "orphan", "Pending").await;

    world.kill_muster();
    for orphan in ["orphan-0", "orphan-1"] {
        world.force_delete("Pod", orphan).await;
    }
    world.restart_muster().await;
    world.wait_until_gone("PodGroup", "orphan").await;
}

both_ways!(a_restart_keeps_the_order_of_the_queue);
async fn a_restart_keeps_the_order_of_the_queue(setup: Setup) {
    let mut world = setup.without_controllers().with_proxy().start().await;
    // Their names are in the other order.
    let line = ["line-c", "line-b", "line-a"];
    for name in line {
        let created = world.apply(gang_in("line", name, 1)).await.remove(0)["metadata"]["creationTimestamp"].take();
        let created: chrono::DateTime<chrono::Utc> = serde_json::from_value(created).unwrap();
        world.eventually("a second has passed", async || chrono::Utc::now().timestamp() > created.timestamp()).await;
    }

    world.restart_muster().await;
    for name in line {
        world.add_node(&format!("for-{name}"), pool_node("line")).await;
        until_bound(&world, name, 1).await;
    }
}

both_ways!(sigterm_finishes_the_commit_under_way_and_frees_the_lease);
async fn sigterm_finishes_the_commit_under_way_and_frees_the_lease(setup: Setup) {
    let mut world = setup.without_controllers().without_kubelet().with_proxy().start().await;
    add_pool(&world, "all", 5).await;
    let fault = half_bind(&world, world.proxy(), &gang_in("all", "begun", 3)).await;

    world.muster_mut().process.signal(libc::SIGTERM);
    world.eventually("Muster has the signal", async || world.muster().process.log().contains("stopping")).await;
    world.apply(gang_in("all", "later", 2)).await;
    let kept = async || !lease_holder(&world, "muster").await.is_empty();
    world.consistently(Duration::from_secs(1), "the Lease is kept while a commit is open", kept).await;
    fault.lift();

    assert!(world.muster_mut().process.exit().await.unwrap().success());
    assert_eq!((world.bound("begun").await, world.bound("later").await), (3, 0));
    assert_eq!(lease_holder(&world, "muster").await, "");
    world.restart_muster().await;
    until_bound(&world, "later", 2).await;
}
