//! The planner against the real kube-scheduler, on seeded random volumes and devices.
//!
//! `MUSTER_TEST_SEEDS=100` runs more clusters than the default.

mod devices;
mod storage;

use std::collections::BTreeSet;

use chrono::TimeDelta;
use futures::{StreamExt, stream};
use muster::decode::{self, CLAIM_KINDS};
use muster::scheduling::model::Time;
use muster::scheduling::{Core, Event, Settings, planner};
use rand::prelude::*;

use super::{event, pod_info};
use crate::harness::*;

const SEEDS: u64 = 4;
const NODES: usize = 10;
const CANDIDATES: usize = 50;
const IN_FLIGHT: usize = 8;
const HOST: &str = "kubernetes.io/hostname";

/// One cluster. Its pods without a node are the candidates.
#[derive(Default)]
struct Case {
    objects: Vec<Value>,
    /// Some of those objects, each with the status that it gets.
    statuses: Vec<(Value, Value)>,
    /// The nodes whose pool is incomplete. The planner waits for the rest, and kube-scheduler 1.34 does not.
    unsettled: BTreeSet<String>,
}

fn node_name(index: usize) -> String {
    format!("node-{index}")
}

fn any_node(rng: &mut StdRng) -> String {
    node_name(rng.random_range(0..NODES))
}

#[tokio::test]
async fn the_planner_accepts_exactly_the_nodes_that_kube_scheduler_does_for_volumes() {
    compare(World::setup(), storage::case, &storage::REFUSALS).await;
}

#[tokio::test]
async fn the_planner_accepts_exactly_the_nodes_that_kube_scheduler_does_for_devices() {
    compare(World::setup().with_newer_defaults(), devices::case, &devices::REFUSALS).await;
}

async fn compare(setup: Setup, case: fn(&mut StdRng) -> Case, refusals: &[&str]) {
    let world = setup.without_muster().without_scheduler().without_controllers().without_kubelet().start().await;
    let offers = Offers::record().await;
    let (mut accepted, mut messages, mut differences) = (0, String::new(), Vec::new());
    let seeds = std::env::var("MUSTER_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().expect("a number of seeds"));
    for seed in 0..seeds {
        let case = case(&mut StdRng::seed_from_u64(seed));
        populate(&world, &case).await;
        // One that starts now has seen the whole cluster before it judges a pod.
        let scheduler = world.cluster.start_scheduler(&offers.scheduler_config).await.unwrap();
        let judged = |pod: &Value| node_of(pod).is_some() || condition(pod, "PodScheduled")["status"] == "False";
        world.eventually("every pod is judged", async || world.list("Pod").await.iter().all(judged)).await;
        drop(scheduler);

        let core = core_for(&world).await;
        for pod in world.list("Pod").await.iter().filter(|pod| node_of(pod).is_none()) {
            let (ours, theirs, verdict) =
                (planners_nodes(&core, pod), offers.take(pod), condition(pod, "PodScheduled"));
            let missed = theirs.difference(&ours).filter(|node| !case.unsettled.contains(*node));
            let wrong: Vec<&String> = ours.difference(&theirs).chain(missed).collect();
            if !wrong.is_empty() || verdict["reason"] != "Unschedulable" {
                let (name, message) = (name_of(pod), &verdict["message"]);
                differences.push(format!(
                    "seed {seed}, {name}: the planner accepts {ours:?} and kube-scheduler {theirs:?}: {message}\n{}",
                    evidence(pod, &wrong, &case)
                ));
            }
            accepted += theirs.len();
            messages += verdict["message"].as_str().unwrap_or_default();
        }
        let delete = async |object: &Value| world.force_delete(object["kind"].as_str().unwrap(), name_of(object)).await;
        stream::iter(&case.objects).for_each_concurrent(IN_FLIGHT, delete).await;
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
    let pairs = seeds as usize * NODES * CANDIDATES;
    assert!((pairs / 10..pairs * 9 / 10).contains(&accepted), "{accepted} of {pairs} is too one-sided to show much");
    for refusal in refusals {
        assert!(messages.contains(refusal), "no node was refused with {refusal:?}");
    }
}

async fn populate(world: &World, case: &Case) {
    stream::iter(&case.objects).for_each_concurrent(IN_FLIGHT, async |object| drop(world.create(object).await)).await;
    for (object, status) in &case.statuses {
        world.patch_status(object["kind"].as_str().unwrap(), name_of(object), json!({"status": status})).await;
    }
}

async fn core_for(world: &World) -> Core {
    let mut events = Vec::new();
    for kind in ["Node", "Pod"] {
        events.extend(world.list(kind).await.iter().map(|object| event(kind, object)));
    }
    let is_served = |version: &str| !version.starts_with("resource.k8s.io") || !is_before(34);
    for (kind, resource) in CLAIM_KINDS.into_iter().filter(|(_, resource)| is_served(resource.api_version)) {
        let objects = world.list(resource.kind).await;
        events.extend(objects.iter().map(|object| decode::claim(kind, &object.to_string()).unwrap().2));
        events.push(Event::ClaimsListed(kind, true));
    }
    let (mut core, start) = (Core::new(Settings::default()), Time::default());
    core.handle(events.into_iter().chain([Event::Synced]), start);
    // Matching every selector may take more than one step.
    while let Some(due) = core.next_deadline().filter(|due| *due < start + TimeDelta::seconds(1)) {
        core.handle([], due);
    }
    core
}

fn planners_nodes(core: &Core, pod: &Value) -> BTreeSet<String> {
    let (Some(info), ledger) = (core.views().usable_pod(&pod_info(pod).id.uid), core.ledger()) else {
        return BTreeSet::new();
    };
    let fits = ledger
        .nodes()
        .filter(|(id, ..)| planner::place_one(ledger, &info, Default::default(), |it| it == *id).is_some());
    fits.map(|(_, _, node)| node.name.to_string()).collect()
}

/// What the pod asks for, the claims and volumes that it names, and what these nodes have.
fn evidence(pod: &Value, nodes: &[&String], case: &Case) -> String {
    let spec = json!([pod["spec"], nodes]).to_string();
    let named = case.objects.iter().filter(|it| spec.contains(&format!("\"{}\"", name_of(it))));
    let lines = named.map(|it| format!("\n{} {}", it["metadata"], it["spec"]));
    pod["spec"]["containers"][0]["resources"].to_string() + &lines.collect::<String>()
}
