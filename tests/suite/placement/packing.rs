//! Work that needs no GPU leaves the GPU nodes to the work that does.

use super::*;
use crate::gangs::steps::lands;

#[tokio::test]
async fn cpu_work_keeps_off_the_gpu_node_though_every_node_has_a_device() {
    const ENI: &str = "vpc.amazonaws.com/pod-eni";
    let world = &World::setup().without_controllers().start().await;
    // The first is the tightest fit for Muster, and the second the emptiest for kube-scheduler.
    world.add_node("gpu-small", node().cpu(4).gpus(2).resource(ENI, 9)).await;
    world.add_node("gpu-vast", node().cpu(96).memory("1Ti").gpus(2).resource(ENI, 9)).await;
    world.add_node("cpu", node().cpu(16).resource(ENI, 9)).await;
    knows_nodes(world, 3).await;

    world.apply(pod("lone").cpu(1).memory("16Gi")).await;
    assert_eq!(lands(world, "lone").await, "cpu");
    assert_eq!(nodes_of_pair(world, "prepare", |pod| pod.cpu(2)).await, ["cpu"; 2]);
    let mut trained_on = nodes_of_pair(world, "train", |pod| pod.cpu(4).gpus(2)).await;
    trained_on.sort();
    assert_eq!(trained_on, ["gpu-small", "gpu-vast"]);
}
