//! Muster's own pods: one that is refused, has no node, lacks its image or keeps crashing.

use std::collections::BTreeSet;

use serde_json::Value;

use super::installation::Installation;
use super::{Finding, Findings, read};
use crate::human::counted;
use crate::json::{items, text};
use crate::k8s::{Api, Resource, conditions};

pub async fn check(api: &Api, found: &Installation) -> Findings {
    let mut pods = Vec::new();
    // An attached Muster is a static pod in kube-system.
    for namespace in BTreeSet::from([found.namespace.as_str(), "kube-system"]) {
        let path = Resource::POD.collection(Some(namespace));
        let list = read(api, &format!("{path}?labelSelector=app.kubernetes.io%2Fname%3Dmuster")).await?;
        pods.extend(items(&list["items"]).iter().filter(|pod| should_run(pod)).cloned());
    }
    let refused = found.refusal.iter().map(|why| {
        let fix = "change the chart's values, or the namespace's policy or quota, to allow the pod";
        Finding::error(format!("the Deployment cannot create a pod: {why}"), fix)
    });
    let mut findings: Vec<Finding> = refused.chain(pods.iter().filter_map(trouble)).collect();
    if findings.is_empty() && !pods.is_empty() {
        findings.push(Finding::ok(format!("{}, and none is crashing or lacks its image", counted(pods.len(), "pod"))));
    }
    Ok(findings)
}

/// One that is going, or was evicted, has a replacement to look at.
fn should_run(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null() && !matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded")
}

fn trouble(pod: &Value) -> Option<Finding> {
    let (namespace, name) = (text(&pod["metadata"]["namespace"]), text(&pod["metadata"]["name"]));
    let scheduled = conditions::find(&pod["status"], "PodScheduled");
    if scheduled["reason"] == "Unschedulable" {
        let message = format!("{namespace}/{name} has no node: {}", text(&scheduled["message"]));
        return Some(Finding::error(message, "add a node, or change replicas, nodeSelector or tolerations"));
    }
    let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
    statuses.into_iter().flatten().find_map(|status| {
        let (container, waiting) = (text(&status["name"]), &status["state"]["waiting"]);
        let [reason, message] = ["reason", "message"].map(|key| text(&waiting[key]));
        let subject = format!("container {container} of {namespace}/{name}");
        match reason {
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                let values = if container == "kube-scheduler" { "scheduler.image" } else { "image" };
                Some(Finding::error(
                    format!("{subject} lacks its image {}: {reason}: {message}", text(&status["image"])),
                    format!(
                        "set {values}.repository and {values}.tag to an image that nodes can pull, or imagePullSecrets"
                    ),
                ))
            }
            "CreateContainerConfigError" | "CreateContainerError" | "RunContainerError" => Some(Finding::error(
                format!("{subject} cannot start: {message}"),
                format!("run `kubectl -n {namespace} describe pod {name}`"),
            )),
            // Between two tries a container may be running, waiting or terminated, but it is never ready.
            _ => {
                let mut exits = [&status["state"], &status["lastState"]].into_iter();
                let code = exits.find_map(|state| state["terminated"]["exitCode"].as_i64())?;
                let restarts = counted(status["restartCount"].as_u64().unwrap_or(0) as usize, "restart");
                (status["ready"] != true).then(|| {
                    Finding::error(
                        format!("{subject} is crashing: exit code {code}, {restarts}"),
                        format!("run `kubectl -n {namespace} logs {name} -c {container} --previous`"),
                    )
                })
            }
        }
    })
}
