//! Finds etcd and the Kubernetes programs, installing them on first use.
//!
//! In order: a folder that the user names, the cache, a conda-family tool on PATH, the projects' own releases.

mod conda;
mod releases;
mod tools;

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::{Args, FromArgMatches};

pub use releases::{ETCD_VERSION, Releases};
pub use tools::{coredns, helm};

const KUBERNETES_PROGRAMS: [&str; 4] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"];

/// Written last, so an interrupted install is never taken for a whole one.
const COMPLETE: &str = ".complete";

/// Which programs the user wants.
#[derive(Args, Clone, Debug)]
pub struct Choice {
    /// The Kubernetes version of the local cluster
    #[arg(long, env = "MUSTER_KUBERNETES_VERSION", value_name = "X.Y.Z", default_value = "1.34.3", value_parser = version)]
    pub kubernetes_version: String,

    /// Use etcd, kube-apiserver, kube-controller-manager, kube-scheduler and kubectl from this folder, whatever
    /// their version
    #[arg(long, env = "MUSTER_KUBERNETES_BIN_DIR", value_name = "DIR")]
    pub kubernetes_bin_dir: Option<PathBuf>,

    /// Where installed programs are kept [default: $XDG_CACHE_HOME/muster or ~/.cache/muster]
    #[arg(long, env = "MUSTER_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,
}

impl Choice {
    /// The choice that the environment makes, for programs without these flags.
    pub fn from_env() -> anyhow::Result<Self> {
        let matches = Self::augment_args(clap::Command::new("muster")).try_get_matches_from(["muster"])?;
        Ok(Self::from_arg_matches(&matches)?)
    }

    pub fn cache(&self) -> anyhow::Result<PathBuf> {
        let folder = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let default =
            || Some(folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?.join("muster"));
        let cache = self.cache_dir.clone().or_else(default).context("HOME is not set; pass --cache-dir")?;
        Ok(std::path::absolute(cache)?)
    }
}

/// Where programs can be installed from.
#[derive(Clone)]
pub struct Sources {
    /// The search path for conda-family tools.
    pub path: OsString,
    pub releases: Releases,
}

/// A folder that has every program.
#[derive(Clone, Debug)]
pub struct Binaries {
    dir: PathBuf,
}

impl Binaries {
    pub async fn find(choice: Choice) -> anyhow::Result<Self> {
        let sources = Sources { path: env::var_os("PATH").unwrap_or_default(), releases: Releases::official() };
        Self::find_in(choice, sources).await
    }

    pub async fn find_in(choice: Choice, sources: Sources) -> anyhow::Result<Self> {
        if let Some(dir) = &choice.kubernetes_bin_dir {
            return Self::in_folder(dir);
        }
        let (cache, version) = (choice.cache()?, choice.kubernetes_version);
        let home = cache.join(format!("kubernetes-{version}"));
        if let Some(found) = Self::cached(&home) {
            return Ok(found);
        }
        let _lock = lock(&cache).await.with_context(|| format!("using {}; pass --cache-dir", cache.display()))?;
        match Self::cached(&home) {
            Some(installed_meanwhile) => Ok(installed_meanwhile),
            None => Self::install(&home, &version, sources).await,
        }
    }

    async fn install(home: &Path, version: &str, sources: Sources) -> anyhow::Result<Self> {
        let tools = conda::tools_on(&sources.path);
        let mut failures = Vec::new();
        if tools.is_empty() {
            failures.push("none of micromamba, mamba, conda and pixi is on PATH".to_owned());
        }
        for tool in tools {
            eprintln!("Installing Kubernetes {version} and etcd with {} into {}", tool.name, home.display());
            match Self::fill(home, tool.install(version, home)).await {
                Ok(found) => return Ok(found),
                Err(error) => failures.push(format!("{}: {error:#}", tool.name)),
            }
        }
        eprintln!("Downloading Kubernetes {version} and etcd into {}", home.display());
        match Self::fill(home, sources.releases.download(version, &home.join("bin"))).await {
            Ok(found) => return Ok(found),
            Err(error) => failures.push(format!("official releases: {error:#}")),
        }
        bail!(
            "cannot get Kubernetes {version}; check the version, or name a folder with --kubernetes-bin-dir\n  {}",
            failures.join("\n  ")
        )
    }

    /// Runs one way of installing, from nothing, and leaves nothing if it fails.
    async fn fill(home: &Path, install: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<Self> {
        let clear = || if home.exists() { fs::remove_dir_all(home) } else { Ok(()) };
        clear()?;
        let found = install.await.and_then(|()| Self::in_folder(&home.join("bin")));
        match found {
            Ok(_) => fs::write(home.join(COMPLETE), "")?,
            Err(_) => clear()?,
        }
        found
    }

    fn cached(home: &Path) -> Option<Self> {
        home.join(COMPLETE).exists().then(|| Self::in_folder(&home.join("bin")).ok())?
    }

    fn in_folder(dir: &Path) -> anyhow::Result<Self> {
        let all = ["etcd"].into_iter().chain(KUBERNETES_PROGRAMS);
        let missing: Vec<&str> = all.filter(|name| !is_executable(&dir.join(name))).collect();
        ensure!(missing.is_empty(), "{} has no executable {}", dir.display(), missing.join(", "));
        Ok(Self { dir: std::path::absolute(dir)? })
    }

    pub fn etcd(&self) -> PathBuf {
        self.dir.join("etcd")
    }

    pub fn api_server(&self) -> PathBuf {
        self.dir.join("kube-apiserver")
    }

    pub fn controller_manager(&self) -> PathBuf {
        self.dir.join("kube-controller-manager")
    }

    pub fn scheduler(&self) -> PathBuf {
        self.dir.join("kube-scheduler")
    }

    pub fn kubectl(&self) -> PathBuf {
        self.dir.join("kubectl")
    }
}

/// One install at a time, across threads and processes. The lock goes with the file, also on a crash.
async fn lock(cache: &Path) -> std::io::Result<File> {
    fs::create_dir_all(cache)?;
    let file = File::create(cache.join(".lock"))?;
    let mut told = false;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if told => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            Err(TryLockError::WouldBlock) => {
                eprintln!("Waiting for another install into {}", cache.display());
                told = true;
            }
        }
    }
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The version becomes part of a path and a URL, so only digits and dots pass.
fn version(text: &str) -> Result<String, String> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match version.split('.').count() == 3 && version.split('.').all(is_number) {
        true => Ok(version.to_owned()),
        false => Err("give a full version, such as 1.34.3".to_owned()),
    }
}
