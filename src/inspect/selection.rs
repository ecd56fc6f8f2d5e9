//! Choosing work by its labels, its queue and its user.

use super::family::{Family, Relative};
use super::gang_status::GangStatus;
use super::label_selector::LabelSelector;
use super::replay::Replay;
use crate::api::resources::QUEUE;
use crate::human::some_of;
use crate::scheduling::model::{DEFAULT_QUEUE, GangKey, PodInfo, Test, user_or_namespace};
use crate::snapshot::{Reader, Snapshot};
use crate::workloads;

/// What is empty admits all.
#[derive(Clone, Default)]
pub struct Selection {
    pub labels: Option<LabelSelector>,
    /// Each stands for the queues below it too.
    pub queues: Vec<String>,
    pub users: Vec<String>,
}

impl Selection {
    pub fn is_empty(&self) -> bool {
        self.labels.is_none() && self.queues.is_empty() && self.users.is_empty()
    }

    /// Adds the workloads that Muster runs, for their labels and for those that are suspended.
    pub async fn read_workloads(
        &self,
        snapshot: &mut Snapshot,
        reader: &Reader,
        scope: Option<&str>,
        home: &str,
    ) -> anyhow::Result<()> {
        let mut part = reader.capture(workloads::KINDS.iter().map(|kind| kind.resource), scope, home).await?;
        part.gaps.retain(|_| self.labels.is_some());
        snapshot.extend(part);
        Ok(())
    }

    /// A note, and no error, since gangs may name a Queue that does not exist.
    pub(super) fn unknown_queues(&self, snapshot: &Snapshot) -> Option<String> {
        let is_read = snapshot.gaps.iter().all(|gap| gap.resource != QUEUE.full_name());
        let exists = |name: &String| name == DEFAULT_QUEUE || snapshot.all(QUEUE).any(|queue| queue.name == *name);
        let unknown = Vec::from_iter(self.queues.iter().filter(|name| is_read && !exists(name)).cloned());
        (!unknown.is_empty()).then(|| format!("there is no Queue {}", some_of(&unknown)))
    }

    pub(super) fn admits_gang(&self, family: &Family, replay: &Replay, key: &GangKey, gang: &GangStatus) -> bool {
        let relatives = family.of_gang(key);
        let user = gang.user.clone().unwrap_or_else(|| user_of(&relatives, &gang.namespace));
        self.admits(replay, &relatives, &gang.queue, &user)
    }

    pub(super) fn admits_pod(&self, family: &Family, replay: &Replay, pod: &PodInfo) -> bool {
        let payer = replay.core().views().payer_of(&pod.id.uid);
        payer.is_some_and(|(queue, user)| self.admits(replay, &Vec::from_iter(family.line(&pod.id.uid)), queue, user))
    }

    /// For one that has no pods.
    pub(super) fn admits_workload(&self, replay: &Replay, workload: &Relative) -> bool {
        self.admits(replay, &[workload], &queue_of(replay, workload), &user_of(&[workload], &workload.namespace))
    }

    pub(super) fn admits_queue(&self, replay: &Replay, queue: &str) -> bool {
        let above = replay.core().ledger().queues().lineage(queue).map(|(name, _)| &**name);
        self.queues.is_empty() || above.chain([queue]).any(|name| self.queues.iter().any(|wanted| wanted == name))
    }

    /// The objects of one piece of work have their labels in common: any may have one that is asked for, and none
    /// one that is ruled out.
    fn admits(&self, replay: &Replay, relatives: &[&Relative], queue: &str, user: &str) -> bool {
        let has_labels = self.labels.iter().flat_map(|selector| &selector.0.0).all(|(key, test)| {
            let mut results = relatives.iter().map(|it| test.passes(it.labels.get(key)));
            match test {
                Test::NotIn(_) | Test::Absent => results.all(|passes| passes),
                _ => results.any(|passes| passes),
            }
        });
        has_labels
            && self.admits_queue(replay, queue)
            && (self.users.is_empty() || self.users.iter().any(|it| it == user))
    }
}

fn user_of(relatives: &[&Relative], namespace: &str) -> String {
    user_or_namespace(relatives.iter().find_map(|it| it.user.as_deref()), namespace).to_string()
}

pub(super) fn queue_of(replay: &Replay, workload: &Relative) -> String {
    replay.core().views().queue_by_labels(&workload.labels, &workload.namespace).to_string()
}
