//! Requests to the API server, each with a deadline and no hidden retry.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;

use serde::Deserialize;
use serde_json::Value;

use super::COMPONENT;
use super::connection::flatten;

/// The API server is told to give up after this long, so a write cannot land much later than we stop waiting.
const SERVER_TIMEOUT: &str = "timeout=5s";
const DEADLINE: Duration = Duration::from_secs(7);
const LIST_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{message}")]
    Status { code: u16, message: String },
    /// The request may or may not have been applied.
    #[error("{0}")]
    NoAnswer(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::NoAnswer(_) => None,
        }
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 401 | 408 | 429 | 500..))
    }

    pub(super) fn from_body(code: u16, body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Status {
            message: String,
        }
        let message = serde_json::from_slice(body).map_or_else(|_| format!("HTTP {code}"), |it: Status| it.message);
        Self::Status { code, message }
    }

    pub fn unreadable(error: serde_json::Error) -> Self {
        Self::NoAnswer(format!("unreadable answer: {error}"))
    }

    pub(super) fn transport(error: kube::Error) -> Self {
        Self::NoAnswer(anyhow::Error::from(error).root_cause().to_string())
    }
}

/// Is told of each failed request: its operation, and its HTTP status if there was an answer.
type ErrorObserver = dyn Fn(&'static str, Option<u16>) + Send + Sync;

/// A client. The `what` of each call names its operation, for [`Self::observing_errors`].
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    on_error: Arc<ErrorObserver>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> anyhow::Result<Self> {
        // kube's own retry would repeat a POST for minutes, long after the decision behind it has lapsed.
        config.default_retry = false;
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(COMPONENT)));
        let client = config.try_into().map_err(flatten).context("cannot use the kubeconfig")?;
        Ok(Self { client, on_error: Arc::new(|_, _| {}) })
    }

    pub fn observing_errors(self, observer: impl Fn(&'static str, Option<u16>) + Send + Sync + 'static) -> Self {
        Self { on_error: Arc::new(observer), ..self }
    }

    pub fn client(&self) -> &kube::Client {
        &self.client
    }

    /// `None` if there is no such object.
    pub async fn get(&self, what: &'static str, path: &str) -> Result<Option<Bytes>, ApiError> {
        match self.call(what, Method::GET, path, None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn get_json(&self, what: &'static str, path: &str) -> Result<Option<Value>, ApiError> {
        let parse = |body: Bytes| serde_json::from_slice(&body).map_err(|error| ApiError::NoAnswer(error.to_string()));
        self.get(what, path).await?.map(parse).transpose()
    }

    /// One request, with the longer deadline of a list. [`Pages`](super::Pages) reads a list of any length.
    pub async fn list(&self, path: &str) -> Result<Bytes, ApiError> {
        self.exchange("list", Request::get(path).body(Body::empty()), LIST_DEADLINE).await
    }

    pub async fn post(&self, what: &'static str, path: &str, body: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::POST, path, Some(("application/json", body))).await
    }

    pub async fn put(&self, what: &'static str, path: &str, body: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::PUT, path, Some(("application/json", body))).await
    }

    pub async fn delete(&self, what: &'static str, path: &str, options: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::DELETE, path, Some(("application/json", options))).await
    }

    pub async fn merge(&self, what: &'static str, path: &str, patch: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::PATCH, path, Some(("application/merge-patch+json", patch))).await
    }

    /// For built-in kinds, whose lists merge by key.
    pub async fn merge_by_key(&self, what: &'static str, path: &str, patch: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::PATCH, path, Some(("application/strategic-merge-patch+json", patch))).await
    }

    /// A JSON Patch.
    pub async fn edit(&self, what: &'static str, path: &str, operations: &Value) -> Result<Bytes, ApiError> {
        self.call(what, Method::PATCH, path, Some(("application/json-patch+json", operations))).await
    }

    async fn call(
        &self,
        what: &'static str,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Bytes, ApiError> {
        let request = Request::builder().method(method).uri(with_query(path, SERVER_TIMEOUT));
        let request = match body {
            Some((kind, body)) => request.header("content-type", kind).body(body.to_string().into_bytes().into()),
            None => request.body(Body::empty()),
        };
        self.exchange(what, request, DEADLINE).await
    }

    async fn exchange(
        &self,
        what: &'static str,
        request: http::Result<Request<Body>>,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let exchange = async { read_body(self.open(request).await?).await };
        let result = tokio::time::timeout(deadline, exchange).await;
        let result = result.unwrap_or_else(|_| Err(ApiError::NoAnswer(format!("no answer within {deadline:?}"))));
        result.inspect_err(|error| self.count(what, error))
    }

    pub(super) fn count(&self, what: &'static str, error: &ApiError) {
        // A request for an object that has been deleted is routine, and no error of the API server.
        if error.code() != Some(404) {
            (self.on_error)(what, error.code());
        }
    }

    /// Sends a request and returns a successful response with its body unread.
    pub(super) async fn open(&self, request: http::Result<Request<Body>>) -> Result<Response<Body>, ApiError> {
        let request = request.map_err(|error| ApiError::Status { code: 400, message: error.to_string() })?;
        let response = self.client.send(request).await.map_err(ApiError::transport)?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => Err(ApiError::from_body(status.as_u16(), &read_body(response).await?)),
        }
    }
}

async fn read_body(response: Response<Body>) -> Result<Bytes, ApiError> {
    Ok(response.into_body().collect().await.map_err(ApiError::transport)?.to_bytes())
}

/// `path` may have a query already.
pub(super) fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}
