//! Placeholders: the members that do not exist yet, as pods that can be planned.
//!
//! A gang below its quorum has one for every member of its `laterMembers` that may come late. Those whose member is
//! missing join the gang's [`super::Need`]. No placeholder is among a gang's members or in an attempt, and nothing is
//! ever written for one. [`ClusterState::pod`] knows them, so that what reads a need or a placement has no case for them.

use std::sync::Arc;

use super::{ClusterState, MemberState, Membership, Pod};
use crate::scheduling::model::{
    ClaimRef, GangKey, LaterMembers, Map, PLACEHOLDER, PodInfo, PodPhase, PodRef, Shared, Text, Time, Uid,
};
use crate::scheduling::outbox::Outbox;

#[derive(Default)]
pub struct Placeholders {
    /// The truth. `pods` indexes it.
    gangs: Map<GangKey, Vec<Slots>>,
    pods: Map<Uid, Pod>,
}

/// The placeholders of one entry of `laterMembers`.
struct Slots {
    /// With the template as it is for this gang.
    set: LaterMembers,
    /// For each replica, those after the first `min_created`. The members that exist stand for the first ones.
    replicas: Vec<Vec<Arc<PodInfo>>>,
}

/// How a gang's members stand against its `laterMembers`.
#[derive(Default)]
pub struct Absentees<'a> {
    /// One for each member that is missing, or that Muster may not place yet.
    pub placeholders: Vec<&'a Arc<PodInfo>>,
    /// The members that have come and wait for a node, each with the placeholder that stood for it, if one did.
    pub arrivals: Vec<(&'a Uid, Option<&'a Uid>)>,
    /// How many pods a plan must place at least, or it could choose placeholders in place of the members that exist.
    pub least_to_place: usize,
}

impl Placeholders {
    pub(super) fn get(&self, uid: &Uid) -> Option<&Pod> {
        self.pods.get(uid)
    }

    /// Entries in memory.
    pub(super) fn count(&self) -> usize {
        self.gangs.len() + self.pods.len()
    }

    pub(super) fn shrink(&mut self) {
        self.gangs.shrink_to(2 * self.gangs.len());
        self.pods.shrink_to(2 * self.pods.len());
    }

    /// Has the gangs reviewed whose templates may now come to other shapes: by this claim, or with `None` by any.
    pub(super) fn outdate(&self, out: &mut Outbox, claim: Option<&ClaimRef>) {
        let is_affected = |slots: &Slots| claim.is_none_or(|claim| slots.set.template.claims.contains(claim));
        self.gangs.iter().filter(|(_, all)| all.iter().any(is_affected)).for_each(|(key, _)| out.mark_dirty(key));
    }
}

impl ClusterState {
    /// A pod, or a placeholder.
    pub fn find_planned_pod(&self, uid: &Uid) -> Option<&Pod> {
        self.find_pod(uid).or_else(|| self.placeholders.get(uid))
    }

    /// Empty while the gang has nothing to place and is not between two stages.
    pub fn absentees(&self, key: &GangKey) -> Absentees<'_> {
        let gang = self.gang(key);
        let all = gang.has_later_members().then(|| self.placeholders.gangs.get(key)).flatten();
        let (Some(all), Some(spec)) = (all, gang.spec()) else { return Absentees::default() };
        self.ledger.meter().scan(gang.members().len() * all.len());
        // By entry and replica: how many have had their place, and those that wait for one.
        let mut present: Map<(usize, usize), (usize, Vec<&PodInfo>)> = Map::default();
        let mut successes_seen = 0;
        for (uid, state) in gang.members() {
            let pod = &*self.pods[uid].info;
            let has_succeeded = pod.phase == PodPhase::Succeeded && !pod.terminating && gang.is_current(pod);
            successes_seen += usize::from(has_succeeded);
            let slot = all.iter().enumerate().find_map(|(index, slots)| Some((index, slots.set.replica_of(pod)?)));
            match slot {
                Some(slot) if *state == MemberState::Pending => present.entry(slot).or_default().1.push(pod),
                Some(slot) if has_succeeded || state.is_bound() || *state == MemberState::Binding => {
                    present.entry(slot).or_default().0 += 1;
                }
                _ => {}
            }
        }
        let mut found = Absentees::default();
        for (index, Slots { set, replicas }) in all.iter().enumerate() {
            for (replica, late) in replicas.iter().enumerate() {
                let (placed, mut waiting) = present.remove(&(index, replica)).unwrap_or_default();
                waiting.sort_unstable_by_key(|&pod| (pod.created, pod.id.name.len(), &pod.id.name));
                let stood_for = |place: usize| Some(&late.get(place.checked_sub(set.min_created)?)?.id.uid);
                let arrivals = waiting.iter().zip(placed..set.count);
                found.arrivals.extend(arrivals.map(|(&pod, place)| (&pod.id.uid, stood_for(place))));
                found.placeholders.extend(late.iter().skip((placed + waiting.len()).saturating_sub(set.min_created)));
            }
        }
        // A member that has succeeded and been deleted does not come again, and nothing says which one it was.
        let unseen = gang.all_successes().saturating_sub(successes_seen);
        let lacking = spec.min_member.saturating_sub(gang.bound() + gang.pending().len() + gang.all_successes());
        found.placeholders.truncate(lacking.max(found.placeholders.len().saturating_sub(unseen)));
        if !found.placeholders.is_empty() {
            let members = found.arrivals.len().max(usize::from(!self.is_between_stages(key)));
            found.least_to_place = found.placeholders.len() + members;
        }
        found
    }

    /// The most pods that a plan for the gang chooses from.
    pub fn members_to_plan(&self, key: &GangKey) -> usize {
        self.gang(key).pending().len() + self.absentees(key).placeholders.len()
    }

    /// Makes a gang's placeholders follow its spec and its members.
    pub fn follow_later_members(&mut self, out: &mut Outbox, key: &GangKey) {
        let gang = self.gang(key);
        let is_starting = || !gang.pending().is_empty() || gang.is_committing() || self.is_between_stages(key);
        let is_of_use = || !self.quorum(key).is_met() && is_starting();
        let spec = gang.spec().filter(|_| gang.has_later_members() && is_of_use());
        let members = || gang.members().keys().map(|uid| &self.pods[uid]).filter(|pod| pod.ours);
        let first = || members().map(|pod| &pod.info).min_by_key(|&it| (!it.is_live(), it.created, &it.id.name));
        let Some((mut sets, first)) = spec.and_then(|spec| Some((spec.later_members.clone(), first()?.clone()))) else {
            return self.forget_placeholders(out, key);
        };
        for set in &mut sets {
            set.template = Arc::new(self.template_beside(key, &first, set));
        }
        if self.placeholders.gangs.get(key).is_some_and(|all| all.iter().map(|slots| &slots.set).eq(&sets)) {
            return;
        }
        self.forget_placeholders(out, key);
        let user = self.charged_user(&first, true);
        let all: Vec<Slots> = sets.into_iter().map(|set| Slots::new(key, set)).collect();
        for info in all.iter().flat_map(|slots| slots.replicas.iter().flatten()) {
            let pod = Pod {
                info: info.clone(),
                membership: Membership::Member(key.clone()),
                user: user.clone(),
                ..Pod::new((**info).clone(), true, Time::default(), false)
            };
            self.placeholders.pods.insert(info.id.uid.clone(), pod);
        }
        self.placeholders.gangs.insert(key.clone(), all);
        self.gang_mut(key).require_replan();
    }

    pub(super) fn forget_placeholders(&mut self, out: &mut Outbox, key: &GangKey) {
        let Some(all) = self.placeholders.gangs.remove(key) else { return };
        for info in all.iter().flat_map(|slots| slots.replicas.iter().flatten()) {
            self.placeholders.pods.remove(&info.id.uid);
        }
        out.sweep_soon(self.now);
    }

    /// The template, with what no template says taken from the gang's oldest member.
    fn template_beside(&mut self, key: &GangKey, first: &PodInfo, set: &LaterMembers) -> PodInfo {
        let namespace = &first.id.namespace;
        let mut shape = (*set.template.shape).clone();
        shape.scheduler = first.shape.scheduler.clone();
        shape.tolerations.extend(self.class_toleration_of(key));
        for term in shape.affinity.iter_mut().chain(&mut shape.anti_affinity) {
            let named = term.namespaces.iter().map(|name| if name.is_empty() { namespace } else { name });
            term.namespaces = named.cloned().collect();
        }
        let class = set.priority_class.as_ref().and_then(|name| self.priority_classes.get(name));
        let mut template = PodInfo {
            id: PodRef { namespace: namespace.clone(), ..set.template.id.clone() },
            shape: Shared::new(shape),
            // No ResourceQuota has seen the class that a template names.
            priority: class.map_or(first.priority, |class| class.value.min(first.priority)),
            preempts: first.preempts && class.is_none_or(|class| class.preempts),
            owners: first.owners.clone(),
            user: first.user.clone(),
            ..(*set.template).clone()
        };
        // A claim that is missing now may be made together with its pod.
        self.resolve(&mut template);
        template
    }
}

impl Slots {
    fn new(key: &GangKey, set: LaterMembers) -> Self {
        let of_replica = |replica: usize| {
            let number = set.replica_key.iter().map(|key| (key.clone(), Text::from(replica.to_string())));
            let others = set.template.labels.iter().filter(|(key, _)| Some(key) != set.replica_key.as_ref());
            let like = PodInfo { labels: others.cloned().chain(number).collect(), ..(*set.template).clone() };
            let placeholder = |place: usize| {
                let name = format!("{}-{}", set.name, replica * set.count + place);
                let uid = format!("{PLACEHOLDER}{}/{key}/{name}", key.api).into();
                let id = PodRef { namespace: key.namespace.clone(), name: name.into(), uid };
                Arc::new(PodInfo { id, ..like.clone() })
            };
            (set.min_created..set.count).map(placeholder).collect()
        };
        Self { replicas: (0..set.replicas).map(of_replica).collect(), set }
    }
}
