//! Installs the programs from conda-forge, with whichever conda-family tool the user has.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::is_executable;
use crate::sandbox::process::{Launch, Scratch};

const CHANNEL: &str = "conda-forge";

pub struct Tool {
    pub name: &'static str,
    program: PathBuf,
}

/// The tools on a search path, quickest first.
pub fn tools_on(path: &OsStr) -> Vec<Tool> {
    let find = |name| {
        let program = std::env::split_paths(path).map(|dir| dir.join(name)).find(|file| is_executable(file))?;
        Some(Tool { name, program })
    };
    ["micromamba", "mamba", "conda", "pixi"].into_iter().filter_map(find).collect()
}

impl Tool {
    /// Leaves the programs in `home/bin`.
    pub async fn install(&self, version: &str, home: &Path) -> anyhow::Result<()> {
        let packages =
            [format!("kubernetes-server=={version}"), format!("kubernetes-client=={version}"), "etcd".into()];
        self.add(&packages, home).await
    }

    /// Makes an environment at `home` with these packages.
    pub async fn add(&self, packages: &[String], home: &Path) -> anyhow::Result<()> {
        let packages: Vec<OsString> = packages.iter().map(OsString::from).collect();
        let words = |words: &[&str]| words.iter().map(OsString::from).collect::<Vec<_>>();
        if self.name == "pixi" {
            self.run([words(&["init", "--channel", CHANNEL]), vec![home.into()]].concat()).await?;
            let manifest = home.join("pixi.toml").into();
            self.run([words(&["add", "--manifest-path"]), vec![manifest], packages].concat()).await?;
            Ok(std::os::unix::fs::symlink(".pixi/envs/default/bin", home.join("bin"))?)
        } else {
            let create =
                words(&["create", "--yes", "--quiet", "--override-channels", "--channel", CHANNEL, "--prefix"]);
            self.run([create, vec![home.into()], packages].concat()).await
        }
    }

    async fn run(&self, args: Vec<OsString>) -> anyhow::Result<()> {
        let logs = Scratch::new()?;
        let mut process = Launch::new(self.name, &self.program, logs.path()).args(args).start()?;
        let status = process.exit().await?;
        ensure!(status.success(), "{status}: {}", process.log_tail(5).trim().replace('\n', "\n    "));
        Ok(())
    }
}
