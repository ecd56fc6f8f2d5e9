//! The calls that the engine makes, on objects held as JSON.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::adapter::{Kind, Resource, Workload};
use super::{KINDS, Options};
use crate::api::names;
use crate::cluster::api::Api;
pub use crate::cluster::api::ApiError;

/// The operation under which `muster_api_errors_total` counts these calls.
const WHAT: &str = "workload";

/// An object of which only the metadata is read.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: ObjectMeta,
}

/// The objects of one kind in one namespace, or in all.
pub struct Objects<'a> {
    api: &'a Api,
    resource: Resource,
    pub path: String,
}

impl Resource {
    pub fn within<'a>(self, api: &'a Api, namespace: &str) -> Objects<'a> {
        self.under(api, &format!("/namespaces/{namespace}"))
    }

    pub fn everywhere(self, api: &Api) -> Objects<'_> {
        self.under(api, "")
    }

    fn under<'a>(self, api: &'a Api, scope: &str) -> Objects<'a> {
        let root = if self.api_version.contains('/') { "apis" } else { "api" };
        Objects { api, resource: self, path: format!("/{root}/{}{scope}/{}", self.api_version, self.plural) }
    }
}

/// The query that selects one object from a list.
pub fn named(name: &str) -> String {
    format!("fieldSelector=metadata.name%3D{name}")
}

/// The kinds that Muster runs, going by their CRDs as they are now.
pub async fn served(api: &Api, options: &Options) -> Result<Vec<&'static Kind>, ApiError> {
    let mut served = Vec::new();
    for kind in KINDS {
        let crds = Resource::CRD.everywhere(api).list::<Head>(&named(&kind.resource.full_name())).await?;
        served.extend(crds.iter().any(|crd| options.runs(kind, &crd.metadata)).then_some(kind));
    }
    Ok(served)
}

impl Objects<'_> {
    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.api.get(WHAT, &self.one(name)).await?.map(decode).transpose()
    }

    /// In one page, so for short lists only.
    pub async fn list<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>, ApiError> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        decode(self.api.list(&format!("{}?{query}", self.path)).await?).map(|list: List<T>| list.items)
    }

    pub async fn create(&self, object: &Value, dry_run: bool) -> Result<Value, ApiError> {
        let query = if dry_run { "?dryRun=All" } else { "" };
        decode(self.api.post(WHAT, &format!("{}{query}", self.path), object).await?)
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        decode(self.api.merge(WHAT, &self.one(name), patch).await?)
    }

    pub async fn merge_by_key(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        decode(self.api.merge_by_key(WHAT, &self.one(name), patch).await?)
    }

    pub async fn edit(&self, name: &str, operations: &Value) -> Result<Value, ApiError> {
        decode(self.api.edit(WHAT, &self.one(name), operations).await?)
    }

    /// Replaces the status, provided that the workload is still as it was read.
    pub async fn set_status(&self, workload: &Workload, status: &Value) -> Result<(), ApiError> {
        let Resource { api_version, kind, .. } = self.resource;
        let Workload { metadata, spec, .. } = workload;
        let whole =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        self.api.put(WHAT, &format!("{}/status", self.one(workload.name())), &whole).await.map(drop)
    }

    /// Deletes the object with this UID, and at this version if one is given. Returns whether it was there.
    pub async fn delete(&self, name: &str, uid: &str, version: Option<&str>) -> Result<bool, ApiError> {
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version}});
        match self.api.delete(WHAT, &self.one(name), &options).await {
            Err(error) if error.is_not_found() || (error.is_conflict() && version.is_none()) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Takes our finalizer off the pod with this UID. Returns whether the pod was there.
    pub async fn release(&self, name: &str, uid: &str) -> Result<bool, ApiError> {
        let metadata = json!({"uid": uid, "$deleteFromPrimitiveList/finalizers": [names::RESULT_FINALIZER]});
        match self.api.merge_by_key(WHAT, &self.one(name), &json!({ "metadata": metadata })).await {
            Err(error) if error.is_not_found() => Ok(false),
            Err(error) if error.code() == Some(422) && error.to_string().contains("metadata.uid") => Ok(false),
            other => other.map(|_| true),
        }
    }

    fn one(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }
}

fn decode<T: DeserializeOwned>(body: Bytes) -> Result<T, ApiError> {
    serde_json::from_slice(&body).map_err(|error| ApiError::NoAnswer(format!("unreadable answer: {error}")))
}
