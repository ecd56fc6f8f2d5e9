//! The latest changes of phase and reason of each gang, for its page. They go with the gang, and with the process.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard};

use super::verdict;
use crate::scheduling::GangView;
use crate::scheduling::model::{GangKey, Map, Phase, Time, Uid};

/// Entries kept for one gang.
const MOST: usize = 20;

#[derive(Clone)]
pub struct Entry {
    pub at: Time,
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

#[derive(Default)]
struct Story {
    group: Option<Uid>,
    entries: VecDeque<Entry>,
}

#[derive(Default)]
pub struct Journal(Mutex<Map<GangKey, Story>>);

impl Journal {
    fn stories(&self) -> MutexGuard<'_, Map<GangKey, Story>> {
        self.0.lock().expect("a panic ends the process")
    }

    pub fn note(&self, key: &GangKey, view: &GangView, at: Time) {
        let (_, reason, message) = verdict(view);
        let group = view.group.as_ref().map(|(uid, _)| uid.clone());
        self.add(key, group, Entry { at, phase: view.phase, reason, message });
    }

    fn add(&self, key: &GangKey, group: Option<Uid>, entry: Entry) {
        let mut stories = self.stories();
        let story = stories.entry(key.clone()).or_default();
        // A PodGroup that is made again under the same name inherits nothing.
        if story.group.is_some() && story.group != group {
            story.entries.clear();
        }
        story.group = group;
        if story.entries.front().is_none_or(|last| (last.phase, last.reason) != (entry.phase, entry.reason)) {
            story.entries.truncate(MOST - 1);
            story.entries.push_front(entry);
        }
    }

    pub fn forget(&self, key: &GangKey) {
        let mut stories = self.stories();
        stories.remove(key);
        let spare = 4 * stories.len();
        stories.shrink_to(spare);
    }

    /// Newest first.
    pub fn of(&self, key: &GangKey) -> Vec<Entry> {
        self.stories().get(key).map(|story| story.entries.clone().into()).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_holds_only_the_latest_changes_and_goes_with_its_group() {
        let (journal, key) = (Journal::default(), GangKey { namespace: "a".into(), name: "b".into(), api: "c" });
        let add = |group: &str, reason, number: usize| {
            let entry = Entry { at: Time::default(), phase: Phase::Pending, reason, message: number.to_string() };
            journal.add(&key, Some(group.into()), entry);
        };
        (0..1000).for_each(|number| add("first", ["Queued", "Starting"][number / 2 % 2], number));
        let kept: Vec<String> = journal.of(&key).into_iter().map(|entry| entry.message).collect();
        assert_eq!((kept.len(), &*kept[0], &*kept[1]), (MOST, "998", "996"));
        add("second", "Starting", 0);
        assert_eq!(journal.of(&key).len(), 1);
        journal.forget(&key);
        assert_eq!(journal.stories().capacity(), 0);
    }
}
