//! The promises to the users of every release: what they wrote against it keeps working, and what they stored with it
//! opens whole. Each folder `v1`, `v2`, … is the recording of one release, and each test goes through all of them.

mod answers;
mod recorder;
mod scene;
mod snapshot;
mod stored;
mod surface;
mod upgrade;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use crate::harness::{MUSTER, Manifest, Value};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/release");

/// Facts, one to a line. A release's must all be among today's, so an addition fails no test.
type Facts = BTreeSet<String>;

/// The folder of one recording.
struct Release(PathBuf);

impl Release {
    fn all() -> Vec<Self> {
        let is_version = |name: &str| name.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
        let all: Vec<Self> =
            entries(Path::new(RELEASES)).into_iter().map(Self).filter(|it| is_version(it.name())).collect();
        assert!(!all.is_empty(), "{RELEASES} has no recording");
        all
    }

    fn name(&self) -> &str {
        file_name(&self.0)
    }

    fn text(&self, file: &str) -> String {
        read(&self.0.join(file))
    }

    fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.text(file)).unwrap_or_else(|error| panic!("{}/{file}: {error}", self.name()))
    }

    fn crds(&self) -> Vec<Value> {
        self.text("crds.yaml").documents().unwrap()
    }

    /// The lines of a file, less blank ones and comments.
    fn facts(&self, file: &str) -> Facts {
        self.text(file).lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned).collect()
    }

    /// Fails unless each of the release's facts is one of today's.
    #[track_caller]
    fn is_kept(&self, what: &str, released: &Facts, today: &Facts) {
        assert!(!released.is_empty(), "{} has no {what}", self.name());
        let lost: Vec<&str> = released.difference(today).map(String::as_str).collect();
        assert!(lost.is_empty(), "these {what} of {} are gone:\n  {}", self.name(), lost.join("\n  "));
    }
}

/// Runs today's binary in `dir`, with no cluster to reach.
fn offline(dir: impl AsRef<Path>, args: &[&str]) -> Output {
    std::process::Command::new(MUSTER).args(args).current_dir(dir).env("KUBECONFIG", "/dev/null").output().unwrap()
}

#[track_caller]
fn printed(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

fn entries(dir: &Path) -> BTreeSet<PathBuf> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn file_name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
