//! The two webhook configurations: writing them when they differ, and taking them away.

use anyhow::Context;
use base64::prelude::*;
use serde_json::{Value, json};
use tracing::info;

use super::certificate::Certificate;
use super::hooks::{DOMAIN, Hook};
use super::options::Endpoint;
use crate::k8s::{Api, ApiError, Resource};

/// One configuration as it was read. Writing it fails if it has changed since.
pub struct Registration<'a> {
    resource: Resource,
    name: &'a str,
    live: Option<Value>,
}

impl<'a> Registration<'a> {
    pub async fn read(api: &Api, resource: Resource, name: &'a str) -> Result<Self, ApiError> {
        Ok(Self { resource, name, live: api.get_json("webhooks", &resource.object(None, name)).await? })
    }

    /// Keeps the metadata of a configuration that an installer has made.
    pub async fn set(
        self,
        api: &Api,
        hooks: &[Hook],
        endpoint: &Endpoint<'_>,
        certificate: &Certificate,
    ) -> Result<(), ApiError> {
        let Self { resource, name, live } = self;
        let Resource { api_version, kind, .. } = resource;
        let webhook = |hook: &Hook| {
            let mut client = endpoint.client_config(hook.path);
            client["caBundle"] = BASE64_STANDARD.encode(&certificate.bundle).into();
            json!({
                "name": format!("{}{DOMAIN}", hook.name),
                "clientConfig": client,
                "rules": hook.rules,
                "matchConditions": [{ "name": "concerns-muster", "expression": hook.condition }],
                "failurePolicy": if hook.fails_closed { "Fail" } else { "Ignore" },
                "timeoutSeconds": if hook.fails_closed { 10 } else { 3 },
                "sideEffects": "None",
                "admissionReviewVersions": ["v1"],
            })
        };
        let webhooks: Value = hooks.iter().map(webhook).collect();
        if live.as_ref().is_some_and(|live| includes(&live["webhooks"], &webhooks)) {
            return Ok(());
        }
        let exists = live.is_some();
        let mut new =
            live.unwrap_or_else(|| json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name } }));
        new["webhooks"] = webhooks;
        let write = async |query: &str| match exists {
            true => api.put("webhooks", &format!("{}{query}", resource.object(None, name)), &new).await,
            false => api.post("webhooks", &format!("{}{query}", resource.collection(None)), &new).await,
        };
        // An API server without matchConditions drops them silently, and would then send every pod in the cluster.
        let dry_run: Value = serde_json::from_slice(&write("?dryRun=All").await?).unwrap_or_default();
        if dry_run["webhooks"][0]["matchConditions"].is_null() {
            let message = "the API server has no matchConditions (feature gate AdmissionWebhookMatchConditions)".into();
            return Err(ApiError::Status { code: 400, message });
        }
        write("").await?;
        info!(kind, name, "registered the webhooks");
        Ok(())
    }
}

/// The API server adds defaults, and some providers a namespace selector. Neither is a difference.
fn includes(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, wanted)| includes(&live[key], wanted)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| includes(live, wanted))
        }
        _ => live == wanted,
    }
}

/// Deletes every configuration whose webhooks are all Muster's, and returns each as `KIND NAME`.
pub async fn unregister(api: &Api) -> anyhow::Result<Vec<String>> {
    let is_ours = |hook: &Value| hook["name"].as_str().is_some_and(|name| name.ends_with(DOMAIN));
    let mut deleted = Vec::new();
    for resource in [Resource::MUTATING_WEBHOOKS, Resource::VALIDATING_WEBHOOKS] {
        let kind = resource.kind;
        let list =
            api.get_json("webhooks", &resource.collection(None)).await.with_context(|| format!("listing {kind}s"))?;
        for item in list.iter().filter_map(|list| list["items"].as_array()).flatten() {
            if item["webhooks"].as_array().is_some_and(|hooks| !hooks.is_empty() && hooks.iter().all(is_ours)) {
                let name = item["metadata"]["name"].as_str().unwrap_or_default();
                let result = api.delete("webhooks", &resource.object(None, name), &json!({})).await;
                result.with_context(|| format!("deleting {kind} {name}"))?;
                deleted.push(format!("{kind} {name}"));
            }
        }
    }
    Ok(deleted)
}
