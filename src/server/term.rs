//! One term of leadership. It starts from an empty core, so nothing is ever carried over but what the cluster holds.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Options, standby};
use crate::k8s::Api;
use crate::k8s::lease::{Elector, StepDown};
use crate::podgroups::Reconciler;
use crate::runtime::feeds::{self, Freshness};
use crate::runtime::{CoreHandle, GroupCache, LeaderState, QueueCache, Recorder, Replica, Role, writes};
use crate::{queues, workloads};

/// How long commits under way get to finish when a leader stops of its own accord. A pod's default grace is 30 s.
const DRAIN: Duration = Duration::from_secs(20);
const FLUSH: Duration = Duration::from_secs(1);

pub async fn lead_when_possible(
    options: &Options,
    api: &Api,
    replica: &Replica,
    elector: &Elector,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    while !stop.is_cancelled() {
        let elected = standby::until_elected(options, api, replica, elector);
        let Some(acquired) = stop.run_until_cancelled(elected).await else { break };
        acquired?;
        let successor = lead(options, api, replica, elector, stop).await;
        elector.stand_down();
        if let Role::Leading(leader_state) = replica.role.send_replace(Role::Starting) {
            leader_state.core.dismiss_callers();
        }
        match successor? {
            Some(successor) => elector.hand_over(&successor).await,
            None => warn!("lost the Lease; binding has stopped"),
        }
    }
    Ok(())
}

/// Returns whom to give the Lease to, with an empty name for anyone. `None` if it is no longer ours to give.
async fn lead(
    options: &Options,
    api: &Api,
    replica: &Replica,
    elector: &Elector,
    stop: &CancellationToken,
) -> anyhow::Result<Option<String>> {
    let (core, effects) = CoreHandle::new(options.settings());
    let core = Arc::new(core);
    let cache = Arc::new(GroupCache::default());
    let freshness = Arc::new(Freshness::default());
    let (recorder, record) = Recorder::new(api.clone(), replica.metrics.clone(), core.clone());
    let mut reconciler =
        Reconciler::new(api.clone(), core.clone(), cache.clone(), recorder.clone(), options.adopt.clone());

    let mut tasks = JoinSet::new();
    let clock = core.clone();
    tasks.spawn(async move { clock.keep_time().await });
    let queues = Arc::new(QueueCache::default());
    tasks.spawn(feeds::run(api.clone(), core.clone(), cache, queues.clone(), freshness.clone()));
    tasks.spawn(queues::run(api.clone(), core.clone(), queues));
    tasks.spawn(writes::run(effects, api.clone(), replica.metrics.clone(), core.clone(), recorder, elector.fence()));
    tasks.spawn(record);
    let journal = reconciler.journal.clone();
    replica.role.send_replace(Role::Leading(LeaderState { core: core.clone(), freshness, journal }));

    let successor = tokio::select! {
        step_down = elector.hold(true) => match step_down {
            StepDown::Lost => return Ok(None),
            StepDown::Asked { by } => by,
        },
        () = stop.cancelled() => String::new(),
        () = reconciler.run() => bail!("the status writer stopped"),
        error = workloads::run(api.clone(), core.clone(), options.workloads()), if !options.no_workloads => return Err(error),
        _ = tasks.join_next() => bail!("a background task stopped"),
    };
    let wind_down = async {
        core.with(|core, _| core.wind_down());
        let drained = async {
            while core.with(|core, _| core.views().has_open_commits()) {
                sleep(Duration::from_millis(10)).await;
            }
        };
        let drained = timeout(DRAIN, drained).await.is_ok();
        drop(timeout(FLUSH, reconciler.flush()).await);
        drained
    };
    let drained = tokio::select! {
        _ = elector.hold(false) => false,
        drained = wind_down => drained,
    };
    tasks.shutdown().await;
    // With a Binding still in flight, the next leader must wait for the Lease to run out.
    Ok(drained.then_some(successor))
}
