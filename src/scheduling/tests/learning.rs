//! Run times that nobody has declared: learned ones, a Queue's, and the order that goes by them.

use rand::Rng;

use super::build::*;
use super::for_seeds;
use super::world::World;
use crate::scheduling::model::*;
use crate::scheduling::{Estimate, Event, Settings};

impl World {
    /// Records runs of a job of this name and shape that took so many seconds.
    pub fn teach(&mut self, job: &Job, lengths: &[i64]) {
        let spec = job.spec.as_ref().expect("a gang");
        let likeness = Likeness {
            namespace: "test".into(),
            stem: stem_of(&job.name).into(),
            queue: spec.queue.clone().unwrap_or(DEFAULT_QUEUE.into()),
            quorum: spec.min_member,
            largest: job.shapes[0].requests.clone(),
            ..Likeness::default()
        };
        for length in lengths {
            let (id, likeness) = (self.store.policy.len().to_string().into(), likeness.clone());
            let run = PastRun { id, likeness, ended: self.now, length: seconds(*length) };
            self.put_policy(Event::Run(Some(Box::new(run)), None));
        }
    }

    fn start_of(&self, job: &str) -> Start {
        self.view(job).estimate.and_then(|it| it.start()).unwrap_or_else(|| panic!("{:?}", self.view(job).estimate))
    }

    /// In whole minutes after another job started.
    fn minutes(&self, time: Time, job: &str) -> i64 {
        (time - self.record.started[job] + seconds(30)).num_minutes()
    }
}

/// `long` has two of four GPUs, and has taken 5 and 20 minutes before. `big` waits for all four.
fn with_a_gap(mut world: World) -> World {
    world.put_node(node("n0", 4));
    let long = gang("long", 2, 1).runs(600);
    world.teach(&long, &[300, 1200]);
    world.teach(&gang("quick", 2, 1), &[60]);
    world.teach(&gang("slow", 2, 1), &[60, 3000]);
    world.start(long);
    world.start(gang("big", 4, 1).runs(60));
    world
}

fn empty() -> World {
    World::with_nodes(0, 0)
}

#[test]
fn a_gang_that_was_learned_to_be_short_is_backfilled_and_never_evicted() {
    let mut world = with_a_gap(empty());
    world.start(gang("slow-1", 2, 1).runs(10));
    world.start(gang("quick-1", 2, 1).runs(2000));
    assert_eq!((world.bound("slow-1"), world.bound("quick-1")), (0, 2));
    assert!(!world.view("quick-1").history.backfilled);
    world.crash_muster(seconds(1));
    world.run(1900);
    assert_eq!((world.bound("quick-1"), world.bound("big"), world.record.removed.len()), (2, 0, 0));
    world.run(400);
    assert!(world.record.started.contains_key("big"));
}

#[test]
fn with_learning_off_or_a_declared_time_nothing_is_guessed() {
    let off = World::new(Settings { learns_run_times: false, ..Settings::default() }, empty().rng.clone());
    for (world, quick) in [(off, gang("quick-1", 2, 1)), (empty(), gang("quick-1", 2, 1).declares(7200))] {
        let mut world = with_a_gap(world);
        world.start(quick);
        assert_eq!(world.bound("quick-1"), 0);
    }
}

#[test]
fn work_that_never_ends_is_not_guessed_at() {
    let mut world = with_a_gap(empty());
    world.start(gang("quick-1", 2, 1).kind("StatefulSet"));
    assert_eq!(world.bound("quick-1"), 0);
}

#[test]
fn a_learned_estimate_has_a_likely_and_a_cautious_time() {
    let mut world = with_a_gap(empty());
    let told = |world: &World| {
        let start = world.start_of("big");
        (world.minutes(start.likely, "long"), world.minutes(start.cautious, "long"), start.is_learned)
    };
    assert_eq!(told(&world), (10, 40, true));
    world.crash_muster(seconds(1));
    world.run(10);
    assert_eq!(told(&world), (10, 40, true));
}

#[test]
fn an_estimate_from_declared_times_alone_says_so_whatever_has_been_learned() {
    let mut world = World::with_nodes(1, 4);
    world.teach(&gang("big", 4, 1), &[60]);
    world.start(gang("long", 2, 1).lasts(600));
    world.start(gang("big", 4, 1));
    let start = world.start_of("big");
    assert_eq!((world.minutes(start.likely, "long"), start.cautious, start.is_learned), (10, start.likely, false));
}

#[test]
fn what_is_learned_during_a_wait_counts() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("long", 2, 1).lasts(600));
    world.start(gang("big", 4, 1));
    world.start(gang("quick-1", 2, 1));
    assert_eq!(world.bound("quick-1"), 0);
    world.teach(&gang("quick", 2, 1), &[60]);
    world.run(3);
    assert_eq!(world.bound("quick-1"), 2);
}

#[test]
fn however_wrong_the_guesses_an_endless_stream_starves_nobody() {
    let mut guessed = 0;
    for_seeds(40, |mut rng| {
        let mut world = World::with_nodes(2, 2);
        world.teach(&gang("small", 1, 1), &[rng.random_range(1..30), rng.random_range(1..60)]);
        let longest = rng.random_range(20..200);
        let mut submit = |world: &mut World, index| {
            world.submit(gang(&format!("small-{index}"), 1, 1).runs(rng.random_range(5..=longest)));
        };
        (0..4).for_each(|index| submit(&mut world, index));
        world.run(3);
        world.submit(gang("big", 4, 1).runs(10));
        let began = world.now;
        for index in (4..).take(4 * longest as usize / 10) {
            if !world.record.started.contains_key("big") {
                submit(&mut world, index);
                world.run(10);
            }
        }
        // What ran when it came, what was let in until then, and what was let in once more.
        let started = world.record.started["big"];
        assert!(started <= began + seconds(3 * longest + 10), "{}", started - began);
        guessed += world.record.started.values().filter(|at| began < **at && **at < started).count();
        assert_eq!(world.record.removed.len(), 0);
    });
    assert!(guessed > 0, "the cases show nothing");
}

#[test]
fn a_queues_max_runtime_is_the_declared_time_of_gangs_with_none_or_a_longer_one() {
    for guest in [gang("guest", 2, 1), gang("guest", 2, 1).declares(7200)] {
        let mut world = World::with_nodes(1, 4);
        world.put_queue("all", QueueConfig { max_runtime: Some(seconds(60)), ..QueueConfig::default() });
        world.put_queue("debug", QueueConfig { parent: Some("all".into()), ..QueueConfig::default() });
        world.start(gang("long", 2, 1).lasts(600));
        world.start(gang("big", 4, 1).queue("debug"));
        world.start(guest.queue("debug"));
        assert_eq!((world.bound("guest"), world.view("guest").history.backfilled), (2, true));
    }
}

#[test]
fn a_long_max_runtime_on_the_queue_leaves_room_for_guesses() {
    let mut world = empty();
    world.put_queue(DEFAULT_QUEUE, QueueConfig { max_runtime: Some(seconds(86_400)), ..QueueConfig::default() });
    let mut world = with_a_gap(world);
    world.start(gang("quick-1", 2, 1));
    assert_eq!((world.bound("quick-1"), world.view("quick-1").history.backfilled), (2, false));
    assert_eq!(world.minutes(world.start_of("big").cautious, "long"), 40);
}

#[test]
fn shortest_first_goes_by_expected_work_until_a_gang_has_waited_a_day() {
    for (order, expected) in [(Order::Age, [1, 2, 3]), (Order::ShortestFirst, [3, 2, 1])] {
        let mut world = World::with_nodes(1, 4);
        world.put_queue(DEFAULT_QUEUE, QueueConfig { order: Some(order), ..QueueConfig::default() });
        world.teach(&gang("learned", 4, 1), &[400]);
        world.start(gang("running", 4, 1).kind("Trainer").declares(200_000));
        for job in [gang("wide", 4, 1).declares(600), gang("learned", 4, 1), gang("narrow", 1, 1).declares(900)] {
            world.start(job);
            world.run(600);
        }
        let positions = |world: &World| ["wide", "learned", "narrow"].map(|job| world.view(job).position.unwrap());
        assert_eq!(positions(&world), expected);
        world.run(86_400 - 1700);
        assert_eq!(positions(&world)[0], 1);
    }
}

#[test]
fn an_estimate_names_the_work_that_has_outlived_its_time() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("late", 4, 1).declares(60));
    world.start(gang("next", 4, 1));
    world.run(70);
    assert_eq!(world.view("next").estimate, Some(Estimate::Overdue("gang test/late".into())));
    world.run(400);
    assert_eq!(world.view("next").estimate, Some(Estimate::Undeclared));
}

#[test]
fn an_estimate_waits_for_a_victims_own_grace_period() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("victim", 1, 4).grace(600));
    world.start(gang("urgent", 1, 4).priority(1));
    assert_eq!(world.minutes(world.start_of("urgent").likely, "victim"), 10);
    let told = world.view("urgent").estimate.unwrap().to_string();
    assert_eq!(told, "it waits for the grace period of 1 pod (gang test/victim)");
}
