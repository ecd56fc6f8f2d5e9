//! Calls to a peer. Each has its own connection: they are rare, and a peer may have moved in between.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::uri::Authority;
use tonic::metadata::{AsciiMetadataKey, MetadataMap};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic_prost::ProstCodec;

use super::{Call, Request, Tls, wire};
use crate::api::flapp::PeerSpec;
use crate::workloads::validate::{Checks, shorten};

const DEADLINE: Duration = Duration::from_secs(15);

pub struct Dialer {
    tls: Option<Tls>,
}

impl Dialer {
    pub fn new(tls: Option<Tls>) -> Self {
        Self { tls }
    }

    pub async fn call(&self, call: &Call) -> Result<(), String> {
        let error = match tokio::time::timeout(DEADLINE, self.try_call(call)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => shorten(&error.root_cause().to_string(), 300),
            Err(_) => format!("no answer within {DEADLINE:?}"),
        };
        tracing::debug!(
            app = call.request.app(),
            rpc = call.request.rpc(),
            peer = call.peer.peer_url,
            error,
            "calling"
        );
        Err(error)
    }

    async fn try_call(&self, call: &Call) -> anyhow::Result<()> {
        let (channel, rpc) = (self.connect(&call.peer).await?, call.request.rpc());
        let status = match &call.request {
            Request::Register(message) => unary(channel, rpc, &call.peer, message.clone()).await,
            Request::Pair(message) => unary(channel, rpc, &call.peer, message.clone()).await,
            Request::Finish(message) | Request::ShutDown(message) => {
                unary(channel, rpc, &call.peer, message.clone()).await
            }
        }?;
        ensure!(status.code == 0, "code {}: {}", status.code, status.error_message);
        Ok(())
    }

    async fn connect(&self, peer: &PeerSpec) -> anyhow::Result<Channel> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let authority: Authority = if peer.authority.is_empty() { &peer.peer_url } else { &peer.authority }.parse()?;
        let mut endpoint = Endpoint::from_shared(format!("{scheme}://{}", peer.peer_url))?
            .origin(format!("{scheme}://{authority}").parse()?);
        if let Some(tls) = self.tls.clone() {
            let name = authority.host().trim_matches(['[', ']']);
            let config =
                ClientTlsConfig::new().identity(tls.identity).ca_certificate(tls.authorities).domain_name(name);
            endpoint = endpoint.tls_config(config)?;
        }
        Ok(endpoint.connect().await?)
    }
}

async fn unary<M: prost::Message + 'static>(
    channel: Channel,
    rpc: &str,
    peer: &PeerSpec,
    message: M,
) -> anyhow::Result<wire::Status> {
    let mut request = tonic::Request::new(message);
    *request.metadata_mut() = metadata(peer)?;
    request.set_timeout(DEADLINE);
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await?;
    match grpc.unary(request, wire::path(rpc).parse()?, ProstCodec::default()).await {
        Ok(response) => Ok(response.into_inner()),
        Err(status) => bail!("{:?}: {}", status.code(), status.message()),
    }
}

fn metadata(peer: &PeerSpec) -> anyhow::Result<MetadataMap> {
    let mut metadata = MetadataMap::new();
    for (name, value) in &peer.extra_headers {
        let key: AsciiMetadataKey = name.parse().ok().with_context(|| format!("{name:?} is not a header name"))?;
        metadata
            .insert(key, value.parse().ok().with_context(|| format!("the value of {name} is not valid in a header"))?);
    }
    Ok(metadata)
}

/// Whether the peer, which stands at `field`, could be called. Nothing is dialled.
pub fn check_peer(checks: &mut Checks, field: &str, peer: &PeerSpec) {
    let parse = |text: &str| text.parse::<Authority>().ok().filter(|one| !one.host().is_empty() && !text.contains('@'));
    let has_port = parse(&peer.peer_url).is_some_and(|address| address.port_u16().is_some());
    checks.require(has_port, format!("{field}.peerURL"), format_args!("{:?} is not host:port", peer.peer_url));
    let is_host = peer.authority.is_empty() || parse(&peer.authority).is_some();
    checks.require(is_host, format!("{field}.authority"), format_args!("{:?} is not a host name", peer.authority));
    if let Err(error) = metadata(peer) {
        checks.fail(format!("{field}.extraHeaders"), error);
    }
}
