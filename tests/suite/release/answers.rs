//! The commands that a release was asked offline, with what it answered.

use serde::{Deserialize, Serialize};

use super::{Release, offline};
use crate::harness::Value;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Answer {
    pub question: String,
    pub exit_code: i32,
    pub output: Value,
}

impl Answer {
    /// Asks today's binary, about the release's own files.
    pub fn to(question: &str, release: &Release) -> Self {
        let output = offline(&release.0, &question.split(' ').chain(["-o", "json"]).collect::<Vec<_>>());
        let json = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
            panic!("in {}, muster {question}: {}", release.name(), String::from_utf8_lossy(&output.stderr))
        });
        Self { question: question.to_owned(), exit_code: output.status.code().unwrap(), output: json }
    }

    pub fn recorded(release: &Release) -> Vec<Self> {
        serde_json::from_value(release.json("answers.json")).unwrap()
    }

    pub fn command(&self) -> &str {
        self.question.split(' ').next().unwrap()
    }
}
