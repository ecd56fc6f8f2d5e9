//! The keys of `-o json`, and the types of their values.

use crate::harness::{Value, World, json};
use crate::release::answers::Answer;
use crate::release::{Facts, Release, fields, items, printed, stored, text};

/// Objects whose keys are the names of nodes and resources.
const MAPS: [&str; 5] = [".placement", ".requests", ".used", ".guaranteed", ".limit"];

#[test]
fn no_released_json_key_of_an_offline_command_is_gone() {
    let keys = |answers: &[Answer]| {
        let mut facts = Facts::new();
        answers.iter().for_each(|it| describe(&format!("{} ", it.command()), &it.output, &mut facts));
        facts
    };
    for release in Release::all() {
        let recorded = Answer::recorded(&release);
        let today: Vec<Answer> = recorded.iter().map(|answer| Answer::to(&answer.question, &release)).collect();
        release.is_kept("JSON keys", &keys(&recorded), &keys(&today));
    }
}

#[tokio::test]
async fn no_released_json_key_of_doctor_or_snapshot_is_gone() {
    for release in Release::all() {
        let mut world = World::setup().without_muster().without_scheduler().start().await;
        stored::load(&mut world, &release).await;
        release.is_kept("JSON keys", &release.facts("live-json-keys.txt"), &live(&world).await);
    }
}

/// The keys of the commands that need a cluster.
pub async fn live(world: &World) -> Facts {
    let mut facts = Facts::new();
    // A Lease that does not exist gives a finding with a `fix`, whether Muster runs or not.
    let report = world.run_muster(&["doctor", "--no-probe", "--lease-name", "absent", "-o", "json"]).await;
    describe("doctor ", &serde_json::from_slice(&report.stdout).unwrap(), &mut facts);

    let mut snapshot: Value =
        serde_json::from_str(&printed(world.run_muster(&["snapshot", "-o", "json"]).await)).unwrap();
    // Below their second level, the items are as the API server has them.
    for item in items(&std::mem::replace(&mut snapshot["items"], json!([]))) {
        for (section, content) in fields(item) {
            let path = format!("snapshot {} .{section}", text(&item["kind"]));
            // Only some versions of Kubernetes give pods a generation.
            facts.extend(
                fields(content).filter(|(key, _)| *key != "generation").map(|(key, _)| format!("{path}.{key}")),
            );
            facts.insert(path);
        }
    }
    describe("snapshot ", &snapshot, &mut facts);
    facts
}

fn describe(path: &str, value: &Value, facts: &mut Facts) {
    let kind = match value {
        Value::Null => return,
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    };
    facts.insert(format!("{path} is {kind}"));
    items(value).iter().for_each(|item| describe(&format!("{path}[]"), item, facts));
    for (key, field) in fields(value) {
        let path = format!("{path}.{}", if MAPS.iter().any(|map| path.ends_with(map)) { "*" } else { key });
        describe(&path, field, facts);
        facts.insert(path);
    }
}
