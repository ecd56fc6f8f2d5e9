//! The gangs that run in room or quota which is reserved for another.
//!
//! One that was let in on its declared time has promised to leave, and is evicted if it does not. One that was let in on
//! a guess is never evicted. It counts as ending now, so it never moves the time for which others are let in.

use std::collections::BTreeSet;

use crate::scheduling::backlog::{Age, Rank};
use crate::scheduling::model::{GangKey, Map, Time};
use crate::scheduling::state::ClusterState;

#[derive(Default)]
pub struct Loans {
    /// Running gangs that have promised to leave.
    backfilled: BTreeSet<GangKey>,
    /// By the gang that the room is reserved for.
    guessed: Map<GangKey, Guessed>,
}

#[derive(Default)]
struct Guessed {
    gangs: BTreeSet<GangKey>,
    has_lent_again: bool,
}

impl Loans {
    pub fn track_backfill(&mut self, state: &ClusterState, key: &GangKey) {
        let gang = state.gang(key);
        if gang.run.history.backfilled && gang.bound() > 0 {
            self.backfilled.insert(key.clone());
        } else {
            self.backfilled.remove(key);
        }
    }

    pub fn lend_on_a_guess(&mut self, state: &ClusterState, holder: &GangKey, borrower: &GangKey) {
        let gangs = &mut self.guessed.entry(holder.clone()).or_default().gangs;
        gangs.retain(|key| state.find_gang(key).is_some_and(|gang| gang.bound() > 0 || gang.attempt().is_some()));
        gangs.insert(borrower.clone());
    }

    /// For a holder whose reserved time has come, and that is kept waiting by guesses alone. The room that stands idle
    /// meanwhile is lent once more, until their expected end. Returns false once that has been done.
    pub fn lend_again(&mut self, holder: &GangKey) -> bool {
        let is_due = |it: &&mut Guessed| !it.has_lent_again && !it.gangs.is_empty();
        let Some(guessed) = self.guessed.get_mut(holder).filter(is_due) else { return false };
        guessed.gangs.clear();
        guessed.has_lent_again = true;
        true
    }

    pub fn forget_holder(&mut self, key: &GangKey) {
        self.guessed.remove(key);
    }

    /// The gangs that count as ending now, for this holder's reservation.
    pub fn due<'a>(&'a self, state: &'a ClusterState, holder: &'a Rank) -> impl Iterator<Item = &'a GangKey> {
        let guessed = self.guessed.get(&holder.key).into_iter().flat_map(|it| &it.gangs);
        guessed.filter(|key| state.find_gang(key).is_some()).chain(self.overrunners(state, holder))
    }

    /// The backfilled gangs whose time is up, and that must leave when they are in this one's way.
    pub fn overrunners<'a>(&'a self, state: &'a ClusterState, rank: &'a Rank) -> impl Iterator<Item = &'a GangKey> {
        self.backfilled.iter().filter(move |key| {
            let gang = state.gang(key);
            let (started, priority, waiting_since) = match (gang.admitted(), &gang.group) {
                (Some(admitted), _) => (admitted.started, admitted.priority, admitted.waiting_since),
                (None, Some(group)) => {
                    let started = Time::from_timestamp_millis(gang.run.history.committed).unwrap_or_default();
                    (started, state.priority_of(gang), group.created)
                }
                (None, None) => return false,
            };
            let is_out_of_time = gang.effective.max_runtime.is_none_or(|length| length <= state.now() - started);
            // Where work counts before age, an older gang can be backfilled behind a younger one.
            let is_older =
                gang.effective.queue == rank.queue && rank.work == 0 && Age::of(gang, waiting_since) <= rank.age;
            let ranks_lower = priority < rank.priority.0 || priority == rank.priority.0 && !is_older;
            !gang.is_committing() && is_out_of_time && ranks_lower
        })
    }
}
