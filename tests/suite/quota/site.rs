//! A whole site: three teams on two GPU models and a spot pool, with notebooks, inference, sweeps and one large job.

use std::collections::BTreeMap;

use muster::api::names::{GROUP, MIN_MEMBER};
use muster::sandbox::loopback::Port;

use super::*;

const POOL: &str = "example.com/pool";

/// Each team has a namespace and a queue of its name. All 20 GPUs but the 4 of spot are guaranteed to somebody.
async fn set_up(world: &World) {
    for (pool, nodes) in [("a100", 2), ("h100", 2), ("spot", 1)] {
        world.add_nodes(pool, nodes, node().gpus(4).label(POOL, pool)).await;
        let flavor = json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Flavor", "metadata": {"name": pool}});
        world.apply(merged(flavor, json!({"spec": {"nodeLabels": {POOL: pool}}}))).await;
    }
    let (owed, closed) = (|count: u32| json!({"guaranteed": {GPU: count}}), json!({"limit": {GPU: 0}}));
    let queues = [
        ("research", json!({"usageHalfLife": "7d"})),
        ("language", json!({"parent": "research", "flavors": {"h100": owed(8)}})),
        ("vision", json!({"parent": "research", "flavors": {"a100": owed(4)}, "perUserLimit": {GPU: 14}})),
        ("serving", json!({"flavors": {"a100": owed(4), "h100": closed, "spot": closed}})),
    ];
    add_queues(world, &queues).await;
    for team in ["language", "vision", "serving"] {
        world.apply(labelled(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team}}), team)).await;
    }
}

async fn submit(world: &World, user: &str, object: Value) {
    let file = world.cluster.dir().join("submitted.json");
    std::fs::write(&file, object.to_string()).unwrap();
    world.kubectl(&["create", "--as", user, "--as-group=system:masters", "-f", file.to_str().unwrap()]).await;
}

/// Waits until so many of a workload's pods run in each pool, and no others.
async fn runs_on(world: &World, app: &str, expected: &[(&str, usize)]) {
    let is_so = async || {
        let mut pools = BTreeMap::new();
        for pod in running(world, app).await {
            *pools.entry(node_of(&pod).unwrap()[..4].to_owned()).or_insert(0) += 1;
        }
        pools.iter().map(|(pool, count)| (pool.as_str(), *count)).eq(expected.iter().copied())
    };
    world.eventually(&format!("{app} runs on {expected:?}"), is_so).await;
}

fn member_of(group: &str, quorum: usize, gpus: u32) -> PodBuilder {
    pod("").gpus(gpus).annotation(GROUP, group).annotation(MIN_MEMBER, &quorum.to_string())
}

#[tokio::test]
async fn three_teams_share_two_models_and_a_spot_pool() {
    let port = Port::claim().unwrap();
    let world = &crate::webhooks::start(World::setup(), &port).await;
    set_up(world).await;
    let on = |pool: &str| json!({"nodeSelector": {POOL: pool}});

    // Notebooks go where their team is guaranteed, and sweeps borrow what is idle, up to the limit of their user.
    submit(world, "ana", workload("Deployment", "vision/notebooks", 2, pod("").gpus(1))).await;
    runs_on(world, "notebooks", &[("a100", 2)]).await;
    submit(world, "ana", workload("Deployment", "vision/wide", 8, member_of("wide", 1, 1).spec(on("h100")))).await;
    runs_on(world, "wide", &[("h100", 8)]).await;
    submit(world, "ana", workload("Deployment", "vision/deep", 6, member_of("deep", 1, 1).spec(on("a100")))).await;
    runs_on(world, "deep", &[("a100", 4)]).await;
    let at_the_limit = |group: &Value| group["status"].to_string().contains("ana uses 14 of the perUserLimit of 14");
    world.wait_for("PodGroup", "vision/deep", "says why the rest wait", at_the_limit).await;
    submit(world, "ben", workload("Deployment", "vision/cheap", 4, member_of("cheap", 1, 1).spec(on("spot")))).await;
    runs_on(world, "cheap", &[("spot", 4)]).await;

    // Inference takes back its A100s from the sweep, not from the notebooks, and may use nothing else.
    submit(world, "cara", workload("Deployment", "serving/inference", 5, pod("").gpus(1))).await;
    runs_on(world, "inference", &[("a100", 4)]).await;
    runs_on(world, "deep", &[("a100", 2)]).await;

    // The large job names no model, and reclaims the one that it is guaranteed, whole.
    submit(world, "dev", workload("Job", "language/pretrain", 2, member_of("pretrain", 2, 4))).await;
    runs_on(world, "pretrain", &[("h100", 2)]).await;
    runs_on(world, "wide", &[]).await;

    // No team can spend another's quota.
    submit(world, "ben", pod("vision/intruder").label(QUEUE, "language").json()).await;
    is_told(world, "vision/intruder", "Queue language does not list vision").await;

    let evicted = world.metrics().await.sum("muster_evictions_total", &[]);
    assert_eq!(evicted, 10.0);
    assert_eq!(world.metrics().await.sum("muster_evictions_total", &[("queue", "")]), 0.0);
    let expected = [
        ("research", json!({"a100": "4", "h100": "8", "spot": "4"}), [2, 1]),
        ("vision", json!({"a100": "4", "spot": "4"}), [2, 0]),
        ("serving", json!({"a100": "4"}), [4, 1]),
    ];
    for (name, flavors, [running, waiting]) in expected {
        let used = |queue: &Value| {
            let all = queue["status"]["flavors"].as_object().into_iter().flatten();
            Value::from_iter(all.map(|(name, it)| (name.clone(), it["used"][GPU].clone())).filter(|it| !it.1.is_null()))
        };
        let counts =
            |queue: &Value| queue["status"]["runningPods"] == running && queue["status"]["waitingPods"] == waiting;
        world
            .wait_for("Queue", name, &format!("uses {flavors}"), |queue| used(queue) == flavors && counts(queue))
            .await;
        let metrics = world.metrics().await;
        for (flavor, gpus) in flavors.as_object().unwrap() {
            let labels = [("queue", name), ("flavor", flavor), ("resource", GPU)];
            assert_eq!(
                metrics.get("muster_queue_flavor_used_resources", &labels),
                text(gpus).parse().ok(),
                "{labels:?}"
            );
        }
    }
    let research = world.get("Queue", "research").await["status"].take();
    assert_eq!(research["guaranteed"][GPU], "12");
    let users: Vec<_> =
        research["users"].as_array().unwrap().iter().map(|it| (text(&it["name"]), text(&it["used"][GPU]))).collect();
    assert_eq!(users, [("dev", "8"), ("ana", "4"), ("ben", "4")]);

    let listed: Value = serde_json::from_slice(&world.run_muster(&["queue", "-o", "json"]).await.stdout).unwrap();
    let listed = listed["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == "research").unwrap();
    assert_eq!(listed["guaranteedInForce"], research["guaranteed"]);
    for field in ["used", "users", "runningPods", "waitingPods", "waitingMembers"] {
        assert_eq!(listed[field], research[field], "{field}");
    }
    for flavor in ["a100", "h100", "spot"] {
        assert_eq!(listed["flavors"][flavor]["used"], research["flavors"][flavor]["used"], "{flavor}");
    }
    let (_, page) = world.operations("/").await;
    assert!(["h100", "spot", "ana", "inference"].iter().all(|word| page.contains(word)), "{page}");
    assert_eq!(world.metrics().await.sum("muster_evictions_total", &[]), evicted);
}
