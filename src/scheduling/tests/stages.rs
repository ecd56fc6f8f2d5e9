//! Gangs whose later members exist only once the earlier ones run.

use chrono::TimeDelta;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::build::*;
use super::claims::{asking, request};
use super::faults::{STORM, finish, random_job, random_world, random_world_from, strike};
use super::for_seeds;
use super::world::{Turbulence, World};
use crate::api::gang_run::{RELEASED, SUCCEEDED};
use crate::scheduling::model::*;
use crate::scheduling::{Estimate, Settings};

/// A leader, and workers that come a minute after it runs. Each takes one GPU.
fn led(name: &str, workers: usize) -> Job {
    gang(name, 1 + workers, 1).staged(&[workers], 60)
}

fn kept_nodes(world: &World, job: &str) -> Vec<String> {
    let later = world.core().views().later_members(&key(job));
    let mut nodes: Vec<String> = later.iter().filter_map(|it| it.node).map(Text::to_string).collect();
    nodes.sort();
    nodes
}

fn released(world: &World) -> usize {
    world.record.removed.len()
}

#[test]
fn one_slot_short_the_leader_does_not_bind_and_with_it_the_rest_is_kept() {
    let mut world = World::with_nodes(3, 1);
    world.start(led("serve", 3));
    assert_eq!((world.bound("serve"), world.holds()), (0, 0));
    assert!(world.reason("serve").contains("3 of 4"), "{}", world.reason("serve"));

    world.put_node(node("n3", 1));
    world.run(3);
    let (view, mut planned) = (world.view("serve"), kept_nodes(&world, "serve"));
    assert_eq!((view.bound, view.phase, view.has_lost_members, planned.len()), (1, Phase::Scheduling, false, 3));
    assert_eq!(
        world.reason("serve"),
        "WaitingForLaterMembers: room is kept for 3 later members (stage1) until 2027-01-15T08:15:03Z"
    );
    planned.extend(world.nodes_of("serve"));
    planned.sort();

    world.start(pods("loose", 1, 1));
    world.start(gang("other", 1, 1));
    world.run(70);
    assert_eq!((world.nodes_of("serve"), world.bound("loose"), world.bound("other")), (planned, 0, 0));
    assert_eq!((world.view("serve").phase, world.holds(), released(&world)), (Phase::Running, 0, 0));
}

#[test]
fn leaders_do_not_fill_the_cluster_and_every_gang_runs_in_turn() {
    let mut world = World::with_nodes(4, 1);
    let names = ["a", "b", "c", "d"];
    names.iter().for_each(|name| world.submit(led(name, 3).runs(100)));
    world.run(30);
    assert_eq!(names.map(|name| world.bound(name)), [1, 0, 0, 0]);
    assert!(world.run_until(seconds(800), |world| world.store.jobs.values().all(|job| job.succeeded.len() == 4)));
    assert_eq!(released(&world), 0);
    world.run(10);
    for record in world.runs.records.values() {
        assert_eq!((record.members, record.fate.as_ref().unwrap().outcome), (4, SUCCEEDED));
    }
    assert_eq!(world.runs.records.len(), 4);
}

#[test]
fn the_whole_gang_must_be_within_quota_and_is_charged_from_its_first_stage() {
    let mut world = World::with_nodes(8, 1);
    world.put_queue("lab", QueueConfig { limit: gpus(4), ..QueueConfig::default() });
    world.start(led("large", 4).queue("lab"));
    assert!(world.reason("large").starts_with("QuotaExceeded"), "{}", world.reason("large"));
    world.start(led("fits", 3).queue("lab"));
    world.start(gang("small", 1, 1).queue("lab"));
    assert_eq!((world.bound("fits"), world.used("lab"), world.bound("small")), (1, 4, 0));
    world.run(70);
    assert_eq!((world.bound("fits"), world.used("lab"), world.bound("small")), (4, 4, 0));
}

#[test]
fn each_stage_renews_the_time_and_pods_bind_batch_by_batch() {
    let mut world = World::with_nodes(6, 1);
    world.start(gang("chain", 6, 1).staged(&[2, 3], 80).staging(|it| it.gap = seconds(5)).keeping_room(100));
    world.start(gang("other", 1, 1));
    for bound in 2..=6 {
        assert!(world.run_until(seconds(100), |world| world.bound("chain") == bound), "{bound}");
        world.run(1);
        assert_eq!((world.holds(), world.bound("other")), (6 - bound, 0));
    }
    assert_eq!((world.view("chain").phase, released(&world)), (Phase::Running, 0));
}

#[test]
fn when_the_time_runs_out_the_leader_is_released_and_the_next_gang_starts() {
    let mut world = World::with_nodes(3, 1);
    let until = world.now + seconds(400);
    world.start(led("stuck", 2).staging(|it| it.stalled_until = until).keeping_room(120));
    world.start(gang("next", 3, 1).runs(300));
    world.run(110);
    assert_eq!((world.bound("stuck"), world.bound("next")), (1, 0));
    world.run(15);
    assert_eq!((world.bound("stuck"), world.bound("next"), world.holds()), (0, 3, 0));
    assert!(world.has_notice("stuck: LaterMembersTimeout: the time ran out for 2 later members (stage1)"));
    assert_eq!(world.runs.records.values().next().unwrap().fate.as_ref().unwrap().outcome, RELEASED);
    world.run(400);
    assert_eq!(world.bound("stuck"), 3);
}

#[test]
fn a_member_that_is_replaced_over_and_over_does_not_keep_the_room_for_ever() {
    let mut world = World::with_nodes(3, 1);
    world.start(gang("flaky", 3, 1).staged(&[1, 1], 10_000).keeping_room(100));
    world.create_pod("flaky", 1);
    world.run(1);
    for _ in 0..14 {
        world.end_pod(&world.member("flaky", 1), PodPhase::Failed);
        world.run(20);
    }
    assert_eq!(released(&world), 0);
    world.run(20);
    assert_eq!(released(&world), 2);
}

#[test]
fn the_room_is_kept_again_after_a_failover_and_its_time_goes_on() {
    let mut world = World::with_nodes(4, 1);
    world.start(gang("serve", 4, 1).staged(&[3], 200));
    let before = world.reason("serve");
    world.crash_muster(seconds(90));
    world.submit(gang("urgent", 3, 1));
    world.submit(pods("loose", 1, 1));
    world.run(100);
    assert_eq!((world.reason("serve"), world.holds(), world.bound("serve")), (before, 3, 1));
    world.run(110);
    assert_eq!(["serve", "urgent", "loose"].map(|job| world.bound(job)), [4, 0, 0]);
    assert_eq!(released(&world), 0);
}

#[test]
fn a_gang_that_starts_over_keeps_its_room_through_the_new_stages() {
    let mut world = World::with_nodes(4, 1);
    world.start(gang("serve", 4, 1).own_kind().staged(&[3], 200));
    world.start(gang("other", 2, 1));
    world.run(210);
    let nodes = world.nodes_of("serve");
    world.crash_job("serve");
    world.run(150);
    let view = world.view("serve");
    assert_eq!((view.bound, view.phase, view.has_lost_members, world.holds()), (1, Phase::Scheduling, false, 3));
    world.run(60);
    assert_eq!((world.nodes_of("serve"), world.bound("other"), released(&world)), (nodes, 0, 0));
}

#[test]
fn the_room_goes_with_the_leader_or_the_pod_group() {
    let mut world = World::with_nodes(3, 1);
    world.start(Job { replaces: false, ..led("gone", 2) });
    world.note_loss(&world.member("gone", 0));
    world.delete_pod(&world.member("gone", 0));
    world.run(3);
    assert_eq!(world.holds(), 0);
    world.start(led("deleted", 2));
    assert_eq!(world.holds(), 2);
    world.delete_group("deleted");
    world.run(1);
    assert_eq!(world.holds(), 0);
    world.assert_forgets();
}

#[test]
fn a_pod_that_differs_from_its_template_is_planned_afresh_and_first_in_line() {
    let mut world = World::with_nodes(0, 1);
    for (name, rack) in [("n0", "r0"), ("n1", "r1"), ("n2", "r0")] {
        world.put_node(node(name, 1).labelled("rack", rack));
    }
    let mut job = led("serve", 1).staging(|it| it.follows = Some("rack"));
    job.shapes[0].node_selector = selecting(HOST, "n0");
    job.shapes[1].requests.add_one(&CPU.into(), 100);
    world.start(gang("busy", 1, 1).on(HOST, "n2").runs(100));
    world.start(job);
    world.start(gang("rival", 1, 1).on(HOST, "n2"));
    assert_eq!(kept_nodes(&world, "serve"), ["n1"]);
    world.run(70);
    assert_eq!((world.bound("serve"), world.view("serve").position), (1, Some(1)));
    world.run(40);
    assert_eq!((world.nodes_of("serve"), world.bound("rival")), (vec!["n0".to_owned(), "n2".to_owned()], 0));
}

#[test]
fn a_pod_with_more_devices_than_its_template_waits_for_its_turn() {
    let mut world = World::with_nodes(1, 4);
    let mut job = led("sly", 1);
    job.shapes[1] = shape(3);
    world.start(gang("busy", 1, 2).runs(100));
    world.start(job);
    world.start(gang("honest", 1, 2));
    world.run(110);
    assert_eq!((world.bound("sly"), world.bound("honest")), (1, 1));
}

#[test]
fn a_place_on_a_node_that_is_cordoned_or_lost_moves() {
    let mut world = World::with_nodes(4, 1);
    world.start(led("serve", 1));
    let first = kept_nodes(&world, "serve").remove(0);
    world.put_node(node(&first, 1).tainted(CORDON));
    world.run(1);
    let second = kept_nodes(&world, "serve").remove(0);
    world.lose_node(&second);
    world.run(1);
    let third = kept_nodes(&world, "serve").remove(0);
    assert!(first != second && third != first && third != second);
    world.run(60);
    assert!(world.nodes_of("serve").contains(&third));
}

#[test]
fn a_stage_that_succeeds_before_the_next_exists_counts_for_it() {
    let mut world = World::with_nodes(3, 1);
    world.start(led("quick", 2).runs(5));
    world.start(gang("other", 3, 1));
    world.run(30);
    assert_eq!((world.bound("quick"), world.holds(), world.bound("other")), (0, 2, 0));
    world.run(50);
    assert_eq!((world.view("quick").phase, world.bound("other")), (Phase::Finished, 3));
}

#[test]
fn it_does_not_start_without_the_members_that_must_exist_first() {
    let mut world = World::with_nodes(4, 1);
    world.start(led("serve", 3).spec(|spec| spec.later_members[0].min_created = 1));
    assert_eq!(world.reason("serve"), "WaitingForMembers: 1 of 2 members exist, not counting 2 that may come later");
    assert_eq!(world.holds(), 0);
}

#[test]
fn it_evicts_for_all_its_members_and_is_evicted_with_its_kept_room() {
    let mut world = World::with_nodes(4, 1);
    world.start(gang("low", 2, 1));
    world.start(gang("lower", 2, 1));
    world.start(led("serve", 3).priority(1));
    world.run(5);
    assert_eq!((["serve", "low", "lower"].map(|job| world.bound(job)), world.holds()), ([1, 0, 0], 3));

    world.start(gang("urgent", 2, 1).priority(2));
    world.run(5);
    assert_eq!((world.bound("urgent"), world.bound("serve"), kept_nodes(&world, "serve").len()), (2, 0, 0));
}

#[test]
fn reservations_and_estimates_count_the_whole_gang() {
    let mut world = World::with_nodes(4, 1);
    let began = world.now;
    world.start(gang("first", 2, 1).lasts(100));
    world.start(led("serve", 3).lasts(500));
    world.start(gang("long", 2, 1).lasts(200));
    world.start(gang("short", 2, 1).lasts(50));
    assert_eq!(["serve", "long", "short"].map(|job| world.bound(job)), [0, 0, 2]);
    let start = |world: &World, job| world.view(job).estimate.as_ref().and_then(Estimate::time).unwrap() - began;
    assert_eq!([start(&world, "serve"), start(&world, "long")].map(|it| it.num_seconds()), [100, 600]);

    world.run(100);
    assert_eq!((world.bound("serve"), world.bound("long")), (1, 0));
    let (holder, at) = world.core().views().reservations().next().unwrap();
    assert_eq!((holder, at.map(|at| (at - began).num_seconds() / 10)), (&key("long"), Some(59)));
}

#[test]
fn the_flavor_is_one_with_room_for_all_stages() {
    let mut world = World::with_nodes(0, 1);
    for (name, model) in [("a0", "a"), ("b0", "b"), ("b1", "b"), ("b2", "b")] {
        world.put_node(node(name, 1).labelled("model", model));
    }
    world.put_flavors("model", &["a", "b"]);
    world.start(led("serve", 2));
    world.run(65);
    assert_eq!(world.nodes_of("serve"), ["b0", "b1", "b2"]);
}

#[test]
fn the_leader_of_each_replica_goes_to_a_domain_with_room_for_its_workers() {
    let mut world = World::with_nodes(0, 1);
    for (index, rack) in ["small", "r1", "r1", "r1", "r2", "r2", "r2", "other"].into_iter().enumerate() {
        world.put_node(node(&format!("n{index}"), 1).labelled("rack", rack));
    }
    let of_set: Labels = [("job", "set")].into_iter().collect();
    let jobs = Part {
        name: "jobs".into(),
        parent: None,
        members: PartMembers::Labelled(of_set.clone()),
        replica_keys: vec![REPLICA.into()],
        min_member: 3,
        min_parts: None,
        min_replicas: 2,
        required: vec!["rack".into()],
        is_exclusive: true,
        preferred: Vec::new(),
    };
    // The test creates every pod itself.
    let never = world.now + seconds(10_000);
    world.submit(gang("set", 6, 1).staged(&[6], 10_000).staging(|it| it.stalled_until = never).spec(|spec| {
        spec.parts = Some(Shared::new(Parts::new(vec![jobs], None)));
        let (template, replica_key) = (spec.later_members[0].clone(), Some(REPLICA.into()));
        spec.later_members[0] =
            LaterMembers { labels: of_set, count: 3, min_created: 1, replica_key, replicas: 2, ..template };
    }));
    let create = |world: &mut World, slot: usize, rack: Option<&Text>| {
        let mut job = world.store.jobs["set"].job.clone();
        job.shapes[slot].node_selector = rack.map(|rack| selecting("rack", rack)).unwrap_or_default();
        let labels = [("job", "set".to_owned()), (REPLICA, (slot / 3).to_string())].into_iter().collect();
        let pod = PodInfo { labels, ..job.pod(slot, 0, world.now) };
        world.store.jobs.get_mut("set").unwrap().slots[slot] = Some(pod.id.uid.clone());
        world.put_pod(pod);
        world.run(3);
    };
    create(&mut world, 0, None);
    assert_eq!((world.bound("set"), world.holds()), (0, 0));
    create(&mut world, 3, None);
    assert_eq!((world.bound("set"), world.holds()), (2, 4));
    for (bound, slot) in (3..).zip([1, 4, 5, 2]) {
        let leader = &world.store.pods[&world.member("set", slot / 3 * 3)];
        let rack = world.store.nodes[leader.node.as_ref().unwrap()].labels.get("rack").cloned();
        create(&mut world, slot, rack.as_ref());
        assert_eq!((world.bound("set"), world.holds()), (bound, 6 - bound));
    }
    assert_eq!(world.nodes_of("set"), ["n1", "n2", "n3", "n4", "n5", "n6"]);
}

#[test]
fn devices_that_a_template_claims_are_kept_too() {
    let mut world = World::with_nodes(3, 0);
    world.enable_claims();
    ["n0", "n1"].iter().for_each(|node| world.publish_devices(node, "aa"));
    let job = world.each_claiming(gang("serve", 3, 0), asking(vec![request(2)])).staged(&[2], 60);
    world.start(job);
    assert_eq!(world.bound("serve"), 0);
    world.publish_devices("n2", "aa");
    world.run(3);
    let other = world.each_claiming(gang("other", 1, 0), asking(vec![request(1)]));
    world.start(other);
    assert_eq!((world.bound("serve"), world.holds(), world.bound("other")), (1, 2, 0));
    world.run(70);
    assert_eq!((world.nodes_of("serve"), world.bound("other")), (["n0", "n1", "n2"].map(String::from).to_vec(), 0));
}

#[test]
fn members_that_take_up_a_backfilled_gangs_work_again_have_had_their_own_turn() {
    let mut world = World::with_nodes(1, 2);
    world.start(gang("first", 1, 1).lasts(60));
    world.start(gang("large", 1, 2).runs(10));
    world.start(Job { withheld: 1, ..gang("sweep", 2, 1).quorum(1).lasts(20) });
    assert!(world.view("sweep").history.backfilled);
    world.run(100);
    world.store.jobs.get_mut("sweep").unwrap().job.withheld = 0;
    world.start(gang("busy", 1, 2).runs(10));
    world.create_pod("sweep", 1);
    world.run(10);
    assert_eq!((world.bound("sweep"), world.view("sweep").history.backfilled), (1, false));
}

#[test]
fn survivors_are_left_alone_when_replacements_come_only_in_part() {
    let mut world = World::with_nodes(4, 1);
    world.start(gang("spark", 4, 1).staged(&[3], 1).keeping_room(100));
    world.run(5);
    world.store.jobs.get_mut("spark").unwrap().job.replaces = false;
    world.store.jobs.get_mut("spark").unwrap().job.staging.delay = seconds(10_000);
    (1..4).for_each(|slot| world.end_pod(&world.member("spark", slot), PodPhase::Failed));
    world.create_pod("spark", 1);
    world.run(50);
    assert_eq!((world.bound("spark"), world.holds()), (2, 2));
    world.run(60);
    assert_eq!((world.bound("spark"), world.holds(), released(&world)), (2, 0, 0));
}

/// Most are staged. With `may_stall`, some run out of time.
fn submit_jobs(world: &mut World, may_stall: bool) {
    for index in 0..world.rng.random_range(2..=6) {
        let mut job = random_job(world, &format!("j{index}"));
        let (members, rng) = (job.shapes.len(), &mut world.rng);
        let is_whole = job.withheld == 0 && job.spec.as_ref().is_some_and(|spec| spec.min_member == members);
        if is_whole && members > 1 {
            let last = rng.random_range(1..members);
            let middle = rng.random_range(0..members - last);
            let sizes: Vec<usize> = [middle, last].into_iter().filter(|size| *size > 0).collect();
            let gap = TimeDelta::milliseconds(*[0, 5, 3000].choose(rng).unwrap());
            let stall = world.now + seconds(if may_stall && rng.random_bool(0.3) { STORM + 50 } else { 0 });
            job = job.staged(&sizes, *[0, 1, 20].choose(rng).unwrap()).keeping_room(rng.random_range(45..=90));
            job = job.staging(|it| (it.gap, it.stalled_until) = (gap, stall));
            if rng.random_bool(0.3) {
                // A sidecar that no template shows.
                job = job.asking(CPU, 100);
            }
        }
        let delay = TimeDelta::milliseconds(*[0, 10, rng.random_range(0..60_000)].choose(rng).unwrap());
        if may_stall && rng.random() {
            let soon = TimeDelta::milliseconds(rng.random_range(0..5000));
            world.after(delay + soon, strike);
        }
        world.after(delay, move |world| world.submit(job));
    }
}

#[test]
fn on_a_calm_cluster_no_staged_gang_runs_out_of_time() {
    for_seeds(100, |rng| {
        let mut world = random_world(rng);
        submit_jobs(&mut world, false);
        world.run(STORM);
        finish(&mut world);
        assert!(!world.has_notice("LaterMembersTimeout"), "{:?}", world.replica.notices);
    });
}

#[test]
fn staged_gangs_keep_the_promises_through_faults() {
    for_seeds(300, |rng| {
        let mut world = random_world_from(Settings { long_offer: 0, ..Settings::default() }, rng);
        let lag = *[20, 200, 2000].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05, 0.3].choose(&mut world.rng).unwrap() };
        world.scheduler.flushes = true;
        submit_jobs(&mut world, true);
        for _ in 0..world.rng.random_range(0..6) {
            let delay = TimeDelta::milliseconds(world.rng.random_range(0..STORM * 1000));
            world.after(delay, strike);
        }
        world.run(STORM);
        world.turbulence = Turbulence { lag: 20, trouble: 0.0 };
        world.run(60);
        finish(&mut world);
    });
}
