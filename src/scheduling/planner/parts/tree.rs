//! A gang's parts as its members fill them: a branch for the gang, and for each part and replica that has a member.
//!
//! A branch is whole when it has enough members and enough whole children. So the replicas of a part are the children
//! of one branch, whose `min_children` is the part's `minReplicas`.

use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{Map, Part, PartMembers, Parts, PodInfo, Shared, Text, Uid};

/// The gang's own branch. Its minimum of members is not the tree's to know.
pub const ROOT: usize = 0;

#[derive(Clone)]
pub struct PartTree {
    parts: Option<Shared<Parts>>,
    /// A parent comes before its children.
    pub branches: Vec<Branch>,
    /// The innermost branch of each member.
    homes: Map<Uid, usize>,
    pub has_preferences: bool,
}

#[derive(Clone, Default)]
pub struct Branch {
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub kind: BranchKind,
    pub min_member: usize,
    pub min_children: usize,
    /// Whether it counts toward its parent's `min_children`. A part that is whole with no members does not.
    pub counts: bool,
    /// The members in and below it that are bound or have succeeded, and those that wait.
    pub present: usize,
    pub waiting: usize,
    /// The nodes of its members that have one.
    pub anchors: Vec<NodeId>,
    pub whole_children: usize,
    /// The waiting members are enough to make it whole.
    pub can_be_whole: bool,
    /// Any plan must make it whole, whether or not the quorum needs it.
    pub is_due: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum BranchKind {
    #[default]
    Gang,
    /// All the replicas of a part.
    Replicas(usize),
    /// One replica, with what its members agree on. That is nothing if the part is one replica.
    Replica(usize, Vec<Text>),
}

/// What a member is to its part.
#[derive(Clone, Copy)]
pub enum Presence {
    Bound(Option<NodeId>),
    Succeeded,
    Waiting,
    /// It is no candidate for a plan. With a node, it is about to bind there.
    Aside(Option<NodeId>),
}

/// The members that a part lacks before it could be whole.
pub struct Lack {
    /// Such as "part workers (replica 2)".
    pub title: Text,
    pub have: usize,
    pub needed: usize,
}

impl Branch {
    pub fn is_whole(&self) -> bool {
        self.present >= self.min_member && self.whole_children >= self.min_children
    }
}

/// A gang without parts.
impl Default for PartTree {
    fn default() -> Self {
        Self {
            parts: None,
            branches: vec![Branch { can_be_whole: true, ..Branch::default() }],
            homes: Map::default(),
            has_preferences: false,
        }
    }
}

impl PartTree {
    /// Without `has_minimums` every branch is whole, and only its topology is left.
    pub fn new<'p>(
        parts: &Shared<Parts>,
        members: impl Iterator<Item = (&'p PodInfo, Presence)>,
        has_minimums: bool,
    ) -> Self {
        let has_preferences = parts.list().iter().any(|part| !part.preferred.is_empty());
        let mut tree = Self { parts: Some(parts.clone()), has_preferences, ..Self::default() };
        tree.branches[ROOT].min_children = parts.children_needed(None);
        let mut known = Map::default();
        for (pod, presence) in members {
            let mut home = ROOT;
            for index in parts.path(pod) {
                let part = &parts.list()[index];
                let all = part.has_replicas().then_some(BranchKind::Replicas(index));
                for kind in all.into_iter().chain([BranchKind::Replica(index, part.replica_of(pod).cloned().collect())])
                {
                    home =
                        *known.entry((home, kind)).or_insert_with_key(|(parent, kind)| tree.grow(parts, *parent, kind));
                }
            }
            tree.count(home, presence);
            tree.homes.insert(pod.id.uid.clone(), home);
        }
        for branch in tree.branches.iter_mut().filter(|_| !has_minimums) {
            (branch.min_member, branch.min_children) = (0, 0);
        }
        tree.add_up();
        tree
    }

    fn grow(&mut self, parts: &Parts, parent: usize, kind: &BranchKind) -> usize {
        let (min_member, min_children, counts) = match *kind {
            BranchKind::Gang => unreachable!("the gang has no parent"),
            BranchKind::Replicas(part) if parts.size(part) == 0 => (0, 0, false),
            BranchKind::Replicas(part) => (0, parts.list()[part].min_replicas, true),
            BranchKind::Replica(index, _) => {
                let part = &parts.list()[index];
                (part.min_member, parts.children_needed(Some(index)), part.has_replicas() || parts.size(index) > 0)
            }
        };
        let (index, kind) = (self.branches.len(), kind.clone());
        self.branches[parent].children.push(index);
        self.branches.push(Branch {
            parent: Some(parent),
            kind,
            min_member,
            min_children,
            counts,
            ..Branch::default()
        });
        index
    }

    fn count(&mut self, home: usize, presence: Presence) {
        let mut next = Some(home);
        while let Some(index) = next {
            let branch = &mut self.branches[index];
            branch.present += usize::from(matches!(presence, Presence::Bound(_) | Presence::Succeeded));
            branch.waiting += usize::from(matches!(presence, Presence::Waiting));
            if let Presence::Bound(Some(node)) | Presence::Aside(Some(node)) = presence {
                branch.anchors.push(node);
            }
            next = branch.parent;
        }
    }

    fn add_up(&mut self) {
        // For each branch: the waiting members in children that cannot be whole, and the children that can.
        let mut sums = vec![(0, 0); self.branches.len()];
        for index in (0..self.branches.len()).rev() {
            let (branch, (stranded, possible)) = (&mut self.branches[index], sums[index]);
            branch.can_be_whole =
                branch.present + branch.waiting - stranded >= branch.min_member && possible >= branch.min_children;
            let Some(parent) = branch.parent else { continue };
            sums[parent].0 += if branch.can_be_whole { stranded } else { branch.waiting };
            sums[parent].1 += usize::from(branch.counts && branch.can_be_whole);
            let is_counted = branch.counts && branch.is_whole();
            self.branches[parent].whole_children += usize::from(is_counted);
        }
    }

    pub fn parts(&self) -> Option<&Shared<Parts>> {
        self.parts.as_ref()
    }

    pub fn home(&self, pod: &Uid) -> usize {
        self.homes.get(pod).copied().unwrap_or(ROOT)
    }

    /// The branch, and those above it up to the gang.
    pub fn lineage(&self, branch: usize) -> impl Iterator<Item = usize> + '_ {
        std::iter::successors(Some(branch), |branch| self.branches[*branch].parent)
    }

    /// The branches that a member is in, from the innermost, without the gang's own.
    pub fn around(&self, pod: &Uid) -> impl Iterator<Item = &Branch> {
        self.lineage(self.home(pod)).take_while(|branch| *branch != ROOT).map(|branch| &self.branches[branch])
    }

    /// The part whose topology holds for a branch.
    pub fn replica(&self, branch: usize) -> Option<&Part> {
        let BranchKind::Replica(part, _) = self.branches[branch].kind else { return None };
        Some(&self.parts.as_ref()?.list()[part])
    }

    /// Whether a waiting member could be in a plan.
    pub fn could_start(&self, pod: &Uid) -> bool {
        self.around(pod).all(|branch| branch.can_be_whole)
    }

    /// Whether a member needs no sibling to start: each of its branches is whole, or is new and needs no other.
    pub fn starts_alone(&self, pod: &Uid) -> bool {
        let mut adds_a_child = false;
        self.around(pod).all(|branch| {
            let children = branch.whole_children + usize::from(adds_a_child);
            adds_a_child = branch.counts && !branch.is_whole();
            branch.is_whole() || branch.present == 0 && branch.min_member <= 1 && children >= branch.min_children
        })
    }

    /// Has every plan complete the branches of this member, if that can be done.
    pub fn make_due(&mut self, pod: &Uid) {
        let mut next = Some(self.home(pod)).filter(|_| self.could_start(pod));
        while let Some(index) = next {
            self.branches[index].is_due = true;
            next = self.branches[index].parent;
        }
    }

    pub fn title(&self, branch: usize) -> Text {
        let part = |index: usize| &self.parts.as_ref().expect("only the gang's branch has no part").list()[index];
        match &self.branches[branch].kind {
            BranchKind::Gang => "the gang".into(),
            BranchKind::Replica(index, role) if part(*index).members == PartMembers::OfEachRole => {
                format!("part {}", role.join("/")).into()
            }
            BranchKind::Replicas(index) | BranchKind::Replica(index, _) => {
                self.title_within(&part(*index).name, branch)
            }
        }
    }

    /// A part's name, with the replicas that lead to `branch`.
    fn title_within(&self, name: &str, branch: usize) -> Text {
        match self.replica_name(branch) {
            replica if replica.is_empty() => format!("part {name}"),
            replica => format!("part {name} (replica {replica})"),
        }
        .into()
    }

    /// What tells the replicas apart that lead to a branch, from the outermost.
    pub fn replica_name(&self, branch: usize) -> String {
        let values = self.lineage(branch).filter_map(|branch| match &self.branches[branch].kind {
            BranchKind::Replica(_, values) if !values.is_empty() => Some(values.join("/")),
            _ => None,
        });
        let mut values: Vec<String> = values.collect();
        values.reverse();
        values.join("/")
    }

    /// The first part in or below a branch that too few members exist for. One that the branch needs comes first.
    pub fn lack(&self, index: usize) -> Option<Lack> {
        let (parts, branch) = (self.parts.as_ref()?, &self.branches[index]);
        let children = || branch.children.iter().map(|child| (*child, &self.branches[*child]));
        let possible = children().filter(|(_, it)| it.counts && it.can_be_whole).count();
        let lacks_children = possible < branch.min_children;
        let in_the_way = children().filter(|(_, it)| !it.can_be_whole && (it.counts || !lacks_children));
        let mut in_the_way = in_the_way.filter(|(_, it)| lacks_children || it.waiting > 0);
        if let Some((child, _)) = in_the_way.next() {
            return self.lack(child);
        }
        let have = branch.present + branch.waiting;
        let parent = match branch.kind {
            _ if !lacks_children && have < branch.min_member => {
                return Some(Lack { title: self.title(index), have, needed: branch.min_member });
            }
            _ if !lacks_children => return children().find_map(|(child, _)| self.lack(child)),
            BranchKind::Replicas(part) => {
                let have = possible * parts.replica_size(part);
                return Some(Lack { title: self.title(index), have, needed: parts.size(part) });
            }
            BranchKind::Replica(part, _) => Some(part),
            BranchKind::Gang => None,
        };
        let mut with_members: Vec<usize> = children().filter_map(|(_, it)| it.kind.part()).collect();
        with_members.sort_unstable();
        let is_absent = |part: &&usize| parts.size(**part) > 0 && with_members.binary_search(part).is_err();
        let &absent = parts.children(parent).iter().find(is_absent)?;
        Some(Lack { title: self.title_within(&parts.list()[absent].name, index), have: 0, needed: parts.size(absent) })
    }
}

impl BranchKind {
    pub fn part(&self) -> Option<usize> {
        match self {
            Self::Gang => None,
            Self::Replicas(part) | Self::Replica(part, _) => Some(*part),
        }
    }
}
