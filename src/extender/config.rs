//! The KubeSchedulerConfiguration for a kube-scheduler that calls Muster. `docs/reference.md` gives the reasons.

use serde_json::{Value, json};

use crate::api::names::MUSTER;

pub fn scheduler_config(extender_url: &str, scheduler_name: &str, lease_namespace: &str) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": { "qps": 500, "burst": 1000 },
        "leaderElection": {
            "leaderElect": true,
            "resourceName": format!("{MUSTER}-kube-scheduler"),
            "resourceNamespace": lease_namespace,
        },
        "percentageOfNodesToScore": 10,
        "podMaxBackoffSeconds": 2,
        "profiles": [{ "schedulerName": scheduler_name }],
        "extenders": [{
            "urlPrefix": extender_url.trim_end_matches('/'),
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "preemptVerb": "preempt",
            "bindVerb": "bind",
            "weight": 2,
            "httpTimeout": "90s",
            "nodeCacheCapable": true,
            "ignorable": false,
        }],
    })
}
