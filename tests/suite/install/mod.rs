//! The chart, the bundle, attaching to a cluster's own scheduler, and `muster doctor`.

mod attached;
mod chart;
mod doctor;
mod flow_schema;
mod pod;
mod rendering;

use std::path::Path;
use std::process::Output;

use muster::sandbox::binaries::{self, Choice};

use crate::harness::*;

const MANIFESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests");
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart");
pub const NAMESPACE: &str = "muster-system";

/// Runs Helm with no settings or cluster but those given.
pub async fn try_helm(kubeconfig: Option<&Path>, args: &[&str]) -> Output {
    let home = tempfile::tempdir().unwrap();
    let mut command = tokio::process::Command::new(binaries::helm(&Choice::from_env().unwrap()).await.unwrap());
    command.args(args).args(["--namespace", NAMESPACE]).kill_on_drop(true);
    command.envs(["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|name| (name, home.path())));
    command.env("KUBECONFIG", kubeconfig.unwrap_or(&home.path().join("none"))).env("NO_PROXY", "127.0.0.1");
    command.output().await.unwrap()
}

pub async fn helm(world: &World, args: &[&str]) -> String {
    printed(try_helm(Some(world.cluster.kubeconfig()), args).await)
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn complaint(output: Output) -> String {
    assert!(!output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8(output.stderr).unwrap()
}

async fn muster(args: &[&str]) -> Output {
    tokio::process::Command::new(MUSTER).args(args).env("KUBECONFIG", "/dev/null").output().await.unwrap()
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

fn strings(list: &Value) -> Vec<String> {
    serde_json::from_value(list.clone()).unwrap()
}

/// What `muster doctor` found.
pub struct Diagnosis(Vec<Value>);

pub async fn diagnose(world: &World, args: &[&str]) -> Diagnosis {
    let output = world.run_muster(&[&["doctor", "-o", "json"], args].concat()).await;
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let findings = report["findings"].as_array().unwrap().clone();
    assert_eq!(output.status.success(), findings.iter().all(|finding| finding["status"] != "error"));
    Diagnosis(findings)
}

impl Diagnosis {
    /// Some finding of this check has this status, and these words in its message or its repair.
    #[track_caller]
    pub fn has(&self, check: &str, status: &str, words: &str) {
        let is_it = |it: &Value| it["check"] == check && it["status"] == status && it.to_string().contains(words);
        assert!(self.0.iter().any(is_it), "no {status} of {check} with {words:?} in {:#}", json!(self.0));
    }

    #[track_caller]
    pub fn is_clean(&self) {
        assert!(self.0.iter().all(|finding| finding["status"] == "ok"), "{:#}", json!(self.0));
        self.has("scheduler", "ok", "calls Muster");
    }
}
