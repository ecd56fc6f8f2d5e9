//! The numbers that a gang without room is told.

use super::build::*;
use super::preferences::world_of;
use super::world::World;
use crate::scheduling::model::*;

#[test]
fn what_is_short_is_summed_over_the_members_of_every_shape() {
    let mut job = gang("job", 4, 8);
    job.shapes[0].requests.add_one(&CPU.into(), 1000);
    job.shapes[3] = shape(2);
    let needs_master = |spec: &mut GangSpec| spec.min_roles = [("master".into(), 1)].into();
    for (job, words) in [
        (job.clone(), "0 of 4 members fit; short 26"),
        (job.clone().quorum(2), "0 of 2 members fit; short 10"),
        (job.quorum(1).spec(needs_master), "0 of 1 members fit; short 8"),
    ] {
        let mut world = World::with_nodes(4, 8);
        world.start(gang("full", 4, 8));
        world.start(job);
        assert_eq!(world.reason("job"), format!("InsufficientResources: {words} nvidia.com/gpu"));
    }
}

#[test]
fn a_member_that_no_node_could_hold_is_named_as_the_cause() {
    let mut greedy_master = gang("job", 2, 8);
    greedy_master.shapes[0] = gang("job", 1, 0).asking(CPU, 99_000).shapes.remove(0);
    for (job, words) in [
        (gang("job", 2, 16), "any node: it asks for 16 nvidia.com/gpu, and the largest has 8"),
        (greedy_master, "any node: it asks for 100 cpu, and the largest has 32"),
        (gang("job", 1, 8).asking(CPU, 19_000), "any node: none has enough of every resource that it asks for"),
        (
            gang("job", 2, 8).on(HOST, "n1"),
            "any node that it may use: it asks for 8 nvidia.com/gpu, and the largest has 1",
        ),
    ] {
        let mut world = world_of([node("n0", 8), node("n1", 1).with(CPU, 16_000)]);
        world.start(gang("busy", 1, 8));
        world.start(job);
        let reason = world.reason("job");
        assert!(reason.contains(&format!("members fit; one member is larger than {words}")), "{reason}");
    }
}

#[test]
fn a_gang_that_lost_a_member_is_told_how_many_are_bound() {
    let mut world = World::with_nodes(16, 1);
    world.start(gang("job", 16, 1));
    world.lose_node("n3");
    world.run(60);
    let words = "15 of 16 members are bound, and 0 of 1 more fit; short 1 nvidia.com/gpu";
    assert_eq!(world.reason("job"), format!("InsufficientResources: {words}"));
}
