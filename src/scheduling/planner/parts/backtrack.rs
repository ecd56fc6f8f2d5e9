//! Trying every placement of a small gang with parts, member by member.

use std::cmp::Reverse;

use super::scope::room_left;
use super::search::Search;
use super::tree::ROOT;
use crate::scheduling::ledger::NodeId;
use crate::scheduling::planner::search::{CHECKS, DEEPEST};

struct Backtrack {
    /// Each class, with the nodes that have room for it.
    choices: Vec<(usize, Vec<NodeId>)>,
}

pub fn is_worth_trying(search: &Search) -> bool {
    search.progress.least(ROOT) <= DEEPEST && search.trial.has_spare_budget()
}

/// Goes as far as its checks do. It leaves the plan complete or empty.
pub fn complete(search: &mut Search, nodes: &[NodeId]) -> bool {
    let trial = &*search.trial;
    let mut order = trial.largest_first();
    // The members of one replica stay together, so that a domain that is too small shows at once.
    order.sort_by_key(|class| {
        let (home, shape) = (trial.classes[*class].home, &trial.classes[*class].sample.pod.shape);
        let fences: usize = search.tree.lineage(home).map(|branch| search.fences.hard(branch).count()).sum();
        (!shape.affinity.is_empty(), Reverse(fences), home)
    });
    let choices = order.into_iter().map(|class| {
        let (shape, nodes) = (&trial.classes[class].sample.pod.shape, nodes.iter().copied());
        (class, nodes.take_while(|_| trial.has_spare_budget()).filter(|it| room_left(trial, shape, *it) > 0).collect())
    });
    let choices: Vec<_> = choices.collect();
    let mut checks = CHECKS;
    Backtrack { choices }.descend(search, (0, 0), &mut checks)
}

impl Backtrack {
    /// Each step starts `from` the class and the node of the one before, so no placement is reached twice.
    fn descend(&self, search: &mut Search, from: (usize, usize), checks: &mut usize) -> bool {
        if search.is_complete() {
            return true;
        }
        let depth = search.trial.steps.len();
        for (rank, (class, nodes)) in self.choices.iter().enumerate().skip(from.0) {
            if !search.is_helped_by(*class) {
                continue;
            }
            if depth == DEEPEST || !search.trial.has_spare_budget() || !self.could_complete(search, rank) {
                return false;
            }
            for (index, &node) in nodes.iter().enumerate().skip(if rank == from.0 { from.1 } else { 0 }) {
                let Some(left) = checks.checked_sub(1).filter(|_| search.trial.has_spare_budget()) else {
                    return false;
                };
                *checks = left;
                if search.takes(*class, node) {
                    search.push(*class, node);
                    if self.descend(search, (rank, index), checks) {
                        return true;
                    }
                    search.rewind(depth);
                }
            }
        }
        false
    }

    /// Whether the classes from `rank` on have the members that the plan lacks.
    fn could_complete(&self, search: &Search, rank: usize) -> bool {
        let mut more = vec![0; search.tree.branches.len()];
        search.trial.ledger.meter().search(1 + (more.len() + self.choices.len()) / 8);
        for (class, _) in self.choices[rank..].iter().filter(|(_, nodes)| !nodes.is_empty()) {
            let class = &search.trial.classes[*class];
            more[class.home] += class.unplaced.len();
        }
        search.progress.could_complete(more)
    }
}
