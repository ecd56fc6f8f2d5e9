//! Child processes and a scratch folder that cannot outlive this program.
//!
//! Destructors do not run on a signal, so each has a shell beside it that blocks on a pipe from us. However we end,
//! the kernel closes the pipe and the shell cleans up. `PR_SET_PDEATHSIG` would not do: it is Linux-only, and it
//! fires when the spawning thread ends.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Becomes the program, so that the pid is the program's own, and leaves a watcher in its process group.
const TETHER: &str = r#"exec 3<&0 </dev/null; (read _ <&3; kill -9 0) & exec "$@" 3<&-"#;

/// The second try catches files that a dying process wrote during the first.
const JANITOR: &str = r#"read _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;

const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(25);

/// How to start a process, kept so that it can be started again.
#[derive(Clone, Debug)]
pub struct Launch {
    name: String,
    program: PathBuf,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    log: PathBuf,
}

impl Launch {
    /// Both output streams are appended to `NAME.log` in `logs`.
    pub fn new(name: &str, program: impl Into<PathBuf>, logs: &Path) -> Self {
        let log = logs.join(format!("{name}.log"));
        Self { name: name.to_owned(), program: program.into(), args: Vec::new(), env: Vec::new(), log }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    pub fn flag(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.args([name.as_ref(), value.as_ref()])
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().to_owned()));
        self
    }

    pub fn start(self) -> anyhow::Result<Process> {
        let mut process = Process { launch: self, child: None, log_start: 0 };
        process.restart()?;
        Ok(process)
    }
}

/// A process and all that it spawns. Dropping it is `kill -9`.
pub struct Process {
    launch: Launch,
    child: Option<Child>,
    /// Where the output of the latest run begins in the log.
    log_start: u64,
}

impl Process {
    /// Kills the process if it runs, and starts it again with the same arguments.
    pub fn restart(&mut self) -> anyhow::Result<()> {
        self.kill();
        let Launch { name, program, args, env, log } = &self.launch;
        let log = File::options().create(true).append(true).open(log);
        let log = log.with_context(|| format!("opening the log of {name}"))?;
        self.log_start = log.metadata()?.len();
        let child = Command::new("/bin/sh")
            .args(["-c", TETHER, "sh"])
            .arg(program)
            .args(args)
            .envs(env.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn();
        self.child = Some(child.with_context(|| format!("starting {name}"))?);
        Ok(())
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            // Either may fail only because the process has already ended. Waiting closes the pipe, so the watcher
            // takes the rest of the group with it.
            child.kill().ok();
            child.wait().ok();
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self) -> anyhow::Result<ExitStatus> {
        self.signal(libc::SIGTERM);
        let status = tokio::time::timeout(STOP_LIMIT, self.exit()).await;
        status.with_context(|| format!("{} still runs {STOP_LIMIT:?} after SIGTERM", self.launch.name))?
    }

    /// Sends a signal, such as `libc::SIGSTOP`, if the process runs.
    pub fn signal(&mut self, signal: i32) {
        if let Some(child) = &mut self.child
            && matches!(child.try_wait(), Ok(None))
        {
            // SAFETY: `kill` touches no memory, and the pid is still ours because the child has not been reaped.
            unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        }
    }

    /// Waits until the process ends.
    pub async fn exit(&mut self) -> anyhow::Result<ExitStatus> {
        let child = self.child.as_mut().with_context(|| format!("{} was killed", self.launch.name))?;
        loop {
            match child.try_wait()? {
                Some(status) => return Ok(status),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Fails, quoting the log, unless the process runs.
    pub fn check(&mut self) -> anyhow::Result<()> {
        let name = &self.launch.name;
        match self.child.as_mut().with_context(|| format!("{name} was killed"))?.try_wait()? {
            Some(status) => bail!("{name} ended ({status}). Its last words:\n{}", self.log_tail(10)),
            None => Ok(()),
        }
    }

    /// Polls `ready` until it is true. Fails at once if the process ends first.
    pub async fn wait_until<F: Future<Output = bool>>(
        &mut self,
        mut ready: impl FnMut(&Self) -> F,
    ) -> anyhow::Result<()> {
        let deadline = Instant::now() + START_LIMIT;
        while tokio::time::timeout(Duration::from_secs(5), ready(self)).await != Ok(true) {
            self.check()?;
            if Instant::now() > deadline {
                let name = &self.launch.name;
                bail!("{name} is not ready after {START_LIMIT:?}. Its log ends:\n{}", self.log_tail(10));
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    pub fn log_file(&self) -> &Path {
        &self.launch.log
    }

    /// What the latest run has written so far.
    pub fn log(&self) -> String {
        let mut bytes = Vec::new();
        let read = File::open(self.log_file()).and_then(|mut file| {
            file.seek(SeekFrom::Start(self.log_start))?;
            file.read_to_end(&mut bytes)
        });
        match read {
            Ok(_) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => format!("(cannot read {}: {error})", self.log_file().display()),
        }
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        let all: Vec<&str> = log.lines().collect();
        all[all.len().saturating_sub(lines)..].join("\n")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A private folder that is removed on drop, or when this program dies.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("muster-").permissions(fs::Permissions::from_mode(0o700));
        let path = builder.tempdir().context("creating a temporary folder; check TMPDIR")?.keep();
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "sh"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("starting /bin/sh")?;
        Ok(Self { path, janitor })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first, which is the janitor's cue.
        self.janitor.wait().ok();
    }
}

/// Runs `work`, or drops it and returns `None` on Ctrl-C or SIGTERM, so that its processes are gone before we are.
pub async fn until_interrupted<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<Option<T>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        done = work => done.map(Some),
        _ = interrupt.recv() => Ok(None),
        _ = terminate.recv() => Ok(None),
    }
}
