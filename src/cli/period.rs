//! Periods as users write them: a length back from now, a date, or a time.

use std::ops::Range;
use std::str::FromStr;

use anyhow::ensure;
use chrono::{DateTime, NaiveDate, SecondsFormat, TimeDelta};

use crate::api::duration::{self, DurationError};
use crate::api::limits::{self, LAST_TIME};
use crate::api::usage::midnight;
use crate::scheduling::model::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Ago(TimeDelta),
    At(Time),
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return Ok(Self::At(time.to_utc()));
        }
        // chrono would take 1-2-26 for a day in the year 1.
        if let Some(date) = text.parse::<NaiveDate>().ok().filter(|_| text.find('-') == Some(4)) {
            return Ok(Self::At(midnight(date)));
        }
        duration::parse_delta(text).map(Self::Ago).map_err(|error| match error {
            DurationError::Malformed(_) => {
                format!("{text:?} is not a duration, a date or a time, such as 30d, 2026-01-31 or 2026-01-31T08:00:00Z")
            }
            other => other.to_string(),
        })
    }
}

/// An end that is absent is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::Args)]
pub struct Period {
    /// When the period begins: 7d, 2026-01-31 or 2026-01-31T08:00:00Z
    #[arg(long, value_name = "WHEN")]
    pub since: Option<Moment>,
    /// When it ends. A date is its first instant, in UTC [default: now]
    #[arg(long, value_name = "WHEN")]
    pub until: Option<Moment>,
}

/// `all`, `SINCE` or `SINCE..UNTIL`.
impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (since, until) = if text == "all" { ("", "") } else { text.split_once("..").unwrap_or((text, "")) };
        let moment = |text: &str| (!text.is_empty()).then(|| text.parse()).transpose();
        Ok(Self { since: moment(since)?, until: moment(until)? })
    }
}

impl Period {
    /// Gives it this length, unless it has a beginning.
    pub fn or_lasting(self, length: TimeDelta) -> Self {
        let since = self.since.unwrap_or(match self.until {
            None => Moment::Ago(length),
            Some(Moment::Ago(end)) => Moment::Ago(end + length),
            Some(Moment::At(end)) => Moment::At(end - length),
        });
        Self { since: Some(since), ..self }
    }

    pub fn at(self, now: Time) -> anyhow::Result<Range<Time>> {
        let time = |moment| match moment {
            Moment::Ago(length) => limits::time(now - length),
            Moment::At(time) => limits::time(time),
        };
        let (since, until) = (self.since.map_or(Time::UNIX_EPOCH, time), self.until.map_or(LAST_TIME, time));
        ensure!(since < until, "the period is empty: it begins at {} and ends at {}", stamp(since), stamp(until));
        Ok(since..until)
    }
}

/// To the second, in UTC.
pub fn stamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        let period = text.parse::<Period>()?.at("2026-03-01T12:00:00Z".parse().unwrap());
        period.map(|it| format!("{} {}", stamp(it.start), stamp(it.end))).map_err(|error| error.to_string())
    }

    #[test]
    fn a_period_takes_durations_dates_and_times() {
        for (text, expected) in [
            ("1.5d", "2026-02-28T00:00:00Z 9000-01-01T00:00:00Z"),
            ("2026-02-01..12h", "2026-02-01T00:00:00Z 2026-03-01T00:00:00Z"),
            ("..2026-02-01T08:00:00+02:00", "1970-01-01T00:00:00Z 2026-02-01T06:00:00Z"),
            ("all", "1970-01-01T00:00:00Z 9000-01-01T00:00:00Z"),
            ("100000d", "1970-01-01T00:00:00Z 9000-01-01T00:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_bad_period_is_refused_with_the_cause() {
        for (text, words) in [
            ("30", "is not a duration, a date or a time"),
            ("2026-02-30", "is not a duration, a date or a time"),
            ("1-2-26", "is not a duration, a date or a time"),
            ("-3d", "is not above zero"),
            ("1d..2d", "the period is empty"),
        ] {
            let fault = read(text).unwrap_err();
            assert!(fault.contains(words), "{text}: {fault}");
        }
    }
}
