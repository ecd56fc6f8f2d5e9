//! The journal's content, divided into parts that each fit one ConfigMap. A small cluster has one.

use std::collections::{BTreeMap, BTreeSet};

use super::form;
use crate::scheduling::model::{InheritedRuns, RunId, RunRecord, Time};

/// The chart's role names each.
pub const MOST_SHARDS: usize = 16;

/// A shard takes new entries up to the first size. They never move, and may grow until it has the second.
const FULL: usize = 512 << 10;
const LARGEST: usize = 900 << 10;

/// The key, in the first shard, of [`InheritedRuns::through`].
const THROUGH: &str = "through";

pub type Data = BTreeMap<String, String>;

#[derive(Default)]
pub struct Shards {
    all: Vec<Shard>,
    through: Option<Time>,
    stored_through: Option<Time>,
}

#[derive(Default)]
struct Shard {
    entries: Data,
    bytes: usize,
    is_dirty: bool,
    /// The keys that the API server has.
    stored: BTreeSet<String>,
}

impl Shards {
    /// Takes what is stored, in order. An entry that cannot be read is dropped.
    pub fn load(&mut self, stored: Vec<Data>) -> InheritedRuns {
        let mut runs = Vec::new();
        for mut entries in stored {
            self.through = self.through.or(entries.remove(THROUGH).and_then(|time| time.parse().ok()));
            entries.retain(|key, text| {
                let run = form::from_entry(text).filter(|run| key_of(&run.id) == *key);
                run.map(|run| runs.push(run)).is_some()
            });
            let bytes = entries.iter().map(|(key, text)| key.len() + text.len()).sum();
            self.all.push(Shard { stored: entries.keys().cloned().collect(), entries, bytes, is_dirty: false });
        }
        self.stored_through = self.through;
        InheritedRuns { runs, through: self.through, watched_until: None }
    }

    /// Where there is no room, the run stays as it was, or is left out.
    pub fn put(&mut self, run: &RunRecord) {
        let (key, text) = (key_of(&run.id), form::to_entry(run));
        let size = key.len() + text.len();
        let known = self.all.iter().position(|shard| shard.entries.contains_key(&key));
        let index = known.or_else(|| self.all.iter().position(|shard| shard.bytes + size <= FULL));
        if index.is_none() && self.all.len() < MOST_SHARDS && size <= FULL {
            self.all.push(Shard::default());
        } else if index.is_none() {
            return;
        }
        let index = index.unwrap_or(self.all.len() - 1);
        let shard = &mut self.all[index];
        let old = shard.entries.get(&key);
        let bytes = shard.bytes + size - old.map_or(0, |old| key.len() + old.len());
        if bytes <= LARGEST && old != Some(&text) {
            shard.entries.insert(key, text);
            (shard.bytes, shard.is_dirty) = (bytes, true);
        }
    }

    pub fn remove(&mut self, id: &RunId) {
        let key = key_of(id);
        for shard in &mut self.all {
            if let Some(text) = shard.entries.remove(&key) {
                (shard.bytes, shard.is_dirty) = (shard.bytes - key.len() - text.len(), true);
            }
        }
    }

    pub fn advance(&mut self, through: Time) {
        if self.through.replace(through) != Some(through) {
            self.all.resize_with(self.all.len().max(1), Shard::default);
            self.all[0].is_dirty = true;
        }
    }

    pub fn is_dirty(&self) -> bool {
        self.all.iter().any(|shard| shard.is_dirty)
    }

    /// What to write, in order. The first shard comes last, since its `through` vouches for the others.
    pub fn take_dirty(&mut self) -> Vec<(usize, Data)> {
        let mut dirty = Vec::new();
        for index in (1..self.all.len()).chain(0..self.all.len().min(1)) {
            if std::mem::take(&mut self.all[index].is_dirty) {
                let through = self.through.filter(|_| index == 0).map(|time| (THROUGH.to_owned(), time.to_rfc3339()));
                dirty.push((index, self.all[index].entries.clone().into_iter().chain(through).collect()));
            }
        }
        dirty
    }

    pub fn note_stored(&mut self, index: usize, mut data: Data) {
        self.stored_through = data.remove(THROUGH).and_then(|time| time.parse().ok()).or(self.stored_through);
        self.all[index].stored = data.into_keys().collect();
    }

    pub fn note_unstored(&mut self, index: usize) {
        self.all[index].is_dirty = true;
    }

    /// Whether this or a later leader may write the GangRun again, so that it has to be there to cause a conflict.
    pub fn may_repeat(&self, namespace: &str, name: &str, started: Time) -> bool {
        let key = key(namespace, name);
        self.stored_through.is_some_and(|through| through <= started)
            || self.all.iter().any(|shard| shard.entries.contains_key(&key) || shard.stored.contains(&key))
    }
}

fn key(namespace: &str, name: &str) -> String {
    format!("{namespace}.{name}")
}

fn key_of(id: &RunId) -> String {
    key(&id.gang.namespace, &form::name(id))
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;
    use crate::records::form::tests::run;

    #[test]
    fn many_runs_spread_over_shards_that_fit_and_are_all_read_back() {
        let (mut shards, through) = (Shards::default(), run("a").id.started);
        (0..2000).for_each(|index| shards.put(&run(&format!("g{index}"))));
        shards.advance(through);
        let mut dirty = shards.take_dirty();
        assert_eq!(dirty.iter().map(|(index, _)| *index).collect::<Vec<_>>(), [1, 2, 0]);
        assert!(dirty.iter().all(|(_, data)| serde_json::to_string(data).unwrap().len() < 1 << 20));
        shards.put(&run("g7"));
        assert!(!shards.is_dirty(), "nothing has changed");

        dirty.rotate_right(1);
        dirty[1].1.insert("damaged".into(), "{".into());
        let inherited = Shards::default().load(dirty.into_iter().map(|(_, data)| data).collect());
        assert_eq!((inherited.runs.len(), inherited.through), (2000, Some(through)));
    }

    #[test]
    fn a_record_may_repeat_until_the_stored_journal_is_past_it() {
        let (mut shards, run) = (Shards::default(), run("train"));
        let may_repeat = |shards: &Shards| shards.may_repeat("team", &form::name(&run.id), run.id.started);
        let store = |shards: &mut Shards| shards.take_dirty().into_iter().for_each(|it| shards.note_stored(it.0, it.1));
        shards.advance(run.id.started);
        store(&mut shards);
        assert!(may_repeat(&shards), "its pods would give it");
        shards.put(&run);
        shards.advance(run.id.started + TimeDelta::milliseconds(1));
        store(&mut shards);
        shards.remove(&run.id);
        assert!(may_repeat(&shards), "the stored journal has it");
        store(&mut shards);
        assert!(!may_repeat(&shards));
    }
}
