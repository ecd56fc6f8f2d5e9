//! Where each Queue and each Flavor stands. Their status, the metrics and the dashboard all read these.

use std::collections::{BTreeMap, BTreeSet};

use super::{Views, waits_for};
use crate::scheduling::model::{Phase, Resources, Text};
use crate::scheduling::queues::Queue;
use crate::scheduling::reason::Reason;

/// How many of a queue's users are named.
const LISTED_USERS: usize = 10;

/// The counts include the queues below.
#[derive(Default)]
pub struct QueueView {
    pub queue: Queue,
    pub waiting: usize,
    pub running: usize,
    /// Pods in no gang that wait in line, and those that are bound or have room held.
    pub waiting_pods: usize,
    pub running_pods: usize,
    /// Members above their gang's quorum that wait in line.
    pub waiting_members: usize,
    /// The users with the largest dominant share of the cluster, largest first.
    pub top_users: Vec<(Text, Resources)>,
    /// Those in its spec that do not exist or are invalid.
    pub missing_flavors: Vec<Text>,
}

#[derive(Default)]
pub struct FlavorView {
    pub nodes: usize,
    pub allocatable: Resources,
    /// How many nodes it shares with each other Flavor.
    pub overlaps: BTreeMap<Text, usize>,
}

impl QueueView {
    /// The Flavors that it uses or has a quota on.
    pub fn flavors(&self) -> BTreeSet<&Text> {
        let queue = &self.queue;
        queue.used_by_flavor.keys().chain(queue.guaranteed_by_flavor.keys()).chain(queue.spec.flavors.keys()).collect()
    }
}

impl Views<'_> {
    pub fn queue_views(self) -> BTreeMap<Text, QueueView> {
        let queues = self.ledger().queues();
        let blank = |(name, queue): (&Text, &Queue)| (name.clone(), self.queue_without_counts(queue));
        let mut views: BTreeMap<Text, QueueView> = queues.iter().map(blank).collect();
        let mut count = |own: &Text, add: &dyn Fn(&mut QueueView)| {
            let above = queues.lineage(own).map(|(name, _)| name).filter(|name| *name != own);
            above.chain([own]).for_each(|name| views.get_mut(name).into_iter().for_each(add));
        };
        for (key, gang) in
            self.our_gangs().take_while(|_| self.state.is_synced()).filter(|(_, gang)| gang.group.is_some())
        {
            let (phase, _) = self.phase_and_quorum(key, gang);
            if matches!(phase, Phase::Scheduled | Phase::Running) {
                count(&gang.effective.queue, &|view| view.running += 1);
            } else if waits_for(gang, phase).is_some() {
                count(&gang.effective.queue, &|view| view.waiting += 1);
            }
        }
        for (pod, stand_in) in self.waiting_pods() {
            match pod.gang() {
                Some(_) => count(&stand_in.effective.queue, &|view| view.waiting_members += 1),
                None => count(&stand_in.effective.queue, &|view| view.waiting_pods += 1),
            }
        }
        self.state.ungrouped().for_each(|(queue, pods)| count(queue, &|view| view.running_pods += pods.len()));
        views
    }

    /// The valid Flavors.
    pub fn flavor_views(self) -> BTreeMap<Text, FlavorView> {
        let ledger = self.ledger();
        let mut views: BTreeMap<Text, FlavorView> =
            ledger.flavor_names().map(|name| (name.clone(), FlavorView::default())).collect();
        for (flavors, nodes) in ledger.flavor_sets().iter().filter(|(flavors, _)| !flavors.is_empty()) {
            let mut allocatable = Resources::default();
            let infos = nodes.iter().filter_map(|id| ledger.node(*id).info.as_ref());
            infos.for_each(|info| allocatable.add(&info.allocatable, 1));
            for name in flavors.iter() {
                let Some(view) = views.get_mut(name) else { continue };
                view.nodes += nodes.len();
                view.allocatable.add(&allocatable, 1);
                for other in flavors.iter().filter(|other| *other != name) {
                    *view.overlaps.entry(other.clone()).or_default() += nodes.len();
                }
            }
        }
        views
    }

    /// Why work of this namespace could not use the queue. `is_home` is for the Namespace's own label, which may be
    /// about to replace the one that the core knows.
    pub fn queue_objection(self, queue: &Text, namespace: &Text, is_home: bool) -> Option<Reason> {
        match self.state.check_queue(queue, namespace).err()? {
            Reason::NotAdmitted { queue, namespace, .. } if is_home => {
                let has_list = self.ledger().queues().get(&queue)?.spec.namespaces.is_some();
                has_list.then_some(Reason::NotAdmitted { queue, namespace, home: None })
            }
            reason => Some(reason),
        }
    }

    fn queue_without_counts(self, queue: &Queue) -> QueueView {
        let (ledger, capacity) = (self.ledger(), self.ledger().queues().capacity());
        let share = |used: &Resources| {
            let shares = used.iter().map(|(name, amount)| amount as f64 / capacity.get(name).max(1) as f64);
            shares.fold(0.0, f64::max)
        };
        let mut users: Vec<_> = queue.used_by_user.iter().map(|(user, used)| (share(used), user, used)).collect();
        // The sort is stable, so equal users stay in the order of their names.
        users.sort_by(|one, other| other.0.total_cmp(&one.0));
        let top_users = users.into_iter().take(LISTED_USERS).map(|(_, user, used)| (user.clone(), used.clone()));
        let missing = queue.spec.flavors.keys().filter(|name| ledger.flavor_names().all(|known| known != *name));
        QueueView {
            queue: queue.clone(),
            top_users: top_users.collect(),
            missing_flavors: missing.cloned().collect(),
            ..QueueView::default()
        }
    }
}
