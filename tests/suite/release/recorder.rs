//! Records today's binary as a release.
//!
//! The recording is made on every run, so that the recorder still works when a release needs it. It is kept only if
//! `MUSTER_RECORD_RELEASE` names a new folder for it.

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{SubsecRound, Utc};

use super::answers::Answer;
use super::surface::{chart, flags, json_keys, metrics, names};
use super::{Facts, RELEASES, ROOT, Release, entries, file_name, offline, printed, scene, stored, text};
use crate::harness::{Value, World};

#[tokio::test]
async fn a_new_recording_has_every_label_and_annotation_that_a_release_wrote() {
    let scratch = tempfile::tempdir().unwrap();
    let today = Release(scratch.path().to_owned());
    record(&today).await;
    if let Some(name) = std::env::var_os("MUSTER_RECORD_RELEASE") {
        let folder = Path::new(RELEASES).join(name);
        assert!(!folder.join("objects.json").exists(), "{} is recorded, and stays as it is", folder.display());
        copy(&today.0, &folder);
    }
    for release in Release::all() {
        release.is_kept("labels and annotations", &names::on_objects(&release), &names::on_objects(&today));
    }
}

async fn record(release: &Release) {
    let write = |file: &str, text: String| fs::write(release.0.join(file), text).unwrap();
    let list = |file: &str, facts: Facts| write(file, facts.iter().map(|fact| fact.clone() + "\n").collect());

    let mut world = World::start().await;
    scene::play(&world).await;
    list("metrics.txt", metrics::served(&world).await);
    list("live-json-keys.txt", json_keys::live(&world).await);
    // With Muster stopped, the objects and the snapshot are of one moment.
    world.stop_muster().await;
    write("snapshot.json", printed(world.run_muster(&["snapshot"]).await));
    let objects: Vec<String> =
        stored::dump(&world, |_| true).await.into_iter().map(|it| without_keys(it).to_string()).collect();
    let now = stored::spell(Utc::now().trunc_subsecs(0));
    write("objects.json", format!("{{\"recordedAt\":\"{now}\",\"items\":[\n{}\n]}}\n", objects.join(",\n")));
    drop(world);

    write("crds.yaml", printed(offline(ROOT, &["crds"])));
    list("flags.txt", flags::offered());
    list("labels.txt", names::keys_in_source());
    list("chart-values.txt", chart::values());
    fs::copy(Path::new(chart::CHART).join("values.yaml"), release.0.join("values.yaml")).unwrap();

    let scene = Release(Path::new(RELEASES).join("scene"));
    copy(&scene.0.join("inputs"), &release.0.join("inputs"));
    let answer = |question: &String| serde_json::to_string(&Answer::to(question, release)).unwrap();
    let answers: Vec<String> = scene.facts("questions.txt").iter().map(answer).collect();
    write("answers.json", format!("[\n{}\n]\n", answers.join(",\n")));
}

/// Zeroes the keys in a Hyperqueue's Secret. They never guarded anything, but nobody should have to wonder.
fn without_keys(mut object: Value) -> Value {
    if object["kind"] == "Secret" {
        for data in object["data"].as_object_mut().unwrap().values_mut() {
            let mut access: Value = serde_json::from_slice(&BASE64_STANDARD.decode(text(data)).unwrap()).unwrap();
            for side in ["client", "worker"] {
                access[side]["secret_key"] = "0".repeat(64).into();
            }
            *data = BASE64_STANDARD.encode(access.to_string()).into();
        }
    }
    object
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for path in entries(from) {
        let target = to.join(file_name(&path));
        if path.is_dir() {
            copy(&path, &target);
        } else {
            fs::copy(&path, target).unwrap();
        }
    }
}
