//! Who may call the extender. Anyone who reaches `/bind` can place pods, so off loopback callers need a certificate.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio::net::TcpListener;
use tracing::{info, warn};

/// How often the files are read again, to pick up a renewal.
const RELOAD: Duration = Duration::from_secs(2);

#[derive(clap::Args, Default)]
#[group(skip)]
pub struct Options {
    /// Serve the extender over mutual TLS with this PEM certificate chain. The three files are reloaded when they change
    #[arg(long, value_name = "FILE", requires_all = ["extender_tls_key", "extender_client_ca"])]
    extender_tls_cert: Option<PathBuf>,
    /// That certificate's PEM private key
    #[arg(long, value_name = "FILE", requires = "extender_tls_cert")]
    extender_tls_key: Option<PathBuf>,
    /// The PEM authority that signs kube-scheduler's client certificate. Whoever it signs for can place pods
    #[arg(long, value_name = "FILE", requires = "extender_tls_cert")]
    extender_client_ca: Option<PathBuf>,
    /// Serve the extender off loopback without TLS, so that anyone who reaches it can place pods
    #[arg(long, conflicts_with = "extender_tls_cert")]
    insecure_extender: bool,
}

impl Options {
    /// How to serve on `address`: `None` is plain HTTP.
    pub fn for_address(&self, address: SocketAddr) -> anyhow::Result<Option<Mutual>> {
        if let (Some(cert), Some(key), Some(ca)) =
            (&self.extender_tls_cert, &self.extender_tls_key, &self.extender_client_ca)
        {
            let files = Files { cert: cert.clone(), key: key.clone(), ca: ca.clone() };
            let loaded = files.read()?;
            return Ok(Some(Mutual { config: RustlsConfig::from_config(loaded.config()?), files, loaded }));
        }
        match (address.ip().to_canonical().is_loopback(), self.insecure_extender) {
            (true, _) => {}
            (false, true) => warn!(%address, "the extender has no TLS: anyone who reaches it can place pods"),
            (false, false) => bail!(
                "--listen {address} is not loopback, and anyone who reaches it could place pods; give \
                 --extender-tls-cert, --extender-tls-key and --extender-client-ca, or --insecure-extender"
            ),
        }
        Ok(None)
    }
}

pub struct Mutual {
    files: Files,
    loaded: Material,
    config: RustlsConfig,
}

impl Mutual {
    pub async fn serve(mut self, listener: TcpListener, router: axum::Router) -> anyhow::Result<()> {
        let acceptor = RustlsAcceptor::new(self.config.clone()).acceptor(NoDelayAcceptor::new());
        let server = axum_server::from_tcp(listener.into_std()?)?.acceptor(acceptor);
        let renew = async {
            let mut complaint = None;
            loop {
                tokio::time::sleep(RELOAD).await;
                let fault = self.reload().err().map(|error| format!("{error:#}"));
                if let Some(error) = fault.as_ref().filter(|_| fault != complaint) {
                    warn!(error, "keeping the extender's previous certificates");
                }
                complaint = fault;
            }
        };
        tokio::select! {
            result = server.serve(router.into_make_service()) => result.context("the extender stopped"),
            never = renew => never,
        }
    }

    fn reload(&mut self) -> anyhow::Result<()> {
        let current = self.files.read()?;
        if current != self.loaded {
            self.config.reload_from_config(current.config()?);
            self.loaded = current;
            info!("reloaded the extender's certificates");
        }
        Ok(())
    }
}

struct Files {
    cert: PathBuf,
    key: PathBuf,
    ca: PathBuf,
}

#[derive(PartialEq)]
struct Material {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    authorities: Vec<CertificateDer<'static>>,
}

impl Files {
    fn read(&self) -> anyhow::Result<Material> {
        let named = |flag: &str, file: &Path| format!("cannot use {flag} {}", file.display());
        let key = || PrivateKeyDer::from_pem_slice(&std::fs::read(&self.key)?).context("it holds no PEM private key");
        Ok(Material {
            chain: certificates(&self.cert).with_context(|| named("--extender-tls-cert", &self.cert))?,
            key: key().with_context(|| named("--extender-tls-key", &self.key))?,
            authorities: certificates(&self.ca).with_context(|| named("--extender-client-ca", &self.ca))?,
        })
    }
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&std::fs::read(file)?).collect::<Result<Vec<_>, _>>()?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}

impl Material {
    /// It offers no HTTP/2, whose limit on streams would cap the members that can wait in bind calls at once.
    fn config(&self) -> anyhow::Result<Arc<ServerConfig>> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but it is the provider that kube links")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut roots = RootCertStore::empty();
        for authority in &self.authorities {
            roots.add(authority.clone()).context("cannot use --extender-client-ca")?;
        }
        let callers = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(callers)
            .with_single_cert(self.chain.clone(), self.key.clone_key());
        Ok(Arc::new(config.context("--extender-tls-key does not go with --extender-tls-cert")?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_unless_asked_for_outright() {
        let allows = |options: &Options, address: &str| options.for_address(address.parse().unwrap()).is_ok();
        let insecure = Options { insecure_extender: true, ..Options::default() };
        for address in ["127.0.0.1:1", "127.8.8.8:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allows(&Options::default(), address), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            assert!(!allows(&Options::default(), address) && allows(&insecure, address), "{address}");
        }
    }
}
