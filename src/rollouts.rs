//! Letting a rolling update replace members that have never had a node.
//!
//! A StatefulSet or a Deployment replaces its next pod only once the last new one is ready, and that one does not start
//! without a quorum. If the outdated members do not fit, each waits for the other. They run nothing, so they can go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::api::owners::{DEPLOYMENT, REPLICA_SET, STATEFUL_SET};
use crate::k8s::{Api, ApiError, Resource};
use crate::runtime::{CoreHandle, Recorder};
use crate::scheduling::MixedRevisions;
use crate::scheduling::model::{PodRef, Text};

const PAUSE: Duration = Duration::from_secs(2);
/// How soon a workload whose members have not changed is read again. It may be paused, or update only some pods.
const RECHECK: Duration = Duration::from_secs(30);
const REVISION: &str = "deployment.kubernetes.io/revision";
const WHAT: &str = "rollout";

/// Runs until it is dropped.
pub async fn run(api: Api, core: Arc<CoreHandle>, recorder: Recorder) {
    core.until_synced().await;
    let mut checked: Vec<(MixedRevisions, Instant)> = Vec::new();
    loop {
        let mixed = core.with(|core, _| core.views().mixed_revisions());
        checked.retain(|(rollout, at)| at.elapsed() < RECHECK && mixed.contains(rollout));
        for rollout in mixed {
            if checked.iter().any(|(known, _)| *known == rollout) {
                continue;
            }
            match (Rollout { api: &api, recorder: &recorder, mixed: &rollout }).unblock().await {
                Err(error) if error.is_conflict() || error.is_not_found() => continue,
                Err(error) => warn!(workload = %rollout.workload.name, %error, "cannot replace outdated members"),
                Ok(()) => {}
            }
            checked.push((rollout, Instant::now()));
        }
        sleep(PAUSE).await;
    }
}

struct Rollout<'a> {
    api: &'a Api,
    recorder: &'a Recorder,
    mixed: &'a MixedRevisions,
}

impl Rollout<'_> {
    async fn unblock(&self) -> Result<(), ApiError> {
        let workload = &self.mixed.workload;
        let Some(kind) = [STATEFUL_SET, DEPLOYMENT].into_iter().find(|it| *it.kind == *workload.kind) else {
            return Ok(());
        };
        let live = self.read(kind, &workload.name).await?;
        let is_current = live["status"]["observedGeneration"] == live["metadata"]["generation"];
        match kind {
            _ if live["metadata"]["uid"] != *workload.uid.0 || !is_current => Ok(()),
            _ if kind == STATEFUL_SET => self.delete_outdated_pods(&live).await,
            _ => self.scale_down_outdated_sets(&live).await,
        }
    }

    async fn delete_outdated_pods(&self, set: &Value) -> Result<(), ApiError> {
        let (strategy, wanted) = (&set["spec"]["updateStrategy"], &set["status"]["updateRevision"]);
        let first = ["/spec/updateStrategy/rollingUpdate/partition", "/spec/ordinals/start"]
            .map(|it| set.pointer(it).and_then(Value::as_u64));
        let first: u64 = first.into_iter().flatten().sum();
        let outdated = self.mixed.members.iter().filter(|it| !it.is_bound && *wanted != *it.revision);
        let ordinal = |pod: &PodRef| pod.name.rsplit('-').next()?.parse::<u64>().ok();
        let by_ordinal: BTreeMap<u64, &PodRef> = outdated.filter_map(|it| Some((ordinal(&it.pod)?, &it.pod))).collect();
        let most = match (strategy["type"].as_str(), &strategy["rollingUpdate"]) {
            (Some("RollingUpdate"), Value::Object(_)) => usize::MAX,
            // The controller then gives only the highest ordinal the new revision.
            (Some("RollingUpdate"), _) => 1,
            _ => 0,
        };
        for (_, pod) in by_ordinal.range(first..).rev().take(most) {
            let live = self.read(Resource::POD, &pod.name).await?;
            if live["metadata"]["uid"] == *pod.uid.0 && live["spec"]["nodeName"].is_null() {
                let unchanged = json!({ "preconditions": { "resourceVersion": live["metadata"]["resourceVersion"] } });
                self.api.delete(WHAT, &self.path(Resource::POD, &pod.name), &unchanged).await?;
                self.report(pod, "deleted");
            }
        }
        Ok(())
    }

    /// A ReplicaSet would only make a deleted pod again. When it shrinks, it deletes those without a node first.
    async fn scale_down_outdated_sets(&self, deployment: &Value) -> Result<(), ApiError> {
        let mut sets: BTreeMap<&Text, (u64, Vec<&PodRef>)> = BTreeMap::new();
        for member in self.mixed.members.iter().filter(|_| deployment["spec"]["paused"] != true) {
            let (bound, waiting) = sets.entry(&member.controller).or_default();
            if member.is_bound { *bound += 1 } else { waiting.push(&member.pod) }
        }
        let revision = |object: &Value| object["metadata"]["annotations"][REVISION].as_str()?.parse::<u64>().ok();
        for (name, (bound, waiting)) in sets {
            let set = self.read(REPLICA_SET, name).await?;
            let is_outdated = revision(&set).is_some_and(|own| Some(own) < revision(deployment));
            let kept = bound.max(set["status"]["readyReplicas"].as_u64().unwrap_or(0));
            if let Some(pod) = waiting.first().filter(|_| is_outdated && set["spec"]["replicas"].as_u64() > Some(kept))
            {
                let patch = json!({ "metadata": { "resourceVersion": set["metadata"]["resourceVersion"] }, "spec": { "replicas": kept } });
                self.api.merge(WHAT, &format!("{}/scale", self.path(REPLICA_SET, name)), &patch).await?;
                self.report(pod, &format!("ReplicaSet {name} is scaled to {kept}"));
            }
        }
        Ok(())
    }

    fn report(&self, pod: &PodRef, what: &str) {
        let workload = &self.mixed.workload;
        let why = format!(
            "{what}, so that {} {} can replace the outdated members that wait for a node",
            workload.kind, workload.name
        );
        self.recorder.about_pod(pod, "OutdatedMember", why);
    }

    /// `null` if there is no such object.
    async fn read(&self, kind: Resource, name: &str) -> Result<Value, ApiError> {
        Ok(self.api.get_json(WHAT, &self.path(kind, name)).await?.unwrap_or_default())
    }

    fn path(&self, kind: Resource, name: &str) -> String {
        kind.object(Some(&self.mixed.members[0].pod.namespace), name)
    }
}
