//! The marks on a bound pod, which say what it is charged to and was promised. Only a Binding may write them.
//!
//! [`condition`] and [`guard`] state one rule twice: for the API server, so that it sends only what is to be refused,
//! and for the answer, which names the mark. To both, as to the decoder, a blank mark is an absent one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::review::{Decision, Request};
use crate::api::names::{ADMITTED, ATTEMPT, CHARGED_TO, EVICTED};

/// These never change once the pod has a node. [`EVICTED`] may be set and reworded, which is how Muster evicts.
const FIXED: [&str; 3] = [ATTEMPT, ADMITTED, CHARGED_TO];
const ALL: [&str; 4] = [ATTEMPT, ADMITTED, CHARGED_TO, EVICTED];

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    #[serde(default)]
    node_name: String,
}

/// In CEL. It must not fail on any pod, because the API server would then refuse the request.
pub fn condition(schedulers: &[String]) -> String {
    let mark = |pod: &str, key: &str| {
        let all = format!("{pod}.metadata.annotations");
        format!("(has({all}) && '{key}' in {all} ? {all}['{key}'] : '')")
    };
    let forged = ALL.map(|key| format!("{} != ''", mark("object", key))).join(" || ");
    let changed = FIXED.map(|key| format!("{} != {}", mark("object", key), mark("oldObject", key))).join(" || ");
    let reprieved = format!("{} != '' && {} == ''", mark("oldObject", EVICTED), mark("object", EVICTED));
    // An update cannot change the scheduler or the node.
    format!(
        "object.spec.schedulerName in {} && has(object.spec.nodeName) && \
         (request.operation == 'CREATE' ? ({forged}) : ({changed} || {reprieved}))",
        json!(schedulers)
    )
}

pub fn guard(request: &Request, object: &str) -> Decision {
    let refusal = refusal(request.old_object.map(|old| old.get()), object);
    let refusal = refusal.unwrap_or_else(|error| Some(format!("the pod's annotations cannot be read: {error}")));
    Decision { refusal, ..Decision::default() }
}

fn refusal(old: Option<&str>, new: &str) -> serde_json::Result<Option<String>> {
    let (old, new): (Option<Pod>, Pod) = (old.map(serde_json::from_str).transpose()?, serde_json::from_str(new)?);
    let fault = match old {
        _ if new.spec.node_name.is_empty() => None,
        None => (ALL.into_iter().find(|key| !new.mark(key).is_empty()))
            .map(|key| (key, "only Muster sets it on a pod that has a node; leave out either it or spec.nodeName")),
        Some(old) if !old.mark(EVICTED).is_empty() && new.mark(EVICTED).is_empty() => {
            Some((EVICTED, "the pod's gang is being evicted, and that cannot be taken back"))
        }
        Some(old) => (FIXED.into_iter().find(|key| old.mark(key) != new.mark(key)))
            .map(|key| (key, "it records how the pod was bound, and cannot be added, changed or removed afterwards")),
    };
    Ok(fault.map(|(key, why)| format!("metadata.annotations[{key}]: {why}")))
}

impl Pod {
    fn mark(&self, key: &str) -> &str {
        self.metadata.annotations.as_ref().and_then(|all| all.get(key)).map_or("", String::as_str)
    }
}
