//! One state has one name: on the PodGroup, in `queue`, in `explain` and on the page.

use super::history::column;
use super::offline::{cluster, objects, running};
use super::*;
use crate::gangs::steps::*;

#[tokio::test]
async fn work_that_is_suspended_has_ended_or_is_invalid_is_called_so() {
    let world = &World::start().await;
    world.add_node("a", node().gpus(8)).await;
    let pair = |name| gang(name, 2).gpus_each(1);
    let failing = pair("broken").each(|pod| pod.run_for("1s").annotation("sandbox.muster.dev/exit-code", "7"));
    let mut invalid = pytorch_job("invalid", json!({}));
    invalid["metadata"]["annotations"] = json!({"muster.dev/max-runtime": "soon"});
    let jobs = vec![
        job_with(pair("paused"), json!({})),
        job_with(pair("unborn"), json!({"suspend": true})),
        job_with(pair("done").each(|pod| pod.run_for("1s")), json!({})),
        job_with(failing, json!({"backoffLimit": 0})),
        pytorch_job("torch", json!({"suspend": true})),
        invalid,
    ];
    world.apply(jobs).await;
    starts(world, "paused", 2).await;
    world.patch("Job", "paused", json!({"spec": {"suspend": true}})).await;

    for (name, state, code) in [("paused", "Suspended", 3), ("done", "Succeeded", 0), ("broken", "Failed", 0)] {
        world.wait_for("PodGroup", name, state, |it| condition(it, "Scheduled")["reason"] == state).await;
        for subject in [name.to_owned(), format!("job/{name}"), format!("pg/{name}")] {
            let explain = async || muster(world, &format!("explain {subject} -o json")).await;
            world
                .eventually(&format!("{subject} is {state}"), async || explain().await.json()["reason"] == state)
                .await;
            assert_eq!(explain().await.code, code);
        }
        let page = async || world.operations(&format!("/gangs/default/{name}")).await.1;
        world.eventually("the page agrees", async || page().await.contains(&format!(">{state}</span>"))).await;
    }
    let has_cause = async || muster(world, "explain job/broken").await.out.contains("failed with exit code 7");
    world.eventually("the cause is given", has_cause).await;
    let listed = ["paused default 2 -", "job/unborn default", "pytorchjob/torch default"];
    let queue = muster(world, "queue").await;
    queue.says(0, &listed);
    assert_eq!(queue.out.matches("Suspended").count(), listed.len(), "{}", queue.out);
    let is_invalid = async || muster(world, "explain invalid").await.out.contains("waits: InvalidSpec");
    world.eventually("the PyTorchJob is invalid", is_invalid).await;
}

#[tokio::test]
async fn a_workload_whose_deadline_passed_in_the_queue_waits_no_longer() {
    let world = &World::start().await;
    world.apply(pytorch_job("late", json!({"activeDeadlineSeconds": 4}))).await;
    waits(world, "pytorchjob-late", "WorkloadEnded", "did not finish").await;
    for subject in ["late", "pg/pytorchjob-late"] {
        muster(world, &format!("explain {subject}")).await.says(0, &["is not waiting: Failed", "did not finish"]);
    }
    world.wait_for("Queue", "default", "counts no gang as waiting", |it| it["status"]["waitingGangs"] == 0).await;
    muster(world, "cancel late").await.says(0, &["This deletes pytorchjob/late"]);
}

#[test]
fn a_wait_for_quota_speaks_of_quota() {
    let limited = vec![queue("team", json!({"limit": {"nvidia.com/gpu": 4}}))];
    let offline = cluster(vec![limited, objects(in_queue(gang("big", 2).gpus_each(4), "team"))]);
    offline.run("explain big").says(3, &["No estimated start: it asks for more than the limit allows"]);
}

#[test]
fn only_a_job_with_pods_to_spare_is_advised_to_lower_its_quorum() {
    for (members, is_advised) in [(3, false), (4, true)] {
        let job = job_with(gang("train", members).min_member(3).gpus_each(4), json!({}));
        let answer = cluster(vec![]).what_if(job, "-o json").json();
        let advice = remedies(&answer["outcomes"][0]);
        assert_eq!(advice.contains(&"lower muster.dev/min-member from 3 to 2"), is_advised, "{advice:?}");
    }
}

#[test]
fn turns_are_unique_whatever_the_statuses_say_and_a_sweep_is_one_row() {
    let waiting = (1..=14).map(|number| {
        let name = if number == 3 { "other".to_owned() } else { format!("sweep-{number}") };
        let mut gang = objects(gang(&name, 1).gpus_each(4));
        let queued = json!({"type": "Scheduled", "status": "False", "reason": "Queued", "message": "behind"});
        let since = format!("2025-12-31T00:00:{number:02}Z");
        gang[0]["metadata"]["creationTimestamp"] = since.as_str().into();
        gang[0]["status"] =
            json!({"phase": "Pending", "queuePosition": number.min(12), "waitingSince": since, "conditions": [queued]});
        gang
    });
    let offline = cluster([running("a", "gpu-0"), running("b", "gpu-1")].into_iter().chain(waiting).collect());
    let listing = offline.run("queue -o json").json();
    assert_eq!(column(&listing["waiting"], "/queuePosition"), json!(Vec::from_iter(1..=14)));
    offline.run("explain sweep-14").says(3, &["turn 14"]);
    offline.run("queue").says(0, &["1..14 sweep-* (13) default 1", "3 other default 1", "-o wide lists each"]);
    offline.run("queue -o wide").says(0, &["13 sweep-13 default", "14 sweep-14 default"]);
}

#[test]
fn a_gang_that_is_partly_bound_is_listed_with_what_it_has() {
    let elastic = gang("elastic", 5).min_member(2).gpus_each(4);
    let mut objects = objects(elastic);
    (objects[1]["spec"]["nodeName"], objects[2]["spec"]["nodeName"]) = ("gpu-0".into(), "gpu-1".into());
    cluster(vec![objects]).run("queue").says(0, &["elastic default 2/2 nvidia.com/gpu=8"]);
}

#[test]
fn nodes_are_drained_by_label() {
    let offline = cluster(vec![running("first", "gpu-0"), running("second", "gpu-1")]);
    let evicted =
        |nodes: &str| column(&offline.run(&format!("what-if --drain {nodes} -o json")).json()["evictions"], "/pod");
    assert_eq!(evicted("rack=gpu-1"), json!(["second-0"]));
    assert_eq!(evicted("rack!=none"), evicted("gpu-0,gpu-1"));
    offline.run("what-if --drain rack=none").says(1, &["no node has the labels rack=none"]);
}

#[test]
fn an_error_in_a_snapshot_names_the_file_and_the_field() {
    let mut pod = pod("bad").json();
    pod["spec"]["priority"] = "high".into();
    let words = ["snapshot.json: items[2], Pod default/bad: spec.priority: invalid type: string \"high\""];
    cluster(vec![vec![pod]]).run("queue").says(1, &words);
}
