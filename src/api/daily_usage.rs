//! The DailyUsage resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use chrono::{Datelike, Days, Months, NaiveDate};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The label with a DailyUsage's month, as 2026-01. An object that an earlier release wrote may lack it.
pub const MONTH_LABEL: &str = "muster.dev/month";

/// Stands for the users, or the queues, that a DailyUsage has no room to name.
pub const OTHERS: &str = "(others)";

/// One namespace's totals for one day.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "muster.dev",
    version = "v1alpha1",
    kind = "DailyUsage",
    plural = "dailyusages",
    namespaced,
    derive = "PartialEq",
    doc = "What a namespace's gangs used on one day, from the GangRuns that are no longer kept. Muster writes it.",
    printcolumn = r#"{"name":"Date","type":"string","jsonPath":".spec.date"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DailyUsageSpec {
    /// The day in UTC, as 2026-01-31. Or a month, as 2026-01: that includes all its days, so a reader must skip the
    /// DailyUsages that are left of those.
    pub date: String,
    #[serde(default)]
    pub totals: Vec<UsageTotal>,
    /// GangRuns that are counted here and may still exist. A reader must not count their part of this day again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub folded: Vec<String>,
}

/// The totals of one user in one queue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UsageTotal {
    pub queue: String,
    /// Absent if the user is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The runs that started on this day, their waits in all, and the longest of those.
    #[serde(default)]
    pub runs: i64,
    #[serde(default)]
    pub wait_seconds: f64,
    #[serde(default)]
    pub longest_wait_seconds: f64,
    /// The runs that were evicted on this day.
    #[serde(default)]
    pub evictions: i64,
    /// By resource: what was requested, in CPUs, bytes or devices, times the hours of this day for which it was held.
    #[serde(default)]
    pub resource_hours: BTreeMap<String, f64>,
    /// The part of that which belongs to runs that were evicted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub lost_resource_hours: BTreeMap<String, f64>,
}

/// What a DailyUsage covers. Its spelling is the object's name and its `date`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Span {
    Day(NaiveDate),
    /// By its first day.
    Month(NaiveDate),
}

impl Span {
    pub fn month(self) -> Self {
        let (Self::Day(day) | Self::Month(day)) = self;
        Self::Month(day - Days::new(day.day0().into()))
    }

    pub fn days(self) -> Range<NaiveDate> {
        match self {
            Self::Day(day) => day..day + Days::new(1),
            Self::Month(first) => first..first + Months::new(1),
        }
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let day = |text: &str| text.parse::<NaiveDate>().ok().filter(|it| (1970..9000).contains(&it.year()));
        let span = day(text).map(Self::Day).or_else(|| day(&format!("{text}-01")).map(Self::Month));
        span.filter(|it| it.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not a day such as 2026-01-31, or a month such as 2026-01"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(day) => write!(f, "{day}"),
            Self::Month(first) => write!(f, "{:04}-{:02}", first.year(), first.month()),
        }
    }
}
