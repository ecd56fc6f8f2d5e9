//! Binding members directly that have rules about other pods.

use super::build::*;
use super::fast_path::{with_volumes, world_with};
use super::world::World;
use crate::scheduling::Settings;
use crate::scheduling::model::Spread;

fn apart(name: &str, members: usize) -> Job {
    gang(name, members, 1).shaped(|shape| shape.anti_affinity.push(term(name, HOST)))
}

fn spread_with(job: &str) -> Spread {
    let (selector, topology_key) = (selecting("job", job), HOST.into());
    Spread { selector, topology_key, max_skew: 1, min_domains: 1, honours_selector: true, honours_taints: false }
}

/// From now on, a gang starts only if it needs nothing more from kube-scheduler.
fn stall_the_scheduler(world: &mut World) {
    world.scheduler.time_per_pod = seconds(1000);
    world.start(pods("last", 1, 0));
}

#[test]
fn gangs_with_selectors_of_their_own_share_their_evidence() {
    let mut world = world_with(Settings::default(), 4, 8);
    world.start(apart("first", 4));
    stall_the_scheduler(&mut world);
    world.start(apart("second", 4));
    assert_eq!(world.nodes_of("second"), ["n0", "n1", "n2", "n3"]);
}

#[test]
fn a_member_is_not_bound_directly_on_the_strength_of_another_gangs_hold() {
    let near = || gang("near", 1, 1).shaped(|shape| shape.affinity.push(term("job", HOST)));
    let spread = || gang("near", 1, 1).shaped(|shape| shape.spread.push(spread_with("job")));
    for job in [near, spread] {
        for (volume_wait, is_direct) in [(0, true), (50, false)] {
            let mut world = world_with(Settings::default(), 2, 8);
            world.scheduler.volume_wait = seconds(volume_wait);
            world.start(gang("evidence", 1, 1));
            world.start(with_volumes(1));
            stall_the_scheduler(&mut world);
            world.start(job());
            assert_eq!((world.bound("near"), world.holds()), if is_direct { (1, 0) } else { (0, 2) });
        }
    }
}

#[test]
fn a_pod_that_waited_for_its_volume_is_not_bound_beside_a_member_that_shuns_it() {
    let mut world = world_with(Settings::default(), 1, 8);
    world.start(gang("evidence", 1, 1));
    world.scheduler.volume_wait = seconds(40);
    world.start(pods("slow", 1, 1).shaped(|shape| shape.unmodelled = Some("volumes".into())));
    world.start(gang("job", 1, 1).shaped(|shape| shape.anti_affinity.push(term("slow", HOST))));
    assert_eq!(world.bound("job"), 1);
    world.run(120);
    assert_eq!(world.bound("slow"), 0);
}
