//! Gangs with parts and caps: starting, waiting, reserving, evicting and replacing.

use super::build::*;
use super::world::World;
use crate::scheduling::model::*;

/// Nodes of one GPU, named for their racks: `a0`, `a1`, `b0` and so on.
fn racks(sizes: &[usize]) -> World {
    let mut world = World::with_nodes(0, 0);
    for (rack, size) in ["a", "b", "c", "d"].into_iter().zip(sizes) {
        (0..*size).for_each(|index| add(&mut world, rack, index));
    }
    world
}

fn add(world: &mut World, rack: &str, index: usize) {
    world.put_node(node(&format!("{rack}{index}"), 1).labelled("rack", rack));
}

fn in_a_rack(part: &mut Part) {
    part.required.push("rack".into());
}

/// The rack of each member, or a dash.
fn layout(world: &World, job: &str) -> String {
    let slots =
        world.store.jobs[job].slots.iter().map(|uid| world.store.pods[uid.as_ref()?].node.as_ref()?.chars().next());
    slots.map(|rack| rack.unwrap_or('-')).collect()
}

#[test]
fn nothing_binds_until_every_replica_has_a_domain_and_the_reason_names_the_one_that_lacks_it() {
    let mut world = racks(&[3, 1, 1]);
    world.start(gang("job", 4, 1).in_replicas(2, in_a_rack));
    let reason =
        "2 of 4 members fit; part workers (replica 1) needs room for 2 within one value of the node label rack";
    assert_eq!((world.reason("job"), world.holds()), (format!("NoDomainFits: {reason}"), 0));
    add(&mut world, "c", 1);
    world.run(3);
    assert_eq!(layout(&world, "job"), "ccaa");
}

#[test]
fn exclusive_replicas_share_no_domain() {
    let mut world = racks(&[4, 1]);
    world.start(
        gang("job", 4, 1).in_replicas(2, |part| (part.required, part.is_exclusive) = (vec!["rack".into()], true)),
    );
    assert!(world.reason("job").ends_with("rack that no other replica uses"), "{}", world.reason("job"));
    add(&mut world, "b", 1);
    world.run(3);
    assert_eq!(layout(&world, "job"), "bbaa");
}

#[test]
fn a_preferred_topology_is_followed_where_it_can_be_and_delays_nothing() {
    let mut world = racks(&[1, 2, 1]);
    world.start(gang("job", 4, 1).in_replicas(2, |part| part.preferred.push("rack".into())));
    assert!(["bbac", "bbca"].contains(&&*layout(&world, "job")), "{}", layout(&world, "job"));
}

#[test]
fn a_part_that_lacks_members_is_named_though_the_gang_has_enough() {
    let mut world = racks(&[8]);
    let job = Job { withheld: 1, ..gang("job", 4, 1).in_replicas(2, |_| {}).quorum(3) };
    world.start(job);
    assert_eq!(world.reason("job"), "WaitingForMembers: part workers (replica 1): 1 of 2 members exist");
    world.create_pod("job", 3);
    world.run(3);
    assert_eq!(world.bound("job"), 4);
}

#[test]
fn a_cap_is_waited_for_and_binds_replacements_and_extra_members_too() {
    let mut world = racks(&[2, 1, 1, 1]);
    world.start(gang("job", 5, 1).quorum(4).capped("rack", 2));
    let reason = "NoDomainFits: 3 of 4 members fit; muster.dev/max-domains allows 2 values of the node label rack";
    assert_eq!(world.reason("job"), reason);
    add(&mut world, "b", 1);
    world.run(3);
    assert_eq!(world.nodes_of("job"), ["a0", "a1", "b0", "b1"]);
    assert!(world.pod_reason("job").contains("max-domains allows 2"), "{}", world.pod_reason("job"));
    world.lose_node("b0");
    world.run(40);
    assert_eq!((world.bound("job"), world.view("job").phase), (3, Phase::Unknown));
    (2..4).for_each(|index| add(&mut world, "a", index));
    world.run(5);
    assert_eq!(world.nodes_of("job"), ["a0", "a1", "a2", "a3", "b1"]);
}

#[test]
fn a_replacement_waits_for_room_where_its_replica_runs() {
    let mut world = racks(&[2, 2, 1]);
    world.start(gang("job", 4, 1).in_replicas(2, in_a_rack));
    world.lose_node("a0");
    world.run(40);
    assert!(world.reason("job").ends_with("needs room for 1 more where it runs, on rack=a"), "{}", world.reason("job"));
    add(&mut world, "a", 2);
    world.run(3);
    assert_eq!(world.nodes_of("job"), ["a1", "a2", "b0", "b1"]);
}

#[test]
fn an_optional_replica_starts_whole_or_not_at_all() {
    let mut world = racks(&[5]);
    world.start(gang("job", 6, 1).quorum(2).in_replicas(2, |_| {}));
    let view = world.view("job");
    assert_eq!((layout(&world, "job"), view.phase), ("aaaa--".to_owned(), Phase::Running));
    assert_eq!(view.extras.map(|it| (it.count, it.reason.code())), Some((2, "InsufficientResources")));
    add(&mut world, "a", 5);
    world.run(3);
    assert_eq!((world.bound("job"), world.view("job").extras), (6, None));
}

#[test]
fn an_optional_replica_that_is_cut_short_is_released_and_the_rest_runs_on() {
    let mut world = racks(&[4]);
    world.submit(gang("job", 4, 1).quorum(2).in_replicas(2, |_| {}));
    world.store.jobs.get_mut("job").unwrap().refused = true;
    world.run(30);
    assert_eq!((layout(&world, "job"), world.record.removed.len()), ("aa--".to_owned(), 1));
}

#[test]
fn an_optional_replica_is_evicted_whole_also_through_a_crash() {
    for crashes in [false, true] {
        let mut world = racks(&[6]);
        world.start(gang("low", 6, 1).quorum(3).in_replicas(3, |_| {}));
        if crashes {
            // What a process leaves that dies after the first mark.
            let mark = "evicted for gang test/high: its priority, 1, is above 0; it goes with part workers (replica 1)";
            world.crash_muster(seconds(1));
            world.edit_pod(&world.member("low", 4), |pod| pod.evicted = Some(mark.into()));
        }
        world.start(gang("high", 1, 1).priority(1));
        world.run(10);
        assert_eq!((world.bound("high"), world.record.removed.len()), (1, 3));
        assert!(["aaa---", "---aaa"].contains(&&*layout(&world, "low")), "{}", layout(&world, "low"));
        assert_eq!(world.view("low").phase, Phase::Running);
    }
}

#[test]
fn victims_are_those_that_free_whole_domains() {
    for job in [gang("high", 2, 1).in_replicas(2, in_a_rack), gang("high", 2, 1).capped("rack", 1)] {
        let mut world = racks(&[2, 2]);
        world.start(gang("fixed", 1, 1).on(HOST, "a0").priority(2));
        for host in ["a1", "b0", "b1"] {
            world.start(gang(host, 1, 1).on(HOST, host).priority(i32::from(host != "a1")));
        }
        world.start(job.priority(2));
        world.run(5);
        assert_eq!((layout(&world, "high"), world.bound("a1")), ("bb".to_owned(), 1));
    }
}

#[test]
fn the_reservation_and_the_start_time_are_those_of_a_whole_domain() {
    for job in [gang("job", 2, 1).in_replicas(2, in_a_rack), gang("job", 2, 1).capped("rack", 1)] {
        let (mut world, mut ends) = (racks(&[2, 2]), Vec::new());
        for (host, length) in [("a0", 100), ("b0", 200), ("b1", 600), ("a1", 3000)] {
            ends.push(world.now + seconds(length));
            world.start(gang(host, 1, 1).on(HOST, host).lasts(length));
        }
        world.start(job);
        let reserved = world.core().views().reservations().next().and_then(|it| it.1);
        for time in [reserved, world.view("job").estimate.and_then(|it| it.time())] {
            assert!(time.is_some_and(|time| (time - ends[2]).abs() < seconds(5)), "{time:?}, not {}", ends[2]);
        }
        world.start(gang("long", 1, 1).on("rack", "b"));
        world.run(610);
        assert_eq!(layout(&world, "job"), "bb");
    }
}

#[test]
fn replicas_that_have_succeeded_stay_whole() {
    let mut world = racks(&[2]);
    world.start(gang("job", 4, 1).quorum(2).in_replicas(2, in_a_rack).runs(10));
    world.run(30);
    assert_eq!((world.store.jobs["job"].succeeded.len(), world.view("job").phase), (4, Phase::Finished));
    let pods: Vec<Uid> = world.pods_of("job").map(|pod| pod.id.uid.clone()).collect();
    pods.iter().for_each(|uid| world.delete_pod(uid));
    world.run(3);
    assert_eq!(world.view("job").phase, Phase::Finished);
}

#[test]
fn a_role_keeps_to_its_domain_and_one_that_no_member_has_is_reported() {
    let mut world = racks(&[1, 3, 1]);
    world.start(gang("job", 4, 1).quorum(3).workers_within("rack"));
    assert_eq!(&layout(&world, "job")[1..], "bbb");
    world.start(gang("lone", 1, 1).workers_within("rack"));
    assert!(
        world.has_notice("lone: SettingIgnored: the topology of a role has no effect: no member has the role worker")
    );
}
