//! Seeded properties of backfill and preemption. Queue limits are among the promises that every run checks.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::IndexedRandom;

use super::build::*;
use super::faults::{random_job, random_world};
use super::for_seeds;
use super::planning::{Placed, fits};
use super::world::World;
use crate::scheduling::model::{PodInfo, Text, Time};

#[test]
fn with_honest_times_backfill_never_delays_the_reserved_start() {
    let (mut promises, mut backfills) = (0, 0);
    for_seeds(150, |mut rng| {
        let mut world = World::with_nodes(rng.random_range(2..=4), *[1, 2, 4].choose(&mut rng).unwrap());
        let mut promised: BTreeMap<Text, Time> = BTreeMap::new();
        for index in 0..12 {
            let mut job = gang(&format!("j{index}"), rng.random_range(1..=4), rng.random_range(1..=2));
            if rng.random_bool(0.2) {
                job.shapes[0] = shape(1);
            }
            let declared = rng.random_range(20..300);
            world.submit(job.declares(declared).runs(rng.random_range(5..=declared - 5)));
            for _ in 0..rng.random_range(1..30) {
                world.run(2);
                if let Some((key, Some(at))) = world.core().views().reservations().next() {
                    promised.entry(key.name.clone()).or_insert(at);
                }
            }
        }
        world.run(4000);
        for (job, at) in &promised {
            assert!(world.record.started[job] <= *at + seconds(2), "{job} was promised {at}");
        }
        promises += promised.len();
        backfills += world.store.groups.values().filter(|group| group.stored.history.backfilled).count();
        assert_eq!(world.record.removed.len(), 0);
    });
    assert!(promises > 0 && backfills > 0, "the cases show nothing");
}

#[test]
fn no_victim_can_be_spared_and_nothing_is_evicted_in_vain() {
    let mut evictions = 0;
    for_seeds(400, |mut rng| {
        let mut world = World::with_nodes(rng.random_range(1..=4), *[2, 4].choose(&mut rng).unwrap());
        for index in 0..rng.random_range(2..=12) {
            let members = rng.random_range(1..=3);
            let job = gang(&format!("j{index}"), members, rng.random_range(1..=2)).priority(rng.random_range(0..3));
            world.start(Job { preempts: false, replaces: false, ..job.quorum(rng.random_range(1..=members)) });
        }
        let waiting = world.store.pods.values().filter(|pod| pod.node.is_none()).map(|pod| pod.id.uid.clone());
        waiting.collect::<Vec<_>>().iter().for_each(|uid| world.delete_pod(uid));
        world.run(3);
        let before: Vec<PodInfo> = world.store.pods.values().map(|pod| (**pod).clone()).collect();
        let high = gang("high", rng.random_range(1..=3), rng.random_range(1..=4)).priority(2);
        let members: Vec<PodInfo> = (0..high.shapes.len()).map(|slot| high.pod(slot, 0, world.now)).collect();
        world.start(high);
        world.run(10);

        let nodes: Vec<_> = world.store.nodes.values().collect();
        let fits_beside = |stays: &dyn Fn(&PodInfo) -> bool| {
            let staying = before.iter().filter(|pod| stays(pod));
            let mut placed: Vec<Placed> =
                staying.map(|pod| (pod, &world.store.nodes[pod.node.as_ref().unwrap()])).collect();
            fits(&nodes, &members, members.len(), &mut placed)
        };
        let survived = |pod: &PodInfo| world.store.pods.contains_key(&pod.id.uid);
        assert_eq!(world.bound("high") > 0, fits_beside(&|pod| pod.priority == 2));
        for victim in before.iter().filter(|pod| !survived(pod)) {
            let job = &victim.owners[0].name;
            let quorum = world.view(job).min_member;
            assert!(world.bound("high") > 0 && victim.priority < 2, "{} was evicted wrongly", victim.id);
            assert!(world.bound(job) == 0 || world.bound(job) >= quorum, "{job} is below its quorum");
            let spared = |pod: &PodInfo| if world.bound(job) == 0 { pod.owners[0].name == *job } else { pod == victim };
            assert!(!fits_beside(&|pod| survived(pod) || spared(pod)), "{} could have been spared", victim.id);
            evictions += 1;
        }
    });
    assert!(evictions > 0, "the cases show nothing");
}

#[test]
fn with_no_new_input_the_state_settles_and_stays_settled() {
    for_seeds(400, |rng| {
        let mut world = random_world(rng);
        for index in 0..8 {
            let job = Job { runtime: None, ..random_job(&mut world, &format!("j{index}")) };
            world.submit(job);
            let pause = world.rng.random_range(0..20);
            world.run(pause);
        }
        world.run(900);
        world.assert_settled();
    });
}
