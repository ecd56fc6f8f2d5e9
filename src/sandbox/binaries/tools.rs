//! Finds the programs that only the tests use: on PATH, in the cache, or by installing them.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::bail;

use super::{COMPLETE, Choice, Releases, conda, is_executable, lock};

/// Renders and installs the chart.
pub async fn helm(choice: &Choice) -> anyhow::Result<PathBuf> {
    find(choice, "helm", "kubernetes-helm", async |program| Releases::official().download_helm(program).await).await
}

/// Serves the names of pods on real nodes.
pub async fn coredns(choice: &Choice) -> anyhow::Result<PathBuf> {
    find(choice, "coredns", "coredns", async |_| bail!("not tried; it takes micromamba, mamba, conda or pixi")).await
}

async fn find(
    choice: &Choice,
    name: &str,
    package: &str,
    download: impl AsyncFn(&Path) -> anyhow::Result<()>,
) -> anyhow::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(found) = env::split_paths(&path).map(|dir| dir.join(name)).find(|file| is_executable(file)) {
        return Ok(found);
    }
    let cache = choice.cache()?;
    let home = cache.join(name);
    let program = home.join("bin").join(name);
    let _lock = lock(&cache).await?;
    if home.join(COMPLETE).exists() && is_executable(&program) {
        return Ok(program);
    }
    let mut failures = Vec::new();
    for tool in conda::tools_on(&path).into_iter().map(Some).chain([None]) {
        if home.exists() {
            fs::remove_dir_all(&home)?;
        }
        let installed = match &tool {
            Some(tool) => tool.add(&[package.to_owned()], &home).await,
            None => download(&program).await,
        };
        match installed {
            Ok(()) => return Ok(fs::write(home.join(COMPLETE), "").map(|()| program)?),
            Err(error) => failures.push(format!("{}: {error:#}", tool.map_or("official release", |tool| tool.name))),
        }
    }
    bail!("cannot get {name}; put it on PATH\n  {}", failures.join("\n  "))
}
