//! The use that the records tell of, from which the queues' recent use is worked out at the start, and again when a
//! half-life changes. From then on it follows the ledger.

use std::collections::BTreeMap;

use super::ClusterState;
use crate::scheduling::model::{PastUse, Set, Text, Time};

/// Beyond this many entries of either kind, the oldest are forgotten.
const MOST: usize = 40_000;

#[derive(Default)]
pub struct UsageHistory {
    /// By the minute of their end, their queue and their user. Short runs of one minute take one entry.
    spans: BTreeMap<(i64, Text, Text), PastUse>,
    /// The records that are in them, since a watch that lists again repeats them all.
    seen: Set<u64>,
    seen_before: Set<u64>,
    /// Use after this has been counted from the ledger.
    followed_from: Time,
}

impl UsageHistory {
    /// Returns false if it has the record already.
    fn add(&mut self, past: &PastUse) -> bool {
        if self.seen.len() == MOST / 2 {
            self.seen_before = std::mem::take(&mut self.seen);
        }
        if !self.seen.insert(past.id) || self.seen_before.contains(&past.id) {
            return false;
        }
        let key = (past.to.timestamp() / 60, past.queue.clone(), past.user.clone());
        let span = self.spans.entry(key).or_insert_with(|| PastUse { seconds: Vec::new(), ..past.clone() });
        (span.from, span.to) = (span.from.min(past.from), span.to.max(past.to));
        for (resource, seconds) in &past.seconds {
            match span.seconds.iter_mut().find(|(known, _)| known == resource) {
                Some((_, sum)) => *sum += seconds,
                None => span.seconds.push((resource.clone(), *seconds)),
            }
        }
        if self.spans.len() > MOST {
            self.spans.pop_first();
        }
        true
    }
}

impl ClusterState {
    pub fn note_past_use(&mut self, mut past: PastUse) {
        for text in [&mut past.queue, &mut past.user].into_iter().chain(past.seconds.iter_mut().map(|it| &mut it.0)) {
            self.texts.share(text);
        }
        if self.usage_history.add(&past) && self.is_synced() && past.to <= self.usage_history.followed_from {
            self.ledger.queues_mut().remember(&past);
        }
    }

    /// After the first lists, and after any change to a Queue.
    pub(super) fn follow_half_lives(&mut self) {
        if !self.ledger.queues_mut().follow_half_lives(self.now) {
            return;
        }
        self.usage_history.followed_from = self.now;
        let running = self.ledger.allocations().filter(|it| it.is_bound()).filter_map(|it| {
            let from = it.pod.admitted().map_or(it.pod.created, |admitted| admitted.started.max(it.pod.created));
            let length = (self.now - from).as_seconds_f64().max(0.0);
            let seconds = it.pod.shape.requests.iter().map(|(name, amount)| (name.clone(), amount as f64 * length));
            let (queue, user) = (it.charge.queue.clone()?, it.charge.user.clone());
            Some(PastUse { id: 0, queue, user, from, to: self.now, seconds: seconds.collect() })
        });
        for past in running.collect::<Vec<_>>().iter().chain(self.usage_history.spans.values()) {
            self.ledger.queues_mut().remember(past);
        }
    }
}
