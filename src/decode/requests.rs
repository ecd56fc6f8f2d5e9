//! What a pod asks for, by kube-scheduler's formula.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::meta::{Pairs, Str};
use crate::api::quantity::Quantity;
use crate::scheduling::model::{CPU, MEMORY, PODS, Resources};

/// A quantity in a built-in object. The API server has checked it, and writes it as a string.
pub struct Checked(pub Quantity);

impl<'de> Deserialize<'de> for Checked {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&serde_json::value::RawValue>::deserialize(deserializer)?;
        raw.get().trim_matches('"').parse().map(Self).map_err(serde::de::Error::custom)
    }
}

pub type ResourceList<'a> = Pairs<'a, Checked>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Requirements<'a> {
    #[serde(borrow)]
    pub requests: ResourceList<'a>,
}

/// Exact sums. kube-scheduler rounds once, at the end.
#[derive(Clone, Default)]
pub struct Total<'a>(BTreeMap<&'a str, Quantity>);

impl<'a> Total<'a> {
    pub fn of(list: &'a ResourceList) -> Self {
        Self(list.0.iter().map(|(name, amount): &(Str, Checked)| (&**name, amount.0)).collect())
    }

    /// What a status says that the kubelet has applied or set aside, if it says anything.
    pub fn granted(applied: &'a Option<Requirements>, allocated: &'a ResourceList) -> Option<Self> {
        let known = applied.as_ref().map(|it| Self::of(&it.requests));
        (known.is_some() || !allocated.0.is_empty()).then(|| known.unwrap_or_default().at_least(&Self::of(allocated)))
    }

    fn combine(mut self, other: &Self, how: fn(Quantity, Quantity) -> Quantity) -> Self {
        for (name, amount) in &other.0 {
            self.0.entry(name).and_modify(|known| *known = how(*known, *amount)).or_insert(*amount);
        }
        self
    }

    fn plus(self, other: &Self) -> Self {
        self.combine(other, std::ops::Add::add)
    }

    fn at_least(self, other: &Self) -> Self {
        self.combine(other, Ord::max)
    }
}

/// Whether a pod may yet get what its spec asks for, where that is not what it has.
#[derive(Clone, Copy)]
pub enum Resize {
    /// It counts as the larger of the two.
    Possible,
    /// The kubelet has refused for good, so it counts as what it has.
    Infeasible,
}

impl Resize {
    pub fn container<'a>(self, asked: Total<'a>, granted: Option<Total<'a>>) -> Total<'a> {
        match (self, granted) {
            (_, None) => asked,
            (Self::Possible, Some(granted)) => asked.at_least(&granted),
            (Self::Infeasible, Some(granted)) => granted,
        }
    }

    /// For pod-level requests. The status also sums up the containers, so only what the spec names is read from it.
    pub fn pod<'a>(self, asked: Total<'a>, granted: Option<Total<'a>>) -> Total<'a> {
        let Some(mut granted) = granted else { return asked };
        granted.0.retain(|name, _| asked.0.contains_key(name));
        match self {
            Self::Possible => asked.at_least(&granted),
            Self::Infeasible => asked.combine(&granted, |_, has| has),
        }
    }
}

/// `init` is in order, each with whether it is a sidecar that keeps running.
pub fn pod_requests<'a>(
    containers: impl Iterator<Item = Total<'a>>,
    init: impl Iterator<Item = (Total<'a>, bool)>,
    mut pod_level: Total<'a>,
    overhead: &Total<'a>,
) -> Resources {
    let (mut sidecars, mut peak) = (Total::default(), Total::default());
    for (mut running, is_sidecar) in init {
        // Of what it does not ask for itself, no more is in use now than once every sidecar runs.
        for (name, amount) in &mut running.0 {
            *amount = *amount + sidecars.0.get(name).copied().unwrap_or_default();
        }
        peak = peak.at_least(&running);
        if is_sidecar {
            sidecars = sidecars.at_least(&running);
        }
    }
    let steady = containers.fold(sidecars, |sum, requests| sum.plus(&requests));
    pod_level.0.retain(|name, _| [CPU, MEMORY].contains(name) || name.starts_with("hugepages-"));
    let total = steady.at_least(&peak).combine(&pod_level, |_, stated| stated).plus(overhead);
    let mut requests = Resources::from_quantities(total.0);
    requests.add_one(&PODS.into(), 1);
    requests
}
