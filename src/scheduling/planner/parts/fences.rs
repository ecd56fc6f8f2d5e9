//! The topology of a gang and of its parts, as the domains that each is using and how many it may.
//!
//! A required label is a cap of one domain, and a preferred label is a cap of any number.

use std::fmt;

use super::tree::{PartTree, ROOT};
use crate::api::names;
use crate::scheduling::ledger::{Ledger, Node, NodeId};
use crate::scheduling::model::{Map, Text, Topology};

pub struct Fences {
    /// For each branch, the hard ones first.
    by_branch: Vec<Vec<Fence>>,
    /// The members of exclusive replicas in each domain, by label and value.
    taken: Map<Text, Map<Text, usize>>,
}

pub struct Fence {
    pub label: Text,
    /// Absent for a preference.
    pub most: Option<usize>,
    pub is_exclusive: bool,
    /// How many members are in each domain.
    pub used: Map<Text, usize>,
}

/// A rule that keeps a gang, or one member, out of room that is free.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    Cap {
        label: Text,
        most: usize,
    },
    /// `within` is where its other members are, if it has any.
    Part {
        title: Text,
        lacking: usize,
        label: Text,
        within: Option<Text>,
        is_exclusive: bool,
    },
    /// The part has no topology to blame.
    Room {
        title: Text,
    },
}

impl Fence {
    fn new(label: &Text, most: Option<usize>) -> Self {
        Self { label: label.clone(), most, is_exclusive: false, used: Map::default() }
    }

    /// How many more domains it may use.
    pub fn spare(&self) -> usize {
        self.most.map_or(usize::MAX, |most| most.saturating_sub(self.used.len()))
    }
}

impl Fences {
    /// `topology` is the gang's, and `anchors` are nodes of its members that the tree may lack.
    pub fn new(ledger: &Ledger, tree: &PartTree, topology: &Topology, anchors: &[NodeId]) -> Self {
        let hard = |label| Fence::new(label, Some(1));
        let soft = |label| Fence::new(label, None);
        let of_branch = |branch: usize| match tree.replica(branch) {
            Some(part) => {
                let mut fences: Vec<Fence> = part.required.iter().map(hard).collect();
                fences.iter_mut().take(1).for_each(|first| first.is_exclusive = part.is_exclusive);
                fences.extend(part.preferred.iter().map(soft));
                fences
            }
            None if branch == ROOT => {
                let mut caps: Vec<Fence> =
                    topology.caps.iter().map(|(label, most)| Fence::new(label, Some(*most))).collect();
                caps.sort_by_key(|cap| cap.most);
                topology.required.iter().map(hard).chain(caps).chain(topology.preferred.iter().map(soft)).collect()
            }
            None => Vec::new(),
        };
        let mut fences = Self { by_branch: (0..tree.branches.len()).map(of_branch).collect(), taken: Map::default() };
        let of_branches = tree.branches.iter().enumerate().map(|(index, branch)| (index, &branch.anchors[..]));
        for (branch, nodes) in of_branches.chain([(ROOT, anchors)]) {
            ledger.meter().scan(nodes.len() * fences.by_branch[branch].len());
            nodes.iter().for_each(|node| fences.count(branch, ledger.node(*node), 1));
        }
        fences
    }

    pub fn of(&self, branch: usize) -> &[Fence] {
        &self.by_branch[branch]
    }

    pub fn hard(&self, branch: usize) -> impl Iterator<Item = &Fence> {
        self.by_branch[branch].iter().take_while(|fence| fence.most.is_some())
    }

    /// Takes account of a member that comes to a node (1) or leaves it (-1), for this branch alone.
    pub fn count(&mut self, branch: usize, node: &Node, sign: isize) {
        for fence in &mut self.by_branch[branch] {
            let Some(value) = node.label(&fence.label) else { continue };
            add(&mut fence.used, value, sign);
            if fence.is_exclusive {
                add(self.taken.entry(fence.label.clone()).or_default(), value, sign);
            }
        }
    }

    /// Whether the fence's members may be in this domain.
    pub fn admits(&self, fence: &Fence, value: &Text) -> bool {
        let is_taken = || self.taken.get(&fence.label).is_some_and(|taken| taken.contains_key(value));
        fence.used.contains_key(value) || fence.spare() > 0 && !(fence.is_exclusive && is_taken())
    }

    /// The innermost fence that keeps a member of `home` off the node, and its branch.
    pub fn barring(&self, tree: &PartTree, home: usize, node: &Node) -> Option<(usize, &Fence)> {
        let mut all = tree.lineage(home).flat_map(|branch| self.hard(branch).map(move |fence| (branch, fence)));
        all.find(|(_, fence)| !node.label(&fence.label).is_some_and(|value| self.admits(fence, value)))
    }
}

fn add(counts: &mut Map<Text, usize>, value: &Text, sign: isize) {
    let count = counts.entry(value.clone()).or_default();
    *count = count.saturating_add_signed(sign);
    if *count == 0 {
        counts.remove(value);
    }
}

impl Misfit {
    /// For one of a branch's hard fences, within which `lacking` members have no room.
    pub fn of(tree: &PartTree, branch: usize, fence: &Fence, lacking: usize) -> Self {
        let (label, is_exclusive) = (fence.label.clone(), fence.is_exclusive);
        if branch == ROOT {
            return Self::Cap { label, most: fence.most.unwrap_or(1) };
        }
        Self::Part { title: tree.title(branch), lacking, label, within: fence.used.keys().min().cloned(), is_exclusive }
    }

    pub fn label(&self) -> Option<&Text> {
        match self {
            Self::Cap { label, .. } | Self::Part { label, .. } => Some(label),
            Self::Room { .. } => None,
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cap { label, most } => {
                let values = if *most == 1 { "value" } else { "values" };
                write!(f, "{} allows {most} {values} of the node label {label}", names::MAX_DOMAINS)
            }
            Self::Part { title, lacking, label, within: Some(value), .. } => {
                write!(f, "{title} needs room for {lacking} more where it runs, on {label}={value}")
            }
            Self::Part { title, lacking, label, is_exclusive, .. } => {
                write!(f, "{title} needs room for {lacking} within one value of the node label {label}")?;
                if *is_exclusive { f.write_str(" that no other replica uses") } else { Ok(()) }
            }
            Self::Room { title } => write!(f, "{title} does not fit"),
        }
    }
}
