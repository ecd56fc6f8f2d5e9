//! A limit on the rate of costly tries that fail.
//!
//! A gang that awaits any change is tried after each one. That is harmless for a few gangs, but hundreds that each read
//! the whole cluster would fill every step. Past a tenth of a core, they take turns.

use chrono::TimeDelta;

use crate::scheduling::model::{GangKey, Map, Time};
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::timers::Timers;

/// A try with less work than this is never throttled.
const COSTLY: usize = 20_000;

/// The time that each unit of work uses up, and how much of it may be used in advance.
const TIME_PER_WORK: TimeDelta = TimeDelta::nanoseconds(500);
const BURST: TimeDelta = TimeDelta::seconds(1);

#[derive(Default)]
pub struct Throttle {
    /// When the tries so far will have been paid for.
    paid_at: Time,
    turns: Timers<GangKey>,
    /// For each gang that waits for its turn, the version of the state that it failed on.
    versions: Map<GangKey, u64>,
}

impl Throttle {
    /// Counts a failed try. Returns whether the gang must wait for a turn before its next.
    pub fn delays(&mut self, out: &mut Outbox, key: &GangKey, work: usize, version: u64, now: Time) -> bool {
        if work < COSTLY {
            return false;
        }
        self.paid_at = self.paid_at.max(now) + TIME_PER_WORK * i32::try_from(work).unwrap_or(i32::MAX);
        if self.paid_at <= now + BURST {
            return false;
        }
        self.turns.set(key.clone(), Some(self.paid_at - BURST));
        self.versions.insert(key.clone(), version);
        out.set_timer(Timer::Throttle, self.turns.next());
        true
    }

    pub fn is_waiting(&self, key: &GangKey) -> bool {
        self.versions.contains_key(key)
    }

    pub fn forget(&mut self, key: &GangKey) {
        if self.versions.remove(key).is_some() {
            self.turns.set(key.clone(), None);
        }
    }

    /// The gangs whose turn has come, each with the version that it failed on.
    pub fn release(&mut self, out: &mut Outbox, now: Time) -> Vec<(GangKey, u64)> {
        let due = std::iter::from_fn(|| self.turns.pop(now));
        let released = due.filter_map(|key| self.versions.remove_entry(&key)).collect();
        out.set_timer(Timer::Throttle, self.turns.next());
        released
    }
}
