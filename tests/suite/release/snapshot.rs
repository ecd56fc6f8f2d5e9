//! A release's snapshot opens in today's commands, which find the same cluster in it.
//!
//! Wording, choices among nodes and forecasts may improve, so they are not compared.

use super::answers::Answer;
use super::{Facts, Release, items};
use crate::harness::{Value, json};

#[test]
fn a_released_snapshot_opens_in_queue() {
    answers_agree("queue", |listing| {
        let gangs = ["waiting", "running"].iter().flat_map(|list| items(&listing[list]).iter().map(standing));
        let queue = |it| pick(it, &["name", "parent", "used", "guaranteed", "limit"]);
        gangs.chain(items(&listing["queues"]).iter().map(queue)).collect()
    });
}

#[test]
fn a_released_snapshot_opens_in_explain() {
    answers_agree("explain", |answer| {
        vec![pick(answer, &["kind", "namespace", "name", "waiting", "reason"]), standing(&answer["gang"])]
    });
}

#[test]
fn a_released_snapshot_opens_in_what_if() {
    answers_agree("what-if", |answer| {
        let outcome = |it| pick(it, &["namespace", "name", "starts", "pods"]);
        let started = items(&answer["others"]).iter().filter(|it| it["starts"] == true);
        let evicts = json!({"evicts": !items(&answer["evictions"]).is_empty()});
        items(&answer["outcomes"]).iter().chain(started).map(outcome).chain([evicts]).collect()
    });
}

#[test]
fn a_released_snapshot_opens_in_simulate() {
    answers_agree("simulate", |figures| vec![pick(figures, &["nodes", "resource", "jobs", "neverStarted"])]);
}

/// Asks each question that a release answered with this command, and compares the exit codes and the `gist`.
fn answers_agree(command: &str, gist: impl Fn(&Value) -> Vec<Value>) {
    let facts = |answer: &Answer| {
        let all = gist(&answer.output).into_iter().chain([json!({"exitCode": answer.exit_code})]);
        all.map(|fact| format!("{}: {fact}", answer.question)).collect::<Facts>()
    };
    for release in Release::all() {
        let mut recorded = Answer::recorded(&release);
        recorded.retain(|answer| answer.command() == command && answer.question.contains("snapshot.json"));
        let today = recorded.iter().flat_map(|answer| facts(&Answer::to(&answer.question, &release))).collect();
        release.is_kept("answers", &recorded.iter().flat_map(facts).collect(), &today);
    }
}

fn standing(gang: &Value) -> Value {
    pick(
        gang,
        &["namespace", "name", "queue", "phase", "reason", "minMember", "bound", "requests", "nodes", "queuePosition"],
    )
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| (*key, object[key].clone())).collect()
}
