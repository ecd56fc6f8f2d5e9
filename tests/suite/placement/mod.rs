//! Which nodes members get, where kube-scheduler's own choice or arithmetic is the measure.

mod packing;
mod preferences;
mod resizing;

use crate::gangs::steps::starts;
use crate::harness::*;

/// Submits a gang of two such pods, and returns their nodes once they are bound.
async fn nodes_of_pair(world: &World, name: &str, member: impl FnOnce(PodBuilder) -> PodBuilder) -> Vec<String> {
    world.apply(gang(name, 2).each(member)).await;
    starts(world, name, 2).await;
    world.members(name).await.iter().filter_map(node_of).map(str::to_owned).collect()
}

/// A preference can only choose among the nodes that Muster has heard of.
async fn knows_nodes(world: &World, count: usize) {
    let known = async || world.metrics().await.sum("muster_tracked_objects", &[("kind", "nodes")]);
    world.eventually("Muster knows the nodes", async || known().await == count as f64).await;
}
