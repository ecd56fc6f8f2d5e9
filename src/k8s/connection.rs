//! The flags that choose a cluster, and the configuration that they lead to.

use std::path::Path;

use anyhow::Context;
use kube::config::{KubeConfigOptions, Kubeconfig};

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
    pub async fn config(&self) -> anyhow::Result<kube::Config> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let file = |path: &Path| format!("cannot use the kubeconfig {}", path.display());
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let kubeconfig = Kubeconfig::read_from(path).map_err(flatten).with_context(|| file(path))?;
                kube::Config::from_custom_kubeconfig(kubeconfig, &options)
                    .await
                    .map_err(flatten)
                    .with_context(|| file(path))
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await.map_err(flatten),
            (None, None) => kube::Config::infer().await.map_err(|_| {
                anyhow::anyhow!("no cluster found: pass --kubeconfig, set KUBECONFIG, or try `muster sandbox`")
            }),
        }
    }
}

/// kube's errors repeat their causes in their own text, which may run over several lines.
pub(super) fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}
