//! The read-only web page: the queue, a timeline, recent runs, the nodes and the queues' shares.
//!
//! ```text
//! views              copies of the core's state, shared by every viewer
//! frame              what surrounds every page, and the links between pages
//! home               the front page, of which search, timeline, runs, shares, flavors and nodes are parts
//! gang, node, queue  the page of one
//! scope              which work a list shows
//! words              amounts, times and reasons as they are shown
//! ```
//!
//! Pages are rendered here, by templates that escape every value. The script only fetches the same page again.

mod flavors;
mod frame;
mod gang;
mod home;
mod node;
mod nodes;
mod parts;
mod queue;
mod runs;
mod scope;
mod search;
mod shares;
#[cfg(test)]
mod tests;
mod timeline;
mod views;
mod words;

use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Path, Query, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use maud::{Markup, html};
use serde::Deserialize;

use crate::decode::DIALECTS;
use crate::runtime::{LeaderState, Replica, Role};
use crate::scheduling::model::GangKey;
use frame::{Frame, PageQuery, Standing};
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
        .route("/", get(front_page))
        .route("/nodes", get(async |visit: Visit| visit.render(nodes::page).await))
        .route("/nodes/{name}", get(node_page))
        .route("/queues/{name}", get(queue_page))
        .route("/gangs/{namespace}/{name}", get(gang_page))
        .route("/assets/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/assets/refresh.js", asset("text/javascript; charset=utf-8", include_str!("assets/refresh.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .with_state(Arc::new(Dashboard { replica, views: ViewCache::default() }))
}

/// Gives whatever goes wrong in or around [`router`] a page, and every answer its policy.
pub fn with_error_pages(router: Router) -> Router {
    router.fallback(async || StatusCode::NOT_FOUND).layer(from_fn(async |request: Request, next: Next| {
        let path = request.uri().path().to_owned();
        confine(explain_error(&path, next.run(request).await).await)
    }))
}

async fn explain_error(path: &str, response: Response) -> Response {
    let is_page =
        response.headers().get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"text/html"));
    let status = response.status();
    if status.is_success() || is_page {
        return response;
    }
    let cause = axum::body::to_bytes(response.into_body(), 4096).await.unwrap_or_default();
    let frame = Frame { standing: Standing::Unknown, ..Frame::at(path, PageQuery::default()) };
    let last = path.rsplit('/').find(|part| !part.is_empty()).unwrap_or_default();
    let (title, text) = match status {
        StatusCode::NOT_FOUND => (
            "No such page",
            html! {
                "There is no page " code { (path) } ". A gang's is " code { "/gangs/NAMESPACE/NAME" } ". "
                a href={ (frame.root) "?q=" (last) } { "Search for " (last) }
            },
        ),
        StatusCode::BAD_REQUEST => ("That address cannot be read", html! { (String::from_utf8_lossy(&cause)) }),
        _ => (status.canonical_reason().unwrap_or("Error"), html! { (String::from_utf8_lossy(&cause)) }),
    };
    (status, Html(frame.notice(title, text).0)).into_response()
}

fn confine(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A request for a page, on a leader that has read the cluster.
struct Visit {
    frame: Frame,
    leader: LeaderState,
    view: Arc<ClusterView>,
}

impl FromRequestParts<Arc<Dashboard>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, board: &Arc<Dashboard>) -> Result<Self, Response> {
        let params = Query::try_from_uri(&request.uri).map_err(IntoResponse::into_response)?.0;
        let mut frame = Frame { standing: Standing::NotLeading, ..Frame::at(request.uri.path(), params) };
        let leader = board.leading(&frame).map_err(|notice| Html(notice.0).into_response())?;
        let view = board.views.of_cluster(leader.core.clone(), leader.runs.clone()).await;
        frame.standing = if view.cluster.stale { Standing::Stale } else { Standing::Live };
        Ok(Self { frame, leader, view })
    }
}

impl Dashboard {
    /// The leader's state, or else what to show instead.
    fn leading(&self, frame: &Frame) -> Result<LeaderState, Markup> {
        match self.replica.role() {
            Role::Leading(leader_state) if leader_state.core.is_synced() => Ok(leader_state),
            Role::Leading(_) => Err(frame.notice("Starting", html! { "Muster is reading the cluster's state." })),
            Role::Starting => {
                let text =
                    html! { "Muster is looking for its Lease. If this lasts, the API server does not answer it." };
                Err(frame.notice("Starting", text))
            }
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

impl Visit {
    /// Off the threads that answer kube-scheduler.
    async fn render(self, page: impl FnOnce(&Frame, &ClusterView) -> Markup + Send + 'static) -> Response {
        match tokio::task::spawn_blocking(move || page(&self.frame, &self.view)).await {
            Ok(markup) => Html(markup.0).into_response(),
            Err(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }

    fn lacks(&self, kind: &str, name: &str) -> Response {
        let last = name.rsplit('/').next().unwrap_or(name);
        let text = html! { "Muster knows no " (kind) " " code { (name) } ". It may have been deleted. " a href={ (self.frame.root) "?q=" (last) } { "Search for " (last) } };
        (StatusCode::NOT_FOUND, Html(self.frame.notice(&format!("No such {kind}"), text).0)).into_response()
    }
}

async fn front_page(visit: Visit) -> Response {
    let core = visit.leader.core.clone();
    let page = move |frame: &Frame, view: &ClusterView| {
        let find = |part: String| core.with(|core, _| core.views().find_pods(&part, search::MOST + 1));
        let mut pods = search::part_of_pod(&frame.params.q).map(find).unwrap_or_default();
        pods.sort_by_cached_key(|pod| (pod.id.namespace.clone(), words::natural(&pod.id.name)));
        home::page(frame, view, &pods)
    };
    visit.render(page).await
}

async fn node_page(Path(name): Path<String>, visit: Visit) -> Response {
    let index = visit.view.cluster.nodes.iter().position(|node| *node.name == *name);
    match index.zip(visit.leader.core.with(|core, _| core.views().node_detail(&name))) {
        Some((index, it)) => {
            visit.render(move |frame, view| node::page(frame, view, &view.cluster.nodes[index], &it)).await
        }
        None => visit.lacks("node", &name),
    }
}

async fn queue_page(Path(name): Path<String>, visit: Visit) -> Response {
    match visit.view.cluster.queues.iter().position(|(known, _)| **known == *name) {
        Some(index) => {
            visit.render(move |frame, view| queue::page(frame, view, &name, &view.cluster.queues[index].1)).await
        }
        None => visit.lacks("queue", &name),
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
    visit: Visit,
) -> Response {
    for dialect in DIALECTS.iter().filter(|dialect| api.as_ref().is_none_or(|api| api == dialect.group())) {
        let key = GangKey { namespace: (*namespace).into(), name: (*name).into(), api: dialect.group() };
        if let Some(detail) = board.views.of_gang(&visit.leader, key) {
            return visit.render(move |frame, view| gang::page(frame, view, &detail)).await;
        }
    }
    if visit.view.runs_of(&namespace, &name).next().is_none() {
        return visit.lacks("gang", &format!("{namespace}/{name}"));
    }
    visit
        .render(move |frame, view| gang::page_of_runs(frame, view, &Vec::from_iter(view.runs_of(&namespace, &name))))
        .await
}
