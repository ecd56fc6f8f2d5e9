//! Listing the other projects' objects. Muster need not be installed, and neither need they.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{KINDS, Project};
use crate::api::limits::NESTING;
use crate::files::Document;
use crate::json::{items, parse_to_depth};
use crate::k8s::{Api, ApiError, ClientConfig, Pages, Resource};

/// Each kind in its newest version that is served, and the Namespaces if the user may list them.
pub async fn read_cluster(config: ClientConfig, only: Option<Project>) -> Result<Vec<Document>> {
    let server = config.cluster_url.to_string();
    let (api, mut documents) = (Api::new(config)?, Vec::new());
    for kind in KINDS.iter().filter(|kind| only.is_none_or(|only| only == kind.project)) {
        for version in kind.versions {
            // Authorization comes before routing, so in a list a kind that does not exist would look forbidden.
            let api_version = format!("{}/{version}", kind.group);
            let served = api.get_json("discovery", &format!("/apis/{api_version}")).await;
            let served = served.with_context(|| format!("cannot use the API server at {server}"))?.unwrap_or_default();
            if items(&served["resources"]).iter().any(|it| it["name"] == kind.plural) {
                let listed = list(&api, &format!("/apis/{api_version}/{}", kind.plural), &api_version, kind.name).await;
                documents.extend(listed.with_context(|| format!("cannot list {}.{}", kind.plural, kind.group))?);
                break;
            }
        }
    }
    match list(&api, &Resource::NAMESPACE.collection(None), "v1", Resource::NAMESPACE.kind).await {
        // Whatever depends on one then says that it was not read.
        Err(error) if error.code() == Some(403) => {}
        listed => documents.extend(listed.context("cannot list namespaces")?),
    }
    Ok(documents)
}

async fn list(api: &Api, path: &str, api_version: &str, kind: &str) -> Result<Vec<Document>, ApiError> {
    let (mut pages, mut documents) = (Pages::new(api, path), Vec::new());
    while let Some(page) = pages.next_page().await? {
        for item in page {
            let mut value: Value = parse_to_depth(item.get(), NESTING.most).map_err(ApiError::unreadable)?;
            (value["apiVersion"], value["kind"]) = (api_version.into(), kind.into());
            documents.push(Document { origin: api_version.to_owned(), value });
        }
    }
    Ok(documents)
}
