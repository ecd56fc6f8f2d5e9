//! The kinds, with their names, versions, columns and fields.

use crate::harness::{Manifest, Value};
use crate::release::{Facts, ROOT, Release, fields, items, offline, printed, text};

#[test]
fn no_released_crd_field_is_gone_or_has_become_required() {
    let today = describe(&printed(offline(ROOT, &["crds"])).documents().unwrap());
    for release in Release::all() {
        release.is_kept("parts of CRDs", &describe(&release.crds()), &today);
    }
}

fn describe(crds: &[Value]) -> Facts {
    let mut facts = Facts::new();
    for spec in crds.iter().map(|crd| &crd["spec"]) {
        let names = &spec["names"];
        let kind = format!("{}.{}", text(&names["kind"]), text(&spec["group"]));
        facts.insert(format!("{kind} is {}", text(&spec["scope"])));
        let aliases = items(&names["shortNames"]).iter().chain(items(&names["categories"]));
        facts.extend(aliases.chain([&names["plural"], &names["singular"]]).map(|it| format!("{kind} answers to {it}")));
        for version in items(&spec["versions"]).iter().filter(|version| version["served"] == true) {
            let kind = format!("{kind}/{}", text(&version["name"]));
            facts
                .extend(fields(&version["subresources"]).map(|(name, _)| format!("{kind} has the subresource {name}")));
            let columns = items(&version["additionalPrinterColumns"]);
            facts.extend(columns.iter().map(|column| format!("{kind} has the column {}", column["name"])));
            describe_field(&format!("{kind} "), &version["schema"]["openAPIV3Schema"], &mut facts);
        }
    }
    facts
}

fn describe_field(path: &str, schema: &Value, facts: &mut Facts) {
    for key in ["type", "default", "nullable", "x-kubernetes-preserve-unknown-fields", "x-kubernetes-int-or-string"] {
        facts.extend(schema.get(key).map(|value| format!("{path} has {key} {value}")));
    }
    facts.extend(items(&schema["enum"]).iter().map(|value| format!("{path} may be {value}")));
    for (name, field) in fields(&schema["properties"]) {
        if !items(&schema["required"]).iter().any(|required| required == name) {
            facts.insert(format!("{path}.{name} is optional"));
        }
        describe_field(&format!("{path}.{name}"), field, facts);
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if schema[key].is_object() {
            describe_field(&format!("{path}{step}"), &schema[key], facts);
        }
    }
}
