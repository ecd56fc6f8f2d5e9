//! Which gang a pod belongs to, from its own labels and annotations and those of its workload.

use chrono::TimeDelta;

use super::pods::{Belonging, REWRITE};
use super::{Core, Effect, Timer};
use crate::api::names;
use crate::scheduling::Reason;
use crate::scheduling::gang::Standing;
use crate::scheduling::model::{Declaration, GangKey, GroupDraft, Owner, PodInfo, Uid, Workload};

/// How long the watch has to deliver a new pod's workload before it is read directly.
const WATCH_LAG: TimeDelta = TimeDelta::milliseconds(250);

impl Core {
    pub(super) fn on_workload(&mut self, workload: Workload) {
        let uid = workload.id.uid.clone();
        if self.workloads.get(&uid) == Some(&workload) {
            return;
        }
        self.unlink_workload(&uid);
        if let Some(parent) = workload.controller.as_ref().filter(|parent| parent.can_declare()) {
            self.dependents.entry(parent.uid.clone()).or_default().insert(uid.clone());
        }
        self.missing_workloads.remove(&uid);
        self.workloads.insert(uid.clone(), workload);
        self.resolve_dependents(&uid, false);
    }

    /// Members keep their gang, so that the pods of a deleted Job do not turn ordinary and start alone.
    pub(super) fn on_workload_gone(&mut self, uid: &Uid) {
        self.unlink_workload(uid);
        if self.dependents.contains_key(uid) {
            self.missing_workloads.insert(uid.clone());
            self.resolve_dependents(uid, true);
        }
    }

    fn unlink_workload(&mut self, uid: &Uid) {
        if let Some(parent) = self.workloads.remove(uid).and_then(|workload| workload.controller) {
            self.unlink(&parent.uid, uid);
        }
    }

    pub(super) fn unlink_pod(&mut self, pod: &PodInfo) {
        if let Some(controller) = pod.controller() {
            self.unlink(&controller.uid, &pod.id.uid);
        }
    }

    fn unlink(&mut self, parent: &Uid, child: &Uid) {
        if self.dependents.get_mut(parent).is_some_and(|children| children.remove(child) && children.is_empty()) {
            self.dependents.remove(parent);
            self.missing_workloads.remove(parent);
        }
    }

    fn resolve_dependents(&mut self, workload: &Uid, undecided_only: bool) {
        let children = |uid: &Uid| self.dependents.get(uid).into_iter().flatten();
        let pods = children(workload).flat_map(|child| children(child).chain([child]));
        let undecided = |belonging: &Belonging| matches!(belonging, Belonging::Undecided(_));
        let pods =
            pods.filter(|uid| self.pods.get(uid).is_some_and(|pod| !undecided_only || undecided(&pod.belonging)));
        for uid in pods.cloned().collect::<Vec<_>>() {
            self.resolve(&uid);
        }
    }

    /// The pod's workloads, outermost first, or the one that has not been read yet.
    pub(super) fn workloads_of<'a>(&'a self, pod: &'a PodInfo) -> Result<Vec<&'a Workload>, &'a Owner> {
        let mut chain: Vec<&Workload> = Vec::new();
        let mut next = pod.controller();
        while let Some(owner) = next.filter(|owner| owner.can_declare() && chain.len() < 2) {
            match self.workloads.get(&owner.uid) {
                Some(workload) => chain.insert(0, workload),
                None if self.missing_workloads.contains(&owner.uid) => break,
                None => return Err(owner),
            }
            next = chain[0].controller.as_ref();
        }
        Ok(chain)
    }

    /// Works out a pod's gang again, and moves it there.
    pub(super) fn resolve(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        let info = pod.info.clone();
        if pod.ours
            && let Some(controller) = info.controller().filter(|owner| owner.can_declare())
        {
            self.dependents.entry(controller.uid.clone()).or_default().insert(uid.clone());
        }
        let (belonging, draft) = match if pod.ours { self.workloads_of(&info) } else { Ok(Vec::new()) } {
            Ok(workloads) => read_declarations(&info, &workloads),
            Err(owner) => {
                let reason = Reason::OwnerUnread(format!("{} {}", owner.kind, owner.name).into());
                self.timers.set(Timer::Pod(uid.clone()), Some(self.now + WATCH_LAG));
                (Belonging::Undecided(Box::new(reason)), None)
            }
        };
        if self.pods[uid].belonging != belonging {
            if !self.pods[uid].seat.as_ref().is_some_and(|seat| seat.is_committed()) {
                self.unseat(uid, "the pod's gang has changed");
            }
            self.vacate_slot(uid);
            self.leave_gang(uid);
            self.sidelined.remove(uid);
            self.pod_mut(uid).belonging = belonging.clone();
            self.sync(uid, None);
            if let Belonging::Undecided(reason) = &belonging
                && matches!(**reason, Reason::InvalidPod(_))
                && self.pods[uid].standing() == Standing::Pending
            {
                self.effects.push(Effect::Warn { pod: info.id.clone(), reason: (**reason).clone() });
            }
            if self.synced && belonging == Belonging::Ordinary {
                self.sideline(uid);
            }
        }
        match belonging {
            Belonging::Member(key) => {
                self.touch(&key);
                if let Some(draft) = draft.filter(|_| self.synced && self.pods[uid].ours && info.is_live()) {
                    self.want_group(&key, draft, info.created);
                }
            }
            _ if self.synced && info.gated => self.wake(uid),
            _ => {}
        }
    }

    pub(super) fn look_up_owner(&mut self, uid: &Uid) {
        let pod = &self.pods[uid];
        if matches!(pod.belonging, Belonging::Undecided(_))
            && let Err(owner) = self.workloads_of(&pod.info)
        {
            let effect = Effect::LookUp { namespace: pod.info.id.namespace.clone(), owner: owner.clone() };
            // A Job's pods all ask at once.
            if !self.effects.contains(&effect) {
                self.effects.push(effect);
            }
            self.timers.set(Timer::Pod(uid.clone()), Some(self.now + REWRITE));
        }
    }
}

/// The pod's own word comes first, then its outermost workload's: a ReplicaSet holds a copy that may be stale.
fn read_declarations(pod: &PodInfo, workloads: &[&Workload]) -> (Belonging, Option<GroupDraft>) {
    let outermost = workloads.first();
    let inherited = outermost.and_then(|workload| workload.declared.as_deref());
    let sources: Vec<&Declaration> = pod.declared.as_deref().into_iter().chain(inherited).collect();
    let invalid = |fault| (Belonging::Undecided(Box::new(Reason::InvalidPod(fault))), None);
    if let Some(fault) = sources.iter().find_map(|source| source.fault.clone()) {
        return invalid(fault);
    }
    let min_member = sources.iter().find_map(|source| source.min_member);
    let Some((api, mut name)) = sources.iter().find_map(|source| source.group.clone()) else {
        return match min_member {
            Some(_) => invalid(format!("{} needs the group's name in {}", names::MIN_MEMBER, names::GROUP).into()),
            None => (Belonging::Ordinary, None),
        };
    };
    let draft = min_member.filter(|_| api == names::POD_GROUP_API).map(|min_member| {
        let mut extras = sources[0].extras.clone();
        if let Some(inherited) = inherited {
            extras.queue = extras.queue.or_else(|| inherited.extras.queue.clone());
            extras.hints = inherited.extras.hints.clone().into_iter().chain(extras.hints).collect();
        }
        if let Some(deadline) = outermost.and_then(|workload| workload.deadline) {
            extras.hints.entry(names::MAX_RUNTIME).or_insert_with(|| format!("{deadline}s").into());
        }
        // Several workloads may share a group, so none of them is its controller.
        let owner = outermost.map(|workload| &workload.id).or(pod.controller());
        let owners = owner.map(|owner| Owner { controller: false, ..owner.clone() }).into_iter().collect();
        GroupDraft { min_member, owners, extras }
    });
    if draft.is_some()
        && let Some(job) =
            outermost.filter(|job| job.controller.as_ref().is_some_and(|owner| &*owner.kind == "CronJob"))
    {
        // Each run of a CronJob is a gang of its own.
        name =
            format!("{}-{}", name.get(..244).unwrap_or(&name), job.id.uid.0.get(..8).unwrap_or(&job.id.uid.0)).into();
    }
    (Belonging::Member(GangKey { namespace: pod.id.namespace.clone(), name, api }), draft)
}
