//! Deadlines as data: at most one per key.

use std::collections::{BTreeMap, BTreeSet};

use super::model::Time;

pub struct Timers<K> {
    order: BTreeSet<(Time, K)>,
    due: BTreeMap<K, Time>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { order: BTreeSet::new(), due: BTreeMap::new() }
    }
}

impl<K: Clone + Ord> Timers<K> {
    /// Sets, moves or clears a key's deadline.
    pub fn set(&mut self, key: K, at: Option<Time>) {
        if let Some(old) = self.due.remove(&key) {
            self.order.remove(&(old, key.clone()));
        }
        if let Some(at) = at {
            self.due.insert(key.clone(), at);
            self.order.insert((at, key));
        }
    }

    /// Sets a deadline unless the key has one.
    pub fn ensure(&mut self, key: K, at: Time) {
        if !self.is_set(&key) {
            self.set(key, Some(at));
        }
    }

    pub fn get(&self, key: &K) -> Option<Time> {
        self.due.get(key).copied()
    }

    pub fn is_set(&self, key: &K) -> bool {
        self.due.contains_key(key)
    }

    pub fn next(&self) -> Option<Time> {
        self.order.first().map(|(at, _)| *at)
    }

    pub fn pop(&mut self, now: Time) -> Option<K> {
        self.next().filter(|at| *at <= now)?;
        let (_, key) = self.order.pop_first()?;
        self.due.remove(&key);
        Some(key)
    }

    /// The least key with a deadline that is not below `from`.
    pub fn first_key_from(&self, from: &K) -> Option<&K> {
        self.due.range(from..).next().map(|(key, _)| key)
    }
}
