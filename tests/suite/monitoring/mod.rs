//! The alert rules, their runbook and the Grafana dashboard.

#[cfg(feature = "outside-tools")]
mod prometheus;

use std::fs;

use crate::harness::*;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/monitoring/alerts.yaml");
const FIRING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/monitoring/firing.yaml");
const RUNBOOK: &str = include_str!("../../../docs/operations.md");

fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

fn rules() -> Vec<Value> {
    items(&fs::read_to_string(RULES).unwrap().documents().unwrap()[0]["groups"][0]["rules"]).to_vec()
}

#[test]
fn each_alert_has_a_firing_case_and_a_runbook_entry() {
    let firing = fs::read_to_string(FIRING).unwrap();
    for rule in rules() {
        let name = rule["alert"].as_str().unwrap();
        assert!(RUNBOOK.contains(&format!("\n## {name}\n")) && firing.contains(name), "{name}");
        assert_eq!(rule["annotations"]["runbook"], format!("docs/operations.md#{}", name.to_lowercase()));
    }
}
