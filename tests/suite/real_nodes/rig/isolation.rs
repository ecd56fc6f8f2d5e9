//! Runs a test again in a child process that has a network, process IDs and mounts of its own.

use std::env;
use std::path::PathBuf;
use std::process::Stdio;

use muster::sandbox::Binaries;
use muster::sandbox::binaries::{self, Choice};

use super::RIG;
use crate::harness::Footprint;

const INSIDE: &str = "MUSTER_TEST_IS_ISOLATED";

/// Settings of the machine that a kubelet or kube-proxy changes if it is let.
const SETTINGS: [&str; 9] = [
    "/proc/sys/vm/overcommit_memory",
    "/proc/sys/vm/panic_on_oom",
    "/proc/sys/kernel/panic",
    "/proc/sys/kernel/panic_on_oops",
    "/proc/sys/kernel/keys/root_maxkeys",
    "/proc/sys/kernel/hostname",
    "/proc/sys/net/ipv4/ip_forward",
    "/proc/sys/net/netfilter/nf_conntrack_max",
    "/sys/module/nf_conntrack/parameters/hashsize",
];

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Fails if the test does, or if it leaves a process, a file or a cgroup behind, or changes a setting.
pub async fn run_this_test_inside() {
    // SAFETY: `geteuid` touches no memory.
    let is_root = unsafe { libc::geteuid() } == 0;
    assert!(is_root, "the tests on real nodes need root; docs/contributing.md says how to run them");
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let choice = Choice::from_env().unwrap();
    let kubernetes = Binaries::find(choice.clone()).await.unwrap().kubectl().parent().unwrap().to_owned();
    assert!(kubernetes.join("kubelet").exists(), "{} has no kubelet", kubernetes.display());

    // A setting appears when its kernel module is first used.
    let settings = SETTINGS.map(|file| Some((file, std::fs::read_to_string(file).ok()?)));
    let footprint = Footprint::default();
    let mut command = footprint.command(format!("{RIG}/isolate.sh"));
    command.arg(env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
    // The script cleans up when its input closes, so it must not be killed.
    command.kill_on_drop(false).stdin(Stdio::piped()).stderr(Stdio::piped());
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().to_lowercase().ends_with("_proxy")) {
        command.env_remove(name);
    }
    let path = env::join_paths(search_path(&choice, kubernetes.clone()).await).unwrap();
    command.env(INSIDE, "1").env("MUSTER_KUBERNETES_BIN_DIR", kubernetes).env("PATH", path);
    let mut child = command.spawn().unwrap();
    let _input = child.stdin.take();
    let output = child.wait_with_output().await.unwrap();

    let printed = String::from_utf8_lossy(&output.stdout);
    eprintln!("{}{printed}", String::from_utf8_lossy(&output.stderr));
    // The script also fails if it cannot remove its cgroup.
    assert!(output.status.success() && printed.contains(" 1 passed"), "{test} failed on its nodes");
    footprint.vanishes().await;
    for (file, before) in settings.into_iter().flatten() {
        assert_eq!(std::fs::read_to_string(file).unwrap(), before, "{file}");
    }
}

/// Nothing can be installed from inside.
async fn search_path(choice: &Choice, kubernetes: PathBuf) -> Vec<PathBuf> {
    let unpacked = choice.cache().unwrap().join("node-programs");
    assert!(unpacked.join(".complete").exists(), "containerd is missing: run .ci/unpack-node-programs");
    let mut folders = vec![kubernetes];
    folders.extend(["bin", "usr/bin", "usr/sbin", "usr/lib/cni", "opt/cni/bin"].map(|folder| unpacked.join(folder)));
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    let tools = [binaries::helm(choice).await.unwrap(), binaries::coredns(choice).await.unwrap()];
    folders.extend(tools.map(|program| program.parent().unwrap().to_owned()));
    folders
}
