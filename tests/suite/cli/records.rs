//! `muster history`, `usage` and `simulate --history` on a real control plane.

use std::collections::BTreeMap;
use std::time::Instant;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, WatchEvent, WatchParams};

use super::history::{GPU, GPU_HOURS, column, day, record};
use super::*;
use crate::gangs::steps::{finish, starts};

/// The records' dates are fixed, and the cluster's clock is not.
const EVER: &str = "--since 2025-01-01";

/// `default/theirs` has used 8 GPU-hours, and `team/mine` 4, and 10 before.
async fn start_with_records(setup: Setup) -> World {
    let world = setup.without_controllers().start().await;
    world.add_node("gpu-0", node().gpus(4)).await;
    world.add_namespace("team").await;
    let mine = record("team/mine", [3.0, 2.0, 1.0], json!({}));
    world.apply(vec![record("theirs", [3.0, 3.0, 1.0], json!({})), mine, day("team", "2025-06-01", 10.0, &[])]).await;
    world
}

#[tokio::test]
async fn the_cluster_and_its_snapshot_give_the_same_history() {
    let world = &start_with_records(World::setup().without_muster().without_scheduler()).await;
    let saved = world.cluster.dir().join("snapshot.json");
    std::fs::write(&saved, muster(world, "snapshot").await.out).unwrap();
    let usage = format!("usage --by namespace {EVER} --until 2026-02-01");
    let mut answers = Vec::new();
    for question in ["history -A", &usage, "simulate --history --add-nodes 1"] {
        let live = muster(world, &format!("{question} -o json")).await.json();
        assert_eq!(live, muster(world, &format!("{question} -o json --snapshot {}", saved.display())).await.json());
        answers.push(live);
    }
    assert_eq!(column(&answers[0]["runs"], "/podGroup"), json!(["theirs", "mine"]));
    assert_eq!(column(&answers[1]["rows"], GPU_HOURS), json!([8.0, 14.0]));
    assert_eq!([&answers[2]["withoutAddedNodes"], &answers[2]].map(|it| &it["longestWaitSeconds"]), [7200.0, 0.0]);
}

#[tokio::test]
async fn queue_lists_no_records() {
    let world = &start_with_records(World::setup().without_muster().without_scheduler().with_proxy()).await;
    let mut lists = Vec::new();
    for command in ["queue -A", "history -A", "usage"] {
        muster(world, &format!("{command} --kubeconfig {}", world.muster_kubeconfig().display())).await.says(0, &[]);
        lists.push(["gangruns", "dailyusages"].map(|kind| world.proxy().count(requests("list", kind))));
    }
    assert_eq!(lists, [[0, 0], [1, 0], [2, 2]]);
}

#[tokio::test]
async fn usage_reads_only_the_totals_of_its_period() {
    let world = &World::setup().without_muster().without_scheduler().without_controllers().start().await;
    let date = |days: i64| (chrono::Utc::now() - chrono::TimeDelta::days(days)).date_naive().to_string();
    // Whatever is read and cannot be understood is named in a note.
    let total = |days: i64, is_labelled: bool, is_sound: bool| {
        let mut total = day("default", &date(days), days as f64, &[]);
        if is_labelled {
            total["metadata"]["labels"] = json!({"muster.dev/month": date(days)[..7]});
        }
        if !is_sound {
            total["spec"]["date"] = "unreadable".into();
        }
        total
    };
    world.apply(vec![total(100, true, true), total(101, false, true)]).await;
    world.apply([20, 99, 102, 300].map(|days| total(days, true, false)).to_vec()).await;
    let answer = muster(world, &format!("usage -o json --since {} --until {}", date(101), date(99))).await.json();
    assert_eq!([&answer["total"]["resourceHours"][GPU], &answer["notes"]], [&json!(201.0), &json!([])]);
    muster(world, "usage --since 390d").await.says(0, &["left out 4 DailyUsages"]);
}

/// Lets a new user list these groups' kinds in `team`, or everywhere. Returns the flag that makes a command theirs.
pub(super) async fn user(world: &World, name: &str, scope: &str, rules: Value) -> String {
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name, "namespace": "team"}));
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let metadata = if scope.is_empty() { metadata } else { json!({"name": name}) };
    let role = json!({"apiVersion": version, "kind": format!("{scope}Role"), "metadata": metadata, "rules": rules});
    let binding = json!({
        "apiVersion": version, "kind": format!("{scope}RoleBinding"), "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "team"}],
    });
    world.apply(vec![account, role, binding]).await;
    let token = world.kubectl(&["create", "token", name, "--namespace", "team"]).await;
    let path = world.cluster.kubeconfig_with_token(token.trim()).unwrap();
    let mut config: Value = serde_saphyr::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = "team".into();
    std::fs::write(&path, config.to_string()).unwrap();
    let flag = format!("--kubeconfig {}", path.display());
    world.eventually("the role applies", async || muster(world, &format!("queue {flag}")).await.code == 0).await;
    flag
}

#[tokio::test]
async fn a_user_confined_to_one_namespace_gets_that_and_hears_what_is_left_out() {
    let world = &start_with_records(World::setup().without_muster().without_scheduler()).await;
    let flag = user(world, "ada", "", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list"]}])).await;
    let confined = async |line: &str| muster(world, &format!("{line} {flag}")).await;
    let left_out = "gangruns.muster.dev across the cluster";
    let (own, all) = (confined("history").await, confined("history -A").await);
    own.says(0, &["mine ada default"]);
    all.says(0, &["team mine", left_out]);
    assert!(!own.out.contains("Note") && !all.out.contains("theirs"), "{}{}", own.out, all.out);
    let usage = confined(&format!("usage {EVER}")).await;
    usage.says(0, &["nvidia.com/gpu 14.00", "dailyusages.muster.dev across the cluster"]);
    confined("usage -n default").await.says(1, &["in namespace default: that needs the verb list in a Role"]);
    confined("simulate --history").await.says(1, &["--history needs the whole cluster", left_out]);
}

#[tokio::test]
async fn a_user_who_may_not_list_records_loses_nothing_else() {
    let world = &start_with_records(World::setup().without_muster().without_scheduler()).await;
    let groups = ["", "apps", "batch", "batch.scheduler.tencent.com", "scheduling.k8s.io"];
    let rules = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": ["muster.dev"], "resources": ["queues"], "verbs": ["list"]},
    ]);
    let flag = user(world, "grace", "Cluster", rules).await;
    muster(world, &format!("history {flag}")).await.says(1, &["could not read gangruns.muster.dev in namespace team"]);
    let (snapshot, saved) = (muster(world, &format!("snapshot {flag}")).await, world.cluster.dir().join("saved.json"));
    assert!(snapshot.err.contains("gangruns.muster.dev") && !snapshot.err.contains("not what-if"), "{}", snapshot.err);
    std::fs::write(&saved, snapshot.out).unwrap();
    let job = save(world.cluster.dir(), gang("team/new", 1).gpus_each(4));
    for source in [flag, format!("--snapshot {}", saved.display())] {
        muster(world, &format!("what-if -f {job} {source}")).await.says(0, &["would start now"]);
    }
}

#[tokio::test]
async fn a_cluster_without_the_crds_says_how_to_get_them() {
    let setup = World::setup().without_muster().without_scheduler().without_controllers();
    let older = setup.cluster(|it| it.crds.retain(|crd| !["GangRun", "DailyUsage"].contains(&&*crd.spec.names.kind)));
    let world = &older.start().await;
    for command in ["history", "usage", "simulate --history"] {
        muster(world, command)
            .await
            .says(1, &["keeps no records of runs: it has no gangruns.muster.dev", "muster crds"]);
    }
    let snapshot = muster(world, "snapshot").await;
    assert_eq!((snapshot.code, &*snapshot.err), (0, ""));
}

#[tokio::test]
async fn running_work_is_counted_from_the_marks_on_its_pods() {
    let world = &start_with_records(World::setup()).await;
    world.apply(gang("live", 2).gpus_each(2)).await;
    starts(world, "live", 2).await;
    muster(world, "history live").await.says(0, &["live namespace:default default 2 nvidia.com/gpu=4", "Running"]);
    let seconds =
        async || muster(world, "history live -o json").await.json()["runs"][0]["runSeconds"].as_f64().unwrap();
    let before = seconds().await;
    let usage = muster(world, "usage --user namespace:default -o json").await.json();
    let counted = usage["total"]["resourceHours"][GPU].as_f64().unwrap() * 3600.0 / 4.0;
    assert!(0.0 < before && before < counted && counted < seconds().await, "{before} {usage}");
}

/// Watches pods until this many have ended. Returns the GPU-seconds between each one's bind and its end.
async fn count_from_a_watch(world: &World, pods: usize) -> tokio::task::JoinHandle<f64> {
    let api: Api<Pod> = Api::namespaced(world.cluster.client(), "default");
    let version = api.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    let mut events = api.watch(&WatchParams::default(), &version).await.unwrap().boxed();
    tokio::spawn(async move {
        let (mut bound, mut used) = (BTreeMap::new(), BTreeMap::new());
        while used.len() < pods {
            let (WatchEvent::Added(pod) | WatchEvent::Modified(pod)) = events.next().await.unwrap().unwrap() else {
                continue;
            };
            let seen = json!(pod);
            if node_of(&seen).is_some() {
                let since = *bound.entry(pod.name_any()).or_insert_with(Instant::now);
                let gpus: f64 = text(&seen["spec"]["containers"][0]["resources"]["requests"][GPU]).parse().unwrap();
                if phase_of(&seen) == "Succeeded" {
                    used.entry(pod.name_any()).or_insert(gpus * since.elapsed().as_secs_f64());
                }
            }
        }
        used.values().sum()
    })
}

#[tokio::test]
async fn history_and_usage_survive_a_kill_and_the_jobs_deletion_and_agree_with_a_watch() {
    let mut world = World::start().await;
    world.add_nodes("node", 2, node().gpus(4)).await;
    let watched = count_from_a_watch(&world, 4).await;
    let job = |name: &str, gpus| gang(name, 2).gpus_each(gpus).annotation_only();
    let outcomes = async |world: &World| column(&muster(world, "history -o json").await.json()["runs"], "/outcome");

    // `first` ends before the kill, and `second` runs through it.
    world.apply(job("first", 3).each(|pod| pod.run_for("10s")).job()).await;
    starts(&world, "first", 2).await;
    world.apply(job("second", 1).job()).await;
    world.eventually("one is recorded", async || outcomes(&world).await == json!(["Succeeded", "Running"])).await;
    world.kill_muster();
    world.delete("Job", "first").await;
    world.wait_until_gone("PodGroup", "first").await;
    assert_eq!(outcomes(&world).await, json!(["Succeeded", "Running"]));
    world.restart_muster().await;
    finish(&world, "second").await;
    world.eventually("both are recorded", async || outcomes(&world).await == json!(["Succeeded", "Succeeded"])).await;
    let total = async |world: &World| muster(world, "usage -o json").await.json()["total"].take();
    let counted = total(&world).await;

    world.delete("Job", "second").await;
    world.wait_until_gone("PodGroup", "second").await;
    world.restart_muster().await;
    assert_eq!(total(&world).await, counted);
    muster(&world, "history job/second").await.says(0, &["second", "nvidia.com/gpu=2", "Succeeded"]);
    assert_eq!(counted["runs"], 2);

    // Folded into the day's total, they count the same.
    world.stop_muster().await;
    world.start_muster(&["--max-records", "0"]).await;
    world.eventually("the records are folded", async || world.list("GangRun").await.is_empty()).await;
    let folded = total(&world).await;
    let hours = |total: &Value| total["resourceHours"][GPU].as_f64().unwrap();
    assert!(folded["runs"] == 2 && (hours(&folded) - hours(&counted)).abs() < 1e-9, "{folded} {counted}");

    // Muster and this test each see a bind and an end at their own moments: a second in all, for each of 8 GPUs.
    let (reported, watched) = (hours(&counted) * 3600.0, watched.await.unwrap());
    assert!((reported - watched).abs() < 8.0 && watched > 70.0, "{reported} GPU-seconds, and the watch saw {watched}");
}
