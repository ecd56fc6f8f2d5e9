//! `muster serve`: the listeners, and one term of leadership after another.

mod options;
mod standby;
mod term;
#[cfg(test)]
mod tests;
mod threads;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

pub use options::Options;
use threads::SchedulingThreads;

use crate::api::resources::POD_GROUP;
use crate::extender::{self, tls};
use crate::json::items;
use crate::k8s::Api;
use crate::k8s::lease::Elector;
use crate::runtime::Replica;
use crate::webhooks::{self, Webhooks};
use crate::{dashboard, operations};

/// How long a request for the dashboard waits for a busy core.
const PAGE_PATIENCE: Duration = Duration::from_secs(5);

/// What leading and standing by have in common.
struct Server<'a> {
    options: &'a Options,
    replica: &'a Replica,
    threads: &'a SchedulingThreads,
    /// The client of the scheduling threads.
    api: Api,
    stop: &'a CancellationToken,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    run_as(Arc::default(), options).await
}

async fn run_as(replica: Arc<Replica>, options: Options) -> anyhow::Result<()> {
    options.owners.configure()?;
    let threads = SchedulingThreads::start()?;
    let mutual = options.tls.for_address(options.listen)?;
    let extender = listen("--listen", options.listen).await?;
    let operations_listener = listen("--metrics-listen", options.metrics_listen).await?;
    let operations_address = operations_listener.local_addr()?;
    let page = dashboard::router(replica.clone())
        .route_layer(middleware::from_fn_with_state((replica.clone(), threads.handle().clone()), beside_the_core));
    let page = dashboard::with_error_pages(page);
    let (front, apart) = match options.dashboard_listen {
        Some(address) => (operations::index(), Some((listen("--dashboard-listen", address).await?, page))),
        None => (page, None),
    };
    let config = options.connection.config().await?;
    let connect = |runtime: &Handle| {
        let (_entered, metrics) = (runtime.enter(), replica.metrics.clone());
        let api = Api::new(config.clone())?.without_retries();
        anyhow::Ok(api.observing_errors(move |operation, code| metrics.api_error(operation, code)))
    };
    // Each runtime has its own client, so that no renewal of the Lease uses a connection that the other one drives.
    let api = connect(&Handle::current())?;
    let stop = CancellationToken::new();
    let server = Server {
        options: &options,
        replica: &replica,
        threads: &threads,
        api: connect(threads.handle())?,
        stop: &stop,
    };
    let schedule = async {
        let start = async {
            check_cluster(&api, &config.cluster_url, options.wait_for_api_server).await?;
            let Some(address) = options.webhooks.webhook_listen else { return anyhow::Ok(None) };
            let listener = listen("--webhook-listen", address).await?;
            let context = webhooks::Context {
                api: api.clone(),
                replica: replica.clone(),
                workloads: options.workloads(),
                users: Default::default(),
                chains: webhooks::Chains::new(options.owners.auto_gangs),
            };
            Webhooks::start(listener, options.webhooks.clone(), context, options.no_workloads).await.map(Some)
        };
        let Some(webhooks) = stop.run_until_cancelled(start).await.transpose()? else { return Ok(()) };

        // While we have the port, no other process on this host has this identity.
        let identity = format!("{}_{}", host_name(), extender.local_addr()?);
        info!(extender = %extender.local_addr()?, operations = %operations_address, "listening");
        let elector = Elector::new(api.clone(), options.lease_name.clone(), identity, replica.demand.clone());
        let extender = threads.spawn(serve_extender(extender.into_std()?, mutual, extender::router(replica.clone())));
        tokio::select! {
            result = term::lead_when_possible(&server, &elector) => result,
            result = extender => result?,
            Some(result) = async { Some(webhooks?.run().await) } => result,
        }
    };
    // Probes and signals are answered while the API server is awaited, too.
    tokio::select! {
        result = schedule => result,
        result = serve(operations_listener, operations::router(replica.clone()).merge(front)) => result,
        Some(result) = async { let (listener, page) = apart?; Some(serve(listener, page).await) } => result,
        result = stop_on_signal(&stop) => result,
        () = replica.watchdog.run(threads.handle(), || replica.core()) => bail!("the watchdog stopped"),
    }
}

async fn listen(flag: &str, address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| anyhow!("cannot listen on {address}: {error}; choose another {flag}"))
}

async fn serve(listener: TcpListener, router: axum::Router) -> anyhow::Result<()> {
    // Without it, a small reply can wait 40 ms for an acknowledgement while kube-scheduler does nothing.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, router).await.context("the server stopped")
}

/// Moves a request for the dashboard, which locks the core, to the scheduling threads.
async fn beside_the_core(
    State((replica, scheduling)): State<(Arc<Replica>, Handle)>,
    request: Request,
    next: Next,
) -> Response {
    let busy = (http::StatusCode::SERVICE_UNAVAILABLE, "the scheduler is busy\n");
    if let Some(core) = replica.core()
        && core.ask(Instant::now() + PAGE_PATIENCE, |_| ()).await.is_none()
    {
        return busy.into_response();
    }
    AbortOnDropHandle::new(scheduling.spawn(next.run(request))).await.unwrap_or_else(|_| busy.into_response())
}

/// The listener comes unregistered, to be polled by the runtime that serves it.
async fn serve_extender(
    listener: std::net::TcpListener,
    tls: Option<tls::Mutual>,
    router: axum::Router,
) -> anyhow::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    match tls {
        Some(mutual) => mutual.serve(listener, router).await,
        None => serve(listener, router).await,
    }
}

/// Fails with one line that says what to do.
async fn check_cluster(api: &Api, url: &http::Uri, wait: bool) -> anyhow::Result<()> {
    const INSTALL: &str = "run `muster crds | kubectl apply --server-side -f -`";
    let answer = loop {
        match api.get_json("discovery", &POD_GROUP.discovery_path()).await {
            // An API server that is starting refuses everyone until it has read its roles.
            Err(error) if wait && (error.is_transient() || error.code() == Some(403)) => {
                warn!(%url, %error, "waiting for the API server");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            answer => break answer,
        }
    };
    match answer {
        Ok(Some(found)) if items(&found["resources"]).iter().any(|it| it["name"] == "podgroups/status") => Ok(()),
        Ok(Some(_)) => bail!("the PodGroup CRD is an older one with no status subresource; {INSTALL}"),
        Ok(None) => bail!("the PodGroup CRD is not installed; {INSTALL}"),
        Err(error) if error.code().is_some() => {
            bail!("the API server at {url} answered: {error}; check the credentials")
        }
        Err(error) => {
            bail!("cannot reach the API server at {url}: {error}; check --kubeconfig and that the cluster is up")
        }
    }
}

/// The first signal asks for a clean stop, and a second ends the process at once.
async fn stop_on_signal(stop: &CancellationToken) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    loop {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if stop.is_cancelled() {
            bail!("stopped by a second signal");
        }
        info!("stopping");
        stop.cancel();
    }
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is writable for the length given, and its last byte stays zero.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}
