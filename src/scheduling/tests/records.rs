//! What the record of a run says. That each run has exactly one is checked in every world.

use super::build::*;
use super::world::World;
use crate::scheduling::model::{PodPhase, RunRecord};

fn records(world: &mut World, job: &str) -> Vec<RunRecord> {
    world.run(5);
    world.runs.records.values().filter(|run| *run.id.gang.name == *job).cloned().collect()
}

fn outcomes(world: &mut World, job: &str) -> Vec<&'static str> {
    records(world, job).into_iter().map(|run| run.fate.unwrap().outcome).collect()
}

#[test]
fn a_record_has_the_likeness_that_the_gang_had_while_it_ran() {
    let mut world = World::with_nodes(2, 2);
    world.start(gang("train-7", 2, 2).runs(60));
    world.run(65);
    let [run] = &records(&mut world, "train-7")[..] else { panic!("{:?}", world.runs.records) };
    assert_eq!((&*run.likeness.stem, run.likeness.quorum, run.likeness.largest.get(GPU)), ("train", 2, 2));
    assert_eq!((run.members, run.resources.get(GPU), run.nodes.len()), (2, 4, 2));
    assert_eq!((run.ended.unwrap() - run.id.started).num_seconds(), 60);
}

#[test]
fn a_member_that_was_replaced_does_not_decide_the_outcome() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("mended", 2, 1).runs(60));
    world.end_pod(&world.member("mended", 0), PodPhase::Failed);
    world.run(70);
    assert_eq!(outcomes(&mut world, "mended"), ["Succeeded"]);
}

#[test]
fn a_failure_decides_it_when_the_rest_are_deleted_after_it() {
    let mut world = World::with_nodes(1, 4);
    world.start(Job { replaces: false, ..gang("broken", 3, 1) });
    world.end_pod(&world.member("broken", 0), PodPhase::Failed);
    world.run(2);
    world.delete_job("broken");
    assert_eq!(outcomes(&mut world, "broken"), ["Failed"]);
}

#[test]
fn the_eviction_of_an_extra_member_is_not_that_of_the_run() {
    let mut world = World::with_nodes(1, 3);
    world.start(Job { replaces: false, ..gang("elastic", 3, 1).quorum(2) });
    world.start(gang("urgent", 1, 1).priority(1));
    world.run(10);
    assert_eq!(world.bound("elastic"), 2);
    world.delete_job("elastic");
    assert_eq!(outcomes(&mut world, "elastic"), ["Deleted"]);
}

#[test]
fn members_that_bind_after_all_others_have_ended_make_a_run_of_their_own() {
    let mut world = World::with_nodes(1, 4);
    world.start(Job { withheld: 2, ..gang("waves", 4, 1).quorum(2).runs(10) });
    world.run(30);
    (2..4).for_each(|slot| world.create_pod("waves", slot));
    world.run(30);
    let runs = records(&mut world, "waves");
    let figures = |run: &RunRecord| (run.members, (run.ended.unwrap() - run.id.started).num_seconds());
    assert_eq!(runs.iter().map(figures).collect::<Vec<_>>(), [(2, 10); 2]);
}

#[test]
fn a_run_whose_pods_went_while_nobody_watched_ends_when_it_was_last_seen() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("unseen", 2, 1));
    world.run(600);
    let crashed = world.now;
    world.crash_muster(seconds(100));
    world.delete_job("unseen");
    world.run(100);
    let [run] = &records(&mut world, "unseen")[..] else { panic!("{:?}", world.runs.records) };
    assert_eq!((run.ended, run.is_end_estimated, run.members), (Some(crashed), true, 2));
}

#[test]
fn survivors_that_are_released_make_the_run_released() {
    let mut world = World::with_nodes(1, 4);
    world.start(Job { replaces: false, ..gang("brittle", 3, 1).spec(|spec| spec.release_when_broken = true) });
    world.end_pod(&world.member("brittle", 0), PodPhase::Failed);
    world.run(40);
    assert_eq!(outcomes(&mut world, "brittle"), ["Released"]);
}

#[test]
fn each_member_is_charged_for_its_own_time_also_across_a_crash() {
    for crashes in [false, true] {
        let mut world = World::with_nodes(1, 4);
        world.start(Job { replaces: false, withheld: 1, ..gang("uneven", 4, 1).quorum(1) });
        world.run(360);
        (0..2).for_each(|slot| world.end_pod(&world.member("uneven", slot), PodPhase::Succeeded));
        world.run(360);
        if crashes {
            world.crash_muster(seconds(100));
        }
        world.run(360);
        world.create_pod("uneven", 3);
        world.run(720);
        world.delete_job("uneven");
        let [run] = &records(&mut world, "uneven")[..] else { panic!("{:?}", world.runs.records) };
        let expected = 0.1 + 0.1 + 0.5 + 0.2;
        assert!((run.usage.hours[GPU] - expected).abs() < 0.01, "{:?}", run.usage);
    }
}
