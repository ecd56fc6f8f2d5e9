//! A cluster that looks lived in: labelled nodes, and bound pods with owners, sidecars, probes and volumes.
//!
//! Each node has six replicas of a service, and two members each of two training Jobs' gangs. Those have six of its
//! eight DRA GPUs. The members of the first Job have two each, and a CSI volume.

use http::Method;
use muster::api::names::{GROUP, MUSTER, POD_GROUP_API};
use muster::sandbox::{Cluster, node};
use serde_json::{Value, json};

use crate::arena::{GPU, IN_FLIGHT, each, send};
use crate::devices;
use crate::volumes::{self, Claim};

pub const PODS_PER_NODE: usize = 10;
const NAMESPACES: usize = 20;

/// `nodes` is a multiple of 4. Each four share two gangs of 8 and one ReplicaSet of 24.
pub async fn fill(cluster: &Cluster, nodes: usize) -> anyhow::Result<()> {
    let post = async |path: &str, object: &Value| send(cluster, Method::POST, path, object).await;
    let add_namespace = async |index: usize| {
        let name = format!("team-{index}");
        post("/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
        each(1..3, 1, async |gpus| devices::add_template(cluster, &name, gpus).await).await
    };
    each(0..NAMESPACES, IN_FLIGHT, add_namespace).await?;
    devices::add_class(cluster).await?;
    volumes::add_driver(cluster).await?;
    let add_node = async |index: usize| {
        post("/api/v1/nodes", &machine(index)).await?;
        volumes::add_csi_node(cluster, &node_name(index)).await?;
        devices::add_slice(cluster, &node_name(index), index).await
    };
    each(0..nodes, IN_FLIGHT, add_node).await?;

    let workload = async |index: usize| {
        let (first_node, is_job, has_volumes) = (index / 3 * 4, index % 3 < 2, index.is_multiple_of(3));
        let (first_gpu, gpus) = if has_volumes { (0, 2) } else { (4, 1) };
        let team = format!("team-{}", index % NAMESPACES);
        let namespace = format!("namespaces/{team}");
        let name = format!("{}-{index:05}-7d9f8c6b54", if is_job { "finetune" } else { "frontend" });
        let mut template = template(&name, index, is_job);
        if is_job {
            devices::ask_for(&mut template, gpus);
        }
        let (version, kind, plural, count, spec) = if is_job {
            let spec = json!({"minMember": 8});
            let version = format!("{POD_GROUP_API}/v1");
            let group = json!({"apiVersion": version, "kind": "PodGroup", "metadata": {"name": name}, "spec": spec});
            post(&format!("/apis/{version}/{namespace}/podgroups"), &group).await?;
            let spec = json!({"parallelism": 8, "completions": 8, "completionMode": "Indexed", "template": template});
            ("batch/v1", "Job", "jobs", 8, spec)
        } else {
            let selector = json!({"matchLabels": {"app.kubernetes.io/instance": name}});
            let spec = json!({"replicas": 24, "selector": selector, "template": template});
            ("apps/v1", "ReplicaSet", "replicasets", 24, spec)
        };
        let owner = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        let owner: Value = post(&format!("/apis/{version}/{namespace}/{plural}"), &owner).await?.parse()?;
        let uid = &owner["metadata"]["uid"];
        template["metadata"] = owner["spec"]["template"]["metadata"].clone();
        template["metadata"]["ownerReferences"] =
            json!([{"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": true}]);
        for replica in 0..count {
            let (mut pod, node) = (template.clone(), first_node + replica % 4);
            pod["metadata"]["name"] = format!("{name}-{replica}-x7k2p").into();
            pod["spec"]["nodeName"] = node_name(node).into();
            if is_job {
                pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"] = replica.to_string().into();
            }
            if has_volumes {
                let (name, zone) = (&format!("data-{name}-{replica}"), &volumes::zone(node));
                let claim = Claim { namespace: &team, name, access_mode: "ReadWriteOnce", zone };
                claim.add(cluster).await?;
                claim.attach(cluster, &node_name(node)).await?;
                volumes::mount(&mut pod, name);
            }
            let stored = post(&format!("/api/v1/{namespace}/pods"), &pod).await?;
            if is_job {
                let (pod, first) = (stored.parse()?, first_gpu + replica / 4 * gpus);
                let claim = devices::add_claim(cluster, &pod, gpus).await?;
                devices::allocate(cluster, &pod, claim, first..first + gpus).await?;
            }
        }
        Ok(())
    };
    each(0..nodes / 4 * 3, IN_FLIGHT, workload).await
}

fn node_name(index: usize) -> String {
    format!("gpu-pool-a100-{index:05}.compute.internal")
}

fn machine(index: usize) -> Value {
    let shape = node().cpu("95690m").memory("1167612704Ki").resource("hugepages-2Mi", "10562Mi");
    let mut shape = shape
        .label("topology.kubernetes.io/region", "region-1")
        .label(volumes::ZONE, &volumes::zone(index))
        .label("example.com/rack", &format!("rack-{}", index / 16))
        .label("node.kubernetes.io/instance-type", "gpu-8x-large")
        .taint(GPU, "present", "NoSchedule");
    for feature in ["count", "family", "machine", "memory", "present", "product", "replicas", "mode", "mig", "driver"] {
        shape = shape.label(&format!("nvidia.com/gpu.{feature}"), "a100-sxm4-80gb");
    }
    let mut manifest = shape.manifest(&node_name(index));
    let image = |number: usize| json!({"names": [format!("images.invalid/app-{number}@sha256:{number:064x}")]});
    manifest["status"]["images"] = (0..20).map(image).collect();
    manifest
}

/// Requests differ from one workload to the next, so that few pods of different owners have the same shape.
fn template(name: &str, index: usize, is_job: bool) -> Value {
    let requests = json!({"cpu": format!("{}m", 500 + index % 97 * 50), "memory": format!("{}Gi", 1 + index % 31)});
    let mut labels = json!({
        "app.kubernetes.io/name": name.split('-').next(),
        "app.kubernetes.io/instance": name,
        "app.kubernetes.io/version": format!("1.{}.0", index % 50),
        "app.kubernetes.io/managed-by": "Helm",
        "example.com/cost-centre": format!("centre-{}", index % NAMESPACES),
    });
    if is_job {
        labels[GROUP] = name.into();
    } else {
        labels["pod-template-hash"] = format!("{index:010x}").into();
    }
    let variable = |number: usize| json!({"name": format!("SETTING_{number}"), "value": format!("{name}/{number}")});
    let mounts = json!([{"name": "config", "mountPath": "/etc/app"}, {"name": "scratch", "mountPath": "/scratch"}]);
    json!({
        "metadata": {
            "labels": labels,
            "annotations": {"prometheus.io/scrape": "true", "checksum/config": format!("{index:064x}")},
        },
        "spec": {
            "schedulerName": if is_job { MUSTER } else { "default-scheduler" },
            "restartPolicy": if is_job { "Never" } else { "Always" },
            "nodeSelector": {"kubernetes.io/os": "linux"},
            "tolerations": [{"key": GPU, "operator": "Exists", "effect": "NoSchedule"}],
            "volumes": [{"name": "config", "configMap": {"name": name}}, {"name": "scratch", "emptyDir": {}}],
            "containers": [
                {
                    "name": "main",
                    "image": format!("images.invalid/{name}:1.0"),
                    "command": ["python", "-m", "app", "--config", "/etc/app/config.yaml"],
                    "env": (0..10).map(variable).collect::<Value>(),
                    "ports": [{"name": "http", "containerPort": 8080}],
                    "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
                    "resources": {"requests": requests, "limits": requests},
                    "volumeMounts": mounts,
                },
                {
                    "name": "logs",
                    "image": "images.invalid/log-shipper:3.1",
                    "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
                    "volumeMounts": mounts,
                },
            ],
        },
    })
}
