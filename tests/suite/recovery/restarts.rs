//! Restarting in place, and moving whole.

use super::*;
use crate::sharing::gpu_gang;

async fn crash(world: &World, app: &str) {
    for pod in running(world, app).await {
        // The controller of a PyTorchJob may have deleted it already, for its sibling's failure.
        let result = world.kubelet().fail(name_of(&pod), 134).await;
        assert!(
            result.is_ok() || world.get("Pod", name_of(&pod)).await["metadata"]["uid"] != pod["metadata"]["uid"],
            "{result:?}"
        );
    }
}

async fn uids(world: &World, app: &str) -> Vec<Value> {
    running(world, app).await.iter().map(|pod| pod["metadata"]["uid"].clone()).collect()
}

#[tokio::test]
async fn a_pytorchjob_whose_pods_all_abort_restarts_ahead_of_a_younger_job() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    let container = json!({"name": "pytorch", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 1}}});
    let template = json!({"metadata": {"labels": {"app": "train"}}, "spec": {"containers": [container]}});
    let replica = json!({"replicas": 1, "restartPolicy": "ExitCode", "template": template});
    let spec = json!({"pytorchReplicaSpecs": {"Master": replica, "Worker": replica}});
    world
        .apply(
            json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "train"}, "spec": spec}),
        )
        .await;
    runs(world, "train", 2).await;
    world.apply(gpu_gang("younger", 2)).await;
    waits(world, "younger", "InsufficientResources", "").await;

    let before = uids(world, "train").await;
    crash(world, "train").await;
    let has_restarted = async || {
        let now = uids(world, "train").await;
        now.len() == 2 && now.iter().all(|uid| !before.contains(uid))
    };
    world.eventually("its new pods run", has_restarted).await;
    assert_eq!(world.bound("younger").await, 0);
}

#[tokio::test]
async fn a_job_keeps_its_places_while_it_restarts_and_frees_them_when_it_ends() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    world.apply(workload("Job", "train", 2, member_of("train", 2).gpus(1))).await;
    runs(world, "train", 2).await;
    world.apply(gpu_gang("younger", 2)).await;
    waits(world, "younger", "InsufficientResources", "").await;

    // The Job's controller waits for some 20 s before it makes the pods again.
    crash(world, "train").await;
    waits(world, "train", "Restarting", "their places are kept until").await;
    let output = world.run_muster(&["queue"]).await;
    let listing = String::from_utf8_lossy(&output.stdout);
    assert!(listing.lines().any(|line| line.contains("train") && line.contains("Restarting")), "{listing}");
    assert_eq!(world.bound("younger").await, 0);

    world.patch("Job", "train", json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    starts(world, "younger", 2).await;
}

#[tokio::test]
async fn a_job_that_opts_in_moves_whole_when_its_rack_cannot_hold_it() {
    let world = &World::start().await;
    for rack in ["a", "b"] {
        world.add_nodes(rack, 2, node().gpus(1).label("rack", rack)).await;
    }
    let hints = json!({"muster.dev/require-topology": "rack", "muster.dev/on-member-loss": "Release"});
    let deployment = workload("Deployment", "train", 2, member_of("train", 2).gpus(1));
    world.apply(merged(deployment, json!({"metadata": {"annotations": hints}}))).await;
    runs(world, "train", 2).await;
    let lost = running(world, "train").await.remove(0);
    let node = node_of(&lost).unwrap();
    world.lose_node(node).await;
    world.force_delete("Pod", name_of(&lost)).await;
    let has_moved = async || {
        let pods = running(world, "train").await;
        pods.iter().filter_map(node_of).filter(|other| other[..1] != node[..1]).count() == 2
    };
    world.eventually("it runs in the other rack", has_moved).await;
}
