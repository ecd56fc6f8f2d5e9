//! Allocations by the labels that rules between pods select by, so that such a rule need not read every pod.
//!
//! A label key is indexed from its first use until the next sweep. A cluster without such rules pays nothing.

use std::cell::RefCell;

use super::{Allocation, AllocationKey, Ledger};
use crate::scheduling::model::{Labels, Map, Selector, Set, Test, Text};

/// Every change to an allocation costs a step for each key.
const MOST_KEYS: usize = 8;

/// The work of reading one pod's labels, which are seldom in the processor's cache.
const READ_WORK: usize = 6;

type ByValue = Map<Text, Set<AllocationKey>>;

/// By label key. It may list allocations that a trial has taken out.
#[derive(Default)]
pub struct LabelIndex(RefCell<Map<Text, ByValue>>);

impl LabelIndex {
    pub fn add(&mut self, key: &AllocationKey, labels: &Labels) {
        self.0.get_mut().iter_mut().for_each(|(label, by_value)| add(by_value, key, labels.get(label)));
    }

    pub fn remove(&mut self, key: &AllocationKey, labels: &Labels) {
        for (label, by_value) in self.0.get_mut() {
            if let Some(value) = labels.get(label)
                && let Some(keys) = by_value.get_mut(value)
                && keys.remove(key)
                && keys.is_empty()
            {
                by_value.remove(value);
            }
        }
    }
}

fn add(by_value: &mut ByValue, key: &AllocationKey, value: Option<&Text>) {
    if let Some(value) = value {
        by_value.entry(value.clone()).or_default().insert(key.clone());
    }
}

impl Ledger {
    /// Every allocation whose pod one of the selectors matches, and perhaps others. A leftover claim is no pod.
    pub fn allocations_selected_by<'a>(&self, selectors: impl Iterator<Item = &'a Selector>) -> Vec<&Allocation> {
        let selected: Vec<&Allocation> = match self.look_up(selectors) {
            Some(keys) => keys.iter().filter_map(|key| self.get(key)).filter(|it| !it.is_leftover()).collect(),
            None => self.allocations().filter(|it| !it.is_leftover()).collect(),
        };
        self.meter.search(READ_WORK * selected.len());
        selected
    }

    /// Absent if some selector asks for no label that is indexed or can be.
    fn look_up<'a>(&self, selectors: impl Iterator<Item = &'a Selector>) -> Option<Set<AllocationKey>> {
        let mut index = self.by_label.0.borrow_mut();
        let mut keys = Set::default();
        for selector in selectors {
            let tests = selector.0.iter().filter_map(|(label, test)| match test {
                Test::In(values) => Some((label, Some(values))),
                Test::Exists => Some((label, None)),
                _ => None,
            });
            let (label, values) =
                tests.min_by_key(|(label, values)| (values.is_none(), !index.contains_key(*label)))?;
            if index.len() == MOST_KEYS && !index.contains_key(label) {
                return None;
            }
            let by_value = index.entry(label.clone()).or_insert_with(|| self.index_by(label));
            let named = values.into_iter().flat_map(|values| values.iter()).filter_map(|value| by_value.get(value));
            for found in named.chain(by_value.values().take_while(|_| values.is_none())) {
                self.meter.search(found.len());
                keys.extend(found.iter().cloned());
            }
            // Beyond this, reading every pod is cheaper.
            if keys.len() > self.allocation_count() / 2 {
                return None;
            }
        }
        Some(keys)
    }

    fn index_by(&self, label: &str) -> ByValue {
        self.meter.search(READ_WORK * self.allocation_count());
        let pods = self.pods.iter().map(|(uid, allocation)| (AllocationKey::Pod(uid.clone()), allocation));
        let kept = self.kept.iter().map(|(uid, allocation)| (AllocationKey::Kept(uid.clone()), allocation));
        let mut by_value = ByValue::default();
        pods.chain(kept).for_each(|(key, allocation)| add(&mut by_value, &key, allocation.pod.labels.get(label)));
        by_value
    }
}
