//! The tree of queues: what each is promised, what it uses, and what follows for limits, order and reclaim.

use std::collections::BTreeMap;
use std::fmt;

use super::model::{Amount, DEFAULT_QUEUE, Map, QueueConfig, Quota, Resources, Set, Text, spell};
use crate::api::limits;

/// Bounds every walk up the tree, and lets a path's guarantees fit in [`Entitlement::borrowing`].
const DEEPEST: usize = limits::QUEUE_DEPTH.most;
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
    /// Its own guarantee, and for resources that it does not name, the sum of its children's.
    pub guaranteed: Quota,
    /// What is bound or held in it and below it.
    pub used: Resources,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// `InvalidSpec`, `ParentNotFound`, `InvalidParent` or `Cycle`.
    pub code: &'static str,
    pub message: Text,
}

/// A request that would take a queue past its limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub queue: Text,
    pub resource: Text,
    pub asked: Amount,
    pub used: Amount,
    pub limit: Amount,
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, resource, .. } = self;
        let [asked, used, limit] = [self.asked, self.used, self.limit].map(|amount| spell(resource, amount));
        write!(f, "asks for {asked} {resource}; Queue {queue} uses {used} of its limit of {limit}")
    }
}

/// How entitled a queue is to go next. Lower goes first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entitlement {
    /// A bit per level from the root, highest first: set where its next gang would go beyond the guarantee.
    pub borrowing: u16,
    /// Per level from the root: the dominant share of the cluster that is borrowed, over the weight.
    pub shares: Vec<u64>,
}

#[derive(Clone)]
pub struct Queues {
    /// With `direct`, the truth. `tree` follows from them.
    written: BTreeMap<Text, Result<QueueConfig, Text>>,
    /// Use by the queue that gangs name, whether or not it exists.
    direct: Map<Text, Resources>,
    tree: Map<Text, Queue>,
    /// Every name that some Queue gives as its parent, and the sum of the guarantees of each queue's children.
    parents: Set<Text>,
    promised: Map<Text, Quota>,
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
            last_counted: None,
        };
        queues.rebuild();
        queues
    }
}

impl Queue {
    fn covers(&self, ask: &Resources) -> bool {
        self.guaranteed.keys().any(|name| ask.get(name) > 0)
            && self.guaranteed.iter().all(|(name, most)| self.used.get(name) + ask.get(name) <= *most)
    }

    fn borrows(&self) -> bool {
        self.guaranteed.is_empty() || self.guaranteed.iter().any(|(name, most)| self.used.get(name) > *most)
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

    /// The one queue whose entitlement may have changed since a version, if no other's can have.
    pub fn only_change_since(&self, version: u64) -> Option<&Text> {
        let (name, _) = self.last_counted.as_ref().filter(|(_, since)| *since <= version)?;
        let has_parent = self.tree.get(name).is_some_and(|queue| queue.path.len() > 1);
        (!has_parent && !self.parents.contains(name)).then_some(name)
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

    pub fn count(&mut self, name: &Text, requests: &Resources, times: Amount) {
        if self.last_counted.as_ref().is_none_or(|(last, _)| last != name) {
            self.last_counted = Some((name.clone(), self.version));
        }
        self.version += 1;
        let direct = self.direct.entry(name.clone()).or_default();
        direct.add(requests, times);
        if direct.is_empty() {
            self.direct.remove(name);
        }
        self.count_upward(name, requests, times);
    }

    fn count_upward(&mut self, name: &Text, requests: &Resources, times: Amount) {
        let mut next = Some(name.clone());
        while let Some(queue) = next.and_then(|name| self.tree.get_mut(&name)) {
            queue.used.add(requests, times);
            next = queue.path.iter().rev().nth(1).cloned();
        }
    }

    /// A queue and its ancestors, from the root down.
    pub fn lineage<'a>(&'a self, name: &str) -> impl Iterator<Item = (&'a Text, &'a Queue)> + use<'a> {
        self.tree.get(name).into_iter().flat_map(|queue| &queue.path).map(|name| (name, &self.tree[name]))
    }

    /// Whether the queue or one above it has a limit.
    pub fn is_limited(&self, name: &str) -> bool {
        self.lineage(name).any(|(_, queue)| !queue.spec.limit.is_empty())
    }

    /// The first limit, from the root down, that `ask` would break.
    pub fn excess(&self, name: &str, ask: &Resources) -> Option<Excess> {
        self.lineage(name).find_map(|(name, queue)| {
            queue.spec.limit.iter().find_map(|(resource, &limit)| {
                let (asked, used) = (ask.get(resource), queue.used.get(resource));
                let excess = || Excess { queue: name.clone(), resource: resource.clone(), asked, used, limit };
                (asked > 0 && used + asked > limit).then(excess)
            })
        })
    }

    pub fn headroom(&self, name: &str, resource: &str) -> Amount {
        let queue = self.tree.get(name);
        queue.and_then(|queue| Some(queue.spec.limit.get(resource)? - queue.used.get(resource))).unwrap_or(Amount::MAX)
    }

    /// The entitlement of a queue whose next gang asks for `ask`.
    pub fn entitlement(&self, name: &str, ask: &Resources) -> Entitlement {
        let shares = self.lineage(name).map(|(_, queue)| self.share(queue)).collect();
        Entitlement { borrowing: self.borrowing(name, ask), shares }
    }

    /// See [`Entitlement::borrowing`].
    pub fn borrowing(&self, name: &str, ask: &Resources) -> u16 {
        let mut borrowing = 0;
        for (level, (_, queue)) in self.lineage(name).enumerate() {
            // Levels below the queue repeat its own bit, so that paths of different lengths compare.
            let below = u16::MAX >> level;
            borrowing = borrowing & !below | if queue.covers(ask) { 0 } else { below };
        }
        borrowing
    }

    /// In millionths of the cluster.
    pub fn share(&self, queue: &Queue) -> u64 {
        let shares = queue.used.iter().filter_map(|(name, used)| {
            let borrowed = (used - queue.guaranteed.get(name).unwrap_or(&0)).max(0);
            (borrowed * 1_000_000).checked_div(self.capacity.get(name) * Amount::from(queue.spec.weight))
        });
        shares.max().map_or(0, |share| u64::try_from(share).unwrap_or(u64::MAX))
    }

    /// The queues of each path below the last one that they share.
    fn branches(&self, one: &str, other: &str) -> [&[Text]; 2] {
        let [one, other] = [one, other].map(|name| self.tree.get(name).map_or(&[][..], |queue| &queue.path));
        let shared = one.iter().zip(other).take_while(|(one, other)| one == other).count();
        [&one[shared..], &other[shared..]]
    }

    /// Whether no guarantee shields the work in `victim` from a gang in `taker`.
    pub fn exposes(&self, victim: &str, taker: &str) -> bool {
        self.branches(victim, taker)[0].iter().all(|name| self.tree[name].borrows())
    }

    /// Whether a gang in `taker` that asks for `ask` has a guarantee that `victim` has borrowed from.
    pub fn may_reclaim(&self, taker: &str, ask: &Resources, victim: &str) -> bool {
        self.branches(taker, victim)[0].first().is_some_and(|name| self.tree[name].covers(ask))
            && self.exposes(victim, taker)
    }

    pub fn may_reclaim_any(&self, taker: &str, ask: &Resources) -> bool {
        self.lineage(taker).any(|(_, queue)| queue.covers(ask))
            && self.direct.keys().any(|victim| self.may_reclaim(taker, ask, victim))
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
        for (name, used) in self.direct.clone() {
            self.count_upward(&name, &used, 1);
        }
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
        if let Some(used) = self.direct.get(name).cloned() {
            self.count_upward(name, &used, 1);
        }
    }

    fn unused_queue(&self, name: &Text) -> Queue {
        let mut spec = self.written.get(name).and_then(|spec| spec.clone().ok()).unwrap_or_default();
        for quota in [&mut spec.guaranteed, &mut spec.limit] {
            for (alias, name) in &self.aliases {
                let Some(amount) = quota.remove(alias) else { continue };
                quota.entry(name.clone()).and_modify(|known| *known = amount.min(*known)).or_insert(amount);
            }
        }
        let (path, fault) = self.path_of(name).map_or_else(|fault| (Vec::new(), Some(fault)), |path| (path, None));
        Queue { guaranteed: spec.guaranteed.clone(), spec, path, fault, ..Queue::default() }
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
        queue.guaranteed.clone_from(&queue.spec.guaranteed);
        queue.overpromised = None;
        for (resource, &promised) in self.promised.get(name).into_iter().flatten() {
            let limit = queue.spec.limit.get(resource).copied().unwrap_or(Amount::MAX);
            let own = *queue.guaranteed.entry(resource.clone()).or_insert(promised.min(limit));
            if promised > own && queue.overpromised.is_none() {
                let [promised, own] = [promised, own].map(|amount| spell(resource, amount));
                queue.overpromised =
                    Some(format!("its children are guaranteed {promised} {resource}, and it has {own}").into());
            }
        }
    }

    /// Adds a queue's guarantee to what its parent's children are promised, or with -1 takes it away.
    fn promise_to_parent(&mut self, name: &Text, sign: Amount) {
        let Some(queue) = self.tree.get(name) else { return };
        let Some(parent) = queue.path.iter().rev().nth(1) else { return };
        let sums = self.promised.entry(parent.clone()).or_default();
        queue.guaranteed.iter().for_each(|(name, amount)| *sums.entry(name.clone()).or_default() += amount * sign);
    }
}
