//! A site's quotas: 4 Flavors, 200 Queues in 20 departments, and 1,000 users, ordered by their recent use.

use muster::api::names::{QUEUE, USER};
use muster::sandbox::Cluster;
use serde_json::{Value, json};

use crate::arena::GPU;

pub const MODEL: &str = "model";
const FLAVORS: usize = 4;
const DEPARTMENTS: usize = 20;
pub const QUEUES: usize = 200;
const USERS: usize = 1000;

pub fn model(node: usize) -> String {
    format!("model-{}", node % FLAVORS)
}

/// The Flavors and the Queues. Each team is guaranteed GPUs of two models, and has a limit on every model.
pub fn objects() -> Vec<Value> {
    let object = |kind: &str, name: String, spec: Value| json!({"apiVersion": "muster.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let flavors =
        (0..FLAVORS).map(|index| object("Flavor", model(index), json!({"nodeLabels": {MODEL: model(index)}})));
    let departments =
        (0..DEPARTMENTS).map(|index| object("Queue", format!("department-{index}"), json!({"usageHalfLife": "7d"})));
    let teams = (0..QUEUES).map(|index| {
        let quota = |offset: usize| (model(index + offset), json!({"guaranteed": {GPU: if offset < 2 { 16 } else { 0 }}, "limit": {GPU: 128}}));
        let flavors: serde_json::Map<_, _> = (0..FLAVORS).map(quota).collect();
        let parent = format!("department-{}", index % DEPARTMENTS);
        let spec = json!({"parent": parent, "flavors": flavors, "limit": {GPU: 256}, "perUserLimit": {GPU: 64}, "weight": 1 + index % 3});
        object("Queue", format!("queue-{index}"), spec)
    });
    flavors.chain(departments).chain(teams).collect()
}

pub async fn install(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.objects().create(objects()).await.map(drop)
}

/// The metadata of the pods of the gang with this number.
pub fn metadata(number: usize) -> Value {
    json!({"labels": {QUEUE: format!("queue-{}", number % QUEUES)}, "annotations": {USER: format!("user-{}", number % USERS)}})
}
