//! Restarts in place, moving whole, and nodes that are avoided.

use super::build::*;
use super::world::{Feed, World};
use crate::scheduling::Event;
use crate::scheduling::model::{PodPhase, Workload};

/// A Job whose controller waits to be told before it makes its pods again.
fn slow_job(name: &str, members: usize) -> Job {
    Job { is_declared_by_owner: true, replaces: false, ..gang(name, members, 1) }
}

fn make_pods_again(world: &mut World, job: &str) {
    (0..world.store.jobs[job].slots.len()).for_each(|slot| world.create_pod(job, slot));
    world.run(3);
}

#[test]
fn a_gang_that_crashes_restarts_in_its_own_places_ahead_of_younger_work() {
    for job in [slow_job("train", 2), Job { is_declared_by_owner: false, ..slow_job("train", 2).own_kind() }] {
        let mut world = World::with_nodes(2, 1);
        world.start(job);
        world.start(gang("younger", 2, 1));
        world.start(pods("plain", 1, 1));
        world.crash_job("train");
        world.run(100);
        assert!(
            world
                .reason("train")
                .starts_with("Restarting: its members stopped, and 0 of 2 have been made again; their")
        );
        assert_eq!(world.core().views().queue_views()["default"].waiting, 2);
        make_pods_again(&mut world, "train");
        assert_eq!(["train", "younger", "plain"].map(|job| world.bound(job)), [2, 0, 0]);
    }
}

#[test]
fn a_derived_gang_is_the_same_gang_after_a_restart_of_muster() {
    let mut world = World::with_nodes(3, 1);
    // The world gives a rule to the owners whose names end in an odd digit.
    let jobs = ["job1", "job3"];
    jobs.iter().for_each(|name| world.start(slow_job(name, 2)));
    world.crash_muster(seconds(5));
    world.run(10);
    for job in jobs {
        let views = world.core().views();
        for uid in world.pods_of(job).map(|pod| &pod.id.uid) {
            assert_eq!(views.gang_of(uid), Some(&key(job)));
            assert!(views.known_pod(uid).unwrap().credited_to.is_some());
        }
    }
    assert_eq!(jobs.map(|job| world.bound(job)), [2, 0]);
    world.put_node(node("spare", 1));
    world.run(5);
    assert_eq!((jobs.map(|job| world.bound(job)), world.record.removed.len()), ([2, 2], 0));
}

#[test]
fn a_gang_that_lost_one_node_keeps_the_others_and_is_first_for_the_spare() {
    let mut world = World::with_nodes(17, 1);
    world.start(gang("spare", 1, 1).on(HOST, "n16").runs(400));
    world.start(gang("train", 16, 1).own_kind());
    (0..8).for_each(|index| world.start(gang(&format!("younger{index}"), 1 + index % 2, 1)));
    world.lose_node("n3");
    world.crash_job("train");
    assert!(world.run_until(seconds(600), |world| world.bound("spare") == 0));
    world.run(5);
    assert_eq!((world.bound("train"), world.record.started.len()), (16, 2));
}

#[test]
fn the_places_are_freed_at_once_when_the_job_ends_and_otherwise_in_time() {
    for (has_ended, wait) in [(true, 3), (false, 150)] {
        let mut world = World::with_nodes(2, 1);
        world.start(slow_job("train", 2));
        world.start(gang("younger", 2, 1));
        world.crash_job("train");
        world.run(3);
        assert_eq!(world.bound("younger"), 0);
        let job = Workload { is_active: !has_ended, ..world.store.owners[&"train".into()].clone() };
        world.publish(Feed::Groups, Event::Workload(job));
        world.run(wait);
        assert_eq!((world.bound("younger"), world.holds()), (2, 0));
    }
}

#[test]
fn a_gang_that_crashes_in_a_loop_goes_to_the_back_and_a_steady_one_does_not() {
    for (run_time, restarts) in [(30, 3), (700, 6)] {
        let mut world = World::with_nodes(2, 1);
        world.start(gang("train", 2, 1).own_kind());
        world.start(gang("younger", 2, 1));
        let mut restarts_in_place = |_: &usize| {
            world.run(run_time);
            world.crash_job("train");
            world.run(5);
            world.bound("train") == 2
        };
        assert_eq!((0..6).take_while(&mut restarts_in_place).count(), restarts);
    }
}

#[test]
fn a_higher_priority_takes_the_places_of_a_gang_that_is_restarting() {
    let mut world = World::with_nodes(2, 1);
    world.start(slow_job("train", 2));
    world.crash_job("train");
    world.start(gang("urgent", 2, 1).priority(5));
    assert_eq!(world.bound("urgent"), 2);
}

#[test]
fn a_gang_that_opts_in_moves_whole_to_another_domain_and_keeps_its_age() {
    let mut world = World::with_nodes(0, 0);
    for name in ["a0", "a1", "b0", "b1"] {
        world.put_node(node(name, 1).labelled("rack", &name[..1]));
    }
    world.start(gang("train", 2, 1).own_kind().within("rack").spec(|spec| spec.release_when_broken = true));
    let before = world.nodes_of("train");
    world.lose_node(&before[0]);
    world.run(40);
    let after = world.nodes_of("train");
    assert!(after.len() == 2 && after[0][..1] != before[0][..1], "{before:?} {after:?}");
    let ages: Vec<_> = world.pods_of("train").filter_map(|pod| Some(pod.admitted()?.waiting_since)).collect();
    assert!(ages.iter().all(|since| *since <= world.record.started["train"]), "{ages:?}");
}

#[test]
fn a_node_that_rejects_pods_is_avoided_for_a_while_with_a_reason() {
    for work in [gang, pods] {
        let mut world = World::with_nodes(1, 2);
        world.store.rejecting.insert("n0".into());
        world.start(work("train", 1, 1));
        world.run(100);
        assert_eq!(world.pods_of("train").filter(|pod| pod.phase == PodPhase::Failed).count(), 2);
        assert!(world.has_notice("NodeAvoided"), "{:?}", world.replica.notices);
        world.start(gang("next", 1, 1));
        let reason =
            "NodeAvoided: 0 of 1 members fit; 1 node avoided for a while, as the kubelet rejected a pod with OutOfcpu";
        assert_eq!(world.reason("next"), reason);
        world.store.rejecting.clear();
        world.run(100);
        assert_eq!((world.bound("train"), world.bound("next")), (1, 1));
        world.run(700);
        world.assert_forgets();
    }
}

#[test]
fn a_gang_leaves_a_node_on_which_it_keeps_failing_if_there_is_another() {
    for (nodes, moves) in [(2, false), (3, true)] {
        let mut world = World::with_nodes(nodes, 1);
        world.start(gang("train", 2, 1).own_kind());
        let bad = world.nodes_of("train")[0].clone();
        for _ in 0..2 {
            let first = world.pods_of("train").find(|pod| pod.is_live() && pod.node.as_deref() == Some(&bad)).unwrap();
            world.end_pod(&first.id.uid.clone(), PodPhase::Failed);
            world.crash_job("train");
            world.run(5);
        }
        assert!(world.has_notice(&format!("NodeAvoided: node {bad} is avoided")), "{:?}", world.replica.notices);
        assert_eq!((world.bound("train"), world.nodes_of("train").contains(&bad)), (2, !moves));
    }
}

#[test]
fn survivors_that_abort_long_after_a_node_was_lost_and_one_by_one_keep_their_nodes() {
    let mut world = World::with_nodes(4, 1);
    world.start(slow_job("train", 4));
    (0..3).for_each(|index| world.start(gang(&format!("younger{index}"), 1, 1)));
    world.lose_node("n0");
    world.run(600);
    for uid in world.pods_of("train").map(|pod| pod.id.uid.clone()).collect::<Vec<_>>() {
        world.end_pod(&uid, PodPhase::Failed);
        world.run(10);
    }
    make_pods_again(&mut world, "train");
    world.put_node(node("spare", 1));
    world.run(5);
    assert_eq!((world.bound("train"), world.record.started.len()), (4, 1));
}

#[test]
fn a_backfilled_gang_does_not_restart_in_the_room_that_it_was_lent() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("first", 2, 1).lasts(600));
    world.start(gang("reserver", 4, 1));
    world.start(gang("filler", 2, 1).own_kind().declares(500));
    assert_eq!(world.bound("filler"), 2);
    world.run(490);
    world.crash_job("filler");
    world.run(120);
    assert_eq!((world.bound("reserver"), world.bound("filler")), (4, 0));
}

#[test]
fn a_restart_that_lacks_members_loses_its_place_at_the_front() {
    let mut world = World::with_nodes(2, 1);
    world.start(slow_job("train", 2));
    world.crash_job("train");
    world.create_pod("train", 0);
    world.run(200);
    assert!(!world.view("train").is_restarting);
}
