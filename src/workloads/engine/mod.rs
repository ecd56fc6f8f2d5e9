//! The decisions that all kinds share. Nothing here has a client or a clock.

pub mod losses;
pub mod member;
pub mod objects;
mod priority;
pub mod quota;
pub mod record;
pub mod render;
pub mod step;
mod tally;

#[cfg(test)]
mod loss_tests;
#[cfg(test)]
pub mod sim;
#[cfg(test)]
mod tests;

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

/// `time + wait`. A wait too long to represent never ends.
pub fn after(time: DateTime<Utc>, wait: Duration) -> DateTime<Utc> {
    let sum = TimeDelta::from_std(wait).ok().and_then(|wait| time.checked_add_signed(wait));
    sum.unwrap_or(DateTime::<Utc>::MAX_UTC)
}

/// `first`, doubled `times` times, up to `most`.
pub fn doubled(first: Duration, times: u32, most: Duration) -> Duration {
    first.saturating_mul(1 << times.min(20)).min(most)
}
