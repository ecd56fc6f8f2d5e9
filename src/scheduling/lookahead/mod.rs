//! Looking ahead from the ledger: where a blocked gang will fit, whom it would have to evict, and when gangs start.

mod estimate;
mod forecast;
mod packed_gaps;
mod reservation;
mod timeline;
mod trial_snapshot;
mod victims;

use chrono::TimeDelta;

pub use estimate::Estimate;
pub use forecast::{Forecast, Found, Outlook, Waiting};
pub use packed_gaps::ShapePacking;
pub use reservation::{Blocked, Interest, ReservationPlan};
pub use timeline::{Guess, Timeline};
pub use victims::{Preemptor, QuotaAsk, Unit, VictimKind};

use super::ledger::Ledger;

/// How long after its declared end, or its grace period, work is still expected to end at any moment.
pub const OVERDUE: TimeDelta = TimeDelta::minutes(5);

/// The searches that take allocations out of the ledger. Each puts them all back before it returns.
pub struct Lookahead<'a> {
    ledger: &'a mut Ledger,
}

impl<'a> Lookahead<'a> {
    pub fn new(ledger: &'a mut Ledger) -> Self {
        Self { ledger }
    }
}
