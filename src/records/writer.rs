//! Creating the GangRuns of runs that are over, a few at a time, and logging each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use super::journal::Journal;
use super::stock::Stock;
use super::{CALL, form};
use crate::api::resources::GANG_RUN;
use crate::k8s::{Api, ApiError};
use crate::observe::{Metrics, RecordResult};
use crate::scheduling::model::{RunId, RunRecord, Text};

const CONCURRENCY: usize = 4;

/// Records that may wait, which is more than a full journal's. Beyond that one is dropped, and first those of a
/// namespace whose writes fail.
const BACKLOG: usize = 15_000;

/// The pause after a failure that is the API server's and not the record's.
const PAUSE: Duration = Duration::from_secs(2);

/// A record that is refused is sent again after each of these, since an API server that is starting refuses everyone.
const RETRIES: [Duration; 3] = [Duration::from_secs(2), Duration::from_secs(10), Duration::from_secs(60)];

pub struct Writer {
    api: Api,
    metrics: Arc<Metrics>,
    stock: Arc<Mutex<Stock>>,
    /// The namespaces whose last write met a server error, as it does where a webhook is down, and when each is tried
    /// again. There is no time during a try, so that such a namespace never has more than one worker.
    failing: Mutex<BTreeMap<Text, Option<Instant>>>,
    /// By when each is due.
    queue: Mutex<BTreeMap<(Instant, RunId), Pending>>,
    pushed: Notify,
    /// A failure has been logged, and nothing has been written since.
    has_warned: AtomicBool,
}

struct Pending {
    run: RunRecord,
    refusals: usize,
    is_logged: bool,
}

impl Writer {
    pub fn new(api: Api, metrics: Arc<Metrics>, stock: Arc<Mutex<Stock>>) -> Self {
        let (failing, queue, pushed, has_warned) = Default::default();
        Self { api, metrics, stock, failing, queue, pushed, has_warned }
    }

    pub fn push(&self, run: RunRecord, journal: &Journal) {
        self.enqueue(Pending { run, refusals: 0, is_logged: false }, Duration::ZERO);
        if let Some(mut pending) = self.surplus() {
            self.warn_once("too many are waiting");
            self.finish(&mut pending, Some(RecordResult::Dropped), journal);
        }
    }

    pub async fn run(&self, journal: &Journal) {
        let work = async || {
            loop {
                self.write(self.next().await, journal).await;
            }
        };
        futures::future::join_all((0..CONCURRENCY).map(|_| work())).await;
    }

    fn surplus(&self) -> Option<Pending> {
        let (mut queue, failing) = (self.queue.lock(), self.failing.lock());
        if queue.len() <= BACKLOG {
            return None;
        }
        let is_failing = |(_, run): &&(Instant, RunId)| failing.contains_key(&run.gang.namespace);
        let key = queue.keys().find(is_failing).or(queue.keys().next())?.clone();
        queue.remove(&key)
    }

    /// How long a record has to wait for its namespace's next try. Without a wait, it is that try.
    fn wait_in(&self, namespace: &Text) -> Option<Duration> {
        let mut failing = self.failing.lock();
        let retry = failing.get_mut(namespace)?;
        let wait = retry.map_or(PAUSE, |at| at.saturating_duration_since(Instant::now()));
        if wait.is_zero() {
            *retry = None;
        }
        (!wait.is_zero()).then_some(wait)
    }

    fn enqueue(&self, pending: Pending, wait: Duration) {
        self.queue.lock().insert((Instant::now() + wait, pending.run.id.clone()), pending);
        self.pushed.notify_waiters();
    }

    async fn next(&self) -> Pending {
        loop {
            let pushed = self.pushed.notified();
            let due = match self.queue.lock().first_entry() {
                Some(first) if first.key().0 <= Instant::now() => return first.remove(),
                first => first.map(|first| first.key().0),
            };
            match due {
                Some(due) => drop(timeout_at(due, pushed).await),
                None => pushed.await,
            }
        }
    }

    async fn write(&self, mut pending: Pending, journal: &Journal) {
        let namespace = pending.run.id.gang.namespace.clone();
        if !self.stock.lock().has_room_in(&namespace) {
            self.warn_once("there are too many, since older ones cannot be folded");
            return self.finish(&mut pending, Some(RecordResult::Dropped), journal);
        }
        if let Some(wait) = self.wait_in(&namespace) {
            self.log(&mut pending);
            return self.enqueue(pending, wait);
        }
        let created = self.create(&pending.run).await;
        match created.as_ref().is_err_and(ApiError::is_transient) {
            true => self.failing.lock().insert(namespace.clone(), Some(Instant::now() + PAUSE)),
            false => self.failing.lock().remove(&namespace),
        };
        let result = match created {
            Ok(()) => {
                self.stock.lock().add(&namespace);
                self.has_warned.store(false, Ordering::Relaxed);
                Some(RecordResult::Written)
            }
            // This or an earlier leader has written it.
            Err(error) if error.is_conflict() => None,
            Err(error) if has_no_namespace(&error) => Some(RecordResult::Dropped),
            Err(error) if error.is_transient() => {
                self.log(&mut pending);
                self.enqueue(pending, PAUSE);
                return sleep(PAUSE).await;
            }
            Err(error) => {
                self.warn_once(&error.to_string());
                self.log(&mut pending);
                if let Some(wait) = RETRIES.get(pending.refusals).filter(|_| !error.is_final()) {
                    return self.enqueue(Pending { refusals: pending.refusals + 1, ..pending }, *wait);
                }
                Some(RecordResult::Dropped)
            }
        };
        self.finish(&mut pending, result, journal);
    }

    async fn create(&self, run: &RunRecord) -> Result<(), ApiError> {
        let record = json!({
            "apiVersion": GANG_RUN.api_version,
            "kind": GANG_RUN.kind,
            "metadata": { "name": form::name(&run.id) },
            "spec": form::spec(run),
        });
        self.api.post(CALL, &GANG_RUN.collection(Some(&run.id.gang.namespace)), &record).await.map(drop)
    }

    /// With no `result`, the record was there already.
    fn finish(&self, pending: &mut Pending, result: Option<RecordResult>, journal: &Journal) {
        if let Some(result) = result {
            self.log(pending);
            self.metrics.run_record(result);
        }
        journal.edit().remove(&pending.run.id);
    }

    fn log(&self, Pending { run, is_logged, .. }: &mut Pending) {
        let Some(fate) = run.fate.as_ref().filter(|_| !std::mem::replace(is_logged, true)) else { return };
        self.metrics.run_ended(fate.outcome);
        let (name, spec) = (form::name(&run.id), json!(form::spec(run)));
        info!(gang = %run.id.gang, outcome = fate.outcome, record = name, %spec, "run ended");
    }

    fn warn_once(&self, error: &str) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            warn!(error, "cannot write GangRuns, so runs are only logged; `muster doctor` may say why");
        }
    }
}

/// The namespace is being deleted or has gone, and would have taken the record with it.
fn has_no_namespace(error: &ApiError) -> bool {
    match error {
        ApiError::Status { code: 403, message } => message.contains("because it is being terminated"),
        ApiError::Status { code: 404, message } => message.starts_with("namespaces \""),
        _ => false,
    }
}
