//! Whether kube-scheduler really calls Muster: a member of a group that does not exist must come back with Muster's
//! own reason for refusing it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::installation::Installation;
use super::{CALL, Finding, Findings, Options, create, read};
use crate::api::names::GROUP;
use crate::json::text;
use crate::k8s::{Api, Resource, conditions};

const MISSING_GROUP: &str = "muster-doctor-probe";

/// It fits any node, passes the strictest pod security, and has no image to run even if it is bound.
pub fn pod(scheduler: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "generateName": "muster-doctor-", "labels": { GROUP: MISSING_GROUP } },
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "tolerations": [{ "operator": "Exists" }],
            "securityContext": { "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [{
                "name": "probe",
                "image": "muster.invalid/probe",
                "imagePullPolicy": "Never",
                "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            }],
        },
    })
}

pub async fn check(api: &Api, options: &Options, found: &Installation) -> Findings {
    let pods = Resource::POD.collection(Some(&found.namespace));
    let created = create(api, &pods, &pod(&found.scheduler_name)).await?;
    let path = format!("{pods}/{}", text(&created["metadata"]["name"]));
    let outcome = tokio::select! {
        outcome = follow(api, &path, options.timeout, found) => Some(outcome),
        Ok(()) = tokio::signal::ctrl_c() => None,
    };
    api.delete(CALL, &path, &json!({ "gracePeriodSeconds": 0 })).await?;
    let interrupted = || Ok(Finding::warning("not checked: interrupted", "run `muster doctor` again"));
    Ok(vec![outcome.unwrap_or_else(interrupted)?])
}

async fn follow(api: &Api, path: &str, timeout: Duration, found: &Installation) -> anyhow::Result<Finding> {
    let (name, deadline) = (&found.scheduler_name, Instant::now() + timeout);
    loop {
        let pod = read(api, path).await?;
        let condition = conditions::find(&pod["status"], "PodScheduled");
        let [reason, message] = ["reason", "message"].map(|key| text(&condition[key]));
        return Ok(match reason {
            _ if pod["spec"]["nodeName"].is_string() => Finding::error(
                format!("{name} bound a lone member without Muster's consent"),
                "give it the extender as `muster scheduler-config` prints it, with no ignorable or managedResources",
            ),
            _ if message.contains(MISSING_GROUP) => Finding::ok(format!("{name} calls Muster")),
            _ if Instant::now() < deadline => {
                sleep(Duration::from_millis(200)).await;
                continue;
            }
            "" => Finding::error(
                format!("no scheduler named {name} tried a pod within {timeout:?}"),
                format!("start it, or {}", found.logs("kube-scheduler")),
            ),
            "SchedulerError" => Finding::error(
                format!("{name} gets no answer from Muster: {message}"),
                "check that Muster runs, and that the extender's urlPrefix and tlsConfig lead to its --listen",
            ),
            _ => Finding::warning(
                format!("not checked: the probe pod did not get as far as the extender: {message}"),
                "add a node with room for one more pod",
            ),
        });
    }
}
