//! Gangs that a user holds, and those whose workload is suspended or has ended.

use rand::Rng;
use rand::seq::IteratorRandom;

use super::build::*;
use super::faults::{STORM, finish, random_world_from, strike, submit_jobs};
use super::for_seeds;
use super::world::{Feed, Turbulence, World};
use crate::scheduling::model::*;
use crate::scheduling::{Event, Reason, Settings};

fn hold(world: &mut World, job: &str, is_held: bool) {
    world.edit_spec(job, |spec| spec.is_held = is_held);
}

#[test]
fn a_held_gang_reserves_nothing_and_keeps_its_age_through_a_restart() {
    let mut world = World::with_nodes(2, 1);
    world.start(gang("first", 1, 1).runs(100));
    world.start(gang("old", 2, 1));
    assert_eq!(world.core().views().reservations().count(), 1);
    let since = world.view("old").waiting_since;
    hold(&mut world, "old", true);
    world.start(gang("passing", 1, 1).runs(1000));
    assert_eq!((world.bound("passing"), world.core().views().reservations().count()), (1, 0));
    world.start(gang("young", 2, 1));
    world.run(400);
    world.crash_muster(seconds(1));
    world.run(400);
    let view = world.view("old");
    assert_eq!((view.reason, view.position, view.waiting_since), (Some(Reason::Held), None, since));
    hold(&mut world, "old", false);
    world.run(300);
    assert_eq!(["old", "young"].map(|job| world.bound(job)), [2, 0]);
}

#[test]
fn a_hold_on_one_member_holds_the_gang_until_it_is_taken_off() {
    let mut world = World::with_nodes(1, 1);
    world.start(gang("train", 2, 1));
    let member = world.member("train", 1);
    let holding = Shared::new(Directives { holds: true, ..Directives::default() });
    world.edit_pod(&member, |pod| pod.directives = Some(holding));
    world.run(2);
    world.put_node(node("spare", 1));
    world.run(5);
    assert_eq!((world.bound("train"), world.view("train").reason), (0, Some(Reason::Held)));
    world.edit_pod(&member, |pod| pod.directives = None);
    world.run(5);
    assert_eq!(world.bound("train"), 2);
}

#[test]
fn a_held_gang_that_runs_still_gets_a_lost_member_replaced() {
    let mut world = World::with_nodes(2, 1);
    world.start(gang("train", 2, 1));
    hold(&mut world, "train", true);
    let lost = world.member("train", 0);
    world.note_loss(&lost);
    world.delete_pod(&lost);
    world.run(60);
    assert_eq!(world.bound("train"), 2);
}

#[test]
fn a_gang_without_pods_says_that_its_workload_is_suspended_or_has_ended() {
    let mut world = World::with_nodes(1, 1);
    let job = gang("train", 1, 1);
    world.start(job.clone());
    let member = world.member("train", 0);
    world.store.jobs.clear();
    world.delete_pod(&member);
    let mut reason_with = |standstill: Option<Option<Ending>>| {
        let (workload, namespace, gang) = (job.owner(), key("train").namespace, Some(key("train")));
        let standstill = standstill.map(|ending| Standstill {
            workload,
            namespace,
            created: world.now,
            labels: Labels::default(),
            gang,
            ending,
        });
        world.publish(Feed::Groups, Event::Standstill(job.owner().uid, standstill.map(Box::new)));
        world.run(60);
        let view = world.view("train");
        (view.reason.unwrap().code(), view.phase == Phase::Failed)
    };
    assert_eq!(reason_with(Some(None)), ("Suspended", false));
    assert_eq!(reason_with(Some(Some(Ending { phase: Phase::Failed, cause: None }))), ("Failed", true));
    assert_eq!(reason_with(None), ("WaitingForMembers", false));
}

#[test]
fn the_promises_hold_while_gangs_are_held_and_released() {
    for_seeds(300, |rng| {
        let mut world = random_world_from(Settings { long_offer: 0, ..Settings::default() }, rng);
        world.turbulence = Turbulence { lag: 200, trouble: 0.05 };
        world.scheduler.flushes = true;
        submit_jobs(&mut world);
        for _ in 0..world.rng.random_range(1..8) {
            let (delay, length) = (world.rng.random_range(0..STORM * 500), world.rng.random_range(0..STORM * 500));
            world.after(chrono::TimeDelta::milliseconds(delay), move |world| {
                let Some(job) = world.store.jobs.keys().choose(&mut world.rng).cloned() else { return };
                hold(world, &job, true);
                world.after(chrono::TimeDelta::milliseconds(length), move |world| hold(world, &job, false));
                if world.rng.random_bool(0.3) {
                    strike(world);
                }
            });
        }
        world.run(STORM);
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(60);
        finish(&mut world);
    });
}
