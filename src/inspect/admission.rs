//! A pod as the API server would store it: from a dry run where the user may make one, else from the snapshot.

use anyhow::{Context, bail};
use serde_json::{Value, json};

use crate::api::names;
use crate::json::{items, non_empty, text};
use crate::k8s::{Api, Resource};
use crate::snapshot::Snapshot;

/// The pod, or why a dry run cannot tell. An error means that the pod would be refused.
pub async fn dry_run(api: &Api, pod: &Value) -> anyhow::Result<Result<Value, String>> {
    Ok(create_dry_run(api, Resource::POD, pod, "its pods").await?.map(|mut stored| {
        // The core removes its own gate when the gang fits.
        if let Some(Value::Array(gates)) = stored.pointer_mut("/spec/schedulingGates") {
            gates.retain(|gate| gate["name"] != names::GATE);
        }
        for key in ["name", "ownerReferences", "creationTimestamp"] {
            stored["metadata"][key] = pod["metadata"][key].clone();
        }
        stored
    }))
}

/// The same for a workload's pod template, which a webhook may change.
pub async fn template(api: &Api, kind: Resource, workload: &Value) -> anyhow::Result<Result<Value, String>> {
    Ok(create_dry_run(api, kind, workload, "it").await?.map(|stored| stored["spec"]["template"].clone()))
}

/// The name that the API server knows the caller by. Absent if it does not say.
pub async fn caller(api: &Api) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.post("what-if", "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await.ok()?;
    let answer: Value = serde_json::from_slice(&answer).ok()?;
    non_empty(&answer["status"]["userInfo"]["username"]).map(String::from)
}

/// Under a generated name, because the object's own may be taken.
async fn create_dry_run(
    api: &Api,
    kind: Resource,
    object: &Value,
    what: &str,
) -> anyhow::Result<Result<Value, String>> {
    let (mut trial, metadata) = (object.clone(), &object["metadata"]);
    trial["metadata"] =
        json!({"generateName": "what-if-", "labels": metadata["labels"], "annotations": metadata["annotations"]});
    let path = format!("{}?dryRun=All", kind.collection(Some(text(&metadata["namespace"]))));
    let error = match api.post("what-if", &path, &trial).await {
        Ok(body) => return serde_json::from_slice(&body).map(Ok).context("cannot read the answer to a dry run"),
        Err(error) => error,
    };
    let message = error.to_string();
    match error.code() {
        Some(403) if message.contains("cannot create resource") => {
            Ok(Err(format!("it needs the verb create on {}", kind.full_name())))
        }
        Some(403) if message.contains("exceeded quota") => Ok(Err("a ResourceQuota is full".into())),
        Some(400 | 403 | 422) => bail!("the API server would refuse {what}: {message}"),
        _ => Ok(Err(message)),
    }
}

/// Applies the API server's defaults, LimitRanges, the priority class and the runtime class.
///
/// The pod has passed the decoder, so what is indexed here is an object or absent.
pub fn imitate(snapshot: &Snapshot, pod: &Value) -> anyhow::Result<Value> {
    let namespace = text(&pod["metadata"]["namespace"]);
    let ranges = snapshot.all(Resource::LIMIT_RANGE).filter(|range| range.namespace == namespace).map(|it| it.value());
    let mut ranges: Vec<Value> = ranges.flat_map(|range| items(&range["spec"]["limits"]).to_vec()).collect();
    ranges.retain(|range| range["type"] == "Container");
    let mut pod = pod.clone();
    let spec = &mut pod["spec"];
    let on_host = spec["hostNetwork"] == true;
    let mut asked = Value::Null;
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            size(&mut container["resources"], &ranges);
            fill(&mut asked, &container["resources"]["requests"]);
            let ports = container.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
            for port in ports.filter(|port| on_host && port["containerPort"].is_number()) {
                port["hostPort"] = port["containerPort"].clone();
            }
        }
    }
    if let Some(mut limits) = spec["resources"]["limits"].as_object().cloned() {
        limits.retain(|name, _| asked[name].is_null());
        fill(&mut spec["resources"]["requests"], &limits.into());
    }
    let mut tolerations = items(&spec["tolerations"]).to_vec();
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        tolerations.push(json!({"key": key, "operator": "Exists", "effect": "NoExecute"}));
    }
    if let Some(class) = snapshot.get(Resource::RUNTIME_CLASS, "", text(&spec["runtimeClassName"])) {
        fill(&mut spec["overhead"], &class["overhead"]["podFixed"]);
        fill(&mut spec["nodeSelector"], &class["scheduling"]["nodeSelector"]);
        tolerations.extend_from_slice(items(&class["scheduling"]["tolerations"]));
    }
    spec["tolerations"] = tolerations.into();
    let class = match text(&spec["priorityClassName"]) {
        "" => {
            let classes = snapshot.all(Resource::PRIORITY_CLASS).map(|class| class.value());
            classes.filter(|class| class["globalDefault"] == true).min_by_key(|class| class["value"].as_i64())
        }
        name => Some(snapshot.get(Resource::PRIORITY_CLASS, "", name).with_context(|| {
            format!("the API server would refuse its pods: no PriorityClass with name {name} was found")
        })?),
    };
    let class = class.unwrap_or_default();
    spec["priority"] = class["value"].clone();
    spec["priorityClassName"] = class["metadata"]["name"].clone();
    spec["preemptionPolicy"] = class["preemptionPolicy"].clone();
    if text(&spec["schedulerName"]).is_empty() {
        spec["schedulerName"] = "default-scheduler".into();
    }
    Ok(pod)
}

/// A container's own limits come before a LimitRange's defaults, and those fall back on one another.
fn size(resources: &mut Value, ranges: &[Value]) {
    let limits = resources["limits"].clone();
    fill(&mut resources["requests"], &limits);
    for range in ranges {
        for key in ["default", "max"] {
            fill(&mut resources["limits"], &range[key]);
        }
        for key in ["defaultRequest", "default", "max", "min"] {
            fill(&mut resources["requests"], &range[key]);
        }
    }
}

/// Adds the entries that the map lacks.
fn fill(map: &mut Value, defaults: &Value) {
    for (key, value) in defaults.as_object().into_iter().flatten() {
        if map.is_null() || map.is_object() && map[key].is_null() {
            map[key] = value.clone();
        }
    }
}
