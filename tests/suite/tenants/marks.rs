//! The webhook keeps the marks on bound pods, and nothing else depends on it.

use muster::api::names::{ADMITTED, ATTEMPT, EVICTED};

use super::*;

const UNREACHED: &str = "failed calling webhook";

fn marked(key: &str, value: Option<&str>) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

#[track_caller]
fn is_refused<T: std::fmt::Debug>(answer: anyhow::Result<T>, words: &str) {
    let error = format!("{:#}", answer.unwrap_err());
    assert!(error.contains("marks.webhooks.muster.dev") && error.contains(words), "{error}");
}

#[tokio::test]
async fn a_bound_pods_marks_cannot_be_changed_or_forged() {
    let (world, tenant) = &start(2).await;
    run(world, gpu_gang("pair", 2)).await;
    tenant.create(pod("placed").on_node("node")).await;
    let written = world.get("Pod", "pair-0").await["metadata"]["annotations"].take();
    for key in [ATTEMPT, ADMITTED] {
        let words = &format!("[{key}]: it records how the pod was bound");
        for (pod, value) in [("pair-0", Some("other")), ("pair-0", Some("")), ("pair-0", None), ("placed", Some("x"))] {
            is_refused(tenant.objects.patch("Pod", pod, marked(key, value)).await, words);
            is_refused(tenant.objects.patch_status("Pod", pod, marked(key, value)).await, words);
        }
    }
    is_refused(tenant.objects.patch("Pod", "pair-0", json!({"metadata": {"annotations": null}})).await, ATTEMPT);
    assert_eq!(world.get("Pod", "pair-0").await["metadata"]["annotations"], written);

    for key in [ATTEMPT, ADMITTED, EVICTED] {
        let forged = pod("forged").on_node("node").annotation(key, "x");
        is_refused(tenant.objects.create(forged).await, &format!("[{key}]: only Muster sets it"));
    }
}

#[tokio::test]
async fn marks_that_a_pod_comes_with_are_replaced_when_it_is_bound() {
    let (world, tenant) = &start(2).await;
    let copied = |pod: PodBuilder| pod.annotation(ATTEMPT, "x/1").annotation(ADMITTED, "{}").annotation(EVICTED, "x");
    tenant.create(gpu_gang("copy", 1).each(copied)).await;
    let group = world.wait_for_phase("PodGroup", "copy", "Running").await;
    let marks = world.get("Pod", "copy-0").await["metadata"]["annotations"].take();
    assert!(text(&marks[ATTEMPT]).starts_with(text(&group["metadata"]["uid"])), "{marks}");
    assert!(text(&marks[ADMITTED]).contains(r#""podGroup":"copy""#) && marks[EVICTED] == "", "{marks}");

    tenant.create(copied(pod("alone"))).await;
    lands(world, "alone").await;
    assert_eq!(world.get("Pod", "alone").await["metadata"]["annotations"][ADMITTED], "none");
}

#[tokio::test]
async fn an_eviction_cannot_be_taken_back() {
    let (world, tenant) = &start(2).await;
    world.apply(priority_class("high", 100)).await;
    run(world, gpu_gang("low", 2).each(crate::sharing::lingering)).await;
    world.apply(gpu_gang("other/high", 2).each(|pod| pod.priority_class("high"))).await;
    let is_marked = |pod: &Value| text(&pod["metadata"]["annotations"][EVICTED]).contains("other/high");
    world.wait_for("Pod", "low-0", "is marked", is_marked).await;
    for value in [Some(""), None] {
        is_refused(tenant.objects.patch("Pod", "low-0", marked(EVICTED, value)).await, "cannot be taken back");
        is_refused(tenant.objects.patch_status("Pod", "low-0", marked(EVICTED, value)).await, "cannot be taken back");
    }
}

#[tokio::test]
async fn while_the_webhook_is_down_only_a_change_of_marks_is_refused() {
    let (world, tenant) = &mut start(2).await;
    run(world, gpu_gang("low", 2)).await;
    // The registrations stay, and lead nowhere.
    world.stop_muster().await;
    is_refused(tenant.objects.patch("Pod", "low-0", marked(ADMITTED, None)).await, UNREACHED);
    is_refused(tenant.objects.create(pod("forged").on_node("node").annotation(ATTEMPT, "x/1")).await, UNREACHED);

    tenant.patch("Pod", "low-0", json!({"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}})).await;
    tenant.create(pod("placed").on_node("node")).await;
    tenant.create(pod("foreign").scheduler("volcano").on_node("node").annotation(ATTEMPT, "x/1")).await;
    tenant.patch("Pod", "foreign", marked(ATTEMPT, None)).await;
    world.wait_for_phase("Pod", "placed", "Running").await;

    // A Muster that serves no webhook marks, evicts and binds.
    world.start_muster(&[]).await;
    world.start_scheduler().await;
    world.apply(priority_class("high", 100)).await;
    world.apply(gpu_gang("other/high", 2).each(|pod| pod.priority_class("high"))).await;
    world.wait_for_phase("PodGroup", "other/high", "Running").await;
    is_refused(world.cluster.objects().patch("Pod", "other/high-0", marked(ATTEMPT, None)).await, UNREACHED);
}
