//! `muster doctor`: looks at an install from outside, and says how to fix what is wrong.
//!
//! The only thing that it stores in the cluster is one short-lived pod, which cannot run.

mod autoscalers;
mod crds;
mod forms;
mod installation;
mod members;
mod permissions;
mod pods;
mod probe;
pub mod scheduler_config;
mod webhooks;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::Serialize;
use serde_json::Value;

use crate::api::duration;
use crate::api::names::MUSTER;
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Api, ApiError, Connection};
use installation::Installation;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[command(flatten)]
    connection: Connection,
    /// Muster's namespace [default: where its Deployment or its Lease is, else the current one]
    #[arg(long, short, value_name = "NAME", value_parser = name)]
    namespace: Option<String>,
    /// The user that Muster runs as [default: its Deployment's service account, else whoever runs this]
    #[arg(long, value_name = "NAME")]
    muster_user: Option<String>,
    /// The KubeSchedulerConfiguration to check [default: the one in the chart's ConfigMap]
    #[arg(long, value_name = "FILE")]
    scheduler_config: Option<PathBuf>,
    /// The scheduler that should call Muster [default: the first profile of that configuration, else muster]
    #[arg(long, value_name = "NAME", value_parser = name)]
    scheduler_name: Option<String>,
    /// What `muster serve` was given as --lease-name
    #[arg(long, default_value = MUSTER, value_name = "NAME", value_parser = name)]
    lease_name: String,
    /// What `muster serve` was given as --webhook-name
    #[arg(long, default_value = WEBHOOKS, value_name = "NAME", value_parser = name)]
    webhook_name: String,
    /// What `muster serve` was given as --provisioning-class [default: as in its Deployment]
    #[arg(long, value_name = "NAME", value_parser = name)]
    provisioning_class: Option<String>,
    /// How long to wait for kube-scheduler to try the probe pod
    #[arg(long, default_value = "20s", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
    /// Create no probe pod, and so leave out the check that kube-scheduler calls Muster
    #[arg(long)]
    no_probe: bool,
}

const WEBHOOKS: &str = "muster-webhooks";
/// How many names of a long list a finding gives.
const NAMES_SHOWN: usize = 5;

fn name(text: &str) -> Result<String, &'static str> {
    is_object_name(text).then(|| text.to_owned()).ok_or("a name has only lower case, digits, - and .")
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// It works, but not as well as it could, or it could not be checked.
    Warning,
    /// A promise does not hold.
    Error,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Finding {
    fn ok(message: impl Into<String>) -> Self {
        Self { check: "", status: Status::Ok, message: message.into(), fix: None }
    }

    fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Warning, fix: Some(fix.into()), ..Self::ok(message) }
    }

    fn error(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Status::Error, ..Self::warning(message, fix) }
    }
}

type Findings = anyhow::Result<Vec<Finding>>;

pub async fn examine(options: &Options) -> Findings {
    let config = options.connection.config().await?;
    let url = config.cluster_url.clone();
    let api = Api::new(config)?;
    let version = api.get_json(CALL, "/version").await.map_err(|error| {
        anyhow!("cannot reach the API server at {url}: {error}; check --kubeconfig and that the cluster is up")
    })?;
    let found = Installation::find(&api, options).await?;
    let checks = [
        ("crds", crds::check(&api).await),
        ("rbac", permissions::check(&api, options, &found).await),
        ("pods", pods::check(&api, &found).await),
        ("leader", found.check_leader(&api, options).await),
        ("version", Ok(found.check_version(&version.unwrap_or_default()))),
        ("webhooks", webhooks::check(&api, options, &found).await),
        ("autoscalers", autoscalers::check(&api, options, &found).await),
        ("scheduler-config", Ok(found.check_config())),
        ("scheduler", if options.no_probe { Ok(Vec::new()) } else { probe::check(&api, options, &found).await }),
        ("forms", forms::check(&api, &found.pod).await),
        ("members", members::check(&api, &found.scheduler_name).await),
    ];
    let unchecked = |error: anyhow::Error| {
        vec![Finding::warning(format!("not checked: {error:#}"), "run `muster doctor` as a cluster administrator")]
    };
    let named = checks.into_iter().flat_map(|(check, findings)| {
        findings.unwrap_or_else(unchecked).into_iter().map(move |finding| Finding { check, ..finding })
    });
    Ok(named.collect())
}

/// The label of every request.
const CALL: &str = "doctor";

/// Retries a request that changes nothing, because `doctor` is often run on a cluster that is struggling.
async fn with_retries<T, F: Future<Output = Result<T, ApiError>>>(request: impl Fn() -> F) -> Result<T, ApiError> {
    for _ in 0..2 {
        match request().await {
            Err(error) if error.is_transient() => tokio::time::sleep(Duration::from_millis(500)).await,
            answer => return answer,
        }
    }
    request().await
}

/// The object at `path`, or `null`.
async fn read(api: &Api, path: &str) -> anyhow::Result<Value> {
    Ok(with_retries(|| api.get_json(CALL, path)).await?.unwrap_or_default())
}

async fn create(api: &Api, path: &str, object: &Value) -> anyhow::Result<Value> {
    serde_json::from_slice(&api.post(CALL, path, object).await?).context("reading the API server's answer")
}
