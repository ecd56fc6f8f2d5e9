//! A relay between Muster and the API server that can expire the watches, which the server does not do on demand.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::StatusCode;
use http_body_util::BodyExt;
use muster::sandbox::Cluster;
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub struct Relay {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: kube::Client,
    expiry: CancellationToken,
    /// For each watch, how often it has been opened since the expiry. The first try is refused.
    tries: Mutex<HashMap<String, usize>>,
}

impl Relay {
    pub async fn start(cluster: &Cluster) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let kubeconfig = cluster.dir().join(cluster.unique("relay-kubeconfig"));
        let config = json!({
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay", "user": "relay"}}],
            "users": [{"name": "relay", "user": {}}],
            "clusters": [{"name": "relay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let shared =
            Arc::new(Shared { upstream: cluster.client(), expiry: Default::default(), tries: Mutex::default() });
        let router = axum::Router::new().fallback(relay).with_state(shared.clone());
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Self { shared, kubeconfig, _server: AbortOnDropHandle::new(server) })
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    pub fn is_watched(&self, resource: &str) -> bool {
        self.shared.tries.lock().expect("nothing panics under it").contains_key(&format!("/api/v1/{resource}"))
    }

    /// Ends every watch, and answers its next try with 410 Gone.
    pub fn expire_watches(&self) {
        self.shared.expiry.cancel();
    }

    /// Whether every watch has followed that answer, as it does once the new list is read.
    pub fn has_resumed(&self) -> bool {
        self.shared.tries.lock().expect("nothing panics under it").values().all(|tries| *tries > 1)
    }
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Result<Response, Response> {
    let failed = |error: &dyn std::fmt::Display| (StatusCode::BAD_GATEWAY, error.to_string()).into_response();
    let (mut head, body) = request.into_parts();
    let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
    let expired = shared.expiry.is_cancelled();
    if is_watch {
        let mut all = shared.tries.lock().expect("nothing panics under it");
        let tries = all.entry(head.uri.path().to_owned()).or_default();
        *tries += usize::from(expired);
        if *tries == 1 {
            return Err(StatusCode::GONE.into_response());
        }
    }
    head.headers.remove(http::header::HOST);
    let body = to_bytes(body, usize::MAX).await.map_err(|error| failed(&error))?;
    let response =
        shared.upstream.send(Request::from_parts(head, body.into())).await.map_err(|error| failed(&error))?;
    let end = if is_watch && !expired { shared.expiry.clone() } else { CancellationToken::new() };
    Ok(response.map(|body| Body::from_stream(body.into_data_stream().take_until(end.cancelled_owned()))))
}
