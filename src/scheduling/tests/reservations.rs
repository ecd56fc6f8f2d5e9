//! Several reservations at once: in different pools, and under queues' limits. And nodes that are booked.

use rand::SeedableRng;

use super::build::*;
use super::world::World;
use crate::scheduling::model::*;
use crate::scheduling::{Event, RefreshScope, Settings};

/// Keeps one-GPU gangs coming for ten minutes or until `big` starts, and returns how many seconds that took.
fn wait_in_traffic(world: &mut World, small: impl Fn(Job) -> Job, big: Job) -> i64 {
    for index in 0..4 {
        world.start(small(gang(&format!("small-{index}"), 1, 1).runs(40)));
    }
    world.submit(big);
    let began = world.now;
    for index in 4..120 {
        world.submit(small(gang(&format!("small-{index}"), 1, 1).runs(40)));
        if world.run_until(seconds(5), |world| world.record.started.contains_key("big")) {
            break;
        }
    }
    (world.now - began).num_seconds()
}

fn limited(limit: Amount) -> World {
    let mut world = World::with_nodes(4, 4);
    world.put_queue("team", QueueConfig { limit: gpus(limit), ..QueueConfig::default() });
    world
}

fn two_pools() -> World {
    let mut world = World::with_nodes(0, 0);
    ["a", "b"].into_iter().for_each(|pool| world.put_node(node(pool, 4).labelled("pool", pool)));
    world
}

#[test]
fn freed_quota_collects_for_the_first_blocked_gang() {
    let mut world = limited(4);
    assert!(wait_in_traffic(&mut world, |job| job.queue("team"), gang("big", 4, 1).queue("team")) <= 45);
}

#[test]
fn quota_collects_under_a_parents_limit_too() {
    let mut world = limited(4);
    world.put_queue("child", QueueConfig { parent: Some("team".into()), ..QueueConfig::default() });
    assert!(wait_in_traffic(&mut world, |job| job.queue("child"), gang("big", 4, 1).queue("child")) <= 45);
}

#[test]
fn reserved_quota_is_lent_on_the_terms_of_reserved_room() {
    let mut world = limited(5);
    world.teach(&gang("quick", 1, 1).queue("team"), &[60]);
    world.start(gang("long", 2, 1).lasts(600).queue("team"));
    world.start(gang("big", 4, 1).queue("team"));
    let later = [("spare", 9000), ("too-long", 9000), ("overrunner", 60)];
    later.into_iter().for_each(|(name, time)| world.start(gang(name, 1, 1).declares(time).queue("team")));
    world.start(gang("quick-1", 1, 1).runs(50).queue("team"));
    world.start(gang("elsewhere", 1, 1));
    let all = ["spare", "too-long", "overrunner", "quick-1", "elsewhere"];
    assert_eq!(all.map(|job| world.bound(job)), [1, 0, 1, 1, 1]);
    world.run(100);
    let told = "Queued: behind test/big in the queue; the nvidia.com/gpu that Queue team has left collects for it";
    assert_eq!(world.reason("too-long"), told);
    world.run(490);
    assert_eq!(["big", "spare", "overrunner"].map(|job| world.bound(job)), [4, 1, 0]);
}

#[test]
fn a_gang_that_can_never_start_collects_no_quota() {
    for hopeless in [gang("big", 5, 1), gang("big", 4, 1).on("pool", "none"), gang("big", 4, 1)] {
        let mut world = limited(4);
        let kind = if hopeless.shapes.len() == 4 && hopeless.shapes[0] == shape(1) { "StatefulSet" } else { "Trainer" };
        world.start(gang("running", 1, 1).queue("team").kind(kind));
        world.start(hopeless.queue("team"));
        world.start(gang("small", 1, 1).queue("team"));
        assert_eq!(world.bound("small"), 1);
    }
}

#[test]
fn each_pools_first_blocked_gang_reserves() {
    let mut world = two_pools();
    world.start(gang("running", 1, 1).on("pool", "a"));
    world.start(gang("first", 4, 1).on("pool", "a"));
    assert!(wait_in_traffic(&mut world, |job| job.on("pool", "b"), gang("big", 4, 1).on("pool", "b")) <= 45);
    world.start(gang("other", 1, 1).on("pool", "a"));
    assert_eq!(world.bound("other"), 0);
}

#[test]
fn backfill_goes_by_the_time_of_its_own_pools_reservation() {
    let mut world = two_pools();
    for (pool, time) in [("a", 100), ("b", 1000)] {
        world.start(gang(&format!("running-{pool}"), 2, 1).lasts(time).on("pool", pool));
        world.start(gang(&format!("big-{pool}"), 4, 1).on("pool", pool));
    }
    let holders: Vec<&str> = world.core().views().reservations().map(|(key, _)| &*key.name).collect();
    assert_eq!(holders, ["big-a", "big-b"]);
    world.start(gang("in-a", 1, 1).declares(500).on("pool", "a"));
    world.start(gang("anywhere", 1, 1).declares(500));
    world.start(pods("lone", 1, 1).on("pool", "b"));
    assert_eq!((world.bound("in-a"), world.nodes_of("anywhere"), world.bound("lone")), (0, vec!["b".into()], 0));
    assert!(world.reason("in-a").starts_with("Queued: behind test/big-a"), "{}", world.reason("in-a"));
    // The overrunner leaves for the second reservation as it would for the first.
    world.run(1010);
    assert_eq!((world.bound("big-a"), world.bound("big-b")), (4, 4));
}

#[test]
fn a_later_reservation_keeps_off_the_nodes_that_an_earlier_gang_can_use() {
    let mut world = two_pools();
    ["a", "b"].into_iter().for_each(|pool| world.start(gang(&format!("running-{pool}"), 1, 1).on("pool", pool)));
    world.start(gang("anywhere", 1, 4));
    world.start(gang("only-b", 1, 4).on("pool", "b"));
    assert_eq!(world.core().views().reservations().count(), 1);
}

impl World {
    /// From and to so many seconds from now.
    pub fn book(&mut self, selector: Selector, (from, to): (i64, i64), queue: Option<&str>) {
        let (start, end, queue) = (self.now + seconds(from), self.now + seconds(to), queue.map(Text::from));
        self.put_policy(Event::Booking("works".into(), Some(Booking { selector, start, end, queue })));
    }
}

#[test]
fn before_a_booking_only_work_that_ends_in_time_starts_there() {
    let mut world = two_pools();
    world.start(gang("early", 1, 1).on("pool", "a"));
    world.start(gang("ends", 1, 1).lasts(100).on("pool", "a"));
    world.book(selecting("pool", "a"), (600, 1200), None);
    let began = world.now;
    world.start(gang("long", 1, 1).declares(900).on("pool", "a"));
    world.start(gang("unknown", 1, 1).on("pool", "a"));
    world.start(pods("lone", 1, 1).on("pool", "a"));
    world.start(gang("anywhere", 1, 1));
    world.start(gang("short", 1, 1).lasts(60).on("pool", "a"));
    world.teach(&gang("quick", 1, 1), &[60]);
    world.start(gang("quick-1", 1, 1).runs(30).on("pool", "a"));
    assert_eq!(["long", "unknown", "lone", "short", "quick-1"].map(|job| world.bound(job)), [0, 0, 0, 1, 1]);
    assert_eq!(world.nodes_of("anywhere"), ["b"]);
    world.run(100);
    let told = "NodesBooked: 0 of 1 members fit; 1 node outside the node selector or affinity, 1 set aside by NodeBooking works";
    assert_eq!(world.reason("long"), told);
    assert_eq!(world.view("long").estimate.unwrap().time(), Some(began + seconds(1200)));
    let in_the_way = world.core().views().bookings().remove(0).still_running;
    assert_eq!(in_the_way.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["early"]);

    world.run(900);
    assert_eq!(["early", "long", "unknown", "lone"].map(|job| world.bound(job)), [1, 0, 0, 0]);
    world.run(200);
    assert_eq!(["early", "long", "unknown", "lone"].map(|job| world.bound(job)), [1; 4]);
    assert_eq!((world.record.removed.len(), world.core().views().bookings().len()), (0, 0));
}

#[test]
fn nodes_that_are_booked_for_a_queue_take_its_gangs_and_those_below() {
    let mut world = two_pools();
    world.put_queue("team", QueueConfig::default());
    world.put_queue("child", QueueConfig { parent: Some("team".into()), ..QueueConfig::default() });
    world.book(Selector::default(), (-1, 600), Some("team"));
    world.start(gang("other", 8, 1).declares(10).priority(5));
    world.start(gang("ours", 4, 1).queue("child"));
    world.start(pods("agent", 1, 0).kind("DaemonSet"));
    world.put_node(node("c", 8));
    world.run(30);
    assert_eq!(["other", "ours", "agent"].map(|job| world.bound(job)), [0, 4, 1]);
    assert_eq!(world.record.removed.len(), 0);
    world.put_policy(Event::Booking("works".into(), None));
    world.run(3);
    assert_eq!(world.bound("other"), 8);
}

#[test]
fn a_gang_that_would_run_into_a_booking_once_it_has_room_reserves_nothing_there() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("running", 2, 1).lasts(400));
    world.book(Selector::default(), (600, 1200), None);
    let began = world.now;
    world.start(gang("big", 4, 1).declares(300));
    world.start(gang("small", 2, 1).lasts(500));
    assert_eq!((world.bound("small"), world.core().views().reservations().count()), (2, 0));
    assert_eq!(world.view("big").estimate.unwrap().time(), Some(began + seconds(1200)));
}

#[test]
fn a_review_of_the_first_blocked_gang_gives_away_nothing_that_has_collected() {
    for (mut world, queue) in [(limited(4), "team"), (World::with_nodes(1, 4), "default")] {
        world.start(gang("running", 2, 1).queue(queue));
        world.start(gang("big", 4, 1).queue(queue));
        world.start(gang("small", 1, 1).queue(queue));
        for weight in 2..5 {
            world.put_queue(queue, QueueConfig { limit: gpus(4), weight, ..QueueConfig::default() });
            world.run(5);
            assert_eq!(world.bound("small"), 0, "in {queue}");
        }
    }
}

#[test]
fn a_gang_that_fits_nowhere_leaves_its_pools_reservation_to_the_next() {
    let mut world = two_pools();
    world.start(gang("running", 1, 1).on("pool", "a"));
    world.start(gang("first", 4, 1).on("pool", "a"));
    world.start(gang("hopeless", 2, 1).on("pool", "b").within("no-such-label"));
    assert!(wait_in_traffic(&mut world, |job| job.on("pool", "b"), gang("big", 4, 1).on("pool", "b")) <= 45);
}

#[test]
fn nothing_is_evicted_for_a_gang_that_its_victims_grace_period_would_push_into_a_booking() {
    for (grace, bound) in [(200, [4, 0]), (20, [0, 4])] {
        let mut world = World::with_nodes(1, 4);
        world.start(gang("victim", 4, 1).grace(grace));
        world.book(Selector::default(), (600, 1200), None);
        world.start(gang("urgent", 4, 1).declares(500).priority(10));
        world.run(300);
        assert_eq!(["victim", "urgent"].map(|job| world.bound(job)), bound);
    }
}

#[test]
fn gangs_that_a_booking_keeps_off_do_not_add_to_the_cost_of_an_event() {
    let cost = |waiting: usize| {
        let mut world =
            World::new(Settings { refresh: RefreshScope::None, ..Settings::default() }, SeedableRng::seed_from_u64(0));
        world.put_node(node("a", 4));
        world.book(Selector::default(), (3000, 6000), None);
        (0..waiting).for_each(|index| world.submit(gang(&format!("long-{index}"), 2, 1)));
        world.run(30);
        let before = world.core().ledger().meter().total();
        world.start(gang("short", 1, 1).lasts(5));
        world.run(30);
        assert!(world.record.started.keys().map(|job| &**job).eq(["short"]));
        world.core().ledger().meter().total() - before
    };
    let (few, many) = (cost(4), cost(100));
    assert!(many < 2 * few, "{many} against {few}");
}

#[test]
fn members_of_different_shapes_do_not_count_on_the_same_room() {
    let mut world = World::with_nodes(2, 8);
    world.put_node(node("elsewhere", 1));
    let began = world.now;
    world.start(gang("long", 1, 8).lasts(900));
    world.start(gang("unrelated", 1, 1).on(HOST, "elsewhere").lasts(100));
    let with_a_sidecar = |mut job: Job| {
        job.shapes[1].requests.add_one(&CPU.into(), 50);
        job.lasts(300)
    };
    world.start(with_a_sidecar(gang("first", 2, 8)));
    world.start(gang("second", 1, 8).lasts(2000));
    world.run(10);
    for (name, seconds) in [("first", 900), ("second", 1200)] {
        let start = world.view(name).estimate.unwrap().time().unwrap();
        assert!((seconds..seconds + 10).contains(&(start - began).num_seconds()), "{name}: {}", start - began);
    }
}
