//! Today's Muster takes over a cluster that a release left in mid-run.

use std::time::Duration;

use muster::api::names::{DIGEST, RECORD, ROLE, WAKE, WORKLOAD_KIND};
use muster::sandbox::kubelet::script::RUN_FOR;

use super::stored::{self, WORKLOADS, path_of, record_of};
use super::{Facts, ROOT, Release, fields, items, offline, printed, text};
use crate::harness::{Value, World, condition, json, node, phase_of, pod, requests};

#[tokio::test]
async fn muster_carries_on_with_the_crds_of_the_release() {
    for release in Release::all() {
        Upgrade::keeping_the_crds(&release).await.carries_on().await;
    }
}

#[tokio::test]
async fn muster_carries_on_with_todays_crds() {
    for release in Release::all() {
        Upgrade::with_todays_crds(&release).await.carries_on().await;
    }
}

#[tokio::test]
async fn a_failure_after_the_upgrade_adds_to_those_that_the_release_counted() {
    for release in Release::all() {
        let world = Upgrade::with_todays_crds(&release).await.world;
        world.kubelet().fail("clicks-leader-worker-0-1", 1).await.unwrap();
        world.kubelet().fail("tasks-worker-0-0", 1).await.unwrap();
        world.kubelet().restart_container("resnet-worker-0", "pytorch", 1).await.unwrap();
        world.kubelet().fail("ranker-worker-0", 130).await.unwrap();
        for (kind, name, count, expected) in [
            ("FLApp", "clicks", "/status/failures", 2),
            ("Hyperqueue", "tasks", "/status/failures", 2),
            ("TFJob", "ranker", "/status/replicaStatuses/Worker/failed", 2),
        ] {
            let what = format!("has {expected} in {count}");
            world.wait_for(kind, name, &what, |it| it.pointer(count) == Some(&json!(expected))).await;
        }
        world.wait_for("PodGroup", "pytorchjob-resnet", "has 2 restarts", |it| record_of(it)["restarts"] == 2).await;
        world.wait_for_phase("Pod", "clicks-leader-worker-0-2", "Running").await;
    }
}

#[tokio::test]
async fn successes_from_before_the_upgrade_let_a_replacement_bind_alone() {
    for release in Release::all() {
        let world = Upgrade::with_todays_crds(&release).await.world;
        // Two of the four members exist. The quorum needs the two that succeeded and were deleted under the release.
        world.force_delete("Pod", "shards-2").await;
        world.apply(pod("shards-4").group("shards").cpu("100m")).await;
        world.wait_for_phase("Pod", "shards-4", "Running").await;
    }
}

struct Upgrade {
    world: World,
    /// What the release stored.
    stored: Vec<Value>,
}

impl Upgrade {
    async fn keeping_the_crds(release: &Release) -> Self {
        Self::load(release).await.start().await
    }

    async fn with_todays_crds(release: &Release) -> Self {
        let upgrade = Self::load(release).await;
        upgrade.world.apply(printed(offline(ROOT, &["crds"]))).await;
        upgrade.start().await
    }

    async fn load(release: &Release) -> Self {
        let crds = serde_json::from_value(release.crds().into()).unwrap();
        let setup = World::setup().cluster(|options| options.crds = crds);
        let mut world = setup.with_proxy().without_muster().without_scheduler().start().await;
        let stored = stored::load(&mut world, release).await;
        Self { world, stored }
    }

    async fn start(mut self) -> Self {
        self.world.start_muster(&[]).await;
        self.world.start_scheduler().await;
        self
    }

    async fn carries_on(&self) {
        self.leaves_all_as_it_was().await;
        self.starts_the_waiting_gangs_when_room_comes().await;
        self.runs_all_to_the_end().await;
        let made = self.world.proxy().seen(requests("create", "pods").when(|it| !it.dry_run));
        assert!(made.is_empty(), "Muster made pods again: {:?}", made.iter().map(|it| &it.name).collect::<Vec<_>>());
    }

    async fn leaves_all_as_it_was(&self) {
        let world = &self.world;
        let groups = self.all("PodGroup").count() as f64;
        world
            .eventually("Muster knows every gang", async || world.metrics().await.sum("muster_gangs", &[]) == groups)
            .await;
        // Muster may take a moment to work the queue out again, but pods and counts hold throughout.
        let is_lasting = |fact: &&String| !FORECAST.iter().any(|word| fact.contains(word));
        let untouched = async || {
            let lost = self.lost().await;
            let lost: Vec<_> = lost.iter().filter(is_lasting).collect();
            assert!(lost.is_empty(), "no longer so: {lost:#?}");
            world.list("Pod").await.len() == self.all("Pod").count()
        };
        world.consistently(Duration::from_secs(3), "no pod is added", untouched).await;
        let mut reported = Vec::new();
        let in_turn = async || {
            let lost = self.lost().await;
            if lost != reported {
                eprintln!("not yet so: {lost:#?}");
                reported = lost;
            }
            reported.is_empty()
        };
        world.eventually("the waiting gangs have their turns and start times", in_turn).await;
    }

    async fn starts_the_waiting_gangs_when_room_comes(&self) {
        let world = &self.world;
        world.add_nodes("more", 8, node().gpus(4)).await;
        world.patch("Queue", "speech", json!({"spec": {"limit": null}})).await;
        for group in self.all("PodGroup").filter(|group| phase_of(group) == "Pending") {
            world.wait_for_phase("PodGroup", &path_of(group), "Running").await;
        }
        let uids = |pods: Vec<&Value>| pods.iter().map(|it| it["metadata"]["uid"].to_string()).collect::<Facts>();
        assert_eq!(uids(world.list("Pod").await.iter().collect()), uids(self.all("Pod").collect()));
        assert_eq!(world.proxy().count(requests("delete", "pods")), 0);
    }

    async fn runs_all_to_the_end(&self) {
        let world = &self.world;
        let mut ending =
            self.all("Pod").filter(|pod| matches!(phase_of(pod), "Pending" | "Running")).collect::<Vec<_>>();
        // A Hyperqueue would replace a worker that ended before its server.
        ending.retain(|pod| {
            let labels = &pod["metadata"]["labels"];
            labels[WORKLOAD_KIND] != "Hyperqueue" || labels[ROLE] == "server"
        });
        for pod in ending {
            let (name, exit) = (path_of(pod), json!({"metadata": {"annotations": {RUN_FOR: "0s"}}}));
            // The pod may have gone with a workload that another pod has just ended.
            if let Err(error) = world.cluster.objects().patch("Pod", &name, exit).await {
                assert!(!world.exists("Pod", &name).await, "{error:#}");
            }
        }
        for before in self.all("PodGroup") {
            let name = path_of(before);
            let after = world.wait_for_phase("PodGroup", &name, "Finished").await;
            if record_of(before).is_null() {
                let count = |key: &str| before["status"][key].as_u64().unwrap();
                let to_end = if phase_of(before) == "Pending" {
                    before["spec"]["minMember"].as_u64().unwrap()
                } else {
                    count("running")
                };
                assert_eq!(after["status"]["succeeded"], count("succeeded") + to_end, "the successes of {name}");
                assert_eq!(after["status"]["failed"], count("failed"), "the failures of {name}");
            }
            for count in ["failures", "restarts", "requeues"] {
                assert_eq!(record_of(&after)[count], record_of(before)[count], "the {count} of {name}");
            }
        }
        for kind in WORKLOADS {
            for name in self.all(kind).map(path_of) {
                world.wait_for(kind, &name, "has succeeded", |it| condition(it, "Succeeded")["status"] == "True").await;
            }
        }
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.stored.iter().filter(move |object| object["kind"] == kind)
    }

    /// What was so when the release stopped, and is not now.
    async fn lost(&self) -> Vec<String> {
        // An earlier release's CRDs do not serve the kinds that came later.
        let now = stored::dump(&self.world, |kind| self.all(kind).next().is_some()).await;
        facts(&self.stored).difference(&facts(&now)).cloned().collect()
    }
}

/// The parts of a status that come from playing the queue forward.
const FORECAST: [&str; 3] = [".queuePosition", ".estimatedStartTime", ".StartTimeKnown"];

/// Keys whose values may change in an upgrade: what the API server assigns, wording, and what wakes a pod.
const FREE: [&str; 7] =
    ["creationTimestamp", "generation", "observedGeneration", "message", "lastTransitionTime", WAKE, DIGEST];

/// A line for each field that an upgrade must leave alone.
fn facts(objects: &[Value]) -> Facts {
    let container = |it: &Value| json!(format!("{} after {} restarts", text(&it["containerID"]), it["restartCount"]));
    let mut facts = Facts::new();
    for object in objects {
        let (kind, metadata, status) = (text(&object["kind"]), &object["metadata"], &object["status"]);
        let kept = match kind {
            // The other fields of these kinds depend on the version of Kubernetes.
            "Namespace" | "PriorityClass" | "Node" | "Job" => json!({"metadata": metadata}),
            "Pod" => json!({
                "metadata": metadata,
                "terminating": metadata["deletionTimestamp"].is_string(),
                "node": text(&object["spec"]["nodeName"]),
                "phase": status["phase"],
                "containers": items(&status["containerStatuses"]).iter().map(container).collect::<Value>(),
            }),
            // A later release may change a Hyperqueue's scripts.
            "ConfigMap" => json!({"metadata": metadata}),
            _ => object.clone(),
        };
        flatten(format!("{kind} {} ", path_of(object)), &kept, &mut facts);
    }
    facts
}

fn flatten(path: String, value: &Value, facts: &mut Facts) {
    match value {
        Value::Null => {}
        Value::String(record) if path.ends_with(RECORD) => flatten(path, &serde_json::from_str(record).unwrap(), facts),
        Value::Object(_) => {
            for (key, field) in fields(value).filter(|(key, _)| !FREE.contains(&key.as_str())) {
                flatten(format!("{path}.{key}"), field, facts);
            }
        }
        // A condition goes by its type and other items by no index, so that a new item displaces none.
        Value::Array(list) => list.iter().for_each(|it| flatten(format!("{path}.{}[]", text(&it["type"])), it, facts)),
        _ => drop(facts.insert(format!("{path} = {value}"))),
    }
}
