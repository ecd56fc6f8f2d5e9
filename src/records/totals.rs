//! The DailyUsages: adding runs to them once, and dropping them after 13 months.
//!
//! A run's share of a day and its name in `folded` are one write, and its GangRun is deleted only after all its days
//! have been written. So a fold that is cut short can be done again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use chrono::{Months, NaiveDate, Utc};
use serde_json::{Value, json};

use super::CALL;
use crate::api::daily_usage::{DailyUsageSpec, UsageTotal};
use crate::api::gang_run::GangRunSpec;
use crate::api::resources::DAILY_USAGE;
use crate::api::usage::by_day;
use crate::json::text;
use crate::k8s::{Api, ApiError, Pages};
use crate::scheduling::model::Set;

const KEPT: Months = Months::new(13);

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

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns whether that changed the list.
    fn prune(&self, namespace: &str, folded: &mut Vec<String>) -> bool {
        let before = folded.len();
        folded.retain(|name| self.0.contains(&Self::key(namespace, name)));
        folded.len() < before
    }
}

fn first_day_kept() -> NaiveDate {
    Utc::now().date_naive() - KEPT
}

/// Adds these runs of one namespace, each with its record's name, to the days that they span.
pub async fn add(
    api: &Api,
    namespace: &str,
    runs: &[(&str, &GangRunSpec)],
    existing: &Existing,
) -> Result<(), ApiError> {
    let mut days: BTreeMap<NaiveDate, Vec<(&str, UsageTotal)>> = BTreeMap::new();
    for (name, run) in runs {
        by_day(run).into_iter().for_each(|(day, share)| days.entry(day).or_default().push((name, share)));
    }
    for (day, shares) in days.split_off(&first_day_kept()) {
        let path = DAILY_USAGE.object(Some(namespace), &day.to_string());
        let live = api.get_json(CALL, &path).await?;
        let mut spec = match &live {
            Some(live) => read(live)?,
            None => DailyUsageSpec { date: day.to_string(), ..DailyUsageSpec::default() },
        };
        existing.prune(namespace, &mut spec.folded);
        if !add_shares(&mut spec, shares) {
            continue;
        }
        let is_new = live.is_none();
        let mut object = live.unwrap_or_else(|| {
            json!({ "apiVersion": DAILY_USAGE.api_version, "kind": DAILY_USAGE.kind, "metadata": { "name": spec.date } })
        });
        object["spec"] = json!(spec);
        match is_new {
            true => api.post(CALL, &DAILY_USAGE.collection(Some(namespace)), &object).await?,
            false => api.put(CALL, &path, &object).await?,
        };
    }
    Ok(())
}

/// Returns whether any had not been counted yet.
fn add_shares(spec: &mut DailyUsageSpec, mut shares: Vec<(&str, UsageTotal)>) -> bool {
    let counted: Set<&str> = spec.folded.iter().map(String::as_str).collect();
    shares.retain(|(name, _)| !counted.contains(name));
    for (name, share) in &shares {
        match spec.totals.iter_mut().find(|total| (&total.queue, &total.user) == (&share.queue, &share.user)) {
            Some(total) => total.add(share),
            None => spec.totals.push(share.clone()),
        }
        spec.folded.push((*name).to_owned());
    }
    !shares.is_empty()
}

/// Deletes the totals that are too old, and takes the records that have gone off the lists of the rest.
pub async fn sweep(api: &Api, existing: &Existing) -> Result<(), ApiError> {
    let (path, first) = (DAILY_USAGE.collection(None), first_day_kept());
    let mut pages = Pages::new(api, &path);
    while let Some(page) = pages.next_page().await? {
        for item in page {
            let mut object: Value = serde_json::from_str(item.get()).unwrap_or_default();
            let Ok(mut spec) = read(&object) else { continue };
            let namespace = text(&object["metadata"]["namespace"]);
            let path = DAILY_USAGE.object(Some(namespace), text(&object["metadata"]["name"]));
            let result = if spec.date.parse::<NaiveDate>().is_ok_and(|day| day < first) {
                api.delete(CALL, &path, &json!({})).await
            } else if existing.prune(namespace, &mut spec.folded) {
                object["spec"] = json!(spec);
                api.put(CALL, &path, &object).await
            } else {
                continue;
            };
            // One that is refused waits for the next sweep, and holds up no other.
            result.map(drop).or_else(|error| if error.is_transient() { Err(error) } else { Ok(()) })?;
        }
    }
    Ok(())
}

fn read(object: &Value) -> Result<DailyUsageSpec, ApiError> {
    serde_json::from_value(object["spec"].clone()).map_err(|error| ApiError::Status {
        code: 422,
        message: format!("DailyUsage {} cannot be read: {error}", text(&object["metadata"]["name"])),
    })
}
