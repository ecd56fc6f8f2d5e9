//! Affinity, spread and tolerations.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::meta::{Pairs, Str, or_default};
use crate::scheduling::model::{Labels, NodeTerm, PodTerm, PreferredTerm, Selector, Spread, Test, Text, Toleration};

/// The fields that a struct has no name for.
pub type Unknown = std::collections::BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity<'a> {
    node_affinity: Option<Required<NodeSelector, Vec<RawPreferredTerm>>>,
    #[serde(borrow)]
    pod_affinity: Option<Required<Vec<RawPodTerm<'a>>>>,
    #[serde(borrow)]
    pod_anti_affinity: Option<Required<Vec<RawPodTerm<'a>>>>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Deserialize)]
struct Required<T, Preferred = IgnoredAny> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<T>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Option<Preferred>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    #[serde(deserialize_with = "or_default")]
    node_selector_terms: Vec<RawNodeTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawNodeTerm {
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
    #[serde(deserialize_with = "or_default")]
    match_fields: Vec<Expression>,
}

impl RawNodeTerm {
    fn term(&self) -> NodeTerm {
        NodeTerm {
            labels: Selector(self.match_expressions.iter().map(Expression::test).collect()),
            name: self.match_fields.iter().map(|field| field.test().1).collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawPreferredTerm {
    weight: i32,
    #[serde(deserialize_with = "or_default")]
    preference: RawNodeTerm,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Expression {
    key: Text,
    operator: String,
    #[serde(deserialize_with = "or_default")]
    values: Vec<Text>,
}

impl NodeSelector {
    pub fn terms(&self) -> Vec<NodeTerm> {
        self.node_selector_terms.iter().map(RawNodeTerm::term).collect()
    }
}

impl Expression {
    fn test(&self) -> (Text, Test) {
        let bound = || self.values.first().and_then(|value| value.parse().ok());
        let test = match self.operator.as_str() {
            "In" => Test::In(self.values.clone().into()),
            "NotIn" => Test::NotIn(self.values.clone().into()),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            "Gt" => bound().map_or(Test::Never, Test::Above),
            "Lt" => bound().map_or(Test::Never, Test::Below),
            _ => Test::Never,
        };
        (self.key.clone(), test)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector<'a> {
    #[serde(borrow)]
    match_labels: Pairs<'a, Str<'a>>,
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
}

impl LabelSelector<'_> {
    pub fn selector(&self) -> Selector {
        let mut selector = Selector::exactly(&self.match_labels.to_labels());
        selector.0.extend(self.match_expressions.iter().map(Expression::test));
        selector
    }
}

/// The API server has already folded `matchLabelKeys` and `mismatchLabelKeys` into the selector.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawPodTerm<'a> {
    #[serde(borrow)]
    label_selector: Option<LabelSelector<'a>>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<Text>,
    #[serde(borrow)]
    namespace_selector: Option<LabelSelector<'a>>,
    topology_key: Text,
}

impl Affinity<'_> {
    pub fn node_terms(&self) -> Option<Vec<NodeTerm>> {
        Some(self.node_affinity.as_ref()?.required.as_ref()?.terms())
    }

    pub fn preferred_nodes(&self) -> Vec<PreferredTerm> {
        let terms = self.node_affinity.iter().flat_map(|rules| rules.preferred.iter().flatten());
        terms
            .map(|it| PreferredTerm { weight: it.weight.try_into().unwrap_or(0), term: it.preference.term() })
            .collect()
    }

    /// Affinity, then anti-affinity, for a pod in `namespace`.
    pub fn pod_terms(&self, namespace: &Text) -> [Vec<PodTerm>; 2] {
        let term = |raw: &RawPodTerm| {
            let own = (raw.namespaces.is_empty() && raw.namespace_selector.is_none()).then_some(namespace);
            PodTerm {
                selector: raw.label_selector.as_ref().map_or_else(Selector::nothing, LabelSelector::selector),
                namespaces: raw.namespaces.iter().chain(own).cloned().collect(),
                namespace_selector: raw.namespace_selector.as_ref().map(LabelSelector::selector),
                topology_key: raw.topology_key.clone(),
            }
        };
        let terms = [&self.pod_affinity, &self.pod_anti_affinity];
        terms.map(|rules| rules.iter().flat_map(|rules| rules.required.iter().flatten()).map(term).collect())
    }

    pub fn has_preferences(&self) -> bool {
        [&self.pod_affinity, &self.pod_anti_affinity].into_iter().flatten().any(|rules| rules.preferred.is_some())
            || self.node_affinity.as_ref().is_some_and(|rules| rules.preferred.is_some())
    }

    pub fn unknown_field(&self) -> Option<&String> {
        let of_pods = [&self.pod_affinity, &self.pod_anti_affinity].into_iter().flatten().map(|rules| &rules.unknown);
        let all = of_pods.chain(self.node_affinity.iter().map(|rules| &rules.unknown)).chain([&self.unknown]);
        all.flat_map(Unknown::keys).next()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RawSpread<'a> {
    max_skew: i64,
    topology_key: Text,
    when_unsatisfiable: String,
    #[serde(borrow)]
    label_selector: Option<LabelSelector<'a>>,
    min_domains: Option<usize>,
    node_affinity_policy: Option<String>,
    node_taints_policy: Option<String>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<Text>,
}

impl RawSpread<'_> {
    /// `None` for a constraint that is only a preference.
    pub fn hard(&self, labels: &Labels) -> Option<Spread> {
        let mut selector = self.label_selector.as_ref().map_or_else(Selector::nothing, LabelSelector::selector);
        let own = self.match_label_keys.iter().filter_map(|key| Some((key.clone(), labels.get(key)?.clone())));
        selector.0.extend(own.map(|(key, value)| (key, Test::In(vec![value].into()))));
        (self.when_unsatisfiable == "DoNotSchedule").then(|| Spread {
            selector,
            topology_key: self.topology_key.clone(),
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            honours_selector: self.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: self.node_taints_policy.as_deref() == Some("Honor"),
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawToleration<'a> {
    #[serde(borrow)]
    key: Str<'a>,
    #[serde(borrow)]
    operator: Str<'a>,
    #[serde(borrow)]
    value: Str<'a>,
    #[serde(borrow)]
    effect: Str<'a>,
}

impl RawToleration<'_> {
    /// Whether it uses an operator that is newer than the planner, and is then taken to cover any value.
    pub fn is_unmodelled(&self) -> bool {
        !matches!(&*self.operator, "" | "Equal" | "Exists")
    }

    pub fn toleration(&self) -> Toleration {
        let unless_empty = |text: &str| (!text.is_empty()).then(|| text.into());
        let value = matches!(&*self.operator, "" | "Equal").then(|| (*self.value).into());
        Toleration { key: unless_empty(&self.key), value, effect: unless_empty(&self.effect) }
    }
}
