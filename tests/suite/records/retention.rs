//! Records are kept within an age and a number, and what is folded is counted once.

use chrono::{Datelike, NaiveDate, TimeDelta};

use super::*;

/// Six in the evening, so many days ago.
fn evening(days_ago: i64) -> DateTime<Utc> {
    (Utc::now() - TimeDelta::days(days_ago)).date_naive().and_hms_opt(18, 0, 0).unwrap().and_utc()
}

/// Two GPUs, after a wait of a minute.
fn record(name: &str, user: &str, started: DateTime<Utc>, hours: i64, outcome: &str) -> Value {
    let spec = json!({
        "podGroup": name, "user": user, "queue": "vision", "minMember": 2, "members": 2, "nodes": ["node"],
        "resources": {GPU: "2"}, "memberResources": {GPU: "1"}, "outcome": outcome,
        "submitTime": started - TimeDelta::minutes(1), "startTime": started, "endTime": started + TimeDelta::hours(hours),
    });
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "GangRun", "metadata": {"name": name}, "spec": spec})
}

async fn without_muster() -> World {
    World::setup().with_proxy().without_muster().without_scheduler().without_controllers().start().await
}

/// Each total, as `DAYS-AGO USER: RUNS WAIT EVICTIONS GPU-HOURS LOST`.
async fn totals(world: &World, today: NaiveDate) -> Vec<String> {
    let mut lines = Vec::new();
    for day in world.list("DailyUsage").await {
        let age = (today - text(&day["spec"]["date"]).parse::<NaiveDate>().unwrap()).num_days();
        for it in day["spec"]["totals"].as_array().unwrap() {
            let hours = [&it["resourceHours"][GPU], &it["lostResourceHours"][GPU]];
            let figures = [&it["runs"], &it["waitSeconds"], &it["evictions"]].into_iter().chain(hours);
            let figures: Vec<_> = figures.map(|figure| figure.as_f64().unwrap_or(0.0).to_string()).collect();
            lines.push(format!("{age} {}: {}", text(&it["user"]), figures.join(" ")));
        }
    }
    lines.sort();
    lines
}

async fn names(world: &World, kind: &str) -> Vec<String> {
    world.list(kind).await.iter().map(|it| name_of(it).to_owned()).collect()
}

#[tokio::test]
async fn old_records_are_folded_once_although_the_fold_is_cut_short_twice() {
    let world = &mut without_muster().await;
    let now = evening(0);
    let (ago, today) = (|days| now - TimeDelta::days(days), now.date_naive());
    let ancient = ago(420).date_naive().to_string();
    world
        .create(vec![
            record("overnight", "ada", ago(41), 10, "Evicted"),
            record("short", "ada", ago(41), 1, "Succeeded"),
            record("other", "bob", ago(40), 2, "Failed"),
            record("forgotten", "bob", ago(500), 2, "Failed"),
            record("recent", "ada", ago(30), 1, "Succeeded"),
            json!({
                "apiVersion": "muster.dev/v1alpha1", "kind": "DailyUsage", "metadata": {"name": ancient},
                "spec": {"date": ancient, "totals": [{"queue": "vision", "runs": 1}]},
            }),
        ])
        .await;

    // First between two days of one run, and then between the totals and the deletion.
    let second_day = world.proxy().fail(requests("create", "dailyusages").after(1), 503);
    let deletes = world.proxy().fail(requests("delete", "gangruns"), 503);
    world.start_muster(&[]).await;
    world.eventually("one day is written", async || second_day.hits() > 0).await;
    drop(second_day);
    world.eventually("every day is written", async || deletes.hits() > 0).await;
    world.kill_muster();
    drop(deletes);
    let first_day = world.get("DailyUsage", &ago(41).date_naive().to_string()).await;
    assert_eq!(first_day["spec"]["folded"], json!(["overnight", "short"]));
    assert_eq!(names(world, "GangRun").await.len(), 5);

    world.restart_muster().await;
    world.eventually("the old ones are gone", async || names(world, "GangRun").await == ["recent"]).await;
    world.wait_until_gone("DailyUsage", &ancient).await;
    assert_eq!(totals(world, today).await, ["40 ada: 0 0 1 8 8", "40 bob: 1 60 0 4 0", "41 ada: 2 120 0 14 12"]);
}

#[tokio::test]
async fn many_runs_leave_few_objects_and_the_same_totals() {
    let setup = World::setup().without_controllers().serve_args(&["--max-records=5", "--log-format=json"]);
    let world = &start(setup).await;
    for index in 0..20 {
        world.create(gpu_gang(&format!("short-{index}"), 2).each(|pod| pod.run_for("100ms"))).await;
    }
    let is_done = async || counted(world, "written").await == 20.0 && counted(world, "folded").await == 15.0;
    world.eventually("all are written, and all but five folded", is_done).await;

    let spec_of =
        |line: &String| serde_json::from_str(text(&serde_json::from_str::<Value>(line).unwrap()["spec"])).unwrap();
    let all: Vec<Value> = logged(world, "run ended").iter().map(spec_of).collect();
    let kept: Vec<Value> = world.list("GangRun").await.into_iter().map(|mut it| it["spec"].take()).collect();
    let hours = |runs: &[Value]| {
        let by_size = |it: &Value| 2.0 * (time(&it["endTime"]) - time(&it["startTime"])).as_seconds_f64() / 3600.0;
        runs.iter().map(|it| it["resourceHours"][GPU].as_f64().unwrap_or_else(|| by_size(it))).sum::<f64>()
    };
    let days = world.list("DailyUsage").await;
    let sum = |figure: fn(&Value) -> &Value| {
        days.iter().map(|day| figure(&day["spec"]["totals"][0]).as_f64().unwrap()).sum::<f64>()
    };
    assert_eq!((all.len(), kept.len(), sum(|it| &it["runs"])), (20, 5, 15.0));
    assert!((sum(|it| &it["resourceHours"][GPU]) + hours(&kept) - hours(&all)).abs() < 1e-9, "{days:?}");
}

#[tokio::test]
async fn the_totals_forget_the_names_of_records_that_have_gone() {
    let world = &mut without_muster().await;
    world.create(record("old", "ada", evening(3), 1, "Succeeded")).await;
    world.start_muster(&["--max-record-age=5s"]).await;
    let day = evening(3).date_naive().to_string();
    world.wait_for("DailyUsage", &day, "lists no record", |it| it["spec"]["folded"].is_null()).await;
    assert_eq!(totals(world, evening(0).date_naive()).await, ["3 ada: 1 60 0 2 0"]);
}

#[tokio::test]
async fn a_namespace_that_refuses_its_totals_keeps_no_other_from_folding() {
    let world = &mut without_muster().await;
    world.add_namespace("a-strict").await;
    let mut stuck = record("stuck", "ada", evening(50), 1, "Succeeded");
    stuck["metadata"]["namespace"] = "a-strict".into();
    world.create(vec![stuck, record("free", "bob", evening(45), 1, "Succeeded")]).await;
    let _refusal = world.proxy().fail(requests("create", "dailyusages").when(|it| it.namespace == "a-strict"), 403);
    world.start_muster(&[]).await;
    world.eventually("only the other is folded", async || names(world, "GangRun").await == ["stuck"]).await;
}

fn inside(namespace: &str, mut object: Value) -> Value {
    object["metadata"]["namespace"] = namespace.into();
    object
}

async fn count_in(world: &World, namespace: &str) -> usize {
    world.list("GangRun").await.iter().filter(|it| it["metadata"]["namespace"] == namespace).count()
}

#[tokio::test]
async fn namespaces_that_cannot_fold_cause_no_relisting_and_cost_others_no_record() {
    let world = &mut without_muster().await;
    let stuck = ["a-quota", "b-webhook", "c-finalizer"];
    for namespace in stuck {
        world.add_namespace(namespace).await;
        for name in ["one", "two", "three"] {
            let mut old = inside(namespace, record(name, "ada", evening(20), 1, "Succeeded"));
            if namespace == stuck[2] {
                old["metadata"]["finalizers"] = json!(["example.com/keep"]);
            }
            world.create(old).await;
        }
    }
    world
        .create([("kept", 5), ("older", 9)].map(|(name, ago)| record(name, "bob", evening(ago), 1, "Failed")).to_vec())
        .await;
    let _quota = world.proxy().fail(requests("create", "dailyusages").when(move |it| it.namespace == stuck[0]), 403);
    let webhook = world.proxy().fail(requests("delete", "gangruns").when(move |it| it.namespace == stuck[1]), 500);
    world.start_muster(&["--max-records=1"]).await;
    world.eventually("all three are named", async || logged(world, "cannot fold this namespace").len() == 3).await;
    world.eventually("the other keeps its newest", async || count_in(world, "default").await == 1).await;
    assert!(world.exists("GangRun", "kept").await);

    drop(webhook);
    world.eventually("one recovers", async || count_in(world, stuck[1]).await == 0).await;
    let lists = || world.proxy().count(requests("list", "gangruns"));
    let before = lists();
    // At most the next tries of the other two, each of which lists twice.
    world.consistently(std::time::Duration::from_secs(6), "it rests", async || lists() <= before + 4).await;
    assert!(world.exists("GangRun", "kept").await);
}

#[tokio::test]
async fn old_days_are_joined_into_months_once_and_later_runs_go_there() {
    let world = &mut without_muster().await;
    let first = |days_ago| evening(days_ago).with_day(1).unwrap();
    let day = |start: DateTime<Utc>, index: i64| {
        let date = (start + TimeDelta::days(index)).date_naive().to_string();
        let total = json!({"queue": "vision", "user": "ada", "runs": 1, "resourceHours": {GPU: 10}});
        let spec = json!({"date": date, "totals": [total]});
        json!({"apiVersion": "muster.dev/v1alpha1", "kind": "DailyUsage", "metadata": {"name": date}, "spec": spec})
    };
    let days: Vec<Value> = [200, 100].into_iter().flat_map(|ago| [0, 1, 2].map(|it| day(first(ago), it))).collect();
    world.create(days.clone()).await;
    let used = async |world: &World| {
        let answer = world.run_muster(&["usage", "--since=300d", "-o=json"]).await;
        let total = &serde_json::from_slice::<Value>(&answer.stdout).unwrap()["total"];
        [&total["runs"], &total["resourceHours"][GPU]].map(|it| it.as_f64().unwrap())
    };

    // Cut short between the month's total and the deletion of its days.
    let deletes = world.proxy().fail(requests("delete", "dailyusages").after(1), 503);
    world.start_muster(&["--max-daily-usages=4"]).await;
    world.eventually("one day is deleted", async || deletes.hits() > 0).await;
    world.kill_muster();
    drop(deletes);
    assert_eq!((names(world, "DailyUsage").await.len(), used(world).await), (6, [6.0, 60.0]));

    world.create(record("late", "ada", first(200) + TimeDelta::days(1), 10, "Succeeded")).await;
    world.restart_muster().await;
    let expected = [&name_of(&days[0])[..7], name_of(&days[3]), name_of(&days[4]), name_of(&days[5])];
    world.eventually("four are left", async || names(world, "DailyUsage").await == expected).await;
    world.wait_until_gone("GangRun", "late").await;
    assert_eq!(used(world).await, [7.0, 80.0]);
    assert_eq!(world.select("DailyUsage", "muster.dev/month").await.len(), 4);
}

#[tokio::test]
async fn a_bad_limit_is_refused_by_name() {
    for (flag, words) in [("--max-record-age=soon", "is not a duration"), ("--max-records=9999999", "--max-records")] {
        let mut command = tokio::process::Command::new(MUSTER);
        let output = command.args(["serve", flag]).env("KUBECONFIG", "/dev/null").output().await.unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[tokio::test]
async fn a_namespace_whose_writes_fail_is_tried_one_record_at_a_time_and_delays_no_other() {
    let world = &start(World::setup().with_proxy().without_controllers()).await;
    world.add_namespace("strict").await;
    let writes = || requests("create", "gangruns").when(|it| it.namespace == "strict");
    let webhook = world.proxy().fail(writes(), 500);
    let short = |name: &str| gpu_gang(name, 1).each(|pod| pod.run_for("100ms"));
    for index in 0..12 {
        world.create(short(&format!("strict/short-{index}"))).await;
    }
    world.eventually("all have ended", async || logged(world, "run ended").len() == 12).await;
    world.proxy().forget();
    world.create(short("free")).await;
    only_record(world, "free").await;
    world.eventually("it is tried again", async || world.proxy().count(writes()) >= 3).await;
    let tries = world.proxy().seen(writes());
    assert!(tries.windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() >= 2), "{tries:?}");
    drop(webhook);
    world.eventually("none is lost", async || count_in(world, "strict").await == 12).await;
}
