//! Sharing a busy cluster, under the real kube-scheduler: reservation, backfill, topology, preemption and queues.

pub mod bookings;
mod learning;
mod parts;
mod preemption;
pub mod queues;
mod reservation;
pub mod status;

use muster::sandbox::kubelet::script;

use crate::gangs::steps::*;
use crate::harness::*;

/// A gang whose members ask for one GPU each.
pub fn gpu_gang(name: &str, members: usize) -> GangBuilder {
    gang(name, members).gpus_each(1)
}

pub fn hinted(gang: GangBuilder, key: &str, value: &str) -> GangBuilder {
    gang.merge(json!({"metadata": {"annotations": {key: value}}}))
}

/// A pod that, once deleted, stays until the test removes it, so that its marks can be read.
pub fn lingering(pod: PodBuilder) -> PodBuilder {
    pod.annotation(script::TERMINATE_AFTER, "1h").spec(json!({"terminationGracePeriodSeconds": 3600}))
}

pub async fn run(world: &World, gang: GangBuilder) {
    let (name, members) = (name_of(&gang.pod_group()).to_owned(), gang.pods().len());
    world.apply(gang).await;
    world.eventually(&format!("{name} runs"), async || world.running(&name).await == members).await;
}

pub async fn terminating(world: &World) -> Vec<Value> {
    let mut pods = world.list("Pod").await;
    pods.retain(|pod| !pod["metadata"]["deletionTimestamp"].is_null());
    pods
}

/// Waits for exactly so many victims, which must have been told these words, and lets them exit.
pub async fn are_evicted(world: &World, count: usize, words: &str) -> Vec<Value> {
    world.eventually(&format!("{count} pods are evicted"), async || terminating(world).await.len() >= count).await;
    world.consistently(MOMENT, "no more are evicted", async || terminating(world).await.len() == count).await;
    let victims = terminating(world).await;
    for victim in &victims {
        let mark = condition(victim, "DisruptionTarget");
        assert!(mark["status"] == "True" && text(&mark["message"]).contains(words), "{mark}");
        world.force_delete("Pod", name_of(victim)).await;
    }
    victims
}

pub async fn nobody_is_evicted(world: &World) {
    // Longer than the pause before Muster looks at a waiting gang again.
    world.consistently(3 * MOMENT, "nobody is evicted", async || terminating(world).await.is_empty()).await;
}

async fn has_event(world: &World, group: &str, reason: &str, words: &str) {
    let says = |event: &Value| event["reason"] == reason && text(&event["message"]).contains(words);
    let recorded = async || world.events("PodGroup", group).await.iter().any(says);
    world.eventually(&format!("{group} has the event {reason}: {words}"), recorded).await;
}
