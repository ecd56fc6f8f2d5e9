//! A queue's limits: in all, on each flavor, and for each user.

use std::fmt;

use super::{Queue, Queues};
use crate::scheduling::model::{Amount, Quota, Resources, Text, Usage, spell};

/// Which part of a queue's use a limit is on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Total,
    Flavor(Text),
    User(Text),
}

/// As it follows the name of a resource.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Total => Ok(()),
            Self::Flavor(flavor) => write!(f, " of Flavor {flavor}"),
            Self::User(user) => write!(f, " for {user}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Limit {
    pub queue: Text,
    pub scope: Scope,
    pub resource: Text,
}

/// A request that would take a queue past a limit. With nothing asked, the queue is past it already.
#[derive(Clone, Debug, PartialEq)]
pub struct Excess {
    pub queue: Text,
    pub scope: Scope,
    pub resource: Text,
    pub asked: Amount,
    pub used: Amount,
    pub limit: Amount,
}

impl Excess {
    pub fn key(&self) -> Limit {
        Limit { queue: self.queue.clone(), scope: self.scope.clone(), resource: self.resource.clone() }
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { queue, resource, .. } = self;
        let [asked, used, limit] = [self.asked, self.used, self.limit].map(|amount| spell(resource, amount));
        match self.asked {
            0 => write!(f, "{resource}: ")?,
            _ => write!(f, "asks for {asked} {resource}; ")?,
        }
        match &self.scope {
            Scope::Total => write!(f, "Queue {queue} uses {used} of its limit of {limit}"),
            Scope::Flavor(flavor) => write!(f, "Queue {queue} uses {used} of its limit of {limit} on Flavor {flavor}"),
            Scope::User(user) => write!(f, "{user} uses {used} of the perUserLimit of {limit} in Queue {queue}"),
        }
    }
}

impl Queue {
    pub fn limits(&self, scope: &Scope) -> Option<&Quota> {
        let quota = match scope {
            Scope::Total => &self.spec.limit,
            Scope::Flavor(flavor) => &self.spec.flavors.get(flavor)?.limit,
            Scope::User(_) => &self.spec.per_user_limit,
        };
        Some(quota).filter(|quota| !quota.is_empty())
    }

    pub fn limit(&self, scope: &Scope, resource: &str) -> Option<Amount> {
        self.limits(scope)?.get(resource).copied()
    }

    pub fn used_in(&self, scope: &Scope, resource: &str) -> Amount {
        let used = match scope {
            Scope::Total => Some(&self.used),
            Scope::Flavor(flavor) => self.used_by_flavor.get(flavor),
            Scope::User(user) => self.used_by_user.get(user),
        };
        used.map_or(0, |used| used.get(resource))
    }

    pub fn has_limits(&self) -> bool {
        let spec = &self.spec;
        !(spec.limit.is_empty()
            && spec.per_user_limit.is_empty()
            && spec.flavors.values().all(|it| it.limit.is_empty()))
    }

    /// The limits that its use is above, as after one was lowered or other schedulers' pods came.
    pub fn overruns<'a>(&'a self, name: &'a Text) -> impl Iterator<Item = Excess> + 'a {
        let flavors = self.used_by_flavor.keys().cloned().map(Scope::Flavor);
        let users = self.used_by_user.keys().take_while(|_| !self.spec.per_user_limit.is_empty());
        let scopes = [Scope::Total].into_iter().chain(flavors).chain(users.cloned().map(Scope::User));
        scopes.flat_map(move |scope| {
            self.limits(&scope).into_iter().flatten().filter_map(move |(resource, &limit)| {
                let used = self.used_in(&scope, resource);
                let (queue, scope, resource) = (name.clone(), scope.clone(), resource.clone());
                (used > limit).then_some(Excess { queue, scope, resource, asked: 0, used, limit })
            })
        })
    }
}

impl Queues {
    /// Whether the queue or one above it has a limit.
    pub fn is_limited(&self, name: &str) -> bool {
        self.lineage(name).any(|(_, queue)| queue.has_limits())
    }

    /// The parts of queues' use that have limits, and that this user's pods on these flavors count in.
    pub fn limited_scopes<'a>(
        &'a self,
        name: &str,
        user: &'a Text,
        flavors: impl Iterator<Item = &'a Text> + Clone + 'a,
    ) -> impl Iterator<Item = (&'a Text, &'a Queue, Scope)> + 'a {
        let path = self.tree.get(name).map_or(&[][..], |queue| &queue.path);
        let limited = path.iter().map(|name| (name, &self.tree[name])).filter(|(_, queue)| queue.has_limits());
        limited.flat_map(move |(name, queue)| {
            let scopes = [Scope::Total, Scope::User(user.clone())]
                .into_iter()
                .chain(flavors.clone().cloned().map(Scope::Flavor));
            scopes.filter(|scope| queue.limits(scope).is_some()).map(move |scope| (name, queue, scope))
        })
    }

    /// Each limit that `ask` counts against, from the root down, whether or not it would be broken.
    pub fn under_limits<'a>(&'a self, name: &str, user: &'a Text, ask: &'a Usage) -> impl Iterator<Item = Excess> + 'a {
        self.limited_scopes(name, user, ask.by_flavor.keys()).flat_map(move |(name, queue, scope)| {
            queue.limits(&scope).into_iter().flatten().filter_map(move |(resource, &limit)| {
                let asked = Some(scope.part_of(ask).get(resource)).filter(|asked| *asked > 0)?;
                let used = queue.used_in(&scope, resource);
                Some(Excess {
                    queue: name.clone(),
                    scope: scope.clone(),
                    resource: resource.clone(),
                    asked,
                    used,
                    limit,
                })
            })
        })
    }

    /// The first limit, from the root down, that `ask` would break.
    pub fn excess(&self, name: &str, user: &Text, ask: &Usage) -> Option<Excess> {
        self.under_limits(name, user, ask).find(|it| it.used + it.asked > it.limit)
    }

    pub fn headroom(&self, Limit { queue, scope, resource }: &Limit) -> Amount {
        let headroom = |queue: &Queue| Some(queue.limit(scope, resource)? - queue.used_in(scope, resource));
        self.tree.get(queue).and_then(headroom).unwrap_or(Amount::MAX)
    }
}

impl Scope {
    /// What one user's request counts here.
    pub fn part_of<'a>(&self, ask: &'a Usage) -> &'a Resources {
        match self {
            Self::Flavor(flavor) => ask.by_flavor.get(flavor).unwrap_or(Resources::NONE),
            Self::Total | Self::User(_) => &ask.total,
        }
    }

    /// Whether this user's pod on a node of these flavors counts here.
    pub fn includes(&self, user: &Text, flavors: &[Text]) -> bool {
        match self {
            Self::Total => true,
            Self::Flavor(flavor) => flavors.contains(flavor),
            Self::User(own) => own == user,
        }
    }
}
