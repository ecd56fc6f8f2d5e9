//! `muster queue`, `explain`, `what-if`, `history`, `usage`, `hold` and the other commands, as a user runs them.

mod advice;
mod control;
mod devices;
mod forms;
mod history;
mod import;
mod import_cluster;
mod later_members;
mod limits;
mod offline;
mod predictions;
mod quota;
mod reasons;
mod records;
mod replays;
mod sites;
mod snapshots;
mod states;
mod troubles;

use std::path::Path;
use std::process::Output;

use crate::gangs::steps::text;
use crate::harness::*;

struct Run {
    code: i32,
    out: String,
    err: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }
}

impl Run {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }

    /// Checks the exit code, and that the output has these words, whatever the spaces between them.
    #[track_caller]
    fn says(&self, code: i32, words: &[&str]) {
        let all = format!("{}{}", self.out, self.err);
        let squeezed = all.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(self.code == code && words.iter().all(|it| squeezed.contains(it)), "{words:?}, {}:\n{all}", self.code);
    }
}

async fn muster(world: &World, line: &str) -> Run {
    world.run_muster(&line.split(' ').collect::<Vec<_>>()).await.into()
}

/// Writes the objects as one List, and returns its path.
fn save(dir: &Path, manifest: impl Manifest) -> String {
    let path = dir.join("job.json");
    std::fs::write(&path, json!({"kind": "List", "items": manifest.documents().unwrap()}).to_string()).unwrap();
    path.display().to_string()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn queue(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

fn in_queue(gang: GangBuilder, queue: &str) -> GangBuilder {
    gang.merge(json!({"metadata": {"labels": {"muster.dev/queue": queue}}}))
}

fn hinted(gang: GangBuilder, hint: &str, value: &str) -> GangBuilder {
    gang.merge(json!({"metadata": {"annotations": {format!("muster.dev/{hint}"): value}}}))
}

/// The descriptions of an answer's remedies.
fn remedies(answer: &Value) -> Vec<&str> {
    list(&answer["remedies"]).iter().map(|remedy| text(&remedy["description"])).collect()
}
