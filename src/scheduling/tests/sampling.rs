//! A kube-scheduler that offers a sample of the nodes: plans stand, and nothing sleeps.

use super::build::*;
use super::fast_path::{start_on_backlog, with_volumes, world_with};
use super::world::World;
use crate::scheduling::{Event, Settings};

const NODES: usize = 20;
const SAMPLE: usize = 2;

/// The first sample is `n0` and `n1`, and `n9` is in the last.
fn sampled(settings: Settings) -> World {
    let mut world = world_with(Settings { smallest_sample: SAMPLE, ..settings }, NODES, 8);
    world.scheduler.sample = Some(SAMPLE);
    world.scheduler.eager = true;
    world
}

fn both_ways() -> [Settings; 2] {
    [true, false].map(|direct_binding| Settings { direct_binding, ..Settings::default() })
}

/// Makes `n9` the one best fit.
fn shrink_last_node(world: &mut World, gpus: i128) {
    world.put_node(node("n9", gpus));
    world.run(1);
}

#[test]
fn members_get_the_best_fit_though_no_early_sample_has_it() {
    for settings in both_ways() {
        for job in [gang("job", 1, 1), gang("job", 4, 1), with_volumes(4)] {
            let (mut world, members) = (sampled(settings.clone()), job.shapes.len());
            shrink_last_node(&mut world, 4);
            world.submit(job);
            world.run(1);
            assert_eq!(world.nodes_of("job"), vec!["n9"; members]);
        }
    }
}

#[test]
fn a_preferred_topology_stands() {
    for settings in both_ways() {
        let mut world = sampled(settings);
        for index in 0..NODES {
            let rack = if index == 7 || index == 9 { 7 } else { index };
            world.put_node(node(&format!("n{index}"), 8).labelled("rack", &rack.to_string()));
        }
        world.start(gang("job", 2, 8).preferring(&["rack"]));
        assert_eq!(world.nodes_of("job"), ["n7", "n9"]);
    }
}

#[test]
fn an_equal_node_of_the_sample_is_taken_at_once() {
    let mut world = sampled(Settings::default());
    for name in ["first", "second", "third"] {
        world.start(gang(name, 8, 1));
        assert!(world.pods_of(name).all(|pod| pod.nominated.is_none()));
        let nodes = world.nodes_of(name);
        assert!(nodes.len() == 8 && nodes.iter().all(|node| *node == nodes[0]), "{nodes:?}");
    }
}

#[test]
fn samples_add_up_to_prove_a_large_gang() {
    let mut world = sampled(Settings::default());
    start_on_backlog(&mut world, gang("job", 8 * NODES, 1));
    world.run(3);
    assert_eq!(world.bound("job"), 8 * NODES);
    assert!(world.scheduler.bind_calls <= 2 * NODES / SAMPLE, "{} bind calls", world.scheduler.bind_calls);
}

#[test]
fn each_sample_starts_the_gangs_on_its_nodes_whichever_member_brings_it() {
    let mut world = sampled(Settings::default());
    world.scheduler.time_per_pod = seconds(1000);
    world.start(pods("last-to-be-tried", 1, 0));
    (0..NODES).for_each(|index| world.submit(gang(&format!("j{index}"), 1, 8)));
    world.run(1);
    let (member, names) = (world.pods_of("j0").next().unwrap().clone(), world.store.nodes.keys().cloned());
    let names: Vec<_> = names.collect();
    for sample in names.chunks(SAMPLE) {
        world.ask_core(|core, now| core.filter(&member, &[&sample[0], &sample[1]], now));
        world.run_until(seconds(1) / 50, |_| false);
    }
    assert!((0..NODES).all(|index| world.bound(&format!("j{index}")) == 1));
}

#[test]
fn a_member_takes_another_node_when_its_own_is_refused_or_cannot_be_nominated() {
    for nominations in [true, false] {
        let mut world = sampled(Settings { nominations, ..Settings::default() });
        shrink_last_node(&mut world, 4);
        world.scheduler.vetoed = vec!["n9".into()];
        world.submit(with_volumes(4));
        world.run(1);
        assert!(world.bound("job") == 4 && !world.nodes_of("job").contains(&"n9".to_owned()));
    }
}

#[test]
fn a_gang_is_planned_again_when_its_node_is_refused_and_the_sample_is_outside_its_domain() {
    let mut world = sampled(Settings::default());
    for (name, gpus) in [("n8", 8), ("n9", 4)] {
        world.put_node(node(name, gpus).labelled("rack", "only"));
    }
    world.scheduler.vetoed = vec!["n9".into()];
    world.start(with_volumes(1).within("rack"));
    assert_eq!(world.nodes_of("job"), ["n8"]);
}

#[test]
fn a_pod_whose_sample_is_all_held_is_brought_again_until_it_meets_the_free_node() {
    let mut world = sampled(Settings::default());
    world.scheduler.eager = false;
    // Nothing but a wake retries a pod now, and the gang's members stay away.
    world.scheduler.vetoed = (0..NODES).map(|index| format!("n{index}").into()).collect();
    world.start(gang("held", NODES - 1, 8).shaped(|shape| shape.unmodelled = Some("volumes".into())));
    assert_eq!(world.holds(), NODES - 1);
    world.submit(pods("lone", 1, 8));
    world.run(15);
    assert_eq!((world.bound("lone"), world.holds()), (1, NODES - 1));
    assert!(world.scheduler.filter_calls > 1);
}

#[test]
fn a_pod_that_awaited_another_sample_may_evict_once_the_free_node_is_gone() {
    let mut world = sampled(Settings::default());
    world.scheduler.vetoed = (0..NODES).map(|index| format!("n{index}").into()).collect();
    world.start(gang("held", NODES - 2, 8).shaped(|shape| shape.unmodelled = Some("volumes".into())));
    world.start(pods("victim", 1, 8));
    let (victim, urgent) =
        (world.pods_of("victim").next().unwrap().clone(), pods("urgent", 1, 8).priority(1).pod(0, 0, world.now));
    let (node, held) = (victim.node.clone().unwrap(), world.core().ledger().nodes().filter(|it| !it.1.held.is_empty()));
    let held: Vec<String> = held.take(SAMPLE).map(|it| it.1.name.to_string()).collect();
    let free = world.core().ledger().nodes().find(|it| it.1.room_for(&urgent.shape) > 0).unwrap().1.name.clone();
    let victims = [victim.id.uid];
    let may_evict = world.ask_core(|core, now| {
        core.filter(&urgent, &[&held[0], &held[1]], now);
        let before = core.may_preempt(&urgent, &node, &victims, now);
        core.handle([Event::Node(free, None)], now);
        [before, core.may_preempt(&urgent, &node, &victims, now)]
    });
    assert_eq!(may_evict, Some([false, true]));
}
