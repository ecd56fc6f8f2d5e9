//! Emptying a control plane of what the last test left, of whatever kind.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::discovery::{Discovery, verbs};
use kube::{Api, Client, Resource};
use muster::sandbox::Cluster;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{connect, pod};

const LIMIT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(50);
const IN_FLIGHT: usize = 8;

/// The API server keeps these up itself. CRDs are compared instead.
const PASSED_OVER: [&str; 6] =
    ["APIService", "CustomResourceDefinition", "FlowSchema", "IPAddress", "PriorityLevelConfiguration", "ServiceCIDR"];

/// Admission may go on applying these from a cache after they are deleted, for up to 30 s.
const CACHED: [&str; 3] = ["LimitRange", "ResourceQuota", "ValidatingAdmissionPolicy"];

/// What most tests leave.
const USUAL: [&str; 11] = [
    "ConfigMap",
    "DailyUsage",
    "Event",
    "GangRun",
    "Job",
    "Lease",
    "Node",
    "Pod",
    "PodGroup",
    "PriorityClass",
    "Queue",
];

/// Leaves out the built-in roles and the API server's own Lease.
const NOT_BUILT_IN: &str = "!kubernetes.io/bootstrapping,!apiserver.kubernetes.io/identity";

/// The UID, generation and labels of each CRD. The garbage collector takes 30 s to notice a change, so none is undone.
#[derive(PartialEq)]
struct Crds(Vec<Value>);

impl Crds {
    async fn read(client: Client) -> anyhow::Result<Self> {
        let crds = Api::<CustomResourceDefinition>::all(client).list_metadata(&ListParams::default()).await?;
        let entry = |it: ObjectMeta| json!([it.uid, it.generation, it.labels]);
        Ok(Self(crds.into_iter().map(|crd| entry(crd.metadata)).collect()))
    }
}

/// What it takes to empty one control plane.
pub(super) struct Broom {
    /// As they were at the start.
    crds: Crds,
    /// Found at the first sweep. They change only with the CRDs.
    kinds: Vec<ApiResource>,
}

impl Broom {
    pub async fn new(client: Client) -> anyhow::Result<Self> {
        Ok(Self { crds: Crds::read(client).await?, kinds: Vec::new() })
    }

    /// Fails if the control plane cannot be made as good as new.
    pub async fn empty(&mut self, cluster: &mut Cluster) -> anyhow::Result<()> {
        cluster.processes().try_for_each(|process| process.check())?;
        let client = connect(cluster.kubeconfig()).await;
        let mut obstacle = String::new();
        let outcome = timeout(LIMIT, self.sweep(&client, &mut obstacle)).await;
        outcome.with_context(|| format!("not empty after {LIMIT:?}: {obstacle}"))?
    }

    /// A controller may replace what is being deleted, so only a look at every kind that finds nothing ends this.
    /// That look is most of the cost, so the likely kinds are cleared before it.
    async fn sweep(&mut self, client: &Client, obstacle: &mut String) -> anyhow::Result<()> {
        ensure!(Crds::read(client.clone()).await? == self.crds, "its CRDs have changed");
        if self.kinds.is_empty() {
            self.kinds = kinds(client).await?;
        }
        let likely: Vec<_> = self.kinds.iter().filter(|kind| USUAL.contains(&&*kind.kind)).cloned().collect();
        let mut left = leftovers(client, &likely).await?;
        loop {
            if let Err(error) = remove_all(client, &left).await {
                *obstacle = format!("{error:#}");
                sleep(RETRY).await;
            }
            left = leftovers(client, &self.kinds).await?;
            if let Some((kind, _)) = left.iter().find(|(kind, _)| CACHED.contains(&kind.kind.as_str())) {
                bail!("it has had a {}", kind.kind);
            } else if let Some((kind, object)) = left.first() {
                *obstacle = format!("{} {} is still there", kind.kind, object.name.as_deref().unwrap_or_default());
            } else if let Err(error) = admits_a_member(client).await {
                *obstacle = format!("{error:#}");
                sleep(RETRY).await;
            } else {
                return Ok(());
            }
        }
    }
}

async fn remove_all(client: &Client, left: &[(&ApiResource, ObjectMeta)]) -> anyhow::Result<()> {
    let only_namespaces = left.iter().all(|(kind, _)| kind.kind == "Namespace");
    let removals = stream::iter(left).map(|(kind, object)| remove(client, kind, object, only_namespaces));
    removals.buffer_unordered(IN_FLIGHT).collect::<Vec<_>>().await.into_iter().collect()
}

/// Every kind that a test can leave behind. Pods and events come last, after whatever makes them.
async fn kinds(client: &Client) -> anyhow::Result<Vec<ApiResource>> {
    // That group serves the core group's events again.
    let discovery = Discovery::new(client.clone()).exclude(&["events.k8s.io"]).run().await?;
    let mut kinds: Vec<ApiResource> = (discovery.groups().flat_map(|group| group.resources_by_stability()))
        .filter(|(kind, can)| can.supports_operation(verbs::DELETE) && !PASSED_OVER.contains(&kind.kind.as_str()))
        .map(|(kind, _)| kind)
        .collect();
    kinds.sort_by_key(|kind| ["Pod", "Event"].iter().position(|last| kind.kind == *last));
    Ok(kinds)
}

async fn leftovers<'a>(
    client: &Client,
    kinds: &'a [ApiResource],
) -> anyhow::Result<Vec<(&'a ApiResource, ObjectMeta)>> {
    let list = async |kind: &'a ApiResource| {
        let api = Api::<DynamicObject>::all_with(client.clone(), kind);
        let objects = api.list_metadata(&ListParams::default().labels(NOT_BUILT_IN)).await;
        let objects = objects.with_context(|| format!("listing {}", kind.plural))?.into_iter().map(|it| it.metadata);
        anyhow::Ok(objects.filter(|it| !is_built_in(&kind.kind, it)).map(|it| (kind, it)).collect::<Vec<_>>())
    };
    stream::iter(kinds).map(list).buffered(IN_FLIGHT).try_concat().await
}

fn is_built_in(kind: &str, object: &ObjectMeta) -> bool {
    let [namespace, name] = [&object.namespace, &object.name].map(|it| it.as_deref().unwrap_or_default());
    let is_standard = |namespace| ["default", "kube-node-lease", "kube-public", "kube-system"].contains(&namespace);
    match kind {
        "Namespace" => is_standard(name),
        "ServiceAccount" => is_standard(namespace) && name == "default",
        "Service" => (namespace, name) == ("default", "kubernetes"),
        "ConfigMap" => namespace == "kube-system" && name.contains("apiserver"),
        "PriorityClass" => name.starts_with("system-"),
        _ => false,
    }
}

/// Waits for no grace period and no finalizer, since the kubelet and the Muster that would see to them are gone.
///
/// A namespace is left terminating until `finalize`, because a finalizer cannot be removed in one that has gone.
async fn remove(client: &Client, kind: &ApiResource, object: &ObjectMeta, finalize: bool) -> anyhow::Result<()> {
    let at = Request::new(DynamicObject::url_path(kind, object.namespace.as_deref()));
    let name = object.name.as_deref().unwrap_or_default();
    let mut requests = vec![at.delete(name, &DeleteParams::background().grace_period(0))?];
    if object.finalizers.is_some() {
        let patch = Patch::Merge(json!({"metadata": {"finalizers": null}}));
        requests.push(at.patch(name, &PatchParams::default(), &patch)?);
    }
    if finalize {
        let finalized = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string();
        requests.push(at.replace_subresource("finalize", name, &PostParams::default(), finalized.into())?);
        requests.push(at.delete(name, &DeleteParams::default())?);
    }
    for request in requests {
        match client.request_text(request).await {
            Err(kube::Error::Api(status)) if status.code == 404 => break,
            other => drop(other.with_context(|| format!("removing {} {name}", kind.kind))?),
        }
    }
    Ok(())
}

/// The API server calls a deleted webhook until its cache has caught up, and Muster's for members fails closed.
async fn admits_a_member(client: &Client) -> anyhow::Result<()> {
    let member = pod("probe").group("probe").spec(json!({"schedulerName": null})).json();
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let request = Request::new("/api/v1/namespaces/default/pods").create(&dry_run, member.to_string().into())?;
    client.request_text(request).await.map(drop).context("creating a pod")
}
