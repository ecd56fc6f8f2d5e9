//! What a run adds to the totals of each day. The server's folding and `muster usage` both count this way.

use std::collections::BTreeMap;

use chrono::{DateTime, NaiveDate, NaiveTime, TimeDelta, Utc};

use super::daily_usage::UsageTotal;
use super::gang_run::{EVICTED, GangRunSpec};
use super::limits::{self, RESOURCES};
use super::quantity::Quantity;

/// Only so many days of a run count, back from its end. No total is kept for longer.
pub const MOST_DAYS: i64 = 400;

/// The run's share of each UTC day that it spans, in order. There is always one, and the last is the day of its end.
///
/// The run and its wait count on the day of its start, and its eviction on the day of its end. An end before the start
/// makes a run of no length, and an amount that cannot be read is left out.
pub fn by_day(run: &GangRunSpec) -> Vec<(NaiveDate, UsageTotal)> {
    let (submitted, started) = (limits::time(run.submit_time), limits::time(run.start_time));
    let ended = limits::time(run.end_time).max(started);
    let wait = (started - submitted).as_seconds_f64().max(0.0);
    let is_evicted = run.outcome == EVICTED;
    let amounts = mean_amounts(run, (ended - started).as_seconds_f64() / 3600.0);
    let first = started.max(ended - TimeDelta::days(MOST_DAYS - 1)).date_naive();
    let share = |day: NaiveDate| {
        let held = ended.min(midnight(day) + TimeDelta::days(1)) - started.max(midnight(day));
        let hours = held.as_seconds_f64() / 3600.0;
        let used = amounts.iter().filter(|_| hours > 0.0).map(|(name, amount)| (name.clone(), amount * hours));
        let resource_hours: BTreeMap<String, f64> = used.collect();
        let starts = day == started.date_naive();
        let wait = if starts { wait } else { 0.0 };
        UsageTotal {
            queue: run.queue.clone(),
            user: run.user.clone(),
            runs: starts.into(),
            wait_seconds: wait,
            longest_wait_seconds: wait,
            evictions: (is_evicted && day == ended.date_naive()).into(),
            lost_resource_hours: if is_evicted { resource_hours.clone() } else { BTreeMap::new() },
            resource_hours,
        }
    };
    first.iter_days().take_while(|day| *day <= ended.date_naive()).map(|day| (day, share(day))).collect()
}

/// When the day begins.
pub fn midnight(day: NaiveDate) -> DateTime<Utc> {
    day.and_time(NaiveTime::MIN).and_utc()
}

/// What a run of this length held on average, in CPUs, bytes or devices.
fn mean_amounts(run: &GangRunSpec, hours: f64) -> Vec<(String, f64)> {
    if !run.resource_hours.is_empty() {
        let means = run.resource_hours.iter().take(RESOURCES.most).map(|(name, used)| (name.clone(), used / hours));
        return means.filter(|(_, mean)| mean.is_finite() && *mean > 0.0).collect();
    }
    let read = run.resources.iter().take(RESOURCES.most).filter_map(|(name, amount)| {
        let millis = amount.parse::<Quantity>().ok()?.millis();
        (millis > 0).then(|| (name.clone(), millis as f64 / 1000.0))
    });
    read.collect()
}

impl UsageTotal {
    /// Adds the other's figures. The queue and the user stay as they are.
    pub fn add(&mut self, other: &UsageTotal) {
        // JSON has no infinity.
        let sum = |one: f64, other: f64| (one + other).clamp(f64::MIN, f64::MAX);
        self.runs = self.runs.saturating_add(other.runs);
        self.evictions = self.evictions.saturating_add(other.evictions);
        self.wait_seconds = sum(self.wait_seconds, other.wait_seconds);
        self.longest_wait_seconds = self.longest_wait_seconds.max(other.longest_wait_seconds);
        for (own, more) in [
            (&mut self.resource_hours, &other.resource_hours),
            (&mut self.lost_resource_hours, &other.lost_resource_hours),
        ] {
            for (name, hours) in more {
                let total = own.entry(name.clone()).or_default();
                *total = sum(*total, *hours);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(submitted: &str, started: &str, ended: &str, outcome: &str) -> GangRunSpec {
        let spec = json!({
            "podGroup": "train", "queue": "vision", "user": "ada", "minMember": 2, "members": 2, "nodes": [],
            "resources": {"cpu": "500m", "nvidia.com/gpu": "8", "odd": "many"}, "memberResources": {},
            "submitTime": submitted, "startTime": started, "endTime": ended, "outcome": outcome,
        });
        serde_json::from_value(spec).unwrap()
    }

    #[test]
    fn a_run_is_split_over_its_days_and_adds_up_again() {
        let days = by_day(&run("2026-01-30T21:00:00Z", "2026-01-30T22:00:00Z", "2026-02-01T03:00:00Z", EVICTED));
        let figures = |(day, it): &(NaiveDate, UsageTotal)| {
            format!("{day} {} {} {} {}", it.runs, it.wait_seconds, it.evictions, it.resource_hours["nvidia.com/gpu"])
        };
        assert_eq!(
            days.iter().map(figures).collect::<Vec<_>>(),
            ["2026-01-30 1 3600 0 16", "2026-01-31 0 0 0 192", "2026-02-01 0 0 1 24"]
        );
        let mut total = UsageTotal::default();
        days.iter().for_each(|(_, day)| total.add(day));
        assert_eq!((total.runs, total.evictions, total.longest_wait_seconds), (1, 1, 3600.0));
        let hours = BTreeMap::from([("cpu".to_owned(), 14.5), ("nvidia.com/gpu".to_owned(), 232.0)]);
        assert_eq!([&total.resource_hours, &total.lost_resource_hours], [&hours; 2]);
    }

    #[test]
    fn a_run_whose_size_changed_counts_by_its_hours() {
        let mut run = run("2026-01-30T22:00:00Z", "2026-01-30T22:00:00Z", "2026-01-31T08:00:00Z", "Succeeded");
        run.resource_hours = BTreeMap::from([("nvidia.com/gpu".to_owned(), 20.0)]);
        let hours: Vec<f64> = by_day(&run).iter().map(|(_, day)| day.resource_hours["nvidia.com/gpu"]).collect();
        assert_eq!(hours, [4.0, 16.0]);
    }

    #[test]
    fn any_times_give_a_bounded_answer() {
        let (early, late) = ("0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z");
        assert_eq!(by_day(&run(early, early, late, "Failed")).len(), MOST_DAYS as usize);
        let backwards = by_day(&run(late, "2026-01-30T22:00:00Z", early, "Failed"));
        let nothing = UsageTotal { queue: "vision".into(), user: Some("ada".into()), runs: 1, ..UsageTotal::default() };
        assert_eq!(backwards, [(NaiveDate::from_ymd_opt(2026, 1, 30).unwrap(), nothing)]);
    }
}
