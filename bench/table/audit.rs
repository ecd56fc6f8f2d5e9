//! The witness's look at the cluster after a drain: anti-affinity, volumes and devices, from the objects alone.
//!
//! A drain deletes nothing, so whatever went wrong at a bind is still to be seen.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, ensure};
use http::Method;
use muster::sandbox::Cluster;
use serde_json::Value;

use crate::arena::{PODS, send};
use crate::{devices, volumes};

type ByName = HashMap<String, Value>;

pub async fn check(cluster: &Cluster) -> anyhow::Result<()> {
    let (pods, nodes) = (list(cluster, PODS).await?, list(cluster, "/api/v1/nodes").await?);
    check_anti_affinity(&pods, &nodes)?;
    check_volumes(cluster, &pods, &nodes).await?;
    if pods.values().any(|pod| pod["spec"]["resourceClaims"].is_array()) {
        check_devices(cluster, &pods).await?;
    }
    Ok(())
}

fn check_anti_affinity(pods: &ByName, nodes: &ByName) -> anyhow::Result<()> {
    let domain = |pod: &Value, key: &str| &nodes[text(&pod["spec"]["nodeName"])]["metadata"]["labels"][key];
    for (name, pod) in pods {
        let rules = &pod["spec"]["affinity"]["podAntiAffinity"];
        for term in items(&rules["requiredDuringSchedulingIgnoredDuringExecution"]) {
            let wanted = term["labelSelector"]["matchLabels"].as_object().context("a term has no matchLabels")?;
            let is_selected =
                |other: &Value| wanted.iter().all(|(key, value)| other["metadata"]["labels"][key] == *value);
            let key = text(&term["topologyKey"]);
            for (other, selected) in pods.iter().filter(|(other, it)| *other != name && is_selected(it)) {
                ensure!(domain(pod, key) != domain(selected, key), "{name} and {other} share their {key}");
            }
        }
    }
    Ok(())
}

async fn check_volumes(cluster: &Cluster, pods: &ByName, nodes: &ByName) -> anyhow::Result<()> {
    let claims = list(cluster, "/api/v1/persistentvolumeclaims").await?;
    let all = list(cluster, "/api/v1/persistentvolumes").await?;
    let mut attached: HashMap<&str, HashSet<&str>> = HashMap::new();
    for (name, pod) in pods {
        let node = text(&pod["spec"]["nodeName"]);
        let named = items(&pod["spec"]["volumes"]).filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
        for volume in named.map(|claim| &all[text(&claims[claim]["spec"]["volumeName"])]["spec"]) {
            let terms = items(&volume["nodeAffinity"]["required"]["nodeSelectorTerms"]);
            for rule in terms.flat_map(|term| items(&term["matchExpressions"])) {
                let found = &nodes[node]["metadata"]["labels"][text(&rule["key"])];
                ensure!(items(&rule["values"]).any(|value| value == found), "{name} cannot reach its volume on {node}");
            }
            let handles = attached.entry(node).or_default();
            handles.extend(volume["csi"]["volumeHandle"].as_str());
            ensure!(handles.len() <= volumes::ATTACH_LIMIT, "{node} is over its attach limit");
        }
    }
    Ok(())
}

/// Each node's pool has the node's name.
async fn check_devices(cluster: &Cluster, pods: &ByName) -> anyhow::Result<()> {
    let claims = list(cluster, &format!("{}/resourceclaims", devices::API)).await?;
    let results = |claim: &str| items(&claims[claim]["status"]["allocation"]["devices"]["results"]);
    let mut holders = HashMap::new();
    for claim in claims.keys() {
        for (pool, device) in results(claim).map(|result| (text(&result["pool"]), text(&result["device"]))) {
            let other = holders.insert((pool, device), claim);
            ensure!(other.is_none(), "{device} of {pool} is allocated to {claim} and to {other:?}");
        }
    }
    for (name, pod) in pods {
        let (claim, node) =
            (text(&pod["status"]["resourceClaimStatuses"][0]["resourceClaimName"]), &pod["spec"]["nodeName"]);
        let is_local = results(claim).next().is_some() && results(claim).all(|result| result["pool"] == *node);
        ensure!(is_local, "{name} is on {node}, and its claim is not allocated there");
        let is_reserved = items(&claims[claim]["status"]["reservedFor"]).any(|it| it["uid"] == pod["metadata"]["uid"]);
        ensure!(is_reserved, "{name} is bound, and its claim is not reserved for it");
    }
    Ok(())
}

async fn list(cluster: &Cluster, path: &str) -> anyhow::Result<ByName> {
    let mut list: Value = send(cluster, Method::GET, path, &Value::Null).await?.parse()?;
    let objects: Vec<Value> = serde_json::from_value(list["items"].take())?;
    Ok(objects.into_iter().map(|object| (text(&object["metadata"]["name"]).to_owned(), object)).collect())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
