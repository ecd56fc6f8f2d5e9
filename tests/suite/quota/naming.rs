//! Whatever names a queue is in it, or is told why not.

use muster::api::names::{GROUP, MIN_MEMBER};

use super::*;

#[tokio::test]
async fn jobs_and_deployments_that_are_no_gangs_count_wait_at_the_limit_and_are_reclaimed_from() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(4)).await;
    add_queues(world, &[("lab", json!({"limit": {GPU: 6}})), ("owner", json!({"guaranteed": {GPU: 4}}))]).await;

    world.apply(labelled(workload("Deployment", "web", 2, pod("").gpus(1)), "lab")).await;
    runs(world, "web", 2).await;
    world.apply(labelled(workload("Job", "batch", 6, pod("").gpus(1)), "lab")).await;
    runs(world, "batch", 4).await;
    uses(world, "lab", 6).await;
    let pods = world.select("Pod", "app=batch").await;
    let waiting = pods.iter().find(|pod| node_of(pod).is_none()).unwrap();
    is_told(world, name_of(waiting), "Queue lab uses 6 of its limit of 6").await;

    // Taking the label off frees nothing.
    world.patch("Deployment", "web", json!({"metadata": {"labels": {QUEUE: null}}})).await;
    world.consistently(MOMENT, "the Job stays at the limit", async || running(world, "batch").await.len() == 4).await;

    run(world, queued(gpu_gang("train", 4), "owner")).await;
    uses(world, "lab", 4).await;
}

#[tokio::test]
async fn a_queue_name_or_a_key_is_honoured_or_reported() {
    let world = &World::start().await;
    world.add_node("node", node().gpus(8)).await;
    add_queues(world, &[("closed", json!({"limit": {"pods": 0}})), ("red", json!({})), ("blue", json!({}))]).await;
    let job = |name: &str, group: &str| {
        workload("Job", name, 1, pod("").annotation(GROUP, group).annotation(MIN_MEMBER, "1"))
    };
    let is_reported = async |words: &str| {
        let says = |event: &Value| event["reason"] == "SettingIgnored" && text(&event["message"]).contains(words);
        world.eventually(&format!("an event says: {words}"), async || world.list("Event").await.iter().any(says)).await;
    };

    world.apply(labelled(job("on-the-job", "on-the-job"), "closed")).await;
    world.apply(merged(job("annotated", "annotated"), json!({"metadata": {"annotations": {QUEUE: "closed"}}}))).await;
    world.apply(gang("on-the-pods", 1).each(|pod| pod.label(QUEUE, "closed"))).await;
    let template = json!({"spec": job("nightly", "nightly")["spec"]});
    let cron = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"}});
    world
        .apply(labelled(merged(cron, json!({"spec": {"schedule": "0 0 31 2 *", "jobTemplate": template}})), "closed"))
        .await;
    for group in ["on-the-job", "annotated", "on-the-pods"] {
        waits(world, group, "QuotaExceeded", "Queue closed").await;
    }
    world.kubectl(&["create", "job", "tonight", "--from=cronjob/nightly"]).await;
    let uid = world.get("Job", "tonight").await["metadata"]["uid"].clone();
    waits(world, &format!("nightly-{}", &text(&uid)[..8]), "QuotaExceeded", "Queue closed").await;

    world
        .apply(merged(job("typo", "typo"), json!({"metadata": {"annotations": {"muster.dev/max-run-time": "1h"}}})))
        .await;
    is_reported("muster.dev/max-run-time has no effect: Muster has no such key; did you mean muster.dev/max-runtime?")
        .await;
    world.apply(gang("misplaced", 1).merge(json!({"metadata": {"labels": {"muster.dev/max-runtime": "1h"}}}))).await;
    is_reported("the label muster.dev/max-runtime has no effect: make it an annotation").await;
    world.apply(pod("lone").annotation("muster.dev/require-topology", "zone")).await;
    is_reported("muster.dev/require-topology has no effect: it is a hint for a gang, and the pod is in none").await;
    world.apply(pod("local").label("kueue.x-k8s.io/queue-name", "absent")).await;
    is_reported("the queue name absent has no effect, as there is no such Queue: the pod is in no queue").await;
    world.apply(pod("from-kai").label("kai.scheduler/queue", "missing")).await;
    is_reported("the queue name missing has no effect, as there is no such Queue: the pod is in no queue").await;

    world.apply(labelled(job("first", "shared"), "red")).await;
    runs(world, "first", 1).await;
    world.apply(labelled(job("second", "shared"), "blue")).await;
    is_reported("the queue name blue has no effect: the gang is in Queue red").await;
    world.wait_for("Queue", "red", "has both", |queue| queue["status"]["used"]["pods"] == "2").await;
}

#[tokio::test]
async fn a_pod_that_is_stuck_terminating_leaves_its_quota_to_its_replacement() {
    let world = &World::start().await;
    world.add_nodes("node", 2, node().gpus(1)).await;
    add_queues(world, &[("lab", json!({"limit": {GPU: 1}}))]).await;
    let train = queued(gpu_gang("train", 1), "lab").each(|pod| pod.spec(json!({"terminationGracePeriodSeconds": 3})));
    run(world, train.clone()).await;
    world.kubelet().keep_terminating("train-0");
    world.delete("Pod", "train-0").await;
    world.apply(train.member(1)).await;
    world.wait_for_phase("Pod", "train-1", "Running").await;
    assert!(world.exists("Pod", "train-0").await);
    uses(world, "lab", 1).await;
}
