//! How many GangRuns each namespace has, and in which of them folding fails.
//!
//! The records of such a namespace count apart. They cause no pass before its next try, no other namespace's records are
//! folded to make room for them, and none is dropped because of them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

/// How far above `--max-records` the records may get while folding fails or falls behind.
const OVERFLOW: usize = 10_000;

const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

/// A namespace that has failed fewer times in a row may only have met a busy API server.
const LASTING: u32 = 3;

pub type Counts = BTreeMap<String, usize>;

pub struct Stock {
    ceiling: usize,
    /// What a pass has counted, and what was written and deleted since.
    counts: Counts,
    stuck: BTreeMap<String, Stuck>,
}

struct Stuck {
    failures: u32,
    retry: Instant,
}

impl Stock {
    pub fn new(max_records: usize) -> Self {
        Self { ceiling: max_records + OVERFLOW, counts: Counts::new(), stuck: BTreeMap::new() }
    }

    pub fn counts(&self) -> Counts {
        self.counts.clone()
    }

    pub fn total(&self) -> usize {
        self.counts.values().sum()
    }

    /// The records of the namespaces in which folding works.
    pub fn foldable(&self) -> usize {
        self.total() - self.in_stuck_namespaces()
    }

    /// The last bound is for a fault of the whole cluster. One namespace can take up only half of it.
    pub fn has_room_in(&self, namespace: &str) -> bool {
        let is_stuck = self.stuck.get(namespace).is_some_and(|it| it.failures >= LASTING);
        let own = if is_stuck { self.in_stuck_namespaces() } else { self.count(namespace) };
        own < self.ceiling && self.counts.values().map(|it| self.ceiling.min(*it)).sum::<usize>() < 2 * self.ceiling
    }

    pub fn add(&mut self, namespace: &str) {
        *self.counts.entry(namespace.to_owned()).or_default() += 1;
    }

    pub fn remove(&mut self, namespace: &str) {
        self.counts.get_mut(namespace).into_iter().for_each(|count| *count = count.saturating_sub(1));
    }

    /// `before` are the counts from when the list began. What was written since may be missing from it.
    pub fn recount(&mut self, mut listed: Counts, before: &Counts) {
        for (namespace, count) in &self.counts {
            let written = count.saturating_sub(before.get(namespace).copied().unwrap_or(0));
            if written > 0 {
                *listed.entry(namespace.clone()).or_default() += written;
            }
        }
        self.stuck.retain(|namespace, _| listed.contains_key(namespace));
        self.counts = listed;
    }

    /// When a namespace in which folding has failed is to be tried again.
    pub fn retry_of(&self, namespace: &str) -> Option<Instant> {
        self.stuck.get(namespace).map(|it| it.retry)
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.stuck.values().map(|it| it.retry).min()
    }

    /// The wait is `first`, doubled for each failure before. Returns whether this is the first.
    pub fn note_failure(&mut self, namespace: &str, first: Duration, now: Instant) -> bool {
        let before = self.stuck.get(namespace).map_or(0, |it| it.failures);
        let retry = now + LONGEST_BACKOFF.min(first * (1 << before.min(16)));
        self.stuck.insert(namespace.to_owned(), Stuck { failures: before.saturating_add(1), retry });
        before == 0
    }

    pub fn note_success(&mut self, namespace: &str) {
        self.stuck.remove(namespace);
    }

    fn count(&self, namespace: &str) -> usize {
        self.counts.get(namespace).copied().unwrap_or(0)
    }

    fn in_stuck_namespaces(&self) -> usize {
        self.stuck.keys().map(|namespace| self.count(namespace)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: Duration = Duration::from_secs(30);

    fn stock(counts: &[(&str, usize)], stuck: &[&str]) -> Stock {
        let mut stock = Stock::new(10_000);
        stock.recount(counts.iter().map(|(name, count)| (name.to_string(), *count)).collect(), &Counts::new());
        for namespace in stuck.repeat(LASTING as usize) {
            stock.note_failure(namespace, WAIT, Instant::now());
        }
        stock
    }

    #[test]
    fn at_the_ceiling_only_the_namespace_that_cannot_fold_loses_records() {
        // A new leader does not know yet which one that is.
        for known in [&["strict"][..], &[]] {
            let stock = stock(&[("strict", 500_000), ("busy", 10_500)], known);
            assert_eq!(["strict", "busy", "new"].map(|it| stock.has_room_in(it)), [false, true, true]);
        }
    }

    #[test]
    fn namespaces_that_cannot_fold_share_one_ceiling() {
        let mut stock = stock(&[("a", 10_000), ("b", 9_999), ("busy", 9_000)], &["a", "b"]);
        assert!(stock.has_room_in("b"));
        stock.add("a");
        assert_eq!(stock.foldable(), 9_000);
        stock.note_failure("busy", WAIT, Instant::now());
        assert_eq!(["a", "b", "busy"].map(|it| stock.has_room_in(it)), [false, false, true]);
    }

    #[test]
    fn the_records_are_bounded_when_nothing_folds_anywhere() {
        assert!(!stock(&[("a", 15_000), ("b", 15_000), ("c", 10_000)], &[]).has_room_in("new"));
    }

    #[test]
    fn tries_get_rarer_and_end_with_the_namespace() {
        let (mut stock, now) = (stock(&[("strict", 1)], &[]), Instant::now());
        let waits = [(); 9].map(|()| {
            stock.note_failure("strict", WAIT, now);
            (stock.next_retry().unwrap() - now).as_secs()
        });
        assert_eq!(waits, [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]);
        stock.recount(Counts::new(), &stock.counts());
        assert_eq!((stock.next_retry(), stock.total()), (None, 0));
    }
}
