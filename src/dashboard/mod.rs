//! The read-only web page: the queue, the nodes, a timeline, queue shares, and a page for each gang.
//!
//! ```text
//! views     copies of the core's state, shared by every viewer
//! frame     what surrounds every page, and the links between pages
//! home      the front page, of which timeline, shares, flavors and nodes are parts
//! gang      one gang
//! words     amounts, times and reasons as they are shown
//! ```
//!
//! Pages are rendered here, by templates that escape every value. The script only fetches the same page again.

mod flavors;
mod frame;
mod gang;
mod home;
mod nodes;
mod parts;
mod shares;
#[cfg(test)]
mod tests;
mod timeline;
mod views;
mod words;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use maud::{Markup, html};
use serde::Deserialize;

use crate::decode::DIALECTS;
use crate::runtime::{LeaderState, Replica, Role};
use crate::scheduling::model::GangKey;
use frame::{Frame, PageQuery};
use views::{ClusterView, ViewCache};

/// Only the page's own files may load, and nothing inline may run or style.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'self'; frame-ancestors 'none'";

struct Dashboard {
    replica: Arc<Replica>,
    views: ViewCache,
}

pub fn router(replica: Arc<Replica>) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(async |State(board), Query(params)| cluster_page(board, params, home::page).await))
        .route("/nodes", get(async |State(board), Query(params)| cluster_page(board, params, nodes::page).await))
        .route("/gangs/{namespace}/{name}", get(gang_page))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/refresh.js", asset("text/javascript; charset=utf-8", include_str!("assets/refresh.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(map_response(confine))
        .with_state(Arc::new(Dashboard { replica, views: ViewCache::default() }))
}

async fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Dashboard {
    /// The leader's state, or else what to show instead.
    fn leading(&self, frame: &Frame) -> Result<LeaderState, Markup> {
        match self.replica.role() {
            Role::Leading(leader_state) if leader_state.core.is_synced() => Ok(leader_state),
            Role::Leading(_) => Err(frame.notice("Starting", html! { "Muster is reading the cluster's state." })),
            Role::Starting => Err(frame.notice("Starting", html! { "Muster is looking for its Lease." })),
            Role::StandingBy(_) => {
                let leader = self.replica.leader();
                let host = leader.rsplit_once('_').map_or(&*leader, |(host, _)| host);
                let text =
                    html! { "The leader is " code title=(leader) { (host) } ". Open its page to see the queue." };
                Err(frame.notice("This replica stands by", text))
            }
        }
    }
}

async fn cluster_page(board: Arc<Dashboard>, params: PageQuery, page: fn(&Frame, &ClusterView) -> Markup) -> Response {
    let frame = Frame { root: "./", params };
    match board.leading(&frame) {
        Ok(leader_state) => {
            let view = board.views.of_cluster(leader_state.core).await;
            render(move || page(&frame, &view)).await
        }
        Err(notice) => Html(notice.0).into_response(),
    }
}

#[derive(Deserialize)]
struct Project {
    /// Tells apart PodGroups of one name from different projects.
    api: Option<String>,
}

async fn gang_page(
    State(board): State<Arc<Dashboard>>,
    Path((namespace, name)): Path<(String, String)>,
    Query(Project { api }): Query<Project>,
    Query(params): Query<PageQuery>,
) -> Response {
    let frame = Frame { root: "../../", params };
    let leader_state = match board.leading(&frame) {
        Ok(leader_state) => leader_state,
        Err(notice) => return Html(notice.0).into_response(),
    };
    for dialect in DIALECTS.iter().filter(|dialect| api.as_ref().is_none_or(|api| api == dialect.group())) {
        let key = GangKey { namespace: (*namespace).into(), name: (*name).into(), api: dialect.group() };
        if let Some(detail) = board.views.of_gang(&leader_state, key) {
            return render(move || gang::page(&frame, &detail)).await;
        }
    }
    let text = html! { "Muster knows no gang " code { (namespace) "/" (name) } ". It may have been deleted." };
    (StatusCode::NOT_FOUND, Html(frame.notice("No such gang", text).0)).into_response()
}

/// Off the threads that answer kube-scheduler.
async fn render(page: impl FnOnce() -> Markup + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(page).await {
        Ok(markup) => Html(markup.0).into_response(),
        Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
