//! Admission webhooks: Muster's scheduler and gate for pods, who submitted an object, validation at `kubectl apply`,
//! and a guard on the marks of bound pods.
//!
//! Every replica serves them, and keeps the shared certificate and the registrations in step. No leader is needed,
//! because each write is conditional on what was read.

mod certificate;
mod derived;
mod hooks;
mod marks;
mod options;
mod pods;
mod registration;
mod review;
mod user;
mod validation;
mod warnings;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

pub use derived::Chains;
pub use options::Options;
pub use registration::unregister;
pub use review::Context;

use crate::k8s::{Api, ApiError, Resource};
use crate::workloads;
use crate::workloads::adapter::WorkloadKind;
use certificate::Certificate;
use registration::Registration;

/// How often the Secret and the registrations are read again.
const POLL: Duration = Duration::from_secs(5);

/// The same for the CRDs of workloads, which can be large.
const KINDS_POLL: Duration = Duration::from_secs(30);

pub struct Webhooks {
    listener: TcpListener,
    registrar: Registrar,
    serving: Certificate,
}

impl Webhooks {
    /// Gets a certificate and registers.
    pub async fn start(
        listener: TcpListener,
        options: Options,
        context: Context,
        no_workloads: bool,
    ) -> anyhow::Result<Self> {
        let mut registrar =
            Registrar { api: context.api.clone(), options, context: Arc::new(context), no_workloads, kinds: None };
        let serving = loop {
            match registrar.register(None).await {
                Ok(certificate) => break certificate,
                // Replicas that start together race for the first write.
                Err(error) if error.is_transient() || error.code() == Some(409) => {
                    warn!(%error, "cannot register the webhooks yet");
                    sleep(POLL / 10).await;
                }
                Err(error) => bail!("cannot register the webhooks: {error}; fix that, or leave out --webhook-listen"),
            }
        };
        info!(address = %listener.local_addr()?, "serving the webhooks");
        Ok(Self { listener, registrar, serving })
    }

    /// Serves until it is dropped.
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { listener, mut registrar, serving } = self;
        let router = review::router(registrar.context.clone());
        let tls = RustlsConfig::from_config(serving.server_config()?);
        let acceptor = RustlsAcceptor::new(tls.clone()).acceptor(NoDelayAcceptor::new());
        let server = axum_server::from_tcp(listener.into_std()?)?.acceptor(acceptor);
        tokio::select! {
            result = server.serve(router.into_make_service()) => result.context("the webhooks stopped"),
            result = registrar.run(serving, &tls) => result,
        }
    }
}

struct Registrar {
    api: Api,
    options: Options,
    context: Arc<Context>,
    no_workloads: bool,
    /// The kinds of workload that are Muster's to run, and when that was read.
    kinds: Option<(Vec<&'static WorkloadKind>, Instant)>,
}

impl Registrar {
    /// A new certificate is served one poll after it was registered, when every API server has heard of it.
    async fn run(&mut self, mut serving: Certificate, tls: &RustlsConfig) -> anyhow::Result<()> {
        let mut registered = serving.clone();
        loop {
            sleep(POLL).await;
            if registered != serving {
                serving = registered.clone();
                tls.reload_from_config(serving.server_config()?);
                info!("serving a new webhook certificate");
            }
            match self.register(Some(&serving)).await {
                Ok(certificate) => registered = certificate,
                Err(error) if error.code() == Some(409) => {}
                Err(error) => warn!(%error, "cannot keep the webhooks registered"),
            }
        }
    }

    /// The registrations are read before the Secret, so one that is written never goes back to an older certificate.
    async fn register(&mut self, serving: Option<&Certificate>) -> Result<Certificate, ApiError> {
        let (api, name) = (&self.api, &self.options.webhook_name);
        let kinds = match self.kinds.take().filter(|(_, read)| read.elapsed() < KINDS_POLL) {
            Some(known) => known,
            None if self.no_workloads => (Vec::new(), Instant::now()),
            None => (workloads::served(api, &self.context.workloads).await?, Instant::now()),
        };
        let (kinds, _) = self.kinds.insert(kinds);
        let endpoint = self.options.endpoint(api.client().default_namespace());
        let mutating = Registration::read(api, Resource::MUTATING_WEBHOOKS, name).await?;
        let validating = Registration::read(api, Resource::VALIDATING_WEBHOOKS, name).await?;
        let certificate = certificate::obtain(api, name, &endpoint.host(), serving).await?;
        let schedulers = &self.context.workloads.schedulers;
        mutating.set(api, &hooks::mutating(kinds, schedulers), &endpoint, &certificate).await?;
        validating.set(api, &hooks::validating(kinds, schedulers), &endpoint, &certificate).await?;
        Ok(certificate)
    }
}
