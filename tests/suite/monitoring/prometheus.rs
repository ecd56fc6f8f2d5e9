//! The alert rules and the Grafana dashboard, against a real Prometheus that scrapes a running Muster.

use std::fs::File;
use std::process::{Command, Stdio};

use http::Method;
use muster::api::names::QUEUE;
use muster::sandbox::loopback::{self, Port};
use muster::sandbox::{Launch, Process};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::*;

const GRAFANA: &str = include_str!("../../../manifests/monitoring/grafana-dashboard.json");

#[track_caller]
fn promtool(args: &[&str], input: impl Into<Stdio>) {
    let mut command = Command::new(installed(&["promtool"], "MUSTER_PROMTOOL", "prometheus"));
    let output = command.args(args).stdin(input).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "promtool {args:?}: {said}");
}

/// Each metric that a query names, with its label matchers.
fn selectors(query: &str) -> Vec<&str> {
    let selector = |(start, _)| {
        let rest: &str = &query[start..];
        let name = rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        if rest[name..].starts_with('{') { &rest[..=rest.find('}').unwrap()] } else { &rest[..name] }
    };
    query.match_indices("muster_").map(selector).collect()
}

struct Prometheus {
    port: Port,
    _process: Process,
}

impl Prometheus {
    async fn scraping(world: &World) -> Self {
        let (dir, port) = (world.cluster.dir(), Port::claim().unwrap());
        let target = world.muster().operations_url().replace("http://", "");
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [RULES],
            "scrape_configs": [{"job_name": "muster", "static_configs": [{"targets": [target]}]}],
        });
        fs::write(dir.join("prometheus.yaml"), config.to_string()).unwrap();
        let mut process = Launch::new("prometheus", installed(&["prometheus"], "MUSTER_PROMETHEUS", "prometheus"), dir)
            .flag("--config.file", dir.join("prometheus.yaml"))
            .flag("--storage.tsdb.path", dir.join("prometheus"))
            .flag("--web.listen-address", port.address().to_string())
            .start()
            .unwrap();
        let ready = port.url() + "/-/ready";
        process.wait_until(|_| loopback::answers_ok(&ready)).await.unwrap();
        Self { port, _process: process }
    }

    /// Panics if the query is invalid.
    async fn series(&self, query: &str) -> Vec<Value> {
        let url = format!("{}/api/v1/query?query={}", self.port.url(), utf8_percent_encode(query, NON_ALPHANUMERIC));
        let (status, body) = loopback::request(Method::GET, &url, "").await.unwrap();
        assert_eq!(status, 200, "{query}: {body}");
        items(&body.parse::<Value>().unwrap()["data"]["result"]).to_vec()
    }

    async fn finds(&self, query: &str) -> bool {
        !self.series(query).await.is_empty()
    }

    async fn check(&self, query: &str) {
        self.series(query).await;
        assert!(!selectors(query).is_empty(), "{query} names no metric of Muster's");
        for selector in selectors(query) {
            assert!(self.finds(selector).await, "no series is {selector}, in {query}");
        }
    }
}

#[test]
fn each_alert_fires_on_its_trouble_alone() {
    promtool(&["check", "rules", "--lint-fatal", RULES], Stdio::null());
    promtool(&["test", "rules", FIRING], Stdio::null());
}

async fn one_gang_runs_and_one_waits(world: &World) {
    world.add_node("node", node().gpus(4)).await;
    world.apply(crate::sharing::status::flavor("all", json!({}))).await;
    let mut spec = json!({"guaranteed": {"nvidia.com/gpu": 2}, "limit": {"nvidia.com/gpu": 8}});
    spec["flavors"] = json!({"all": spec});
    let name = json!({"name": "vision"});
    world.apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": name, "spec": spec})).await;
    let member = |name| gang(name, 2).gpus_each(2).merge(json!({"metadata": {"labels": {QUEUE: "vision"}}}));
    world.apply(member("first")).await;
    world.wait_for_phase("PodGroup", "first", "Running").await;
    world.apply(member("second")).await;
    world.wait_for("PodGroup", "second", "is in the queue", |it| it["status"]["queuePosition"] == 1).await;
}

/// A Prometheus that has scraped Muster with such gangs for a few seconds.
async fn start_scraped() -> (Prometheus, World) {
    let world = World::setup().without_controllers().start().await;
    let prometheus = Prometheus::scraping(&world).await;
    one_gang_runs_and_one_waits(&world).await;
    let seen = r#"count_over_time((muster_waiting_gangs{queue="vision"} > 0)[1m:1s]) >= 3"#;
    world.eventually("Prometheus has seen a gang wait", async || prometheus.finds(seen).await).await;
    (prometheus, world)
}

#[tokio::test]
async fn the_metrics_pass_promtool() {
    let world = World::setup().without_controllers().start().await;
    one_gang_runs_and_one_waits(&world).await;
    let scrape = world.cluster.dir().join("metrics.txt");
    fs::write(&scrape, world.metrics().await.0).unwrap();
    promtool(&["check", "metrics"], File::open(&scrape).unwrap());
}

#[tokio::test]
async fn every_query_is_valid_and_names_only_series_that_muster_serves() {
    let (prometheus, _world) = &start_scraped().await;
    for rule in rules() {
        prometheus.check(rule["expr"].as_str().unwrap()).await;
    }
    let grafana: Value = GRAFANA.parse().unwrap();
    for target in items(&grafana["panels"]).iter().flat_map(|panel| items(&panel["targets"])) {
        let query = target["expr"].as_str().unwrap().replace("$queue", "vision");
        let query = query.replace("$resource", "nvidia.com/gpu").replace("$__rate_interval", "1m");
        prometheus.check(&query).await;
        let legend = target["legendFormat"].as_str().unwrap_or_default().split("{{").skip(1);
        let series = prometheus.series(&query).await;
        assert!(!series.is_empty(), "{query} shows nothing");
        for label in legend.map(|part| part.split_once("}}").unwrap().0) {
            assert!(series[0]["metric"][label].is_string(), "{query} has no label {label}");
        }
    }
    for variable in items(&grafana["templating"]["list"]).iter().filter(|variable| variable["type"] == "query") {
        let inside = variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap().trim_end_matches(')');
        let (metric, label) = inside.split_once(", ").unwrap();
        prometheus.check(&format!(r#"{metric}{{{label}!=""}}"#)).await;
    }
}

#[tokio::test]
async fn no_alert_is_pending_until_the_leader_is_gone() {
    let (prometheus, world) = &mut start_scraped().await;
    let no_leader = r#"ALERTS{alertname="MusterNoLeader"}"#;
    world.eventually("no alert is pending", async || !prometheus.finds("ALERTS").await).await;
    world.kill_muster();
    world.eventually("the lack of a leader is noticed", async || prometheus.finds(no_leader).await).await;
}
