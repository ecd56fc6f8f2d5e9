//! The latest changes of phase and reason of each gang, for its page. They go with the gang, and with the process.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use crate::scheduling::model::{GangKey, Map, Phase, Time, Uid};

/// Entries kept for one gang.
const MOST: usize = 20;

#[derive(Clone)]
pub struct Entry {
    pub at: Time,
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
    /// How often the gang has gone back and forth between this and the entry before, beyond what is listed.
    pub flaps: usize,
}

impl Entry {
    fn is_like(&self, other: &Self) -> bool {
        (self.phase, self.reason) == (other.phase, other.reason)
    }
}

#[derive(Default)]
struct GangHistory {
    group: Option<Uid>,
    entries: VecDeque<Entry>,
}

#[derive(Default)]
pub struct Journal(Mutex<Map<GangKey, GangHistory>>);

impl Journal {
    fn histories(&self) -> MutexGuard<'_, Map<GangKey, GangHistory>> {
        self.0.lock().expect("a panic ends the process")
    }

    /// `group` is the UID of the gang's PodGroup. An entry with the phase and reason of the last one is dropped.
    pub fn add(&self, key: &GangKey, group: Option<Uid>, mut entry: Entry) {
        let mut histories = self.histories();
        let history = histories.entry(key.clone()).or_default();
        // A PodGroup that is made again under the same name inherits nothing.
        if history.group.is_some() && history.group != group {
            history.entries.clear();
        }
        history.group = group;
        match history.entries.make_contiguous() {
            [last, ..] if last.is_like(&entry) => return,
            // Each run stays listed.
            [last, same, first, ..]
                if same.is_like(&entry)
                    && last.is_like(first)
                    && ![last.reason, same.reason].contains(&"QuorumBound") =>
            {
                entry.flaps = same.flaps + 1;
                history.entries.drain(..2);
            }
            _ => history.entries.truncate(MOST - 1),
        }
        history.entries.push_front(entry);
    }

    pub fn forget(&self, key: &GangKey) {
        let mut histories = self.histories();
        histories.remove(key);
        let spare = 4 * histories.len();
        histories.shrink_to(spare);
    }

    /// Newest first.
    pub fn of(&self, key: &GangKey) -> Vec<Entry> {
        self.histories().get(key).map(|history| history.entries.clone().into()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_holds_only_the_latest_changes_and_goes_with_its_group() {
        let (journal, key) = (Journal::default(), GangKey { namespace: "a".into(), name: "b".into(), api: "c" });
        let add = |group: &str, reason, number: usize| {
            let entry =
                Entry { at: Time::default(), phase: Phase::Pending, reason, message: number.to_string(), flaps: 0 };
            journal.add(&key, Some(group.into()), entry);
        };
        for number in 0..1000 {
            add("first", ["Queued", "Starting", "BindRefused"][number / 2 % 3], number);
        }
        let kept: Vec<String> = journal.of(&key).into_iter().map(|entry| entry.message).collect();
        assert_eq!((kept.len(), &*kept[0], &*kept[1]), (MOST, "998", "996"));
        add("second", "Starting", 0);
        assert_eq!(journal.of(&key).len(), 1);
        (1..=100).for_each(|number| add("second", ["Queued", "QuotaExceeded"][number % 2], number));
        let kept: Vec<_> = journal.of(&key).into_iter().map(|entry| (entry.reason, entry.flaps)).collect();
        assert_eq!(kept, [("Queued", 49), ("QuotaExceeded", 0), ("Starting", 0)]);
        journal.forget(&key);
        assert_eq!(journal.histories().capacity(), 0);
    }
}
