//! The ProvisioningRequests that exist, and the one that a gang needs next.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::sync::Arc;

use chrono::{SubsecRound, TimeDelta};

use super::budget::Purchase;
use super::members;
use crate::api::autoscalers::MOST_POD_SETS;
use crate::scheduling::model::{
    GangKey, Map, NodeRequest, PodInfo, PodSet, RequestDraft, RequestState, RequestTerms, Set, Text, Time, Uid,
};
use crate::scheduling::state::{ClusterState, Gang, Need};

/// The wait after the first request that ends. It doubles with each further one.
const FIRST_BACKOFF: TimeDelta = TimeDelta::seconds(10);
const LONGEST_BACKOFF: TimeDelta = TimeDelta::minutes(10);

/// How long a request stays provisioned if its autoscaler never says that it has expired. Theirs takes 10 minutes.
const LONGEST_BOOKING: TimeDelta = TimeDelta::minutes(20);

/// How much of the gang's name a request's begins with. All of it must fit in a label's value.
const NAME_STEM: usize = 44;

#[derive(Default)]
pub struct Requests {
    /// The API server has the kind, and lets Muster list it.
    pub is_served: bool,
    /// By namespace and name. The next two index it.
    all: BTreeMap<(Text, Text), NodeRequest>,
    by_group: Map<Uid, BTreeSet<(Text, Text)>>,
    /// As the last review found.
    unwanted: Set<(Text, Text)>,
}

/// What a gang's latest request means for it.
pub enum Standing {
    None,
    /// `held_until` is present once it is provisioned.
    Open {
        name: Text,
        terms: RequestTerms,
        note: Option<Text>,
        held_until: Option<Time>,
    },
    Ended {
        name: Text,
        attempt: u32,
        how: Text,
        retry_at: Time,
    },
}

impl Standing {
    /// That of a request which is made now.
    pub fn next_attempt(&self) -> u32 {
        match self {
            Self::None => 1,
            Self::Open { terms, .. } => terms.attempt,
            Self::Ended { attempt, .. } => attempt + 1,
        }
    }
}

impl Requests {
    /// Returns whether that changed anything.
    pub fn set(&mut self, id: (Text, Text), new: Option<NodeRequest>) -> bool {
        if self.all.get(&id) == new.as_ref() {
            return false;
        }
        self.unwanted.remove(&id);
        if let Some(group) = self.all.remove(&id).and_then(|old| old.group)
            && self.by_group.get_mut(&group).is_some_and(|ids| ids.remove(&id) && ids.is_empty())
        {
            self.by_group.remove(&group);
        }
        if let Some(new) = new {
            if let Some(group) = &new.group {
                self.by_group.entry(group.clone()).or_default().insert(id.clone());
            }
            self.all.insert(id, new);
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = (&(Text, Text), &NodeRequest, bool)> {
        self.all.iter().map(|(id, request)| (id, request, self.unwanted.contains(id)))
    }

    pub fn keep_only(&mut self, kept: &Set<(Text, Text)>) {
        self.unwanted = self.all.keys().filter(|id| !kept.contains(*id)).cloned().collect();
    }

    pub fn latest(&self, namespace: &Text, group: &Uid) -> Option<(&Text, &NodeRequest)> {
        let ids = self.by_group.get(group)?.iter().filter(|id| id.0 == *namespace);
        ids.map(|id| (&id.1, &self.all[id])).max_by_key(|(_, request)| (request.terms.attempt, request.created))
    }

    pub fn standing(&self, namespace: &Text, gang: &Gang, now: Time) -> Standing {
        let group = gang.group.as_ref().map(|group| &group.uid);
        let Some((name, request)) = group.and_then(|group| self.latest(namespace, group)) else {
            return Standing::None;
        };
        // The gang has started since, and now waits for something more. The time of creation is in whole seconds.
        if (request.created + TimeDelta::seconds(1)).timestamp_millis() <= gang.run.history.committed {
            return Standing::None;
        }
        let (name, terms) = (name.clone(), request.terms.clone());
        let (at, how) = match &request.state {
            RequestState::Pending { note, .. } => {
                return Standing::Open { name, terms, note: note.clone(), held_until: None };
            }
            RequestState::Provisioned(at) if now < *at + LONGEST_BOOKING => {
                return Standing::Open { name, terms, note: None, held_until: Some(*at + LONGEST_BOOKING) };
            }
            RequestState::Provisioned(at) => (*at + LONGEST_BOOKING, "expired".into()),
            RequestState::Ended { at, how } => (*at, how.clone()),
        };
        let backoff = LONGEST_BACKOFF.min(FIRST_BACKOFF * (1 << (terms.attempt - 1).min(10)));
        Standing::Ended { name, attempt: terms.attempt, how, retry_at: (at + backoff).trunc_subsecs(0) }
    }
}

/// Without its name and its attempt. Absent if the members are of more kinds than a request can list.
pub fn draft(
    state: &ClusterState,
    key: &GangKey,
    class: &str,
    need: &Need,
    purchase: &Purchase,
) -> Option<RequestDraft> {
    let members = members::needed(need);
    // GKE may refuse a second set, and a role's labels matter only to rules between pods.
    let has_peers = members.iter().any(|pod| pod.shape.has_peers());
    let mut pod_sets = group_by(&members, |pod| (&pod.shape, pod.role.as_ref().filter(|_| has_peers)));
    if pod_sets.len() > MOST_POD_SETS {
        // Members with volumes or affinities of their own still need the same nodes.
        pod_sets = group_by(&members, |pod| (&pod.shape.requests, &pod.shape.node_selector, &pod.shape.node_terms));
    }
    if !(1..=MOST_POD_SETS).contains(&pod_sets.len()) {
        return None;
    }
    let ledger = state.ledger();
    let mut domain = need.topology.required.clone();
    let value = domain.as_ref().and_then(|label| need.anchors.iter().find_map(|node| ledger.node(*node).label(label)));
    let anchor = value.cloned().and_then(|value| Some((domain.take()?, value)));
    for set in &mut pod_sets {
        set.node_labels.extend(purchase.node_labels(ledger, &set.sample).chain(anchor.clone()));
    }
    let flavors = purchase.flavors.to_vec();
    // Tolerations are left out, as Muster may add one.
    let mut sizes: BTreeMap<String, usize> = BTreeMap::new();
    for (shape, count) in pod_sets.iter().map(|set| (set.sample.shape.as_written(), set.count)) {
        *sizes.entry(format!("{:?}{:?}{:?}", shape.requests, shape.node_selector, shape.node_terms)).or_default() +=
            count;
    }
    let digest = digest(&format!("{class}{flavors:?}{domain:?}{anchor:?}{sizes:?}"));
    Some(RequestDraft {
        gang: key.clone(),
        group: state.group(key)?.uid.clone(),
        name: Text::default(),
        terms: RequestTerms { attempt: 1, digest, flavors },
        pod_sets,
        domain,
    })
}

/// The same in every process, so that a request is never made twice.
pub fn name(RequestDraft { gang, group, terms, .. }: &RequestDraft) -> Text {
    let stem = gang.name[..gang.name.floor_char_boundary(NAME_STEM)].trim_end_matches(['-', '.']);
    format!("{stem}-{}-{}", digest(&format!("{}{}", group.0, terms.digest)), terms.attempt).into()
}

fn group_by<'a, K: Eq + Hash>(members: &[&'a Arc<PodInfo>], key: impl Fn(&'a PodInfo) -> K) -> Vec<PodSet> {
    let (mut sets, mut indexes) = (Vec::<PodSet>::new(), Map::default());
    for &pod in members {
        let index = *indexes.entry(key(pod)).or_insert(sets.len());
        match sets.get_mut(index) {
            Some(set) => {
                set.count += 1;
                set.shares_claims &= set.sample.claims == pod.claims;
                let (one, other) = (&set.sample.shape, &pod.shape);
                set.shares_affinity &= one.affinity == other.affinity && one.anti_affinity == other.anti_affinity;
            }
            None => sets.push(PodSet {
                sample: pod.clone(),
                count: 1,
                shares_claims: true,
                shares_affinity: true,
                node_labels: Vec::new(),
            }),
        }
    }
    sets
}

/// FNV-1a, since the standard hashers may change with a release.
fn digest(text: &str) -> Text {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{hash:08x}").into()
}
