//! Which workload is next. A workload has one pass at a time, and any number of changes during it earn one more.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tokio::time::Instant;

use super::memo::Memo;
use crate::api::names;
use crate::workloads::adapter::WorkloadKind;
use crate::workloads::kind;

/// A workload's name, which successive workloads may have. What is kept under it also carries the UID.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    kind: &'static str,
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(kind: &WorkloadKind, namespace: &str, name: &str) -> Self {
        Self { kind: kind.resource.kind, namespace: namespace.into(), name: name.into() }
    }

    pub fn kind(&self) -> &'static WorkloadKind {
        kind(self.kind).expect("keys are made from kinds")
    }

    /// The one workload that an object was made for. An orphan still has its labels.
    pub fn labelled(meta: &ObjectMeta) -> Option<Self> {
        let labels = meta.labels.as_ref()?;
        Some(Self::new(
            kind(labels.get(names::WORKLOAD_KIND)?)?,
            meta.namespace.as_ref()?,
            labels.get(names::WORKLOAD)?,
        ))
    }

    /// The same, or the workloads that share the object.
    pub fn owners(meta: &ObjectMeta) -> Vec<Self> {
        let sharers = || {
            let owners = meta.owner_references.iter().flatten();
            owners
                .filter_map(|owner| Some(Self::new(kind(&owner.kind)?, meta.namespace.as_ref()?, &owner.name)))
                .collect()
        };
        Self::labelled(meta).map_or_else(sharers, |key| vec![key])
    }
}

/// When a workload needs its next pass, if nothing changes.
pub enum Next {
    Rest,
    After(Duration),
    /// It is gone, or not ours.
    Forget,
}

#[derive(Default)]
pub struct Queue {
    /// The truth. `ready` and `alarms` are indexes into it.
    entries: HashMap<Key, Entry>,
    ready: VecDeque<Key>,
    alarms: BTreeSet<(Instant, Key)>,
}

struct Entry {
    /// `None` while a pass has it.
    memo: Option<Memo>,
    is_due: bool,
    alarm: Option<Instant>,
}

impl Queue {
    pub fn add(&mut self, key: Key) {
        let fresh = || Entry { memo: Some(Memo::default()), is_due: false, alarm: None };
        let entry = self.entries.entry(key.clone()).or_insert_with(fresh);
        if !std::mem::replace(&mut entry.is_due, true) && entry.memo.is_some() {
            self.ready.push_back(key);
        }
    }

    pub fn take(&mut self) -> Option<(Key, Memo)> {
        let key = self.ready.pop_front()?;
        let entry = self.entries.get_mut(&key).expect("ready keys have entries");
        entry.is_due = false;
        if let Some(alarm) = entry.alarm.take() {
            self.alarms.remove(&(alarm, key.clone()));
        }
        Some((key, entry.memo.take().expect("ready keys are not in a pass")))
    }

    pub fn finish(&mut self, key: Key, memo: Memo, next: Next, now: Instant) {
        let entry = self.entries.get_mut(&key).expect("keys in a pass have entries");
        entry.memo = Some(memo);
        match next {
            _ if entry.is_due => self.ready.push_back(key),
            Next::Rest => {}
            Next::Forget => {
                self.entries.remove(&key);
            }
            Next::After(wait) => {
                // Deadlines are in wall-clock time, which this clock does not follow through a suspend or a step.
                let alarm = now + wait.min(Duration::from_secs(3600));
                entry.alarm = Some(alarm);
                self.alarms.insert((alarm, key));
            }
        }
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarms.first().map(|(alarm, _)| *alarm)
    }

    pub fn ring(&mut self, now: Instant) {
        while let Some((_, key)) = self.alarm().filter(|alarm| *alarm <= now).and_then(|_| self.alarms.pop_first()) {
            self.add(key);
        }
    }

    /// The workloads that wait for quota in the namespace, oldest first, and those in a pass that may be about to.
    pub fn waiting_for_quota(&self, namespace: &str) -> Vec<Key> {
        let since = |entry: &Entry| entry.memo.as_ref().map_or(Some(i64::MAX), |memo| memo.waits_for_quota);
        let here = self.entries.iter().filter(|(key, _)| &*key.namespace == namespace);
        let waiting: BTreeSet<_> = here.filter_map(|(key, entry)| Some((since(entry)?, key))).collect();
        waiting.into_iter().map(|(_, key)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workloads::KINDS;

    #[test]
    fn changes_during_a_pass_earn_exactly_one_more() {
        let (mut queue, key, now) = (Queue::default(), Key::new(KINDS[0], "ns", "a"), Instant::now());
        queue.add(key.clone());
        let (_, memo) = queue.take().unwrap();
        queue.add(key.clone());
        queue.add(key.clone());
        assert!(queue.take().is_none());
        queue.finish(key.clone(), memo, Next::Forget, now);
        let (_, memo) = queue.take().unwrap();
        queue.finish(key, memo, Next::Forget, now);
        assert!(queue.take().is_none() && queue.entries.is_empty());
    }

    #[test]
    fn an_alarm_rings_on_time_and_once() {
        let (mut queue, key, now) = (Queue::default(), Key::new(KINDS[0], "ns", "a"), Instant::now());
        queue.add(key.clone());
        let (_, memo) = queue.take().unwrap();
        queue.finish(key, memo, Next::After(Duration::from_secs(2)), now);
        queue.ring(now + Duration::from_secs(1));
        assert!(queue.take().is_none());
        queue.ring(now + Duration::from_secs(2));
        assert!(queue.take().is_some() && queue.alarm().is_none());
    }
}
