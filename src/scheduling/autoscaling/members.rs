//! Which of a gang's members it asks nodes for, where it has more than it needs.

use std::sync::Arc;

use crate::scheduling::model::{Map, PodInfo, Text};
use crate::scheduling::planner::parts::{PartTree, Progress, ROOT};
use crate::scheduling::state::Need;

/// Those that its roles and its parts need, and then the oldest. Members that exist come before those that do not.
pub fn needed(need: &Need) -> Vec<&Arc<PodInfo>> {
    if need.pods.len() <= need.count {
        return need.pods.iter().collect();
    }
    let whole = PartTree::default();
    let tree = need.parts.as_ref().map_or(&whole, |parts| &parts.tree);
    let homes: Vec<usize> = need.pods.iter().map(|pod| tree.home(&pod.id.uid)).collect();
    let mut within = vec![Vec::new(); tree.branches.len()];
    for (index, home) in homes.iter().enumerate() {
        tree.lineage(*home).for_each(|branch| within[branch].push(index));
    }
    let progress = Progress::new(tree, homes.iter().copied(), need.count);
    let mut choice = Choice { tree, progress, is_chosen: vec![false; homes.len()], homes: &homes, within: &within };
    let mut lacking: Map<&Text, usize> = need.roles.iter().map(|(role, count)| (role, *count)).collect();
    for (index, pod) in need.pods.iter().enumerate() {
        let left = pod.role.as_ref().and_then(|role| lacking.get_mut(role)).filter(|left| **left > 0);
        // No other member stands for one that does not exist yet.
        if left.map(|left| *left -= 1).is_some() || pod.is_placeholder() {
            choice.take(index);
        }
    }
    choice.complete(ROOT);
    need.pods.iter().zip(choice.is_chosen).filter(|(_, is_chosen)| *is_chosen).map(|(pod, _)| pod).collect()
}

struct Choice<'a> {
    tree: &'a PartTree,
    progress: Progress<'a>,
    /// For each member: whether it is chosen, and its innermost branch.
    is_chosen: Vec<bool>,
    homes: &'a [usize],
    /// For each branch, the members in and below it.
    within: &'a [Vec<usize>],
}

impl Choice<'_> {
    fn take(&mut self, member: usize) {
        self.is_chosen[member] = true;
        self.progress.count(self.homes[member], 1);
    }

    fn complete(&mut self, branch: usize) {
        let (tree, within) = (self.tree, self.within);
        let children = &tree.branches[branch].children;
        for &child in children {
            if self.progress.is_needed(child) {
                self.complete(child);
            }
        }
        for &child in children {
            if self.progress.lacking_children(branch) > 0 && self.progress.is_candidate(child) {
                self.complete(child);
            }
        }
        for &member in &within[branch] {
            if self.progress.lacking_members(branch) > 0 && !self.is_chosen[member] {
                self.take(member);
                // A member brings all that its branches lack.
                for inner in tree.lineage(self.homes[member]).take_while(|inner| *inner != branch) {
                    if !self.progress.is_whole(inner) {
                        self.complete(inner);
                    }
                }
            }
        }
    }
}
