//! The quota that is left once the buyers have their nodes, and the Flavor that each buys.

use super::members;
use super::requests::Standing;
use crate::scheduling::backlog::Rank;
use crate::scheduling::ledger::Ledger;
use crate::scheduling::model::{Amount, FlavorSet, GangKey, PodInfo, Resources, Selector, Shape, Test, Text, Usage};
use crate::scheduling::queues::{Excess, Queues};
use crate::scheduling::state::{ClusterState, Need};

/// What a gang will be charged once its nodes have come.
#[derive(Clone, Default)]
pub struct Purchase {
    user: Text,
    /// Empty unless its queue has quota by Flavor.
    pub flavors: FlavorSet,
    /// Only the members with devices must be on those.
    ties_only_devices: bool,
    tied: Resources,
    loose: Resources,
}

impl Purchase {
    pub fn ties(&self, pod: &PodInfo) -> bool {
        !self.flavors.is_empty() && (!self.ties_only_devices || has_devices(pod))
    }

    /// The labels that keep a member's node to the Flavors.
    pub fn node_labels<'a>(
        &'a self,
        ledger: &'a Ledger,
        pod: &PodInfo,
    ) -> impl Iterator<Item = (Text, Text)> + use<'a> {
        let is_tied = self.ties(pod);
        let selectors = ledger.flavor_selectors().filter(move |(name, _)| is_tied && self.flavors.contains(name));
        selectors.flat_map(|(_, selector)| labels_of(selector)).map(|(key, value)| (key.clone(), value.clone()))
    }

    fn on(flavors: FlavorSet, need: &Need) -> Self {
        let members = members::needed(need);
        let ties_only_devices = members.iter().any(|pod| has_devices(pod));
        let mut purchase = Self { user: need.user.clone(), flavors, ties_only_devices, ..Self::default() };
        for pod in members {
            if purchase.ties(pod) { &mut purchase.tied } else { &mut purchase.loose }.add(&pod.shape.requests, 1);
        }
        purchase
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage::from(self.loose.clone());
        usage.add(&self.tied, &self.flavors, 1);
        usage
    }
}

/// The queues as they will be. They are copied only once a buyer has a limit.
#[derive(Default)]
pub struct Budget(Option<Queues>);

impl Budget {
    pub fn count(&mut self, state: &ClusterState, queue: &Text, purchase: &Purchase) {
        if state.ledger().queues().is_limited(queue) {
            let queues = self.queues(state);
            queues.count(queue, &purchase.user, &purchase.flavors, &purchase.tied, 1);
            queues.count(queue, &purchase.user, &FlavorSet::default(), &purchase.loose, 1);
        }
    }

    /// Counts the gang, or says which limit it would pass. With `by_request`, it also returns the gang's need.
    pub fn take(
        &mut self,
        state: &ClusterState,
        rank: &Rank,
        asked: &Usage,
        by_request: bool,
        standing: &Standing,
    ) -> Result<(Purchase, Option<Need>), Option<Box<Excess>>> {
        let is_limited = state.ledger().queues().is_limited(&rank.queue);
        // What it holds already is part of what it asks for.
        if is_limited {
            self.count_kept_room(state, &rank.key, -1);
        }
        let chosen = self.choose(state, rank, asked, by_request, standing);
        match &chosen {
            Ok((purchase, _)) => self.count(state, &rank.queue, purchase),
            Err(_) if is_limited => self.count_kept_room(state, &rank.key, 1),
            Err(_) => {}
        }
        chosen
    }

    fn choose(
        &self,
        state: &ClusterState,
        rank: &Rank,
        asked: &Usage,
        by_request: bool,
        standing: &Standing,
    ) -> Result<(Purchase, Option<Need>), Option<Box<Excess>>> {
        let (ledger, queues) = (state.ledger(), self.0.as_ref().unwrap_or(state.ledger().queues()));
        let excess = |it: &Purchase| queues.excess(&rank.queue, &rank.user, &it.usage()).map(Box::new);
        let least = Purchase { user: rank.user.clone(), loose: asked.total.clone(), ..Purchase::default() };
        if let Some(excess) = excess(&least) {
            return Err(Some(excess));
        }
        let by_flavor = ledger.has_flavors() && queues.has_flavor_quota(&rank.queue);
        if !by_request && !by_flavor {
            return Ok((least, None));
        }
        let need = state.quorum(&rank.key).current_need().ok_or(None)?;
        ledger.meter().scan(10 * need.pods.len());
        let mut choices = if by_flavor { flavors_for(ledger, &need, by_request) } else { Vec::new() };
        if choices.is_empty() {
            choices.push(FlavorSet::default());
        }
        let first = match standing {
            Standing::Open { terms, .. } => choices.iter().position(|it| **it == *terms.flavors).unwrap_or(0),
            // After a failure, another Flavor is tried.
            _ => (standing.next_attempt() as usize - 1) % choices.len(),
        };
        choices.rotate_left(first);
        let mut refusal = None;
        for purchase in choices.into_iter().map(|flavors| Purchase::on(flavors, &need)) {
            match excess(&purchase) {
                Some(excess) => refusal = refusal.or(Some(excess)),
                None => return Ok((purchase, by_request.then_some(need))),
            }
        }
        Err(refusal)
    }

    fn count_kept_room(&mut self, state: &ClusterState, key: &GangKey, times: Amount) {
        let ledger = state.ledger();
        for kept in state.kept_keys(key).filter_map(|key| ledger.get(&key)) {
            if let Some(queue) = &kept.charge.queue {
                let flavors = &ledger.node(kept.node).flavors;
                self.queues(state).count(queue, &kept.charge.user, flavors, &kept.pod.shape.requests, times);
            }
        }
    }

    fn queues(&mut self, state: &ClusterState) -> &mut Queues {
        self.0.get_or_insert_with(|| state.ledger().queues().clone())
    }
}

/// Those whose nodes take the gang, and then those that have no node and that its selectors allow. Only a request can
/// send an autoscaler to one of the latter.
fn flavors_for(ledger: &Ledger, need: &Need, by_request: bool) -> Vec<FlavorSet> {
    let Some(lead) = need.pods.iter().find(|pod| has_devices(pod)).or(need.pods.first()) else { return Vec::new() };
    let mut choices = ledger.flavors_for(&lead.shape);
    if by_request || choices.is_empty() {
        let is_empty = |name: &Text| ledger.flavor_sets().keys().all(|set| !set.contains(name));
        let empty =
            ledger.flavor_selectors().filter(|(name, selector)| is_empty(name) && allows(&lead.shape, selector));
        choices.extend(empty.map(|(name, _)| FlavorSet::from([name.clone()])));
    }
    choices
}

/// Whether a node with a Flavor's labels could suit the shape's selectors.
fn allows(shape: &Shape, flavor: &Selector) -> bool {
    let agrees = |selector: &Selector| {
        labels_of(flavor).all(|(key, value)| selector.0.iter().all(|(it, test)| it != key || test.passes(Some(value))))
    };
    agrees(&shape.node_selector) && shape.node_terms.as_ref().is_none_or(|all| all.iter().any(|it| agrees(&it.labels)))
}

fn labels_of(flavor: &Selector) -> impl Iterator<Item = (&Text, &Text)> {
    flavor
        .0
        .iter()
        .filter_map(|(key, test)| if let Test::In(values) = test { Some((key, values.first()?)) } else { None })
}

fn has_devices(pod: &PodInfo) -> bool {
    pod.shape.requests.devices().next().is_some()
}
