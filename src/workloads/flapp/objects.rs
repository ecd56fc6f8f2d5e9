//! An FLApp's pods, Services, pairing ConfigMaps and Ingress.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{App, MASTER, ReplicaType, WORKER};
use crate::json::items;
use crate::k8s::Resource;
use crate::workloads::adapter::{Life, Object, Slot};
use crate::workloads::template::{extend, put, service_ports, set_env};

pub const PORT_NAME: &str = "flapp-port";
pub const DEFAULT_PORT: u16 = 8888;

const VERIFY_CLIENT: &str = "nginx.ingress.kubernetes.io/auth-tls-verify-client";
const CLIENT_AUTHORITY: &str = "nginx.ingress.kubernetes.io/auth-tls-secret";

pub fn pod(app: &App, kind: &ReplicaType, index: u32) -> Value {
    let mut pod = kind.template.clone();
    extend(&mut pod["metadata"]["labels"], &labels(app, Some(kind), Some(index)));
    pod["spec"]["restartPolicy"] = "Never".into();

    let volume = format!("{}-pair", kind.role);
    if kind.is_paired {
        put(&mut pod["spec"]["volumes"], json!({"name": volume, "configMap": {"name": config_map_name(app, kind)}}));
    }
    let main = &mut pod["spec"]["containers"][kind.main];
    if kind.is_paired {
        // The pod starts unpaired and polls for its file, so this must not be a subPath, which is never updated.
        put(
            &mut main["volumeMounts"],
            json!({"name": volume, "mountPath": format!("/etc/{}", kind.role), "readOnly": true}),
        );
    }
    if let Some(resources) = kind.chief_resources.as_ref().filter(|_| index == 0) {
        main["resources"] = json!(resources);
    }
    let id = app.id(&kind.role, index);
    set_env(main, "INDEX", &index.to_string());
    if kind.key == MASTER {
        set_env(main, "MASTER_ID", &id);
    } else if kind.key == WORKER {
        set_env(main, "WORKER_ID", &id);
        set_env(main, "WORKER_RANK", &index.to_string());
    }
    if kind.key == MASTER || kind.key == WORKER {
        set_env(main, "CLUSTER_SPEC", &cluster_spec(app));
    }
    if !items(&main["env"]).iter().any(|variable| variable["name"] == "SERVICE_ID") {
        set_env(main, "SERVICE_ID", &id);
    }
    pod
}

fn cluster_spec(app: &App) -> String {
    let addresses = |kind: &ReplicaType| -> Vec<String> {
        let port = items(&kind.main_container()["ports"]).iter().find(|port| port["name"] == PORT_NAME);
        let port = &port.expect("the port was defaulted")["containerPort"];
        app.ids(kind).map(|id| format!("{id}.{}.svc:{port}", app.namespace)).collect()
    };
    let types: BTreeMap<_, _> = app.types.iter().map(|kind| (&kind.key, addresses(kind))).collect();
    json!({ "clusterSpec": types }).to_string()
}

pub fn all(app: &App) -> Vec<Object> {
    let mut objects: Vec<_> = app.paired_types().map(|kind| config_map(app, kind)).collect();
    for kind in &app.types {
        let ports = service_ports(kind.main_container(), PORT_NAME);
        objects.extend((0..kind.replicas).map(|index| {
            let labels = labels(app, Some(kind), Some(index));
            let body = json!({"metadata": {"labels": labels}, "spec": {"selector": labels, "ports": ports}});
            Object::new(Resource::SERVICE, app.id(&kind.role, index), Life::WithPod(Slot::new(&kind.role, index)), body)
        }));
    }
    if app.paired_types().next().is_some() {
        objects.push(ingress(app));
    }
    objects
}

fn config_map_name(app: &App, kind: &ReplicaType) -> String {
    format!("{}-{}", app.prefix(&app.spec.role), kind.role)
}

fn config_map(app: &App, kind: &ReplicaType) -> Object {
    let mapping = app.status.fl_replica_status.get(&kind.key).map(|status| status.mapping.clone()).unwrap_or_default();
    let body = json!({"metadata": {"labels": labels(app, Some(kind), None)}, "data": mapping});
    Object::new(Resource::CONFIG_MAP, config_map_name(app, kind), Life::Current, body)
}

fn ingress(app: &App) -> Object {
    let settings = &app.ingress;
    let mut annotations = json!({
        "kubernetes.io/ingress.class": settings.ingress_class_name,
        "nginx.ingress.kubernetes.io/backend-protocol": "GRPC",
        "nginx.ingress.kubernetes.io/configuration-snippet": "grpc_next_upstream_tries 5;",
        "nginx.ingress.kubernetes.io/http2-insecure-port": "true",
    });
    let mut uses_secrets = Vec::new();
    if !settings.client_auth_secret_name.is_empty() {
        let secret = &settings.client_auth_secret_name;
        let (namespace, name) = secret.split_once('/').unwrap_or((&app.namespace, secret));
        annotations[VERIFY_CLIENT] = "on".into();
        annotations[CLIENT_AUTHORITY] = format!("{namespace}/{name}").into();
        if namespace == app.namespace {
            uses_secrets.push(name.to_owned());
        }
    }
    let ids = || app.paired_types().flat_map(|kind| app.ids(kind));
    let host = |id: &str| format!("{id}{}", settings.extra_host_suffix);
    let rule = |id: String| {
        let backend = json!({"service": {"name": id, "port": {"name": PORT_NAME}}});
        json!({"host": host(&id), "http": {"paths": [{"pathType": "ImplementationSpecific", "backend": backend}]}})
    };
    let mut spec = json!({"rules": ids().map(rule).collect::<Value>()});
    if !settings.secret_name.is_empty() {
        spec["tls"] = ids().map(|id| json!({"hosts": [host(&id)], "secretName": settings.secret_name})).collect();
        uses_secrets.push(settings.secret_name.clone());
    }
    let body = json!({"metadata": {"labels": labels(app, None, None), "annotations": annotations}, "spec": spec});
    Object {
        uses_secrets,
        optional_annotations: &[VERIFY_CLIENT, CLIENT_AUTHORITY],
        ..Object::new(Resource::INGRESS, app.prefix(&app.spec.role), Life::Current, body)
    }
}

fn labels(app: &App, kind: Option<&ReplicaType>, index: Option<u32>) -> Value {
    let mut labels = json!({"app-name": app.name, "role": app.spec.role.to_lowercase()});
    if let Some(kind) = kind {
        labels["fl-replica-type"] = kind.role.as_str().into();
    }
    if let Some(index) = index {
        labels["fl-replica-index"] = index.to_string().into();
    }
    labels
}
