//! Muster beside a node autoscaler, which the tests play.

mod marks;
mod requests;
mod waiting;

use muster::api::autoscalers::CONSUME_REQUEST;

use crate::gangs::steps::*;
use crate::harness::*;
use crate::sharing::gpu_gang;
use crate::sharing::queues::{queue, queued};

const REQUEST: &str = "ProvisioningRequest";
const ATOMIC: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// A stand-in with no schema.
fn crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "provisioningrequests.autoscaling.x-k8s.io"},
        "spec": {
            "group": "autoscaling.x-k8s.io",
            "scope": "Namespaced",
            "names": {"kind": REQUEST, "plural": "provisioningrequests"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

/// `MUSTER_TEST_REQUEST_CRD` names a file to use in place of the stand-in.
fn provisioning(class: &str) -> Setup {
    let given = std::env::var("MUSTER_TEST_REQUEST_CRD").map(|file| std::fs::read_to_string(file).unwrap());
    let crd = given.map_or_else(|_| crd(), |text| serde_saphyr::from_str(&text).unwrap());
    let crd = serde_json::from_value(crd).unwrap();
    World::setup().cluster(|options| options.crds.push(crd)).serve_args(&["--provisioning-class", class])
}

async fn requests_of(world: &World, group: &str) -> Vec<Value> {
    let mut all = world.list(REQUEST).await;
    all.retain(|request| request["metadata"]["ownerReferences"][0]["name"] == group);
    all
}

/// Waits until this attempt is the gang's only request.
async fn asks(world: &World, group: &str, attempt: u32) -> Value {
    let is_it = |all: &[Value]| matches!(all, [only] if name_of(only).ends_with(&format!("-{attempt}")));
    world.eventually(&format!("{group} has request {attempt}"), async || is_it(&requests_of(world, group).await)).await;
    requests_of(world, group).await.remove(0)
}

/// Makes these conditions true, as of now.
async fn answer(world: &World, request: &Value, kinds: &[&str], message: &str) {
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    let condition =
        |kind| json!({"type": kind, "status": "True", "reason": kind, "message": message, "lastTransitionTime": now});
    let conditions: Vec<Value> = kinds.iter().map(condition).collect();
    world.patch_status(REQUEST, name_of(request), json!({"status": {"conditions": conditions}})).await;
}

fn annotation<'a>(object: &'a Value, key: &str) -> &'a str {
    text(&object["metadata"]["annotations"][key])
}

/// Whether Karpenter would add a node for the pod.
fn is_provisionable(pod: &Value) -> bool {
    node_of(pod).is_none()
        && condition(pod, "PodScheduled")["reason"] == "Unschedulable"
        && text(&pod["status"]["nominatedNodeName"]).is_empty()
}

/// Whether cluster-autoscaler would.
fn triggers_scale_up(pod: &Value) -> bool {
    is_provisionable(pod) && pod["metadata"]["annotations"][CONSUME_REQUEST].is_null()
}

async fn printed(world: &World, args: &[&str]) -> String {
    let output = world.run_muster(args).await;
    assert!(output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
