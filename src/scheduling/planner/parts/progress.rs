//! How far a plan has come with each branch. A plan is complete when the gang, and every branch that it has begun, is whole.

use std::cmp::Reverse;

use super::tree::{PartTree, ROOT};

pub struct Progress<'t> {
    tree: &'t PartTree,
    counts: Vec<Count>,
    /// The branches that must be whole and are not.
    open: usize,
}

#[derive(Clone, Default)]
struct Count {
    /// The members in and below the branch: those to choose from, how many of them it needs, and how many are placed.
    offered: usize,
    owed: usize,
    placed: usize,
    whole_children: usize,
    /// Its parent has too few members without it.
    is_implied: bool,
}

impl<'t> Progress<'t> {
    /// `homes` has the branch of each member to choose from. The gang needs `need` of them.
    pub fn new(tree: &'t PartTree, homes: impl Iterator<Item = usize>, need: usize) -> Self {
        let mut counts = vec![Count::default(); tree.branches.len()];
        homes.flat_map(|home| tree.lineage(home)).for_each(|branch| counts[branch].offered += 1);
        counts[ROOT].owed = need;
        for (index, branch) in tree.branches.iter().enumerate() {
            let Some(parent) = branch.parent else { continue };
            let implied = counts[parent].owed.saturating_sub(counts[parent].offered - counts[index].offered);
            counts[index].owed = branch.min_member.saturating_sub(branch.present).max(implied);
            counts[index].is_implied = implied > 0;
        }
        let mut progress = Self { tree, counts, open: 0 };
        for (index, branch) in tree.branches.iter().enumerate().rev() {
            progress.open += usize::from(progress.is_open(index));
            if let Some(parent) = branch.parent.filter(|_| branch.counts && progress.is_whole(index)) {
                progress.counts[parent].whole_children += 1;
            }
        }
        progress
    }

    pub fn is_complete(&self) -> bool {
        self.open == 0
    }

    pub fn is_whole(&self, branch: usize) -> bool {
        self.lacking_members(branch) == 0 && self.lacking_children(branch) == 0
    }

    pub fn lacking_members(&self, branch: usize) -> usize {
        self.counts[branch].owed.saturating_sub(self.counts[branch].placed)
    }

    pub fn lacking_children(&self, branch: usize) -> usize {
        self.tree.branches[branch].min_children.saturating_sub(self.counts[branch].whole_children)
    }

    pub fn unplaced(&self, branch: usize) -> usize {
        self.counts[branch].offered - self.counts[branch].placed
    }

    fn is_begun(&self, branch: usize) -> bool {
        branch == ROOT || self.tree.branches[branch].is_due || self.counts[branch].placed > 0
    }

    fn is_open(&self, branch: usize) -> bool {
        self.is_begun(branch) && !self.is_whole(branch)
    }

    /// Whether it must be whole if its parent must.
    pub fn is_needed(&self, branch: usize) -> bool {
        self.is_begun(branch) || self.counts[branch].is_implied
    }

    /// Whether making it whole would give its parent one more whole child.
    pub fn is_candidate(&self, branch: usize) -> bool {
        self.tree.branches[branch].counts && !self.is_whole(branch) && self.unplaced(branch) > 0
    }

    /// Takes account of a member that is placed (1) or withdrawn (-1).
    pub fn count(&mut self, home: usize, sign: isize) {
        let (tree, mut children) = (self.tree, 0);
        for branch in tree.lineage(home) {
            let (was_whole, was_open) = (self.is_whole(branch), self.is_open(branch));
            let count = &mut self.counts[branch];
            count.placed = count.placed.saturating_add_signed(sign);
            count.whole_children = count.whole_children.saturating_add_signed(children);
            let change = isize::from(self.is_whole(branch)) - isize::from(was_whole);
            children = if tree.branches[branch].counts { change } else { 0 };
            self.open = self.open + usize::from(self.is_open(branch)) - usize::from(was_open);
        }
    }

    /// Whether one more member of this branch would bring some open branch nearer to being whole.
    pub fn is_helped_by(&self, home: usize) -> bool {
        let mut is_of_use = false;
        self.tree.lineage(home).any(|branch| {
            let helps = self.lacking_members(branch) > 0 || is_of_use && self.lacking_children(branch) > 0;
            is_of_use = helps && self.tree.branches[branch].counts;
            helps && self.is_begun(branch)
        })
    }

    /// Whether the plan could be completed with so many more members from each branch's own.
    pub fn could_complete(&self, mut more: Vec<usize>) -> bool {
        let mut children = vec![0; more.len()];
        self.tree.branches.iter().enumerate().rev().all(|(index, branch)| {
            let is_possible = more[index] >= self.lacking_members(index) && children[index] >= branch.min_children;
            if let Some(parent) = branch.parent.filter(|_| is_possible) {
                more[parent] += more[index];
                children[parent] += usize::from(branch.counts);
            }
            is_possible || !self.is_begun(index)
        })
    }

    /// The fewest members that complete a branch.
    pub fn least(&self, branch: usize) -> usize {
        let below = self.over_children(branch, |child| self.least(child), |cost| cost);
        below.max(self.lacking_members(branch)).max(usize::from(!self.is_whole(branch)))
    }

    /// The most that completing a branch takes, if the largest children are chosen.
    pub fn most(&self, branch: usize) -> usize {
        let costs = self.tree.branches[branch].children.iter().map(|child| (*child, self.most(*child)));
        let costs: Vec<(usize, usize)> = costs.collect();
        let of = |child| costs.binary_search_by_key(&child, |it| it.0).map_or(0, |at| costs[at].1);
        let (below, lacking) = (self.over_children(branch, of, Reverse), self.lacking_members(branch));
        // The last member that it lacks may come with a whole optional child.
        let largest = costs.iter().filter(|(child, _)| !self.is_needed(*child)).map(|it| it.1).max().unwrap_or(0);
        let beyond = if lacking > 0 { lacking + largest.saturating_sub(1) } else { 0 };
        below.max(beyond).min(self.unplaced(branch))
    }

    /// The sum of `cost` over the children that a branch needs, taking those that come first by `order` where it may choose.
    pub fn over_children<K: Ord>(
        &self,
        branch: usize,
        cost: impl Fn(usize) -> usize,
        order: impl Fn(usize) -> K,
    ) -> usize {
        let (mut sum, mut lacking, mut others) = (0, self.lacking_children(branch), Vec::new());
        for &child in &self.tree.branches[branch].children {
            if self.is_needed(child) {
                sum += cost(child);
                lacking = lacking.saturating_sub(usize::from(self.is_candidate(child)));
            } else if lacking > 0 && self.is_candidate(child) {
                others.push(cost(child));
            }
        }
        others.sort_unstable_by_key(|cost| order(*cost));
        sum + others.into_iter().take(lacking).sum::<usize>()
    }
}
