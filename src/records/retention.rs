//! Keeping the GangRuns within an age and a number. The oldest are added to the daily totals, and then deleted.
//!
//! Nothing of the records stays in memory. A pass lists them once to choose, and again to fold the chosen ones.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::CALL;
use super::journal::Journal;
use super::stock::{Counts, Stock};
use super::sweep::sweep;
use super::totals::{self, Existing};
use crate::api::duration;
use crate::api::gang_run::GangRunSpec;
use crate::api::resources::GANG_RUN;
use crate::k8s::{Api, ApiError, Pages};
use crate::observe::{Metrics, RecordResult};
use crate::scheduling::model::{Set, Time};

/// The most records that one pass folds in a namespace, which bounds a DailyUsage's list of them.
const MOST_PER_PASS: usize = 2000;
const DELETES_IN_FLIGHT: usize = 16;

/// The least and the most time between two passes.
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(3600);
const AFTER_FAILURE: Duration = Duration::from_secs(30);

/// After this long, a record no longer waits for a journal that cannot be written.
const JOURNAL_PATIENCE: TimeDelta = TimeDelta::hours(1);

#[derive(clap::Args, Clone, Copy)]
#[group(skip)]
pub struct Options {
    /// How long a GangRun is kept after its run has ended. It is then folded into its days' totals
    #[arg(long, default_value = "35d", value_name = "DURATION", value_parser = duration::parse_delta)]
    max_record_age: TimeDelta,
    /// The most GangRuns that are kept in the whole cluster. The oldest are folded into their days' totals
    #[arg(long, default_value_t = 10_000, value_name = "N", value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    pub(super) max_records: u32,
    /// The most DailyUsages in the whole cluster. Above it, the days of the oldest months are joined into one total each
    #[arg(long, default_value_t = 10_000, value_name = "N")]
    max_daily_usages: u32,
}

pub struct Retention {
    pub api: Api,
    pub metrics: Arc<Metrics>,
    pub stock: Arc<Mutex<Stock>>,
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
    #[serde(default)]
    finalizers: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Times {
    start_time: Time,
    end_time: Time,
}

/// When a record's run ended, and its key.
type Candidate = (Time, u64);

impl Retention {
    pub async fn run(&self, journal: &Journal) {
        let period = (self.options.max_record_age / 10).to_std().unwrap_or_default().clamp(SHORTEST, LONGEST);
        let (mut due, mut has_more, mut has_warned) = (Instant::now(), false, false);
        loop {
            let (began, is_due) = (Instant::now(), due <= Instant::now());
            if !is_due && !has_more && !self.is_needed(began) {
                sleep(SHORTEST).await;
                continue;
            }
            match self.pass(journal, is_due).await {
                Ok(chosen) => {
                    (has_more, has_warned) = (chosen >= MOST_PER_PASS, false);
                    if is_due {
                        due = began + period;
                    }
                    sleep(if chosen == 0 { SHORTEST.max(began.elapsed() * 10) } else { SHORTEST }).await;
                }
                Err(error) => {
                    // Where GangRuns are not installed or not allowed, it is the writer that says so.
                    let is_unused = self.stock.lock().total() == 0;
                    if !is_unused && !std::mem::replace(&mut has_warned, true) {
                        warn!(%error, "cannot fold old GangRuns into daily totals");
                    }
                    sleep(wait_after(&error)).await;
                }
            }
        }
    }

    fn is_needed(&self, now: Instant) -> bool {
        let stock = self.stock.lock();
        stock.foldable() > self.options.max_records as usize || stock.next_retry().is_some_and(|retry| retry <= now)
    }

    /// Returns how many records it has chosen to fold. With `sweeps`, it first goes through the totals.
    async fn pass(&self, journal: &Journal, sweeps: bool) -> Result<usize, ApiError> {
        let (existing, mut chosen) = self.choose(journal).await?;
        let most = self.options.max_daily_usages as usize;
        let swept = if sweeps { sweep(&self.api, &existing, most).await } else { Ok(()) };
        let (path, count) = (GANG_RUN.collection(None), chosen.len());
        let (mut pages, mut outcomes) = (Pages::new(&self.api, &path), BTreeMap::new());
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
                if outcomes.get(&namespace).is_none_or(Result::is_ok) {
                    let outcome = self.fold(&namespace, &records, &existing).await;
                    outcomes.insert(namespace, outcome);
                }
            }
        }
        outcomes.iter().for_each(|(namespace, outcome)| self.note(namespace, outcome));
        swept.or_else(|error| if error.is_transient() { Err(error) } else { Ok(()) }).map(|()| count)
    }

    /// Any failure may be the namespace's own: a webhook that is down gives a 500.
    fn note(&self, namespace: &str, outcome: &Result<(), ApiError>) {
        let Err(error) = outcome else { return self.stock.lock().note_success(namespace) };
        if self.stock.lock().note_failure(namespace, wait_after(error), Instant::now()) {
            warn!(namespace, %error, "cannot fold this namespace's old GangRuns into daily totals");
        }
    }

    /// All the records that exist, and those to fold.
    async fn choose(&self, journal: &Journal) -> Result<(Existing, Set<u64>), ApiError> {
        let (path, now, before) = (GANG_RUN.collection(None), Utc::now(), self.stock.lock().counts());
        let (mut existing, mut listed) = (Existing::default(), Counts::new());
        let mut candidates: BTreeMap<String, Vec<Candidate>> = BTreeMap::new();
        let mut pages = Pages::new(&self.api, &path);
        while let Some(page) = pages.next_page().await? {
            for Record { metadata: Identity { namespace, name, .. }, spec } in read(page) {
                let times: Times = spec.and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default();
                let key = existing.add(&namespace, &name);
                let is_recent = now - times.end_time < JOURNAL_PATIENCE;
                let may_go = !is_recent || !journal.edit().may_repeat(&namespace, &name, times.start_time);
                candidates.entry(namespace.clone()).or_default().extend(may_go.then_some((times.end_time, key)));
                *listed.entry(namespace).or_default() += 1;
            }
        }
        let mut stock = self.stock.lock();
        stock.recount(listed.clone(), &before);
        let foldable = listed.iter().filter(|(it, _)| stock.retry_of(it).is_none()).map(|(_, count)| count).sum();
        let (mut chosen, mut shared) = (Set::default(), Vec::new());
        for (namespace, own) in candidates {
            match stock.retry_of(&namespace) {
                None => shared.extend(own),
                // It makes room for its own records by itself, until it has shown that it can.
                Some(retry) if retry <= Instant::now() => {
                    let oldest = self.oldest(own, foldable + listed[&namespace], now);
                    if oldest.is_empty() {
                        stock.note_success(&namespace);
                    }
                    chosen.extend(oldest);
                }
                Some(_) => {}
            }
        }
        chosen.extend(self.oldest(shared, foldable, now));
        Ok((existing, chosen))
    }

    /// Those that have to go where there are `count`. Above the number, a tenth go at once, so that passes are rare.
    fn oldest(&self, mut candidates: Vec<Candidate>, count: usize, now: Time) -> Vec<u64> {
        candidates.sort_unstable();
        let most = self.options.max_records as usize;
        let too_many = if count > most { count - (most - most / 10) } else { 0 };
        let too_old = candidates.partition_point(|(ended, _)| now - *ended > self.options.max_record_age);
        candidates.into_iter().take(too_many.max(too_old).min(MOST_PER_PASS)).map(|(_, key)| key).collect()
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
        stream::iter(deletes).buffer_unordered(DELETES_IN_FLIGHT).try_collect::<()>().await?;
        records.iter().find(|(record, _)| !record.finalizers.is_empty()).map_or(Ok(()), |(record, _)| {
            Err(ApiError::Status { code: 403, message: format!("a finalizer keeps GangRun {}", record.name) })
        })
    }

    async fn delete(&self, Identity { namespace, name, uid, finalizers }: &Identity) -> Result<(), ApiError> {
        let options = json!({ "preconditions": { "uid": uid } });
        match self.api.delete(CALL, &GANG_RUN.object(Some(namespace), name), &options).await {
            Err(error) if !error.is_not_found() => return Err(error),
            Ok(_) if !finalizers.is_empty() => return Ok(()),
            _ => self.metrics.run_record(RecordResult::Folded),
        }
        self.stock.lock().remove(namespace);
        Ok(())
    }
}

fn wait_after(error: &ApiError) -> Duration {
    if error.is_transient() || error.is_conflict() { 2 * SHORTEST } else { AFTER_FAILURE }
}

fn read(page: Vec<&RawValue>) -> Vec<Record<'_>> {
    page.into_iter().filter_map(|item| serde_json::from_str(item.get()).ok()).collect()
}
