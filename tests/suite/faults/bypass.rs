//! What happens to pods while Muster is down.

use std::time::Duration;

use super::*;

both_ways!(while_muster_is_down_no_member_starts_alone_and_other_pods_flow);
async fn while_muster_is_down_no_member_starts_alone_and_other_pods_flow(setup: Setup) {
    let mut world = setup.without_controllers().without_kubelet().start().await;
    let _default = world.start_default_scheduler().await;
    add_pool(&world, "main", 1).await;
    world.kill_muster();

    // The master asks for no GPU, so an extender that was chosen by its resources would never hear of it.
    let gang = gang_in("main", "train", 2).min_member(3);
    world.apply(&gang).await;
    world.apply(pod("master").group("train").cpu(1)).await;
    world.apply(pod("plain").scheduler("default-scheduler")).await;
    world.wait_for("Pod", "plain", "is bound", |pod| node_of(pod).is_some()).await;
    for member in ["master", "train-0", "train-1"] {
        world.wait_for("Pod", member, "was tried", |pod| condition(pod, "PodScheduled")["status"] == "False").await;
    }

    world.restart_muster().await;
    until_reason(&world, "train", "InsufficientResources").await;
    world.consistently(Duration::from_secs(2), "no member is bound", async || world.bound("train").await == 0).await;
    world.add_node("second", pool_node("main")).await;
    until_bound(&world, "train", 3).await;
}
