//! The flavors that a gang may use, as one [`Need`] for each, whose members' shapes keep them to it.
//!
//! Members with devices all go to one flavor. The others go wherever their queue's limits allow.

use std::sync::Arc;

use super::{ClusterState, Gang, Need};
use crate::scheduling::ledger::{NodeId, Reservations};
use crate::scheduling::model::{FlavorSet, GangKey, Map, PodInfo, Resources, Shape, Shared, Text, Uid, Usage};
use crate::scheduling::planner;
use crate::scheduling::queues::Scope;

pub(super) fn has_devices(pod: &PodInfo) -> bool {
    pod.shape.requests.devices().next().is_some()
}

struct Chooser<'a> {
    state: &'a ClusterState,
    key: &'a GangKey,
    queue: &'a Text,
    need: &'a Need,
    /// Without any, a gang prefers one flavor but may use several.
    has_devices: bool,
}

impl Need {
    /// The best first: within the queue's limits, where it is held or `promised`, guaranteed, and as the planner would
    /// choose. There is at least one.
    pub fn into_choices(self, state: &ClusterState, key: &GangKey, promised: &Map<Uid, NodeId>) -> Vec<Self> {
        let chooser = Chooser::new(state, key, &self);
        let Some(mut choices) = chooser.choices() else { return vec![self] };
        if choices.len() > 1 {
            let (ledger, queues) = (state.ledger(), state.ledger().queues());
            let lead = self.pods.iter().find(|pod| chooser.is_tied(pod)).unwrap_or(&self.pods[0]);
            let uid = &lead.id.uid;
            let held = state.pod(uid).assigned_node().or_else(|| promised.get(uid).copied());
            let best = ledger.meter().as_scan(|| planner::place_one(ledger, lead, Reservations::NONE, |_| true));
            choices.sort_by_cached_key(|(flavors, need)| {
                let (usage, is_on) =
                    (need.least_usage(), |node: NodeId| flavors.as_ref() == Some(&ledger.node(node).flavors));
                let is_over = queues.excess(chooser.queue, &need.user, &usage).is_some();
                let gang = state.gang(key);
                let is_held = gang.run.nomination.is_some() || gang.attempt().is_some() || gang.keeps_later_places();
                let stays = held.is_some_and(is_on);
                (
                    is_over,
                    !(is_held && stays),
                    flavors.is_none(),
                    queues.borrowing(chooser.queue, &usage),
                    !stays,
                    !best.is_some_and(is_on),
                )
            });
        }
        choices.into_iter().map(|(_, need)| need).collect()
    }

    /// The least that it asks of its queue: in all, and on each flavor whose limits could ever allow it.
    pub fn ask(&self, state: &ClusterState, key: &GangKey) -> Usage {
        let (chooser, queues) = (Chooser::new(state, key, self), state.ledger().queues());
        let mut ask = Usage::from(self.least_requests());
        let choices = queues.has_flavor_quota(chooser.queue).then(|| chooser.choices()).flatten();
        let mut usages: Vec<Usage> = choices.iter().flatten().map(|(_, need)| need.least_usage()).collect();
        let could_start =
            |usage: &Usage| queues.under_limits(chooser.queue, &self.user, usage).all(|it| it.asked <= it.limit);
        if usages.iter().any(could_start) {
            usages.retain(could_start);
        }
        for (flavor, requests) in usages.into_iter().flat_map(|usage| usage.by_flavor) {
            ask.by_flavor.entry(flavor).or_default().raise_to(&requests);
        }
        ask
    }
}

impl ClusterState {
    /// The flavors of the gang's other members with devices, if it has any on nodes and this one could be there too.
    pub(super) fn flavors_in_use(&self, gang: &Gang, pod: &PodInfo) -> Option<&FlavorSet> {
        self.ledger.meter().scan(gang.members().len() / 16);
        let others = gang.bound_members().chain(gang.live_members()).filter(|uid| **uid != pod.id.uid);
        let sibling = others.filter_map(|uid| self.ledger.allocation(uid)).find(|it| has_devices(&it.pod))?;
        // Its flavor stands also while every node of it is cordoned or gone.
        let [one, other] = [&sibling.pod.shape, &pod.shape];
        let is_alike = (&one.node_selector, &one.node_terms) == (&other.node_selector, &other.node_terms)
            && one.requests.devices().map(|it| it.0).eq(other.requests.devices().map(|it| it.0));
        Some(&self.ledger.node(sibling.node).flavors)
            .filter(|own| is_alike || self.ledger.flavors_for(&pod.shape).contains(own))
    }
}

impl<'a> Chooser<'a> {
    fn new(state: &'a ClusterState, key: &'a GangKey, need: &'a Need) -> Self {
        let has_devices = state.ledger().has_flavors() && need.pods.iter().any(|pod| has_devices(pod));
        Self { state, key, queue: &state.gang(key).effective.queue, need, has_devices }
    }

    fn is_tied(&self, pod: &PodInfo) -> bool {
        !self.has_devices || has_devices(pod)
    }

    /// Each with the flavors of the members that stay together. Absent if flavors make no difference.
    fn choices(&self) -> Option<Vec<(Option<FlavorSet>, Need)>> {
        let (state, ledger) = (self.state, self.state.ledger());
        let has_quota = ledger.has_flavors() && ledger.queues().has_flavor_quota(self.queue);
        let could_mix = self.has_devices && ledger.flavor_sets().len() > 1;
        if !has_quota && !could_mix {
            return None;
        }
        let tied = self.need.pods.iter().filter(|pod| self.is_tied(pod));
        let samples: Map<_, &PodInfo> = tied.map(|pod| (&pod.shape, &**pod)).collect();
        let whole = Some(state.gang(state.gang_behind(self.key).unwrap_or(self.key)))
            .filter(|it| self.has_devices && (it.bound() > 0 || self.key.is_stand_in()));
        let usable = samples.into_iter().map(|(shape, pod)| {
            let own = whole.and_then(|whole| state.flavors_in_use(whole, pod));
            own.map_or_else(|| ledger.flavors_for(shape), |own| vec![own.clone()])
        });
        let common = usable
            .filter(|sets| !sets.is_empty())
            .reduce(|all, sets| all.into_iter().filter(|set| sets.contains(set)).collect())?;
        // Members whose own rules send them to different flavors are meant to mix.
        let may_mix = common.is_empty() || !self.has_devices && common.len() > 1 && self.need.pods.len() > 1;
        let choices = common.into_iter().map(Some).chain(may_mix.then_some(None));
        Some(choices.map(|flavors| (flavors.clone(), self.on(flavors.as_ref(), has_quota))).collect())
    }

    /// The need with its tied members on these flavors.
    fn on(&self, flavors: Option<&FlavorSet>, has_quota: bool) -> Need {
        self.state.ledger().meter().scan(10 * self.need.pods.len());
        let (mut tied, mut loose) = (Usage::default(), Resources::default());
        for pod in self.need.pods.iter().filter(|_| has_quota) {
            match flavors.filter(|_| self.is_tied(pod)) {
                Some(flavors) => tied.add(&pod.shape.requests, flavors, 1),
                None => loose.add(&pod.shape.requests, 1),
            }
        }
        let mut narrowed: Map<&Shared<Shape>, Shared<Shape>> = Map::default();
        let pods = self.need.pods.iter().map(|pod| {
            let shape = narrowed.entry(&pod.shape).or_insert_with(|| {
                let flavors = match flavors.filter(|_| self.is_tied(pod)) {
                    Some(flavors) => Some(vec![flavors.clone()]),
                    None if has_quota => self.open_to(&pod.shape, &tied, &loose),
                    None => None,
                };
                Shared::new(Shape { flavors, ..(*pod.shape).clone() })
            });
            Arc::new(PodInfo { shape: shape.clone(), ..(**pod).clone() })
        });
        Need { pods: pods.collect(), ..self.need.clone() }
    }

    /// Where the limits allow all the `loose` members beside the `tied` ones, or else where they allow this one.
    fn open_to(&self, shape: &Shared<Shape>, tied: &Usage, loose: &Resources) -> Option<Vec<FlavorSet>> {
        let (queues, usable) = (self.state.ledger().queues(), self.state.ledger().flavors_for(shape));
        let allowing = |requests: &Resources| {
            let allows = |flavors: &&FlavorSet| {
                let mut usage = tied.clone();
                usage.add(requests, flavors, 1);
                let mut limits = queues.under_limits(self.queue, &self.need.user, &usage);
                !limits.any(|it| {
                    matches!(&it.scope, Scope::Flavor(name) if flavors.contains(name)) && it.used + it.asked > it.limit
                })
            };
            Some(usable.iter().filter(allows).cloned().collect::<Vec<_>>()).filter(|open| !open.is_empty())
        };
        allowing(loose).or_else(|| allowing(&shape.requests))
    }
}
