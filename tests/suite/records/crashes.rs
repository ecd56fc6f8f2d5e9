//! `kill -9` at each step between a bind and a record.

use super::*;

async fn start_behind_proxy() -> World {
    let world = start(World::setup().with_proxy()).await;
    world.wait_for("ConfigMap", JOURNAL, "exists", |_| true).await;
    world
}

async fn until_journal_has(world: &World, what: &str, count: usize, holds: impl Fn(&Value) -> bool) {
    let has = async || journal(world).await.iter().filter(|entry| holds(entry)).count() == count;
    world.eventually(&format!("the journal has {what}"), has).await;
}

#[tokio::test]
async fn runs_that_end_while_muster_is_down_are_recorded_with_and_without_their_jobs() {
    let world = &mut start(World::setup()).await;
    world.add_node("more", node().gpus(2)).await;
    for name in ["finished", "deleted", "lasting"] {
        run_job(world, name).await;
    }
    until_journal_has(world, "all three", 3, |entry| entry["run"]["members"] == 2).await;
    let journaled = Utc::now();
    let is_renewed = |lease: &Value| time(&lease["spec"]["renewTime"]) > journaled;
    world.wait_for("Lease", "muster", "is renewed", is_renewed).await;
    world.kill_muster();
    let killed = Utc::now();
    finish(world, "finished").await;
    let finished = Utc::now();
    delete_job(world, "deleted").await;
    world.restart_muster().await;

    let record = only_record(world, "finished").await;
    assert!(record["outcome"] == "Succeeded" && record["endTimeEstimated"].is_null(), "{record}");
    assert!((killed.timestamp()..=finished.timestamp()).contains(&time(&record["endTime"]).timestamp()), "{record}");
    let record = only_record(world, "deleted").await;
    assert!(record["outcome"] == "Deleted" && record["endTimeEstimated"] == true, "{record}");
    assert!((journaled..killed).contains(&time(&record["endTime"])), "{record}");
    assert_eq!([&record["resources"][GPU], &record["workload"]["name"]], ["2", "deleted"]);

    assert_eq!(records(world, "lasting").await, [Value::Null; 0]);
    finish(world, "lasting").await;
    let record = only_record(world, "lasting").await;
    assert!(record["members"] == 2 && time(&record["startTime"]) < journaled, "{record}");
}

#[tokio::test]
async fn a_run_that_never_reached_the_journal_is_rebuilt_from_its_pods_once() {
    let world = &mut start_behind_proxy().await;
    let unsaved = world.proxy().fail(requests("write", "configmaps"), 503);
    run_job(world, "brief").await;
    world.kill_muster();
    drop(unsaved);
    finish(world, "brief").await;
    assert_eq!(journal(world).await, [Value::Null; 0]);
    world.restart_muster().await;
    let record = only_record(world, "brief").await;
    assert_eq!([&record["outcome"], &record["resources"][GPU], &record["stem"]], ["Succeeded", "2", "brief"]);

    // Its pods outlast the record, as they do one that has been folded.
    let is_past = |map: &Value| time(&map["data"]["through"]) > time(&record["startTime"]);
    world.wait_for("ConfigMap", JOURNAL, "is past the run", is_past).await;
    until_journal_is_empty(world).await;
    world.delete("GangRun", name_of(&world.list("GangRun").await[0])).await;
    world.restart_muster().await;
    run_job(world, "later").await;
    finish(world, "later").await;
    only_record(world, "later").await;
    assert_eq!(records(world, "brief").await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_crash_before_a_record_is_stored_or_just_after_leaves_one() {
    let world = &mut start_behind_proxy().await;
    let of = |group: &'static str| requests("create", "gangruns").when(move |it| it.body["spec"]["podGroup"] == group);
    let faults = [world.proxy().fail(of("unsent"), 503), world.proxy().hold_reply(of("unanswered"))];
    for name in ["unsent", "unanswered"] {
        run_job(world, name).await;
        finish(world, name).await;
    }
    let stored = only_record(world, "unanswered").await;
    until_journal_has(world, "both ends", 2, |entry| entry["hasEnded"] == true).await;
    world.eventually("both writes have been tried", async || faults.iter().all(|it| it.hits() > 0)).await;
    world.kill_muster();
    drop(faults);
    for name in ["unsent", "unanswered"] {
        delete_job(world, name).await;
    }
    world.restart_muster().await;

    until_journal_is_empty(world).await;
    let record = only_record(world, "unsent").await;
    assert!(record["outcome"] == "Succeeded" && record["endTimeEstimated"].is_null(), "{record}");
    assert_eq!(only_record(world, "unanswered").await, stored);
    assert_eq!(counted(world, "written").await, 1.0);
}

#[tokio::test]
async fn an_eviction_that_the_next_process_finishes_still_names_who_evicted() {
    let world = &mut start_behind_proxy().await;
    world.apply(priority_class("high", 100)).await;
    run(world, gpu_gang("low", 2)).await;
    let deletes = world.proxy().fail(requests("delete", "pods"), 503);
    world.apply(gpu_gang("high", 4).each(|pod| pod.priority_class("high"))).await;
    world.eventually("the victims are marked", async || deletes.hits() > 0).await;
    world.kill_muster();
    drop(deletes);
    world.restart_muster().await;
    let record = only_record(world, "low").await;
    assert_eq!([&record["outcome"], &record["evictedBy"]], ["Evicted", "gang default/high"]);
}

#[tokio::test]
async fn no_bind_waits_for_a_record_or_for_the_journal() {
    let world = &start_behind_proxy().await;
    let held = ["gangruns", "configmaps"].map(|resource| world.proxy().hold(requests("write", resource)));
    for index in 0..6 {
        let name = format!("g{index}");
        run(world, gpu_gang(&name, 4)).await;
        finish(world, &name).await;
    }
    world.eventually("both wait", async || held.iter().all(|it| it.hits() > 0)).await;
    run(world, gpu_gang("next", 4)).await;
    assert_eq!(world.list("GangRun").await.len(), 0);
    drop(held);
    world.eventually("all six are written", async || world.list("GangRun").await.len() == 6).await;
}
