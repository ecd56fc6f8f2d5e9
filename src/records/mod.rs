//! A GangRun for each run that has ended, written once whatever crashes, and kept within an age and a number.
//!
//! ```text
//! the core ─► journal ─► ConfigMaps, for the next leader
//!     └─────► writer ──► GangRuns ─► retention ─► totals ─► DailyUsages ─► sweep
//! ```
//!
//! A run is in the journal from its start until its GangRun exists. That has a name which follows from the marks on its
//! pods, so a second write is a conflict. Nothing here is in the way of a bind.

mod form;
mod journal;
mod retention;
mod shards;
mod stock;
mod sweep;
mod totals;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

pub use retention::Options;

use crate::k8s::Api;
use crate::observe::Metrics;
use crate::runtime::CoreHandle;
use crate::scheduling::model::{InheritedRuns, Time};
use journal::Journal;
use retention::Retention;
use stock::Stock;
use writer::Writer;

/// How often the core is asked what has become of the runs.
const POLL: Duration = Duration::from_millis(100);

/// The `what` of every request.
const CALL: &str = "records";

/// One leader's.
pub struct Records {
    core: Arc<CoreHandle>,
    journal: Journal,
    writer: Writer,
    retention: Retention,
}

impl Records {
    /// The journal is named after the Lease.
    pub fn new(api: Api, core: Arc<CoreHandle>, metrics: Arc<Metrics>, lease: &str, options: Options) -> Self {
        let stock = Arc::new(Mutex::new(Stock::new(options.max_records as usize)));
        Self {
            core,
            journal: Journal::new(api.clone(), lease),
            writer: Writer::new(api.clone(), metrics.clone(), stock.clone()),
            retention: Retention { api, metrics, stock, options },
        }
    }

    /// Runs until it is dropped. `watched_until` is when the last leader is known to have been running.
    pub async fn run(self: Arc<Self>, watched_until: Option<Time>) {
        let inherited = InheritedRuns { watched_until, ..self.journal.load().await };
        self.core.with(|core, now| core.follow_runs(inherited, now));
        let follow = async {
            self.core.until_synced().await;
            loop {
                self.take_news();
                sleep(POLL).await;
            }
        };
        let Self { journal, writer, retention, .. } = &*self;
        tokio::join!(follow, journal.keep_saved(), writer.run(journal), retention.run(journal));
    }

    /// Leaves the next leader all that is known.
    pub async fn flush(&self) {
        self.take_news();
        self.journal.save().await;
    }

    /// The journal is locked first, so that a flush cannot overtake earlier news.
    fn take_news(&self) {
        let mut journal = self.journal.edit();
        let Some(news) = self.core.with(|core, now| core.take_run_news(now)) else { return };
        news.open.iter().chain(&news.closed).for_each(|run| journal.put(run));
        journal.advance(news.through);
        drop(journal);
        news.closed.into_iter().for_each(|run| self.writer.push(run, &self.journal));
    }
}
