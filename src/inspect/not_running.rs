//! Why pods that have their nodes do not run, by what their kubelets and the node controller have reported.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::replay::Replay;
use crate::json::{items, non_empty, text};
use crate::k8s::Resource;
use crate::scheduling::model::{Map, PodInfo, PodPhase};
use crate::snapshot::{Snapshot, kinds};

const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// Pods that have one trouble in common.
#[derive(Serialize)]
pub struct NotRunning {
    /// As `kubectl get pods` shows it, or `NodeUnreachable` or `NodeNotReady`.
    pub reason: String,
    pub message: String,
    pub pods: Vec<String>,
}

/// `pods` are of one namespace, and as the snapshot has them. The most common trouble comes first.
pub fn of(snapshot: &Snapshot, replay: &Replay, pods: &[&PodInfo]) -> Vec<NotRunning> {
    // A pod that has failed matters only until it is replaced.
    let has_stopped = !pods.iter().any(|pod| pod.node.is_some() && pod.is_live());
    let bound = pods.iter().filter(|pod| !pod.has_ended() || has_stopped && pod.phase == PodPhase::Failed);
    let bound = bound.filter_map(|pod| Some(((&*pod.id.namespace, &*pod.id.name), (*pod, pod.node.as_deref()?))));
    let bound: Map<(&str, &str), (&PodInfo, &str)> = bound.collect();
    let mut found: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
    for object in snapshot.all(Resource::POD) {
        let Some(&(pod, node)) = bound.get(&(&*object.namespace, &*object.name)) else { continue };
        let value = object.value();
        let of_node = if pod.has_ended() { None } else { node_trouble(replay, node, &value["status"]) };
        if let Some(trouble) = of_node.or_else(|| container_trouble(&value).filter(|_| !pod.terminating)) {
            found.entry(trouble).or_default().push(object.name.clone());
        }
    }
    let found = found.into_iter().map(|((reason, message), pods)| NotRunning { reason, message, pods });
    let mut found: Vec<NotRunning> = found.collect();
    found.sort_by_key(|it| std::cmp::Reverse(it.pods.len()));
    found
}

/// The pod's own conditions tell those who may not read nodes.
fn node_trouble(replay: &Replay, node: &str, status: &Value) -> Option<(String, String)> {
    let ledger = replay.core().ledger();
    let info = ledger.find(node).and_then(|id| ledger.node(id).info.as_ref());
    let has = |key: &str| info.is_some_and(|info| info.taints.iter().any(|taint| *taint.key == *key));
    if has(NOT_READY) {
        return Some(("NodeNotReady".to_owned(), format!("node {node} is not ready")));
    }
    (has(UNREACHABLE) || info.is_none() && kinds::is_unreachable(status))
        .then(|| ("NodeUnreachable".to_owned(), format!("node {node} has stopped reporting")))
}

fn container_trouble(pod: &Value) -> Option<(String, String)> {
    let status = &pod["status"];
    let is_sidecar = |container: &Value| {
        let mut written = items(&pod["spec"]["initContainers"]).iter();
        written.any(|it| it["name"] == container["name"] && it["restartPolicy"] == "Always")
    };
    let of_init = items(&status["initContainerStatuses"]).iter().find_map(|container| {
        let is_in_the_way = container["state"]["running"].is_object() && !is_sidecar(container);
        let (reason, what) = trouble(container)
            .or_else(|| is_in_the_way.then(|| ("Running", format!("has not finished{}", last_exit(container)))))?;
        Some((format!("Init:{reason}"), format!("init container {} {what}", text(&container["name"]))))
    });
    of_init.or_else(|| {
        items(&status["containerStatuses"]).iter().find_map(|container| {
            let (reason, what) = trouble(container)?;
            Some((reason.to_owned(), format!("container {} {what}", text(&container["name"]))))
        })
    })
}

/// The kubelet's reason, and what follows the container's name in a sentence.
fn trouble(container: &Value) -> Option<(&str, String)> {
    let end = &container["state"]["terminated"];
    if let Some(exit) = failure(end) {
        return Some((non_empty(&end["reason"]).unwrap_or("Error"), format!("failed with {exit}")));
    }
    let reason = non_empty(&container["state"]["waiting"]["reason"])?;
    let what = match reason {
        // It only waits for the init containers.
        "PodInitializing" => return None,
        "ErrImagePull" | "ImagePullBackOff" | "RegistryUnavailable" => "has an image that cannot be pulled",
        "ErrImageNeverPull" => "has an image that is not on the node, and imagePullPolicy: Never",
        "InvalidImageName" => "has an image whose name is invalid",
        "CreateContainerConfigError" => "cannot be configured, as when a Secret or ConfigMap that it names is missing",
        "CrashLoopBackOff" => "keeps exiting",
        "ContainerCreating" => "is being created, which includes pulling its image and mounting its volumes",
        _ => "cannot start",
    };
    Some((reason, format!("{what}{}", last_exit(container))))
}

fn last_exit(container: &Value) -> String {
    failure(&container["lastState"]["terminated"])
        .map(|exit| format!("; it last ended with {exit}"))
        .unwrap_or_default()
}

fn failure(end: &Value) -> Option<String> {
    let code = end["exitCode"].as_i64().filter(|code| *code != 0)?;
    Some(match text(&end["reason"]) {
        "" | "Error" => format!("exit code {code}"),
        reason => format!("exit code {code} ({reason})"),
    })
}
