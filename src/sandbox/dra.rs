//! GPUs as a DRA driver publishes them: a DeviceClass, and ResourceSlices for each node.

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::{Objects, Options};
use crate::json::text;

/// The name of NVIDIA's driver, and of its class of whole GPUs.
const DRIVER: &str = "gpu.nvidia.com";
const API_VERSION: &str = "resource.k8s.io/v1";
const FIRST_MINOR_VERSION: u32 = 34;
const MOST_DEVICES_IN_A_SLICE: usize = 128;
const CREATES_IN_FLIGHT: usize = 32;

/// Lets DRA serve pods that ask for `nvidia.com/gpu`, as it does by default from Kubernetes 1.36.
///
/// The version is asked first, because an older API server would only exit over a gate that it does not know.
pub async fn enable(options: &mut Options) -> anyhow::Result<()> {
    let program = options.binaries.api_server();
    let output = tokio::process::Command::new(&program).arg("--version").output().await;
    let output = output.with_context(|| format!("running {}", program.display()))?;
    let version = String::from_utf8_lossy(&output.stdout);
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    let minor = minor.with_context(|| format!("{} --version printed {version:?}", program.display()))?;
    ensure!(
        minor >= FIRST_MINOR_VERSION,
        "--dra needs {API_VERSION}, which {} does not serve; use Kubernetes 1.{FIRST_MINOR_VERSION} or later",
        version.trim()
    );
    options.feature_gates.push("DRAExtendedResource".to_owned());
    Ok(())
}

/// Creates the class, and gives each node of the cluster this many GPUs.
pub async fn publish_gpus(objects: &Objects, count: u32) -> anyhow::Result<()> {
    let selector = format!("device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'");
    let spec = json!({"selectors": [{"cel": {"expression": selector}}], "extendedResourceName": "nvidia.com/gpu"});
    let class = json!({"apiVersion": API_VERSION, "kind": "DeviceClass", "metadata": {"name": DRIVER}, "spec": spec});
    objects.create(class).await?;
    let nodes = objects.list("Node", "").await?;
    let publish = async |node: &Value| objects.create(slices(node, count)).await.map(drop);
    stream::iter(&nodes).map(Ok).try_for_each_concurrent(CREATES_IN_FLIGHT, publish).await
}

/// One pool, which the node owns so that it goes when the node does.
fn slices(node: &Value, count: u32) -> Vec<Value> {
    let name = text(&node["metadata"]["name"]);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
    let devices: Vec<Value> = (0..count).map(gpu).collect();
    let parts = devices.chunks(MOST_DEVICES_IN_A_SLICE);
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": parts.len()});
    let slice = |(index, devices)| {
        json!({
            "apiVersion": API_VERSION,
            "kind": "ResourceSlice",
            "metadata": {"name": format!("{name}-{DRIVER}-{index}"), "ownerReferences": [owner]},
            "spec": {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices},
        })
    };
    parts.enumerate().map(slice).collect()
}

fn gpu(index: u32) -> Value {
    json!({
        "name": format!("gpu-{index}"),
        "attributes": {
            "type": {"string": "gpu"},
            "productName": {"string": "Simulated GPU"},
            "resource.kubernetes.io/pcieRoot": {"string": format!("pci0000:{:02x}", index / 4)},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::items;

    #[test]
    fn a_pool_is_split_into_slices_that_the_api_server_takes() {
        for (count, expected) in [(0, &[][..]), (128, &[128]), (130, &[128, 2])] {
            let slices = slices(&json!({"metadata": {"name": "node"}}), count);
            assert_eq!(slices.iter().map(|it| items(&it["spec"]["devices"]).len()).collect::<Vec<_>>(), expected);
            assert!(slices.iter().all(|it| it["spec"]["pool"]["resourceSliceCount"] == expected.len()));
        }
    }
}
