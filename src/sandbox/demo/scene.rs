//! What the demo sees in the cluster at one moment, and how it draws that.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{GPUS_PER_NODE, JOBS, WORKERS};
use crate::api::names::GROUP;
use crate::api::podgroup::SCHEDULED;
use crate::json::text;
use crate::sandbox::Objects;

/// What stands for each of [`JOBS`] on a GPU.
const MARKS: [char; 2] = ['A', 'B'];

pub struct Scene {
    /// In the order of [`JOBS`].
    pub jobs: [Job; 2],
    /// For each node, the mark of the job on each GPU in use.
    gpus: BTreeMap<String, Vec<char>>,
}

#[derive(Default)]
pub struct Job {
    pub pods: usize,
    pub bound: usize,
    pub running: usize,
    succeeded: usize,
    /// The PodGroup's phase, or empty.
    pub phase: String,
    /// Why kube-scheduler has not placed one of the pods.
    pub pod_refusal: Option<String>,
    /// Why Muster has not started the PodGroup.
    pub group_refusal: Option<String>,
}

impl Scene {
    pub async fn observe(objects: &Objects) -> anyhow::Result<Self> {
        let (nodes, pods, groups) =
            tokio::try_join!(objects.list("Node", ""), objects.list("Pod", ""), objects.list("PodGroup", ""))?;
        let gpus = nodes.iter().map(|node| (text(&node["metadata"]["name"]).to_owned(), Vec::new())).collect();
        let mut scene = Self { jobs: Default::default(), gpus };
        for ((job, name), mark) in scene.jobs.iter_mut().zip(JOBS).zip(MARKS) {
            for pod in pods.iter().filter(|pod| pod["metadata"]["labels"][GROUP] == name) {
                let (node, phase) = (text(&pod["spec"]["nodeName"]), text(&pod["status"]["phase"]));
                job.pods += 1;
                job.bound += usize::from(!node.is_empty());
                job.running += usize::from(phase == "Running");
                job.succeeded += usize::from(phase == "Succeeded");
                if let Some(refusal) = unmet(pod, "PodScheduled") {
                    job.pod_refusal = Some(text(&refusal["message"]).to_owned());
                }
                if let (Some(gpus), "Pending" | "Running") = (scene.gpus.get_mut(node), phase) {
                    gpus.push(mark);
                }
            }
            if let Some(group) = groups.iter().find(|group| group["metadata"]["name"] == name) {
                job.phase = text(&group["status"]["phase"]).to_owned();
                job.group_refusal =
                    unmet(group, SCHEDULED).map(|why| format!("{}: {}", text(&why["reason"]), text(&why["message"])));
            }
        }
        Ok(scene)
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        for (node, used) in &self.gpus {
            let free = "[ ]".repeat(GPUS_PER_NODE.saturating_sub(used.len()));
            let used: String = used.iter().map(|mark| format!("[{mark}]")).collect();
            text += &format!("   {node}  {used}{free}\n");
        }
        text.push('\n');
        for ((job, name), mark) in self.jobs.iter().zip(JOBS).zip(MARKS) {
            let (count, state) =
                if job.succeeded > 0 { (job.succeeded, "succeeded") } else { (job.running, "running") };
            let group = if job.phase.is_empty() { String::new() } else { format!(", PodGroup {}", job.phase) };
            text += &format!("   {mark} = {name}: {count} of {WORKERS} workers {state}{group}\n");
        }
        text
    }
}

/// The condition of this type, if it is false.
fn unmet<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == kind && condition["status"] == "False")
}
