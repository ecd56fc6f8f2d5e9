//! Finding what a program has left behind.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// A private TMPDIR. Every process of a local cluster has its folder among its arguments, so this tells them apart
/// from those of other tests.
pub struct Footprint(TempDir);

impl Default for Footprint {
    fn default() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

impl Footprint {
    /// A command with this TMPDIR and piped output, in a process group of its own as a shell would make it.
    pub fn command(&self, program: impl AsRef<Path>) -> tokio::process::Command {
        let mut command = tokio::process::Command::new(program.as_ref());
        command.env("TMPDIR", self.0.path()).process_group(0).stdout(Stdio::piped()).kill_on_drop(true);
        command
    }

    /// Sends a signal to the process group of such a command, as a terminal does on Ctrl-C.
    pub fn signal(child: &tokio::process::Child, signal: i32) {
        let group = child.id().expect("the child still runs") as libc::pid_t;
        // SAFETY: `killpg` touches no memory, and the group is led by our own unreaped child.
        assert_eq!(unsafe { libc::killpg(group, signal) }, 0);
    }

    /// Their command lines.
    pub fn processes(&self) -> Vec<String> {
        let all = Command::new("ps").args(["-A", "-ww", "-o", "args="]).output().expect("ps is installed").stdout;
        let folder = self.0.path().to_str().unwrap();
        String::from_utf8_lossy(&all).lines().filter(|line| line.contains(folder)).map(str::to_owned).collect()
    }

    /// Waits until no process and no file is left.
    pub async fn vanishes(&self) {
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            let files =
                std::fs::read_dir(self.0.path()).unwrap().map(|file| file.unwrap().path().display().to_string());
            let left: Vec<String> = files.chain(self.processes()).collect();
            if left.is_empty() {
                return;
            }
            assert!(Instant::now() < deadline, "left behind: {left:#?}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }
}
