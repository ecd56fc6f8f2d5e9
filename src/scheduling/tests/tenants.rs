//! What a tenant cannot gain by editing its own objects, and what no broken object can prevent.

use super::build::*;
use super::world::{OTHERS_QUEUE, World};
use crate::scheduling::Event;
use crate::scheduling::model::*;

fn put_class(world: &mut World, name: &str, value: i32) {
    world.put_policy(Event::PriorityClass(name.into(), Some(PriorityClass { value, preempts: true })));
}

fn capped_at(priority: i32) -> QueueConfig {
    QueueConfig { max_priority: Some(priority), ..QueueConfig::default() }
}

fn used_by(world: &World, queue: &str) -> Amount {
    world.core().ledger().queues().get(queue).unwrap().used.get(GPU)
}

fn restart(world: &mut World) {
    world.crash_muster(seconds(1));
    world.run(3);
}

fn line(world: &World) -> Vec<String> {
    world.core().views().overview().line.iter().map(|key| key.name.to_string()).collect()
}

fn relabel(world: &mut World, job: &str, change: impl Fn(&mut PodInfo)) {
    let pods: Vec<Uid> = world.pods_of(job).map(|pod| pod.id.uid.clone()).collect();
    pods.iter().for_each(|pod| world.edit_pod(pod, &change));
    world.run(1);
}

#[test]
fn bound_members_stay_charged_to_their_queue_through_edits_and_restarts() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("own", QueueConfig { limit: gpus(2), ..QueueConfig::default() });
    world.put_queue(OTHERS_QUEUE, QueueConfig { namespaces: Some(vec![]), ..QueueConfig::default() });
    let job = gang("tenant", 2, 1).queue("own");
    world.start(job.clone());
    world.start(gang("more", 1, 1).queue("own"));
    let edits: [&dyn Fn(&mut World); 4] = [
        &|world| world.delete_group("tenant"),
        &|world| world.create_group(&job.clone().queue(OTHERS_QUEUE)),
        &|world| world.edit_spec("tenant", |spec| spec.queue = None),
        &|world| relabel(world, "tenant", |pod| pod.declared = None),
    ];
    for edit in edits {
        for step in [edit, &restart] {
            step(&mut world);
            world.run(1);
            assert_eq!(["own", OTHERS_QUEUE, DEFAULT_QUEUE].map(|queue| used_by(&world, queue)), [2, 0, 0]);
            assert_eq!([world.bound("tenant"), world.bound("more")], [2, 0]);
        }
    }
}

#[test]
fn a_pod_that_muster_did_not_bind_is_not_charged_to_a_queue_that_keeps_it_out() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue(OTHERS_QUEUE, QueueConfig { namespaces: Some(vec![]), ..QueueConfig::default() });
    world.start(gang("tenant", 1, 4).queue(OTHERS_QUEUE));
    relabel(&mut world, "tenant", |pod| pod.node = Some("n0".into()));
    assert_eq!(used_by(&world, OTHERS_QUEUE), 0);
}

#[test]
fn a_pod_that_was_bound_outside_any_gang_cannot_be_labelled_into_one() {
    let mut world = World::with_nodes(1, 4);
    world.start(pods("plain", 1, 1));
    world.start(Job { withheld: 1, ..gang("tenant", 2, 1) });
    let declared = world.pods_of("tenant").next().unwrap().declared.clone();
    relabel(&mut world, "plain", |pod| pod.declared.clone_from(&declared));
    restart(&mut world);
    assert_eq!((world.bound("tenant"), world.view("tenant").bound), (0, 0));
}

#[test]
fn a_backfilled_gang_leaves_on_time_whatever_it_edits() {
    let edits: [fn(&mut World); 5] = [
        |world| world.edit_spec("tenant", |spec| spec.max_runtime = Some(seconds(9000))),
        |world| world.edit_spec("tenant", |spec| spec.priority_class = Some("high".into())),
        |world| world.delete_group("tenant"),
        |world| {
            world.delete_group("tenant");
            world.create_group(&gang("tenant", 2, 1));
        },
        |world| relabel(world, "tenant", |pod| (pod.declared, pod.owners[0].kind) = (None, "DaemonSet".into())),
    ];
    for edit in edits {
        let mut world = World::with_nodes(1, 4);
        put_class(&mut world, "high", 1000);
        world.start(gang("running", 2, 1).lasts(600));
        world.start(gang("big", 4, 1));
        world.start(Job { replaces: false, ..gang("tenant", 2, 1).declares(60) });
        assert_eq!(world.bound("tenant"), 2);
        edit(&mut world);
        restart(&mut world);
        world.run(610);
        assert_eq!([world.bound("tenant"), world.bound("big")], [0, 4]);
    }
}

#[test]
fn a_system_class_counts_only_if_every_member_has_it() {
    for (critical_members, expected) in [(0, 0), (1, 0), (2, SYSTEM_CRITICAL)] {
        let mut world = World::with_nodes(2, 4);
        put_class(&mut world, "system", SYSTEM_CRITICAL);
        world.start(pods("tiny", 1, 1).kind("Node"));
        world.submit(gang("tenant", 2, 4).class("system"));
        (0..critical_members)
            .for_each(|slot| world.edit_pod(&world.member("tenant", slot), |it| it.priority = SYSTEM_CRITICAL));
        world.run(1);
        assert_eq!(world.core().views().gang_summary(&key("tenant")).unwrap().priority, expected);
    }
}

#[test]
fn a_system_class_on_the_podgroup_alone_keeps_nobody_waiting() {
    let mut world = World::with_nodes(2, 4);
    put_class(&mut world, "system", SYSTEM_CRITICAL);
    world.start(pods("tiny", 1, 1));
    world.start(gang("tenant", 2, 4).class("system"));
    world.start(gang("urgent", 1, 4).priority(1000));
    assert_eq!(world.bound("urgent"), 1);
}

#[test]
fn max_priority_caps_a_gang_in_the_queue_and_as_a_preemptor() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("capped", capped_at(10));
    world.put_queue("team", QueueConfig { parent: Some("capped".into()), ..capped_at(500) });
    world.start(gang("running", 1, 4).priority(50));
    world.start(gang("tenant", 1, 4).queue("team").priority(1000));
    world.start(gang("modest", 1, 4).priority(20));
    assert_eq!(world.bound("running"), 1);
    assert_eq!(line(&world), ["modest", "tenant"]);
}

#[test]
fn a_podgroups_class_evicts_only_under_a_cap_and_up_to_it() {
    for (cap, evicts) in [(None, false), (Some(50), false), (Some(51), true)] {
        let mut world = World::with_nodes(1, 4);
        put_class(&mut world, "high", 1000);
        world.put_queue("team", QueueConfig { max_priority: cap, ..QueueConfig::default() });
        world.start(gang("running", 1, 4).priority(50));
        world.start(gang("classy", 1, 4).queue("team").class("high"));
        world.run(5);
        assert_eq!(world.bound("classy"), usize::from(evicts), "under {cap:?}");
    }
}

#[test]
fn a_gang_that_lacks_a_claim_holds_nothing_and_names_it() {
    let mut world = World::with_nodes(1, 4);
    world.put_policy(Event::ClaimsListed(ClaimKind::PersistentVolumeClaim, true));
    world.start(Job { claim: Some("data".into()), ..gang("tenant", 2, 2) });
    assert_eq!((world.holds(), world.core().views().reservations().next()), (0, None));
    let reason = world.reason("tenant");
    assert!(reason.starts_with("ClaimUnavailable") && reason.contains("PersistentVolumeClaim data"), "{reason}");
    world.put_claim(claim("data"), Some(ClaimObject::VolumeClaim(Box::default())));
    world.run(3);
    assert_eq!(world.bound("tenant"), 2);
}

#[test]
fn no_attempt_holds_room_beyond_the_operators_cap() {
    let mut world = World::with_nodes(1, 4);
    world.scheduler.vetoed = vec!["n0".into()];
    let stuck = gang("tenant", 2, 2).shaped(|shape| shape.unmodelled = Some("volumes".into()));
    world.start(stuck.spec(|spec| spec.max_schedule_time = seconds(3600 * 2_000_000)));
    world.start(gang("next", 1, 4));
    assert_eq!((world.holds(), world.bound("next")), (2, 0));
    assert!(world.run_until(world.settings.max_schedule_time, |world| world.bound("next") == 1));
}

#[test]
fn a_replacement_is_first_only_for_what_was_lost() {
    type Change = fn(&mut Shape);
    let changes: [(Change, bool, bool); 5] = [
        (|_| {}, false, true),
        (|_| {}, true, true),
        (|shape| shape.requests.add_one(&GPU.into(), 1), false, false),
        (|shape| shape.requests.add_one(&GPU.into(), 1), true, false),
        (|shape| shape.node_selector = selecting(HOST, "n0"), false, false),
    ];
    for (case, (change, restarts, is_first)) in changes.into_iter().enumerate() {
        let mut world = World::with_nodes(1, 4);
        world.start(gang("tenant", 2, 1));
        world.start(gang("running", 1, 2));
        world.start(gang("older", 1, 4));
        world.put_node(node("n0", 4).tainted(CORDON));
        world.store.jobs.get_mut("tenant").unwrap().job = gang("tenant", 2, 1).shaped(change);
        world.delete_pod(&world.member("tenant", 1));
        world.run(3);
        if restarts {
            restart(&mut world);
        }
        assert_eq!(line(&world), if is_first { ["tenant", "older"] } else { ["older", "tenant"] }, "case {case}");
    }
}

#[test]
fn age_counts_from_this_runs_wait_and_survives_a_restart() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("tenant", 1, 4).runs(10));
    world.start(gang("running", 1, 4));
    world.run(20);
    world.start(gang("older", 1, 4));
    world.create_pod("tenant", 0);
    world.run(3);
    // The success of its first run stands for the same controller.
    relabel(&mut world, "tenant", |pod| pod.owners[0].uid = if pod.is_live() { "again" } else { "tenant" }.into());
    assert_eq!(line(&world), ["older", "tenant"]);
    restart(&mut world);
    assert_eq!(line(&world), ["older", "tenant"]);
}

#[test]
fn a_waiting_gang_keeps_its_age_for_the_same_members_and_not_for_larger_ones() {
    for (gpus_each, expected) in [(1, ["tenant", "later"]), (2, ["later", "tenant"])] {
        let mut world = World::with_nodes(1, 4);
        world.start(gang("running", 1, 4));
        world.start(gang("tenant", 2, 1));
        world.start(gang("later", 1, 4));
        world.store.jobs.get_mut("tenant").unwrap().job = gang("tenant", 2, gpus_each);
        world.delete_pod(&world.member("tenant", 1));
        world.run(3);
        assert_eq!(line(&world), expected);
    }
}

#[test]
fn an_evicted_gang_goes_back_to_the_place_that_it_had() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("victim", 2, 2));
    world.start(gang("later", 1, 4));
    world.start(gang("urgent", 1, 4).priority(1));
    world.run(5);
    assert_eq!(line(&world), ["victim", "later"]);
    restart(&mut world);
    assert_eq!(line(&world), ["victim", "later"]);
}

#[test]
fn a_commit_that_was_cut_short_is_released_on_time_whatever_else_is_wrong() {
    let faults: [fn(&mut World); 5] = [
        |world| world.put_policy(Event::Queue("team".into(), None)),
        |world| world.put_policy(Event::PriorityClass("high".into(), None)),
        |world| world.edit_group(&key("cut"), |group| group.spec = Err("minMember: must be positive".into())),
        |world| world.delete_group("cut"),
        |world| {
            world.delete_group("cut");
            world.create_group(&gang("cut", 3, 1).queue("none"));
        },
    ];
    for (case, fault) in faults.into_iter().enumerate() {
        for restarts in [false, true] {
            let mut world = World::with_nodes(1, 4);
            world.settings.bind_concurrency = 1;
            restart(&mut world);
            world.put_queue("team", QueueConfig::default());
            put_class(&mut world, "high", 1);
            world.submit(gang("cut", 3, 1).queue("team").class("high"));
            assert!(world.run_until(seconds(3), |world| world.bound("cut") == 1));
            if restarts {
                world.crash_muster(seconds(1));
            }
            fault(&mut world);
            world.run(55);
            assert!((1..3).contains(&world.bound("cut")), "case {case}, {restarts}");
            world.run(10);
            assert_eq!(world.bound("cut"), 0, "case {case}, {restarts}");
        }
    }
}

#[test]
fn a_gang_that_was_whole_runs_on_without_its_podgroup() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("whole", 3, 1));
    world.delete_group("whole");
    world.note_loss(&world.member("whole", 0));
    world.delete_pod(&world.member("whole", 0));
    world.run(100);
    restart(&mut world);
    world.run(100);
    assert_eq!(world.bound("whole"), 2);
}

#[test]
fn an_extra_member_that_never_fitted_is_no_sign_of_a_commit_cut_short() {
    let mut world = World::with_nodes(1, 3);
    world.start(Job { replaces: false, ..gang("elastic", 4, 1).quorum(3) });
    world.run(3600);
    world.delete_group("elastic");
    let lost = world.pods_of("elastic").find(|pod| pod.node.is_some()).unwrap().id.uid.clone();
    world.end_pod(&lost, PodPhase::Failed);
    restart(&mut world);
    world.run(100);
    assert_eq!(world.bound("elastic"), 2);
}

/// A running pod of another scheduler that is labelled into the gang `tenant`.
fn outsider(world: &World) -> PodInfo {
    let job = gang("tenant", 1, 0).kind("DaemonSet").shaped(|shape| shape.scheduler = "default-scheduler".into());
    PodInfo { node: Some("n0".into()), phase: PodPhase::Running, ..job.pod(0, 9999, world.now) }
}

#[test]
fn a_pod_of_another_scheduler_neither_shields_a_gang_nor_rewrites_its_marks() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("running", 2, 1).lasts(600));
    world.start(gang("big", 4, 1));
    world.start(Job { replaces: false, ..gang("tenant", 2, 1).declares(60) });
    let real = world.pods_of("tenant").next().unwrap().stamp.clone().unwrap();
    let admitted = Admitted { backfilled: false, max_runtime: None, ..(**real.admitted.as_ref().unwrap()).clone() };
    let stamp = Some(Stamp { attempt: real.attempt + 1, admitted: Some(Shared::new(admitted)), ..real });
    world.put_pod(PodInfo { stamp, priority: 1000, ..outsider(&world) });
    world.run(610);
    assert_eq!(world.bound("big"), 4);
}

#[test]
fn a_member_that_leaves_again_and_again_is_lost_once() {
    let mut world = World::with_nodes(1, 4);
    world.start(Job { withheld: 1, ..gang("tenant", 2, 1).quorum(1) });
    world.start(gang("running", 1, 3));
    world.start(gang("older", 1, 4));
    world.edit_spec("tenant", |spec| spec.min_member = 3);
    let pod = PodInfo { shape: Shared::new(shape(1)), ..outsider(&world) };
    for declared in [pod.declared.clone(), None].into_iter().cycle().take(20) {
        world.put_pod(PodInfo { declared, ..pod.clone() });
        world.run(1);
    }
    world.store.jobs.get_mut("tenant").unwrap().job = gang("tenant", 2, 3);
    world.edit_spec("tenant", |spec| spec.min_member = 2);
    world.create_pod("tenant", 1);
    world.run(3);
    assert_eq!(line(&world), ["older", "tenant"]);
}

#[test]
fn a_gang_that_grows_during_its_attempt_waits_for_another_turn() {
    let mut world = World::with_nodes(1, 4);
    world.scheduler.volume_wait = seconds(20);
    world.start(gang("running", 1, 1).lasts(600));
    world.start(gang("older", 1, 4));
    let job = gang("tenant", 3, 1).quorum(1).declares(60).shaped(|shape| shape.unmodelled = Some("volumes".into()));
    world.start(Job { withheld: 2, ..job });
    assert_eq!(world.holds(), 1);
    world.edit_spec("tenant", |spec| (spec.min_member, spec.max_runtime) = (3, None));
    (1..3).for_each(|slot| world.create_pod("tenant", slot));
    world.run(60);
    assert_eq!((world.bound("tenant"), line(&world)), (0, vec!["older".into(), "tenant".into()]));
}

#[test]
fn a_wait_for_what_can_never_fit_earns_nothing_for_what_can() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("running", 1, 4));
    world.start(gang("tenant", 1, 10_000));
    world.start(gang("later", 1, 4));
    world.store.jobs.get_mut("tenant").unwrap().job = gang("tenant", 1, 4);
    world.delete_pod(&world.member("tenant", 0));
    world.run(3);
    assert_eq!(line(&world), ["later", "tenant"]);
}

#[test]
fn a_gang_that_marks_itself_as_evicted_goes_to_the_back() {
    let mut world = World::with_nodes(1, 4);
    world.start(gang("tenant", 2, 2));
    world.start(gang("later", 1, 4));
    world.edit_pod(&world.member("tenant", 0), |pod| pod.evicted = Some("by its owner".into()));
    world.run(10);
    assert_eq!([world.bound("tenant"), world.bound("later")], [0, 1]);
}

#[test]
fn long_anti_affinity_rules_on_running_pods_use_up_nobody_elses_budget() {
    let mut world = World::with_nodes(1, 4);
    let values: Vec<Text> = (0..10_000).map(|index| index.to_string().into()).collect();
    for index in 0..300 {
        let selector = Selector(vec![(format!("key{index}").into(), Test::In(values.clone().into()))]);
        let rule = PodTerm { selector, ..term("", HOST) };
        let job = pods("tenant", 1, 0).shaped(|shape| shape.anti_affinity.push(rule.clone()));
        let pod = PodInfo { node: Some("gone".into()), phase: PodPhase::Running, ..job.pod(0, index, world.now) };
        world.store.pods.insert(pod.id.uid.clone(), pod.into());
    }
    restart(&mut world);
    world.start(gang("bystander", 2, 1));
    assert_eq!(world.bound("bystander"), 2);
}
