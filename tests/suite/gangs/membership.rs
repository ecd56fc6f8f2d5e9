//! Members and PodGroups that come late, change or end, on a cluster where nothing else happens to wake a pod.

use super::steps::*;
use crate::harness::*;

fn setup() -> Setup {
    World::setup().without_controllers()
}

/// The tainted node makes kube-scheduler's own plugins share in each refusal, which changes what wakes the pod.
async fn two_free_nodes_and_a_tainted_one(world: &World) {
    world.add_nodes("free", 2, node().gpus(1)).await;
    world.add_node("tainted", node().gpus(1).taint("kept", "yes", "NoSchedule")).await;
}

both_ways!(a_late_member_wakes_the_first, setup());
async fn a_late_member_wakes_the_first(world: &World) {
    two_free_nodes_and_a_tainted_one(world).await;
    let pair = gang("pair", 2).gpus_each(1);
    world.apply(vec![pair.pod_group(), pair.member(0).json()]).await;
    stays_unbound(world, "pair").await;
    world.apply(pair.member(1)).await;
    starts(world, "pair", 2).await;
}

both_ways!(an_edit_to_the_pod_group_wakes_its_members, setup());
async fn an_edit_to_the_pod_group_wakes_its_members(world: &World) {
    two_free_nodes_and_a_tainted_one(world).await;
    world.apply(gang("pair", 2).gpus_each(1).min_member(3)).await;
    stays_unbound(world, "pair").await;
    world.patch("PodGroup", "pair", json!({"spec": {"minMember": 2}})).await;
    starts(world, "pair", 2).await;
}

both_ways!(an_expired_hold_wakes_those_that_it_kept_out, setup());
async fn an_expired_hold_wakes_those_that_it_kept_out(world: &World) {
    two_free_nodes_and_a_tainted_one(world).await;
    let stuck = gang("stuck", 2).gpus_each(1).each(never_ready).spec(json!({"maxScheduleTime": "4s"}));
    world.apply(stuck).await;
    world.wait_for_phase("PodGroup", "stuck", "PreScheduling").await;
    world.apply(gang("pair", 2).gpus_each(1)).await;
    starts(world, "pair", 2).await;

    let expiry = async || {
        let events = world.events("PodGroup", "stuck").await;
        events.iter().any(|it| it["reason"] == "ScheduleTimeout" && text(&it["message"]).contains("(4s); will retry"))
    };
    world.eventually("the expiry is reported", expiry).await;
    assert_eq!((world.phase("PodGroup", "stuck").await.as_str(), world.bound("stuck").await), ("Pending", 0));
}

both_ways!(members_wait_for_a_pod_group_in_their_own_namespace, setup());
async fn members_wait_for_a_pod_group_in_their_own_namespace(world: &World) {
    two_free_nodes_and_a_tainted_one(world).await;
    world.add_namespace("other").await;
    world.apply(gang("other/g", 2).pod_group()).await;
    let here = gang("g", 2).gpus_each(1);
    world.apply(here.pods()).await;
    for name in ["g-0", "g-1"] {
        is_told(world, name, "PodGroup default/g (batch.scheduler.tencent.com) does not exist").await;
    }
    stays_unbound(world, "g").await;
    world.apply(here.pod_group()).await;
    starts(world, "g", 2).await;
}

both_ways!(an_early_success_disturbs_nothing, setup().with_proxy());
async fn an_early_success_disturbs_nothing(world: &World) {
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(gang("pair", 2).gpus_each(1)).await;
    world.wait_for_phase("PodGroup", "pair", "Running").await;
    world.kubelet().succeed("pair-0").await.unwrap();
    let group = world.wait_for("PodGroup", "pair", "counts a success", |it| it["status"]["succeeded"] == 1).await;
    assert_eq!(phase_of(&group), "Running");
    world.consistently(MOMENT, "the other member runs on", async || world.running("pair").await == 1).await;

    world.kubelet().succeed("pair-1").await.unwrap();
    world.wait_for_phase("PodGroup", "pair", "Finished").await;
    assert_eq!(world.proxy().count(requests("delete", "pods")), 0);
}

both_ways!(a_raised_quorum_holds_before_the_watch_has_shown_it, setup().with_proxy());
async fn a_raised_quorum_holds_before_the_watch_has_shown_it(world: &World) {
    world.add_nodes("node", 3, node().gpus(1)).await;
    let grow = gang("grow", 2).gpus_each(1);
    world.apply(&grow).await;
    world.wait_for_phase("PodGroup", "grow", "Running").await;

    let late = world.proxy().hold_events("podgroups");
    world.patch("PodGroup", "grow", json!({"spec": {"minMember": 4}})).await;
    world.apply(vec![grow.member(2).json(), grow.member(3).json()]).await;
    waits(world, "grow", "InsufficientResources", "2 of 4 members are bound, and 1 of 2 more fit").await;
    world.consistently(MOMENT, "neither new member binds", async || world.bound("grow").await == 2).await;

    world.patch("PodGroup", "grow", json!({"spec": {"minMember": 3}})).await;
    late.lift();
    starts(world, "grow", 3).await;
}
