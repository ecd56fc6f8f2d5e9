//! `muster demo` and `muster sandbox`, run as a user runs them.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::*;

/// Reads the child's output up to and including the first line with `last` in it.
pub async fn read_until(child: &mut Child, last: &str) -> String {
    let mut reader = BufReader::new(child.stdout.as_mut().unwrap());
    let mut text = String::new();
    while !text.contains(last) {
        assert!(reader.read_line(&mut text).await.unwrap() > 0, "the output ends without {last:?}:\n{text}");
    }
    text
}

fn word_after<'a>(text: &'a str, prefix: &str) -> &'a str {
    text.split_once(prefix).and_then(|(_, rest)| rest.split_whitespace().next()).expect(prefix)
}

/// The other terminal of a sandbox's user.
pub struct Terminal {
    setup: String,
    home: tempfile::TempDir,
}

impl Terminal {
    pub fn set_up(advice: &str) -> Self {
        let setup: Vec<&str> =
            advice.lines().filter(|line| line.contains("export ") || line.contains("alias ")).collect();
        Self { setup: setup.join("\n"), home: tempfile::tempdir().unwrap() }
    }

    /// In the checkout.
    pub async fn output(&self, line: &str) -> std::process::Output {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("{}\n{line}", self.setup)]).env("HOME", self.home.path());
        shell.current_dir(env!("CARGO_MANIFEST_DIR")).output().await.unwrap()
    }

    /// Takes the sandbox's advice, up to applying its example.
    async fn following(advice: &str) -> Self {
        let terminal = Self::set_up(advice);
        terminal.run(advice.lines().find(|line| line.contains("kubectl apply")).unwrap()).await;
        terminal
    }

    async fn run(&self, line: &str) -> String {
        let output = self.output(line).await;
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    async fn until_pod_groups_show(&self, words: &[&str]) {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let groups = self.run("kubectl get podgroups -o wide --no-headers").await;
            if words.iter().all(|word| groups.contains(word)) {
                return;
            }
            assert!(Instant::now() < deadline, "the PodGroups should show {words:?}:\n{groups}");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
}

#[tokio::test]
async fn the_demo_tells_its_whole_story_and_leaves_nothing() {
    let footprint = Footprint::default();
    let output = footprint.command(MUSTER).arg("demo").output().await.unwrap();
    let story = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{story}\n{}", String::from_utf8_lossy(&output.stderr));

    let mut rest = story.as_str();
    for line in [
        "train-a: 4 of 6 workers running",
        "train-b: 4 of 6 workers running",
        "Insufficient nvidia.com/gpu",
        "Deadlock",
        "0 of 6 workers running, PodGroup Pending",
        "holds nothing",
        "nvidia.com/gpu",
        "6 of 6 workers succeeded, PodGroup Finished",
        "Both jobs ran whole",
    ] {
        rest = rest.split_once(line).unwrap_or_else(|| panic!("{line:?} is missing or out of order in\n{story}")).1;
    }
    assert!(word_after(rest, "That took").parse::<u32>().unwrap() < 60, "{story}");
    footprint.vanishes().await;
}

#[tokio::test]
async fn ctrl_c_ends_the_demo_with_an_error_and_leaves_nothing() {
    let footprint = Footprint::default();
    let mut demo = footprint.command(MUSTER).arg("demo").stderr(Stdio::piped()).spawn().unwrap();
    read_until(&mut demo, "1. With the plain").await;
    assert!(!footprint.processes().is_empty());

    Footprint::signal(&demo, libc::SIGINT);
    let output = demo.wait_with_output().await.unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("interrupted"));
    footprint.vanishes().await;
}

#[tokio::test]
async fn the_sandbox_does_what_it_suggests_and_stops_on_ctrl_c() {
    let footprint = Footprint::default();
    let mut sandbox = footprint.command(MUSTER).arg("sandbox").spawn().unwrap();
    let advice = read_until(&mut sandbox, "Ctrl-C").await;
    let terminal = Terminal::following(&advice).await;
    terminal.until_pod_groups_show(&["Running", "Pending"]).await;

    Footprint::signal(&sandbox, libc::SIGINT);
    assert!(sandbox.wait().await.unwrap().success());
    footprint.vanishes().await;
}

#[tokio::test]
async fn a_sandbox_with_dra_has_its_gpus_as_devices_and_runs_the_example() {
    needs_dra();
    let footprint = Footprint::default();
    let mut sandbox = footprint.command(MUSTER).args(["sandbox", "--dra"]).spawn().unwrap();
    let terminal = Terminal::following(&read_until(&mut sandbox, "Ctrl-C").await).await;
    terminal.until_pod_groups_show(&["dra-train", "Running"]).await;
    assert!(!terminal.run("kubectl get nodes -o json").await.contains("nvidia.com/gpu"));
    let published = terminal.run("kubectl get resourceslices -o jsonpath='{..devices[*].name}'").await;
    let allocated = terminal.run("kubectl get resourceclaims -o jsonpath='{..results[*].device}'").await;
    assert_eq!([published, allocated].map(|names| names.split_whitespace().count()), [32, 20]);

    // These ask for `nvidia.com/gpu`, which the same devices serve.
    terminal.run(&format!("kubectl apply -f '{}/src/sandbox/example.yaml'", env!("CARGO_MANIFEST_DIR"))).await;
    terminal.until_pod_groups_show(&["3 of 5 members fit; short 8 nvidia.com/gpu"]).await;

    Footprint::signal(&sandbox, libc::SIGINT);
    assert!(sandbox.wait().await.unwrap().success());
    footprint.vanishes().await;
}

#[tokio::test]
async fn a_sandbox_refuses_dra_on_a_kubernetes_without_it() {
    let programs = tempfile::tempdir().unwrap();
    for name in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl"] {
        let path = programs.path().join(name);
        std::fs::write(&path, "#!/bin/sh\necho Kubernetes v1.32.3\n").unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new(MUSTER);
    let output =
        command.args(["sandbox", "--dra", "--kubernetes-bin-dir"]).arg(programs.path()).output().await.unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    let words = "--dra needs resource.k8s.io/v1, which Kubernetes v1.32.3 does not serve";
    assert!(!output.status.success() && error.contains(words), "{error}");
}

#[tokio::test]
async fn a_sandbox_whose_muster_cannot_start_says_why_and_leaves_nothing() {
    let footprint = Footprint::default();
    let output = footprint.command(MUSTER).args(["sandbox", "--", "--no-such-flag"]).output().await.unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("--no-such-flag"), "{error}");
    footprint.vanishes().await;
}
