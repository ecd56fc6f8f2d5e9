//! Queues: limits, lending and reclaim, status and metrics, and faults that harm only their own queue.

use muster::api::names::{KUEUE_QUEUE, MAX_RUNTIME, QUEUE, RUN_IN_GAPS};

use super::*;

const GPU: &str = "nvidia.com/gpu";
const EXAMPLE: &str = include_str!("../../../manifests/examples/queues.yaml");

async fn start(setup: Setup) -> World {
    let world = setup.with_proxy().start().await;
    shows(&world, "default", "Ready", "Ready", "").await;
    world
}

pub fn queue(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

pub fn queued(gang: GangBuilder, queue: &str) -> GangBuilder {
    gang.merge(json!({"metadata": {"labels": {QUEUE: queue}}}))
}

async fn shows(world: &World, queue: &str, kind: &str, reason: &str, words: &str) {
    let says = |queue: &Value| {
        let condition = condition(queue, kind);
        condition["reason"] == reason && text(&condition["message"]).contains(words)
    };
    world.wait_for("Queue", queue, &format!("has {kind} with {reason}: {words}"), says).await;
}

/// Waits for the GPUs in use, and the gangs that run and that wait.
async fn counts(world: &World, queue: &str, expected: Value) {
    let has = |queue: &Value| {
        let status = &queue["status"];
        json!([status["used"][GPU], status["runningGangs"], status["waitingGangs"]]) == expected
    };
    world.wait_for("Queue", queue, &format!("counts {expected}"), has).await;
}

both_ways!(idle_quota_is_lent_up_to_the_limit_and_reclaimed);
async fn idle_quota_is_lent_up_to_the_limit_and_reclaimed(setup: Setup) {
    let world = &start(setup).await;
    world.add_nodes("node", 2, node().gpus(8)).await;
    world.apply(EXAMPLE).await;
    world.patch("Queue", "vision", json!({"spec": {"limit": {GPU: 12}}})).await;
    world.apply(queued(gang("stranger", 1), "speech")).await;
    waits(world, "stranger", "NamespaceNotAdmitted", "Queue speech does not list default").await;
    world.patch("Queue", "speech", json!({"spec": {"namespaces": null}})).await;
    starts(world, "stranger", 1).await;

    run(world, queued(gang("owed", 2).gpus_each(4), "vision").each(lingering)).await;
    run(world, queued(gang("borrower", 2).gpus_each(2), "vision").each(lingering)).await;
    world.apply(queued(gpu_gang("over", 1), "vision")).await;
    waits(world, "over", "QuotaExceeded", "Queue vision uses 12 of its limit of 12").await;
    counts(world, "vision", json!(["12", 2, 1])).await;
    counts(world, "lab", json!(["12", 3, 1])).await;
    let metrics = world.metrics().await;
    for (name, queue, label, value) in [
        ("muster_queue_used_resources", "lab", ("resource", GPU), 12.0),
        ("muster_queue_guaranteed_resources", "lab", ("resource", GPU), 16.0),
        ("muster_queue_limit_resources", "vision", ("resource", GPU), 12.0),
        ("muster_waiting_gangs", "vision", ("reason", "QuotaExceeded"), 1.0),
        ("muster_attempts_total", "vision", ("outcome", "bound"), 2.0),
    ] {
        assert_eq!(metrics.get(name, &[("queue", queue), label]), Some(value), "{name}");
    }
    let writes = || world.proxy().count(requests("write", "*").when(|seen| seen.resource.starts_with("queues")));
    let before = writes();
    world.consistently(4 * MOMENT, "no Queue is written", async || writes() == before).await;

    world.apply(queued(gang("lender", 2).gpus_each(4), "speech")).await;
    let victims = are_evicted(world, 2, "Queue speech is reclaiming what Queue vision borrowed").await;
    assert!(victims.iter().all(|pod| name_of(pod).starts_with("borrower")), "{victims:?}");
    starts(world, "lender", 2).await;
    counts(world, "speech", json!(["8", 2, 0])).await;
    assert_eq!(world.metrics().await.get("muster_evictions_total", &[("queue", "vision")]), Some(2.0));
    let table = world.kubectl(&["get", "queues.muster.dev", "speech", "-o", "wide"]).await;
    assert!(["PARENT", "lab", "Ready", r#""nvidia.com/gpu":"8""#].iter().all(|it| table.contains(it)), "{table}");

    world.clear().await;
    counts(world, "lab", json!([null, 0, 0])).await;
    world.delete("Queue", "speech").await;
    world.eventually("its series are gone", async || !world.metrics().await.0.contains("speech")).await;
}

both_ways!(a_fault_is_reported_and_stops_nothing_else);
async fn a_fault_is_reported_and_stops_nothing_else(setup: Setup) {
    let world = &start(setup).await;
    world.apply(super::status::flavor("broken", json!({"no such key": "x"}))).await;
    super::status::is_recorded(world, "Flavor", "broken", "InvalidSpec", "spec.nodeLabels").await;
    world.apply(EXAMPLE).await;
    world.delete("Queue", "speech").await;
    world.add_node("node", node()).await;
    for (name, spec, reason, words) in [
        ("bad", json!({"limit": {"cpu": "lots"}}), "InvalidSpec", "spec.limit[cpu]"),
        ("heir", json!({"parent": "bad"}), "InvalidParent", "Queue bad is invalid"),
        ("egg", json!({"parent": "hen"}), "ParentNotFound", "Queue hen does not exist"),
        ("hen", json!({"parent": "egg"}), "Cycle", "hen -> egg -> hen"),
    ] {
        world.apply(queue(name, spec)).await;
        shows(world, name, "Ready", reason, words).await;
    }
    world.apply(queued(gang("stuck", 1), "egg")).await;
    waits(world, "stuck", "InvalidQueue", "is a cycle").await;
    world.apply(queued(gang("lost", 1), "typo")).await;
    waits(world, "lost", "QueueNotFound", "Queue typo does not exist").await;
    let metrics = world.metrics().await;
    assert_eq!(metrics.get("muster_waiting_gangs", &[("queue", ""), ("reason", "QueueNotFound")]), Some(1.0));
    assert!(!metrics.0.contains("typo"));

    world.patch("Queue", "lab", json!({"spec": {"guaranteed": {GPU: 4}}})).await;
    shows(world, "lab", "Overpromised", "ChildrenExceedGuarantee", "guaranteed 8 nvidia.com/gpu, and it has 4").await;
    run(world, queued(gang("fine", 1), "vision")).await;
    world.patch("Queue", "hen", json!({"spec": {"parent": null}})).await;
    world.apply(queue("typo", json!({}))).await;
    starts(world, "stuck", 1).await;
    starts(world, "lost", 1).await;
}

both_ways!(workloads_and_annotations_pass_on_their_queue_and_hints);
async fn workloads_and_annotations_pass_on_their_queue_and_hints(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node()).await;
    world.apply(queue("closed", json!({"limit": {"pods": 0}}))).await;
    shows(world, "closed", "Ready", "Ready", "").await;
    world.apply(gang("job", 2).annotation_only().each(|pod| pod.label(QUEUE, "closed")).job()).await;
    waits(world, "job", "QuotaExceeded", "Queue closed").await;
    world.apply(gang("kueue", 1).annotation_only().each(|pod| pod.label(KUEUE_QUEUE, "closed"))).await;
    waits(world, "kueue", "QuotaExceeded", "Queue closed").await;
    run(world, gang("fallback", 1).annotation_only().each(|pod| pod.label(KUEUE_QUEUE, "absent"))).await;

    let mut job = include_str!("../../../manifests/examples/pytorchjob.yaml").documents().unwrap().remove(0);
    json_patch::merge(
        &mut job,
        &json!({"metadata": {"labels": {QUEUE: "closed"}, "annotations": {RUN_IN_GAPS: "true"}}}),
    );
    world.apply(job).await;
    let group = waits(world, "pytorchjob-all-reduce", "QuotaExceeded", "Queue closed").await;
    assert_eq!([RUN_IN_GAPS, MAX_RUNTIME].map(|hint| text(&group["metadata"]["annotations"][hint])), ["true", "1800s"]);
}

both_ways!(a_bad_hint_is_named);
async fn a_bad_hint_is_named(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node()).await;
    world.apply(hinted(gang("vague", 1), RUN_IN_GAPS, "maybe")).await;
    waits(world, "vague", "InvalidPodGroup", "muster.dev/run-in-gaps: \"maybe\"").await;
}

both_ways!(the_default_queue_can_be_limited_and_comes_back);
async fn the_default_queue_can_be_limited_and_comes_back(setup: Setup) {
    let world = &start(setup).await;
    world.add_node("node", node()).await;
    world.apply(queue("default", json!({"limit": {"cpu": 1}}))).await;
    world.wait_for("Queue", "default", "has been read", |it| condition(it, "Ready")["observedGeneration"] == 2).await;
    world.apply(gang("plain", 2).cpu_each(1)).await;
    waits(world, "plain", "QuotaExceeded", "Queue default").await;
    world.delete("Queue", "default").await;
    starts(world, "plain", 2).await;
    shows(world, "default", "Ready", "Ready", "").await;
}
