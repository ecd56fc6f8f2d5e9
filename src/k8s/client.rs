//! Requests to the API server, each with a deadline.
//!
//! A request that is answered with `Retry-After` returns its error only once that time has passed. So no caller can come
//! back early or use the freed slot for more, and what a server sends next rests on a decision made after the wait.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use kube::client::Body;

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{ApiError, ClientConfig, Fence};

/// The API server is told to give up after this long, so a write cannot land much later than we stop waiting.
const SERVER_TIMEOUT: &str = "timeout=5s";
const DEADLINE: Duration = Duration::from_secs(7);
const LIST_DEADLINE: Duration = Duration::from_secs(60);

/// How often a command sends a request again after `Retry-After`, as kubectl does.
const RETRIES: u32 = 10;

/// Is told of each failed request: its operation, and its HTTP status if there was an answer.
type ErrorObserver = dyn Fn(&'static str, Option<u16>) + Send + Sync;

/// A client. The `what` of each call names its operation, for [`Self::observing_errors`].
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    on_error: Arc<ErrorObserver>,
    retries: u32,
    fence: Option<Fence>,
}

impl Api {
    /// Its connections are driven by the runtime that this is called on.
    pub fn new(config: ClientConfig) -> anyhow::Result<Self> {
        let client = config.into_client().context("cannot use the kubeconfig")?;
        Ok(Self { client, on_error: Arc::new(|_, _| {}), retries: RETRIES, fence: None })
    }

    /// For a server, which sends nothing again without deciding again.
    pub fn without_retries(self) -> Self {
        Self { retries: 0, ..self }
    }

    /// Once `fence` has lapsed, every write fails unsent, as a 503.
    pub fn fenced(self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self }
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
        self.exchange("list", || Request::get(path).body(Body::empty()), LIST_DEADLINE).await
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
        let request = || {
            let request = Request::builder().method(&method).uri(with_query(path, SERVER_TIMEOUT));
            match body {
                Some((kind, body)) => request.header("content-type", kind).body(body.to_string().into_bytes().into()),
                None => request.body(Body::empty()),
            }
        };
        self.exchange(what, request, DEADLINE).await
    }

    async fn exchange(
        &self,
        what: &'static str,
        request: impl Fn() -> http::Result<Request<Body>>,
        deadline: Duration,
    ) -> Result<Bytes, ApiError> {
        let mut retries = self.retries;
        loop {
            let error = match timeout(deadline, async { read_body(self.open(request()).await?).await }).await {
                Ok(Ok(body)) => return Ok(body),
                Ok(Err(error)) => error,
                Err(_) => ApiError::NoAnswer(format!("no answer within {deadline:?}")),
            };
            self.count(what, &error);
            let Some(wait) = error.retry_after() else { return Err(error) };
            sleep(wait).await;
            let Some(fewer) = retries.checked_sub(1) else { return Err(error.without_retry_after()) };
            retries = fewer;
        }
    }

    /// Returns once the watch at `path` has an event, or has failed.
    pub async fn until_event(&self, path: &str) {
        match self.open(Request::get(path).body(Body::empty())).await {
            Ok(response) => drop(response.into_body().frame().await),
            Err(error) => sleep(error.retry_after().unwrap_or_default()).await,
        }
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
        if request.method() != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.holds()) {
            return Err(ApiError::Status { code: 503, message: "this Muster has stopped leading".to_owned() });
        }
        let response = self.client.send(request).await.map_err(ApiError::transport)?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status => {
                let retry_after = response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
                Err(ApiError::from_answer(status.as_u16(), retry_after, &read_body(response).await?))
            }
        }
    }
}

/// Each frame is let go at once, so that the connection uses its buffer again and a page is not held twice.
async fn read_body(response: Response<Body>) -> Result<Bytes, ApiError> {
    let (mut body, mut whole) = (response.into_body(), Vec::new());
    while let Some(frame) = body.frame().await {
        whole.extend_from_slice(&frame.map_err(ApiError::transport)?.into_data().unwrap_or_default());
    }
    Ok(whole.into())
}

/// `path` may have a query already.
pub(super) fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}
