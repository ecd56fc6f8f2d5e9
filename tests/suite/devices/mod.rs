//! Gangs that get their GPUs through DRA, under the real kube-scheduler and resource claim controller.

mod capacity;
mod freeing;
mod inexact;
mod newer_defaults;
mod preemption;
mod requests;
mod sharing;

use crate::gangs::steps::*;
use crate::harness::*;

/// What devices of [`GPU_CLASS`] count as, while the class has no extended resource.
pub const RESOURCE: &str = "deviceclass.resource.kubernetes.io/gpu.example.com";
const GPU: &str = "nvidia.com/gpu";

/// The class, and the template `one` for one of its devices.
pub fn class_and_template() -> Vec<Value> {
    vec![device_class(GPU_CLASS, &[]), devices(1).template("one")]
}

async fn start(setup: Setup) -> World {
    needs_dra();
    let world = setup.start().await;
    world.apply(class_and_template()).await;
    world
}

/// The same with the gates of newer versions, and a class that serves `nvidia.com/gpu`.
async fn start_newer(setup: Setup) -> World {
    let world = setup.with_newer_defaults().start().await;
    let mut objects = class_and_template();
    objects[0]["spec"]["extendedResourceName"] = GPU.into();
    world.apply(objects).await;
    world
}

/// Publishes a slice, and then adds its node.
async fn add_node_with(world: &World, slice: SliceBuilder) {
    add_shaped_node_with(world, node(), slice).await;
}

async fn add_shaped_node_with(world: &World, shape: SimNode, slice: SliceBuilder) {
    world.apply(&slice).await;
    world.add_node(text(&slice.json()["spec"]["nodeName"]), shape).await;
}

/// A gang whose members each get a claim from this template.
pub fn claiming(name: &str, members: usize, template: &str) -> GangBuilder {
    gang(name, members).each(|pod| pod.claims_from(template))
}

/// The allocation results of the claims whose names start with `prefix`.
pub async fn allocated(world: &World, prefix: &str) -> Vec<Value> {
    let claims = world.list("ResourceClaim").await;
    let results = |claim: &Value| claim["status"]["allocation"]["devices"]["results"].as_array().cloned();
    claims.iter().filter(|claim| name_of(claim).starts_with(prefix)).filter_map(results).flatten().collect()
}

pub async fn until_allocated(world: &World, prefix: &str, count: usize) {
    let what = format!("{count} devices are allocated to {prefix}");
    world.eventually(&what, async || allocated(world, prefix).await.len() == count).await;
}

/// Creates the members of two gangs in turn, which is what makes kube-scheduler alone give each gang a part.
async fn interleave(world: &World, gangs: [&GangBuilder; 2]) {
    world.apply(gangs.map(GangBuilder::pod_group).to_vec()).await;
    let pairs = gangs[0].pods().into_iter().zip(gangs[1].pods());
    world.apply(pairs.flat_map(<[Value; 2]>::from).collect::<Vec<_>>()).await;
}

/// Waits until the gang `left` or `right` has so many members bound, and returns its name and then the other's.
async fn one_starts(world: &World, members: usize) -> [&'static str; 2] {
    let whole = async |group| world.bound(group).await == members;
    world.eventually("one gang is bound whole", async || whole("left").await || whole("right").await).await;
    if whole("left").await { ["left", "right"] } else { ["right", "left"] }
}

/// A gang of two for which kube-scheduler allocates the devices of `NAME-0`, and never brings `NAME-1`.
pub async fn submit_half_ready(world: &World, gang: &GangBuilder) {
    world.apply(vec![gang.pod_group(), gang.member(0).json()]).await;
    world.apply(never_ready(gang.member(1))).await;
}
