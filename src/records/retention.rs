//! Keeping the GangRuns within an age and a number. The oldest are added to the daily totals, and then deleted.
//!
//! Nothing of the records stays in memory. A pass lists them once to choose, and again to fold the chosen ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::CALL;
use super::journal::Journal;
use super::totals::{self, Existing};
use crate::api::duration;
use crate::api::gang_run::GangRunSpec;
use crate::api::resources::GANG_RUN;
use crate::k8s::{Api, ApiError, Pages};
use crate::observe::{Metrics, RecordResult};
use crate::scheduling::model::{Set, Time};

/// The most records that one pass folds, which bounds a DailyUsage's list of them.
const MOST_PER_PASS: usize = 2000;
const DELETES_IN_FLIGHT: usize = 4;

/// The least and the most time between two passes.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(3600);
const AFTER_FAILURE: Duration = Duration::from_secs(30);

/// After this long, a record no longer waits for a journal that cannot be written.
const JOURNAL_PATIENCE: TimeDelta = TimeDelta::hours(1);

/// How far above the number the records may get while folding fails or falls behind.
const OVERFLOW: usize = 10_000;

#[derive(clap::Args, Clone, Copy)]
#[group(skip)]
pub struct Options {
    /// How long a GangRun is kept after its run has ended. It is then folded into its days' totals
    #[arg(long, default_value = "35d", value_name = "DURATION", value_parser = duration::parse_delta)]
    max_record_age: TimeDelta,
    /// The most GangRuns that are kept in the whole cluster. The oldest are folded into their days' totals
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    max_records: u32,
}

impl Options {
    /// The number at which no more are written.
    pub(super) fn ceiling(self) -> usize {
        self.max_records as usize + OVERFLOW
    }
}

pub struct Retention {
    pub api: Api,
    pub metrics: Arc<Metrics>,
    /// How many GangRuns there are: what a pass has counted, and what was written since.
    pub stored: Arc<AtomicUsize>,
    pub options: Options,
}

#[derive(Deserialize)]
struct Record<'a> {
    metadata: Identity,
    #[serde(borrow)]
    spec: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Times {
    start_time: Time,
    end_time: Time,
}

impl Retention {
    pub async fn run(&self, journal: &Journal) {
        let Options { max_record_age, max_records } = self.options;
        let period = (max_record_age / 10).to_std().unwrap_or_default().clamp(SHORTEST, LONGEST);
        // The namespaces whose records cannot be folded. They must not keep those of others from it.
        let mut stuck = Set::default();
        let (mut due, mut has_warned) = (Instant::now(), false);
        loop {
            let (began, is_due) = (Instant::now(), due <= Instant::now());
            if !is_due && self.stored.load(Ordering::Relaxed) <= max_records as usize {
                sleep(SHORTEST).await;
                continue;
            }
            if is_due {
                stuck.clear();
            }
            match self.pass(journal, &mut stuck, is_due).await {
                Ok(folded) => {
                    has_warned = false;
                    if is_due && folded < MOST_PER_PASS {
                        due = began + period;
                    }
                    sleep(if folded == 0 { SHORTEST.max(began.elapsed() * 10) } else { SHORTEST }).await;
                }
                Err(error) => {
                    // Where GangRuns are not installed or not allowed, it is the writer that says so.
                    let is_unused = self.stored.load(Ordering::Relaxed) == 0;
                    if !is_unused && !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot fold old GangRuns into daily totals");
                    }
                    sleep(if error.is_transient() { 2 * SHORTEST } else { AFTER_FAILURE }).await;
                }
            }
        }
    }

    /// Returns how many records it has folded. With `sweeps`, it also goes through the totals.
    async fn pass(&self, journal: &Journal, stuck: &mut Set<String>, sweeps: bool) -> Result<usize, ApiError> {
        let (existing, mut chosen) = self.choose(journal, stuck).await?;
        let (path, mut folded) = (GANG_RUN.collection(None), 0);
        let mut pages = Pages::new(&self.api, &path);
        while !chosen.is_empty()
            && let Some(page) = pages.next_page().await?
        {
            let mut by_namespace: BTreeMap<String, Vec<(Identity, Option<GangRunSpec>)>> = BTreeMap::new();
            for Record { metadata: it, spec } in read(page) {
                if chosen.remove(&Existing::key(&it.namespace, &it.name)) {
                    let spec = spec.and_then(|spec| serde_json::from_str(spec.get()).ok());
                    by_namespace.entry(it.namespace.clone()).or_default().push((it, spec));
                }
            }
            for (namespace, records) in by_namespace {
                match self.fold(&namespace, &records, &existing).await {
                    Ok(()) => folded += records.len(),
                    Err(error) if error.is_transient() || error.is_conflict() => return Err(error),
                    Err(error) => {
                        warn!(namespace, %error, "cannot fold this namespace's old GangRuns into daily totals");
                        stuck.insert(namespace);
                    }
                }
            }
        }
        if sweeps {
            totals::sweep(&self.api, &existing).await.or_else(|it| if it.is_transient() { Err(it) } else { Ok(()) })?;
        }
        Ok(folded)
    }

    /// All the records that exist, and those to fold. Above the number, a tenth go at once, so that passes are rare.
    async fn choose(&self, journal: &Journal, stuck: &Set<String>) -> Result<(Existing, Set<u64>), ApiError> {
        let (path, now, before) = (GANG_RUN.collection(None), Utc::now(), self.stored.load(Ordering::Relaxed));
        let (mut existing, mut candidates, mut passed_over) = (Existing::default(), Vec::new(), 0);
        let mut pages = Pages::new(&self.api, &path);
        while let Some(page) = pages.next_page().await? {
            for Record { metadata: Identity { namespace, name, .. }, spec } in read(page) {
                let times: Times = spec.and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default();
                let key = existing.add(&namespace, &name);
                let is_recent = now - times.end_time < JOURNAL_PATIENCE;
                if stuck.contains(&namespace) {
                    passed_over += 1;
                } else if !is_recent || !journal.edit().may_repeat(&namespace, &name, times.start_time) {
                    candidates.push((times.end_time, key));
                }
            }
        }
        self.recount(|stored| existing.count() + stored.saturating_sub(before));
        candidates.sort_unstable();
        let (count, most) = (existing.count().saturating_sub(passed_over), self.options.max_records as usize);
        let too_many = if count > most { count - (most - most / 10) } else { 0 };
        let too_old = candidates.partition_point(|(ended, _)| now - *ended > self.options.max_record_age);
        let chosen = candidates.into_iter().take(too_many.max(too_old).min(MOST_PER_PASS));
        Ok((existing, chosen.map(|(_, key)| key).collect()))
    }

    /// A record that cannot be read adds nothing to the totals.
    async fn fold(
        &self,
        namespace: &str,
        records: &[(Identity, Option<GangRunSpec>)],
        existing: &Existing,
    ) -> Result<(), ApiError> {
        let runs: Vec<_> = records.iter().filter_map(|(it, spec)| Some((it.name.as_str(), spec.as_ref()?))).collect();
        totals::add(&self.api, namespace, &runs, existing).await?;
        let deletes: Vec<_> = records.iter().map(|(record, _)| self.delete(record)).collect();
        stream::iter(deletes).buffer_unordered(DELETES_IN_FLIGHT).try_collect().await
    }

    async fn delete(&self, Identity { namespace, name, uid }: &Identity) -> Result<(), ApiError> {
        let options = json!({ "preconditions": { "uid": uid } });
        match self.api.delete(CALL, &GANG_RUN.object(Some(namespace), name), &options).await {
            Err(error) if !error.is_not_found() => return Err(error),
            _ => self.metrics.run_record(RecordResult::Folded),
        }
        self.recount(|stored| stored.saturating_sub(1));
        Ok(())
    }

    fn recount(&self, change: impl Fn(usize) -> usize) {
        self.stored.update(Ordering::Relaxed, Ordering::Relaxed, change);
    }
}

fn read(page: Vec<&RawValue>) -> Vec<Record<'_>> {
    page.into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect()
}
