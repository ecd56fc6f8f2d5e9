//! Reasons, and the keys of labels and annotations.
//!
//! No one cluster shows every reason, nor a key that Muster only reads. So these are also looked for among the string
//! literals of the source, wherever in it they are.

use std::path::Path;

use muster::api::names::{GROUP, WAKE};

use crate::release::{Facts, ROOT, Release, entries, fields, file_name, items, read, text};

#[test]
fn no_released_reason_is_gone() {
    let today = literals();
    for release in Release::all() {
        release.is_kept("reasons", &release.facts("reasons.txt"), &today);
    }
}

#[test]
fn no_released_label_or_annotation_is_gone() {
    let today = keys_in_source();
    for release in Release::all() {
        release.is_kept("labels and annotations", &release.facts("labels.txt"), &today);
    }
}

/// Muster's own keys, and those of other projects that it reads or writes.
pub fn keys_in_source() -> Facts {
    let is_key = |literal: &String| {
        let Some((prefix, name)) = literal.split_once('/') else { return literal == GROUP };
        let is_plain =
            |part: &str| !part.is_empty() && part.chars().all(|it| it.is_ascii_alphanumeric() || "-.".contains(it));
        let is_others = prefix.ends_with("kubernetes.io") && !prefix.starts_with("nginx.") || prefix == "nvidia.com";
        is_plain(prefix) && prefix.contains('.') && is_plain(name) && !name.starts_with("v1") && !is_others
    };
    literals().into_iter().filter(is_key).collect()
}

/// The labels, annotations, finalizers and gates on each kind of object in a recording.
pub fn on_objects(release: &Release) -> Facts {
    let mut facts = Facts::new();
    for object in items(&release.json("objects.json")["items"]) {
        let (kind, metadata) = (text(&object["kind"]), &object["metadata"]);
        let keys = |map: &str| fields(&metadata[map]).map(|(key, _)| key.as_str()).collect::<Vec<_>>();
        for (sort, names) in [
            ("label", keys("labels")),
            ("annotation", keys("annotations")),
            ("finalizer", items(&metadata["finalizers"]).iter().map(text).collect()),
            ("gate", items(&object["spec"]["schedulingGates"]).iter().map(|gate| text(&gate["name"])).collect()),
        ] {
            // Whether a pod had to be woken is a matter of timing, and a Job's keys depend on Kubernetes' version.
            let is_steady = |name: &&str| *name != WAKE && !name.starts_with("batch.kubernetes.io/");
            facts.extend(names.into_iter().filter(is_steady).map(|name| format!("{kind} has the {sort} {name}")));
        }
    }
    facts
}

/// The one-word string literals of `src/`, outside comments and tests.
fn literals() -> Facts {
    let mut found = Facts::new();
    let mut paths = vec![Path::new(ROOT).join("src")];
    while let Some(path) = paths.pop() {
        match file_name(&path) {
            "tests" | "tests.rs" => {}
            _ if path.is_dir() => paths.extend(entries(&path)),
            name if name.ends_with(".rs") => {
                let source = read(&path);
                let code = source.lines().take_while(|line| *line != "mod tests {");
                for line in code.filter(|line| !line.trim_start().starts_with("//")) {
                    let quoted = line.split('"').skip(1).step_by(2);
                    found.extend(quoted.filter(|it| !it.contains(' ')).map(str::to_owned));
                }
            }
            _ => {}
        }
    }
    found
}
