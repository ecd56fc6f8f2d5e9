//! The terms on which each pod takes its place: the queue it counts against, when it ends, how it ranks as a victim.

use chrono::TimeDelta;

use super::Core;
use crate::scheduling::Reason;
use crate::scheduling::gang::{Charter, Gang, Standing};
use crate::scheduling::ledger::{Charge, End};
use crate::scheduling::model::{DEFAULT_QUEUE, GangKey, GangSpec, PodInfo, QueueConfig, Text, Time, Uid};

/// The grace period taken for a pod whose deletion the watch has not shown yet.
const USUAL_GRACE: TimeDelta = TimeDelta::seconds(30);

impl Core {
    pub(super) fn on_queue(&mut self, name: Text, spec: Option<Result<QueueConfig, Text>>) {
        if self.ledger.queues_mut().set(name, spec) {
            self.dirty.extend(self.gangs.keys().cloned());
            self.loosened.extend(self.ledger.nodes().map(|(node, ..)| node));
            self.fruitless.clear();
        }
    }

    fn queue_of(&self, spec: &GangSpec) -> Text {
        let named =
            spec.queue.as_ref().filter(|name| !spec.queue_is_optional || self.ledger.queues().get(name).is_some());
        named.cloned().unwrap_or_else(|| DEFAULT_QUEUE.into())
    }

    /// Whether the gang's queue exists, works, and takes gangs from its namespace.
    pub(super) fn check_queue(&self, key: &GangKey, spec: &GangSpec) -> Result<(), Reason> {
        let (name, queues) = (self.queue_of(spec), self.ledger.queues());
        let queue = queues.get(&name).ok_or_else(|| Reason::QueueMissing(name.clone()))?;
        if let Some(fault) = &queue.fault {
            return Err(Reason::InvalidQueue { queue: name, fault: fault.message.clone() });
        }
        let excludes = |spec: &QueueConfig| spec.namespaces.as_ref().is_some_and(|list| !list.contains(&key.namespace));
        match queues.lineage(&name).find(|(_, queue)| excludes(&queue.spec)) {
            Some((queue, _)) => Err(Reason::NotAdmitted { queue: queue.clone(), namespace: key.namespace.clone() }),
            None => Ok(()),
        }
    }

    /// Passes a change in the PodGroup on to its members' leases. While it is invalid or gone, they keep the old ones.
    pub(super) fn update_charter(&mut self, key: &GangKey) {
        let gang = &self.gangs[key];
        let Some((spec, group)) = gang.spec().zip(gang.group.as_ref()) else { return };
        let mut charter = Charter {
            group: group.uid.clone(),
            queue: self.queue_of(spec),
            max_runtime: spec.max_runtime,
            priority: spec.priority_class.as_ref().and_then(|name| self.priority_classes.get(name)).copied(),
        };
        // A running gang cannot talk its way out of its queue's limit, or out of the promise that it was backfilled on.
        if gang.bound() > 0 && charter.group == gang.charter.group {
            charter.queue = gang.charter.queue.clone();
            if gang.run.history.backfilled {
                charter.max_runtime = charter.max_runtime.min(gang.charter.max_runtime);
            }
        }
        if charter != gang.charter {
            let members: Vec<Uid> = gang.members().keys().cloned().collect();
            self.gang_mut(key).charter = charter;
            members.iter().for_each(|uid| self.sync(uid, None));
        }
    }

    /// Its priority in the queue.
    pub(super) fn priority_of(&self, gang: &Gang) -> i32 {
        let live = gang.members().iter().filter(|(_, standing)| **standing != Standing::Spent);
        let of_members = || live.map(|(uid, _)| self.pods[uid].info.priority).max();
        gang.charter.priority.map(|class| class.value).or_else(of_members).unwrap_or(0)
    }

    pub(super) fn lease_of(&self, uid: &Uid) -> Charge {
        let pod = &self.pods[uid];
        let gang = pod.gang().filter(|_| pod.ours).and_then(|key| self.gangs.get(key));
        let mut charge = lease_in(gang.map(|gang| &**gang), &pod.info);
        if let Some((gang, length)) = gang.and_then(|gang| Some((gang, gang.charter.max_runtime?)))
            && charge.end != End::Never
        {
            let attempt = gang.run.attempt.as_ref().filter(|attempt| attempt.slots.contains(uid)).map(|it| it.id);
            let unbound = pod.info.node.is_none().then_some(gang.run.history.committed);
            let started = gang.stamp_of(&pod.info).or(attempt).or(unbound).and_then(Time::from_timestamp_millis);
            charge.end = End::At(started.unwrap_or(pod.info.created) + length);
        }
        let released = pod.releasing.as_ref().map(|release| release.since + USUAL_GRACE);
        if let Some(gone_by) = pod.info.gone_by.or(released) {
            charge.end = End::At(gone_by);
        }
        charge
    }
}

/// A lease with no declared end.
pub fn lease_in(gang: Option<&Gang>, pod: &PodInfo) -> Charge {
    let class = gang.and_then(|gang| gang.charter.priority);
    Charge {
        queue: gang.map(|gang| gang.charter.queue.clone()),
        end: if pod.is_long_running() && !gang.is_some_and(|gang| gang.run.history.backfilled) {
            End::Never
        } else {
            End::Unknown
        },
        priority: class.map_or(pod.priority, |class| class.value.min(pod.priority)),
    }
}
