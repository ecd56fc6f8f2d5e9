//! `muster serve` as a child process of a local cluster.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;

use super::Cluster;
use super::loopback::{self, Port};
use super::process::{Launch, Process};
use crate::api::names::MUSTER;

pub struct Muster {
    pub process: Process,
    executable: PathBuf,
    extender: Port,
    operations: Port,
}

impl Muster {
    /// Starts `executable serve` with `args` after its own, and waits until it is ready.
    pub async fn start(
        cluster: &Cluster,
        executable: &Path,
        kubeconfig: &Path,
        args: &[String],
    ) -> anyhow::Result<Self> {
        let mut muster = Self::spawn(cluster, executable, kubeconfig, args)?;
        muster.ready().await?;
        Ok(muster)
    }

    /// The same without waiting.
    pub fn spawn(cluster: &Cluster, executable: &Path, kubeconfig: &Path, args: &[String]) -> anyhow::Result<Self> {
        let (extender, operations) = (Port::claim()?, Port::claim()?);
        let process = Launch::new(&cluster.unique(MUSTER), executable, cluster.dir())
            .args(["serve"])
            .flag("--kubeconfig", kubeconfig)
            .flag("--listen", extender.address().to_string())
            .flag("--metrics-listen", operations.address().to_string())
            .args(args)
            .env("NO_COLOR", "1")
            // A proxy from the environment cannot reach our loopback.
            .env("HTTPS_PROXY", "")
            .env("https_proxy", "")
            .start()?;
        Ok(Self { process, executable: executable.to_owned(), extender, operations })
    }

    pub async fn ready(&mut self) -> anyhow::Result<()> {
        let url = format!("{}/readyz", self.operations_url());
        self.process.wait_until(|_| loopback::answers_ok(&url)).await
    }

    /// Kills Muster if it runs, starts it on the same ports and waits until it is ready.
    pub async fn restart(&mut self) -> anyhow::Result<()> {
        self.process.restart()?;
        self.ready().await
    }

    /// What `muster scheduler-config` prints for this instance, less what only suits a pod in a cluster.
    pub async fn scheduler_config(&self) -> anyhow::Result<Value> {
        let mut command = tokio::process::Command::new(&self.executable);
        let output = command.args(["scheduler-config", "--extender-url", &self.extender_url()]).output().await?;
        ensure!(output.status.success(), "muster scheduler-config: {}", String::from_utf8_lossy(&output.stderr));
        let mut config: Value = serde_saphyr::from_slice(&output.stdout).context("reading muster scheduler-config")?;
        // A restarted scheduler would otherwise sit out its own lease.
        config["leaderElection"]["leaderElect"] = false.into();
        Ok(config)
    }

    pub fn extender_url(&self) -> String {
        self.extender.url()
    }

    /// Where `/metrics`, `/healthz` and `/readyz` are.
    pub fn operations_url(&self) -> String {
        self.operations.url()
    }
}
