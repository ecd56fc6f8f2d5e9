//! Gangs that are declared in other projects' ways.

mod forms;
mod layouts;
mod ownership;

use muster::api::resources::POD_GANG;
use muster::k8s::Resource;

use crate::harness::*;

const COSCHEDULING: &str = "scheduling.x-k8s.io/v1alpha1";
const EARLY_COSCHEDULING: &str = "scheduling.sigs.k8s.io/v1alpha1";
const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";

const COSCHEDULING_LABEL: &str = "scheduling.x-k8s.io/pod-group";
const VOLCANO_ANNOTATION: &str = "scheduling.k8s.io/group-name";

/// A stand-in for that project's CRD, with no schema. As in their releases, only one has a status subresource.
fn crd(api_version: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let subresources = if api_version == COSCHEDULING { json!({"status": {}}) } else { json!({}) };
    let annotations = json!({"api-approved.kubernetes.io": "unapproved, for tests"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("podgroups.{group}"), "annotations": annotations},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
        },
    })
}

/// The same for any kind. Only Volcano's PodGroup has no status subresource.
fn stand_in(kind: Resource) -> Value {
    if let Ok(dir) = std::env::var("UPSTREAM") {
        return serde_json::from_slice(
            &std::fs::read(format!("{dir}/{}.{}.json", kind.plural, kind.api_version.split('/').next().unwrap()))
                .unwrap(),
        )
        .unwrap();
    }
    let mut crd = crd(kind.api_version);
    crd["metadata"]["name"] = format!("{}.{}", kind.plural, crd["spec"]["group"].as_str().unwrap()).into();
    crd["spec"]["names"] = json!({"kind": kind.kind, "plural": kind.plural});
    crd["spec"]["scope"] = if kind.namespaced { "Namespaced" } else { "Cluster" }.into();
    if kind.api_version != VOLCANO {
        crd["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    }
    crd
}

/// The CRDs of coscheduling and Volcano are there from the start.
fn with_their_crds() -> Setup {
    let crds = [COSCHEDULING, VOLCANO].map(|api| serde_json::from_value(crd(api)).unwrap());
    World::setup().without_controllers().cluster(|options| options.crds.extend(crds))
}

/// One of their PodGroups, in `default`. The harness knows kinds by name alone, and these all share one.
#[derive(Clone, Copy)]
struct Group(&'static str, &'static str);

impl Group {
    fn manifest(self, spec: Value) -> Value {
        json!({"apiVersion": self.0, "kind": "PodGroup", "metadata": {"name": self.1}, "spec": spec})
    }

    async fn send(self, world: &World, method: &str, part: &str, body: Vec<u8>) -> Value {
        let plural = if self.0 == POD_GANG.api_version { POD_GANG.plural } else { "podgroups" };
        let path = format!("/apis/{}/namespaces/default/{plural}/{}{part}", self.0, self.1);
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/merge-patch+json").body(body).unwrap();
        world.cluster.client().request(request).await.unwrap()
    }

    async fn status(self, world: &World) -> Value {
        self.send(world, "GET", "", Vec::new()).await["status"].take()
    }

    /// Waits for the phase, and returns the status.
    async fn reaches(self, world: &World, phase: &str) -> Value {
        world.eventually(&format!("{} is {phase}", self.1), async || self.status(world).await["phase"] == phase).await;
        self.status(world).await
    }
}

/// Pods named `NAME-0` upward, with one GPU each, that [`crate::gangs::steps::bound_of`] finds.
fn members(name: &str, count: usize, declare: impl Fn(PodBuilder) -> PodBuilder) -> Vec<Value> {
    (0..count).map(|index| declare(pod(&format!("{name}-{index}")).gpus(1).label("app", name)).json()).collect()
}
