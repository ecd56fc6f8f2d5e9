//! Guarantees resource by resource, and the choice among equal victims.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::build::*;
use super::for_seeds;
use super::world::World;
use crate::scheduling::Settings;
use crate::scheduling::model::{Amount, CPU, FlavorConfig, QueueConfig, Quota, Resources, Text};

const MIG: &str = "nvidia.com/mig-1g.10gb";

fn red_and_blue(world: &mut World, guaranteed: &[(&str, Amount)]) {
    let guaranteed: Quota = guaranteed.iter().map(|(name, amount)| ((*name).into(), *amount)).collect();
    for name in ["red", "blue"] {
        world.put_queue(name, QueueConfig { guaranteed: guaranteed.clone(), ..QueueConfig::default() });
    }
}

#[test]
fn borrowing_a_cpu_neither_forfeits_nor_exposes_the_guaranteed_gpus() {
    let mut world = World::with_nodes(1, 4);
    red_and_blue(&mut world, &[(CPU, 4000), (GPU, 2)]);
    world.start(gang("prepare", 1, 0).asking(CPU, 4000).queue("red"));
    world.start(gang("own", 2, 1).queue("blue"));
    world.start(gang("borrowed", 2, 1).queue("blue"));
    world.start(gang("train", 2, 1).queue("red"));
    world.run(10);
    assert_eq!(["prepare", "own", "borrowed", "train"].map(|job| world.bound(job)), [1, 2, 0, 2]);

    world.start(gang("urgent", 4, 1).queue("blue").priority(9));
    world.run(10);
    assert_eq!((world.bound("train"), world.bound("urgent")), (2, 0));
}

#[test]
fn work_that_no_guarantee_covers_is_not_shielded() {
    let mut world = World::with_nodes(1, 4);
    red_and_blue(&mut world, &[(GPU, 2)]);
    world.start(gang("covered", 1, 2).queue("blue"));
    world.start(gang("cpus", 15, 0).queue("blue"));
    world.start(gang("train", 2, 1).queue("red"));
    world.run(10);
    assert_eq!(["covered", "cpus", "train"].map(|job| world.bound(job)), [1, 0, 2]);
}

#[test]
fn a_guarantee_of_gpus_is_none_of_mig_slices() {
    for (guaranteed, evicted) in [(&[(CPU, 8000), (GPU, 2)][..], 0), (&[(CPU, 8000), (GPU, 2), (MIG, 1)], 1)] {
        let mut world = World::with_nodes(0, 0);
        world.put_node(node("n0", 4).with(MIG, 2));
        red_and_blue(&mut world, guaranteed);
        world.start(gang("slices", 2, 0).quorum(1).asking(MIG, 1).queue("blue"));
        world.start(gang("slice", 1, 0).asking(MIG, 1).queue("red"));
        world.run(10);
        assert_eq!((world.record.removed.len(), world.bound("slice")), (evicted, evicted));
    }
}

#[test]
fn among_equal_victims_the_one_that_loses_least_work_goes() {
    for (gap, young_node, old_node) in [(5, "n0", "n1"), (5, "n1", "n0"), (7200, "n0", "n1"), (7200, "n1", "n0")] {
        let mut world = World::with_nodes(2, 2);
        world.start(gang("old", 2, 1).on(HOST, old_node));
        world.run(gap);
        world.start(gang("young", 2, 1).on(HOST, young_node));
        world.start(gang("urgent", 2, 1).priority(5));
        world.run(10);
        assert_eq!((world.bound("old"), world.bound("young")), (2, 0));
    }
}

/// Two flavors of one node each, whose GPUs and CPUs are all guaranteed to three queues, and work that never ends.
#[test]
fn each_queue_gets_its_guarantee_keeps_it_and_evictions_stop() {
    const QUEUES: [&str; 3] = ["a", "b", "c"];
    const MODELS: [&str; 2] = ["x", "y"];
    for_seeds(150, |rng| {
        let mut world = World::new(Settings::default(), rng);
        MODELS.iter().for_each(|model| world.put_node(node(model, 6).labelled("model", model)));
        world.put_flavors("model", &MODELS);
        world.put_queue("org", QueueConfig::default());
        let (has_cpus, has_tree) = (world.rng.random_bool(0.6), world.rng.random_bool(0.3));
        for (index, name) in QUEUES.into_iter().enumerate() {
            let flavors = MODELS.iter().enumerate().map(|(model, flavor)| {
                let mut guaranteed = gpus(((index + model) % 3 + 1) as Amount);
                guaranteed.extend(has_cpus.then(|| (CPU.into(), 5000)));
                let limit = if world.rng.random_bool(0.3) { gpus(4) } else { Quota::new() };
                ((*flavor).into(), FlavorConfig { guaranteed, limit })
            });
            let (flavors, parent) = (flavors.collect(), (has_tree && index < 2).then(|| "org".into()));
            world.put_queue(name, QueueConfig { flavors, parent, ..QueueConfig::default() });
        }
        let mut jobs = Vec::new();
        for index in 0..world.rng.random_range(4..=12) {
            let rng = &mut world.rng;
            let (name, size) = (format!("j{index}"), rng.random_range(1..=3));
            let job = match rng.random_range(0..4) {
                0 => pods(&name, size, 1),
                1 => gang(&name, 2 * size, 1).quorum(1),
                2 => gang(&name, size, 0).asking(CPU, 2000),
                _ => gang(&name, size, 1),
            };
            let (queue, model) = (*QUEUES.choose(rng).unwrap(), *MODELS.choose(rng).unwrap());
            let job = job
                .queue(queue)
                .on("model", model)
                .asking(CPU, if has_cpus { rng.random_range(0..=1) * 1000 } else { 0 });
            jobs.push((job.clone(), queue, model));
            world.submit(job);
            let pause = *[0, 3].choose(&mut world.rng).unwrap();
            world.run(pause);
        }
        world.run(120);
        let evictions = world.record.removed.len();
        world.run(300);
        assert_eq!(world.record.removed.len(), evictions, "evictions go on");

        for (job, queue, model) in &jobs {
            let guaranteed = &world.store.queues()[*queue].flavors[*model].guaranteed;
            let total = |count: &dyn Fn(&Job) -> usize| {
                let mut total = Resources::default();
                let peers = jobs.iter().filter(|other| (other.1, other.2) == (*queue, *model));
                peers.for_each(|(other, ..)| total.add(&other.shapes[0].requests, count(other) as Amount));
                total
            };
            let asks = |name: &&Text| job.shapes[0].requests.get(name) > 0;
            let is_within = |total: &Resources| {
                let mut named = guaranteed.keys().filter(asks).peekable();
                named.peek().is_some() && named.all(|name| total.get(name) <= guaranteed[name])
            };
            let (bound, quorum) = (world.bound(&job.name), job.spec.as_ref().map_or(1, |spec| spec.min_member));
            let mut with_more = total(&|other| world.bound(&other.name));
            with_more.add(&job.shapes[0].requests, quorum.saturating_sub(bound).max(1) as Amount);
            // Like work of its own queue that came earlier goes first.
            let is_alike = |other: &Job| other.shapes[0].requests.get(GPU) == job.shapes[0].requests.get(GPU);
            let mut peers =
                jobs.iter().filter(|other| (other.1, other.2) == (*queue, *model) && other.0.name != job.name);
            let position = |job: &Job| {
                let views = world.core().views();
                let stand_ins = world.pods_of(&job.name).filter_map(|pod| views.stand_in_of(&pod.id.uid));
                let line = views.overview().line;
                stand_ins.chain([key(&job.name)]).filter_map(|key| line.iter().position(|it| *it == key)).min()
            };
            let is_behind = peers
                .any(|(other, ..)| is_alike(other) && position(other).is_some() && position(other) < position(job));
            assert!(
                bound == job.shapes.len() || is_behind || !is_within(&with_more),
                "{} waits within its guarantee",
                job.name
            );
            let was_evicted = world.record.removed.contains(&job.name);
            assert!(
                !was_evicted || !is_within(&total(&|other| other.shapes.len())),
                "{} was evicted within it",
                job.name
            );
        }
    });
}
