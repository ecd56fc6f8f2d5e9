//! The DailyUsage resource. Doc comments here are the descriptions that `kubectl explain` shows.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The day in UTC, as 2026-01-31.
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
