//! How much one step of the core may decide before it lets go of the lock.

use chrono::TimeDelta;

use crate::scheduling::ledger::Ledger;
use crate::scheduling::outbox::{Outbox, Timer};
use crate::scheduling::state::ClusterState;

/// After this much work a step begins no other decision. The one under way has a budget of its own.
const WORK: usize = 250_000;

/// The least that a try costs, and so more tries than any step makes.
pub const TRY_WORK: usize = 100;
pub const MOST_TRIES: usize = 2 * WORK / TRY_WORK;

/// Lets the calls that wait for the lock go first.
const PAUSE: TimeDelta = TimeDelta::milliseconds(1);

#[derive(Clone, Copy, Default)]
pub struct Step {
    /// The reading of the ledger's meter when it began.
    start: usize,
}

impl Step {
    pub fn begin(ledger: &Ledger) -> Self {
        Self { start: ledger.meter().total() }
    }

    pub fn is_spent(self, ledger: &Ledger) -> bool {
        ledger.meter().total() - self.start >= WORK
    }

    /// If the step is spent, leaves what `timer` stands for to the next one and returns true.
    pub fn puts_off(self, state: &ClusterState, out: &mut Outbox, timer: Timer) -> bool {
        let is_spent = self.is_spent(state.ledger());
        if is_spent {
            out.set_timer(timer, state.now() + PAUSE);
        }
        is_spent
    }
}
