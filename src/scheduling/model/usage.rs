//! What is charged to a queue, where, and for whom.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Amount, CPU, Resources, Text, Time};

/// The names of the Flavors that select a node, sorted. There is more than one only where Flavors overlap.
pub type FlavorSet = Arc<[Text]>;

/// Resources in all, and the part of them that is on the nodes of each Flavor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub total: Resources,
    pub by_flavor: BTreeMap<Text, Resources>,
}

impl Usage {
    pub fn add(&mut self, requests: &Resources, flavors: &[Text], times: Amount) {
        self.total.add(requests, times);
        flavors.iter().for_each(|flavor| add_under(&mut self.by_flavor, flavor, requests, times));
    }

    pub fn on(&self, flavor: &str, resource: &str) -> Amount {
        self.by_flavor.get(flavor).map_or(0, |resources| resources.get(resource))
    }
}

impl From<Resources> for Usage {
    fn from(total: Resources) -> Self {
        Self { total, by_flavor: BTreeMap::new() }
    }
}

/// Adds to one entry of a map that keeps no empty ones.
pub fn add_under<K: Ord + Clone>(map: &mut BTreeMap<K, Resources>, key: &K, requests: &Resources, times: Amount) {
    let sum = match map.get_mut(key) {
        Some(sum) => sum,
        None => map.entry(key.clone()).or_default(),
    };
    sum.add(requests, times);
    if sum.is_empty() {
        map.remove(key);
    }
}

/// The name that a user is counted under. Where the user is not known, the namespace stands in.
pub fn user_or_namespace(user: Option<&str>, namespace: &str) -> Text {
    user.filter(|name| !name.is_empty()).map_or_else(|| format!("namespace:{namespace}").into(), Text::from)
}

/// What one user has used in one queue, by a record.
#[derive(Clone, Debug, PartialEq)]
pub struct PastUse {
    /// Tells it from other records, since an event may be repeated.
    pub id: u64,
    pub queue: Text,
    pub user: Text,
    pub from: Time,
    pub to: Time,
    /// By resource, an [`Amount`] times the seconds for which it was held.
    pub seconds: Vec<(Text, f64)>,
}

impl PastUse {
    /// [`Self::seconds`], from CPUs, bytes or devices times hours.
    pub fn from_hours(hours: &BTreeMap<String, f64>) -> Vec<(Text, f64)> {
        let per_hour = |name: &str| if name == CPU { 3_600_000.0 } else { 3600.0 };
        let valid = hours.iter().filter(|(_, hours)| (0.0..1e30).contains(*hours));
        valid.map(|(name, hours)| (name.as_str().into(), hours * per_hour(name))).collect()
    }
}
