//! One term of leadership. It starts from an empty core, so nothing is ever carried over but what the cluster holds.
//!
//! The Lease is kept here, and all of the term's work is handed to the scheduling threads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Server, standby};
use crate::k8s::Fence;
use crate::k8s::lease::{Elector, StepDown};
use crate::podgroups::{Reconciler, tell_lone_pods};
use crate::records::Records;
use crate::runtime::feeds::{self, Caches};
use crate::runtime::{AutoscalerFeeds, CoreHandle, LeaderState, Recorder, Role, writes};
use crate::{autoscaling, bookings, queues, rollouts, workloads};

/// How long commits under way get to finish when a leader stops of its own accord. A pod's default grace is 30 s.
const DRAIN: Duration = Duration::from_secs(20);
const FLUSH: Duration = Duration::from_secs(1);

pub async fn lead_when_possible(server: &Server<'_>, elector: &Elector) -> anyhow::Result<()> {
    let Server { replica, threads, stop, .. } = server;
    while !stop.is_cancelled() {
        let elected = async {
            replica.watchdog.until_moving().await;
            standby::until_elected(server, elector).await
        };
        let Some(acquired) = stop.run_until_cancelled(elected).await else { break };
        let fence = acquired?;
        let successor = lead(server, elector, &fence).await;
        fence.revoke();
        if let Role::Leading(leader_state) = replica.role.send_replace(Role::Starting) {
            threads.handle().spawn(async move { leader_state.core.dismiss_callers() });
        }
        match successor? {
            Some(successor) => elector.hand_over(&successor).await,
            None => warn!("lost the Lease; binding has stopped"),
        }
    }
    Ok(())
}

/// Returns whom to give the Lease to, with an empty name for anyone. `None` if it is to run out instead.
async fn lead(server: &Server<'_>, elector: &Elector, fence: &Fence) -> anyhow::Result<Option<String>> {
    let Server { options, replica, threads, stop, .. } = server;
    let api = server.api.clone().fenced(fence.clone());
    let (core, effects) = CoreHandle::new(options.settings());
    let core = Arc::new(core);
    let watches_requests = options.autoscalers.provisioning_class.is_some();
    let caches =
        Caches { autoscalers: AutoscalerFeeds { watches_requests, ..Default::default() }, ..Caches::default() };
    let Caches { groups, queues, bookings: booked, flavors, autoscalers, runs, freshness } = caches.clone();
    let (recorder, record) = Recorder::new(api.clone(), replica.metrics.clone(), core.clone());
    let mut reconciler = Reconciler::new(api.clone(), core.clone(), groups, recorder.clone(), options.adopt.clone());

    let (mut tasks, on) = (JoinSet::new(), threads.handle());
    let clock = core.clone();
    tasks.spawn_on(async move { clock.keep_time().await }, on);
    tasks.spawn_on(feeds::run(api.clone(), core.clone(), caches), on);
    tasks.spawn_on(autoscaling::run(api.clone(), core.clone(), autoscalers.nodes, options.autoscalers.clone()), on);
    tasks.spawn_on(bookings::run(api.clone(), core.clone(), booked), on);
    tasks.spawn_on(queues::run(api.clone(), core.clone(), queues, flavors, options.owners.auto_gangs), on);
    tasks.spawn_on(rollouts::run(api.clone(), core.clone(), recorder.clone()), on);
    tasks.spawn_on(tell_lone_pods(core.clone(), recorder.clone()), on);
    tasks.spawn_on(writes::run(effects, api.clone(), replica.metrics.clone(), core.clone(), recorder), on);
    tasks.spawn_on(record, on);
    let records = Arc::new(Records::new(
        api.clone(),
        core.clone(),
        replica.metrics.clone(),
        &options.lease_name,
        options.records,
    ));
    tasks.spawn_on(records.clone().run(elector.last_term_end()), on);
    let journal = reconciler.journal.clone();
    replica.role.send_replace(Role::Leading(LeaderState { core: core.clone(), freshness, journal, runs }));

    let ending = CancellationToken::new();
    let (ends, runs_workloads) = (ending.clone(), !options.no_workloads);
    let workloads = workloads::run(api, core.clone(), options.workloads());
    let mut reconcilers = threads.spawn(async move {
        tokio::select! {
            () = ends.cancelled() => {}
            () = reconciler.run() => bail!("the status writer stopped"),
            error = workloads, if runs_workloads => return Err(error),
        }
        Ok(wind_down(&core, &mut reconciler, &records).await)
    });

    let successor = tokio::select! {
        step_down = elector.hold(fence, true) => match step_down {
            StepDown::Lost => return Ok(None),
            StepDown::Asked { by } => by,
        },
        () = stop.cancelled() => String::new(),
        // A standby takes over even where no liveness probe ends this process.
        () = replica.watchdog.until_stuck() => return Ok(None),
        ended = &mut reconcilers => return ended?.map(|_| None),
        _ = tasks.join_next() => bail!("a background task stopped"),
    };
    ending.cancel();
    let drained = tokio::select! {
        _ = elector.hold(fence, false) => false,
        drained = reconcilers => drained??,
        // The wind-down's own timers do not run while it waits for the core.
        () = sleep(DRAIN + 2 * FLUSH) => false,
    };
    // With a Binding still in flight, the next leader must wait for the Lease to run out.
    Ok(drained.then_some(successor))
}

/// Returns whether every commit has ended.
async fn wind_down(core: &CoreHandle, reconciler: &mut Reconciler, records: &Records) -> bool {
    core.with(|core, _| core.wind_down());
    let drained = async {
        while core.with(|core, _| core.views().has_open_commits()) {
            sleep(Duration::from_millis(10)).await;
        }
    };
    let drained = timeout(DRAIN, drained).await.is_ok();
    drop(timeout(FLUSH, futures::future::join(reconciler.flush(), records.flush())).await);
    drained
}
