//! Whether each CRD is there, whose it is, and whether it has every field that this version writes.

use serde_json::Value;

use super::{Finding, Findings, NAMES_SHOWN, read};
use crate::api::resources::{DAILY_USAGE, GANG_RUN};
use crate::api::{self, names};
use crate::human::abridged;
use crate::json::{items, text};
use crate::k8s::{Api, Resource};

/// Muster schedules without these, with this loss.
const FOR_RECORDS: [(Resource, &str); 2] =
    [(GANG_RUN, "runs get no record"), (DAILY_USAGE, "old records of runs cannot be folded into daily totals")];

pub async fn check(api: &Api) -> Findings {
    let (mut findings, mut current, mut absent, mut theirs) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for wanted in api::crds() {
        let kind = wanted.spec.names.kind.clone();
        let is_needed = wanted.spec.group == names::POD_GROUP_API;
        let is_only_ours = wanted.spec.group == names::QUEUE_API;
        let wanted = serde_json::to_value(wanted)?;
        let name = text(&wanted["metadata"]["name"]);
        let live = read(api, &Resource::CRD.object(None, name)).await?;
        let fix = format!("run `muster crds {kind} | kubectl apply --server-side --force-conflicts -f -`");
        match lacking(&live, &wanted) {
            _ if live.is_null() && is_needed => findings.push(Finding::error(format!("{name} is not installed"), fix)),
            _ if live.is_null()
                && let Some((_, loss)) = FOR_RECORDS.iter().find(|(it, _)| it.kind == kind) =>
            {
                findings.push(Finding::warning(format!("{name} is not installed, so {loss}"), fix));
            }
            _ if live.is_null() => absent.push(kind),
            _ if !is_needed && !is_only_ours && live["metadata"]["labels"][names::OWN_CRD] != "true" => {
                theirs.push(kind)
            }
            fields if fields.is_empty() => current.push(kind),
            fields => findings
                .push(Finding::error(format!("{name} is out of date: no {}", abridged(&fields, NAMES_SHOWN)), fix)),
        }
    }
    let notes = [
        ("up to date", current),
        ("not installed, so not in use", absent),
        ("another operator's, and left to it unless named in --workloads", theirs),
    ];
    let notes = notes.iter().filter(|(_, kinds)| !kinds.is_empty());
    findings.extend(notes.map(|(state, kinds)| Finding::ok(format!("{state}: {}", kinds.join(", ")))));
    Ok(findings)
}

/// The API server would drop these fields without a word.
fn lacking(live: &Value, wanted: &Value) -> Vec<String> {
    let wanted = &wanted["spec"]["versions"][0];
    let same = |version: &&Value| version["name"] == wanted["name"] && version["served"] == true;
    let Some(live) = items(&live["spec"]["versions"]).iter().find(same) else {
        return vec![format!("version {}", text(&wanted["name"]))];
    };
    let mut fields = Vec::new();
    if live["subresources"]["status"].is_null() && !wanted["subresources"]["status"].is_null() {
        fields.push("status subresource".to_owned());
    }
    compare(&live["schema"]["openAPIV3Schema"], &wanted["schema"]["openAPIV3Schema"], "", &mut fields);
    fields
}

fn compare(live: &Value, wanted: &Value, path: &str, lacking: &mut Vec<String>) {
    for (name, field) in wanted["properties"].as_object().into_iter().flatten() {
        match &live["properties"][name] {
            Value::Null if live["x-kubernetes-preserve-unknown-fields"] == true => {}
            Value::Null => lacking.push(format!("{path}{name}")),
            known => compare(known, field, &format!("{path}{name}."), lacking),
        }
    }
    for inner in ["items", "additionalProperties"].into_iter().filter(|inner| wanted[inner].is_object()) {
        compare(&live[inner], &wanted[inner], path, lacking);
    }
}
