//! `muster hold`, `release`, `priority` and `cancel`: what each says will follow does.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;

use super::*;
use crate::gangs::steps::*;
use crate::quota::merged;

/// A Job of two pods of one GPU each.
fn job(name: &str, team: &str) -> Value {
    let mut job = job_with(gang(name, 2).gpus_each(1), json!({}));
    job["metadata"]["labels"] = json!({"team": team, "muster.dev/queue": team});
    job
}

/// `first` has both GPUs, and the others wait in this order.
async fn start(waiting: &[(&str, Value)]) -> World {
    let world = World::start().await;
    world.add_node("a", node().gpus(2)).await;
    let queues = [queue("lab", json!({})), queue("red", json!({"parent": "lab"})), queue("blue", json!({}))];
    world.apply([&queues[..], &[priority_class("high", 9)]].concat()).await;
    world.apply(job("first", "red")).await;
    starts(&world, "first", 2).await;
    for (group, manifest) in waiting {
        world.apply(manifest).await;
        world.wait_for("PodGroup", group, "is in line", |it| it["status"]["queuePosition"].is_number()).await;
    }
    world
}

async fn answering(world: &World, line: &str, answer: &str) -> Run {
    let mut command = tokio::process::Command::new(MUSTER);
    command.args(line.split(' ')).env("KUBECONFIG", world.cluster.kubeconfig());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(answer.as_bytes()).await.unwrap();
    child.wait_with_output().await.unwrap().into()
}

#[tokio::test]
async fn a_held_job_is_passed_and_has_its_old_turn_once_it_is_released() {
    let world = &start(&[("old", job("old", "red")), ("young", job("young", "red"))]).await;
    let since = world.get("PodGroup", "old").await["status"]["waitingSince"].clone();
    muster(world, "hold old --dry-run").await.says(0, &["would be held (dry run)", "keeps its age"]);
    muster(world, "release old").await.says(0, &["is unchanged It is not held."]);
    muster(world, "hold job old").await.says(0, &["Job default/old is held It leaves the line"]);
    let held = waits(world, "old", "Held", "muster release").await;
    assert_eq!((&held["status"]["waitingSince"], &held["status"]["queuePosition"]), (&since, &Value::Null));
    muster(world, "explain job/old").await.says(3, &["waits: Held"]);
    muster(world, "hold old").await.says(0, &["It is held already."]);
    muster(world, "hold first").await.says(0, &["It runs on."]);

    muster(world, "cancel first").await.says(0, &["deletes job/first. It stops 2 pods", "lets default/young start"]);
    starts(world, "young", 2).await;
    world.apply(job("younger", "red")).await;
    waits(world, "younger", "InsufficientResources", "").await;
    muster(world, "release old").await.says(0, &["is released It waits at turn 1"]);
    world.wait_for("PodGroup", "old", "is first", |it| it["status"]["queuePosition"] == 1).await;
    muster(world, "cancel young").await.says(0, &["lets default/old start"]);
    starts(world, "old", 2).await;
}

#[tokio::test]
async fn a_class_moves_a_job_up_and_lets_a_pytorchjob_evict() {
    let torch = pytorch_job("torch", json!({}));
    let world = &start(&[("pytorchjob-torch", torch), ("late", job("late", "red"))]).await;
    let since = world.get("PodGroup", "pytorchjob-torch").await["status"]["waitingSince"].clone();
    muster(world, "priority late").await.says(1, &["and then a PriorityClass"]);
    muster(world, "priority late hihg").await.says(1, &["no PriorityClass hihg; the cluster has high"]);
    muster(world, "priority late high").await.says(0, &["It waits at turn 1", "by its pods' own priority, 0"]);
    world.wait_for("PodGroup", "late", "is first", |it| it["status"]["queuePosition"] == 1).await;
    assert_eq!(world.bound("first").await, 2);
    muster(world, "explain late").await.says(3, &["submit it again with pods of the priority class high"]);

    muster(world, "hold late pytorchjob-torch").await.says(0, &["late is held", "pytorchjob-torch is held"]);
    waits(world, "pytorchjob-torch", "Held", "").await;
    muster(world, "priority pytorchjob/torch high").await.says(0, &["It waits: Held"]);
    let is_high = |pod: &Value| pod["spec"]["priority"] == 9;
    let all_high = async || world.members("pytorchjob-torch").await.iter().filter(|pod| is_high(pod)).count() == 2;
    world.eventually("its pods have the class", all_high).await;
    muster(world, "release torch").await.says(0, &["can start after evicting 2 pods of default/first"]);
    starts(world, "pytorchjob-torch", 2).await;
    let run = muster(world, "history torch -o json").await.json()["runs"][0].clone();
    let [submitted, since] =
        [&run["submitTime"], &since].map(|it| text(it).parse::<chrono::DateTime<chrono::Utc>>().unwrap());
    assert!((submitted - since).num_seconds() == 0, "its wait counts from {since}: {run}");
}

#[tokio::test]
async fn filters_choose_the_same_work_for_each_command_and_cancelling_several_asks() {
    let mut asleep = job("asleep", "blue");
    asleep["spec"]["suspend"] = true.into();
    let world = &start(&[("second", job("second", "red")), ("third", job("third", "blue"))]).await;
    world.apply(asleep).await;
    world.apply(gang("bare", 2).gpus_each(1).merge(json!({"metadata": {"labels": {"team": "blue"}}}))).await;
    waits(world, "bare", "Queued", "").await;
    for (filter, expected) in [
        ("-l team=blue", &["asleep", "bare", "third"][..]),
        ("-l team!=blue", &["first", "second"]),
        ("--queue lab", &["first", "second"]),
        ("--queue blue --user namespace:default", &["asleep", "third"]),
    ] {
        let listing = muster(world, &format!("queue {filter} -o json")).await.json();
        let listed = ["waiting", "running", "suspended"].iter().flat_map(|key| list(&listing[key]).to_vec()).collect();
        let chosen = list(&muster(world, &format!("cancel {filter} --dry-run -o json")).await.json()["items"]).to_vec();
        for found in [listed, chosen] {
            let mut names: Vec<&str> = found.iter().map(|it| text(&it["name"])).collect();
            names.sort_unstable();
            assert_eq!(names, expected, "{filter}");
        }
    }
    muster(world, "hold --user nobody").await.says(1, &["no gang that waits or runs matches in namespace default"]);
    muster(world, "queue --queue rde").await.says(0, &["there is no Queue rde"]);
    muster(world, "history --queue lab").await.says(0, &["first"]);
    muster(world, "hold").await.says(1, &["name a gang or a workload"]);
    muster(world, "hold -l =x").await.says(2, &["is none of KEY=VALUE"]);
    for refusal in ["", "n\n"] {
        answering(world, "cancel -l team=blue", refusal).await.says(1, &["Cancel 3 gangs?", "nothing was cancelled"]);
    }
    assert_eq!(world.list("Job").await.len(), 4);
    answering(world, "cancel -l team=blue", "y\n").await.says(0, &["pod/bare-0", "podgroup/bare", "job/asleep"]);
    let left =
        async || [world.list("Job").await.len(), world.list("PodGroup").await.len(), world.list("Pod").await.len()];
    world.eventually("only the red team's work is left", async || left().await == [2, 2, 4]).await;
}

#[tokio::test]
async fn a_user_changes_only_what_they_may_and_is_told_what_was_left() {
    let world = &start(&[]).await;
    let in_team = |object| merged(object, json!({"metadata": {"namespace": "team"}}));
    let labelled = |object| merged(in_team(object), json!({"metadata": {"labels": {"team": "red"}}}));
    world.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}})).await;
    let service = workload("Deployment", "serve", 1, pod("serve").label("muster.dev/queue", "red"));
    world.apply(vec![in_team(job("mine", "red")), labelled(pytorch_job("torch", json!({}))), labelled(service)]).await;
    let rules = json!([
        {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["patch"]},
    ]);
    let flag = super::records::user(world, "ada", "", rules).await;
    let ada = async |line: &str| muster(world, &format!("{line} {flag}")).await;
    let is_listed = async || {
        let listing = ada("queue -o json").await.json();
        let count = |key: &str| list(&listing[key]).len();
        count("waiting") == 2 && count("waitingPods") + count("runningPods") == 1
    };
    world.eventually("the team's work is listed", is_listed).await;

    let words = [
        "Job team/mine is held",
        "PyTorchJob team/torch is refused",
        "forbidden",
        "unless they are named: Deployment team/serve",
    ];
    ada("hold -l team=red").await.says(1, &words);
    ada("cancel mine --dry-run").await.says(1, &["is refused", "forbidden"]);
    ada("hold first -n default").await.says(1, &["that needs the verb list"]);
    world.eventually("the Job is held", async || ada("explain mine").await.out.contains("waits: Held")).await;
    assert!(!ada("explain torch").await.out.contains("Held"));
}
