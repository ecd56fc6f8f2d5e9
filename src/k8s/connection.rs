//! The flags that choose a cluster, and the configuration that they lead to.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::kubeconfig::Kubeconfigs;
use super::oidc::Login;
use super::{proxy, transport};

/// Finds the cluster as kubectl does.
#[derive(clap::Args, Clone, Default)]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, then the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<std::path::PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl Connection {
    pub async fn config(&self) -> anyhow::Result<ClientConfig> {
        let files = Kubeconfigs::find(self.kubeconfig.as_deref())?;
        let unusable = || format!("cannot use the kubeconfig {}", files.names());
        let merged = files.merged().with_context(unusable)?;
        let context = self.context.clone().or(merged.current_context.clone()).filter(|name| !name.is_empty());
        if context.is_none() && self.kubeconfig.is_none() {
            match kube::Config::incluster() {
                Ok(mut config) => {
                    config.proxy_url = proxy::from_environment(&config.cluster_url)?;
                    return Ok(ClientConfig { config, login: None });
                }
                Err(_) if merged.contexts.is_empty() => {
                    bail!("no cluster found: pass --kubeconfig, set KUBECONFIG, or try `muster sandbox`")
                }
                Err(_) => {}
            }
        }
        if self.context.is_some() && files.names().is_empty() {
            bail!("no kubeconfig found for --context: pass --kubeconfig or set KUBECONFIG");
        }
        let mut found = self.load(&files, merged, context).await.with_context(unusable)?;
        // A cluster's `proxy-url` counts whatever the environment says.
        if found.proxy_url.is_none() {
            found.config.proxy_url = proxy::from_environment(&found.cluster_url)?;
        }
        Ok(found)
    }

    async fn load(
        &self,
        files: &Kubeconfigs,
        merged: Kubeconfig,
        name: Option<String>,
    ) -> anyhow::Result<ClientConfig> {
        let known: Vec<&str> = merged.contexts.iter().map(|context| context.name.as_str()).collect();
        let advice = match known.is_empty() {
            true => "it has no contexts".to_owned(),
            false => format!("choose one of {} with --context or `kubectl config use-context`", known.join(", ")),
        };
        let name = name.ok_or_else(|| anyhow!("no current context is set; {advice}"))?;
        let which = if self.context.is_some() { "context" } else { "current context" };
        let context = merged.contexts.iter().find(|it| it.name == name).and_then(|it| it.context.clone());
        let context = context.ok_or_else(|| anyhow!("the {which} {name:?} does not exist; {advice}"))?;
        let cluster = merged.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
        let cluster = cluster.ok_or_else(|| {
            anyhow!("the {which} {name:?} names the cluster {:?}, which does not exist", context.cluster)
        })?;
        let proxy_url = cluster.proxy_url.as_deref().filter(|url| !url.is_empty());
        let proxy_url = proxy_url.map(proxy::parse).transpose().context("proxy-url")?;

        let options = KubeConfigOptions { context: Some(name), ..KubeConfigOptions::default() };
        let mut config = kube::Config::from_custom_kubeconfig(merged, &options).await.map_err(flatten)?;
        config.proxy_url = proxy_url;
        let oidc = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
        let entry = context.user.and_then(|user| files.user(&user));
        let login = oidc.zip(entry).map(|(provider, entry)| Arc::new(Login::new(provider.config, entry)));
        Ok(ClientConfig { config, login })
    }
}

/// All that it takes to make a client. Its clones share one OIDC login.
#[derive(Clone)]
pub struct ClientConfig {
    config: kube::Config,
    login: Option<Arc<Login>>,
}

impl ClientConfig {
    pub(super) fn into_client(self) -> anyhow::Result<kube::Client> {
        let client = transport::client(self.config)?;
        Ok(match self.login {
            Some(login) => login.authorize(client),
            None => client,
        })
    }
}

impl Deref for ClientConfig {
    type Target = kube::Config;

    fn deref(&self) -> &kube::Config {
        &self.config
    }
}

/// kube's errors repeat their causes in their own text, which may run over several lines.
pub(super) fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
