//! Downloads the programs from the Kubernetes and etcd projects, and checks them against their published SHA-256.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use super::KUBERNETES_PROGRAMS;

pub const ETCD_VERSION: &str = "v3.5.21";

const HELM_RELEASE: &str = "https://get.helm.sh/helm-v4.2.0";

/// Where releases are published, and the platform to fetch them for.
#[derive(Clone)]
pub struct Releases {
    pub kubernetes_url: String,
    pub etcd_url: String,
    /// As Rust names them: `linux` and `x86_64`, for instance.
    pub os: &'static str,
    pub arch: &'static str,
}

impl Releases {
    pub fn official() -> Self {
        Self {
            kubernetes_url: "https://dl.k8s.io/release".to_owned(),
            etcd_url: "https://github.com/etcd-io/etcd/releases/download".to_owned(),
            os: std::env::consts::OS,
            arch: std::env::consts::ARCH,
        }
    }

    pub(super) async fn download(self, version: &str, bin: &Path) -> anyhow::Result<()> {
        let (version, bin) = (version.to_owned(), bin.to_owned());
        let (sender, outcome) = tokio::sync::oneshot::channel();
        // Not `spawn_blocking`: the runtime waits for those at exit, so Ctrl-C would have to sit out the download.
        std::thread::spawn(move || sender.send(self.download_all(&version, &bin)));
        outcome.await?
    }

    pub(super) async fn download_helm(self, to: &Path) -> anyhow::Result<()> {
        let (url, to) = (format!("{HELM_RELEASE}-linux-{}.tar.gz", self.go_arch()?), to.to_owned());
        let download = move || {
            let (agent, archive) = (agent(), tempfile::NamedTempFile::new()?);
            let sum = text(&agent, &format!("{url}.sha256sum"))?;
            fetch(&agent, &url, sum.split_whitespace().next().unwrap_or_default(), archive.path())?;
            to.parent().map(fs::create_dir_all).transpose()?;
            unpack(archive.path(), "helm", &to)
        };
        tokio::task::spawn_blocking(download).await?
    }

    fn go_arch(&self) -> anyhow::Result<&'static str> {
        match (self.os, self.arch) {
            ("linux", "x86_64") => Ok("amd64"),
            ("linux", "aarch64") => Ok("arm64"),
            (os, arch) => bail!("they are used on Linux on x86-64 and Arm64 only, and this is {os} on {arch}"),
        }
    }

    fn download_all(&self, version: &str, bin: &Path) -> anyhow::Result<()> {
        let arch = self.go_arch()?;
        let agent = agent();
        fs::create_dir_all(bin)?;

        for name in KUBERNETES_PROGRAMS {
            let url = format!("{}/v{version}/bin/linux/{arch}/{name}", self.kubernetes_url);
            let sum = text(&agent, &format!("{url}.sha256"))?;
            fetch(&agent, &url, sum.split_whitespace().next().unwrap_or_default(), &bin.join(name))?;
            fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755))?;
        }

        let release = format!("{}/{ETCD_VERSION}", self.etcd_url);
        let name = format!("etcd-{ETCD_VERSION}-linux-{arch}.tar.gz");
        let sums = text(&agent, &format!("{release}/SHA256SUMS"))?;
        let sum = sums.lines().find(|line| line.ends_with(&name)).and_then(|line| line.split_whitespace().next());
        let sum = sum.with_context(|| format!("{release}/SHA256SUMS does not list {name}"))?;
        let archive = bin.join(&name);
        fetch(&agent, &format!("{release}/{name}"), sum, &archive)?;
        unpack(&archive, "etcd", &bin.join("etcd")).with_context(|| format!("unpacking {name}"))?;
        Ok(fs::remove_file(archive)?)
    }
}

fn agent() -> Agent {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube links")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(Arc::new(provider));
    Agent::config_builder()
        .tls_config(tls.build())
        .timeout_connect(Some(Duration::from_secs(15)))
        .timeout_recv_response(Some(Duration::from_secs(60)))
        .timeout_recv_body(Some(Duration::from_secs(30 * 60)))
        .build()
        .into()
}

fn text(agent: &Agent, url: &str) -> anyhow::Result<String> {
    let text = agent.get(url).call().and_then(|response| response.into_body().read_to_string());
    text.with_context(|| format!("getting {url}"))
}

fn fetch(agent: &Agent, url: &str, expected: &str, to: &Path) -> anyhow::Result<()> {
    let body = agent.get(url).call().with_context(|| format!("getting {url}"))?.into_body();
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(ProgressStyle::with_template("{msg:32} {bar:24} {bytes}/{total_bytes} {bytes_per_sec}")?);
    bar.set_message(url.rsplit('/').next().unwrap_or(url).to_owned());

    let mut body = bar.wrap_read(body.into_reader());
    let (mut file, mut hash, mut buffer) = (File::create(to)?, Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = body.read(&mut buffer).with_context(|| format!("reading {url}"))? {
        hash.update(&buffer[..count]);
        file.write_all(&buffer[..count]).with_context(|| format!("writing {}", to.display()))?;
    }
    bar.finish();
    let actual = hex::encode(hash.finalize());
    ensure!(actual.eq_ignore_ascii_case(expected), "{url} has SHA-256 {actual}, but {expected} was published");
    Ok(())
}

/// Copies the one file out, so no path in the archive decides where anything is written.
fn unpack(archive: &Path, name: &str, to: &Path) -> anyhow::Result<()> {
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(archive)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            std::io::copy(&mut entry, &mut File::create(to)?)?;
            return Ok(fs::set_permissions(to, fs::Permissions::from_mode(0o755))?);
        }
    }
    bail!("it holds no file named {name}")
}
