//! Whether the API server reaches the webhooks, by dry runs that they must refuse or change.

use serde_json::{Value, json};

use super::installation::Installation;
use super::{CALL, Finding, Findings, Options, create, probe, read};
use crate::api::names::{ADMITTED, MUSTER};
use crate::api::resources::POD_GROUP;
use crate::json::{items, text};
use crate::k8s::{Api, Resource};

async fn configuration(api: &Api, options: &Options, resource: Resource) -> anyhow::Result<Value> {
    read(api, &resource.object(None, &options.webhook_name)).await
}

pub async fn are_on(api: &Api, options: &Options, found: &Installation) -> anyhow::Result<bool> {
    Ok(found.has_flag("--webhook-listen") || !configuration(api, options, Resource::MUTATING_WEBHOOKS).await?.is_null())
}

pub async fn check(api: &Api, options: &Options, found: &Installation) -> Findings {
    if !are_on(api, options, found).await? {
        return Ok(vec![Finding::ok(format!("off, so members must set schedulerName: {}", found.scheduler_name))]);
    }
    let mutating = configuration(api, options, Resource::MUTATING_WEBHOOKS).await?;
    let validating = configuration(api, options, Resource::VALIDATING_WEBHOOKS).await?;
    if mutating["webhooks"].is_null() || validating["webhooks"].is_null() {
        let fix = format!("start Muster with --webhook-listen, or {}", found.logs(MUSTER));
        return Ok(vec![Finding::error(format!("{} has no webhooks registered", options.webhook_name), fix)]);
    }
    let unreached = |symptom: String| {
        let client = &mutating["webhooks"][0]["clientConfig"];
        let service = || format!("the Service {}", text(&client["service"]["name"]));
        let fix = format!(
            "let the API server reach {} through any firewall or NetworkPolicy; if Muster is gone, run `muster cleanup`",
            client["url"].as_str().and_then(|url| url.rsplit_once('/')).map_or_else(service, |(url, _)| url.to_owned())
        );
        Ok(vec![Finding::error(symptom, fix)])
    };

    let pods = format!("{}?dryRun=All", Resource::POD.collection(Some(&found.namespace)));
    if has_hook(&mutating, "pod-scheduler.") {
        match create(api, &pods, &probe::pod("default-scheduler")).await {
            Ok(pod) if pod["spec"]["schedulerName"] != "default-scheduler" => {}
            Ok(_) => return unreached("a member was left with the default scheduler".to_owned()),
            Err(error) if error.to_string().contains("failed calling webhook") => {
                return unreached(format!("members that name no scheduler cannot be created: {error}"));
            }
            Err(error) => return Err(error),
        }
    }

    let invalid = json!({
        "apiVersion": POD_GROUP.api_version,
        "kind": POD_GROUP.kind,
        "metadata": { "generateName": "muster-doctor-" },
        "spec": { "minMember": 1, "maxScheduleTime": "soon" },
    });
    match api.post(CALL, &format!("{}?dryRun=All", POD_GROUP.collection(Some(&found.namespace))), &invalid).await {
        Ok(_) => return unreached("an invalid PodGroup was let through".to_owned()),
        Err(error) if error.to_string().contains("maxScheduleTime") => {}
        Err(error) => return Err(error.into()),
    }

    if !has_hook(&validating, "marks.") {
        let message = "no hook guards the marks on bound pods, so a user can change what a pod is charged to";
        return Ok(vec![Finding::warning(message, "run this version of Muster in every replica")]);
    }
    let mut forged = probe::pod(&found.scheduler_name);
    forged["metadata"]["annotations"][ADMITTED] = "none".into();
    forged["spec"]["nodeName"] = "muster-doctor".into();
    match create(api, &pods, &forged).await {
        Ok(_) => {
            let message = format!("a pod of {} was let through with a node and forged marks", found.scheduler_name);
            Ok(vec![Finding::error(message, "give `muster serve` and `muster doctor` the same --scheduler-name")])
        }
        Err(error) if error.to_string().contains(ADMITTED) => Ok(vec![Finding::ok("registered and answering")]),
        Err(error) if error.to_string().contains("failed calling webhook") => unreached(error.to_string()),
        Err(error) => Err(error),
    }
}

fn has_hook(configuration: &Value, prefix: &str) -> bool {
    items(&configuration["webhooks"]).iter().any(|hook| text(&hook["name"]).starts_with(prefix))
}
