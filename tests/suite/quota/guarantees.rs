//! Who is evicted for whom: by resource, for members above the quorum, and by the work that is lost.

use super::*;
use crate::sharing::{are_evicted, lingering, nobody_is_evicted};

fn names(pods: &[Value]) -> Vec<&str> {
    pods.iter().map(name_of).collect()
}

#[tokio::test]
async fn guarantees_are_judged_resource_by_resource() {
    let world = &World::start().await;
    world.add_node("node", node().cpu(16).gpus(4)).await;
    let both = json!({"guaranteed": {"cpu": 4, GPU: 2}});
    add_queues(world, &[("red", both.clone()), ("blue", both)]).await;
    let job = |name, queue| queued(gang(name, 1).cpu_each(1).gpus_each(2), queue).each(lingering);
    run(world, queued(gang("prepare", 1).cpu_each(5), "red")).await;
    run(world, job("own", "blue")).await;
    run(world, job("borrowed", "blue")).await;
    world.apply(job("train", "red")).await;
    are_evicted(world, 1, "Queue red is reclaiming what Queue blue borrowed").await;
    starts(world, "train", 1).await;

    // Work that no guarantee covers is not shielded.
    for name in ["red", "blue"] {
        world.patch("Queue", name, json!({"spec": {"guaranteed": {"cpu": null}}})).await;
    }
    for pod in ["prepare-0", "train-0"] {
        world.force_delete("Pod", pod).await;
    }
    run(world, queued(gang("cpus", 1).cpu_each(15), "blue").each(lingering)).await;
    world.apply(job("again", "red")).await;
    assert_eq!(names(&are_evicted(world, 1, "reclaiming").await), ["cpus-0"]);
    starts(world, "again", 1).await;
}

#[tokio::test]
async fn two_sweeps_share_by_their_guarantees() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(4)).await;
    let half = json!({"guaranteed": {GPU: 4}});
    add_queues(world, &[("red", half.clone()), ("blue", half)]).await;
    let sweep = |name| queued(gpu_gang(name, 8).min_member(1), name).each(|pod| pod.label("app", name));
    run(world, sweep("red")).await;
    world.apply(sweep("blue")).await;
    runs(world, "blue", 4).await;
    runs(world, "red", 4).await;
    let output = world.run_muster(&["queue"]).await;
    let listing = String::from_utf8_lossy(&output.stdout);
    assert!(listing.contains("blue") && !listing.contains("No gang waits"), "{listing}");
    nobody_is_evicted(world).await;
}

#[tokio::test]
async fn members_above_the_quorum_preempt_those_that_have_run_least() {
    let world = &World::start().await;
    world.add_nodes("node", 4, node().gpus(1)).await;
    let urgent = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}});
    world.apply(merged(urgent, json!({"value": 100}))).await;
    for name in ["oldest", "older", "younger", "youngest"] {
        run(world, gpu_gang(name, 1).each(lingering)).await;
    }
    world.apply(gpu_gang("sweep", 2).min_member(1).each(|pod| pod.priority_class("urgent"))).await;
    for victim in ["youngest-0", "younger-0"] {
        assert_eq!(names(&are_evicted(world, 1, "its priority, 100, is above 0").await), [victim]);
    }
    starts(world, "sweep", 2).await;
}
