//! Placing a gang branch by branch. Each takes its domains and then fills them, and tries others if that fails.
//!
//! A branch that is whole is not moved for a later sibling. Small gangs make up for that by backtracking.

use std::cmp::Reverse;

use super::fences::Fences;
use super::progress::Progress;
use super::scope::{Scope, Split, Want, room_left};
use super::tree::{PartTree, ROOT};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Amount, Map, Set, Topology};
use crate::scheduling::planner::peers::keeps_apart;
use crate::scheduling::planner::trial::Trial;

/// How many domains, or sets of them, are tried where others than the best are not worth a full search.
const CHOICES: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// As `Tight`, and within the fewest domains of the preferred labels.
    Preferring,
    /// Parts with a topology go first, each to the domain with the least room that will do.
    Tight,
    /// The largest members go first, and those with affinity last. Each part takes the roomiest domain.
    Roomy,
}

/// On failure, the branch to blame.
pub type Outcome = Result<(), usize>;

/// A branch to make whole. With a `goal`, it must also take at least one of the members that this branch above it lacks.
#[derive(Clone, Copy)]
struct Task {
    branch: usize,
    goal: Option<usize>,
}

pub struct Search<'t, 'a> {
    pub trial: &'t mut Trial<'a>,
    pub tree: &'t PartTree,
    pub progress: Progress<'t>,
    pub fences: Fences,
    pub style: Style,
    /// The most members that have had a place at one time.
    pub furthest: usize,
    /// The classes in and below each branch, in the order in which they choose nodes.
    classes: Vec<Vec<usize>>,
    traits: Vec<Traits>,
    /// The node of every step that has been made or undone, and how many have been undone.
    log: Vec<NodeId>,
    undone: usize,
}

/// Of a branch and all below it.
#[derive(Clone, Copy, Default)]
struct Traits {
    is_confined: bool,
    has_affinity: bool,
    largest: [Amount; 3],
}

impl<'t, 'a> Search<'t, 'a> {
    /// The trial must be empty. `topology` is the gang's own, or a part of it.
    pub fn new(trial: &'t mut Trial<'a>, tree: &'t PartTree, topology: &Topology) -> Self {
        let (ledger, demand) = (trial.ledger, trial.demand);
        ledger.meter().search(demand.members.len() + 4 * tree.branches.len());
        let homes = trial.classes.iter().flat_map(|class| std::iter::repeat_n(class.home, class.unplaced.len()));
        let progress = Progress::new(tree, homes, demand.need);
        let fences = Fences::new(ledger, tree, topology, &demand.anchors);
        let (mut classes, mut traits) =
            (vec![Vec::new(); tree.branches.len()], vec![Traits::default(); tree.branches.len()]);
        for class in trial.choosing_order() {
            let (shape, mut is_confined) = (&trial.classes[class].sample.pod.shape, false);
            let size = ledger.size_of(shape);
            for branch in tree.lineage(trial.classes[class].home) {
                is_confined |= fences.hard(branch).next().is_some();
                classes[branch].push(class);
                let traits = &mut traits[branch];
                traits.is_confined |= is_confined;
                traits.has_affinity |= !shape.affinity.is_empty();
                traits.largest = traits.largest.max(size);
            }
        }
        let (style, log) = (Style::Tight, Vec::new());
        Self { trial, tree, progress, fences, style, furthest: 0, classes, traits, log, undone: 0 }
    }

    pub fn is_complete(&self) -> bool {
        self.progress.is_complete() && self.trial.missing() == 0
    }

    /// Whether one more member of the class brings the plan nearer to complete.
    pub fn is_helped_by(&self, class: usize) -> bool {
        let home = self.trial.classes[class].home;
        self.trial.wants(class) || self.has_left(class) && self.progress.is_helped_by(home)
    }

    fn has_left(&self, class: usize) -> bool {
        !self.trial.classes[class].unplaced.is_empty() && !self.trial.is_out_of_budget()
    }

    pub fn takes(&self, class: usize, node: NodeId) -> bool {
        let (ledger, home) = (self.trial.ledger, self.trial.classes[class].home);
        self.trial.failure(class, node).is_none() && {
            ledger.meter().search(1);
            self.fences.barring(self.tree, home, ledger.node(node)).is_none()
        }
    }

    pub fn push(&mut self, class: usize, node: NodeId) {
        self.trial.push(class, node);
        self.count(class, node, 1);
        self.furthest = self.furthest.max(self.trial.steps.len());
    }

    pub fn rewind(&mut self, depth: usize) {
        while let Some(&step) = self.trial.steps.get(depth..).and_then(<[_]>::last) {
            self.trial.rewind(self.trial.steps.len() - 1);
            self.count(step.class, step.node, -1);
            self.undone += 1;
        }
    }

    /// Undoes everything, and puts the members back in their order.
    pub fn restart(&mut self) {
        self.rewind(0);
        self.trial.restart(None);
    }

    fn count(&mut self, class: usize, node: NodeId, sign: isize) {
        let (ledger, home) = (self.trial.ledger, self.trial.classes[class].home);
        self.progress.count(home, sign);
        for branch in self.tree.lineage(home) {
            ledger.meter().search(1 + self.fences.of(branch).len());
            self.fences.count(branch, ledger.node(node), sign);
        }
        self.log.push(node);
    }

    /// Puts members back on the nodes that they would like to keep, where they still fit and are still of use.
    pub fn keep(&mut self, scope: &Scope) {
        let nodes: Set<NodeId> = scope.nodes.iter().copied().collect();
        self.trial.ledger.meter().search(nodes.len() / 2);
        loop {
            let before = self.trial.steps.len();
            for class in 0..self.trial.classes.len() {
                for index in (0..self.trial.classes[class].unplaced.len()).rev() {
                    let member = &self.trial.demand.members[self.trial.classes[class].unplaced[index]];
                    if let Some(node) = member.keep.filter(|node| nodes.contains(node))
                        && (self.trial.ranking.is_none() || member.stays_on(node))
                        && self.is_helped_by(class)
                        && self.takes(class, node)
                    {
                        self.trial.classes[class].unplaced[index..].rotate_left(1);
                        self.push(class, node);
                    }
                }
            }
            // Under affinity or spread, one placement can open another.
            if !self.trial.interdependent || self.trial.steps.len() == before {
                return;
            }
        }
    }

    /// Completes the plan, or leaves it as it was.
    pub fn complete(&mut self, scope: &Scope) -> bool {
        self.is_complete() || self.narrow(Task { branch: ROOT, goal: None }, 0, scope).is_ok()
    }

    /// The same without choosing the gang's own domains. A failure leaves the plan as far as it came.
    pub fn complete_within(&mut self, scope: &Scope) -> Outcome {
        self.fill_branch(Task { branch: ROOT, goal: None }, scope)
    }

    /// How many members have a place in the roomiest domains that the gang's last hard fence allows.
    pub fn reach(&mut self, scope: &Scope) -> usize {
        let task = Task { branch: ROOT, goal: None };
        let (Some(fence), Some(want)) = (self.fences.hard(ROOT).last(), self.want(task)) else { return 0 };
        let split = scope.split(self.trial, &fence.label);
        let mut chosen: Vec<usize> = fence.used.keys().filter_map(|it| split.by_value.get(it).copied()).collect();
        split.survey(self.trial, &self.log, want).cover(&mut chosen, usize::MAX, fence.spare());
        (self.style, self.furthest) = (Style::Tight, 0);
        let _ = self.fill_branch(task, &split.union(self.trial, &chosen));
        self.furthest
    }

    /// Chooses domains for the branch's fences from `level` on, and fills them. A failure leaves the plan as it was.
    fn narrow(&mut self, task: Task, level: usize, scope: &Scope) -> Outcome {
        let follows_preferences = self.style == Style::Preferring && self.trial.has_spare_budget();
        let fence = self.fences.of(task.branch).get(level).filter(|it| it.most.is_some() || follows_preferences);
        let Some((fence, want)) = fence.and_then(|fence| Some((fence, self.want(task)?))) else {
            let depth = self.trial.steps.len();
            return self.fill_branch(task, scope).inspect_err(|_| self.rewind(depth));
        };
        let (split, most, spare) = (scope.split(self.trial, &fence.label), fence.most, fence.spare());
        let mut used: Vec<usize> = fence.used.keys().filter_map(|value| split.by_value.get(value).copied()).collect();
        used.sort_unstable();
        let is_fresh = fence.used.is_empty();
        let is_placed = match (most, &used[..]) {
            (_, [domain]) if spare == 0 => self.narrow(task, level + 1, &split.domains[*domain].1).is_ok(),
            _ if spare == 0 => self.try_union(task, level, &split, &used),
            (Some(1), _) => self.try_singles(task, level, &split, want, usize::MAX),
            _ => {
                is_fresh && self.try_singles(task, level, &split, Want { least: want.enough, ..want }, CHOICES)
                    || self.try_covers(task, level, &split, want, &used, spare)
            }
        };
        match most {
            _ if is_placed => Ok(()),
            None => self.narrow(task, level + 1, scope),
            Some(_) => Err(task.branch),
        }
    }

    fn try_union(&mut self, task: Task, level: usize, split: &Split, domains: &[usize]) -> bool {
        !self.trial.is_out_of_budget() && self.narrow(task, level + 1, &split.union(self.trial, domains)).is_ok()
    }

    fn try_singles(&mut self, task: Task, level: usize, split: &Split, want: Want<'a>, limit: usize) -> bool {
        let mut tried = Set::default();
        // Most branches fit the first domain, so the others are listed only after a few failures.
        for batch in [CHOICES, limit - CHOICES].into_iter().filter(|batch| *batch > 0) {
            let fence = &self.fences.of(task.branch)[level];
            let is_open = |it: usize| !tried.contains(&it) && self.fences.admits(fence, &split.domains[it].0);
            let domains = split.survey(self.trial, &self.log, want).singles(self.style == Style::Roomy, batch, is_open);
            for &domain in &domains {
                if self.trial.is_out_of_budget() {
                    return false;
                }
                if self.narrow(task, level + 1, &split.domains[domain].1).is_ok() {
                    return true;
                }
                split.doubt(domain);
                tried.insert(domain);
            }
            if domains.len() < batch {
                break;
            }
        }
        false
    }

    /// Tries the fewest domains that have the room, then those with twice that, and so on up to `spare` beside the `used`.
    fn try_covers(
        &mut self,
        task: Task,
        level: usize,
        split: &Split,
        want: Want<'a>,
        used: &[usize],
        spare: usize,
    ) -> bool {
        let is_hard = self.fences.of(task.branch)[level].most.is_some();
        let (mut room, mut last) = (want.enough.max(1), Vec::new());
        loop {
            let mut chosen = used.to_vec();
            let has_room = split.survey(self.trial, &self.log, want).cover(&mut chosen, room, spare);
            let has_spare_budget = self.trial.has_spare_budget();
            if !is_hard && !has_spare_budget {
                return false;
            }
            // Under a cap, the roomiest domains are tried whatever that costs.
            let is_worth_it = if has_room { has_spare_budget } else { is_hard };
            if chosen != last && is_worth_it && self.try_union(task, level, split, &chosen) {
                return true;
            }
            room = room.saturating_mul(2);
            if is_worth_it {
                last = chosen;
            }
            if !has_room {
                break;
            }
        }
        if !is_hard {
            return false;
        }
        // Room for the commonest shape is not all that the members need. So the last domain is exchanged, and in the end
        // only the fence itself keeps them together.
        let all = split.survey(self.trial, &self.log, want).all_after(used);
        let kept = (used.len() + spare - 1).min(all.len());
        let mut others = all.get(kept + 1..).unwrap_or_default().iter().take(CHOICES);
        others.any(|other| {
            self.trial.has_spare_budget() && self.try_union(task, level, split, &[&all[..kept], &[*other][..]].concat())
        }) || self.trial.has_spare_budget() && self.try_union(task, level, split, &all)
    }

    /// Absent if the branch has no member left to place.
    fn want(&self, Task { branch, goal }: Task) -> Option<Want<'a>> {
        let (mut counts, mut bulk) = (Map::default(), None);
        self.trial.ledger.meter().search(2 * self.classes[branch].len());
        for class in self.classes[branch].iter().map(|class| &self.trial.classes[*class]) {
            let count: &mut usize = counts.entry(&class.sample.pod.shape).or_default();
            *count += class.unplaced.len();
            if *count > bulk.map_or(0, |(_, most)| most) {
                bulk = Some((class.sample.pod, *count));
            }
        }
        let (sample, count) = bulk?;
        let least = self.progress.least(branch).max(1);
        let enough = least.max(self.lacking(goal.unwrap_or(branch))).min(count);
        let pods = self.classes[branch].iter().map(|class| self.trial.classes[*class].sample.pod);
        let apart = keeps_apart(self.trial.ledger, &Vec::from_iter(pods.filter(|pod| pod.shape == sample.shape)));
        Some(Want { sample, apart, least: (count + least).saturating_sub(self.progress.unplaced(branch)), enough })
    }

    fn lacking(&self, branch: usize) -> usize {
        if branch == ROOT { self.trial.missing() } else { self.progress.lacking_members(branch) }
    }

    fn is_wanted_by(&self, goal: usize, class: usize) -> bool {
        if goal == ROOT { self.trial.wants(class) } else { self.lacking(goal) > 0 && self.has_left(class) }
    }

    /// Makes a branch whole on these nodes: the children that it needs, and then the members.
    fn fill_branch(&mut self, Task { branch, goal }: Task, scope: &Scope) -> Outcome {
        let (depth, children) = (self.trial.steps.len(), self.children_in_order(branch));
        if self.style == Style::Roomy {
            let in_children: usize = children.iter().map(|child| self.progress.unplaced(*child)).sum();
            self.fill_own(branch, scope, &|it, class| {
                it.is_wanted_by(branch, class) && it.lacking(branch) > in_children
            });
        }
        let mut blamed = branch;
        for &child in &children {
            let task = Task { branch: child, goal: None };
            if self.progress.is_needed(child) && self.progress.least(child) > 0 {
                self.narrow(task, 0, scope)?;
            } else if self.progress.lacking_children(branch) > 0 && self.progress.is_candidate(child) {
                match self.narrow(task, 0, scope) {
                    Err(failed) if self.has_no_choice(branch, &children) => return Err(failed),
                    Err(failed) => blamed = failed,
                    Ok(()) => {}
                }
            }
        }
        if self.progress.lacking_children(branch) > 0 {
            return Err(blamed);
        }
        self.top_up(branch, &children, scope, branch)?;
        let Some(goal) = goal else { return Ok(()) };
        match self.top_up(branch, &children, scope, goal) {
            Err(failed) if self.trial.steps.len() == depth => Err(failed),
            _ => Ok(()),
        }
    }

    /// Whether the branch needs every child that could still become whole.
    fn has_no_choice(&self, branch: usize, children: &[usize]) -> bool {
        self.trial.ledger.meter().search(children.len() / 8);
        children.iter().filter(|child| self.progress.is_candidate(**child)).count()
            <= self.progress.lacking_children(branch)
    }

    /// Those that it needs anyway come first, then those that have members already. Where it may choose, the oldest do.
    fn children_in_order(&self, branch: usize) -> Vec<usize> {
        let mut children = self.tree.branches[branch].children.clone();
        self.trial.ledger.meter().search(2 * self.classes[branch].len() + children.len());
        let has_no_choice = self.has_no_choice(branch, &children);
        children.sort_by_cached_key(|&child| {
            let Traits { is_confined, has_affinity, largest } = self.traits[child];
            let is_needed = self.progress.is_needed(child) || has_no_choice && self.progress.is_candidate(child);
            let is_late = if self.style == Style::Roomy { has_affinity } else { !is_confined };
            let hardest_first = is_needed.then(|| (is_late, Reverse(largest), Reverse(self.progress.least(child))));
            (!is_needed, self.tree.branches[child].anchors.is_empty(), hardest_first)
        });
        children
    }

    /// Adds members of a branch until `goal` has enough: its own, then those of whole children, then further children.
    fn top_up(&mut self, branch: usize, children: &[usize], scope: &Scope, goal: usize) -> Outcome {
        self.fill_own(branch, scope, &|it, class| it.is_wanted_by(goal, class));
        let mut blamed = branch;
        let (whole, others): (Vec<usize>, Vec<usize>) = children.iter().partition(|it| self.progress.is_whole(**it));
        for child in whole.into_iter().chain(others) {
            if self.lacking(goal) == 0 {
                break;
            }
            if self.classes[child].iter().any(|class| self.is_wanted_by(goal, *class)) {
                let outcome = self.narrow(Task { branch: child, goal: Some(goal) }, 0, scope);
                if outcome.is_err() || self.progress.unplaced(child) > 0 {
                    blamed = outcome.err().unwrap_or(child);
                }
            }
        }
        if self.lacking(goal) == 0 { Ok(()) } else { Err(blamed) }
    }

    /// Places the members that are in none of the branch's children, for as long as they are wanted.
    fn fill_own(&mut self, branch: usize, scope: &Scope, is_wanted: &dyn Fn(&Self, usize) -> bool) {
        let own = self.classes[branch].iter().copied().filter(|class| self.trial.classes[*class].home == branch);
        let own: Vec<usize> = own.collect();
        loop {
            let before = self.trial.steps.len();
            for &class in &own {
                if is_wanted(self, class) {
                    self.fill_class(class, scope, is_wanted);
                }
            }
            if !self.trial.interdependent || self.trial.steps.len() == before {
                return;
            }
        }
    }

    fn fill_class(&mut self, class: usize, scope: &Scope, is_wanted: &dyn Fn(&Self, usize) -> bool) {
        let pod = self.trial.classes[class].sample.pod;
        let mut queue = scope.queue(self.trial, &pod.shape, self.undone);
        for index in queue.full..queue.nodes.len() {
            let node = queue.nodes[index];
            while is_wanted(self, class) && self.takes(class, node) {
                self.push(class, node);
            }
            if !is_wanted(self, class) {
                break;
            }
            if index == queue.full && room_left(self.trial, &pod.shape, node) == 0 {
                queue.full += 1;
            }
        }
        scope.keep_queue(&pod.shape, queue);
    }
}
