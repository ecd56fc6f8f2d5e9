//! Free loopback ports for child processes, and plain HTTP to them.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::net::TcpSocket;

/// Below the range that kernels hand out, so no outgoing connection takes a port before its server listens.
const PORTS: Range<u16> = 11_000..30_000;

/// A TCP port that no other local cluster will pick while this value lives, even while its server restarts.
pub struct Port {
    address: SocketAddr,
    /// The UDP port of the same number is the lock: it works across processes and dies with its holder.
    _claim: UdpSocket,
}

impl Port {
    pub fn claim() -> anyhow::Result<Self> {
        let mut tries = (0..1000).map(|_| Self::try_claim(rand::random_range(PORTS)));
        tries.find_map(Result::ok).with_context(|| format!("no free port on 127.0.0.1 in {PORTS:?}"))
    }

    fn try_claim(port: u16) -> std::io::Result<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let claim = UdpSocket::bind(address)?;
        // The probe never listens, so a copy that a concurrent fork holds for a moment is not in the server's way.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _claim: claim })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}

/// One request on a connection of its own, so dropping the future hangs up.
pub async fn request(method: Method, url: &str, body: impl Into<Bytes>) -> anyhow::Result<(StatusCode, String)> {
    let request = Request::builder().method(method).uri(url).header("content-type", "application/json");
    let client = Client::builder(TokioExecutor::new()).build_http();
    let response = client.request(request.body(Full::new(body.into()))?).await;
    let response = response.with_context(|| format!("calling {url}"))?;
    let status = response.status();
    let body = response.into_body().collect().await?.to_bytes();
    Ok((status, String::from_utf8_lossy(&body).into_owned()))
}

pub async fn answers_ok(url: &str) -> bool {
    matches!(request(Method::GET, url, "").await, Ok((StatusCode::OK, _)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_claimed_or_listened_on_is_not_handed_out() {
        let port = Port::claim().unwrap();
        let address = port.address();
        assert!(Port::try_claim(address.port()).is_err());
        let _server = std::net::TcpListener::bind(address).unwrap();
        drop(port);
        assert!(Port::try_claim(address.port()).is_err());
    }
}
