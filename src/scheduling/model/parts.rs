//! The parts that a gang's spec declares, and which of them a pod belongs to.

use std::collections::BTreeMap;

use super::{Labels, Map, PodInfo, Text};

/// A tree. Parts refer to each other by their place in [`Self::list`].
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Parts {
    list: Vec<Part>,
    min_parts: Option<usize>,
    /// The children of each part, and last those of the gang.
    families: Vec<Family>,
    /// The fewest members of a whole replica, for each part.
    replica_sizes: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub name: Text,
    pub parent: Option<usize>,
    pub members: PartMembers,
    /// Pod label keys. A pod that lacks one is not in the part.
    pub replica_keys: Vec<Text>,
    pub min_member: usize,
    /// Absent for all its children.
    pub min_parts: Option<usize>,
    pub min_replicas: usize,
    /// Node label keys. Each replica stays within one value of each.
    pub required: Vec<Text>,
    /// Its replicas share no value of the first of those with another exclusive replica of the gang.
    pub is_exclusive: bool,
    pub preferred: Vec<Text>,
}

/// Which of its parent's members a part has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PartMembers {
    Labelled(Labels),
    OfChildren,
    /// Those whose role is its name.
    OfRole,
    /// Those with any role. Each role is a replica.
    OfEachRole,
}

/// The parts that have one parent.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
struct Family {
    all: Vec<usize>,
    /// How many must be whole, leaving aside those that are whole with no members.
    needed: usize,
    /// Each is under its rarest label, so that a pod is matched against few of them.
    by_label: BTreeMap<Text, BTreeMap<Text, Vec<usize>>>,
    unlabelled: Vec<usize>,
}

impl Part {
    /// The members with this role, of which the gang needs `min_member`.
    pub fn of_role(name: Text, min_member: usize) -> Self {
        Self {
            name,
            parent: None,
            members: PartMembers::OfRole,
            replica_keys: Vec::new(),
            min_member,
            min_parts: None,
            min_replicas: 1,
            required: Vec::new(),
            is_exclusive: false,
            preferred: Vec::new(),
        }
    }

    pub fn has_replicas(&self) -> bool {
        !self.replica_keys.is_empty() || self.members == PartMembers::OfEachRole
    }

    /// What the members of one replica agree on.
    pub fn replica_of<'p>(&'p self, pod: &'p PodInfo) -> impl Iterator<Item = &'p Text> {
        let role = pod.role.as_ref().filter(|_| self.members == PartMembers::OfEachRole);
        self.replica_keys.iter().filter_map(|key| pod.labels.get(key)).chain(role)
    }
}

impl Parts {
    /// The parents must form no cycle.
    pub fn new(list: Vec<Part>, min_parts: Option<usize>) -> Self {
        let mut families: Vec<Family> = (0..=list.len()).map(|_| Family::default()).collect();
        for (index, part) in list.iter().enumerate() {
            families[part.parent.unwrap_or(list.len())].all.push(index);
        }
        families.iter_mut().for_each(|family| family.index(&list));
        let mut parts = Self { replica_sizes: vec![0; list.len()], list, min_parts, families };
        parts.measure(None);
        parts
    }

    /// The same tree with each part changed.
    pub fn edited(&self, edit: impl FnMut(&mut Part)) -> Self {
        let mut list = self.list.clone();
        list.iter_mut().for_each(edit);
        Self::new(list, self.min_parts)
    }

    pub fn list(&self) -> &[Part] {
        &self.list
    }

    /// With no `parent`, the gang's own.
    pub fn children(&self, parent: Option<usize>) -> &[usize] {
        &self.family(parent).all
    }

    /// How many of the children that need members must be whole.
    pub fn children_needed(&self, parent: Option<usize>) -> usize {
        self.family(parent).needed
    }

    pub fn replica_size(&self, part: usize) -> usize {
        self.replica_sizes[part]
    }

    /// The fewest members that make the part whole.
    pub fn size(&self, part: usize) -> usize {
        self.replica_sizes[part].saturating_mul(self.list[part].min_replicas)
    }

    pub fn has_topology(&self) -> bool {
        self.labels().next().is_some()
    }

    /// The node labels that some part is placed by.
    pub fn labels(&self) -> impl Iterator<Item = &Text> {
        self.list.iter().flat_map(|part| part.required.iter().chain(&part.preferred))
    }

    /// The parts that the pod is in, from the outermost. Where siblings overlap, the first has it.
    pub fn path<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = usize> + 'a {
        std::iter::successors(self.child_for(None, pod), |part| self.child_for(Some(*part), pod))
    }

    pub fn are_in_one_replica(&self, one: &PodInfo, other: &PodInfo) -> bool {
        let agree = |part: usize| self.list[part].replica_of(one).eq(self.list[part].replica_of(other));
        self.path(one).all(agree) && self.path(one).eq(self.path(other))
    }

    fn family(&self, parent: Option<usize>) -> &Family {
        &self.families[parent.unwrap_or(self.list.len())]
    }

    fn child_for(&self, parent: Option<usize>, pod: &PodInfo) -> Option<usize> {
        let family = self.family(parent);
        let labelled = family.by_label.iter().filter_map(|(key, parts)| parts.get(pod.labels.get(key)?)).flatten();
        let unlabelled = family.unlabelled.iter().find(|part| self.has(**part, pod));
        labelled.filter(|part| self.has(**part, pod)).chain(unlabelled).min().copied()
    }

    fn has(&self, index: usize, pod: &PodInfo) -> bool {
        let part = &self.list[index];
        part.replica_keys.iter().all(|key| pod.labels.get(key).is_some())
            && match &part.members {
                PartMembers::Labelled(labels) => labels.iter().all(|(key, value)| pod.labels.get(key) == Some(value)),
                PartMembers::OfChildren => self.child_for(Some(index), pod).is_some(),
                PartMembers::OfRole => pod.role.as_ref() == Some(&part.name),
                PartMembers::OfEachRole => pod.role.is_some(),
            }
    }

    /// Fills in the sizes below `parent`, and returns the fewest members that its children need.
    fn measure(&mut self, parent: Option<usize>) -> usize {
        let mut sizes = Vec::new();
        for child in self.children(parent).to_vec() {
            self.replica_sizes[child] = self.measure(Some(child)).max(self.list[child].min_member);
            sizes.push(self.size(child));
        }
        sizes.sort_unstable();
        sizes.truncate(parent.map_or(self.min_parts, |part| self.list[part].min_parts).unwrap_or(usize::MAX));
        let family = parent.unwrap_or(self.list.len());
        self.families[family].needed = sizes.iter().filter(|size| **size > 0).count();
        sizes.into_iter().fold(0, usize::saturating_add)
    }
}

impl Family {
    fn index(&mut self, list: &[Part]) {
        let labels = |part: usize| match &list[part].members {
            PartMembers::Labelled(labels) => Some(labels.iter()),
            _ => None,
        };
        let mut uses: Map<&(Text, Text), usize> = Map::default();
        self.all.iter().filter_map(|part| labels(*part)).flatten().for_each(|it| *uses.entry(it).or_default() += 1);
        for &part in &self.all {
            match labels(part).and_then(|labels| labels.min_by_key(|label| uses[label])) {
                Some((key, value)) => {
                    self.by_label.entry(key.clone()).or_default().entry(value.clone()).or_default().push(part)
                }
                None => self.unlabelled.push(part),
            }
        }
    }
}
