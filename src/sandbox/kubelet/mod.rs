//! A simulated kubelet for all nodes: bound pods run, end and terminate, and no container exists.
//!
//! Left alone, a pod runs as soon as it is bound and goes as soon as it is deleted. Annotations ([`script`]) and the
//! methods of [`Kubelet`] change that. Methods name a pod as `NAME`, in `default`, or `NAMESPACE/NAME`.

pub mod script;
mod status;
mod worker;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use status::Report;
use worker::Holds;

/// How long a cue waits for its pod to run.
const CUE_LIMIT: Duration = Duration::from_secs(60);

pub struct Kubelet {
    client: Client,
    holds: watch::Sender<Holds>,
    _task: AbortOnDropHandle<()>,
}

impl Kubelet {
    pub fn start(client: Client) -> Self {
        let (holds, receiver) = watch::channel(Holds::default());
        let task = tokio::spawn(worker::run(client.clone(), receiver));
        Self { client, holds, _task: AbortOnDropHandle::new(task) }
    }

    /// Ends the pod as Succeeded, whatever its restart policy.
    pub async fn succeed(&self, pod: &str) -> anyhow::Result<()> {
        self.cue(pod, None, |report| report.end(0)).await
    }

    /// Ends the pod as Failed, whatever its restart policy.
    pub async fn fail(&self, pod: &str, exit_code: i32) -> anyhow::Result<()> {
        ensure!(exit_code != 0, "a pod cannot fail with exit code 0");
        self.cue(pod, None, |report| report.end(exit_code)).await
    }

    /// Fails the pod as a node that shuts down does, with the condition `DisruptionTarget`.
    pub async fn shut_down(&self, pod: &str) -> anyhow::Result<()> {
        self.cue(pod, None, Report::shut_down).await
    }

    /// Ends the pod's containers as a reboot of its node does. The restart policy says whether they run again.
    pub async fn reboot(&self, pod: &str) -> anyhow::Result<()> {
        self.cue(pod, None, Report::reboot).await
    }

    /// Fails a pod under [`Self::keep_pending`] for lack of a resource, as a kubelet does that will not admit it.
    pub async fn reject(&self, pod: &str, resource: &str) -> anyhow::Result<()> {
        self.cue_when(pod, "bound and Pending", Report::is_starting, None, |report| report.reject(resource)).await
    }

    /// Puts a pod under [`Self::keep_pending`] in `ImagePullBackOff`.
    pub async fn fail_to_pull(&self, pod: &str) -> anyhow::Result<()> {
        self.cue_when(pod, "bound and Pending", Report::is_starting, None, Report::fail_to_pull).await
    }

    /// Makes one container exit. The restart policy says whether it runs again, and the last one ends the pod.
    pub async fn exit_container(&self, pod: &str, container: &str, exit_code: i32) -> anyhow::Result<()> {
        self.cue(pod, Some(container), |report| report.exit(Some(container), exit_code)).await
    }

    /// Makes one container exit and run again, whatever the restart policy, which adds one to its restart count.
    pub async fn restart_container(&self, pod: &str, container: &str, exit_code: i32) -> anyhow::Result<()> {
        self.cue(pod, Some(container), |report| report.restart(container, exit_code)).await
    }

    /// Pods whose names start with `prefix`, now or later, stay Pending once bound.
    pub fn keep_pending(&self, prefix: &str) {
        self.holds.send_modify(|holds| holds.pending.push(qualified(prefix)));
    }

    /// Undoes each [`Self::keep_pending`] whose prefix starts with `prefix`.
    pub fn let_run(&self, prefix: &str) {
        self.holds.send_modify(|holds| holds.pending.retain(|held| !held.starts_with(&qualified(prefix))));
    }

    /// Pods whose names start with `prefix`, now or later, go on running once deleted.
    pub fn keep_terminating(&self, prefix: &str) {
        self.holds.send_modify(|holds| holds.terminating.push(qualified(prefix)));
    }

    /// Undoes each [`Self::keep_terminating`] whose prefix starts with `prefix`.
    pub fn let_terminate(&self, prefix: &str) {
        self.holds.send_modify(|holds| holds.terminating.retain(|held| !held.starts_with(&qualified(prefix))));
    }

    /// Waits until the pod runs, then reports a change.
    async fn cue(&self, pod: &str, container: Option<&str>, change: impl Fn(&mut Report)) -> anyhow::Result<()> {
        self.cue_when(pod, "running", Report::is_running, container, change).await
    }

    async fn cue_when(
        &self,
        pod: &str,
        state: &str,
        is_in_state: fn(&Report) -> bool,
        container: Option<&str>,
        change: impl Fn(&mut Report),
    ) -> anyhow::Result<()> {
        let (namespace, name) = pod.split_once('/').unwrap_or(("default", pod));
        let api = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let deadline = Instant::now() + CUE_LIMIT;
        while Instant::now() < deadline {
            if let Some(current) = api.get_opt(name).await? {
                let mut report = Report::of(&current);
                ensure!(!report.has_ended(), "pod {pod} has already ended");
                if is_in_state(&report) {
                    if let Some(container) = container {
                        ensure!(report.runs(container), "pod {pod} has no running container named {container}");
                    }
                    change(&mut report);
                    match report.send(&self.client, &current).await {
                        Err(kube::Error::Api(status)) if status.code == 409 => continue,
                        other => return other.with_context(|| format!("writing the status of pod {pod}")),
                    }
                }
            }
            sleep(Duration::from_millis(25)).await;
        }
        bail!("pod {pod} is not {state} after {CUE_LIMIT:?}")
    }
}

fn qualified(name: &str) -> String {
    if name.contains('/') { name.to_owned() } else { format!("default/{name}") }
}
