//! The Hyperqueue start scripts, run by bash.
//!
//! They always run against a stand-in for an old and a new `hq`, and also against each real `hq` whose path is in
//! `MUSTER_TEST_HQ` (separated by colons).

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use muster::sandbox::loopback::Port;
use muster::workloads::{Options, kind};
use tokio::process::{Child, Command};

use super::{Value, hyperqueue, json};

const PATIENCE: Duration = Duration::from_secs(60);

fn write_program(path: &Path, text: &str) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn stand_in(version: &str) -> String {
    include_str!("hq.sh").replace("@VERSION@", version)
}

/// The text of each `hq` to test with.
fn every_hq() -> Vec<String> {
    let paths = std::env::var("MUSTER_TEST_HQ").unwrap_or_default();
    let real = paths.split(':').filter(|path| !path.is_empty()).map(|path| {
        let path = fs::canonicalize(path).unwrap_or_else(|error| panic!("MUSTER_TEST_HQ names {path}: {error}"));
        format!("exec '{}' \"$@\"", path.display())
    });
    ["v0.16.0", "v0.26.2"].map(stand_in).into_iter().chain(real).collect()
}

/// The files of one Hyperqueue, with a directory as its pods' file system.
struct Pods {
    dir: tempfile::TempDir,
    command: Option<String>,
    _ports: [Port; 2],
}

/// A start script and all that it started.
struct Pod(Child, i32);

impl Drop for Pod {
    fn drop(&mut self) {
        // SAFETY: it takes no pointers, and the group is the one that this script was started in.
        unsafe { libc::kill(-self.1, libc::SIGKILL) };
    }
}

impl Pod {
    async fn exit_code(&mut self) -> Option<i32> {
        tokio::time::timeout(PATIENCE, self.0.wait()).await.expect("the script ends").unwrap().code()
    }

    async fn terminate(&mut self) -> Option<i32> {
        // SAFETY: it takes no pointers, and the process is our child.
        unsafe { libc::kill(self.1, libc::SIGTERM) };
        self.exit_code().await
    }
}

impl Pods {
    fn new(hq: Option<&str>, spec: Value) -> Self {
        let (dir, ports) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| Port::claim().unwrap()));
        let mut workload = hyperqueue("a", 3, spec);
        for (node, port) in ["server", "worker"].iter().zip(&ports) {
            workload["spec"][node]["port"] = port.address().port().into();
        }
        let command = workload["spec"]["server"]["command"].as_str().map(str::to_owned);
        let workload = serde_json::from_value(workload).unwrap();
        let adapter = kind("Hyperqueue").unwrap().read(&workload, &Options::from_flags(&[]).unwrap()).unwrap();
        let objects = adapter.objects(&mut rand::rng());
        let pods = Self { dir, command, _ports: ports };
        for name in ["bin", "files", "work", "tmp"] {
            fs::create_dir(pods.path(name)).unwrap();
        }
        let access = objects[0].body["stringData"]["access.json"].as_str().unwrap();
        fs::write(pods.path("files/access.json"), access.replace("a-server-0-0.hq-service.default.svc", "127.0.0.1"))
            .unwrap();
        for (key, script) in objects[1].body["data"].as_object().unwrap() {
            fs::write(pods.path(&format!("files/{key}.sh")), script.as_str().unwrap()).unwrap();
        }
        if let Some(hq) = hq {
            let record = format!("(IFS='|'; echo \"$*\") >>'{}'", pods.path("calls").display());
            fs::write(pods.path("hq.sh"), format!("#!/bin/bash\n{record}\n{hq}")).unwrap();
            pods.install("hq.sh", "bin/hq");
        }
        pods
    }

    /// Another process writes the program: a file that we had open might be inherited by a fork, and be "busy".
    fn install(&self, from: &str, to: &str) {
        let status = std::process::Command::new("install").arg(self.path(from)).arg(self.path(to)).status();
        assert!(status.unwrap().success());
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Its output goes to a file named after the role.
    fn start(&self, role: &str) -> Pod {
        let output = fs::File::options().create(true).append(true).open(self.path(role)).unwrap();
        let mut bash = Command::new("/bin/bash");
        bash.arg(self.path(&format!("files/start-{role}.sh"))).args(self.command.iter().filter(|_| role == "server"));
        bash.env_clear().current_dir(self.path("work")).process_group(0);
        bash.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        bash.env("HOME", self.path("tmp"))
            .env("TMPDIR", self.path("tmp"))
            .env("HQ_SERVER_DIR", self.path("tmp/server"));
        let child = bash.stdin(Stdio::null()).stderr(output.try_clone().unwrap()).stdout(output).spawn().unwrap();
        let id = child.id().unwrap() as i32;
        Pod(child, id)
    }

    async fn until(&self, file: &str, text: &str) {
        let deadline = tokio::time::Instant::now() + PATIENCE;
        while !self.read(file).contains(text) {
            assert!(tokio::time::Instant::now() < deadline, "no {text:?} in {file}: {}", self.read("server"));
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Runs the server and two workers, and returns the server's exit code.
    async fn run(&self) -> Option<i32> {
        let _workers = [self.start("worker"), self.start("worker")];
        self.start("server").exit_code().await
    }
}

#[tokio::test]
async fn a_job_runs_and_prints_its_log_and_names_stay_data() {
    let (name, log) = ("it's $(touch pwned); \"x\"", "my `touch pwned` log");
    for hq in every_hq() {
        let server = json!({"command": "echo hello *.in $HOME;", "commands": {"init": "touch $STEM.in; set -e; job_name=x; false"}});
        let spec = json!({"job": {"name": name, "log": log, "nodes": 2}, "commands": {"init": "STEM='first'"}, "server": server});
        let pods = Pods::new(Some(&hq), spec);
        assert_eq!(pods.run().await, Some(0), "{}", pods.read("server"));
        assert!(pods.read("server").contains("hello first.in $HOME;\n"), "{}", pods.read("server"));
        let submit = format!("submit|--wait|--name|{name}|--nodes|2|--log|{log}|echo|hello|first.in|$HOME;\n");
        assert!(pods.read("calls").replace("--stream", "--log").contains(&submit), "{}", pods.read("calls"));
        assert!(!pods.path("work/pwned").exists());
    }
}

#[tokio::test]
async fn a_failed_job_fails_the_server_with_or_without_a_log() {
    for hq in every_hq() {
        for log in ["", "out"] {
            let pods = Pods::new(Some(&hq), json!({"job": {"log": log}, "server": {"command": "false"}}));
            assert_eq!(pods.run().await, Some(1), "{}", pods.read("server"));
            assert!(pods.read("server").contains("muster: job hq-job failed"), "{}", pods.read("server"));
        }
    }
}

#[tokio::test]
async fn an_interactive_or_idle_cluster_runs_until_it_is_told_to_stop() {
    for hq in every_hq() {
        for (spec, file, sign) in [
            (json!({"interactive": true}), "server", "job hq-job succeeded"),
            (json!({"server": {"command": null}}), "calls", "server|start"),
        ] {
            let pods = Pods::new(Some(&hq), spec);
            let (mut worker, mut server) = (pods.start("worker"), pods.start("server"));
            pods.until(file, sign).await;
            pods.until("calls", "worker|start").await;
            assert!(tokio::time::timeout(Duration::from_millis(300), server.0.wait()).await.is_err());
            assert_eq!((server.terminate().await, worker.terminate().await), (Some(143), Some(143)));
        }
    }
}

#[tokio::test]
async fn a_missing_hq_is_downloaded_and_a_failed_download_is_fatal() {
    let release = tempfile::tempdir().unwrap();
    write_program(&release.path().join("hq"), &stand_in("v0.21.0"));
    let archive = Command::new("tar").arg("-czC").arg(release.path()).arg("hq").output().await.unwrap().stdout;
    for version in ["0.21.0", "9.9.9"] {
        // A wget that knows one release, and reaches no network.
        let pods = Pods::new(None, json!({"hyperqueueVersion": version}));
        fs::write(pods.path("archive"), &archive).unwrap();
        let known = "*/v0.21.0/hq-v0.21.0-linux-*.tar.gz";
        fs::write(pods.path("wget"), format!("#!/bin/bash\n[[ $4 == {known} ]] && cp ../archive \"$3\"")).unwrap();
        pods.install("wget", "bin/wget");
        let (code, output) = (pods.start("server").exit_code().await, pods.read("server"));
        let expected =
            if version == "0.21.0" { (Some(0), "job hq-job succeeded") } else { (Some(1), "could not download") };
        assert!(code == expected.0 && output.contains(expected.1), "{code:?}: {output}");
    }
}
