//! The ways of filling a trial, from the cheapest to the most thorough.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::ShapeCounts;
use super::peers::matches_all;
use super::trial::Trial;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::Set;

/// Node checks that one backtracking search may spend: about a millisecond's worth.
const BUDGET: usize = 20_000;

/// Backtracking gets nowhere on more members than this within its budget.
const DEEPEST: usize = 64;

/// Tries each way in turn. If none completes the trial, it is left with the most members that any placed.
pub fn complete(trial: &mut Trial) -> bool {
    let largest_first = trial.largest_first();
    let mut best = Vec::new();
    let mut attempt = |trial: &mut Trial, run: &dyn Fn(&mut Trial)| {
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
    if trial.demand.members.iter().any(|member| member.keep.is_some()) && attempt(trial, &keeping)
        || attempt(trial, &|trial| best_fit(trial, &largest_first, None))
    {
        return true;
    }
    // One pass is exact for identical members that do not affect each other beyond their own node.
    if (trial.classes.len() > 1 || trial.interdependent)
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
        if orders.into_iter().any(|order| attempt(trial, &|trial| best_fit(trial, order, None)))
            || affinity_domains(trial)
                .iter()
                .any(|domain| attempt(trial, &|trial| best_fit(trial, &largest_first, Some(domain))))
            || attempt(trial, &|trial| backtrack(trial, &tightest_first))
        {
            return true;
        }
    }
    trial.rewind(0);
    best.iter().for_each(|step| trial.push(step.class, step.node));
    false
}

/// Puts members back on the nodes that they would like to keep, where they still fit.
fn keep(trial: &mut Trial) {
    let in_scope = trial.scope_test();
    until_stuck(trial, |trial| {
        for class in 0..trial.classes.len() {
            for index in (0..trial.classes[class].unplaced.len()).rev() {
                let member = trial.classes[class].unplaced[index];
                if let Some(node) = trial.demand.members[member].keep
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
    until_stuck(trial, |trial| {
        for &class in order {
            match domain.filter(|_| is_tied(trial, class)) {
                Some(domain) => fill(trial, class, domain.iter().copied()),
                None => {
                    let mut own: Vec<NodeId> = trial.steps.iter().map(|step| step.node).collect();
                    own.dedup();
                    let others = trial.candidates(&trial.classes[class].sample.pod.shape);
                    fill(trial, class, own.into_iter().chain(others));
                }
            }
        }
    });
}

fn fill(trial: &mut Trial, class: usize, mut nodes: impl Iterator<Item = NodeId>) {
    while trial.wants(class)
        && let Some(node) = nodes.next()
    {
        while trial.wants(class) && trial.failure(class, node).is_none() {
            trial.push(class, node);
        }
    }
}

/// Repeats a pass while it places more members, since under spread or affinity one placement can open another.
fn until_stuck(trial: &mut Trial, pass: impl Fn(&mut Trial)) {
    loop {
        let before = trial.steps.len();
        pass(trial);
        if !trial.interdependent || trial.missing() == 0 || trial.steps.len() == before {
            return;
        }
    }
}

fn is_tied(trial: &Trial, class: usize) -> bool {
    let pod = trial.classes[class].sample.pod;
    !pod.shape.affinity.is_empty()
        || trial.classes.iter().any(|other| matches_all(trial.ledger, &other.sample.pod.shape.affinity, pod))
}

/// The nodes, grouped by the topology labels that the gang's affinity names. The smallest groups come first.
fn affinity_domains(trial: &Trial) -> Vec<Vec<NodeId>> {
    let terms = trial.classes.iter().flat_map(|class| &class.sample.pod.shape.affinity);
    let keys: Vec<_> = terms.map(|term| &term.topology_key).collect();
    let mut domains: BTreeMap<Vec<_>, Vec<NodeId>> = BTreeMap::new();
    let in_scope = trial.scope_test();
    for (id, _, info) in trial.ledger.nodes().take_while(|_| !keys.is_empty()).filter(|(id, ..)| in_scope(*id)) {
        if let Some(values) = keys.iter().map(|key| info.labels.get(key)).collect() {
            domains.entry(values).or_default().push(id);
        }
    }
    let mut domains: Vec<_> = domains.into_values().collect();
    domains.sort_by_key(Vec::len);
    domains
}

/// Tries every placement, as far as the budget goes. It leaves the trial complete or empty.
fn backtrack(trial: &mut Trial, order: &[usize]) {
    if trial.missing() > DEEPEST {
        return;
    }
    let ledger = trial.ledger;
    let choices = order.iter().map(|&class| {
        let shape = &trial.classes[class].sample.pod.shape;
        (class, trial.candidates(shape).filter(|node| trial.demand.room(ledger, *node, shape) > 0).collect())
    });
    let choices: Vec<(usize, Vec<NodeId>)> = choices.collect();
    let ordered = trial.classes.iter().map(|class| &class.sample.pod.shape).any(|shape| {
        // Anti-affinity is symmetric, so only these two make the order of placing matter.
        !shape.affinity.is_empty() || !shape.spread.is_empty()
    });
    Backtrack { choices: &choices, ordered, seen: Set::default(), budget: BUDGET }.descend(trial, (0, 0), 0);
}

struct Backtrack<'a> {
    choices: &'a [(usize, Vec<NodeId>)],
    ordered: bool,
    /// Fingerprints of the placements that led nowhere, whatever order they were reached in.
    seen: Set<u64>,
    budget: usize,
}

impl Backtrack<'_> {
    /// Where order does not matter, each step starts `from` the one before, so no placement is reached twice.
    fn descend(&mut self, trial: &mut Trial, from: (usize, usize), fingerprint: u64) -> bool {
        if trial.missing() == 0 {
            return true;
        }
        let depth = trial.steps.len();
        for (rank, (class, nodes)) in self.choices.iter().enumerate().skip(from.0) {
            let left: usize = self.choices[rank..].iter().map(|(class, _)| trial.classes[*class].unplaced.len()).sum();
            if !self.ordered && left < trial.missing() {
                break;
            }
            if !trial.wants(*class) {
                continue;
            }
            for (index, &node) in nodes.iter().enumerate().skip(if rank == from.0 { from.1 } else { 0 }) {
                let Some(budget) = self.budget.checked_sub(1) else { return false };
                self.budget = budget;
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
