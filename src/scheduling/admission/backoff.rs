//! The gangs whose search used up its budget, and when each is tried again.
//!
//! Their retries take turns, with a pause that follows from the work, so any number of them costs about half a percent
//! of a core.

use chrono::TimeDelta;

use crate::scheduling::ledger::{Budget, Ledger};
use crate::scheduling::model::{GangKey, Map, Time};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::state::Need;

/// The pause after a search that was cut short, for each unit of its work.
const PAUSE: TimeDelta = TimeDelta::microseconds(15);

/// The least time between two retries.
const GAP: TimeDelta = TimeDelta::milliseconds(100);

/// After this many searches are cut short, each within [`BURST_GAP`] of the last, first tries get a reduced budget.
const BURST: u32 = 4;
const BURST_GAP: TimeDelta = TimeDelta::seconds(1);

/// Until it has failed this often, a gang that asks for something else is tried at once.
const FREE_CHANGES: u32 = 4;

#[derive(Default)]
pub struct SearchBackoff {
    gangs: Map<GangKey, Entry>,
    /// No retry begins before this.
    not_before: Time,
    /// How many searches were cut short in the latest burst, and when it ends unless another is.
    burst: (u32, Time),
}

#[derive(Default)]
struct Entry {
    failures: u32,
    /// Of the need that failed.
    fingerprint: u64,
    /// Absent once it has been let out for its retry.
    until: Option<Time>,
}

impl SearchBackoff {
    /// A flood of hard gangs must not keep the ones behind it waiting, so each then has the full budget only on retry.
    pub fn budget_for(&self, ledger: &Ledger, key: &GangKey, members: usize, now: Time) -> Budget {
        let (count, ends) = self.burst;
        if count >= BURST && now < ends && !self.gangs.contains_key(key) {
            Budget::reduced(ledger, members)
        } else {
            Budget::full(ledger, members)
        }
    }

    /// Waits 2 s after the first failure, doubling up to 64 s, or longer if `work` calls for it.
    pub fn fail(&mut self, out: &mut Outbox, key: &GangKey, need: &Need, work: usize, now: Time) {
        let pause = PAUSE * i32::try_from(work).unwrap_or(i32::MAX);
        let entry = self.gangs.entry(key.clone()).or_default();
        if entry.failures > 0 {
            self.not_before = self.not_before.max(now + pause);
        }
        entry.until = Some(now + pause.max(TimeDelta::seconds(2 << entry.failures.min(5))));
        entry.failures += 1;
        entry.fingerprint = need.fingerprint();
        let (count, ends) = self.burst;
        self.burst = (if now < ends { count + 1 } else { 1 }, now + BURST_GAP);
        self.schedule(out);
    }

    pub fn is_waiting(&self, key: &GangKey) -> bool {
        self.gangs.get(key).is_some_and(|entry| entry.until.is_some())
    }

    /// Ends the wait of a gang that now asks for something else, which may be easier.
    pub fn follow_need(&mut self, key: &GangKey, need: &Need) {
        if let Some(entry) = self.gangs.get_mut(key)
            && entry.failures < FREE_CHANGES
            && entry.fingerprint != need.fingerprint()
        {
            entry.until = None;
        }
    }

    pub fn forget(&mut self, key: &GangKey) {
        self.gangs.remove(key);
    }

    /// Lets out one gang whose time has come. The one that has failed least goes first, since it is likeliest to fit.
    pub fn next_retry(&mut self, out: &mut Outbox, now: Time) -> Option<GangKey> {
        let is_due = |entry: &Entry| entry.until.is_some_and(|until| until.max(self.not_before) <= now);
        let due = self.gangs.iter_mut().filter(|(_, entry)| is_due(entry));
        let next = due.min_by_key(|(key, entry)| (entry.failures, entry.until, *key)).map(|(key, entry)| {
            entry.until = None;
            key.clone()
        });
        if next.is_some() {
            self.not_before = now + GAP;
        }
        self.schedule(out);
        next
    }

    fn schedule(&self, out: &mut Outbox) {
        let first = self.gangs.values().filter_map(|entry| entry.until).min();
        out.set_timer(Timer::SearchRetry, first.map(|first| first.max(self.not_before)));
    }
}
