//! A cluster of real nodes on this machine. Each node is a set of namespaces, on a bridge that has no route out.

mod isolation;
mod services;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use muster::sandbox::{Launch, Process};

use crate::harness::*;
use crate::install::{CHART, helm};

const RIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/real_nodes/rig");
const NODES: [&str; 2] = ["node-0", "node-1"];

/// What gives the chart the images that the nodes have.
const IMAGES: &str = "image.repository=test.invalid/muster,scheduler.image.repository=test.invalid/kube-scheduler,\
                      extraArgs={--pytorch-init-image=test.invalid/tools:1}";

/// Plays the story on `node-0` and `node-1`, which are Ready and have 4 GPUs each. Nothing of Muster's is installed.
pub async fn on_real_nodes(story: impl AsyncFnOnce(&World, &mut Nodes)) {
    if !isolation::is_inside() {
        return isolation::run_this_test_inside().await;
    }
    let started = Instant::now();
    let folder = std::env::temp_dir().join("nodes");
    std::fs::create_dir(&folder).unwrap();
    let images = script("images", &folder).args([folder.join("images.tar")]).args([MUSTER, env!("CARGO_PKG_VERSION")]);
    let mut images = images.start().unwrap();
    let (world, _services) = services::start(&folder).await;
    assert!(images.exit().await.unwrap().success(), "{}", images.log());

    let boot =
        |index: usize| script("node", &folder).args([&folder]).args([index, NODES.len()].map(|it| it.to_string()));
    let machines = (0..NODES.len()).map(|index| boot(index).start().unwrap()).collect();
    let mut nodes = Nodes { machines, folder, started };
    for (name, machine) in NODES.iter().zip(&mut nodes.machines) {
        let is_ready = |node: Value| condition(&node, "Ready")["status"] == "True" && node["spec"]["taints"].is_null();
        machine.wait_until(|_| async { is_ready(world.get("Node", name).await) }).await.unwrap();
        world.patch_status("Node", name, json!({"status": {"capacity": {"nvidia.com/gpu": "4"}}})).await;
    }
    for name in NODES {
        world
            .wait_for("Node", name, "offers its GPUs", |it| it["status"]["allocatable"]["nvidia.com/gpu"] == "4")
            .await;
    }
    nodes.step("the nodes are Ready");
    story(&world, &mut nodes).await;
    nodes.step("done");
}

fn script(name: &str, logs: &Path) -> Launch {
    Launch::new(name, "bash", logs).args([format!("{RIG}/{name}.sh")])
}

/// `helm install` or `helm upgrade` with the nodes' images and these further arguments.
pub async fn deploy(world: &World, args: &[&str]) {
    helm(world, &[&["upgrade", "--install", "muster", CHART, "--create-namespace", "--set", IMAGES], args].concat())
        .await;
}

/// The machines. A failing test prints the ends of their logs and of their containers'.
pub struct Nodes {
    machines: Vec<Process>,
    folder: PathBuf,
    started: Instant,
}

impl Nodes {
    /// Notes how far the story has come, and when.
    pub fn step(&self, what: &str) {
        eprintln!("{:>4} s: {what}", self.started.elapsed().as_secs());
    }

    /// Cuts the power and turns it on again, and waits until the kubelet has reported the new boot.
    pub async fn reboot(&mut self, world: &World, node: &str) {
        let boot = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
        let before = boot(&world.get("Node", node).await);
        self.machines[NODES.iter().position(|name| *name == node).unwrap()].restart().unwrap();
        world.wait_for("Node", node, "has booted", |node| boot(node) != before).await;
    }

    /// Gives a kubelet a pod by file, and waits until it has admitted it.
    pub async fn run_static_pod(&self, world: &World, node: &str, pod: Value) {
        let disk = self.folder.join(node);
        std::fs::write(disk.join("lib/static-pods").join(name_of(&pod)), pod.to_string()).unwrap();
        let is_its_log = |log: std::fs::DirEntry| log.file_name().to_string_lossy().contains(name_of(&pod));
        let has_a_log =
            async || std::fs::read_dir(disk.join("log/pods")).into_iter().flatten().flatten().any(is_its_log);
        world.eventually("the static pod is admitted", has_a_log).await;
    }

    pub fn unplug(&self, node: &str) {
        assert!(Command::new("ip").args(["link", "set", node, "down"]).status().unwrap().success());
    }

    pub fn plug_in(&self, node: &str) {
        assert!(Command::new("ip").args(["link", "set", node, "up"]).status().unwrap().success());
    }

    /// Sends a signal, such as `STOP`, to the processes of a container, given by its status.
    pub fn signal(&self, node: &str, container: &Value, signal: &str) {
        let machine = self.machines[NODES.iter().position(|name| *name == node).unwrap()].pid().unwrap();
        let id = container["containerID"].as_str().unwrap().trim_start_matches("containerd://");
        let mut ctr = Command::new("ctr");
        ctr.arg(format!("--address=/proc/{machine}/root/run/containerd/containerd.sock"));
        assert!(ctr.args(["--namespace=k8s.io", "task", "kill", "--signal", signal, id]).status().unwrap().success());
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let tails = r#"find . -maxdepth 6 -name '*.log' -not -path '*/lib/*' -type f -size +0 -exec tail -n 12 {} + | cut -c -300"#;
            Command::new("sh").args(["-c", tails]).current_dir(&self.folder).status().ok();
        }
    }
}
