//! Gangs with volumes, under the real kube-scheduler.
//!
//! Nodes that a volume rules out are the tightest fit, so a planner that ignored the volume would choose them.

mod bound;
mod limits;
mod preemption;
mod unbound;

use crate::gangs::steps::*;
use crate::harness::*;
use crate::sharing::{gpu_gang, run};

async fn start() -> World {
    World::setup().without_controllers().start().await
}

/// The node `a` has two GPUs and `b` has three. Each is in the zone of its name.
async fn add_two_zones(world: &World) {
    for (name, gpus) in [("a", 2), ("b", 3)] {
        world.add_node(name, node().gpus(gpus).label(ZONE, name)).await;
    }
}

fn mounting(name: &str, members: usize, claim: &str) -> GangBuilder {
    gpu_gang(name, members).each(|pod| pod.mounts(claim))
}

/// Applies a gang whose members each mount a bound claim of their own name.
async fn apply_with_own_volumes(world: &World, gang: GangBuilder, change: impl Fn(VolumeBuilder) -> VolumeBuilder) {
    for (index, member) in gang.pods().iter().enumerate() {
        let name = name_of(member);
        world.apply(gang.member(index).mounts(name).needs(change(volume(name)))).await;
    }
    world.apply(gang.pod_group()).await;
}
