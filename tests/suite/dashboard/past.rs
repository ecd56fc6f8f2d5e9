//! What the page says of work that has ended, was evicted or is suspended, in a real browser.

use super::browser::Browser;
use super::page::close_with_no_complaint;
use super::*;
use crate::gangs::steps::*;

const EXAMPLE: &str = include_str!("../../../manifests/examples/pytorchjob.yaml");

#[tokio::test]
async fn a_run_is_found_with_its_outcome_and_cause_also_after_deletion_and_a_failover() {
    let mut world = World::start().await;
    world.add_node("a", node().gpus(8)).await;
    let once = |gang| job_with(gang, json!({"backoffLimit": 0}));
    let failing = gang("broken", 2).each(|pod| pod.run_for("1s").annotation("sandbox.muster.dev/exit-code", "7"));
    world.apply(EXAMPLE).await;
    world.apply(vec![once(failing), pytorch_job("late", json!({"activeDeadlineSeconds": 10}))]).await;
    world.add_node("b", node().resource("example.com/fpga", 2)).await;
    let on_b = |name| gang(name, 2).each(|pod| pod.request("example.com/fpga", 1));
    world.apply(vec![priority_class("high", 9), once(on_b("victim"))]).await;
    starts(&world, "victim", 2).await;
    world.apply(on_b("urgent").each(|pod| pod.priority_class("high"))).await;

    let mut browser = Browser::start(world.cluster.dir()).await;
    browser.visit(&world, "/").await;
    let endings = [
        "Succeeded its",
        "failed with exit code 7",
        "Evicted evicted for gang default/urgent",
        "Failed the workload has failed: it did not finish within 10 seconds",
    ];
    browser.shows("#runs", &endings).await;
    browser.shows("#waiting", &["No gang waits."]).await;
    let badges = "['good', 'warn', 'bad'].map((it) => document.querySelector(`#runs .badge.${it}`).innerText)";
    assert_eq!(browser.eval(badges).await, json!(["Succeeded", "Evicted", "Failed"]));
    for (name, words) in [
        ("broken", ["Failed the workload has failed: BackoffLimitExceeded", "exit code 7"]),
        ("victim", ["Failed the workload has failed", "Evicted evicted for gang default/urgent"]),
        ("pytorchjob-late", ["Failed WorkloadEnded the workload has failed: ", "did not finish"]),
    ] {
        browser.visit(&world, &format!("/gangs/default/{name}")).await;
        browser.shows(".verdict", &words).await;
    }

    world.delete("PyTorchJob", "all-reduce").await;
    world.wait_until_gone("PodGroup", "pytorchjob-all-reduce").await;
    browser.open("about:blank").await;
    world.stop_muster().await;
    world.restart_muster().await;
    browser.visit(&world, "/?q=pytorchjob/all-reduce").await;
    browser.shows("#runs", &["PyTorchJob all-reduce", "Succeeded"]).await;
    assert!(!browser.text("#runs").await.contains("broken"));
    browser.click("#runs", "default/pytorchjob-all-reduce").await;
    browser.shows("main", &["Its PodGroup is gone", "Its last run ended", "Succeeded"]).await;
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn a_search_finds_pods_workloads_suspended_jobs_and_queues() {
    let world = &World::start().await;
    world.add_node("a", node().gpus(8)).await;
    let queue =
        json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": "speech"}, "spec": {}});
    let suspended =
        [job_with(gang("asleep", 2), json!({"suspend": true})), pytorch_job("dozing", json!({"suspend": true}))];
    world.apply([&suspended[..], &[queue, pytorch_job("torch", json!({}))]].concat()).await;
    let mut browser = Browser::start(world.cluster.dir()).await;
    for (sought, place, words) in [
        ("torch-worker-0", "#found", "Pod default/torch-worker-0 in default/pytorchjob-torch on a"),
        ("torch-worker-0", "#timeline", "default/pytorchjob-torch"),
        ("PyTorchJob/torch", "#timeline", "default/pytorchjob-torch"),
        ("job/asleep", "#waiting", "default/asleep Job default Suspended"),
        ("dozing", "#waiting", "default/dozing PyTorchJob default Suspended"),
        ("speech", "#found", "Queue speech"),
    ] {
        browser.visit(world, &format!("/?q={sought}")).await;
        browser.shows(place, &[words]).await;
    }
    assert!(!browser.text("#waiting").await.contains("Suspended"));
    world.delete("PyTorchJob", "dozing").await;
    world.eventually("it is listed no more", async || !world.operations("/").await.1.contains("dozing")).await;
    close_with_no_complaint(browser).await;
}

#[tokio::test]
async fn the_figures_are_true_and_the_same_on_each_page() {
    let world = &World::setup().without_controllers().start().await;
    world.add_node("a", node().gpus(2)).await;
    world.add_node("b", node().resource("example.com/fpga", 1)).await;
    let on_b = |name| gang(name, 1).each(|pod| pod.request("example.com/fpga", 1));
    world.apply(on_b("victim")).await;
    world.apply(gang("elastic", 5).min_member(2).gpus_each(1)).await;
    starts(world, "victim", 1).await;
    starts(world, "elastic", 2).await;
    let mut browser = Browser::start(world.cluster.dir()).await;
    browser.visit(world, "/").await;
    browser.shows("#timeline", &["default/elastic default 2 of 5 pods · 2 GPU"]).await;
    browser.click("#timeline", "default/elastic").await;
    browser.shows(".tiles", &["Has 2 GPU", "asks for 5 GPU in all"]).await;

    for number in 0..24 {
        world.apply(gang(&format!("g{number}"), 1).gpus_each(2)).await;
    }
    let last = world.wait_for("PodGroup", "g23", "is in line", |it| it["status"]["queuePosition"] == 27).await;
    for number in 0..4 {
        world.force_delete("Pod", &format!("g{number}-0")).await;
    }
    browser.visit(world, "/").await;
    browser.shows("#waiting", &["23 default/g23"]).await;
    browser.click("#waiting", "default/g23").await;
    browser.shows(".tiles", &["turn 23"]).await;
    assert_eq!(world.get("PodGroup", "g23").await["status"]["queuePosition"], last["status"]["queuePosition"]);

    world.apply(priority_class("high", 9)).await;
    let evicted = std::time::Instant::now();
    world.apply(on_b("urgent").each(|pod| pod.priority_class("high"))).await;
    browser.visit(world, "/gangs/default/victim").await;
    browser.shows("main", &["Its last run ended", "waited"]).await;
    let tiles = browser.text(".tiles").await;
    let waited: u64 = tiles.split_once("waited ").unwrap().1.split_once('s').unwrap().0.parse().unwrap();
    assert!(waited <= evicted.elapsed().as_secs() + 1, "the wait includes the run: {tiles}");
    close_with_no_complaint(browser).await;
}
