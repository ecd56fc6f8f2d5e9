//! The ways of filling a trial, from the cheapest to the most thorough.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ShapeCounts;
use super::peers::matches_all;
use super::rotation::Rotation;
use super::trial::Trial;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Set, Text};

/// Node checks that one backtracking search may spend: about a millisecond's worth.
pub const CHECKS: usize = 20_000;

/// The work after which best fit leaves the remaining members to a [`Rotation`].
const BEST_FIT_WORK: usize = 100_000;

/// Backtracking gets nowhere on more members than this within its checks. It also bounds the recursion.
pub const DEEPEST: usize = 64;

/// Tries each way in turn. If none completes the trial, it is left with the most members that any placed.
pub fn complete(trial: &mut Trial) -> bool {
    let largest_first = trial.choosing_order();
    let mut best = Vec::new();
    let mut attempt = |trial: &mut Trial, run: &dyn Fn(&mut Trial)| {
        if trial.is_out_of_budget() {
            return false;
        }
        trial.rewind(0);
        run(trial);
        if trial.missing() > 0 && trial.steps.len() > best.len() {
            best.clone_from(&trial.steps);
        }
        trial.missing() == 0
    };
    let keeping = |trial: &mut Trial| {
        keep(trial);
        best_fit(trial, &largest_first, None);
    };
    let has_keeps = trial.demand.members.iter().any(|member| member.keep.is_some());
    if has_keeps && attempt(trial, &keeping) || attempt(trial, &|trial| best_fit(trial, &largest_first, None)) {
        return true;
    }
    if trial.is_out_of_budget() || !has_keeps && is_one_pass_exact(trial) {
        return false;
    }
    if (trial.classes.len() > 1 || trial.interdependent)
        && trial.has_spare_budget()
        && let counts = ShapeCounts::count(trial)
        && counts.could_suffice(trial.demand.need)
    {
        let mut tightest_first = largest_first.clone();
        tightest_first.sort_by_key(|class| {
            let member = trial.classes[*class].sample;
            (Reverse(member.avoid.as_ref().map(|nodes| nodes.len())), counts.0[&member.pod.shape].room)
        });
        let smallest_first: Vec<usize> = largest_first.iter().rev().copied().collect();
        let orders = [&tightest_first, &smallest_first];
        if orders.into_iter().any(|order| trial.has_spare_budget() && attempt(trial, &|it| best_fit(it, order, None)))
            || affinity_domains(trial)
                .iter()
                .any(|domain| attempt(trial, &|trial| best_fit(trial, &largest_first, Some(domain))))
            || !is_one_pass_exact(trial) && attempt(trial, &|trial| backtrack(trial, &tightest_first))
        {
            return true;
        }
    }
    trial.rewind(0);
    best.iter().for_each(|step| trial.push(step.class, step.node));
    false
}

/// Whether the members are identical, and at most one rule ties them together beyond their own node. No other order
/// then places more than best fit does.
fn is_one_pass_exact(trial: &Trial) -> bool {
    let [class] = &trial.classes[..] else { return false };
    let (pod, ledger) = (class.sample.pod, trial.ledger);
    let own_terms = pod.shape.anti_affinity.iter().filter(|term| ledger.term_matches(term, pod));
    let labels: Set<&Text> = own_terms.map(|term| &term.topology_key).collect();
    let spans_nodes = |label: &&&Text| {
        let mut seen = Set::default();
        trial.is_out_of_budget()
            || trial.nodes().into_iter().filter_map(|id| ledger.node(id).label(label)).any(|value| !seen.insert(value))
    };
    let spread = pod.shape.spread.len();
    pod.shape.affinity.is_empty()
        && !super::ties::is_tied(&pod.shape)
        && (spread + labels.len() <= 1 || spread + labels.iter().filter(spans_nodes).take(2).count() <= 1)
}

/// Puts members back on the nodes that they would like to keep, where they still fit.
fn keep(trial: &mut Trial) {
    let in_scope = trial.scope_test();
    until_stuck(trial, |trial| {
        for class in 0..trial.classes.len() {
            for index in (0..trial.classes[class].unplaced.len()).rev() {
                let member = trial.classes[class].unplaced[index];
                if let Some(node) = trial.demand.members[member].keep
                    && (trial.ranking.is_none() || trial.demand.members[member].stays_on(node))
                    && in_scope(node)
                    && trial.wants(class)
                    && trial.failure(class, node).is_none()
                {
                    trial.classes[class].unplaced[index..].rotate_left(1);
                    trial.push(class, node);
                }
            }
        }
    });
}

/// Takes the classes in `order`, and fills each node before the next: the gang's own nodes first, then the fullest.
///
/// With a `domain`, the members that affinity ties together go only there.
fn best_fit(trial: &mut Trial, order: &[usize], domain: Option<&[NodeId]>) {
    let costly_from = trial.ledger.meter().total() + BEST_FIT_WORK;
    let mut rotation = Rotation::default();
    until_stuck(trial, |trial| {
        // How many more members may be left out before the quorum is out of reach.
        let mut spare = trial.demand.members.len().saturating_sub(trial.demand.need);
        for &class in order {
            if !trial.wants(class) {
                continue;
            }
            let shape = &trial.classes[class].sample.pod.shape;
            match domain.filter(|_| is_tied(trial, class)) {
                Some(domain) => trial.fill(class, trial.rank(shape, domain.iter().copied()).into_iter()),
                None if trial.ledger.meter().total() < costly_from => {
                    fill_own_nodes_first(trial, class);
                }
                None => {
                    rotation.fill(trial, class);
                    // Each class that finds no place costs a pass over the nodes, so a hopeless trial ends here.
                    if trial.wants(class) && shape.affinity.is_empty() && shape.spread.is_empty() {
                        let Some(left) = spare.checked_sub(trial.classes[class].unplaced.len()) else { return };
                        spare = left;
                    }
                }
            }
        }
    });
}

/// One of the gang's own nodes goes before any candidate that is no better for the class. So a launcher that needs no
/// GPU joins its workers only if no node without GPUs has room.
fn fill_own_nodes_first(trial: &mut Trial, class: usize) {
    let shape = &trial.classes[class].sample.pod.shape;
    trial.ledger.meter().search(trial.steps.len() / 16);
    let mut own: Vec<NodeId> = trial.steps.iter().map(|step| step.node).collect();
    own.dedup();
    let mut candidates = trial.candidates(shape).peekable();
    if own.is_empty() || trial.ranking.is_none() && !trial.ledger.may_waste(trial.ledger.packed_by(shape)) {
        trial.fill(class, own.into_iter());
    } else {
        trial.ledger.meter().search(own.len());
        let mut own: Vec<_> = own.iter().copied().map(trial.merit(shape)).zip(own.iter().copied()).collect();
        own.sort_by_key(|(merit, _)| Reverse(*merit));
        for equals in own.chunk_by(|one, other| one.0 == other.0) {
            while trial.wants(class)
                && let Some(better) = candidates.next_if(|node| trial.merit(shape)(*node) > equals[0].0)
            {
                trial.fill(class, [better].into_iter());
            }
            trial.fill(class, equals.iter().map(|(_, node)| *node));
        }
    }
    trial.fill(class, candidates);
}

/// Repeats a pass while it places more members, since under spread or affinity one placement can open another.
fn until_stuck<'a>(trial: &mut Trial<'a>, mut pass: impl FnMut(&mut Trial<'a>)) {
    let opens_nodes = depends_on_order(trial);
    loop {
        trial.ledger.meter().search(trial.classes.len());
        let before = trial.steps.len();
        pass(trial);
        if !opens_nodes || trial.missing() == 0 || trial.steps.len() == before {
            return;
        }
    }
}

/// Anti-affinity is symmetric, so only affinity and spread make the order of placing matter.
fn depends_on_order(trial: &Trial) -> bool {
    let mut shapes = trial.classes.iter().map(|class| &class.sample.pod.shape);
    shapes.any(|shape| !shape.affinity.is_empty() || !shape.spread.is_empty())
}

fn is_tied(trial: &Trial, class: usize) -> bool {
    trial.ledger.meter().search(trial.classes.len());
    let pod = trial.classes[class].sample.pod;
    !pod.shape.affinity.is_empty()
        || trial.classes.iter().any(|other| matches_all(trial.ledger, &other.sample.pod.shape.affinity, pod))
}

/// The nodes, grouped by the topology labels that the gang's affinity names. The smallest groups come first.
fn affinity_domains(trial: &Trial) -> Vec<Vec<NodeId>> {
    let terms = trial.classes.iter().flat_map(|class| &class.sample.pod.shape.affinity);
    let mut seen = Set::default();
    let keys: Vec<_> = terms.map(|term| &term.topology_key).filter(|key| seen.insert(*key)).collect();
    if keys.is_empty() {
        return Vec::new();
    }
    let mut domains: BTreeMap<Vec<_>, Vec<NodeId>> = BTreeMap::new();
    for id in trial.nodes().into_iter().take_while(|_| !trial.is_out_of_budget()) {
        trial.ledger.meter().search(4 * keys.len());
        let Some(info) = &trial.ledger.node(id).info else { continue };
        if let Some(values) = keys.iter().map(|key| info.labels.get(key)).collect() {
            domains.entry(values).or_default().push(id);
        }
    }
    let mut domains: Vec<_> = domains.into_values().collect();
    domains.sort_by_key(Vec::len);
    domains
}

/// Tries every placement, as far as its checks go. It leaves the trial complete or empty.
fn backtrack(trial: &mut Trial, order: &[usize]) {
    if trial.missing() > DEEPEST || !trial.has_spare_budget() {
        return;
    }
    let ledger = trial.ledger;
    let choices = order.iter().map(|&class| {
        let shape = &trial.classes[class].sample.pod.shape;
        let nodes = trial.candidates(shape).take_while(|_| trial.has_spare_budget());
        (class, nodes.filter(|node| trial.demand.room(ledger, *node, shape) > 0).collect())
    });
    let choices: Vec<(usize, Vec<NodeId>)> = choices.collect();
    let ordered = depends_on_order(trial);
    Backtrack { choices: &choices, ordered, seen: Set::default(), checks: CHECKS }.descend(trial, (0, 0), 0);
}

struct Backtrack<'a> {
    choices: &'a [(usize, Vec<NodeId>)],
    ordered: bool,
    /// Fingerprints of the placements that led nowhere, whatever order they were reached in.
    seen: Set<u64>,
    checks: usize,
}

impl Backtrack<'_> {
    /// Where order does not matter, each step starts `from` the one before, so no placement is reached twice.
    fn descend(&mut self, trial: &mut Trial, from: (usize, usize), fingerprint: u64) -> bool {
        if trial.missing() == 0 {
            return true;
        }
        let depth = trial.steps.len();
        for (rank, (class, nodes)) in self.choices.iter().enumerate().skip(from.0) {
            trial.ledger.meter().search(self.choices.len() / 16);
            if !trial.has_spare_budget() {
                return false;
            }
            let left: usize = self.choices[rank..].iter().map(|(class, _)| trial.classes[*class].unplaced.len()).sum();
            if !self.ordered && left < trial.missing() {
                break;
            }
            if !trial.wants(*class) {
                continue;
            }
            for (index, &node) in nodes.iter().enumerate().skip(if rank == from.0 { from.1 } else { 0 }) {
                let Some(checks) = self.checks.checked_sub(1).filter(|_| trial.has_spare_budget()) else {
                    return false;
                };
                self.checks = checks;
                if trial.failure(*class, node).is_some() {
                    continue;
                }
                let mut hasher = DefaultHasher::new();
                (class, node).hash(&mut hasher);
                let next = fingerprint.wrapping_add(hasher.finish());
                if self.ordered && !self.seen.insert(next) {
                    continue;
                }
                trial.push(*class, node);
                if self.descend(trial, if self.ordered { (0, 0) } else { (rank, index) }, next) {
                    return true;
                }
                trial.rewind(depth);
            }
        }
        false
    }
}
