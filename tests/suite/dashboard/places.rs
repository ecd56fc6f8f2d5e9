//! The pages of a node, of a queue and of an error, in a real browser.

use muster::api::names::{MAX_RUNTIME, QUEUE};

use super::browser::Browser;
use super::page::close_with_no_complaint;
use super::*;
use crate::gangs::steps::*;
use crate::sharing::status::flavor;

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn in_queue(name: &str, queue: &str, gpus: u32) -> GangBuilder {
    gang(name, 1).gpus_each(gpus).merge(json!({"metadata": {"labels": {QUEUE: queue}}}))
}

#[tokio::test]
async fn a_node_and_a_queue_each_have_a_page() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("full", node().gpus(4).label("rack", "r1").resource("example.com/fpga", 1)).await;
    world.add_node("resting", node()).await;
    world.kubectl(&["cordon", "resting"]).await;
    let later = json!({"nodeSelector": {"rack": "r1"}, "start": "2100-01-01T00:00:00Z", "end": "2100-01-02T00:00:00Z"});
    let vision = json!({"parent": "lab", "guaranteed": {"nvidia.com/gpu": 1}});
    let policy = vec![
        flavor("r1", json!({"rack": "r1"})),
        object("Queue", "lab", json!({"guaranteed": {"nvidia.com/gpu": 4}})),
        object("Queue", "vision", vision),
    ];
    world.apply(policy).await;
    world.apply(in_queue("detect", "vision", 2)).await;
    world.apply(in_queue("supervision", "default", 1)).await;
    world.apply(pod("notebook").gpus(1).on_node("full")).await;
    let stuck = gang("stuck", 1).each(|pod| never_ready(pod.request("example.com/fpga", 1)));
    world
        .apply(
            stuck
                .spec(json!({"maxScheduleTime": "1h"}))
                .merge(json!({"metadata": {"annotations": {MAX_RUNTIME: "1h"}}})),
        )
        .await;
    starts(world, "detect", 1).await;
    starts(world, "supervision", 1).await;
    world.wait_for_phase("PodGroup", "stuck", "PreScheduling").await;
    world.apply(object("NodeBooking", "firmware", later)).await;

    let mut browser = Browser::start(world.cluster.dir()).await;
    browser.visit(world, "/").await;
    browser.shows("#nodes", &["resting cordoned", "full 4/4"]).await;
    browser.click("#nodes", "full").await;
    browser.shows("#gangs", &["default/detect 1 pod vision 2 GPU", "default/supervision"]).await;
    browser.shows("#pods", &["default/notebook 1 GPU"]).await;
    browser.shows("#holds", &["default/stuck", "for a start that is under way"]).await;
    browser.shows("#bookings", &["firmware: starts in"]).await;
    browser.visit(world, "/?q=resting").await;
    browser.click("#found", "resting").await;
    browser.shows("#node", &["cordoned"]).await;
    assert!(!browser.text("#node").await.contains("taint"));

    for name in ["lab", "vision"] {
        browser.visit(world, "/").await;
        browser.shows("#queues li:has(.name)", &["lab › vision"]).await;
        browser.click("#queues", name).await;
        browser.shows("h1", &[&format!("Queue {name}")]).await;
        browser.shows("#timeline", &["default/detect"]).await;
        browser.shows("#queues", &["Flavor r1: 2 used", "Users: namespace:default 2"]).await;
        assert!(!browser.text("main").await.contains("supervision"));
        assert_eq!(browser.eval("document.querySelectorAll('#use rect.used').length > 0").await, true);
    }
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn long_names_are_whole_on_a_phone_and_each_error_has_a_page() {
    let world = &World::setup().without_controllers().start().await;
    let long = |end: &str| format!("{}{end}", "averylongnamethatgoeson".repeat(2));
    let (node_name, queue) = (long("-node-1"), long("-queue"));
    world.add_node(&node_name, node().gpus(1)).await;
    world.apply(object("Queue", &queue, json!({}))).await;
    for end in ["-1", "-2"] {
        world.apply(in_queue(&long(end), &queue, 1)).await;
    }
    world.eventually("both are listed", async || world.operations("/").await.1.contains("InsufficientResources")).await;
    let mut browser = Browser::start(world.cluster.dir()).await;
    let pages = [
        "/".into(),
        format!("/nodes/{node_name}"),
        format!("/queues/{queue}"),
        format!("/gangs/default/{}", long("-1")),
    ];
    let is_cut = "(it) => it.scrollWidth > it.clientWidth + 1 && it.clientWidth > 1 && !it.closest('svg')";
    let cut = format!(
        "[...document.querySelectorAll('html, main, main *')].filter({is_cut}).map((it) => it.outerHTML.slice(0, 80))"
    );
    for width in [375, 1440] {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        browser.call("Emulation.setDeviceMetricsOverride", screen).await;
        for path in &pages {
            browser.visit(world, path).await;
            browser.shows("main", &["averylongname"]).await;
            assert_eq!(browser.eval(&cut).await, json!([]), "{path} at {width} pixels");
        }
    }
    for (path, status, words) in [
        ("/?rows=abc", 400, "That address cannot be read"),
        ("/nodes?block=-1", 400, "block"),
        ("/gangs/%ff/a", 400, "That address cannot be read"),
        ("/gangs/vision", 404, "Search for vision"),
        ("/a/b/c/d/", 404, "No such page"),
        ("/nodes/absent", 404, "No such node"),
        ("/queues/absent", 404, "No such queue"),
    ] {
        assert_eq!(world.operations(path).await.0, status, "{path}");
        browser.visit(world, path).await;
        browser.shows("main", &[words, "Front page"]).await;
        assert_eq!(
            browser.eval("getComputedStyle(document.querySelector('.notice')).textAlign").await,
            "center",
            "{path}"
        );
    }
    browser.close().await;
}
