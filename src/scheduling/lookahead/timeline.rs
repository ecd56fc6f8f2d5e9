//! When the work on the nodes is expected to end. Reservations and forecasts both read it.

use super::OVERDUE;
use crate::scheduling::ledger::Ledger;
use crate::scheduling::model::{Time, Uid};

/// The learned end of one gang's members.
pub struct Guess {
    pub likely: Time,
    pub cautious: Time,
    pub pods: Vec<Uid>,
}

/// The guesses. Declared ends are in the ledger.
pub struct Timeline {
    pub now: Time,
    /// By their cautious ends.
    pub guesses: Vec<Guess>,
}

/// How far the ends have been read.
pub struct Cursor<'a> {
    declared: (Time, Uid),
    guesses: &'a [Guess],
    /// Of the first of those.
    pods: usize,
}

impl Timeline {
    pub fn new(now: Time, mut guesses: Vec<Guess>) -> Self {
        guesses.sort_unstable_by(|one, other| (one.cautious, &one.pods).cmp(&(other.cautious, &other.pods)));
        Self { now, guesses }
    }

    pub fn cursor(&self) -> Cursor<'_> {
        Cursor { declared: (self.now - OVERDUE, Uid::default()), guesses: &self.guesses, pods: 0 }
    }
}

impl Cursor<'_> {
    /// The next pod to end, by declared and cautious ends. A pod that has both comes twice.
    pub fn next(&mut self, ledger: &Ledger) -> Option<(Time, Uid)> {
        let declared = ledger.ending_after(&self.declared);
        let Some(guess) = self.guesses.first().filter(|guess| declared.is_none_or(|it| guess.cautious < it.0)) else {
            self.declared = declared?.clone();
            return Some(self.declared.clone());
        };
        let pod = guess.pods[self.pods].clone();
        self.pods = (self.pods + 1) % guess.pods.len();
        if self.pods == 0 {
            self.guesses = &self.guesses[1..];
        }
        Some((guess.cautious, pod))
    }
}
