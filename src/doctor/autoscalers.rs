//! Whether Muster's flags suit the cluster's node autoscaler, and whether that answers Muster's requests.

use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::installation::Installation;
use super::{Finding, Findings, NAMES_SHOWN, Options, read};
use crate::api::autoscalers::{CHECK_CAPACITY, PROVISIONING_REQUEST};
use crate::api::names::REQUEST;
use crate::api::resources::POD_GROUP;
use crate::human::abridged;
use crate::json::{items, text};
use crate::k8s::Api;

/// cluster-autoscaler looks every 10 s.
const PATIENCE: TimeDelta = TimeDelta::minutes(2);

pub fn class<'a>(options: &'a Options, found: &'a Installation) -> Option<&'a str> {
    options.provisioning_class.as_deref().or_else(|| found.flag_value("--provisioning-class"))
}

pub async fn check(api: &Api, options: &Options, found: &Installation) -> Findings {
    let mut findings = Vec::new();
    let has_karpenter = items(&read(api, "/apis").await?["groups"]).iter().any(|group| group["name"] == "karpenter.sh");
    if has_karpenter && !found.pod.is_null() && !found.has_flag("--hide-waiting-pods") {
        findings.push(Finding::warning(
            "Karpenter is installed, and adds nodes for any ungated pod that waits for quota or its turn",
            "set the chart's autoscalers.hideWaitingPods",
        ));
    }
    if has_karpenter && class(options, found).is_none() {
        let groups = read(api, &POD_GROUP.collection(None)).await?;
        let staged: Vec<String> = items(&groups["items"]).iter().filter(|it| waits_in_stages(it)).map(name).collect();
        if !staged.is_empty() {
            findings.push(Finding::warning(
                format!("Karpenter adds no nodes for the later members of {}", abridged(&staged, NAMES_SHOWN)),
                "keep enough nodes for the whole gang, or have its operator create all its pods at once",
            ));
        }
    }
    let Some(class) = class(options, found) else { return Ok(findings) };
    let kinds = read(api, &PROVISIONING_REQUEST.discovery_path()).await?;
    if items(&kinds["resources"]).iter().all(|kind| kind["name"] != PROVISIONING_REQUEST.plural) {
        findings.push(Finding::warning(
            format!(
                "{} has no ProvisioningRequests here, so gangs get nodes pod by pod",
                PROVISIONING_REQUEST.api_version
            ),
            "install cluster-autoscaler's CRD, and start it with --enable-provisioning-requests",
        ));
        return Ok(findings);
    }
    let requests = read(api, &format!("{}?labelSelector={REQUEST}", PROVISIONING_REQUEST.collection(None))).await?;
    let unanswered = items(&requests["items"]).iter().filter(|request| is_unanswered(request, Utc::now()));
    let unanswered: Vec<String> = unanswered.map(name).collect();
    findings.push(match class {
        CHECK_CAPACITY => Finding::warning(
            format!("the class {class} adds no nodes"),
            "use best-effort-atomic-scale-up.autoscaling.x-k8s.io, or your provider's class",
        ),
        _ if unanswered.is_empty() => {
            Finding::ok(format!("gangs ask for nodes in ProvisioningRequests of the class {class}"))
        }
        _ => Finding::warning(
            format!("no autoscaler has answered {}", abridged(&unanswered, NAMES_SHOWN)),
            format!("check that it has --enable-provisioning-requests and serves the class {class}"),
        ),
    });
    Ok(findings)
}

fn name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// Whether the PodGroup is in the queue, and counts on pods that do not exist yet.
fn waits_in_stages(group: &Value) -> bool {
    !items(&group["spec"]["laterMembers"]).is_empty() && group["status"]["queuePosition"].is_number()
}

fn is_unanswered(request: &Value, now: DateTime<Utc>) -> bool {
    let created = text(&request["metadata"]["creationTimestamp"]).parse::<DateTime<Utc>>();
    items(&request["status"]["conditions"]).is_empty() && created.is_ok_and(|created| now - created > PATIENCE)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_gang_with_later_members_is_named_only_while_it_is_in_the_queue() {
        let mut group = json!({"spec": {"laterMembers": [{}]}});
        assert!(!waits_in_stages(&group));
        group["status"] = json!({"queuePosition": 1});
        assert!(waits_in_stages(&group));
        group["spec"] = json!({});
        assert!(!waits_in_stages(&group));
    }

    #[test]
    fn a_request_is_unanswered_after_two_minutes_without_a_condition() {
        let mut request = json!({"metadata": {"creationTimestamp": "2026-05-01T10:00:00Z"}});
        let at = |time: &str| format!("2026-05-01T{time}Z").parse().unwrap();
        assert!(!is_unanswered(&request, at("10:01:00")) && is_unanswered(&request, at("10:03:00")));
        request["status"] = json!({"conditions": [{"type": "Accepted", "status": "True"}]});
        assert!(!is_unanswered(&request, at("10:03:00")));
    }
}
