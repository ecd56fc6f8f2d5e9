//! The command lines of etcd and the Kubernetes components.

use std::path::Path;

use anyhow::Context;
use tokio::process::Command;

use super::Binaries;
use super::credentials::Credentials;
use super::loopback::Port;
use super::process::Launch;

/// Node lifecycle is left out: simulated nodes send no heartbeats, so it would taint them and evict their pods.
///
/// A Kubernetes without DRA knows the resource claim controller by name, and does not start it.
const CONTROLLERS: [&str; 19] = [
    "clusterrole-aggregation-controller",
    "cronjob-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "resourceclaim-controller",
    "resourcequota-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "ttl-after-finished-controller",
];

/// Trades memory for less collecting while the heaps of a young cluster grow.
const GOGC: &str = "400";

/// etcd 3.4 refuses to start on Arm without this variable.
const ARM: (&str, &str) = ("ETCD_UNSUPPORTED_ARCH", "arm64");

/// The argument that turns these gates on, if there are any.
pub fn feature_gates(names: &[String]) -> Option<String> {
    let settings: Vec<String> = names.iter().map(|name| format!("{name}=true")).collect();
    (!names.is_empty()).then(|| format!("--feature-gates={}", settings.join(",")))
}

pub async fn etcd(binaries: &Binaries, dir: &Path, clients: &Port, peers: &Port) -> anyhow::Result<Launch> {
    let program = binaries.etcd();
    let version = Command::new(&program).arg("--version").env(ARM.0, ARM.1).output().await;
    let version = version.with_context(|| format!("running {}", program.display()))?.stdout;
    Ok(Launch::new("etcd", program, dir)
        .flag("--data-dir", dir.join("etcd"))
        .flag("--listen-client-urls", clients.url())
        .flag("--advertise-client-urls", clients.url())
        .flag("--listen-peer-urls", peers.url())
        .flag("--initial-advertise-peer-urls", peers.url())
        .flag("--initial-cluster", format!("default={}", peers.url()))
        // The API server cannot ask etcd 3.4 for its progress, and some watches start only once it has heard.
        .flag(progress_flag(&String::from_utf8_lossy(&version)), "1s")
        .args([
            "--unsafe-no-fsync",
            // A lone member still sits out an election timeout before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--quota-backend-bytes=8589934592",
        ])
        .env("GOGC", GOGC)
        .env(ARM.0, ARM.1))
}

/// etcd 3.6 renamed this flag, and 3.7 refuses the old name. `version` is what `etcd --version` printed.
fn progress_flag(version: &str) -> &'static str {
    match ["3.4.", "3.5."].iter().any(|old| version.contains(&format!("etcd Version: {old}"))) {
        true => "--experimental-watch-progress-notify-interval",
        false => "--watch-progress-notify-interval",
    }
}

pub fn api_server(
    binaries: &Binaries,
    dir: &Path,
    credentials: &Credentials,
    port: &Port,
    etcd: &Port,
    controllers: bool,
) -> Launch {
    // Each of these plugins waits for a controller to follow up: to lift a taint, make an account, drop a finalizer.
    let disabled = match controllers {
        true => "TaintNodesByCondition",
        false => "TaintNodesByCondition,ServiceAccount,StorageObjectInUseProtection",
    };
    Launch::new("kube-apiserver", binaries.api_server(), dir)
        .flag("--etcd-servers", etcd.url())
        .flag("--secure-port", port.address().port().to_string())
        .flag("--tls-cert-file", &credentials.serving_cert)
        .flag("--tls-private-key-file", &credentials.serving_key)
        .flag("--token-auth-file", &credentials.tokens)
        .flag("--service-account-key-file", &credentials.verifying_key)
        .flag("--service-account-signing-key-file", &credentials.signing_key)
        .flag("--disable-admission-plugins", disabled)
        .args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--allow-privileged",
        ])
        .env("GOGC", GOGC)
}

pub fn controller_manager(binaries: &Binaries, dir: &Path, kubeconfig: &Path) -> Launch {
    Launch::new("kube-controller-manager", binaries.controller_manager(), dir)
        .flag("--kubeconfig", kubeconfig)
        .flag("--controllers", CONTROLLERS.join(","))
        // It creates this folder, which by default is under /usr.
        .flag("--flex-volume-plugin-dir", dir.join("volume-plugins"))
        .args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=5000", "--kube-api-burst=5000"])
        .env("GOGC", GOGC)
}

pub fn scheduler(name: &str, program: &Path, dir: &Path, config: &Path) -> Launch {
    Launch::new(name, program, dir).flag("--config", config).args(["--secure-port=0"]).env("GOGC", GOGC)
}
