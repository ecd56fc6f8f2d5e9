//! Pods in a queue that are in no gang, members above the quorum, and who names the queue.

use super::build::*;
use super::world::{TENANT, World};
use crate::api::names;
use crate::scheduling::Event;
use crate::scheduling::model::{Amount, QueueConfig, SYSTEM_CRITICAL};

fn limited(limit: Amount) -> QueueConfig {
    QueueConfig { limit: gpus(limit), ..QueueConfig::default() }
}

fn guaranteed(count: Amount) -> QueueConfig {
    QueueConfig { guaranteed: gpus(count), ..QueueConfig::default() }
}

fn label_namespace(world: &mut World, queue: &str) {
    world.put_policy(Event::Namespace("test".into(), Some([(names::QUEUE, queue)].into_iter().collect()), None));
}

#[test]
fn pods_in_no_gang_count_wait_at_the_limit_and_start_when_it_is_raised() {
    let mut world = World::with_nodes(2, 4);
    world.put_queue("lab", limited(3));
    world.start(pods("web", 8, 1).kind("ReplicaSet").queue("lab"));
    assert_eq!((world.bound("web"), world.used("lab")), (3, 3));
    assert_eq!(world.pod_reason("web"), "QuotaExceeded: asks for 1 nvidia.com/gpu; Queue lab uses 3 of its limit of 3");
    let view = &world.core().views().queue_views()["lab"];
    assert_eq!((view.running_pods, view.waiting_pods), (3, 5));

    // The mark holds through an edit and a restart.
    let bound = world.pods_of("web").find(|pod| pod.node.is_some()).unwrap().id.uid.clone();
    world.edit_pod(&bound, |pod| pod.directives = None);
    world.crash_muster(seconds(1));
    world.run(10);
    assert_eq!((world.bound("web"), world.used("lab")), (3, 3));

    world.put_queue("lab", limited(6));
    world.run(5);
    assert_eq!(world.bound("web"), 6);
    world.assert_settled();
    world.assert_forgets();
}

#[test]
fn pods_in_no_gang_are_reclaimed_from_and_reclaim() {
    for owner in [gang, pods] {
        let mut world = World::with_nodes(1, 4);
        world.put_queue("red", guaranteed(2));
        world.put_queue("blue", guaranteed(2));
        world.start(pods("web", 4, 1).kind("ReplicaSet").queue("blue"));
        world.start(owner("train", 2, 1).queue("red"));
        world.run(10);
        assert_eq!((world.bound("web"), world.bound("train"), world.record.removed.len()), (2, 2, 2));
    }
}

#[test]
fn a_pod_that_names_no_queue_is_in_none_and_is_not_reclaimed_from() {
    let mut world = World::with_nodes(1, 2);
    world.put_queue("red", guaranteed(2));
    world.start(pods("plain", 2, 1));
    world.start(gang("train", 2, 1).queue("red"));
    world.run(20);
    assert_eq!((world.bound("plain"), world.used("default")), (2, 0));
}

#[test]
fn a_namespace_names_the_queue_and_its_pods_may_choose_only_one_that_lists_it() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("home", QueueConfig::default());
    world.put_queue("open", QueueConfig::default());
    world.put_queue("inviting", QueueConfig { namespaces: Some(vec!["test".into()]), ..QueueConfig::default() });
    world.start(pods("earlier", 1, 1));
    label_namespace(&mut world, "home");
    for job in [pods("notebook", 1, 1), gang("train", 1, 1), pods("guest", 1, 1).queue("inviting")] {
        world.start(job);
    }
    world.start(pods("intruder", 1, 1).queue("open"));
    world.start(gang("intruders", 1, 1).queue("open"));
    assert_eq!(["home", "inviting", "open"].map(|queue| world.used(queue)), [3, 1, 0]);
    let refusal =
        "NamespaceNotAdmitted: Queue open does not list test in spec.namespaces, and that namespace is in Queue home";
    assert_eq!([world.pod_reason("intruder"), world.reason("intruders")], [refusal; 2]);
}

#[test]
fn pods_of_other_schedulers_count_in_a_namespace_with_a_queue_and_are_never_evicted() {
    let mut world = World::with_nodes(1, 4);
    world.put_queue("home", limited(2));
    world.put_queue("red", QueueConfig { namespaces: Some(vec!["test".into()]), ..guaranteed(4) });
    let mut theirs =
        pods("theirs", 1, 3).shaped(|shape| shape.scheduler = "default-scheduler".into()).pod(0, 0, world.now);
    theirs.node = Some("n0".into());
    world.put_pod(theirs);
    world.run(1);
    assert_eq!(world.used("home"), 0);

    label_namespace(&mut world, "home");
    world.start(gang("train", 4, 1).queue("red").priority(5));
    world.run(20);
    assert_eq!((world.used("home"), world.bound("theirs"), world.bound("train")), (3, 1, 0));
    let home = world.core().ledger().queues().get("home").unwrap();
    let overruns: Vec<String> = home.overruns(&"home".into()).map(|it| it.to_string()).collect();
    assert_eq!(overruns, ["nvidia.com/gpu: Queue home uses 3 of its limit of 2"]);
}

#[test]
fn a_members_queue_name_counts_unless_the_podgroup_has_one_and_is_then_reported_once() {
    let mut world = World::with_nodes(1, 8);
    world.put_queue("red", QueueConfig::default());
    world.put_queue("blue", QueueConfig::default());
    world.start(Job { pod_queue: Some("red".into()), ..gang("one", 2, 1) });
    assert_eq!((world.used("red"), world.replica.notices.len()), (2, 0));
    world.start(Job { pod_queue: Some("red".into()), ..gang("two", 3, 1).queue("blue") });
    assert_eq!((world.used("blue"), world.replica.notices.len()), (3, 1));
    assert!(world.has_notice("the queue name red has no effect: the gang is in Queue blue"));
}

#[test]
fn two_sweeps_each_get_their_guarantee_in_one_round_of_evictions() {
    let mut world = World::with_nodes(8, 8);
    for name in ["red", "blue"] {
        world.put_queue(name, guaranteed(32));
        world.start(gang(name, 64, 1).quorum(1).queue(name).grace(30));
    }
    // One grace period for the quorum, and one for all the rest.
    world.run(70);
    assert_eq!((world.bound("red"), world.bound("blue"), world.record.removed.len()), (32, 32, 32));
    let extras = world.view("blue").extras.unwrap();
    assert!(extras.count == 32 && extras.position.is_some(), "{extras:?}");
    assert_eq!(world.core().views().queue_views()["red"].waiting_members, 32);
}

#[test]
fn members_above_the_quorum_preempt_and_are_the_first_to_be_given_up() {
    let mut world = World::with_nodes(1, 4);
    (0..4).for_each(|index| world.start(gang(&format!("low{index}"), 1, 1)));
    world.start(gang("sweep", 3, 1).quorum(1).priority(5));
    world.run(10);
    assert_eq!(world.bound("sweep"), 3);
    world.start(gang("urgent", 1, 1).priority(9));
    world.run(10);
    assert_eq!(world.record.removed[3], "sweep".into());
}

#[test]
fn members_above_the_quorum_take_their_turn_by_age() {
    let mut world = World::with_nodes(1, 2);
    world.start(gang("first", 1, 1).runs(20));
    world.start(gang("sweep", 2, 1).quorum(1));
    world.start(gang("later", 1, 1));
    assert_eq!((world.view("sweep").extras.unwrap().position, world.view("later").position), (Some(1), Some(2)));
    world.run(20);
    assert_eq!((world.bound("sweep"), world.bound("later")), (2, 0));
}

#[test]
fn a_grant_that_kube_scheduler_does_not_take_up_lapses() {
    let mut world = World::with_nodes(1, 2);
    world.put_queue("lab", limited(2));
    world.scheduler.vetoed = vec!["n0".into()];
    world.start(pods("stuck", 1, 2).queue("lab").shaped(|shape| shape.unmodelled = Some("volumes".into())));
    world.start(gang("next", 2, 1).queue("lab"));
    world.run(35);
    assert_eq!((world.bound("stuck"), world.bound("next")), (0, 2));
}

#[test]
fn a_pod_that_is_stuck_terminating_stops_counting_after_its_grace_period() {
    let mut world = World::with_nodes(2, 1);
    world.put_queue("lab", limited(1));
    world.start(gang("train", 1, 1).queue("lab").grace(30));
    world.store.unreachable.insert(world.nodes_of("train")[0].as_str().into());
    world.delete_pod(&world.member("train", 0));
    world.run(20);
    assert!(world.reason("train").starts_with("QuotaExceeded"), "{}", world.reason("train"));
    world.run(15);
    assert_eq!((world.bound("train"), world.pods_of("train").count(), world.used("lab")), (1, 2, 1));
}

#[test]
fn neither_an_owner_nor_a_class_above_the_cap_shields_a_borrowed_gpu() {
    for job in [pods("web", 2, 1).kind("DaemonSet"), pods("web", 2, 1).priority(SYSTEM_CRITICAL)] {
        let mut world = World::with_nodes(1, 2);
        world.put_queue("red", guaranteed(2));
        world.put_queue("blue", QueueConfig { max_priority: Some(10), ..QueueConfig::default() });
        world.start(Job { name: format!("{TENANT}-web").into(), ..job }.queue("blue"));
        world.start(gang("train", 2, 1).queue("red"));
        world.run(10);
        assert_eq!(world.bound("train"), 2);
    }
}

#[test]
fn a_label_that_is_added_to_a_bound_pod_charges_nobody() {
    let mut world = World::with_nodes(1, 2);
    world.put_queue("lab", limited(1));
    world.start(pods("plain", 1, 2));
    world.edit_pod(&world.member("plain", 0), |pod| pod.directives = Some(naming("lab")));
    world.run(1);
    assert_eq!(world.used("lab"), 0);
}

#[test]
fn the_work_of_starting_a_sweep_grows_with_its_size_and_no_faster() {
    let work = |members| {
        let mut world = World::with_nodes(1, 2);
        world.start(gang("sweep", members, 1).quorum(1));
        assert_eq!(world.view("sweep").extras.unwrap().count, members - 2);
        world.core().ledger().meter().total()
    };
    let (small, large) = (work(40), work(160));
    assert!(large < 5 * small, "{small} and {large}");
}
