//! Finding and reaching a cluster as kubectl does: contexts, proxies and OIDC.

mod contexts;
mod oidc;
mod proxies;

use std::path::{Path, PathBuf};
use std::process::Output;

use crate::harness::*;

/// A control plane and nothing else.
async fn start() -> World {
    World::setup().without_controllers().without_kubelet().without_muster().without_scheduler().start().await
}

fn read(kubeconfig: &Path) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(kubeconfig).unwrap()).unwrap()
}

/// An edited copy of `original`, in the world's folder.
fn edited(world: &World, original: &Path, edit: impl FnOnce(&mut Value)) -> PathBuf {
    let (mut config, path) = (read(original), world.cluster.dir().join(world.cluster.unique("kubeconfig")));
    edit(&mut config);
    std::fs::write(&path, config.to_string()).unwrap();
    path
}

/// Runs `muster snapshot` with no environment but `variables` and `KUBECONFIG`.
async fn snapshot(kubeconfig: &Path, variables: &[(&str, &str)], args: &[&str]) -> Output {
    let mut command = tokio::process::Command::new(MUSTER);
    command.arg("snapshot").args(args).env_clear().env("KUBECONFIG", kubeconfig).envs(variables.iter().copied());
    command.kill_on_drop(true).output().await.unwrap()
}

#[track_caller]
fn succeeds(output: Output) {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// Returns the complaint.
#[track_caller]
fn fails(output: Output, words: &str) -> String {
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && complaint.contains(words), "{complaint}");
    complaint
}
