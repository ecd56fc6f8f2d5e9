//! GPUs through DRA, as NVIDIA's driver publishes them and as the resource claim controller claims them.

use http::Method;
use muster::sandbox::Cluster;
use serde_json::{Value, json};

use crate::arena::{GPUS_PER_NODE, create, send};

pub const API: &str = "/apis/resource.k8s.io/v1";

/// Also the name of the DeviceClass.
const DRIVER: &str = "gpu.nvidia.com";

/// What a pod calls its claim, and the claim its request.
const NAME: &str = "gpu";

pub async fn add_class(cluster: &Cluster) -> anyhow::Result<()> {
    let expression = format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'");
    let class = json!({"metadata": {"name": DRIVER}, "spec": {"selectors": [{"cel": {"expression": expression}}]}});
    create(cluster, &format!("{API}/deviceclasses"), &class).await.map(drop)
}

/// The slice of the node with this number.
pub async fn add_slice(cluster: &Cluster, node: &str, number: usize) -> anyhow::Result<()> {
    let device = |index: usize| {
        let attributes = json!({
            "type": {"string": "gpu"},
            "uuid": {"string": format!("GPU-{number:08x}-7c1e-4b5a-9d3f-{index:012x}")},
            "productName": {"string": "NVIDIA A100-SXM4-80GB"},
            "brand": {"string": "Nvidia"},
            "architecture": {"string": "Ampere"},
            "cudaComputeCapability": {"version": "8.0.0"},
            "driverVersion": {"version": "580.65.6"},
            "cudaDriverVersion": {"version": "13.0.0"},
            "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{:02x}", index / 2 * 0x40)},
            "resource.kubernetes.io/pciBusID": {"string": format!("0000:{:02x}:00.0", 7 + index * 0x20)},
        });
        json!({"name": format!("gpu-{index}"), "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}})
    };
    let spec = json!({
        "driver": DRIVER,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": (0..GPUS_PER_NODE).map(device).collect::<Value>(),
    });
    let slice = json!({"metadata": {"name": format!("{node}-{DRIVER}-x7k2p")}, "spec": spec});
    create(cluster, &format!("{API}/resourceslices"), &slice).await.map(drop)
}

/// The template that [`ask_for`] names.
pub async fn add_template(cluster: &Cluster, namespace: &str, gpus: usize) -> anyhow::Result<()> {
    let template = json!({"metadata": {"name": template_name(gpus)}, "spec": {"spec": claim_spec(gpus)}});
    create(cluster, &format!("{API}/namespaces/{namespace}/resourceclaimtemplates"), &template).await.map(drop)
}

/// Has the first container of a pod or a template ask for so many GPUs.
pub fn ask_for(pod: &mut Value, gpus: usize) {
    pod["spec"]["resourceClaims"] = json!([{"name": NAME, "resourceClaimTemplateName": template_name(gpus)}]);
    pod["spec"]["containers"][0]["resources"]["claims"] = json!([{"name": NAME}]);
}

/// Makes the claim of a pod that has just been created, and names it in the pod's status. Returns the claim.
pub async fn add_claim(cluster: &Cluster, pod: &Value, gpus: usize) -> anyhow::Result<Value> {
    let (name, namespace) = name_and_namespace(pod);
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    let metadata = json!({
        "name": format!("{name}-{NAME}-q4w8z"),
        "annotations": {"resource.kubernetes.io/pod-claim-name": NAME},
        "ownerReferences": [owner],
    });
    let claim = json!({"metadata": metadata, "spec": claim_spec(gpus)});
    let claim = create(cluster, &format!("{API}/namespaces/{namespace}/resourceclaims"), &claim).await?;
    let mut pod = pod.clone();
    pod["status"]["resourceClaimStatuses"] = json!([{"name": NAME, "resourceClaimName": metadata["name"]}]);
    send(cluster, Method::PUT, &format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), &pod).await?;
    Ok(claim)
}

/// Gives a bound pod's claim these GPUs of its node, as kube-scheduler would have.
pub async fn allocate(
    cluster: &Cluster,
    pod: &Value,
    mut claim: Value,
    gpus: impl Iterator<Item = usize>,
) -> anyhow::Result<()> {
    let node = &pod["spec"]["nodeName"];
    let result = |index| json!({"request": NAME, "driver": DRIVER, "pool": node, "device": format!("gpu-{index}")});
    let on_node = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    claim["status"] = json!({
        "allocation": {
            "devices": {"results": gpus.map(result).collect::<Value>()},
            "nodeSelector": {"nodeSelectorTerms": [on_node]},
        },
        "reservedFor": [{"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}],
    });
    let (name, namespace) = name_and_namespace(&claim);
    let path = format!("{API}/namespaces/{namespace}/resourceclaims/{name}/status");
    send(cluster, Method::PUT, &path, &claim).await.map(drop)
}

fn template_name(gpus: usize) -> String {
    format!("gpus-{gpus}")
}

fn claim_spec(gpus: usize) -> Value {
    json!({"devices": {"requests": [{"name": NAME, "exactly": {"deviceClassName": DRIVER, "count": gpus}}]}})
}

fn name_and_namespace(object: &Value) -> (&str, &str) {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    (field("name"), field("namespace"))
}
