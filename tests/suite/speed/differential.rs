//! The planner against the real kube-scheduler, on seeded random clusters.
//!
//! An extender that refuses everything records the nodes that kube-scheduler's own filters let through for each pod.
//! `MUSTER_TEST_SEEDS=100` runs more clusters than the default.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::routing::post;
use futures::future::join_all;
use muster::sandbox::plain_scheduler_config;
use muster::scheduling::model::PodInfo;
use muster::scheduling::planner::Demand;
use muster::scheduling::{Core, Event, Settings, planner};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::random::{Dice, HEAVY, NAMESPACES};
use super::{event, pod_info};
use crate::harness::{Value, World, condition, json, name_of, node_of};

const SEEDS: u64 = 6;
const NODES: usize = 12;
const RESIDENTS: usize = 18;
const CANDIDATES: usize = 60;
const GANGS: usize = 6;

/// Each of kube-scheduler's filters that the planner models, by what it says of a node that it refuses.
const REFUSALS: [&str; 12] = [
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient nvidia.com/gpu",
    "Insufficient ephemeral-storage",
    "untolerated taint",
    "were unschedulable",
    "didn't match Pod's node affinity/selector",
    "didn't have free ports",
    "didn't match pod affinity rules",
    "didn't match pod anti-affinity rules",
    "didn't satisfy existing pods anti-affinity rules",
    "didn't match pod topology spread constraints",
];

/// The nodes that were offered, by pod UID.
type Offers = Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>;

#[tokio::test]
async fn the_planner_accepts_exactly_the_nodes_that_kube_scheduler_does() {
    let world = start().await;
    let offers = Offers::default();
    let (config, _extender) = recording_extender(offers.clone()).await;

    let (mut accepted, mut messages) = (0, String::new());
    let seeds = seeds();
    for seed in 0..seeds {
        populate(&world, &mut Dice::new(seed, NODES), CANDIDATES).await;
        // One that starts now has seen the whole cluster before it judges a pod.
        let scheduler = world.cluster.start_scheduler(&config).await.unwrap();
        let judged = |pod: &Value| node_of(pod).is_some() || condition(pod, "PodScheduled")["status"] == "False";
        world.eventually("every pod is judged", async || world.list("Pod").await.iter().all(judged)).await;
        drop(scheduler);

        let (core, pods) = (core_for(&world).await, world.list("Pod").await);
        for pod in pods.iter().filter(|pod| node_of(pod).is_none()) {
            let (info, ledger) = (pod_info(pod), core.ledger());
            let fits = ledger
                .nodes()
                .filter(|(id, ..)| planner::place_one(ledger, &info, Default::default(), |it| it == *id).is_some());
            let ours: BTreeSet<String> = fits.map(|(_, _, node)| node.name.to_string()).collect();
            // With no node left, the extender is not called.
            let theirs = offers.lock().unwrap().remove(&*info.id.uid.0).unwrap_or_default();
            let verdict = condition(pod, "PodScheduled");
            let case = format!("seed {seed}, {}: {}\n{}", name_of(pod), verdict["message"], pod["spec"]);
            assert_eq!(verdict["reason"], "Unschedulable", "{case}");
            assert_eq!(info.shape.unmodelled, None, "{case}");
            assert_eq!(ours, theirs, "the planner's nodes, then kube-scheduler's; {case}");
            accepted += ours.len();
            messages += verdict["message"].as_str().unwrap_or_default();
        }
        clear(&world).await;
    }
    let pairs = seeds as usize * NODES * CANDIDATES;
    assert!((pairs / 10..pairs * 9 / 10).contains(&accepted), "{accepted} of {pairs} is too one-sided to show much");
    for refusal in REFUSALS {
        assert!(messages.contains(refusal), "no node was refused with {refusal:?}");
    }
}

/// Members are bound directly on the planner's word for their rules about each other.
#[tokio::test]
async fn kube_scheduler_accepts_each_step_of_a_plan_once_the_earlier_members_are_bound() {
    let (world, offers) = (start().await, Offers::default());
    let (config, _extender) = recording_extender(offers.clone()).await;
    // How many planned members had affinity, anti-affinity and hard spread.
    let mut with_rule = [0; 3];
    for seed in 0..seeds() {
        let mut dice = Dice::new(seed, NODES);
        populate(&world, &mut dice, 0).await;
        let _scheduler = world.cluster.start_scheduler(&config).await.unwrap();
        for name in (0..GANGS).map(|index| format!("gang-{index}")) {
            let mut members = dice.gang(&name);
            members.iter_mut().for_each(|pod| pod["spec"]["schedulingGates"] = json!([{"name": "example.com/turn"}]));
            let stored = world.create(members).await;
            let (core, infos) = (core_for(&world).await, stored.iter().map(pod_info).collect::<Vec<PodInfo>>());
            let demand =
                Demand { members: infos.iter().map(Into::into).collect(), need: infos.len(), ..Demand::default() };
            for (member, node) in planner::plan(core.ledger(), &demand).unwrap_or_default() {
                let (PodInfo { id, shape, .. }, node) = (&infos[member], &*core.ledger().node(node).name);
                world.patch("Pod", &id.to_string(), json!({"spec": {"schedulingGates": null}})).await;
                let is_offered = async || offers.lock().unwrap().get(&*id.uid.0).is_some_and(|it| it.contains(node));
                world.eventually(&format!("seed {seed}: {id} is offered {node}; {shape:?}"), is_offered).await;
                let binding = json!({"metadata": {"name": &*id.name}, "target": {"kind": "Node", "name": node}});
                let request =
                    http::Request::post(format!("/api/v1/namespaces/{}/pods/{}/binding", id.namespace, id.name));
                let request = request.header("content-type", "application/json").body(binding.to_string().into_bytes());
                world.cluster.client().request_text(request.unwrap()).await.unwrap();
                for (count, rules) in
                    with_rule.iter_mut().zip([shape.affinity.len(), shape.anti_affinity.len(), shape.spread.len()])
                {
                    *count += rules;
                }
            }
        }
        clear(&world).await;
    }
    assert!(with_rule.iter().all(|count| *count > 0), "{with_rule:?} leaves a kind of rule untried");
}

fn seeds() -> u64 {
    std::env::var("MUSTER_TEST_SEEDS").map_or(SEEDS, |seeds| seeds.parse().expect("a number of seeds"))
}

async fn start() -> World {
    let setup = World::setup().without_muster().without_scheduler().without_controllers().without_kubelet();
    let world = setup.without_crds().start().await;
    for namespace in NAMESPACES {
        world.add_namespace(namespace).await;
    }
    let class = json!({
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": HEAVY},
        "handler": HEAVY,
        "overhead": {"podFixed": {"cpu": "750m", "memory": "1Gi"}},
    });
    world.create(class).await;
    world
}

/// A KubeSchedulerConfiguration that calls it, and its task.
async fn recording_extender(offers: Offers) -> (Value, AbortOnDropHandle<std::io::Result<()>>) {
    let filter = async move |Json(args): Json<Value>| {
        let nodes: BTreeSet<String> = serde_json::from_value(args["NodeNames"].clone()).unwrap();
        let refused: Value = nodes.iter().map(|node| (node.clone(), "recorded")).collect();
        offers.lock().unwrap().insert(args["Pod"]["metadata"]["uid"].as_str().unwrap().to_owned(), nodes);
        Json(json!({"NodeNames": [], "FailedAndUnresolvableNodes": refused}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = plain_scheduler_config("muster");
    let url = format!("http://{}", listener.local_addr().unwrap());
    config["extenders"] =
        json!([{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": true, "httpTimeout": "60s"}]);
    let server = axum::serve(listener, axum::Router::new().route("/filter", post(filter)));
    (config, AbortOnDropHandle::new(tokio::spawn(server.into_future())))
}

/// Some residents have ended, and some are terminating.
async fn populate(world: &World, dice: &mut Dice, candidates: usize) {
    let nodes: Vec<Value> = (0..NODES).map(|index| dice.node(index)).collect();
    let residents: Vec<Value> = (0..RESIDENTS).map(|index| dice.resident(&format!("resident-{index}"))).collect();
    let candidates: Vec<Value> = (0..candidates).map(|index| dice.pod(&format!("candidate-{index}"))).collect();
    join_all([&nodes, &residents, &candidates].map(|objects| world.create(objects))).await;
    for resident in &residents {
        let name = format!("{}/{}", resident["metadata"]["namespace"].as_str().unwrap(), name_of(resident));
        if dice.one_in(10) {
            world.patch_status("Pod", &name, json!({"status": {"phase": "Succeeded"}})).await;
        } else if dice.one_in(10) {
            world.delete("Pod", &name).await;
        }
    }
}

async fn core_for(world: &World) -> Core {
    let mut events = Vec::new();
    for kind in ["Namespace", "Node", "Pod"] {
        events.extend(world.list(kind).await.iter().map(|object| event(kind, object)));
    }
    let mut core = Core::new(Settings::default());
    core.handle(events.into_iter().chain([Event::Synced]), Default::default());
    core
}

async fn clear(world: &World) {
    let pods = NAMESPACES.map(|namespace| format!("namespaces/{namespace}/pods?gracePeriodSeconds=0"));
    for collection in pods.into_iter().chain(["nodes".to_owned()]) {
        let request = http::Request::delete(format!("/api/v1/{collection}")).body(Vec::new()).unwrap();
        world.cluster.client().request_text(request).await.unwrap();
    }
    let empty = async || world.list("Pod").await.is_empty() && world.list("Node").await.is_empty();
    world.eventually("the cluster is empty", empty).await;
}
