//! NVIDIA's ComputeDomain, whose controller makes the template that its pods name.

use serde_json::{Value, json};

use crate::json::text;

/// Its driver publishes one such device on each node.
const CHANNEL_CLASS: &str = "compute-domain-default-channel.nvidia.com";

/// The ResourceClaimTemplate that would be made for the object, if it is a ComputeDomain that names one.
pub fn channel_template(object: &Value) -> Option<Value> {
    let name = object["spec"]["channel"]["resourceClaimTemplate"]["name"].as_str()?;
    let request = json!({"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}});
    (object["kind"] == "ComputeDomain" && text(&object["apiVersion"]).starts_with("resource.nvidia.com/")).then(|| {
        json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate",
            "metadata": {"name": name, "namespace": object["metadata"]["namespace"]},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        })
    })
}
