//! The journal and the records of runs, kept as `muster serve` keeps them, but slowly, so that crashes fall in between.
//!
//! Each run is recorded exactly once. A record is only written again while retention would still keep the first, and
//! the only run that may have none is one whose pods were gone before any process had written it down.

use std::collections::{BTreeMap, BTreeSet};

use super::{TENANT, World};
use crate::api::gang_run::EVICTED;
use crate::scheduling::Event;
use crate::scheduling::model::{InheritedRuns, PodInfo, RunId, RunRecord, Time};
use crate::scheduling::tests::build::seconds;

#[derive(Default)]
pub struct Books {
    /// What the cluster holds.
    journal: BTreeMap<RunId, RunRecord>,
    through: Option<Time>,
    watched_until: Option<Time>,
    pub records: BTreeMap<RunId, RunRecord>,
    /// What the process does at its next turn: records to write, and entries to take out of the journal.
    closed: Vec<RunRecord>,
    written: Vec<RunId>,
    next_turn: Option<Time>,
    /// The runs that Bindings have begun, with how many members each.
    begun: BTreeMap<RunId, usize>,
    /// Those that the watch has shown the core since its last turn, and those that it had shown before some turn.
    shown: BTreeSet<RunId>,
    owed: BTreeSet<RunId>,
}

fn run_of(pod: &PodInfo) -> Option<RunId> {
    pod.admitted().filter(|_| pod.node.is_some()).map(|admitted| RunId::of(pod, admitted))
}

/// A tenant forges marks.
fn is_honest(id: &RunId) -> bool {
    !id.gang.name.starts_with(TENANT)
}

impl Books {
    pub(super) fn note_binding(&mut self, pod: &PodInfo) {
        let Some(id) = run_of(pod).filter(is_honest) else { return };
        let is_closed = self.records.contains_key(&id) || self.closed.iter().any(|run| run.id == id);
        assert!(!is_closed, "{} joins a run that is over", pod.id);
        *self.begun.entry(id).or_default() += 1;
    }

    pub(super) fn note_event(&mut self, event: &Event, is_heard: bool) {
        if let (Event::Pod(pod), true) = (event, is_heard) {
            self.shown.extend(run_of(pod).filter(|id| self.begun.contains_key(id)));
        }
    }

    pub(super) fn note_step(&mut self, now: Time) {
        self.next_turn.get_or_insert(now + seconds(1));
    }

    pub(super) fn note_crash(&mut self, now: Time) {
        (self.watched_until, self.next_turn) = (Some(now), None);
        self.closed.clear();
        self.written.clear();
        self.shown.clear();
    }
}

impl World {
    pub(super) fn open_books(&mut self) {
        let books = &mut self.runs;
        let runs = books.journal.values().cloned().collect();
        let inherited = InheritedRuns { runs, through: books.through, watched_until: books.watched_until };
        books.through.get_or_insert(self.now);
        self.replica.core.as_mut().expect("Muster has started").follow_runs(inherited, self.now);
    }

    /// Takes the turns that are due by then. They draw no random number, so they change no seed's story.
    pub(super) fn keep_books(&mut self, until: Time) {
        while let Some(now) = self.runs.next_turn.take_if(|turn| *turn <= until) {
            let Some(news) = self.replica.core.as_mut().and_then(|core| core.take_run_news(now)) else { return };
            for id in std::mem::take(&mut self.runs.written) {
                self.runs.journal.remove(&id);
            }
            std::mem::take(&mut self.runs.closed).into_iter().for_each(|run| self.write_record(run));
            let books = &mut self.runs;
            for run in news.open.iter().chain(&news.closed) {
                let may_repeat = books.journal.contains_key(&run.id) || books.through <= Some(run.id.started);
                let is_new = !books.records.contains_key(&run.id);
                assert!(is_new || may_repeat || !is_honest(&run.id), "{:?} may be recorded twice", run.id);
                books.journal.insert(run.id.clone(), run.clone());
            }
            books.owed.append(&mut books.shown);
            let is_busy = books.through != Some(news.through) || books.journal.values().any(|run| run.ended.is_some());
            (books.through, books.closed) = (Some(news.through), news.closed);
            books.next_turn = is_busy.then_some(now + seconds(1));
        }
    }

    fn write_record(&mut self, run: RunRecord) {
        self.trace(|| format!("  record {run:?}"));
        let id = run.id.clone();
        let (Some(ended), Some(fate)) = (run.ended, &run.fate) else { panic!("{id:?} is recorded with no end") };
        assert!(run.submitted <= id.started && id.started <= ended, "{run:?} goes back in time");
        if let Some(bound) = self.runs.begun.get(&id) {
            let is_member = |pod: &PodInfo| pod.is_live() && run_of(pod).as_ref() == Some(&id);
            assert!(!self.store.pods.values().any(|pod| is_member(pod)), "{id:?} is recorded while it runs");
            assert!((1..=*bound).contains(&run.members), "{run:?} had {bound} members bound");
            assert_eq!(fate.outcome == EVICTED, fate.evicted_by.is_some(), "{run:?}");
        }
        self.runs.written.push(id.clone());
        self.runs.records.entry(id).or_insert(run);
    }

    /// For a cluster with no pods left.
    pub(super) fn assert_every_run_is_recorded(&self) {
        let Books { journal, records, owed, .. } = &self.runs;
        let lost: Vec<_> = owed.iter().filter(|id| !records.contains_key(id)).collect();
        assert!(lost.is_empty(), "these runs have no record: {lost:?}");
        assert_eq!((journal.len(), self.core().runs().count()), (0, 0), "runs are still remembered");
    }
}
