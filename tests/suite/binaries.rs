//! Finding and installing the cluster's programs, against a local release server and stand-in tools.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use flate2::{Compression, write::GzEncoder};
use http::{StatusCode, Uri};
use muster::sandbox::binaries::{Binaries, Choice, ETCD_VERSION, Releases, Sources};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::harness::MUSTER;

const SCHEDULER: &str = "/kubernetes/v1.2.3/bin/linux/arm64/kube-scheduler";

#[derive(Default)]
struct Site {
    files: HashMap<String, Vec<u8>>,
    requests: usize,
}

/// An empty cache, an empty PATH, and a server that publishes Kubernetes 1.2.3.
struct Machine {
    root: TempDir,
    site: Arc<Mutex<Site>>,
    releases: Releases,
}

impl Machine {
    async fn new() -> Self {
        let site = Arc::new(Mutex::new(Site { files: published(), requests: 0 }));
        let served = site.clone();
        let app = axum::Router::new().fallback(async move |uri: Uri| {
            let mut site = served.lock().unwrap();
            site.requests += 1;
            site.files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND)
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        let (kubernetes_url, etcd_url) = (format!("{url}/kubernetes"), format!("{url}/etcd"));
        let releases = Releases { kubernetes_url, etcd_url, os: "linux", arch: "aarch64" };
        Self { root: tempfile::tempdir().unwrap(), site, releases }
    }

    async fn find(&self, version: &str) -> Result<Binaries, String> {
        let cache_dir = Some(self.root.path().join("cache"));
        let choice = Choice { kubernetes_version: version.into(), kubernetes_bin_dir: None, cache_dir };
        let sources = Sources { path: self.root.path().into(), releases: self.releases.clone() };
        Binaries::find_in(choice, sources).await.map_err(|error| format!("{error:#}"))
    }

    /// A child writes the file: had we, a concurrent fork could hold it open, and it could not be executed.
    fn add_tool(&self, name: &str, script: &str) {
        let mut write = Command::new("/bin/sh");
        write.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod +x "$0""#]);
        assert!(write.arg(self.root.path().join(name)).arg(script).status().unwrap().success());
    }

    fn requests(&self) -> usize {
        self.site.lock().unwrap().requests
    }

    fn home(&self) -> PathBuf {
        self.root.path().join("cache/kubernetes-1.2.3")
    }
}

/// Each program's content is its name.
fn published() -> HashMap<String, Vec<u8>> {
    let mut files = HashMap::new();
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        let path = format!("/kubernetes/v1.2.3/bin/linux/arm64/{name}");
        files.insert(format!("{path}.sha256"), hex::encode(Sha256::digest(name)).into());
        files.insert(path, name.into());
    }
    let folder = format!("etcd-{ETCD_VERSION}-linux-arm64");
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for name in ["etcdctl", "etcd"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(name.len() as u64);
        archive.append_data(&mut header, format!("{folder}/{name}"), name.as_bytes()).unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let sums = format!("0000  another.zip\n{}  {folder}.tar.gz\n", hex::encode(Sha256::digest(&archive)));
    files.insert(format!("/etcd/{ETCD_VERSION}/SHA256SUMS"), sums.into());
    files.insert(format!("/etcd/{ETCD_VERSION}/{folder}.tar.gz"), archive);
    files
}

#[tokio::test]
async fn releases_are_downloaded_once_however_many_ask() {
    let machine = Machine::new().await;
    let (first, second) = tokio::join!(machine.find("1.2.3"), machine.find("1.2.3"));
    assert_eq!(fs::read_to_string(first.unwrap().scheduler()).unwrap(), "kube-scheduler");
    assert_eq!(fs::read_to_string(second.unwrap().etcd()).unwrap(), "etcd");
    machine.find("1.2.3").await.unwrap();
    assert_eq!(machine.requests(), published().len());
}

#[tokio::test]
async fn a_download_that_fails_its_checksum_leaves_nothing_and_can_be_tried_again() {
    let etcd = format!("/etcd/{ETCD_VERSION}/etcd-{ETCD_VERSION}-linux-arm64.tar.gz");
    for path in [SCHEDULER, &etcd] {
        let machine = Machine::new().await;
        machine.site.lock().unwrap().files.insert(path.into(), "damaged".into());
        let error = machine.find("1.2.3").await.unwrap_err();
        assert!(error.contains(&format!("{path} has SHA-256")), "{error}");
        assert!(!machine.home().exists());

        machine.site.lock().unwrap().files = published();
        machine.find("1.2.3").await.unwrap();
    }
}

#[tokio::test]
async fn an_interrupted_install_is_done_again() {
    let machine = Machine::new().await;
    let scheduler = machine.find("1.2.3").await.unwrap().scheduler();
    fs::write(&scheduler, "kube-sch").unwrap();
    fs::remove_file(machine.home().join(".complete")).unwrap();
    machine.find("1.2.3").await.unwrap();
    assert_eq!(fs::read_to_string(scheduler).unwrap(), "kube-scheduler");
}

#[tokio::test]
async fn the_first_conda_tool_that_works_is_preferred_to_a_download() {
    let machine = Machine::new().await;
    machine.add_tool("micromamba", "exit 1");
    machine.add_tool(
        "conda",
        r#"asked="$*"; while [ "$1" != --prefix ]; do shift; done; mkdir -p "$2/bin"; cd "$2/bin"
        for name in etcd kube-apiserver kube-controller-manager kube-scheduler kubectl; do
            echo "$asked" > $name; chmod +x $name
        done"#,
    );
    let asked = fs::read_to_string(machine.find("1.2.3").await.unwrap().etcd()).unwrap();
    assert!(asked.contains("--channel conda-forge") && asked.contains("kubernetes-server==1.2.3"), "{asked}");
    assert_eq!(machine.requests(), 0);
}

#[tokio::test]
async fn when_every_source_fails_the_error_says_how_each_did() {
    let mut machine = Machine::new().await;
    machine.add_tool("pixi", "echo no such package >&2; exit 1");
    let error = machine.find("9.9.9").await.unwrap_err();
    for part in ["--kubernetes-bin-dir", "pixi: exit status: 1: no such package", "v9.9.9", "404"] {
        assert!(error.contains(part), "{error}");
    }
    machine.releases.os = "macos";
    assert!(machine.find("1.2.3").await.unwrap_err().contains("this is macos"));
}

#[tokio::test]
async fn each_etcd_gets_the_progress_flag_by_the_name_that_it_knows() {
    let machine = Machine::new().await;
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        machine.add_tool(name, "");
    }
    for (version, prefix) in [("3.4.16", "experimental-"), ("3.5.21", "experimental-"), ("3.6.4", ""), ("3.7.0", "")] {
        machine.add_tool("etcd", &format!(r#"[ "$1" = --version ] && echo etcd Version: {version} || echo "$@""#));
        let mut demo = Command::new(MUSTER);
        let error = demo.args(["demo", "--kubernetes-bin-dir"]).arg(machine.root.path()).output().unwrap().stderr;
        let error = String::from_utf8(error).unwrap();
        let flags: Vec<&str> = error.split_whitespace().filter(|word| word.contains("progress")).collect();
        assert_eq!(flags, [format!("--{prefix}watch-progress-notify-interval")], "{version}: {error}");
    }
}

#[tokio::test]
async fn a_named_folder_is_used_as_it_is_or_refused_with_what_it_lacks() {
    let machine = Machine::new().await;
    let demo = |flag: &str, value: &str| {
        let output = Command::new(MUSTER).args(["demo", flag, value]).output().unwrap();
        assert!(!output.status.success());
        String::from_utf8(output.stderr).unwrap()
    };
    let folder = machine.root.path().to_str().unwrap();
    for name in ["etcd", "kube-apiserver", "kube-controller-manager"] {
        machine.add_tool(name, "echo out of order; exit 3");
    }
    let error = demo("--kubernetes-bin-dir", folder);
    assert_eq!(error, format!("error: {folder} has no executable kube-scheduler, kubectl\n"));

    machine.add_tool("kube-scheduler", "");
    machine.add_tool("kubectl", "");
    let error = demo("--kubernetes-bin-dir", folder);
    assert!(error.contains("etcd ended (exit status: 3)") && error.contains("out of order"), "{error}");

    assert!(demo("--kubernetes-version", "1.34").contains("give a full version"));
}
