//! The kubelet's loop: one watch of bound pods, and a task for each that takes it to its next state.
//!
//! A step depends only on the pod as last seen, and a write names that version. So a repeated event, a relist or a
//! write with an unknown outcome needs no special care.

use std::collections::{HashMap, HashSet};
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, Preconditions};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::script::Script;
use super::status::{Report, SIGKILLED, SIGTERMED};

const WRITES_IN_FLIGHT: usize = 16;
const RETRY: Duration = Duration::from_millis(250);

/// Keeps a container that exits at once from restarting in a busy loop.
const RESTART_BACKOFF: Duration = Duration::from_secs(1);

/// Prefixes of `NAMESPACE/NAME`.
#[derive(Default)]
pub struct Holds {
    pub pending: Vec<String>,
    pub terminating: Vec<String>,
}

pub async fn run(client: Client, holds: watch::Receiver<Holds>) {
    let writes = Arc::new(Semaphore::new(WRITES_IN_FLIGHT));
    // By UID. Dropping a sender ends that pod's task.
    let mut pods: HashMap<Option<String>, watch::Sender<Pod>> = HashMap::new();
    let mut listed = HashSet::new();
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let mut events = watcher::watcher(Api::<Pod>::all(client.clone()), bound).boxed();
    while let Some(event) = events.next().await {
        if let Ok(Event::InitApply(pod)) = &event {
            listed.insert(pod.uid());
        }
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitDone) => pods.retain(|uid, _| listed.contains(uid)),
            Ok(Event::Delete(pod)) => {
                pods.remove(&pod.uid());
            }
            Ok(Event::Apply(pod) | Event::InitApply(pod)) => match pods.get(&pod.uid()) {
                Some(known) => {
                    known.send_replace(pod);
                }
                None => {
                    let uid = pod.uid();
                    let (sender, receiver) = watch::channel(pod);
                    pods.insert(uid, sender);
                    tokio::spawn(tend(client.clone(), receiver, holds.clone(), writes.clone()));
                }
            },
            Err(error) => {
                tracing::debug!(%error, "the simulated kubelet lost its watch");
                sleep(RETRY).await;
            }
        }
    }
}

async fn tend(
    client: Client,
    mut latest: watch::Receiver<Pod>,
    mut holds: watch::Receiver<Holds>,
    writes: Arc<Semaphore>,
) {
    let mut clocks = Clocks::default();
    loop {
        let pod = latest.borrow_and_update().clone();
        let step = next_step(&pod, &holds.borrow_and_update(), &mut clocks, Instant::now());
        let outcome = match step {
            Step::Wait(until) => Ok(until),
            Step::Report(report) => {
                let _permit = writes.acquire().await;
                report.send(&client, &pod).await.map(|()| None)
            }
            Step::Remove => {
                let _permit = writes.acquire().await;
                remove(&client, &pod).await.map(|()| None)
            }
        };
        let wake = outcome.unwrap_or_else(|error| {
            tracing::debug!(%error, pod = pod.name_any(), "the simulated kubelet will write again");
            Some(Instant::now() + RETRY)
        });
        let timer = async {
            match wake {
                Some(at) => sleep_until(at).await,
                None => pending().await,
            }
        };
        let changed = tokio::select! {
            changed = latest.changed() => changed,
            changed = holds.changed() => changed,
            () = timer => Ok(()),
        };
        if changed.is_err() {
            return;
        }
    }
}

enum Step {
    /// Nothing to do before this time, or before something changes.
    Wait(Option<Instant>),
    Report(Box<Report>),
    Remove,
}

/// When we first saw each state. The pod's own timestamps are whole seconds, too coarse for short scripts.
#[derive(Default)]
struct Clocks {
    bound: Option<Instant>,
    /// With the restart count that it belongs to.
    running: Option<(i32, Instant)>,
    deleted: Option<Instant>,
}

fn next_step(pod: &Pod, holds: &Holds, clocks: &mut Clocks, now: Instant) -> Step {
    let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let held = |prefixes: &[String]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let grace = pod.metadata.deletion_grace_period_seconds.map(|seconds| Duration::from_secs(seconds.unsigned_abs()));
    let mut report = Box::new(Report::of(pod));

    if grace.is_some() && held(&holds.terminating) {
        return Step::Wait(None);
    }
    if report.has_ended() {
        // With no grace period left, only finalizers keep the pod, and they are not ours.
        return if grace.is_some_and(|grace| !grace.is_zero()) { Step::Remove } else { Step::Wait(None) };
    }
    let due = match (Script::read(pod.annotations()), grace) {
        (Err(message), _) => {
            report.fail("InvalidAnnotation", &message);
            now
        }
        (Ok(script), Some(grace)) => {
            report.end(if script.terminate_after > grace { SIGKILLED } else { SIGTERMED });
            *clocks.deleted.get_or_insert(now) + script.terminate_after.min(grace)
        }
        (Ok(script), None) if report.is_running() => {
            let restarts = report.restarts();
            let since = clocks.running.filter(|(seen, _)| *seen == restarts).map_or(now, |(_, since)| since);
            clocks.running = Some((restarts, since));
            let Some(run_for) = script.run_for else { return Step::Wait(None) };
            report.exit(None, script.exit_code);
            since + if restarts > 0 { run_for.max(RESTART_BACKOFF) } else { run_for }
        }
        (Ok(_), None) if held(&holds.pending) => return Step::Wait(None),
        (Ok(script), None) => {
            report.start();
            *clocks.bound.get_or_insert(now) + script.start_after
        }
    };
    if due > now { Step::Wait(Some(due)) } else { Step::Report(report) }
}

async fn remove(client: &Client, pod: &Pod) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let same_pod = Preconditions { uid: pod.uid(), resource_version: None };
    api.delete(&pod.name_any(), &DeleteParams::default().grace_period(0).preconditions(same_pod)).await.map(drop)
}
