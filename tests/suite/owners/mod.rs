//! Gangs that follow from a pod's owners. `operators` stands in for the other projects' controllers.

mod commands;
mod kinds;
mod manifests;
mod operators;
mod switches;

use muster::api::owners::operator_kinds;
use muster::sandbox::loopback::Port;

use crate::gangs::steps::text;
use crate::harness::*;

/// A folder with the projects' own CRDs, each in GROUP_PLURAL.yaml, which are then used in place of the stand-ins.
const CRDS: &str = "MUSTER_TEST_CRDS";

fn stand_in(api_version: &str, kind: &str, plural: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
        },
    })
}

fn with_crds() -> Setup {
    let kinds = operator_kinds().map(|kind| kind.resource).filter(|resource| resource.kind != "RayService");
    let crds = kinds.map(|it| match std::env::var(CRDS) {
        Err(_) => stand_in(it.api_version, it.kind, it.plural),
        Ok(folder) => {
            let path = format!("{folder}/{}_{}.yaml", it.api_version.split('/').next().unwrap(), it.plural);
            let yaml = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{CRDS}: {path}: {error}"));
            muster::files::parse(&path, &yaml).unwrap().remove(0).value
        }
    });
    let crds: Vec<_> = crds.map(|crd| serde_json::from_value(crd).unwrap()).collect();
    World::setup().cluster(|options| options.crds.extend(crds))
}

async fn with_auto_gangs(port: &Port) -> World {
    crate::webhooks::start(with_crds().serve_args(&["--auto-gangs"]), port).await
}

/// A node with room for one pod of the workload of this name.
async fn add_slot(world: &World, name: &str, index: usize, rack: usize) {
    let shape = node().gpus(1).label("pool", name).label("rack", &format!("{name}-{rack}"));
    world.add_node(&format!("{name}-{index}"), shape).await;
}

/// The workload's pods that have not ended and are not being deleted.
async fn live_pods(world: &World, name: &str) -> Vec<Value> {
    let mut pods = world.select("Pod", &format!("case={name}")).await;
    pods.retain(|pod| {
        pod["metadata"]["deletionTimestamp"].is_null() && !matches!(phase_of(pod), "Succeeded" | "Failed")
    });
    pods
}

async fn bound(world: &World, name: &str) -> usize {
    live_pods(world, name).await.iter().filter_map(node_of).count()
}

async fn groups_of(world: &World, name: &str) -> Vec<Value> {
    let mut groups = world.list("PodGroup").await;
    groups.retain(|group| name_of(group).starts_with(&format!("{name}-")));
    groups
}

/// A gang that has inherited the restart of the one before it is `Unknown` while it waits.
fn lacks_room(group: &Value) -> bool {
    let scheduled = condition(group, "Scheduled");
    scheduled["status"] == "False"
        && !matches!(text(&scheduled["reason"]), "WaitingForMembers" | "InvalidSpec")
        && matches!(phase_of(group), "Pending" | "Unknown")
}
