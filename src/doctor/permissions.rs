//! Asks the API server whether Muster may do each thing that the chart would grant it.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::installation::Installation;
use super::{CALL, Finding, Findings, NAMES_SHOWN, Options, WEBHOOKS, webhooks, with_retries};
use crate::api::kind_description::KindDescription;
use crate::api::names::{MUSTER, journal};
use crate::human::abridged;
use crate::json::{items, text};
use crate::k8s::{Api, Resource};

const PERMISSIONS: &str = include_str!("../../manifests/chart/permissions.yaml");

#[derive(Deserialize)]
struct Feature {
    cluster: Vec<Rule>,
    namespace: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    #[serde(default)]
    resource_names: Vec<String>,
    verbs: Vec<String>,
}

pub async fn check(api: &Api, options: &Options, found: &Installation) -> Findings {
    let mut features: BTreeMap<String, Feature> = serde_saphyr::from_str(PERMISSIONS)?;
    features.entry("owners".into()).and_modify(|owners| owners.cluster.extend(configured_kinds(found)));
    let account = found.pod["serviceAccountName"].as_str();
    let account = account.map(|name| format!("system:serviceaccount:{}:{name}", found.namespace));
    let user = options.muster_user.clone().or(account);
    let who = user.as_deref().unwrap_or("the current user");
    let has_webhooks = webhooks::are_on(api, options, found).await?;
    let is_on = |feature: &str| match feature {
        "webhooks" => has_webhooks,
        "workloads" => !found.has_flag("--no-workloads"),
        "marks" => !found.has_flag("--no-autoscaler-marks"),
        "provisioning" => super::autoscalers::class(options, found).is_some(),
        _ => true,
    };

    let (mut findings, mut granted) = (Vec::new(), Vec::new());
    for (name, feature) in features.iter().filter(|(name, _)| is_on(name)) {
        let in_cluster = feature.cluster.iter().flat_map(|rule| rule.actions("", options));
        let actions = in_cluster.chain(feature.namespace.iter().flat_map(|it| it.actions(&found.namespace, options)));
        let reviews = stream::iter(actions).map(|action| denial(api, user.as_deref(), action)).buffered(4);
        let denied: Vec<String> = reviews.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();
        let message = format!("for {name}, {who} may not: {}", abridged(&denied, NAMES_SHOWN));
        let fix = "apply the roles of this version's chart or bundle";
        match name.as_str() {
            _ if denied.is_empty() => granted.push(name.as_str()),
            "workloads" => findings.push(Finding::warning(message, format!("{fix}, or serve with --no-workloads"))),
            "claims" => {
                findings.push(Finding::warning(format!("{message}; a gang that lacks a claim will hold room"), fix));
            }
            "marks" => findings
                .push(Finding::warning(format!("{message}; autoscalers may remove nodes that gangs collect"), fix)),
            "owners" => findings.push(Finding::warning(format!("{message}; no gang is derived from those"), fix)),
            "records" => findings.push(Finding::warning(format!("{message}; runs may get no record"), fix)),
            _ => findings.push(Finding::error(message, fix)),
        }
    }
    if !granted.is_empty() {
        findings.push(Finding::ok(format!("{who} has every permission for {}", granted.join(", "))));
    }
    Ok(findings)
}

/// The right to read each kind that the server has an `--owner-kind` for.
fn configured_kinds(found: &Installation) -> impl Iterator<Item = Rule> {
    let containers = ["initContainers", "containers"].into_iter().flat_map(|list| items(&found.pod[list]));
    let args = containers.flat_map(|container| items(&container["args"])).map(text);
    let kinds = args.filter_map(|arg| arg.strip_prefix("--owner-kind=")?.parse::<KindDescription>().ok());
    kinds.map(|kind| Rule {
        api_groups: Vec::from_iter(kind.api_version.split('/').next().map(String::from)),
        resources: vec![kind.plural],
        resource_names: Vec::new(),
        verbs: ["get", "list", "watch"].map(String::from).into(),
    })
}

impl Rule {
    /// As the `resourceAttributes` of an access review.
    fn actions(&self, namespace: &str, options: &Options) -> Vec<Value> {
        let name = self.resource_names.first().map(|name| match name.as_str() {
            MUSTER => options.lease_name.clone(),
            WEBHOOKS => options.webhook_name.clone(),
            _ if *name == journal(MUSTER, 0) => journal(&options.lease_name, 0),
            _ => name.clone(),
        });
        let mut actions = Vec::new();
        for group in &self.api_groups {
            for resource in &self.resources {
                let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                actions.extend(self.verbs.iter().map(|verb| {
                    json!({
                        "verb": verb, "group": group, "resource": resource, "subresource": subresource,
                        "namespace": namespace, "name": name,
                    })
                }));
            }
        }
        actions
    }
}

/// The action in words, if it is not allowed.
async fn denial(api: &Api, user: Option<&str>, action: Value) -> anyhow::Result<Option<String>> {
    let mut spec = json!({ "resourceAttributes": action });
    if let Some(user) = user {
        let mut groups = vec!["system:authenticated".to_owned()];
        if let Some((namespace, _)) = user.strip_prefix("system:serviceaccount:").and_then(|it| it.split_once(':')) {
            groups.extend(["system:serviceaccounts".to_owned(), format!("system:serviceaccounts:{namespace}")]);
        }
        spec["user"] = user.into();
        spec["groups"] = groups.into();
    }
    let resource = if user.is_some() { Resource::SUBJECT_ACCESS_REVIEW } else { Resource::SELF_ACCESS_REVIEW };
    let (path, request) = (resource.collection(None), json!({ "spec": spec }));
    let review: Value = serde_json::from_slice(&with_retries(|| api.post(CALL, &path, &request)).await?)?;
    let part = |joint: &str, key: &str| match text(&action[key]) {
        "" => String::new(),
        part => format!("{joint}{part}"),
    };
    let words = [part("", "verb"), part(" ", "resource"), part(".", "group"), part("/", "subresource")];
    Ok((review["status"]["allowed"] != true).then(|| words.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::owners::{OWNER_KINDS, TRAINING_RUNTIMES, operator_kinds};
    use crate::decode::CLAIM_KINDS;

    fn allows(rules: &[Rule], resource: Resource, verb: &str) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|entry| entry == wanted);
        rules.iter().any(|rule| {
            has(&rule.api_groups, resource.group()) && has(&rule.resources, resource.plural) && has(&rule.verbs, verb)
        })
    }

    #[test]
    fn the_chart_lets_the_server_and_readers_see_every_kind_of_owner_and_claim() {
        let features: BTreeMap<String, Feature> = serde_saphyr::from_str(PERMISSIONS).unwrap();
        let template = include_str!("../../manifests/chart/templates/reader.yaml");
        let rules = template.split_once("rules:").unwrap().1.split_once("{{").unwrap().0;
        let reader: Vec<Rule> = serde_saphyr::from_str(rules).unwrap();
        for resource in OWNER_KINDS.iter().map(|owner| owner.resource) {
            let kind = resource.kind;
            for verb in ["get", "list", "watch"] {
                assert!(allows(&features["scheduling"].cluster, resource, verb), "permissions.yaml: {verb} {kind}");
            }
            assert!(allows(&reader, resource, "list"), "reader.yaml: list {kind}");
        }
        for resource in operator_kinds().map(|owner| owner.resource) {
            for verb in ["get", "list", "watch"] {
                assert!(allows(&features["owners"].cluster, resource, verb), "permissions.yaml: {verb} {resource:?}");
            }
        }
        for resource in operator_kinds().map(|owner| owner.resource).chain(TRAINING_RUNTIMES) {
            assert!(allows(&reader, resource, "list"), "reader.yaml: list {resource:?}");
        }
        for (kind, resource) in CLAIM_KINDS {
            for verb in ["list", "watch"] {
                assert!(allows(&features["claims"].cluster, resource, verb), "permissions.yaml: {verb} {kind:?}");
            }
            assert!(allows(&reader, resource, "list"), "reader.yaml: list {kind:?}");
        }
    }
}
