//! The values of the Helm chart.

use std::path::Path;

use muster::sandbox::binaries::{self, Choice};

use crate::harness::Value;
use crate::release::{Facts, Release, fields, items, printed, read};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart");

#[test]
fn no_released_chart_value_is_gone() {
    let today = values();
    for release in Release::all() {
        release.is_kept("chart values", &release.facts("chart-values.txt"), &today);
    }
}

#[tokio::test]
async fn the_chart_renders_with_the_values_of_a_release() {
    let (helm, home) = (binaries::helm(&Choice::from_env().unwrap()).await.unwrap(), tempfile::tempdir().unwrap());
    for release in Release::all() {
        let mut command = tokio::process::Command::new(&helm);
        command.args(["template", "muster", CHART, "--kube-version", "1.34.3", "--values"]);
        command.arg(release.0.join("values.yaml")).env("KUBECONFIG", home.path().join("none"));
        command.envs(["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"].map(|name| (name, home.path())));
        assert!(printed(command.output().await.unwrap()).contains("kind: Deployment"));
    }
}

/// What the schema accepts, and which of that `values.yaml` sets.
pub fn values() -> Facts {
    let chart = Path::new(CHART);
    let schema: Value = serde_json::from_str(&read(&chart.join("values.schema.json"))).unwrap();
    let defaults: Value = serde_saphyr::from_str(&read(&chart.join("values.yaml"))).unwrap();
    let mut facts = Facts::new();
    describe("", &schema, &defaults, &schema, &mut facts);
    facts
}

fn describe(path: &str, schema: &Value, default: &Value, root: &Value, facts: &mut Facts) {
    let schema = schema["$ref"].as_str().map_or(schema, |target| root.pointer(&target[1..]).unwrap());
    facts.extend(items(&schema["enum"]).iter().map(|value| format!("{path} may be {value}")));
    if !path.is_empty() {
        let types = schema["type"].as_str().into_iter().chain(items(&schema["type"]).iter().filter_map(Value::as_str));
        facts.extend(types.map(|name| format!("{path} takes {name}")));
        if !default.is_null() {
            facts.insert(format!("{path} is in values.yaml"));
        }
    }
    for (name, field) in fields(&schema["properties"]) {
        describe(&format!("{path}.{name}"), field, &default[name], root, facts);
    }
    if schema["items"].is_object() {
        describe(&format!("{path}[]"), &schema["items"], &Value::Null, root, facts);
    }
}
