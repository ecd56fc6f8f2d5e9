//! Finding Muster in a cluster, and the checks that need little more than that.

use anyhow::{Context, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use serde_json::Value;

use super::{Finding, Findings, Options, read, scheduler_config};
use crate::api::names::MUSTER;
use crate::api::owners::DEPLOYMENT;
use crate::files;
use crate::json::{items, text};
use crate::k8s::{Api, Resource, conditions, name_selector};

pub struct Installation {
    pub namespace: String,
    /// The pod spec of the chart's Deployment, or `null`.
    pub pod: Value,
    /// Why that Deployment cannot create its pods, if it cannot.
    pub refusal: Option<String>,
    pub scheduler_name: String,
    config: Option<Value>,
}

impl Installation {
    /// What may not be read counts as absent, and the check that needs it says so.
    pub async fn find(api: &Api, options: &Options) -> anyhow::Result<Self> {
        let first = async |resource: Resource, name: &str| {
            let collection = resource.collection(options.namespace.as_deref());
            let list = read(api, &format!("{collection}?{}", name_selector(name))).await;
            list.unwrap_or_default()["items"][0].clone()
        };
        let deployment = first(DEPLOYMENT, MUSTER).await;
        let lease = first(Resource::LEASE, &options.lease_name).await;
        let seen = [&deployment, &lease].into_iter().find_map(|object| object["metadata"]["namespace"].as_str());
        let namespace = options.namespace.as_deref().or(seen).unwrap_or(api.client().default_namespace()).to_owned();

        let config = match &options.scheduler_config {
            Some(file) => Some(from_file(file).with_context(|| format!("--scheduler-config {}", file.display()))?),
            None => {
                let map = read(api, &Resource::CONFIG_MAP.object(Some(&namespace), "muster-kube-scheduler")).await;
                map.unwrap_or_default()["data"]["config.yaml"].as_str().and_then(|it| serde_saphyr::from_str(it).ok())
            }
        };
        let profile =
            config.as_ref().map(|it| it["profiles"][0]["schedulerName"].as_str().unwrap_or("default-scheduler"));
        let scheduler_name = options.scheduler_name.as_deref().or(profile).unwrap_or(MUSTER).to_owned();
        let refusal = conditions::find(&deployment["status"], "ReplicaFailure")["message"].as_str().map(str::to_owned);
        Ok(Self { namespace, pod: deployment["spec"]["template"]["spec"].clone(), refusal, scheduler_name, config })
    }

    fn container(&self, name: &str) -> &Value {
        let mut containers = items(&self.pod["initContainers"]).iter().chain(items(&self.pod["containers"]));
        containers.find(|container| container["name"] == name).unwrap_or(&Value::Null)
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        items(&self.container(MUSTER)["args"]).iter().any(|arg| text(arg).split('=').next() == Some(flag))
    }

    pub fn flag_value(&self, flag: &str) -> Option<&str> {
        let mut args = items(&self.container(MUSTER)["args"]).iter().map(text);
        let found = args.find(|arg| arg.split('=').next() == Some(flag))?;
        found.split_once('=').map(|(_, value)| value).or_else(|| args.next())
    }

    pub fn logs(&self, container: &str) -> String {
        match self.pod.is_null() {
            true => format!("read {container}'s log"),
            false => {
                format!("run `kubectl -n {} logs -l app.kubernetes.io/name=muster -c {container}`", self.namespace)
            }
        }
    }

    pub async fn check_leader(&self, api: &Api, options: &Options) -> Findings {
        let (namespace, name) = (&self.namespace, &options.lease_name);
        let lease = read(api, &Resource::LEASE.object(Some(namespace), name)).await?;
        let holder = text(&lease["spec"]["holderIdentity"]);
        let renewed = text(&lease["spec"]["renewTime"]).parse::<DateTime<Utc>>().unwrap_or_default();
        let duration = TimeDelta::try_seconds(lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(0));
        let fix = format!("start Muster, or {}", self.logs(MUSTER));
        Ok(vec![match Utc::now() - renewed {
            _ if holder.is_empty() => Finding::error(format!("nobody holds the Lease {namespace}/{name}"), fix),
            age if Some(age) > duration => {
                Finding::error(format!("{holder} last renewed the Lease {} s ago", age.num_seconds()), fix)
            }
            _ => Finding::ok(format!("{holder} leads")),
        }])
    }

    /// Kubernetes supports a kube-scheduler of the API server's minor version, or of the one before.
    pub fn check_version(&self, server: &Value) -> Vec<Finding> {
        let server = text(&server["gitVersion"]);
        let image = text(&self.container("kube-scheduler")["image"]);
        let tag = image.split('@').next().and_then(|name| name.rsplit(':').next()).unwrap_or_default();
        let minor = |version: &str| version.strip_prefix("v1.")?.split('.').next()?.parse::<i64>().ok();
        let Some((cluster, scheduler)) = minor(server).zip(minor(tag)) else { return Vec::new() };
        let message = format!("kube-scheduler is {tag} and the cluster is {server}");
        vec![match cluster - scheduler {
            0 | 1 => Finding::ok(message),
            _ => Finding::error(message, "run `helm upgrade`, or give the kube-scheduler image the cluster's version"),
        }]
    }

    pub fn check_config(&self) -> Vec<Finding> {
        match &self.config {
            Some(config) => scheduler_config::check(config),
            None => vec![Finding::warning(
                "not checked: no KubeSchedulerConfiguration was found",
                "name the file with --scheduler-config",
            )],
        }
    }
}

fn from_file(file: &std::path::Path) -> anyhow::Result<Value> {
    let config: Value = serde_saphyr::from_str(&files::text(file)?)?;
    ensure!(config["kind"] == "KubeSchedulerConfiguration", "it is not a KubeSchedulerConfiguration");
    Ok(config)
}
