//! Reservation, backfill, start times, queues and topology.

use super::build::*;
use super::world::{Feed, World};
use crate::scheduling::model::{DisruptionBudget, QueueConfig, Time};
use crate::scheduling::{Estimate, Event};

fn child_of(parent: &str) -> QueueConfig {
    QueueConfig { parent: Some(parent.into()), ..QueueConfig::default() }
}

/// Zones `z0` and `z1`, with racks `r0`, `r1`, ... of the given sizes taking turns between them.
fn racks(sizes: &[usize]) -> World {
    let mut world = World::with_nodes(0, 0);
    for (rack, size) in sizes.iter().enumerate() {
        for index in 0..*size {
            let node = node(&format!("r{rack}n{index}"), 1).labelled("rack", &format!("r{rack}"));
            world.put_node(node.labelled("zone", &format!("z{}", rack % 2)));
        }
    }
    world
}

fn racks_of(world: &World, job: &str) -> Vec<String> {
    let mut racks: Vec<String> = world.nodes_of(job).iter().map(|node| node[..2].to_owned()).collect();
    racks.dedup();
    racks
}

fn assert_about(time: Time, expected: Time) {
    assert!((time - expected).abs() <= seconds(10), "{time} is not about {expected}");
}

#[test]
fn freed_room_collects_for_the_first_blocked_gang_despite_a_stream_of_small_work() {
    for small in [pods, gang] {
        let mut world = World::with_nodes(1, 4);
        for index in 0..20 {
            if index == 6 {
                world.submit(gang("big", 4, 1));
            }
            world.submit(small(&format!("small{index}"), 1, 1).runs(30));
            world.run(8);
            assert!(index < 10 || world.bound("big") == 4, "still waiting at {index}");
        }
    }
}

#[test]
fn work_that_outranks_the_reservation_passes_it() {
    let mut world = World::with_nodes(1, 2);
    world.start(pods("running", 1, 1));
    world.start(gang("big", 2, 1));
    world.start(pods("equal", 1, 1));
    assert_eq!(world.bound("equal"), 0);
    world.start(pods("higher", 1, 1).priority(1));
    assert_eq!(world.bound("higher"), 1);
}

#[test]
fn a_gang_behind_work_that_never_ends_reserves_nothing() {
    let mut world = World::with_nodes(1, 4);
    world.start(pods("service", 1, 1).kind("ReplicaSet"));
    world.start(gang("big", 4, 1));
    world.start(gang("small", 3, 1));
    assert_eq!((world.bound("small"), world.core().views().reservations().next()), (3, None));
    assert_eq!(world.view("big").estimate, Some(Estimate::NeverFits));
}

#[test]
fn a_reservation_keeps_only_what_it_needs_and_other_pools_flow() {
    let mut world = World::with_nodes(0, 0);
    for (name, pool) in [("a0", "a"), ("a1", "a"), ("b0", "b")] {
        world.put_node(node(name, 4).labelled("pool", pool));
    }
    world.start(gang("running", 2, 3).on("pool", "a"));
    world.start(gang("blocked", 1, 4).on("pool", "a"));
    world.start(gang("other-pool", 4, 1).on("pool", "b"));
    world.start(gang("spare", 1, 1).on("pool", "a"));
    world.start(gang("intruder", 1, 1).on("pool", "a"));
    assert_eq!(["other-pool", "spare", "intruder"].map(|job| world.bound(job)), [4, 1, 0]);
    assert!(world.reason("intruder").starts_with("Queued: behind test/blocked in the queue; 0 of 1 members fit"));
    world.delete_job("blocked");
    world.run(2);
    assert_eq!(world.bound("intruder"), 1);
}

/// Half of a node is in use for ten minutes, and a gang waits for all of it.
fn with_a_gap() -> World {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("running", 2, 1).lasts(600));
    world.start(gang("big", 4, 1).lasts(600));
    world
}

#[test]
fn a_gang_that_ends_in_time_is_backfilled_shortest_first() {
    let mut world = with_a_gap();
    world.start(gang("first", 2, 1).lasts(60));
    for (name, time) in [("too-long", 900), ("medium", 200), ("short", 100)] {
        world.start(gang(name, 2, 1).lasts(time));
    }
    world.start(gang("silent", 2, 1).runs(10));
    world.run(2500);
    let mut order: Vec<_> = world.record.started.iter().collect();
    order.sort_by_key(|(_, at)| **at);
    let order: Vec<&str> = order.into_iter().map(|(name, _)| &**name).collect();
    assert_eq!(order[..5], ["running", "first", "short", "medium", "big"]);
    assert_about(world.record.started["big"], world.record.started["running"] + seconds(600));
}

#[test]
fn a_backfilled_gang_that_overruns_is_evicted_only_once_it_delays_the_reservation() {
    let opted_in = gang("guest", 2, 1).spec(|spec| spec.runs_in_gaps = true);
    for guest in [gang("guest", 2, 1).declares(60), opted_in] {
        let mut world = with_a_gap();
        world.start(guest);
        world.crash_muster(seconds(1));
        world.run(580);
        assert_eq!((world.bound("guest"), world.bound("big")), (2, 0));
        world.run(15);
        assert_eq!((world.bound("guest"), world.bound("big")), (0, 4));
    }
}

#[test]
fn start_times_come_from_playing_the_queue_forward() {
    let mut world = with_a_gap();
    world.start(gang("next", 3, 1));
    world.start(gang("last", 3, 1).lasts(900));
    let began = world.record.started["running"];
    assert_about(world.view("big").estimate.unwrap().time().unwrap(), began + seconds(600));
    assert_about(world.view("next").estimate.unwrap().time().unwrap(), began + seconds(1200));
    assert_eq!(world.view("last").estimate, Some(Estimate::Undeclared));
    assert_eq!(["big", "next", "last"].map(|job| world.view(job).position), [Some(1), Some(2), Some(3)]);
}

#[test]
fn a_moving_queue_does_not_rewrite_every_status() {
    let mut world = World::with_nodes(1, 1);
    (0..100).for_each(|index| world.submit(gang(&format!("job{index}"), 1, 1).lasts(100)));
    world.run(50);
    let before = world.replica.writes;
    world.run(500);
    assert_eq!(world.record.started.len(), 6);
    assert!(world.replica.writes - before < 5 * 30, "{} writes for five starts", world.replica.writes - before);
}

#[test]
fn a_limit_holds_for_a_whole_subtree_and_for_members_that_bind_alone() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("team", QueueConfig { limit: gpus(3), ..QueueConfig::default() });
    world.put_queue("a", child_of("team"));
    world.put_queue("b", child_of("team"));
    world.start(gang("elastic", 4, 1).quorum(2).queue("a"));
    world.start(gang("over", 2, 1).queue("b"));
    world.start(gang("outside", 2, 1));
    assert_eq!(["elastic", "over", "outside"].map(|job| world.bound(job)), [3, 0, 2]);
    assert_eq!(world.reason("over"), "QuotaExceeded: asks for 2 nvidia.com/gpu; Queue team uses 3 of its limit of 3");
    world.put_queue("team", QueueConfig { limit: gpus(6), ..QueueConfig::default() });
    world.run(3);
    assert_eq!(["elastic", "over"].map(|job| world.bound(job)), [4, 2]);
}

#[test]
fn idle_room_is_shared_by_weight() {
    let mut world = World::with_nodes(0, 0);
    world.put_queue("light", QueueConfig::default());
    world.put_queue("heavy", QueueConfig { weight: 3, ..QueueConfig::default() });
    for queue in ["light", "heavy"] {
        (0..8).for_each(|index| world.submit(gang(&format!("{queue}{index}"), 1, 1).queue(queue)));
    }
    world.run(3);
    world.put_node(node("n0", 8));
    world.run(5);
    let used = |queue| world.core().ledger().queues().get(queue).unwrap().used.get(GPU);
    assert_eq!((used("light"), used("heavy")), (2, 6));
}

#[test]
fn a_faulty_queue_stops_only_its_own_gangs() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("x", child_of("y"));
    world.put_queue("y", child_of("x"));
    world.put_queue("orphan", child_of("nobody"));
    world.put_queue("private", QueueConfig { namespaces: Some(vec!["other".into()]), ..QueueConfig::default() });
    world.put_policy(Event::Queue("bad".into(), Some(Err("spec.weight: 0 is not at least 1".into()))));
    world.put_queue("small", QueueConfig { guaranteed: gpus(1), ..QueueConfig::default() });
    world.put_queue("greedy", QueueConfig { guaranteed: gpus(2), ..child_of("small") });
    for (queue, reason) in [
        ("x", "InvalidQueue: Queue x is invalid: spec.parent: x -> y -> x is a cycle"),
        ("orphan", "InvalidQueue: Queue orphan is invalid: spec.parent: Queue nobody does not exist"),
        ("bad", "InvalidQueue: Queue bad is invalid: spec.weight: 0 is not at least 1"),
        ("private", "NamespaceNotAdmitted: Queue private does not list test in spec.namespaces"),
        ("absent", "QueueNotFound: Queue absent does not exist"),
        ("greedy", ""),
    ] {
        world.start(gang(queue, 1, 1).queue(queue));
        assert_eq!((world.reason(queue), world.bound(queue) == 1), (reason.to_owned(), reason.is_empty()));
    }
    let overpromised = world.core().ledger().queues().get("small").unwrap().overpromised.clone();
    assert_eq!(overpromised.as_deref(), Some("its children are guaranteed 2 nvidia.com/gpu, and it has 1"));
    world.start(gang("kueue", 1, 1).queue("absent").spec(|spec| spec.queue_is_optional = true));
    assert_eq!((world.bound("kueue"), &*world.view("kueue").queue), (1, "default"));
    world.put_queue("absent", QueueConfig::default());
    world.run(3);
    assert_eq!(world.bound("absent"), 1);
}

#[test]
fn a_required_topology_takes_the_tightest_domain_and_keeps_replacements_and_extras_in_it() {
    let mut world = racks(&[4, 2, 3]);
    world.start(gang("job", 4, 1).quorum(3).within("rack"));
    assert_eq!((world.bound("job"), racks_of(&world, "job")), (3, vec!["r2".to_owned()]));
    world.lose_node("r2n0");
    world.run(60);
    assert_eq!(world.bound("job"), 2);
    assert_eq!(
        world.reason("job"),
        "NoDomainFits: 2 of 3 members are bound, and 0 of 1 more fit within one value of the node label rack"
    );
    world.put_node(node("r2n9", 1).labelled("rack", "r2"));
    world.run(3);
    assert_eq!((world.bound("job"), racks_of(&world, "job")), (3, vec!["r2".to_owned()]));
}

#[test]
fn replacements_that_come_before_the_lost_members_are_seen_to_go_wait_and_then_move_together() {
    let mut world = racks(&[1, 1, 3]);
    world.put_node(node("r9n0", 2).labelled("rack", "r9"));
    world.start(gang("job", 2, 1).within("rack"));
    world.store.watches[Feed::Pods as usize].delay = seconds(5);
    world.lose_node("r9n0");
    world.run(4);
    assert_eq!(world.bound("job"), 0);
    world.run(20);
    assert_eq!((world.bound("job"), racks_of(&world, "job")), (2, vec!["r2".to_owned()]));
}

#[test]
fn members_that_bind_alone_keep_to_labelled_nodes_and_one_domain_whatever_their_priority() {
    for priority in [0, 2_000_000_000] {
        let mut world = racks(&[1, 1]);
        (0..5).for_each(|index| world.put_node(node(&format!("bare{index}"), 1)));
        world.submit(gang("job", 6, 1).quorum(1).within("rack").runs(10).priority(priority));
        let strays = |world: &World| world.bound("job") > 1 || racks_of(world, "job").contains(&"ba".to_owned());
        assert!(!world.run_until(seconds(120), strays));
        assert_eq!(world.store.jobs["job"].succeeded.len(), 6);
    }
}

#[test]
fn a_preferred_topology_uses_the_fewest_domains_in_the_order_given() {
    for (labels, members, expected) in [
        (["zone", "rack"], 3, &["r2"][..]),
        (["rack", "zone"], 4, &["r1"]),
        (["zone", "rack"], 5, &["r0", "r2"]),
        (["rack", "zone"], 7, &["r1", "r2"]),
    ] {
        let mut world = racks(&[2, 4, 3, 2]);
        world.start(gang("job", members, 1).preferring(&labels));
        assert_eq!(racks_of(&world, "job"), expected, "{members} members by {labels:?}");
    }
}

#[test]
fn a_reservation_stays_within_the_required_domain() {
    let mut world = racks(&[3, 2]);
    world.start(gang("running", 1, 1).on("rack", "r0").runs(60));
    world.start(gang("big", 3, 1).within("rack"));
    world.start(gang("small", 2, 1));
    assert_eq!(racks_of(&world, "small"), ["r1"]);
    world.run(60);
    assert_eq!(world.bound("big"), 3);
}

#[test]
fn only_a_gang_that_can_be_made_to_leave_runs_in_a_gap() {
    let guest = gang("guest", 2, 1).kind("ReplicaSet").spec(|spec| spec.runs_in_gaps = true);
    let mut world = with_a_gap();
    world.start(guest.clone());
    assert_eq!(
        (world.bound("guest"), world.core().views().reservations().next().map(|(gang, _)| &*gang.name)),
        (2, Some("big"))
    );

    let mut world = with_a_gap();
    let budget = DisruptionBudget { selector: selecting("job", "guest"), allowed: 0 };
    world.put_policy(Event::DisruptionBudget("test".into(), "pdb".into(), Some(budget)));
    world.start(guest);
    assert_eq!(world.bound("guest"), 0);
}

#[test]
fn a_gang_in_another_pool_is_not_backfilled_and_so_never_evicted_for_overrunning() {
    let mut world = with_a_gap();
    world.put_node(node("cpu-only", 0).labelled("pool", "cpu"));
    world.start(gang("elsewhere", 1, 0).on("pool", "cpu").declares(60));
    assert_eq!((world.bound("elsewhere"), world.view("elsewhere").history.backfilled), (1, false));
}

#[test]
fn a_running_gang_stays_in_its_queue_whatever_its_label_says() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("team", QueueConfig { limit: gpus(2), ..QueueConfig::default() });
    world.start(gang("first", 2, 1).queue("team"));
    world.start(gang("second", 2, 1).queue("team"));
    world.edit_group(&key("first"), |group| group.spec.as_mut().unwrap().queue = Some("nowhere".into()));
    world.run(5);
    assert_eq!(world.bound("second"), 0);
}

#[test]
fn a_gang_that_can_never_fit_does_not_cost_its_queue_the_guarantee() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("owed", QueueConfig { guaranteed: gpus(4), ..QueueConfig::default() });
    world.start(gang("borrower", 4, 1).priority(5));
    world.start(gang("next", 4, 1).priority(5));
    world.start(gang("giant", 1, 100).queue("owed"));
    world.start(gang("small", 2, 1).queue("owed"));
    world.run(5);
    assert_eq!(world.bound("small"), 2);
}
