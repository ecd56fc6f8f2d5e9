//! The workloads that own pods, and which gang a pod belongs to by its own and its workload's declarations.

use super::pod::Membership;
use crate::api::names;
use crate::scheduling::model::{Declaration, Directives, GangKey, GroupDraft, Map, Owner, PodInfo, Set, Uid, Workload};
use crate::scheduling::reason::Reason;

/// A Deployment's pods are two owners away from it.
const LONGEST_CHAIN: usize = 2;

#[derive(Default)]
pub struct Owners {
    workloads: Map<Uid, Workload>,
    /// Workloads that pods name but that do not exist.
    missing: Set<Uid>,
    /// Our pods and their ReplicaSets, by the workload that controls them.
    dependents: Map<Uid, Set<Uid>>,
}

impl Owners {
    /// Adds or changes a workload. Returns what it owns, directly or not, if it has changed.
    pub(super) fn put(&mut self, workload: Workload) -> Vec<Uid> {
        let uid = workload.id.uid.clone();
        if self.workloads.get(&uid) == Some(&workload) {
            return Vec::new();
        }
        self.forget(&uid);
        if let Some(parent) = workload.controller.as_ref().filter(|parent| parent.can_declare() || parent.is_cron_job())
        {
            self.dependents.entry(parent.uid.clone()).or_default().insert(uid.clone());
        }
        self.missing.remove(&uid);
        self.workloads.insert(uid.clone(), workload);
        self.descendants(&uid)
    }

    /// Records that a workload does not exist. Returns what it owned.
    pub(super) fn remove(&mut self, uid: &Uid) -> Vec<Uid> {
        self.forget(uid);
        if self.dependents.contains_key(uid) {
            self.missing.insert(uid.clone());
        }
        self.descendants(uid)
    }

    pub(super) fn link_pod(&mut self, pod: &PodInfo) {
        if let Some(controller) = pod.controller().filter(|owner| owner.can_declare()) {
            self.dependents.entry(controller.uid.clone()).or_default().insert(pod.id.uid.clone());
        }
    }

    pub(super) fn unlink_pod(&mut self, pod: &PodInfo) {
        if let Some(controller) = pod.controller() {
            self.unlink(&controller.uid, &pod.id.uid);
        }
    }

    /// The pod's workloads, outermost first, or the one that has not been read yet.
    pub fn chain_of<'a>(&'a self, pod: &'a PodInfo) -> Result<Vec<&'a Workload>, &'a Owner> {
        let mut chain: Vec<&Workload> = Vec::new();
        let mut next = pod.controller();
        while let Some(owner) = next.filter(|owner| owner.can_declare() && chain.len() < LONGEST_CHAIN) {
            match self.workloads.get(&owner.uid) {
                Some(workload) => chain.insert(0, workload),
                None if self.missing.contains(&owner.uid) => break,
                None => return Err(owner),
            }
            next = chain[0].controller.as_ref();
        }
        Ok(chain)
    }

    /// What the pod and its known owners ask for, from the nearest.
    pub fn directives_of<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a Directives> {
        let find = |owner: Option<&Owner>| self.workloads.get(&owner?.uid);
        let owners = std::iter::successors(find(pod.controller()), move |it| find(it.controller.as_ref()));
        let of_owners = owners.take(LONGEST_CHAIN).filter_map(|workload| workload.directives.as_deref());
        pod.directives.as_deref().into_iter().chain(of_owners)
    }

    pub fn is_active(&self, workload: &Uid) -> bool {
        self.workloads.get(workload).is_some_and(|workload| workload.is_active)
    }

    /// Entries in memory.
    pub fn count(&self) -> usize {
        self.workloads.len() + self.dependents.len()
    }

    fn forget(&mut self, uid: &Uid) {
        if let Some(parent) = self.workloads.remove(uid).and_then(|workload| workload.controller) {
            self.unlink(&parent.uid, uid);
        }
    }

    fn unlink(&mut self, parent: &Uid, child: &Uid) {
        let Some(children) = self.dependents.get_mut(parent) else { return };
        if children.remove(child) && children.is_empty() {
            self.dependents.remove(parent);
            self.missing.remove(parent);
        }
    }

    fn descendants(&self, workload: &Uid) -> Vec<Uid> {
        let children = |uid: &Uid| self.dependents.get(uid).into_iter().flatten();
        children(workload).flat_map(|child| children(child).chain([child])).cloned().collect()
    }
}

/// The pod's gang, and the implicit PodGroup that it asks for, if any.
///
/// Muster's keys come before other projects' forms. Within each, the pod's declaration comes first, then its outermost
/// workload's. A ReplicaSet's is a copy that may be stale.
pub fn read_declarations(
    pod: &PodInfo,
    outermost: Option<&Workload>,
    owners: &Owners,
) -> (Membership, Option<GroupDraft>) {
    let inherited = outermost.and_then(|workload| workload.declared.as_deref());
    let of_pod = pod.declared.as_deref().filter(|declared| !declared.yields_to(inherited));
    let sources: Vec<&Declaration> = of_pod.into_iter().chain(inherited).collect();
    let invalid = |fault| (Membership::Undecided(Box::new(Reason::InvalidPod(fault))), None);
    if let Some(fault) = sources.iter().find_map(|source| source.fault.clone()) {
        return invalid(fault);
    }
    let min_member = sources.iter().find_map(|source| source.min_member);
    let Some((api, mut name)) = sources.iter().find_map(|source| source.group.clone()) else {
        return match min_member {
            Some(_) => invalid(format!("{} needs the group's name in {}", names::MIN_MEMBER, names::GROUP).into()),
            None => (Membership::Ordinary, None),
        };
    };
    let draft = min_member.filter(|_| api == names::POD_GROUP_API).map(|min_member| {
        let mut extras = sources[0].extras.clone();
        if let Some(inherited) = inherited {
            extras.queue = extras.queue.or_else(|| inherited.extras.queue.clone());
            extras.hints = inherited.extras.hints.clone().into_iter().chain(extras.hints).collect();
        }
        for directives in owners.directives_of(pod) {
            let named = directives.queue.as_ref().filter(|it| !it.is_optional);
            extras.queue = extras.queue.or_else(|| named.map(|it| it.name.clone()));
            extras.hints = directives.hints.clone().into_iter().chain(extras.hints).collect();
        }
        if let Some(deadline) = outermost.and_then(|workload| workload.deadline) {
            extras.hints.entry(names::MAX_RUNTIME).or_insert_with(|| format!("{deadline}s").into());
        }
        // Several workloads may share a group, so none of them is its controller.
        let owner = outermost.map(|workload| &workload.id).or(pod.controller());
        let owners = owner.map(|owner| Owner { controller: false, ..owner.clone() }).into_iter().collect();
        let layout = sources.iter().find(|source| source.min_member.is_some()).and_then(|it| it.layout.clone());
        GroupDraft { min_member, layout, owners, extras }
    });
    let is_cron_run = |job: &&Workload| job.controller.as_ref().is_some_and(|owner| &*owner.kind == "CronJob");
    if draft.is_some()
        && let Some(job) = outermost.filter(is_cron_run)
    {
        // Each run of a CronJob is a gang of its own.
        let (stem, uid) = (name.get(..244).unwrap_or(&name), &job.id.uid.0);
        name = format!("{stem}-{}", uid.get(..8).unwrap_or(uid)).into();
    }
    (Membership::Member(GangKey { namespace: pod.id.namespace.clone(), name, api }), draft)
}
