//! The other party, played at the level of HTTP/2 frames so that it shares no gRPC code with Muster.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderMap, HeaderValue};
use http_body_util::{BodyExt, Full};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio_util::task::AbortOnDropHandle;

fn frame(message: &[u8]) -> Full<Bytes> {
    Full::new([&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into())
}

/// A length-delimited protobuf field, of under 128 bytes.
pub fn field(number: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let content = content.as_ref();
    assert!(content.len() < 128);
    [&[number << 3 | 2, content.len() as u8], content].concat()
}

/// Makes a cleartext call. Returns the gRPC status and the reply, or `None` if the connection fails.
pub async fn call(address: SocketAddr, rpc: &str, message: &[u8]) -> Option<(u8, Vec<u8>)> {
    let request = http::Request::post(format!("http://{address}/fedlearner.PairingService/{rpc}"));
    let request = request.header("content-type", "application/grpc").header("te", "trailers").body(frame(message));
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let (head, body) = client.request(request.unwrap()).await.ok()?.into_parts();
    let body = body.collect().await.ok()?;
    let code = body.trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().parse().unwrap();
    Some((code, body.to_bytes().get(5..).unwrap_or_default().to_vec()))
}

/// A call's head and its message.
type Received = (Parts, Vec<u8>);

/// Records calls. It accepts `Pair`, and answers all else with a `Status` whose code is 1.
pub struct Peer {
    pub address: SocketAddr,
    calls: Arc<Mutex<Vec<Received>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Peer {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, calls) = (listener.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let record = calls.clone();
        let answer = async move |head: Parts, body: Bytes| {
            let status: &[u8] = if head.uri.path().ends_with("/Pair") { &[] } else { &[0x08, 1] };
            record.lock().unwrap().push((head, body[5..].to_vec()));
            let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), HeaderValue::from(0))]);
            let body = frame(status).with_trailers(async { Some(Ok(trailers)) });
            ([("content-type", "application/grpc")], axum::body::Body::new(body))
        };
        let server = axum_server::from_tcp(listener.into_std().unwrap()).unwrap();
        let server = server.serve(axum::Router::new().fallback(answer).into_make_service());
        Self { address, calls, _server: AbortOnDropHandle::new(tokio::spawn(server)) }
    }

    pub fn calls(&self, rpc: &str) -> Vec<Received> {
        let path = format!("/fedlearner.PairingService/{rpc}");
        self.calls.lock().unwrap().iter().filter(|(head, _)| head.uri.path() == path).cloned().collect()
    }
}
