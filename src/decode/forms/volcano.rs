//! Volcano's PodGroup with its `subGroupPolicy` and `networkTopology`, and the HyperNodes that the latter refers to.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Levels, Packing, members};
use crate::api::layout::Part;
use crate::api::limits::{KEY, PARTS, brief};
use crate::decode::custom::RawCustom;
use crate::decode::podgroup_spec::{ForeignSpec, foreign_spec, typed};
use crate::json::{items, non_empty};
use crate::k8s::syntax::is_label_key;
use crate::scheduling::model::{GangSpec, LevelName, Referent, ReferentKey, Text, Tier};

/// A group gets no more warnings than this.
const MOST_IGNORED: usize = 5;

/// Beside what it shares with other projects.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    network_topology: Option<NetworkTopology>,
    sub_group_policy: Option<Vec<Policy>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetworkTopology {
    mode: Option<Mode>,
    highest_tier_allowed: Option<i64>,
    highest_tier_name: Option<String>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Hard,
    Soft,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Policy {
    name: Option<String>,
    label_selector: Option<Selector>,
    match_label_keys: Option<Vec<String>>,
    sub_group_size: Option<i32>,
    min_sub_groups: Option<i32>,
    network_topology: Option<NetworkTopology>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
struct Expression {
    key: String,
    operator: String,
    values: Option<Vec<String>>,
}

pub fn spec(written: &Value) -> Result<GangSpec, String> {
    let (mut spec, own): (ForeignSpec, Spec) = (typed(written)?, typed(written)?);
    // Volcano's own controller adds quota names such as `requests.cpu` and `count/pods`, which no node has.
    let is_quota_name = |name: &str| ["requests.", "limits.", "count/"].iter().any(|prefix| name.starts_with(prefix));
    if let Some(resources) = &mut spec.min_resources {
        resources.retain(|name, _| !is_quota_name(name));
    }
    // Volcano ignores the roles when together they ask for more than the quorum.
    let total = |roles: &BTreeMap<String, i32>| roles.values().map(|count| i64::from(*count)).sum::<i64>();
    let quorum = spec.min_member.filter(|quorum| *quorum > 0);
    if let (Some(quorum), Some(roles)) = (quorum, &spec.min_task_member)
        && total(roles) > quorum.into()
    {
        spec.min_task_member = None;
    }
    let (policies, mut levels, mut in_parts) = (own.sub_group_policy.unwrap_or_default(), Levels::default(), 0i32);
    PARTS.check("spec.subGroupPolicy", policies.len())?;
    let packing = packing("spec", own.network_topology, &mut levels)?;
    for (index, policy) in policies.into_iter().enumerate() {
        let Some(part) = part(index, policy, &mut levels)? else { continue };
        in_parts = in_parts.saturating_add(part.min_member.unwrap_or(0).saturating_mul(part.min_replicas.unwrap_or(0)));
        spec.layout.parts.push(part);
    }
    if members("subGroupSize times minSubGroups", in_parts)? > spec.min_member.unwrap_or(0).max(0) {
        spec.min_member = Some(in_parts);
    }
    let gang = foreign_spec(spec).map_err(|fault| fault.replace("spec.parts", "spec.subGroupPolicy"))?;
    Ok(GangSpec { topology: packing.of_gang(), levels: levels.0, ..gang })
}

/// The labels that a policy's pods have. An error says why it has no effect.
fn match_labels(policy: &Policy) -> Result<BTreeMap<String, String>, String> {
    let (selector, replica_keys) =
        (policy.label_selector.as_ref(), policy.match_label_keys.as_deref().unwrap_or_default());
    let mut labels = selector.and_then(|it| it.match_labels.clone()).unwrap_or_default();
    let expressions = selector.and_then(|it| it.match_expressions.as_deref()).unwrap_or_default();
    for Expression { key, operator, values } in expressions {
        match (operator.as_str(), values.as_deref().unwrap_or_default()) {
            ("In", [value]) if labels.get(key).is_none_or(|known| known == value) => {
                labels.insert(key.clone(), value.clone());
            }
            ("Exists", _) if replica_keys.contains(key) => {}
            _ => return Err(format!("Muster cannot pick a subgroup's pods by {key} {operator}; use matchLabels")),
        }
    }
    if labels.is_empty() && replica_keys.is_empty() {
        return Err("it has no labelSelector or matchLabelKeys".to_owned());
    }
    Ok(labels)
}

/// Absent for a policy that has no effect.
fn part(index: usize, policy: Policy, levels: &mut Levels) -> Result<Option<Part>, String> {
    let Ok(match_labels) = match_labels(&policy) else { return Ok(None) };
    let (field, replica_keys) = (format!("spec.subGroupPolicy[{index}]"), policy.match_label_keys.unwrap_or_default());
    if replica_keys.is_empty() && policy.min_sub_groups > Some(1) {
        return Err(format!("{field}.minSubGroups: without matchLabelKeys there is only one subgroup"));
    }
    let name = policy.name.filter(|name| !name.is_empty()).unwrap_or_else(|| format!("policy-{index}"));
    Ok(Some(Part {
        match_labels,
        matches_any_role: true,
        replica_keys,
        min_member: Some(members(&format!("{field}.subGroupSize"), policy.sub_group_size.unwrap_or(1))?),
        min_replicas: Some(members(&format!("{field}.minSubGroups"), policy.min_sub_groups.unwrap_or(0))?),
        ..packing(&field, policy.network_topology, levels)?.of_part(&name)
    }))
}

fn packing(field: &str, topology: Option<NetworkTopology>, levels: &mut Levels) -> Result<Packing, String> {
    let Some(topology) = topology else { return Ok(Packing::default()) };
    let field = format!("{field}.networkTopology");
    let level = match (topology.highest_tier_allowed, topology.highest_tier_name.filter(|name| !name.is_empty())) {
        (Some(_), Some(_)) => return Err(format!("{field}: give highestTierAllowed or highestTierName, not both")),
        (Some(number), None) => Some(LevelName::TierUpTo(number)),
        (None, name) => name.map(|name| LevelName::TierNamed(name.into())),
    };
    Ok(match level {
        Some(level) if topology.mode != Some(Mode::Soft) => {
            Packing { required: Some(levels.add(field, level)?), preferred: None }
        }
        level => {
            Packing { required: None, preferred: Some(levels.add(field, level.unwrap_or(LevelName::LowestTier))?) }
        }
    })
}

/// What the spec asks for in vain.
pub fn ignored(spec: &Value) -> Vec<String> {
    let policies = typed::<Spec>(spec).ok().and_then(|own| own.sub_group_policy).unwrap_or_default();
    let idle = policies.iter().enumerate().filter_map(|(index, policy)| Some((index, match_labels(policy).err()?)));
    let notes = idle.map(|(index, why)| brief(format!("spec.subGroupPolicy[{index}] has no effect: {why}")));
    notes.take(MOST_IGNORED).collect()
}

pub fn hyper_node(raw: &RawCustom) -> (ReferentKey, Referent) {
    let name = non_empty(&raw.spec["tierName"]).filter(|name| name.len() <= KEY.most);
    // One that Volcano has discovered from node labels carries its label, and has the key for its tier's name.
    let discovered = name.filter(|name| raw.metadata.labels.get(name).is_some());
    let label = discovered.or_else(|| selected_by(&raw.spec)).filter(|key| is_label_key(key));
    let tier = Tier {
        number: raw.spec["tier"].as_i64().unwrap_or(0),
        name: name.map(Text::from),
        label: label.map(Text::from),
    };
    (ReferentKey::HyperNode(raw.metadata.name.clone()), Referent::HyperNode(tier))
}

/// The key, if a HyperNode's members are the nodes that have one label.
fn selected_by(spec: &Value) -> Option<&str> {
    let [member] = items(&spec["members"]) else { return None };
    let selector = &member["selector"]["labelMatch"];
    let labels = selector["matchLabels"].as_object().filter(|labels| labels.len() == 1)?;
    let is_plain = member["type"] == "Node" && items(&selector["matchExpressions"]).is_empty();
    labels.keys().next().map(String::as_str).filter(|_| is_plain)
}
