//! Looking ahead from the ledger: where a blocked gang will fit, whom it would have to evict, and when gangs start.

mod forecast;
mod prospect;
mod supposition;
mod victims;

pub use forecast::{Estimate, Forecast, Waiting};
pub use prospect::{Interest, Prospect, foresee};
pub use victims::{Claimant, Kind, Unit, choose_victims};

use chrono::TimeDelta;

/// How long after its declared end, or its grace period, work is still expected to end at any moment.
pub const OVERDUE: TimeDelta = TimeDelta::minutes(5);
