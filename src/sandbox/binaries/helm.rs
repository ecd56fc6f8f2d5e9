//! Finds Helm, which renders and installs the chart in the tests: on PATH, in the cache, or by installing it.

use std::env;
use std::fs;
use std::path::PathBuf;

use anyhow::bail;

use super::{COMPLETE, Choice, Releases, conda, is_executable, lock};

pub async fn helm(choice: &Choice) -> anyhow::Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    if let Some(found) = env::split_paths(&path).map(|dir| dir.join("helm")).find(|file| is_executable(file)) {
        return Ok(found);
    }
    let cache = choice.cache()?;
    let home = cache.join("helm");
    let program = home.join("bin/helm");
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
            Some(tool) => tool.add(&["kubernetes-helm".to_owned()], &home).await,
            None => Releases::official().download_helm(&program).await,
        };
        match installed {
            Ok(()) => return Ok(fs::write(home.join(COMPLETE), "").map(|()| program)?),
            Err(error) => failures.push(format!("{}: {error:#}", tool.map_or("official release", |tool| tool.name))),
        }
    }
    bail!("cannot get Helm; put it on PATH\n  {}", failures.join("\n  "))
}
