//! What a user with rights in one namespace cannot take: another team's quota, idle room, or someone else's turn.
//!
//! The webhooks are on. The tenant's namespace is `default`, and another team has `other`.

mod charging;
mod claims;
mod marks;
mod turns;

use kube::api::DeleteParams;
use muster::sandbox::Objects;
use muster::sandbox::loopback::Port;

use crate::gangs::steps::*;
use crate::harness::*;
use crate::sharing::queues::{queue, queued};
use crate::sharing::{gpu_gang, run};

const GPU: &str = "nvidia.com/gpu";

const RIGHTS: &str = r#"
{apiVersion: v1, kind: ServiceAccount, metadata: {name: tenant}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenant}
rules:
  - {apiGroups: [""], resources: [pods, pods/status, persistentvolumeclaims], verbs: ["*"]}
  - {apiGroups: [batch.scheduler.tencent.com], resources: [podgroups], verbs: ["*"]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenant}
subjects: [{kind: ServiceAccount, name: tenant, namespace: default}]
"#;

struct Tenant {
    objects: Objects,
    /// The webhooks', which must stay claimed for as long as the world lives.
    _port: Port,
}

impl Tenant {
    async fn create(&self, manifest: impl Manifest) {
        self.objects.create(manifest).await.unwrap();
    }

    async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.objects.patch(kind, name, patch).await.unwrap();
    }

    async fn delete(&self, kind: &str, name: &str) {
        self.objects.delete(kind, name, &DeleteParams::background().grace_period(0)).await.unwrap();
    }
}

/// A world with one node of so many GPUs.
async fn start(gpus: u32) -> (World, Tenant) {
    let port = Port::claim().unwrap();
    let world = crate::webhooks::start(World::setup().without_controllers(), &port).await;
    world.add_node("node", node().gpus(gpus)).await;
    world.add_namespace("other").await;
    world.apply(RIGHTS).await;
    let token = world.kubectl(&["create", "token", "tenant"]).await;
    let objects = Objects::new(connect(&world.cluster.kubeconfig_with_token(token.trim()).unwrap()).await);
    world.eventually("the tenant has its rights", async || objects.get("Pod", "any").await.is_ok()).await;
    (world, Tenant { objects, _port: port })
}

/// Creates or changes a Queue, and waits until Muster has read it.
async fn set_queue(world: &World, name: &str, spec: Value) {
    let generation = world.apply(queue(name, spec)).await.remove(0)["metadata"]["generation"].take();
    world
        .wait_for("Queue", name, "has been read", |it| condition(it, "Ready")["observedGeneration"] == generation)
        .await;
}

/// What a `muster` command prints with `-o json`.
async fn ask(world: &World, args: &[&str]) -> Value {
    let output = world.run_muster(&[args, &["-o", "json"]].concat()).await;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}
