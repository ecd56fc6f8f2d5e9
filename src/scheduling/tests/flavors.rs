//! Quota on sets of nodes.

use super::build::*;
use super::world::World;
use crate::scheduling::model::{Amount, CPU, FlavorConfig, QueueConfig, Quota};
use crate::scheduling::{Estimate, Event};

/// Nodes `a100` and `h100`, each a Flavor of its own.
fn two_models(gpus: Amount) -> World {
    let mut world = World::with_nodes(0, 0);
    for model in ["a100", "h100"] {
        world.put_node(node(model, gpus).labelled("model", model));
    }
    world.put_flavors("model", &["a100", "h100"]);
    world
}

/// Each flavor with its guarantee and its limit of GPUs.
fn by_flavor(quotas: &[(&str, Option<Amount>, Option<Amount>)]) -> QueueConfig {
    let quota = |amount: Option<Amount>| amount.map(gpus).unwrap_or_default();
    let flavors = quotas.iter().map(|(name, guaranteed, limit)| {
        ((*name).into(), FlavorConfig { guaranteed: quota(*guaranteed), limit: quota(*limit) })
    });
    QueueConfig { flavors: flavors.collect(), ..QueueConfig::default() }
}

#[test]
fn quota_for_one_model_cannot_be_spent_on_another() {
    for work in [gang, pods] {
        let mut world = two_models(4);
        world.put_queue("lab", by_flavor(&[("a100", None, Some(2)), ("h100", None, Some(0))]));
        (0..3).for_each(|index| world.start(work(&format!("j{index}"), 1, 1).queue("lab")));
        assert_eq!(["j0", "j1", "j2"].map(|job| world.nodes_of(job).concat()), ["a100", "a100", ""]);
        world.delete_job("j0");
        world.run(5);
        assert_eq!(world.nodes_of("j2"), ["a100"]);
    }
}

#[test]
fn a_wait_names_the_flavor_that_could_take_the_gang_and_says_when() {
    let mut world = two_models(4);
    world.put_queue("lab", by_flavor(&[("a100", None, Some(0)), ("h100", None, Some(2))]));
    world.start(gang("first", 2, 1).queue("lab").lasts(600));
    world.start(gang("second", 2, 1).queue("lab"));
    let reason = "QuotaExceeded: asks for 2 nvidia.com/gpu; Queue lab uses 2 of its limit of 2 on Flavor h100";
    assert_eq!(world.reason("second"), reason);
    let start = world.view("second").estimate.as_ref().and_then(Estimate::time).unwrap();
    assert!((start - world.record.started["first"] - seconds(600)).abs() < seconds(5), "{start}");
}

#[test]
fn a_gang_takes_the_flavor_where_it_is_guaranteed_and_then_borrows() {
    for model in ["a100", "h100"] {
        let mut world = two_models(2);
        world.put_queue("lab", by_flavor(&[(model, Some(2), None)]));
        world.start(gang("first", 2, 1).queue("lab"));
        world.start(gang("second", 2, 1).queue("lab"));
        assert_eq!((world.nodes_of("first"), world.bound("second")), (vec![model.to_owned(); 2], 2));
    }
}

#[test]
fn members_with_gpus_do_not_mix_flavors_unless_their_own_rules_say_so() {
    let mut world = two_models(2);
    world.start(gang("wide", 3, 1));
    assert!(world.reason("wide").starts_with("NoFlavorFits: 2 of 3 members fit"), "{}", world.reason("wide"));
    world.start(gang("elastic", 3, 1).quorum(1));
    assert_eq!(world.bound("elastic"), 2);
    world.delete_job("elastic");
    world.run(3);

    // The world's own check of mixing passes over a tenant's jobs.
    let mut roles = gang("tenant-roles", 2, 1).on("model", "a100");
    roles.shapes[1].node_selector = selecting("model", "h100");
    world.start(roles);
    assert_eq!(world.nodes_of("tenant-roles"), ["a100", "h100"]);
}

#[test]
fn a_launcher_goes_where_its_queue_may_use_cpus() {
    for (closed, open) in [("a100", "h100"), ("h100", "a100")] {
        let mut world = two_models(2);
        let no_cpus = FlavorConfig { limit: Quota::from([(CPU.into(), 0)]), ..FlavorConfig::default() };
        world.put_queue("lab", QueueConfig { flavors: [(closed.into(), no_cpus)].into(), ..QueueConfig::default() });
        let mut job = gang("train", 3, 1).queue("lab");
        job.shapes[0] = shape(0);
        world.start(job);
        assert_eq!(world.nodes_of("train"), [open; 3]);
    }
}

#[test]
fn lending_and_reclaim_work_within_a_flavor_through_the_tree() {
    let mut world = two_models(2);
    world.put_queue("org", QueueConfig::default());
    world.put_queue("red", QueueConfig { parent: Some("org".into()), ..by_flavor(&[("a100", Some(2), None)]) });
    world.put_queue("blue", by_flavor(&[("h100", Some(2), None)]));
    let org = world.core().ledger().queues().get("org").unwrap();
    assert_eq!((&org.guaranteed, &org.guaranteed_by_flavor["a100"]), (&gpus(2), &gpus(2)));

    world.start(gang("own", 2, 1).queue("blue"));
    world.start(gang("borrowed", 2, 1).queue("blue"));
    world.start(gang("elsewhere", 2, 1).queue("red").on("model", "h100"));
    assert_eq!(world.record.removed.len(), 0);
    world.start(gang("owed", 2, 1).queue("red"));
    world.run(10);
    assert_eq!(["own", "borrowed", "owed"].map(|job| world.nodes_of(job).concat()), ["h100h100", "", "a100a100"]);
}

#[test]
fn freed_quota_on_a_flavor_collects_for_the_first_blocked_gang() {
    let mut world = two_models(8);
    world.put_queue("lab", by_flavor(&[("a100", None, Some(4)), ("h100", None, Some(0))]));
    for index in 0..20 {
        if index == 6 {
            world.submit(gang("big", 4, 1).queue("lab"));
        }
        world.submit(gang(&format!("small{index}"), 1, 1).queue("lab").runs(30));
        world.run(8);
        assert!(index < 10 || world.bound("big") == 4, "still waiting at {index}");
    }
}

#[test]
fn use_follows_the_flavors_as_they_come_overlap_and_go() {
    let mut world = two_models(2);
    world.start(gang("train", 2, 1).on("model", "a100"));
    let used = |world: &World| {
        let queue = world.core().ledger().queues().get("default").unwrap();
        queue.used_by_flavor.iter().map(|(name, used)| format!("{name} {}", used.get(GPU))).collect::<Vec<_>>()
    };
    world.put_policy(Event::Flavor("spot".into(), Some(selecting(HOST, "a100"))));
    assert_eq!(used(&world), ["a100 2", "spot 2"]);
    world.put_policy(Event::Flavor("a100".into(), None));
    assert_eq!((used(&world), world.used("default")), (vec!["spot 2".to_owned()], 2));
}
