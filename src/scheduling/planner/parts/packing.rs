//! What a gang's caps and parts ask of the domains of one label, in a form that can be checked by counting.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::fences::{Fence, Fences};
use super::progress::Progress;
use super::tree::{PartTree, ROOT};
use crate::scheduling::ledger::Ledger;
use crate::scheduling::model::{Set, Text};
use crate::scheduling::planner::Demand;

/// How many caps, and how many sizes of replica, are counted by.
const RULES: usize = 3;

/// Any plan puts at least `least` of `members` into domains of the label, in blocks of `size` that each lie in one.
#[derive(Clone)]
pub struct Packing {
    pub label: Text,
    /// The only values that it may use, if members that run have decided that.
    pub only: Option<Set<Text>>,
    /// Indexes into [`Demand::members`].
    pub members: Vec<usize>,
    pub least: usize,
    pub size: usize,
    /// The most blocks in one domain, and the most domains.
    pub blocks_each: usize,
    pub domains: usize,
}

impl Packing {
    /// None of them rules out a plan that exists.
    pub fn all(ledger: &Ledger, demand: &Demand) -> Vec<Self> {
        if !demand.has_structure() {
            return Vec::new();
        }
        let plain = PartTree::default();
        let tree = demand.parts.as_deref().unwrap_or(&plain);
        let fences = Fences::new(ledger, tree, &demand.topology, &demand.anchors);
        ledger.meter().scan(8 * (demand.members.len() + tree.branches.len()));
        let mut all = of_replicas(demand, tree, &fences);
        let caps = fences.hard(ROOT).skip(usize::from(demand.topology.required.is_some()));
        all.extend(caps.take(RULES).flat_map(|cap| of_cap(demand, cap)));
        all
    }

    pub fn may_use(&self, value: &Text) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(value))
    }

    /// How many of a domain's places its blocks can take.
    pub fn usable(&self, room: usize) -> usize {
        (room / self.size).min(self.blocks_each) * self.size
    }

    /// `rooms` says how many domains have each amount of room.
    pub fn fits(&self, rooms: &BTreeMap<usize, usize>) -> bool {
        let (mut left, mut sum) = (self.domains, 0);
        for (room, domains) in rooms.iter().rev() {
            sum += self.usable(*room) * left.min(*domains);
            left = left.saturating_sub(*domains);
            if left == 0 || sum >= self.least {
                break;
            }
        }
        sum >= self.least
    }
}

/// One for all the members, and one for the commonest shape if there are others.
fn of_cap(demand: &Demand, cap: &Fence) -> Vec<Packing> {
    let all = Packing {
        label: cap.label.clone(),
        only: (cap.spare() == 0).then(|| cap.used.keys().cloned().collect()),
        members: (0..demand.members.len()).collect(),
        least: demand.need,
        size: 1,
        blocks_each: usize::MAX,
        domains: cap.used.len() + cap.spare(),
    };
    let (bulk, least) = demand.bulk();
    let members: Vec<usize> = all.members.iter().copied().filter(|it| demand.members[*it].pod.shape == bulk).collect();
    let of_bulk = (members.len() < all.members.len()).then(|| Packing { members, least, ..all.clone() });
    of_bulk.into_iter().chain([all]).filter(|packing| packing.least > 0).collect()
}

/// For each label and size, the replicas that lack at least so many members.
fn of_replicas(demand: &Demand, tree: &PartTree, fences: &Fences) -> Vec<Packing> {
    let homes: Vec<usize> = demand.members.iter().map(|member| tree.home(&member.pod.id.uid)).collect();
    let progress = Progress::new(tree, homes.iter().copied(), demand.need);
    let branches = || (ROOT + 1..tree.branches.len()).filter(|branch| progress.unplaced(*branch) > 0);
    let mut sizes = vec![0; tree.branches.len()];
    branches().for_each(|branch| sizes[branch] = progress.least(branch));
    let kinds = branches().flat_map(|branch| fences.hard(branch).map(move |fence| (branch, &fence.label)));
    let kinds: BTreeSet<_> = kinds.map(|(branch, label)| (Reverse(sizes[branch]), label)).collect();
    let packing = |(Reverse(size), label): (Reverse<usize>, &Text)| {
        let fence = |branch: usize| fences.hard(branch).find(|it| it.label == *label).filter(|_| sizes[branch] >= size);
        let is_block = |branch: usize| size > 0 && fence(branch).is_some();
        let members = (0..homes.len()).filter(|member| tree.lineage(homes[*member]).any(is_block));
        let members: Vec<usize> = members.collect();
        let at_least = usize::from(members.len() == homes.len() && demand.need > 0);
        let blocks = blocks_needed(&progress, ROOT, &is_block).max(at_least);
        let cap = fences.hard(ROOT).find(|cap| cap.label == *label);
        let all = || branches().filter_map(fence);
        (blocks > 0).then(|| Packing {
            label: label.clone(),
            only: all().all(|it| it.spare() == 0).then(|| all().flat_map(|it| it.used.keys().cloned()).collect()),
            members,
            least: blocks * size,
            size,
            // Replicas that run may share a domain already, if the spec has been edited.
            blocks_each: if all().all(|it| it.is_exclusive && it.used.is_empty()) { 1 } else { usize::MAX },
            domains: cap.map_or(usize::MAX, |cap| cap.used.len() + cap.spare()),
        })
    };
    kinds.into_iter().take(RULES).filter_map(packing).collect()
}

fn blocks_needed(progress: &Progress, branch: usize, is_block: &dyn Fn(usize) -> bool) -> usize {
    if is_block(branch) {
        return 1;
    }
    progress.over_children(branch, |child| blocks_needed(progress, child, is_block), |blocks| blocks)
}
