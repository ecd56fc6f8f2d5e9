//! The operations port: the probes, and the scrape of the metrics. None of them waits for a busy core.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::time::Instant;

use crate::observe::{Gauges, Reading};
use crate::runtime::{Replica, Role};

/// How long a scrape waits for the core.
const PATIENCE: Duration = Duration::from_secs(1);

pub fn router(replica: Arc<Replica>) -> Router {
    let last = Arc::new(Mutex::default());
    Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(async move |replica| metrics(replica, &last).await))
        .with_state(replica)
}

/// What `/` shows when the dashboard is served elsewhere.
pub fn index() -> Router {
    Router::new().route("/", get(async || "Muster\n\n/metrics\n/healthz\n/readyz\n"))
}

async fn healthz(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    let watchdog = &replica.watchdog;
    match watchdog.is_stuck() {
        false => (StatusCode::OK, "ok\n".to_owned()),
        true => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("one step of the scheduler has lasted over {:?}\n", watchdog.limit),
        ),
    }
}

async fn readyz(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    match replica.role() {
        Role::Leading(term) if term.core.is_synced() => (StatusCode::OK, "leading\n"),
        Role::StandingBy(_) => (StatusCode::OK, "standing by\n"),
        Role::Leading(_) => (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n"),
        Role::Starting => (StatusCode::SERVICE_UNAVAILABLE, "looking for the Lease\n"),
    }
}

/// `last` is what the core last gave a scrape. It stands in while the core is busy, so that no gauge drops to zero.
async fn metrics(State(replica): State<Arc<Replica>>, last: &Mutex<Gauges>) -> impl IntoResponse + use<> {
    let reading = match replica.role() {
        Role::Leading(term) => {
            let fresh = term.core.ask(Instant::now() + PATIENCE, |core| core.views().metrics_snapshot()).await;
            let (mut last, is_busy) = (last.lock().expect("a panic ends the process"), fresh.is_none());
            if let Some(fresh) = fresh {
                *last = Arc::new(fresh);
            }
            let (snapshot, now) = (last.clone(), term.core.now());
            Reading { leading: true, is_busy, snapshot, now, cache_ages: term.freshness.ages() }
        }
        _ => Reading::default(),
    };
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], classic(&replica.metrics.render(&reading)))
}

/// OpenMetrics as Prometheus's own text format, which promtool and more scrapers read. There, a counter is described
/// under its full name.
fn classic(text: &str) -> String {
    let counters: Vec<&str> =
        text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
    let line = |line: &str| match line.strip_prefix("# ").and_then(|comment| comment.split(' ').nth(1)) {
        Some(name) if counters.contains(&name) => line.replacen(name, &format!("{name}_total"), 1) + "\n",
        _ => format!("{line}\n"),
    };
    text.lines().filter(|line| *line != "# EOF").map(line).collect()
}
