//! When waiting gangs are planned again, so that their reasons and positions follow the facts.

use chrono::TimeDelta;

use crate::scheduling::backlog::Rank;
use crate::scheduling::model::Time;
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::settings::RefreshScope;
use crate::scheduling::state::ClusterState;

/// How stale a waiting gang's numbers and position may be.
const PERIOD: TimeDelta = TimeDelta::seconds(1);

pub struct Refresh {
    scope: RefreshScope,
    /// The last gang of a refresh that was cut short.
    cursor: Option<Rank>,
    /// Something has changed since that refresh began, so another must follow it.
    is_overtaken: bool,
    /// When positions were last given out.
    numbered: Time,
}

impl Refresh {
    pub fn new(scope: RefreshScope) -> Self {
        Self { scope, cursor: None, is_overtaken: false, numbered: Time::default() }
    }

    pub fn is_enabled(&self) -> bool {
        self.scope != RefreshScope::None
    }

    pub fn is_for_all(&self) -> bool {
        self.scope == RefreshScope::All
    }

    pub fn schedule(&mut self, out: &mut Outbox, now: Time) {
        if self.is_enabled() {
            self.is_overtaken = self.cursor.is_some();
            out.ensure_timer(Timer::Refresh, now + PERIOD);
        }
    }

    /// Returns the gang to go on after.
    pub fn begin(&mut self) -> Option<Rank> {
        self.cursor.take()
    }

    /// Positions take a pass over every waiting gang, so a refresh of many steps gives them out only once a period.
    pub fn take_numbering(&mut self, now: Time) -> bool {
        let is_due = self.is_for_all() && (self.cursor.is_none() || now >= self.numbered + PERIOD);
        if is_due {
            self.numbered = now;
        }
        is_due
    }

    /// Returns whether another whole refresh must follow.
    pub fn end(&mut self, out: &mut Outbox, now: Time, paused_at: Option<Rank>) -> bool {
        self.cursor = paused_at;
        if self.cursor.is_some() {
            out.set_timer(Timer::Refresh, now + PERIOD / 10);
            return false;
        }
        std::mem::take(&mut self.is_overtaken)
    }
}

/// Positions beyond the first ten move only by a quarter or more, so a moving queue does not rewrite every status.
pub fn number(state: &mut ClusterState, out: &mut Outbox, turns: &[Rank]) {
    for (rank, position) in turns.iter().zip(1u32..) {
        let slack = if position > 10 { position / 4 } else { 0 };
        let wait = state.wait_mut(&rank.key);
        if wait.position.is_none_or(|old| old.abs_diff(position) > slack) {
            wait.position = Some(position);
            out.mark_changed(&rank.key);
        }
    }
}
