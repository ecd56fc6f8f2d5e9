//! Answers peers. A request changes only the app's status, which the engine then acts on.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::routing::{MethodRouter, post};
use tonic::Status;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Server, ServerTlsConfig};
use tonic_prost::ProstCodec;

use super::{Request, Tls, wire};
use crate::k8s::syntax::is_object_name;
use crate::k8s::{Api, ApiError, name_selector};
use crate::workloads::adapter::Workload;
use crate::workloads::client::Objects;
use crate::workloads::{Options, flapp, validate};

/// How often a status write is tried again after the engine, or another peer, wrote first.
const CONFLICTS: usize = 8;

struct Service {
    api: Api,
    options: Options,
    /// Whether FLApps are Muster's to run.
    is_open: Box<dyn Fn() -> bool + Send + Sync>,
}

pub async fn serve(
    address: SocketAddr,
    tls: Option<Tls>,
    api: Api,
    options: Options,
    is_open: impl Fn() -> bool + Send + Sync + 'static,
) -> anyhow::Result<Infallible> {
    let mut server = Server::builder().timeout(Duration::from_secs(15)).max_concurrent_streams(32);
    if let Some(tls) = tls {
        let config = ServerTlsConfig::new().identity(tls.identity).client_ca_root(tls.authorities);
        server =
            server.tls_config(config.timeout(Duration::from_secs(10))).context("loading the --pairing-tls files")?;
    }
    let incoming = TcpIncoming::bind(address).with_context(|| format!("listening on --pairing-listen {address}"))?;
    tracing::info!(address = %incoming.local_addr()?, namespaces = ?options.pairing_namespaces, "pairing");

    let service = Arc::new(Service { api, options, is_open: Box::new(is_open) });
    let pong = async |()| Ok(wire::Status { code: 0, error_message: "Pong".to_owned() });
    let router = Routes::default()
        .into_axum_router()
        .route(&wire::path("Ping"), unary(pong))
        .route(&wire::path("Register"), service.route(Request::Register))
        .route(&wire::path("Pair"), service.route(Request::Pair))
        .route(&wire::path("Finish"), service.route(Request::Finish))
        .route(&wire::path("ShutDown"), service.route(Request::ShutDown));
    let serving = server.add_routes(router.into()).serve_with_incoming(incoming.with_nodelay(Some(true)));
    serving.await.context("serving --pairing-listen")?;
    anyhow::bail!("the pairing server stopped")
}

fn unary<M, F>(answer: impl Fn(M) -> F + Clone + Send + Sync + 'static) -> MethodRouter
where
    M: prost::Message + Default + 'static,
    F: Future<Output = Result<wire::Status, Status>> + Send + 'static,
{
    post(move |request: axum::extract::Request| async move {
        let method = tower::service_fn(move |request: tonic::Request<M>| {
            let answer = answer(request.into_inner());
            async { answer.await.map(tonic::Response::new) }
        });
        tonic::server::Grpc::new(ProstCodec::<wire::Status, M>::default()).unary(method, request).await
    })
}

impl Service {
    fn route<M: prost::Message + Default + 'static>(self: &Arc<Self>, wrap: fn(M) -> Request) -> MethodRouter {
        let service = self.clone();
        unary(move |message| {
            let service = service.clone();
            async move { service.answer(wrap(message)).await.map(|()| wire::Status::default()) }
        })
    }

    async fn answer(&self, request: Request) -> Result<(), Status> {
        flapp::check_request(&request)?;
        if matches!(request, Request::Finish(_)) {
            // Each party completes on its own workers.
            return Ok(());
        }
        for _ in 0..CONFLICTS {
            let app = self.find(request.app()).await?;
            let Some(status) = flapp::answer(&app, &self.options, &request)? else { return Ok(()) };
            match Objects::within(&self.api, flapp::KIND.resource, app.namespace()).set_status(&app, &status).await {
                Err(error) if error.is_conflict() => {}
                other => return other.map_err(internal),
            }
        }
        Err(Status::internal("the app's status keeps changing; try again"))
    }

    async fn find(&self, name: &str) -> Result<Workload, Status> {
        let mut apps = Vec::new();
        if (self.is_open)() && is_object_name(name) {
            let resource = flapp::KIND.resource;
            // With one namespace, the usual case, the API server reads one object and not all of them.
            let place = match self.options.pairing_namespaces.as_slice() {
                [only] if only != Options::ALL_NAMESPACES => Objects::within(&self.api, resource, only),
                _ => Objects::everywhere(&self.api, resource),
            };
            apps = place.list::<Workload>(&name_selector(name)).await.map_err(internal)?;
            apps.retain(|app| self.options.pairs_in(app.namespace()) && app.metadata.deletion_timestamp.is_none());
        }
        if !apps.iter().all(flapp::has_ended) {
            apps.retain(|app| !flapp::has_ended(app));
        }
        let name = validate::shorten(name, 253);
        match apps.len() {
            0 => Err(Status::internal(format!("app {name:?} not found"))),
            1 => Ok(apps.remove(0)),
            many => {
                Err(Status::failed_precondition(format!("the name {name:?} is ambiguous: {many} namespaces have it")))
            }
        }
    }
}

/// The cause stays in our log: the caller is another organisation.
fn internal(error: ApiError) -> Status {
    tracing::warn!(%error, "answering a peer");
    Status::internal("the app could not be read or written")
}
