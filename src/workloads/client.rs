//! The calls that the engine makes, on objects held as JSON.

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::adapter::{Workload, WorkloadKind};
use super::{KINDS, Options};
use crate::api::names;
use crate::k8s::{Api, ApiError, Resource, name_selector};

/// The operation under which `muster_api_errors_total` counts these calls.
pub const OPERATION: &str = "workload";

/// An object of which only the metadata is read.
#[derive(Deserialize)]
pub struct Head {
    pub metadata: ObjectMeta,
}

/// The objects of one kind in one namespace, or in all.
pub struct Objects<'a> {
    api: &'a Api,
    resource: Resource,
    path: String,
}

/// The kinds that Muster runs, going by their CRDs as they are now.
pub async fn served(api: &Api, options: &Options) -> Result<Vec<&'static WorkloadKind>, ApiError> {
    let mut served = Vec::new();
    for kind in KINDS {
        let crds =
            Objects::everywhere(api, Resource::CRD).list::<Head>(&name_selector(&kind.resource.full_name())).await?;
        if crds.iter().any(|crd| options.runs(kind, &crd.metadata)) {
            served.push(kind);
        }
    }
    Ok(served)
}

impl<'a> Objects<'a> {
    pub fn within(api: &'a Api, resource: Resource, namespace: &str) -> Self {
        Self { api, resource, path: resource.collection(Some(namespace)) }
    }

    pub fn everywhere(api: &'a Api, resource: Resource) -> Self {
        Self { api, resource, path: resource.collection(None) }
    }

    pub async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, ApiError> {
        self.api.get(OPERATION, &self.one(name)).await?.map(decode).transpose()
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
        decode(self.api.post(OPERATION, &format!("{}{query}", self.path), object).await?)
    }

    pub async fn merge(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        decode(self.api.merge(OPERATION, &self.one(name), patch).await?)
    }

    pub async fn merge_by_key(&self, name: &str, patch: &Value) -> Result<Value, ApiError> {
        decode(self.api.merge_by_key(OPERATION, &self.one(name), patch).await?)
    }

    pub async fn edit(&self, name: &str, operations: &Value) -> Result<Value, ApiError> {
        decode(self.api.edit(OPERATION, &self.one(name), operations).await?)
    }

    /// Replaces the status, provided that the workload is still as it was read.
    pub async fn set_status(&self, workload: &Workload, status: &Value) -> Result<(), ApiError> {
        let Resource { api_version, kind, .. } = self.resource;
        let Workload { metadata, spec, .. } = workload;
        let whole =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        self.api.put(OPERATION, &format!("{}/status", self.one(workload.name())), &whole).await.map(drop)
    }

    /// Deletes the object with this UID, and at this version if one is given. Returns whether it was there.
    pub async fn delete(&self, name: &str, uid: &str, version: Option<&str>) -> Result<bool, ApiError> {
        let options =
            json!({"propagationPolicy": "Background", "preconditions": {"uid": uid, "resourceVersion": version}});
        match self.api.delete(OPERATION, &self.one(name), &options).await {
            Err(error) if error.is_not_found() || (error.is_conflict() && version.is_none()) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Deletes the pod with this UID without waiting for its kubelet.
    pub async fn force_delete(&self, name: &str, uid: &str) -> Result<(), ApiError> {
        let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        match self.api.delete(OPERATION, &self.one(name), &options).await {
            Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
            other => other.map(drop),
        }
    }

    /// Takes our finalizer off the pod with this UID. Returns whether the pod was there.
    pub async fn release(&self, name: &str, uid: &str) -> Result<bool, ApiError> {
        let metadata = json!({"uid": uid, "$deleteFromPrimitiveList/finalizers": [names::RESULT_FINALIZER]});
        match self.api.merge_by_key(OPERATION, &self.one(name), &json!({ "metadata": metadata })).await {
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
    serde_json::from_slice(&body).map_err(ApiError::unreadable)
}
