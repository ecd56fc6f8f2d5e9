//! `muster cleanup`: takes away what would keep pods from starting or from going, once no Muster is there to do it.
//!
//! That includes all that Muster has told node autoscalers.

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::names::{GATE, RESULT_FINALIZER};
use crate::autoscaling::cleanup as autoscalers;
use crate::human::counted;
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Api, Connection, Pages, Resource};
use crate::webhooks;

const WRITES: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// Only the pods of this namespace. The webhooks then stay registered, and nodes keep their marks
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<String>,
}

#[derive(Deserialize)]
struct Pod {
    metadata: ObjectMeta,
    spec: Spec,
    #[serde(default)]
    status: Value,
}

#[derive(Deserialize)]
struct Spec {
    #[serde(default, rename = "schedulingGates")]
    gates: Vec<Value>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    if let Some(name) = &args.namespace {
        ensure!(is_object_name(name), "--namespace: {name:?} is not the name of a namespace");
    }
    let api = Api::new(args.connection.config().await?)?;
    let mut unregistered = Ok(());
    let (mut finalizers, mut gates, mut marks, mut errors) = (0, 0, 0, Vec::new());
    // The webhooks go first, since they keep new members from being created. They serve every namespace, so they
    // stay when only one is cleaned.
    if args.namespace.is_none() {
        match webhooks::unregister(&api).await {
            Ok(deleted) => super::print(&deleted.iter().map(|it| format!("Deleted {it}.\n")).collect::<String>())?,
            Err(error) => unregistered = Err(error.context("cannot remove the webhooks")),
        }
    }
    // No label selector: a pod whose labels were edited needs this most.
    let path = Resource::POD.collection(args.namespace.as_deref());
    let mut pages = Pages::new(&api, &path);
    while let Some(page) = pages.next_page().await.context("cannot list pods")? {
        let pods: serde_json::Result<Vec<Pod>> = page.iter().map(|pod| serde_json::from_str(pod.get())).collect();
        let pods = pods.context("cannot read the pods")?;
        let marked = pods.iter().filter(|pod| pod.is_held() || pod.is_gated() || pod.is_marked());
        let mut results = stream::iter(marked).map(|pod| pod.free(&api)).buffer_unordered(WRITES);
        while let Some(result) = results.next().await {
            match result {
                Ok(pod) => {
                    finalizers += usize::from(pod.is_held());
                    gates += usize::from(pod.is_gated());
                    marks += usize::from(pod.is_marked());
                }
                Err(error) => errors.push(error),
            }
        }
    }
    let (finalizers, gates) = (counted(finalizers, "pod"), counted(gates, "pod"));
    super::print(&format!(
        "Removed the finalizer {RESULT_FINALIZER} from {finalizers}.\nRemoved the scheduling gate {GATE} from {gates}.\n"
    ))?;
    let nodes = if args.namespace.is_none() { autoscalers::unmark_nodes(&api).await } else { Ok(0) };
    let requests = autoscalers::delete_requests(&api, args.namespace.as_deref()).await;
    let [from_nodes, deleted] = [&nodes, &requests].map(|count| count.as_ref().map_or(0, |count| *count));
    if marks + from_nodes > 0 {
        let (pods, nodes) = (counted(marks, "pod"), counted(from_nodes, "node"));
        super::print(&format!("Removed the marks for autoscalers from {pods} and {nodes}.\n"))?;
    }
    if deleted > 0 {
        super::print(&format!("Deleted {}.\n", counted(deleted, "ProvisioningRequest")))?;
    }
    let left = counted(errors.len(), "pod");
    match errors.into_iter().next() {
        Some(first) => Err(first.context(format!("{left} could not be changed"))),
        None => unregistered.and(nodes).and(requests).map(drop),
    }
}

impl Pod {
    fn is_held(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == RESULT_FINALIZER)
    }

    fn is_gated(&self) -> bool {
        self.spec.gates.iter().any(|gate| gate["name"] == GATE)
    }

    fn is_marked(&self) -> bool {
        !self.unmarking().is_empty() || autoscalers::is_hidden(&self.status)
    }

    fn unmarking(&self) -> serde_json::Map<String, Value> {
        self.metadata.annotations.as_ref().map(autoscalers::pod_annotations).unwrap_or_default()
    }

    async fn free(&self, api: &Api) -> anyhow::Result<&Self> {
        let [namespace, name] = [&self.metadata.namespace, &self.metadata.name].map(|it| it.as_deref().unwrap_or(""));
        let mut patch = json!({});
        if self.is_held() {
            patch["metadata"] = json!({"$deleteFromPrimitiveList/finalizers": [RESULT_FINALIZER]});
        }
        if self.is_gated() {
            patch["spec"] = json!({"schedulingGates": [{"name": GATE, "$patch": "delete"}]});
        }
        for (key, value) in self.unmarking() {
            patch["metadata"]["annotations"][key] = value;
        }
        let path = Resource::POD.object(Some(namespace), name);
        let mut result = api.merge_by_key("cleanup", &path, &patch).await.map(drop);
        if result.is_ok() && autoscalers::is_hidden(&self.status) {
            result = autoscalers::show_pod(api, &path, self.metadata.uid.as_deref().unwrap_or_default()).await;
        }
        match result {
            Err(error) if !error.is_not_found() => Err(anyhow!("{namespace}/{name}: {error}")),
            _ => Ok(self),
        }
    }
}
