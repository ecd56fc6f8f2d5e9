//! Taking away what Muster has told autoscalers, for `muster cleanup`.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{nodes, pods, requests, unless_gone};
use crate::api::autoscalers::{POD_MARKS, POD_TEMPLATE, PROVISIONING_REQUEST, WAITING};
use crate::api::names;
use crate::decode::autoscalers::{consuming, marks, own_request, taking_off};
use crate::k8s::{Api, ApiError, Pages, Resource, conditions};

const WHAT: &str = "cleanup";

/// How often a node is read and written again after somebody else has changed it.
const TRIES: usize = 5;

type Annotations = BTreeMap<String, String>;

/// The merge patch of a pod's annotations that removes Muster's. It is empty if there are none.
pub fn pod_annotations(annotations: &Annotations) -> Map<String, Value> {
    let annotation = |key: &str| annotations.get(key).map(String::as_str);
    let mut patch = Map::new();
    if annotations.contains_key(names::AUTOSCALER_MARKS) {
        patch.extend(taking_off(POD_MARKS, marks(POD_MARKS, annotation)));
    }
    if own_request(annotation).is_some() {
        patch.extend(consuming(None));
    } else if annotations.contains_key(names::REQUEST) {
        patch.insert(names::REQUEST.to_owned(), Value::Null);
    }
    patch
}

/// Whether a pod with this status is hidden from autoscalers.
pub fn is_hidden(status: &Value) -> bool {
    let scheduled = conditions::find(status, "PodScheduled");
    scheduled["status"] == "False" && scheduled["reason"] == WAITING
}

pub async fn show_pod(api: &Api, path: &str, uid: &str) -> Result<(), ApiError> {
    unless_gone(api.merge_by_key(WHAT, &format!("{path}/status"), &pods::condition_patch(uid, false)).await)
}

/// Returns how many nodes had marks. One that cannot be changed does not stop the others.
pub async fn unmark_nodes(api: &Api) -> anyhow::Result<usize> {
    #[derive(Deserialize)]
    struct Node {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    struct Metadata {
        name: String,
        #[serde(default)]
        annotations: Annotations,
    }
    let path = Resource::NODE.collection(None);
    let (mut pages, mut marked) = (Pages::new(api, &path), Vec::new());
    while let Some(page) = pages.next_page().await.context("cannot list nodes")? {
        for node in page {
            let Node { metadata } = serde_json::from_str(node.get()).context("cannot read the nodes")?;
            if [names::KEPT_FOR, names::AUTOSCALER_MARKS].iter().any(|key| metadata.annotations.contains_key(*key)) {
                marked.push(metadata.name);
            }
        }
    }
    let mut outcome = Ok(marked.len());
    for name in &marked {
        let mut result = unless_gone(nodes::write(api, name, None).await);
        for _ in 1..TRIES {
            if result.as_ref().is_err_and(ApiError::is_conflict) {
                result = unless_gone(nodes::write(api, name, None).await);
            }
        }
        outcome = outcome.and_then(|count| result.map(|()| count).map_err(|error| anyhow!("node {name}: {error}")));
    }
    outcome
}

/// Deletes Muster's ProvisioningRequests and their PodTemplates. Returns how many requests there were.
pub async fn delete_requests(api: &Api, namespace: Option<&str>) -> anyhow::Result<usize> {
    // Authorization comes before routing, so a kind that does not exist would look forbidden.
    let is_served =
        api.get(WHAT, &PROVISIONING_REQUEST.discovery_path()).await.context("cannot use discovery")?.is_some();
    let mut count = 0;
    for kind in [PROVISIONING_REQUEST, POD_TEMPLATE].into_iter().filter(|_| is_served) {
        let found = match requests::labelled(api, kind, namespace).await {
            Err(error) if error.is_not_found() => Vec::new(),
            found => found.with_context(|| format!("cannot list {}", kind.plural))?,
        };
        for (namespace, name, _) in &found {
            let deleted = unless_gone(api.delete(WHAT, &kind.object(Some(namespace), name), &json!({})).await);
            deleted.with_context(|| format!("cannot delete {} {namespace}/{name}", kind.kind))?;
        }
        count += if kind == PROVISIONING_REQUEST { found.len() } else { 0 };
    }
    Ok(count)
}
