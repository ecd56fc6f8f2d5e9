//! The workloads that own pods, and which gang a pod belongs to by its own and its workload's declarations.

use super::pod::Membership;
use crate::api::names;
use crate::api::owners::{REPLICA_SET, leads_pods};
use crate::scheduling::model::{
    Chain, Declaration, DerivedGang, Directives, GangKey, GroupDraft, LONGEST_CHAIN, Map, Owner, Phase, PodInfo, Set,
    Text, Uid, Workload, derives_by_default,
};
use crate::scheduling::reason::Reason;

/// A Deployment's pods are two owners away from it, as are a CronJob's.
const BUILT_IN_CHAIN: usize = 2;

#[derive(Default)]
pub struct Owners {
    /// A pod that owns others stands here as a workload too.
    workloads: Map<Uid, Workload>,
    /// Workloads that pods name but that do not exist.
    missing: Set<Uid>,
    /// Pods and workloads, by the workload that controls them.
    dependents: Map<Uid, Set<Uid>>,
    auto_gangs: bool,
    /// The Namespaces that have the annotation `muster.dev/gang`.
    switches: Map<Text, bool>,
}

impl Owners {
    pub(super) fn new(auto_gangs: bool) -> Self {
        Self { auto_gangs, ..Self::default() }
    }

    /// Only these workloads, with the switch that their namespace has here.
    pub(super) fn with_only(&self, namespace: &Text, workloads: Vec<Workload>) -> Self {
        Self {
            workloads: workloads.into_iter().map(|it| (it.id.uid.clone(), it)).collect(),
            switches: self.switches.get(namespace).map(|is_on| (namespace.clone(), *is_on)).into_iter().collect(),
            ..Self::new(self.auto_gangs)
        }
    }

    /// Adds or changes a workload. Returns what it owns, directly or not, if it has changed.
    pub(super) fn put(&mut self, workload: Workload) -> Vec<Uid> {
        let uid = workload.id.uid.clone();
        if self.workloads.get(&uid) == Some(&workload) {
            return Vec::new();
        }
        self.forget(&uid);
        if let Some(parent) =
            workload.controller.as_ref().filter(|it| it.can_declare() || it.is_cron_job() || it.is_pod())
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

    /// Returns whether that changes anything.
    pub(super) fn switch_namespace(&mut self, name: &Text, switch: Option<bool>) -> bool {
        switch
            != match switch {
                Some(is_on) => self.switches.insert(name.clone(), is_on),
                None => self.switches.remove(name),
            }
    }

    /// Another scheduler's pod is linked only where it could be bound outside a derived gang. Returns what the pod owns,
    /// if it was not known to own anything.
    pub(super) fn link_pod(&mut self, pod: &PodInfo, ours: bool) -> Vec<Uid> {
        let is_followed = |it: &&Owner| (ours || *it.kind != *REPLICA_SET.kind) && (it.can_declare() || it.is_pod());
        let Some(controller) = pod.controller().filter(is_followed) else { return Vec::new() };
        self.dependents.entry(controller.uid.clone()).or_default().insert(pod.id.uid.clone());
        if !leads_pods(|key| pod.labels.get(key).map(|value| &**value)) {
            return Vec::new();
        }
        self.put(Workload::of_lead(pod))
    }

    pub(super) fn unlink_pod(&mut self, pod: &PodInfo) {
        if self.workloads.get(&pod.id.uid).is_some_and(|lead| lead.id.is_pod()) {
            self.remove(&pod.id.uid);
        }
        if let Some(controller) = pod.controller() {
            self.unlink(&controller.uid, &pod.id.uid);
        }
    }

    /// Those of the pod's owners that are known, from the nearest.
    pub(super) fn links<'a>(&'a self, pod: &'a PodInfo) -> impl Chain<'a> {
        let find = move |owner: Option<&Owner>| self.workloads.get(&owner?.uid);
        std::iter::successors(find(pod.controller()), move |it| find(it.controller.as_ref())).take(LONGEST_CHAIN)
    }

    /// Those that count. An operator's object does once gangs are derived there, or it names a group or a queue.
    fn heeded<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a Workload> {
        let is_built_in = |owner: &&Workload| owner.id.is_built_in() || owner.id.is_cron_job();
        let addresses_muster = |owner: &Workload| {
            owner.declared.as_ref().is_some_and(|declared| !declared.is_foreign)
                || owner.directives.as_ref().and_then(|it| it.queue.as_ref()).is_some_and(|queue| !queue.is_optional)
        };
        let built_in = self.links(pod).take_while(is_built_in).count();
        let mut beyond = self.links(pod).skip(built_in).filter(|owner| owner.id.is_operators()).peekable();
        let is_whole = beyond.peek().is_some() && (self.is_switched_on(pod) || beyond.any(addresses_muster));
        self.links(pod).take(if is_whole { LONGEST_CHAIN } else { built_in.min(BUILT_IN_CHAIN) })
    }

    fn is_switched_on(&self, pod: &PodInfo) -> bool {
        let namespace = &pod.id.namespace;
        let by_default = || derives_by_default(namespace, self.switches.get(namespace).copied(), self.auto_gangs);
        self.links(pod).switch().unwrap_or_else(by_default)
    }

    /// The gang that the pod's owners imply, if that is switched on, and the owner that it follows from.
    pub fn derive<'a>(&'a self, pod: &'a PodInfo) -> Result<Option<(&'a Workload, DerivedGang)>, Text> {
        if self.is_switched_on(pod) { self.links(pod).derive(pod) } else { Ok(None) }
    }

    /// The first of the pod's owners that is not known.
    pub(super) fn end_of_chain<'a>(&'a self, pod: &'a PodInfo) -> Option<&'a Owner> {
        let next = self.links(pod).last().map_or(pod.controller(), |last| last.controller.as_ref());
        next.filter(|owner| !self.workloads.contains_key(&owner.uid))
    }

    pub(super) fn has_lost_an_owner(&self, pod: &PodInfo) -> bool {
        self.end_of_chain(pod).is_some_and(|owner| !owner.is_cron_job() && self.missing.contains(&owner.uid))
    }

    /// The pod's workloads, outermost first, or the one that has not been read yet.
    pub fn chain_of<'a>(&'a self, pod: &'a PodInfo) -> Result<Vec<&'a Workload>, &'a Owner> {
        if let Some(unread) = self.end_of_chain(pod).filter(|it| it.can_declare() && !self.missing.contains(&it.uid)) {
            return Err(unread);
        }
        let mut chain: Vec<&Workload> = self.heeded(pod).take_while(|owner| !owner.id.is_cron_job()).collect();
        chain.reverse();
        Ok(chain)
    }

    /// What the pod and its known owners ask for, from the nearest.
    pub fn directives_of<'a>(&'a self, pod: &'a PodInfo) -> impl Iterator<Item = &'a Directives> {
        let of_owners = self.heeded(pod).filter_map(|workload| workload.directives.as_deref());
        pod.directives.as_deref().into_iter().chain(of_owners)
    }

    pub(super) fn is_outermost(&self, workload: &Uid) -> bool {
        let controller = self.workloads.get(workload).and_then(|it| it.controller.as_ref());
        controller.is_none_or(|controller| !controller.can_declare())
    }

    /// Whether the pods of an outermost workload would be in gangs without naming any.
    pub(super) fn derives_gangs(&self, workload: &Uid, namespace: &Text) -> bool {
        let by_default = || derives_by_default(namespace, self.switches.get(namespace).copied(), self.auto_gangs);
        let workload = self.workloads.get(workload).filter(|it| it.rule.is_some() || it.id.is_operators());
        workload.is_some_and(|it| it.switch.unwrap_or_else(by_default))
    }

    pub fn is_active(&self, workload: &Uid) -> bool {
        self.workloads.get(workload).is_some_and(|workload| workload.is_active)
    }

    pub(super) fn outcome_of(&self, workload: &Uid) -> Option<Phase> {
        self.workloads.get(workload)?.outcome
    }

    /// Whether the owner of a derived gang will make another pod in this one's place.
    pub(super) fn replaces(&self, workload: &Uid, pod: &PodInfo) -> bool {
        let rule = self.workloads.get(workload).and_then(|workload| workload.rule.as_ref());
        self.is_active(workload) && rule.is_some_and(|rule| rule.replaces(pod))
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
        let (mut all, mut level) = (Vec::new(), vec![workload]);
        for _ in 0..LONGEST_CHAIN {
            level = level.into_iter().filter_map(|uid| self.dependents.get(uid)).flatten().collect();
            all.extend(level.iter().copied().cloned());
        }
        all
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
