//! The promises through crashes, failover and a faulty API server.
//!
//! Gangs run on pools of one-GPU nodes, so that a test can say which of its gangs compete.

mod api_server;
mod bypass;
mod chaos;
mod commits;
mod failover;
mod losses;
mod refusals;
mod restart;
mod throttling;
mod unfinished;

use crate::harness::*;

fn pool_node(pool: &str) -> SimNode {
    node().gpus(1).label("pool", pool)
}

/// Nodes named `POOL-node-0` upward.
async fn add_pool(world: &World, pool: &str, count: usize) {
    world.add_nodes(&format!("{pool}-node"), count, pool_node(pool)).await;
}

/// A gang that needs one node of the pool for each member.
fn gang_in(pool: &str, name: &str, members: usize) -> GangBuilder {
    gang(name, members).gpus_each(1).each(|pod| pod.spec(json!({"nodeSelector": {"pool": pool}})))
}

/// A pod that takes a node's GPU without asking any scheduler.
fn intruder(name: &str, node: &str) -> PodBuilder {
    pod(name).scheduler("default-scheduler").gpus(1).on_node(node)
}

/// The real Bindings of the pods whose names start with `prefix`.
fn bindings(prefix: &str) -> Match {
    let prefix = prefix.to_owned();
    requests("create", "pods/binding").when(move |seen| !seen.dry_run && seen.name.starts_with(&prefix))
}

async fn until_bound(world: &World, group: &str, count: usize) {
    world.eventually(&format!("{group} has {count} bound"), async || world.bound(group).await == count).await;
}

async fn until_reason(world: &World, group: &str, reason: &str) -> Value {
    let waits = |group: &Value| condition(group, "Scheduled")["reason"] == reason;
    world.wait_for("PodGroup", group, &format!("gives the reason {reason}"), waits).await
}

/// Submits a gang and throttles its last member's Binding, until the others are bound. The fault keeps it that way.
async fn half_bind(world: &World, proxy: &Proxy, gang: &GangBuilder) -> Fault {
    let pods = gang.pods();
    let fault = proxy.fail(bindings(name_of(&pods[pods.len() - 1])), 429);
    world.apply(gang).await;
    until_bound(world, name_of(&gang.pod_group()), pods.len() - 1).await;
    world.eventually("the last Binding is tried", async || fault.hits() > 0).await;
    fault
}

async fn lease_holder(world: &World, lease: &str) -> String {
    world.get("Lease", lease).await["spec"]["holderIdentity"].as_str().unwrap_or_default().to_owned()
}
