//! A local cluster leaves nothing behind, however its owner ends.

use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::harness::*;

/// Set in a copy of this test binary, to make a test play the owner.
const OWNER: &str = "MUSTER_TEST_OWNS_A_CLUSTER";
const UP: &str = "the cluster is up";

/// Runs the calling test again in a child process that owns a cluster. Without a signal, the child ends by `end`.
async fn end_the_owner(signal: Option<i32>, end: fn(World)) -> ExitStatus {
    if std::env::var_os(OWNER).is_some() {
        let world = World::setup().without_muster().start().await;
        println!("{UP}");
        tokio::io::stdin().read_to_end(&mut Vec::new()).await.unwrap();
        end(world);
        return ExitStatus::default();
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let footprint = Footprint::default();
    let mut command = footprint.command(std::env::current_exe().unwrap());
    command.args(["--exact", &test, "--nocapture"]).env(OWNER, "1").stdin(Stdio::piped()).stderr(Stdio::null());
    let mut owner = command.spawn().unwrap();
    let mut lines = BufReader::new(owner.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().expect("the owner starts a cluster").contains(UP) {}

    let running = footprint.processes().join("\n");
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        assert!(running.contains(&format!("/{program} ")), "{program} is not among\n{running}");
    }
    if let Some(signal) = signal {
        Footprint::signal(&owner, signal);
    }
    // Waiting closes the owner's input.
    let status = owner.wait().await.unwrap();
    footprint.vanishes().await;
    status
}

#[tokio::test]
async fn nothing_is_left_after_a_panic() {
    assert_eq!(end_the_owner(None, |_world| panic!("as planned")).await.code(), Some(101));
}

#[tokio::test]
async fn nothing_is_left_after_kill_9() {
    assert_eq!(end_the_owner(Some(libc::SIGKILL), drop).await.signal(), Some(libc::SIGKILL));
}

#[tokio::test]
async fn nothing_is_left_of_an_idle_control_plane_after_the_last_test() {
    assert!(end_the_owner(None, drop).await.success());
}
