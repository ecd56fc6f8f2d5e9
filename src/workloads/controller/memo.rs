//! What one pass leaves for the next. Losing it costs a repeated call at most.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::Context;
use super::heartbeats::Heartbeats;
use super::queue::Key;
use crate::k8s::Backoff;
use crate::scheduling::model::PodInfo;
use crate::workloads::adapter::{Note, Reply, Slot};
use crate::workloads::engine::doubled;
use crate::workloads::engine::quota::Usage;
use crate::workloads::pairing::Call;

#[derive(Default)]
pub struct Memo {
    pub uid: String,
    pub generation: Option<i64>,
    /// Its label for a priority class, which changes its pods and not its generation.
    pub class: Option<String>,
    /// The scheduler has been told that it is suspended.
    pub is_suspended: bool,
    pub heartbeats: Heartbeats,
    /// Passes in a row that ended in an error.
    pub errors: u32,
    /// The warnings that have been sent and still hold.
    pub active_warnings: BTreeSet<String>,
    /// While it waits for quota: when the workload was created, which is its place in line.
    pub waits_for_quota: Option<i64>,
    pub admitted: HashMap<Size, Admitted>,
    pub refusal: Option<Refusal>,
    /// Of the writes to its status.
    pub status_backoff: Backoff,
    pub outbox: Outbox,
    /// What to tell its peers if it turns out to have been deleted.
    pub calls_on_delete: Vec<Call>,
}

/// Pods of one size: their role, and whether they are its first.
pub type Size = (String, bool);

pub fn size(slot: &Slot) -> Size {
    (slot.role.clone(), slot.index == 0)
}

/// A pod as the API server admitted it in a dry run.
pub struct Admitted {
    pub at: Instant,
    pub usage: Usage,
    /// The pod as the core sees it, if Muster schedules it.
    pub ours: Option<PodInfo>,
}

impl Memo {
    /// Forgets a workload that has gone, after one try at telling its peers.
    pub fn close(&mut self, context: &Arc<Context>) {
        for call in std::mem::take(self).calls_on_delete {
            let context = context.clone();
            tokio::spawn(async move { context.dialer.call(&call).await });
        }
    }
}

/// The API server would not create something, and is not asked again for a while.
pub struct Refusal {
    pub why: Note,
    pub times: u32,
    pub until: Instant,
}

/// Calls to peers. They run beside the passes, so a slow peer holds up nothing else.
#[derive(Default)]
pub struct Outbox {
    pub replies: BTreeMap<String, Reply>,
    in_flight: BTreeMap<String, InFlight>,
}

struct InFlight {
    result: oneshot::Receiver<Result<(), String>>,
    _task: AbortOnDropHandle<()>,
}

impl Outbox {
    /// Moves the results of calls that have ended into `replies`.
    pub fn collect(&mut self) {
        self.in_flight.retain(|id, call| {
            let Ok(result) = call.result.try_recv() else { return true };
            let tries = failed_tries(&self.replies, id) + 1;
            self.replies
                .insert(id.clone(), result.map_or_else(|error| Reply::Failed { tries, error }, |()| Reply::Delivered));
            false
        });
    }

    /// Starts these calls unless they are under way, and drops all others.
    pub fn send(&mut self, context: &Arc<Context>, key: &Key, calls: Vec<Call>) {
        if calls.is_empty() {
            self.replies.clear();
        }
        self.in_flight.retain(|id, _| calls.iter().any(|call| call.id == *id));
        for call in calls {
            let pause = match failed_tries(&self.replies, &call.id) {
                0 => Duration::ZERO,
                tries => doubled(Duration::from_millis(250), tries, Duration::from_secs(5)),
            };
            self.in_flight.entry(call.id.clone()).or_insert_with(|| {
                let (context, key) = (context.clone(), key.clone());
                let (sender, result) = oneshot::channel();
                let task = tokio::spawn(async move {
                    tokio::time::sleep(pause).await;
                    if sender.send(context.dialer.call(&call).await).is_ok() {
                        context.update(|_| vec![key]);
                    }
                });
                InFlight { result, _task: AbortOnDropHandle::new(task) }
            });
        }
    }
}

fn failed_tries(replies: &BTreeMap<String, Reply>, id: &str) -> u32 {
    match replies.get(id) {
        Some(Reply::Failed { tries, .. }) => *tries,
        _ => 0,
    }
}
