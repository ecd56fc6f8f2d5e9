//! The record of every run: what it says, that crashes neither lose nor double it, how long it is kept, and whose it is.

mod crashes;
mod outcomes;
mod retention;
mod unavailable;
mod users;

use chrono::{DateTime, Utc};

use crate::gangs::steps::*;
use crate::harness::*;
use crate::sharing::{gpu_gang, run};

const GPU: &str = "nvidia.com/gpu";
const JOURNAL: &str = "muster-runs-0";

/// A world with one node of four GPUs.
async fn start(setup: Setup) -> World {
    let world = setup.start().await;
    world.add_node("node", node().gpus(4)).await;
    world
}

/// The specs of this group's GangRuns.
async fn records(world: &World, group: &str) -> Vec<Value> {
    let specs = world.list("GangRun").await.into_iter().map(|mut record| record["spec"].take());
    specs.filter(|spec| spec["podGroup"] == group).collect()
}

/// Waits for the group's record, and checks that it has no other.
pub async fn only_record(world: &World, group: &str) -> Value {
    world.eventually(&format!("{group} has a record"), async || !records(world, group).await.is_empty()).await;
    let mut found = records(world, group).await;
    assert_eq!(found.len(), 1, "{found:?}");
    found.remove(0)
}

/// The runs that the next leader would be told of.
async fn journal(world: &World) -> Vec<Value> {
    let map = world.get("ConfigMap", JOURNAL).await;
    let entries = map["data"].as_object().into_iter().flatten().filter(|(key, _)| *key != "through");
    entries.map(|(_, entry)| serde_json::from_str(text(entry)).unwrap()).collect()
}

async fn until_journal_is_empty(world: &World) {
    world.eventually("the journal is empty", async || journal(world).await.is_empty()).await;
}

fn time(value: &Value) -> DateTime<Utc> {
    text(value).parse().unwrap_or_else(|_| panic!("{value} is no time"))
}

async fn counted(world: &World, result: &str) -> f64 {
    world.metrics().await.sum("muster_run_records_total", &[("result", result)])
}

/// The lines of Muster's log that have these words.
fn logged(world: &World, words: &str) -> Vec<String> {
    world.muster().process.log().lines().filter(|line| line.contains(words)).map(str::to_owned).collect()
}

/// A Job whose two pods take a GPU each, and declare their gang.
fn job(name: &str) -> Value {
    gpu_gang(name, 2).annotation_only().job()
}

async fn run_job(world: &World, name: &str) {
    world.apply(job(name)).await;
    world.eventually(&format!("{name} runs"), async || world.running(name).await == 2).await;
}

async fn delete_job(world: &World, name: &str) {
    world.delete("Job", name).await;
    world.eventually(&format!("the pods of {name} are gone"), async || world.members(name).await.is_empty()).await;
    world.wait_until_gone("PodGroup", name).await;
}
