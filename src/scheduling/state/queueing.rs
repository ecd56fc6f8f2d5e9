//! Which queue a pod or a gang is in, and whether it may be there.
//!
//! A gang's PodGroup has the first word, then a pod, its owners from the nearest, and last its Namespace.

use super::{Assignment, ClusterState, Gang, Pod};
use crate::scheduling::model::{DEFAULT_QUEUE, GangKey, Labels, Map, PodInfo, QueueName, Set, Text, Uid};
use crate::scheduling::outbox::{Outbox, PodTimer, Timer};
use crate::scheduling::reason::Reason;

/// The pods that are charged to each queue and are in no gang.
#[derive(Default)]
pub struct Ungrouped(Map<Text, Set<Uid>>);

impl Ungrouped {
    pub(super) fn follow(&mut self, uid: &Uid, old: Option<&Text>, new: Option<&Text>) {
        if let Some(queue) = old.filter(|_| old != new)
            && self.0.get_mut(queue).is_some_and(|pods| pods.remove(uid) && pods.is_empty())
        {
            self.0.remove(queue);
        }
        if let Some(queue) = new {
            self.0.entry(queue.clone()).or_default().insert(uid.clone());
        }
    }
}

impl ClusterState {
    /// By queue, the pods in no gang that are bound or have room held.
    pub fn ungrouped(&self) -> impl Iterator<Item = (&Text, &Set<Uid>)> {
        self.ungrouped.0.iter()
    }

    pub fn set_namespace(&mut self, out: &mut Outbox, name: Text, labels: Option<Labels>) {
        let old = self.ledger.namespace_queue(&name).cloned();
        self.ledger.set_namespace(name.clone(), labels);
        if self.is_synced() && old.as_ref() != self.ledger.namespace_queue(&name) {
            self.gangs.keys().filter(|key| key.namespace == name).for_each(|key| out.mark_dirty(key));
            self.update_queues(out, |pod| pod.info.id.namespace == name);
        }
    }

    /// The queue that a pod or its owners name, or else its Namespace.
    pub fn queue_asked_for<'a>(&'a self, pod: &'a PodInfo) -> Option<&'a Text> {
        self.named_queue(pod).or_else(|| self.ledger.namespace_queue(&pod.id.namespace))
    }

    /// Whether the queue exists, works, and takes work from this namespace.
    pub fn check_queue(&self, name: &Text, namespace: &Text) -> Result<(), Reason> {
        let queue = self.ledger.queues().get(name).ok_or_else(|| Reason::QueueMissing(name.clone()))?;
        if let Some(fault) = &queue.fault {
            return Err(Reason::InvalidQueue { queue: name.clone(), fault: fault.message.clone() });
        }
        match self.queue_excluding(name, namespace) {
            Some(queue) => {
                let home = self.ledger.namespace_queue(namespace).filter(|home| *home != name).cloned();
                Err(Reason::NotAdmitted { queue: queue.clone(), namespace: namespace.clone(), home })
            }
            None => Ok(()),
        }
    }

    pub(super) fn named_queue<'a>(&'a self, pod: &'a PodInfo) -> Option<&'a Text> {
        let mut names = self.owners.directives_of(pod).filter_map(|directives| directives.queue.as_ref());
        names.find(|it| self.counts_as_queue(&it.name, it.is_optional)).map(|QueueName { name, .. }| name)
    }

    pub(super) fn counts_as_queue(&self, name: &str, is_optional: bool) -> bool {
        !is_optional || self.ledger.queues().get(name).is_some()
    }

    /// The queue that a gang's next members would be in, if none were bound.
    pub(super) fn queue_of_gang(&self, key: &GangKey, gang: &Gang) -> Text {
        let own = gang
            .spec()
            .and_then(|it| it.queue.as_ref().filter(|name| self.counts_as_queue(name, it.queue_is_optional)));
        let of_members = || self.named_queue(&self.find_pod(gang.queue_namer.as_ref()?)?.info);
        let named = own.or_else(of_members).or_else(|| self.ledger.namespace_queue(&key.namespace));
        named.cloned().unwrap_or_else(|| DEFAULT_QUEUE.into())
    }

    /// Has a member that names a queue speak for the gang, unless one does. With `None`, any member may.
    pub(super) fn elect_queue_namer(&mut self, key: &GangKey, candidate: Option<&Uid>) {
        let gang = self.gang(key);
        let names_one = |uid: &&Uid| {
            let pod =
                gang.members().contains_key(*uid).then(|| self.pod(uid)).filter(|pod| pod.ours && pod.info.is_live());
            pod.is_some_and(|pod| self.owners.directives_of(&pod.info).any(|it| it.queue.is_some()))
        };
        let namer = match (gang.queue_namer.as_ref(), candidate) {
            (Some(known), _) if names_one(&known) => return,
            (_, Some(candidate)) if names_one(&candidate) => Some(candidate),
            (Some(_), None) if gang.live_members().next().is_some() => gang.live_members().find(names_one),
            _ => return,
        };
        self.gang_mut(key).queue_namer = namer.cloned();
    }

    /// The queue, this one or one above it, that keeps the namespace out. A namespace that names a queue is kept out of
    /// any other that does not list it.
    pub(super) fn queue_excluding(&self, name: &str, namespace: &Text) -> Option<&Text> {
        let is_guest = self.ledger.namespace_queue(namespace).is_some_and(|home| **home != *name);
        let mut lineage = self.ledger.queues().lineage(name);
        let excluding = lineage.find(|(above, it)| {
            it.spec.namespaces.as_ref().map_or(is_guest && ***above == *name, |list| !list.contains(namespace))
        });
        excluding.map(|(name, _)| name)
    }

    pub(super) fn update_queues(&mut self, out: &mut Outbox, is_affected: impl Fn(&Pod) -> bool) {
        let affected = self.pods.iter().filter(|(_, pod)| is_affected(pod)).map(|(uid, _)| uid.clone());
        affected.collect::<Vec<_>>().iter().for_each(|uid| self.update_queue(out, uid));
    }

    /// Works out again the queue of a pod that no gang of Muster's has in one.
    pub(super) fn update_queue(&mut self, out: &mut Outbox, uid: &Uid) {
        let pod = self.pod(uid);
        let queue = self.queue_of_pod(pod).cloned();
        if queue == pod.queue {
            return;
        }
        if pod.is_assigned_and(Assignment::is_committed) {
            // Its Binding may be applied, with the queue that it has now.
            return out.set_timer(Timer::Pod(uid.clone(), PodTimer::Membership), self.now + super::pods::WATCH_LAG);
        }
        let was_assigned = pod.assignment.is_some();
        self.drop_assignment(out, uid, "the pod's queue has changed");
        let had_stand_in = self.drop_stand_in(out, uid);
        self.pod_mut(uid).queue = queue;
        self.sync(out, uid);
        if self.is_synced() && (was_assigned || had_stand_in || self.awaiting_room.remove(uid)) {
            self.wake_when_it_fits(out, uid);
        }
    }

    pub(super) fn queue_of_pod<'a>(&'a self, pod: &'a Pod) -> Option<&'a Text> {
        let (info, namespace) = (&*pod.info, &pod.info.id.namespace);
        let home = self.ledger.namespace_queue(namespace);
        if pod.ours && !pod.is_ordinary() || !pod.ours && home.is_none() {
            return None;
        }
        if pod.ours && info.node.is_none() {
            return self.queue_asked_for(info);
        }
        // Nobody has checked what a pod without a mark names.
        let admits =
            |name: &&Text| self.ledger.queues().get(name).is_some() && self.queue_excluding(name, namespace).is_none();
        let own = info.charged_to.as_ref().or_else(|| self.named_queue(info).filter(admits));
        own.filter(|name| !name.is_empty()).or_else(|| home.filter(admits))
    }
}
