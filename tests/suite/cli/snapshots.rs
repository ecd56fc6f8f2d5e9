//! Reading files, and what a snapshot keeps.

use muster::api::names;
use muster::api::owners::OWNER_KINDS;
use muster::decode::{self, DIALECTS};
use muster::files;
use muster::k8s::Resource;
use muster::scheduling::Event;
use muster::scheduling::model::Text;
use muster::snapshot::{Object, Snapshot, kinds};
use serde_json::{Value, json};

const TWO: &str =
    "# café\n---\n---\nkind: A\nbase: &base {cpu: 1}\nown:\n  <<: *base\n---\n# nothing\n---\nkind: B\n...\n";

fn values(bytes: &[u8]) -> Vec<(String, Value)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let documents = files::parse("f", &files::text(file.path()).unwrap()).unwrap();
    documents.into_iter().map(|document| (document.origin, document.value)).collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let first = json!({"kind": "A", "base": {"cpu": 1}, "own": {"cpu": 1}});
    let expected = [("f:4".to_owned(), first), ("f:11".to_owned(), json!({"kind": "B"}))];
    let windows = format!("\u{feff}{}", TWO.replace('\n', "\r\n"));
    let forms: [Vec<u8>; 6] = [
        TWO.into(),
        TWO.replace('\n', "\r").into(),
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        TWO.chars().map(|latin| latin as u8).collect(),
    ];
    for bytes in forms {
        assert_eq!(values(&bytes), expected, "{bytes:?}");
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, TWO.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()).unwrap();
    let error = format!("{:#}", files::text(file.path()).unwrap_err());
    assert!(error.contains("byte order mark") && error.contains("save it as"), "{error}");
}

#[test]
fn lists_and_json_streams_give_each_object_with_its_line() {
    for (text, lines) in [
        ("kind: List\nitems:\n- kind: A\n- kind: A\n", ["f:3", "f:4"]),
        ("{\"kind\": \"AList\", \"items\": [\n{},\n{}]}", ["f:2", "f:3"]),
        ("{\"kind\": \"A\"}\n\n{\"kind\": \"A\"}\n", ["f:1", "f:3"]),
        ("{kind: A}\n---\n{kind: A}\n", ["f:1", "f:3"]),
    ] {
        let found = values(text.as_bytes());
        assert_eq!(found.iter().map(|(origin, _)| origin).collect::<Vec<_>>(), lines, "{text}");
        assert!(found.iter().all(|(_, value)| value["kind"] == "A"), "{text}");
    }
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    for (name, text, start) in [
        ("a.yaml", "kind: A\n---\nkind: B\nkind: C\n", "a.yaml:4: "),
        ("a.yaml", "kind: A\nspec: *absent\n", "a.yaml:2: "),
        ("a.yaml", "kind: A\n---\njust words\n", "a.yaml:3: expected a Kubernetes object"),
        ("a.json", "{\n\"kind\": \"A\"\n\"spec\": 1}", "a.json:3: "),
    ] {
        let error = files::parse(name, text).unwrap_err().to_string();
        assert!(error.starts_with(start), "{error}");
    }
}

fn pod() -> Value {
    let container = json!({
        "name": "main", "image": "private", "command": ["private"], "args": ["private"],
        "env": [{"name": "TOKEN", "value": "private"}],
        "ports": [{"containerPort": 1, "hostPort": 2}], "resources": {"requests": {"cpu": "2"}},
    });
    json!({
        "metadata": {
            "name": "a", "namespace": "n", "uid": "u", "labels": {"app": "a"},
            "annotations": {"last-applied": "private", names::RECORD: "private", names::GROUP: "g", names::ATTEMPT: "g/7"},
        },
        "spec": {
            "schedulerName": "other", "nodeName": "node", "priority": 5, "tolerations": [{"operator": "Exists"}],
            "containers": [container], "initContainers": [container],
            "volumes": [{"name": "private", "persistentVolumeClaim": {"claimName": "data"}}],
        },
        "status": {
            "phase": "Running", "conditions": [{"type": "Ready", "message": "private"}],
            "containerStatuses": [{"name": "main", "state": {"terminated": {"message": "private"}}}],
        },
    })
}

#[test]
fn a_saved_pod_keeps_what_decides_its_place_and_nothing_private() {
    let mut saved = Snapshot::default();
    saved.objects.push(Object::new(Resource::POD, &pod()));
    let text = saved.to_json();
    assert!(!text.contains("private"), "{text}");
    let snapshot = Snapshot::parse("f", &text).unwrap();
    let [Event::Pod(replayed)] = &snapshot.events().unwrap()[..] else { panic!("{text}") };
    let live = decode::pod(&pod().to_string()).unwrap().1;
    assert_eq!(**replayed, live);
    assert_eq!(snapshot.settings().schedulers, ["other".into(), Text::from("muster")]);
}

#[test]
fn a_saved_pod_keeps_the_names_of_its_claims_and_of_no_other_volume() {
    let mut waiting = pod();
    let volumes = json!([
        {"name": "private", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "private", "secret": {"secretName": "private"}},
    ]);
    let devices = json!([{"name": "gpu", "resourceClaimTemplateName": "gpu"}]);
    json_patch::merge(&mut waiting["spec"], &json!({"nodeName": null, "volumes": volumes, "resourceClaims": devices}));
    let mut saved = Snapshot::default();
    saved.objects.push(Object::new(Resource::POD, &waiting));
    let text = saved.to_json();
    assert!(!text.contains("private"), "{text}");
    let [Event::Pod(replayed)] = &Snapshot::parse("f", &text).unwrap().events().unwrap()[..] else { panic!("{text}") };
    let claims: Vec<String> = replayed.claims.iter().map(ToString::to_string).collect();
    assert_eq!(claims, ["PersistentVolumeClaim data", "ResourceClaimTemplate gpu"]);
}

#[test]
fn later_additions_are_passed_over_and_another_format_is_named() {
    let file = "apiVersion: muster.dev/v1\nkind: Snapshot\ntakenAt: 2026-01-01T00:00:00Z\nlater: 1\nitems:\n\
        - {apiVersion: v1, kind: Node, metadata: {name: a}}\n- {apiVersion: v9, kind: Later, metadata: {name: b}}\n";
    assert_eq!(Snapshot::parse("f", file).unwrap().events().unwrap().len(), 1);
    let error = Snapshot::parse("f", &file.replace("dev/v1", "dev/v2")).err().unwrap().to_string();
    assert!(error.contains("muster.dev/v2") && error.contains("upgrade"), "{error}");
}

#[test]
fn a_saved_record_tells_the_core_how_long_its_run_took() {
    let record = super::history::record("train", [3.0, 2.0, 1.0], json!({"stem": "train", "imageHash": "ff"}));
    let mut saved = Snapshot::default();
    saved.objects.push(Object::new(kinds::of(&record).unwrap(), &record));
    let events = Snapshot::parse("f", &saved.to_json()).unwrap().events().unwrap();
    let [Event::Run(Some(run), _)] = &events[..] else { panic!("{}", saved.to_json()) };
    assert_eq!((run.length.num_minutes(), &*run.likeness.stem, run.likeness.image), (60, "train", 255));
}

#[test]
fn every_kind_of_pod_group_and_workload_that_the_server_watches_is_kept() {
    let is_kept = |version: &str, kind: &str| kinds::of(&json!({"apiVersion": version, "kind": kind})).is_some();
    assert!(DIALECTS.iter().all(|dialect| is_kept(dialect.resource.api_version, dialect.resource.kind)));
    assert!(OWNER_KINDS.iter().all(|it| is_kept(it.resource.api_version, it.resource.kind)));
}
