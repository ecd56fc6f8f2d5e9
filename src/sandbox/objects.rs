//! Objects of any kind as JSON, named as with kubectl.
//!
//! A kind is `Pod`, `pods`, or `Job.batch` where two groups share a name. An object is `NAME`, in the namespace
//! `default`, or `NAMESPACE/NAME`.

use std::time::Duration;

use anyhow::{Context, bail};
use kube::api::{ApiResource, DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::{DynamicObject, Request};
use kube::discovery::{Discovery, Scope};
use kube::{Client, Resource};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::files;
use crate::json::{items, text};

const FIELD_MANAGER: &str = "sandbox";

/// One or more objects: YAML or JSON text with any number of documents, or a JSON object or array.
pub trait Manifest {
    fn documents(&self) -> anyhow::Result<Vec<Value>>;
}

impl Manifest for Value {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        let objects = files::flatten_lists(self.clone());
        match objects.iter().find(|object| !object.is_object()) {
            Some(other) => bail!("{other} is not a Kubernetes object"),
            None => Ok(objects),
        }
    }
}

impl Manifest for Vec<Value> {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        Ok(self.iter().map(Value::documents).collect::<anyhow::Result<Vec<_>>>()?.concat())
    }
}

impl Manifest for str {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        Ok(files::parse("manifest", self)?.into_iter().map(|document| document.value).collect())
    }
}

impl Manifest for String {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        self.as_str().documents()
    }
}

impl<T: Manifest + ?Sized> Manifest for &T {
    fn documents(&self) -> anyhow::Result<Vec<Value>> {
        (**self).documents()
    }
}

#[derive(Clone)]
struct DiscoveredKind {
    resource: ApiResource,
    namespaced: bool,
}

impl DiscoveredKind {
    fn request(&self, namespace: Option<&str>) -> Request {
        Request::new(DynamicObject::url_path(&self.resource, namespace.filter(|_| self.namespaced)))
    }
}

pub struct Objects {
    client: Client,
    /// What discovery last said, the core group and preferred versions first.
    kinds: Mutex<Vec<DiscoveredKind>>,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        Self { client, kinds: Mutex::default() }
    }

    /// Applies each object in order, server-side. A CRD is established before the next object is sent.
    pub async fn apply(&self, manifest: impl Manifest) -> anyhow::Result<Vec<Value>> {
        self.write(manifest.documents()?, true).await
    }

    /// Like [`Self::apply`], but an existing object is an error, and fields that the schema lacks are dropped.
    pub async fn create(&self, manifest: impl Manifest) -> anyhow::Result<Vec<Value>> {
        self.write(manifest.documents()?, false).await
    }

    pub async fn get(&self, kind: &str, name: &str) -> anyhow::Result<Option<Value>> {
        let (request, name) = self.locate(kind, name).await?;
        match self.client.request(request.get(name, &GetParams::default())?).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            other => Ok(Some(other.with_context(|| format!("getting {kind} {name}"))?)),
        }
    }

    /// The objects of all namespaces that match a label selector, which may be empty.
    pub async fn list(&self, kind: &str, selector: &str) -> anyhow::Result<Vec<Value>> {
        let request = self.named(kind).await?.request(None).list(&ListParams::default().labels(selector))?;
        let mut list: Value = self.client.request(request).await.with_context(|| format!("listing {kind}"))?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// A JSON merge patch.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> anyhow::Result<Value> {
        let (request, name) = self.locate(kind, name).await?;
        let request = request.patch(name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.client.request(request).await.with_context(|| format!("patching {kind} {name}"))
    }

    /// A JSON merge patch of the whole object, sent to its status subresource.
    pub async fn patch_status(&self, kind: &str, name: &str, patch: Value) -> anyhow::Result<Value> {
        let (request, name) = self.locate(kind, name).await?;
        let request = request.patch_subresource("status", name, &PatchParams::default(), &Patch::Merge(patch))?;
        self.client.request(request).await.with_context(|| format!("patching the status of {kind} {name}"))
    }

    pub async fn delete(&self, kind: &str, name: &str, params: &DeleteParams) -> anyhow::Result<()> {
        let (request, name) = self.locate(kind, name).await?;
        let reply = self.client.request_text(request.delete(name, params)?).await;
        reply.map(drop).with_context(|| format!("deleting {kind} {name}"))
    }

    async fn write(&self, documents: Vec<Value>, apply: bool) -> anyhow::Result<Vec<Value>> {
        let mut written = Vec::new();
        for object in documents {
            let (Some(version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
                bail!("an object lacks apiVersion or kind: {object}");
            };
            let found = self.find(|resource| resource.api_version == version && resource.kind == kind).await?;
            let found = found.with_context(|| format!("the cluster does not serve {kind} in {version}"))?;
            let request = found.request(object["metadata"]["namespace"].as_str().or(Some("default")));
            let name = object["metadata"]["name"].as_str();
            let request = match name.filter(|_| apply) {
                Some(name) => request.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(&object)),
                None => request.create(&PostParams::default(), object.to_string().into_bytes()),
            };
            let name = name.unwrap_or_default();
            written.push(self.client.request(request?).await.with_context(|| format!("writing {kind} {name}"))?);
            if kind == "CustomResourceDefinition" {
                self.wait_until_served(&object).await?;
            }
        }
        Ok(written)
    }

    /// A CRD reaches discovery only once it is established.
    async fn wait_until_served(&self, crd: &Value) -> anyhow::Result<()> {
        let spec = &crd["spec"];
        let Some(version) = items(&spec["versions"]).iter().find(|it| it["served"] == true) else {
            return Ok(());
        };
        let version = format!("{}/{}", text(&spec["group"]), text(&version["name"]));
        let plural = text(&spec["names"]["plural"]);
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            let served = self.client.list_api_group_resources(&version).await;
            if served.is_ok_and(|list| list.resources.iter().any(|resource| resource.name == plural)) {
                return Ok(());
            }
            sleep(Duration::from_millis(25)).await;
        }
        bail!("the CRD of {plural} in {version} was not established")
    }

    async fn locate<'a>(&self, kind: &str, name: &'a str) -> anyhow::Result<(Request, &'a str)> {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Ok((self.named(kind).await?.request(Some(namespace)), name))
    }

    async fn named(&self, kind: &str) -> anyhow::Result<DiscoveredKind> {
        let (name, group) = kind.split_once('.').map_or((kind, None), |(name, group)| (name, Some(group)));
        let found = self.find(|resource| {
            (resource.kind.eq_ignore_ascii_case(name) || resource.plural == name)
                && group.is_none_or(|group| resource.group == group)
        });
        found.await?.with_context(|| format!("the cluster serves no kind named {kind}"))
    }

    async fn find(&self, wanted: impl Fn(&ApiResource) -> bool) -> anyhow::Result<Option<DiscoveredKind>> {
        let mut kinds = self.kinds.lock().await;
        if !kinds.iter().any(|kind| wanted(&kind.resource)) {
            let discovery = Discovery::new(self.client.clone()).run().await.context("discovering kinds")?;
            kinds.clear();
            for group in discovery.groups_alphabetical() {
                let versions = [group.preferred_version_or_latest()].into_iter().chain(group.versions());
                for (resource, capabilities) in versions.flat_map(|version| group.versioned_resources(version)) {
                    kinds.push(DiscoveredKind { resource, namespaced: capabilities.scope == Scope::Namespaced });
                }
            }
        }
        Ok(kinds.iter().find(|kind| wanted(&kind.resource)).cloned())
    }
}
