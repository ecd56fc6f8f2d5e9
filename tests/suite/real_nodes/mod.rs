//! The chart on real kubelets, with containerd, kube-proxy and CoreDNS. These tests need root.
//!
//! A cluster takes a while to start, so each test is a story of several steps.

mod avoidance;
mod chart;
mod gangs;
mod reports;
mod rig;
mod workloads;

use rig::{Nodes, on_real_nodes};

use crate::harness::*;

/// BusyBox, bash and the scripts in `rig/programs`.
const TOOLS: &str = "test.invalid/tools:1";
/// Nothing listens there, on the node's own loopback.
const NO_REGISTRY: &str = "localhost:1";
/// A first process gets only the signals that it has a handler for.
const UNTIL_STOPPED: &str = "trap 'exit 143' TERM; sleep 2147483647 & wait";

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": TOOLS, "command": ["sh", "-c", script]})
}

/// Gives the pod one container, which runs a shell script. Requests come after this.
fn running(pod: PodBuilder, script: &str) -> PodBuilder {
    pod.spec(json!({"containers": [container("main", script)]}))
}

/// Two workers, whose container is named `tensorflow`. Its PodGroup is `tfjob-NAME`.
fn tf_job(name: &str, worker: PodBuilder) -> Value {
    let template = worker.spec(json!({"restartPolicy": null})).template();
    let spec = json!({"tfReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}});
    json!({"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": {"name": name}, "spec": spec})
}

/// The events about pods that a kubelet had no room for.
async fn rejections(world: &World) -> Vec<Value> {
    let mut events = world.list("Event").await;
    events.retain(|event| event["reason"].as_str().is_some_and(|reason| reason.starts_with("OutOf")));
    events
}

/// Runs a gang of two to its end.
async fn a_gang_runs(world: &World, name: &str) {
    world.apply(gang(name, 2).each(|pod| running(pod, "true"))).await;
    world.wait_for_phase("PodGroup", name, "Finished").await;
}
