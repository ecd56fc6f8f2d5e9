//! Each way for a run to end.

use muster::api::names::{MAX_RUNTIME, USER};

use super::*;

#[tokio::test]
async fn a_job_that_succeeds_leaves_a_whole_record_that_outlives_it() {
    let world = &start(World::setup().serve_args(&["--log-format=json"])).await;
    world.patch("Node", "node", json!({"metadata": {"labels": {"pool": "a"}}})).await;
    let member = |pod: PodBuilder| {
        let pod = pod.annotation(MAX_RUNTIME, "2h").annotation(USER, "self-written");
        pod.cpu("250m").spec(json!({"nodeSelector": {"pool": "a"}}))
    };
    let before = Utc::now();
    world.apply(gpu_gang("train-7", 2).each(member).annotation_only().job()).await;
    world.eventually("the gang runs", async || world.running("train-7").await == 2).await;
    let running = Utc::now();
    world.consistently(2 * MOMENT, "a run has no record yet", async || world.list("GangRun").await.is_empty()).await;
    let finishing = Utc::now();
    finish(world, "train-7").await;

    let mut record = only_record(world, "train-7").await;
    let [submitted, started, ended] = ["submitTime", "startTime", "endTime"].map(|key| time(&record[key]));
    assert!(before.timestamp() <= submitted.timestamp() && submitted <= started && started <= running, "{record}");
    assert!(finishing <= ended && ended <= Utc::now(), "{record}");
    let whole = record.clone();
    json_patch::merge(&mut record, &json!({"submitTime": null, "startTime": null, "endTime": null}));
    let expected = json!({
        "podGroup": "train-7", "workload": {"kind": "Job", "name": "train-7"}, "queue": "default", "priority": 0,
        "minMember": 2, "members": 2, "resources": {"cpu": "500m", GPU: "2", "pods": "2"},
        "memberResources": {"cpu": "250m", GPU: "1", "pods": "1"}, "nodeSelector": {"pool": "a"}, "nodes": ["node"],
        "maxRuntime": "7200s", "outcome": "Succeeded", "cause": "its members succeeded",
        "stem": "train", "imageHash": "140bedbf9c3f6d56",
    });
    assert_eq!(record, expected, "without the webhook it has no user");

    delete_job(world, "train-7").await;
    until_journal_is_empty(world).await;
    assert_eq!(only_record(world, "train-7").await, whole);
    assert!(world.list("GangRun").await[0]["metadata"]["ownerReferences"].is_null());
    let [line] = &logged(world, "run ended")[..] else { panic!("not one line:\n{}", world.muster().process.log()) };
    let line: Value = serde_json::from_str(line).unwrap();
    assert_eq!(serde_json::from_str::<Value>(text(&line["spec"])).unwrap(), whole);
    assert_eq!(world.metrics().await.sum("muster_runs_total", &[("outcome", "Succeeded")]), 1.0);
    assert_eq!(counted(world, "written").await, 1.0);
}

#[tokio::test]
async fn a_job_whose_pods_are_deleted_after_one_failed_has_failed() {
    let world = &start(World::setup()).await;
    let mut fragile = job("fragile");
    fragile["spec"]["backoffLimit"] = 0.into();
    world.apply(fragile).await;
    world.eventually("the gang runs", async || world.running("fragile").await == 2).await;
    let first = name_of(&world.members("fragile").await[0]).to_owned();
    world.kubelet().fail(&first, 3).await.unwrap();
    let record = only_record(world, "fragile").await;
    assert_eq!([&record["outcome"], &record["cause"]], ["Failed", &format!("pod {first} failed with exit code 3")]);
}

#[tokio::test]
async fn a_deleted_job_is_recorded_and_pods_outside_musters_gangs_are_not() {
    let world = &start(World::setup()).await;
    let _default = world.start_default_scheduler().await;
    run(world, gang("theirs", 2).each(|pod| pod.scheduler("default-scheduler"))).await;
    world.apply(pod("ordinary").run_for("0s")).await;
    world.wait_for_phase("Pod", "ordinary", "Succeeded").await;
    finish(world, "theirs").await;
    run_job(world, "dropped").await;
    delete_job(world, "dropped").await;
    let record = only_record(world, "dropped").await;
    assert!(record["outcome"] == "Deleted" && text(&record["cause"]).ends_with("was deleted"), "{record}");
    assert!(record["endTimeEstimated"].is_null(), "{record}");
    assert_eq!(world.list("GangRun").await.len(), 1);
}

#[tokio::test]
async fn an_evicted_run_names_who_evicted_it_and_the_next_run_has_its_own_record() {
    let world = &start(World::setup()).await;
    world.apply(priority_class("high", 100)).await;
    run_job(world, "low").await;
    run(world, gpu_gang("high", 4).each(|pod| pod.priority_class("high"))).await;
    let evicted = only_record(world, "low").await;
    assert_eq!([&evicted["outcome"], &evicted["evictedBy"]], ["Evicted", "gang default/high"]);
    assert_eq!(evicted["cause"], "evicted for gang default/high: its priority, 100, is above 0");

    finish(world, "high").await;
    assert_eq!(only_record(world, "high").await["priority"], 100);
    world.eventually("it runs again", async || world.running("low").await == 2).await;
    finish(world, "low").await;
    world.eventually("it has two records", async || records(world, "low").await.len() == 2).await;
    let second = records(world, "low").await.into_iter().find(|it| *it != evicted).unwrap();
    assert_eq!(second["outcome"], "Succeeded");
    assert!(time(&second["submitTime"]).timestamp() >= time(&evicted["endTime"]).timestamp() - 1, "{second}");
}

#[tokio::test]
async fn a_commit_that_is_cut_short_is_released() {
    let world = &start(World::setup().with_proxy().without_controllers()).await;
    let _refusal = world.proxy().fail(requests("create", "pods/binding").named("cut-1"), 403);
    world.apply(gpu_gang("cut", 2)).await;
    let record = only_record(world, "cut").await;
    assert_eq!(
        [&record["outcome"], &record["members"], &record["minMember"]],
        [&json!("Released"), &json!(1), &json!(2)]
    );
    assert!(text(&record["cause"]).starts_with("gang default/cut could not start whole"), "{record}");
}
