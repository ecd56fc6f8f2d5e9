//! All or nothing: starting, changing and losing members, and commits that are cut short.

use chrono::TimeDelta;

use super::build::*;
use super::world::{Feed, World};
use crate::scheduling::model::{CORDON, Phase, PodPhase};

fn slow(job: Job) -> Job {
    job.shaped(|shape| shape.unmodelled = Some("volumes".into()))
}

/// Runs until the gang has its holds, and no further.
fn until_held(world: &mut World, job: Job) -> Vec<String> {
    world.submit(job);
    assert!(world.run_until(seconds(1), |world| world.holds() > 0));
    let ledger = world.core().ledger();
    ledger.allocations().filter(|it| it.is_gang_hold()).map(|it| ledger.node(it.node).name.to_string()).collect()
}

#[test]
fn a_gang_that_cannot_fit_holds_nothing_and_blocks_nobody() {
    let mut world = World::with_nodes(1, 3);
    world.start(gang("big", 4, 1));
    assert_eq!(world.reason("big"), "InsufficientResources: 3 of 4 members fit; short 1 nvidia.com/gpu");
    world.start(gang("small", 2, 1));
    assert_eq!((world.bound("big"), world.bound("small"), world.holds()), (0, 2, 0));
}

#[test]
fn an_incomplete_gang_holds_nothing_and_starts_when_its_last_pod_comes() {
    let mut world = World::with_nodes(1, 4);
    world.start(Job { withheld: 1, ..gang("late", 3, 1) });
    assert_eq!(world.reason("late"), "WaitingForMembers: 2 of 3 members exist");
    world.start(gang("other", 4, 1).runs(10));
    assert_eq!(world.bound("other"), 4);
    world.run(100);
    world.store.jobs.get_mut("late").unwrap().job.withheld = 0;
    world.create_pod("late", 2);
    world.run(2);
    assert_eq!(world.bound("late"), 3);
}

#[test]
fn a_hold_lasts_until_a_slow_watch_shows_the_pod_and_is_counted_once() {
    let mut world = World::with_nodes(2, 2);
    world.store.watches[Feed::Pods as usize].delay = seconds(2);
    world.submit(gang("p", 3, 1));
    world.submit(gang("q", 3, 1));
    world.submit(gang("one", 1, 1).priority(-1));
    world.run(10);
    assert_eq!((world.bound("p") + world.bound("q"), world.bound("p") % 3, world.holds()), (3, 0, 0));
    let free: i128 = world.core().ledger().nodes().map(|(_, node, _)| node.free.get(GPU)).sum();
    assert_eq!(free + world.bound("one") as i128, 1);
}

#[test]
fn a_replacement_binds_alone_beside_a_success_that_was_deleted() {
    let mut world = World::with_nodes(3, 1);
    world.start(gang("job", 3, 1).spec(|spec| spec.min_resources = [(GPU, 3)].into_iter().collect()));
    let (done, failed) = (world.member("job", 0), world.member("job", 1));
    world.end_pod(&done, PodPhase::Succeeded);
    world.run(3);
    world.drop_pod(&done);
    world.crash_muster(seconds(1));
    world.run(2);
    world.start(pods("filler", 1, 1));
    world.end_pod(&failed, PodPhase::Failed);
    world.run(2);
    assert_eq!((world.bound("job"), world.view("job").phase), (2, Phase::Running));
}

#[test]
fn terminating_members_count_for_nothing_so_replacements_gather_again() {
    let mut world = World::with_nodes(2, 1);
    world.start(gang("job", 2, 1).grace(300));
    for slot in 0..2 {
        let uid = world.member("job", slot);
        world.note_loss(&uid);
        world.delete_pod(&uid);
    }
    world.put_node(node("n0", 1).tainted(CORDON));
    world.put_node(node("n2", 1));
    world.run(290);
    assert_eq!(world.bound("job"), 0);
    world.run(15);
    assert_eq!(world.nodes_of("job"), ["n1", "n2"]);
}

#[test]
fn a_pod_uses_its_node_until_it_is_gone_and_the_reason_names_it() {
    let mut world = World::with_nodes(2, 8);
    world.start(gang("old", 2, 8).grace(300));
    let (quick, slow) = (world.member("old", 0), world.member("old", 1));
    world.delete_job("old");
    world.drop_pod(&quick);
    world.start(gang("new", 2, 8));
    assert!(world.reason("new").ends_with(&format!("pod test/{} is still terminating", slow.0)));
    world.run(290);
    assert_eq!(world.bound("new"), 0);
    world.run(10);
    assert_eq!(world.bound("new"), 2);
}

#[test]
fn a_plan_is_redone_when_one_of_its_nodes_changes() {
    let changes: [fn(&mut World, &str); 4] = [
        |world, name| world.put_node(node(name, 1).tainted("broken")),
        |world, name| world.put_node(node(name, 1).tainted(CORDON)),
        |world, name| world.put_node(node(name, 0)),
        |world, name| world.lose_node(name),
    ];
    for change in changes {
        let mut world = World::with_nodes(3, 1);
        let planned = until_held(&mut world, slow(gang("job", 2, 1)));
        change(&mut world, &planned[0]);
        world.run(4);
        assert_eq!(world.bound("job"), 2);
        assert!(!world.nodes_of("job").contains(&planned[0]));
    }
}

#[test]
fn members_are_packed_so_that_whole_nodes_stay_free() {
    let mut world = World::with_nodes(3, 4);
    world.start(gang("a", 2, 1));
    world.start(gang("b", 2, 1));
    world.start(gang("whole", 2, 4));
    assert_eq!(world.nodes_of("a"), world.nodes_of("b"));
    assert_eq!(world.bound("whole"), 2);
}

#[test]
fn a_role_that_the_gang_cannot_do_without_is_in_the_quorum() {
    let mut world = World::with_nodes(2, 1);
    let mut job = gang("job", 3, 1).quorum(2).spec(|spec| spec.min_roles = vec![("master".into(), 1)]);
    job.shapes[0] = shape(2);
    world.start(job);
    assert_eq!(world.bound("job"), 0);
    world.put_node(node("big", 2));
    world.run(4);
    assert_eq!(world.nodes_of("job"), ["big", "n0", "n1"]);
}

#[test]
fn a_node_that_the_scheduler_never_offers_is_planned_around() {
    let mut world = World::with_nodes(3, 1);
    world.scheduler.vetoed = vec!["n0".into()];
    world.start(slow(gang("job", 2, 1)));
    assert_eq!(world.nodes_of("job"), ["n1", "n2"]);
}

#[test]
fn a_lost_members_place_is_kept_for_thirty_seconds_and_then_the_gang_is_first_in_line() {
    let mut world = World::with_nodes(2, 1);
    world.start(Job { replaces: false, ..gang("job", 2, 1) });
    world.start(gang("rival", 1, 1).runs(20));
    world.end_pod(&world.member("job", 1), PodPhase::Failed);
    world.run(28);
    assert_eq!(world.bound("rival"), 0);
    world.run(4);
    assert_eq!(world.bound("rival"), 1);
    world.start(Job { preempts: false, ..gang("urgent", 1, 1).priority(9) });
    world.create_pod("job", 1);
    world.run(2);
    assert_eq!(world.view("job").phase, Phase::Unknown);
    world.run(20);
    assert_eq!((world.bound("job"), world.bound("urgent")), (2, 0));
}

#[test]
fn a_refused_binding_releases_the_rest_once_and_lets_the_next_gang_in() {
    let mut world = World::with_nodes(1, 2);
    world.submit(gang("p", 2, 1));
    world.store.jobs.get_mut("p").unwrap().refused = true;
    world.submit(gang("q", 2, 1).runs(10));
    world.run(5);
    assert_eq!((world.bound("p"), world.bound("q")), (0, 2));
    world.run(300);
    assert_eq!(world.reason("p"), "BindRefused: denied by policy");
    assert_eq!(world.record.removed.len(), 1, "later tries are dry runs");
    world.store.jobs.get_mut("p").unwrap().refused = false;
    world.run(70);
    assert_eq!(world.bound("p"), 2);
}

fn half_bound_at_a_crash() -> World {
    let mut world = World::with_nodes(4, 1);
    world.settings.bind_concurrency = 1;
    world.crash_muster(TimeDelta::zero());
    world.run(1);
    world.submit(gang("half", 4, 1));
    assert!(world.run_until(seconds(5), |world| world.bound("half") == 2));
    world.crash_muster(seconds(10));
    world
}

#[test]
fn after_a_crash_a_half_bound_gang_finishes_before_any_rival() {
    let mut world = half_bound_at_a_crash();
    world.submit(Job { preempts: false, ..gang("rival", 2, 1).priority(9) });
    world.run(15);
    assert_eq!((world.bound("half"), world.bound("rival"), world.record.removed.len()), (4, 0, 0));
}

#[test]
fn a_half_bound_gang_that_no_longer_fits_is_released_at_its_first_deadline() {
    let mut world = half_bound_at_a_crash();
    let spare = world.store.nodes.keys().find(|name| !world.nodes_of("half").contains(&name.to_string()));
    world.lose_node(&spare.unwrap().clone());
    world.run(55);
    assert_eq!(world.bound("half"), 2);
    world.run(7);
    assert_eq!(world.bound("half"), 0);
}

#[test]
fn nothing_is_committed_from_a_cache_known_to_be_stale() {
    let mut world = World::with_nodes(2, 1);
    world.run(1);
    world.break_watch(Feed::Nodes, 60);
    world.run(25);
    world.start(gang("job", 2, 1));
    assert_eq!((world.bound("job"), world.holds()), (0, 0));
    world.run(36);
    assert_eq!(world.bound("job"), 2);
}

#[test]
fn a_member_bound_behind_musters_back_is_reported() {
    let mut world = World::with_nodes(1, 1);
    world.start(gang("job", 2, 1));
    let uid = world.member("job", 0);
    world.edit_pod(&uid, |pod| (pod.node, pod.unschedulable) = (Some("n0".into()), false));
    world.run(1);
    let notice = format!("{}: BoundWithoutMuster", uid.0);
    assert_eq!(world.replica.notices, [&*notice]);
    world.crash_muster(seconds(1));
    world.run(2);
    assert_eq!(world.replica.notices, [&*notice, &*notice]);
}
