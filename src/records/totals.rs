//! The DailyUsages: adding runs to them once, and keeping each small.
//!
//! A run's share of a day and its name in `folded` are one write, and its GangRun is deleted only after all its days
//! have been written. So a fold that is cut short can be done again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use chrono::{Months, NaiveDate, Utc};
use serde_json::{Value, json};

use super::CALL;
use crate::api::daily_usage::{DailyUsageSpec, MONTH_LABEL, OTHERS, Span, UsageTotal};
use crate::api::gang_run::GangRunSpec;
use crate::api::resources::DAILY_USAGE;
use crate::api::usage::by_day;
use crate::json::text;
use crate::k8s::{Api, ApiError};
use crate::scheduling::model::{PODS, Set};

const KEPT: Months = Months::new(13);

/// The most that the totals of one DailyUsage take, as JSON.
const MOST_BYTES: usize = 256 << 10;

/// The GangRuns that existed when a pass began.
#[derive(Default)]
pub struct Existing(Set<u64>);

impl Existing {
    pub fn key(namespace: &str, name: &str) -> u64 {
        BuildHasherDefault::<DefaultHasher>::default().hash_one((namespace, name))
    }

    pub fn add(&mut self, namespace: &str, name: &str) -> u64 {
        let key = Self::key(namespace, name);
        self.0.insert(key);
        key
    }

    /// Returns whether that changed the list.
    pub fn prune(&self, namespace: &str, folded: &mut Vec<String>) -> bool {
        let before = folded.len();
        folded.retain(|name| self.0.contains(&Self::key(namespace, name)));
        folded.len() < before
    }
}

pub fn first_day_kept() -> NaiveDate {
    Utc::now().date_naive() - KEPT
}

/// Adds these runs of one namespace, each with its record's name, to the days that they span. A month that
/// has a total stands for its days.
pub async fn add(
    api: &Api,
    namespace: &str,
    runs: &[(&str, &GangRunSpec)],
    existing: &Existing,
) -> Result<(), ApiError> {
    let (mut months, first) = (BTreeMap::<Span, Vec<(Span, Share)>>::new(), first_day_kept());
    for (name, run) in runs {
        for (day, share) in by_day(run).into_iter().filter(|(day, _)| *day >= first) {
            months.entry(Span::Day(day).month()).or_default().push((Span::Day(day), (name, share)));
        }
    }
    let get = async |span: Span| api.get_json(CALL, &DAILY_USAGE.object(Some(namespace), &span.to_string())).await;
    for (month, shares) in months {
        let mut whole = get(month).await?;
        let mut spans: BTreeMap<Span, Vec<Share>> = BTreeMap::new();
        for (day, share) in shares {
            spans.entry(if whole.is_some() { month } else { day }).or_default().push(share);
        }
        for (span, shares) in spans {
            let live = if span == month { whole.take() } else { get(span).await? };
            let mut spec = match &live {
                Some(live) => read(live)?,
                None => DailyUsageSpec { date: span.to_string(), ..DailyUsageSpec::default() },
            };
            existing.prune(namespace, &mut spec.folded);
            if add_shares(&mut spec, shares) {
                store(api, namespace, span, live, spec).await?;
            }
        }
    }
    Ok(())
}

/// A record's name, and its run's part of a day.
type Share<'a> = (&'a str, UsageTotal);

/// Returns whether any had not been counted yet. The shares of one run are next to each other.
fn add_shares(spec: &mut DailyUsageSpec, mut shares: Vec<Share>) -> bool {
    let counted: Set<&str> = spec.folded.iter().map(String::as_str).collect();
    shares.retain(|(name, _)| !counted.contains(name));
    spec.folded.extend(shares.iter().map(|(name, _)| (*name).to_owned()));
    spec.folded.dedup();
    let is_changed = !shares.is_empty();
    spec.totals.extend(shares.into_iter().map(|(_, share)| share));
    is_changed
}

/// Replaces `live`, or without it creates the object. `spec` may have several totals for one user in one queue.
pub async fn store(
    api: &Api,
    namespace: &str,
    span: Span,
    live: Option<Value>,
    mut spec: DailyUsageSpec,
) -> Result<(), ApiError> {
    spec.totals = bounded(spec.totals);
    let (name, is_new) = (span.to_string(), live.is_none());
    let mut object = live.unwrap_or_else(
        || json!({ "apiVersion": DAILY_USAGE.api_version, "kind": DAILY_USAGE.kind, "metadata": { "name": name } }),
    );
    fill(&mut object, span, &spec);
    match is_new {
        true => api.post(CALL, &DAILY_USAGE.collection(Some(namespace)), &object).await.map(drop),
        false => api.put(CALL, &DAILY_USAGE.object(Some(namespace), &name), &object).await.map(drop),
    }
}

pub fn fill(object: &mut Value, span: Span, spec: &DailyUsageSpec) {
    object["metadata"]["labels"][MONTH_LABEL] = span.month().to_string().into();
    object["spec"] = json!(spec);
}

/// While they are too large, those with the fewest pod-hours lose the name of their user, and then that of their queue.
fn bounded(totals: Vec<UsageTotal>) -> Vec<UsageTotal> {
    let size = |total: &UsageTotal| json!(total).to_string().len() + 1;
    let hours = |total: &UsageTotal| total.resource_hours.get(PODS).copied().unwrap_or(0.0);
    let mut totals = summed(totals);
    for keeps_queue in [true, false] {
        if totals.iter().map(size).sum::<usize>() < MOST_BYTES {
            break;
        }
        totals.sort_by(|one, other| hours(other).total_cmp(&hours(one)));
        let mut bytes = 0;
        for total in &mut totals {
            bytes += size(total);
            if bytes > MOST_BYTES / 2 {
                total.user = Some(OTHERS.to_owned());
                if !keeps_queue {
                    total.queue = OTHERS.to_owned();
                }
            }
        }
        totals = summed(totals);
    }
    totals
}

/// One for each queue and user.
fn summed(totals: Vec<UsageTotal>) -> Vec<UsageTotal> {
    let mut sums: BTreeMap<_, UsageTotal> = BTreeMap::new();
    for total in totals {
        sums.entry((total.queue.clone(), total.user.clone())).and_modify(|sum| sum.add(&total)).or_insert(total);
    }
    sums.into_values().collect()
}

pub fn read(object: &Value) -> Result<DailyUsageSpec, ApiError> {
    serde_json::from_value(object["spec"].clone()).map_err(|error| ApiError::Status {
        code: 422,
        message: format!("DailyUsage {} cannot be read: {error}", text(&object["metadata"]["name"])),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_users_and_queues_fits_and_keeps_the_sum() {
        for queues in [3, 20_000] {
            let total = |index: i32| UsageTotal {
                queue: format!("queue-{}", index % queues),
                user: Some(format!("user-{index}")),
                runs: 1,
                resource_hours: [(PODS.to_owned(), f64::from(index))].into(),
                ..UsageTotal::default()
            };
            let kept = bounded((1..=20_000).map(total).collect());
            let mut sum = UsageTotal::default();
            kept.iter().for_each(|total| sum.add(total));
            assert_eq!((sum.runs, sum.resource_hours[PODS]), (20_000, 200_010_000.0));
            assert!(json!(kept).to_string().len() <= MOST_BYTES && kept.contains(&total(20_000)));
            assert_eq!(kept.iter().any(|total| total.queue == OTHERS), queues > 3);
        }
    }
}
