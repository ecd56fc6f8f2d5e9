//! What counts toward a quorum, and which members are still needed for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Core;
use crate::scheduling::Reason;
use crate::scheduling::gang::{Gang, Standing};
use crate::scheduling::ledger::NodeId;
use crate::scheduling::model::{GangKey, GangSpec, Map, PodInfo, Resources, Set, Text, Topology, Uid};

/// The members that must be placed together.
#[derive(Default)]
pub struct Need {
    /// Those to choose from, oldest first.
    pub pods: Vec<Arc<PodInfo>>,
    pub count: usize,
    pub roles: Vec<(Text, usize)>,
    /// Asked only of a gang that starts from nothing.
    pub min_resources: Resources,
    pub topology: Topology,
    /// The nodes of the bound members, when topology makes them matter.
    pub anchors: Vec<NodeId>,
}

impl Core {
    /// The terms that a gang can be scheduled on, or why there are none.
    pub(super) fn spec_of<'a>(&self, key: &GangKey, gang: &'a Gang) -> Result<&'a GangSpec, Reason> {
        let group = gang.group.as_ref().ok_or_else(|| Reason::GroupMissing(key.clone()))?;
        let spec = group.spec.as_ref().map_err(|fault| Reason::InvalidGroup(fault.clone()))?;
        match &spec.priority_class {
            _ if group.outcome.is_some() => Err(Reason::WorkloadEnded),
            Some(class) if !self.priority_classes.contains_key(class) => {
                Err(Reason::PriorityClassMissing(class.clone()))
            }
            _ => self.check_queue(key, spec).map(|()| spec),
        }
    }

    /// How many members each role lacks, given the bound ones and the successes of the controllers that count.
    fn lacking_roles(&self, gang: &Gang, spec: &GangSpec, counts: impl Fn(&Option<Uid>) -> bool) -> Vec<(Text, usize)> {
        let lacking = spec.min_roles.iter().map(|(role, least)| {
            let bound = gang.bound_members().filter(|uid| self.pods[uid].info.role.as_ref() == Some(role)).count();
            let succeeded = gang.successes(|controller, of| counts(controller) && of.as_ref() == Some(role));
            (role.clone(), least.saturating_sub(bound + succeeded))
        });
        lacking.filter(|(_, lacking)| *lacking > 0).collect()
    }

    fn is_met(&self, gang: &Gang, counts: impl Fn(&Option<Uid>) -> bool) -> bool {
        gang.spec().is_some_and(|spec| {
            gang.bound() + gang.successes(|controller, _| counts(controller)) >= spec.min_member
                && self.lacking_roles(gang, spec, &counts).is_empty()
        })
    }

    pub(super) fn has_quorum(&self, gang: &Gang) -> bool {
        self.is_met(gang, |_| true)
    }

    /// Whether the quorum stands for pods of this controller, which may then bind one by one.
    pub(super) fn stands_for(&self, gang: &Gang, controller: &Option<Uid>) -> bool {
        self.is_met(gang, |other| other == controller)
    }

    pub(super) fn binds_alone(&self, key: &GangKey, pod: &PodInfo) -> bool {
        let gang = &self.gangs[key];
        self.spec_of(key, gang).is_ok() && self.stands_for(gang, &pod.controller_uid())
    }

    /// The pending members that cannot bind alone, if there are enough of them. `Ok(None)` when none is waiting.
    pub(super) fn need(&self, gang: &Gang, spec: &GangSpec) -> Result<Option<Need>, Reason> {
        let have = gang.bound() + gang.pending().len() + gang.all_successes();
        if have < spec.min_member {
            return Err(self.too_few(gang, have, spec.min_member, None));
        }
        let mut by_controller: Map<Option<Uid>, Vec<&Arc<PodInfo>>> = Map::default();
        for pod in gang.pending().iter().map(|uid| &self.pods[uid].info) {
            by_controller.entry(pod.controller_uid()).or_default().push(pod);
        }
        by_controller.retain(|controller, _| !self.stands_for(gang, controller));
        if by_controller.is_empty() && self.has_quorum(gang) {
            return Ok(None);
        }
        // A success counts only toward its own controller's pods, so those with the most behind them are tried first.
        let credit = |controller: &Option<Uid>| gang.successes(|other, _| other == controller);
        let mut levels: BTreeSet<usize> = by_controller.keys().map(credit).collect();
        loop {
            let level = levels.pop_last().unwrap_or_else(|| gang.all_successes());
            let included = |controller: &Option<Uid>| credit(controller) >= level || by_controller.is_empty();
            let chosen = by_controller.iter().filter(|(controller, _)| included(controller));
            let mut pods: Vec<Arc<PodInfo>> = chosen.flat_map(|(_, pods)| pods.iter().copied().cloned()).collect();
            let count = spec.min_member.saturating_sub(gang.bound() + level);
            let roles = self.lacking_roles(gang, spec, |controller| {
                included(controller) && (by_controller.is_empty() || by_controller.contains_key(controller))
            });
            let in_role = |role: &Text| pods.iter().filter(|pod| pod.role.as_ref() == Some(role)).count();
            let reason = match roles.iter().find(|(role, lacking)| in_role(role) < *lacking) {
                _ if pods.len() < count => self.too_few(gang, gang.bound() + level + pods.len(), spec.min_member, None),
                Some((role, lacking)) => {
                    let least = spec.min_roles.iter().find(|(known, _)| known == role).map_or(0, |(_, least)| *least);
                    self.too_few(gang, least - lacking + in_role(role), least, Some(role.clone()))
                }
                None if count == 0 && roles.is_empty() => return Ok(None),
                None => {
                    // By length first, so that worker-2 comes before worker-10.
                    pods.sort_by_cached_key(|pod| (pod.created, pod.id.name.len(), pod.id.name.clone()));
                    let (topology, anchors) = (spec.topology.clone(), self.anchors(gang).collect());
                    let fresh = gang.bound() + gang.all_successes() == 0;
                    let min_resources = if fresh { spec.min_resources.clone() } else { Resources::default() };
                    return Ok(Some(Need { pods, count, roles, min_resources, topology, anchors }));
                }
            };
            if levels.is_empty() {
                return Err(reason);
            }
        }
    }

    pub(super) fn anchors<'a>(&'a self, gang: &'a Gang) -> impl Iterator<Item = NodeId> {
        let confined = gang.spec().is_some_and(|spec| spec.topology != Topology::default());
        let bound = confined.then(|| gang.bound_members()).into_iter().flatten();
        bound.filter_map(|uid| Some(self.ledger.allocation(uid)?.node))
    }

    fn too_few(&self, gang: &Gang, have: usize, needed: usize, role: Option<Text>) -> Reason {
        if let Some(why) = &gang.run.evicted {
            return Reason::Evicted(why.clone());
        }
        if role.is_none()
            && let Some(pod) = gang.pending().iter().next().map(|uid| &self.pods[uid].info)
            && let Ok([workload, ..]) = self.workloads_of(pod).as_deref()
            && let Some((width, setting)) = workload.width
            && gang.pending().len() == width as usize
            && gang.pending().iter().all(|uid| self.pods[uid].info.controller() == pod.controller())
        {
            let workload = format!("{} {}", workload.id.kind, workload.id.name);
            return Reason::CannotGather { have, needed, workload, width, setting };
        }
        let (gated, elsewhere) = (gang.count(Standing::Gated), gang.count(Standing::Elsewhere));
        Reason::Members { have, needed, role, gated, elsewhere }
    }

    /// When new members find none of the earlier ones bound, a new run begins. Only their own controllers' successes
    /// carry over, and those of ownerless pods until the group has finished.
    pub(super) fn close_run(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some(spec) = gang.spec().filter(|_| !gang.run.history.successes.is_empty()) else { return };
        let pod = |uid| &self.pods[uid].info;
        if gang.bound_members().any(|uid| !gang.is_provisional(pod(uid))) {
            return;
        }
        let live = gang.members().iter().filter(|(_, standing)| **standing != Standing::Spent);
        let mut present: Set<Option<Uid>> = live.map(|(uid, _)| pod(uid).controller_uid()).collect();
        if present.is_empty() {
            return;
        }
        if gang.all_successes() >= spec.min_member {
            present.remove(&None);
        }
        let ended = gang.members().keys().map(pod).filter(|pod| pod.has_ended());
        let closed = ended.map(|pod| gang.stamp_of(pod).unwrap_or(pod.created.timestamp_millis())).max();
        let run = &mut self.gang_mut(key).run;
        let before = run.history.successes.len();
        run.history.successes.retain(|(controller, _), _| present.contains(controller));
        if run.history.successes.len() < before {
            run.history.closed = run.history.closed.max(closed.unwrap_or(0));
            run.history.failures = 0;
            run.member_failed = false;
        }
    }
}
