//! Whether a pod is in the gang that its owners imply, and what its membership there brings with it.
//!
//! From the strongest: a group in Muster's own keys; the derived gang, if the owner asks for it or no other can work;
//! another project's form; the derived gang.

use std::sync::Arc;

use super::ClusterState;
use super::owners::{Owners, read_declarations};
use super::pod::{Membership, Pod};
use crate::api::names;
use crate::scheduling::model::{
    Chain, Declaration, DerivedGang, GangKey, GroupDraft, Map, Owner, Phase, PodInfo, PodPhase, Set, Text, Time, Uid,
    Workload,
};
use crate::scheduling::outbox::Outbox;
use crate::scheduling::reason::Reason;

/// The pods that were bound outside the gang which their owners imply: before that was switched on, or by another
/// scheduler. They would never count toward its quorum, so their siblings stay out of it too.
#[derive(Default)]
pub struct Outsiders {
    by_gang: Map<GangKey, Set<Uid>>,
    gang_of: Map<Uid, GangKey>,
}

impl Outsiders {
    /// Returns whether the gang has a new outsider.
    fn set(&mut self, uid: &Uid, key: Option<&GangKey>) -> bool {
        if self.gang_of.get(uid) == key {
            return false;
        }
        self.forget(uid);
        let Some(key) = key else { return false };
        self.gang_of.insert(uid.clone(), key.clone());
        self.by_gang.entry(key.clone()).or_default().insert(uid.clone())
    }

    pub(super) fn forget(&mut self, uid: &Uid) {
        if let Some(key) = self.gang_of.remove(uid)
            && self.by_gang.get_mut(&key).is_some_and(|pods| pods.remove(uid) && pods.is_empty())
        {
            self.by_gang.remove(&key);
        }
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.by_gang.len() + self.gang_of.len()
    }
}

/// The gang that a pod's owners imply, whether or not the pod is in it.
pub(super) struct Derivation {
    key: GangKey,
    owner: Uid,
    gang: DerivedGang,
}

impl Derivation {
    /// What counts as the pod's age when the members' drafts differ. They follow their owner, so the latest is right.
    pub(super) fn declared_at(&self, pod: &PodInfo, now: Time) -> Time {
        if self.gang.is_tentative { Time::MIN_UTC } else { now.max(pod.created) }
    }
}

impl ClusterState {
    /// The pod's gang, and the implicit PodGroup that it asks for. `chain` is its workloads, outermost first.
    pub(super) fn read_gang(
        &self,
        owners: &Owners,
        pod: &Pod,
        chain: &[&Workload],
    ) -> (Membership, Option<GroupDraft>, Option<Derivation>) {
        let info = &*pod.info;
        let is_own = |declared: &&Declaration| !declared.is_foreign;
        let of_operator =
            chain.iter().find(|it| it.id.is_operators() && it.declared.as_deref().filter(is_own).is_some());
        let built_in = chain.iter().rev().take_while(|it| it.id.is_built_in()).last();
        let declarer = of_operator.or(built_in).copied();
        let declared = |derivation| {
            let (membership, draft) = read_declarations(&self.referents.complete_pod(&pod.info), declarer, owners);
            (membership, draft, derivation)
        };
        // The pods of an owner that has been deleted must not turn ordinary and start alone.
        if info.credited_to.is_some() && pod.gang().is_some() && owners.has_lost_an_owner(info) {
            return (pod.membership.clone(), None, None);
        }
        let sources = || info.declared.as_deref().into_iter().chain(declarer.and_then(|it| it.declared.as_deref()));
        if sources().filter(is_own).any(|it| it.group.is_some() || it.fault.is_some()) {
            return declared(None);
        }
        let has_form = sources().any(|it| it.is_foreign);
        let (owner, gang) = match owners.derive(info) {
            Ok(Some(found)) => found,
            Err(fault) if pod.ours && !has_form => {
                return (Membership::Undecided(Box::new(Reason::InvalidPod(fault))), None, None);
            }
            _ => return declared(None),
        };
        let key = GangKey { namespace: info.id.namespace.clone(), name: gang.name.clone(), api: names::POD_GROUP_API };
        let yields = has_form && !gang.overrules_forms && owners.links(info).switch().is_none();
        let is_member = pod.ours && !yields && (info.node.is_some() || !self.has_outsiders(&key));
        let quorum = sources().filter(is_own).find_map(|it| it.min_member);
        let draft = is_member.then(|| draft_of(owners, info, owner, &gang, quorum));
        let derivation = Derivation { key, owner: owner.id.uid.clone(), gang };
        match draft {
            Some(Ok(draft)) => (Membership::Member(derivation.key.clone()), Some(draft), Some(derivation)),
            Some(Err(fault)) => (Membership::Undecided(Box::new(Reason::InvalidPod(fault))), None, Some(derivation)),
            None if has_form => declared(Some(derivation)),
            None => (Membership::Ordinary, None, Some(derivation)),
        }
    }

    fn has_outsiders(&self, key: &GangKey) -> bool {
        let mut pods = self.outsiders.by_gang.get(key).into_iter().flatten().map(|uid| &self.pods[uid].info);
        pods.any(|pod| pod.is_live() || pod.phase == PodPhase::Succeeded)
    }

    /// Gives a pod that is to have this membership its role and its owner's credit, or notes it as an outsider.
    /// Returns whether its info has changed.
    pub(super) fn follow_derivation(
        &mut self,
        out: &mut Outbox,
        uid: &Uid,
        membership: &Membership,
        derivation: Option<&Derivation>,
    ) -> bool {
        let pod = &self.pods[uid];
        let info = pod.info.clone();
        if derivation.is_none() && (info.credited_to.is_none() || pod.membership == *membership) {
            self.outsiders.forget(uid);
            return false;
        }
        let joined = derivation.filter(|it| matches!(membership, Membership::Member(key) if *key == it.key));
        let left_out = derivation.filter(|_| joined.is_none() && info.node.is_some()).map(|it| &it.key);
        if self.outsiders.set(uid, left_out) {
            let waiting = left_out.and_then(|key| self.find_gang(key)).into_iter().flat_map(|it| it.members().keys());
            let waiting = waiting.filter(|other| self.pods[*other].info.node.is_none());
            waiting.cloned().collect::<Vec<_>>().iter().for_each(|other| self.resolve_membership(out, other));
        }
        if let Some((key, series)) = joined.and_then(|it| Some((&it.key, it.gang.series.as_ref()?))) {
            self.successions.add(series, key);
        }
        let credited_to = joined.map(|it| it.owner.clone());
        let role = joined.and_then(|it| it.gang.role.clone()).or_else(|| info.role.clone());
        let is_changed = credited_to != info.credited_to || role != info.role;
        if is_changed {
            self.pod_mut(uid).info = Arc::new(PodInfo { credited_to, role, ..(*info).clone() });
        }
        is_changed
    }

    /// Whether a pod that has just been bound may be an outsider.
    pub(super) fn is_bound_outside(&self, uid: &Uid) -> bool {
        let info = &self.pods[uid].info;
        info.credited_to.is_none() && matches!(self.owners.derive(info), Ok(Some(_)))
    }

    /// How an operator has ended this object, if it has.
    pub fn outcome_of(&self, owner: &Uid) -> Option<Phase> {
        self.owners.outcome_of(owner)
    }

    /// Follows a Namespace's annotation `muster.dev/gang`.
    pub fn switch_namespace(&mut self, out: &mut Outbox, name: &Text, switch: Option<bool>) {
        if self.owners.switch_namespace(name, switch) && self.is_synced() {
            let here = self.pods.values().map(|pod| &pod.info).filter(|pod| pod.id.namespace == *name);
            // Outsiders first, so that their siblings never join.
            let mut uids: Vec<_> = here.map(|pod| (pod.node.is_none(), pod.id.uid.clone())).collect();
            uids.sort();
            uids.iter().for_each(|(_, uid)| self.resolve_membership(out, uid));
        }
    }
}

/// `quorum` is the user's own. A rule has checked only its own object's hints, and a Job's has checked none.
fn draft_of(
    owners: &Owners,
    pod: &PodInfo,
    owner: &Workload,
    gang: &DerivedGang,
    quorum: Option<u32>,
) -> Result<GroupDraft, Text> {
    let mut extras = gang.extras.clone();
    for directives in owners.directives_of(pod) {
        if let Some(fault) = &directives.fault {
            return Err(fault.clone());
        }
        extras.fill_from(directives);
    }
    gang.drop_other_roles(&mut extras);
    let above = owners.links(pod).skip_while(|it| it.id.uid != owner.id.uid);
    if let Some(deadline) = above.filter_map(|it| it.deadline).min() {
        extras.hints.entry(names::MAX_RUNTIME).or_insert_with(|| format!("{deadline}s").into());
    }
    let min_member = quorum.map_or(gang.min_member, |stated| gang.quorum_for(stated));
    let layout = match &gang.layout {
        Some(layout) if min_member < gang.min_member => Some(Arc::new(layout.without_minimums())),
        layout => layout.clone(),
    };
    let owners = gang.series.is_none().then(|| Owner { controller: false, ..owner.id.clone() });
    Ok(GroupDraft { min_member, layout, owners: Vec::from_iter(owners), extras })
}
