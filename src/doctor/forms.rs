//! Which of other projects' kinds of gang the cluster serves, and whether kube-scheduler would handle one itself.

use serde_json::Value;

use super::{Finding, Findings, read};
use crate::api::resources::NATIVE_WORKLOAD;
use crate::decode::DIALECTS;
use crate::json::{items, text};
use crate::k8s::Api;

/// With either, kube-scheduler makes trial calls of the extender, and preempts for a group without asking it.
const GATES: [&str; 2] = ["GenericWorkload=true", "GangScheduling=true"];

/// `pod` is the spec of Muster's pod, if it has one.
pub async fn check(api: &Api, pod: &Value) -> Findings {
    let foreign = DIALECTS.iter().filter(|dialect| !dialect.is_own()).map(|dialect| dialect.resource);
    let mut served = Vec::new();
    for kind in foreign.chain([NATIVE_WORKLOAD]) {
        if items(&read(api, &kind.discovery_path()).await?["resources"]).iter().any(|it| it["name"] == kind.plural) {
            served.push(kind.full_name());
        }
    }
    let mut findings = Vec::from_iter(gate_in(pod).map(|gate| {
        Finding::error(
            format!("Muster's kube-scheduler has {gate}, so it would gather and preempt for Kubernetes' own groups"),
            "turn the gate on only in the API server and the controller manager",
        )
    }));
    if !served.is_empty() {
        findings.push(Finding::ok(format!("gangs are also read from {}", served.join(", "))));
    }
    Ok(findings)
}

fn gate_in(pod: &Value) -> Option<&'static str> {
    let words =
        || items(&pod["containers"]).iter().flat_map(|it| items(&it["command"]).iter().chain(items(&it["args"])));
    GATES.into_iter().find(|gate| words().any(|word| text(word).contains(gate)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_gate_is_found_only_where_it_is_on() {
        let pod = |gates: &str| json!({"containers": [{}, {"args": [format!("--feature-gates={gates}")]}]});
        assert_eq!(super::gate_in(&pod("A=true,GangScheduling=true")), Some("GangScheduling=true"));
        assert_eq!(super::gate_in(&pod("GenericWorkload=false")), None);
    }
}
