//! A loopback proxy to the API server that records requests and injects faults.
//!
//! ```text
//! let fault = world.proxy().hold(requests("create", "pods/binding").after(2));
//! world.eventually("a third bind is under way", async || fault.hits() > 0).await;
//! fault.lift();
//! ```

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use kube::Client;
use muster::sandbox::Cluster;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Match, Seen, requests};

pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: PathBuf,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

struct Shared {
    upstream: Client,
    rules: Mutex<Vec<Arc<Rule>>>,
    seen: Mutex<Vec<Seen>>,
    /// Cancelled, and replaced, to end the watches that are open.
    watches: Mutex<CancellationToken>,
}

struct Rule {
    pattern: Match,
    stage: Stage,
    effect: Effect,
    matched: AtomicUsize,
    lifted: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Request,
    Reply,
    Event,
}

enum Effect {
    Delay(Duration),
    Hold,
    /// The status stands in for a request or a reply. An event is just lost.
    Fail(u16),
    /// A 429 with this `Retry-After`.
    Throttle(Duration),
}

/// Lasts until it is lifted or dropped, which also releases whatever it holds or delays.
#[must_use = "a fault is lifted when it is dropped"]
pub struct Fault(Arc<Rule>);

impl Fault {
    /// How many requests or events it has affected.
    pub fn hits(&self) -> usize {
        self.0.matched.load(SeqCst).saturating_sub(self.0.pattern.skip).min(self.0.pattern.times)
    }

    pub fn lift(&self) {
        self.0.lifted.cancel();
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        self.lift();
    }
}

impl Proxy {
    /// Requests go on with the identity of `upstream`.
    pub fn start(cluster: &Cluster, upstream: Client) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "users": [{"name": "proxy", "user": {}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        let kubeconfig = cluster.dir().join(cluster.unique("proxy-kubeconfig"));
        std::fs::write(&kubeconfig, config.to_string()).unwrap();

        let shared =
            Arc::new(Shared { upstream, rules: Mutex::default(), seen: Mutex::default(), watches: Mutex::default() });
        let listener = tokio::net::TcpListener::from_std(listener).unwrap().tap_io(|tcp| drop(tcp.set_nodelay(true)));
        let server = axum::serve(listener, axum::Router::new().fallback(relay).with_state(shared.clone()));
        Self { shared, kubeconfig, _server: AbortOnDropHandle::new(tokio::spawn(server.into_future())) }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Answers with this status, and the API server never sees the request.
    pub fn fail(&self, pattern: Match, status: u16) -> Fault {
        self.add(pattern, Stage::Request, Effect::Fail(status))
    }

    /// Answers with 429 and `Retry-After`, as API Priority and Fairness does.
    pub fn throttle(&self, pattern: Match, retry_after: Duration) -> Fault {
        self.add(pattern, Stage::Request, Effect::Throttle(retry_after))
    }

    /// Keeps requests from the API server. One whose caller hangs up meanwhile is never sent.
    pub fn hold(&self, pattern: Match) -> Fault {
        self.add(pattern, Stage::Request, Effect::Hold)
    }

    pub fn delay(&self, pattern: Match, delay: Duration) -> Fault {
        self.add(pattern, Stage::Request, Effect::Delay(delay))
    }

    /// The request takes effect, but its caller gets this status.
    pub fn fail_reply(&self, pattern: Match, status: u16) -> Fault {
        self.add(pattern, Stage::Reply, Effect::Fail(status))
    }

    pub fn hold_reply(&self, pattern: Match) -> Fault {
        self.add(pattern, Stage::Reply, Effect::Hold)
    }

    pub fn delay_reply(&self, pattern: Match, delay: Duration) -> Fault {
        self.add(pattern, Stage::Reply, Effect::Delay(delay))
    }

    /// Loses the watch events of a resource such as `pods`, bookmarks included. The watches stay open.
    pub fn swallow_events(&self, resource: &str) -> Fault {
        self.add(requests("watch", resource), Stage::Event, Effect::Fail(0))
    }

    pub fn hold_events(&self, resource: &str) -> Fault {
        self.add(requests("watch", resource), Stage::Event, Effect::Hold)
    }

    /// Each event arrives this long after it happened, in order.
    pub fn delay_events(&self, resource: &str, delay: Duration) -> Fault {
        self.add(requests("watch", resource), Stage::Event, Effect::Delay(delay))
    }

    /// Ends every open watch without an error, as the API server does to a slow reader.
    pub fn end_watches(&self) {
        std::mem::take(&mut *self.shared.watches.lock().unwrap()).cancel();
    }

    /// The matching requests so far, oldest first, whether or not they went through.
    pub fn seen(&self, pattern: Match) -> Vec<Seen> {
        self.shared.seen.lock().unwrap().iter().filter(|seen| pattern.matches(seen)).cloned().collect()
    }

    pub fn count(&self, pattern: Match) -> usize {
        self.seen(pattern).len()
    }

    /// Starts the record afresh.
    pub fn forget(&self) {
        self.shared.seen.lock().unwrap().clear();
    }

    fn add(&self, pattern: Match, stage: Stage, effect: Effect) -> Fault {
        let rule = Arc::new(Rule { pattern, stage, effect, matched: 0.into(), lifted: CancellationToken::new() });
        let mut rules = self.shared.rules.lock().unwrap();
        rules.retain(|rule| !rule.lifted.is_cancelled());
        rules.push(rule.clone());
        Fault(rule)
    }
}

impl Shared {
    /// The rules that affect what is at this stage now. Each counts it.
    fn strike(&self, stage: Stage, seen: &Seen) -> Vec<Arc<Rule>> {
        let strikes = |rule: &&Arc<Rule>| {
            let Match { skip, times, .. } = rule.pattern;
            rule.stage == stage
                && !rule.lifted.is_cancelled()
                && rule.pattern.matches(seen)
                && rule.matched.fetch_add(1, SeqCst).checked_sub(skip).is_some_and(|index| index < times)
        };
        self.rules.lock().unwrap().iter().filter(strikes).cloned().collect()
    }
}

/// Sits out the delays and holds, and stops at the first failure.
async fn suffer(rules: Vec<Arc<Rule>>, since: Instant) -> Result<(), u16> {
    for rule in rules {
        match rule.effect {
            Effect::Delay(delay) => drop(timeout_at(since + delay, rule.lifted.cancelled()).await),
            Effect::Hold => rule.lifted.cancelled().await,
            Effect::Fail(status) => return Err(status),
            Effect::Throttle(_) => return Err(429),
        }
    }
    Ok(())
}

async fn relay(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    forward(shared, request).await.unwrap_or_else(|code| {
        let status = StatusCode::from_u16(code).expect("a fault's status is valid");
        let reason = match code {
            422 => "Invalid".to_owned(),
            500 | 502 => "InternalError".to_owned(),
            504 => "Timeout".to_owned(),
            _ => status.canonical_reason().unwrap_or_default().replace(' ', ""),
        };
        let body = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code, "reason": reason, "message": format!("{status} from the fault proxy"),
        });
        (status, axum::Json(body)).into_response()
    })
}

async fn forward(shared: Arc<Shared>, request: Request) -> Result<Response, u16> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(|_| 400u16)?.to_bytes();
    let seen = Seen::read(&head, &body);
    shared.seen.lock().unwrap().push(seen.clone());
    let ended = shared.watches.lock().unwrap().clone();
    let rules = shared.strike(Stage::Request, &seen);
    if let Some(Effect::Throttle(wait)) = rules.first().map(|rule| &rule.effect) {
        return Ok((StatusCode::TOO_MANY_REQUESTS, [(header::RETRY_AFTER, wait.as_secs().to_string())]).into_response());
    }
    suffer(rules, seen.at).await?;

    // Events are split at line ends, so they must not be compressed.
    for name in [header::HOST, header::AUTHORIZATION, header::ACCEPT_ENCODING, header::TRANSFER_ENCODING] {
        head.headers.remove(name);
    }
    let reply = shared.upstream.send(http::Request::from_parts(head, body.into())).await.map_err(|_| 502u16)?;
    suffer(shared.strike(Stage::Reply, &seen), Instant::now()).await?;

    let (mut head, body) = reply.into_parts();
    head.headers.remove(header::TRANSFER_ENCODING);
    let is_watch = seen.verb == "watch" && head.status.is_success();
    Ok(Response::from_parts(head, if is_watch { events(shared, seen, body, ended) } else { Body::new(body) }))
}

/// Reads ahead of the faults, so that a delay shifts events and does not add up between them.
fn events(shared: Arc<Shared>, watch: Seen, mut upstream: kube::client::Body, ended: CancellationToken) -> Body {
    let (sender, receiver) = mpsc::unbounded_channel();
    let reader = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut buffer = Vec::new();
        while let Some(Ok(frame)) = upstream.frame().await {
            buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let event: Vec<u8> = buffer.drain(..=end).collect();
                sender.send((event, shared.strike(Stage::Event, &watch), Instant::now())).ok();
            }
        }
    }));
    let events = stream::unfold((receiver, reader), |(mut receiver, reader)| async move {
        loop {
            let (event, rules, at) = receiver.recv().await?;
            if suffer(rules, at).await.is_ok() {
                return Some((std::io::Result::Ok(event), (receiver, reader)));
            }
        }
    });
    Body::from_stream(events.take_until(ended.cancelled_owned()))
}
