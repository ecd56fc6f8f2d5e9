//! All or nothing: gangs that compete, gangs that do not quite fit, and members that rule each other out.

use std::collections::BTreeSet;

use super::steps::*;
use crate::harness::*;

fn setup() -> Setup {
    World::setup().without_controllers()
}

/// Waits until one of the two gangs is whole, checks that the other has nothing, and returns them in that order.
async fn winner_and_loser<'a>(world: &World, [one, other]: [&'a str; 2], size: usize) -> [&'a str; 2] {
    world.eventually("one gang is whole", async || world.bound(one).await.max(world.bound(other).await) == size).await;
    let order = if world.bound(one).await == size { [one, other] } else { [other, one] };
    stays_unbound(world, order[1]).await;
    order
}

both_ways!(two_gangs_of_five_on_seven_cpus_end_as_five_and_zero, setup());
async fn two_gangs_of_five_on_seven_cpus_end_as_five_and_zero(world: &World) {
    world.add_node("node", node().cpu(7)).await;
    tokio::join!(world.apply(gang("red", 5).cpu_each(1)), world.apply(gang("blue", 5).cpu_each(1)));
    let [winner, loser] = winner_and_loser(world, ["red", "blue"], 5).await;

    for index in 0..5 {
        world.kubelet().succeed(&format!("{winner}-{index}")).await.unwrap();
    }
    starts(world, loser, 5).await;
}

both_ways!(a_gang_short_of_one_cpu_waits_and_blocks_nobody, setup());
async fn a_gang_short_of_one_cpu_waits_and_blocks_nobody(world: &World) {
    world.add_nodes("node", 2, node().cpu(4)).await;
    world.apply(gang("nine", 9).cpu_each(1)).await;
    waits(world, "nine", "InsufficientResources", "8 of 9 members fit; short 1 cpu").await;
    stays_unbound(world, "nine").await;

    world.apply(pod("plain").cpu(4)).await;
    lands(world, "plain").await;
    world.force_delete("Pod", "plain").await;

    world.add_node("ninth", node().cpu(1)).await;
    starts(world, "nine", 9).await;
}

both_ways!(interleaved_gangs_do_not_split_the_freed_nodes, setup());
async fn interleaved_gangs_do_not_split_the_freed_nodes(world: &World) {
    for name in world.add_nodes("node", 2, node().gpus(1)).await {
        world.apply(pod(&format!("on-{name}")).gpus(1).on_node(&name)).await;
    }
    // A tie that only a timeout broke would outlast the test.
    let [p, q] = ["p", "q"].map(|name| gang(name, 2).gpus_each(1).spec(json!({"maxScheduleTime": "1h"})));
    world.apply(vec![p.pod_group(), q.pod_group()]).await;
    for member in [p.member(0), q.member(0), p.member(1), q.member(1)] {
        world.apply(member).await;
    }
    is_unschedulable(world, "q-1").await;
    for name in ["on-node-0", "on-node-1"] {
        world.delete("Pod", name).await;
    }
    winner_and_loser(world, ["p", "q"], 2).await;
}

both_ways!(members_with_anti_affinity_need_a_node_each, setup());
async fn members_with_anti_affinity_need_a_node_each(world: &World) {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}});
    let repelled = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    needs_a_node_each(world, repelled, "pod anti-affinity").await;
}

both_ways!(members_with_one_host_port_need_a_node_each, setup());
async fn members_with_one_host_port_need_a_node_each(world: &World) {
    let ports = json!([{"containerPort": 29500, "hostPort": 29500}]);
    let same_port = json!({"containers": [{"name": "main", "image": "none", "ports": ports}]});
    needs_a_node_each(world, same_port, "host port").await;
}

async fn needs_a_node_each(world: &World, spec: Value, cause: &str) {
    world.add_nodes("node", 2, node().gpus(8)).await;
    world.apply(gang("apart", 3).each(|pod| pod.label("app", "apart").spec(spec)).gpus_each(1)).await;
    waits(world, "apart", "PlacementConflict", cause).await;
    stays_unbound(world, "apart").await;

    world.add_node("third", node().gpus(8)).await;
    starts(world, "apart", 3).await;
    assert_eq!(world.members("apart").await.iter().filter_map(node_of).collect::<BTreeSet<_>>().len(), 3);
}

both_ways!(each_member_is_planned_with_its_own_constraints, setup());
async fn each_member_is_planned_with_its_own_constraints(world: &World) {
    world.add_nodes("gpu", 2, node().gpus(8).label("pool", "gpu")).await;
    let train = gang("train", 3);
    let member = |index, pool: &str| train.member(index).spec(json!({"nodeSelector": {"pool": pool}}));
    let members = [member(0, "cpu").cpu(1), member(1, "gpu").gpus(8), member(2, "gpu").gpus(8)];
    world.apply(train.pod_group()).await;
    world.apply(members.map(|member| member.json()).to_vec()).await;
    waits(world, "train", "NoMatchingNodes", "2 of 3 members fit").await;
    stays_unbound(world, "train").await;

    world.add_node("cpu-0", node().label("pool", "cpu")).await;
    starts(world, "train", 3).await;
    assert_eq!(lands(world, "train-0").await, "cpu-0");
}
