//! A cluster's objects as a release stored them: reading them out of one API server, and putting them into another.

use std::collections::BTreeMap;

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use muster::api::names::{ATTEMPT, RECORD};
use muster::sandbox::Process;

use super::{Release, file_name, items, text};
use crate::harness::{Value, World, json, name_of};

/// The workload kinds that Muster runs.
pub const WORKLOADS: [&str; 4] = ["FLApp", "Hyperqueue", "PyTorchJob", "TFJob"];

/// Each kind comes after those that its admission needs.
const KINDS: [&str; 14] = [
    "Namespace",
    "PriorityClass",
    "Node",
    "Queue",
    "Job",
    "FLApp",
    "Hyperqueue",
    "PyTorchJob",
    "TFJob",
    "PodGroup",
    "Secret",
    "ConfigMap",
    "Service",
    "Pod",
];

/// The objects that users and Muster made, oldest first within each kind.
pub async fn dump(world: &World, is_wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let mut all = Vec::new();
    for kind in KINDS.into_iter().filter(|kind| is_wanted(kind)) {
        let mut objects = world.list(kind).await;
        objects.retain(|object| !is_built_in(kind, object));
        objects.sort_by_key(|object| object["metadata"]["creationTimestamp"].to_string());
        for mut object in objects {
            // The items of a built-in kind's list do not say what they are.
            let version = match kind {
                "PriorityClass" => "scheduling.k8s.io/v1",
                "Job" => "batch/v1",
                _ => object["apiVersion"].as_str().unwrap_or("v1"),
            };
            let metadata = json!({"managedFields": null, "resourceVersion": null});
            let patch = json!({"apiVersion": version, "kind": kind, "metadata": metadata});
            json_patch::merge(&mut object, &patch);
            all.push(object);
        }
    }
    all
}

fn is_built_in(kind: &str, object: &Value) -> bool {
    let name = name_of(object);
    matches!((kind, name), ("Namespace", "default") | ("Service", "kubernetes"))
        || [name, text(&object["metadata"]["namespace"])].iter().any(|it| it.starts_with("kube-"))
        || name.starts_with("system-")
}

/// Puts a release's objects into a world that has no Muster yet. Returns them with this cluster's UIDs and times.
///
/// Every time moves forward by the recording's age. Otherwise deadlines and declared run times would run out as the
/// recording grew old.
pub async fn load(world: &mut World, release: &Release) -> Vec<Value> {
    let file = release.json("objects.json");
    let age = TimeDelta::seconds((Utc::now() - time(text(&file["recordedAt"])).unwrap()).num_seconds());
    let mut recorded = rewrite(&file["items"], &|string| time(string).map(|then| spell(then + age)));
    recorded.as_array_mut().unwrap().iter_mut().for_each(|object| move_attempts(object, age));

    // On a half-loaded cluster the controllers would replace missing pods, and the kubelet would start ended ones.
    controller_manager(world).kill();
    let namespaces = items(&recorded).iter().filter(|it| it["kind"] == "Namespace").map(name_of);
    let prefixes: Vec<String> = namespaces.chain(["default"]).map(|name| format!("{name}/")).collect();
    prefixes.iter().for_each(|prefix| world.kubelet().keep_pending(prefix));

    // UIDs refer both ways: a pod names its PodGroup, which a pod may own. So all is created before any is mapped.
    let mut uids = BTreeMap::new();
    for object in items(&recorded) {
        let created = match text(&object["kind"]) {
            "Namespace" => world.apply(bare(object)).await,
            _ => world.create(bare(object)).await,
        };
        uids.insert(text(&object["metadata"]["uid"]), text(&created[0]["metadata"]["uid"]).to_owned());
    }
    let mapped =
        |string: &str| Some(uids.iter().fold(string.to_owned(), |string, (old, new)| string.replace(old, new)));
    let loaded = items(&rewrite(&recorded, &mapped)).to_vec();
    for object in &loaded {
        let (kind, name, metadata) = (text(&object["kind"]), path_of(object), &object["metadata"]);
        let links: Value =
            ["labels", "annotations", "ownerReferences"].map(|it| (it, metadata[it].clone())).into_iter().collect();
        world.patch(kind, &name, json!({"metadata": links})).await;
        if object["status"].is_object() {
            world.patch_status(kind, &name, json!({"status": object["status"]})).await;
        }
    }

    prefixes.iter().for_each(|prefix| world.kubelet().let_run(prefix));
    controller_manager(world).restart().unwrap();
    loaded
}

/// An attempt's number is when it began, in milliseconds, and a gang's declared run time counts from it.
fn move_attempts(object: &mut Value, age: TimeDelta) {
    for field in ["/status/committedAttempt", "/status/closedAttempt"] {
        if let Some(attempt) = object.pointer_mut(field) {
            *attempt = (attempt.as_i64().unwrap() + age.num_milliseconds()).into();
        }
    }
    if let Some(stamp) = object.pointer_mut("/metadata/annotations").and_then(|all| all.get_mut(ATTEMPT)) {
        let (group, attempt) = text(stamp).split_once('/').unwrap();
        *stamp = format!("{group}/{}", attempt.parse::<i64>().unwrap() + age.num_milliseconds()).into();
    }
}

/// The object less what the API server assigns.
fn bare(object: &Value) -> Value {
    let mut object = object.clone();
    let metadata = json!({"uid": null, "creationTimestamp": null, "generation": null, "ownerReferences": null});
    json_patch::merge(&mut object, &json!({"metadata": metadata, "status": null}));
    if object["kind"] == "Job" {
        let template =
            json!({"metadata": {"labels": {"controller-uid": null, "batch.kubernetes.io/controller-uid": null}}});
        json_patch::merge(&mut object, &json!({"spec": {"selector": null, "template": template}}));
    }
    object
}

fn controller_manager(world: &mut World) -> &mut Process {
    world.cluster.processes().find(|it| file_name(it.log_file()).starts_with("kube-controller-manager")).unwrap()
}

/// Changes strings, also those of JSON that is kept in a string, as a workload's record is.
fn rewrite(value: &Value, change: &dyn Fn(&str) -> Option<String>) -> Value {
    match value {
        Value::String(string) => {
            let nested = string.split('"').map(|part| change(part).unwrap_or_else(|| part.to_owned()));
            nested.collect::<Vec<_>>().join("\"").into()
        }
        Value::Array(list) => list.iter().map(|item| rewrite(item, change)).collect(),
        Value::Object(map) => map.iter().map(|(key, item)| (key.clone(), rewrite(item, change))).collect(),
        other => other.clone(),
    }
}

fn time(string: &str) -> Option<DateTime<Utc>> {
    DateTime::parse_from_rfc3339(string).ok().map(|time| time.to_utc())
}

pub fn spell(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

/// `NAMESPACE/NAME`, or `NAME` for an object that has no namespace.
pub fn path_of(object: &Value) -> String {
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{}", name_of(object)),
        None => name_of(object).to_owned(),
    }
}

/// The counts and times on a workload's PodGroup, or `null`.
pub fn record_of(group: &Value) -> Value {
    group["metadata"]["annotations"][RECORD].as_str().map_or(Value::Null, |it| serde_json::from_str(it).unwrap())
}
