//! Sparing kube-scheduler work: batches of ordinary pods, and nominations.

use chrono::TimeDelta;

use super::build::*;
use super::world::World;
use crate::scheduling::Settings;
use crate::scheduling::model::{Amount, CORDON};

pub fn world_with(settings: Settings, nodes: usize, gpus: Amount) -> World {
    let mut world = World::with_nodes(nodes, gpus);
    world.settings = settings;
    world.scheduler.time_per_pod = TimeDelta::milliseconds(20);
    world.crash_muster(TimeDelta::zero());
    world.run(1);
    world
}

/// The job's pods are all there before Muster is.
pub fn start_on_backlog(world: &mut World, job: Job) {
    world.crash_muster(seconds(1));
    world.submit(job);
}

#[test]
fn only_a_batch_of_plain_pods_with_no_preferences_is_bound_without_the_scheduler() {
    let (usual, min_batch) = (Settings::default, || pods("job", 60, 1));
    let is_direct = |settings, job| {
        let mut world = world_with(settings, 10, 8);
        start_on_backlog(&mut world, job);
        world.run(10);
        assert!(world.pods_of("job").all(|pod| pod.node.is_some() && !pod.unschedulable));
        world.scheduler.bind_calls < world.bound("job")
    };
    assert!(is_direct(usual(), min_batch()));
    assert!(!is_direct(usual(), pods("job", 20, 1)));
    assert!(!is_direct(Settings { direct_binding: false, ..usual() }, min_batch()));
    assert!(!is_direct(usual(), min_batch().kind("ReplicaSet")));
    assert!(!is_direct(usual(), min_batch().shaped(|shape| shape.prefers = true)));
    assert!(!is_direct(usual(), min_batch().shaped(|shape| shape.anti_affinity.push(term("other", HOST)))));
    assert!(!is_direct(usual(), min_batch().shaped(|shape| shape.unmodelled = Some("volumes".into()))));
}

#[test]
fn a_batch_is_packed_and_keeps_off_prefer_no_schedule_nodes_and_reserved_room() {
    let mut world = world_with(Settings { min_batch: 2, ..Settings::default() }, 4, 4);
    world.put_node(node("n0", 4).softly_tainted("spot"));
    world.put_node(node("n1", 4).labelled("pool", "big"));
    world.start(gang("first", 1, 2).on("pool", "big").lasts(600));
    world.start(gang("next", 1, 4).on("pool", "big"));
    start_on_backlog(&mut world, pods("job", 8, 1));
    world.run(10);
    assert_eq!(world.nodes_of("job"), [["n2"; 4], ["n3"; 4]].concat());
}

#[test]
fn a_pod_of_a_batch_whose_node_closes_before_its_binding_is_left_to_the_scheduler() {
    let mut world = world_with(Settings { min_batch: 2, bind_concurrency: 1, ..Settings::default() }, 2, 8);
    start_on_backlog(&mut world, pods("job", 8, 1));
    assert!(world.run_until(seconds(10), |world| world.scheduler.filter_calls > 0));
    let planned = world.core().ledger().allocations().next().unwrap().node;
    let closed = world.core().ledger().node(planned).name.to_string();
    world.put_node(node(&closed, 8).tainted(CORDON));
    world.run(10);
    assert_eq!(world.bound("job"), 8);
    assert!(world.nodes_of("job").iter().filter(|node| **node == closed).count() <= 2, "{:?}", world.nodes_of("job"));
}

#[test]
fn a_pod_that_waits_for_its_volume_keeps_its_room_from_a_batch_and_is_never_bound_on_top_of_a_gang() {
    for (rival, keeps_its_room) in [(pods("rival", 4, 1), true), (gang("rival", 4, 1), false)] {
        let mut world = world_with(Settings { min_batch: 2, ..Settings::default() }, 1, 4);
        world.scheduler.volume_wait = seconds(60);
        world.start(pods("slow", 1, 1).shaped(|shape| shape.unmodelled = Some("volumes".into())));
        world.start(rival);
        world.run(120);
        assert_eq!((world.bound("slow"), world.bound("rival")), if keeps_its_room { (1, 3) } else { (0, 4) });
    }
}

#[test]
fn a_batch_keeps_off_held_room() {
    let mut world = world_with(Settings { min_batch: 2, ..Settings::default() }, 2, 4);
    world.scheduler.volume_wait = seconds(30);
    world.start(with_volumes(3));
    world.start(pods("batch", 6, 1));
    assert_eq!((world.holds(), world.bound("batch")), (3, 5));
    world.run(30);
    assert_eq!(world.bound("job"), 3);
}

#[test]
fn nominations_lapse_when_the_scheduler_does_not_bring_the_members() {
    let mut world = world_with(Settings { long_offer: 0, ..Settings::default() }, 3, 2);
    world.scheduler.time_per_pod = seconds(10);
    world.submit(with_volumes(4));
    assert!(world.run_until(seconds(10), |world| nominated(world) == 3));
    world.run(3);
    assert_eq!((world.holds(), nominated(&world)), (4, 0));
}

pub fn with_volumes(members: usize) -> Job {
    gang("job", members, 1).shaped(|shape| shape.unmodelled = Some("volumes".into()))
}

fn nominated(world: &World) -> usize {
    world.pods_of("job").filter(|pod| pod.nominated.is_some()).count()
}

#[test]
fn siblings_are_nominated_to_their_places_only_when_many_nodes_are_offered() {
    for (nodes, expected) in [(8, 3), (5, 0)] {
        let mut world = world_with(Settings { long_offer: 5, ..Settings::default() }, nodes, 2);
        start_on_backlog(&mut world, with_volumes(4));
        world.run(10);
        assert_eq!((world.bound("job"), nominated(&world)), (4, expected));
        assert!(world.pods_of("job").all(|pod| pod.nominated.is_none() || pod.nominated == pod.node));
    }
}

#[test]
fn the_next_gang_is_nominated_too_only_if_its_pods_are_alike() {
    for (gpus, expected) in [(1, 2), (2, 1)] {
        let mut world = world_with(Settings { long_offer: 5, ..Settings::default() }, 10, 2);
        world.submit(with_volumes(2));
        world.submit(gang("next", 2, gpus).shaped(|shape| shape.unmodelled = Some("volumes".into())));
        world.run(10);
        assert_eq!(world.bound("next"), 2);
        assert_eq!(world.pods_of("next").filter(|pod| pod.nominated.is_some()).count(), expected);
    }
}

#[test]
fn nominations_are_withdrawn_with_the_holds_also_by_a_later_process() {
    for crash in [false, true] {
        let mut world = world_with(Settings { long_offer: 0, ..Settings::default() }, 3, 2);
        start_on_backlog(&mut world, with_volumes(4));
        assert!(world.run_until(seconds(10), |world| nominated(world) == 3));
        if crash {
            world.crash_muster(seconds(10));
        }
        world.edit_group(&key("job"), |group| group.spec.iter_mut().for_each(|spec| spec.min_member = 5));
        world.run(20);
        assert_eq!((world.bound("job"), nominated(&world)), (0, 0));
    }
}
