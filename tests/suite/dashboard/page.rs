//! The page as a person sees it, in a real browser.

use muster::api::names::{MAX_RUNTIME, QUEUE};

use super::browser::Browser;
use super::*;
use crate::gangs::steps::never_ready;

const MARKUP: &str = "<img src=x><b id=made>&amp;</b>";

/// The lowest WCAG contrast between any text and what is behind it, and the brightness of the page.
const CONTRAST: &str = include_str!("contrast.js");

fn training(name: &str, members: usize) -> GangBuilder {
    let hints = json!({"labels": {QUEUE: "vision"}, "annotations": {MAX_RUNTIME: "1h"}});
    gang(name, members).gpus_each(4).merge(json!({"metadata": hints}))
}

/// kube-scheduler never passes a member whose volume is missing, so its room stays held.
fn stuck() -> GangBuilder {
    let stuck = gang("stuck", 1).each(|pod| never_ready(pod.request("example.com/fpga", 1)));
    stuck.spec(json!({"maxScheduleTime": "1h"}))
}

/// A PodGroup whose reason for waiting quotes markup.
fn faulty() -> Value {
    gang("faulty", 1).spec(json!({"priorityClassName": MARKUP})).pod_group()
}

async fn add_a_running_and_a_waiting_gang(world: &World) {
    world.add_nodes("node", 3, node().gpus(4)).await;
    world.add_node("fpga", node().resource("example.com/fpga", 2)).await;
    let (name, spec) = (json!({"name": "vision"}), json!({"guaranteed": {"nvidia.com/gpu": 4}}));
    world.apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": name, "spec": spec})).await;
    world.apply(training("first", 2)).await;
    world.wait_for_phase("PodGroup", "first", "Running").await;
    world.apply(training("second", 3)).await;
}

/// The page of an empty cluster.
async fn open() -> (World, Browser) {
    let world = World::setup().without_controllers().start().await;
    let mut browser = Browser::start(world.cluster.dir()).await;
    browser.open(&world.muster().operations_url()).await;
    browser.shows("main", &["No gang waits.", "No gang runs.", "The cluster has no nodes."]).await;
    (world, browser)
}

/// The page of a cluster with a gang in each state.
async fn open_busy() -> (World, Browser) {
    let (world, mut browser) = open().await;
    add_a_running_and_a_waiting_gang(&world).await;
    browser.shows("#waiting", &["default/second", "1 of 3 members fit"]).await;
    world.apply(stuck()).await;
    world.wait_for_phase("PodGroup", "stuck", "PreScheduling").await;
    world.apply(faulty()).await;
    browser.shows("#waiting", &[MARKUP]).await;
    (world, browser)
}

pub async fn close_with_no_complaint(browser: Browser) {
    assert_eq!(browser.complaints, [""; 0]);
    browser.close().await;
}

#[tokio::test]
async fn it_fills_by_itself() {
    let (world, mut browser) = open().await;
    add_a_running_and_a_waiting_gang(&world).await;

    let row = "1 default/second vision 3 pods · 12 GPU";
    browser.shows("#waiting", &[row, "InsufficientResources", "room reserved", "1 of 3 members fit", "in 5"]).await;
    browser.shows("#timeline", &["default/first vision 2 pods · 8 GPU in 5", "default/second"]).await;
    browser.shows("#nodes", &["8 used 0 held 4 reserved 0 free", "node-2"]).await;
    browser.shows("#queues", &["vision · 1 waiting 8 used · 4 guaranteed"]).await;
    let edge = |class, side| format!("document.querySelector('#timeline rect.{class}').getBoundingClientRect().{side}");
    let gap = browser.eval(&format!("{} - {}", edge("planned", "left"), edge("due", "right"))).await;
    assert!(gap.as_f64().unwrap().abs() < 10.0, "the planned gang starts where the running one ends, not {gap} away");

    world.apply(stuck()).await;
    browser.eval("document.querySelector('#nodes a[href*=fpga]').click()").await;
    browser.shows("#nodes", &["0 used 1 held 0 reserved 1 free"]).await;
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn a_message_is_only_ever_text() {
    let (world, mut browser) = open().await;
    world.apply(faulty()).await;
    let home = world.muster().operations_url();
    let encoded = percent_encoding::utf8_percent_encode(MARKUP, percent_encoding::NON_ALPHANUMERIC);
    for (path, place) in [
        (format!("/?q=%22%3E{encoded}"), ".filter"),
        ("/gangs/default/faulty".into(), "#message"),
        ("/".into(), "#waiting"),
    ] {
        world.eventually("the page exists", async || world.operations(&path).await.0 == 200).await;
        browser.open(&(home.clone() + &path)).await;
        browser.shows(place, &[MARKUP]).await;
        assert_eq!(browser.eval("document.querySelectorAll('#made, img[src=x]').length").await, 0);
    }
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn it_reads_well_in_light_and_dark() {
    let (_world, mut browser) = open_busy().await;
    for scheme in ["dark", "light"] {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", features).await;
        let seen = browser.eval(CONTRAST).await;
        assert_eq!(seen["brightness"].as_f64().unwrap() < 0.5, scheme == "dark", "{scheme}: {seen}");
        assert!(seen["contrast"].as_f64().unwrap() >= 4.5, "{scheme}: {seen}");
    }
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn the_keyboard_finds_a_gang_and_keeps_its_place() {
    let (world, mut browser) = open_busy().await;
    for key in ["/", "v", "i", "s", "Enter"] {
        browser.press(key).await;
    }
    browser.shows(".filter", &["match vis."]).await;
    assert!(!browser.text("#waiting").await.contains("faulty"));
    let mut presses = 0;
    while browser.text("#waiting a:focus").await != "default/second" {
        browser.press("Tab").await;
        presses += 1;
        assert!(presses < 10, "Tab does not reach the first waiting gang");
    }
    for pod in ["first-0", "first-1"] {
        world.force_delete("Pod", pod).await;
    }
    browser.shows("#timeline a:focus", &["default/second"]).await;
    browser.press("Enter").await;
    browser.shows("#reason", &["QuorumBound"]).await;
    browser.shows("#members", &["second-0 Running node-", "second-2 Running node-", "4 GPU"]).await;
    browser.shows("#history", &["Running QuorumBound", "Pending InsufficientResources 1 of 3 members fit"]).await;
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn only_its_own_files_may_run_or_load() {
    let (_world, mut browser) = open_busy().await;
    let inline = "const it = document.createElement('script'); it.text = 'window.ran = true'; document.body.append(it)";
    assert_eq!(browser.eval(&format!("{inline}; 'ran' in window")).await, false);
    let foreign = "performance.getEntriesByType('resource').filter((it) => !it.name.startsWith(origin)).length";
    assert_eq!(browser.eval(foreign).await, 0);
    browser.close().await;
}

#[tokio::test]
async fn the_page_of_a_deleted_gang_says_so() {
    let (world, mut browser) = open().await;
    let path = "/gangs/default/faulty";
    world.apply(faulty()).await;
    world.eventually("the page exists", async || world.operations(path).await.0 == 200).await;
    world.delete("PodGroup", "faulty").await;
    browser.open(&(world.muster().operations_url() + path)).await;
    browser.shows("main", &["No such gang", "default/faulty"]).await;
    assert_eq!(world.operations(path).await.0, 404);
    browser.close().await;
}

#[tokio::test]
async fn the_page_says_when_muster_does_not_answer_even_while_text_is_selected() {
    let (mut world, mut browser) = open().await;
    browser.shows("#state", &["Live"]).await;
    browser.eval("getSelection().selectAllChildren(document.querySelector('#waiting'))").await;
    browser.shows("#state", &["Paused while text is selected"]).await;
    world.kill_muster();
    browser.shows("#state", &["No answer from Muster"]).await;
    browser.close().await;
}

#[tokio::test]
async fn no_page_is_live_while_the_api_server_does_not_answer() {
    let world = World::setup().without_controllers().with_proxy().start().await;
    world.apply(faulty()).await;
    let (mut browser, path) = (Browser::start(world.cluster.dir()).await, "/gangs/default/faulty");
    world.eventually("the page exists", async || world.operations(path).await.0 == 200).await;
    browser.open(&(world.muster().operations_url() + path)).await;
    browser.shows("#state", &["Live"]).await;
    let watches = ["watch", "list"].map(|verb| world.proxy().fail(requests(verb, "pods"), 503));
    world.proxy().end_watches();
    browser.shows("#state", &["No answer from the API server"]).await;
    let _lease = ["get", "update"].map(|verb| world.proxy().fail(requests(verb, "leases"), 503));
    browser.shows("#state", &["Not leading"]).await;
    drop(watches);
    browser.close().await;
}
