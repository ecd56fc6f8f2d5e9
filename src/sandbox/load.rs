//! The sandbox's sample load: three teams that keep more Jobs submitted than the cluster can run.

use std::convert::Infallible;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::kubelet::script::{RUN_FOR, START_AFTER, TERMINATE_AFTER};
use super::{Cluster, Objects, SimNode};
use crate::api::names::{GROUP, MAX_RUNTIME, MIN_MEMBER, MUSTER, QUEUE};

const GPU: &str = "nvidia.com/gpu";
const RACK: &str = "sandbox.muster.dev/rack";
const SAMPLE: &str = "sandbox.muster.dev/sample";
const URGENT: &str = "urgent";
const RACK_SIZE: usize = 4;

/// Jobs are added until this many wait, or until this many exist, which is what a laptop's control plane keeps up with.
const WAITING: usize = 5;
const MOST_JOBS: usize = 60;

/// Each team is a namespace and a queue: its name, its guarantee in eighths of the GPUs, and what it calls its jobs.
const TEAMS: [(&str, usize, [&str; 3]); 3] = [
    ("language", 3, ["pretrain", "finetune", "distill"]),
    ("vision", 2, ["detector", "diffusion", "segment"]),
    ("robotics", 1, ["policy", "rollout", "grasp"]),
];

pub struct Load {
    pub nodes: usize,
    /// On each node.
    pub gpus: u32,
}

impl Load {
    pub async fn add_nodes(&self, cluster: &Cluster, shape: &SimNode) -> anyhow::Result<()> {
        let add = async |index: usize| {
            let racked = shape.clone().label(RACK, &format!("rack-{}", index / RACK_SIZE));
            cluster.add_node(&format!("node-{index}"), &racked).await
        };
        stream::iter(0..self.nodes).map(Ok).try_for_each_concurrent(32, add).await
    }

    /// Runs until it is dropped. What a user deletes or refuses, such as a team's namespace, costs only that Job.
    pub async fn keep_up(&self, objects: Objects) -> anyhow::Result<Infallible> {
        objects.apply(self.teams()).await?;
        let mut serial = 0;
        loop {
            let jobs = objects.list("Job.batch", SAMPLE).await?;
            let idle =
                |job: &&Value| ["ready", "succeeded"].iter().all(|it| job["status"][it].as_u64().unwrap_or(0) == 0);
            if jobs.iter().filter(idle).count() < WAITING && jobs.len() < MOST_JOBS {
                serial += 1;
                if let Err(error) = objects.create(self.job(serial)).await {
                    eprintln!("The sample load skips a Job: {error:#}");
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    fn teams(&self) -> Vec<Value> {
        let eighths = |count: usize| json!({GPU: self.nodes * self.gpus as usize * count / 8});
        let object =
            |version, kind, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
        let mut urgent = object("scheduling.k8s.io/v1", "PriorityClass", URGENT);
        urgent["value"] = 1000.into();
        let teams = TEAMS.into_iter().flat_map(|(name, share, _)| {
            let mut queue = object("muster.dev/v1alpha1", "Queue", name);
            queue["spec"] = json!({"guaranteed": eighths(share), "limit": eighths(share + 4)});
            [object("v1", "Namespace", name), queue]
        });
        teams.chain([urgent]).collect()
    }

    /// Small enough for the tightest limit, and over before its declared time, as real jobs mostly are.
    fn job(&self, serial: usize) -> Value {
        let pick = |choices: &[usize]| *choices.choose(&mut rand::rng()).expect("there are choices");
        let (team, _, kinds) = TEAMS[serial % TEAMS.len()];
        let name = format!("{}-{serial}", kinds[pick(&[0, 1, 2])]);
        let members = pick(&[2, 2, 3, 4, 4, 6]).min(self.nodes / 2).max(1);
        let gpus = (self.gpus as usize / pick(&[1, 1, 2, 4])).min(self.nodes * self.gpus as usize / 2).max(1);
        let declared = pick(&[45, 60, 90, 120, 180, 240]);
        let topology = if members <= RACK_SIZE && serial.is_multiple_of(4) { "require" } else { "prefer" };
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": team, "name": name, "labels": {SAMPLE: "true"}},
            "spec": {
                "parallelism": members,
                "completions": members,
                "ttlSecondsAfterFinished": 30,
                // An evicted gang waits its turn again.
                "podFailurePolicy": {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]},
                "template": {
                    "metadata": {
                        "labels": {QUEUE: team},
                        "annotations": {
                            GROUP: name,
                            MIN_MEMBER: members.to_string(),
                            MAX_RUNTIME: format!("{declared}s"),
                            format!("muster.dev/{topology}-topology"): RACK,
                            START_AFTER: "1s",
                            RUN_FOR: format!("{}s", declared * pick(&[7, 8, 9]) / 10),
                            TERMINATE_AFTER: "8s",
                        },
                    },
                    "spec": {
                        "schedulerName": MUSTER,
                        "restartPolicy": "Never",
                        "priorityClassName": serial.is_multiple_of(11).then_some(URGENT),
                        "containers": [{"name": "worker", "image": "busybox", "resources": {"limits": {GPU: gpus}}}],
                    },
                },
            },
        })
    }
}
