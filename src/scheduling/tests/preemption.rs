//! Evicting by priority and for reclaim.

use super::build::*;
use super::world::World;
use crate::scheduling::Event;
use crate::scheduling::model::{DisruptionBudget, PodInfo, PriorityClass, QueueConfig};

fn evicted(world: &World) -> Vec<&str> {
    let mut jobs: Vec<&str> = world.record.removed.iter().map(|job| &**job).collect();
    jobs.sort_unstable();
    jobs
}

#[test]
fn nothing_is_evicted_unless_the_whole_gang_then_fits() {
    let mut world = World::with_nodes(2, 1);
    world.start(pods("service", 2, 1).kind("ReplicaSet"));
    world.start(gang("urgent", 3, 1).priority(9));
    world.assert_settled();
    assert_eq!((world.bound("service"), evicted(&world)), (2, vec![]));
}

#[test]
fn room_is_kept_while_slow_victims_exit_and_there_is_one_round() {
    let mut world = World::with_nodes(2, 1);
    world.start(pods("quick", 1, 1).kind("ReplicaSet"));
    world.start(pods("slow", 1, 1).kind("ReplicaSet").grace(200));
    world.start(gang("urgent", 2, 1).priority(9));
    assert!(world.reason("urgent").starts_with("Preempting: room is kept while it waits for 2 pods (pod test/quick-"));
    world.run(100);
    world.crash_muster(seconds(1));
    world.run(90);
    assert_eq!((world.bound("quick"), world.bound("urgent")), (0, 0));
    world.run(12);
    assert_eq!((world.bound("urgent"), evicted(&world)), (2, vec!["quick", "slow"]));
}

#[test]
fn members_above_the_quorum_go_first_and_otherwise_the_whole_gang() {
    for (members, quorum, lost) in [(3, 3, 3), (3, 2, 1), (5, 2, 3), (5, 3, 5)] {
        let mut world = World::with_nodes(1, 5);
        world.start(gang("low", members, 1).quorum(quorum));
        world.start(gang("high", 3, 1).priority(9));
        world.run(5);
        assert_eq!((world.bound("high"), evicted(&world).len()), (3, lost), "{members} members, quorum {quorum}");
    }
}

#[test]
fn both_sides_are_told_who_and_why_and_the_victim_goes_back_in_the_queue() {
    let mut world = World::with_nodes(1, 2);
    world.start(gang("low", 2, 1));
    world.start(gang("high", 2, 1).priority(9).runs(30));
    assert_eq!(
        world.replica.notices,
        [
            "low: Preempted: evicted for gang test/high: its priority, 9, is above 0",
            "high: Preempting: evicting 2 pods (gang test/low) to make room"
        ]
    );
    world.run(40);
    assert_eq!(world.bound("low"), 2);
}

#[test]
fn the_lowest_priority_and_then_the_fewest_pods_are_taken() {
    let mut world = World::with_nodes(3, 4);
    world.start(gang("many", 4, 1));
    world.start(gang("few", 2, 2));
    world.start(gang("valued", 1, 4).priority(5));
    world.start(gang("high", 1, 4).priority(9));
    assert_eq!(evicted(&world), ["few", "few"]);
}

#[test]
fn a_lower_gang_gives_up_its_holds_and_nothing_is_evicted() {
    let mut world = World::with_nodes(2, 1);
    world.scheduler.vetoed = vec!["n0".into(), "n1".into()];
    world.start(gang("low", 2, 1).shaped(|shape| shape.unmodelled = Some("volumes".into())));
    assert_eq!(world.holds(), 2);
    world.start(gang("high", 2, 1).priority(9));
    assert_eq!((world.bound("high"), evicted(&world)), (2, vec![]));
}

#[test]
fn policies_budgets_and_protected_pods_are_honoured() {
    let budget = |allowed| {
        Event::DisruptionBudget(
            "test".into(),
            "pdb".into(),
            Some(DisruptionBudget { selector: selecting("job", "low"), allowed }),
        )
    };
    let class = |value, preempts| Event::PriorityClass("class".into(), Some(PriorityClass { value, preempts }));
    let (low, high) = (gang("low", 2, 1), gang("high", 2, 1).priority(9));
    let classed = |job: Job| job.spec(|spec| spec.priority_class = Some("class".into()));
    for (case, (policy, low, high, evicts)) in [
        (Some(budget(2)), low.clone(), high.clone(), true),
        (Some(budget(1)), low.clone(), high.clone(), false),
        (None, low.clone(), Job { preempts: false, ..high.clone() }, false),
        (Some(class(9, false)), low.clone(), classed(high.clone()), false),
        (Some(class(9, true)), low.clone(), classed(high.clone()), true),
        // A PodGroup's class is not subject to priority quotas, so it neither evicts nor shields alone.
        (Some(class(9, true)), low.clone(), classed(high.clone().priority(0)), false),
        (Some(class(99, true)), classed(low.clone()), high.clone(), true),
        (None, pods("low", 2, 1).kind("DaemonSet"), high.clone(), false),
        (None, pods("low", 2, 1).kind("Node"), high.clone(), false),
        (None, low.priority(2_000_000_000), high.priority(2_000_001_000), false),
    ]
    .into_iter()
    .enumerate()
    {
        let mut world = World::with_nodes(2, 1);
        policy.into_iter().for_each(|event| world.put_policy(event));
        world.start(low);
        world.start(high);
        world.run(10);
        assert_eq!((world.bound("low"), world.bound("high")), if evicts { (0, 2) } else { (2, 0) }, "case {case}");
    }
}

#[test]
fn lent_quota_is_reclaimed_and_a_guarantee_shields_from_priority() {
    let mut world = World::with_nodes(1, 4);
    for queue in ["a", "b"] {
        world.put_queue(queue, QueueConfig { guaranteed: gpus(2), ..QueueConfig::default() });
    }
    world.start(gang("own", 2, 1).queue("a").priority(9));
    world.start(gang("borrowed", 2, 1).queue("a").priority(5));
    world.start(gang("beyond", 3, 1).queue("b").priority(-1));
    assert_eq!(evicted(&world), [""; 0]);
    world.start(gang("owed", 2, 1).queue("b"));
    assert!(world.replica.notices[0].ends_with("Queue b is reclaiming what Queue a borrowed"));
    world.assert_settled();
    assert_eq!((world.bound("own"), world.bound("owed"), evicted(&world)), (2, 2, vec!["borrowed", "borrowed"]));
}

#[test]
fn priority_makes_room_under_a_queues_limit_too() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("team", QueueConfig { limit: gpus(2), ..QueueConfig::default() });
    world.start(gang("bystander", 1, 1).priority(-1));
    world.start(gang("low", 2, 1).queue("team"));
    world.start(gang("high", 2, 1).queue("team").priority(9));
    world.run(3);
    assert_eq!((world.bound("high"), evicted(&world)), (2, vec!["low", "low"]));
}

#[test]
fn victims_are_taken_within_the_required_domain() {
    let mut world = World::with_nodes(0, 0);
    for (name, rack) in [("a0", "a"), ("a1", "a"), ("b0", "b")] {
        world.put_node(node(name, 1).labelled("rack", rack));
    }
    world.start(pods("cheap", 1, 1).on("rack", "b").priority(-5));
    world.start(pods("dear", 1, 1).on("rack", "a").priority(5));
    world.start(gang("high", 2, 1).within("rack").priority(9));
    world.run(3);
    assert_eq!((world.nodes_of("high"), evicted(&world)), (vec!["a0".to_owned(), "a1".to_owned()], vec!["dear"]));
}

#[test]
fn an_ordinary_pod_takes_a_gang_whole_or_not_at_all() {
    let mut world = World::with_nodes(2, 1);
    world.start(gang("low", 2, 1));
    let urgent = pods("urgent", 1, 1).priority(9);
    let pod = urgent.pod(0, 0, world.now);
    assert!(!may_preempt(&mut world, &pod, ("low", 0)));
    world.start(urgent);
    world.run(5);
    assert_eq!((world.bound("urgent"), world.bound("low"), evicted(&world).len()), (1, 0, 2));
}

#[test]
fn an_eviction_cut_short_by_a_crash_is_finished() {
    let mut world = World::with_nodes(3, 1);
    world.start(gang("low", 3, 1));
    world.submit(gang("high", 1, 1).priority(9));
    assert!(world.run_until(seconds(5), |world| world.bound("low") == 2));
    world.crash_muster(seconds(1));
    world.run(10);
    assert_eq!((world.bound("low"), world.bound("high")), (0, 1));
}

#[test]
fn a_gang_that_the_scheduler_turns_down_evicts_only_once() {
    let mut world = World::with_nodes(2, 1);
    world.scheduler.vetoed = vec!["n0".into(), "n1".into()];
    world.start(pods("service", 2, 1).kind("ReplicaSet"));
    world.start(gang("high", 2, 1).priority(9).shaped(|shape| shape.unmodelled = Some("volumes".into())));
    world.run(1000);
    assert_eq!((world.bound("service"), evicted(&world).len()), (2, 2));
}

#[test]
fn a_gang_whose_quorum_is_guaranteed_is_not_evicted_for_its_extras() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("owed", QueueConfig { guaranteed: gpus(3), ..QueueConfig::default() });
    world.start(gang("elastic", 4, 1).quorum(3).queue("owed"));
    world.start(gang("high", 2, 1).priority(9));
    world.assert_settled();
    assert_eq!((world.bound("elastic"), evicted(&world)), (4, vec![]));
}

/// Asks as kube-scheduler would, naming one member as the victim.
fn may_preempt(world: &mut World, pod: &PodInfo, (job, slot): (&str, usize)) -> bool {
    let victim = world.member(job, slot);
    let node = world.store.pods[&victim].node.clone().unwrap();
    world.ask_core(|core, now| core.may_preempt(pod, &node, &[victim], now)).unwrap()
}

#[test]
fn a_spare_member_is_not_offered_to_two_pods_at_once() {
    let mut world = World::with_nodes(3, 1);
    world.start(gang("low", 3, 1).quorum(2));
    let [first, second] = [0, 1].map(|slot| pods("urgent", 2, 1).priority(9).pod(slot, 0, world.now));
    assert!(may_preempt(&mut world, &first, ("low", 0)) && may_preempt(&mut world, &first, ("low", 1)));
    assert!(!may_preempt(&mut world, &second, ("low", 1)));
}

#[test]
fn a_pod_whose_victims_were_vetoed_gets_others() {
    let mut world = World::with_nodes(3, 1);
    world.start(pods("plain", 1, 1));
    world.start(gang("low", 2, 1));
    world.submit(pods("urgent", 1, 1).priority(9));
    world.run(1);
    let pod = world.pods_of("urgent").next().unwrap().clone();
    assert!(!may_preempt(&mut world, &pod, ("low", 0)));
    world.run(6);
    assert_eq!((world.bound("urgent"), evicted(&world)), (1, vec!["plain"]));
}

#[test]
fn gangs_that_could_each_outgrow_their_guarantee_do_not_take_room_from_each_other() {
    let mut world = World::with_nodes(0, 0);
    for queue in ["a", "b"] {
        world.put_queue(queue, QueueConfig { guaranteed: gpus(1), ..QueueConfig::default() });
        world.start(Job { shapes: vec![shape(2), shape(1)], ..gang(queue, 1, 0).queue(queue) });
    }
    world.put_node(node("n0", 2));
    world.assert_settled();
    assert_eq!((world.bound("a") + world.bound("b"), world.replica.notices.len()), (1, 0));
}

#[test]
fn guaranteed_work_is_not_evicted_along_with_what_its_queue_has_borrowed() {
    for (members, victims) in [(4, vec![]), (2, vec!["large"; 3])] {
        let mut world = World::with_nodes(1, 4);
        world.put_queue("owed", QueueConfig { guaranteed: gpus(1), ..QueueConfig::default() });
        world.start(gang("small", 1, 1).queue("owed"));
        world.start(gang("large", 3, 1).queue("owed"));
        world.start(gang("high", members, 1).priority(9));
        world.assert_settled();
        assert_eq!((world.bound("small"), evicted(&world)), (1, victims));
    }
}

#[test]
fn a_pod_that_filter_shows_before_the_watch_preempts_as_soon_as_any_other() {
    let mut world = World::with_nodes(2, 4);
    world.start(gang("low", 2, 4));
    let urgent = pods("urgent", 1, 4).priority(10);
    // Filter is called for it, on a node that has since been filled, before its event arrives.
    let early = urgent.pod(0, 0, world.now);
    world.ask_core(|core, now| core.filter(&early, &["n0"], now));
    world.put_pod(PodInfo { unschedulable: true, ..early });
    assert!(
        world.run_until(seconds(3), |world| world.record.removed.len() == 2),
        "the gang in its way was not evicted"
    );
}
