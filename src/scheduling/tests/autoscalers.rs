//! Who may have nodes bought, the life of a request, and the room that is held as its nodes join.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::build::*;
use super::faults::{STORM, finish, random_world_from, strike, submit_jobs};
use super::for_seeds;
use super::world::{Turbulence, World};
use crate::api::autoscalers::{GKE_QUEUED, GKE_QUEUED_TAINT};
use crate::scheduling::model::{FlavorConfig, NodeInfo, QueueConfig, RequestState, Shape, Shared, Toleration};
use crate::scheduling::{AutoscalerSettings, Settings};

fn with_class() -> Settings {
    let autoscalers = AutoscalerSettings { class: Some("class".into()), hides_pods: false, marks: true };
    Settings { autoscalers, ..Settings::default() }
}

/// It has no nodes.
fn provisioning() -> World {
    let mut world = World::new(with_class(), SmallRng::seed_from_u64(0));
    world.serve_requests();
    world
}

/// How many members each job's request is for.
fn asked<const N: usize>(world: &World, jobs: [&str; N]) -> [usize; N] {
    jobs.map(|job| world.request_of(job).map_or(0, |it| it.pod_sets.iter().map(|set| set.count).sum()))
}

fn answer(world: &mut World, job: &str, state: RequestState) {
    let name = world.request_of(job).expect("it has asked").name.clone();
    world.answer(&name, state);
    world.run(1);
}

fn fail(world: &mut World, job: &str) {
    answer(world, job, RequestState::Ended { at: world.now, how: "failed".into() });
}

fn kept(world: &World) -> Vec<String> {
    world.core().views().kept_nodes().into_iter().map(|(node, gang)| format!("{node}={}", gang.name)).collect()
}

#[test]
fn a_gang_asks_for_its_quorum_with_its_roles_and_again_only_when_that_changes() {
    let mut world = provisioning();
    let mut job = gang("train", 5, 2).quorum(3).spec(|spec| spec.min_roles = vec![("worker".into(), 3)]);
    job.shapes[0] = shape(0);
    world.start(job);
    let first = world.request_of("train").unwrap().clone();
    let sets: Vec<_> = first.pod_sets.iter().map(|set| (set.count, set.sample.shape.requests.get(GPU))).collect();
    assert_eq!(sets, [(3, 2)]);
    let reason = format!("Provisioning: ProvisioningRequest {} asks for nodes for 3 members; 0 of 3", first.name);
    assert!(world.reason("train").starts_with(&reason), "{}", world.reason("train"));

    world.crash_muster(seconds(5));
    world.run(10);
    world.delete_pod(&world.member("train", 1));
    world.run(10);
    assert_eq!(world.request_of("train").unwrap().name, first.name);
    world.edit_spec("train", |spec| spec.min_member = 4);
    world.run(5);
    assert_eq!(asked(&world, ["train"]), [4]);
    world.delete_job("train");
    world.run(3);
    assert_eq!(asked(&world, ["train"]), [0]);
}

#[test]
fn gangs_together_buy_no_more_than_their_quota_and_one_that_fails_gives_way() {
    let mut world = provisioning();
    world.put_queue("team", QueueConfig { limit: gpus(6), ..QueueConfig::default() });
    let jobs = ["first", "second", "small", "huge"];
    for (name, members) in jobs.into_iter().zip([4, 4, 2, 7]) {
        world.start(gang(name, members, 1).queue("team"));
    }
    assert_eq!(asked(&world, jobs), [4, 0, 2, 0]);
    let reason = "QuotaExceeded: asks for 4 nvidia.com/gpu; Queue team uses 6 of its limit of 6, counting the gangs";
    assert!(world.reason("second").starts_with(reason), "{}", world.reason("second"));
    world.crash_muster(seconds(5));
    world.run(10);
    assert_eq!(asked(&world, jobs), [4, 0, 2, 0]);

    fail(&mut world, "first");
    world.run(60);
    assert_eq!(world.request_of("first").unwrap().terms.attempt, 1, "it has no quota to ask again with");
    assert_eq!(asked(&world, ["second"]), [4]);
    // Nobody can get what the second asks for.
    answer(&mut world, "second", RequestState::Pending { note: None, is_not_found: true });
    world.run(16 * 60);
    assert_eq!((world.request_of("first").unwrap().terms.attempt, asked(&world, ["second"])), (2, [0]));

    world.put_queue("team", QueueConfig { limit: gpus(3), ..QueueConfig::default() });
    world.run(5);
    assert_eq!(asked(&world, jobs), [0, 0, 2, 0]);
}

#[test]
fn the_wait_after_each_ending_doubles_also_across_a_restart() {
    let mut world = provisioning();
    world.start(gang("train", 2, 1));
    for (attempt, wait) in [(1, 10), (2, 20), (3, 40)] {
        fail(&mut world, "train");
        world.crash_muster(seconds(1));
        world.run(wait - 4);
        assert_eq!(world.request_of("train").unwrap().terms.attempt, attempt);
        assert!(world.reason("train").starts_with("ProvisioningFailed"), "{}", world.reason("train"));
        world.run(7);
        assert_eq!(world.request_of("train").unwrap().terms.attempt, attempt + 1);
    }
}

#[test]
fn new_nodes_are_held_for_the_gang_that_asked_until_it_starts_or_its_request_ends() {
    for arrives in [true, false] {
        let mut world = provisioning();
        world.start(gang("train", 2, 4));
        let now = world.now;
        answer(&mut world, "train", RequestState::Provisioned(now));
        world.put_node(node("new0", 4));
        world.start(gang("small", 1, 1));
        world.start(pods("notebook", 1, 1));
        assert_eq!((world.bound("small") + world.bound("notebook"), kept(&world)), (0, vec!["new0=train".to_owned()]));
        assert_eq!(asked(&world, ["small"]), [0], "{}", world.reason("small"));
        match arrives {
            true => world.put_node(node("new1", 4)),
            // Its autoscaler never says that it has expired.
            false => world.run(20 * 60),
        }
        world.run(5);
        assert_eq!([world.bound("train"), world.bound("small")], if arrives { [2, 0] } else { [0, 1] });
        assert_eq!((asked(&world, ["train"]), world.holds()), (if arrives { [0] } else { [2] }, 0));
    }
}

#[test]
fn a_gang_behind_another_buys_nothing_and_the_reserved_nodes_are_kept() {
    let mut world = provisioning();
    (0..2).for_each(|index| world.put_node(node(&format!("n{index}"), 2)));
    world.start(gang("running", 1, 2));
    world.start(gang("first", 2, 2));
    world.start(gang("second", 2, 2));
    assert_eq!(asked(&world, ["first", "second"]), [2, 0]);
    assert!(world.reason("second").starts_with("Queued"), "{}", world.reason("second"));
    assert_eq!(kept(&world), ["n0=first", "n1=first"]);
    world.delete_job("running");
    world.run(10);
    assert_eq!((world.bound("first"), asked(&world, ["first", "second"])), (2, [0, 2]));
}

#[test]
fn a_request_goes_to_a_flavor_that_has_quota_also_where_that_has_no_nodes() {
    let mut world = provisioning();
    world.put_flavors("model", &["a100", "h100"]);
    let limit = |name: &str, count| (name.into(), FlavorConfig { limit: gpus(count), ..FlavorConfig::default() });
    world.put_queue(
        "team",
        QueueConfig { flavors: [limit("a100", 2), limit("h100", 4)].into(), ..QueueConfig::default() },
    );
    world.start(gang("selective", 3, 1).queue("team").on("model", "a100"));
    for (name, members) in [("large", 4), ("small", 2), ("third", 1)] {
        world.start(gang(name, members, 1).queue("team"));
    }
    let model = |job| Some(world.request_of(job)?.pod_sets[0].node_labels[0].1.to_string());
    assert_eq!(
        ["selective", "large", "small", "third"].map(model),
        [None, Some("h100".into()), Some("a100".into()), None]
    );
}

#[test]
fn members_that_come_later_tolerate_the_nodes_of_gkes_class() {
    let mut settings = with_class();
    settings.autoscalers.class = Some(GKE_QUEUED.into());
    let taints = Vec::from_iter(settings.autoscalers.class_taint());
    let mut world = World::new(settings, SmallRng::seed_from_u64(0));
    world.serve_requests();
    world.start(gang("train", 3, 1).staged(&[2], 60));
    let provisioned = RequestState::Provisioned(world.now);
    answer(&mut world, "train", provisioned);
    world.put_node(NodeInfo { taints, ..node("new", 3) });
    for (time, bound) in [(10, 1), (70, 3)] {
        for _ in 0..time {
            let edits = world.core().views().edits_of_waiting_pods();
            for edit in edits.iter().filter(|edit| edit.needs_toleration) {
                let tolerations = vec![Toleration { key: Some(GKE_QUEUED_TAINT.into()), ..Toleration::default() }];
                world.edit_pod(&edit.pod.uid, |pod| pod.shape = Shared::new(Shape { tolerations, ..shape(1) }));
            }
            world.run(1);
        }
        assert_eq!(world.bound("train"), bound, "{}", world.reason("train"));
    }
}

#[test]
fn a_gang_that_only_a_cap_or_a_part_stops_asks_for_nothing_and_holds_nothing() {
    let in_rack = |name: &str| node(name, 1).labelled("rack", name);
    let pair = || gang("train", 2, 1);
    for job in [pair().capped("rack", 1), pair().in_replicas(2, |part| part.required.push("rack".into()))] {
        let mut world = provisioning();
        ["a", "b"].into_iter().for_each(|name| world.put_node(in_rack(name)));
        world.start(job.clone());
        assert_eq!(asked(&world, ["train"]), [0], "{}", world.reason("train"));

        let mut world = provisioning();
        world.start(job);
        let provisioned = RequestState::Provisioned(world.now);
        answer(&mut world, "train", provisioned);
        for (name, holds) in [("a", 1), ("b", 0)] {
            world.put_node(in_rack(name));
            world.run(5);
            assert_eq!(world.holds(), holds, "{}", world.reason("train"));
        }
        assert!(world.reason("train").starts_with("NoDomainFits"), "{}", world.reason("train"));
    }
}

#[test]
fn members_of_too_many_kinds_are_one_set_that_shares_no_affinity() {
    let mut world = provisioning();
    let mut job = gang("train", 33, 1);
    for (index, shape) in job.shapes.iter_mut().enumerate() {
        shape.anti_affinity.push(term(&format!("other{index}"), HOST));
    }
    world.start(job);
    let sets = world.request_of("train").unwrap().pod_sets.iter().map(|set| (set.count, set.shares_affinity));
    assert_eq!(Vec::from_iter(sets), [(33, false)]);
}

#[test]
fn roles_are_sets_of_their_own_only_where_there_are_rules_between_pods() {
    let apart = gang("train", 3, 1).shaped(|shape| shape.anti_affinity.push(term("train", HOST)));
    for (job, sets) in [(gang("train", 3, 1), 1), (apart, 2)] {
        let mut world = provisioning();
        world.start(job);
        assert_eq!((world.request_of("train").unwrap().pod_sets.len(), asked(&world, ["train"])), (sets, [3]));
    }
}

#[test]
fn the_promises_hold_while_nodes_are_requested() {
    for_seeds(150, |rng| {
        let mut world = random_world_from(with_class(), rng);
        let lag = *[20, 200].choose(&mut world.rng).unwrap();
        world.turbulence = Turbulence { lag, trouble: *[0.0, 0.05].choose(&mut world.rng).unwrap() };
        (world.scheduler.flushes, world.autoscaler.is_answering) = (true, true);
        world.serve_requests();
        submit_jobs(&mut world);
        for _ in 0..world.rng.random_range(0..4) {
            let delay = seconds(world.rng.random_range(0..STORM));
            world.after(delay, strike);
        }
        world.run(STORM);
        (world.turbulence, world.autoscaler.is_answering) = (Turbulence { lag: 20, trouble: 0.0 }, false);
        world.run(120);
        for job in world.store.jobs.keys().filter(|job| world.request_of(job).is_some()) {
            assert!(world.view(job).reason.is_some(), "{job} has a request and waits for nothing");
        }
        finish(&mut world);
        assert_eq!(world.autoscaler.requests.len(), 0, "requests are left behind");
    });
}
