//! Which work a list shows: what a search finds, or what is in a queue.

use super::views::ClusterView;
use crate::runtime::EndedRun;
use crate::scheduling::model::{GangKey, Set, Standstill, Text};
use crate::scheduling::{FoundPod, GangSummary, PodOwner};

pub enum Scope {
    All,
    /// The text in lower case, and the gangs of the pods that have it in their names.
    Search(String, Set<GangKey>),
    /// One queue and those below it.
    Queues(Set<Text>),
}

impl Scope {
    pub fn of_search(text: &str, pods: &[FoundPod]) -> Self {
        match text.trim().to_lowercase() {
            sought if sought.is_empty() => Self::All,
            sought => Self::Search(sought, pods.iter().filter_map(|pod| pod.gang.clone()).collect()),
        }
    }

    pub fn of_queue(view: &ClusterView, name: &str) -> Self {
        let is_below = |own: &Text, path: &[Text]| **own == *name || path.iter().any(|above| **above == *name);
        let below = view.cluster.queues.iter().filter(|(own, it)| is_below(own, &it.queue.path));
        Self::Queues(below.map(|(own, _)| own.clone()).collect())
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    /// Whether a search finds what has this name.
    pub fn finds(&self, name: &str) -> bool {
        matches!(self, Self::Search(sought, _) if name.to_lowercase().contains(sought))
    }

    pub fn has_gang(&self, gang: &GangSummary) -> bool {
        let whole = match &gang.pod_of {
            Some(PodOwner::Gang(whole)) => whole,
            _ => &gang.key,
        };
        let workload = gang.workload.as_ref().map(|it| (&it.kind, &it.name));
        matches!(self, Self::Search(_, of_pods) if of_pods.contains(whole))
            || self.has(&whole.namespace, &whole.name, workload, &gang.view.queue)
    }

    pub fn has_run(&self, run: &EndedRun) -> bool {
        let workload = run.workload.as_ref().map(|(kind, name)| (kind, name));
        self.has(&run.namespace, &run.gang, workload, &run.queue)
    }

    pub fn has_suspended(&self, it: &Standstill, queue: &Text) -> bool {
        let name = it.gang.as_ref().map_or(&it.workload.name, |key| &key.name);
        self.has(&it.namespace, name, Some((&it.workload.kind, &it.workload.name)), queue)
    }

    pub fn has_booking(&self, name: &str, queue: Option<&Text>) -> bool {
        self.finds(name)
            || self.is_all()
            || matches!(self, Self::Queues(all) if queue.is_some_and(|it| all.contains(it)))
    }

    fn has(&self, namespace: &str, gang: &str, workload: Option<(&Text, &Text)>, queue: &Text) -> bool {
        match self {
            Self::All => true,
            Self::Queues(all) => all.contains(queue),
            Self::Search(..) => {
                // The PodGroup of a workload that Muster runs is named KIND-NAME.
                let names = [format!("{namespace}/{gang}"), format!("podgroup/{gang}"), gang.replacen('-', "/", 1)];
                let of_workload =
                    workload.map(|(kind, name)| [format!("{kind}/{name}"), format!("{namespace}/{name}")]);
                names.iter().chain(of_workload.iter().flatten()).any(|name| self.finds(name)) || self.finds(queue)
            }
        }
    }
}
