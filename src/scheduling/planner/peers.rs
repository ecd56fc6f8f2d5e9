//! The rules between pods: required affinity, anti-affinity in both directions, and hard spread.
//!
//! Each is a count of matching pods per topology domain, so placing or withdrawing a sibling is one update.

use std::collections::BTreeMap;

use crate::scheduling::fit::FilterFailure;
use crate::scheduling::ledger::{Budget, Ledger, Node, node_check_work, peer_check_work};
use crate::scheduling::model::{Map, NodeInfo, PodInfo, PodTerm, Spread, Text};

/// Counts by label key, then by label value. No count is zero.
#[derive(Default)]
struct Domains(Map<Text, Map<Text, i64>>);

impl Domains {
    fn add(&mut self, key: &Text, node: &NodeInfo, change: i64) {
        let Some(value) = node.labels.get(key) else { return };
        let counts = self.0.entry(key.clone()).or_default();
        let count = counts.entry(value.clone()).or_default();
        *count += change;
        if *count == 0 {
            counts.remove(value);
        }
    }

    fn covers(&self, key: &str, node: &NodeInfo) -> bool {
        node.labels.get(key).zip(self.0.get(key)).is_some_and(|(value, counts)| counts.contains_key(value))
    }

    fn is_empty(&self) -> bool {
        self.0.values().all(Map::is_empty)
    }
}

/// Matching pods in each eligible domain of one spread constraint.
#[derive(Default)]
struct Skew {
    counts: Map<Text, i64>,
    /// How many domains have each count, which gives the least without a scan.
    levels: BTreeMap<i64, usize>,
}

impl Skew {
    fn add(&mut self, domain: &Text, change: i64) {
        let old = self.counts.get(domain).copied();
        if old.is_some() && change == 0 {
            return;
        }
        if let Some(old) = old
            && let Some(domains) = self.levels.remove(&old).filter(|domains| *domains > 1)
        {
            self.levels.insert(old, domains - 1);
        }
        let new = old.unwrap_or(0) + change;
        self.counts.insert(domain.clone(), new);
        *self.levels.entry(new).or_default() += 1;
    }

    fn allows(&self, rule: &Spread, pod: &PodInfo, node: &NodeInfo) -> bool {
        let Some(domain) = node.labels.get(&rule.topology_key) else { return false };
        let least = self.levels.keys().next().filter(|_| self.counts.len() >= rule.min_domains).unwrap_or(&0);
        self.counts.get(domain).unwrap_or(&0) + i64::from(rule.selector.matches(&pod.labels)) - least <= rule.max_skew
    }
}

/// Where one pod may go, given the other pods.
pub struct Peers<'a> {
    ledger: &'a Ledger,
    pod: &'a PodInfo,
    excluded: Domains,
    required: Domains,
    skews: Vec<Skew>,
    /// The work of matching the pod's rules against one other pod.
    work: usize,
}

/// How a sibling bears on one pod, wherever it goes.
pub struct Relation {
    /// A key for each term, of either, that keeps the two apart.
    excludes: Vec<Text>,
    attracts: bool,
    /// Some spread constraint counts it.
    skews: bool,
}

impl<'a> Peers<'a> {
    pub fn new(ledger: &'a Ledger, pod: &'a PodInfo) -> Self {
        Self::within(ledger, pod, Budget::default())
    }

    /// The counts are incomplete if this spends the budget, so the caller must then place nothing.
    pub(super) fn within(ledger: &'a Ledger, pod: &'a PodInfo, budget: Budget) -> Self {
        let skews = pod.shape.spread.iter().map(|_| Skew::default()).collect();
        let (meter, work) = (ledger.meter(), peer_check_work(&pod.shape));
        let mut peers = Self { ledger, pod, excluded: Domains::default(), required: Domains::default(), skews, work };
        let eligibility_work = pod.shape.spread.len() * (2 + node_check_work(&pod.shape));
        meter.scan(ledger.anti_affinity_terms().len());
        meter.search(eligibility_work * ledger.size());
        let shape = &pod.shape;
        let terms = shape.affinity.iter().chain(&shape.anti_affinity).map(|term| &term.selector);
        let selectors = terms.chain(shape.spread.iter().map(|rule| &rule.selector));
        let others = ledger.allocations_selected_by(selectors.take_while(|_| !budget.is_spent(ledger)));
        meter.search(work * others.len());
        if budget.is_spent(ledger) {
            return peers;
        }
        for (term, nodes) in ledger.anti_affinity_terms().iter().filter(|(term, _)| ledger.term_matches(term, pod)) {
            meter.search(2 * nodes.len());
            for (info, pods) in nodes.iter().filter_map(|(id, pods)| Some((ledger.node(*id).info.as_ref()?, *pods))) {
                peers.excluded.add(&term.topology_key, info, pods.into());
            }
        }
        if !pod.shape.spread.is_empty() {
            ledger.nodes().for_each(|(_, _, info)| peers.count_spread(info, |_| 0));
        }
        for other in others {
            if let Some(info) = &ledger.node(other.node).info {
                peers.count_by_own_rules(&other.pod, info, 1);
            }
        }
        peers
    }

    /// Takes account of a sibling that is placed (1) or withdrawn (-1).
    pub fn count_sibling(&mut self, other: &PodInfo, node: &NodeInfo, change: i64) {
        for term in other.shape.anti_affinity.iter().filter(|term| self.ledger.term_matches(term, self.pod)) {
            self.excluded.add(&term.topology_key, node, change);
        }
        self.count_by_own_rules(other, node, change);
        self.ledger.meter().search(1 + 3 * (self.work + other.shape.anti_affinity.len()));
    }

    /// Absent if the sibling makes no difference. With it, [`Self::count_related`] matches no selector of a term again.
    pub(super) fn relation_to(&self, other: &PodInfo) -> Option<Relation> {
        let (ledger, shape) = (self.ledger, &self.pod.shape);
        ledger.meter().search(1 + self.work + other.shape.anti_affinity.len());
        let theirs = other.shape.anti_affinity.iter().filter(|term| ledger.term_matches(term, self.pod));
        let own = shape.anti_affinity.iter().filter(|term| ledger.term_matches(term, other));
        let excludes: Vec<Text> = theirs.chain(own).map(|term| term.topology_key.clone()).collect();
        let attracts = matches_all(ledger, &shape.affinity, other);
        let skews =
            other.id.namespace == self.pod.id.namespace && shape.spread.iter().any(|it| counts_toward(it, other));
        (attracts || skews || !excludes.is_empty()).then_some(Relation { excludes, attracts, skews })
    }

    /// As [`Self::count_sibling`].
    pub(super) fn count_related(&mut self, other: &PodInfo, relation: &Relation, node: &NodeInfo, change: i64) {
        let pod = self.pod;
        let attracting = if relation.attracts { &pod.shape.affinity[..] } else { &[] };
        relation.excludes.iter().for_each(|key| self.excluded.add(key, node, change));
        attracting.iter().for_each(|term| self.required.add(&term.topology_key, node, change));
        if relation.skews {
            self.count_spread(node, |rule| if counts_toward(rule, other) { change } else { 0 });
        }
        let of_spread = if relation.skews { 3 * self.work } else { 0 };
        self.ledger.meter().search(2 * (relation.excludes.len() + attracting.len()) + of_spread);
    }

    /// The work of one call of [`Self::failure`].
    pub(super) fn check_work(&self) -> usize {
        self.work + self.excluded.0.len()
    }

    /// The index of the spread constraint with the fewest domains.
    pub(super) fn coarsest_spread(&self) -> Option<usize> {
        (0..self.skews.len()).min_by_key(|rule| self.skews[*rule].counts.len())
    }

    pub(super) fn spread_allows(&self, rule: usize, node: &NodeInfo) -> bool {
        self.skews[rule].allows(&self.pod.shape.spread[rule], self.pod, node)
    }

    /// The matching pods in each eligible domain of one spread constraint.
    pub(super) fn spread_counts(&self, rule: usize) -> impl Iterator<Item = (Text, usize)> {
        self.skews[rule].counts.iter().map(|(domain, pods)| (domain.clone(), usize::try_from(*pods).unwrap_or(0)))
    }

    pub fn anti_affinity_excludes(&self, node: &NodeInfo) -> bool {
        self.excluded.0.keys().any(|key| self.excluded.covers(key, node))
    }

    pub fn failure(&self, node: &NodeInfo) -> Option<FilterFailure> {
        if self.anti_affinity_excludes(node) {
            Some(FilterFailure::AntiAffinity)
        } else if !self.affinity_allows(node) {
            Some(FilterFailure::Affinity)
        } else if !(0..self.skews.len()).all(|rule| self.spread_allows(rule, node)) {
            Some(FilterFailure::Spread)
        } else {
            None
        }
    }

    fn affinity_allows(&self, node: &NodeInfo) -> bool {
        let terms = &self.pod.shape.affinity;
        // The first of a set of pods that attract each other may go wherever the topology labels exist.
        terms.iter().all(|term| self.required.covers(&term.topology_key, node))
            || self.required.is_empty()
                && terms.iter().all(|term| node.labels.get(&term.topology_key).is_some())
                && matches_all(self.ledger, terms, self.pod)
    }

    fn count_by_own_rules(&mut self, other: &PodInfo, node: &NodeInfo, change: i64) {
        let pod = self.pod;
        for term in pod.shape.anti_affinity.iter().filter(|term| self.ledger.term_matches(term, other)) {
            self.excluded.add(&term.topology_key, node, change);
        }
        if matches_all(self.ledger, &pod.shape.affinity, other) {
            pod.shape.affinity.iter().for_each(|term| self.required.add(&term.topology_key, node, change));
        }
        if pod.shape.spread.iter().any(|rule| counts_toward(rule, other)) && other.id.namespace == pod.id.namespace {
            self.count_spread(node, |rule| if counts_toward(rule, other) { change } else { 0 });
        }
    }

    fn count_spread(&mut self, node: &NodeInfo, change: impl Fn(&Spread) -> i64) {
        let shape = &self.pod.shape;
        if shape.spread.iter().any(|rule| node.labels.get(&rule.topology_key).is_none()) {
            return;
        }
        for (rule, skew) in shape.spread.iter().zip(&mut self.skews) {
            if (!rule.honours_selector || shape.selects(node))
                && (!rule.honours_taints || shape.untolerated(node).is_none())
                && let Some(domain) = node.labels.get(&rule.topology_key)
            {
                skew.add(domain, change(rule));
            }
        }
    }
}

/// Whether a spread constraint counts a pod of its own namespace. kube-scheduler counts none for an empty selector.
pub fn counts_toward(rule: &Spread, pod: &PodInfo) -> bool {
    !rule.selector.0.is_empty() && rule.selector.matches(&pod.labels) && !pod.terminating
}

/// Whether no node takes two pods like this one, by their host ports or their anti-affinity.
pub fn is_one_to_a_node(ledger: &Ledger, pod: &PodInfo) -> bool {
    !pod.shape.ports.is_empty() || pod.shape.anti_affinity.iter().any(|term| ledger.term_matches(term, pod))
}

/// A label such that no node which has it takes two of these pods, by a term of anti-affinity that they share.
pub fn keeps_apart<'p>(ledger: &Ledger, pods: &[&'p PodInfo]) -> Option<&'p Text> {
    let binds = |term: &PodTerm, pod: &PodInfo| {
        ledger.meter().search(1);
        pod.shape.anti_affinity.contains(term) && ledger.term_matches(term, pod)
    };
    let shared = pods.first()?.shape.anti_affinity.iter().find(|term| pods.iter().all(|pod| binds(term, pod)))?;
    Some(&shared.topology_key)
}

/// A node's room for pods that [`keeps_apart`] has given this label for.
pub fn room_apart(node: &Node, label: Option<&Text>, room: usize) -> usize {
    if label.is_some_and(|label| node.label(label).is_some()) { room.min(1) } else { room }
}

/// Affinity is met only by a pod that matches every term.
pub fn matches_all(ledger: &Ledger, terms: &[PodTerm], pod: &PodInfo) -> bool {
    !terms.is_empty() && terms.iter().all(|term| ledger.term_matches(term, pod))
}
