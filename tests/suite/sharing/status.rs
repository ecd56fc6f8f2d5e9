//! What the server shows of flavors, users and the pods that wait alone: the same in statuses, metrics and the page.

use muster::api::names::{QUEUE, USER};
use muster::sandbox::loopback::Port;

use super::queues::{queue, queued};
use super::*;

const GPU: &str = "nvidia.com/gpu";
/// A user's name can hold anything.
const ADA: &str = "<b>\"ada\"";

pub fn flavor(name: &str, labels: Value) -> Value {
    let spec = json!({"nodeLabels": labels});
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Flavor", "metadata": {"name": name}, "spec": spec})
}

async fn submit_as(world: &World, user: &str, pod: PodBuilder) {
    let file = world.cluster.dir().join("submitted.json");
    std::fs::write(&file, pod.json().to_string()).unwrap();
    let args = ["create", "--validate=false", "--as", user, "--as-group=system:masters", "-f", file.to_str().unwrap()];
    world.kubectl(&args).await;
}

async fn holds(world: &World, kind: &str, name: &str, which: &str, words: &str) -> Value {
    let says = |object: &Value| {
        let condition = condition(object, which);
        condition["status"] == "True" && text(&condition["message"]).contains(words)
    };
    world.wait_for(kind, name, &format!("has {which}: {words}"), says).await
}

pub async fn is_recorded(world: &World, kind: &str, name: &str, reason: &str, words: &str) {
    let says = |event: &Value| event["reason"] == reason && text(&event["message"]).contains(words);
    let recorded = async || world.events(kind, name).await.iter().any(says);
    world.eventually(&format!("{name} has the event {reason}: {words}"), recorded).await;
}

async fn page_shows(world: &World, path: &str, all: &[&str]) -> String {
    for words in all {
        let shows = async || world.operations(path).await.1.contains(words);
        world.eventually(&format!("{path} shows {words}"), shows).await;
    }
    world.operations(path).await.1
}

#[tokio::test]
async fn statuses_metrics_and_the_page_agree_on_flavors_users_and_single_pods() {
    let port = Port::claim().unwrap();
    let world = &crate::webhooks::start(World::setup().with_proxy(), &port).await;
    world.add_node("a100", node().gpus(4).label("model", "a100")).await;
    world.apply(vec![flavor("a100", json!({"model": "a100"})), flavor("all", json!({}))]).await;
    let status = &holds(world, "Flavor", "a100", "Overlapping", "Flavor all has 1 of its nodes").await["status"];
    assert_eq!([&status["nodes"], &status["allocatable"][GPU]], [&json!(1), &json!("4")]);
    is_recorded(world, "Flavor", "a100", "FlavorsOverlap", "Flavor all").await;
    page_shows(world, "/", &[r#"<span class="badge warn">all</span>"#]).await;
    world.delete("Flavor", "all").await;
    world.wait_for("Flavor", "a100", "is alone", |it| condition(it, "Overlapping")["status"] == "False").await;

    let flavors = json!({"a100": {"guaranteed": {GPU: 2}}, "h100": {"limit": {GPU: 1}}});
    let vision = json!({"parent": "lab", "limit": {GPU: 4}, "flavors": flavors, "usageHalfLife": "1h"});
    world.apply(vec![queue("lab", json!({})), queue("vision", vision)]).await;
    holds(world, "Queue", "vision", "FlavorsMissing", "Flavor h100 does not exist").await;
    let notebook = |name| pod(name).gpus(1).label(QUEUE, "vision");
    submit_as(world, ADA, notebook("first")).await;
    lands(world, "first").await;
    world.apply(queued(gpu_gang("sweep", 5).min_member(1), "vision")).await;
    starts(world, "sweep", 3).await;
    // The node is full, so kube-scheduler never calls filter for it.
    world.apply(notebook("second")).await;
    is_recorded(world, "Pod", "second", "QuotaExceeded", "Queue vision uses 4 of its limit of 4").await;
    let sweep = holds(world, "PodGroup", "sweep", "MembersWaiting", "2 members above the quorum wait").await;
    assert_eq!(sweep["status"]["waitingMembers"], 2);
    let members = world.members("sweep").await;
    let extra = members.iter().find(|pod| node_of(pod).is_none()).unwrap();
    let admin = text(&extra["metadata"]["annotations"][USER]);
    is_told(world, name_of(extra), "Queue vision uses 4 of its limit of 4").await;

    world.patch("Queue", "vision", json!({"spec": {"limit": {GPU: 3}}})).await;
    holds(world, "Queue", "vision", "OverLimit", "Queue vision uses 4 of its limit of 3").await;
    let counts = |queue: &Value| {
        let keys = ["runningGangs", "waitingGangs", "runningPods", "waitingPods", "waitingMembers", "userCount"];
        keys.map(|key| queue["status"][key].as_i64()) == [1, 0, 1, 1, 2, 2].map(Some)
    };
    let status = &world.wait_for("Queue", "lab", "counts what is below it", counts).await["status"];
    let (a100, users) = (&status["flavors"]["a100"], &status["users"]);
    assert_eq!([&status["guaranteed"][GPU], &a100["guaranteed"][GPU], &a100["used"][GPU]], ["2", "2", "4"]);
    assert_eq!([&users[0]["name"], &users[0]["used"][GPU], &users[1]["name"]], [admin, "3", ADA]);
    let table = world.kubectl(&["get", "queues.muster.dev", "lab", "-o", "wide"]).await;
    assert!(table.contains(r#"{"nvidia.com/gpu":"2"}"#), "{table}");

    let (metrics, lab, gpus) = (world.metrics().await, ("queue", "lab"), ("resource", GPU));
    for (name, labels, value) in [
        ("muster_flavor_allocatable_resources", &[("flavor", "a100"), gpus][..], 4.0),
        ("muster_queue_flavor_used_resources", &[lab, ("flavor", "a100"), gpus], 4.0),
        ("muster_queue_flavor_guaranteed_resources", &[lab, ("flavor", "a100"), gpus], 2.0),
        ("muster_queue_user_used_resources", &[lab, ("user", r#"<b>\"ada\""#), gpus], 1.0),
        ("muster_queue_users", &[lab], 2.0),
        ("muster_queue_pods", &[lab, ("state", "waiting")], 1.0),
        ("muster_queue_waiting_members", &[lab], 2.0),
        ("muster_queue_over_limit", &[("queue", "vision")], 1.0),
        ("muster_requested_resources", &[("queue", "vision"), gpus], 3.0),
    ] {
        assert_eq!(metrics.get(name, labels), Some(value), "{name}");
    }
    let shown = [
        "over its limit",
        "Flavor a100: <b>4</b> used · 2 guaranteed",
        " <b>3</b> · &lt;b&gt;&quot;ada&quot; <b>1</b>",
        "Pods in no gang: 1 running · 1 waiting",
        "2 pods · 2 GPU",
        r#"second <span class="badge">Pod</span>"#,
    ];
    let page = page_shows(world, "/", &shown).await;
    assert_eq!(page.matches(">above the quorum<").count(), 1, "{page}");
    assert!(!page.contains("gangs/default/second") && !page.contains("gangs/default/sweep-"), "{page}");

    world.wait_for("Queue", "vision", "has its counts", counts).await;
    let is_ours = |resource: &str| resource.starts_with("queues") || resource.starts_with("flavors");
    let writes = || world.proxy().count(requests("write", "*").when(move |seen| is_ours(&seen.resource)));
    let before = writes();
    world.consistently(4 * MOMENT, "nothing is written at rest", async || writes() == before).await;

    let taint = json!({"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"});
    world.patch("Node", "a100", json!({"spec": {"taints": [taint]}})).await;
    let words = "is on node a100, which is unreachable; 3 members";
    holds(world, "PodGroup", "sweep", "NodesDown", words).await;
    holds(world, "PodGroup", "sweep", "Scheduled", words).await;
    is_recorded(world, "PodGroup", "sweep", "NodeUnreachable", words).await;
    page_shows(world, "/gangs/default/sweep", &[r#"a100</a> <span class="badge bad">unreachable"#, "2 members above"])
        .await;
    world.patch("Node", "a100", json!({"spec": {"taints": null}})).await;
    world.wait_for("PodGroup", "sweep", "has its node back", |it| condition(it, "NodesDown").is_null()).await;

    for number in 0..10 {
        submit_as(world, &format!("user-{number}"), pod(&format!("small-{number}")).cpu("10m").label(QUEUE, "lab"))
            .await;
    }
    let lab = world.wait_for("Queue", "lab", "has 12 users", |it| it["status"]["userCount"] == 12).await;
    assert_eq!(lab["status"]["users"].as_array().unwrap().len(), 10);
    let others = [("queue", "lab"), ("user", "(others)"), ("resource", "cpu")];
    assert_eq!(world.metrics().await.get("muster_queue_user_used_resources", &others), Some(0.02));
}

#[tokio::test]
async fn with_no_flavor_crd_a_new_leader_still_orders_users_by_the_daily_totals() {
    let world = &mut World::setup().without_muster().start().await;
    world.delete("CustomResourceDefinition", "flavors.muster.dev").await;
    world.wait_until_gone("CustomResourceDefinition", "flavors.muster.dev").await;
    world.apply(queue("lab", json!({"usageHalfLife": "7d"}))).await;
    let date = (chrono::Utc::now() - chrono::TimeDelta::days(2)).date_naive().to_string();
    let totals = [json!({"queue": "lab", "resourceHours": {GPU: 24}})];
    let (metadata, spec) = (json!({"name": date}), json!({"date": date, "totals": totals}));
    world
        .apply(json!({"apiVersion": "muster.dev/v1alpha1", "kind": "DailyUsage", "metadata": metadata, "spec": spec}))
        .await;
    world.add_node("node", node().gpus(1)).await;
    world.start_muster(&[]).await;
    run(world, gpu_gang("blocker", 1)).await;
    // Without the webhooks, each namespace is a user.
    world.add_namespace("fresh").await;
    for (namespace, name, position) in [("default", "older", 1), ("fresh", "newer", 1), ("default", "older", 2)] {
        let there = json!({"metadata": {"namespace": namespace}});
        world.apply(queued(gpu_gang(name, 1), "lab").merge(there.clone()).each(|pod| pod.merge(there))).await;
        let (name, what) = (format!("{namespace}/{name}"), format!("is number {position}"));
        world.wait_for("PodGroup", &name, &what, |it| it["status"]["queuePosition"] == position).await;
    }
    let printed = String::from_utf8(world.run_muster(&["snapshot"]).await.stdout).unwrap();
    let events = muster::snapshot::Snapshot::parse("snapshot.json", &printed).unwrap().events().unwrap();
    assert!(matches!(&events[0], muster::scheduling::Event::FoldedUse(used) if used.len() == 1), "{:?}", events[0]);
}
