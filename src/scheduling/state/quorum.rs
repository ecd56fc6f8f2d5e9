//! What counts toward a gang's quorum, and which members are still needed for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::parts::{GangParts, PartsNeed};
use super::{ClusterState, Gang, MemberState, Need};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, GangSpec, Map, PodInfo, Resources, Text, Time, Topology, Uid};
use crate::scheduling::planner::parts::Lack;
use crate::scheduling::reason::Reason;

/// Questions about one gang.
#[derive(Clone, Copy)]
pub struct Quorum<'a> {
    state: &'a ClusterState,
    key: &'a GangKey,
    gang: &'a Gang,
}

impl<'a> Quorum<'a> {
    pub fn new(state: &'a ClusterState, key: &'a GangKey, gang: &'a Gang) -> Self {
        Self { state, key, gang }
    }

    /// The spec that the gang can be scheduled by, or why there is none.
    pub fn schedulable_spec(self) -> Result<&'a GangSpec, Reason> {
        let group = self.gang.group.as_ref().ok_or_else(|| Reason::GroupMissing(self.key.clone()))?;
        let spec = group.spec.as_ref().map_err(|fault| Reason::InvalidGroup(fault.clone()))?;
        if group.outcome.is_some() {
            return Err(Reason::WorkloadEnded);
        }
        if let Some(class) = spec.priority_class.as_ref().filter(|it| !self.state.priority_classes.contains_key(*it)) {
            return Err(Reason::PriorityClassMissing(class.clone()));
        }
        self.state.check_queue(&self.state.queue_of_gang(self.key, self.gang), &self.key.namespace).map(|()| spec)
    }

    pub fn is_met(self) -> bool {
        self.is_met_counting(|_| true)
    }

    /// Whether it is met without any success, and so for every controller.
    pub fn stands_on_bound_members(self) -> bool {
        self.is_met_counting(|_| false)
    }

    /// Whether the quorum stands for this member's controller, so that the member needs no sibling to bind.
    pub fn lets_bind_alone(self, pod: &PodInfo) -> bool {
        self.schedulable_spec().is_ok()
            && self.stands_for(&pod.controller_uid())
            && self.parts().is_none_or(|parts| !parts.held_back().contains(&pod.id.uid))
    }

    /// The pending members that cannot bind alone, or why there are too few of them. `Ok(None)` when none waits.
    pub fn need(self, spec: &GangSpec) -> Result<Option<Need>, Reason> {
        let gang = self.gang;
        if self.stands_on_bound_members() {
            return self.optional_need(spec);
        }
        let absent = self.state.absentees(self.key);
        let have = gang.bound() + gang.pending().len() + gang.all_successes() + absent.placeholders.len();
        if have < spec.min_member {
            return Err(self.too_few(have, spec.min_member, None));
        }
        let mut by_controller: Map<Option<Uid>, Vec<&Arc<PodInfo>>> = Map::default();
        for pod in gang.pending().iter().map(|uid| self.info(uid)).chain(absent.placeholders.iter().copied()) {
            by_controller.entry(pod.controller_uid()).or_default().push(pod);
        }
        by_controller.retain(|controller, _| !self.stands_for(controller));
        if by_controller.is_empty() && self.is_met() {
            return self.optional_need(spec);
        }
        // A success counts only toward its own controller's pods, so the controllers with most successes go first.
        let mut levels: BTreeSet<usize> = by_controller.keys().map(|controller| self.credit(controller)).collect();
        loop {
            let level = levels.pop_last().unwrap_or_else(|| gang.all_successes());
            let need = self.need_at(spec, &by_controller, level, absent.least_to_place);
            if need.is_ok() || levels.is_empty() {
                return need;
            }
        }
    }

    /// The same for a gang whose spec is valid and that has enough members.
    pub fn current_need(self) -> Option<Need> {
        self.need(self.gang.spec()?).ok()?
    }

    /// The nodes of the bound members, when topology makes them matter.
    pub fn anchors(self) -> impl Iterator<Item = NodeId> + use<'a> {
        let has_topology = self.gang.spec().is_some_and(|spec| spec.topology != Topology::default());
        let whole = self.state.gang_behind(self.key).map_or(self.gang, |key| self.state.gang(key));
        let bound = whole.bound_members().take_while(move |_| has_topology);
        bound.filter_map(move |uid| Some(self.state.ledger.allocation(uid)?.node))
    }

    /// As many of `members`, in order, as the gang can lose and keep its quorum, its roles and its parts. Each set of
    /// indexes goes together: one member, or an optional replica or part. Sets may overlap.
    pub fn extras(self, members: &[&PodInfo]) -> Vec<Vec<usize>> {
        let Some(spec) = self.gang.spec() else { return Vec::new() };
        let mut spare = (self.gang.bound() + self.gang.all_successes()).saturating_sub(spec.min_member);
        if spare == 0 {
            return Vec::new();
        }
        let bound_in_role = self.bound_by_role(spec);
        let spare_in = |(role, least): &'a (Text, usize)| (role, bound_in_role(role).saturating_sub(*least));
        let mut spare_by_role: Map<&Text, usize> = spec.min_roles.iter().map(spare_in).collect();
        if let Some(parts) = self.parts() {
            return parts.spare_sets(members, spare, spare_by_role);
        }
        let mut extras = Vec::new();
        for (index, member) in members.iter().enumerate() {
            match member.role.as_ref().and_then(|role| spare_by_role.get_mut(role)) {
                Some(0) => continue,
                Some(in_role) => *in_role -= 1,
                None => {}
            }
            extras.push(vec![index]);
            spare -= 1;
            if spare == 0 {
                break;
            }
        }
        extras
    }

    /// The members that were bound by an attempt which has not reached the quorum.
    pub fn provisional_members(self) -> impl Iterator<Item = &'a PodInfo> {
        let gang = self.gang;
        let has_any = gang.run.newest_stamp > gang.run.history.committed || gang.tenure.is_partial();
        let bound = gang.bound_members().take_while(move |_| has_any);
        bound.map(move |uid| &**self.info(uid)).filter(|pod| gang.is_provisional(pod))
    }

    /// When the provisional members are released, if there are any.
    pub fn release_deadline(self) -> Option<Time> {
        let began = self.provisional_members().filter_map(|pod| Some(pod.stamp.as_ref()?.attempt)).min()?;
        if let Some(deadline) = self.state.stage_deadline(self.key) {
            return Some(deadline);
        }
        // With neither a spec nor marks, nothing says how many members would have been enough.
        let is_quorum_known = self.gang.spec().is_some() || self.gang.admitted().is_some();
        Some(Time::from_timestamp_millis(began).filter(|_| is_quorum_known)? + self.gang.effective.max_schedule_time)
    }

    fn info(self, uid: &Uid) -> &'a Arc<PodInfo> {
        &self.state.pod(uid).info
    }

    /// The stages of a gang have different controllers, and one may succeed before the next exists.
    fn credit(self, controller: &Option<Uid>) -> usize {
        self.gang.successes(|other, _| other == controller || self.gang.has_later_members())
    }

    pub fn stands_for(self, controller: &Option<Uid>) -> bool {
        self.is_met_counting(|other| other == controller)
    }

    /// `counts` picks the controllers whose successes count.
    fn is_met_counting(self, counts: impl Fn(&Option<Uid>) -> bool) -> bool {
        let counts = |controller: &Option<Uid>| counts(controller) || self.gang.has_later_members();
        self.gang.spec().is_some_and(|spec| {
            self.gang.bound() + self.gang.successes(|controller, _| counts(controller)) >= spec.min_member
                && self.lacking_roles(spec, counts).is_empty()
        }) && self.parts().is_none_or(GangParts::are_met)
    }

    fn parts(self) -> Option<GangParts<'a>> {
        self.state.parts_of(self.gang)
    }

    fn bound_by_role(self, spec: &GangSpec) -> impl Fn(&Text) -> usize + use<'a> {
        let bound = self.gang.bound_members().take_while(|_| !spec.min_roles.is_empty());
        let counts = count_roles(bound.map(|uid| self.info(uid)));
        move |role| counts.get(role).copied().unwrap_or(0)
    }

    /// How many members each role lacks, given the bound ones and the successes of the controllers that count.
    fn lacking_roles(self, spec: &GangSpec, counts: impl Fn(&Option<Uid>) -> bool) -> Vec<(Text, usize)> {
        let bound_in_role = self.bound_by_role(spec);
        let lacking = spec.min_roles.iter().map(|(role, least)| {
            let succeeded = self.gang.successes(|controller, of| counts(controller) && of.as_ref() == Some(role));
            (role.clone(), least.saturating_sub(bound_in_role(role) + succeeded))
        });
        lacking.filter(|(_, lacking)| *lacking > 0).collect()
    }

    /// The need among the pods of the controllers that have at least `level` successes. It is for `least` or more.
    fn need_at(
        self,
        spec: &GangSpec,
        by_controller: &Map<Option<Uid>, Vec<&Arc<PodInfo>>>,
        level: usize,
        least: usize,
    ) -> Result<Option<Need>, Reason> {
        let gang = self.gang;
        let chosen = by_controller.iter().filter(|(controller, _)| self.credit(controller) >= level);
        let pods: Vec<Arc<PodInfo>> = chosen.flat_map(|(_, pods)| pods.iter().copied().cloned()).collect();
        let count = spec.min_member.saturating_sub(gang.bound() + level).max(least);
        if pods.len() < count {
            return Err(self.too_few(gang.bound() + level + pods.len(), spec.min_member, None));
        }
        let roles = self.lacking_roles(spec, |controller| {
            by_controller.is_empty()
                || gang.has_later_members()
                || by_controller.contains_key(controller) && self.credit(controller) >= level
        });
        let pending = count_roles(pods.iter().take_while(|_| !roles.is_empty()));
        let in_role = |role: &Text| pending.get(role).copied().unwrap_or(0);
        if let Some((role, lacking)) = roles.iter().find(|(role, lacking)| in_role(role) < *lacking) {
            let least = spec.min_roles.iter().find(|(known, _)| known == role).map_or(0, |(_, least)| *least);
            return Err(self.too_few(least - lacking + in_role(role), least, Some(role.clone())));
        }
        if count == 0 && roles.is_empty() && self.parts().is_none_or(GangParts::are_met) {
            return self.optional_need(spec);
        }
        self.need_of(spec, pods, count, roles, level)
    }

    /// For a gang whose quorum stands: the optional parts and replicas that wait, of which it asks for one.
    fn optional_need(self, spec: &GangSpec) -> Result<Option<Need>, Reason> {
        match self.parts().map(GangParts::optional_members).filter(|pods| !pods.is_empty()) {
            Some(pods) => self.need_of(spec, pods, 0, Vec::new(), self.gang.all_successes()),
            None => Ok(None),
        }
    }

    /// What the planner must know of the parts, which may ask for more of the `pods` and rule some out.
    fn narrow_to_parts(self, pods: &mut Vec<Arc<PodInfo>>, count: &mut usize) -> Result<Option<PartsNeed>, Reason> {
        let Some(parts) = self.parts() else {
            let whole = self.state.gang_behind(self.key).and_then(|key| self.state.parts_of(self.state.gang(key)));
            return Ok(whole.and_then(|parts| parts.for_stand_in(&pods[0])));
        };
        parts.narrow(pods, count).map_err(|lack| {
            let Some(Lack { title, have, needed }) = lack else {
                return self.too_few(pods.len(), (*count).max(1), None);
            };
            match self.too_few(have, needed, Some(title.clone())) {
                Reason::Members { have, needed, gated, elsewhere, .. } => {
                    Reason::InPart(title, Box::new(Reason::Members { have, needed, role: None, gated, elsewhere }))
                }
                other => other,
            }
        })
    }

    fn need_of(
        self,
        spec: &GangSpec,
        mut pods: Vec<Arc<PodInfo>>,
        mut count: usize,
        roles: Vec<(Text, usize)>,
        level: usize,
    ) -> Result<Option<Need>, Reason> {
        let gang = self.gang;
        // By length first, so that worker-2 comes before worker-10.
        pods.sort_by_cached_key(|pod| (pod.is_placeholder(), pod.created, pod.id.name.len(), pod.id.name.clone()));
        let parts = self.narrow_to_parts(&mut pods, &mut count)?;
        let starts_from_nothing = gang.bound() + gang.all_successes() == 0;
        let min_resources = if starts_from_nothing { spec.min_resources.clone() } else { Resources::default() };
        let (topology, anchors) = (spec.topology.clone(), self.anchors().collect());
        let (user, shunned) = (self.state.pod(&pods[0].id.uid).user.clone(), self.state.shunned_by(gang));
        Ok(Some(Need {
            pods,
            user,
            shunned,
            count,
            roles,
            parts,
            bound: gang.bound(),
            succeeded: level,
            min_resources,
            topology,
            anchors,
        }))
    }

    /// Names the claim of the first member that lacks one.
    fn unusable_claim(self) -> Option<Reason> {
        let lacking = self.gang.members().iter().filter(|(_, state)| **state == MemberState::LacksClaim);
        let pod = lacking.map(|(uid, _)| self.info(uid)).min_by_key(|pod| (pod.id.name.len(), &pod.id.name))?;
        let (claim, state) = *self.state.pod(&pod.id.uid).claim_fault.clone()?;
        Some(Reason::UnusableClaim { pod: pod.id.name.clone(), claim, state })
    }

    fn too_few(self, have: usize, needed: usize, role: Option<Text>) -> Reason {
        let gang = self.gang;
        if let Some(why) = &gang.run.wait.evicted {
            return Reason::Evicted(why.clone());
        }
        let later = if role.is_none() { self.state.absentees(self.key).placeholders.len() } else { 0 };
        let (have, needed) = (have.saturating_sub(later), needed.saturating_sub(later));
        if let Some(loss) = gang.run.loss.as_ref().filter(|_| gang.is_restarting()) {
            return Reason::Restarting {
                have,
                needed,
                kept_until: Some(loss.kept_until).filter(|end| self.state.now < *end),
            };
        }
        if (gang.has_later_members() || have + gang.count(MemberState::LacksClaim) >= needed)
            && let Some(reason) = self.unusable_claim()
        {
            return reason;
        }
        if role.is_none()
            && let Some(pod) = gang.pending().iter().next().map(|uid| self.info(uid))
            && let Ok([workload, ..]) = self.state.owners.chain_of(pod).as_deref()
            && let Some((width, setting)) = workload.width
            && gang.pending().len() == width as usize
            && gang.pending().iter().all(|uid| self.info(uid).controller() == pod.controller())
        {
            let workload = format!("{} {}", workload.id.kind, workload.id.name);
            return Reason::CannotGather { have, needed, workload, width, setting };
        }
        let (gated, elsewhere) = (gang.count(MemberState::Gated), gang.count(MemberState::OtherScheduler));
        if later > 0 && gated + elsewhere == 0 {
            return Reason::FirstStage { have, needed, later };
        }
        Reason::Members { have, needed, role, gated, elsewhere }
    }
}

fn count_roles<'a>(pods: impl Iterator<Item = &'a Arc<PodInfo>>) -> Map<&'a Text, usize> {
    let mut counts = Map::default();
    pods.filter_map(|pod| pod.role.as_ref()).for_each(|role| *counts.entry(role).or_default() += 1);
    counts
}
