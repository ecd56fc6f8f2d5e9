//! A Hyperqueue's pods, its Service, the ConfigMap of start scripts and the Secret of keys.

use std::collections::BTreeSet;

use rand::distr::{Alphanumeric, SampleString};
use serde_json::{Value, json};

use super::{Cluster, SERVER, WORKER, scripts};
use crate::api::hyperqueue::{ExistingVolume, Node};
use crate::api::names;
use crate::k8s::Resource;
use crate::workloads::adapter::{Adapter, Life, Object, Slot};
use crate::workloads::template::{push, set_env};

/// The scripts and the access file.
pub const VOLUME: &str = "hyperqueue-operator";
pub const MOUNT_PATH: &str = "/hyperqueue_operator";

pub fn container_name(role: &str) -> String {
    format!("{role}-node")
}

pub fn pod(cluster: &Cluster, slot: &Slot) -> Value {
    let node = if slot.role == SERVER { &cluster.server } else { &cluster.worker };
    let ports: BTreeSet<_> = node.ports.iter().collect();
    let mut container = json!({
        "name": container_name(&slot.role),
        "image": node.image,
        "imagePullPolicy": if node.pull_always { "Always" } else { "IfNotPresent" },
        "command": ["/bin/bash", format!("{MOUNT_PATH}/start-{}.sh", slot.role)],
        "stdin": true,
        "tty": true,
        "workingDir": node.working_dir,
        "resources": resources(cluster, node),
        "ports": ports.iter().map(|port| json!({"containerPort": port, "protocol": "TCP"})).collect::<Value>(),
        "volumeMounts": [{"name": VOLUME, "mountPath": MOUNT_PATH, "readOnly": true}],
    });
    if slot.role == SERVER && !node.command.trim().is_empty() {
        container["args"] = json!([node.command]);
    }
    // Set here and not in the scripts, so that hq works in `kubectl exec` too. A home may be shared or read-only.
    set_env(&mut container, "HQ_SERVER_DIR", "/tmp/hq-server");
    set_env(&mut container, "MUSTER_HQ_INSTALL_DIR", "/usr/bin");
    for (name, value) in &node.environment {
        set_env(&mut container, name, value);
    }

    let script =
        |role: &str| json!({"key": format!("start-{role}"), "path": format!("start-{role}.sh"), "mode": 0o555});
    let sources = json!([
        {"configMap": {"name": entrypoint_name(cluster), "items": [script(SERVER), script(WORKER)]}},
        {"secret": {"name": access_name(cluster)}},
    ]);
    let mut volumes = vec![json!({"name": VOLUME, "projected": {"sources": sources}})];
    for (name, existing) in &node.existing_volumes {
        volumes.push(volume(name, existing));
        push(
            &mut container["volumeMounts"],
            json!({"name": name, "mountPath": existing.path, "readOnly": existing.read_only}),
        );
    }

    let mut labels = labels(cluster);
    labels[names::HYPERQUEUE_SERVICE] = cluster.service.as_str().into();
    let mut spec = json!({
        "restartPolicy": "Never",
        "hostname": cluster.pod_name(slot, 0),
        "subdomain": cluster.service,
        // A multi-node task is given its workers' short host names.
        "dnsConfig": {"searches": [format!("{}.{}.svc.{}", cluster.service, cluster.namespace, cluster.domain)]},
        "containers": [container],
        "volumes": volumes,
    });
    if !node.pull_secret.is_empty() {
        spec["imagePullSecrets"] = json!([{"name": node.pull_secret}]);
    }
    json!({"metadata": {"labels": labels}, "spec": spec})
}

fn resources(cluster: &Cluster, node: &Node) -> Value {
    let mut resources = node.resources.clone().unwrap_or_default();
    for (name, amount) in &cluster.spec.resources {
        if !resources.requests.contains_key(name) && !resources.limits.contains_key(name) {
            resources.requests.insert(name.clone(), amount.clone());
            resources.limits.insert(name.clone(), amount.clone());
        }
    }
    json!(resources)
}

fn volume(name: &str, existing: &ExistingVolume) -> Value {
    let items: Value = existing.items.iter().map(|(key, path)| json!({"key": key, "path": path})).collect();
    if !existing.secret_name.is_empty() {
        json!({"name": name, "secret": {"secretName": existing.secret_name, "items": items}})
    } else if !existing.config_map_name.is_empty() {
        json!({"name": name, "configMap": {"name": existing.config_map_name, "items": items}})
    } else {
        json!({"name": name, "persistentVolumeClaim": {"claimName": existing.claim_name}})
    }
}

pub fn all(cluster: &Cluster, random: &mut dyn rand::RngCore) -> Vec<Object> {
    let metadata = json!({"labels": labels(cluster)});
    let access = json!({"metadata": metadata, "stringData": {"access.json": access_file(cluster, random)}});
    let scripts = json!({"start-server": scripts::server(cluster), "start-worker": scripts::worker(cluster)});
    // It selects by its own name, so every Hyperqueue that asks for that name is served. Host names differ anyway.
    let selector = json!({names::HYPERQUEUE_SERVICE: cluster.service});
    let service = json!({"spec": {"clusterIP": "None", "publishNotReadyAddresses": true, "selector": selector}});
    vec![
        Object::new(Resource::SECRET, access_name(cluster), Life::Fixed, access),
        Object::new(
            Resource::CONFIG_MAP,
            entrypoint_name(cluster),
            Life::Current,
            json!({"metadata": metadata, "data": scripts}),
        ),
        Object::new(Resource::SERVICE, cluster.service.clone(), Life::Shared, service),
    ]
}

/// The scripts put the version of the pod's own hq in place of this one.
fn access_file(cluster: &Cluster, random: &mut dyn rand::RngCore) -> String {
    let host = format!("{}.{}.{}.svc", cluster.pod_name(&Slot::new(SERVER, 0), 0), cluster.service, cluster.namespace);
    let server_uid = Alphanumeric.sample_string(random, 6);
    let [client, worker] = [cluster.client_port, cluster.worker_port].map(|port| {
        let mut key = [0; 32];
        random.fill_bytes(&mut key);
        json!({"host": host, "port": port, "secret_key": hex::encode(key)})
    });
    let version = format!("v{}", cluster.spec.hyperqueue_version);
    json!({"version": version, "server_uid": server_uid, "client": client, "worker": worker}).to_string()
}

fn access_name(cluster: &Cluster) -> String {
    format!("{}-access", cluster.name)
}

fn entrypoint_name(cluster: &Cluster) -> String {
    format!("{}-entrypoint", cluster.name)
}

fn labels(cluster: &Cluster) -> Value {
    json!({"cluster-name": cluster.name, "namespace": cluster.namespace, "app.kubernetes.io/name": cluster.name})
}
