//! A server whose core is locked from outside, as a very long step would lock it.

mod native;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::body::Bytes;
use axum::{Json, Router};
use clap::Parser;
use http::{Method, StatusCode, Uri};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::*;
use crate::api::names;
use crate::runtime::Role;

/// What the API server gives the gate hook, and the chart's shortest probe.
const PROMPT: Duration = Duration::from_secs(3);

/// An API server with fixed lists and quiet watches, which stores what it is sent.
#[derive(Default)]
struct Store {
    objects: Mutex<HashMap<String, Value>>,
    /// By path. Any other list is empty.
    lists: HashMap<String, Vec<Value>>,
    renewals: AtomicUsize,
}

async fn answer(State(store): State<Arc<Store>>, method: Method, uri: Uri, body: Bytes) -> Response {
    let (path, query) = (uri.path(), uri.query().unwrap_or_default());
    if query.contains("watch=true") {
        let events = futures::stream::pending::<std::io::Result<Bytes>>();
        return axum::body::Body::from_stream(events).into_response();
    }
    if query.contains("limit=") {
        let items = store.lists.get(path).cloned().unwrap_or_default();
        return Json(json!({"metadata": {"resourceVersion": "1"}, "items": items})).into_response();
    }
    if path == POD_GROUP.discovery_path() {
        return Json(json!({"resources": [{"name": "podgroups/status"}]})).into_response();
    }
    let mut objects = store.objects.lock().unwrap();
    let Ok(object) = serde_json::from_slice::<Value>(&body) else {
        return objects.get(path).cloned().map(Json).ok_or(StatusCode::NOT_FOUND).into_response();
    };
    if let Some(whole) = path.strip_suffix("/status").and_then(|path| objects.get_mut(path)) {
        let version: u64 = crate::json::text(&whole["metadata"]["resourceVersion"]).parse().unwrap();
        json_patch::merge(whole, &object);
        whole["metadata"]["resourceVersion"] = (version + 1).to_string().into();
        return Json(whole.clone()).into_response();
    }
    let name = object["metadata"]["name"].as_str().unwrap_or_default();
    objects.insert(if method == Method::POST { format!("{path}/{name}") } else { path.to_owned() }, object.clone());
    store.renewals.fetch_add(usize::from(object["kind"] == "Lease"), SeqCst);
    Json(object).into_response()
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    options: Options,
}

struct Leader {
    replica: Arc<Replica>,
    store: Arc<Store>,
    extender: String,
    operations: String,
    webhooks: String,
    _tasks: [AbortOnDropHandle<anyhow::Result<()>>; 2],
    _kubeconfig: tempfile::NamedTempFile,
}

impl Leader {
    async fn start(replica: Replica) -> Self {
        Self::start_on(replica, Store::default()).await
    }

    async fn start_on(replica: Replica, store: Store) -> Self {
        let (replica, store) = (Arc::new(replica), Arc::new(store));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let config = json!({
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it"}}],
            "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let free = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [extender, operations, webhooks] = free.map(|listener| listener.local_addr().unwrap());
        let flags = Flags::parse_from([
            "serve".to_owned(),
            "--no-workloads".to_owned(),
            format!("--kubeconfig={}", kubeconfig.path().display()),
            format!("--listen={extender}"),
            format!("--metrics-listen={operations}"),
            format!("--webhook-listen={webhooks}"),
        ]);
        let api_server = tokio::spawn(serve(listener, Router::new().fallback(answer).with_state(store.clone())));
        let server = tokio::spawn(run_as(replica.clone(), flags.options));
        let leader = Self {
            replica,
            store,
            extender: format!("http://{extender}"),
            operations: format!("http://{operations}"),
            webhooks: format!("https://{webhooks}"),
            _tasks: [api_server, server].map(AbortOnDropHandle::new),
            _kubeconfig: kubeconfig,
        };
        eventually("it leads", async || leader.replica.core().is_some_and(|core| core.is_synced())).await;
        leader
    }

    /// Begins a step that lasts until the result is dropped.
    async fn begin_long_step(&self) -> std::sync::mpsc::Sender<()> {
        let core = self.replica.core().unwrap();
        let ((end, ended), (begin, begun)) = (std::sync::mpsc::channel(), tokio::sync::oneshot::channel());
        std::thread::spawn(move || core.with(|_, _| begin.send(()).map(|()| ended.recv())));
        begun.await.unwrap();
        end
    }

    async fn get(&self, path: &str) -> (StatusCode, String) {
        promptly(&self.operations, path, None).await
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(60), wait).await.unwrap_or_else(|_| panic!("never so: {what}"));
}

/// A GET, or a POST of `body`, on a new connection.
async fn call(origin: String, path: String, body: Option<Value>) -> (StatusCode, String) {
    let mut config = kube::Config::new(origin.parse().unwrap());
    (config.accept_invalid_certs, config.default_retry, config.root_cert) = (true, false, Some(Vec::new()));
    let request = http::Request::builder().method(if body.is_some() { Method::POST } else { Method::GET }).uri(path);
    let request = request.body(body.map(|body| body.to_string()).unwrap_or_default().into_bytes().into()).unwrap();
    let (head, body) = kube::Client::try_from(config).unwrap().send(request).await.unwrap().into_parts();
    (head.status, String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap())
}

async fn promptly(origin: &str, path: &str, body: Option<Value>) -> (StatusCode, String) {
    let answer = timeout(PROMPT, call(origin.to_owned(), path.to_owned(), body)).await;
    answer.unwrap_or_else(|_| panic!("{path} waits for the core"))
}

fn member() -> Value {
    let annotations = json!({ names::GROUP: "train", names::MIN_MEMBER: "2" });
    json!({
        "metadata": {"name": "train-0", "namespace": "default", "uid": "train-0", "annotations": annotations},
        "spec": {"schedulerName": names::MUSTER, "containers": [{"name": "main"}]},
    })
}

#[tokio::test]
async fn the_lease_the_probes_and_the_listeners_outlast_a_step_of_30_seconds() {
    let leader = Leader::start(Replica::default()).await;
    let (core, began) = (leader.replica.core().unwrap(), Instant::now());
    assert!(leader.get("/metrics").await.1.contains("\nmuster_gauges_stale 0"));
    let step = leader.begin_long_step().await;
    // More callers than there are threads wait for the core.
    let filter = json!({"Pod": member(), "NodeNames": ["node"]});
    let filter = || tokio::spawn(call(leader.extender.clone(), "/filter".into(), Some(filter.clone())));
    let callers: Vec<_> = (0..=std::thread::available_parallelism().unwrap().get()).map(|_| filter()).collect();
    let page = tokio::spawn(call(leader.operations.clone(), "/gangs/default/train".into(), None));

    let review = json!({"request": {"uid": "1", "kind": {"kind": "Pod"}, "namespace": "default", "object": member()}});
    while began.elapsed() < Duration::from_secs(30) {
        let renewals = leader.store.renewals.load(SeqCst);
        assert_eq!(leader.get("/healthz").await.0, StatusCode::OK);
        assert_eq!(leader.get("/readyz").await, (StatusCode::OK, "leading\n".to_owned()));
        let (_, metrics) = leader.get("/metrics").await;
        assert!(
            metrics.contains("\nmuster_gauges_stale 1") && metrics.contains("muster_tracked_objects{"),
            "{metrics}"
        );
        assert_eq!(promptly(&leader.extender, "/filter", Some(json!({}))).await.0, StatusCode::BAD_REQUEST);
        for (hook, patches) in [("/scheduler", true), ("/gate", false)] {
            let (_, answer) = promptly(&leader.webhooks, hook, Some(review.clone())).await;
            assert!(answer.contains(r#""allowed":true"#) && answer.contains("JSONPatch") == patches, "{answer}");
        }
        eventually("the Lease is renewed", async || leader.store.renewals.load(SeqCst) > renewals).await;
    }
    assert_eq!(page.await.unwrap().0, StatusCode::SERVICE_UNAVAILABLE);
    assert!(callers.iter().all(|caller| !caller.is_finished()));
    drop(step);
    for caller in callers {
        assert_eq!(caller.await.unwrap().0, StatusCode::OK);
    }
    assert!(Arc::ptr_eq(&core, &leader.replica.core().unwrap()), "the term has gone on");
}

#[tokio::test]
async fn a_step_past_the_limit_fails_healthz_and_ends_the_term() {
    let mut replica = Replica::default();
    replica.watchdog.limit = Duration::from_secs(3);
    let leader = Leader::start(replica).await;
    let step = leader.begin_long_step().await;
    eventually("/healthz fails", async || leader.get("/healthz").await.0 == StatusCode::SERVICE_UNAVAILABLE).await;
    eventually("the term ends", async || matches!(leader.replica.role(), Role::Starting)).await;
    assert!(leader.get("/healthz").await.1.contains("has lasted over 3s"));
    drop(step);
    eventually("it leads again", async || leader.get("/readyz").await.0 == StatusCode::OK).await;
    assert_eq!(leader.get("/healthz").await.0, StatusCode::OK);
}
