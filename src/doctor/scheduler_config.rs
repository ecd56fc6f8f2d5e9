//! Settings of kube-scheduler that break a promise or slow gangs down.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::Finding;
use crate::api::duration;
use crate::json::{items, text};

/// The default `maxScheduleTime`, for which a member may wait in its bind call.
const ATTEMPT: Duration = Duration::from_secs(60);

/// What kube-scheduler uses when `httpTimeout` is not set.
const STOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub fn check(config: &Value) -> Vec<Finding> {
    // Only one extender may bind, and Muster must.
    let mut extenders = items(&config["extenders"]).iter();
    let binder = extenders.clone().find(|extender| extender["bindVerb"] == "bind");
    let Some(extender) = binder.or_else(|| extenders.find(|extender| extender["filterVerb"] == "filter")) else {
        let fix = "start from what `muster scheduler-config` prints";
        return vec![Finding::error("no extender has Muster's verbs", fix)];
    };
    let mut findings = Vec::new();
    let mut error = |wrong: bool, message: &str, fix: &str| {
        if wrong {
            findings.push(Finding::error(message, fix));
        }
    };
    error(
        extender["ignorable"] == true,
        "ignorable is true: when Muster is down or turns a bind down, members start alone",
        "set ignorable: false",
    );
    error(
        !items(&extender["managedResources"]).is_empty(),
        "managedResources is set: a member that asks for none of them bypasses its gang",
        "remove managedResources",
    );
    for (verb, harm) in [
        ("filter", "members are not sent to their planned nodes"),
        ("bind", "members are bound one by one"),
        ("preempt", "kube-scheduler evicts pods for a single member"),
    ] {
        let key = format!("{verb}Verb");
        error(extender[&key] != verb, &format!("{key} is not {verb:?}: {harm}"), &format!("set {key}: {verb}"));
    }

    let mut warn = |wrong: bool, message: &str, fix: &str| {
        if wrong {
            findings.push(Finding::warning(message, fix));
        }
    };
    let timeout = duration::parse(text(&extender["httpTimeout"])).unwrap_or(STOCK_TIMEOUT);
    warn(
        timeout < ATTEMPT,
        &format!("httpTimeout is {timeout:?}: a gang whose members take longer than that to gather may never start"),
        "set httpTimeout: 90s, or more than the longest maxScheduleTime",
    );
    warn(
        extender["nodeCacheCapable"] != true,
        "nodeCacheCapable is not true: every call carries every node in full",
        "set nodeCacheCapable: true",
    );
    let url: http::Uri = text(&extender["urlPrefix"]).parse().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback());
    let has = |keys: [&str; 2]| keys.iter().any(|key| !text(&extender["tlsConfig"][key]).is_empty());
    let is_mutual = url.scheme_str() == Some("https") && has(["caFile", "caData"]) && has(["certFile", "certData"]);
    warn(
        !is_local && !is_mutual,
        &format!("{url} is called off loopback without mutual TLS: anyone who reaches it can place pods"),
        "give `muster serve` --extender-tls-cert, and `muster scheduler-config` --tls-ca",
    );
    if findings.is_empty() {
        findings.push(Finding::ok("no unsafe setting"));
    }
    findings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::doctor::Status;
    use crate::extender::config::scheduler_config;

    fn findings(patch: Value) -> Vec<Finding> {
        let mut config = scheduler_config("http://127.0.0.1:8888", "muster", "kube-system");
        json_patch::merge(&mut config["extenders"][0], &patch);
        check(&config)
    }

    #[test]
    fn any_share_of_the_nodes_may_be_sampled() {
        for share in [Value::Null, 1.into(), 100.into()] {
            let mut config = scheduler_config("http://127.0.0.1:8888", "muster", "kube-system");
            config["percentageOfNodesToScore"] = share;
            assert_eq!(check(&config)[0].status, Status::Ok);
        }
    }

    #[test]
    fn the_shipped_settings_pass_and_each_unsafe_one_is_named_with_its_fix() {
        let tls = json!({"urlPrefix": "https://muster.example", "tlsConfig": {"caFile": "a", "certFile": "b"}});
        for safe in [json!({}), tls, json!({"httpTimeout": "2m", "managedResources": []})] {
            assert_eq!(findings(safe)[0].status, Status::Ok);
        }
        let cases = [
            (json!({"ignorable": true}), Status::Error, "ignorable: false"),
            (json!({"managedResources": [{"name": "nvidia.com/gpu"}]}), Status::Error, "remove managedResources"),
            (json!({"bindVerb": null}), Status::Error, "bindVerb: bind"),
            (json!({"bindVerb": null, "filterVerb": null}), Status::Error, "muster scheduler-config"),
            (json!({"httpTimeout": "10s"}), Status::Warning, "httpTimeout: 90s"),
            (json!({"httpTimeout": null}), Status::Warning, "httpTimeout: 90s"),
            (json!({"nodeCacheCapable": false}), Status::Warning, "nodeCacheCapable: true"),
            (json!({"urlPrefix": "http://muster.example"}), Status::Warning, "--tls-ca"),
        ];
        for (patch, status, fix) in cases {
            let [finding] = &findings(patch.clone())[..] else { panic!("not one finding for {patch}") };
            assert!(finding.status == status && finding.fix.as_ref().unwrap().contains(fix), "{patch}: {finding:?}");
        }
    }
}
