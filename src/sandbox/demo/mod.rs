//! The story that `muster demo` tells: two jobs deadlock under the plain scheduler, and take turns under Muster.
//!
//! Each claim is checked against the cluster before it is printed, and the demo fails if it does not come true.

mod scene;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use futures::future::try_join_all;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Binaries, Cluster, Muster, Options, node, plain_scheduler_config};
use crate::api::names::{GROUP, MUSTER};
use scene::Scene;

const NODES: usize = 2;
const GPUS_PER_NODE: usize = 4;
const JOBS: [&str; 2] = ["train-a", "train-b"];
const WORKERS: usize = 6;
const PLAIN: &str = "default-scheduler";

const STEP_LIMIT: Duration = Duration::from_secs(45);

/// How long a state must last to count as settled. It outlasts the lag of a PodGroup's status, and lets people read.
const SETTLE: Duration = Duration::from_secs(3);

type Print = fn(&str) -> anyhow::Result<()>;

/// `muster` is the executable to run as the extender.
pub async fn tell(binaries: Binaries, muster: &Path, print: Print) -> anyhow::Result<()> {
    let start = Instant::now();
    print("Starting a real Kubernetes control plane on loopback. Only the nodes are simulated.\n")?;
    let cluster = Cluster::start(Options { controllers: false, ..Options::new(binaries) }).await?;
    cluster.add_nodes("node", NODES, &node().gpus(GPUS_PER_NODE as u32)).await?;
    let demo = Demo { cluster, print };
    demo.say(&format!(
        "Kubernetes {} is up after {:.1} s, with {NODES} nodes of {GPUS_PER_NODE} GPUs.\n\n\
         Two training jobs arrive at the same moment. Each has {WORKERS} workers of one GPU, and can do nothing\n\
         until all {WORKERS} run. The cluster has room for either job, but not for both.",
        demo.cluster.client().apiserver_version().await?.git_version,
        start.elapsed().as_secs_f32(),
    ))?;

    demo.deadlock().await?;
    demo.take_turns(muster).await?;
    demo.say(&format!(
        "Both jobs ran whole. That took {:.0} s in all; `muster sandbox` keeps such a cluster up for you to try.",
        start.elapsed().as_secs_f32()
    ))
}

struct Demo {
    cluster: Cluster,
    print: Print,
}

impl Demo {
    async fn deadlock(&self) -> anyhow::Result<()> {
        self.say("\n1. With the plain kube-scheduler\n")?;
        let _scheduler = self.cluster.start_scheduler(plain_scheduler_config(PLAIN)).await?;
        self.submit_workers(PLAIN).await?;
        let deadlocked = |scene: &Scene| {
            scene.jobs.iter().map(|job| job.running).sum::<usize>() == NODES * GPUS_PER_NODE
                && scene.jobs.iter().all(|job| job.running < WORKERS && job.pod_refusal.is_some())
        };
        let scene = self.settle("the jobs split the GPUs between them", deadlocked).await?;
        self.say(&scene.render())?;
        let refusal = scene.jobs[0].pod_refusal.as_deref().unwrap_or_default();
        self.say(&format!("   kube-scheduler says: {}\n", refusal.split(". ").next().unwrap_or(refusal)))?;
        self.say("   Deadlock. Every GPU is taken, neither job is whole, and each waits for the other's GPUs.")?;

        for name in JOBS.iter().flat_map(|job| workers(job)) {
            self.cluster.objects().delete("Pod", &name, &DeleteParams::default()).await?;
        }
        self.wait("the deleted workers are gone", |scene| scene.jobs.iter().all(|job| job.pods == 0)).await.map(drop)
    }

    async fn take_turns(&self, executable: &Path) -> anyhow::Result<()> {
        self.say(&format!(
            "\n2. The same kube-scheduler with Muster, and a PodGroup of minMember {WORKERS} per job\n"
        ))?;
        let muster = Muster::start(&self.cluster, executable, self.cluster.kubeconfig(), &[]).await?;
        let _scheduler = self.cluster.start_scheduler(muster.scheduler_config().await?).await?;
        self.cluster.objects().create(Vec::from(JOBS.map(pod_group))).await?;
        self.submit_workers(MUSTER).await?;

        let one_whole = |scene: &Scene| {
            scene.jobs.iter().any(|job| job.running == WORKERS && job.phase == "Running")
                && scene.jobs.iter().any(|job| job.bound == 0 && job.group_refusal.is_some())
        };
        let scene = self.settle("one job runs whole while the other holds nothing", one_whole).await?;
        let (first, second) = if scene.jobs[0].running == WORKERS { (0, 1) } else { (1, 0) };
        self.say(&scene.render())?;
        self.say(&format!(
            "   {} started whole. {} holds nothing, and its PodGroup says why:",
            JOBS[first], JOBS[second]
        ))?;
        self.say(&format!("   {}", scene.jobs[second].group_refusal.as_deref().unwrap_or_default()))?;

        self.say(&format!("\n3. {} finishes\n", JOBS[first]))?;
        let kubelet = self.cluster.kubelet().context("the demo's cluster has a kubelet")?;
        let names: Vec<String> = workers(JOBS[first]).collect();
        try_join_all(names.iter().map(|name| kubelet.succeed(name))).await?;
        let finished = Instant::now();
        self.wait("the second job starts", |scene| scene.jobs[second].running == WORKERS).await?;
        let delay = finished.elapsed();
        let reported = |scene: &Scene| scene.jobs[first].phase == "Finished" && scene.jobs[second].phase == "Running";
        self.say(&self.wait("the PodGroups are Finished and Running", reported).await?.render())?;
        self.say(&format!("   {} was running whole {:.1} s later.\n", JOBS[second], delay.as_secs_f32()))
    }

    /// The workers of the two jobs arrive in turn, as they do when two controllers create them at once.
    async fn submit_workers(&self, scheduler: &str) -> anyhow::Result<()> {
        let pairs = workers(JOBS[0]).zip(workers(JOBS[1]));
        let pods = pairs.flat_map(|(a, b)| [worker(&a, JOBS[0], scheduler), worker(&b, JOBS[1], scheduler)]);
        self.cluster.objects().create(pods.collect::<Vec<_>>()).await.map(drop)
    }

    async fn wait(&self, what: &str, holds: impl Fn(&Scene) -> bool) -> anyhow::Result<Scene> {
        let deadline = Instant::now() + STEP_LIMIT;
        loop {
            let scene = Scene::observe(self.cluster.objects()).await?;
            if holds(&scene) {
                return Ok(scene);
            }
            if Instant::now() > deadline {
                bail!("waited {STEP_LIMIT:?} until {what}, but the cluster shows\n{}", scene.render());
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Waits for a state, and checks that it lasts.
    async fn settle(&self, what: &str, holds: impl Fn(&Scene) -> bool) -> anyhow::Result<Scene> {
        self.wait(what, &holds).await?;
        sleep(SETTLE).await;
        let scene = Scene::observe(self.cluster.objects()).await?;
        ensure!(holds(&scene), "it did not last that {what}; the cluster shows\n{}", scene.render());
        Ok(scene)
    }

    fn say(&self, text: &str) -> anyhow::Result<()> {
        (self.print)(&format!("{text}\n"))
    }
}

fn workers(job: &str) -> impl Iterator<Item = String> {
    (0..WORKERS).map(move |index| format!("{job}-{index}"))
}

fn worker(name: &str, job: &str, scheduler: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {GROUP: job}},
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": "Never",
            "containers": [{"name": "worker", "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": 1}}}],
        },
    })
}

fn pod_group(job: &str) -> Value {
    json!({
        "apiVersion": "batch.scheduler.tencent.com/v1",
        "kind": "PodGroup",
        "metadata": {"name": job},
        "spec": {"minMember": WORKERS},
    })
}
