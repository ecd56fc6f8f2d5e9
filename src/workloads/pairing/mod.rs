//! Fedlearner's pairing protocol over gRPC: the messages, a client and a server. What they mean is in `flapp`.

mod client;
mod server;
pub mod wire;

use anyhow::Context;
use tonic::transport::{Certificate, Identity};

pub use self::client::{Dialer, check_peer};
pub use self::server::serve;
use super::Options;
use crate::api::flapp::PeerSpec;

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Register(wire::RegisterRequest),
    Pair(wire::PairRequest),
    Finish(wire::EndRequest),
    ShutDown(wire::EndRequest),
}

impl Request {
    pub fn rpc(&self) -> &'static str {
        match self {
            Self::Register(_) => "Register",
            Self::Pair(_) => "Pair",
            Self::Finish(_) => "Finish",
            Self::ShutDown(_) => "ShutDown",
        }
    }

    fn app(&self) -> &str {
        match self {
            Self::Register(request) => &request.app_id,
            Self::Pair(request) => &request.app_id,
            Self::Finish(request) | Self::ShutDown(request) => &request.app_id,
        }
    }
}

/// A request on its way to a peer.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// The same whenever the same thing is said to the same peer.
    pub id: String,
    pub peer: PeerSpec,
    pub request: Request,
}

/// This party's certificate, and whom it trusts.
#[derive(Clone)]
pub struct Tls {
    identity: Identity,
    authorities: Certificate,
}

impl Tls {
    pub fn load(options: &Options) -> anyhow::Result<Option<Self>> {
        let (Some(cert), Some(key), Some(ca)) =
            (&options.pairing_tls_cert, &options.pairing_tls_key, &options.pairing_tls_ca)
        else {
            return Ok(None);
        };
        let read = |flag: &str, path: &std::path::Path| {
            let pem = std::fs::read_to_string(path).with_context(|| format!("reading {flag} {}", path.display()))?;
            anyhow::ensure!(pem.contains("-----BEGIN "), "{flag} {} is not a PEM file", path.display());
            Ok(pem)
        };
        Ok(Some(Self {
            identity: Identity::from_pem(read("--pairing-tls-cert", cert)?, read("--pairing-tls-key", key)?),
            authorities: Certificate::from_pem(read("--pairing-tls-ca", ca)?),
        }))
    }
}
