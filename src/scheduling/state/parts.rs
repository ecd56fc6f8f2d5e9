//! What a gang's parts mean for its quorum: which are whole, which members start together, and which can be spared.
//!
//! Once the quorum stands, each optional replica takes a turn and an attempt of its own. Until it is whole, its members
//! neither bind alone nor count as committed.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::sync::Arc;

use super::{ClusterState, Gang, MemberState};
use crate::scheduling::ledger::{Node, NodeId};
use crate::scheduling::model::{GangKey, Map, PartMembers, Parts, PodInfo, PodPhase, Set, Shared, Text, Topology, Uid};
use crate::scheduling::planner::parts::{Branch, Fences, Lack, Misfit, PartTree, Presence, Progress, ROOT};

/// The work of finding one member's replica.
const MEMBER_WORK: usize = 6;

/// In the mark of an evicted part, between the cause and its title.
const GOES_WITH: &str = "; it goes with ";

/// Most questions need no more than this, and most changes to members leave it as it is.
#[derive(Default)]
pub struct KnownWholeness(OnceCell<Wholeness>);

#[derive(Debug, PartialEq)]
struct Wholeness {
    is_met: bool,
    /// The unbound members that cannot start without siblings.
    held_back: Set<Uid>,
    /// The bound members of parts and replicas that are not whole.
    stranded: Set<Uid>,
}

/// Questions about the parts of one gang.
#[derive(Clone, Copy)]
pub struct GangParts<'a> {
    state: &'a ClusterState,
    gang: &'a Gang,
    parts: &'a Shared<Parts>,
}

/// What the planner is told of a need's parts.
#[derive(Clone)]
pub struct PartsNeed {
    pub tree: Arc<PartTree>,
    /// How many members a plan may take, where whole replicas make that more than the need's count.
    pub most: usize,
}

/// The domains that the other members leave to one that is placed by itself.
pub struct Confines {
    tree: PartTree,
    fences: Fences,
    home: usize,
}

impl KnownWholeness {
    pub(super) fn forget(&mut self) {
        self.0.take();
    }
}

/// Whether an eviction's mark is for an optional part, and not for the whole gang.
pub(super) fn is_part_mark(mark: &str) -> bool {
    mark.contains(GOES_WITH)
}

impl ClusterState {
    /// The bound members of the parts whose eviction an earlier process began, each with the mark.
    pub fn marked_by_an_earlier_process(&self, gang: &Gang) -> Vec<(Uid, Text)> {
        let mark_of = |uid: &Uid| self.pod(uid).info.evicted.clone().filter(|mark| is_part_mark(mark));
        let marks: Set<Text> = gang.bound_members().filter_map(mark_of).collect();
        if marks.is_empty() {
            return Vec::new();
        }
        let by_title: Map<&str, &Text> =
            marks.iter().filter_map(|it| Some((it.split_once(GOES_WITH)?.1, it))).collect();
        let tree = self.parts_of(gang).map(GangParts::census).unwrap_or_default();
        let of_part =
            |uid: &Uid| tree.lineage(tree.home(uid)).find_map(|it| by_title.get(&*tree.title(it)).copied().cloned());
        gang.bound_members().filter_map(|uid| Some((uid.clone(), mark_of(uid).or_else(|| of_part(uid))?))).collect()
    }

    pub fn forget_part_marks(&mut self, key: &GangKey) {
        self.gang_mut(key).has_part_marks = false;
    }

    /// Absent for a gang without parts.
    pub fn parts_of<'a>(&'a self, gang: &'a Gang) -> Option<GangParts<'a>> {
        Some(GangParts { state: self, gang, parts: gang.spec()?.parts.as_ref()? })
    }

    /// Absent unless the member's gang has caps, or parts with a topology.
    pub fn confines_of(&self, gang: &Gang, pod: &PodInfo) -> Option<Confines> {
        let caps = gang.spec()?.topology.caps.clone();
        let (tree, anchors) = match self.parts_of(gang).filter(|it| it.parts.has_topology()) {
            Some(parts) => (parts.tree_beside(&[pod], gang.kept_placeholders(), false), Vec::new()),
            None if caps.is_empty() => return None,
            None => {
                let others = gang.live_and_later_members().filter(|uid| **uid != pod.id.uid);
                (PartTree::default(), others.filter_map(|uid| self.node_of_member(uid)).collect())
            }
        };
        let fences = Fences::new(&self.ledger, &tree, &Topology { caps, ..Topology::default() }, &anchors);
        Some(Confines { home: tree.home(&pod.id.uid), tree, fences })
    }

    /// Where a live member is bound or assigned, or a placeholder has its place.
    fn node_of_member(&self, uid: &Uid) -> Option<NodeId> {
        let Some(pod) = self.find_pod(uid) else { return Some(self.ledger.allocation(uid)?.node) };
        pod.assigned_node().or_else(|| self.ledger.find(pod.info.node.as_ref()?))
    }

    /// A sentence for each part that takes the members of a role which none has.
    pub fn roles_without_members(&self, key: &GangKey) -> Vec<Text> {
        let Some(GangParts { gang, parts, .. }) = self.find_gang(key).and_then(|gang| self.parts_of(gang)) else {
            return Vec::new();
        };
        let roles: Set<&Text> = gang.members().keys().filter_map(|uid| self.pod(uid).info.role.as_ref()).collect();
        let later = gang.spec().into_iter().flat_map(|spec| &spec.later_members);
        let roles: Set<&Text> = later.filter_map(|set| set.template.role.as_ref()).chain(roles).collect();
        let by_role = parts.list().iter().filter(|part| part.min_member == 0 && !gang.members().is_empty());
        let unused = by_role.filter_map(|part| match part.members {
            PartMembers::OfRole if !roles.contains(&part.name) => Some(format!("the role {}", part.name)),
            PartMembers::OfEachRole if roles.is_empty() => Some("a role".to_owned()),
            _ => None,
        });
        unused.map(|role| format!("the topology of a role has no effect: no member has {role}").into()).collect()
    }
}

impl<'a> GangParts<'a> {
    /// Whether the parts that the quorum needs are whole.
    pub fn are_met(self) -> bool {
        self.wholeness().is_met
    }

    pub fn held_back(self) -> &'a Set<Uid> {
        &self.wholeness().held_back
    }

    /// The members that an attempt has bound without the rest of their part or replica.
    pub fn half_bound(self) -> impl Iterator<Item = &'a Uid> {
        self.wholeness().stranded.iter().filter(move |uid| self.gang.is_provisional(&self.state.pod(uid).info))
    }

    /// Whether the gang's attempt has bound some members, and so may take on no further replica.
    pub fn has_begun_to_bind(self) -> bool {
        self.gang.attempt().is_some_and(|attempt| attempt.id() <= self.gang.run.newest_stamp)
    }

    /// Whether the latest attempt has left nothing half done.
    pub fn are_settled(self) -> bool {
        let has_more = self.gang.attempt().is_some_and(|attempt| !attempt.members().is_empty());
        !(has_more && self.has_begun_to_bind()) && self.half_bound().next().is_none()
    }

    /// The members that wait for a turn with their optional part or replica. One that is half bound comes before all others.
    pub fn optional_members(self) -> Vec<Arc<PodInfo>> {
        if self.has_begun_to_bind() && self.half_bound().next().is_none() {
            return Vec::new();
        }
        let waiting = self.held_back().iter().filter(|uid| self.gang.pending().contains(*uid));
        waiting.map(|uid| self.state.pod(uid).info.clone()).collect()
    }

    /// Leaves out the `pods` whose part cannot be whole, and raises `count` to what the parts need of the rest, and to at
    /// least one. It gives no tree where every member is needed and may go anywhere.
    pub fn narrow(self, pods: &mut Vec<Arc<PodInfo>>, count: &mut usize) -> Result<Option<PartsNeed>, Option<Lack>> {
        let mut tree = self.tree(&Vec::from_iter(pods.iter().map(|pod| &**pod)), self.knows_its_successes());
        pods.retain(|pod| tree.could_start(&pod.id.uid));
        if !tree.branches[ROOT].can_be_whole || pods.len() < (*count).max(1) {
            return Err(tree.lack(ROOT));
        }
        self.half_bound().for_each(|uid| tree.make_due(uid));
        let homes = || pods.iter().map(|pod| tree.home(&pod.id.uid));
        let progress = Progress::new(&tree, homes(), *count);
        // A member brings all that its branches lack.
        let mut entries = vec![1; tree.branches.len()];
        for (index, branch) in tree.branches.iter().enumerate() {
            entries[index] = progress.least(index).max(branch.parent.map_or(1, |parent| entries[parent]));
        }
        *count = homes().map(|home| entries[home]).min().unwrap_or(1).min(pods.len());
        let most = Progress::new(&tree, homes(), *count).most(ROOT);
        Ok((*count < pods.len() || self.parts.has_topology()).then(|| PartsNeed { tree: Arc::new(tree), most }))
    }

    /// For the stand-in of a member that binds alone, to which only the topology applies.
    pub fn for_stand_in(self, pod: &PodInfo) -> Option<PartsNeed> {
        self.parts.has_topology().then(|| PartsNeed { tree: Arc::new(self.tree(&[pod], false)), most: 1 })
    }

    /// Every member as it stands.
    pub fn census(self) -> PartTree {
        let waiting = self.gang.pending().iter().map(|uid| &*self.state.pod(uid).info);
        self.tree(&waiting.collect::<Vec<_>>(), self.knows_its_successes())
    }

    /// Sets of `members`, which are bound, that the gang can lose and keep its quorum and leave no part broken: single
    /// members, and then optional replicas and parts. They may overlap, and any of them can go together. The earlier
    /// members are the first to be given up. `spare` is how many the gang has beyond `minMember`, and `spare_in` the
    /// same for the roles that have a minimum.
    pub fn spare_sets(self, members: &[&PodInfo], spare: usize, mut spare_in: Map<&Text, usize>) -> Vec<Vec<usize>> {
        let tree = self.tree(&[], self.knows_its_successes());
        let beyond = |it: &Branch| match it.is_whole() {
            true => (it.present - it.min_member, it.whole_children - it.min_children),
            false => (0, 0),
        };
        let (mut spare_members, mut spare_children): (Vec<_>, Vec<_>) = tree.branches.iter().map(beyond).unzip();
        spare_members[ROOT] = spare_members[ROOT].min(spare);
        let mut below = vec![Vec::new(); tree.branches.len()];
        let homes: Vec<usize> = members.iter().map(|pod| tree.home(&pod.id.uid)).collect();
        for (member, home) in homes.iter().enumerate() {
            tree.lineage(*home).for_each(|branch| below[branch].push(member));
        }
        let mut is_spared = vec![false; members.len()];
        // Takes the members that are not yet spared out of what `above` and its ancestors have to spare.
        let mut give_up = |set: &[usize], above: usize| {
            let fresh: Vec<usize> = set.iter().copied().filter(|member| !is_spared[*member]).collect();
            let mut by_role: Map<&Text, usize> = Map::default();
            fresh
                .iter()
                .filter_map(|it| members[*it].role.as_ref())
                .for_each(|it| *by_role.entry(it).or_default() += 1);
            let can_lose = !fresh.is_empty()
                && tree.lineage(above).all(|branch| spare_members[branch] >= fresh.len())
                && by_role.iter().all(|(role, count)| spare_in.get(*role).is_none_or(|spare| spare >= count));
            if can_lose {
                tree.lineage(above).for_each(|branch| spare_members[branch] -= fresh.len());
                spare_in.iter_mut().for_each(|(role, spare)| *spare -= by_role.get(*role).unwrap_or(&0));
                fresh.iter().for_each(|member| is_spared[*member] = true);
            }
            can_lose
        };
        let singles = (0..members.len()).filter(|member| give_up(&[*member], homes[*member]));
        let mut sets: Vec<Vec<usize>> = singles.map(|member| vec![member]).collect();
        let mut inner_first: Vec<usize> = (ROOT + 1..below.len()).filter(|branch| !below[*branch].is_empty()).collect();
        inner_first.sort_by_cached_key(|branch| (Reverse(tree.lineage(*branch).count()), below[*branch][0]));
        for index in inner_first {
            let branch = &tree.branches[index];
            let (parent, is_counted) = (branch.parent.unwrap_or(ROOT), branch.counts && branch.is_whole());
            if below[index].len() >= branch.anchors.len()
                && (!is_counted || spare_children[parent] > 0)
                && give_up(&below[index], parent)
            {
                spare_children[parent] -= usize::from(is_counted);
                sets.push(std::mem::take(&mut below[index]));
            }
        }
        sets
    }

    /// What the members of one of those sets are marked with.
    pub fn mark_for(self, members: &[Uid], why: &str) -> Text {
        let pods: Vec<&PodInfo> = members.iter().map(|uid| &*self.state.pod(uid).info).collect();
        let tree = PartTree::new(self.parts, pods.iter().map(|pod| (*pod, Presence::Waiting)), false);
        let innermost = tree.branches.iter().rposition(|branch| branch.waiting == members.len()).unwrap_or(ROOT);
        format!("{why}{GOES_WITH}{}", tree.title(innermost)).into()
    }

    /// Panics if what is remembered of the parts has fallen behind the members.
    pub(super) fn check(self) {
        if let Some(known) = self.gang.run.wholeness.0.get() {
            assert_eq!(*known, self.measure(), "the parts have changed unnoticed");
        }
    }

    fn wholeness(self) -> &'a Wholeness {
        self.gang.run.wholeness.0.get_or_init(|| self.measure())
    }

    fn measure(self) -> Wholeness {
        let tree = self.tree(&[], self.knows_its_successes());
        let (mut held_back, mut stranded) = (Set::default(), Set::default());
        for (uid, state) in self.gang.members().iter().filter(|(_, state)| **state != MemberState::Ended) {
            if state.is_bound() && !tree.around(uid).all(|branch| branch.is_whole()) {
                stranded.insert(uid.clone());
            } else if !state.is_bound() && !tree.starts_alone(uid) {
                held_back.insert(uid.clone());
            }
        }
        Wholeness { is_met: tree.branches[ROOT].is_whole(), held_back, stranded }
    }

    fn has_succeeded(self, pod: &PodInfo) -> bool {
        pod.phase == PodPhase::Succeeded && !pod.terminating && self.gang.is_current(pod)
    }

    /// Once a member that succeeded has been deleted, nothing says which part it made whole. `minMember` alone then holds.
    fn knows_its_successes(self) -> bool {
        let successes = self.gang.all_successes();
        let known = || self.gang.members().keys().filter(|uid| self.has_succeeded(&self.state.pod(uid).info));
        successes == 0 || known().count() >= successes
    }

    /// `waiting` are the candidates for a plan. They come first, so the branches are in their order.
    fn tree(self, waiting: &[&PodInfo], has_minimums: bool) -> PartTree {
        self.tree_beside(waiting, std::iter::empty(), has_minimums)
    }

    /// The same, with placeholders that stay where they are.
    fn tree_beside(
        self,
        waiting: &[&PodInfo],
        kept: impl Iterator<Item = &'a Arc<PodInfo>>,
        has_minimums: bool,
    ) -> PartTree {
        let (state, has_successes) = (self.state, self.gang.all_successes() > 0);
        state.ledger.meter().scan(MEMBER_WORK * self.gang.members().len().max(waiting.len()));
        let is_waiting: Set<&Uid> = waiting.iter().map(|pod| &pod.id.uid).collect();
        let others = self.gang.members().iter().filter(|(uid, _)| !is_waiting.contains(uid));
        let others = others.filter_map(|(uid, member)| {
            let pod = &*state.pod(uid).info;
            match member {
                MemberState::Ended => (has_successes && self.has_succeeded(pod)).then_some((pod, Presence::Succeeded)),
                _ if member.is_bound() => Some((pod, Presence::Bound(state.node_of_member(uid)))),
                _ => Some((pod, Presence::Aside(state.node_of_member(uid)))),
            }
        });
        let others = others.chain(kept.map(|pod| (&**pod, Presence::Aside(state.node_of_member(&pod.id.uid)))));
        PartTree::new(self.parts, waiting.iter().map(|pod| (*pod, Presence::Waiting)).chain(others), has_minimums)
    }
}

impl Confines {
    pub fn admit(&self, node: &Node) -> bool {
        self.fences.barring(&self.tree, self.home, node).is_none()
    }

    /// The innermost rule that has closed some domains. With `or_any`, any rule will do if none has.
    pub fn tightest(&self, or_any: bool) -> Option<Misfit> {
        let all = || self.tree.lineage(self.home).flat_map(|it| self.fences.hard(it).map(move |fence| (it, fence)));
        let closing = all().find(|(_, fence)| fence.spare() == 0 || fence.is_exclusive);
        let (branch, fence) = closing.or_else(|| all().next().filter(|_| or_any))?;
        Some(Misfit::of(&self.tree, branch, fence, 1))
    }
}
