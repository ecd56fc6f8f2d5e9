//! Limits for each user, and the order by recent use.

use chrono::TimeDelta;

use super::build::*;
use super::world::World;
use crate::scheduling::Event;
use crate::scheduling::model::{PastUse, QueueConfig};

fn remembering(half_life: TimeDelta) -> QueueConfig {
    QueueConfig { usage_half_life: Some(half_life), ..QueueConfig::default() }
}

#[test]
fn each_user_stops_at_the_limit_in_gangs_and_out_of_them_and_in_the_queues_below() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("org", QueueConfig { per_user_limit: gpus(3), ..QueueConfig::default() });
    for name in ["red", "blue"] {
        world.put_queue(name, QueueConfig { parent: Some("org".into()), ..QueueConfig::default() });
    }
    world.start(gang("first", 2, 1).queue("red").user("ana"));
    world.start(pods("notebooks", 2, 1).queue("blue").user("ana"));
    world.start(gang("second", 2, 1).queue("red").user("ana"));
    world.start(gang("other", 3, 1).queue("red").user("ben"));
    world.start(gang("unknown", 4, 1).quorum(1).queue("red"));
    assert_eq!(["first", "notebooks", "second", "other", "unknown"].map(|job| world.bound(job)), [2, 1, 0, 3, 2]);
    let reason = "QuotaExceeded: asks for 2 nvidia.com/gpu; ana uses 3 of the perUserLimit of 3 in Queue org";
    assert_eq!(world.reason("second"), reason);
    world.delete_job("first");
    world.delete_job("notebooks");
    world.run(5);
    assert_eq!(world.bound("second"), 2);
}

/// `heavy` has had the cluster for an hour and has the older gang waiting. Returns who goes next.
fn next_after_an_hour(world: &mut World, heavy: impl Fn(Job) -> Job, light: impl Fn(Job) -> Job) -> &'static str {
    world.start(heavy(gang("earlier", 2, 1).runs(3600)));
    world.start(heavy(gang("heavy", 2, 1)));
    world.start(light(gang("light", 2, 1)));
    world.run(3610);
    ["heavy", "light"].into_iter().find(|job| world.bound(job) == 2).unwrap()
}

#[test]
fn recent_use_orders_sibling_queues_and_the_users_in_one() {
    for (org, next) in [(QueueConfig::default(), "heavy"), (remembering(TimeDelta::days(7)), "light")] {
        let new_world = || {
            let mut world = World::with_nodes(1, 2);
            world.put_queue("org", org.clone());
            for name in ["red", "blue"] {
                world.put_queue(name, QueueConfig { parent: Some("org".into()), ..QueueConfig::default() });
            }
            world
        };
        assert_eq!(next_after_an_hour(&mut new_world(), |job| job.queue("red"), |job| job.queue("blue")), next);
        let of = |user: &'static str| move |job: Job| job.queue("red").user(user);
        assert_eq!(next_after_an_hour(&mut new_world(), of("ana"), of("ben")), next);
    }
}

#[test]
fn recent_use_halves_and_is_the_same_from_the_records_after_a_restart() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("lab", remembering(TimeDelta::hours(1)));
    let recent = |world: &mut World| {
        world.ask_core(|core, now| core.handle([], now));
        let queues = world.core().ledger().queues();
        queues.recent_use("lab", Some(&"ana".into())).find(|(name, _)| ***name == *GPU).map_or(0.0, |(_, mean)| mean)
    };
    let from = world.now;
    world.submit(gang("ended", 2, 1).queue("lab").user("ana").runs(3600));
    world.run(3600);
    assert!((recent(&mut world) - 1.0).abs() < 0.01);

    // A watch that lists again repeats the record.
    let seconds_held = vec![(GPU.into(), 7200.0)];
    let used = PastUse { id: 1, queue: "lab".into(), user: "ana".into(), from, to: world.now, seconds: seconds_held };
    (0..2).for_each(|_| world.put_policy(Event::Run(None, Some(Box::new(used.clone())))));
    world.submit(gang("running", 2, 1).queue("lab").user("ana"));
    world.run(3600);
    let before = recent(&mut world);
    world.crash_muster(seconds(1));
    world.run(2);
    assert!((before - 1.5).abs() < 0.01 && (recent(&mut world) - before).abs() < 0.01, "{before}");
}
