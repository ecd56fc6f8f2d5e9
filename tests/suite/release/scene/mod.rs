//! The busy cluster that is recorded for a release. Tests name its objects, so a later release only adds to it.

use muster::api::names::{GROUP, MAX_RUNTIME, MIN_MEMBER, QUEUE, REQUIRE_TOPOLOGY};

use super::stored::record_of;
use super::{items, text};
use crate::harness::{GangBuilder, Value, World, condition, gang, json, node, phase_of};

/// Returns once nothing more changes by itself.
pub async fn play(world: &World) {
    for rack in ["a", "b"] {
        world.add_nodes(&format!("gpu-{rack}"), 2, node().gpus(4).label("rack", rack)).await;
    }
    world.add_node("inference", node().gpus(8).taint("reserved", "inference", "NoSchedule")).await;
    world.apply(include_str!("cluster.yaml")).await;
    tokio::join!(run_workloads(world), end_some_members(world));
    fill_the_gpus(world).await;
    world.eventually("the Queues count every gang", async || queues_are_current(world).await).await;
}

/// Leaves each kind with something counted that its pods no longer show.
async fn run_workloads(world: &World) {
    world.apply(include_str!("workloads.yaml")).await;
    let groups = [("flapp-clicks", 4), ("hyperqueue-tasks", 3), ("pytorchjob-resnet", 3), ("tfjob-ranker", 4)];
    for (group, size) in groups {
        runs(world, group, size).await;
    }
    let kubelet = world.kubelet();
    kubelet.succeed("baseline-worker-0").await.unwrap();
    kubelet.fail("clicks-leader-worker-0-0", 1).await.unwrap();
    kubelet.fail("tasks-worker-0-1", 1).await.unwrap();
    kubelet.restart_container("resnet-worker-0", "pytorch", 1).await.unwrap();
    kubelet.fail("ranker-worker-0", 130).await.unwrap();
    for ((group, size), count) in groups.into_iter().zip(["failures", "failures", "restarts", "failures"]) {
        world.wait_for("PodGroup", group, &format!("has 1 in {count}"), |it| record_of(it)[count] == 1).await;
        runs(world, group, size).await;
    }
    kubelet.succeed("clicks-leader-worker-1-0").await.unwrap();
    world.wait_for("PodGroup", "flapp-clicks", "counts the success", |it| it["status"]["succeeded"] == 1).await;
    world.delete("Pod", "ranker-worker-1").await;
    world.wait_for("PodGroup", "tfjob-ranker", "was requeued", |it| record_of(it)["requeues"] == 1).await;
    runs(world, "tfjob-ranker", 4).await;
    world.wait_for_phase("PodGroup", "tfjob-baseline", "Finished").await;
}

/// Waits until the pods run and both the group's status and its record, if it has one, say so.
async fn runs(world: &World, group: &str, size: usize) {
    world.eventually(&format!("{size} members of {group} run"), async || world.running(group).await == size).await;
    let says_so = |group: &Value| {
        let record = record_of(group);
        phase_of(group) == "Running"
            && group["status"]["running"] == size
            && (record.is_null() || record["runningSince"].is_string())
    };
    world.wait_for("PodGroup", group, "says that they run", says_so).await;
}

/// Leaves successes and failures that only a PodGroup's status knows of.
async fn end_some_members(world: &World) {
    world.apply(gang("shards", 4).cpu_each("100m")).await;
    world.apply(gang("flaky", 4).min_member(2).cpu_each("100m")).await;
    world.apply(gang("sweep", 3).cpu_each("100m").annotation_only().job()).await;
    for (group, size) in [("shards", 4), ("flaky", 4), ("sweep", 3)] {
        runs(world, group, size).await;
    }
    let sweeper = text(&world.members("sweep").await[0]["metadata"]["name"]).to_owned();
    for pod in ["shards-0", "shards-1", &sweeper] {
        world.kubelet().succeed(pod).await.unwrap();
    }
    for pod in ["flaky-0", "flaky-1"] {
        world.kubelet().fail(pod, 1).await.unwrap();
    }
    for (group, count, ended) in [("shards", "succeeded", 2), ("sweep", "succeeded", 1), ("flaky", "failed", 2)] {
        world.wait_for("PodGroup", group, "counts what ended", |it| it["status"][count] == ended).await;
    }
    world.wait_for("Job", "sweep", "counts the success", |job| job["status"]["succeeded"] == 1).await;
    for pod in ["shards-0", "shards-1", &sweeper, "flaky-0"] {
        world.delete("Pod", pod).await;
        world.wait_until_gone("Pod", pod).await;
    }
}

/// 12 of the 16 GPUs are taken, `pretrain` reserves them all, and `probe` is backfilled into the gap.
async fn fill_the_gpus(world: &World) {
    let train = gang("train", 2).gpus_each(4).spec(json!({"maxScheduleTime": "2m", "onMemberLoss": "Release"}));
    let train = train.merge(json!({"metadata": {"annotations": {REQUIRE_TOPOLOGY: "rack"}}}));
    world.apply(declared(train, "4h")).await;
    runs(world, "train", 2).await;
    let notebook = gang("speech/notebook", 2).gpus_each(2).annotation_only();
    world.apply(notebook.each(|pod| pod.label(QUEUE, "speech").annotation(MAX_RUNTIME, "6h"))).await;
    runs(world, "speech/notebook", 2).await;

    world.apply(declared(gang("pretrain", 4).gpus_each(4), "8h")).await;
    waits(world, "pretrain", "InsufficientResources").await;
    world.apply(declared(gang("probe", 1).gpus_each(2), "3h")).await;
    runs(world, "probe", 1).await;
    world.wait_for("PodGroup", "probe", "is backfilled", |it| it["status"]["backfilled"] == true).await;

    // The API server dates a loaded object anew, so priority and not age keeps this one behind `pretrain`.
    let mut tune = annotated_job(gang("tune", 2).gpus_each(4).each(|pod| pod.priority_class("low")));
    tune["metadata"]["labels"][QUEUE] = "vision".into();
    world.apply(tune).await;
    world.apply(include_str!("over-quota.yaml")).await;
    waits(world, "tune", "InsufficientResources").await;
    waits(world, "speech/pytorchjob-whisper", "QuotaExceeded").await;
    let repeats_it = |job: &Value| condition(job, "Scheduled")["reason"] == "QuotaExceeded";
    world.wait_for("PyTorchJob", "speech/whisper", "says why it waits", repeats_it).await;
    let in_turn = async || {
        let groups = world.list("PodGroup").await;
        let mut turns: Vec<_> = groups.iter().filter_map(|it| it["status"]["queuePosition"].as_u64()).collect();
        turns.sort();
        turns == [1, 2, 3]
    };
    world.eventually("each waiting gang has a turn of its own", in_turn).await;
}

async fn waits(world: &World, group: &str, reason: &str) {
    let is_in_line = |it: &Value| {
        condition(it, "Scheduled")["reason"] == reason && condition(it, "StartTimeKnown")["reason"] == "Estimated"
    };
    world.wait_for("PodGroup", group, &format!("waits with {reason} and a start time"), is_in_line).await;
}

/// A Queue's status is written at most once a second, so it is the last thing to settle.
async fn queues_are_current(world: &World) -> bool {
    let listing = world.run_muster(&["queue", "-A", "-o", "json"]).await;
    let listing: Value = serde_json::from_slice(&listing.stdout).unwrap();
    world.list("Queue").await.iter().all(|queue| {
        let name = &queue["metadata"]["name"];
        let is_within = |gang: &&Value| gang["queue"] == *name || name == "lab" && gang["queue"] != "default";
        [("waiting", "waitingGangs"), ("running", "runningGangs")]
            .iter()
            .all(|(list, count)| queue["status"][count] == items(&listing[list]).iter().filter(is_within).count())
    })
}

fn declared(gang: GangBuilder, runtime: &str) -> GangBuilder {
    gang.merge(json!({"metadata": {"labels": {QUEUE: "vision"}, "annotations": {MAX_RUNTIME: runtime}}}))
}

/// A Job that declares its gang on itself and not on its pods.
fn annotated_job(gang: GangBuilder) -> Value {
    let mut job = gang.job();
    job["spec"]["template"]["metadata"] = json!({});
    let size = job["spec"]["parallelism"].to_string();
    job["metadata"]["annotations"] = json!({GROUP: job["metadata"]["name"], MIN_MEMBER: size});
    job
}
