//! The operations port: the probes, and the scrape of the metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;

use crate::observe::Reading;
use crate::runtime::{Replica, Role};

pub fn router(replica: Arc<Replica>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(replica)
}

/// What `/` shows when the dashboard is served elsewhere.
pub fn index() -> Router {
    Router::new().route("/", get(async || "Muster\n\n/metrics\n/healthz\n/readyz\n"))
}

async fn readyz(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    match replica.role() {
        Role::Leading(term) if term.core.is_synced() => (StatusCode::OK, "leading\n"),
        Role::StandingBy(_) => (StatusCode::OK, "standing by\n"),
        Role::Leading(_) => (StatusCode::SERVICE_UNAVAILABLE, "filling the caches\n"),
        Role::Starting => (StatusCode::SERVICE_UNAVAILABLE, "looking for the Lease\n"),
    }
}

async fn metrics(State(replica): State<Arc<Replica>>) -> impl IntoResponse {
    let reading = match replica.role() {
        Role::Leading(term) => {
            let (snapshot, now) = term.core.with(|core, now| (core.views().metrics_snapshot(), now));
            Reading { leading: true, snapshot, now, cache_ages: term.freshness.ages() }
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
