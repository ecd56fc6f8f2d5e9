//! The tree of queues: what each is promised, and what it uses.
//!
//! | File | What follows from that |
//! |---|---|
//! | `limits` | whether a request may be added |
//! | `guarantees` | what is borrowed, and so who goes first and who may be evicted |
//! | `recent` | use in the past, decayed |

mod guarantees;
mod limits;
mod recent;

use std::collections::BTreeMap;

use chrono::TimeDelta;

pub use guarantees::{Account, Contested, Entitlement};
pub use limits::{Excess, Limit, Scope};
use recent::RecentUse;

use super::model::{Amount, DEFAULT_QUEUE, FlavorSet, Map, QueueConfig, Quota, Resources, Set, Text, add_under, spell};

/// Bounds every walk up the tree, and lets a path's guarantees fit in [`Entitlement::borrowing`].
const DEEPEST: usize = crate::api::limits::QUEUE_DEPTH.most;
const _: () = assert!(DEEPEST <= u16::BITS as usize);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub spec: QueueConfig,
    /// From the root down to this queue. Empty when it is faulty.
    pub path: Vec<Text>,
    /// Why no gang can use it.
    pub fault: Option<Fault>,
    /// Its children are guaranteed more than it is. It still works.
    pub overpromised: Option<Text>,
    /// Its own guarantee, and for resources that it does not name, the sum of its children's. It is never less than
    /// the sum over its flavors.
    pub guaranteed: Quota,
    pub guaranteed_by_flavor: BTreeMap<Text, Quota>,
    /// What is bound or held in it and below it.
    pub used: Resources,
    pub used_by_flavor: BTreeMap<Text, Resources>,
    pub used_by_user: BTreeMap<Text, Resources>,
    /// Its own `usageHalfLife`, or the nearest above it.
    pub half_life: Option<TimeDelta>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// `InvalidSpec`, `ParentNotFound`, `InvalidParent` or `Cycle`.
    pub code: &'static str,
    pub message: Text,
}

/// The sums of the guarantees of one queue's children, in all (`None`) and on each flavor.
type Promised = BTreeMap<Option<Text>, Quota>;

#[derive(Clone)]
pub struct Queues {
    /// With `direct`, the truth. `tree` follows from them.
    written: BTreeMap<Text, Result<QueueConfig, Text>>,
    /// Use by the queue that pods are charged to, whether or not it exists, and then by user and flavors.
    direct: Map<Text, BTreeMap<(Text, FlavorSet), Resources>>,
    tree: Map<Text, Queue>,
    /// Every name that some Queue gives as its parent, and the sum of the guarantees of each queue's children.
    parents: Set<Text>,
    promised: Map<Text, Promised>,
    recent: RecentUse,
    capacity: Resources,
    /// The name under which a resource is counted, by another name that a Queue may give it.
    aliases: BTreeMap<Text, Text>,
    version: u64,
    /// The queue that was counted last, and the version since which nothing else has changed.
    last_counted: Option<(Text, u64)>,
}

impl Default for Queues {
    fn default() -> Self {
        let mut queues = Self {
            written: BTreeMap::new(),
            direct: Map::default(),
            tree: Map::default(),
            capacity: Resources::default(),
            aliases: BTreeMap::new(),
            version: 0,
            parents: Set::default(),
            promised: Map::default(),
            recent: RecentUse::default(),
            last_counted: None,
        };
        queues.rebuild();
        queues
    }
}

impl Queues {
    /// Adds, changes or removes a Queue. Returns whether that changed anything.
    pub fn set(&mut self, name: Text, spec: Option<Result<QueueConfig, Text>>) -> bool {
        if self.written.get(&name) == spec.as_ref() {
            return false;
        }
        let is_new_leaf = !self.tree.contains_key(&name) && !self.parents.contains(&name);
        match spec {
            Some(spec) => self.written.insert(name.clone(), spec),
            None => self.written.remove(&name),
        };
        self.version += 1;
        self.last_counted = None;
        // Queues arrive one by one at the start, and rebuilding the tree for each would be quadratic.
        if is_new_leaf {
            self.add_leaf(&name);
        } else {
            self.rebuild();
        }
        true
    }

    /// Returns whether that changed anything.
    pub fn set_aliases(&mut self, aliases: BTreeMap<Text, Text>) -> bool {
        let has_changed = self.aliases != aliases;
        if has_changed {
            self.aliases = aliases;
            self.version += 1;
            self.last_counted = None;
            self.rebuild();
        }
        has_changed
    }

    /// The one queue whose use has changed since a version, if nothing else has. Only the entitlements in its tree can
    /// differ.
    pub fn only_change_since(&self, version: u64) -> Option<&Text> {
        self.last_counted.as_ref().filter(|(_, since)| *since <= version).map(|(name, _)| name)
    }

    /// The top of a queue's tree. Absent if it has neither a parent nor children.
    pub fn root_of(&self, name: &Text) -> Option<&Text> {
        self.tree.get(name)?.path.first().filter(|root| *root != name || self.parents.contains(name))
    }

    /// Changes whenever a queue's entitlement may have.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, name: &str) -> Option<&Queue> {
        self.tree.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Queue)> {
        self.tree.iter()
    }

    pub fn capacity(&self) -> &Resources {
        &self.capacity
    }

    pub fn count_capacity(&mut self, allocatable: &Resources, times: Amount) {
        self.version += 1;
        self.last_counted = None;
        self.capacity.add(allocatable, times);
    }

    pub fn count(&mut self, name: &Text, user: &Text, flavors: &FlavorSet, requests: &Resources, times: Amount) {
        if self.last_counted.as_ref().is_none_or(|(last, _)| last != name) {
            self.last_counted = Some((name.clone(), self.version));
        }
        self.version += 1;
        let direct = self.direct.entry(name.clone()).or_default();
        add_under(direct, &(user.clone(), flavors.clone()), requests, times);
        if direct.is_empty() {
            self.direct.remove(name);
        }
        self.count_upward(name, user, flavors, requests, times);
    }

    fn count_upward(&mut self, name: &Text, user: &Text, flavors: &[Text], requests: &Resources, times: Amount) {
        let mut next = Some(name.clone());
        while let Some(queue) = next.and_then(|name| self.tree.get_mut(&name)) {
            queue.used.add(requests, times);
            flavors.iter().for_each(|flavor| add_under(&mut queue.used_by_flavor, flavor, requests, times));
            add_under(&mut queue.used_by_user, user, requests, times);
            next = queue.path.iter().rev().nth(1).cloned();
        }
    }

    /// For a queue that is new in the tree.
    fn count_again(&mut self, name: &Text) {
        for ((user, flavors), used) in self.direct.get(name).cloned().unwrap_or_default() {
            self.count_upward(name, &user, &flavors, &used, 1);
        }
    }

    /// The lowest `maxPriority` of the queue and those above it.
    pub fn max_priority(&self, name: &str) -> Option<i32> {
        self.lineage(name).filter_map(|(_, queue)| queue.spec.max_priority).min()
    }

    /// Whether the queue or one above it has a guarantee or a limit on some flavor.
    pub fn has_flavor_quota(&self, name: &str) -> bool {
        self.lineage(name).any(|(_, queue)| !queue.spec.flavors.is_empty() || !queue.guaranteed_by_flavor.is_empty())
    }

    /// A queue and its ancestors, from the root down.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a Text, &'a Queue)> + use<'a> {
        self.tree.get(name).into_iter().flat_map(|queue| &queue.path).map(|name| (name, &self.tree[name]))
    }

    fn rebuild(&mut self) {
        let names = self.written.keys().cloned().chain([DEFAULT_QUEUE.into()]);
        self.tree = names.map(|name: Text| (name.clone(), self.unused_queue(&name))).collect();
        self.parents = self.tree.values().filter_map(|queue| queue.spec.parent.clone()).collect();
        self.promised.clear();
        let mut upward: Vec<(usize, Text)> = self.tree.iter().map(|(name, it)| (it.path.len(), name.clone())).collect();
        upward.sort_unstable_by(|one, other| other.cmp(one));
        for (_, name) in upward {
            self.settle_guarantee(&name);
            self.promise_to_parent(&name, 1);
        }
        self.direct.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.count_again(name));
    }

    /// Adds a queue that is nobody's parent. Only its ancestors change.
    fn add_leaf(&mut self, name: &Text) {
        let queue = self.unused_queue(name);
        let path = queue.path.clone();
        self.parents.extend(queue.spec.parent.clone());
        path.iter().for_each(|ancestor| self.promise_to_parent(ancestor, -1));
        self.tree.insert(name.clone(), queue);
        for name in path.iter().rev() {
            self.settle_guarantee(name);
            self.promise_to_parent(name, 1);
        }
        self.count_again(name);
    }

    fn unused_queue(&self, name: &Text) -> Queue {
        let mut spec = self.written.get(name).and_then(|spec| spec.clone().ok()).unwrap_or_default();
        let of_flavors = spec.flavors.values_mut().flat_map(|it| [&mut it.guaranteed, &mut it.limit]);
        for quota in of_flavors.chain([&mut spec.guaranteed, &mut spec.limit, &mut spec.per_user_limit]) {
            for (alias, name) in &self.aliases {
                let Some(amount) = quota.remove(alias) else { continue };
                quota.entry(name.clone()).and_modify(|known| *known = amount.min(*known)).or_insert(amount);
            }
        }
        let (path, fault) = self.path_of(name).map_or_else(|fault| (Vec::new(), Some(fault)), |path| (path, None));
        let half_life = path.iter().rev().find_map(|name| self.written.get(name)?.as_ref().ok()?.usage_half_life);
        Queue { guaranteed: spec.guaranteed.clone(), spec, path, fault, half_life, ..Queue::default() }
    }

    fn path_of(&self, name: &Text) -> Result<Vec<Text>, Fault> {
        let fault = |code, message: String| Err(Fault { code, message: message.into() });
        let mut path = vec![name.clone()];
        loop {
            let last = &path[path.len() - 1];
            let parent = match self.written.get(last) {
                Some(Ok(spec)) => spec.parent.clone(),
                Some(Err(why)) if last == name => return fault("InvalidSpec", why.to_string()),
                Some(Err(_)) => return fault("InvalidParent", format!("spec.parent: Queue {last} is invalid")),
                None if **last == *DEFAULT_QUEUE => None,
                None => return fault("ParentNotFound", format!("spec.parent: Queue {last} does not exist")),
            };
            match parent {
                Some(parent) if path.contains(&parent) => {
                    return fault("Cycle", format!("spec.parent: {} -> {parent} is a cycle", path.join(" -> ")));
                }
                Some(_) if path.len() == DEEPEST => {
                    return fault("InvalidParent", format!("spec.parent: the tree is more than {DEEPEST} deep"));
                }
                Some(parent) => path.push(parent),
                None => return Ok(path.into_iter().rev().collect()),
            }
        }
    }

    /// Works out a queue's guarantee from its own spec and from what its children are promised.
    fn settle_guarantee(&mut self, name: &Text) {
        let Some(queue) = self.tree.get_mut(name) else { return };
        let of_flavors = queue.spec.flavors.iter().map(|(flavor, it)| (Some(flavor.clone()), it.guaranteed.clone()));
        let mut all: Promised = of_flavors.chain([(None, queue.spec.guaranteed.clone())]).collect();
        queue.overpromised = None;
        for (flavor, sums) in self.promised.get(name).into_iter().flatten() {
            let scope = flavor.clone().map_or(Scope::Total, Scope::Flavor);
            for (resource, &promised) in sums {
                let limit = queue.limit(&scope, resource).unwrap_or(Amount::MAX);
                let own =
                    *all.entry(flavor.clone()).or_default().entry(resource.clone()).or_insert(promised.min(limit));
                if promised > own && queue.overpromised.is_none() {
                    let [promised, own] = [promised, own].map(|amount| spell(resource, amount));
                    let how = format!("its children are guaranteed {promised} {resource}{scope}, and it has {own}");
                    queue.overpromised = Some(how.into());
                }
            }
        }
        queue.guaranteed = all.remove(&None).unwrap_or_default();
        let named = all.into_iter().filter(|(_, quota)| !quota.is_empty());
        queue.guaranteed_by_flavor = named.filter_map(|(flavor, quota)| Some((flavor?, quota))).collect();
        let mut sums = Quota::new();
        for (resource, amount) in queue.guaranteed_by_flavor.values().flatten() {
            *sums.entry(resource.clone()).or_default() += amount;
        }
        for (resource, sum) in sums {
            let sum = sum.min(queue.limit(&Scope::Total, &resource).unwrap_or(sum));
            queue.guaranteed.entry(resource).and_modify(|total| *total = sum.max(*total)).or_insert(sum);
        }
    }

    /// Adds a queue's guarantee to what its parent's children are promised, or with -1 takes it away.
    fn promise_to_parent(&mut self, name: &Text, sign: Amount) {
        let Some(queue) = self.tree.get(name) else { return };
        let Some(parent) = queue.path.iter().rev().nth(1) else { return };
        let promised = self.promised.entry(parent.clone()).or_default();
        let of_flavors = queue.guaranteed_by_flavor.iter().map(|(flavor, quota)| (Some(flavor.clone()), quota));
        for (flavor, quota) in of_flavors.chain([(None, &queue.guaranteed)]) {
            let sums = promised.entry(flavor).or_default();
            quota.iter().for_each(|(name, amount)| *sums.entry(name.clone()).or_default() += amount * sign);
        }
    }
}
